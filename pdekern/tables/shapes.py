"""Each `shape` from a table of corners, a GeoJSON file, or an object with `__geo_interface__`."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.files import decode, expanded, files_among
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.data import Logged
from pdekern.tables.cells import read_numbers
from pdekern.tables.columns import Choices, has_column, match_columns, position_of, require_columns
from pdekern.tables.records import Layout, Rows, Table
from pdekern.tables.runs import read_labels
from pdekern.tables.sections import HOW_TO_CHOOSE
from pdekern.tables.sources import as_rows, load_table

MAX_GEOJSON_BYTES = 100_000_000
RING_COLUMNS = ("ring", "part", "piece", "polygon", "vertex_part", "vertex_part_ring")  # the last are QGIS's


def read_shape(
    name: str, data: Any, layout: Layout, columns: Choices
) -> tuple[dict[str, Logged], str, tuple[Path, ...]]:
    """The shape for each run that its table names, a line for the summary, and the file that was read."""
    from pdekern.tables import polygons

    axes, notes = layout.shapes[name], list[str]()
    try:
        if (geometry := _geometry_in(data)) is not None:
            areas = {"": polygons.area_of_geometry(geometry, notes)}
        else:
            areas = {
                label: polygons.area_of_rings(list(rings.values()), list(rings))
                for label, rings in _rings_by_run(data, axes, layout, columns, notes).items()
            }
        by_run = {label: polygons.corners_of(area) for label, area in areas.items()}
        for corners in by_run.values():
            _require_in_range(corners.points, axes, layout)
    except DataError as error:
        cause = str(error).replace(HOW_TO_CHOOSE, "Give the shape's table a file of its own.")
        raise DataError(f"In the shape {name}: {cause}") from None
    rings = sum(int(each.values[-1]) + 1 for each in by_run.values())
    account = (
        f"{sum(len(each.values) for each in by_run.values())} corners in {rings} ring{'s' * (rings > 1)}"
    )
    account += f", area {areas[''].area:.4g}" if "" in areas else ", one shape for each run"
    return by_run, "; ".join([f"Shape {name}: {account}", *notes]), files_among(data)


def _geometry_in(data: Any) -> Any:
    """What is not a table, or else None."""
    if hasattr(data, "__geo_interface__") or (
        isinstance(data, Mapping) and isinstance(data.get("type"), str)
    ):
        return data
    if not isinstance(data, str | os.PathLike):
        return None
    path = expanded(data)
    if path.suffix.lower() in (".shp", ".gpkg", ".kml", ".dxf"):
        raise DataError(
            f"{path.suffix} files are not read. Save it as GeoJSON, or pass geopandas.read_file(path)."
        )
    if path.suffix.lower() not in (".json", ".geojson"):
        return None
    try:
        with path.open("rb") as file:
            content = file.read(MAX_GEOJSON_BYTES + 1)
        if len(content) > MAX_GEOJSON_BYTES:
            raise DataError(
                f"{data} is over the limit of {MAX_GEOJSON_BYTES // 10**6} MB. Simplify the shape."
            )
        return json.loads((decode(content) or "").removeprefix("\ufeff")) or {}
    except DataError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"Cannot read {str(data)[:200]!r}: {getattr(error, 'strerror', error)}.") from None


def _rings_by_run(
    data: Any, axes: tuple[str, ...], layout: Layout, columns: Choices, notes: list[str]
) -> dict[str, dict[str, Array]]:
    """For each run's label, its rings of (n, 2) corners, each under words that name it to the user."""
    ring_columns = tuple(each for each in RING_COLUMNS if each not in layout.runs)
    own = Layout(
        axes, (None,) * 2, (False,) * 2, (None,) * 2, (True,) * 2, (), runs=layout.runs + ring_columns
    )
    # A header chosen for the data need not be this table's too.
    usual = {each: header for each, header in columns.items() if header and not position_of(header)}
    table = _table_of(data, own, usual)
    choices = {
        each: header for each, header in usual.items() if each in own.names and has_column(table, header)
    }
    matching = match_columns(table, own, choices, layout.names)
    found = matching.found
    require_columns((*axes, *(layout.runs if found.keys() & set(layout.runs) else ())), table, matching)
    corners = np.column_stack([read_numbers(found[axis], notes) for axis in axes])
    blank = np.isnan(corners)
    if blank.all():
        raise DataError(f"{table.source} has no corners.")
    runs, rings = (
        read_labels([found[each] for each in names if each in found], len(corners))
        for names in (layout.runs, ring_columns)
    )
    for row in np.flatnonzero(
        (blank.any(axis=1) | (runs.codes < 0) | (rings.codes < 0)) & ~blank.all(axis=1)
    )[:1]:
        raise DataError(f"{found[axes[0]].place(row)}: a coordinate or a label is blank. Fill it in.")
    filled = np.flatnonzero(~blank[:, 0])
    stretches = np.cumsum(blank[:, 0])
    keys = np.column_stack([runs.codes, rings.codes, stretches])[filled]
    groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    by_run: dict[str, dict[str, Array]] = {}
    for group in np.split(filled[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1]):
        for rows in _until_closed(group, corners):
            name = f"the outline that starts at {found[axes[0]].place(rows[0])}"
            by_run.setdefault(runs.names[runs.codes[rows[0]]], {})[name] = corners[rows]
    return by_run


def _table_of(data: Any, own: Layout, usual: Choices) -> Table:
    """Two columns with no names are the two coordinates."""
    if isinstance(data, np.ndarray | list | tuple):
        with suppress(ValueError, TypeError):
            return load_table(dict(zip(own.coordinates, np.asarray(data, float).T, strict=True)), own, {})
        raise DataError("an array of corners has a row for each, and two columns of numbers.")
    try:
        return as_rows(load_table(data, own, {}, usual))
    except DataError:
        if isinstance(data, str | os.PathLike) and os.path.isfile(expanded(data)):
            with suppress(DataError):
                table = load_table(data, own, {axis: f"#{k}" for k, axis in enumerate(own.coordinates, 1)})
                if [column.header for column in table.columns] == ["", ""]:
                    pairs = zip(table.columns, own.coordinates, strict=True)
                    return replace(table, columns=tuple(replace(each, header=axis) for each, axis in pairs))
        raise


def _until_closed(rows: Rows, corners: Array) -> Iterator[Rows]:
    """A ring ends where it returns to its first corner, and another may follow at once."""
    places = [tuple(corner) for corner in corners[rows].tolist()]
    start, has_left = 0, False
    for k, place in enumerate(places):
        has_left = has_left or place != places[start]
        if has_left and place == places[start] and places[k + 1 : k + 2] != [place]:
            yield rows[start : k + 1]
            start, has_left = k + 1, False
    if start < len(rows):
        yield rows[start:]


def _require_in_range(corners: Array, axes: tuple[str, ...], layout: Layout) -> None:
    for axis, values in zip(axes, corners.T, strict=True):
        lower, upper = layout.ranges[layout.coordinates.index(axis)] or (None, None)
        if lower is not None and upper is not None and (values.max() <= lower or values.min() >= upper):
            raise DataError(
                f"it spans {axis} from {values.min():.8g} to {values.max():.8g}, outside the domain's "
                f"{lower:.8g} to {upper:.8g}. Give it in the model's units: longitude and latitude are not "
                "converted."
            )
