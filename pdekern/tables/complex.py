"""A complex column as its two real ones, `h.re` and `h.im`, which is how a model knows them."""

from dataclasses import replace

import numpy as np

from pdekern.errors import DataError
from pdekern.tables.cells import is_blank
from pdekern.tables.columns import Choices, loose_key, position_of
from pdekern.tables.records import Column, Layout, Table

_PARTS = ".re", ".im"


def split_complex(table: Table, layout: Layout, choices: Choices) -> tuple[Table, Choices]:
    """The table and the choices of columns, both in terms of real parts."""
    columns, choices = list(table.columns), dict(choices)
    for name in layout.complex:
        header = choices.pop(name, name)
        if header is None:  # waved through
            choices |= dict.fromkeys([name, *(name + part for part in _PARTS)])
            continue
        matches = [
            k for k, column in enumerate(columns) if header in (column.header, loose_key(column.header))
        ]
        position = position_of(header)
        for k in [position - 1] if position and position <= len(table.columns) else matches[:1]:
            column, values = columns[k], _as_complex(columns[k], name)
            columns[k] = replace(column, header=name + ".re", cells=values.real)
            columns.append(replace(column, header=name + ".im", cells=values.imag))
            break
        else:
            choices |= {name + part: header for part in _PARTS if header != name}  # to be refused as absent
    return replace(table, columns=tuple(columns)), choices


def _as_complex(column: Column, name: str) -> np.ndarray:
    cells = column.cells
    if cells.dtype.kind in "fiu":
        raise DataError(
            f"Column {column.header!r} is real, and {name} is complex. Write its values as in 1.5-2j, or "
            f"give the parts in columns named {name}.re and {name}.im. One of those will do."
        )
    values = cells.astype(complex) if cells.dtype.kind == "c" else np.full(cells.shape, np.nan, complex)
    for row, cell in enumerate(() if cells.dtype.kind == "c" else cells.flat):
        text = str(cell).replace(" ", "").replace("−", "-").replace("im", "j").replace("i", "j")
        try:
            values.flat[row] = np.nan if is_blank(cell) else complex(text)
        except ValueError:
            raise column.error(
                row, "is not a complex number. Write it as in 1.5-2j, or leave it blank."
            ) from None
    return np.where(np.isnan(values), complex(np.nan, np.nan), values)
