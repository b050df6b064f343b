"""The banded matrix of one time step: assembly, factorisation and solves."""

import numpy as np
from scipy.linalg import lapack

from pdekern.runtime.compiled import cached_njit
from pdekern.runtime.measurements import Array
from pdekern.runtime.spline.bases import Indices

_WIDE = 6  # right sides from which it pays to sweep them together

_compiled = cached_njit(fastmath={"contract"}, error_model="numpy", nogil=True)


class Band:
    """Rows are (site, stage) and columns (coefficient, stage).

    Rows are scaled to one size before pivoting.
    """

    def __init__(
        self,
        columns: Indices,
        weights: Array,
        timed: np.ndarray,
        slopes: Array,
        rates: Array,
        widths: tuple[int, int],
    ) -> None:
        self.below, self.above = widths
        size = slopes.shape[1] * slopes.shape[2]
        band, self.scale = np.zeros((size, 2 * self.below + self.above + 1)), np.empty((size, 1))
        _assemble(
            columns,
            weights,
            timed,
            np.ascontiguousarray(slopes),
            rates,
            self.below + self.above,
            band,
            self.scale,
        )
        self.factor, self.pivots, singular = lapack.dgbtrf(band.T, self.below, self.above, overwrite_ab=True)
        if singular:
            raise np.linalg.LinAlgError("singular")

    def solve(self, right: Array) -> Array:
        right = right * self.scale
        if right.shape[1] < _WIDE:
            return lapack.dgbtrs(self.factor, self.below, self.above, right, self.pivots)[0]
        right = np.ascontiguousarray(right)
        _sweep(self.factor.T, self.pivots, self.below, self.above, right)
        return right

    def solve_transposed(self, right: Array) -> Array:
        return lapack.dgbtrs(self.factor, self.below, self.above, right, self.pivots, trans=1)[0] * self.scale


@_compiled
def _assemble(
    columns: Indices,
    weights: Array,
    timed: np.ndarray,
    slopes: Array,
    rates: Array,
    middle: int,
    band: Array,
    scale: Array,
) -> None:
    """`slopes` is (terms, stages, sites), and `rates` differentiates in time among the stages."""
    terms, stages, sites = slopes.shape
    for site in range(sites):
        for stage in range(stages):
            row, size = site * stages + stage, 1e-300
            for term in range(terms):
                slope = slopes[term, stage, site] * (rates[stage, stage] if timed[term] else 1.0)
                for k in range(weights.shape[2]):
                    size += abs(slope * weights[term, site, k])
            scale[row, 0] = 1.0 / size
            for term in range(terms):
                slope = slopes[term, stage, site] / size
                for k in range(weights.shape[2] if slope != 0.0 else 0):
                    entry, first = slope * weights[term, site, k], columns[term, site, k] * stages
                    if entry == 0.0:
                        continue
                    if timed[term]:
                        for other in range(stages):
                            band[first + other, middle + row - first - other] += entry * rates[stage, other]
                    else:
                        band[first + stage, middle + row - first - stage] += entry


@_compiled
def _sweep(factor: Array, pivots: np.ndarray, below: int, above: int, right: Array) -> None:
    """LAPACK's banded solve, but vectorised across the right sides."""
    size, count = right.shape
    middle, current = below + above, np.empty(count)
    for j in range(size):
        pivot = pivots[j]
        for k in range(count):
            current[k] = right[pivot, k]
        for k in range(count):
            right[pivot, k] = right[j, k]
        for k in range(count):
            right[j, k] = current[k]
        for i in range(j + 1, min(j + below + 1, size)):
            multiplier = factor[j, middle + i - j]
            if multiplier != 0.0:
                for k in range(count):
                    right[i, k] -= multiplier * current[k]
    for j in range(size - 1, -1, -1):
        inverse = 1.0 / factor[j, middle]
        for k in range(count):
            current[k] = right[j, k] * inverse
        for k in range(count):
            right[j, k] = current[k]
        for i in range(max(0, j - middle), j):
            multiplier = factor[j, middle + i - j]
            if multiplier != 0.0:
                for k in range(count):
                    right[i, k] -= multiplier * current[k]
