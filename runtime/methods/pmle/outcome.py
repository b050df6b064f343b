"""The result of `mle`, `pmle` or `mcmc`, with a check of its field against the equation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pdekern.runtime.gp.dense import KernelField
from pdekern.runtime.gp.fields import Mixture
from pdekern.runtime.methods.pmle.penalty import refuse_not_finite, residuals
from pdekern.runtime.methods.pmle.regression import NO_PARAMS, Regression
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import thinned
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.outcome import Findings, Notice, Outcome

_MISFIT = 4.0  # the typical residual, in its own standard deviations, that is no accident
_CHECKED_POINTS = 300


def outcome(
    study: Study,
    regression: Regression,
    draws: Array,
    collocation: Array,
    details: Any,
    warnings: Sequence[Notice] = (),
) -> Findings:
    """For an equal mixture over these rows of unknowns."""
    middle, noise = regression.field(draws[len(draws) // 2]), regression.noise_sd(draws).mean(axis=0)
    field = regression.ensemble(draws) if len(draws) > 1 else Mixture([middle])
    checked = collocation[thinned(len(collocation), _CHECKED_POINTS)]
    sizes, nothing = dict(zip(regression.spec.fields, noise.tolist(), strict=True)), np.zeros((0, 0))
    found = Outcome(study, NO_PARAMS, nothing, nothing, regression.readings, (field,))
    notices = (*warnings, *_misfits(regression, middle, checked))
    log_likelihood = -regression.readings * (
        regression.likelihood(draws[len(draws) // 2]) + regression.constant
    )
    return Findings(regression.method, "kernel", (found,), {}, sizes, notices, log_likelihood, details)


def _misfits(regression: Regression, field: KernelField, points: Array) -> list[Notice]:
    """The true field has no residual, so the mean's should be within the uncertainty that the fit claims."""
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
        variance = field.variance(regression.problem.terms, relation.by_terms, points)[0]
        ratio = np.sqrt(np.mean(relation.value**2 / np.maximum(variance, 1e-300)))
        if ratio > _MISFIT:
            message = (
                f"the fitted field misses '{regression.spec.relations[index].name}' by {ratio:.0f} "
                "times its own uncertainty. The equation may be wrong, or the kernel may not suit the "
                "field, and then the bands are too narrow."
            )
            found.append(Notice("misfit", message))
    return found
