"""What the conditions make of the field at the start and at the walls, and which wall each vessel is on."""

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.spline.structure import Structure

_TRIALS = np.sinh(np.linspace(-35, 35, 561)) * 1e-6  # values among which a condition may be met


def sides_of(structure: Structure) -> list[int] | None:
    """The side of each wall and then of each vessel. None unless each is on just one of the walls."""
    problem, axis, vessels = structure.problem, structure.space[0], sorted(structure.lumped)
    groups = []  # the vessels that a relation joins, and its wall as -2 or -1
    own = [index for slot in structure.walls for index in slot.relations]
    for index in own + [one.relation for one in structure.lumped.values()]:
        relation = problem.spec.relations[index]
        groups.append(set(problem.terms[list(relation.terms), 0].tolist()).intersection(vessels))
        for place in (lower for along, lower, upper in relation.region if along == axis and lower == upper):
            if place not in problem.box[:, axis]:
                return None
            groups[-1].add(int(place == problem.box[1, axis]) - 2)
    upper = {-1}
    for _ in groups:
        upper = upper.union(*(group for group in groups if group & upper))
    return None if -2 in upper else [0, 1, *(int(vessel in upper) for vessel in vessels)]


def within(problem: Problem, index: int, axis: int, places: Array) -> Array:
    """Flags for the places along a coordinate at which a relation holds."""
    ranges = [ends for along, *ends in problem.spec.relations[index].region if along == axis]
    lower, upper = ranges[0] if ranges else (-np.inf, np.inf)
    return (lower <= places) & (places <= upper)


def root(problem: Problem, index: int, points: Array, unknowns: Array) -> Array:
    """The value at which a condition on one field holds at each point, or else NaN."""
    relation = problem.spec.relations[index]

    def condition(points: Array, field: Array) -> tuple[Array, Array]:
        terms = np.zeros((len(problem.terms), len(points)))
        terms[relation.terms[0]] = field
        found = problem.relation(index, points, terms, unknowns)
        return found.value, found.by_terms[relation.terms[0]]

    if relation.linear:
        value, slope = condition(points, np.zeros(len(points)))
        return -value / slope
    if not problem.spec.axes_of(index) and len(points) > 1:
        return root(problem, index, points[:1], unknowns).repeat(len(points))
    scan = condition(points.repeat(len(_TRIALS), axis=0), np.tile(_TRIALS, len(points)))[0]
    signs = np.sign(scan).reshape(len(points), -1)
    crossed = np.abs(np.diff(signs, axis=1)) > 0
    # Of several, the one that is least in size, and positive if that is all they differ in.
    first = np.where(crossed, np.abs(_TRIALS[:-1]), np.inf).argmin(axis=1)
    left, right, before = _TRIALS[first], _TRIALS[first + 1], signs[np.arange(len(points)), first]
    for _ in range(50):
        middle = (left + right) / 2
        same = np.sign(condition(points, middle)[0]) == before
        left, right = np.where(same, middle, left), np.where(same, right, middle)
    return np.where(crossed.any(axis=1), left, np.nan)
