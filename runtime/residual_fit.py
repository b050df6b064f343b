"""An equation held against a regression's field: its parameters, their doubt, and whether it fits at all."""

from dataclasses import dataclass, replace

import numpy as np

from pdekern.runtime.diagnosis import conclude
from pdekern.runtime.gauss_newton import Local, Solution, with_priors
from pdekern.runtime.kernel_algebra import KernelField
from pdekern.runtime.measurements import Array
from pdekern.runtime.outcome import Notice, Outcome
from pdekern.runtime.penalty import refuse_not_finite
from pdekern.runtime.points import thinned
from pdekern.runtime.regression import Mixture, Regression
from pdekern.runtime.steps import bounded_step

_MOST_POINTS = 600
_MOST_MEMBERS = 12  # of a mixture, that the parameters are estimated from
_MISFIT = 4.0  # the typical residual, in its own standard deviations, that is no accident


@dataclass(frozen=True)
class Estimate:
    params: Array
    cov: Array
    reach: Array
    surprise: float  # the typical residual, in the standard deviations that the field's doubt gives it


def estimate(regression: Regression, field: KernelField, points: Array, params: Array) -> Estimate:
    """Least squares on the residuals of the mean, each weighted by the field's doubt about it."""
    problem, points = regression.problem, points[thinned(len(points), _MOST_POINTS)]
    values = field.values(problem.terms, points)

    def stacked(params: Array) -> tuple[Array, Array, Array]:
        relations = [problem.monic(index, points, values, params) for index in regression.equations]
        return (
            np.concatenate([one.value for one in relations]),
            np.hstack([one.by_params for one in relations]).T,
            np.hstack([one.by_terms for one in relations]),
        )

    for index in regression.equations:
        refuse_not_finite(regression, index, points, problem.relation(index, points, values, params).value)
    places = np.tile(points, (len(regression.equations), 1))
    for _ in range(3 if len(params) else 1):  # the doubt about a residual depends on the parameters
        residual, slopes, by_terms = stacked(params)
        weights = np.maximum(field.doubt(problem.terms, by_terms, places)[0], 1e-300) ** -0.5
        for _ in range(20 if len(params) else 0):
            cost = np.sum((weights * residual) ** 2)
            # Stopping short of a bound keeps a divisor or a logarithm finite.
            room = 0.999 * (problem.lower - params), 0.999 * (problem.upper - params)
            step = bounded_step(weights[:, None] * slopes, weights * residual, *room)
            trials = (params + step / 4**halving for halving in range(5))
            better = next(
                (p for p in trials if np.sum((weights * stacked(p)[0]) ** 2) < (1 - 1e-10) * cost), None
            )
            if better is None:
                break
            params, (residual, slopes, by_terms) = better, stacked(better)
    surprise = float(np.sqrt(np.mean((weights * residual) ** 2)))
    reach = np.min(
        [problem.monic(i, points, values, params).reach(values) for i in regression.equations], axis=0
    )
    if not len(params):
        return Estimate(params, np.zeros((0, 0)), reach, surprise)

    # The estimate is locally linear in the field, so the field's covariance carries over to it.
    units = np.where(np.isfinite(reach), reach, np.abs(params) + (params == 0))
    left, singular, right = np.linalg.svd(weights[:, None] * slopes * units, full_matrices=False)
    seen = singular > 1e-6 * singular[0]
    gain = (right[seen].T / singular[seen]) @ left[:, seen].T * weights
    factor, side = field.factor, (problem.terms, by_terms, places)
    prior = gain @ regression.module.sum_covariance(side, side, factor.hyper, threads=False) @ gain.T
    cross = regression.module.sum_covariance(factor.side, side, factor.hyper, threads=False)
    explained = factor.whiten(cross @ gain.T)
    variances, axes = np.linalg.eigh(prior - explained.T @ explained)
    cov = (axes * np.maximum(variances, 1e-14 * prior.trace())) @ axes.T * max(surprise, 1.0) ** 2
    unseen = np.eye(len(params)) - right[seen].T @ right[seen]
    return Estimate(params, (cov + 1e4 * unseen) * np.outer(units, units), reach, surprise)


def outcome(regression: Regression, draws: Array, points: Array, params: Array) -> Outcome:
    """The result for an equal mixture over these rows of unknowns, with the parameters sought from `params`."""
    problem, field = regression.problem, Mixture([regression.field(x) for x in draws])
    found = [
        estimate(regression, field.members[k], points, params) for k in thinned(len(draws), _MOST_MEMBERS)
    ]
    each = np.array([one.params for one in found])
    params = centre = each.mean(axis=0)
    cov = np.mean([one.cov for one in found], axis=0) + (each - centre).T @ (each - centre) / len(each)
    sd = np.sqrt(cov.diagonal())
    variances, axes = np.linalg.eigh(cov / np.outer(sd, sd))
    whitener = (axes / np.sqrt(variances.clip(1e-16))).T / sd
    local = Local(np.zeros(len(params)), whitener, found[0].reach, (problem.lower, problem.upper), 0.0)
    for _ in range(20 if any(facts["prior"] for facts in problem.module.PARAMETER_FACTS) else 0):
        residual, slopes = with_priors(problem, params, local)
        params = params + bounded_step(slopes, residual, *(0.9 * (end - params) for end in local.room))
        local = replace(local, residual=whitener @ (params - centre))

    noise = dict(zip(problem.module.FIELDS, regression.noise_sd(draws).mean(axis=0), strict=True))
    sites = sum(len(one.points) for one in problem.observed)
    # The field follows the data whatever the equation says, so misfit shows in the equation's residuals alone.
    solution = Solution(
        solver="kernel",
        params=params,
        local=local,
        gain=np.zeros((sites, len(params))),
        residuals=np.zeros(sites),
        noise=np.array([noise[one.name] for one in problem.observed]),
        fitted=len(regression.units),
        shift=np.zeros(len(params)),
        field=field,
    )
    result, surprise = (
        conclude(problem, solution, regression.method),
        np.median([one.surprise for one in found]),
    )
    misfit = Notice(
        "misfit",
        f"the fitted field misses the equation by {surprise:.0f} times its own doubt, so its bands are too "
        "narrow. The equation may lack a term, or one kernel may not suit the field.",
    )
    return replace(result, warnings=result.warnings + (misfit,) * bool(surprise > _MISFIT))
