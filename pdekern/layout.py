"""What a generated module expects of a table."""

from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.tables import Clock, Layout, read_points
from pdekern.tables.columns import Choices, GivenChoices, checked_choices, require_known_names
from pdekern.tables.points import RUN


def layout_of(module: ModuleType, date_format: str | None = None, table: int | str | None = None) -> Layout:
    """`date_format` and `table` are the user's options of those names."""
    if date_format is not None and not (isinstance(date_format, str) and "%" in date_format):
        raise DataError(
            f'date_format is a format of strptime, such as "%d/%m/%y %H:%M", not {date_format!r}.'
        )
    if not isinstance(table, Integral | str | None) or isinstance(table, bool):
        raise DataError(f"table is a number from 1 or the name of a sheet, not {table!r}.")
    names, relations = module.COORDINATES, module.RELATIONS
    valued = {axis for r in relations for axis in (*r["axes"], *_fixed_axes(r))}

    def functions(kind: str) -> dict[str, tuple[str, ...]]:
        return {
            each["name"]: (each["over"],) if each["over"] else tuple(names[axis] for axis in each["axes"])
            for each in module.FUNCTIONS
            if each["kind"] == kind
        }

    return Layout(
        coordinates=names,
        ranges=tuple((axis["lower"], axis["upper"]) for axis in module.DOMAIN),
        periodic=tuple(axis["periodic"] for axis in module.DOMAIN),
        dates=tuple(axis["unit"] and (axis["unit"], axis["origin"]) for axis in module.DOMAIN),
        uses_value=tuple(axis in valued for axis in range(len(names))),
        fields=module.FIELDS[: len(module.FIELD_REGIONS)],
        parameters=tuple(name for name in module.PARAMETERS if name not in module.FIELDS),  # a label may be
        lets={
            r["name"]: {names[axis]: value for axis, value in _fixed_axes(r).items()}
            for r in relations
            if r["kind"] == "let" and r["terms"]
        },
        lumped={
            name: {names[axis]: place for axis, place, _ in region}
            for name, region in zip(module.FIELDS, module.FIELD_REGIONS, strict=False)
            if region
        },
        pulses=tuple(each["name"] for each in module.FUNCTIONS if each["pulses"]),
        runs=module.RUNS,
        inputs=functions("input"),
        unknowns=functions("unknown"),
        constants=tuple(functions("const")),
        noise_columns={
            name: each["size"][1]
            for name, each in module.NOISE.items()
            if isinstance(each["size"], tuple) and each["size"][0] == "column"
        },
        lognormal=tuple(name for name, each in module.NOISE.items() if each["family"] == "lognormal"),
        date_format=date_format and " ".join(date_format.split()),
        table=table,
        shapes=functions("shape"),
        counts=tuple(name for name, each in module.NOISE.items() if each["family"] == "poisson"),
    )


def points_of(
    table: Any, layout: Layout, clock: Clock | None, let: str = ""
) -> tuple[Array, tuple[int, ...]]:
    """A table's (n, coordinates) points, and the shape that its columns broadcast to.

    The coordinates that the named `let` fixes are filled in.
    """
    return labelled_points_of(table, layout, clock, let)[:2]


def labelled_points_of(
    table: Any,
    layout: Layout,
    clock: Clock | None,
    name: str = "",
    columns: GivenChoices | None = None,
    usual: Choices | None = None,
) -> tuple[Array, tuple[int, ...], NDArray[np.str_] | None]:
    """As `points_of`, and the label of each point's run if the table gives one.

    For an input or an unknown function, the coordinates that it does not depend on are NaN. A function of a
    field has its argument in the first column.
    `columns` and `usual` choose headers, as in `read_points`.
    """
    require_known_names(checked_choices(columns), layout)
    count, layout = len(layout.coordinates), layout.seen_by(name)
    needed = layout.axes_of(name)
    fixed = {axis: np.nan for axis in layout.coordinates if axis not in needed} | layout.fixed_by(name)
    read = read_points(table, layout.without(fixed), clock, columns, usual) | fixed
    keys = [*layout.coordinates, *([RUN] if layout.runs and RUN in read else [])]
    try:
        grids = np.broadcast_arrays(*(read[key] for key in keys))
    except ValueError:
        shapes = ", ".join(f"{key} {np.shape(read[key])}" for key in keys)
        raise DataError(f"the points' shapes do not broadcast together: {shapes}.") from None
    points = np.column_stack([grid.ravel() for grid in grids[:count]]).astype(float, copy=False)
    return points, grids[0].shape, grids[count].ravel() if len(grids) > count else None


def _fixed_axes(relation: dict[str, Any]) -> dict[int, float]:
    """The lower end along each axis that a relation is fixed on, or integrates over."""
    limits = filter(None, (relation["integral"], relation["inner"]))
    return {axis: lower for axis, lower, _ in (*relation["region"], *limits)}
