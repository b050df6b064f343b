"""Which column supplies which name."""

import json
import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral

import numpy as np

from pdekern.errors import DataError
from pdekern.tables.cells import is_blank, is_numeric
from pdekern.tables.records import Column, Layout, Table
from pdekern.tables.units import split_unit

Choices = Mapping[str, str | None]
GivenChoices = Mapping[str, str | int | None]  # a number is a position, from 1

_MOST_LISTED = 400  # headers; enough for a plate of 384 wells
_TEMPERATURE = re.compile(r"(°|º|deg)\s*[CF]|℃|K")


@dataclass(frozen=True)
class Matching:
    """The column for each name that has one, and those that nothing uses or waves through."""

    found: dict[str, Column]
    unused: list[Column]
    nameless: list[Column]  # likewise, each under a header such as "#3"


def unit_of(column: Column) -> str:
    return split_unit(column.header)[1] or column.unit


@lru_cache(4096)
def loose_key(header: str) -> str:
    """A header without its unit and spaces."""
    return re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", split_unit(header)[0]))


@lru_cache(4096)
def loosest_key(header: str) -> str:
    return loose_key(header).casefold()


def position_of(header: str) -> int | None:
    """The position, from 1, that a choice such as "#3" stands for."""
    return int(header[1:]) if re.fullmatch(r"#[1-9][0-9]{0,8}", header) else None


def how_to_map(name: str) -> str:
    return f'columns={{"{name}": "NAME"}} (--column {name}=NAME)'


def how_to_wave(*columns: Column) -> str:
    headers = dict.fromkeys(column.header for column in columns)
    entries = ", ".join(f"{json.dumps(header, ensure_ascii=False)}: None" for header in headers)
    return f"columns={{{entries}}} ({' '.join(f'--column {shlex.quote(header)}=' for header in headers)})"


def named(columns: Iterable[Column]) -> str:
    return ", ".join(repr(column.header) for column in columns)


def headers_of(table: Table) -> str:
    headers = [column for column in table.columns if column.header]
    return named(headers[:_MOST_LISTED]) + ", ..." * (len(headers) > _MOST_LISTED) or "none"


def checked_choices(columns: GivenChoices | None) -> Choices:
    """With each position written as "#3"."""
    columns = {} if columns is None else columns
    if not isinstance(columns, Mapping) or not all(
        isinstance(name, str)
        and (isinstance(header, str | None) or (isinstance(header, Integral) and header > 0))
        for name, header in columns.items()
    ):
        raise DataError(
            "columns maps names to headers, to positions from 1 or to None, as in "
            '{"u": "Temp", "x": 3, "replicate": None}.'
        )
    return {name: each if isinstance(each, str | None) else f"#{each}" for name, each in columns.items()}


def require_known_names(choices: Choices, layout: Layout) -> None:
    for name, header in choices.items():
        if header and name not in layout.names:
            raise DataError(
                f"columns maps {name!r}, which is not among the model's names ({', '.join(layout.names)}). "
                f"The model's name comes first: {how_to_map(layout.fields[-1])}."
            )


def has_column(table: Table, header: str) -> bool:
    return bool(_candidates(header, table.columns, table, ()))


def require_columns(names: Iterable[str], table: Table, matching: Matching) -> None:
    if absent := [name for name in dict.fromkeys(names) if name not in matching.found]:
        entries = ", ".join(f'"{name}": "NAME"' for name in absent)
        options = " ".join(f"--column {name}=NAME" for name in absent)
        raise DataError(
            f"No column for {', '.join(absent)} in {table.source}. Its columns: {headers_of(table)}. "
            + (_on_its_side(absent, table) or f"Rename, or say which with columns={{{entries}}} ({options}).")
        )


def match_columns(table: Table, layout: Layout, choices: Choices, others: Sequence[str] = ()) -> Matching:
    """`others` are names that this table does not supply, but that may put a header's case in doubt."""
    require_known_names(choices, layout)
    model = (*layout.names, *layout.parameters, *others)
    free = [column for column in table.columns if column.header]
    found = {}
    if absent := [header for header in choices.values() if header and not _chosen(header, table)]:
        raise DataError(
            f"{table.source} has no column {' or '.join(map(repr, absent))}. "
            f"Its {len(table.columns)} columns: {headers_of(table)}."
            + " A position is written as '#3'." * any(map(str.isdecimal, absent))
            + f" {_on_its_side(absent, table)}".rstrip()
        )
    for name, header in choices.items():
        candidates = _chosen(header or name, table)
        if header:
            found[name] = _only(name, candidates, table)
        elif name in layout.names or name in layout.parameters:
            candidates = _candidates(name, table.columns, table, model)
        free = [column for column in free if column not in candidates]
    for name in layout.names:
        candidates = _candidates(name, free, table, model)
        if candidates and name not in choices:
            found[name] = _only(name, candidates, table)
            free.remove(found[name])
    nameless = [
        replace(column, header=f"#{position}")
        for position, column in enumerate(table.columns, 1)
        if not column.header and column not in found.values() and f"#{position}" not in choices
    ]
    return Matching(found, [column for column in free if not is_empty(column)], nameless)


def refuse_doubtful_columns(table: Table, layout: Layout, matching: Matching, choices: Choices) -> None:
    """Refuse, all at once, the unused columns that the user probably meant the model to use."""
    causes, doubtful = [], []
    kinds = ("parameter", layout.parameters, "const"), ("unknown function", layout.unknowns, "input")
    for kind, names, word in kinds:
        for name in names:
            if columns := _candidates(name, matching.unused, table, (*layout.names, *layout.parameters)):
                doubtful += columns
                causes.append(
                    f"The {kind} {name} is named like the column {named(columns)}. "
                    f"If it is known, declare it with '{word}'."
                )
    unobserved = [name for name in layout.fields if name not in matching.found and name not in choices]
    spare = [
        column for column in matching.unused if unobserved and column not in doubtful and is_numeric(column)
    ]
    if spare:
        fields, several = ", ".join(unobserved), len(spare) > 1
        subject = f"The fields {fields} have" if len(unobserved) > 1 else f"The field {fields} has"
        causes.append(
            f"{subject} no column, while the "
            f"column{'s' * several} {named(spare)} {'are' if several else 'is'} not used. "
            f"If a column measures {unobserved[0]}, say which with {how_to_map(unobserved[0])}."
        )
    if causes:
        several = len(doubtful + spare) > 1
        fix = f"If not, ignore {'these columns' if several else 'it'} with {how_to_wave(*doubtful, *spare)}."
        raise DataError(" ".join([*causes, fix]))


def is_empty(column: Column) -> bool:
    if column.cells.dtype.kind == "f":
        return bool(np.isnan(column.cells).all())
    return all(map(is_blank, column.cells.flat))


def _on_its_side(absent: Iterable[str], table: Table) -> str:
    """What to do if names head rows under a row of numbers, as plate readers write them."""
    if len(table.columns) < 3 or not all(re.match(r"-?\d", each.header) for each in table.columns[1:3]):
        return ""
    leads = {loosest_key(str(cell)) for cell in table.columns[0].cells.flat[:_MOST_LISTED]}
    found = [name for name in absent if loosest_key(name) in leads]
    return (
        f"{found[0]!r} heads a row. Transpose the table, so that each name heads a column." if found else ""
    )


def _chosen(header: str, table: Table) -> list[Column]:
    """By header or, failing that, by position."""
    position = position_of(header)
    by_position = table.columns[position - 1 : position] if position else ()
    return _candidates(header, table.columns, table, ()) or list(by_position)


def _candidates(name: str, among: Sequence[Column], table: Table, model: Sequence[str]) -> list[Column]:
    """The columns that match by the strictest rule that finds any."""
    if not among:
        return []
    if exact := [column for column in among if column.header == name]:
        return exact
    spellings = [[*model, name], [column.header for column in table.columns]]
    case_is_in_doubt = any(
        len({loose_key(each) for each in group if loosest_key(each) == loosest_key(name)}) > 1
        for group in spellings
    )
    for key in (loose_key,) if case_is_in_doubt else (loose_key, loosest_key):
        matches = [column for column in among if key(column.header) == key(name)]
        if key is loosest_key and name == "t":
            matches = [column for column in matches if not _TEMPERATURE.fullmatch(unit_of(column))]
        if asked := split_unit(name)[1]:  # "T (K)" must not find "T (°C)"
            matches = [column for column in matches if unit_of(column) in ("", asked)]
        if matches:
            return matches
    return []


def _only(name: str, candidates: list[Column], table: Table) -> Column:
    if len(candidates) == 1:
        return candidates[0]
    positions = [table.columns.index(column) + 1 for column in candidates]
    kind = "twice" if len(candidates) == 2 else f"{len(candidates)} times"
    if len(candidates) == len(set(map(unit_of, candidates))) == 2:
        kind = "in two units"
    listed = ", ".join(f"{at} ({column.header!r})" for at, column in zip(positions, candidates, strict=True))
    raise DataError(
        f"The table gives {name} {kind}: columns {listed}. Choose one by its header or its position, as with "
        f"columns={{\"{name}\": {positions[0]}}} (--column '{name}=#{positions[0]}')."
    )
