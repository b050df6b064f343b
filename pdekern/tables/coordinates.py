"""A coordinate's column as positions in the model's domain."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.tables.cells import is_blank, is_numeric, read_numbers, unit_in_cells
from pdekern.tables.columns import how_to_wave, unit_of
from pdekern.tables.date_numbers import are_dates, refuse_disguised_dates, refuse_serial_dates
from pdekern.tables.date_text import format_of
from pdekern.tables.dates import (
    Moment,
    are_whole_days,
    count_dates,
    count_times,
    first_text,
    read_stamps,
    refuse_changed_clocks,
)
from pdekern.tables.moments import (
    found_moment,
    numeric_time_of_day,
    stated_moment,
    time_format_of,
    with_milliseconds,
)
from pdekern.tables.records import Column, Layout, Table
from pdekern.tables.units import time_unit

ROUNDING = 1e-4  # of a range's length: enough for pi written as 3.1416


@dataclass(frozen=True)
class Positions:
    """A coordinate's flat values, with NaN for blanks."""

    values: Array
    counting: tuple[str, str] | None = None  # if they were dates, their unit and origin
    further: list[Column] = field(default_factory=list)  # other columns that they were read from


def read_coordinate(
    table: Table,
    column: Column,
    name: str,
    layout: Layout,
    origin: str | None,
    notes: list[str],
    unused: Collection[Column] = (),
) -> Positions:
    """`origin` serves where the model declares none. None stands for the earliest date, and "" for no origin.

    It is None only for measurements, which must follow the layout's `date_format`. Other tables may.
    """
    axis = layout.coordinates.index(name)
    unit, declared_origin = layout.dates[axis] or (None, None)
    unit = unit and time_unit(unit)
    moment, further = Moment(), list[Column]()
    if unit and layout.date_format:
        is_binding = origin is None and not any(layout.dates[:axis])
        moment, further = stated_moment(table, column, layout.date_format, is_binding)
    if moment == Moment():
        moment, further = found_moment(table, column)
    if moment == Moment():
        values = _read_counts(column, name, unit, notes)
        may_be_dates = (unit or name in ("t", "time")) and (origin != "" or declared_origin)
        if not may_be_dates or _written_unit(column):
            return Positions(values)
        if not are_dates(values):
            if origin is None:
                refuse_disguised_dates(values, column, unit)
            if origin is None and unit:
                refuse_serial_dates(values, column, unit, declared_origin)
            return Positions(values)
        moment, further = found_moment(table, column, is_dates=True)

    example = f'domain {name} {unit or "hours"} since "2024-03-01 09:00"'
    if not unit:
        raise DataError(
            f"Column {column.header!r} holds dates or times, such as {first_text(column)!r}, but the model "
            f"does not say how to count them. Declare a unit, as in: {example}"
        )
    if moment.dates is None:
        assert moment.times is not None
        if declared_origin and column.cells.dtype.kind != "m":
            raise DataError(f"Column {column.header!r} holds times with no date. Add the date to each.")
        notes.append(f"{name} is counted in {unit} from 0:00:00")
        return Positions(count_times(moment.times, unit, moment.date_format), None, further)
    if not declared_origin and (origin == "" or (origin is None and layout.uses_value[axis])):
        raise DataError(
            f"Column {column.header!r} holds dates, and the model needs to know when {name} = 0 is. "
            f"Declare it, as in: {example}"
        )
    moment = with_milliseconds(table, moment, [column, *further])
    further += [moment.milliseconds] if moment.milliseconds else []
    stamps, unknown_zone = read_stamps(moment)
    hours = numeric_time_of_day(table, column)
    if (
        hours in unused
        and hours not in further
        and hours
        and are_whole_days(stamps)
        and stamps.dropna().has_duplicates
    ):
        days = layout.date_format or format_of(first_text(column), stamps.dropna()[0])
        raise DataError(
            f"Column {column.header!r} holds dates alone, and the numbers in column {hours.header!r} may be "
            "their times of day. Say how they are written, as in "
            f'date_format="{days} {time_format_of(table, hours)}" (--date-format), or ignore the second with '
            f"{how_to_wave(hours)}."
        )
    if origin is None and stamps.tz is None and not unknown_zone:
        refuse_changed_clocks(stamps, column)
    values, origin = count_dates(stamps, unknown_zone, column.header, unit, origin or declared_origin)
    notes.append(f"{name} is counted in {unit} since {origin}")
    return Positions(values, (unit, origin), further)


def place_in_range(values: Array, column: Column, name: str, layout: Layout) -> Array:
    """Wrap a periodic coordinate. Otherwise forgive rounding at the ends, and refuse the rest."""
    axis = layout.coordinates.index(name)
    lower, upper = layout.ranges[axis] or (None, None)
    lower, upper = -np.inf if lower is None else lower, np.inf if upper is None else upper
    outside = (values < lower) | (values > upper)
    if not outside.any():
        return values
    length = upper - lower
    if layout.periodic[axis] and np.isfinite(length):
        return np.where(outside, lower + (values - lower) % length, values)
    inside = np.clip(values, lower, upper)
    slack = ROUNDING * (length if np.isfinite(length) else np.nanmax(inside) - np.nanmin(inside))
    rows = np.flatnonzero(np.abs(values - inside) > slack + 4 * np.spacing(np.abs(inside)))
    if len(rows):
        raise column.error(
            rows[0],
            f"puts {name} = {values[rows[0]]:.10g} outside the model's range [{lower:.10g}, {upper:.10g}] "
            f"({len(rows)} of {len(values)} rows). Check the units, widen the range or leave such rows out.",
        )
    return inside


def _read_counts(column: Column, name: str, unit: str | None, notes: list[str]) -> Array:
    written = _written_unit(column)
    if unit and written and written != unit:
        raise DataError(
            f"{name} has two units: the model counts it in {unit}, but column {column.header!r} is in "
            f"{written}. Convert the column or change the model's unit."
            + ' If a date goes on in the next columns, say how, as in date_format="%Y %m %d %H %M".'
            * (written == "years")
        )
    try:
        return read_numbers(column, notes)
    except DataError:
        if unit and len(re.findall(r"\d+", first_text(column))) > 1 and not is_numeric(column):
            raise column.error(
                next(row for row, cell in enumerate(column.cells.flat) if not is_blank(cell)),
                'is neither a number nor a date. Say how dates are written, as in date_format="%Y-%j %H:%M" '
                "(--date-format).",
            ) from None
        raise


def _written_unit(column: Column) -> str | None:
    """The unit of time in the cells, or in a header such as "t (s)", "time_min" or "Elapsed hours"."""
    last_word = re.search(r"[\w)](?<!of)(?<!per)[_ ](\w+)$", column.header.lower())  # but not "day of year"
    return time_unit(unit_in_cells(column) or unit_of(column) or (last_word[1] if last_word else ""))
