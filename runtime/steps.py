"""Bounded least-squares steps that do not depend on the units of the unknowns."""

import numpy as np

from pdekern.runtime.measurements import Array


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
    norms = np.linalg.norm(jacobian, axis=0)
    free = (norms > 0) & (lower < upper)
    step = np.zeros(len(norms))
    if free.any():
        size = np.linalg.norm(residual) or 1.0
        penalty = (damping * norms + resolution)[free] / norms[free]
        matrix = np.vstack([jacobian[:, free] / norms[free], np.diag(penalty)])
        target = np.r_[-residual / size, np.zeros(free.sum())]
        scale = norms[free] / size
        step[free] = np.linalg.lstsq(matrix, target)[0] / scale
        if np.any((step < lower) | (step > upper)):
            from scipy.optimize import lsq_linear  # slow to import, and seldom needed

            bounds = lower[free] * scale, upper[free] * scale
            step[free] = lsq_linear(matrix, target, bounds, method="bvls", tol=1e-14).x / scale
    return np.clip(step, lower, upper)


def compressed(rows: Array) -> Array:
    """The fewest rows that have the same sum of squares for every combination of the columns."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def newton_step(gradient: Array, curvature: Array, lower: Array, upper: Array) -> Array:
    """The bounded minimum of a quadratic whose curvature is positive definite."""
    values, vectors = np.linalg.eigh(curvature)
    roots = np.sqrt(np.maximum(values, 1e-12 * values.max()))
    return bounded_step(roots[:, None] * vectors.T, vectors.T @ gradient / roots, lower, upper)
