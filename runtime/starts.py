"""Starting parameters, from least squares on the equation with a plain fit's derivatives put in."""

from copy import copy

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.measurements import Array
from pdekern.runtime.outcome import Field
from pdekern.runtime.points import thinned
from pdekern.runtime.problem import Problem
from pdekern.runtime.shapes import places_of
from pdekern.runtime.steps import bounded_step

Sample = tuple[int, Array, Array, float]  # a relation, points, the values of the terms there, and a weight

_TRIES = 48
_WILD = 1e15  # times a balanced value
_USELESS = 1e100  # a cost
_AGREEING = 4  # tries that must reach the best cost before the search stops


def find_start(
    problem: Problem, field: Field, rng: np.random.Generator, natural: Array | None = None
) -> Array:
    declared = problem.declared
    if not len(declared):
        return declared
    samples = _samples(problem, field)
    found: list[tuple[float, Array]] = []
    natural = natural_start(problem) if natural is None else natural
    for attempt in range(max(_TRIES, problem.starts)):
        guess = guess_parameters(problem, rng, wildness=attempt % _TRIES / _TRIES) if attempt else natural
        cost, params, convex = _descend(problem, samples, guess)
        # A relation can often be met by letting a parameter grow without limit.
        found.append(
            (cost, params) if np.all(np.abs(params) <= _WILD * np.abs(natural)) else (_USELESS, natural)
        )
        best = min(cost for cost, _ in found)
        agreeing = sum(cost <= best * (1 + 1e-3) + 1e-12 for cost, _ in found)
        sure = agreeing >= _AGREEING and best < 0.9 * len(problem.module.FIELDS)
        if (sure or (convex and found[-1][1] is params)) and len(found) >= problem.starts:
            break
    if not np.isfinite(best):
        raise FitError(
            "the equation is not finite at any parameter values that were tried. "
            "Give starts, as in 'param k = 0.5', and check it for a root or a logarithm of a negative value."
        )
    return next(params for cost, params in found if cost <= best * (1 + 1e-3) + 1e-12)


def balanced(problem: Problem, params: Array) -> Array:
    """The nearest parameters, in logarithms, at which each relation's terms are of one size.

    It needs no field, and puts a diffusivity near width^2 / duration in any units.
    """
    core, params = problem.bounded(), params.copy()
    free = np.flatnonzero((problem.lower < problem.upper) & (params != 0))
    typical, places = core.typical_values(8), []
    for index in core.constraints:
        points = places_of(core, index, 8)
        values = typical[:, :1] * np.repeat([1.0, 0.0], len(points))  # at zero, the source is left
        places.append((index, np.concatenate([points, points]), values))
    places = [place for place in places if core.relation(*place, params).by_params[free].any()]

    def imbalance(logs: Array) -> Array:
        at, gaps = params.copy(), []
        at[free] *= np.exp(logs)
        for index, points, values in places:
            relation, half = core.relation(index, points, values, at), len(points) // 2
            parts = np.concatenate([(relation.by_terms * values)[:, :half], relation.value[None, half:]])
            parts = np.sort(np.abs(parts), axis=1)
            sizes = np.log(parts[:, half // 2] + parts[:, (half - 1) // 2])  # twice the median
            used = np.isfinite(sizes)
            gaps.append(np.where(used, sizes - sizes[used].sum() / max(used.sum(), 1), 0.0))
        return np.concatenate(gaps)

    logs = np.zeros(len(free))
    with np.errstate(all="ignore"):
        for _ in range(4 if places else 0):
            now = imbalance(logs)
            slopes = np.transpose(
                [(imbalance(logs + 0.01 * unit) - now) / 0.01 for unit in np.eye(len(free))]
            )
            step = np.linalg.solve(slopes.T @ slopes + 1e-3 * np.eye(len(free)), slopes.T @ now)
            logs -= step.clip(-30, 30)
            if np.abs(step).max() < 0.05:
                break
    moved = params.copy()
    moved[free] *= np.exp(logs)
    return np.where((problem.lower < moved) & (moved < problem.upper), moved, params)


def natural_start(problem: Problem) -> Array:
    """Declared starts, and balanced values for the other parameters."""
    declared = problem.declared
    guess = np.where(
        np.isnan(declared), guess_parameters(problem.bounded(), np.random.default_rng(0), 0), declared
    )
    held = copy(problem)
    held.lower, held.upper = (
        np.where(np.isnan(declared), bound, declared) for bound in (problem.lower, problem.upper)
    )
    return balanced(held, guess)


def rescaled(problem: Problem, params: Array, factor: float) -> list[Array]:
    """Other starts, a factor or two away: for all the parameters together, and for each alone."""
    free = problem.lower < problem.upper
    powers = [power * free for power in (-1, 1, 2)] if free.any() else []
    powers += (
        [power * row for row in np.eye(len(params))[free] for power in (-1, 1)] if free.sum() > 1 else []
    )
    starts = [params * factor**power for power in powers]
    return [start for start in starts if np.all((problem.lower <= start) & (start <= problem.upper))]


def _samples(problem: Problem, field: Field) -> list[Sample]:
    """Equations are read at the data's own sites, where a plain fit is at its best."""
    sites = np.vstack([observed.points for observed in problem.observed])
    sites = sites[thinned(len(sites), 400)]
    places = [sites if problem.is_equation(i) else places_of(problem, i, 20) for i in problem.constraints]
    samples, interior = list[Sample](), _interior(problem)
    for index, points in zip(problem.constraints, places, strict=True):
        probe = problem.relation(index, points, problem.typical_values(len(points)), interior)
        if samples and not problem.is_equation(index) and not probe.by_params.any():
            continue
        values = field.values(problem.terms, points)
        # A site may lie where a coefficient is infinite, as r = 0 does.
        finite = np.isfinite(problem.relation(index, points, values, interior).value)
        keep = finite if finite.any() else ~finite
        inside = samples[0][2] if samples else values[:, keep]
        size = np.sqrt(np.mean(inside[problem.lead(index)] ** 2)) or 1.0
        # A plain fit is poor at the edges, so conditions settle only what the equations leave open.
        weight = (1.0 if problem.is_equation(index) else 0.03) / (size * np.sqrt(keep.sum()))
        samples.append((index, points[keep], values[:, keep], weight))
    return samples


def _interior(problem: Problem) -> Array:
    return guess_parameters(problem, np.random.default_rng(0), wildness=0)


def guess_parameters(problem: Problem, rng: np.random.Generator, wildness: float) -> Array:
    """Each parameter as a pure number, a position, or a product of powers of the data's own scales."""
    widths = problem.box[1] - problem.box[0]
    levels = [np.abs(observed.values).max() or 1.0 for observed in problem.observed]
    scales = np.append(widths[np.isfinite(widths)], levels)
    sites = problem.observed[0].points
    guess = np.empty(len(problem.lower))
    for k, (lower, upper) in enumerate(zip(problem.lower, problem.upper, strict=True)):
        size = np.exp(rng.normal(0, 0.3 + 3 * wildness))
        choices = (
            [size]
            if not wildness
            else [
                size,
                rng.choice(sites[rng.integers(len(sites))]),
                size * rng.choice(scales) ** rng.choice([-1, 1, 1]),
                size * np.prod(scales ** rng.integers(-1, 3, len(scales))),
            ]
        )
        value = choices[rng.integers(4) if wildness else 0]
        if np.isfinite(upper - lower) and not lower < value < upper:
            value = rng.uniform(lower, upper)
        elif not lower < value < upper:
            value = lower + abs(value or size) if np.isfinite(lower) else upper - abs(value or size)
        guess[k] = value or size
    return guess.clip(problem.lower, problem.upper)


def _descend(problem: Problem, samples: list[Sample], params: Array) -> tuple[float, Array, bool]:
    """Levenberg-Marquardt within the bounds. Also says if the mismatch is linear, and so has one minimum."""
    residual, jacobian = _mismatch(problem, samples, params)
    cost, damping, start, first = residual @ residual, 1e-6, params, jacobian
    if not np.isfinite(cost + jacobian.sum()):
        return np.inf, params, False
    for _ in range(40):
        # Stopping short of a bound keeps a divisor or a logarithm finite.
        room = 0.999 * (problem.lower - params), 0.999 * (problem.upper - params)
        step = bounded_step(jacobian, residual, *room, damping)
        promised = cost - np.sum((residual + jacobian @ step) ** 2)
        if promised <= 1e-4 * cost:
            break
        trial, trial_jacobian = _mismatch(problem, samples, params + step)
        if trial @ trial < cost and np.isfinite(trial_jacobian).all():
            overshot = cost - trial @ trial < 0.3 * promised
            params, residual, jacobian, cost = params + step, trial, trial_jacobian, trial @ trial
            damping = max(damping * 3, 0.3) if overshot else max(damping / 10, 1e-6)
        else:
            damping = max(damping * 5, 0.03)
    moved = np.all(np.abs(params - start) > 1e-3 * np.abs(start))
    return float(cost), params, bool(moved and np.all(np.abs(jacobian - first) <= 1e-9 * np.abs(first)))


def _mismatch(problem: Problem, samples: list[Sample], params: Array) -> tuple[Array, Array]:
    """Each relation as a fraction of its leading term."""
    residuals, jacobians = [], []
    for index, points, values, weight in samples:
        relation = problem.monic(index, points, values, params)
        residuals.append(weight * relation.value)
        jacobians.append(weight * relation.by_params.T)
    return np.concatenate(residuals), np.concatenate(jacobians)
