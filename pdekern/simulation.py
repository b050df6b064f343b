"""Solving a model at known parameters."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from pdekern.errors import DataError
from pdekern.layout import labelled_points_of, layout_of
from pdekern.model import Model, compile
from pdekern.runtime.methods.simulate import solve_at
from pdekern.runtime.numerics.progress import tell
from pdekern.runtime.numerics.threads import one_thread
from pdekern.runtime.problem.spec import spec_of
from pdekern.status import shows_progress
from pdekern.tables import read_inputs
from pdekern.tables.columns import checked_choices, require_known_names


@shows_progress
def simulate(
    model: str | os.PathLike[str] | Model,
    params: Mapping[str, Any],
    points: Any,
    inputs: Mapping[str, Any] | None = None,
    *,
    columns: Mapping[str, str | int | None] | None = None,
    date_format: str | None = None,
    table: int | str | None = None,
    progress: Callable[[str], None] | None = None,
) -> pd.DataFrame:
    """A row for each point, with its coordinates, each field and each `let` that depends on a field.

    The model needs complete conditions. `params` also takes each `const ... per run`, for the one run that
    is simulated. Arrays in a dict of points broadcast. `columns` maps a model's name to a column, in
    whichever of the points and the inputs' tables has it.
    """
    tell("compiling the model")
    module = compile(model).module
    layout = replace(layout_of(module, date_format, table), runs=())
    for name in layout.unknowns:
        raise DataError(
            f"'{name}' is an unknown function. To simulate, declare it as an 'input' and give its table."
        )
    values = checked_parameters(module, params, layout.constants)
    columns = checked_choices(columns)
    require_known_names(columns, layout)
    logs = read_inputs(inputs or {}, layout, None, columns=columns)
    given = {name: values[name] for name in layout.constants} | logs
    # A header that no input's table could supply must be among the points'.
    shared = {axis for axes in (*layout.inputs.values(), *layout.shapes.values()) for axis in axes}
    own = {name: header for name, header in columns.items() if name not in shared or not header}
    sites = labelled_points_of(points, layout, None, columns=own, usual=columns)[0]
    if not len(sites):
        raise DataError("there are no points to simulate at.")
    tell("solving")
    with one_thread():
        solved = solve_at(spec_of(module), values, given, sites)
    return pd.DataFrame(dict(zip(module.COORDINATES, sites.T, strict=True)) | solved)


def checked_parameters(
    module: ModuleType, given: Mapping[str, Any], constants: tuple[str, ...]
) -> dict[str, float]:
    """A fit's `params` can be passed as they are, so whatever the solution does not need is let through."""
    bounds = {
        name: (metadata["lower"], metadata["upper"])
        for name, metadata in zip(module.PARAMETERS, module.PARAMETER_FACTS, strict=True)
    }
    bounds |= dict.fromkeys(constants, (-np.inf, np.inf))
    for name in given.keys() - {*bounds, *(r["name"] for r in module.RELATIONS if not r["terms"])}:
        plain = name.partition("[")[0]
        hint = f" One run is simulated at a time, so give its value as '{plain}'." * (plain in bounds)
        raise DataError(f"the model has no parameter '{name}'. It has: {', '.join(bounds) or 'none'}.{hint}")
    spec, values = spec_of(module), {}
    unneeded = set(range(len(spec.parameters))).difference(spec.in_formulas) | spec.of_populations
    for index, (name, (lower, upper)) in enumerate(bounds.items()):
        if index in unneeded:
            values[name] = float(np.clip(1.0, lower, upper))
            continue
        try:
            values[name] = float(given[name])
        except (KeyError, TypeError, ValueError):
            kind, where = ("const", " among the parameters") if name in constants else ("parameter", "")
            raise DataError(f"the {kind} '{name}' needs a number{where}, as in {name}=0.1.") from None
        if not (np.isfinite(values[name]) and lower <= values[name] <= upper):
            raise DataError(f"{name} = {values[name]:g} is outside its bounds, {lower:g} to {upper:g}.")
    return values
