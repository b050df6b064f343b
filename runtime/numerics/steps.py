"""Bounded least-squares steps that do not depend on the units of the unknowns."""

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
    step = np.zeros(len(norms))
    if free.any():
        size = np.sqrt(residual @ residual) or 1.0
        penalty = (damping * norms + resolution)[free] / norms[free]
        matrix = np.concatenate([jacobian[:, free] / norms[free], np.diag(penalty)])
        target = np.concatenate([-residual / size, 0 * penalty])
        scale = norms[free] / size
        step[free] = _within(matrix, target, lower[free] * scale, upper[free] * scale) / scale
    return np.minimum(np.maximum(step, lower), upper)


def _solved(matrix: Array, target: Array) -> Array:
    """Least squares by QR, which the penalty's rows allow."""
    return lapack.dgels(matrix, target)[1][: matrix.shape[1]] if matrix.size else np.zeros(0)


def _within(matrix: Array, target: Array, lower: Array, upper: Array) -> Array:
    """Least squares in a box, by an active set. SciPy's is slower to import than a small fit is to run."""
    best = _solved(matrix, target)
    here = np.minimum(np.maximum(best, lower), upper)
    held = here != best
    for _ in range(10 * len(here) if held.any() else 0):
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
    if min(rows.shape) < _BLOCK:
        return np.asarray(np.linalg.qr(rows, mode="r"))
    return np.triu(lapack.dgeqrt(_BLOCK, rows)[0][: rows.shape[1]])
