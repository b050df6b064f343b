"""Bounded least-squares steps that do not depend on the units of the unknowns."""

import math

import numpy as np
from scipy.linalg import lapack

from pdekern.runtime.numerics.arrays import Array

_BLOCK = 32  # columns, from which the recursive QR is the quicker


def bounded_step(
    jacobian: Array,
    residual: Array,
    lower: Array,
    upper: Array,
    damping: float = 1e-6,
    resolution: Array | float = 0.0,
) -> Array:
    """The step in [lower, upper] that minimises |residual + jacobian @ step|.

    Each unknown's step is also penalised, by `damping` times its column's size plus `resolution`,
    which keeps the step out of directions that change nothing.
    """
    norms = np.sqrt(np.einsum("ik,ik->k", jacobian, jacobian))
    free = (norms > 0) & (lower < upper)
    if (count := np.count_nonzero(free)) < len(free) or not count:
        step = np.zeros(len(free))
        if count:
            own = np.broadcast_to(resolution, len(free))[free]
            step[free] = bounded_step(jacobian[:, free], residual, lower[free], upper[free], damping, own)
        return np.minimum(np.maximum(step, lower), upper)
    rows, size = len(residual), math.sqrt(residual @ residual) or 1.0
    matrix, target, scale = np.zeros((rows + count, count), order="F"), np.zeros(rows + count), norms / size
    np.divide(jacobian, norms, out=matrix[:rows])
    np.divide(residual, -size, out=target[:rows])
    matrix[rows:].flat[:: count + 1] = damping + resolution / norms
    step = _within(matrix, target, lower * scale, upper * scale) / scale
    return np.minimum(np.maximum(step, lower), upper)


def _solved(matrix: Array, target: Array) -> Array:
    """Least squares by QR, which the penalty's rows allow."""
    return lapack.dgels(matrix, target)[1][: matrix.shape[1]] if matrix.size else np.zeros(0)


def _within(matrix: Array, target: Array, lower: Array, upper: Array) -> Array:
    """Least squares in a box, by an active set. SciPy's is slower to import than a small fit is to run."""
    best = _solved(matrix, target)
    here = np.minimum(np.maximum(best, lower), upper)
    held = here != best
    for _ in range(10 * len(here) if np.count_nonzero(held) else 0):
        move = np.zeros(len(here))
        move[~held] = _solved(matrix[:, ~held], target - matrix @ here)
        ends = np.where(move > 0, upper, lower)
        lengths = np.divide(ends - here, move, out=np.full(len(here), np.inf), where=move != 0)
        first = lengths.argmin()
        here += min(lengths[first], 1.0) * move
        if lengths[first] < 1:
            here[first], held[first] = ends[first], True
            continue
        inward = (target - matrix @ here) @ matrix * np.where(here < upper, 1, -1) * held
        if not inward.max() > 1e-14:
            break
        held[inward.argmax()] = False
    return here


def compressed(rows: Array) -> Array:
    """The fewest rows that have the same sum of squares for every combination of the columns."""
    if not rows.size:
        return np.zeros((0, rows.shape[1]))
    packed = (lapack.dgeqrf(rows) if min(rows.shape) < _BLOCK else lapack.dgeqrt(_BLOCK, rows))[0]
    upper = packed[: rows.shape[1]]
    return np.where(np.arange(len(upper))[:, None] > np.arange(upper.shape[1]), 0.0, upper)
