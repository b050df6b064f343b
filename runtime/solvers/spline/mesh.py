"""Meshes: the first one, from the model and the data, and finer ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly, spread_points
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.tuning import CUT, FAR, FRONT_WIDTH, GROWTH, NODES_PER_ELEMENT

_SCANNED = 2**16  # places at which a switching function is read for its zeros
_UNSEEN = 27  # times thinner than an element: a layer that lies before the first site of its half


@dataclass(frozen=True)
class Mesh:
    breaks: tuple[Array, ...]  # along each coordinate
    corners: tuple[Array, ...]  # the ends and the switches, where the field may be singular
    front: float = FRONT_WIDTH  # over which a jump that moves with the field is smoothed

    def with_breaks(self, axis: int, breaks: Array) -> "Mesh":
        return replace(self, breaks=tuple(breaks if k == axis else b for k, b in enumerate(self.breaks)))

    def halved(self, axis: int) -> "Mesh":
        return self.split(axis, np.full(len(self.breaks[axis]) - 1, 2))

    def extended(self, axis: int, side: int) -> "Mesh":
        """With an end that stands for infinity some hundreds of times further away."""
        end, inner = self.breaks[axis][[-1, -2] if side else [0, 1]]
        return self.with_breaks(
            axis, np.union1d(self.breaks[axis], inner + (end - inner) * GROWTH ** np.arange(1, 7))
        )

    def holding(self, axis: int, nodes: Array) -> "Mesh":
        """Fine enough for a function with these breaks."""
        mesh = self
        while True:
            pieces = -(-np.histogram(nodes[1:], mesh.breaks[axis])[0] // (NODES_PER_ELEMENT + 1))
            if pieces.max() < 2:
                return mesh
            mesh = mesh.split(axis, pieces)

    def split(self, axis: int, pieces: np.ndarray, graded: np.ndarray | None = None) -> "Mesh":
        """Cut each element into so many pieces, with further cuts towards a corner where `graded`."""
        breaks = self.breaks[axis]
        widths, new = np.diff(breaks), [breaks]
        for element in np.flatnonzero(
            (pieces > 1) & (widths > 1e4 * np.spacing(np.abs(breaks[:-1]) + widths))
        ):
            cuts = np.arange(1, pieces[element]) / pieces[element]
            if graded is not None and graded[element]:
                near = cuts[0] / GROWTH
                at_corner = np.isin(breaks[element : element + 2], self.corners[axis])
                cuts = np.r_[cuts, np.array([near, 1 - near])[at_corner]]
            new.append(breaks[element] + widths[element] * cuts)
        return self.with_breaks(axis, np.unique(np.concatenate(new)))


def first_mesh(structure: Structure, params: Array, lengths: Array | None) -> Mesh:
    """About an element for each of the field's lengths, if known, and more where the model calls for them."""
    problem, sites, breaks, corners = structure.problem, structure.problem.sites, [], []
    least, most = {1: (12, 200), 2: (6, 40), 3: (4, 5)}[len(problem.widths)]
    elements = np.clip(
        np.ceil(problem.widths / (problem.widths if lengths is None else lengths)), least, most
    )
    for axis, (lower, upper) in enumerate(problem.core.T):
        ends, extra, marks = [lower, upper], [], _marks(problem, axis, params)
        layers = structure.layers(axis) if axis != structure.time and len(elements) < 3 else None
        for side, sign in enumerate((1, -1)):
            end, width = problem.core[side, axis], upper - lower
            if np.isinf(problem.box[side, axis]) and axis != structure.time:
                steps = np.geomspace(
                    1 / elements[axis], FAR, int(np.log(FAR * elements[axis]) / np.log(GROWTH))
                )
                extra += [end, *(end - sign * width * steps[:-1])]
                ends[side] = end - sign * width * FAR
            elif (axis, side) in structure.cut:
                gaps = np.abs(sites[:, axis] - end)
                gap = CUT * min(gaps[gaps > 0].min(initial=width), width / elements[axis])
                extra += list(
                    end
                    + sign
                    * gap
                    * GROWTH ** np.arange(1, -np.log(gap / width * elements[axis]) / np.log(GROWTH))
                )
                ends[side] = end + sign * gap
            elif layers is not None:
                # Halving an element that is far wider than a boundary layer would not show it.
                thinness = width / elements[axis] / layers[side]
                depth = np.arange(1, min(np.log(thinness + 1e-300) / np.log(GROWTH) - 1, 16))
                extra += list(end + sign * width / elements[axis] / GROWTH**depth) * int(thinness > _UNSEEN)
        if axis == structure.time and structure.space and not any(slot.free for slot in structure.start):
            # A given start seldom suits the equation and the walls, so the field changes fastest there.
            extra += list(lower + (upper - lower) / elements[axis] / GROWTH ** np.array([1, 2]))
        fixed = np.unique(np.append(ends, marks[(ends[0] < marks) & (marks < ends[1])]))
        even = np.r_[np.linspace(lower, upper, int(elements[axis]) + 1)[1:-1], extra]
        margin = 0.2 * (upper - lower) / elements[axis]
        clear = fixed[1:-1].searchsorted(even - margin) == fixed[1:-1].searchsorted(even + margin)
        breaks.append(np.unique(np.r_[fixed, even[clear]]))
        corners.append(fixed)
    mesh = Mesh(tuple(breaks), tuple(corners))
    for axis in range(len(breaks)):
        mesh = _follow_sources(problem, _follow_readings(mesh, axis, sites[:, axis]), axis, params)
    return mesh


def _marks(problem: Problem, axis: int, params: Array) -> Array:
    """The places along a coordinate where the model is not smooth, whatever the field does."""
    spec, marks = problem.spec, list[Sequence[float] | Array]()
    for relation in (spec.relations[index] for index in problem.constraints + spec.fluxes):
        marks += [relation.switches[axis], *(ends for along, *ends in relation.region if along == axis)]
        for number in {spec.given[column][0] for column in relation.given}:
            function, axes = problem.functions[number], spec.functions[number].axes
            if isinstance(function, Input) and axis in axes:
                marks.append(function.corners(axes.index(axis), len(spec.names)))
    for number, switch in enumerate(spec.switches):
        if not switch.moves and switch.axes == (axis,):
            marks.append(_zeros(problem, number, axis, params))
    return np.concatenate(marks)


def _zeros(problem: Problem, number: int, axis: int, params: Array) -> Array:
    def level(x: Array) -> Array:
        points = np.where(np.arange(len(problem.widths)) == axis, x[:, None], problem.core[0])
        return problem.switch(number, points, problem.typical_values(len(x)), params)[0]

    x = evenly(problem.core[:, axis], _SCANNED)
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
    return left[np.diff(left, prepend=x[0]) > 1e-12 * problem.widths[axis]]


def _follow_readings(mesh: Mesh, axis: int, places: Array) -> Mesh:
    """Readings crowd where the experimenter expected the field to change."""
    distinct = np.unique(places)
    for _ in range(12):
        counts = np.bincount(
            mesh.breaks[axis][1:-1].searchsorted(distinct, "right"), minlength=len(mesh.breaks[axis]) - 1
        )
        crowded = counts > max(4, 0.3 * len(distinct))
        if not crowded.any():
            break
        mesh = mesh.split(axis, 1 + crowded)
    return mesh


@cache
def _quartics(count: int) -> Array:
    """An orthonormal basis of them, on so many evenly spaced points."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, count), 5))[0]


def _follow_sources(problem: Problem, mesh: Mesh, axis: int, params: Array) -> Mesh:
    """Halve elements until they show each known function, since refinement cannot see what falls
    between sites.
    """
    count = np.clip(
        4 * len(problem.sites), 2048 if len(mesh.breaks) > 1 else 16384, 2**16 // len(mesh.breaks) ** 2
    )
    along = evenly(problem.core[:, axis], count + 1)
    along = (along[1:] + along[:-1]) / 2
    profiles = []
    for index in problem.constraints:
        region = problem.region(index)
        if axis in problem.spec.axes_of(index) and region[0, axis] < region[1, axis]:
            for point in spread_points(region, 1 if len(region[0]) == 1 else 4):
                points = np.where(np.arange(len(point)) == axis, along[:, None], point)
                profiles.append(
                    problem.relation(index, points, np.zeros((len(problem.terms), len(along))), params).value
                )
    if not profiles:
        return mesh
    values = np.nan_to_num(np.transpose(profiles), posinf=0, neginf=0)
    values /= np.ptp(values, axis=0) + 1e-9 * np.abs(values).max() + 1e-300
    allowed = 0.003 if len(mesh.breaks) < 3 else 0.03  # in three coordinates elements are dear
    for _ in range(10):
        edges = np.searchsorted(along, mesh.breaks[axis])
        rough = np.zeros(len(edges) - 1, bool)
        for element in np.flatnonzero(np.diff(edges) > 16):
            part = values[edges[element] : edges[element + 1]]
            basis = _quartics(len(part))
            rough[element] = np.abs(basis @ (basis.T @ part) - part).max() > allowed
        if not rough.any():
            break
        mesh = mesh.split(axis, 1 + rough)
    return mesh
