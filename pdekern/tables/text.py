"""Text files and Excel workbooks as a Table."""

import csv
import datetime
import io
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pdekern.errors import DataError
from pdekern.files import decode, expanded
from pdekern.tables.cells import decimal_mark
from pdekern.tables.columns import loosest_key
from pdekern.tables.grid import HEAD_ROWS, Header, build_table, find_header, holds_readings
from pdekern.tables.records import Table

MAX_TEXT_BYTES = 1_000_000_000
MAX_WORKBOOK_BYTES = 100_000_000
SEPARATORS = "\t;,| "  # in order of preference; a space stands for any run of spaces and tabs
# Others are read too, but cell by cell.
_USUAL_BLANKS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NAN", "NULL", "null", "None"]
_COMMENT = re.compile(r"^#(?:[ #].*)?$", re.MULTILINE)


def read_file(path: Path, names: Collection[str], labels: Collection[str] = ()) -> Table:
    """The content decides the format, since loggers often give text files the ending .xls.

    `names` are the headers to expect, which tell the header from a title. The cells under `labels` stay as
    they are written, since sample 1.10 is not sample 1.1.
    """
    try:
        _require_size(path, expanded(path).stat().st_size, MAX_TEXT_BYTES)
        content = expanded(path).read_bytes()
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {str(path)[:200]!r}: {getattr(error, 'strerror', error)}.") from None
    if content.startswith(b"PK\x03\x04"):
        _require_size(path, len(content), MAX_WORKBOOK_BYTES)
        return _read_workbook(str(path), content, names)
    text = decode(content)
    text = text and text.rstrip("\0")  # a logger may leave the rest of its last block empty
    if text is None or "\0" in text[:1000]:
        raise DataError(f"{path} is not .xlsx or text in a known encoding. Save it as .xlsx or CSV UTF-8.")
    if "\0" in text:
        line = len(text[: text.index("\0") + 1].splitlines())
        raise DataError(f"{path}, line {line}: holds zero bytes, as a power cut leaves. Delete them.")
    return _read_text(str(path), text, names, labels)


def _read_text(source: str, text: str, names: Collection[str], labels: Collection[str]) -> Table:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    head = list(islice(_lines(text), HEAD_ROWS))
    absent = [mark for mark in SEPARATORS[:-1] if not any(mark in line for line in head)]
    marks = [mark for mark in SEPARATORS if mark not in absent[1:]]  # those that are absent all split alike
    headers = {mark: find_header([_split(line, mark) for line in head], names) for mark in marks}
    # Spaces also occur inside names and dates, so they separate only where nothing else does.
    splitting = [mark for mark in marks[:-1] if headers[mark].score[0] > 0 and headers[mark].score[1] > 1]
    separator = max(splitting or marks, key=lambda mark: headers[mark].score)
    header = headers[separator]
    _require_header(source, header)
    if _has_row_names(head[header.first_row], separator, header):
        header = replace(header, cells=("", *header.cells), units=())

    body = text[sum(len(line) for line in head[: header.first_row]) :].rstrip("\x1a")
    comments = 0
    if "#" in body:
        body, comments = _COMMENT.subn("", body)
    if separator == " ":
        body = body.replace("\t", " ")

    def place(row: int) -> str:
        # A quoted cell may hold line breaks, so rows are counted again.
        start = next(islice(_records(body, separator), row, None), (row, []))[0]
        return f"{source}, line {header.first_row + start + 1}"

    decimal = None
    if "," in body and (separator != "," or '"' in body):
        cells = chain.from_iterable(cells for _, cells in _records(body, separator))
        decimal = next(filter(None, map(decimal_mark, cells)), None)
    keys = set(map(loosest_key, labels))
    verbatim = [index for index, cell in enumerate(header.cells) if loosest_key(cell) in keys]
    mark = "," if decimal == "," and separator != "," else "."
    frame = _parse(body, separator, mark, len(header.cells), verbatim, place)
    table = build_table(source, header, [frame[index].to_numpy() for index in frame], place, decimal)
    return (
        replace(table, notes=(*table.notes, f"Comment lines passed over: {comments}")) if comments else table
    )


def _has_row_names(line: str, separator: str, header: Header) -> bool:
    """R's write.table starts each row with its number in quotes, and gives that column no header."""
    cells = _split(line, separator)
    is_one_longer = len(cells) == len(header.cells) + 1 and cells[-1] != ""
    return is_one_longer and bool(re.match(r'"\d+"', line)) and line.count('"') < 2 * len(cells)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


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
    line = re.sub(r"^\ufeff|^\s*[#%] *(?=[^\W\d])(?!N/A)", "", line)  # numpy.savetxt comments its header out
    if separator == " ":
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', line)]
    return [cell.strip() for _, cells in _records(line, separator) for cell in cells]


def _parse(
    body: str, separator: str, decimal: str, width: int, verbatim: list[int], place: Callable[[int], str]
) -> Any:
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


def _read_workbook(source: str, content: bytes, names: Collection[str]) -> Table:
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record the wrong size
                sheets[sheet.title] = [list(map(_sheet_cell, row)) for row in sheet.values]
    except Exception as error:  # a damaged workbook can fail in zipfile, the XML parser or openpyxl
        raise DataError(f"{source} is not a readable workbook ({error}). Save it as .xlsx or CSV.") from None
    headers = {
        title: find_header([[str(cell).strip() for cell in row] for row in rows[:HEAD_ROWS]], names)
        for title, rows in sheets.items()
    }
    title = max(headers, key=lambda title: headers[title].score, default="")
    header = headers.get(title, Header())
    _require_header(source, header)
    rivals = [other for other in headers if headers[other].score[0] == header.score[0] > 0]
    if len(rivals) > 1:
        raise DataError(
            f"{source}: the sheets {', '.join(map(repr, rivals))} all have the model's columns. "
            f"Save one by itself, or pass pandas.read_excel(path, sheet_name={title!r})."
        )
    source = f"{source}, sheet {title!r}"
    frame = pd.DataFrame(sheets[title][header.first_row :], dtype=object)
    frame = frame.reindex(columns=range(max(frame.shape[1], len(header.cells))))
    cells = [frame[index].to_numpy() for index in frame]
    return build_table(source, header, cells, lambda row: f"{source}, row {header.first_row + row + 1}", None)


def _sheet_cell(value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return "" if value is None else value


def _require_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise DataError(f"{path} is over the limit of {limit // 10**6} MB. Pass it as a DataFrame.")


def _require_header(source: str, header: Header) -> None:
    if not header.cells:
        raise DataError(
            f"{source}: found no row of column names with numbers under it in the first {HEAD_ROWS} lines. "
            "Give each coordinate and each measured field a named column, with one reading a row."
        )
