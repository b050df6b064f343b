"""How good a prediction is, against test values that the fit did not see."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull, QhullError
from scipy.special import ndtri

from pdekern.arrays import finite, point_rows
from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.settings import is_size

__all__ = ["HullSplit", "coverage", "hull_split", "inside_hull", "msll", "srmse"]


class HullSplit(NamedTuple):
    """SRMSE on each side of the data's convex hull: NaN for a side with no test point."""

    inside: float
    outside: float


def srmse(truth: Any, mean: Any) -> float:
    """The root mean squared error over the standard deviation of the test values."""
    truth, mean = _alike(truth, mean=mean)
    return float(np.sqrt(np.mean((mean - truth) ** 2)) / _spread(truth))


def msll(truth: Any, mean: Any, sd: Any) -> float:
    """The mean negative log predictive density. As in the pMLE paper, points with sd = 0 are left out."""
    truth, mean, sd = _alike(truth, mean=mean, sd=sd)
    if not sd.any():
        raise DataError("every 'sd' is 0, so the prediction has no density to score.")
    errors, sd = (mean - truth)[sd > 0], sd[sd > 0]
    return float(np.mean(0.5 * np.log(2 * np.pi) + np.log(sd) + 0.5 * (errors / sd) ** 2))


def coverage(truth: Any, mean: Any, sd: Any, level: float = 0.95) -> float:
    """The share of the test values inside the central normal band of that probability."""
    if not (is_size(level) and 0 < level < 1):
        raise DataError(f"the level of a band lies between 0 and 1, as 0.95 does, and {level!r} does not.")
    truth, mean, sd = _alike(truth, mean=mean, sd=sd)
    return float(np.mean(np.abs(mean - truth) <= ndtri((1 + level) / 2) * sd))


def inside_hull(points: Any, sites: Any) -> NDArray[np.bool_]:
    """Which points lie in the convex hull of the sites, its surface included."""
    sites = point_rows("sites", sites)
    points = point_rows("points", points, sites.shape[1])
    flat = DataError(
        "the sites enclose no volume, so nothing lies inside them. Give sites that span the domain."
    )
    if len(sites) <= sites.shape[1] or not np.ptp(sites, axis=0).all():
        raise flat
    points, sites = ((one - sites.min(axis=0)) / np.ptp(sites, axis=0) for one in (points, sites))
    try:
        faces = ConvexHull(sites).equations if sites.shape[1] > 1 else np.array([[-1.0, 0.0], [1.0, -1.0]])
    except QhullError:
        raise flat from None
    return np.all(points @ faces[:, :-1].T + faces[:, -1] <= 1e-9, axis=1)


def hull_split(truth: Any, mean: Any, points: Any, sites: Any) -> HullSplit:
    """The error of interpolation and of extrapolation, each over the spread of all the test values."""
    (truth, mean), inside = _alike(truth, mean=mean), inside_hull(points, sites)
    if len(inside) != len(truth):
        raise DataError(f"there are {len(inside)} points for {len(truth)} test values. Give one for each.")
    squares = ((mean - truth) / _spread(truth)) ** 2
    return HullSplit(
        *(float(np.sqrt(squares[side].mean())) if side.any() else np.nan for side in (inside, ~inside))
    )


def _alike(truth: Any, **others: Any) -> list[Array]:
    """Flat arrays. Shapes must match, since a column against a row would broadcast to a wrong score."""
    arrays = [finite("truth", truth)]
    if not arrays[0].size:
        raise DataError("there are no test values to score.")
    for name, given in others.items():
        values = finite(name, given)
        if values.ndim and values.shape != arrays[0].shape:
            raise DataError(
                f"'{name}' has the shape {values.shape}, and 'truth' {arrays[0].shape}. Match them."
            )
        if name == "sd" and np.any(values < 0):
            raise DataError("'sd' is a standard deviation, and cannot be negative.")
        arrays.append(np.broadcast_to(values, arrays[0].shape))
    return [values.ravel() for values in arrays]


def _spread(truth: Array) -> float:
    if not np.ptp(truth):
        raise DataError("the test values are all equal, so an error cannot be scaled by their spread.")
    return float(truth.std())
