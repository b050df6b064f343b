"""xarray's objects and NetCDF files as a Table, with a row for each cell of the grid."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.tables.columns import loosest_key
from pdekern.tables.records import Column, Expected, Table

_INSTALL = "Install it with: pip install 'pdekern[netcdf]'"
_DEFAULT_FILL = 9.969209968386869e36  # what netCDF leaves in cells that were never written


def read_netcdf(path: Path, source: str, expected: Expected) -> Table:
    """`expected.table` names a group."""
    try:
        import xarray
    except ImportError:
        raise DataError(f"{source} is NetCDF, which needs xarray. {_INSTALL}") from None
    if isinstance(expected.table, int) and expected.table > 1:
        raise DataError(f"{source} is NetCDF, where table= takes the name of a group.")
    group: dict[str, Any] = {"group": expected.table} if isinstance(expected.table, str) else {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about variables that may not be needed
            with xarray.open_dataset(path, decode_timedelta=False, **group) as dataset:
                return dataset_table(dataset, expected, source)
    except DataError:
        raise
    except Exception as error:  # each back end has its own
        if isinstance(error, ImportError) or "IO backends" in str(error):
            raise DataError(f"{source} is NetCDF, which needs a back end for xarray. {_INSTALL}") from None
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"{source} is not a readable NetCDF file ({cause}).") from None


def dataset_table(data: Any, expected: Expected, source: str = "the grid") -> Table:
    """A Dataset or a DataArray. Measured variables on different dimensions get rows of their own."""
    if not hasattr(data, "data_vars"):
        if data.name is None and len(expected.measured) > 1:
            raise DataError(
                f"The DataArray has no name. Say what it holds: .rename({expected.measured[0]!r})"
            )
        name = data.name if data.name is not None else next(iter(expected.measured), "values")
        data = data.coords.to_dataset() if name in data.coords else data.to_dataset(name=name)
    variables = {str(name): data.variables[name] for name in (*data.coords, *data.data_vars)}

    def among(headers: Sequence[str]) -> list[str]:
        keys = set(map(loosest_key, headers))
        return [name for name in variables if loosest_key(name) in keys]

    measured, placing = among(expected.measured), among((*expected.coordinates, *expected.labels))
    blocks: dict[frozenset[str], list[str]] = {}
    for name in measured:
        blocks.setdefault(frozenset(variables[name].dims), []).append(name)
    if not measured:  # points, or a grid that will be refused for what it lacks
        blocks[frozenset(dim for name in placing for dim in variables[name].dims)] = []
    spanned = {dim for name in placing for dim in variables[name].dims}
    is_placed = len(placing) >= len(expected.coordinates)
    for dim in sorted({dim for dims in blocks for dim in dims} - spanned, key=str):
        if dim not in variables and str(dim) in expected.coordinates:
            raise DataError(
                f"{source} gives no values for the dimension {dim!r}. Add them with assign_coords."
            )
        if is_placed and data.sizes[dim] > 1 and str(dim) not in expected.ignored:
            raise DataError(
                f"{source} has the dimension {dim!r}, which is not in the model. Select one of its "
                f"{data.sizes[dim]} entries with .isel, name it in 'runs by' or, if they are repeats, "
                f'ignore it with columns={{"{dim}": None}} (--column {dim}=).'
            )
    parts = [_block(data, variables, dims, set(measured) - set(own), source) for dims, own in blocks.items()]
    lone = [name for name in variables if not any(name in part for part in parts)]
    columns = list(parts[0].values()) if len(parts) == 1 else _stacked(parts)
    # Variables on other dimensions have no rows here, but a message should still name them.
    blank = np.broadcast_to(np.nan, columns[0].cells.shape if columns else ())
    return Table(source, (*columns, *(Column(name, blank, str) for name in lone)))


def _block(
    data: Any, variables: dict[str, Any], dims: frozenset[str], skipped: set[str], source: str
) -> dict[str, Column]:
    """The variables that lie within these dimensions, spread over them all."""
    widest = next((each.dims for each in variables.values() if set(each.dims) == dims), data.sizes)
    sizes = {dim: data.sizes[dim] for dim in widest if dim in dims}

    def place(row: int) -> str:
        indices = np.unravel_index(row, tuple(sizes.values()))
        return f"{source}, index " + ", ".join(f"{dim}={at}" for dim, at in zip(sizes, indices, strict=True))

    columns = {str(dim): _spread(str(dim), data[dim].variable, sizes, place) for dim in sizes}
    for name, variable in variables.items():
        if name not in skipped and name not in columns and set(variable.dims) <= dims:
            columns[name] = _spread(name, variable, sizes, place)
    return columns


def _spread(name: str, variable: Any, sizes: dict[str, int], place: Any) -> Column:
    cells = variable.values
    if cells.dtype.kind == "f" and np.any(cells == _DEFAULT_FILL):
        cells = np.where(cells == _DEFAULT_FILL, np.nan, cells)
    elif cells.dtype.kind == "S":
        cells = np.char.decode(cells, errors="replace")
    elif cells.size and getattr(cells.flat[0], "calendar", "standard") not in (
        "standard",
        "proleptic_gregorian",
    ):
        raise DataError(
            f"{name!r} follows the calendar {cells.flat[0].calendar!r}. Open the file with "
            "xarray.open_dataset(path, decode_times=False), and pass that."
        )
    cells = type(variable.to_base_variable())(variable.dims, cells).set_dims(sizes).values
    return Column(name, cells, place, str(variable.attrs.get("units", "")))


def _stacked(parts: list[dict[str, Column]]) -> list[Column]:
    """One block under another, blank where a block lacks the variable."""
    firsts = [next(iter(part.values())) for part in parts]
    ends = np.cumsum([prod(first.cells.shape) for first in firsts])

    def place(row: int) -> str:
        block = int(np.searchsorted(ends, row, side="right"))
        return firsts[block].place(row - int(ends[block]) + firsts[block].cells.size)

    columns = []
    for name, column in {name: column for part in parts for name, column in part.items()}.items():
        kind = column.cells.dtype.kind
        blank = (
            np.array("NaT", column.cells.dtype)
            if kind in "mM"
            else np.array(np.nan, float if kind in "fiu" else object)
        )
        pieces = [
            part[name].cells.ravel() if name in part else np.full(first.cells.size, blank)
            for part, first in zip(parts, firsts, strict=True)
        ]
        columns.append(replace(column, cells=np.concatenate(pieces), place=place))
    return columns
