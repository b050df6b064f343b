"""What a model's conditions say of the fields that no reading shows."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points

if TYPE_CHECKING:
    from pdekern.runtime.problem.problem import Problem

_MOSTLY = 0.8  # of the sum of the values' sizes: a sum that is more negative gives the sign


def with_stated_signs(problem: "Problem", scales: Array, read: Collection[str]) -> Array:
    """The (fields, 2) means and spreads, with a negative mean for each field that is not `read` and is given
    negative values. At a positive head, the laws of a soil are those of free water.
    """
    spec, scales = problem.spec, scales.copy()
    totals = np.zeros((2, len(scales)))  # of the values, and of their sizes
    unseen = [(k,) for k, name in enumerate(spec.fields) if name not in read or not scales[k, 0]]
    for index in spec.conditions:
        own = spec.relations[index]
        if own.terms in unseen and own.linear and not (own.given or own.params):
            points = spread_points(problem.region(index), 8)
            found = problem.relation(
                index, points, np.zeros((len(spec.terms), len(points))), np.ones(problem.size)
            )
            if (slope := found.by_terms[own.terms[0]]).all():
                totals[:, own.terms[0]] += -np.mean(found.value / slope), np.mean(np.abs(found.value / slope))
    negative = totals[0] < -_MOSTLY * totals[1]
    scales[negative, 0] = -np.abs(scales[negative]).max(axis=1)
    return scales
