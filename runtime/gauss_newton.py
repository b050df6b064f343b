"""The loop that every solver of the conditioned method shares, and what passes through it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pdekern.runtime.measurements import Array
from pdekern.runtime.outcome import Evidence, Field
from pdekern.runtime.problem import Problem
from pdekern.runtime.steps import bounded_step

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Local:
    """With the field integrated out, a step in the parameters costs |residual + slopes @ step|^2 / 2."""

    residual: Array
    slopes: Array
    reach: Array  # the change in each parameter that would alter the equation by its own size
    room: tuple[Array, Array]  # the least and the greatest step that the solver trusts
    unrest: float  # how much the field and the hyperparameters still had to gain, in log density


class Solver(Protocol):
    problem: Problem
    params: Array

    def linearise(self) -> Local:
        """Linearise about the current field, and improve the hyperparameters."""

    def advance(self, step: Array, caution: float) -> bool:
        """Move the parameters by `step`, and the field by `caution` of its way.

        False if that is no better.
        """


@dataclass(frozen=True)
class Probe:
    """The fit at other parameters, with the hyperparameters held unless the readings are few."""

    cost: float  # minus the log evidence
    local: Local
    field: Field


@dataclass(frozen=True)
class Solution:
    """A converged, checked fit, before diagnosis."""

    solver: str
    params: Array
    local: Local
    gain: Array  # (sites, parameters): the slopes times the inverse covariance of the data
    residuals: Array  # at each site of each series in turn
    noise: Array  # a standard deviation for each series
    fitted: float  # degrees of freedom that the field took from the data
    shift: Array  # how far the last refinement moved each parameter
    field: Field
    probe: Callable[[Array], Probe | None]  # None where the model cannot be solved
    phantom: Callable[[Array], Array]  # from (sites, draws) of noise: the information that it alone fakes
    trusted: float  # up to this standard deviation, in reaches, the quadratic needs no probing
    plain_noise: Array | None = None  # the most noise that a fit without the equation leaves room for
    white: bool = False  # the residuals have been examined, and have no structure
    evidence: Evidence | None = None
    errors: Callable[[Array], list[Array] | None] | None = None
    resume: "Callable[[Problem, Array], Solution] | None" = None  # with other weights, noise or beliefs


def settle(
    solver: Solver, iterations: int, tolerance: float, known: Callable[[Array], bool] | None = None
) -> tuple[Local, bool]:
    """Step until the gain, in log density, is below `tolerance`. Also says whether it got there.

    It gives up at parameters whose peak is `known` already.
    """
    problem, caution, previous = solver.problem, 1.0, np.zeros(len(solver.params))
    for _ in range(iterations):
        local = solver.linearise()
        residual, slopes = with_priors(problem, solver.params, local)
        # Stopping short of a bound keeps a divisor or a logarithm finite.
        lower = np.maximum(0.99 * (problem.lower - solver.params), local.room[0])
        upper = np.minimum(0.99 * (problem.upper - solver.params), local.room[1])
        step = bounded_step(slopes, residual, lower, upper, resolution=1e-3 / local.reach)
        change = slopes @ step
        gain = -change @ (residual + 0.5 * change)
        overshot = change @ (slopes @ previous) < -0.5 * (change @ change)
        caution = max(caution / 2, 0.1) if overshot else min(1.0, caution * 2)
        # With exact data, rounding error hides what a step of this size gains.
        negligible = np.all(np.abs(step) < 1e-5 * local.reach) and (
            problem.linear or local.unrest < problem.readings
        )
        while not solver.advance(caution * step, caution):
            caution /= 4
            if caution < 1e-3:
                return local, bool(negligible or gain + local.unrest < 10 * tolerance)
        previous = caution * step
        if gain + local.unrest < tolerance:
            return local, True
        if known and known(solver.params):
            return local, False
    return local, bool(negligible)


def paths(problem: Problem, params: Array, step: Array) -> list[Array]:
    """Where a step leads: along a straight line and, if it is long, along one in logarithms.

    A rate such as A exp(-E/T) has a valley that is straight only in the logarithm of A, and a
    conductivity that is far too large must shrink without changing sign.
    """
    scaled = (params != 0) & (step * np.sign(params) < 2.5 * np.abs(params))
    ratios = np.divide(step, params, out=np.zeros(len(step)), where=scaled).clip(-2.5)
    if np.abs(ratios).max(initial=0) < 0.05:
        return [params + step]
    ends = [params + step, np.where(scaled, params * np.exp(ratios), params + step)]
    if np.sum(np.abs(ratios) > 0.05) > 1:  # or only the parameter that moves most is a factor
        ends.append(np.where(np.abs(ratios) == np.abs(ratios).max(), ends[1], ends[0]))
    return [end for end in ends if np.all((problem.lower <= end) & (end <= problem.upper))]


def with_priors(problem: Problem, params: Array, local: Local) -> tuple[Array, Array]:
    residual, slopes = problem.prior_rows(params)
    return np.concatenate([local.residual, residual]), np.concatenate([local.slopes, slopes])


def with_rivals(problem: Problem, solution: Solution, rivals: list[Array]) -> Solution:
    """Widen the doubt to take in other peaks of the evidence that are nearly as high."""
    gaps = np.abs(np.array(rivals) - solution.params).max(axis=0)
    apart = gaps > 3 * spread(problem, solution.params, solution.local)
    return replace(solution, shift=np.hypot(solution.shift, apart * gaps / 2))


def influence(problem: Problem, params: Array, local: Local, gain: Array) -> Array:
    """Each site's effect on each estimate."""
    sd = spread(problem, params, local)
    slopes = with_priors(problem, params, local)[1] * sd
    floor = np.diag((sd / np.where(np.isfinite(local.reach), local.reach, 1.0)) ** 2)
    return gain * sd @ np.linalg.inv(slopes.T @ slopes + floor) * sd


def spread(problem: Problem, params: Array, local: Local) -> Array:
    """Each parameter's standard deviation, which is at most about its reach."""
    _, slopes = with_priors(problem, params, local)
    units = np.where(np.isfinite(local.reach), local.reach, 1.0)
    _, singular, directions = np.linalg.svd(
        np.vstack([slopes * units, np.eye(len(units))]), full_matrices=False
    )
    return units * np.linalg.norm(directions / singular[:, None], axis=0)
