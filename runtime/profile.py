"""The evidence itself along the weak directions, where its Gauss-Newton quadratic cannot be trusted.

That quadratic leaves out the log-determinant, which moves the peak, and takes noise in the fitted field
for information, which can make a parameter that the data leave open look fixed.
"""

from dataclasses import replace

import numpy as np

from pdekern.runtime.gauss_newton import Probe, Solution, with_priors
from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Problem

OPEN = 0.3  # a direction is open if its standard deviation is this fraction of the parameters' reach
_CLEAR = 8  # or if it has less than so many times the information that noise alone would fake
_CLEAR_ALONE = 2.5  # the same for a single parameter, which has no other to trade with
_SKEWED = 0.03  # from this standard deviation, in reaches, the two sides may differ much
_DRAWS = 8


def profile(problem: Problem, solution: Solution, axes: Array, sd: Array) -> tuple[Solution, Array]:
    """`axes` has a row for each principal direction, of unit length in reaches, and `sd` is along each.

    Returns the solution at the evidence's peak, and for each direction a factor of 1 or more for its sd.
    """
    widening, move = np.ones(len(sd)), np.zeros(len(sd))
    vague = np.any(np.abs(axes * sd[:, None]) > 0.1 * np.abs(solution.params)) and np.isfinite(
        solution.trusted
    )
    if solution.fitted > 0.5 and (vague or sd.max(initial=0) > 0.2 * solution.trusted):
        scales = np.concatenate(
            [s / np.sqrt(o.counts) for s, o in zip(solution.noise, problem.observed, strict=True)]
        )
        faked = solution.phantom(
            scales[:, None] * np.random.default_rng(0).normal(size=(len(scales), _DRAWS))
        )
        shares = np.abs(axes) / np.where(np.isfinite(solution.local.reach), solution.local.reach, 1.0)
        clear = np.where(shares.max(axis=1) > 0.99, _CLEAR_ALONE, _CLEAR)
        widening[np.einsum("ka,ab,kb->k", axes, faked, axes) * sd**2 > 1 / clear] = np.inf
    weak = np.flatnonzero((sd > solution.trusted) & (sd * widening < OPEN))
    centre = solution.probe(solution.params) if len(weak) else None
    if centre is None:
        return solution, widening
    for k in weak:
        others = axes[(np.arange(len(sd)) != k) & (sd < OPEN)]
        base = _profiled(problem, solution.params, centre, others)
        (left, fall), (right, rise) = (
            _walk(problem, solution, sign * sd[k] * axes[k], others, base, 2 * OPEN / sd[k])
            for sign in (-1, 1)
        )
        if np.isinf(left + right):
            widening[k] = np.inf
        elif min(left, right) > 1 and np.isfinite(fall + rise) and fall / left + rise / right > 0:
            curvature = 2 * (fall / left + rise / right) / (left + right)
            # A symmetric interval must reach as far as the flatter side does.
            flatter = (
                min(2 * fall / left**2, 2 * rise / right**2)
                if min(fall, rise) > 0 and sd[k] > _SKEWED
                else curvature
            )
            widening[k] = max(1.0, min(curvature, flatter) ** -0.5)
            move += (
                np.clip((curvature * right / 2 - rise / right) / curvature, -left, right) * sd[k] * axes[k]
            )
        elif 0 < (cost := rise if right > left else fall) < np.inf:  # a bound is near: go by the other side
            widening[k] = max(1.0, max(left, right) / np.sqrt(2 * cost))
    # With nothing integrated out there is no determinant, and the peak is where it was.
    peak = solution.probe(solution.params + move) if solution.fitted > 0.5 and move.any() else None
    if peak and _profiled(problem, solution.params + move, peak, axes[:0]) < _profiled(
        problem, solution.params, centre, axes[:0]
    ):
        solution = replace(solution, params=solution.params + move, field=peak.field)
    return solution, widening


def _walk(
    problem: Problem, solution: Solution, unit: Array, others: Array, base: float, far: float
) -> tuple[float, float]:
    """How many units out the cost has clearly risen or a bound is met, and the rise there."""
    with np.errstate(divide="ignore", invalid="ignore"):
        room = np.where(unit > 0, problem.upper, problem.lower) - solution.params
        limit, distance = 0.9 * np.min(np.where(unit != 0, room / unit, np.inf)), 2.0
    while True:
        distance = min(distance, limit)
        params = solution.params + distance * unit
        probe = solution.probe(params)
        rise = _profiled(problem, params, probe, others) - base if probe else np.inf
        if rise > 0.8 or (distance == limit and distance < far):
            return distance, rise
        if distance >= far:
            return np.inf, rise
        distance *= 2.5


def _profiled(problem: Problem, params: Array, probe: Probe, others: Array) -> float:
    """The cost with the priors, less what a step along the other directions would gain."""
    residual, slopes = with_priors(problem, params, probe.local)
    columns = slopes @ others.T
    columns /= np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    explained = columns @ np.linalg.lstsq(columns, residual)[0]
    return probe.cost + 0.5 * float(np.sum(problem.prior_rows(params)[0] ** 2) - explained @ explained)
