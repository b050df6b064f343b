"""Places that parameters set: of switches, thresholds, periods, impulses, lags and sensors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.calls import shift_of
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Function

_SOON = 0.05  # of the range: how far into it a lag or an impulse in time is first sought
_NEAR = 1e-6  # of the range: the step of a difference along it
_SPECTRUM, _PADDING = 4096, 16  # even samples of a series, and how many times as long they are made


@dataclass(frozen=True)
class Place:
    ends: tuple[float, float]  # between which it is sought
    params: tuple[int, ...]  # that it depends on, among the module's
    at: Callable[[Array], float]
    early: bool = False  # whether it is likelier to lie near the start


def straight_zero(problem: Problem, number: int, unknowns: Array) -> float:
    """Of a switch that is linear in its one coordinate."""
    (axis,) = problem.spec.switches[number].axes
    points = np.tile(problem.core[0], (2, 1))
    points[:, axis] = 0.0, problem.core[:, axis][np.abs(problem.core[:, axis]).argmax()]
    start, end = problem.switch(number, points, problem.typical_values(2), unknowns)[0]
    with np.errstate(all="ignore"):
        return float(start / np.float64(f"{(start - end) / points[1, axis]:.13g}"))


def places_in(problem: Problem) -> list[Place]:
    """Those with fewest parameters first, since the others are measured from them."""
    spec, ranges, found = problem.spec, [(lower, upper) for lower, upper in problem.core.T.tolist()], []
    for number in spec.moving_switches:
        (axis,), params = spec.switches[number].axes, spec.switches[number].params
        if spec.switches[number].straight:
            found.append(Place(ranges[axis], params, partial(straight_zero, problem, number)))
            continue
        start, cycle = ranges[axis][0], _cycle(problem.observed[0], axis)
        if np.isfinite(_spacing(problem, number, np.full(problem.size, cycle))):
            found.append(Place((0.9 * cycle, 1.1 * cycle), params, partial(_spacing, problem, number)))
        else:
            found.append(Place((start, start + cycle), params, partial(_first_turn, problem, number)))
    for number, switch in enumerate(spec.switches):
        if switch.on_field and switch.params and switch.kind == "jump":
            at = problem.core[:1], problem.typical_values(1), np.ones(problem.size)
            term = int(np.argmax(problem.switch(number, *at)[1][:, 0] != 0))
            mean, spread = problem.scales[term] if term < len(spec.fields) else (0.0, problem.typical[term])
            ends = mean - 1.5 * spread, mean + 1.5 * spread
            found.append(Place(ends, switch.params, partial(_threshold, problem, number, term)))
    for call in (spec.functions[column] for column in spec.moving_calls):
        argument = spec.relations[call.argument or 0]
        early = call.base is not None or argument.axes[0] == spec.time
        found.append(
            Place(ranges[argument.axes[0]], argument.params, partial(_shifted, problem, call), early)
        )
    for index in spec.of_kind("argument"):
        if (relation := spec.relations[index]).across is not None and relation.params:
            found.append(Place(ranges[relation.across], relation.params, partial(_sensor, problem, index)))
    distinct = {(place.ends, place.params): place for place in found}
    return sorted(distinct.values(), key=lambda place: (len(place.params), place.params))


def with_places(
    problem: Problem, params: Array, free: Array, shares: Array | None = None
) -> tuple[Array, Array]:
    """The parameters that put each place at its share of its range, as far as bounds and `free` flags allow.

    By default they are spread evenly. Also flags for those that were meant to set a place.
    """
    places, params, used = places_in(problem), params.copy(), np.zeros(len(params), bool)
    for number, place in enumerate(places):
        k = next(
            (k for k in map(problem.spec.in_formulas.index, place.params) if free[k] and not used[k]), None
        )
        if k is None:
            continue
        peers = [other for other in places if other.ends == place.ends]
        share = _SOON if place.early else (peers.index(place) + 1) / (len(peers) + 1)
        share = share if shares is None else shares[number] ** (1 + place.early)
        target, moved, unit = np.interp(share, [0, 1], place.ends), params.copy(), np.arange(len(params)) == k
        with np.errstate(all="ignore"):
            for _ in range(4):
                step, here = 1e-3 * (abs(moved[k]) or 1.0), place.at(moved)
                moved[k] += (target - here) * step / np.float64(place.at(moved + step * unit) - here)
        used[k] = True
        params[k] = moved[k] if problem.parameters.inside(moved)[k] else params[k]
    return params, used


def _cycle(observed: Observed, axis: int) -> float:
    """The strongest period of a series along a coordinate, of those that it holds twice."""
    places, site = np.unique(observed.points[:, axis], return_inverse=True)
    even = np.linspace(places[0], places[-1], _SPECTRUM)
    means = np.interp(even, places, np.bincount(site, observed.values) / np.bincount(site))
    detail = means - np.polynomial.Polynomial.fit(np.arange(_SPECTRUM), means, 3)(np.arange(_SPECTRUM))
    power = np.abs(np.fft.rfft(detail, _PADDING * _SPECTRUM))
    return float(np.ptp(even) * _PADDING / (2 * _PADDING + power[2 * _PADDING :].argmax())) or 1.0


def _along(problem: Problem, number: int, unknowns: Array, shares: Array) -> Array:
    """A switch's function at these shares of its coordinate's range."""
    points = problem.core[0] + shares[:, None] * problem.widths
    return problem.switch(number, points, problem.typical_values(len(points)), unknowns)[0]


def _spacing(problem: Problem, number: int, unknowns: Array) -> float:
    """Between the zeros of a switch that is a sine, as that of `floor` is. NaN for any other."""
    levels = _along(
        problem, number, unknowns, np.add.outer([0.137, 0.611], [-_NEAR, 0, _NEAR]).ravel()
    ).reshape(2, 3)
    with np.errstate(all="ignore"):
        turns = np.sqrt(-np.diff(levels, 2)[:, 0] / levels[:, 1])
    width = problem.widths[problem.spec.switches[number].axes[0]]
    return (
        float(np.pi * _NEAR * width / turns[0])
        if turns[0] > 0 and np.isclose(turns[0], turns[1], 1e-2, 0)
        else np.nan
    )


def _first_turn(problem: Problem, number: int, unknowns: Array) -> float:
    """Of a switch that repeats, if it went on as it starts."""
    (axis,), (first, second) = (
        problem.spec.switches[number].axes,
        _along(problem, number, unknowns, np.array([_NEAR, 2 * _NEAR])),
    )
    return float(problem.core[0, axis] + _NEAR * problem.widths[axis] * (1 + first / (first - second)))


def _shifted(problem: Problem, call: Function, unknowns: Array) -> float:
    """Where a delta lies, or where a table's argument is at the start of the range."""
    axis, rate, offset = shift_of(problem, call, unknowns) or (0, 1.0, np.nan)
    return ((0.0 if call.base is None else problem.core[0, axis]) - offset) / rate


def _threshold(problem: Problem, number: int, term: int, unknowns: Array) -> float:
    """The value of a term at which a switch turns."""
    level, gradient = problem.switch(number, problem.core[:1], problem.typical_values(1), unknowns)
    return float(problem.typical[term] - level[0] / gradient[term, 0])


def _sensor(problem: Problem, index: int, unknowns: Array) -> float:
    middle = problem.core.mean(axis=0, keepdims=True)
    return float(problem.relation(index, middle, problem.typical_values(1), unknowns).value[0])
