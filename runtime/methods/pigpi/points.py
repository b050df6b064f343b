"""Where PIGPI holds the field and imposes the model."""

import numpy as np
from scipy.spatial import KDTree

from pdekern.errors import DataError, FitError
from pdekern.runtime.methods.first_stage import FirstStage
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.maximin import greedy_maximin
from pdekern.runtime.numerics.points import spread_points, thinned
from pdekern.runtime.problem.problem import Problem

_USUAL_ROWS, _USUAL_POINTS = 4000, 2000  # what the default stays within
_MOST_ROWS = 10_000
_GAP = 0.45  # in kernel lengths: a place this far from every site needs a point


def point_set(
    problem: Problem, lengths: Array, rows_each: int, wanted: int | Array | None, stage: FirstStage
) -> Array:
    """The set I: the data sites, with the given points or with points from greedy maximin.

    A count is the size of the whole set. Where the sites are too many for it, it holds an even share of them.
    """
    sites = regular_sites(
        problem, np.unique(np.vstack([observed.points for observed in problem.observed]), axis=0), stage
    )
    if not len(sites):
        raise FitError(
            "the equation is not finite at any data site. Check it for a division by zero, and its starts."
        )
    usual = min(_USUAL_POINTS, _USUAL_ROWS // rows_each)
    if isinstance(wanted, np.ndarray):
        points = np.unique(np.vstack([sites[thinned(len(sites), usual)], wanted]), axis=0)
        _refuse_too_many(len(points), rows_each)
        return points
    if wanted is None:
        along = 2 * np.ptp(problem.box, axis=0) / lengths + 3
        needed = min(int(np.prod(along) * (3 if len(along) == 1 else 1)), usual)
        gaps = KDTree(sites / lengths).query(spread_points(problem.box, 1000) / lengths)[0]
        added = max(needed - len(sites), int(needed * np.mean(gaps > _GAP)))
        wanted = min(len(sites) + added, usual)
        sites = sites[thinned(len(sites), max(wanted - added, wanted // 4))]
    _refuse_too_many(wanted, rows_each)
    sites = sites[thinned(len(sites), wanted)]
    added = wanted - len(sites)
    return (
        np.vstack([sites, greedy_maximin(sites, spread_points(problem.box, 20 * added, crowding=0.5), added)])
        if added
        else sites
    )


def condition_points(problem: Problem, lengths: Array, index: int) -> Array:
    region = problem.region(index)
    widths = np.ptp(region, axis=0)
    along = (2 * widths / lengths + 3)[widths > 0]
    # With more coordinates, points serve several directions at once.
    return spread_points(region, min(int(np.prod(along) / 2 ** max(len(along) - 1, 0)), 300))


def regular_sites(problem: Problem, sites: Array, stage: FirstStage) -> Array:
    """A site may lie where a coefficient is infinite, as r = 0 does. The equation cannot be imposed there."""
    values, regular = stage.field.values(problem.terms, sites), np.ones(len(sites), bool)
    for index in filter(problem.is_equation, problem.constraints):
        regular &= np.isfinite(problem.relation(index, sites, values, stage.params).value)
    return sites[regular]


def _refuse_too_many(count: int, rows_each: int) -> None:
    if count * rows_each > _MOST_ROWS:
        raise DataError(
            f"{count} points are too many for 'pigpi', which has {rows_each} rows at each for this model. "
            f"Keep 'collocation' to {_MOST_ROWS // rows_each}."
        )
