"""Running a method by its name."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.numerics.compiled import announced
from pdekern.runtime.numerics.matrices import reusing
from pdekern.runtime.numerics.threads import one_thread
from pdekern.runtime.problem.data import Run
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.settings import whole
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.select import require_served

# Each is a module with a function fit(study, options, **settings), imported when it is used.
METHODS = {
    "auto": "auto",
    "mle": "pmle.mle",
    "pmle": "pmle.penalised",
    "mcmc": "pmle.mcmc",
    "pigpi": "pigpi.fit",
    "two-stage": "two_stage",
}
MAX_STARTS = 1000


def checked_settings(method: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given a value, once the method is known to take them."""
    if method not in METHODS:
        raise DataError(f"there is no method '{method}'. Choose from: {', '.join(METHODS)}.")
    settings = {name: value for name, value in settings.items() if value is not None}
    known = list(dict.fromkeys([*_own_settings(method), "starts"]))
    for name in settings.keys() - known:
        raise DataError(f"the method '{method}' has no setting '{name}'. It has: {', '.join(known)}.")
    return settings


def run(
    spec: Spec, runs: Sequence[Run], method: str, options: Options, settings: Mapping[str, Any]
) -> Findings:
    own = {name: value for name, value in settings.items() if name in _own_settings(method)}
    if "starts" in settings.keys() - own.keys():  # it then widens the search for the parameters
        options = replace(options, starts=whole("starts", settings["starts"], 1, MAX_STARTS))
    try:
        with one_thread(), reusing(), announced(options.progress):
            study = Study.of(spec, runs)
            require_served(study.first, method, options.solver)
            if any(one.optional for one in spec.parameters):
                from pdekern.runtime.methods import optional

                return optional.fit(study, runs, method, options)
            if spec.composed and spec.kernel != "exact" and spec.equations:
                from pdekern.runtime.methods import composed

                return composed.fit(study, lambda shaped: _method(method)(shaped, options, **own))
            return _method(method)(study, options, **own)
    except Unsolved as failure:
        raise FitError(
            f"examining the fit failed: {failure}. Bound its parameters, as in 'param k > 0'."
        ) from None
    except np.linalg.LinAlgError:
        raise FitError(
            "the fit ran into values that are not finite. Check the model for a division by zero or a root "
            "or logarithm of a negative value, and bound its parameters, as in 'param k > 0'."
        ) from None


def _own_settings(method: str) -> list[str]:
    return list(inspect.signature(_method(method)).parameters)[2:]


def _method(name: str) -> Callable[..., Findings]:
    return importlib.import_module(f"pdekern.runtime.methods.{METHODS[name]}").fit
