"""How hard a solution's laws are for polynomials of high degree."""

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.solvers.spline.volumes.laws import Laws
from pdekern.runtime.solvers.spline.volumes.upwind import Piece

_OVERSHOOT = 0.05  # of the field's range: how far past it such a polynomial may stray
_JUMP = 1.5  # the ratio across one interval of the table, from which a law counts as broken


def steepness(pieces: list[Piece], laws: Laws, extremes: Array) -> float:
    """The most that the capacity or the conductance differs by, as a ratio, near these values of the field.

    It is infinite if either jumps or vanishes, and zero if diffusion runs backwards.
    """
    elements, slopes = np.unique(pieces[0].laws, return_index=True)[1], laws.table[..., 1]
    sums = np.zeros((2, len(elements), slopes.shape[1]))
    for one in pieces:
        if one.name in ("storage", "capacity", "conductance"):
            weights = one.weights[0, elements, None] * one.amplitude[:, 0].mean()
            sums[int(one.name == "conductance")] += weights * slopes[one.laws[elements]]
    margin = _OVERSHOOT * np.ptp(extremes) * np.array([-1, 1])
    cells = laws.knots.searchsorted([extremes, extremes + margin], "right")
    within, near = (sums[..., low : high + 1] for low, high in cells)
    within, near = within * np.sign(within[1].sum()), near * np.sign(within[1].sum())
    if np.any(within.min(axis=-1) < -0.01 * within.max(axis=-1)):
        return 0.0
    if near.min() <= 0 or np.abs(np.diff(np.log(near))).max(initial=0) > np.log(_JUMP):
        return np.inf
    return float((near.max(axis=-1) / near.min(axis=-1)).max())
