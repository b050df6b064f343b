"""Which column supplies which name."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pdekern.errors import DataError
from pdekern.tables.cells import is_blank, is_numeric
from pdekern.tables.records import Column, Layout, Table

Choices = Mapping[str, str | None]

_UNIT = re.compile(r"(?<=\S)\s*[(\[{（](.*)[)\]}）]\s*$", re.DOTALL)
_TEMPERATURE = re.compile(r"(°|º|deg)\s*[CF]|℃|K")


@dataclass(frozen=True)
class Matching:
    """The column for each name that has one, and those that nothing uses or waves through."""

    found: dict[str, Column]
    unused: list[Column]


def unit_of(column: Column) -> str:
    bracketed = _UNIT.search(column.header)
    return bracketed[1].strip() if bracketed else column.unit


def loose_key(header: str) -> str:
    """A header without its unit and spaces."""
    return re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", _UNIT.sub("", header)))


def loosest_key(header: str) -> str:
    return loose_key(header).casefold()


def how_to_map(name: str) -> str:
    return f'columns={{"{name}": "NAME"}} (--column {name}=NAME)'


def how_to_wave(column: Column) -> str:
    return f'columns={{"{column.header}": None}} (--column {_quoted(column.header)}=)'


def headers_of(table: Table) -> str:
    headers = [repr(column.header[:40]) for column in table.columns if column.header]
    return ", ".join(headers[:30]) + ", ..." * (len(headers) > 30) or "none"


def checked_choices(columns: Choices | None) -> Choices:
    columns = {} if columns is None else columns
    if not isinstance(columns, Mapping) or not all(
        isinstance(name, str) and isinstance(header, str | None) for name, header in columns.items()
    ):
        raise DataError('columns maps names to headers or to None, as in {"u": "Temp", "replicate": None}.')
    return columns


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
    for name in names:
        if name not in matching.found:
            raise DataError(
                f"No column for {name} in {table.source}. Its columns: {headers_of(table)}. "
                f"Rename one, or say which with {how_to_map(name)}."
            )


def match_columns(table: Table, layout: Layout, choices: Choices, others: Sequence[str] = ()) -> Matching:
    """`others` are names that this table does not supply, but that may put a header's case in doubt."""
    require_known_names(choices, layout)
    model = (*layout.names, *layout.parameters, *others)
    free = [column for column in table.columns if column.header]
    found = {}
    for name, header in choices.items():
        candidates = _candidates(header or name, table.columns, table, ())
        if header and not candidates:
            raise DataError(f"{table.source} has no column {header!r}. Its columns: {headers_of(table)}.")
        if header:
            found[name] = _only(name, candidates)
        elif name in layout.names or name in layout.parameters:
            candidates = _candidates(name, table.columns, table, model)
        free = [column for column in free if column not in candidates]
    for name in layout.names:
        candidates = _candidates(name, free, table, model)
        if candidates and name not in choices:
            found[name] = _only(name, candidates)
            free.remove(found[name])
    return Matching(found, [column for column in free if not all(map(is_blank, column.cells.flat))])


def refuse_doubtful_columns(table: Table, layout: Layout, matching: Matching) -> None:
    """Refuse an unused column that the user probably meant the model to use."""
    for name in layout.parameters:
        for column in _candidates(name, matching.unused, table, (*layout.names, *layout.parameters)):
            raise DataError(
                f"The parameter {name} is named like the column {column.header!r}. If its value is known, "
                f"declare it with 'const'. To estimate it, ignore the column with {how_to_wave(column)}."
            )
    for name in layout.unknowns:
        for column in _candidates(name, matching.unused, table, (*layout.names, *layout.parameters)):
            raise DataError(
                f"The unknown function {name} is named like the column {column.header!r}. If it is known, "
                f"declare it with 'input'. To estimate it, ignore the column with {how_to_wave(column)}."
            )
    unobserved = [name for name in layout.fields if name not in matching.found]
    for column in filter(is_numeric, matching.unused if unobserved else ()):
        raise DataError(
            f"The field {unobserved[0]} has no column, while the column {column.header!r} is not used. "
            f"If a column measures it, say which with {how_to_map(unobserved[0])}. "
            f"If not, ignore this one with {how_to_wave(column)}."
        )


def _candidates(name: str, among: Sequence[Column], table: Table, model: Sequence[str]) -> list[Column]:
    """The columns that match by the strictest rule that finds any."""
    spellings = [[*model, name], [column.header for column in table.columns]]
    case_is_in_doubt = any(
        len({loose_key(each) for each in group if loosest_key(each) == loosest_key(name)}) > 1
        for group in spellings
    )
    for key in (str, loose_key) if case_is_in_doubt else (str, loose_key, loosest_key):
        matches = [column for column in among if key(column.header) == key(name)]
        if key is loosest_key and name == "t":
            matches = [column for column in matches if not _TEMPERATURE.fullmatch(unit_of(column))]
        if asked := _UNIT.search(name):  # "T (K)" must not find "T (°C)"
            matches = [column for column in matches if unit_of(column) in ("", asked[1].strip())]
        if matches:
            return matches
    return []


def _only(name: str, candidates: list[Column]) -> Column:
    if len(candidates) == 1:
        return candidates[0]
    first, second = candidates[:2]
    kind = "in two units" if unit_of(first) != unit_of(second) else "twice"
    fix = "Rename one" if first.header == second.header else f"Choose one with {how_to_map(name)}"
    raise DataError(f"The table gives {name} {kind}: columns {first.header!r} and {second.header!r}. {fix}.")


def _quoted(header: str) -> str:
    return header if header.isidentifier() else repr(header)
