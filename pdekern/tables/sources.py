"""A path, a DataFrame, an xarray object or a dict of arrays as a Table. A dict never imports pandas."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.errors import DataError
from pdekern.files import files_among
from pdekern.tables.columns import Choices
from pdekern.tables.files import read_file
from pdekern.tables.frames import frame_table
from pdekern.tables.records import Column, Expected, Layout, Table


def load_table(data: Any, layout: Layout, columns: Choices, usual: Choices | None = None) -> Table:
    """`usual` holds further headers that a file may have."""

    def headers(names: Sequence[str]) -> tuple[str, ...]:
        further = [header for name, header in (usual or {}).items() if header and name in names]
        return (*(columns.get(name) or name for name in names), *further)

    ignored = tuple(name for name, header in columns.items() if not header)
    measured = [
        name
        for name in (*layout.fields, *layout.lets, *layout.complex, *layout.inputs)
        if name not in ignored
    ]
    names, coordinates, labels = map(
        headers, ((*layout.names, *layout.complex), layout.coordinates, layout.runs)
    )
    expected = Expected(names, coordinates, headers(measured), labels, ignored, layout.table)
    if isinstance(data, str | os.PathLike):
        return read_file(Path(data), expected)
    if layout.table is not None:
        raise DataError(f"table= chooses among the tables of a file, and this is a {type(data).__name__}.")
    pandas, xarray = sys.modules.get("pandas"), sys.modules.get("xarray")
    if xarray and isinstance(data, xarray.Dataset | xarray.DataArray):
        from pdekern.tables.datasets import dataset_table

        return replace(dataset_table(data, expected), files=files_among(data.encoding.get("source")))
    if isinstance(data, Mapping):
        return Table("the table", tuple(_array_column(str(key), data[key]) for key in data))
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        return frame_table(data if isinstance(data, pandas.DataFrame) else pandas.DataFrame(data))
    raise DataError(
        "A table is a DataFrame, a dict of arrays, an xarray object, or the path of a CSV, TSV, Excel, "
        f"NetCDF or Parquet file, not {type(data).__name__}."
    )


def as_rows(table: Table) -> Table:
    """The table with flat columns of one length, spreading single values and open grids over the rows."""
    arrays = [column.cells for column in table.columns]
    full = max(arrays, key=np.size, default=np.empty(0))
    columns = []
    for column, cells in zip(table.columns, arrays, strict=True):
        if cells.squeeze().shape != full.squeeze().shape:
            # NumPy would lay any vector along the last axis, which transposes a square grid in silence.
            spreads = cells.ndim == full.ndim and all(
                length in (1, wanted) for length, wanted in zip(cells.shape, full.shape, strict=True)
            )
            if cells.ndim and not (spreads and full.ndim > 1):
                shapes = ", ".join(f"{each.header} {each.cells.shape}" for each in table.columns)
                raise DataError(
                    f"The arrays differ in shape: {shapes}. Give each one value for each reading; "
                    "for a grid, use numpy.meshgrid(..., indexing='ij')."
                )
            cells = np.broadcast_to(cells, full.shape)
        columns.append(replace(column, cells=cells.ravel()))
    return replace(table, columns=tuple(columns))


def _array_column(header: str, values: Any) -> Column:
    try:
        cells = _plain_array(values)
    except (ValueError, TypeError):
        raise DataError(f"{header!r} is not an array: give it one value for each reading.") from None
    return Column(header, cells, lambda row: f"row {row}")


def _plain_array(values: Any) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    return np.asarray(values)
