"""Starting values of the parameters that need no field: at random, and from the sizes of the terms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.domain import places_of
from pdekern.runtime.problem.places import places_in, with_places
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.sources import moved_to, near_sources, smeared
from pdekern.runtime.problem.study import Study

_DECADES = 16  # on either side, over which a knee is sought
_BALANCED = 0.05  # the step in the logarithms at which a balance of terms has converged
_UNLIKE = 20.0  # times: a balance of terms is no surer than this of a field's size


def drawn(problem: Problem, rng: np.random.Generator, wildness: float) -> Array:
    """Each parameter as a pure number, a position, or a product of powers of the data's own scales."""
    levels = [np.abs(observed.values).max() or 1.0 for observed in problem.observed] if wildness else []
    scales, sites, guess = np.append(problem.widths, levels), problem.observed[0].points, []
    for one in problem.parameters.each:
        value = size = np.exp(rng.normal(0, 0.3 + 3 * wildness))
        if wildness:
            place, scale = (
                rng.choice(sites[rng.integers(len(sites))]),
                rng.choice(scales) ** rng.choice([-1, 1, 1]),
            )
            value = rng.choice(
                [size, place, size * scale, size * np.prod(scales ** rng.integers(-1, 3, len(scales)))]
            )
        if not one.lower < value < one.upper:
            if np.isinf(one.upper - one.lower):
                value = (
                    one.lower + abs(value or size)
                    if np.isfinite(one.lower)
                    else one.upper - abs(value or size)
                )
            elif one.lower > 0:  # bounds may span decades
                value = one.lower * (one.upper / one.lower) ** rng.uniform()
            else:
                value = rng.uniform(one.lower, one.upper)
        guess.append(value or size)
    params = np.clip(guess, problem.parameters.lower, problem.parameters.upper)
    if wildness and problem.spec.sources:
        between = sites[rng.integers(len(sites), size=(2, len(problem.spec.sources)))]
        params = moved_to(problem, params, np.ones(len(params), bool), 0.9 * between[0] + 0.1 * between[1])[0]
    return params


def scattered_places(study: Study, params: Array, rng: np.random.Generator) -> Array:
    """With each place that parameters set drawn from anywhere in its range, alike in all runs."""
    if not (count := len(places_in(study.first))):
        return params
    params, shares = params.copy(), rng.random(count)
    for part in study.parts:
        params[part.columns] = with_places(
            part.problem, params[part.columns], np.ones(len(part.columns), bool), shares
        )[0]
    return params


def ordinary(problem: Problem) -> Array:
    """Values within the bounds, at which nothing cancels by chance."""
    return drawn(problem, np.random.default_rng(0), 0.0)


def balanced(problem: Problem, params: Array, free: Array, lengths: Array | None = None) -> Array:
    """The nearest parameters, in logarithms, at which each relation's terms are of one size.

    Only those flagged `free` move. It needs no field, and puts a diffusivity near width^2 / duration in any
    units, or the same in the field's `lengths`.
    """
    flags = np.append(free & (params != 0), np.zeros(len(problem.scales), bool))
    moved = params * _balancing(problem, problem.constraints, params, flags, lengths)[: len(params)]
    return np.where(problem.parameters.inside(moved), moved, params)


def natural(problem: Problem, lengths: Array | None = None, quick: bool = False) -> Array:
    """Declared starts. Any other parameter is at its knee, unless `quick`, or else balances the terms."""
    free = np.isnan(problem.parameters.declared)
    params = np.where(free, ordinary(problem), problem.parameters.declared)
    if problem.spec.sources:
        params, placed = moved_to(problem, params, free, _loudest(problem))
        free &= ~placed
    params, placed = with_places(problem, params, free)
    free &= ~placed
    for k in () if quick else np.flatnonzero(free).tolist():
        if knee := _knee(problem, params, k):
            params[k], free[k] = knee, False
    return balanced(problem, params, free, lengths)


def _loudest(problem: Problem) -> Array:
    """For each source, a place beside a reading that stands out, away from those that others took."""
    observed, places = problem.observed[0], []
    excess = np.abs(observed.values - np.median(observed.values))
    for _ in problem.spec.sources:
        gaps = np.linalg.norm(
            ((observed.points - observed.points[excess.argmax()]) / problem.widths)[:, problem.spec.space],
            axis=1,
        )
        near = np.argmin(np.where(gaps > 0, gaps, np.inf))
        places.append(0.7 * observed.points[excess.argmax()] + 0.3 * observed.points[near])
        excess = excess * np.minimum(gaps / (0.5 * gaps.max() + 1e-300), 1.0)
    return np.array(places)


def _knee(problem: Problem, params: Array, k: int) -> float | None:
    """Where a parameter matches what it is added to, as K does in K + u, if it is far from that now.

    There a coefficient bends most from one power of the parameter to another.
    """
    values, bends = params[k] * 10.0 ** np.arange(-_DECADES, _DECADES + 1), []
    for index in (*problem.constraints, *problem.spec.lets.values()):
        at = index, (points := places_of(problem, index, 4)), problem.typical_values(len(points))
        if problem.spec.relations[index].terms and problem.relation(*at, params).by_params[k].any():
            each = [problem.relation(*at, np.where(np.arange(len(params)) == k, v, params)) for v in values]
            with np.errstate(all="ignore"):
                logs = np.log10(np.median(np.abs([relation.by_terms for relation in each]), axis=2))
                bends.append(np.nan_to_num(np.abs(np.diff(logs, 2, axis=0)), posinf=0.0).max(axis=1))
    bend, values = np.max([np.zeros(len(values) - 2), *bends], axis=0), values[1:-1]
    inside = (problem.parameters.lower[k] < values) & (values < problem.parameters.upper[k])
    misses = np.where(inside & (bend > 0.1) & (bend < 3), np.abs(bend - 0.5), np.inf)  # a sum's peak is 0.5
    near = misses[_DECADES - 2 : _DECADES + 1].min() < np.inf
    return None if near or misses.min() == np.inf else float(values[misses.argmin()])


def hidden_sizes(problem: Problem, lengths: Array) -> Array:
    """A factor for each field's scale. One that is not read is as large as its conditions say or, failing
    that, as the balance of terms does, if that is far from the readings, as a speed is from a pressure.
    """
    spec, params, stated = problem.spec, natural(problem, lengths), np.zeros(len(problem.scales))
    hidden, typical = (
        ~np.isin(spec.fields, [one.name for one in problem.direct()]),
        _typical(problem, lengths),
    )
    for index in (index for index in problem.constraints if not problem.is_equation(index)):
        (term, *others), points = spec.relations[index].terms, places_of(problem, index, 8)
        relation = problem.relation(index, points, 0 * problem.typical_values(len(points)), params)
        if not others and not relation.by_params.any():
            size = np.abs(relation.value / relation.by_terms[term] / typical[term]).max()
            np.fmax.at(stated, problem.terms[term, 0], size if size < np.inf else 0.0)
    factors = np.where(hidden & (stated > 0), stated, 1.0)
    flags = np.append(np.isnan(problem.parameters.declared) & (params != 0), hidden & (stated == 0))
    sized = replace(problem, scales=factors[:, None] * problem.scales)
    balance = _balancing(sized, spec.equations, params, flags, lengths)[len(params) :]
    return factors * np.where(np.abs(np.log(balance)) > np.log(_UNLIKE), balance, 1.0)


def _typical(problem: Problem, lengths: Array | None) -> Array:
    if lengths is None:
        return problem.typical
    return problem.typical * np.prod((problem.widths / lengths).clip(1) ** problem.terms[:, 1:], axis=1)


def _balancing(
    problem: Problem, relations: Sequence[int], params: Array, free: Array, lengths: Array | None
) -> Array:
    """Factors for the parameters, then for the fields' sizes, which are 1 unless flagged `free`.

    Beside these relations, each `let` that is read must be about as large as its readings.
    """
    lengths = near_sources(problem, params, lengths)
    chosen, count, typical, places = np.flatnonzero(free), len(params), _typical(problem, lengths), []
    lets = {problem.spec.lets[one.name]: one for one in problem.observed if one.name in problem.spec.lets}
    read = {index: np.exp(o.values).std() if o.logged else o.spread for index, o in lets.items()}
    for index in (*relations, *(index for index in read if not problem.spec.relations[index].integral)):
        relation = problem.spec.relations[index]
        if not (relation.params or relation.given or free[count:].any() or problem.spec.sources):
            continue
        points = places_of(problem, index, 8)
        values = typical[:, None] * np.repeat([1.0, 0.0], len(points))  # at zero, the source is left
        place = index, np.concatenate([points, points]), values
        if (
            free[count:].any()
            or problem.spec.sources
            or problem.relation(*place, params).by_params[chosen].any()
        ):
            places.append(place)

    def imbalance(logs: Array) -> Array:
        gaps, factors = [], np.exp(logs)
        for index, points, usual in places:
            values, half = usual * factors[count + problem.terms[:, :1]], len(points) // 2
            relation = problem.relation(index, points, values, params * factors[:count])
            parts = np.concatenate([(relation.by_terms * values)[:, :half], relation.value[None, half:]])
            other = read.get(index, 0.0) + smeared(problem, index, params * factors[:count], lengths)
            parts = np.vstack([parts, np.full(half, other)])
            parts = np.sort(np.abs(parts), axis=1)
            sizes = np.log(parts[:, half // 2] + parts[:, (half - 1) // 2])  # twice the median
            used = np.isfinite(sizes)
            gaps.append(np.where(used, sizes - sizes[used].sum() / max(used.sum(), 1), 0.0))
        return np.concatenate(gaps)

    # Where either would serve, a parameter moves and not a field.
    logs, damping = np.zeros(len(free)), np.diag(np.where(chosen < count, 1e-3, 0.1))
    gain: Array | None = None
    with np.errstate(all="ignore"):
        for _ in range(4 if places and len(chosen) else 0):
            now, nudges = imbalance(logs), 0.01 * np.eye(len(free))[chosen]
            if gain is not None and np.abs(step := gain @ now).max() < _BALANCED:  # as after a linear step
                logs[chosen] -= step
                break
            jacobian = np.transpose([(imbalance(logs + nudge) - now) / 0.01 for nudge in nudges])
            gain = np.linalg.solve(jacobian.T @ jacobian + damping, jacobian.T)
            logs[chosen] -= (step := gain @ now).clip(-30, 30)
            if np.abs(step).max() < _BALANCED:
                break
    return np.exp(logs)
