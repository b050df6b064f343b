"""The domain: what must lie in it, and points in the part that `where` cuts from the box and on its edges."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import span_of, spread_points
from pdekern.runtime.problem.functions import Known
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.shapes import Shape

_ROUNDING = 1e-3  # of the box: how far outside a reading on the edge may have been rounded
_REACHES = (2, 10, 50)  # widths of the data, within which the ends of a shape are sought
_KNOWN_POINTS = {1: 20, 2: 30, 3: 100}  # of a condition on a function of so many coordinates, on one face


def inside(problem: Problem, points: Array, tolerance: float = _ROUNDING) -> np.ndarray:
    found = np.ones(len(points), bool)
    for index in problem.spec.wheres:
        doubtful = np.flatnonzero(~(problem.level(index, points) < 0))
        level, gradient = _level(problem, index, points[doubtful])
        found[doubtful] &= level <= tolerance * np.linalg.norm(gradient, axis=1)
    return found


def inside_any(problems: Sequence[Problem], points: Array) -> np.ndarray:
    """Each run may have a shape of its own. Without inputs or constants, all have the first one's."""
    found = np.zeros(len(points), bool)
    spec = problems[0].spec
    for problem in problems if any(spec.relations[k].given for k in spec.wheres) else problems[:1]:
        if not found.all():
            found[~found] = inside(problem, points[~found])
    return found


def require_inside(problem: Problem, points: Array, what: str) -> None:
    for point in points[~inside(problem, points)][:1]:
        raise DataError(
            f"{what} at {problem.spec.place(point)} is outside the domain that 'where' describes."
        )


def require_inputs(problem: Problem) -> None:
    """Each input must cover where the relations that read it hold."""
    spec = problem.spec
    for index in problem.constraints + spec.sources:
        for number in {spec.given[column][0] for column in spec.relations[index].given}:
            if isinstance(function := problem.functions[number], Input):
                region, axes = problem.region(index), list(spec.functions[number].axes)
                needed = np.where(np.isfinite(problem.box), region, region.clip(*problem.span))
                function.require_covers(needed[:, axes], [spec.names[axis] for axis in axes])


def finite_box(problem: Problem) -> Array:
    """The box, with an infinite end brought in to the last site."""
    box = np.where(np.isfinite(problem.box), problem.box, problem.span)
    for name, lower, upper in zip(problem.spec.names, *box, strict=True):
        if lower == upper:
            raise DataError(f"every row has {name} = {lower:g}. Add rows at other values of {name}.")
    return box


def enclosing_box(problem: Problem) -> Array:
    """The box, with each range that is left to the data stretched over a shape that has ends there."""
    open_ranges = np.array([axis.lower is None for axis in problem.spec.coordinates])
    if not problem.spec.wheres or not open_ranges.any():
        return problem.box
    box, spec = problem.box.copy(), problem.spec
    for number in {spec.given[column][0] for index in spec.wheres for column in spec.relations[index].given}:
        axes, function = list(spec.functions[number].axes), problem.functions[number]
        assert isinstance(function, Input | Shape)
        box[:, axes] = np.where(
            open_ranges[axes], span_of(np.vstack([box[:, axes], function.span])), box[:, axes]
        )
        open_ranges[axes] = False
    problem, ends = replace(problem, box=box), np.tile(open_ranges, (2, 1))
    ends[:, list(set(range(len(open_ranges))) - set().union(*map(spec.axes_of, spec.wheres)))] = False
    for reach in _REACHES:
        if not ends.any():
            break
        wide = problem.core + reach * np.array([[-1], [1]]) * problem.widths * open_ranges
        points, around = spread_points(wide, 20_000), replace(problem, box=wide)
        edges = [_on_edge(around, index, points[:2000]) for index in spec.wheres]
        points = np.vstack([points[inside(problem, points)], *edges, problem.span])
        closed = ends & ((span_of(points) - wide) * [[1], [-1]] > 0.02 * np.ptp(wide, axis=0))
        box, ends = np.where(closed, span_of(np.vstack([points, box])), box), ends & ~closed
    return box


def places_of(problem: Problem, index: int, count: int, skip: int = 0, crowding: float = 0.0) -> Array:
    """About so many points where a relation holds, if its region filled the box."""
    region, edge = problem.region(index), problem.spec.relations[index].edge
    if problem.spec.relations[index].boundary:
        points = _along_boundary(problem, region, count, skip)
    elif edge is not None:
        points = _along_edge(problem, edge, region, count, skip)
    elif problem.spec.wheres:
        points = spread_points(region, 4 * count, 4 * skip, crowding)
        points = points[inside(problem, points, 1e-9)][:count]
        if crowding and problem.is_equation(index):  # a curved edge needs its share too
            rim = int(3 * count ** (1 - 1 / len(region[0])))
            points = np.vstack(
                [points, *(_along_edge(problem, wall, region, rim, skip + 1) for wall in problem.spec.wheres)]
            )
    else:
        return spread_points(region, count, skip, crowding)
    if not len(points):
        raise FitError(
            f"'{problem.spec.relations[index].name}' holds nowhere in the domain. Check it against 'where'."
        )
    return points


def with_known_values(problem: Problem) -> Problem:
    """With each unknown function held to what conditions say of it."""
    spec, curves = problem.spec, list(problem.curves)
    for number, curve in enumerate(curves):
        points, values, axes = list[Array](), list[Array](), list(curve.declared.axes)
        for index in spec.of_kind("value"):
            if problem.functions[spec.given[spec.relations[index].given[0]][0]] is curve:
                own = places_of(
                    problem, index, _KNOWN_POINTS[len(axes)] * (1 + 3 * spec.relations[index].boundary)
                )
                points.append(own[np.unique(own[:, axes], return_index=True, axis=0)[1]])
                nowhere = np.zeros((len(problem.terms), len(points[-1])))
                value, _, rates = spec.module.residual(index, *_zeroed(problem, points[-1], nowhere))
                values.append(-value / rates.sum(axis=0))
                if not np.all((curve.declared.lower < values[-1]) & (values[-1] < curve.declared.upper)):
                    raise DataError(
                        f"'{spec.relations[index].name}' is not inside the bounds of {curve.declared.name}."
                    )
        if points:
            known = Known(
                np.vstack(points), np.concatenate(values), places_of(problem, spec.equations[0], 200)
            )
            curves[number] = replace(curve, known=known)
    return problem.with_curves(curves)


def _zeroed(problem: Problem, points: Array, values: Array) -> tuple[Array, Array, Array]:
    """The module's arguments, with every given value zero."""
    points, params, _ = problem.arguments((), points, np.ones(problem.size))
    return points, values, params


def _along_boundary(problem: Problem, region: Array, count: int, skip: int) -> Array:
    parts = [_along_edge(problem, wall, region, count, skip) for wall in problem.spec.wheres]
    box = problem.box if problem.whole is None else problem.whole
    for axis in (axis for axis in problem.spec.space if not problem.spec.coordinates[axis].periodic):
        for end in (end for end in box[:, axis] if end in region[:, axis]):
            face = spread_points(
                np.where(np.arange(region.shape[1]) == axis, end, region), count // 4 + 1, skip
            )
            parts.append(face[inside(problem, face, 1e-9)])
    return np.vstack([region[:0], *parts])


def _along_edge(problem: Problem, index: int, region: Array, count: int, skip: int) -> Array:
    points = _on_edge(problem, index, spread_points(region, 6 * count, 6 * skip))
    margin = 1e-9 * problem.widths
    points = points[np.all((points >= region[0] - margin) & (points <= region[1] + margin), axis=1)]
    if len(points) <= count:
        return points
    from pdekern.runtime.numerics.maximin import greedy_maximin  # slow to import, and a box needs none

    return greedy_maximin(points[:0], points, count)


def _on_edge(problem: Problem, index: int, points: Array) -> Array:
    """Each point moved to where a level function is zero, if that is in the domain."""
    widths = problem.widths
    with np.errstate(all="ignore"):
        for _ in range(30):
            level, gradient = _level(problem, index, points)
            move = level[:, None] * gradient / np.sum(gradient**2, axis=1, keepdims=True)
            points = points - widths * move.clip(-0.3, 0.3)
        points = points[np.abs(move).max(axis=1) < 1e-10]
    return points[inside(problem, points, 1e-7)]


def _level(problem: Problem, index: int, points: Array) -> tuple[Array, Array]:
    """A level function, and its gradient in widths of the box."""
    at, steps = partial(problem.level, index), 1e-6 * np.diag(problem.widths)
    return at(points), np.column_stack([at(points + step) - at(points - step) for step in steps]) / 2e-6
