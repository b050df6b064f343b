"""A table as places to predict or simulate at."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.errors import DataError
from pdekern.tables.columns import (
    Choices,
    GivenChoices,
    Matching,
    checked_choices,
    has_column,
    match_columns,
    require_columns,
)
from pdekern.tables.coordinates import place_in_range, read_coordinate
from pdekern.tables.records import Clock, Column, Layout, Table
from pdekern.tables.runs import read_labels
from pdekern.tables.sources import load_table

RUN = "run"


class OwnNames(dict[str, Any]):
    """Points keyed by the model's own names, whatever headers the measurements had."""


def read_points(
    data: Any,
    layout: Layout,
    clock: Clock | None,
    columns: GivenChoices | None = None,
    usual: Choices | None = None,
) -> dict[str, NDArray[Any]]:
    """Read the coordinates and, under "run", the labels if the table has the columns of `runs by`.

    Arrays in a dict keep their shapes. Dates are counted as `clock` says, which is that of the
    measurements if there were any. The table must have each header in `columns`, while one in `usual`
    serves only if it is there.
    """
    columns, wanted = checked_choices(columns), (*layout.coordinates, *layout.runs)
    table = load_table(data, replace(layout, fields=(), lets={}, inputs={}), columns, usual)
    matching = _match(table, layout, columns, {} if isinstance(data, OwnNames) else usual or {})
    found = matching.found
    is_labelled = any(name in found for name in layout.runs)
    require_columns(wanted if is_labelled else layout.coordinates, table, matching)
    points: dict[str, NDArray[Any]] = {}
    for axis in layout.coordinates:
        origin = clock[axis][1] if clock and axis in clock else ""
        values = read_coordinate(table, found[axis], axis, layout, origin, []).values
        points[axis] = place_in_range(values, found[axis], axis, layout).reshape(found[axis].cells.shape)
    blanks = [(axis, found[axis], np.isnan(values)) for axis, values in points.items()]
    if is_labelled:
        points[RUN] = _labels([found[name] for name in layout.runs])
        blanks.append(("the run's label", found[layout.runs[0]], points[RUN] == ""))
    # Only a file has empty rows to pass over: elsewhere results must line up with the points given.
    is_file = isinstance(data, str | os.PathLike)
    kept = np.any([~blank for _, _, blank in blanks], axis=0) if is_file else True
    for name, column, blank in blanks:
        for row in np.flatnonzero(blank & kept)[:1]:
            raise DataError(f"{column.place(row)}: {name} is blank. Fill it in or drop the row.")
    return {name: values[kept] for name, values in points.items()} if is_file else points


def _match(table: Table, layout: Layout, columns: Choices, usual: Choices) -> Matching:
    wanted = (*layout.coordinates, *layout.runs)
    choices = {name: header for name, header in columns.items() if name in wanted}
    choices |= {name: None for name in layout.names if name not in wanted}
    present = {
        name: header
        for name, header in usual.items()
        if header and name in wanted and header not in choices.values() and has_column(table, header)
    }
    matching = match_columns(table, layout, present | choices)
    if present and not matching.found.keys() >= set(layout.coordinates):
        # A usual header may be another coordinate's own name.
        plain = match_columns(table, layout, choices)
        return plain if plain.found.keys() >= set(layout.coordinates) else matching
    return matching


def _labels(columns: list[Column]) -> NDArray[np.str_]:
    try:
        grids = np.broadcast_arrays(*(column.cells for column in columns))
    except ValueError:
        shapes = ", ".join(f"{column.header} {column.cells.shape}" for column in columns)
        raise DataError(f"The labels' shapes do not broadcast together: {shapes}.") from None
    spread = [replace(column, cells=grid) for column, grid in zip(columns, grids, strict=True)]
    labels = read_labels(spread, grids[0].size)
    return np.array([*labels.names, ""])[labels.codes].reshape(grids[0].shape)
