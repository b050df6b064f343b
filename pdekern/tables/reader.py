"""The steps from a table to a model's measurements or points."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.measurements import Array, Series
from pdekern.tables.cells import is_blank, read_numbers, refuse_missing_codes
from pdekern.tables.columns import (
    Matching,
    headers_of,
    how_to_map,
    how_to_wave,
    match_columns,
    refuse_doubtful_columns,
)
from pdekern.tables.coordinates import place_in_range, read_coordinate
from pdekern.tables.experiments import splits_experiments
from pdekern.tables.records import Clock, Column, Layout, Reading, Table
from pdekern.tables.sources import as_rows, load_table

Choices = Mapping[str, str | None]


def read_measurements(data: Any, layout: Layout, columns: Choices | None = None) -> Reading:
    """Read a DataFrame, a dict of arrays or a file as one series for each observed field or `let`.

    `columns` maps a name of the model to a header, or a header to None so that it is ignored.
    """
    table = as_rows(_load(data, layout, columns))
    matching = match_columns(table, layout, columns or {})
    found = matching.found
    observed = [name for name in (*layout.fields, *layout.lets) if name in found]
    if not observed:
        _require(layout.fields, table, matching)
    needed = [
        axis for axis in layout.coordinates if any(axis not in layout.lets.get(n, ()) for n in observed)
    ]
    _require(needed, table, matching)
    refuse_doubtful_columns(table, layout, matching)

    notes: list[str] = []
    readings = {name: read_numbers(found[name], notes) for name in observed}
    sites, clock = {}, {}
    for axis in needed:
        sites[axis], counting = read_coordinate(table, found[axis], axis, layout, None, notes)
        if counting:
            clock[axis] = counting

    filled_rows = np.any([np.isfinite(each) for each in (*readings.values(), *sites.values())], axis=0)
    used_rows = np.zeros_like(filled_rows)
    series, blanks = [], []
    for name in observed:
        one, rows = _build_series(name, readings[name], sites, found, layout)
        _refuse_mixed_experiments(one, rows, matching.unused)
        series.append(one)
        used_rows |= rows
        if dropped := filled_rows.sum() - rows.sum():
            blanks.append(f"{dropped} of {name}")

    used = {name: found[name] for name in (*needed, *observed)}
    lists = {
        "Values dropped for blanks": blanks,
        "Columns matched": [
            f"{name} is {each.header!r}" for name, each in used.items() if each.header != name
        ],
        "Columns ignored": [
            repr(column.header) if column.header else f"number {index} (no name)"
            for index, column in enumerate(table.columns, 1)
            if column not in used.values() and not all(map(is_blank, column.cells))
        ],
        "Fields with no column": [name for name in layout.fields if name not in found],
    }
    summary = (
        f"Rows used: {used_rows.sum()} of {filled_rows.sum()}",
        *(f"{title}: {', '.join(items)}" for title, items in lists.items() if items),
        *table.notes,
        *notes,
    )
    return Reading(tuple(series), clock or None, summary)


def read_points(
    data: Any, layout: Layout, clock: Clock | None, columns: Choices | None = None
) -> dict[str, Array]:
    """Read the coordinates alone. Arrays in a dict keep their shapes.

    Dates are counted as `clock` says, which is that of the measurements if there were any.
    """
    table = _load(data, layout, columns)
    choices = {name: header for name, header in (columns or {}).items() if name in layout.coordinates}
    matching = match_columns(table, layout, choices | dict.fromkeys((*layout.fields, *layout.lets)))
    _require(layout.coordinates, table, matching)
    points = {}
    for axis in layout.coordinates:
        column = matching.found[axis]
        origin = clock[axis][1] if clock and axis in clock else ""
        values, _ = read_coordinate(table, column, axis, layout, origin, [])
        points[axis] = place_in_range(values, column, axis, layout).reshape(column.cells.shape)
    # Only a file has empty rows to pass over: elsewhere results must line up with the points given.
    is_file = isinstance(data, str | os.PathLike)
    kept = np.any([np.isfinite(values) for values in points.values()], axis=0) if is_file else True
    for axis, values in points.items():
        for row in np.flatnonzero(np.isnan(values) & kept)[:1]:
            raise DataError(
                f"{matching.found[axis].place(row)}: {axis} is blank. Fill it in or drop the row."
            )
    return {axis: values[kept] for axis, values in points.items()} if is_file else points


def _load(data: Any, layout: Layout, columns: Choices | None) -> Table:
    columns = {} if columns is None else columns
    if not isinstance(columns, Mapping) or not all(
        isinstance(name, str) and isinstance(header, str | None) for name, header in columns.items()
    ):
        raise DataError('columns maps names to headers or to None, as in {"u": "Temp", "replicate": None}.')
    return load_table(data, [columns.get(name) or name for name in layout.names])


def _require(names: Iterable[str], table: Table, matching: Matching) -> None:
    for name in names:
        if name not in matching.found:
            raise DataError(
                f"No column for {name} in {table.source}. Its columns: {headers_of(table)}. "
                f"Rename one, or say which with {how_to_map(name)}."
            )


def _build_series(
    name: str, values: Array, sites: Mapping[str, Array], found: Mapping[str, Column], layout: Layout
) -> tuple[Series, Any]:
    """The series, and a mask of the rows that it takes."""
    fixed = layout.lets.get(name, {})
    free = [axis for axis in layout.coordinates if axis not in fixed]
    rows = np.isfinite(values)
    for axis in free:
        unplaced = rows & np.isnan(sites[axis])
        if unplaced.sum() >= max(rows.sum() / 2, 2):  # written once for each block, as in merged cells
            raise DataError(
                f"{found[axis].place(int(np.argmax(unplaced)))}: {axis} is blank, as it is for "
                f"{unplaced.sum()} of {rows.sum()} readings of {name}. Write it in every row."
            )
        rows &= ~unplaced
    if not rows.any():
        raise DataError(
            f"Column {found[name].header!r} has no readings. Fill it in, or ignore it with "
            f"{how_to_wave(found[name])}."
        )
    refuse_missing_codes(found[name], values)
    points = np.empty((rows.sum(), len(layout.coordinates)))
    for index, axis in enumerate(layout.coordinates):
        if axis in fixed:
            points[:, index] = fixed[axis]
        else:
            points[:, index] = place_in_range(np.where(rows, sites[axis], np.nan), found[axis], axis, layout)[
                rows
            ]
    return Series(name, points, values[rows]), rows


def _refuse_mixed_experiments(series: Series, rows: Any, unused: Iterable[Column]) -> None:
    for column in unused:
        if splits_experiments(column.cells[rows], series):
            raise DataError(
                f"The column {column.header!r} splits the rows into experiments whose {series.name} clearly "
                f"differs, and one fit would blend them. Select the rows of one, such as those where it is "
                f"{column.cells[rows][0]}, or fit them as one with {how_to_wave(column)}."
            )
