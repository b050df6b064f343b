"""Fields that are not read and that the model holds only as angles."""

from dataclasses import replace

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Study

_SIZE = 0.3  # radians: the level and the spread that such a field is taken to have


def with_angles(study: Study, params: Array) -> Study:
    """With each such field of about a radian, and a period for a parameter that turns all its conditions.

    `params` are any ordinary values of one run's.
    """
    problem, spec = study.first, study.spec
    scales, each = problem.scales.copy(), list(problem.parameters.each)
    read = [spec.lets[one.name] for one in problem.observed if one.name in spec.lets]
    hidden = [k for k, name in enumerate(spec.fields) if name not in [one.name for one in problem.observed]]
    for field in () if problem.linear else hidden:
        if _is_unchanged(problem, [*spec.equations, *read], field, 1.0, params, params):
            continue
        for turn in (2 * np.pi, np.pi):
            if not _is_unchanged(problem, [*spec.equations, *read], field, turn, params, params):
                break
            scales[field] = _SIZE
            for k, turned in enumerate(params + turn * np.eye(len(params))):
                if _is_unchanged(problem, [*problem.constraints, *read], field, turn, params, turned):
                    each[k] = replace(each[k], period=turn)
    if np.array_equal(scales, problem.scales):
        return study
    study = study.mapped(
        lambda one: replace(one, scales=np.where(scales == problem.scales, one.scales, scales))
    )
    return study.with_parameters(replace(problem.parameters, each=tuple(each)))


def _is_unchanged(
    problem: Problem, relations: list[int], field: int, turn: float, params: Array, turned: Array
) -> bool:
    for index in relations:
        points = spread_points(problem.region(index), 4)
        values = problem.typical_values(len(points))
        values[field] = 0.7
        before = problem.relation(index, points, values, params)
        values[field] += turn
        if not before.equals(problem.relation(index, points, values, turned)):
            return False
    return True
