"""A field on the volumes: how it is solved for, how it responds to the unknowns, and how wrong it may be."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.problem import Linearised, Problem
from pdekern.runtime.solvers.base import TooLarge
from pdekern.runtime.solvers.breaks import halved
from pdekern.runtime.solvers.readings import Readings, Seen
from pdekern.runtime.solvers.spline.forcing import Forcing
from pdekern.runtime.solvers.spline.mesh import Mesh, first_mesh
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.volumes import plan
from pdekern.runtime.solvers.spline.volumes.course import MOST_VALUES, Course, Steps, marched
from pdekern.runtime.solvers.spline.volumes.grid import Grid
from pdekern.runtime.solvers.spline.volumes.laws import Laws
from pdekern.runtime.solvers.spline.volumes.march import sweep
from pdekern.runtime.solvers.spline.volumes.scheme import Frame
from pdekern.runtime.solvers.spline.volumes.steepness import steepness
from pdekern.runtime.solvers.tuning import MOST_RESPONSES, TOO_LARGE

_TOLERANCES = 3e-4, 1e-11  # of the local error: the first, and the least
_MOST_ELEMENTS = 8000
_MOST_STOPS = 1000  # times of readings at which steps end. Between more, the field is interpolated
_NUDGE = 1e-5  # of a scale: the step of a difference quotient. The laws' rounding error is up to 1e-9
_NEAR = 0.03  # of a scale: how far the unknowns move before the steps are chosen afresh
_LEEWAY = 4.0  # tolerances: a table this good still serves at other unknowns
_SAMPLE = 200  # nodes that show the scales
_AIM = 0.35  # of the tolerance, for the error along each coordinate


@dataclass(frozen=True)
class Resolution:
    """What a discretisation is laid from, wherever the readings and the switches are."""

    plan: Array  # breaks in space, each element of which is halved
    tolerance: float  # of the local error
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
    first: Mesh  # with the model's corners, and breaks that show its known functions
    frame: Frame
    course: Course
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
        first, laws = (
            (rougher.first, rougher.course.laws) if rougher else (first_mesh(structure, unknowns, None), None)
        )
        time, axis, sites, spec = structure.time or 0, structure.space[0], problem.sites, problem.spec
        corners, clock = first.corners[axis], halved(first.breaks[time])
        resolution = resolution or Resolution(plan.first_plan(first.breaks[axis], corners), _TOLERANCES[0])
        nodes = plan.through(plan.joined(corners, sites[:, axis], 2 * len(resolution.plan)), resolution.plan)
        layered = any(spec.axes_of(index) for index in spec.of_kind("law"))
        frame = Frame(structure, halved(nodes), clock, corners if layered else corners[[0, -1]])
        steps = Steps(plan.joined(clock, sites[:, time], _MOST_STOPS)[1:], resolution.tolerance, True)
        course = marched(frame, problem, unknowns, steps, resolution.extremes, laws)
        resolution = replace(resolution, extremes=np.array([course.field.min(), course.field.max()]))
        return cls(problem, unknowns, resolution, first, frame, course, unknowns)

    @property
    def field(self) -> Array:
        return self.course.field

    def with_problem(self, problem: Problem, unknowns: Array) -> "Solution":
        if np.array_equal(problem.sites, self.problem.sites) and problem.functions is self.problem.functions:
            return replace(self, problem=problem).at(unknowns)
        return Solution.of(Structure(problem, unknowns), problem, unknowns, self.resolution)

    def at(self, unknowns: Array) -> "Solution":
        """Near where the steps were chosen it keeps them, so that the readings change smoothly."""
        if np.array_equal(unknowns, self.unknowns):
            return self
        if np.any(np.abs(unknowns - self.chosen_at) > _NEAR * self._sizes):
            return Solution.of(self.frame.structure, self.problem, unknowns, self.resolution)
        return self._repeated(self.frame, self.course.times, unknowns)

    @cached_property
    def grid(self) -> Grid:
        return self._grid(self.frame.nodes)

    @cached_property
    def seen(self) -> list[Seen]:
        forcing = Forcing(self.problem, self.unknowns, magnitude=np.abs(self.field).max())
        return Readings(self.grid, self.problem).linearise(self.field, forcing)

    @cached_property
    def steepness(self) -> float:
        laws = self.course.laws
        return steepness(self.frame.pieces(laws), laws, np.array([self.field.min(), self.field.max()]))

    @cached_property
    def scales(self) -> Array:
        """Of the parameters, from the model's own relations at a sample of the nodes."""
        problem, grid, scales = self.problem, self.grid, np.full(len(self.problem.parameters), np.inf)
        picks = spread_points(np.array([[0, 0], [len(own) - 1 for own in grid.mesh.breaks]], float), _SAMPLE)
        nodes = np.column_stack([own[picks[:, k].astype(int)] for k, own in enumerate(grid.mesh.breaks)])
        for index in problem.constraints:
            points, values = nodes.clip(*problem.region(index)), np.zeros((len(problem.terms), _SAMPLE))
            for term in problem.spec.relations[index].terms:
                values[term] = grid.read(
                    grid.stencils(tuple(problem.terms[term]), points), self.field.ravel()
                )
            found = problem.relation(index, points, values, self.unknowns)
            finite = np.isfinite(found.value + found.by_terms.sum(axis=0) + found.by_params.sum(axis=0))
            found = Linearised(found.value[finite], found.by_terms[:, finite], found.by_params[:, finite])
            scales = np.fmin(scales, found.scales(values[:, finite], problem.slight_terms))
        return scales

    def responses(self) -> Array:
        """The (unknowns, times, nodes) derivatives of the field.

        Those of the residuals are differences between two tables, so they hold for a kink that moves too.
        """
        if self.field.size * len(self.unknowns) > MOST_RESPONSES:
            raise TooLarge(TOO_LARGE)
        (own, scheme, times, field), upper = self.course, self.problem.parameters.upper
        right, base = np.empty((len(self.unknowns), *field.shape)), self._residuals(own)
        for k, nudge in enumerate(_NUDGE * self._sizes):
            nudge *= -1 if k < len(upper) and self.unknowns[k] + nudge > upper[k] else 1
            laws = replace(own, unknowns=self.unknowns + nudge * np.eye(len(right))[k]).refined(_LEEWAY)
            before = base if laws.knots is own.knots else self._residuals(replace(own, knots=laws.knots))
            right[k] = (before - self._residuals(laws)) / nudge
        sweep(tuple(scheme), times, field, right, True)
        return right

    @cached_property
    def checks(self) -> list[Check]:
        """In space, then in time. A front that is not resolved misleads any linear estimate, so each is from
        a true solution: on every other node, and then on those with the steps halved.
        """
        frame, times = replace(self.frame, nodes=self.frame.nodes[::2]), self.course.times
        coarse, stepped = (self._repeated(frame, own, self.unknowns) for own in (times, halved(times)))
        checks, grid = [], self._grid(frame.nodes)
        # At second order the first share would be a third. At a front the order is nearer to one.
        for fine, stride, share in ((self, 2, 0.5), (stepped, 1, 4 / 3)):
            new, old = (one.field[one.course.times.searchsorted(times)] for one in (fine, coarse))
            change = [share * (a.values - b.values) for a, b in zip(fine.seen, coarse.seen, strict=True)]
            checks.append(Check(grid, share * (new[:, ::stride] - old), change))
        return checks

    def refined(self, errors: Array, where: Array) -> "Solution":
        """For these errors in space and in time, in tolerances. `where` has that in space at each site."""
        (in_space, in_time), old, nodes = np.clip(errors / _AIM, 1, 16), self.resolution, self.frame.nodes
        count, tolerance = len(nodes) * np.sqrt(in_space), old.tolerance / in_time**1.5
        values = self.field.size * np.sqrt(in_space * in_time)
        if count > _MOST_ELEMENTS or values > MOST_VALUES or tolerance < _TOLERANCES[1]:
            raise TooLarge(TOO_LARGE)
        structure, sites, breaks = self.frame.structure, self.problem.sites, old.plan
        if in_space > 1:
            axis, (_, scheme, times, field) = structure.space[0], self.course
            since, read = times - times[0], sites[:, structure.time] - times[0]
            # Early times count for as much as they do in the readings.
            weights = np.diff(since, prepend=0) / (since + read[read > 0].min(initial=since[-1]))
            wanted = plan.curved(scheme, nodes, field, weights)
            wanted *= plan.pulled(nodes, sites[:, axis], where, self.problem.widths[axis])
            breaks = plan.planned(nodes, wanted, self.first.breaks[axis], count / 2)
        return Solution.of(
            structure, self.problem, self.unknowns, Resolution(breaks, tolerance, old.extremes), self
        )

    @cached_property
    def _sizes(self) -> Array:
        """A finite scale for each unknown."""
        params, curves = self.unknowns[: len(self.scales)], self.problem.curves
        own = np.where(self.scales < np.inf, self.scales, np.abs(params) + (params == 0))
        each = zip(curves, own[len(own) - len(curves) :], strict=True)
        return np.concatenate([own, *(np.full(c.size, 1.0 if c.bounded else level) for c, level in each)])

    def _grid(self, nodes: Array) -> Grid:
        structure = self.frame.structure
        mesh = self.first.with_breaks(structure.time or 0, self.course.times)
        return Grid(structure, mesh.with_breaks(structure.space[0], nodes))

    def _repeated(self, frame: Frame, times: Array, unknowns: Array) -> "Solution":
        """By these steps."""
        laws, steps = self.course.laws, Steps(times[1:], self.resolution.tolerance, False)
        laws = laws if unknowns is self.unknowns else replace(laws, unknowns=unknowns).refined(_LEEWAY)
        course = marched(frame, self.problem, unknowns, steps, self.resolution.extremes, laws)
        return replace(self, unknowns=unknowns, frame=frame, course=course)

    def _residuals(self, laws: Laws) -> Array:
        """Of this field, under other laws. The first row is what changes in that of the start."""
        out = np.empty((1, *self.field.shape))
        sweep(tuple(self.frame.scheme(laws)), self.course.times, self.field, out, False)
        out[0, 0] = -self.frame.start(self.problem, laws.unknowns)
        return out[0]
