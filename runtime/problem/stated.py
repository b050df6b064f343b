"""What a model's conditions say of the fields that no reading shows."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points

if TYPE_CHECKING:
    from pdekern.runtime.problem.problem import Problem


def with_stated_signs(problem: "Problem", scales: Array, read: Collection[str]) -> Array:
    """The (fields, 2) means and spreads, with a negative mean for each such field that is mostly given
    negative values. The laws of a soil are those of free water at any positive head.
    """
    spec, scales = problem.spec, scales.copy()
    unseen = np.array([name not in read for name in spec.fields]) | (scales[:, 0] == 0)
    totals = np.zeros((2, len(scales)))  # of the values, and of their sizes
    for index in spec.conditions:
        own = spec.relations[index]
        if (
            len(own.terms) == 1
            and own.terms[0] < len(scales)
            and unseen[own.terms[0]]
            and own.linear
            and not own.given
        ):
            points = spread_points(problem.region(index), 8)
            found = problem.relation(index, points, np.zeros((len(spec.terms), 8)), np.ones(problem.size))
            if not found.by_params.any() and found.by_terms[own.terms[0]].all():
                values = -found.value / found.by_terms[own.terms[0]]
                totals[:, own.terms[0]] += values.sum(), np.abs(values).sum()
    negative = totals[0] < -0.8 * totals[1]
    scales[negative, 0] = -np.maximum(np.abs(scales[:, 0]), scales[:, 1])[negative]
    return scales
