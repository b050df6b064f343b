"""Refining an emulator of the evidence until it matches fresh exact values where the posterior has mass."""

from collections.abc import Callable

import numpy as np

from pdekern.runtime.inference.sampling.emulator import Emulator
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import Progress, counted
from pdekern.runtime.sampler.bounds import Unbounded
from pdekern.runtime.sampler.chains import Plan, run_chain
from pdekern.runtime.sampler.integrator import Density
from pdekern.runtime.sampler.metric import Metric

TOLERANCE = 0.05  # in log density
_ROUNDS = 14
_PILOT = Plan(draws=300, warmup=100)

Complete = Callable[[Density, Metric], Unbounded]  # adds the priors and the bounds
Build = Callable[[Metric, Array, Array, Array], Density]  # takes what Emulator does


def emulate(
    evidence: Callable[[Array], float],
    complete: Complete,
    metric: Metric,
    rng: np.random.Generator,
    progress: Progress,
    build: Build | None = None,
) -> tuple[Unbounded, Metric, float]:
    """The emulated posterior, a metric for it, and its last measured error."""
    size = len(metric.centre)
    batch, prior = 6 * size + 6, complete(_flat, metric)
    spread = rng.standard_normal((2 * batch, size)) * rng.uniform(0.5, 2.0, (2 * batch, 1))
    states = prior.states(metric.states(np.vstack([np.zeros(size), spread])))
    values, priors = _at(evidence, states), _at(lambda state: prior.density(state)[0], states)
    frame, error = metric, np.inf  # the frame is for the states, and the metric for the free coordinates
    for _ in range(_ROUNDS):
        top = np.max(values + priors)
        emulator = (build or Emulator)(frame, states, values, top - values - priors)
        posterior = complete(emulator, frame)
        if error < TOLERANCE:
            break
        progress(f"checking an emulator of the evidence, fitted to {len(states)} values")
        free = run_chain(posterior, metric, _PILOT, rng)[0]
        # Half of the checks go twice as far out, to find mass that the emulator lacks.
        picks = free[rng.choice(len(free), batch, replace=batch > len(free))]
        picks[::2] += picks[::2] - free.mean(axis=0)
        fresh = posterior.states(picks)
        exact, fresh_priors = _at(evidence, fresh), _at(lambda state: prior.density(state)[0], fresh)
        emulated = np.array([emulator(state)[0] for state in fresh])
        error = _mismatch(exact + fresh_priors - top, emulated + fresh_priors - top, size)
        states, values, priors = np.vstack([states, fresh]), np.r_[values, exact], np.r_[priors, fresh_priors]
        if error >= TOLERANCE:
            frame, metric = _covering(posterior.states(free), frame), _covering(free, metric)
    return posterior, metric, error


def _at(function: Callable[[Array], float], states: Array) -> Array:
    with np.errstate(all="ignore"):
        values = np.array([function(state) for state in counted(states, "values of the evidence")], float)
    return np.where(np.isfinite(values), values, -np.inf)


def _flat(state: Array) -> tuple[float, Array]:
    return 0.0, np.zeros(len(state))


def _mismatch(exact: Array, emulated: Array, size: int) -> float:
    """The RMS difference of two log densities whose top is near zero, discounted where both are small."""
    errors = np.clip(exact - emulated, -10, 10)
    usual = size / 2 + 2 * np.sqrt(size / 2)  # the depth that nearly all draws stay within
    weights = np.exp(np.minimum(np.maximum(exact, emulated) + usual, 0.0).clip(-200))
    return float(np.sqrt(np.average(errors**2, weights=weights)))


def _covering(draws: Array, before: Metric) -> Metric:
    """The metric of the draws' covariance, with a little of the last one in case they hardly moved."""
    covariance = np.atleast_2d(np.cov(before.positions(draws).T)) + 0.01 * np.eye(draws.shape[1])
    upper = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]  # upper @ upper.T is the covariance
    return Metric(draws.mean(axis=0), np.dot(before.root, upper))
