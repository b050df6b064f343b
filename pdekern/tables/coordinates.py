"""A coordinate's column as positions in the model's domain."""

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.measurements import Array
from pdekern.tables.cells import read_numbers
from pdekern.tables.columns import unit_of
from pdekern.tables.dates import count_dates, count_times, holds_dates, holds_times, time_unit
from pdekern.tables.records import Column, Layout, Table

ROUNDING = 1e-4  # of a range's length: enough for pi written as 3.1416
# The years 2000 to 2050, in each one's own unit.
SERIAL_DATES = {"a spreadsheet's date": ("days", 36526, 54789), "a Unix time": ("seconds", 9.46e8, 2.53e9)}


def read_coordinate(
    table: Table, column: Column, name: str, layout: Layout, origin: str | None, notes: list[str]
) -> tuple[Array, tuple[str, str] | None]:
    """Flat values with NaN for blanks and, if they were dates, their unit and origin.

    `origin` serves where the model declares none. None stands for the earliest date, and "" for no origin.
    """
    axis = layout.coordinates.index(name)
    unit, declared_origin = layout.dates[axis] or (None, None)
    unit = unit and time_unit(unit)
    dates, times = _dates_and_times(table, column)
    if dates is None and times is None:
        written = time_unit(unit_of(column))
        if unit and written and written != unit:
            raise DataError(
                f"{name} has two units: the model counts it in {unit}, but column {column.header!r} is in "
                f"{written}. Convert the column or change the model's unit."
            )
        values = read_numbers(column, notes)
        if unit and not written and origin is None:
            _refuse_serial_dates(values, column, unit, declared_origin)
        return values, None

    example = f'domain {name} {unit or "hours"} since "2024-03-01 09:00"'
    if not unit:
        raise DataError(
            f"Column {column.header!r} holds dates or times, but the model does not say how to count them. "
            f"Declare a unit, as in: {example}"
        )
    if dates is None:
        if declared_origin and column.cells.dtype.kind != "m":
            raise DataError(f"Column {column.header!r} holds times with no date. Add the date to each.")
        notes.append(f"{name} is counted in {unit} from 0:00:00")
        return count_times(column, unit), None
    if not declared_origin and (origin == "" or (origin is None and layout.uses_value[axis])):
        raise DataError(
            f"Column {column.header!r} holds dates, and the model needs to know when {name} = 0 is. "
            f"Declare it, as in: {example}"
        )
    values, origin = count_dates(dates, times, unit, origin or declared_origin)
    notes.append(f"{name} is counted in {unit} since {origin}")
    return values, (unit, origin)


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


def _refuse_serial_dates(values: Array, column: Column, unit: str, origin: str | None) -> None:
    """Dates that lost their format would pass for counts of the model's unit."""
    filled = np.flatnonzero(np.isfinite(values))
    for kind, (own_unit, first, last) in SERIAL_DATES.items():
        is_plausible = len(filled) and first < values[filled].min() and values[filled].max() < last
        if is_plausible and (origin or unit != own_unit):
            raise column.error(
                filled[0],
                f"may be {kind} or a count of {unit}. Write it as a date, or "
                f"name the column '{column.header} ({unit})'.",
            )


def _dates_and_times(table: Table, column: Column) -> tuple[Column | None, Column | None]:
    """Loggers often write the date and the time of day in neighbouring columns."""
    index = table.columns.index(column)
    before, after = (
        next((other for other in side if other.cells.shape == column.cells.shape), None)
        for side in (table.columns[:index][-1:], table.columns[index + 1 :][:1])
    )
    if holds_dates(column):
        return column, after if after and holds_times(after) else None
    if holds_times(column):
        return before if before and holds_dates(before) else None, column
    return None, None
