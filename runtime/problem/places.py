"""Places that parameters set: of switches, thresholds, impulses, lags and sensors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.calls import shift_of
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Function

_SOON = 0.05  # of the range: how far into it a lag or an impulse in time is first sought


@dataclass(frozen=True)
class Place:
    axis: int  # a coordinate or, counting on from the last of those, a term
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
    spec, found = problem.spec, []
    for number in (number for number in spec.moving_switches if spec.switches[number].straight):
        switch = spec.switches[number]
        found.append(Place(switch.axes[0], switch.params, partial(straight_zero, problem, number)))
    for number, switch in enumerate(spec.switches):
        if switch.on_field and switch.params and switch.kind == "jump":
            gradient = problem.switch(
                number, problem.core[:1], problem.typical_values(1), np.ones(problem.size)
            )[1]
            term = int(np.argmax(gradient[:, 0] != 0))
            found.append(
                Place(len(spec.names) + term, switch.params, partial(_threshold, problem, number, term))
            )
    for call in (spec.functions[column] for column in spec.moving_calls):
        argument = spec.relations[call.argument or 0]
        early = call.base is not None or argument.axes[0] == spec.time
        found.append(Place(argument.axes[0], argument.params, partial(_shifted, problem, call), early))
    for index in spec.of_kind("argument"):
        if (relation := spec.relations[index]).across is not None and relation.params:
            found.append(Place(relation.across, relation.params, partial(_sensor, problem, index)))
    return list({(place.axis, place.params): place for place in found}.values())


def with_places(
    problem: Problem, params: Array, free: Array, shares: Array | None = None
) -> tuple[Array, Array]:
    """The parameters that put each place at its share of its range, as far as bounds and `free` flags allow.

    By default they are spread evenly. Also flags for those that were meant to set a place.
    """
    places, params, used = places_in(problem), params.copy(), np.zeros(len(params), bool)
    spreads = np.append(problem.scales[:, 1], problem.typical[len(problem.scales) :])
    means = np.append(problem.scales[:, 0], np.zeros(len(spreads) - len(problem.scales)))
    lower, widths = np.append(problem.core[0], means - 1.5 * spreads), np.append(problem.widths, 3 * spreads)
    for number, place in enumerate(
        places := sorted(places, key=lambda place: (len(place.params), place.params))
    ):
        own = [k for k in map(problem.spec.in_formulas.index, place.params) if free[k] and not used[k]]
        if not own:
            continue
        peers = [other for other in places if other.axis == place.axis]
        share = _SOON if place.early else (peers.index(place) + 1) / (len(peers) + 1)
        share = share if shares is None else shares[number] ** (1 + place.early)
        k, target, moved = (
            own[0],
            lower[place.axis] + share * widths[place.axis],
            params.copy(),
        )
        with np.errstate(all="ignore"):
            for _ in range(4):
                step, here = 1e-3 * (abs(moved[k]) or 1.0), place.at(moved)
                moved[k] += (
                    (target - here)
                    * step
                    / np.float64(place.at(moved + step * (np.arange(len(params)) == k)) - here)
                )
        used[k] = True
        params[k] = moved[k] if problem.parameters.inside(moved)[k] else params[k]
    return params, used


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
