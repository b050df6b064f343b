"""Meshes of space, which in three coordinates are prisms over a plane, and the first steps in time."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly, span_of, spread_points
from pdekern.runtime.problem.domain import inside
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.shapes import Shape
from pdekern.runtime.solvers.base import Unsuited
from pdekern.runtime.solvers.breaks import following_sources, halved, marks_of, zeros_of
from pdekern.runtime.solvers.elements.chart import Chart
from pdekern.runtime.solvers.elements.outline import Curves, outline_of
from pdekern.runtime.solvers.elements.plane import Plane, nodes_of
from pdekern.runtime.solvers.elements.structure import Structure
from pdekern.runtime.solvers.elements.triangulation import REENTRANT, Sizes, refined, triangulated

_ACROSS = {2: 4, 3: 3}  # elements across the domain at first, and across the readings, by space coordinates
_GRADE = 1.5  # how fast elements grow with the distance from where they are small
_FOCAL_GRADE = (
    1.0  # the same from a point. Any faster, and the triangles that touch it would pass as they are
)
_AT_CORNER = 1 / 6  # of the usual size: that at a re-entrant corner, where the gradient is infinite
_CORNERS = 16  # graded so at most. A digitised outline has hundreds, which are mild
_WIDEST = 1.6  # in the chart, towards an infinite end
_ASPECT = 4.0  # of a box with no curves in it, in the chart: a long one has long elements
_LENGTHS = {"x", "y", "z", "r"}  # coordinates that share a unit
_SAMPLES = 6000  # points at which known functions are searched for detail that the mesh would miss
_STEPS = 3  # in time, at least


@dataclass(frozen=True, eq=False)
class Mesh:
    chart: Chart
    plane: Plane
    layers: Array | None  # their breaks, in the chart

    @property
    def description(self) -> str:
        layers = "" if self.layers is None else f" x {len(self.layers) - 1} layers"
        return f"{len(self.plane.triangles)} triangles{layers}"

    def within(self, problem: Problem, structure: Structure, sizes: Sizes) -> "Mesh":
        """With no triangle much larger than these sizes."""
        plane, curves = self.plane, Curves(problem, self.chart)
        if np.all(plane.sizes <= 1.3 * sizes(plane.corners.mean(axis=1))):
            return self
        return replace(
            self, plane=Plane(refined(plane.triangulation, curves, structure.periodic, sizes), curves=curves)
        )

    def shrunk(
        self, problem: Problem, structure: Structure, factors: Array, corners: dict[int, float] | None = None
    ) -> "Mesh":
        """With each triangle's size multiplied by its factor, where that is under 1, and graded down to these
        sizes at some vertices.
        """
        plane, corners = self.plane, corners or {}
        wanted, foci = np.where(factors < 1, factors * plane.sizes, np.inf), plane.vertices[list(corners)]

        def sizes(points: Array) -> Array:
            graded = np.array([*corners.values()]) + _FOCAL_GRADE * np.linalg.norm(
                points[:, None] - foci, axis=2
            )
            return np.minimum(wanted[plane.locate(points)[0]], graded.min(axis=1, initial=np.inf))

        return self.within(problem, structure, sizes)

    def with_layers(self, factors: Array) -> "Mesh":
        """With each halved once or twice, to about its factor."""
        assert self.layers is not None
        layers = halved(self.layers, factors < 1)
        return replace(
            self, layers=halved(layers, factors[self.layers[1:-1].searchsorted(layers[:-1], "right")] < 0.4)
        )

    def holding(self, problem: Problem, structure: Structure) -> "Mesh":
        """With elements that are at most about two pieces of each unknown function wide."""
        mesh, chart = self, self.chart
        for curve in problem.curves:
            breaks = {
                chart.axes.index(axis): chart.charted(np.tile(basis.breaks[:, None], len(chart.axes)))
                for axis, basis in zip(curve.declared.axes, curve.bases, strict=False)
                if axis in chart.axes
            }
            plane = {k: own[:, k] for k, own in breaks.items() if k < 2}
            if plane:
                mesh = mesh.within(
                    problem, structure, partial(_pieces, plane, 2.0 if len(curve.bases) > 1 else 6.0)
                )
        return mesh


def _pieces(breaks: dict[int, Array], count: float, points: Array) -> Array:
    widths = [
        np.r_[np.inf, np.diff(own), np.inf][own.searchsorted(points[:, k])] for k, own in breaks.items()
    ]
    return count * np.max(widths, axis=0)


def first_mesh(problem: Problem, structure: Structure, sites: Array, sources: Array) -> Mesh:
    """Finest around the (n, coordinates) `sites` and `sources` of all the runs, and at corners."""
    chart, axes = _chart(problem, structure, np.vstack([sites, sources])), list(structure.axes)
    curves, across = Curves(problem, chart), _ACROSS[len(axes)]
    cuts = _cuts(problem, structure, chart)
    outline = outline_of(curves, {cut for cut in cuts if cut[0] < 2})
    sites, sources = (chart.charted(own[:, axes]) for own in (sites, sources))
    bounds = np.reshape(outline.region.bounds, (2, 2)).clip(*chart.inner[:, :2])
    usual, busy = np.ptp(bounds, axis=0).max() / across, span_of(np.vstack([sites, sources]))
    near = (
        float(np.clip(np.ptp(busy[:, :2], axis=0).max() / (across - 1), 1e-3 * usual, usual))
        if np.ptp(busy[:, :2], axis=0).any()
        else usual
    )
    corners = outline.vertices[outline.angles[1] > REENTRANT]
    corners = corners[: len(corners) * (len(corners) <= _CORNERS)]
    gaps = KDTree(sites).query(sources)[0].clip(0.02 * near, near) if len(sources) else np.zeros(0)
    foci, least = (
        np.vstack([corners, sources[:, :2]]),
        np.append(np.full(len(corners), _AT_CORNER * usual), gaps),
    )

    def sizes(points: Array) -> Array:
        far, off = (np.linalg.norm(points - points.clip(*box), axis=1) for box in (bounds, busy[:, :2]))
        focal = least + _FOCAL_GRADE * np.linalg.norm(points[:, None] - foci, axis=2)
        return np.min([usual + _GRADE * far, near + _GRADE * off, focal.min(axis=1, initial=_WIDEST)], axis=0)

    plane = Plane(triangulated(outline, curves, structure.periodic, sizes), curves=curves)
    layers = (
        _layers(problem, chart, [end for k, end, _ in cuts if k == 2], sources[:, 2], usual)
        if len(axes) > 2
        else None
    )
    return Mesh(chart, plane, layers)


def _cuts(problem: Problem, structure: Structure, chart: Chart) -> set[tuple[int, float, bool]]:
    """Where conditions hold or end, and where areas end, as `outline_of` takes them."""
    relations, cuts = problem.spec.relations, set()
    areas = [index for index in problem.spec.lets.values() if relations[index].inner]
    for index in {*problem.constraints, *areas} - {*structure.points}:
        for axis, *ends in (*relations[index].region, *relations[index].limits):
            for end in ends if axis in chart.axes else ():
                k = chart.axes.index(axis)
                if (
                    chart.box[0, k]
                    < (place := chart.charted(np.full(len(chart.axes), end))[k])
                    < chart.box[1, k]
                ):
                    cuts.add((k, float(place), ends[0] == ends[1]))
    return cuts


def _chart(problem: Problem, structure: Structure, points: Array) -> Chart:
    spec, axes = problem.spec, list(structure.axes)
    box, infinite = problem.box[:, axes], np.isinf(problem.box[:, axes])
    held = [points[:, axes], np.where(infinite, points[0, axes], box)]
    for function, declared in zip(problem.functions, spec.functions, strict=True):
        if isinstance(function, Shape):
            held.append(np.tile(points[0], (2, 1)))
            held[-1][:, list(declared.axes)] = function.span
            held[-1] = held[-1][:, axes]
    span = span_of(np.vstack(held))
    widths = np.maximum(np.ptp(span, axis=0), 0.2 * np.ptp(span, axis=0).max() * infinite.any(axis=0))
    widths = np.where(widths > 0, widths, problem.widths[axes])
    # A range that is left to the data only has to enclose a shape, whose corners may have been missed.
    loose = np.array([spec.coordinates[axis].lower is None for axis in axes]) & bool(spec.wheres)
    core = np.where(infinite, span + 0.2 * widths * [[-1], [1]], box)
    for side, k in np.argwhere(loose & ~infinite):
        wall = problem.core.copy()
        wall[:, axes[k]] = core[side, k] + 0.05 * widths[k] * (2 * side - 1)
        if not inside(problem, spread_points(wall, 500), 0.0).any():
            core[side, k] = wall[0, axes[k]]
    widths = np.ptp(core, axis=0)
    if not {spec.names[axis] for axis in axes} <= _LENGTHS:
        return Chart(structure.axes, core, widths, infinite)
    curved = any(len(spec.axes_of(index)) > 1 for index in spec.of_kind("curve")) or spec.sources
    units = np.full(len(axes), widths[:2].max()) if curved else np.minimum(widths.max(), _ASPECT * widths)
    units[2:] = np.clip(units[0], widths[2:], _ASPECT * widths[2:])
    return Chart(structure.axes, core, units, infinite)


def _layers(problem: Problem, chart: Chart, cuts: list[float], sources: Array, usual: float) -> Array:
    spec, (lower, upper) = problem.spec, chart.box[:, 2]

    def level(index: int, heights: Array) -> Array:
        points = np.tile(problem.core[0], (len(heights), 1))
        points[:, chart.axes[2]] = chart.physical(np.tile(heights[:, None], 3))[:, 2]
        return problem.level(index, points)

    own = [index for index in spec.of_kind("curve") if spec.axes_of(index) == {chart.axes[2]}]
    cuts = [*cuts, *sources] if len(sources) < _CORNERS else cuts  # a point source is best on a face
    marks = np.concatenate(
        [cuts, *(zeros_of(partial(level, i), np.linspace(lower, upper, 4097)) for i in own)]
    )
    breaks = np.unique(np.r_[lower, upper, chart.inner[:, 2], marks.clip(lower, upper)])
    breaks = breaks[np.diff(breaks, prepend=-np.inf) > 1e-9]
    kept = np.ones(len(breaks) - 1, bool)
    for index in (index for index in spec.wheres if spec.axes_of(index) == {chart.axes[2]}):
        kept &= level(index, (breaks[1:] + breaks[:-1]) / 2) <= 0
    if not kept.any() or np.ptp(np.flatnonzero(kept)) >= kept.sum():
        raise Unsuited(f"'where' must leave one range of {spec.names[chart.axes[2]]}")
    breaks = breaks[kept.argmax() :][: kept.sum() + 1]
    while True:
        middles = (breaks[1:] + breaks[:-1]) / 2
        sizes = usual + _GRADE * np.abs(middles - middles.clip(*chart.inner[:, 2]))
        sizes = np.minimum(
            sizes, (usual / 3 + _GRADE * np.abs(middles[:, None] - sources)).min(axis=1, initial=_WIDEST)
        )
        if not (wide := np.diff(breaks) > 1.55 * sizes).any():
            return breaks if len(breaks) > 2 else halved(breaks)
        breaks = halved(breaks, wide)


def showing(mesh: Mesh, problem: Problem, structure: Structure, unknowns: Array) -> Mesh:
    """With a node near each peak of a known function, since refinement cannot see what falls between them."""
    spec, chart, plane_axes = problem.spec, mesh.chart, list(structure.axes[:2])
    varying = [index for index in problem.constraints if spec.axes_of(index) & set(plane_axes)]
    profiles = []
    for index in (
        index
        for index in varying
        if spec.relations[index].edge is None and not spec.relations[index].boundary
    ):
        region = problem.region(index)
        region[:, plane_axes] = region[:, plane_axes].clip(*chart.core[:, :2])
        for through in spread_points(region, 3 if len(spec.names) > 2 else 1):
            points = spread_points(
                np.where(np.isin(np.arange(len(through)), plane_axes), region, through), _SAMPLES
            )
            profiles.append((index, points[inside(problem, points, 0.0)]))

    def value(index: int, points: Array) -> Array:
        found = problem.relation(index, points, np.zeros((len(problem.terms), len(points))), unknowns)
        return np.nan_to_num(found.value, posinf=0.0, neginf=0.0)

    for index, points in (pair for pair in profiles if len(pair[1]) > 1):
        values = value(index, points)
        for _ in range(5 if np.ptp(values) > 0 else 0):
            plane = mesh.plane
            own = plane.locate(chart.charted(points[:, plane_axes]))[0]
            nodes = np.tile(points[0], (len(plane.triangles) * len(nodes_of(3)), 1))
            nodes[:, plane_axes] = chart.physical(
                plane.mapped(np.arange(len(plane.triangles)), nodes_of(3)[None], False)
            ).reshape(-1, 2)
            seen = value(index, nodes).reshape(len(plane.triangles), -1)
            missed = np.abs(
                values - values.clip(seen.min(axis=1)[own], seen.max(axis=1)[own])
            ) > 0.2 * np.ptp(values)
            if not missed.any():
                break
            mesh = mesh.shrunk(problem, structure, np.where(np.bincount(own, missed, len(seen)), 0.5, 1.0))
    return mesh


def first_times(problem: Problem, time: int, unknowns: Array, length: float | None, given: bool) -> Array:
    """The breaks of the steps: about one for each `length`. After a `given` start or a switch they begin
    short and double, which gives few sizes of step to factorise.
    """
    (lower, upper), times = problem.core[:, time], np.unique(problem.sites[:, time])
    # Steps shorter than the widest gap between readings show nothing, and refinement adds any that matter.
    length = max(length or np.inf, np.diff(times).max(initial=0.0))
    count = int(np.clip(np.ceil((upper - lower) / length), _STEPS, 200))
    usual, marks = (upper - lower) / count, marks_of(problem, time, unknowns)
    fixed = np.unique(np.append([lower, upper], marks[(lower < marks) & (marks < upper)]))
    breaks = [fixed]
    for first, last in pairwise(fixed):
        even = evenly(np.array([first, last]), int(np.ceil((last - first) / usual - 1e-9)) + 1)
        breaks.append(even[1:-1])
        if (given or first > lower) and len(fixed) < 20:
            # As far down as the first few of the readings that follow it.
            later = times[times > first + 1e-9 * usual]
            soonest = later[len(later) // 20] - first if len(later) else usual
            depth = int(np.clip(np.ceil(np.log2((even[1] - first) / soonest)), 1, 24))
            breaks.append(first + (even[1] - first) * 0.5 ** np.arange(1, depth + 1))
    return following_sources(problem, np.unique(np.concatenate(breaks)), time, unknowns)
