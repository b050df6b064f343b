"""The tables of a file or a workbook, and the choice of one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from pdekern.errors import DataError
from pdekern.tables.columns import loosest_key
from pdekern.tables.grid import (
    HEAD_ROWS,
    Header,
    Resplit,
    SplitRows,
    find_header,
    is_comment,
    is_note,
    reading_places,
    width_of,
)
from pdekern.tables.records import Expected

HOW_TO_CHOOSE = "Choose one with table=NUMBER (--table NUMBER)."
_LEAST_ROWS = 3  # of one shape under a header that names nothing of the model; settings seldom have them
_MOST_LISTED = 20


@dataclass(frozen=True)
class Section:
    """One table. In a workbook, a sheet that has none gets one with an empty header, so as to be counted."""

    header: Header
    end: int | None = None  # the row after its last, if another table follows
    sheet: str | None = None
    is_continuation: bool = False  # whether its rows are shaped like those of the table above
    repeats: tuple[int, ...] = ()  # the rows in which its titles and header come again
    restarts: tuple[Header, ...] = ()  # those repeats under which the readings start over

    def __str__(self) -> str:
        place = f"sheet {self.sheet!r}, row" if self.sheet else "line"
        return f"{place} {self.header.row + 1}: {', '.join(map(repr, filter(None, self.header.cells)))}"


def find_sections(
    rows: SplitRows, breaks: Sequence[int], best: Header, expected: Expected, resplit: Resplit | None = None
) -> list[Section]:
    """`breaks` are the rows that may hold no readings, and `best` is the likeliest header near the top."""
    sections: list[Section] = []
    for header, start in _headers(rows, breaks, best, expected, resplit):
        if not sections:
            sections.append(Section(header))
            continue
        last, above = sections[-1], sections[-1].header
        end = _end_of_readings(rows, above, start)
        is_alike = reading_places(rows[above.first_row]) == reading_places(rows[header.first_row])
        if _wording(header) == _wording(above):
            top = _top_of_repeat(rows, above, header)
            end = min(end, top)
            has_title = any(any(rows[row]) and not is_comment(rows[row]) for row in range(end, top))
            starts_over = _first_site(rows, above, expected) == _first_site(rows, header, expected)
            # A header is repeated where a logger restarts, but also for the next cycle or plate.
            if not has_title and not (starts_over and end < header.row):
                repeats = *last.repeats, *range(top, header.first_row)
                sections[-1] = replace(
                    last, repeats=repeats, restarts=last.restarts + (header,) * starts_over
                )
                continue
        elif is_alike and end == header.row and not header.score[0]:
            continue  # words among the readings, such as "sensor,fault", which are refused in their place
        sections[-1] = replace(last, end=end)
        sections.append(Section(header, is_continuation=is_alike and len(header.cells) == len(above.cells)))
    return sections or [Section(best)]


def parted(section: Section) -> list[Section]:
    """A table's parts, where its readings start over under the same header."""
    headers = section.header, *section.restarts
    ends = *(header.row for header in section.restarts), section.end
    return [
        Section(
            header,
            end,
            repeats=tuple(row for row in section.repeats if header.first_row < row < (end or row + 1)),
        )
        for header, end in zip(headers, ends, strict=True)
    ]


def choose_section(source: str, sections: Sequence[Section], expected: Expected) -> tuple[Section, list[str]]:
    """The table asked for, or else the only one that suits the model, and a note if there are others."""
    numbered, choice = dict(enumerate(sections, 1)), expected.table
    among = {number: each for number, each in numbered.items() if choice is None or each.sheet == choice}
    if choice is not None and not among and str(choice).isdecimal() and int(choice) in numbered:
        among = {int(choice): numbered[int(choice)]}
    tables = {number: each for number, each in numbered.items() if each.header.cells}
    if not among and tables:
        raise DataError(f"{source} has no table {choice!r}. It has: {_listed(tables)}. {HOW_TO_CHOOSE}")
    among = {number: each for number, each in among.items() if each.header.cells}
    if not among:
        raise DataError(
            f"{source}: found no row of column names with numbers under it in the first {HEAD_ROWS} lines"
            f"{'' if choice is None else f' of table {choice!r}'}. "
            "Give each coordinate and each measured field a named column, with one reading a row."
        )
    best = max(among, key=lambda number: among[number].header.score)
    rivals = {number: each for number, each in among.items() if _is_rival(each, among[best], expected)}
    if best + 1 in among and among[best + 1].is_continuation:
        rivals[best + 1] = among[best + 1]
    if rivals.keys() - {best}:
        raise DataError(f"{source} holds {len(among)} tables: {_listed(among)}. {HOW_TO_CHOOSE}")
    notes = [f"Table {best} of {len(sections)} is read"] if len(tables) > 1 else []
    if repeats := among[best].repeats:
        notes.append(f"Rows of repeated headers passed over: {len(repeats)}")
    return among[best], notes


def _listed(sections: dict[int, Section]) -> str:
    lines = [f"table {number} at {each}" for number, each in sections.items()]
    return "; ".join(lines[:_MOST_LISTED]) + "; ..." * (len(lines) > _MOST_LISTED)


def _headers(
    rows: SplitRows, breaks: Sequence[int], best: Header, expected: Expected, resplit: Resplit | None
) -> list[tuple[Header, int]]:
    """Each header, with the first row of the stretch without readings in which it lies."""
    found = {}
    own = range(best.row, best.first_row)
    for _, group in groupby(enumerate(sorted({*breaks, *own})), lambda pair: pair[1] - pair[0]):
        stretch = [row for _, row in group]
        if best.row in stretch and best.score[0] > 0:
            found[best.row] = best, stretch[0]
        elif any(any(rows[row]) for row in stretch):
            window = range(max(stretch[0], stretch[-1] - _MOST_LISTED), min(stretch[-1] + 3, len(rows)))
            header = find_header(rows, expected.names, window, resplit)
            if header.cells and header.row in stretch and _heads_a_table(rows, header, best):
                found[header.row] = header, stretch[0]
    return list(found.values())


def _heads_a_table(rows: SplitRows, header: Header, best: Header) -> bool:
    shape = reading_places(rows[header.first_row])
    if not shape or any(place >= len(header.cells) or not header.cells[place] for place in shape if place):
        return False
    if header.row > best.row and is_comment(rows[header.row]):  # a remark may name a column too
        is_worded = all(cell[:1].isalpha() for cell in header.cells)
        return header.score[0] > 0 and is_worded and len(header.cells) == width_of(rows[header.first_row])
    if header.score[0] >= max(min(best.score[0], 2), 1) and len(shape) >= min(best.score[1], 2):
        return True
    below = range(header.first_row, min(header.first_row + _LEAST_ROWS, len(rows)))
    # A short table of results is told from settings by having numbers in all its columns.
    is_long = len(below) == _LEAST_ROWS and all(reading_places(rows[row]) == shape for row in below)
    return len(shape) > 1 and (is_long or (header.row > best.row and shape[0] == 0))


def _top_of_repeat(rows: SplitRows, above: Header, header: Header) -> int:
    """The first row of a repeated header, with the titles that are repeated with it."""
    count = 0
    while count < above.row and rows[above.row - count - 1] == rows[header.row - count - 1]:
        count += 1
    return max(header.row - count, above.first_row + 1)


def _end_of_readings(rows: SplitRows, header: Header, start: int) -> int:
    """The first of the titles and settings that lead up to `start`. A title may be a lone number."""
    model, end = rows[header.first_row], start
    for row in range(start - 1, header.first_row, -1):
        if is_note(rows[row], model):
            end = row
        elif sum(map(bool, rows[row])) > 1 or sum(map(bool, model)) == 1:
            break
    return end


def _wording(header: Header) -> list[str]:
    return list(filter(None, (*header.cells, *header.units)))


def _first_site(rows: SplitRows, header: Header, expected: Expected) -> list[Sequence[str]]:
    places = _places(header, (*expected.coordinates, *expected.labels))
    return [rows[header.first_row][place : place + 1] for place in places or [0]]


def _is_rival(section: Section, best: Section, expected: Expected) -> bool:
    def found(each: Section, names: Collection[str]) -> int:
        return len({loosest_key(each.header.cells[place]) for place in _places(each.header, names)})

    has_readings = found(section, expected.measured) >= min(found(best, expected.measured), 1)
    return has_readings and found(section, expected.coordinates) >= found(best, expected.coordinates)


def _places(header: Header, names: Collection[str]) -> list[int]:
    keys = set(map(loosest_key, names))
    return [place for place, cell in enumerate(header.cells) if loosest_key(cell) in keys]
