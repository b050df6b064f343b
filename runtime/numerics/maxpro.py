"""Maximum projection designs (Joseph, Gul and Ba, 2015), which fill the unit cube and each of its shadows."""

import numpy as np
from scipy.optimize import minimize

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import cached_njit

_SWAPS = 200  # tried for each entry of the design
_POLISHED_UP_TO = 500  # points; beyond, a Latin hypercube's levels are too close for moving them to matter


def unit_maxpro(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """A Latin hypercube annealed by swaps within its columns, then freed from its levels."""
    levels = np.array([rng.permutation(count) + 0.5 for _ in range(dimensions)])
    if count < 2 or dimensions < 2:
        return levels.T / count
    swaps = rng.integers((dimensions, count, count), size=(_SWAPS * levels.size, 3))
    _anneal(levels, swaps, rng.exponential(size=len(swaps)))
    design = levels.T / count
    if count > _POLISHED_UP_TO:
        return design
    # Within its own cell no point can meet another, where the criterion is infinite.
    cells = np.column_stack([design.ravel() - 0.45 / count, design.ravel() + 0.45 / count])
    polished = minimize(
        _log_crowding, design.ravel(), (dimensions,), "L-BFGS-B", True, bounds=cells, options={"maxiter": 20}
    )
    return polished.x.reshape(design.shape)


def _log_crowding(flat: Array, dimensions: int) -> tuple[float, Array]:
    """The logarithm of the sum over pairs of 1 / (product of their gaps)^2, with its gradient."""
    columns = flat.reshape(-1, dimensions).T
    gaps = columns[:, :, None] - columns[:, None] + np.diag(np.full(columns.shape[1], np.inf))
    pairs = 1 / np.prod(gaps**2, axis=0)
    return np.log(pairs.sum()), -4 * np.sum(pairs / gaps, axis=2).T.ravel() / pairs.sum()


@cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc"})
def _anneal(levels: Array, swaps: np.ndarray, thresholds: Array) -> None:
    dimensions, count = levels.shape
    from_a, from_b = np.empty(count), np.empty(count)
    typical = 0.0  # of one point's terms of the criterion: the scale of the temperature
    for turn in range(len(swaps)):
        column, a, b = swaps[turn, 0], swaps[turn, 1], swaps[turn, 2]
        from_a.fill(1.0)
        from_b.fill(1.0)
        for other in range(dimensions):
            if other != column:
                at_a, at_b = levels[other, a], levels[other, b]
                for i in range(count):
                    from_a[i] *= at_a - levels[other, i]
                    from_b[i] *= at_b - levels[other, i]
        at_a, at_b, before, after = levels[column, a], levels[column, b], 0.0, 0.0
        for i in range(count):
            if i != a and i != b:
                gap_a, gap_b = at_a - levels[column, i], at_b - levels[column, i]
                before += 1 / (from_a[i] * gap_a) ** 2 + 1 / (from_b[i] * gap_b) ** 2
                after += 1 / (from_a[i] * gap_b) ** 2 + 1 / (from_b[i] * gap_a) ** 2
        typical += (before - typical) / min(turn + 1, count)
        if after - before < 0.1 * typical * (1 - turn / len(swaps)) ** 2 * thresholds[turn]:
            levels[column, a], levels[column, b] = at_b, at_a
