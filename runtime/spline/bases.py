"""Piecewise polynomials along one coordinate."""

import math
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import legendre, polynomial
from numpy.typing import NDArray

from pdekern.runtime.compiled import arithmetic, index
from pdekern.runtime.measurements import Array
from pdekern.runtime.points import piece_of

_BLOCK = 64  # points that are worked on side by side

Indices = NDArray[np.intp]
Stencil = tuple[Array, Array]  # for each point, the indices of some coefficients and their weights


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
            self.knots = np.repeat(np.r_[breaks[-3:-1] - period, breaks, breaks[1:3] + period], density)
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

    @cached_property
    def gauss(self) -> Array:
        return (self.breaks[:-1, None] + np.diff(self.breaks)[:, None] * gauss_points(self.density)).ravel()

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

    def rank(self, x: Array) -> Array:
        """A key that sorts neighbours together, across the seam of a periodic coordinate too."""
        place = np.interp(x, self.breaks, np.arange(len(self.breaks)))
        return np.minimum(place, len(self.breaks) - 1 - place + 1e-6) if self.periodic else place


@cache
def gauss_points(count: int) -> Array:
    return (legendre.leggauss(count)[0] + 1) / 2


@cache
def radau_points(stages: int) -> Array:
    """Zero, then the stages of the Radau IIA step on [0, 1], which damps stiff modes and ends at 1."""
    roots = np.sort(legendre.legroots([0] * (stages - 1) + [-1, 1]).real)
    return np.r_[0.0, (roots[:-1] + 1) / 2, 1.0]


@cache
def lagrange(stages: int, first: int, order: int) -> Array:
    """A derivative of the polynomials through the Radau points from `first` on, as (powers, points)."""
    nodes = radau_points(stages)[first:]
    inverse = np.linalg.inv(polynomial.polyvander(nodes, len(nodes) - 1))
    return np.ascontiguousarray(polynomial.polyder(inverse, order))


@cache
def radau_rates(stages: int) -> Array:
    """The (stages, 1 + stages) weights that give the derivative at each stage."""
    return np.ascontiguousarray(polynomial.polyval(radau_points(stages)[1:], lagrange(stages, 0, 1)).T)


def in_steps(breaks: Array, stages: int, first: int, times: Array, order: int) -> Stencil:
    """The nodes of each time's step, from its node `first` on, and their weights in a derivative there."""
    shape = len(times), stages + 1 - first
    nodes, weights = np.empty(shape, np.int32), np.empty(shape)
    times = np.array(times, float)
    steps = piece_of(breaks[1:-1], times, closed=False)
    _horner(breaks, lagrange(stages, first, order), first, steps, times, int(order), nodes, weights)
    return nodes, weights


def product(outer: Stencil, inner: Stencil, size: int) -> Stencil:
    """Over two coordinates at once, where the inner one has so many coefficients."""
    shape = len(outer[0]), outer[0].shape[1] * inner[0].shape[1]
    indices, weights = np.empty(shape, np.int32), np.empty(shape)
    _pairs(*outer, *inner, size, indices, weights)
    return indices, weights


@arithmetic
def _de_boor(
    knots: Array, size: int, first: Array, x: Array, order: int, indices: Array, values: Array
) -> None:
    """`first` is the first spline that is not zero at each point."""
    degree = values.shape[1] - 1
    gaps, splines = np.empty((2 * degree, _BLOCK)), np.empty((degree + 2, _BLOCK))
    for start in range(0, len(x), _BLOCK):
        width, spare = min(_BLOCK, len(x) - start), degree + 1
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


@arithmetic
def _horner(
    breaks: Array,
    powers: Array,
    first: int,
    steps: Array,
    times: Array,
    order: int,
    nodes: Array,
    weights: Array,
) -> None:
    stages, local = first + nodes.shape[1] - 1, np.empty((3, _BLOCK))  # the place, its scale and a sum
    for start in range(0, len(times), _BLOCK):
        width = min(_BLOCK, len(times) - start)
        for p in range(width):
            step = index(steps[start + p])
            pace = 1.0 / (breaks[step + index(1)] - breaks[step])
            local[0, p], local[1, p] = (times[start + p] - breaks[step]) * pace, 1.0
            for _ in range(order):
                local[1, p] *= pace
        for k in range(nodes.shape[1]):
            for p in range(width):
                local[2, p] = 0.0
            for power in range(len(powers) - 1, -1, -1):
                coefficient = powers[power, k]
                for p in range(width):
                    local[2, p] = local[2, p] * local[0, p] + coefficient
            for p in range(width):
                row = index(start + p)
                nodes[row, k], weights[row, k] = stages * steps[row] + first + k, local[2, p] * local[1, p]


@arithmetic
def contract(
    nodes: Array, by_nodes: Array, columns: Array, by_columns: Array, field: Array, out: Array
) -> None:
    """Apply the product of two stencils, without forming it, to (nodes, columns, several) fields."""
    count = out.shape[1]
    for p in range(len(out)):
        if count < 8:
            for c in range(count):
                total = 0.0
                for a in range(nodes.shape[1]):
                    node, along = index(nodes[p, a]), 0.0
                    for b in range(columns.shape[1]):
                        along += by_columns[p, b] * field[node, index(columns[p, b]), c]
                    total += by_nodes[p, a] * along
                out[p, c] = total
            continue
        for c in range(count):
            out[p, c] = 0.0
        for a in range(nodes.shape[1]):
            for b in range(columns.shape[1]):
                node, column, weight = (
                    index(nodes[p, a]),
                    index(columns[p, b]),
                    by_nodes[p, a] * by_columns[p, b],
                )
                for c in range(count):
                    out[p, c] += weight * field[node, column, c]


@arithmetic
def _pairs(
    outer: Array, by_outer: Array, inner: Array, by_inner: Array, size: int, indices: Array, weights: Array
) -> None:
    width = inner.shape[1]
    for p in range(len(outer)):
        for a in range(outer.shape[1]):
            for b in range(width):
                indices[p, index(a * width + b)] = outer[p, a] * size + inner[p, b]
                weights[p, index(a * width + b)] = by_outer[p, a] * by_inner[p, b]
