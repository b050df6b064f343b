"""B-splines along one coordinate."""

import math
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic, index
from pdekern.runtime.numerics.points import piece_of

BLOCK = 64  # points that are worked on side by side

Stencil = tuple[Array, Array]  # (points, width) indices of some coefficients, and their weights


class Splines:
    """B-splines with `density` coefficients an element, and as many continuous derivatives, less one, as
    the equation's order. An equation at the Gauss points and `order` end conditions then fix them."""

    def __init__(self, breaks: Array, order: int, density: int, periodic: bool, kinks: list[float]) -> None:
        """At each of `kinks`, which are breaks, the highest continuous derivative may jump."""
        self.breaks, self.periodic, self.density = breaks, periodic, density
        self.degree = density + order - 1
        self.size = density * (len(breaks) - 1) + order * (not periodic) + len(kinks)
        if periodic:
            period = breaks[-1] - breaks[0]
            pad = max(2, -(-self.degree // density))
            padded = np.r_[breaks[-1 - pad : -1] - period, breaks, breaks[1 : 1 + pad] + period]
            self.knots = np.repeat(padded, density)
        else:
            self.knots = np.sort(
                np.concatenate([[breaks[0]] * order, breaks.repeat(density), [breaks[-1]] * order, kinks])
            )

    def at(self, x: Array, order: int) -> Stencil:
        """For each point, the (points, degree + 1) indices of its splines and a derivative of each."""
        indices, values = np.empty((len(x), self.degree + 1), np.int32), np.empty((len(x), self.degree + 1))
        end = math.nextafter(self.breaks[-1], -math.inf) if self.periodic else self.breaks[-1]
        x = np.minimum(np.maximum(x, self.breaks[0]), end)
        first = piece_of(self.knots[self.degree + 1 : -self.degree - 1], x, closed=True)
        _de_boor(self.knots, self.size, first, x, int(order), indices, values)
        return indices, values

    def matrix(self, x: Array, order: int = 0) -> sparse.csr_array:
        """The (points, size) matrix that takes coefficients to a derivative at the points."""
        return matrix_of(self.at(x, order), self.size)

    @cached_property
    def gauss(self) -> Array:
        return (self.breaks[:-1, None] + np.diff(self.breaks)[:, None] * _gauss_points(self.density)).ravel()

    @cached_property
    def greville(self) -> Array:
        """One site for each spline, near its peak: values there fix the coefficients."""
        if self.degree < self.density:
            return np.roll(self.gauss, 2 * self.density * self.periodic)
        windows = self.knots[1 + np.arange(self.size)[:, None] + np.arange(self.degree)]
        sites = windows[:, 0] + (windows - windows[:, :1]).sum(axis=1) / self.degree
        if not self.periodic:
            return sites
        return np.where(sites < self.breaks[0], sites + self.breaks[-1] - self.breaks[0], sites)

    @cached_property
    def interpolation(self) -> Array:
        """The matrix from values at the `greville` sites to coefficients."""
        return np.linalg.inv(self.matrix(self.greville).toarray())

    def rank(self, x: Array) -> Array:
        """A key that sorts neighbours together, across the seam of a periodic coordinate too."""
        place = np.interp(x, self.breaks, np.arange(len(self.breaks)))
        return np.minimum(place, len(self.breaks) - 1 - place + 1e-6) if self.periodic else place


@cache
def _gauss_points(count: int) -> Array:
    return (legendre.leggauss(count)[0] + 1) / 2


def matrix_of(stencil: Stencil, columns: int) -> sparse.csr_array:
    indices, weights = stencil
    starts = (
        np.arange(len(indices) + 1, dtype=np.int32 if indices.size < 2**31 else np.int64) * indices.shape[1]
    )
    return sparse.csr_array((weights.ravel(), indices.ravel(), starts), shape=(len(indices), columns))


@arithmetic
def _de_boor(
    knots: Array, size: int, first: Array, x: Array, order: int, indices: Array, values: Array
) -> None:
    """`first` is the first spline that is not zero at each point."""
    degree = values.shape[1] - 1
    gaps, splines = np.empty((2 * degree, BLOCK)), np.empty((degree + 2, BLOCK))
    for start in range(0, len(x), BLOCK):
        width, spare = min(BLOCK, len(x) - start), degree + 1
        for p in range(width):
            for k in range(2 * degree):
                gaps[k, p] = knots[index(first[start + p] + 1 + k)] - x[start + p]
            splines[0, p] = 1.0 if order <= degree else 0.0
        for level in range(1, degree + 1):
            differentiated = level + order > degree
            for p in range(width):
                splines[level, p] = 0.0
            for k in range(level):
                for p in range(width):
                    left, right = gaps[index(degree + k - level), p], gaps[index(degree + k), p]
                    share = splines[k, p] / (right - left)
                    splines[spare, p] = splines[level, p] + (-level if differentiated else right) * share
                    splines[level, p] = (level if differentiated else -left) * share
                for p in range(width):
                    splines[k, p] = splines[spare, p]
        for p in range(width):
            for k in range(degree + 1):
                number = first[start + p] + k
                while number >= size:  # round a periodic coordinate
                    number -= size
                indices[index(start + p), k], values[index(start + p), k] = number, splines[k, p]
