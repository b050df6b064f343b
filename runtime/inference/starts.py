"""Starting values of the parameters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdekern.runtime.gp.fields import Mean
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic, gauss_newton
from pdekern.runtime.numerics.points import thinned
from pdekern.runtime.problem.domain import places_of
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Part, Study

_TRIES = 24  # of least squares on the equation, where that is not convex
_AGREEING = 4  # tries that must reach the best cost before a careful search stops
_POOR = 0.1  # of a leading term's square: if a relation is off by more, each parameter is scanned
_SCAN = np.geomspace(1e-3, 1e3, 121)  # in steps of 12%, over which three cycles keep their phase
_DECADES = 16  # on either side, over which a knee is sought
_UNLIKE = 20.0  # times: a balance of terms is no surer than this of a field's size
_WILD = 1e12  # times a balanced value: a relation can often be met by letting a parameter grow without limit

_Sample = tuple[Part, int, Array, Array, float]  # a relation, its points, the terms there and a weight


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
    return np.clip(guess, problem.parameters.lower, problem.parameters.upper)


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
    for k in () if quick else np.flatnonzero(free):
        if knee := _knee(problem, params, k):
            params[k], free[k] = knee, False
    return balanced(problem, params, free, lengths)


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
    chosen, count, typical, places = np.flatnonzero(free), len(params), _typical(problem, lengths), []
    lets = {problem.spec.lets[one.name]: one for one in problem.observed if one.name in problem.spec.lets}
    read = {index: np.exp(o.values).std() if o.logged else o.spread for index, o in lets.items()}
    for index in (*relations, *(index for index in read if not problem.spec.relations[index].integral)):
        points = places_of(problem, index, 8)
        values = typical[:, None] * np.repeat([1.0, 0.0], len(points))  # at zero, the source is left
        place = index, np.concatenate([points, points]), values
        if free[count:].any() or problem.relation(*place, params).by_params[chosen].any():
            places.append(place)

    def imbalance(logs: Array) -> Array:
        gaps, factors = [], np.exp(logs)
        for index, points, usual in places:
            values, half = usual * factors[count + problem.terms[:, :1]], len(points) // 2
            relation = problem.relation(index, points, values, params * factors[:count])
            parts = np.concatenate([(relation.by_terms * values)[:, :half], relation.value[None, half:]])
            parts = np.vstack([parts, np.full(half, read.get(index, 0.0))])
            parts = np.sort(np.abs(parts), axis=1)
            sizes = np.log(parts[:, half // 2] + parts[:, (half - 1) // 2])  # twice the median
            used = np.isfinite(sizes)
            gaps.append(np.where(used, sizes - sizes[used].sum() / max(used.sum(), 1), 0.0))
        return np.concatenate(gaps)

    # Where either would serve, a parameter moves and not a field.
    logs, damping = np.zeros(len(free)), np.diag(np.where(chosen < count, 1e-3, 0.1))
    with np.errstate(all="ignore"):
        for _ in range(4 if places and len(chosen) else 0):
            now, nudges = imbalance(logs), 0.01 * np.eye(len(free))[chosen]
            jacobian = np.transpose([(imbalance(logs + nudge) - now) / 0.01 for nudge in nudges])
            step = np.linalg.solve(jacobian.T @ jacobian + damping, jacobian.T @ now)
            logs[chosen] -= step.clip(-30, 30)
            if np.abs(step).max() < 0.05:
                break
    return np.exp(logs)


def matched(
    study: Study, means: Sequence[Mean], start: Array, rng: np.random.Generator, agreeing: int = _AGREEING
) -> tuple[Array, bool]:
    """Least squares on the relations, with these fields of the first runs put in. Other runs get the median.

    Also says whether they are linear in the parameters, so that one field has one set of them. If they are
    nowhere finite, `start` itself comes back.
    """
    pairs = zip(study.parts, means, strict=False)
    samples = [(part, *sample) for part, mean in pairs for sample in _samples(part, mean, start)]
    found, unique = [], False
    for attempt in range(_TRIES):
        first = study.spread_out(drawn(study.first, rng, attempt / _TRIES)) if attempt else start
        error = _EquationError(study, samples, first)
        if not np.isfinite(error.cost):
            continue
        jacobian = error.linear_jacobian
        gauss_newton(error, 30, 1e-4)
        if np.all(np.abs(error.params) <= _WILD * np.abs(start)):
            found.append((error.cost, error.params))
            moved = np.abs(error.params - first) > 1e-3 * np.abs(first)
            constant = np.allclose(error.linear_jacobian, jacobian, 1e-9, 0)
            unique = constant and bool(np.all(moved | ~jacobian.any(axis=0)))
        best = min((cost for cost, _ in found), default=np.inf)
        agreed = sum(cost <= best * (1 + 1e-2) + 1e-12 for cost, _ in found)
        if unique or (agreed >= agreeing and best < 0.9 * len(study.spec.fields) * len(means)):
            break
    if not found:
        return start, False
    if not unique and agreeing > 1 and best > _POOR * len(means):
        for k in study.parts[0].columns:
            error = _scanned(study, samples, start, k)
            gauss_newton(error, 30, 1e-4)
            if error.cost < best and np.all(np.abs(error.params) <= _WILD * np.abs(start)):
                found.append((best := error.cost, error.params))
    _, params = next(one for one in found if one[0] <= best * (1 + 1e-2) + 1e-12)
    params, median = params.copy(), np.median([params[p.columns] for p in study.parts[: len(means)]], axis=0)
    for part in study.parts[len(means) :]:
        params[part.columns] = median
    return params, unique


def _scanned(study: Study, samples: list[_Sample], start: Array, k: int) -> "_EquationError":
    """At the value of one parameter for which a linear step in the others leaves least, as for a frequency."""
    best = np.inf, _EquationError(study, samples, start)
    for factor in _SCAN:
        params = start * np.where(np.arange(len(start)) == k, factor, 1.0)
        if study.parameters.inside(params).all() and np.isfinite(
            (error := _EquationError(study, samples, params)).cost
        ):
            others = np.delete(error.jacobian, k, axis=1)
            others = others / (np.linalg.norm(others, axis=0) + 1e-300)
            left = np.linalg.norm(error.residual - others @ np.linalg.lstsq(others, error.residual, 1e-6)[0])
            best = min(best, (left, error), key=lambda pair: pair[0])
    return best[1]


def _samples(part: Part, mean: Mean, start: Array) -> list[tuple[int, Array, Array, float]]:
    """Each relation with points, the terms there and a weight. Regression is best at the data's sites."""
    problem, params, samples = part.problem, start[part.columns], list[tuple[int, Array, Array, float]]()
    sites = problem.sites[thinned(len(problem.sites), 400)]
    for index in problem.constraints:
        points = sites if problem.is_equation(index) else places_of(problem, index, 20)
        if problem.is_equation(index) and (time := problem.spec.time) in problem.spec.axes_of(index):
            # At even readings, a drive of any alias of its frequency would serve.
            points, gap = points.copy(), problem.widths[time] / len(np.unique(problem.sites[:, time]))
            shifts = gap * np.random.default_rng(0).uniform(-0.5, 0.5, len(points))
            points[:, time] = (points[:, time] + shifts).clip(*problem.span[:, time])
        probe = problem.relation(index, points, problem.typical_values(len(points)), params)
        if samples and not problem.is_equation(index) and not probe.by_params.any():
            continue
        values = mean.values(problem.terms, points)
        # A site may lie where a coefficient is infinite, as r = 0 does.
        finite = np.isfinite(problem.relation(index, points, values, params).value)
        keep = finite if finite.any() else ~finite
        inside = samples[0][2] if samples else values[:, keep]
        size = np.sqrt(np.mean(inside[problem.lead(index)] ** 2)) or 1.0
        # Regression is poor at the edges, so conditions decide only what the equations do not.
        weight = (1.0 if problem.is_equation(index) else 0.03) / (size * np.sqrt(keep.sum()))
        samples.append((index, points[keep], values[:, keep], weight))
    return samples


class _EquationError:
    """An objective: each relation as a fraction of its leading term."""

    def __init__(self, study: Study, samples: list[_Sample], params: Array) -> None:
        self.study, self.samples, self.params = study, samples, params
        residuals, jacobians, self.scales = [], [], np.full(len(params), np.inf)
        for part, index, points, values, weight in samples:
            relation = part.problem.monic(index, points, values, params[part.columns])
            residuals.append(weight * relation.value)
            jacobians.append(np.zeros((len(points), len(params))))
            jacobians[-1][:, part.columns] = weight * relation.by_params.T
            self.scales[part.columns] = np.minimum(
                self.scales[part.columns], relation.scales(values, part.problem.slight_terms)
            )
        self.residual, self.jacobian = np.concatenate(residuals), np.concatenate(jacobians)
        self.cost = float(self.residual @ self.residual + 0 * self.jacobian.sum())

    @property
    def linear_jacobian(self) -> Array:
        """By each parameter or its reciprocal."""
        return self.jacobian * np.where(self.study.parameters.reciprocal, self.params**2, 1.0)

    def linearise(self) -> Quadratic:
        size, parameters = np.sqrt(self.cost) + 1e-8, self.study.parameters
        scales = np.where(np.isfinite(self.scales), self.scales, np.abs(self.params) + 1)
        return Quadratic(
            self.residual / size, self.jacobian / size, scales, parameters.limits(self.params), 30 * scales
        )

    def advance(self, step: Array, length: float) -> bool:
        for params in self.study.parameters.paths(self.params, step):
            if (trial := _EquationError(self.study, self.samples, params)).cost < self.cost:
                vars(self).update(vars(trial))
                return True
        return False
