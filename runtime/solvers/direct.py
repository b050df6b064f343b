"""What the solvers share that solve a square system: sensitivities, and missing conditions integrated out.

The columns of a sensitivity are the coefficients of the missing conditions, the unknowns, and last Newton's
correction to the field.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pdekern.errors import DataError
from pdekern.runtime.gp.fields import Mean, Sites
from pdekern.runtime.gp.linear import LinearPosterior
from pdekern.runtime.gp.prior import FunctionPrior
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.steps import compressed
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Goals, TooLarge, Unsolved
from pdekern.runtime.solvers.readings import Seen, Space, stacked
from pdekern.runtime.solvers.tuning import MOST_RESPONSES, TOO_LARGE

_AT_ONCE = 4_000_000  # numbers in the right sides of one solve
_ELSEWHERE = 0.2  # of the noise: the RMS error allowed in the field away from the readings


@dataclass(frozen=True)
class Tangent:
    """The linearised system, with a right side for each of `count` columns."""

    shape: tuple[int, int]  # of the field: nodes in time, and coefficients at each
    solve: Callable[[Array, bool], Array]  # (*shape, k) right sides in place, by the system or its transpose
    free: int  # coefficients of the missing conditions
    count: int
    dense: Array  # the right sides of the parameters, then of the correction
    others: sparse.csr_array | None  # (flat coefficients, count): those of every function, if there are any
    adjoint_cost: float = 1.0  # of a solve by the transpose, over that of the other

    @cached_property
    def places(self) -> Array:
        """Of the dense columns."""
        return np.append(self.free + np.arange(self.dense.shape[1] - 1), self.count - 1)

    def responses(self, directions: Array) -> Array:
        """The (flat coefficients, k) changes of the field, for (count, k) changes."""
        right = self.dense @ directions[self.places]
        if self.others is not None:
            right += self.others @ directions
        return self._solved(right, False)

    def read(self, reader: sparse.csr_array) -> Array:
        """The (rows, count) changes in what a matrix reads of the field: by a tangent solve for each column,
        or by an adjoint one for each row if those are fewer.
        """
        rows, width = reader.shape[0], max(_AT_ONCE // reader.shape[1], 1)
        if self.others is None:
            parts = range(0, self.count, width)
            return np.hstack(
                [reader @ self._solved(self.dense[:, k : k + width].copy(), False) for k in parts]
            )
        blocks = []
        if self.adjoint_cost * rows > self.count:
            columns = self.others.tocsc()
            for k in range(0, self.count, width):
                right, own = (
                    columns[:, k : k + width].toarray("C"),
                    (k <= self.places) & (self.places < k + width),
                )
                right[:, self.places[own] - k] += self.dense[:, own]
                blocks.append(reader @ self._solved(right, False))
            return np.hstack(blocks)
        for k in range(0, rows, width):
            adjoint = self._solved(reader[k : k + width].T.toarray("C"), True)
            blocks.append(self.others.T @ adjoint)
            blocks[-1][self.places] += self.dense.T @ adjoint
        return np.hstack(blocks).T.copy()

    def _solved(self, right: Array, transposed: bool) -> Array:
        return self.solve(right.reshape(*self.shape, -1), transposed).reshape(right.shape)


class DirectLinearisation:
    """`matrix` has the sites' errors and their sensitivities, and `rows` as few whitened rows as serve."""

    def __init__(self, problem: Problem, tangent: Tangent, seen: Sequence[Seen], scales: Array) -> None:
        self.problem, self.tangent, self.free = problem, tangent, tangent.free
        for one in seen:
            scales = np.minimum(scales, one.scales)
        self.scales, reader = scales, stacked([one.by_field for one in seen])
        if reader.shape[0] * tangent.count > MOST_RESPONSES:
            raise TooLarge(TOO_LARGE)
        self.matrix = tangent.read(reader)
        self.matrix[:, self.free : -1] += np.concatenate([one.by_unknowns for one in seen])
        self.matrix[:, -1] += np.concatenate(
            [one.values - o.values for one, o in zip(seen, problem.observed, strict=True)]
        )
        if not np.isfinite(self.matrix.sum()):
            raise Unsolved("the solution or its sensitivities are not finite")
        self._compress()

    def _compress(self) -> None:
        each = zip(self.problem.observed, self.problem.by_series(self.matrix), strict=True)
        blocks = [compressed(observed.whiten(rows)) for observed, rows in each]
        self.series = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        self.rows = np.concatenate(blocks)


class DirectMarginal:
    """Of missing conditions with these `priors`, whose coefficients are now `free`."""

    def __init__(
        self,
        linear: DirectLinearisation,
        priors: Sequence[FunctionPrior],
        free: Array,
        noise: Array,
        hyper: Array,
    ) -> None:
        self.linear, self.problem, self.free, self.noise, self.hyper = (
            linear,
            linear.problem,
            free,
            noise,
            hyper,
        )
        observed, rows = linear.problem.observed, linear.rows
        design, columns, sd = rows[:, : len(free)], rows[:, len(free) :].copy(), noise[linear.series]
        columns[:, -1] -= design @ free
        self.posterior = posterior = LinearPosterior(design, columns, sd, priors, hyper)
        self.jacobian, self.residual = posterior.white[:, :-1], posterior.white[:, -1]
        # The rows that compression dropped hold only noise.
        self._dropped = [len(one.points) for one in observed] - np.bincount(linear.series)
        correlated = sum(one.correlation.log_det for one in observed if one.correlation)
        self.log_det = posterior.log_det + self._dropped @ np.log(noise) + correlated

    @cached_property
    def merit(self) -> float:
        errors = self.linear.rows[:, -1] / self.posterior.sd
        return 0.5 * float(errors @ errors) + self.posterior.prior_cost(self.free)

    def merit_at(self, seen: Sequence[Seen], free: Array) -> float:
        """Of another field, which gives these readings."""
        each = zip(self.problem.observed, seen, self.noise, strict=True)
        squares = sum(np.sum(o.whiten((one.values - o.values)[:, None]) ** 2) / sd**2 for o, one, sd in each)
        return 0.5 * squares + self.posterior.prior_cost(free)

    def penalty(self, step: Array) -> float:
        return 0.0

    def derivatives(self, directions: Array) -> tuple[Array, Array, Array]:
        groups = self.linear.series == np.arange(len(self.noise))[:, None]
        gradient, vectors, squares = self.posterior.derivatives(directions, groups)
        gradient[: len(self.noise)] += self._dropped
        return gradient, vectors, squares

    def at_sites(self, step: Array) -> Sites:
        matrix, free = self.linear.matrix, len(self.free)
        jacobian = matrix[:, free:-1] + matrix[:, :free] @ self.posterior.means[:, :-1]
        return Sites(-matrix @ self.direction(step, 1.0), jacobian, matrix[:, :free] @ self.posterior.root)

    def direction(self, step: Array, length: float) -> Array:
        """In the columns: this step in the unknowns, with the field moved by `length` of its own way."""
        means = self.posterior.means
        return np.concatenate([length * (means[:, -1] - self.free) + means[:, :-1] @ step, step, [length]])

    def following(self, changes: Array) -> Array:
        """The missing conditions' response to each unknown, a root of their covariance, and how they would
        follow each of these (sites, checks) changes, side by side.
        """
        problem, posterior = self.problem, self.posterior
        each = zip(problem.observed, problem.by_series(changes), self.noise, strict=True)
        pulled = np.concatenate([observed.precision(own) / sd**2 for observed, own, sd in each])
        absorbed = posterior.root @ (posterior.root.T @ (self.linear.matrix[:, : len(self.free)].T @ pulled))
        return np.hstack([posterior.means[:, :-1], posterior.root, absorbed])

    def guess_of(self, mean: Mean, began: Guess | None, fields: Sequence[int]) -> Guess:
        """`fields` has the one that each prior belongs to."""
        problem = self.problem
        usual = np.tile(np.log(np.append(1.0, problem.widths)), (len(problem.scales), 1))
        hyper = began.hyper.copy() if began else usual
        if self.hyper.size:
            fields = [
                field for field, prior in zip(fields, self.posterior.priors, strict=True) if prior.count
            ]
            hyper[fields] = self.hyper.reshape(len(fields), -1)[:, :-1]
        noise = {one.name: float(sd) for one, sd in zip(problem.observed, self.noise, strict=True)}
        return Guess(_Clipped(mean, problem.core), hyper, noise, whole=False)

    def elsewhere(self, space: Space, points: Array) -> list[sparse.csr_array]:
        """Readers of each measured field at these points, in units of its noise, if conditions fix it."""
        problem, readers = self.problem, []
        for observed, noise in zip(problem.observed, self.noise, strict=True):
            if observed.name in problem.spec.fields and not observed.logged and not len(self.free):
                readers.append(
                    space.reader(tuple(problem.terms[problem.spec.fields.index(observed.name)]), points)
                )
                readers[-1].data /= max(noise, 1e-3 * observed.spread)
        return readers

    def weights(self, goals: Goals, change: Array) -> Array:
        """As `Goals`, for a change at the sites and then `elsewhere`, which is a goal of its own."""
        sites = len(self.linear.matrix)
        given, rest = goals(change[:sites]), change[sites:]
        weights = np.zeros((len(change), given.shape[1] + 1))
        weights[:sites, :-1] = given
        weights[sites:, -1] = rest / (_ELSEWHERE * np.sqrt(len(rest)) * np.linalg.norm(rest) + 1e-300)
        return weights


def first_hyper(priors: Sequence[FunctionPrior], fields: Sequence[int], guess: Guess | None) -> Array:
    """For the priors of these fields' missing conditions."""
    fields = [field for field, prior in zip(fields, priors, strict=True) if prior.count]
    hyper = FunctionPrior.hyperprior_of(priors).centre.reshape(len(fields) or 1, -1)
    if guess and hyper.size:
        hyper[:, :-1] = guess.hyper[fields]
    return hyper.ravel()


def require_within(problem: Problem, box: Array, points: Array) -> None:
    """Points to predict at must lie in the box that was solved on."""
    for name, (lower, upper), column, width in zip(
        problem.spec.names, box.T, points.T, problem.widths, strict=True
    ):
        if len(beyond := column[(column < lower - 1e-9 * width) | (column > upper + 1e-9 * width)]):
            raise DataError(
                f"{name} = {beyond[0]:g} is outside the range that was fitted, {lower:g} to {upper:g}. "
                f"Declare a range that holds it, as in 'domain {name} in [{min(lower, beyond.min()):g}, "
                f"{max(upper, beyond.max()):g}]', and fit again."
            )


def worst_points(wanted: float, change: Array) -> Array:
    """As `Goals`: a fourth-power mean, which heeds the worst points without hanging on one."""
    unit = change / (np.abs(change).max() + 1e-300)
    return (unit**3 / (len(unit) * (np.mean(unit**4) + 1e-300) ** 0.75 * wanted))[:, None]


def sizes_of(seen: Sequence[Seen], fields: Sequence[Array], whole: Array) -> list[float]:
    """What the error of each field, with these coefficients, and then of each `let` is judged against.

    A `let` that is near zero is judged against the terms that it sums.
    """
    sizes = [np.ptp(values) + 1e-6 * np.abs(values).max() + 1e-300 for values in fields]
    return sizes + [
        np.abs(one.values).max() + 1e-6 * (abs(one.by_field) @ np.abs(whole.ravel())).max() + 1e-300
        for one in seen[len(fields) :]
    ]


@dataclass(frozen=True)
class _Clipped:
    """A field that stays level beyond its box."""

    mean: Mean
    box: Array

    def values(self, terms: Array, points: Array) -> Array:
        return self.mean.values(terms, points.clip(*self.box))
