"""Finding the table in a grid of cells: its header, its units, and the rows that hold no readings."""

import re
from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.tables.cells import is_blank
from pdekern.tables.columns import loosest_key, position_of
from pdekern.tables.records import Column, Expected, Table

HEAD_ROWS = 500  # the header must lie within these
_ROWS_UNDER_HEADER = 4  # of units and the like
_FOOT_ROWS = 20
# A number, a limit or a date.
_READING = re.compile(r"(?!1/[^\W\d]|10\^)(?:[<>≤≥]=? ?)?\W{0,2}\d|[A-Za-z]{3,9}[ ,.-]+\d.*\d{4}")
_FIELD_WIDTH = re.compile(r"\d{0,3}[sdn]", re.I)  # with its type, as in the RDB files of river gauges
_TOTAL = re.compile(  # but "SD-1" names a sample
    r"(grand |sub)?(totals?|sum|mean|average|avg|median|min|max|sd|std|stdev|count)\b(?![- ]?\d)", re.I
)

# From a row, and the cells of the readings under it, to its own cells as a header.
Resplit = Callable[[int, Sequence[str]], Sequence[str]]


class SplitRows:
    """Rows as their cells' text. A row is split when it is first asked for, and few of a long file are.

    `numeric` holds any rows that are known to have readings and no name, which need no splitting to tell so.
    """

    def __init__(
        self, rows: Sequence[Any], split: Callable[[Any], Sequence[str]], numeric: Collection[int] = ()
    ) -> None:
        self._rows, self._split, self.numeric = rows, split, numeric
        self._cells: dict[int, Sequence[str]] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Sequence[str]:
        if row not in self._cells:
            self._cells[row] = self._split(self._rows[row])
        return self._cells[row]


@dataclass(frozen=True)
class Header:
    """A row of column names. Empty if none was found."""

    cells: Sequence[str] = ()
    units: Sequence[str] = ()
    row: int = 0
    first_row: int = 0  # of readings
    score: tuple[int, int] = (-1, 0)  # expected names in it, then names with a reading under them


def holds_readings(cells: Iterable[Any]) -> bool:
    return any(_READING.match(str(cell).strip()) for cell in cells)


def reading_places(cells: Sequence[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if _READING.match(cell)]


def width_of(cells: Sequence[str]) -> int:
    """Without the empty cells that a separator at the end of the line leaves."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1]), 0)


def is_comment(cells: Sequence[str]) -> bool:
    return bool(cells) and cells[0][:2] in ("#", "# ", "##")


def may_be_break(cells: Sequence[str], header: Header) -> bool:
    """Whether a row holds no readings. After its first name, a header may hold numbers, as of wavelengths."""
    leads = [next(filter(None, row), "") for row in (cells, header.cells)]
    return leads[0] == leads[1] or not _are_readings(cells)


def is_note(cells: Sequence[Any], model: Sequence[Any]) -> bool:
    """Whether a row is empty, or starts with words where the `model` row of readings has none."""
    lead = next((place for place, cell in enumerate(cells) if not is_blank(cell)), None)
    if lead is None or holds_readings([cells[lead]]):
        return lead is None
    places = [place for place, cell in enumerate(model) if place > lead and holds_readings([cell])]
    if (
        not _is_time(model[lead : lead + 1])
        and len(places) > 1
        and all(holds_readings(cells[place : place + 1]) for place in places)
    ):
        return False  # the words are a label, among others that are numbers
    is_worded = lead < len(model) and not (is_blank(model[lead]) or holds_readings([model[lead]]))
    return not is_worded or str(cells[lead]).endswith(":")


def best_header(rows: SplitRows, expected: Expected, resplit: Resplit | None = None) -> Header:
    """The likeliest header near the top. Columns that are all chosen by position need none."""
    head = range(min(len(rows), HEAD_ROWS))
    header = find_header(rows, expected.names, head, resplit)
    if header.score[0] > 0 or not all(map(position_of, expected.coordinates)):
        return header
    first = (
        header.first_row if header.cells else next((row for row in head if holds_readings(rows[row])), None)
    )
    if first is None or len(header.cells) >= width_of(rows[first]):
        return header
    return Header(("",) * len(rows[first]), (), first, first, (0, len(reading_places(rows[first]))))


def find_header(
    rows: SplitRows, names: Collection[str], within: range, resplit: Resplit | None = None
) -> Header:
    """The row that best matches `names`, of those with readings close beneath."""
    keys, key_of = set(map(loosest_key, names)), cache(loosest_key)

    def count_matches(cells: Sequence[str]) -> int:
        return len(keys.intersection(key_of(cell) for cell in cells if not _READING.match(cell)))

    numeric = rows.numeric
    filled = [index for index in within if index in numeric or any(rows[index])]
    readings = {index for index in filled if index in numeric or _are_readings(rows[index])}
    plain = [index for index in filled if index in numeric or not is_comment(rows[index])]
    best, best_rank = Header(), (-1, 0, False)
    for position, index in enumerate(filled):
        if index in numeric or (index in readings and not count_matches(rows[index])):
            continue
        start = bisect(plain, index)
        first = _first_readings(rows, plain[start : start + _ROWS_UNDER_HEADER + 2], readings)
        if first is None:
            continue
        width = width_of(rows[first])
        cells = resplit(index, rows[first]) if resplit else rows[index]
        matches = count_matches(cells)
        headed = sum(
            bool(name and _READING.match(cell)) for name, cell in zip(cells, rows[first], strict=False)
        )
        # A title may name the columns too, but has too few readings under it.
        score = (
            min(matches, sum(map(bool, rows[first])) if len(cells) > len(rows[first]) else matches),
            headed,
        )
        rank = *score, width_of(cells) == width
        # Of two rows that name the same columns, the upper one is a remark on the lower.
        if rank > best_rank or (rank == best_rank and matches and first == best.first_row):
            under = filled[position + 1]
            units = resplit(under, rows[first]) if resplit else rows[under]
            if (
                under == first
                or _are_field_widths(units)
                or not width_of(units) <= len(cells) <= len(units) + 1
            ):
                units = ()
            best, best_rank = Header(cells, units, index, first, score), rank
    return best


def _is_time(cells: Sequence[Any]) -> bool:
    """Times leave no doubt that words in their column are not labels."""
    return any(re.search(r"\d:\d\d", str(cell)) for cell in cells)


def _are_readings(cells: Sequence[str]) -> bool:
    return holds_readings(cells) and not is_comment(cells) and not _are_field_widths(cells)


def _are_field_widths(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and all(map(_FIELD_WIDTH.fullmatch, cells[: width_of(cells)]))


def _first_readings(rows: SplitRows, below: Sequence[int], readings: Collection[int]) -> int | None:
    candidates = [index for index in below if index in readings]
    for index, following in zip_longest(candidates, candidates[1:]):
        if following is None or not _describes(rows[index], rows[following]):
            return index if below.index(index) <= _ROWS_UNDER_HEADER else None
    return None


def _describes(cells: Sequence[str], readings: Sequence[str]) -> bool:
    """Whether a row with numbers in it holds units, serial numbers or field widths, and no readings."""
    places = reading_places(readings)
    if len(cells) != len(readings) or not places:
        return False
    if _READING.match(cells[places[0]]):  # widths are whole, and stand above words as above decimals
        has_words = any(cell[:1].isalpha() and not is_blank(cell) for cell in readings)
        is_whole = all(cell.isdecimal() and 0 < int(cell) < 100 for cell in cells)
        return is_whole and has_words and any("." in cell for cell in readings)
    numbers = [cells[place] for place in places if _READING.match(cells[place]) and cells[place] != "1"]
    return not is_blank(cells[places[0]]) and 2 * len(numbers) < len(places)


def build_table(
    source: str, header: Header, arrays: list[NDArray[Any]], place: Callable[[int], str], decimal: str | None
) -> Table:
    """Name the columns, and blank the footer and repeats of the header, so that rows keep their places."""
    notes = []
    if header.first_row > 1:
        notes.append(f"Readings start at {place(0).rpartition(', ')[2]}")
    passed_over = sorted({*_repeated_headers(header, arrays), *_footer(arrays), *_closing_notes(arrays)})
    if passed_over:
        first = place(passed_over[0]).rpartition(", ")[2]
        notes.append(
            f"Rows of headers, totals or notes passed over: {len(passed_over)}, the first at {first}"
        )
        kept = np.ones(len(arrays[0]), bool)
        kept[passed_over] = False
        arrays = [np.where(kept, cells, np.nan) for cells in arrays]

    columns = []
    for index, cells in enumerate(arrays):
        if index < len(header.cells):
            unit = header.units[index].strip("()[]") if index < len(header.units) else ""
            columns.append(Column(header.cells[index], cells, place, "" if is_blank(unit) else unit, decimal))
            continue
        for row in np.flatnonzero(cells == cells):
            if holds_readings([cells[row]]):
                raise Column(f"{index + 1}", cells, place).error(
                    row,
                    f"lies beyond the header's {len(header.cells)} names. Name that column or, if commas "
                    "are both decimal marks and separators, save the file with semicolons.",
                )
    return Table(source, tuple(columns), tuple(notes))


def _repeated_headers(header: Header, arrays: list[NDArray[Any]]) -> list[int]:
    """Where a logger restarted, or files were joined."""
    rows: list[int] = []
    for line in (header.cells, header.units):
        named = [(name, cells) for name, cells in zip(line, arrays, strict=False) if name]
        if named and all(cells.dtype == object for _, cells in named):
            rows.extend(np.flatnonzero(np.all([cells == name for name, cells in named], axis=0)))
    return rows


def _closing_notes(arrays: list[NDArray[Any]]) -> list[int]:
    """Settings under the last reading, which may hold numbers. An empty row or a colon sets them off."""
    first, rows, found = [each[0] for each in arrays if len(each)], [], []
    below_is_worded = False
    for row in range(len(arrays[0]) - 1, 0, -1)[:HEAD_ROWS]:
        cells = [each[row] for each in arrays]
        lead = next((str(cell) for cell in cells if not is_blank(cell)), "")
        is_worded = bool(lead) and is_note(cells, first)
        if lead and not is_worded and not (is_blank(cells[0]) and _is_time(first[:1])):
            break
        if lead:
            rows.append(row)
        if (is_worded and re.search("[:=]", lead)) or (not lead and below_is_worded):
            found = rows.copy()
        below_is_worded = is_worded
    return found


def _footer(arrays: list[NDArray[Any]]) -> list[int]:
    """Totals and notes under the last reading."""
    rows = []
    for row in range(len(arrays[0]) - 1, 0, -1)[:_FOOT_ROWS]:
        cells = [str(each[row]).strip() for each in arrays if not is_blank(each[row])]
        is_total = cells and _TOTAL.match(cells[0]) and not _TOTAL.match(str(arrays[0][0]))
        if is_total:  # a word that heads other rows too is a label, such as that of a run at the "max" dose
            own = next(each for each in arrays if not is_blank(each[row]))
            is_total = np.count_nonzero(own == own[row]) == 1
        if len(arrays) == 1 or (holds_readings(cells) and not is_total):
            break
        if cells:
            rows.append(row)
    return rows
