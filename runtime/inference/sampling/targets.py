"""What the sampler runs on for each kind of fit. A state starts with the parameters and the log noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.inference.sampling.emulation import emulate
from pdekern.runtime.inference.sampling.likelihood import Likelihood
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import Progress
from pdekern.runtime.problem.parameters import Parameters
from pdekern.runtime.problem.study import Study
from pdekern.runtime.sampler.bounds import Unbounded
from pdekern.runtime.sampler.integrator import Density
from pdekern.runtime.sampler.metric import Metric

_NOISE_RANGE = (1e-7, 10.0)  # of the readings' spread: Jeffreys' prior is improper without ends
_DIFFERENCE = 0.01  # in standard deviations


class JointDensity(Protocol):
    """A density to sample. Its state is the parameters, the log of each noise sd, then the field."""

    least_noise: Array
    points: Array

    @property
    def mode(self) -> Array: ...

    def __call__(self, state: Array) -> tuple[float, Array]:
        """The log density and its gradient, with no prior of the parameters or the noise."""

    def curvature(self) -> Array:
        """A positive semidefinite stand-in for minus the Hessian at the mode."""

    def fields(self, states: Array) -> dict[str, Array]:
        """Each field at `points`, for states along the last axis."""


@dataclass(frozen=True)
class Target:
    density: Unbounded
    metric: Metric
    logged: Array  # indices of the parameters that the state holds as logarithms
    emulator_error: float | None = None

    def states(self, free: Array) -> Array:
        return _unlogged(self.density.states(free), self.logged)


def marginal_target(
    likelihood: Likelihood, cov: Array, unidentified: Array, exact: bool, seed: int, progress: Progress
) -> Target:
    """With the field integrated out. `cov` and `unidentified` are the fit's normal approximation."""
    parameters, noise = likelihood.parameters, likelihood.sizes
    params = likelihood.peak.laplace.estimate[: len(parameters)]
    # What the data leave to the priors is mostly a product of powers, whose ridge is straight in logarithms.
    # One that is clear of zero is safe there too.
    weak = unidentified.any(axis=0) | parameters.lognormal | (np.sqrt(cov.diagonal()) < 0.3 * params)
    logged, spreads = np.flatnonzero(weak & (parameters.lower >= 0) & (params > 0)), likelihood.spreads
    lower, upper = _bounds(parameters, np.minimum(_NOISE_RANGE[0] * spreads, noise), spreads)
    centre, units = np.r_[params, np.log(noise)].clip(lower, upper), np.ones(len(params))
    with np.errstate(divide="ignore"):
        for state in (lower, upper, centre):
            state[logged] = np.log(state[logged])
    # The first metric is that approximation, with priors and bounds along unidentifiable directions.
    count, units[logged] = len(params), params[logged]
    held, cov = _prior_curvature(parameters, params) * units**2, cov / np.outer(units, units)
    held[logged] = np.maximum(held[logged], 0.25)
    cov += sum(np.outer(direction, direction) / (direction**2 @ held) for direction in unidentified / units)
    scale = np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
    curvature = np.diag(np.r_[12 / (upper - lower)[:count] ** 2, 2 * likelihood.freedom])
    curvature[:count, :count] += np.linalg.inv(cov / scale + 1e-12 * np.eye(count)) / scale
    metric = Metric.from_curvature(centre, curvature)
    evidence = partial(_evidence_at, likelihood, count, logged)
    complete = partial(_complete, parameters, lower, upper, logged)
    if exact:
        return Target(complete(partial(_differenced, evidence, metric), metric), metric, logged)
    build = likelihood.surface if likelihood.by_errors else None
    density, metric, error = emulate(evidence, complete, metric, np.random.default_rng(seed), progress, build)
    return Target(density, metric, logged, error)


def joint_target(study: Study, density: JointDensity) -> Target:
    parameters, curvature, none = study.parameters, density.curvature(), np.zeros(0, int)
    count, bounds = len(parameters), _bounds(parameters, density.least_noise, study.spreads)
    curvature[:count, :count] += np.diag(_prior_curvature(parameters, density.mode[:count]))
    metric = Metric.from_curvature(density.mode, curvature)
    return Target(_complete(parameters, *bounds, none, density, metric), metric, none)


def _unlogged(states: Array, logged: Array) -> Array:
    if len(logged):
        states = states.copy()
        states[..., logged] = np.exp(states[..., logged])
    return states


def _evidence_at(evidence: Likelihood, count: int, logged: Array, state: Array) -> float:
    return evidence(_unlogged(state[:count], logged), np.exp(state[count:]))


def _differenced(function: Callable[[Array], float], metric: Metric, state: Array) -> tuple[float, Array]:
    """The draws are exact although the gradient is not, since acceptance rests on the values alone."""
    value = function(state)
    changes = np.array([function(state + _DIFFERENCE * direction) - value for direction in metric.root.T])
    return value, np.linalg.solve(metric.root.T, np.nan_to_num(changes, posinf=0.0, neginf=0.0) / _DIFFERENCE)


def _complete(
    parameters: Parameters, lower: Array, upper: Array, logged: Array, density: Density, metric: Metric
) -> Unbounded:
    if len(logged) or parameters.has_prior.any():
        density = partial(_with_priors, parameters, logged, density)
    return Unbounded(density, lower, upper, metric)


def _with_priors(
    parameters: Parameters, logged: Array, density: Density, state: Array
) -> tuple[float, Array]:
    params, logs, (log_density, gradient) = state[: len(parameters)].copy(), state[logged], density(state)
    params[logged] = sizes = np.exp(logs)
    residuals, jacobian = parameters.prior_rows(params)
    by_params = -residuals.dot(jacobian)
    by_params[logged] = by_params[logged] * sizes + 1
    gradient[: len(params)] += by_params
    return log_density - 0.5 * residuals.dot(residuals) + sum(logs.tolist()), gradient


def _bounds(parameters: Parameters, least_noise: Array, spreads: Array) -> tuple[Array, Array]:
    return np.r_[parameters.lower, np.log(least_noise)], np.r_[
        parameters.upper, np.log(_NOISE_RANGE[1] * spreads)
    ]


def _prior_curvature(parameters: Parameters, params: Array) -> Array:
    """Two bounds count as a normal with a uniform's variance."""
    return (
        np.sum(parameters.prior_rows(params)[1] ** 2, axis=0)
        + 12 / (parameters.upper - parameters.lower) ** 2
    )


def refuse_improper(parameters: Parameters, params: Array, unidentified: Array) -> None:
    """Each unidentifiable direction must meet a prior, or a parameter with both bounds."""
    held, moved = _prior_curvature(parameters, params) > 0, unidentified.any(axis=0)
    scaled = unidentified[:, held & moved] / np.abs(unidentified[:, held & moved]).max(axis=0, initial=0.0)
    if len(unidentified) and (not scaled.size or np.linalg.matrix_rank(scaled) < len(unidentified)):
        names = [name for name, flag in zip(parameters.names, moved & ~held, strict=True) if flag]
        raise FitError(
            f"the data do not fix {' and '.join(names)}, so the posterior has no finite mass. "
            f"Give a prior, as in 'param {names[0]} ~ normal(1, 0.5)', or both bounds."
        )
