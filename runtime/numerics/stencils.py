"""Polynomials over a time step, and products of stencils."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.polynomial import legendre, polynomial

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic, index
from pdekern.runtime.numerics.points import piece_of
from pdekern.runtime.numerics.splines import BLOCK, Stencil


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


def along_each(matrices: Sequence[Array], columns: Array) -> Array:
    """The Kronecker product of the matrices times these columns, without forming it."""
    done, count = 1, columns.shape[1]
    for matrix in matrices:
        columns, done = matrix @ columns.reshape(done, matrix.shape[1], -1), done * len(matrix)
    return columns.reshape(done, count)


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
    stages, local = first + nodes.shape[1] - 1, np.empty((3, BLOCK))  # the place, its scale and a sum
    for start in range(0, len(times), BLOCK):
        width = min(BLOCK, len(times) - start)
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
