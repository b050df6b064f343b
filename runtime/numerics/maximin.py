"""Growing a point set so that it leaves no large gap."""

import numpy as np
from scipy.spatial import KDTree

from pdekern.runtime.numerics.arrays import Array


def greedy_maximin(existing: Array, candidates: Array, count: int) -> Array:
    """`count` of the candidates, each the farthest from `existing` and from those chosen before it.

    Only the new points are returned, in the order chosen, and fewer if the distinct candidates run out.
    Each coordinate is measured as a share of its span over both sets, so units do not matter.
    """
    both = np.vstack([existing, candidates])
    span = np.ptp(both, axis=0)
    unit = (both - both.min(axis=0)) / np.where(span > 0, span, 1.0)
    taken, free = unit[: len(existing)], unit[len(existing) :]
    gaps = KDTree(taken).query(free)[0] ** 2 if len(taken) else np.full(len(free), np.inf)
    chosen: list[int] = []
    while len(chosen) < count and gaps.max(initial=0.0) > 0:
        # Rounding keeps ties, which a grid is full of, from being settled by the units.
        best = int(np.argmax(gaps >= gaps.max() * (1 - 1e-9)))
        chosen.append(best)
        gaps = np.minimum(gaps, np.sum((free - free[best]) ** 2, axis=1))
    return candidates[chosen]
