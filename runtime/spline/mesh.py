"""Meshes: the first one, from the model and the data, and finer ones."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from pdekern.runtime.measurements import Array
from pdekern.runtime.points import spread_points
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.structure import Structure

_FAR = 1e4  # an infinite end stands this many widths of the data away
_CUT = 1e-3  # a limit is taken at this fraction of the way to the nearest reading
_GROWTH = 3.0  # of neighbouring elements towards such ends


@dataclass(frozen=True)
class Mesh:
    breaks: tuple[Array, ...]  # along each coordinate
    corners: tuple[Array, ...]  # the ends and the switches, where the field may be singular

    def halved(self, axis: int) -> "Mesh":
        return self.split(axis, np.full(len(self.breaks[axis]) - 1, 2))

    def split(self, axis: int, pieces: np.ndarray, graded: np.ndarray | None = None) -> "Mesh":
        """Cut each element into so many pieces, with further cuts towards a corner where `graded`."""
        breaks = self.breaks[axis]
        widths, new = np.diff(breaks), [breaks]
        for element in np.flatnonzero(
            (pieces > 1) & (widths > 1e4 * np.spacing(np.abs(breaks[:-1]) + widths))
        ):
            cuts = np.arange(1, pieces[element]) / pieces[element]
            if graded is not None and graded[element]:
                near = cuts[0] / _GROWTH
                at_corner = np.isin(breaks[element : element + 2], self.corners[axis])
                cuts = np.r_[cuts, np.array([near, 1 - near])[at_corner]]
            new.append(breaks[element] + widths[element] * cuts)
        changed = np.unique(np.concatenate(new))
        return Mesh(
            tuple(changed if other == axis else b for other, b in enumerate(self.breaks)), self.corners
        )


def first_mesh(structure: Structure, params: Array, elements: Array) -> Mesh:
    """About so many elements over the data along each coordinate, and more where the model calls for them."""
    problem = structure.problem
    core, sites = problem.bounded(), np.vstack([observed.points for observed in problem.observed])
    breaks, corners = [], []
    for axis, (lower, upper) in enumerate(core.box.T):
        relations = [problem.module.RELATIONS[index] for index in problem.constraints + problem.fluxes]
        marks = [x for r in relations for x in r["switches"][axis]]
        marks += [x for r in relations for along, *ends in r["region"] if along == axis for x in ends]
        ends, extra = [lower, upper], []
        for side, sign in enumerate((1, -1)):
            end, width = core.box[side, axis], upper - lower
            if np.isinf(problem.box[side, axis]) and axis != structure.time:
                steps = np.geomspace(
                    1 / elements[axis], _FAR, int(np.log(_FAR * elements[axis]) / np.log(_GROWTH))
                )
                extra += [end, *(end - sign * width * steps[:-1])]
                ends[side] = end - sign * width * _FAR
            elif (axis, side) in structure.cut:
                gaps = np.abs(sites[:, axis] - end)
                gap = _CUT * min(gaps[gaps > 0].min(initial=width), width / elements[axis])
                extra += list(
                    end
                    + sign
                    * gap
                    * _GROWTH ** np.arange(1, -np.log(gap / width * elements[axis]) / np.log(_GROWTH))
                )
                ends[side] = end + sign * gap
        if axis == structure.time and structure.space and not any(slot.free for slot in structure.start):
            # A given start seldom suits the equation and the walls, so the field changes fastest there.
            extra += list(lower + (upper - lower) / elements[axis] / _GROWTH ** np.array([1, 2]))
        fixed = np.unique([*ends, *(x for x in marks if ends[0] < x < ends[1])])
        even = np.r_[np.linspace(lower, upper, int(elements[axis]) + 1)[1:-1], extra]
        clear = (
            np.abs(even[:, None] - fixed[1:-1]).min(axis=1, initial=np.inf)
            > 0.2 * (upper - lower) / elements[axis]
        )
        breaks.append(np.unique(np.r_[fixed, even[clear]]))
        corners.append(fixed)
    mesh = Mesh(tuple(breaks), tuple(corners))
    for axis in range(len(breaks)):
        mesh = _follow_sources(core, _follow_readings(mesh, axis, sites[:, axis]), axis, params)
    return mesh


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


def _follow_sources(core: Problem, mesh: Mesh, axis: int, params: Array) -> Mesh:
    """Halve elements until they show each known function, since refinement cannot see what falls
    between sites.
    """
    along = np.linspace(core.box[0, axis], core.box[1, axis], 2049)
    along = (along[1:] + along[:-1]) / 2
    profiles = []
    for index in core.constraints:
        region = core.region(index)
        if axis in core.module.RELATIONS[index]["axes"] and region[0, axis] < region[1, axis]:
            for point in spread_points(region, 1 if len(region[0]) == 1 else 4):
                points = np.where(np.arange(len(point)) == axis, along[:, None], point)
                profiles.append(
                    core.relation(index, points, np.zeros((len(core.terms), len(along))), params).value
                )
    if not profiles:
        return mesh
    values = np.nan_to_num(np.transpose(profiles), posinf=0, neginf=0)
    values /= np.ptp(values, axis=0) + 1e-9 * np.abs(values).max() + 1e-300
    allowed = 0.003 if len(mesh.breaks) < 3 else 0.03  # in three coordinates elements are dear
    for _ in range(7):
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
