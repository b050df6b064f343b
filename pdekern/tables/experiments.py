"""Whether a column of labels splits a table into experiments that clearly differ.

Each reading is paired with the nearest that has another label, and with the nearest beyond that one which
has its own label. In a single field the nearer reading is the more alike, so the opposite shows different
fields. Labels that only mark out places or times, such as a sensor's name, give no such triples.
"""

from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import cached_njit
from pdekern.runtime.problem.data import Series

SAMPLE_ROWS = 4000
ANCHOR_ROWS = 600
LEAST_TRIPLES = 8
MOST_FRACTIONAL_LABELS = 20  # with more, the column is a measurement
# Differences between labels are clear at either pair of: their ratio to those within a label, and their
# excess over those as a share of the readings' spread. Replicate cell cultures reach (2.2, 0.24).
CLEAR_DIFFERENCES = ((1.7, 0.33), (4.0, 0.1))
CHANCE = 2e-4  # of a false alarm in each test


def splits_experiments(labels: NDArray[Any], series: Series) -> bool:
    """`labels` has one cell for each reading."""
    rows = np.random.default_rng(0).choice(len(labels), min(len(labels), SAMPLE_ROWS), replace=False)
    labels, points, values = labels[rows], series.points[rows], series.values[rows]
    if labels.dtype.kind == "f":
        labels = labels + 0.0  # -0.0 is no label of its own
    names = labels if labels.dtype.kind in "fiub" else [str(label).strip() for label in labels]
    levels, groups = np.unique(names, return_inverse=True)
    is_fractional = labels.dtype.kind == "f" and np.any(labels % 1 > 0)
    if not 1 < len(levels) <= min(len(rows) / 3, MOST_FRACTIONAL_LABELS if is_fractional else np.inf):
        return False
    spans = np.ptp(points, axis=0)
    points = (points - points.min(axis=0))[:, spans > 0] / spans[spans > 0]
    anchors, strangers, mates = _triples(points, groups)
    detail = _without_trend(points, values)
    between, within = np.abs(detail[anchors] - detail[strangers]), np.abs(detail[anchors] - detail[mates])
    spread = float(values.std())
    # One odd experiment among many is lost in the whole, so each label is also judged alone.
    alone = (groups[anchors] == group for group in range(len(levels)))
    return _clearly_larger(between, within, spread, CHANCE) or any(
        _clearly_larger(between[each], within[each], spread, CHANCE / len(levels)) for each in alone
    )


@cached_njit(nogil=True)
def _pair(points: Array, groups: NDArray[np.intp], distances: Array, pairs: NDArray[np.intp]) -> None:
    """For each of the first readings, fills in the nearest stranger and the mate beyond, if it has both."""
    count, dimensions = points.shape
    for anchor in range(len(pairs)):
        own, stranger, nearest = groups[anchor], 0, np.inf
        for row in range(count):
            distance = 0.0
            for axis in range(dimensions):
                distance += (points[row, axis] - points[anchor, axis]) ** 2
            distances[row] = distance
            if distance < nearest and groups[row] != own:
                stranger, nearest = row, distance
        mate, closest, is_surrounded = -1, np.inf, False
        for row in range(count):
            if distances[row] > max(closest, 16 * nearest) or row == anchor:
                continue
            along, is_beyond = 0.0, True
            for axis in range(dimensions):
                offset = points[row, axis] - points[anchor, axis]
                step = points[stranger, axis] - points[anchor, axis]
                along, is_beyond = along + offset * step, is_beyond and (offset - step) * step >= 0
            if groups[row] == own:
                if is_beyond and distances[row] < closest:
                    mate, closest = row, distances[row]
            # At the edge of a region, other labels lie on one side only.
            elif distances[row] <= 16 * nearest and -along >= 0.8 * np.sqrt(distances[row] * nearest):
                is_surrounded = True
        if is_surrounded:
            pairs[anchor, 0], pairs[anchor, 1] = stranger, mate


def _triples(points: Array, groups: NDArray[np.intp]) -> NDArray[np.intp]:
    pairs = np.full((min(len(points), ANCHOR_ROWS), 2), -1, np.intp)
    _pair(np.array(points, float, order="C"), groups, np.empty(len(points)), pairs)
    anchors = np.flatnonzero(pairs[:, 1] >= 0)
    return np.vstack([anchors, pairs[anchors].T])


def _without_trend(points: Array, values: Array) -> Array:
    """A steep field would hide the differences between readings at different sites."""
    count, dimensions = points.shape
    degree = max(each for each in range(7) if comb(each + dimensions, each) <= np.clip(count / 8, 1, 60))
    factors = np.column_stack([np.ones(count), 2 * points - 1])
    terms = combinations_with_replacement(range(dimensions + 1), degree)
    basis = np.column_stack([factors[:, list(term)].prod(axis=1) for term in terms])
    return values - basis @ np.linalg.lstsq(basis, values)[0]


def _clearly_larger(between: Array, within: Array, spread: float, chance: float) -> bool:
    if len(between) < LEAST_TRIPLES or spread == 0:
        return False
    excess = between - within
    standard_error = excess.std(ddof=1) / np.sqrt(len(excess))
    beyond_chance = excess.mean() > stdtrit(len(excess) - 1, 1 - chance) * standard_error
    return beyond_chance and any(
        between.mean() > ratio * within.mean() and excess.mean() > share * spread
        for ratio, share in CLEAR_DIFFERENCES
    )
