"""What a generated module expects of a table."""

from types import ModuleType
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.measurements import Array
from pdekern.tables import Clock, Layout, read_points


def layout_of(module: ModuleType) -> Layout:
    names, relations = module.COORDINATES, module.RELATIONS
    valued = {axis for r in relations for axis in (*r["axes"], *(axis for axis, _, _ in r["region"]))}
    return Layout(
        coordinates=names,
        ranges=tuple((axis["lower"], axis["upper"]) for axis in module.DOMAIN),
        periodic=tuple(axis["periodic"] for axis in module.DOMAIN),
        dates=tuple(axis["unit"] and (axis["unit"], axis["origin"]) for axis in module.DOMAIN),
        uses_value=tuple(axis in valued for axis in range(len(names))),
        fields=module.FIELDS,
        parameters=module.PARAMETERS,
        lets={
            r["name"]: {names[axis]: value for axis, value, _ in r["region"]}
            for r in relations
            if r["kind"] == "let" and r["terms"]
        },
    )


def points_of(
    table: Any, layout: Layout, clock: Clock | None, let: str = ""
) -> tuple[Array, tuple[int, ...]]:
    """A table's (n, coordinates) points, and the shape that its columns broadcast to.

    The coordinates that the named `let` fixes are filled in.
    """
    fixed = layout.lets.get(let, {})
    columns = read_points(table, layout.without(fixed), clock) | dict(fixed)
    try:
        grids = np.broadcast_arrays(*(np.asarray(columns[name], float) for name in layout.coordinates))
    except ValueError:
        shapes = ", ".join(f"{name} {np.shape(columns[name])}" for name in layout.coordinates)
        raise DataError(f"the points' shapes do not broadcast together: {shapes}.") from None
    return np.column_stack([grid.ravel() for grid in grids]), grids[0].shape
