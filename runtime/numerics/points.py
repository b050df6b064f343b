"""Point sets that fill a box or one of its faces."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic, index

# Generators of additive recurrences with even coverage at every length: powers of the root of x^(d+1) = x +
# 1.
_ROOTS = (1.618033988749895, 1.324717957244746, 1.2207440846057596, 1.1673039782614187)


def spread_points(corners: Array, count: int, skip: int = 0, crowding: float = 0.0) -> Array:
    """Points in the box with these two corners, any of whose sides may have no width.

    The sequence is fixed, so `skip` gives fresh points. `crowding`, from 0 to 1, draws them towards the
    edges as Chebyshev points are, where a smooth interpolant errs most.
    """
    free = corners[1] > corners[0]
    if not any(flags := tuple(free.tolist())):
        return corners[:1].copy()
    return corners[0] + _unit_points(flags, count, skip, crowding) * np.where(
        free, corners[1] - corners[0], 0.0
    )


@lru_cache(64)
def _unit_points(free: tuple[bool, ...], count: int, skip: int, crowding: float) -> Array:
    """Zero along the coordinates that are not free."""
    axes, points = sum(free), np.zeros((count, len(free)))
    unit = (
        0.5 + np.arange(skip + 1, skip + count + 1)[:, None] * _ROOTS[axes - 1] ** -np.arange(1.0, axes + 1)
    ) % 1
    points[:, list(free)] = unit + crowding * (np.sin(unit * np.pi / 2) ** 2 - unit)
    return points


def evenly(ends: Array, count: int) -> Array:
    return np.linspace(ends[0], ends[1], count)


def grid_of(axes: Sequence[Array]) -> Array:
    """Every combination, as rows, with the last axis running fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def span_of(points: Array) -> Array:
    """The (2, coordinates) corners of the box that holds the points."""
    # A column at a time, since NumPy is slow to reduce the long axis of a narrow array.
    return np.array([[column.min() for column in points.T], [column.max() for column in points.T]])


def ranks(column: Array, distinct: Array, bins: int) -> Array:
    """Which of so many bins, each with as many of the `distinct` sorted values, each value is in."""
    return piece_of(distinct[np.arange(1, bins) * len(distinct) // bins], column, closed=True)


def piece_of(cuts: Array, values: Array, closed: bool) -> Array:
    """How many of the sorted cuts lie below each value or, if `closed`, at it too.

    On values in no order this is several times as fast as `np.searchsorted`.
    """
    found = np.zeros(len(values), np.intp)
    _bisect(cuts, np.ascontiguousarray(values, float), closed, found)
    return found


@arithmetic
def _bisect(cuts: Array, values: Array, closed: bool, found: Array) -> None:
    """Many values take each step together, which leaves the processor no branch to guess."""
    for start in range(0, len(values), 1024):
        count = len(cuts) + 1
        while count > 1:
            half = count >> 1
            for k in range(index(start), index(min(start + 1024, len(values)))):
                cut = cuts[index(found[k] + half - 1)]
                found[k] += half * ((cut < values[k]) | (closed & (cut == values[k])))
            count -= half


def renumbered(keys: Array) -> Array:
    """Small whole numbers, with the gaps between them closed."""
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]


def thinned(total: int, most: int) -> NDArray[np.intp]:
    """Indices of at most `most` of `total` rows, spread evenly and out of step with any grid."""
    if total <= most:
        return np.arange(total)
    return np.sort(np.argsort(np.arange(total) / _ROOTS[0] % 1)[:most])
