"""Fitting a model to a table."""

import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.layout import layout_of, points_of
from pdekern.model import Model, compile
from pdekern.result import Fit
from pdekern.runtime.measurements import Array
from pdekern.runtime.options import Options
from pdekern.runtime.problem import Problem
from pdekern.runtime.threads import one_thread
from pdekern.tables import Layout, read_measurements

# Each is a module of the runtime with a function fit(problem, options, **settings).
METHODS = {
    "auto": "conditioned",
    "mle": "mle",
    "pmle": "pmle",
    "mcmc": "mcmc",
    "pigpi": "pigpi",
    "two-stage": "two_stage",
}
MAX_COLLOCATION = 10_000


def fit(
    model: str | os.PathLike[str] | Model,
    data: Any,
    method: str = "auto",
    seed: int = 0,
    *,
    kernel: str | None = None,
    columns: Mapping[str, str | None] | None = None,
    collocation: Any = None,
    inputs: Mapping[str, Any] | None = None,
    progress: Callable[[str], None] | None = None,
    **settings: Any,
) -> Fit:
    """Fit a model (compiled, text or a Path) to a DataFrame, a dict of arrays or a table's file.

    `columns` maps a model's name to a column, or waves a column through with None. `collocation` is a
    count, or a table of the points where the equation is imposed. `progress` is told of each stage.
    Any other setting, such as `starts` or `weight`, is the method's own.
    """
    if method not in METHODS:
        raise DataError(f"there is no method '{method}'. Choose from: {', '.join(METHODS)}.")
    run = importlib.import_module(f"pdekern.runtime.{METHODS[method]}").fit
    settings = {name: value for name, value in settings.items() if value is not None}
    known = list(inspect.signature(run).parameters)[2:]
    for name in settings.keys() - known:
        raise DataError(
            f"the method '{method}' has no setting '{name}'. It has: {', '.join(known) or 'none'}."
        )
    if inputs:
        raise DataError("'inputs' is not supported yet.")
    if not isinstance(seed, Integral) or seed < 0:
        raise DataError(f"the seed must be a whole number from 0 up, not {seed!r}.")
    report = progress or (lambda message: None)
    report("compiling the model")
    model = compile(model, kernel)
    layout = layout_of(model.module)
    report("reading the table")
    reading = read_measurements(data, layout, columns)
    problem = Problem(model.module, reading.series)
    points = _collocation(collocation, layout, reading.clock)
    options = Options(int(seed), model.kernel_named, points, report)
    with one_thread():
        outcome = run(problem, options, **settings)
    return Fit(model, reading, problem, outcome)


def _collocation(given: Any, layout: Layout, clock: Any) -> int | Array | None:
    if given is None:
        return None
    if isinstance(given, Integral):
        chosen: int | Array = int(given)
    else:
        if isinstance(given, np.ndarray | list):
            columns = np.asarray(given).reshape(len(given), -1).T
            if len(columns) != len(layout.coordinates):
                raise DataError(
                    f"collocation points need a column for each of {', '.join(layout.coordinates)}."
                )
            given = dict(zip(layout.coordinates, columns, strict=True))
        chosen = points_of(given, layout, clock)[0]
    if not 1 <= (chosen if isinstance(chosen, int) else len(chosen)) <= MAX_COLLOCATION:
        raise DataError(f"'collocation' must come to between 1 and {MAX_COLLOCATION} points.")
    return chosen
