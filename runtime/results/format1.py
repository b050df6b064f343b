"""The migration of findings that were saved in format 1."""

from dataclasses import asdict
from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import Stencil
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.estimates import estimates_of
from pdekern.runtime.results.outcome import Outcome

_MARGIN = 0.25  # of its span: how far the cosines run past each end


class Cosines:
    """The basis of an unknown function in that format."""

    size = 32

    def __init__(self, breaks: Array) -> None:
        self.breaks = breaks

    def at(self, x: Array, order: int) -> Stencil:
        lower, upper = self.breaks[[0, -1]]
        frequencies = np.pi * np.arange(1, self.size + 1) / ((upper - lower) * (1 + 2 * _MARGIN))
        phase = np.outer(x.clip(lower, upper) - lower + _MARGIN * (upper - lower), frequencies)
        return np.tile(np.arange(self.size), (len(x), 1)), frequencies**order * np.cos(
            phase + order * np.pi / 2
        )


def migrated(study: Study, old: dict[str, Any]) -> dict[str, Any]:
    """As the present format. There, each function's level stood just before its own coefficients."""
    levels = len(study.first.curves)

    def order(count: int) -> Array:
        shown = count - levels * (1 + Cosines.size)
        functions = np.arange(shown, count).reshape(levels, 1 + Cosines.size)
        return np.concatenate([np.arange(shown), functions[:, 0], functions[:, 1:].ravel()])

    def field(plain: dict[str, Any]) -> dict[str, Any]:
        if plain["kind"] == "spline":
            mean, spread, jacobian = plain["arrays"]
            own = order(jacobian.shape[1])
            return plain | {"params": plain["params"][own], "arrays": [mean, spread, jacobian[:, own]]}
        if plain["kind"] == "kernel":
            points, coefficients, target, jacobian, constraints = plain["rows"].values()
            return plain | {
                "rows": [points, coefficients, target, jacobian[:, order(jacobian.shape[1])], constraints]
            }
        return (
            plain | {"members": list(map(field, plain["members"]))} if plain["kind"] == "mixture" else plain
        )

    new = order(len(old["params"]))
    bounds = old["bounds"][:, new[: len(study.parameters)]]
    numbers = old["params"][new], old["cov"][np.ix_(new, new)], old["open_directions"][:, new], old["freedom"]
    bounded = Study(study.spec, study.parts, study.parameters.within(*bounds), study.span)
    estimates = estimates_of(Outcome(bounded, *numbers, ()), old["noise_parameters"])
    outcome = dict(zip(("params", "cov", "unidentified", "freedom"), numbers, strict=True))
    bases = [[True, curve.bases[0].breaks] for curve in study.first.curves]
    return old | {
        "log_likelihood": None,
        "straight": True,  # every input was
        "bounds": bounds,
        "estimates": {name: asdict(estimate) for name, estimate in estimates.items()},
        "parts": [[p.label, p.problem.box, p.problem.constraints, p.problem.scales] for p in study.parts],
        "outcomes": [
            outcome
            | {"weight": 1.0, "inflation": 1.0, "fields": list(map(field, old["fields"])), "bases": bases}
        ],
    }
