"""Fitting a model to a table."""

import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.files import files_among
from pdekern.layout import layout_of, points_of
from pdekern.model import Model, compile
from pdekern.result import Fit
from pdekern.runtime.compiled import announced
from pdekern.runtime.measurements import Array
from pdekern.runtime.options import Options, silent
from pdekern.runtime.settings import whole
from pdekern.runtime.study import Findings, Study
from pdekern.runtime.threads import one_thread
from pdekern.tables import Layout, Reading, read_measurements

# Each is a module of the runtime with a function fit(problem, options, **settings). That of 'auto'
# takes a whole study instead.
METHODS = {
    "auto": "joint",
    "mle": "mle",
    "pmle": "pmle",
    "mcmc": "mcmc",
    "pigpi": "pigpi",
    "two-stage": "two_stage",
}
MAX_STARTS = 1000
MAX_COLLOCATION = 10_000


def fit(
    model: str | os.PathLike[str] | Model,
    data: Any,
    method: str = "auto",
    seed: int = 0,
    *,
    kernel: str | None = None,
    columns: Mapping[str, str | int | None] | None = None,
    date_format: str | None = None,
    table: int | str | None = None,
    collocation: Any = None,
    inputs: Mapping[str, Any] | None = None,
    progress: Callable[[str], None] | None = None,
    **settings: Any,
) -> Fit:
    """Fit a model (compiled, text or a Path) to a DataFrame, a dict of arrays, an xarray object or a file.

    `columns` maps a model's name to a column, or waves a column through with None. `collocation` is a
    count, or a table of the points where the equation is imposed. `progress` is told of each stage.
    `date_format` says how dates are written, and `table` chooses among a file's tables or sheets.
    `starts` is how many starts to try. Any other setting, such as `weight`, is the method's own.
    """
    settings = checked_request(method, seed, settings)
    report = progress or silent
    report("compiling the model")
    model = compile(model, kernel)
    layout = layout_of(model.module, date_format, table)
    report("reading the table")
    reading = read_measurements(data, layout, columns, inputs)
    model_file = None if model.origin == "model" else model.origin
    reading = replace(reading, sources=reading.sources + files_among(model_file, collocation))
    points = _collocation(collocation, replace(layout, table=None), reading.clock)
    options = Options(int(seed), model.kernel_named, points, report)
    return fit_reading(model, reading, method, options, settings)


def checked_request(method: str, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that were given a value, once the method is known to take them."""
    if method not in METHODS:
        raise DataError(f"there is no method '{method}'. Choose from: {', '.join(METHODS)}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise DataError(f"the seed must be a whole number from 0 up, not {seed!r}.")
    settings = {name: value for name, value in settings.items() if value is not None}
    known = list(dict.fromkeys([*_own_settings(method), "starts"]))
    for name in settings.keys() - known:
        raise DataError(f"the method '{method}' has no setting '{name}'. It has: {', '.join(known)}.")
    return settings


def fit_reading(
    model: Model, reading: Reading, method: str, options: Options, settings: dict[str, Any]
) -> Fit:
    run, study = _method(method), Study(model.module, reading.runs)
    if method != "auto" and study.extras:
        raise DataError(
            f"the method '{method}' does not serve {' or '.join(study.extras)}. Use method='auto'."
        )
    own = {name: value for name, value in settings.items() if name in _own_settings(method)}
    if "starts" in settings.keys() - own.keys():  # it then widens the search for the parameters
        for part in study.parts:
            part.problem.starts = whole("starts", settings["starts"], 1, MAX_STARTS)
    try:
        with one_thread(), announced(options.progress):
            found = run(study if method == "auto" else study.parts[0].problem, options, **own)
    except np.linalg.LinAlgError:
        raise FitError(
            "the fit ran into values that are not finite. Check the model for a division by zero or a root "
            "or logarithm of a negative value, and give starts and bounds, as in 'param k > 0 = 0.5'."
        ) from None
    findings = found if method == "auto" else Findings(study, study.parts[0].problem, found, (found,))
    return Fit(model, reading, findings, replace(options, progress=silent), settings)


def _own_settings(method: str) -> list[str]:
    return list(inspect.signature(_method(method)).parameters)[2:]


def _method(name: str) -> Callable[..., Any]:
    return importlib.import_module(f"pdekern.runtime.{METHODS[name]}").fit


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
