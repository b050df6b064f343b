"""Delimited text as a Table."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from pdekern.errors import DataError
from pdekern.tables.cells import decimal_mark
from pdekern.tables.columns import loosest_key, position_of
from pdekern.tables.grid import (
    HEAD_ROWS,
    Header,
    SplitRows,
    best_header,
    build_table,
    holds_readings,
    may_be_break,
    width_of,
)
from pdekern.tables.records import Expected, Table
from pdekern.tables.sections import Section, choose_section, find_sections, parted

SEPARATORS = "\t;,| "  # in order of preference; a space stands for any run of spaces and tabs
# Others are read too, but cell by cell.
_USUAL_BLANKS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NAN", "NULL", "null", "None"]
_COMMENT = re.compile(r"^#(?:[ #].*)?$", re.MULTILINE)
# What stands before a header that is commented out, as numpy.savetxt, COMSOL and web servers write it.
_BEFORE_HEADER = re.compile(
    r"^ *(?:#+|%+|//|!|\* |; (?!.*;))? *(?i:(?:columns?|fields?|variables?) ?[:=]\s*)?"
    r"(?=[^\W\d]|[\"<°(\[])(?!N/A)"
)
_STARTS_WITH_NUMBER = re.compile(r'[ \t"]*[-+.]?\d(?![\d]*[sdn]\b)')
# Numbers, dates and times alone. Whatever the separator, such a line starts with a reading and has no name.
_NUMERIC_LINE = re.compile(r"[ \t]*+(?:[-+]?\.?\d(?:[-+\d.:eETZ]++|/\d)*+(?:[ \t]*+[,;|]?[ \t]*+))++\n?")
_DATE_AND_TIME = re.compile(r"(?<!\S)\d+[-/.]\w+[-/.]\d+ +\d\d?:\d\d\S*(?: [AP]M)?(?!\S)")
# Before pandas 3.1, the fast parser counts leading zeros among the 17 digits that it reads.
_COUNTS_LEADING_ZEROS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)


def read_text(source: str, text: str, expected: Expected) -> Table:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip("\x1a")
    head = list(islice(_lines(text), HEAD_ROWS))
    separator, rows, best = _layout(head, expected)

    def sections_of(lines: list[str], rows: SplitRows) -> list[Section]:
        others = (row for row in range(len(lines)) if row not in rows.numeric)
        doubtful = (row for row in others if not _STARTS_WITH_NUMBER.match(lines[row]))
        breaks = [row for row in doubtful if may_be_break(_split(lines[row], separator), best)]
        return find_sections(rows, breaks, best, expected, partial(_split_header, lines, separator))

    # Most files hold one table, and their parsed columns show so without a look at each line.
    sections, table = sections_of(head, rows), None
    if len(head) == HEAD_ROWS:
        if len(sections) == 1 and sections[0].header.cells:
            with suppress(DataError):
                table, is_unbroken = _read_section(source, text, head, separator, sections[0], expected)
        if table is None or not is_unbroken:
            head = list(_lines(text))
            found = sections_of(head, SplitRows(head, partial(_split, separator=separator)))
            sections, table = found, table if found == sections else None
    if len(sections) == 1 and sections[0].restarts and expected.table is not None:
        sections, table = parted(sections[0]), None
    section, notes = choose_section(source, sections, expected)
    table = table or _read_section(source, text, head, separator, section, expected)[0]
    restarts = tuple(each.first_row - section.header.first_row for each in section.restarts)
    return replace(table, notes=(*notes, *table.notes), restarts=restarts)


def _layout(head: list[str], expected: Expected) -> tuple[str, SplitRows, Header]:
    """The separator that gives the best header, the rows as it splits them, and that header."""
    whole, numeric = "".join(head), {row for row, line in enumerate(head) if _NUMERIC_LINE.fullmatch(line)}
    absent = [mark for mark in SEPARATORS[:-1] if mark not in whole]
    marks = [mark for mark in SEPARATORS if mark not in absent[1:]]  # those that are absent all split alike
    rows = {mark: SplitRows(head, partial(_split, separator=mark), numeric) for mark in marks}
    headers = {mark: best_header(rows[mark], expected, partial(_split_header, head, mark)) for mark in marks}
    # Spaces also occur inside names and dates, so they separate only where nothing else does.
    parting = [m for m in marks[:-1] if headers[m].score[0] and len(headers[m].cells) > 1 and m in head[-1]]
    splitting = [mark for mark in marks[:-1] if max(headers[mark].score) > 1] or parting
    named = [mark for mark in splitting if headers[mark].score[0] > 0]
    if not named and headers[" "].score[0] > 1:
        splitting = []
    separator = max(named or splitting or marks, key=lambda mark: headers[mark].score)
    return separator, rows[separator], headers[separator]


def _read_section(
    source: str, text: str, lines: list[str], separator: str, section: Section, expected: Expected
) -> tuple[Table, bool]:
    """The table, and whether each of its filled rows holds a number. `lines` reach at least to its start."""
    header = section.header
    if _has_row_names(lines[header.first_row], separator, header):
        header = replace(header, cells=("", *header.cells), units=())
    start, end = (row and sum(map(len, lines[:row])) for row in (header.first_row, section.end))
    body, comments = text[start:end], 0
    if section.repeats:  # emptied, so that the other lines keep their numbers
        own = body.split("\n")
        for row in section.repeats:
            own[row - header.first_row] = ""
        body = "\n".join(own)
    if "#" in body:
        body, comments = _COMMENT.subn("", body)
    if separator == " ":
        body = re.sub(r"(?<=[<>≤≥=]) +(?=[-+.\d])", "", body.replace("\t", " "))  # as in "< 0.3"
        if len(_split(lines[header.first_row], " ")) > len(header.cells):  # one name for a date and its time
            body = _DATE_AND_TIME.sub(r'"\g<0>"', body)

    def place(row: int) -> str:
        # A quoted cell may hold line breaks, so rows are counted again.
        start = next(islice(_records(body, separator), row, None), (row, []))[0]
        return f"{source}, line {header.first_row + start + 1}"

    decimal = None
    if "," in body and (separator != "," or '"' in body):
        cells = chain.from_iterable(cells for _, cells in _records(body, separator))
        decimal = next(filter(None, map(decimal_mark, cells)), None)
    keys, positions = set(map(loosest_key, expected.labels)), set(map(position_of, expected.labels))
    verbatim = [
        index
        for index, cell in enumerate(header.cells)
        if loosest_key(cell) in keys or index + 1 in positions
    ]
    mark = "," if decimal == "," and separator != "," else "."
    frame = _parse(body, separator, mark, len(header.cells), verbatim, place)
    arrays = [frame[index].to_numpy() for index in frame]
    table = build_table(source, header, arrays, place, decimal)
    if comments:
        table = replace(table, notes=(*table.notes, f"Comment lines passed over: {comments}"))
    return table, not comments and _is_unbroken(arrays)


def _is_unbroken(arrays: list[Any]) -> bool:
    """A further header, or a title, would leave a row that has words and no number."""
    empty = np.ones(len(arrays[0]), bool)
    for cells in arrays:
        if cells.dtype.kind in "fiu":
            empty &= np.isnan(cells)
    return all(pd.isna(cells[empty]).all() for cells in arrays)


def _has_row_names(line: str, separator: str, header: Header) -> bool:
    """R's write.table starts each row with its number in quotes, and gives that column no header."""
    cells = _split(line, separator)
    is_one_longer = len(cells) == len(header.cells) + 1 and cells[-1] != ""
    return is_one_longer and bool(re.match(r'"\d+"', line)) and line.count('"') < 2 * len(cells)


def _lines(text: str) -> Iterator[str]:
    return map(re.Match.group, re.finditer(r".*\n|.+", text))


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, after the number of lines above it. Stops at a quote that is never closed."""
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num
    except csv.Error:
        yield start, []


def _split(line: str, separator: str) -> list[str]:
    line = line.removeprefix("\ufeff")
    if separator == " ":
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', line)]
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)] if line.strip("\n") else []
    return [cell.strip() for _, cells in _records(line, separator) for cell in cells]


def _split_header(lines: list[str], separator: str, row: int, readings: Sequence[str]) -> Sequence[str]:
    """A header in a comment, or above columns between spaces, need not be parted as its readings are."""
    whole = lines[row].removeprefix("\ufeff")
    line, width = _BEFORE_HEADER.sub("", whole), width_of(readings)
    own = _split(line, separator)
    if own[:1] == ["#"] and width_of(own) > len(readings):  # and else it heads the rows' numbers
        return own[1:]
    if separator != " " and (line == whole.lstrip() or len(own) > 1):
        return own
    spaced = re.split(r"\s{2,}|\t", line.strip())
    if len(own) != width == len(spaced) > 1 and not any(cell[-1:] in ",;|" for cell in spaced):
        return spaced  # any commas are within the names
    listed = [cell.strip(' "') for cell in re.split(r"[,;|](?![^(\[]*[)\]])", line.strip())]
    if len(listed) > 1 and (len(listed) == width or len(own) == len(listed)) and width > 1:
        return listed
    return next((cells for cells in (own, spaced, _split(line, " ")) if len(cells) == width), own)


def _parse(
    body: str, separator: str, decimal: str, width: int, verbatim: list[int], place: Callable[[int], str]
) -> Any:
    exact = {}
    if _COUNTS_LEADING_ZEROS and "0" * 8 in body and re.search(rf"00000000(?:0|\{decimal})*[1-9]", body):
        exact = {"float_precision": "round_trip"}

    def parse(width: int) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # it warns as it drops cells
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            return pd.read_csv(
                io.BytesIO(body.encode()),
                sep=r"\s+" if separator == " " else separator,
                decimal=decimal,
                names=range(width),
                dtype=dict.fromkeys(verbatim, object),
                keep_default_na=False,
                na_values={index: [""] if index in verbatim else _USUAL_BLANKS for index in range(width)},
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=" " in body,  # it slows the parser by a third
                **exact,
            )

    try:
        frame = parse(width)
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        widths = [len(cells) for _, cells in _records(body, separator)]
        try:
            frame = parse(min(max(widths), width + 100))
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            row = int(np.argmax(widths)) if max(widths) > width + 100 else len(widths) - 1
            raise DataError(f"{place(row)}: cannot be split into cells. Close the quote there.") from None
    if separator == " " and (frame[width - 1].isna() & frame[0].notna()).any():
        for row, (_, cells) in enumerate(_records(body, separator)):
            if len(list(filter(None, cells))) < width and holds_readings(cells):
                raise DataError(
                    f"{place(row)}: a cell is missing, and spaces do not show which. Write NA in its place."
                )
    return frame
