"""Solving a model at known parameters."""

import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from pdekern.errors import DataError
from pdekern.layout import layout_of, points_of
from pdekern.model import Model, compile
from pdekern.runtime.measurements import Array
from pdekern.runtime.spline.forward import solve_at
from pdekern.runtime.threads import one_thread


def simulate(model: str | os.PathLike[str] | Model, params: Mapping[str, Any], points: Any) -> pd.DataFrame:
    """A row for each point, with its coordinates, each field and each `let` that depends on a field.

    The model needs complete conditions. Arrays in a dict of points broadcast.
    """
    module = compile(model).module
    values = _parameters(module, params)
    sites, _ = points_of(points, layout_of(module), None)
    if not len(sites):
        raise DataError("there are no points to simulate at.")
    with one_thread():
        columns = solve_at(module, values, sites)
    return pd.DataFrame(dict(zip(module.COORDINATES, sites.T, strict=True)) | columns)


def _parameters(module: ModuleType, given: Mapping[str, Any]) -> Array:
    for name in given.keys() - {*module.PARAMETERS, *(r["name"] for r in module.RELATIONS if not r["terms"])}:
        raise DataError(
            f"the model has no parameter '{name}'. It has: {', '.join(module.PARAMETERS) or 'none'}."
        )
    values = []
    for name, facts in zip(module.PARAMETERS, module.PARAMETER_FACTS, strict=True):
        try:
            values.append(float(given[name]))
        except (KeyError, TypeError, ValueError):
            raise DataError(f"the parameter '{name}' needs a number, as in {name}=0.1.") from None
        if not (np.isfinite(values[-1]) and facts["lower"] <= values[-1] <= facts["upper"]):
            raise DataError(
                f"{name} = {values[-1]:g} is outside its bounds, {facts['lower']:g} to {facts['upper']:g}."
            )
    return np.array(values)
