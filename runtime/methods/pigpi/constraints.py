"""The Gaussian density of the equation and the conditions, given the retained modes of each process.

Their covariance is that of the discarded modes, which is the published K when nothing is discarded.
One Cholesky factor conditions each row on those before it, so value conditions go first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, cho_solve, lapack, solve_triangular

from pdekern.errors import FitError
from pdekern.runtime.methods.pigpi.rows import Rows
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Linearised

Mixed = Callable[[Array, Array], Array]  # from values and parameters to (parameters, terms, points)


@dataclass(frozen=True)
class Cost:
    """Minus a log density. Gradients are by the parameters, then by the coefficients z."""

    square: float  # half a weighted sum of squares, which the prior's amplitude divides
    by_square: Array
    log_determinant: float = 0.0  # half of it
    by_log_determinant: Array | float = 0.0


class Constraints:
    """Rows whose covariance is factorised once, at the given start. `weights` temper each set of rows."""

    def __init__(
        self, rows: Sequence[Rows], weights: Sequence[float], nugget: float, params: Array, z: Array
    ) -> None:
        order = np.argsort([not one.constant for one in rows], kind="stable")
        rows = [rows[k] for k in order]
        linearised = [one.at(params, z) for one in rows]
        lower = _factor(rows, [one.by_terms for one in linearised], nugget)
        weight = np.repeat(np.array(weights)[order], [len(one.points) for one in rows])
        self.rows = [one for one in rows if not one.constant]
        self._parts, self.start = _parts(self.rows), z

        # Constant rows fold into a quadratic in z, and into a shift of the others that is linear in z.
        fixed = len(weight) - sum(len(one.points) for one in self.rows)
        count = len(rows) - len(self.rows)
        white = np.empty((0, 1 + len(z)))
        if count:
            stacked = [
                np.column_stack([at.value, one.jacobian(at.by_terms)])
                for one, at in zip(rows[:count], linearised, strict=False)
            ]
            white = solve_triangular(
                lower[:fixed, :fixed], np.vstack(stacked), lower=True, check_finite=False
            )
        gram = white.T @ (weight[:fixed, None] * white)
        self.level, self.slope, self.quadratic = gram[0, 0], gram[0, 1:].copy(), gram[1:, 1:].copy()
        shift = lower[fixed:, :fixed] @ white
        used = 1 + np.flatnonzero(shift.any(axis=0)).max(initial=0)  # later processes are often not in it
        self.shift, self.shift_by_z = shift[:, 0].copy(), shift[:, 1:used].copy()
        whitener = lapack.dtrtri(lower[fixed:, fixed:], lower=True)[0] if self.rows else np.empty((0, 0))
        self.precision = np.asfortranarray(whitener.T @ (weight[fixed:, None] * whitener))

    def cost(self, params: Array, z: Array) -> Cost:
        change, gradient = z - self.start, np.zeros(len(params) + len(z))
        by_params, by_z = gradient[: len(params)], gradient[len(params) :]
        by_z += self.slope + blas.dsymv(1.0, self.quadratic.T, change)
        square = self.level + change @ (self.slope + by_z)
        if self.rows:
            used = self.shift_by_z.shape[1]
            linearised = [one.at(params, z) for one in self.rows]
            raw = (
                np.concatenate([at.value for at in linearised]) - self.shift - self.shift_by_z @ change[:used]
            )
            pull = blas.dsymv(1.0, self.precision, raw)
            square += raw @ pull
            by_z[:used] -= pull @ self.shift_by_z
            for one, at, part in zip(self.rows, linearised, self._parts, strict=True):
                by_params += at.by_params @ pull[part]
                one.pull_back(at.by_terms, pull[part], by_z)
        return Cost(0.5 * square, gradient)

    def curvature(self, params: Array, z: Array) -> Array:
        """Gauss-Newton's, of the square."""
        first = len(params)
        curvature = np.zeros((first + len(z), first + len(z)))
        if self.rows:
            jacobian = _jacobian(self.rows, [one.at(params, z) for one in self.rows])
            jacobian[:, first : first + self.shift_by_z.shape[1]] -= self.shift_by_z
            curvature += jacobian.T @ (self.precision @ jacobian)
        curvature[first:, first:] += self.quadratic
        return curvature


class Refactorised:
    """Linear equations whose operator holds parameters, so that each new value needs a new factor.

    `mixed` gives, for each equation, the derivatives of its coefficients by the parameters.
    """

    def __init__(
        self,
        rows: Sequence[Rows],
        weights: Sequence[float],
        nugget: float,
        params: Array,
        z: Array,
        mixed: Sequence[Mixed],
    ) -> None:
        self._rows, self._mixed, self._weight = rows, mixed, weights[-1]
        count = len(rows) - len(mixed)
        partials = [one.at(params, z).by_terms for one in rows]
        self._held, self._nugget = partials[:count], nugget * _prior_variance(rows, partials)
        # The joint density counts the conditions at the equations' weight, and these make up the difference.
        extra = [weight - self._weight for weight in weights[:count]]
        self._conditions = Constraints(rows[:count], extra, nugget, params, z) if count else None

    def cost(self, params: Array, z: Array) -> Cost:
        linearised, partials, lower = self._factorise(params, z)
        raw = np.concatenate([at.value for at in linearised])
        inverse = cho_solve((lower, True), np.eye(len(raw)), check_finite=False)
        pull = cho_solve((lower, True), raw, check_finite=False)
        by_square, by_determinant = pull @ _jacobian(self._rows, linearised), np.zeros(len(params) + len(z))
        equations = self._rows[len(self._held) :]
        first = len(raw) - sum(len(one.points) for one in equations)
        mixed = [of(one.values(z), params) for of, one in zip(self._mixed, equations, strict=True)]
        for k in range(len(params)):
            change = _discarded(equations, [one[k] for one in mixed], self._rows, partials)
            by_square[k] -= pull[first:] @ change @ pull
            by_determinant[k] = np.vdot(inverse[first:], change)
        rest = self._conditions.cost(params, z) if self._conditions else Cost(0.0, 0 * by_square)
        return Cost(
            self._weight * 0.5 * raw @ pull + rest.square,
            self._weight * by_square + rest.by_square,
            self._weight * np.log(lower.diagonal()).sum(),
            self._weight * by_determinant,
        )

    def curvature(self, params: Array, z: Array) -> Array:
        linearised, _, lower = self._factorise(params, z)
        white = solve_triangular(lower, _jacobian(self._rows, linearised), lower=True, check_finite=False)
        return self._weight * white.T @ white + (
            self._conditions.curvature(params, z) if self._conditions else 0.0
        )

    def _factorise(self, params: Array, z: Array) -> tuple[list[Linearised], list[Array], Array]:
        linearised = [one.at(params, z) for one in self._rows]
        partials = self._held + [at.by_terms for at in linearised[len(self._held) :]]
        return (
            linearised,
            partials,
            _cholesky(_discarded(self._rows, partials, self._rows, partials, lower=True), self._nugget),
        )


def _parts(rows: Sequence[Rows]) -> list[slice]:
    ends = np.cumsum([len(one.points) for one in rows], dtype=int)
    return [slice(end - len(one.points), end) for end, one in zip(ends, rows, strict=True)]


def _jacobian(rows: Sequence[Rows], linearised: Sequence[Linearised]) -> Array:
    return np.vstack(
        [
            np.hstack([at.by_params.T, one.jacobian(at.by_terms)])
            for one, at in zip(rows, linearised, strict=True)
        ]
    )


def _factor(rows: Sequence[Rows], partials: Sequence[Array], nugget: float) -> Array:
    """What a right side loses with the discarded modes is counted as independent from point to point."""
    left = [by * one.on_left for one, by in zip(rows, partials, strict=True)]
    right = [by * ~one.on_left for one, by in zip(rows, partials, strict=True)]
    kept = np.concatenate(
        [np.sum(one.jacobian(by) ** 2, axis=1) for one, by in zip(rows, right, strict=True)]
    )
    on_left, on_right = _prior_variance(rows, left), _prior_variance(rows, right)
    diagonal = (on_right - kept).clip(0) + nugget * np.where(on_left > 0, on_left, on_right)
    return _cholesky(_discarded(rows, left, rows, left, lower=True), diagonal)


def _cholesky(matrix: Array, diagonal: Array) -> Array:
    for growth in 30.0 ** np.arange(5):
        trial = matrix.copy()
        trial[np.diag_indices_from(trial)] += np.where(
            diagonal == 0, 1.0, growth * diagonal
        )  # a row may say nothing
        upper, failed = lapack.dpotrf(trial.T, lower=False, overwrite_a=True, clean=True)
        if not failed and np.isfinite(upper.diagonal()).all():
            return upper.T
    raise FitError(
        "the covariance of the equation could not be factorised. "
        "Check the model for a coefficient that is infinite at a data site, or give 'collocation' points."
    )


def _prior_variance(rows: Sequence[Rows], partials: Sequence[Array]) -> Array:
    variances = []
    for one, by in zip(rows, partials, strict=True):
        variance = np.zeros(len(one.points))
        for index, member in enumerate(one.processes.members):
            if side := one.side(index, by):
                variance += member.variance(*side[:2])
        variances.append(variance)
    return np.concatenate(variances)


def _discarded(
    rows: Sequence[Rows],
    partials: Sequence[Array],
    others: Sequence[Rows],
    other_partials: Sequence[Array],
    lower: bool = False,
) -> Array:
    """The covariance of two lists of linear rows, given the retained modes. `lower` skips blocks above."""
    processes, down, across = rows[0].processes, _parts(rows), _parts(others)
    matrix = np.zeros((down[-1].stop, across[-1].stop))
    kept = [one.jacobian(by) for one, by in zip(rows, partials, strict=True)]
    other_kept = kept if lower else [one.jacobian(by) for one, by in zip(others, other_partials, strict=True)]
    for index, (member, own) in enumerate(zip(processes.members, processes.slices, strict=True)):
        sides = [one.side(index, by) for one, by in zip(rows, partials, strict=True)]
        other_sides = [one.side(index, by) for one, by in zip(others, other_partials, strict=True)]
        for i, left in enumerate(sides):
            for j, right in enumerate(other_sides[: i + 1] if lower else other_sides):
                if left and right:
                    matrix[down[i], across[j]] += (
                        member.covariance(left, right) - kept[i][:, own] @ other_kept[j][:, own].T
                    )
    return matrix
