"""The result of `mle`, `pmle` or `mcmc`, with a check of its field against the equation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pdekern.runtime.kernel_algebra import KernelField
from pdekern.runtime.measurements import Array
from pdekern.runtime.outcome import Notice, Outcome
from pdekern.runtime.penalty import refuse_not_finite, residuals
from pdekern.runtime.points import thinned
from pdekern.runtime.regression import NO_PARAMS, Regression

_MISFIT = 4.0  # the typical residual, in its own standard deviations, that is no accident
_CHECKED_POINTS = 300


class Mixture:
    """An equal mixture of fields: one for each draw of the hyperparameters, or a single one."""

    def __init__(self, members: Sequence[KernelField]) -> None:
        self.members = members

    def values(self, terms: Array, points: Array) -> Array:
        return np.mean([member.values(terms, points) for member in self.members], axis=0)

    def doubt(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        variance = np.mean([member.doubt(terms, coefficients, points)[0] for member in self.members], axis=0)
        if len(self.members) > 1:
            means = [np.sum(coefficients * member.values(terms, points), axis=0) for member in self.members]
            variance += np.var(means, axis=0)
        return variance, np.zeros((0, len(points)))


def outcome(
    regression: Regression, draws: Array, collocation: Array, details: Any, warnings: Sequence[Notice] = ()
) -> Outcome:
    """For an equal mixture over these rows of unknowns."""
    field, noise = Mixture([regression.field(x) for x in draws]), regression.noise_sd(draws).mean(axis=0)
    checked = collocation[thinned(len(collocation), _CHECKED_POINTS)]
    return Outcome(
        method=regression.method,
        solver="kernel",
        params=NO_PARAMS,
        cov=np.zeros((0, 0)),
        open_directions=np.zeros((0, 0)),
        freedom=regression.readings,
        noise=dict(zip(regression.module.FIELDS, noise.tolist(), strict=True)),
        field=field,
        warnings=(*warnings, *_misfits(regression, field.members[len(draws) // 2], checked)),
        details=details,
    )


def _misfits(regression: Regression, field: KernelField, points: Array) -> list[Notice]:
    """The true field has no residual, so the mean's should be within the doubt that the fit claims."""
    found = []
    # At the likelihood's own peak this is 1.
    if np.sqrt(np.mean(field.white**2)) > _MISFIT / 2:
        message = (
            "the readings are far less likely than the fitted process expects, so the field misses them or "
            "its bands are too narrow. A 'weight' may be too large, or the limits of 'noise' too tight."
        )
        found.append(Notice("misfit", message))
    for index, relation in zip(regression.equations, residuals(regression, field, points), strict=True):
        refuse_not_finite(regression, index, points, relation.value + relation.by_terms.sum(axis=0))
        variance = field.doubt(regression.problem.terms, relation.by_terms, points)[0]
        surprise = np.sqrt(np.mean(relation.value**2 / np.maximum(variance, 1e-300)))
        if surprise > _MISFIT:
            message = (
                f"the fitted field misses '{regression.module.RELATIONS[index]['name']}' by {surprise:.0f} "
                "times its own doubt. The equation may be wrong, or the kernel may not suit the field, and "
                "then the bands are too narrow."
            )
            found.append(Notice("misfit", message))
    return found
