"""The finite part of a domain that the readings speak for."""

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Problem


def sites_of(problem: Problem) -> Array:
    return np.vstack([one.points for one in problem.observed])


def finite_box(problem: Problem) -> Array:
    """The domain, with an infinite end brought in to the last site."""
    sites = sites_of(problem)
    box = np.where(np.isfinite(problem.box), problem.box, [sites.min(axis=0), sites.max(axis=0)])
    for name, lower, upper in zip(problem.module.COORDINATES, *box, strict=True):
        if lower == upper:
            raise DataError(f"every row has {name} = {lower:g}. Add rows at other values of {name}.")
    return box
