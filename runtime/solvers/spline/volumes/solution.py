"""A field on the volumes: how it is solved for, how it responds to the unknowns, and how wrong it may be."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import TooLarge
from pdekern.runtime.solvers.breaks import halved, moving_marks
from pdekern.runtime.solvers.readings import SHIFT, Readings, Seen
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
        corners, clock = _corners(first)[axis], halved(first.breaks[time])
        resolution = resolution or Resolution(plan.first_plan(first.breaks[axis], corners), _TOLERANCES[0])
        nodes = plan.through(plan.joined(corners, sites[:, axis], 2 * len(resolution.plan)), resolution.plan)
        layered = any(spec.axes_of(index) for index in spec.of_kind("law"))
        frame = Frame(structure, halved(nodes), clock, corners if layered else corners[[0, -1]])
        steps = Steps(plan.joined(clock, sites[:, time], _MOST_STOPS)[1:], resolution.tolerance, True)
        course = marched(frame, problem, unknowns, steps, resolution.extremes, laws)
        resolution = replace(resolution, extremes=course.extremes)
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
        near = np.all(np.abs(unknowns - self.chosen_at) <= _NEAR * self._sizes)
        if near and (moved := self._stretched(unknowns)):
            return moved._repeated(moved.frame, moved.course.times, unknowns)
        return Solution.of(self.frame.structure, self.problem, unknowns, self.resolution)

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
        return steepness(self.frame.pieces(laws), laws, self.course.extremes)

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
            # Every node counts alike, or one where a law has an all but infinite slope would decide.
            sizes = np.abs(found.by_terms) * np.maximum(np.abs(values), problem.slight_terms[:, None])
            sizes = sizes.sum(axis=0) + np.abs(found.value - (found.by_terms * values).sum(axis=0))
            kept = np.isfinite(sizes + found.by_params.sum(axis=0)) & (sizes > 0)
            rates = np.linalg.norm(found.by_params[:, kept] / sizes[kept], axis=1)
            scales[rates > 0] = np.minimum(scales[rates > 0], np.sqrt(kept.sum()) / rates[rates > 0])
        for k in problem.spec.moving_params:
            step = 1e-7 * (abs(self.unknowns[k]) or 1.0)
            if moved := self._stretched(self.unknowns + step * (np.arange(len(self.unknowns)) == k)):
                each = zip(moved.first.moving, self.first.moving, problem.widths, strict=True)
                shift = max(np.abs(new - old).max(initial=0) / width for new, old, width in each)
                scales[k] = min(scales[k], SHIFT * step / shift if shift else np.inf)
        return scales

    def responses(self) -> Array:
        """The (unknowns, times, nodes) derivatives of the field.

        Those of the residuals are differences between two tables, so they hold for a kink that moves too.
        """
        if self.field.size * len(self.unknowns) > MOST_RESPONSES:
            raise TooLarge(TOO_LARGE)
        own, scheme, times, field, _ = self.course
        right, base = np.empty((len(self.unknowns), *field.shape)), self._residuals(own)
        for k, (step, moved) in enumerate(self._nudged):
            laws = replace(own, unknowns=moved.unknowns, layers=moved.frame.layers).refined(_LEEWAY)
            before = base if laws.knots is own.knots else self._residuals(replace(own, knots=laws.knots))
            right[k] = (before - moved._residuals(laws)) / step
        sweep(tuple(scheme), times, field, right, True)
        return right

    @property
    def motions(self) -> tuple[tuple[int, float, Grid], ...]:
        """As `SplineField.motions`."""
        return tuple(
            (k, self._nudged[k][0], self._nudged[k][1].grid) for k in self.problem.spec.moving_params
        )

    def seen_moving(self) -> list[Seen]:
        """The readings, with what the motion of the nodes adds to their derivatives."""
        seen = [replace(one, by_unknowns=one.by_unknowns.copy()) for one in self.seen]
        for k in self.problem.spec.moving_params:
            step, moved = self._nudged[k]
            for one, other in zip(seen, moved.seen, strict=True):
                one.by_unknowns[:, k] = (other.values - one.values) / step
        return seen

    @cached_property
    def checks(self) -> list[Check]:
        """In space, then in time. A front that is not resolved misleads any linear estimate, so each is from
        a true solution: on every other node, and then on those with the steps halved.
        """
        frame, times = replace(self.frame, nodes=self.frame.nodes[::2]), self.course.times
        coarse, stepped = (self._repeated(frame, own, self.unknowns) for own in (times, halved(times)))
        checks, grid = [], self._grid(frame.nodes)
        shared = np.r_[0 : len(self.frame.nodes) : 2, len(self.frame.nodes) : self.field.shape[1]]
        # At second order the first share would be a third. At a front the order is nearer to one.
        for fine, own, share in ((self, shared, 0.5), (stepped, np.arange(len(shared)), 4 / 3)):
            new, old = (one.field[one.course.times.searchsorted(times)] for one in (fine, coarse))
            change = [share * (a.values - b.values) for a, b in zip(fine.seen, coarse.seen, strict=True)]
            checks.append(Check(grid, share * (new[:, own] - old), change))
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
            axis, (_, scheme, times, field, _) = structure.space[0], self.course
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

    @cached_property
    def _nudged(self) -> list[tuple[float, "Solution"]]:
        """For each unknown, a small step within its bounds, and this field on the nodes as they then lie."""
        found, upper = [], self.problem.parameters.upper
        for k, size in enumerate(_NUDGE * self._sizes):
            for step in (-size,) if k < len(upper) and self.unknowns[k] + size > upper[k] else (size, -size):
                unknowns = self.unknowns + step * (np.arange(len(self.unknowns)) == k)
                if moved := self._stretched(unknowns):
                    break
            found.append((step, replace(moved or self, unknowns=unknowns)))
        return found

    def _stretched(self, unknowns: Array) -> "Solution | None":
        """With nodes and steps that follow the switches which these move. None if one passes a reading."""
        if not np.any((unknowns != self.unknowns)[self.problem.spec.moving_params]):
            return self
        first, maps = self.first, list[Callable[[Array], Any]]()
        time, axis = self.frame.structure.time or 0, self.frame.structure.space[0]
        moving = tuple(first.inner(k, moving_marks(self.problem, k, unknowns)) for k in range(2))
        for k, nodes in enumerate(self.grid.mesh.breaks):
            before = np.union1d(_corners(first)[k], np.intersect1d(self.problem.sites[:, k], nodes))
            after = np.union1d(np.setdiff1d(before, first.moving[k]), moving[k])
            if not np.array_equal(np.isin(before, first.moving[k]), np.isin(after, moving[k])):
                return None
            maps.append(partial(np.interp, xp=before, fp=after))
        nodes, borders = maps[axis](self.frame.nodes), maps[axis](self.frame.borders)
        breaks = tuple(moved(own) for moved, own in zip(maps, first.breaks, strict=True))
        return replace(
            self,
            first=replace(first, breaks=breaks, moving=moving),
            frame=Frame(self.frame.structure, nodes, maps[time](self.frame.clock), borders),
            course=self.course._replace(times=maps[time](self.course.times)),
        )

    def _grid(self, nodes: Array) -> Grid:
        structure = self.frame.structure
        mesh = Mesh(self.first.breaks, _corners(self.first)).with_breaks(
            structure.time or 0, self.course.times
        )
        return Grid(structure, mesh.with_breaks(structure.space[0], nodes))

    def _repeated(self, frame: Frame, times: Array, unknowns: Array) -> "Solution":
        """By these steps."""
        laws, steps = self.course.laws, Steps(times[1:], self.resolution.tolerance, False)
        if unknowns is not self.unknowns:
            laws = replace(laws, unknowns=unknowns, layers=frame.layers).refined(_LEEWAY)
        course = marched(frame, self.problem, unknowns, steps, self.resolution.extremes, laws)
        return replace(self, unknowns=unknowns, frame=frame, course=course)

    def _residuals(self, laws: Laws) -> Array:
        """Of this field, under other laws. The first row is what changes in that of the start."""
        out = np.empty((1, *self.field.shape))
        sweep(tuple(self.frame.scheme(laws)), self.course.times, self.field, out, False)
        out[0, 0] = -self.frame.start(self.problem, laws.unknowns)
        return out[0]


def _corners(mesh: Mesh) -> tuple[Array, ...]:
    return tuple(map(np.union1d, mesh.corners, mesh.moving))
