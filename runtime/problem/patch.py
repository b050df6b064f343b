"""A problem on a box inside its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.observed import rows_of
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Part


def restricted(problem: Problem, box: Array, sites: Sequence[Array]) -> Problem:
    """With these sorted sites of each series, and the relations that hold there. A series may drop out."""
    observed = [
        replace(rows_of(one, own), correlation=one.correlation and one.correlation.at(own))
        for one, own in zip(problem.observed, sites, strict=True)
        if len(own)
    ]
    regions = {index: problem.region(index) for index in problem.constraints}
    held = [index for index, own in regions.items() if np.all((own[0] <= box[1]) & (own[1] >= box[0]))]
    whole = problem.box if problem.whole is None else problem.whole
    return replace(problem, box=box, whole=whole, observed=tuple(observed), constraints=tuple(held))


def part_for(part: Part, patch: Problem) -> Part:
    """With the noises of the series that the patch has kept."""
    names = {one.name for one in patch.observed}
    return replace(part, problem=patch, noises=tuple(one for one in part.noises if one.series.name in names))
