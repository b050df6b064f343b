"""Starts by least squares on the equations, with a regression's derivatives put in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pdekern.runtime.gp.fields import Mean
from pdekern.runtime.inference.starts import drawn
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic, gauss_newton
from pdekern.runtime.numerics.points import thinned
from pdekern.runtime.problem.domain import places_of
from pdekern.runtime.problem.study import Part, Study

_POINTS = 100  # at which an equation is taken, for each try that must agree
_POOR = 0.1  # of a leading term's square: if a relation is off by more, each parameter is scanned
_SCAN = np.geomspace(1e-3, 1e3, 121)  # in steps of 12%, over which three cycles keep their phase
_WILD = 1e12  # times a balanced value: a relation can often be met by letting a parameter grow without limit
_Sample = tuple[Part, int, Array, Array, float]  # a relation, its points, the terms there and a weight


class Effort(NamedTuple):
    tries: int  # of least squares on the equation, where that is not convex
    agreeing: int  # of those, that must reach the best cost before the search stops
    tolerance: float  # of each, as a share of its cost


CAREFUL = Effort(24, 4, 1e-4)
QUICK = Effort(2, 1, 3e-3)  # a careful search follows if this start fails


def matched(
    study: Study, means: Sequence[Mean], start: Array, rng: np.random.Generator, effort: Effort = CAREFUL
) -> tuple[Array, bool]:
    """Least squares on the relations, with these fields of the first runs put in. Other runs get the median.

    Also says whether they are linear in the parameters, so that one field has one set of them. If they are
    nowhere finite, `start` itself comes back.
    """
    pairs, count = zip(study.parts, means, strict=False), _POINTS * (agreeing := effort.agreeing)
    samples = [(part, *sample) for part, mean in pairs for sample in _samples(part, mean, start, count)]
    found, unique = [], False
    for attempt in range(effort.tries):
        first = study.spread_out(drawn(study.first, rng, attempt / effort.tries)) if attempt else start
        error = _EquationError(study, samples, first)
        if not np.isfinite(error.cost):
            continue
        jacobian = error.linear_jacobian
        gauss_newton(error, 30, effort.tolerance)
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
            gauss_newton(error, 30, effort.tolerance)
            if error.cost < best and np.all(np.abs(error.params) <= _WILD * np.abs(start)):
                found.append((best := error.cost, error.params))
    _, params = next(one for one in found if one[0] <= best * (1 + 1e-2) + 1e-12)
    params, median = params.copy(), np.median([params[p.columns] for p in study.parts[: len(means)]], axis=0)
    for part in study.parts[len(means) :]:
        params[part.columns] = median
    return params, unique


def _scanned(study: Study, samples: list[_Sample], start: Array, k: int) -> "_EquationError":
    """Where along one parameter, such as a frequency, a linear step in the others leaves least."""
    best = np.inf, _EquationError(study, samples, start)
    for factor in _SCAN:
        params = start * np.where(np.arange(len(start)) == k, factor, 1.0)
        error = _EquationError(study, samples, params)
        if study.parameters.inside(params).all() and np.isfinite(error.cost):
            others = np.delete(error.jacobian, k, axis=1)
            others = others / (np.linalg.norm(others, axis=0) + 1e-300)
            left = float(
                np.linalg.norm(error.residual - others @ np.linalg.lstsq(others, error.residual, 1e-6)[0])
            )
            best = min(best, (left, error), key=lambda pair: pair[0])
    return best[1]


def _samples(part: Part, mean: Mean, start: Array, count: int) -> list[tuple[int, Array, Array, float]]:
    """Each relation with points, the terms there and a weight. Regression is best at the data's sites."""
    problem, params, samples = part.problem, start[part.columns], list[tuple[int, Array, Array, float]]()
    sites = problem.sites[thinned(len(problem.sites), count)]
    for index in (index for index in problem.constraints if not problem.spec.reads_normal(index)):
        relation = problem.spec.relations[index]
        if samples and not (problem.is_equation(index) or relation.params or relation.given):
            continue
        points = sites if problem.is_equation(index) else places_of(problem, index, 20)
        if problem.is_equation(index) and (time := problem.spec.time) in problem.spec.axes_of(index):
            # At even readings, a drive of any alias of its frequency would serve.
            points, gap = points.copy(), problem.widths[time] / len(np.unique(problem.sites[:, time]))
            shifts = gap * np.random.default_rng(0).uniform(-0.5, 0.5, len(points))
            points[:, time] = (points[:, time] + shifts).clip(*problem.span[:, time])
        if samples and not problem.is_equation(index):
            probe = problem.relation(index, points, problem.typical_values(len(points)), params)
            if not probe.by_params.any():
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
