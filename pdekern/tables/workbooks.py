"""An Excel workbook as a Table."""

import datetime
import io
import warnings
from dataclasses import replace
from typing import Any

import openpyxl
import pandas as pd

from pdekern.errors import DataError
from pdekern.tables.grid import Header, SplitRows, best_header, build_table, may_be_break
from pdekern.tables.records import Expected, Table
from pdekern.tables.sections import Section, choose_section, find_sections

_DAY_ZERO = datetime.datetime(1899, 12, 31)  # Excel's


def read_workbook(source: str, content: bytes, expected: Expected) -> Table:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record the wrong size
                sheets[sheet.title] = [list(map(_cell, row)) for row in sheet.values]
    except Exception as error:  # a damaged workbook can fail in zipfile, the XML parser or openpyxl
        raise DataError(f"{source} is not a readable workbook ({error}). Save it as .xlsx or CSV.") from None
    sections = [
        replace(section, sheet=title) for title in sheets for section in _sections(sheets[title], expected)
    ]
    section, notes = choose_section(source, sections or [Section(Header())], expected)
    header, source = section.header, f"{source}, sheet {section.sheet!r}"
    rows = sheets[str(section.sheet)]
    for row in section.repeats:
        rows[row] = []
    frame = pd.DataFrame(rows[header.first_row : section.end], dtype=object)
    frame = frame.reindex(columns=range(max(frame.shape[1], len(header.cells))))
    cells = [frame[index].to_numpy() for index in frame]
    table = build_table(
        source, header, cells, lambda row: f"{source}, row {header.first_row + row + 1}", None
    )
    return replace(table, notes=(*notes, *table.notes))


def _sections(sheet: list[list[Any]], expected: Expected) -> list[Section]:
    rows = SplitRows(sheet, lambda row: [str(cell).strip() for cell in row])
    best = best_header(rows, expected)
    breaks = [
        index
        for index, row in enumerate(sheet)
        if not (row and isinstance(row[0], int | float)) and may_be_break(rows[index], best)
    ]
    return find_sections(rows, breaks, best, expected)


def _cell(value: Any) -> Any:
    if isinstance(value, datetime.datetime) and 0 < (value - _DAY_ZERO).days < 60:
        value -= _DAY_ZERO  # a duration of over a day, under a format for the time of day
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return "" if value is None else value
