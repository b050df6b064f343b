"""What the sampler runs on for each kind of fit. A state starts with the parameters and the log noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.emulation import Build, emulate
from pdekern.runtime.gauss_newton import Progress
from pdekern.runtime.kernel_algebra import KernelField
from pdekern.runtime.kernel_likelihood import KernelLikelihood
from pdekern.runtime.measurements import Array
from pdekern.runtime.outcome import Evidence, JointDensity, Outcome
from pdekern.runtime.problem import Problem
from pdekern.runtime.sampler.bounds import Unbounded
from pdekern.runtime.sampler.integrator import Density
from pdekern.runtime.sampler.metric import Metric

_NOISE_RANGE = (1e-7, 10.0)  # of the readings' spread: Jeffreys' prior is improper without ends
_DIFFERENCE = 0.01  # in standard deviations


@dataclass(frozen=True)
class Target:
    density: Unbounded
    metric: Metric
    logged: Array  # indices of the parameters that the state holds as logarithms
    emulator_error: float | None = None

    def states(self, free: Array) -> Array:
        return _unlogged(self.density.states(free), self.logged)


def target_of(
    problem: Problem, outcome: Outcome, exact: bool, seed: int, progress: Progress, build: Build | None = None
) -> Target:
    if outcome.method != "auto" and outcome.density is None:
        raise DataError(
            f"the method '{outcome.method}' has no posterior to sample. Fit with method='auto' or 'pigpi'."
        )
    _refuse_improper(problem, outcome)
    if outcome.density is not None:
        return _joint(problem, outcome.density)
    # What the data leave to the priors is mostly a product of powers, whose ridge is straight in logarithms.
    lognormal = [
        bool(facts["prior"]) and facts["prior"][0] == "lognormal" for facts in problem.module.PARAMETER_FACTS
    ]
    weak = outcome.open_directions.any(axis=0) | np.array(lognormal, bool)
    weak |= np.sqrt(outcome.cov.diagonal()) < 0.3 * outcome.params  # clear of zero, so a logarithm is safe
    logged = np.flatnonzero(weak & (problem.lower >= 0) & (outcome.params > 0))
    noise = np.array(list(outcome.noise.values()))
    lower, upper = _bounds(problem, np.minimum(_NOISE_RANGE[0] * _spreads(problem), noise))
    centre = np.r_[outcome.params, np.log(noise)].clip(lower, upper)
    with np.errstate(divide="ignore"):
        for state in (lower, upper, centre):
            state[logged] = np.log(state[logged])
    metric = _first_metric(problem, outcome, centre, upper - lower, logged)
    evidence = partial(_evidence_at, evidence_of(problem, outcome), len(outcome.params), logged)
    complete = partial(_complete, problem, lower, upper, logged)
    if exact:
        return Target(complete(partial(_differenced, evidence, metric), metric), metric, logged)
    density, metric, error = emulate(evidence, complete, metric, np.random.default_rng(seed), progress, build)
    return Target(density, metric, logged, error)


def _joint(problem: Problem, density: JointDensity) -> Target:
    count, curvature = len(problem.lower), density.curvature()
    curvature[:count, :count] += np.diag(_prior_curvature(problem, density.mode[:count]))
    metric = Metric.from_curvature(density.mode, curvature)
    none = np.zeros(0, int)
    return Target(
        _complete(problem, *_bounds(problem, density.least_noise), none, density, metric), metric, none
    )


def _unlogged(states: Array, logged: Array) -> Array:
    if len(logged):
        states = states.copy()
        states[..., logged] = np.exp(states[..., logged])
    return states


def evidence_of(problem: Problem, outcome: Outcome) -> Evidence:
    if outcome.evidence is not None:
        return outcome.evidence
    if not isinstance(outcome.field, KernelField):
        raise FitError(
            f"this fit by the {outcome.solver} solver cannot be sampled. Name a kernel, as in kernel='se'."
        )
    return KernelLikelihood(problem, outcome.field, outcome.params)


def _evidence_at(evidence: Evidence, count: int, logged: Array, state: Array) -> float:
    return evidence(_unlogged(state[:count], logged), np.exp(state[count:]))


def _differenced(function: Callable[[Array], float], metric: Metric, state: Array) -> tuple[float, Array]:
    """The draws are exact although the gradient is not, since acceptance rests on the values alone."""
    value = function(state)
    changes = np.array([function(state + _DIFFERENCE * direction) - value for direction in metric.root.T])
    return value, np.linalg.solve(metric.root.T, np.nan_to_num(changes, posinf=0.0, neginf=0.0) / _DIFFERENCE)


def _complete(
    problem: Problem, lower: Array, upper: Array, logged: Array, density: Density, metric: Metric
) -> Unbounded:
    if len(logged) or any(facts["prior"] for facts in problem.module.PARAMETER_FACTS):
        density = partial(_with_priors, problem, logged, density)
    return Unbounded(density, lower, upper, metric)


def _with_priors(problem: Problem, logged: Array, density: Density, state: Array) -> tuple[float, Array]:
    params, logs, (log_density, gradient) = state[: len(problem.lower)].copy(), state[logged], density(state)
    params[logged] = sizes = np.exp(logs)
    residuals, slopes = problem.prior_rows(params)
    by_params = -residuals.dot(slopes)
    by_params[logged] = by_params[logged] * sizes + 1
    gradient[: len(params)] += by_params
    return log_density - 0.5 * residuals.dot(residuals) + sum(logs.tolist()), gradient


def _spreads(problem: Problem) -> Array:
    return np.array([max(o.spread, np.sqrt(o.scatter / o.counts.sum())) for o in problem.observed])


def _bounds(problem: Problem, least_noise: Array) -> tuple[Array, Array]:
    return np.r_[problem.lower, np.log(least_noise)], np.r_[
        problem.upper, np.log(_NOISE_RANGE[1] * _spreads(problem))
    ]


def _prior_curvature(problem: Problem, params: Array) -> Array:
    """Two bounds count as a normal with a uniform's variance."""
    return problem.prior_rows(params)[1].diagonal() ** 2 + 12 / (problem.upper - problem.lower) ** 2


def _first_metric(problem: Problem, outcome: Outcome, centre: Array, widths: Array, logged: Array) -> Metric:
    """The fit's normal approximation, with the priors and the bounds along the open directions."""
    count, units = len(outcome.params), np.ones(len(outcome.params))
    units[logged] = outcome.params[logged]
    held = _prior_curvature(problem, outcome.params) * units**2
    held[logged] = np.maximum(held[logged], 0.25)
    covariance = outcome.cov / np.outer(units, units)
    for direction in outcome.open_directions / units:
        covariance += np.outer(direction, direction) / (direction**2 @ held)
    scale = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    shares = np.array([observed.counts.sum() for observed in problem.observed]) / problem.readings
    curvature = np.diag(np.r_[12 / widths[:count] ** 2, 2 * outcome.freedom * shares])
    curvature[:count, :count] += np.linalg.inv(covariance / scale + 1e-12 * np.eye(count)) / scale
    return Metric.from_curvature(centre, curvature)


def _refuse_improper(problem: Problem, outcome: Outcome) -> None:
    """Each direction that the data leave open must meet a prior, or a parameter with both bounds."""
    directions = outcome.open_directions
    held = _prior_curvature(problem, outcome.params) > 0
    moved = directions.any(axis=0)
    scaled = directions[:, held & moved] / np.abs(directions[:, held & moved]).max(axis=0, initial=0.0)
    if len(directions) and (not scaled.size or np.linalg.matrix_rank(scaled) < len(directions)):
        names = [name for name, flag in zip(problem.module.PARAMETERS, moved & ~held, strict=True) if flag]
        raise FitError(
            f"the data do not fix {' and '.join(names)}, so the posterior has no finite mass. "
            f"Give a prior, as in 'param {names[0]} ~ normal(1, 0.5)', or both bounds."
        )
