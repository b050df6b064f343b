"""Gaussian processes on the same rows, one for each draw of the hyperparameters, taken together."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf, dpotrs

from pdekern.runtime.gp.covariance import panels
from pdekern.runtime.gp.fields import Level
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import cached_njit
from pdekern.runtime.problem.spec import Side, Spec

_CHUNK = 512  # points predicted at once
_FEW_ROWS = 48  # up to which a plain loop whitens faster than BLAS, which first copies its matrices


@dataclass(frozen=True, eq=False)
class Ensemble:
    """An equal mixture, as of a `KernelField` for each member, but with what they share done once."""

    spec: Spec
    side: tuple[Array, Array, Array]  # the rows
    target: Array  # their values, less the prior mean
    means: Array
    hyper: Array  # (members, hyperparameters)
    noise: Array  # (members, rows): variances
    nugget: float  # of each row's prior variance

    @cached_property
    def _solved(self) -> tuple[Array, list[Array]]:
        """Each member's lower Cholesky factor, and its mean's weights."""
        matrices, rows = self._stacked(self.side), np.arange(len(self.target))
        matrices[:, rows, rows] = matrices[:, rows, rows] * (1 + self.nugget) + self.noise
        if any(dpotrf(matrix.T, 0, 0, 1)[1] for matrix in matrices):  # in place
            raise np.linalg.LinAlgError("the covariance is not positive definite")
        return matrices, [dpotrs(factor.T, self.target)[0] for factor in matrices]

    def _stacked(self, side: Side) -> Array:
        shape = np.dtype((float, (len(side[2]),) * 2))
        return np.fromiter(self._covariances(side, side), shape, len(self.hyper))

    def _covariances(self, left: Side, right: Side) -> Iterator[Array]:
        return self.spec.covariances(left, right, self.hyper)

    def values(self, terms: Array, points: Array) -> Array:
        out, weights = Level(self.means).values(terms, points), self._solved[1]
        for part in panels(len(points), _CHUNK):
            for row, term in zip(out, terms, strict=True):
                crosses = self._covariances(self.side, (term[None], 1.0, points[part]))
                row[part] += np.mean(list(map(np.dot, weights, crosses)), axis=0)
        return out

    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        return self.moments(terms, coefficients, points)[1], np.zeros((0, len(points)))

    def moments(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        """The mean and the variance of a sum of derivatives, for the cost of the variance."""
        origin = (terms, np.eye(len(terms)), np.zeros((len(terms), points.shape[1])))
        among_terms = self._stacked(origin)
        mean = np.sum(coefficients * Level(self.means).values(terms, points), axis=0)
        variance = np.empty(len(points))
        for part in panels(len(points), _CHUNK):
            own = coefficients[:, part]
            prior = among_terms.reshape(len(self.hyper), -1) @ (own[:, None] * own).reshape(len(own) ** 2, -1)
            means, explained = np.zeros((2, *prior.shape))
            crosses = self._covariances(self.side, (terms, own, points[part]))
            for k, (factor, weights, cross) in enumerate(zip(*self._solved, crosses, strict=True)):
                np.dot(weights, cross, means[k])
                if len(cross) <= _FEW_ROWS:
                    _whiten(factor, cross, explained[k])
                else:
                    white = dtrsm(1.0, factor.T, cross.T, side=1, overwrite_b=True)
                    np.einsum("ij,ij->i", white, white, out=explained[k])
            # Below this floor the difference is rounding error.
            variance[part] = np.maximum(prior - explained, 1e-15 * prior).mean(axis=0) + means.var(axis=0)
            mean[part] += means.mean(axis=0)
        return mean, variance


@cached_njit(fastmath={"contract"}, error_model="numpy", nogil=True)
def _whiten(lower: Array, columns: Array, squares: Array) -> None:
    """Forward substitution in place, four rows at a time. Adds each column's sum of squares to `squares`."""
    for i in range(len(columns)):
        row = columns[i]
        for k in range(0, i - 3, 4):
            a, b, c, d = lower[i, k], lower[i, k + 1], lower[i, k + 2], lower[i, k + 3]
            p, q, r, s = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
            for j in range(len(row)):
                row[j] = row[j] - a * p[j] - b * q[j] - c * r[j] - d * s[j]
        for k in range(i - i % 4, i):
            a, p = lower[i, k], columns[k]
            for j in range(len(row)):
                row[j] -= a * p[j]
        inverse = 1 / lower[i, i]
        for j in range(len(row)):
            row[j] *= inverse
            squares[j] += row[j] * row[j]
