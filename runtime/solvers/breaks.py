"""The breaks of a first mesh along one coordinate, from the model and the data."""

from collections.abc import Callable, Sequence
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly, spread_points
from pdekern.runtime.problem.calls import impulses, shift_of
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.places import straight_zero
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Function

_SCANNED = 2**16  # places at which a switching function is read for its zeros
_KEPT_SCANS = 32  # a linearisation asks for the same zeros several times
_SCANS: WeakKeyDictionary[Problem, dict[tuple, Array]] = WeakKeyDictionary()


def halved(breaks: Array, marked: Array | bool = True) -> Array:
    """With a break in the middle of each marked piece, unless rounding would spoil it."""
    widths = np.diff(breaks)
    wide = widths > 1e4 * np.spacing(np.abs(breaks[:-1]) + widths)
    return np.union1d(breaks, (breaks[:-1] + widths / 2)[wide & marked])


def marks_of(problem: Problem, axis: int, params: Array) -> Array:
    """The places along a coordinate where the model is not smooth, whatever the field and the parameters."""
    spec, marks = problem.spec, list[Sequence[float] | Array]()
    for relation in (spec.relations[index] for index in problem.constraints + spec.fluxes + spec.sources):
        marks += [relation.switches[axis], *(ends for along, *ends in relation.region if along == axis)]
        for number in {spec.given[column][0] for column in relation.given}:
            function, declared = problem.functions[number], spec.functions[number]
            if isinstance(function, Input) and axis in declared.axes:
                marks.append(function.corners(declared.axes.index(axis), len(spec.names)))
            elif declared.kind in ("call", "impulse") and number not in spec.moving_calls:
                marks.append(_corners(problem, declared, axis, params))
    for number, switch in enumerate(spec.switches):
        if not switch.moves and switch.axes == (axis,):
            marks.append(zeros_of_switch(problem, number, params))
    return np.concatenate(marks)


def moving_marks(problem: Problem, axis: int, params: Array) -> Array:
    """The places along a coordinate of the jumps that parameters move, and the corners of lagged tables."""
    spec = problem.spec
    marks = [_corners(problem, spec.functions[number], axis, params) for number in spec.moving_calls]
    marks += [
        zeros_of_switch(problem, k, params) for k in spec.moving_switches if spec.switches[k].axes == (axis,)
    ]
    return np.concatenate([np.zeros(0), *marks])


def _corners(problem: Problem, call: Function, axis: int, params: Array) -> Array:
    """Of a table whose argument is a shifted coordinate, or both ends of each pulse of an impulse."""
    if not (shift := shift_of(problem, call, params)) or shift[0] != axis:
        return np.zeros(0)
    if call.kind == "impulse":
        _, starts, sizes = impulses(problem, call, params)
        return np.append(starts[sizes != 0], starts[sizes != 0] + problem.impulse_widths[axis])
    table = problem.functions[call.base or 0]
    corners = table.corners(0, len(problem.widths)) if isinstance(table, Input) else np.zeros(0)
    return (corners - shift[2]) / shift[1]


def zeros_of_switch(problem: Problem, number: int, params: Array) -> Array:
    """Of one that holds a single coordinate, and no field."""
    (axis,) = problem.spec.switches[number].axes
    if problem.spec.switches[number].straight:
        return np.array([zero] if np.isfinite(zero := straight_zero(problem, number, params)) else [])

    def level(x: Array) -> Array:
        points = np.where(np.arange(len(problem.widths)) == axis, x[:, None], problem.core[0])
        return problem.switch(number, points, problem.typical_values(len(x)), params)[0]

    own = [params[problem.spec.in_formulas.index(k)] for k in problem.spec.switches[number].params]
    known, key = _SCANS.setdefault(problem, {}), (number, *own)
    if key not in known:
        if len(known) > _KEPT_SCANS:
            known.clear()
        known[key] = zeros_of(level, evenly(problem.core[:, axis], _SCANNED))
    return known[key]


def zeros_of(level: Callable[[Array], Array], x: Array) -> Array:
    """Where a function changes sign, from a scan at these evenly spaced places."""
    # A pulse narrower than the scan still shows at the vertex of its parabola.
    rises = np.diff(level(x))
    turns = np.flatnonzero(rises[1:] * rises[:-1] < 0)
    x = np.union1d(x, x[turns] + (x[1] - x[0]) * (0.5 + rises[turns] / (rises[turns] - rises[turns + 1])))
    above = level(x) > 0
    found = np.flatnonzero(above[1:] != above[:-1])
    left, right = x[found], x[found + 1]
    for _ in range(50 if len(found) else 0):
        middle = (left + right) / 2
        before = (level(middle) > 0) == above[found]
        left, right = np.where(before, middle, left), np.where(before, right, middle)
    return left[np.diff(left, prepend=x[0]) > 1e-12 * np.ptp(x)]


def following_readings(breaks: Array, places: Array) -> Array:
    """Readings crowd where the experimenter expected the field to change."""
    distinct = np.unique(places)
    for _ in range(12):
        counts = np.bincount(breaks[1:-1].searchsorted(distinct, "right"), minlength=len(breaks) - 1)
        crowded = counts > max(4, 0.3 * len(distinct))
        if not crowded.any():
            break
        breaks = halved(breaks, crowded)
    return breaks


@cache
def _quartics(count: int) -> Array:
    """An orthonormal basis of them, on so many evenly spaced points."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, count), 5))[0]


def following_sources(problem: Problem, breaks: Array, axis: int, params: Array) -> Array:
    """Halve elements until they show each known function, since refinement cannot see what falls
    between sites.
    """
    reading = [k for k in problem.constraints + problem.spec.sources if axis in problem.spec.axes_of(k)]
    if not reading:
        return breaks
    least, most = 2048 if len(problem.widths) > 1 else 16384, 2**16 // len(problem.widths) ** 2
    along = evenly(problem.core[:, axis], min(max(4 * len(problem.sites), least), most) + 1)
    along = (along[1:] + along[:-1]) / 2
    profiles = []
    for index in reading:
        region, axes = problem.region(index), problem.spec.axes_of(index)
        if region[0, axis] < region[1, axis]:
            for point in spread_points(region, 1 if len(axes) == 1 else 4):
                points = point[:, None].repeat(len(along), axis=1).T
                points[:, axis] = along
                found = problem.relation(index, points, np.zeros((len(problem.terms), len(along))), params)
                profiles.append(found.value if found.impulsive is None else found.value * ~found.impulsive)
    if not profiles:
        return breaks
    values = np.where(np.isfinite(profiles), profiles, 0.0).T
    values /= np.ptp(values, axis=0) + 1e-9 * np.abs(values).max() + 1e-300
    allowed = 0.003 if len(problem.widths) < 3 else 0.03  # in three coordinates elements are expensive
    for _ in range(10):
        edges = np.searchsorted(along, breaks)
        rough = np.zeros(len(edges) - 1, bool)
        for element in np.flatnonzero(np.diff(edges) > 16):
            part = values[edges[element] : edges[element + 1]]
            basis = _quartics(len(part))
            rough[element] = np.abs(basis @ (basis.T @ part) - part).max() > allowed
        if not rough.any():
            break
        breaks = halved(breaks, rough)
    return breaks
