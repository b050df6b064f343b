"""A Gaussian process conditioned on linear rows, by one dense Cholesky factor with the constraints first."""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from pdekern.errors import FitError
from pdekern.runtime.measurements import Array

_CHUNK = 512  # points predicted at once


@dataclass(frozen=True)
class Rows:
    """coefficients . (terms - their prior means) + slopes @ (change in parameters) = target, at
    each point.
    """

    points: Array
    coefficients: Array  # (terms, rows)
    target: Array
    slopes: Array  # (rows, parameters)
    constraints: int  # how many rows, at the top, are equations and conditions; the others are data


class Factor:
    """The rows' covariance, with `slack` times its diagonal and then `noise` added to that diagonal.

    The trailing block of the factor belongs to the data given the constraints. Forming that covariance by
    subtraction instead loses its small eigenvalues.
    """

    def __init__(self, module: ModuleType, rows: Rows, hyper: Array, slack: Array, noise: Array) -> None:
        self.module, self.rows, self.hyper, self.noise = module, rows, hyper, noise
        self.side = (module.TERMS, rows.coefficients, rows.points)
        for _ in range(6):
            matrix = module.sum_covariance(self.side, self.side, hyper, lower=True, threads=False)
            self.prior, self.slack = matrix.diagonal().copy(), slack
            diagonal = self.prior * (1 + slack) + noise
            np.fill_diagonal(matrix, np.where(diagonal == 0, 1.0, diagonal))  # a row that says nothing
            upper, failed = lapack.dpotrf(matrix.T, lower=False, overwrite_a=True, clean=True)
            if not failed and np.isfinite(upper.diagonal()).all():
                self.lower = upper.T
                return
            slack = np.maximum(slack, 30 * slack.min())
        raise FitError(
            "the covariance of the equation could not be factorised: a coefficient may be infinite"
        )

    def whiten(self, columns: Array) -> Array:
        return solve_triangular(self.lower, columns, lower=True, check_finite=False)

    def unwhiten(self, columns: Array) -> Array:
        return solve_triangular(self.lower, columns, lower=True, trans="T", check_finite=False)

    @cached_property
    def whitened(self) -> Array:
        """The target, then the slopes."""
        return self.whiten(np.column_stack([self.rows.target, self.rows.slopes]))

    def surprise(self, first: int, step: Array) -> float:
        """Minus the log density of the rows from `first` on, given those before, up to a constant."""
        white = self.whitened[first:, 0] - self.whitened[first:, 1:] @ step
        return float(0.5 * white @ white + np.log(self.lower.diagonal()[first:]).sum())

    def surprise_slopes(self, first: int, step: Array, diagonals: Array) -> tuple[Array, Array]:
        """The gradient and the average information of `surprise`.

        They are by the logarithm of each hyperparameter, then by whatever adds each row of `diagonals`.
        """
        whitener = lapack.dtrtri(self.lower.T, lower=False)[0][:, first:]
        white = self.whitened[:, 0] - self.whitened[:, 1:] @ step
        from_data = whitener @ white[first:]
        from_constraints = self.unwhiten(np.r_[white[:first], np.zeros(len(white) - first)])
        weights = np.column_stack([from_data, from_constraints])
        inverse = blas.dsyrk(1.0, whitener).T  # lower triangle, zero above
        inverse_diagonal = inverse.diagonal()

        layers = self.module.sum_covariance(
            self.side, self.side, self.hyper, gradient=True, lower=True, threads=False
        )
        traces, products = [], []
        for layer, value in zip(layers, self.hyper, strict=True):
            np.fill_diagonal(layer, layer.diagonal() * (1 + self.slack))
            traces.append(value * (2 * np.vdot(inverse, layer) - inverse_diagonal @ layer.diagonal()))
            products.append(np.column_stack([blas.dsymv(value, layer.T, column) for column in weights.T]))
        traces += list(diagonals @ inverse_diagonal)
        products += [diagonal[:, None] * weights for diagonal in diagonals]

        spread, shift = (whitener.T @ np.array(products)[:, :, k].T for k in range(2))
        gradient = 0.5 * np.array(traces) - white[first:] @ (0.5 * spread + shift)
        # What a change of parameters can undo costs nothing.
        slopes = self.whitened[first:, 1:]
        slopes = slopes / np.maximum(np.linalg.norm(slopes, axis=0), 1e-300)
        shift -= slopes @ np.linalg.lstsq(slopes, shift, rcond=1e-6)[0]
        return gradient, 0.5 * spread.T @ spread + shift.T @ shift


class Level:
    """Each field constant at its prior mean."""

    def __init__(self, means: Array) -> None:
        self.means = means

    def values(self, terms: Array, points: Array) -> Array:
        return np.tile((self.means[terms[:, 0]] * ~terms[:, 1:].any(axis=1))[:, None], len(points))


class KernelField:
    """The field given every row, after a step in the parameters."""

    def __init__(self, factor: Factor, means: Array, step: Array) -> None:
        self.factor, self.means = factor, means
        self.white = factor.whitened[:, 0] - factor.whitened[:, 1:] @ step
        self.weights = factor.unwhiten(self.white)

    def values(self, terms: Array, points: Array) -> Array:
        """The (terms, points) mean of each derivative."""
        out = np.empty((len(terms), len(points)))
        for start in range(0, len(points), _CHUNK):
            for row, term in zip(out, terms, strict=True):
                cross = self._cross(term[None], np.ones(1), points[start : start + _CHUNK])
                row[start : start + _CHUNK] = cross @ self.weights
        return out + Level(self.means).values(terms, points)

    def doubt(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        """For a sum of derivatives: its variance at known parameters, and its (parameters, points) slopes."""
        factor = self.factor
        side = (terms, np.eye(len(terms)), np.zeros((len(terms), points.shape[1])))
        among_terms = factor.module.sum_covariance(side, side, factor.hyper, threads=False)
        variance = np.einsum("ai,ab,bi->i", coefficients, among_terms, coefficients)
        slopes = np.empty((factor.rows.slopes.shape[1], len(points)))
        for start in range(0, len(points), _CHUNK):
            part = slice(start, start + _CHUNK)
            white = factor.whiten(self._cross(terms, coefficients[:, part], points[part]).T)
            # Below this floor the difference is rounding error.
            variance[part] = np.maximum(variance[part] - (white**2).sum(axis=0), 1e-15 * variance[part])
            slopes[:, part] = -factor.whitened[:, 1:].T @ white
        return variance, slopes

    def _cross(self, terms: Array, coefficients: Array, points: Array) -> Array:
        factor = self.factor
        side = (terms, coefficients, points)
        return factor.module.sum_covariance(side, factor.side, factor.hyper, threads=False)
