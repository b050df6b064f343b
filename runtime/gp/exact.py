"""Regression under the module's own kernel, which may hold the parameters, with no equation to impose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

from pdekern.errors import DataError
from pdekern.runtime.gp.covariance import panels
from pdekern.runtime.gp.fields import Level, Sites
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Spec

Sum = tuple[Array, Array, Array]  # terms, their (terms, n) coefficients, and n points

NUGGET = 1e-12  # of the prior's variance: keeps exact readings factorisable
_PANEL = 256  # rows that are made at one time
_REACH = 0.5  # of the way from a face of the box to a harmonic kernel's sources
_SKETCH = 8  # draws that stand for the covariance of a long table's fitted values
_STEP = 1e-5  # of a parameter, for central differences


@dataclass(frozen=True, eq=False)
class Process:
    """The prior of the fields. A level that the equations leave free is normal about its mean."""

    spec: Spec
    hyper: Array
    params: Array
    centre: Array  # of the box, from which the kernel counts the coordinates
    means: Array
    level_sd: Array  # for each field. Any further columns are the sds of a uniform gradient

    def covariance(self, left: Sum, right: Sum, gradient: bool = False, lower: bool = False) -> Array:
        sides = [(terms, coefficients, points - self.centre) for terms, coefficients, points in (left, right)]
        matrix = self.spec.own_covariance(sides[0], sides[1], self.hyper, self.params, gradient, lower)
        if self.level_sd.any() and not gradient:
            matrix += self._levels(left).T @ self._levels(right)
        return matrix

    def variance(self, side: Sum) -> Array:
        pieces = (part_of(side, rows) for rows in panels(len(side[2]), 64))
        return np.concatenate([np.zeros(0), *(self.covariance(one, one).diagonal().copy() for one in pieces)])

    def factor(self, side: Sum, noise: Array) -> Array:
        """The lower Cholesky factor, with these variances on the diagonal."""
        matrix = self.covariance(side, side, lower=True)
        np.fill_diagonal(matrix, matrix.diagonal() * (1 + NUGGET) + noise)
        lower = cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
        if not np.isfinite(lower.diagonal()).all():
            raise np.linalg.LinAlgError("the covariance is not finite")
        return lower

    def rows(self, problem: Problem) -> tuple[Sum, Array]:
        """What the readings are of, and the readings less their prior means. Each series is linear."""
        level, parts = Level(self.means), []
        for one in problem.observed:
            parts.append(
                problem.measured(one, one.points, level.values(problem.terms, one.points), self.params)
            )
        used = terms_read(problem)
        side = problem.terms[used], np.hstack([part.by_terms[used] for part in parts]), problem.sites
        return side, np.concatenate(
            [one.values - p.value for one, p in zip(problem.observed, parts, strict=True)]
        )

    def require_inside(self, points: Array) -> None:
        """A harmonic kernel has its sources on a plane beyond each face, and says nothing from there on."""
        for axis, side, extent, depth in self.spec.faces:
            outward, name = 2 * side - 1, self.spec.names[axis]
            end = self.centre[axis] + outward * (self.hyper[extent] + _REACH * self.hyper[depth])
            for beyond in points[outward * (points[:, axis] - end) > 0][:1]:
                raise DataError(
                    f"{name} = {beyond[axis]:g} is outside the range of the fit, where a source may lie. If "
                    f"the equations hold there, declare a range of {name} that holds it and fit again, as in "
                    f"'domain {name} in [0, 5]', or '[0, inf)' if there is no source on that side."
                )

    def moved(self, k: int, step: float) -> "Process":
        return replace(self, params=self.params + step * (np.arange(len(self.params)) == k))

    def _levels(self, side: Sum) -> Array:
        terms, coefficients, points = side
        sd, orders = self.level_sd.reshape(len(self.means), -1), terms[:, 1:].sum(axis=1)
        own = terms[:, 0] == np.arange(len(self.means))[:, None]
        rows = [sd[:, 0, None] * (plain := (own & (orders == 0)) @ coefficients)]
        for axis in np.flatnonzero(sd[:, 1:].any(axis=0)):
            along = (own & (orders == 1) & (terms[:, 1 + axis] == 1)) @ coefficients
            rows.append(sd[:, 1 + axis, None] * (plain * (points[:, axis] - self.centre[axis]) + along))
        return np.vstack(rows)


@dataclass(frozen=True, eq=False)
class ExactField:
    """A sum of the covariances with `side`, so it obeys whatever the kernel does.

    `side` is the readings, which have `noise`, or else some of them, which stand for all. In the second case
    `precision` is the Cholesky factor of the posterior precision of their whitened values.
    """

    process: Process
    side: Sum
    weights: Array
    noise: Array
    precision: Array | None = None
    # For each parameter, a step in it, and then the weights on the terms after that step and its opposite.
    neighbours: Sequence[tuple[float, Array, Array]] = ()

    @cached_property
    def _factor(self) -> Array:
        return self.process.factor(self.side, self.noise)

    def values(self, terms: Array, points: Array) -> Array:
        self.process.require_inside(points)
        each = [
            self._sum(
                self.process, self.side[1] * self.weights, (term[None], np.ones((1, len(points))), points)
            )
            for term in terms
        ]
        return np.array(each) + Level(self.process.means).values(terms, points)

    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        used = coefficients.any(axis=1) | (np.arange(len(terms)) == 0)
        side = terms[used], np.broadcast_to(coefficients[used], (used.sum(), len(points))), points
        variance = self.process.variance(side)
        for rows in panels(len(points), 4 * _PANEL):
            white = whitened(self._factor, self.process.covariance(part_of(side, rows), self.side).T)
            # Below this floor the difference is rounding error.
            variance[rows] = np.maximum(variance[rows] - np.sum(white**2, axis=0), 1e-15 * variance[rows])
            if self.precision is not None:
                variance[rows] += np.sum(whitened(self.precision, white) ** 2, axis=0)
        jacobian = np.zeros((len(self.neighbours), len(points)))
        for k, (step, *ends) in enumerate(self.neighbours):
            for sign, weights in zip((1, -1), ends, strict=True):
                jacobian[k] += (
                    sign * self._sum(self.process.moved(k, sign * step), weights, side) / (2 * step)
                )
        return variance, jacobian

    def covariance(self, first: Sum, second: Sum) -> Array:
        """Of two sets of sums of derivatives, at known parameters."""
        white = [
            whitened(self._factor, self.process.covariance(side, self.side).T) for side in (first, second)
        ]
        left = self.process.covariance(first, second) - white[0].T @ white[1]
        if self.precision is None:
            return left
        return left + whitened(self.precision, white[0]).T @ whitened(self.precision, white[1])

    def _sum(self, process: Process, weights: Array, side: Sum) -> Array:
        own, parts = (self.side[0], weights, self.side[2]), panels(len(side[2]), _PANEL)
        return np.concatenate(
            [np.zeros(0), *(process.covariance(part_of(side, rows), own).sum(axis=1) for rows in parts)]
        )


class Dense:
    """The marginal likelihood by one Cholesky factor. `noise` has an sd for each series."""

    def __init__(self, process: Process, problem: Problem, noise: Array) -> None:
        self.process, self.problem, self.noise = process, problem, noise
        self.side, self.target = process.rows(problem)
        self.variances = site_variances(problem, noise)
        self.lower = process.factor(self.side, self.variances)
        self.weights = cho_solve((self.lower, True), self.target, check_finite=False)
        self.cost = float(0.5 * self.target @ self.weights + np.log(self.lower.diagonal()).sum())
        self.cost += repeats_cost(problem, noise)

    @cached_property
    def _inverse(self) -> Array:
        lower = np.tril(lapack.dpotri(self.lower, lower=True)[0])
        return lower + np.tril(lower, -1).T

    def derivatives(self, units: Array) -> tuple[Array, Array]:
        """The gradient of the cost and the average information.

        They are by the logarithms of the noise and the hyperparameters, then by the parameters in `units`.
        """
        process, weights, series = self.process, self.weights, len(self.noise)
        excess = self._inverse - np.outer(weights, weights)
        owners = np.repeat(np.eye(series), [len(one.points) for one in self.problem.observed], axis=1)
        gradient = np.zeros(series + len(process.hyper) + len(units))
        products, shifts = np.zeros((2, len(gradient), len(weights)))
        gradient[:series], products[:series] = (
            owners @ (self.variances * excess.diagonal()),
            2 * owners * self.variances * weights,
        )
        ends = [[process.moved(k, sign * _STEP * unit) for sign in (1, -1)] for k, unit in enumerate(units)]
        ends_rows = [[one.rows(self.problem) for one in pair] for pair in ends]
        for rows in panels(len(weights), _PANEL):  # of the lower triangle
            before = slice(0, rows.stop)
            layers = process.covariance(part_of(self.side, rows), part_of(self.side, before), gradient=True)
            layers *= process.hyper[:, None, None]
            for pair, own in zip(ends, ends_rows, strict=True):
                up, down = (
                    p.covariance(part_of(s, rows), part_of(s, before))
                    for p, (s, _) in zip(pair, own, strict=True)
                )
                layers = np.concatenate([layers, [(up - down) / (2 * _STEP)]])
            layers[:, :, rows] *= 0.5  # so that it can count twice, as the rest does
            gradient[series:] += layers.reshape(len(layers), -1) @ excess[rows, before].ravel()
            products[series:, rows] += layers @ weights[before]
            products[series:, before] += weights[rows] @ layers
        for k, ((_, up), (_, down)) in enumerate(ends_rows, len(gradient) - len(units)):
            shifts[k] = (up - down) / (2 * _STEP)
        curvature = 0.5 * products @ self._inverse @ products.T + shifts @ self._inverse @ shifts.T
        repeats, scatter = np.array([(one.repeats, one.scatter) for one in self.problem.observed]).T
        gradient[:series] += repeats - scatter / self.noise**2
        curvature[range(series), range(series)] += 2 * np.maximum(repeats, scatter / self.noise**2)
        return gradient + shifts @ weights, curvature

    @property
    def residuals(self) -> Array:
        return self.variances * self.weights

    @property
    def root(self) -> Array:
        """Of the covariance of the fitted values."""
        sd = np.sqrt(self.variances)
        lower, pivots, rank, _ = lapack.dpstrf(
            np.eye(len(sd)) - self._inverse * np.outer(sd, sd), tol=1e-3, lower=True
        )
        return sd[:, None] * np.tril(lower)[pivots.argsort(), :rank]

    @property
    def field(self) -> ExactField:
        return ExactField(self.process, self.side, self.weights, self.variances)

    def under(self, process: Process) -> "Dense":
        return Dense(process, self.problem, self.noise)


class Reduced:
    """The same for many readings, with the field held to the span of the covariances with `chosen` ones.

    If `tuned`, each size of noise that is not known is estimated afresh.
    """

    def __init__(self, process: Process, problem: Problem, noise: Array, chosen: Array, tuned: bool) -> None:
        self.process, self.problem, self.chosen = process, problem, chosen
        self._whole, self.target = process.rows(problem)
        self.side, size = part_of(self._whole, chosen), len(chosen)
        lower, counts = (
            process.factor(self.side, np.zeros(size)),
            np.concatenate([o.counts for o in problem.observed]),
        )
        grams, explained = np.zeros((len(noise), size + 1, size + 1)), np.zeros(len(counts))
        for gram, sites in zip(grams, problem.by_series(np.arange(len(counts))), strict=True):
            for rows in (sites[part] for part in panels(len(sites), 8 * _PANEL)):
                features = whitened(lower, process.covariance(part_of(self._whole, rows), self.side).T)
                explained[rows] = np.einsum("ki,ki->i", features, features)
                features = np.vstack([features, self.target[rows]]) * np.sqrt(counts[rows])
                gram += features @ features.T
        sites, repeats, scatter = np.array(
            [(len(o.points), o.repeats, o.scatter) for o in problem.observed]
        ).T
        unknown = np.array([one.known is None for one in problem.observed])
        for last in (False, False, True) if tuned else (True,):
            total = np.tensordot(noise**-2.0, grams, 1)
            self._precision = cholesky(total[:-1, :-1] + np.eye(size), lower=True, check_finite=False)
            white = cho_solve((self._precision, True), total[:-1, -1])
            squares = grams @ np.append(-white, 1) @ np.append(-white, 1)
            if not last:
                inverse = cho_solve((self._precision, True), np.eye(size))
                spent = np.sum(grams[:, :-1, :-1] * inverse, axis=(1, 2)) / noise**2
                estimate = np.sqrt((squares + scatter).clip(0) / np.maximum(sites + repeats - spent, 1))
                noise = np.where(unknown, np.maximum(estimate, 0.1 * noise), noise)
        self.noise, self.variances, self.weights = (
            noise,
            site_variances(problem, noise),
            whitened(lower, white, True),
        )
        self.cost = 0.5 * float(squares @ noise**-2.0 + white @ white + np.log(self.variances).sum())
        self.cost += np.log(self._precision.diagonal()).sum() + repeats_cost(problem, noise)
        sample = np.arange(0, len(counts), len(counts) // 2000 + 1)
        # The mean of the prior's variance that is left out, over that of the noise.
        self.loss = np.mean(
            (process.variance(part_of(self._whole, sample)) - explained[sample]) / self.variances[sample]
        )
        self._lower = lower

    @cached_property
    def root(self) -> Array:
        """Each reading has little leverage. So this has almost none, and shows only how smooth the errors of
        the fitted values are, which decides what correlated noise does to them.
        """
        draws = 0.01 * np.random.default_rng(0).standard_normal((len(self.chosen), _SKETCH))
        weights = whitened(self._lower, whitened(self._precision, draws / np.sqrt(len(draws)), True), True)
        parts = (part_of(self._whole, rows) for rows in panels(len(self.target), _PANEL))
        return np.vstack([self.process.covariance(part, self.side) @ weights for part in parts])

    @cached_property
    def residuals(self) -> Array:
        return self.target - self.field._sum(self.process, self.side[1] * self.weights, self._whole)

    @property
    def field(self) -> ExactField:
        return ExactField(self.process, self.side, self.weights, np.zeros(len(self.chosen)), self._precision)

    def under(self, process: Process) -> "Reduced":
        return Reduced(process, self.problem, self.noise, self.chosen, False)


def with_neighbours(
    fit: Dense | Reduced, steps: Array, ends: Sequence[Sequence[Dense | Reduced]]
) -> tuple[ExactField, Sites]:
    """The field and the sites, from the fits a step ahead and a step behind in each parameter."""
    pairs = list(zip(steps.tolist(), ends, strict=True))
    neighbours = [(step, up.side[1] * up.weights, down.side[1] * down.weights) for step, (up, down) in pairs]
    jacobian = np.array([(down.residuals - up.residuals) / (2 * step) for step, (up, down) in pairs])
    sites = Sites(fit.residuals, jacobian.reshape(len(steps), len(fit.target)).T, fit.root)
    return replace(fit.field, neighbours=neighbours), sites


def terms_read(problem: Problem) -> list[int]:
    spec = problem.spec
    each = (
        spec.relations[spec.lets[o.name]].terms if o.name in spec.lets else [spec.fields.index(o.name)]
        for o in problem.observed
    )
    return sorted(set().union(*each))


def site_variances(problem: Problem, noise: Array) -> Array:
    return np.concatenate([sd**2 / one.counts for sd, one in zip(noise, problem.observed, strict=True)])


def repeats_cost(problem: Problem, noise: Array) -> float:
    """What the scatter of repeated readings about their means adds."""
    return sum(
        o.repeats * np.log(sd) + 0.5 * o.scatter / sd**2
        for o, sd in zip(problem.observed, noise, strict=True)
    )


def whitened(lower: Array, columns: Array, transposed: bool = False) -> Array:
    return solve_triangular(lower, columns, int(transposed), lower=True, check_finite=False)


def part_of(side: Sum, rows: slice | Array) -> Sum:
    return side[0], side[1][:, rows], side[2][rows]
