"""A Gaussian process conditioned on linear rows, by one dense Cholesky factor with the constraints first."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, lapack

from pdekern.runtime.gp.covariance import Covariance, Expansion, panels
from pdekern.runtime.gp.fields import Level, Sites
from pdekern.runtime.numerics import matrices
from pdekern.runtime.numerics.arrays import Array, slices
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Side, Spec

_CHUNK = 512  # points predicted at once
_PANEL = 96  # rows of a covariance that are made at once, which then stay in the processor's cache
_PROBES = 16  # which give a sum of k leverages to within 0.35 sqrt(k)
# Hutchinson's estimate of a gradient's traces, from k probes, moves a hyperparameter by 1/sqrt(k) of its sd.
_EXACT_TRACES, _TRACE_PROBES = 512, 48  # rows up to which none is used, and k
_DATA_NUGGET = 1e-12  # keeps exact readings factorisable
# A weak normal prior on the log of each noise sd, over its series' spread. Centring it low gives exact data
# their due: every tiny noise fits them equally well.
_NOISE_CENTRE, _NOISE_WIDTH = np.log(1e-4), 3.5


@dataclass(frozen=True)
class Rows:
    """At each point: coefficients . (terms - their prior means) + jacobian @ step = target."""

    points: Array
    coefficients: Array  # (terms, rows)
    target: Array
    jacobian: Array  # (rows, unknowns)
    constraints: int  # how many rows, at the top, are equations and conditions; the others are data
    periods: Array | None = None  # of the coordinates, with zero for none


class Factor:
    """The rows' covariance, with `nugget` times its diagonal and then `noise` added to that diagonal.

    The trailing block of the factor belongs to the data given the constraints. Forming that covariance by
    subtraction instead loses its small eigenvalues. `correlated` is the rest of the data's noise covariance.
    Only the lower triangle of `lower` is ever written.
    """

    def __init__(
        self,
        spec: Spec,
        rows: Rows,
        hyper: Array,
        nugget: Array,
        noise: Array,
        correlated: Array | None = None,
    ) -> None:
        self.spec, self.rows, self.hyper, self.noise, self.correlated = spec, rows, hyper, noise, correlated
        self.covariance = Covariance(spec, hyper, rows.periods)
        self.side, count = self.part(slice(None)), len(rows.target)
        self.lower = matrix = matrices.empty(count, count)
        for _ in range(6):
            for part in panels(count, _PANEL):
                rest = slice(part.start, count)
                matrix.T[part, rest] = self.covariance(self.part(part), self.part(rest))
            self.prior, self.nugget = matrix.diagonal().copy(), nugget
            if correlated is not None:
                matrix[rows.constraints :, rows.constraints :] += correlated
            diagonal = self.prior * (1 + nugget) + noise
            np.fill_diagonal(matrix, np.where(diagonal == 0, 1.0, diagonal))  # a row that says nothing
            if matrices.factorise(matrix):
                return
            nugget = np.maximum(nugget, 30 * nugget.min())
        raise np.linalg.LinAlgError("the covariance is not positive definite")

    def part(self, rows: slice) -> Side:
        return self.spec.terms, self.rows.coefficients[:, rows], self.rows.points[rows]

    def whiten(self, columns: Array, transposed: bool = False) -> Array:
        if not columns.size:
            return np.empty(columns.shape)
        return lapack.dtrtrs(self.lower, columns, lower=True, trans=transposed)[0]

    def precision_root(self, first: int) -> Array:
        """R, whose R @ R.T is the inverse covariance less that of the `first` rows alone.

        For a large factor that holds only on average over R's few columns, which come from random signs.
        """
        count = len(self.lower)
        if count <= _EXACT_TRACES or count - first <= _TRACE_PROBES:
            return matrices.last_rows_of_inverse(self.lower, first).T
        signs = np.zeros((count, _TRACE_PROBES), order="F")
        signs[first:] = 2 * np.random.default_rng(0).integers(2, size=signs[first:].shape) - 1
        return self.whiten(signs / np.sqrt(_TRACE_PROBES), transposed=True)

    @cached_property
    def whitened(self) -> Array:
        """The Jacobian, then minus the target."""
        return self.whiten(np.column_stack([self.rows.jacobian, -self.rows.target]))


class KernelField:
    """The field given every row, after a step in the unknowns.

    `floating` is a variance for each field's level, where the rows leave that free.
    """

    def __init__(self, factor: Factor, means: Array, step: Array, floating: Array | None = None) -> None:
        self.factor, self.means, self.floating = factor, means, floating
        self.white = -factor.whitened @ np.append(step, 1.0)
        self.weights = factor.whiten(self.white, transposed=True)

    @cached_property
    def mean(self) -> Expansion:
        """It does not keep the factor alive."""
        rows = self.factor.rows
        return Expansion(self.factor.covariance, self.means, rows.coefficients * self.weights, rows.points)

    def values(self, terms: Array, points: Array) -> Array:
        return self.mean.values(terms, points)

    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        factor = self.factor
        side = (terms, np.eye(len(terms)), np.zeros((len(terms), points.shape[1])))
        among_terms = factor.covariance(side, side)
        if self.floating is not None:
            among_terms += np.diag(Level(self.floating).values(terms, side[2][:1])[:, 0])
        variance = np.einsum("ai,ab,bi->i", coefficients, among_terms, coefficients)
        jacobian = np.empty((factor.rows.jacobian.shape[1], len(points)))
        for part in panels(len(points), _CHUNK):
            white = factor.whiten(
                factor.covariance((terms, coefficients[:, part], points[part]), factor.side).T
            )
            # Below this floor the difference is rounding error.
            variance[part] = np.maximum(variance[part] - (white**2).sum(axis=0), 1e-15 * variance[part])
            jacobian[:, part] = -factor.whitened[:, :-1].T @ white
        return variance, jacobian

    def covariance(self, first: Side, second: Side) -> Array:
        """Of two sets of sums of derivatives, at known unknowns."""
        factor = self.factor
        white = [factor.whiten(factor.covariance(side, factor.side).T) for side in (first, second)]
        return factor.covariance(first, second) - white[0].T @ white[1]


def kernel_hyperprior(problem: Problem) -> Hyperprior:
    """For each field: its variance over its spread squared, then its lengths."""
    lengths = [(2e-3 * width, 100 * width, 0.5 * width, 1.5, 0.5) for width in problem.widths]
    return Hyperprior.of([(1e-4, 1e8, 1.0, 6.0, 2.0), *lengths] * len(problem.spec.fields))


class DenseMarginal:
    """The marginal likelihood of a problem's readings, which are the last of the rows.

    `noise` has an sd for each series. `hyper` holds logarithms: those of `kernel_hyperprior` and, if there
    are constraints, the nuggets of the first `equations` rows and of the conditions.
    """

    def __init__(self, problem: Problem, rows: Rows, equations: int, noise: Array, hyper: Array) -> None:
        self.problem, self.noise, self.hyper, self._equations = problem, noise, hyper, equations
        first, total = rows.constraints, len(rows.target)
        self.kernel = hyper[: len(hyper) - 2 * bool(first)].reshape(len(problem.scales), -1)
        values = np.exp(self.kernel)
        values[:, 0] *= problem.scales[:, 1] ** 2
        nugget = np.full(total, _DATA_NUGGET)
        if first:
            nugget[:equations], nugget[equations:first] = np.exp(hyper[-2:])
        variances = [sd**2 / one.counts for sd, one in zip(noise, problem.observed, strict=True)]
        self._variances, correlated = np.concatenate(variances), None
        if any(one.correlation for one in problem.observed):
            blocks = [
                one.correlation.times(np.eye(len(v))) * np.sqrt(np.outer(v, v))
                if one.correlation
                else np.diag(v)
                for one, v in zip(problem.observed, variances, strict=True)
            ]
            correlated = block_diag(*blocks) - np.diag(self._variances)
        diagonal = np.append(np.zeros(first), self._variances)
        self.factor = factor = Factor(problem.spec, rows, values.ravel(), nugget, diagonal, correlated)
        self.jacobian, self.residual = factor.whitened[first:, :-1], factor.whitened[first:, -1]
        counts = np.concatenate([one.counts for one in problem.observed])
        self.log_det = float(np.log(factor.lower.diagonal()[first:]).sum() + 0.5 * np.log(counts).sum())
        self._away = (np.log(noise / [one.spread for one in problem.observed]) - _NOISE_CENTRE) / _NOISE_WIDTH

    def penalty(self, step: Array) -> float:
        """Conditions count with the data when the hyperparameters are chosen, so that the lengths must suit
        them. Otherwise the lengths would be free to bend the solution towards the noise.
        """
        own = slice(self._equations, self.factor.rows.constraints)
        white = self.factor.whitened[own] @ np.append(step, 1.0)
        return float(
            0.5 * (white @ white + self._away @ self._away) + np.log(self.factor.lower.diagonal()[own]).sum()
        )

    def derivatives(self, directions: Array) -> tuple[Array, Array, Array]:
        factor, first, data = self.factor, self._equations, self.factor.rows.constraints
        white = factor.whitened @ directions
        judged = white.copy()
        judged[:first], judged[:data, 1:] = 0.0, 0.0
        # The weights of the rows that are judged, and of those that they are conditioned on.
        own, given = (factor.whiten(each, transposed=True) for each in (judged, white - judged))
        weights, gradient, products = np.column_stack([own[:, 0], given[:, 0]]), [], []
        # Half the inner product of `excess` with a change of the covariance is the change of the objective.
        root, halves = factor.precision_root(first), 0.5 * own + given
        left, right = np.hstack([root, own, halves]), np.hstack([root, -halves, -own])
        diagonal = np.einsum("ij,ij->i", left, right)

        def excess(rows: slice, columns: slice) -> Array:
            return left[rows] @ right[columns].T

        def include(part: slice, change: Array, rest: Array | None = None) -> None:
            gradient.append(0.5 * diagonal[part] @ change)
            products.append(np.zeros_like(weights))
            products[-1][part] = change[:, None] * weights[part]
            if rest is not None:
                gradient[-1] += 0.5 * np.vdot(excess(part, part), rest)
                products[-1][part] += rest @ weights[part]

        for series in slices([len(one.points) for one in self.problem.observed]):
            rest = None if factor.correlated is None else 2 * factor.correlated[series, series]
            include(slice(data + series.start, data + series.stop), 2 * self._variances[series], rest)
        squares = np.array([0.5 * own[:, 0] @ product[:, 0] for product in products])
        slopes, changes = np.zeros(len(factor.hyper)), np.zeros((len(factor.hyper), *weights.shape))
        for part in panels(len(weights), _PANEL):  # of the lower triangle
            before, inside = slice(0, part.stop), np.arange(part.stop - part.start)
            layers = factor.covariance(factor.part(part), factor.part(before), gradient=True)
            layers[:, inside, part.start + inside] *= 1 + factor.nugget[part]
            layers[:, :, part] *= 0.5  # so that it can count twice, as the rest does
            slopes += layers.reshape(len(layers), -1) @ excess(part, before).ravel()
            changes[:, part] += layers @ weights[before]
            changes[:, before] += (weights[part].T @ layers).transpose(0, 2, 1)
        gradient += list(factor.hyper * slopes)
        products += list(factor.hyper[:, None, None] * changes)
        for part in slices([first, data - first]) if data else ():
            include(part, (factor.nugget * factor.prior)[part])
        total = np.array(gradient)
        total[: len(squares)] += self._away / _NOISE_WIDTH
        # A change moves the covariance of the judged rows, and their mean, which counts twice as much.
        spread, shift = np.hsplit(
            factor.whiten(np.transpose(products, (1, 2, 0)).reshape(len(weights), -1))[first:], 2
        )
        vectors = np.vstack([np.sqrt(2) * shift[data - first :], np.sqrt(2) * shift[: data - first], spread])
        return total, vectors, squares

    def at_sites(self, step: Array) -> Sites:
        columns = self.left_over(self.factor.whitened[self.factor.rows.constraints :])
        return Sites(-columns @ np.append(step, 1.0), columns[:, :-1], self.root(1e-6))

    def left_over(self, white: Array) -> Array:
        """What the field does not follow of some changes in the readings, from their whitened columns."""
        factor, first = self.factor, self.factor.rows.constraints
        weights = factor.whiten(np.vstack([np.zeros((first, white.shape[1])), white]), True)[first:]
        return self._variances[:, None] * weights + (
            0.0 if factor.correlated is None else factor.correlated @ weights
        )

    def leverages(self) -> Array:
        """At each site, an unbiased but rough estimate, from random signs."""
        first, sd = self.factor.rows.constraints, np.sqrt(self._variances)[:, None]
        signs = np.random.default_rng(len(sd)).choice([-1.0, 1.0], (len(sd), _PROBES))
        white = self.factor.whiten(np.vstack([np.zeros((first, _PROBES)), sd * signs]))[first:]
        return 1 - np.mean(signs * self.left_over(white) / sd, axis=1)

    def root(self, tolerance: float) -> Array:
        """Of the fitted values' covariance. It leaves out this share of the noise's variance at most."""
        factor, first, sd = self.factor, self.factor.rows.constraints, np.sqrt(self._variances)
        inverse = matrices.last_rows_of_inverse(factor.lower[first:, first:], 0)
        if factor.correlated is None:
            inverse *= sd
            fitted = np.negative(matrices.gram(inverse), out=inverse)
            fitted[np.diag_indices(len(sd))] += 1
        else:
            noise = (np.diag(self._variances) + factor.correlated) / sd
            white = inverse @ noise
            fitted = np.asfortranarray(noise / sd[:, None] - white.T @ white)
        return sd[:, None] * matrices.low_rank_root(fitted, tolerance)
