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
    levels, groups = np.unique([str(label).strip() for label in labels], return_inverse=True)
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


def _triples(points: Array, groups: NDArray[np.intp]) -> NDArray[np.intp]:
    triples = []
    axes = np.ascontiguousarray(points.T)
    for anchor in range(min(len(points), ANCHOR_ROWS)):
        offsets = axes - axes[:, [anchor]]
        distances = (offsets**2).sum(axis=0)
        same = groups == groups[anchor]
        stranger = np.argmin(np.where(same, np.inf, distances))
        step = offsets[:, [stranger]]
        beyond = same & np.all((offsets - step) * step >= 0, axis=0)
        beyond[anchor] = False
        # At the edge of a region, other labels lie on one side only.
        behind = -(offsets * step).sum(axis=0) >= 0.8 * np.sqrt(distances * distances[stranger])
        if beyond.any() and np.any(behind & ~same & (distances <= 16 * distances[stranger])):
            triples.append((anchor, stranger, np.argmin(np.where(beyond, distances, np.inf))))
    return np.array(triples, np.intp).reshape(-1, 3).T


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
