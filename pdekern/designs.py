"""Where to measure, and where to collocate.

Points are arrays with a column for each coordinate. A box is a (lower, upper) pair for each coordinate, or
a count of coordinates for the unit cube.
"""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull, KDTree, QhullError
from scipy.spatial.distance import pdist

from pdekern.arrays import finite, point_rows
from pdekern.errors import DataError
from pdekern.runtime.numerics import maximin
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.domain import finite_box
from pdekern.runtime.problem.settings import is_size, whole
from pdekern.tables.points import OwnNames

if TYPE_CHECKING:
    from pdekern.result import Fit

__all__ = ["greedy_maximin", "maxpro", "next_points", "space_filling_degree", "spread_subset"]

_MOST_SWAPS = 20_000


def maxpro(count: int, box: Any = 2, seed: int = 0) -> Array:
    """A maximum projection design: it fills the box, and so does its shadow on any of the coordinates."""
    from pdekern.runtime.numerics.maxpro import unit_maxpro  # Numba is slow to import

    lower, upper = _corners(box)
    return lower + (upper - lower) * unit_maxpro(whole("count", count, 1, 5000), len(lower), _generator(seed))


def greedy_maximin(existing: Any, candidates: Any, count: int) -> Array:
    """`count` of the candidates, each the farthest from `existing` and from those chosen before it.

    Each coordinate is measured as a share of its span, so units do not matter.
    """
    candidates = point_rows("candidates", candidates)
    existing = point_rows("existing", existing, candidates.shape[1])
    if not len(candidates):
        raise DataError("there are no candidates to choose from.")
    chosen = maximin.greedy_maximin(existing, candidates, whole("count", count, 0, len(candidates)))
    if len(chosen) < count:
        raise DataError(f"only {len(chosen)} of the candidates are new points. Give more, or ask for fewer.")
    return chosen


def space_filling_degree(points: Any, box: Any = None) -> float:
    """The volume of the points' convex hull over that of the box, which is the unit cube unless given."""
    return _hull_volume(_in_unit_cube(points, box))


def spread_subset(
    points: Any, count: int, box: Any = None, degree: float = 0.75, gap: float = 0.2, seed: int = 0
) -> NDArray[np.intp]:
    """Indices of a random subset with at least this space-filling degree, and no two points within `gap`.

    The gap is a share of the box's sides. The defaults are the pMLE paper's rule for ten training points.
    """
    unit, rng = _in_unit_cube(points, box), _generator(seed)
    count = whole("count", count, 2, len(unit))
    if not (is_size(degree) and is_size(gap) and degree <= 1):
        raise DataError(f"'degree' lies from 0 to 1 and 'gap' from 0 up, unlike {degree!r} and {gap!r}.")

    def shortfall(chosen: NDArray[np.intp]) -> float:
        crowding = np.maximum(gap - pdist(unit[chosen]), 0).sum()
        return float(crowding + max(degree - _hull_volume(unit[chosen]), 0))

    order = rng.permutation(len(unit))
    short = shortfall(order[:count])
    for _ in range(_MOST_SWAPS if count < len(unit) else 0):
        if not short:
            break
        trial, pair = order.copy(), [rng.integers(count), rng.integers(count, len(unit))]
        trial[pair] = trial[pair[::-1]]
        # Allowing a slightly worse subset lets the search leave a dead end.
        if (after := shortfall(trial[:count])) <= short + 0.002:
            order, short = trial, after
    if short:
        raise DataError(
            f"found no {count} of these points with a degree of {degree:g} and gaps of {gap:g}. "
            "Lower either, or give more points."
        )
    return np.sort(order[:count])


def next_points(
    fit: "Fit", count: int = 1, candidates: Any = None, of: str | None = None
) -> dict[str, Array]:
    """Where a fit of any method is least sure of `of`, as a column for each coordinate.

    A reading also informs its neighbourhood, so the variance near each point chosen is discounted.
    """
    names, box = fit.model.module.COORDINATES, finite_box(fit.findings.study.first)
    if candidates is None:
        candidates = spread_points(box, 2000, crowding=0.5)
    elif hasattr(candidates, "keys"):
        for name in set(names) - set(candidates.keys()):
            raise DataError(f"the candidates have no column '{name}'.")
        candidates = finite("candidates", [np.ravel(candidates[name]) for name in names]).T
    points = point_rows("candidates", candidates, len(names))
    count = whole("count", count, 1, len(points))
    sd = fit.predict(OwnNames(zip(names, points.T, strict=True)), of).sd
    unit, sites = points / np.ptp(box, axis=0), fit.findings.study.first.sites / np.ptp(box, axis=0)
    # The uncertainty took about the distance to the nearest reading to grow, so a new one removes it as far.
    radius, chosen = np.maximum(KDTree(sites).query(unit)[0], 1e-12), []
    for _ in range(count):
        chosen.append(int(np.argmax(sd)))
        sd = sd * np.minimum(np.linalg.norm(unit - unit[chosen[-1]], axis=1) / (2 * radius), 1) ** 2
        sd[chosen] = -1.0
    return dict(zip(names, points[chosen].T, strict=True))


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(whole("seed", seed, 0, 2**63))


def _corners(box: Any) -> Array:
    if isinstance(box, Integral):
        return np.tile([[0.0], [1.0]], whole("box", box, 1, 30))
    sides = np.atleast_2d(finite("box", box))
    if sides.shape[1:] != (2,) or np.any(sides[:, 0] >= sides[:, 1]):
        raise DataError("a box is a rising (lower, upper) pair for each coordinate, as in [(0, 1), (0, 5)].")
    return sides.T


def _in_unit_cube(points: Any, box: Any) -> Array:
    lower, upper = _corners(point_rows("points", points).shape[1] if box is None else box)
    unit = (point_rows("points", points, len(lower)) - lower) / (upper - lower)
    if np.any(np.abs(unit - 0.5) > 0.5 + 1e-9):
        raise DataError("some points lie outside the box. Give box=[(lower, upper), ...] to hold them all.")
    return unit


def _hull_volume(points: Array) -> float:
    if len(points) <= points.shape[1]:
        return 0.0
    try:
        return float(np.ptp(points) if points.shape[1] == 1 else ConvexHull(points).volume)
    except QhullError:  # the points lie in a plane
        return 0.0
