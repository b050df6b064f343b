"""A field on the volumes: how it is solved for, how it responds to the unknowns, and how wrong it may be."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.problem import Linearised, Problem
from pdekern.runtime.solvers.base import TooLarge, Unsolved
from pdekern.runtime.solvers.breaks import halved
from pdekern.runtime.solvers.readings import Readings, Seen
from pdekern.runtime.solvers.spline.forcing import Forcing
from pdekern.runtime.solvers.spline.mesh import Mesh, first_mesh
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.volumes.balance import STORED, Scheme
from pdekern.runtime.solvers.spline.volumes.grid import Grid, planned, through
from pdekern.runtime.solvers.spline.volumes.laws import Laws
from pdekern.runtime.solvers.spline.volumes.march import BEYOND, DONE, FULL, march, sweep
from pdekern.runtime.solvers.spline.volumes.scheme import Frame
from pdekern.runtime.solvers.spline.volumes.steepness import steepness
from pdekern.runtime.solvers.tuning import MOST_RESPONSES, TOO_LARGE

_FIRST_ELEMENTS, _FIRST_TOLERANCE = 24, 3e-4  # of the coarser of its two meshes, and of the local error
_WALL = 0.03  # of an even element: the width of the first at a wall, where the field changes fastest
_MOST_VALUES = 12_000_000  # of the field, at all times
_MOST_ELEMENTS = 8000
_MOST_STOPS = 1000  # times of readings at which steps end. Between more, the field is interpolated
_WIDENINGS = 12  # of the laws' table, each by up to _WIDER times, before the field counts as unbounded
_WIDER = 5.0
_NUDGE = 1e-5  # of a scale: the step of a difference quotient. The laws' rounding error is up to 1e-9
_NEAR = 0.03  # of a scale
_SAMPLE = 200
_FOCUS = 0.05, 0.01  # the share of the elements that is drawn to the readings, and their reach over the span
_AIM = 0.35  # of the tolerance, for the error along each coordinate


class Lost(Unsolved):
    """The march failed, among values at which the laws have this `steepness`."""

    def __init__(self, cause: str, steepness: float) -> None:
        super().__init__(cause)
        self.steepness = steepness


@dataclass(frozen=True)
class Resolution:
    """What a discretisation is laid from, wherever the readings and the switches are."""

    plan: Array  # breaks in space, each element of which is halved
    tolerance: float  # of the local error, as a share of the range of the storage
    extremes: Array | None = None  # of the field, in the last solution


@dataclass(frozen=True)
class Check:
    """The error along one coordinate."""

    grid: Grid
    correction: Array  # to the field, on that grid
    change: list[Array]  # in each series of readings


@dataclass(frozen=True, eq=False)
class Solution:
    problem: Problem
    unknowns: Array
    resolution: Resolution
    first: Mesh  # with the model's corners, and steps in time that show its known functions
    frame: Frame
    laws: Laws
    scheme: Scheme
    times: Array
    field: Array  # (times, nodes)
    chosen_at: Array  # the unknowns that the steps were chosen for

    @classmethod
    def of(
        cls,
        structure: Structure,
        problem: Problem,
        unknowns: Array,
        resolution: Resolution | None = None,
        rougher: "Solution | None" = None,
    ) -> "Solution":
        """A `rougher` solution at the same unknowns lends what does not depend on the resolution."""
        first = rougher.first if rougher else first_mesh(structure, unknowns, None)
        time, axis = _axes(structure)
        resolution = resolution or Resolution(_first_plan(first, axis), _FIRST_TOLERANCE)
        sites, corners, spec = problem.sites, first.corners[axis], problem.spec
        sensors = np.unique(sites[:, axis])
        fixed = _joined(corners, sensors if len(sensors) <= 2 * len(resolution.plan) else sensors[:0])
        layered = any(spec.axes_of(index) for index in spec.of_kind("law"))
        frame = Frame(
            structure,
            halved(through(fixed, resolution.plan)),
            halved(first.breaks[time]),
            corners if layered else corners[[0, -1]],
        )
        read = np.unique(sites[:, time])
        stops = _joined(frame.clock, read[: len(read) * (len(read) <= _MOST_STOPS)])[1:]
        laws, scheme, times, field = _marched(frame, problem, unknowns, resolution, stops, True, rougher and rougher.laws)
        resolution = replace(resolution, extremes=np.array([field.min(), field.max()]))
        return cls(problem, unknowns, resolution, first, frame, laws, scheme, times, field, unknowns)

    def with_problem(self, problem: Problem, unknowns: Array) -> "Solution":
        if np.array_equal(problem.sites, self.problem.sites) and problem.functions == self.problem.functions:
            return replace(self, problem=problem).at(unknowns)
        return Solution.of(self.frame.structure, problem, unknowns, self.resolution)

    def at(self, unknowns: Array) -> "Solution":
        """Near where the steps were chosen it keeps them, so that the readings change smoothly."""
        if np.array_equal(unknowns, self.unknowns):
            return self
        if np.any(np.abs(unknowns - self.chosen_at) > _NEAR * self._sizes):
            return Solution.of(self.frame.structure, self.problem, unknowns, self.resolution)
        return self._repeated(self.frame, self.times, unknowns)

    @cached_property
    def grid(self) -> Grid:
        breaks = self.first.with_breaks(self.frame.structure.time or 0, self.times)
        return Grid(self.frame.structure, breaks.with_breaks(self.frame.structure.space[0], self.frame.nodes))

    @cached_property
    def seen(self) -> list[Seen]:
        forcing = Forcing(self.problem, self.unknowns, magnitude=np.abs(self.field[[0, -1]]).max())
        return Readings(self.grid, self.problem).linearise(self.field, forcing)

    @cached_property
    def scales(self) -> Array:
        """Of the parameters, from the model's own relations at a sample of the nodes."""
        problem, grid, scales = self.problem, self.grid, np.full(len(self.problem.parameters), np.inf)
        sample = spread_points(np.array([[0.0, 0.0], [1.0, 1.0]]), _SAMPLE)
        nodes = np.column_stack([own[(s * (len(own) - 1)).astype(int)] for own, s in zip(grid.mesh.breaks, sample.T, strict=True)])
        for index in problem.constraints:
            points, values = nodes.clip(*problem.region(index)), np.zeros((len(problem.terms), _SAMPLE))
            for term in problem.spec.relations[index].terms:
                values[term] = grid.read(grid.stencils(tuple(problem.terms[term]), points), self.field.ravel())
            relation = problem.relation(index, points, values, self.unknowns)
            finite = np.isfinite(relation.value + relation.by_terms.sum(axis=0) + relation.by_params.sum(axis=0))
            relation = Linearised(relation.value[finite], relation.by_terms[:, finite], relation.by_params[:, finite])
            scales = np.fmin(scales, relation.scales(values[:, finite], problem.slight_terms))
        return scales

    @cached_property
    def _sizes(self) -> Array:
        """A finite scale for each unknown."""
        params, curves = self.unknowns[: len(self.scales)], self.problem.curves
        own = np.where(self.scales < np.inf, self.scales, np.abs(params) + (params == 0))
        each = zip(curves, own[len(own) - len(curves) :], strict=True)
        return np.concatenate([own, *(np.full(c.size, 1.0 if c.bounded else level) for c, level in each)])

    def responses(self) -> Array:
        """The (unknowns, times, nodes) derivatives of the field.

        Those of the residuals are differences between two tables, so they hold for a kink that moves too.
        """
        if self.field.size * len(self.unknowns) > MOST_RESPONSES:
            raise TooLarge(TOO_LARGE)
        right, base = np.empty((len(self.unknowns), *self.field.shape)), self._residuals(self.laws)
        upper = self.problem.parameters.upper
        for k, nudge in enumerate(_NUDGE * self._sizes):
            nudge *= -1 if k < len(upper) and self.unknowns[k] + nudge > upper[k] else 1
            moved = self.unknowns + nudge * (np.arange(len(right)) == k)
            laws = replace(self.laws, unknowns=moved).refined(leeway=4.0)
            own = base if laws.knots is self.laws.knots else self._residuals(replace(laws, unknowns=self.unknowns))
            right[k] = (own - self._residuals(laws)) / nudge
        sweep(tuple(self.scheme), self.times, self.field, right, True)
        return right

    @cached_property
    def checks(self) -> list[Check]:
        """In space, then in time. A front that is not resolved misleads any linear estimate, so each is from a
        true solution: on every other node, and then on those with the steps halved.
        """
        frame = replace(self.frame, nodes=self.frame.nodes[::2])
        coarse = self._repeated(frame, self.times, self.unknowns)
        stepped = self._repeated(frame, halved(self.times), self.unknowns)
        checks = []
        # At second order the first share would be a third. At a front the order is nearer to one.
        for fine, share in ((self, 0.5), (stepped, 4 / 3)):
            own = fine.field[fine.times.searchsorted(self.times)][:, :: 2 if fine is self else 1]
            correction = share * (own - coarse.field[coarse.times.searchsorted(self.times)])
            change = [share * (a.values - b.values) for a, b in zip(fine.seen, coarse.seen, strict=True)]
            checks.append(Check(replace(coarse, times=self.times).grid, correction, change))
        return checks

    def refined(self, errors: Array, where: Array) -> "Solution":
        """For these errors in space and in time, in tolerances. `where` has that in space at each site."""
        (in_space, in_time), old = np.clip(errors / _AIM, 1, 16), self.resolution
        count = len(self.frame.nodes) / 2 * np.sqrt(in_space)
        tolerance = old.tolerance / in_time**1.5
        values = self.field.size * np.sqrt(in_space * in_time)
        if count > _MOST_ELEMENTS / 2 or values > _MOST_VALUES or tolerance < 1e-11:
            raise TooLarge(TOO_LARGE)
        first = self.first.breaks[self.frame.structure.space[0]]
        plan = planned(self.frame.nodes, self._wanted() * self._focus(where), first, count) if in_space > 1 else old.plan
        return Solution.of(self.frame.structure, self.problem, self.unknowns, Resolution(plan, tolerance, old.extremes), self)

    @cached_property
    def steepness(self) -> float:
        return steepness(self.frame.pieces(self.laws), self.laws, np.array([self.field.min(), self.field.max()]))

    def _repeated(self, frame: Frame, times: Array, unknowns: Array) -> "Solution":
        laws = self.laws if unknowns is self.unknowns else replace(self.laws, unknowns=unknowns).refined(4.0)
        laws, scheme, times, field = _marched(frame, self.problem, unknowns, self.resolution, times[1:], False, laws)
        return replace(self, unknowns=unknowns, frame=frame, laws=laws, scheme=scheme, times=times, field=field)

    def _residuals(self, laws: Laws) -> Array:
        out = np.empty((1, *self.field.shape))
        sweep(tuple(self.frame.scheme(laws)), self.times, self.field, out, False)
        out[0, 0] = -self.frame.start(self.problem, laws.unknowns)
        return out[0]

    def _wanted(self) -> Array:
        """For each element, its width times the root of the storage's curvature, which evens out the error."""
        scheme, widths, time = self.scheme, np.diff(self.frame.nodes), self.frame.structure.time or 0
        since, read = self.times - self.times[0], self.problem.sites[:, time] - self.times[0]
        # Early times count for as much as the readings then do.
        weights = np.diff(since, prepend=0) / (since + read[read > 0].min(initial=since[-1]))
        bends = np.zeros(len(widths))
        stored = np.flatnonzero(scheme.pieces[:, 0] == STORED)
        for layer in np.unique(scheme.laws[0]):
            first, last = np.flatnonzero(scheme.laws[0] == layer)[[0, -1]]
            own = slice(first, last + 1)
            storage = scheme.weights[stored, 0, last] @ scheme.table[scheme.laws[stored, last], 1:, 0]
            values = np.interp(self.field[:, first : last + 2], scheme.knots, storage)
            slopes = np.diff(values / (np.ptp(values) + 1e-300), axis=1) / widths[own]
            curvature = weights @ np.abs(np.diff(slopes, axis=1)) / (widths[own][1:] + widths[own][:-1])
            bends[own] = np.maximum(np.append(curvature, 0), np.append(0, curvature))
        return widths * np.sqrt(bends)

    def _focus(self, where: Array) -> Array:
        """A front arrives on time on any mesh, and soon takes its shape, so elements count most near a reading."""
        nodes, axis = self.frame.nodes, self.frame.structure.space[0]
        places, worst = self.problem.sites[:, axis], np.zeros(len(nodes))
        np.maximum.at(worst, nodes.searchsorted(places).clip(max=len(nodes) - 1), np.abs(where))
        worst[[0, -1]] = worst.max()  # what enters wrongly at first is never made up
        pull, middles = np.sqrt(worst / (worst.max() + 1e-300)), (nodes[1:] + nodes[:-1]) / 2
        read, reach = np.flatnonzero(pull), _FOCUS[1] * self.problem.widths[axis]
        near = (pull[read] / (1 + np.abs(middles[:, None] - nodes[read]) / reach)).max(axis=1, initial=0)
        return near + _FOCUS[0]


STATS = [0, 0, 0]


def _marched(
    frame: Frame,
    problem: Problem,
    unknowns: Array,
    resolution: Resolution,
    stops: Array,
    checked: bool,
    laws: Laws | None,
) -> tuple[Laws, Scheme, Array, Array]:
    """The table of the laws is widened until it holds the field."""
    start, nodes = frame.start(problem, unknowns), len(frame.nodes)
    times = np.empty(_MOST_VALUES // max(nodes, 100))
    field = np.empty((len(times), nodes))
    times[0], field[0] = frame.clock[0], start
    known = np.append(start, frame.held(problem, unknowns) if resolution.extremes is None else resolution.extremes)
    reach = np.ptp(known) or 4 * (np.abs(known).max() or problem.scales[0, 1])
    extremes = np.array([known.min(), known.max()]) + reach * np.array([-1e-4, 1e-4])
    ends = extremes + reach * np.array([-0.25, 0.25])
    laws = laws or Laws.over(problem, unknowns, frame.layers, ends)
    for left in range(_WIDENINGS, -1, -1):
        scheme, seen, ends = frame.scheme(laws), extremes.copy(), laws.knots[[0, -1]]
        ending, count, its = march(tuple(scheme), stops, resolution.tolerance, checked, seen, times, field)
        STATS[0] += 1; STATS[1] += its; STATS[2] += its * nodes
        if ending != BEYOND or not left:
            break
        passed = np.array([-1.0 * (seen[0] < ends[0]), seen[1] > ends[1]])
        laws = Laws.over(problem, unknowns, frame.layers, ends + _WIDER * np.ptp(ends) * passed)
    if ending == FULL:
        raise TooLarge("the solution has more detail in time than the limit on steps allows")
    stray = 1e-3 * np.ptp(seen)
    if field[:count].min() < laws.defined[0] - stray or field[:count].max() > laws.defined[1] + stray:
        raise Unsolved("the field reaches values at which the model is not finite")
    if ending != DONE:
        name = problem.spec.names[frame.structure.time or 0]
        cause = f"the solution could not be followed past {name} = {times[count - 1]:.4g}"
        raise Lost(cause, steepness(frame.pieces(laws), laws, seen))
    return laws, scheme, times[:count].copy(), field[:count].copy()


def _axes(structure: Structure) -> tuple[int, int]:
    return structure.time or 0, structure.space[0]


def _first_plan(first: Mesh, axis: int) -> Array:
    even = through(first.breaks[axis], first.breaks[axis])
    for _ in range(6):
        even = halved(even)
    wanted, corners = np.zeros(len(even) - 1), even.searchsorted(first.corners[axis])
    wanted[corners.clip(max=len(wanted) - 1)] = 0.01
    wanted += np.diff(np.interp(even, first.breaks[axis], np.linspace(0, 1, len(first.breaks[axis]))))
    return planned(even, wanted, first.breaks[axis], max(_FIRST_ELEMENTS, 2 * len(first.breaks[axis])))


def _joined(fixed: Array, others: Array) -> Array:
    """The fixed places, with those of the others that lie between them and clear of any."""
    near, others = 1e-9 * (np.abs(others) + np.ptp(others) if len(others) else 0), others
    clear = fixed.searchsorted(others - near) == fixed.searchsorted(others + near, "right")
    clear &= (fixed[0] < others) & (others < fixed[-1]) & (np.diff(others, prepend=-np.inf) > near)
    return np.union1d(fixed, others[clear])
