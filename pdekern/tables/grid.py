"""Finding the table in a grid of cells: its header, its units, and the rows that hold no readings."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.tables.cells import is_blank
from pdekern.tables.columns import loosest_key
from pdekern.tables.records import Column, Table

HEAD_ROWS = 500  # the header must lie within these
_ROWS_UNDER_HEADER = 3  # of units and the like
_FOOT_ROWS = 20
_READING = re.compile(r"(?!1/[^\W\d]|10\^)\W{0,2}\d|[A-Za-z]{3,9}[ ,.-]+\d.*\d{4}")  # a number or a date
_TOTAL = re.compile(  # but "SD-1" names a sample
    r"(grand |sub)?(totals?|sum|mean|average|avg|median|min|max|sd|std|stdev|count)\b(?![- ]?\d)", re.I
)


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


def find_header(rows: Sequence[Sequence[str]], names: Collection[str]) -> Header:
    """The row that best matches `names`, of those with readings close beneath."""
    keys = set(map(loosest_key, names))
    filled = [index for index, row in enumerate(rows) if any(row)]
    readings = {index for index in filled if holds_readings(rows[index])}
    best = Header()
    for position, index in enumerate(filled):
        cells = rows[index]
        below = filled[position + 1 : position + _ROWS_UNDER_HEADER + 2]
        first = next((each for each in below if each in readings), None)
        matches = len(keys.intersection(loosest_key(cell) for cell in cells if not _READING.match(cell)))
        if first is None or (index in readings and not matches):
            continue
        headed = sum(
            bool(name and _READING.match(cell)) for name, cell in zip(cells, rows[first], strict=False)
        )
        # A title may name the columns too, but has too few readings under it.
        score = (
            min(matches, sum(map(bool, rows[first])) if len(cells) > len(rows[first]) else matches),
            headed,
        )
        if score > best.score:
            units = rows[below[0]] if below[0] != first and len(rows[below[0]]) == len(cells) else ()
            best = Header(cells, units, index, first, score)
    return best


def build_table(
    source: str, header: Header, arrays: list[NDArray[Any]], place: Callable[[int], str], decimal: str | None
) -> Table:
    """Name the columns, and blank the footer and repeats of the header, so that rows keep their places."""
    notes = []
    if header.first_row > 1:
        notes.append(f"Readings start at {place(0).rpartition(', ')[2]}")
    passed_over = sorted({*_repeated_headers(header, arrays), *_footer(arrays)})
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
            unit = header.units[index].strip("()[]") if header.units else ""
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
