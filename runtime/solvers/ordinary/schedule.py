"""The stretches of time over which a run's equations are smooth, and its inputs and doses on each."""

from typing import NamedTuple

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.calls import shift_of
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.places import straight_zero
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Unsolved, Unsuited
from pdekern.runtime.solvers.breaks import marks_of

_PLACES = np.linspace(0.1, 0.9, 6)  # in a stretch, at which the quintic of an input's course is read
_TO_POWERS = np.linalg.inv(np.vander(_PLACES)).T
_NUDGE = 1e-6  # of a parameter, in a central difference of the time of a switch


class Course(NamedTuple):
    """Stretch k ends at `times[k]`, so the first has no length.

    Where a parameter moves a jump, the sensitivities gain the rates before it less those after it, times how
    fast it moves. A dose moves as a whole, so the rates within it never enter. Each such term is a shift.
    """

    times: Array
    levels: (
        Array  # (stretches, given columns, powers): polynomials in the share of the stretch, highest first
    )
    sudden: np.ndarray  # flags for the stretches in which a dose is given
    margin: float  # a time too short to matter, but longer than the rounding of a switch
    shifts: (
        np.ndarray
    )  # (shifts, 3), in order: at which time; with which stretch's levels; so many margins later
    slopes: Array  # (shifts, parameters): the multiples of those rates


class _Table(NamedTuple):
    """Doses or steps, read at `rate` * t plus the value of their argument at t = 0."""

    column: int
    argument: int
    rate: float
    knots: Array
    values: Array  # each dose, or the level before the first step and after each
    pulses: bool


class Schedule:
    """For a model that `System` has accepted."""

    def __init__(self, problem: Problem) -> None:
        spec, usual = problem.spec, 0.7 + 0.1 * np.arange(problem.size)
        self.problem, self.width = problem, float(problem.impulse_widths[0])
        self._readings = np.concatenate([one.points[:, 0] for one in problem.observed])
        self._start, self._end = problem.box[0, 0], self._readings.max()
        self._switches = [k for k in spec.moving_switches if spec.switches[k].relation in spec.equations]
        read = sorted({column for index in spec.equations for column in spec.relations[index].given})
        functions = [problem.functions[number] for number, *_ in spec.given]
        self._inputs = {k: one for k in read if isinstance(one := functions[k], Input)}
        self._tables = [self._table(k, usual) for k in read if spec.functions[k].argument is not None]
        self.consts = np.array([0.0 if isinstance(one, Input) else one for one in functions], float)
        knots = [one.knots[0] for one in self._inputs.values() if not one.steps]
        self._marks = np.concatenate([marks_of(problem, 0, usual), *knots])
        self._fixed = None if spec.moving_params else self._made(usual)

    def at(self, params: Array) -> tuple[Course, Array]:
        """With the place among its times of each site."""
        return self._fixed or self._made(params)

    def _table(self, column: int, usual: Array) -> _Table:
        call = self.problem.spec.functions[column]
        if call.argument is None or not (shift := shift_of(self.problem, call, usual)):
            raise Unsuited("a lag is not finite")
        table = None if call.base is None else self.problem.functions[call.base]
        knots, values = (
            (table.knots[0], table.values) if isinstance(table, Input) else (np.zeros(1), np.ones(1))
        )
        pulses = call.kind == "impulse"
        return _Table(column, call.argument, shift[1], knots if pulses else knots[1:], values, pulses)

    def _made(self, params: Array) -> tuple[Course, Array]:
        edges, jumps = list[Array](), list[tuple[Array, int, int, Array]]()  # the latter are to be shifts
        nothing = np.zeros((len(self.problem.terms), 1))
        for number, table in enumerate(self._tables, 1):
            lag = self.problem.relation(table.argument, np.zeros((1, 1)), nothing, params)
            if not np.isfinite(lag.value[0]):
                raise Unsolved("a lag is not finite")
            edges.append((table.knots - lag.value[0]) / table.rate)
            if (slope := -lag.by_params[:, 0] / table.rate).any():
                edges[-1] += 4 * number * self.width  # off any other jump, whose rates are not its own
                jumps += [(edges[-1], 0, 0, slope), (edges[-1] + table.pulses * self.width, 1, 0, -slope)]
        for time, slope in self._moving_switches(params):
            jumps += [(np.array([time]), 0, -1, slope), (np.array([time]), 0, 1, -slope)]
        ends = [own + self.width for own, table in zip(edges, self._tables, strict=True) if table.pulses]
        marks = np.concatenate([self._marks, *edges, *ends, *(jump[0] for jump in jumps)])
        times = np.unique(np.concatenate([[self._start], marks[self._within(marks)], self._readings]))
        shifts, slopes = [np.zeros((0, 3), np.int64)], [np.zeros((0, len(params)))]
        for own, later, margins, slope in jumps:
            at = times.searchsorted(own[self._within(own)])[:, None]
            shifts.append(at * [1, 1, 0] + [0, later, margins])
            slopes.append(slope + 0.0 * at)
        order = np.argsort(np.concatenate(shifts)[:, 0], kind="stable")
        course = Course(
            times,
            *self._levels(times, edges),
            self.width / 4,
            *(np.concatenate(e)[order] for e in (shifts, slopes)),
        )
        return course, times.searchsorted(self._readings)

    def _within(self, times: Array) -> np.ndarray:
        return (self._start < times) & (times < self._end)

    def _moving_switches(self, params: Array) -> list[tuple[float, Array]]:
        """The time of each, once however many equations hold it, and its derivatives."""
        spec, found = self.problem.spec, list[tuple[float, Array]]()
        for number in self._switches:
            time, slope = straight_zero(self.problem, number, params), np.zeros(len(params))
            if not self._start < time < self._end:
                continue
            for k in map(spec.in_formulas.index, spec.switches[number].params):
                step = _NUDGE * (abs(params[k]) or 1.0) * (np.arange(len(params)) == k)
                later, earlier = (straight_zero(self.problem, number, params + h) for h in (step, -step))
                slope[k] = (later - earlier) / (2 * step[k])
            if not any(abs(time - t) < self.width and np.allclose(slope, s, 1e-3, 0) for t, s in found):
                found.append((time, slope))
        return found

    def _levels(self, times: Array, edges: list[Array]) -> tuple[Array, np.ndarray]:
        lengths = np.diff(times, prepend=times[0])
        powers = len(_PLACES) if not all(one.steps for one in self._inputs.values()) else 1
        levels, sudden = np.zeros((len(times), len(self.consts), powers)), np.zeros(len(times), bool)
        levels[..., -1], middles = self.consts, times - lengths / 2
        for column, one in self._inputs.items():
            if one.steps:
                levels[:, column, -1] = one.along(middles, 0)
            else:
                places = (times - lengths)[:, None] + np.outer(lengths, _PLACES)
                levels[:, column] = one.along(places.ravel(), 0).reshape(places.shape) @ _TO_POWERS
        for table, own in zip(self._tables, edges, strict=True):
            own, values = (own, table.values) if table.rate > 0 else (own[::-1], table.values[::-1])
            passed = own.searchsorted(middles)
            if table.pulses:
                start, size = own[passed - 1], values[passed - 1] / abs(table.rate)
                acts = (passed > 0) & (middles < start + self.width)
                # The width as rounding leaves it.
                levels[:, table.column, -1], sudden = (
                    acts * size / (start + self.width - start),
                    sudden | acts,
                )
            else:
                levels[:, table.column, -1] = values[passed]
        return levels, sudden
