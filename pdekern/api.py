"""Fitting a model to a table."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.files import files_among
from pdekern.layout import layout_of, points_of
from pdekern.model import Kernel, Model, compile
from pdekern.result import Fit
from pdekern.runtime.methods.dispatch import checked_settings, run
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import silent
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.spec import spec_of
from pdekern.status import shows_progress
from pdekern.tables import Layout, Reading, read_measurements

MAX_COLLOCATION = 10_000


@shows_progress
def fit(
    model: str | os.PathLike[str] | Model,
    data: Any,
    method: str = "auto",
    seed: int = 0,
    *,
    solver: str | None = None,
    kernel: Kernel | None = None,
    columns: Mapping[str, str | int | None] | None = None,
    date_format: str | None = None,
    table: int | str | None = None,
    collocation: Any = None,
    inputs: Mapping[str, Any] | None = None,
    progress: Callable[[str], None] | None = None,
    **settings: Any,
) -> Fit:
    """Fit a model (compiled, text or a Path) to a DataFrame, a dict of arrays, an xarray object or a file.

    `solver` is "spline", "elements" or "kernel", and by default is chosen to suit the model.
    `columns` maps a model's name to a column, or waves a column through with None. `collocation` is a
    count, or a table of the points where the equation is imposed. `progress` is told of each stage.
    `date_format` says how dates are written, and `table` chooses among a file's tables or sheets.
    `starts` is how many starts to try. Any other setting, such as `weight`, is the method's own.
    """
    settings, seed = checked_settings(method, settings), checked_seed(seed)
    report = progress or silent
    report("compiling the model")
    model = compile(model, kernel)
    layout = layout_of(model.module, date_format, table)
    report("reading the table")
    reading = read_measurements(data, layout, columns, inputs)
    model_file = None if model.origin == "model" else model.origin
    reading = replace(reading, sources=reading.sources + files_among(model_file, collocation))
    points = _collocation(collocation, replace(layout, table=None), reading.clock)
    options = Options(seed, model.kernel_named, points, report, solver)
    return fit_reading(model, reading, method, options, settings)


def load(path: str | os.PathLike[str]) -> Fit:
    """A fit that `Fit.save` wrote. Its model is compiled again, or taken from the cache."""
    from pdekern.saving import read

    return Fit(*read(path))


def checked_seed(seed: int) -> int:
    if not isinstance(seed, Integral) or seed < 0:
        raise DataError(f"the seed must be a whole number from 0 up, not {seed!r}.")
    return int(seed)


def fit_reading(
    model: Model, reading: Reading, method: str, options: Options, settings: dict[str, Any]
) -> Fit:
    findings = run(spec_of(model.module), reading.runs, method, options, settings)
    if findings.inclusion:  # the likeliest form stands for the model
        model = findings.study.spec.module.model
    return Fit(model, reading, findings, replace(options, progress=silent), settings)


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
