"""Which columns say when: loggers part the date, the time of day, AM or PM and the time zone."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdekern.tables.cells import is_blank, is_numeric, read_numbers
from pdekern.tables.columns import loosest_key
from pdekern.tables.date_numbers import are_dates
from pdekern.tables.date_text import fits_format, has_date, has_time, text_of, with_trailing_zeros
from pdekern.tables.dates import Moment, first_text, holds_dates, holds_times, holds_times_of_day
from pdekern.tables.records import Column, Table
from pdekern.tables.zones import is_zone

_TIME_HEADER = re.compile(
    r"(local|utc)?_?(time|hhmm(ss)?|h|hh|hr|hours?|(uhr)?zeit|heure|hora)_?(local|utc)?"
)
_FINER_HEADERS = {"%M": "mm|mn|min(ute)?s?", "%S": "ss|sec(ond)?s?"}
_LEAST_DIGITS = 5  # of a date as one number, in a table that need not follow date_format


def stated_moment(
    table: Table, column: Column, date_format: str, is_binding: bool
) -> tuple[Moment, list[Column]]:
    """The moment under a stated format, and the further columns that it takes.

    It is empty where the cells are dates already, or where a format that is not binding does not fit.
    """
    first = next((cell for cell in column.cells.flat if not is_blank(cell)), None)
    native = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64
    if first is None or all(isinstance(cell, native) or is_blank(cell) for cell in column.cells.flat):
        return Moment(), []
    missing = len(date_format.split()) - len(text_of(first).split())
    further = _after(table, column)[: max(missing, 0)]
    fields = date_format.split()
    whole = _joined(list(map(with_trailing_zeros, [column, *further], [fields[0], *fields[-len(further) :]])))
    text = first_text(whole)
    is_long = len(text if further else text_of(first)) >= _LEAST_DIGITS
    if not fits_format(text, date_format) or not (is_binding or is_long):
        return (Moment(column, date_format=date_format) if is_binding else Moment()), []
    if not has_date(date_format):
        return Moment(times=whole, date_format=date_format), further
    moment, more = _completed(table, [column, *further][-1], whole, wants_time=not has_time(date_format))
    return replace(moment, date_format=date_format), further + more


def found_moment(table: Table, column: Column, is_dates: bool = False) -> tuple[Moment, list[Column]]:
    """The moment that a column is part of, if any, and the further columns that it takes.

    `is_dates` says that its numbers are known to be dates.
    """
    if is_dates or holds_dates(column):
        return _completed(table, column, column, wants_time=True)
    if not holds_times(column):
        return Moment(), []
    index = table.columns.index(column)
    for position, other in sorted(enumerate(table.columns), key=lambda each: abs(each[0] - index + 0.5)):
        is_alike = other.cells.shape == column.cells.shape and (
            holds_dates(other) or (other.cells.dtype.kind in "fiu" and are_dates(other.cells.ravel()))
        )
        # A date that stands apart, and never changes, may be that of the export.
        if is_alike and (position == index - 1 or len(set(map(text_of, other.cells.flat)) - {""}) > 1):
            times, zones, further = _with_suffixes(table, column, column)
            return Moment(other, times, zones), [other, *further]
    times, _, further = _with_suffixes(table, column, column)
    return Moment(times=times), further


def with_milliseconds(table: Table, moment: Moment, taken: list[Column]) -> Moment:
    """With any column "ms" that follows the columns `taken`, as some loggers write one."""
    for other in _after(table, max(taken, key=table.columns.index))[:1]:
        is_named = loosest_key(other.header) in ("ms", "msec", "milliseconds")
        if is_named and other.cells.dtype.kind in "fiu" and not np.any(other.cells > 999):
            return replace(moment, milliseconds=other)
    return moment


def numeric_time_of_day(table: Table, column: Column) -> Column | None:
    """A column after the date whose numbers, by its header, are the time of day."""
    after = _after(table, column)[:1]
    return next(
        (each for each in after if _TIME_HEADER.fullmatch(loosest_key(each.header)) and is_numeric(each)),
        None,
    )


def time_format_of(table: Table, times: Column) -> str:
    """How such a column is written, with any minutes and seconds in the columns after it."""
    largest = np.nanmax(read_numbers(times, []))
    if largest > 24:
        return "%H%M" + "%S" * bool(largest > 2400)
    fields = ["%H"]
    for other, (field, header) in zip(_after(table, times), _FINER_HEADERS.items(), strict=False):
        if not re.fullmatch(header, loosest_key(other.header)):
            break
        fields.append(field)
    return " ".join(fields)


def _completed(table: Table, last: Column, dates: Column, wants_time: bool) -> tuple[Moment, list[Column]]:
    dates, zones, further = _with_suffixes(table, last, dates)
    named = [
        other
        for other in table.columns
        if other.cells.shape == last.cells.shape and _TIME_HEADER.fullmatch(loosest_key(other.header))
    ]
    candidates = [other for other in (*_after(table, last)[:1], *named) if wants_time and other is not last]
    if times := next(filter(holds_times_of_day, candidates), None):
        joined, zones, more = _with_suffixes(table, times, times)
        return Moment(dates, joined, zones), [times, *more]
    return Moment(dates, zones=zones), further


def _with_suffixes(table: Table, last: Column, cells: Column) -> tuple[Column, Column | None, list[Column]]:
    """The cells with any AM or PM that follows them, any column of zones, and the columns so taken."""
    after, further = [each for each in _after(table, last)[:2] if each.cells.dtype.kind in "OUT"], []
    if after and first_text(after[0]).upper() in ("AM", "PM"):
        further.append(after.pop(0))
        cells = _joined([cells, *further])
    zones = after[0] if after and is_zone(first_text(after[0])) else None
    if zones and not all(not text or is_zone(text) for text in map(text_of, set(zones.cells.flat))):
        zones = None  # labels, of which the first happens to be "Z" or "EST"
    return cells, zones, [*further, *([zones] if zones else [])]


def _after(table: Table, column: Column) -> list[Column]:
    later = table.columns[table.columns.index(column) + 1 :]
    return [other for other in later if other.cells.shape == column.cells.shape]


def _joined(columns: Sequence[Column]) -> Column:
    """A row is blank if any part of it is."""
    if len(columns) == 1:
        return columns[0]
    rows = zip(*(map(text_of, column.cells.flat) for column in columns), strict=True)
    cells = np.array([" ".join(parts) if all(parts) else "" for parts in rows], object)
    return replace(columns[0], cells=cells.reshape(columns[0].cells.shape))
