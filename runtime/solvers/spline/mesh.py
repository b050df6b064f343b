"""Meshes: the first one, from the model and the data, and finer ones."""

from dataclasses import dataclass, replace

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.solvers.breaks import (
    following_readings,
    following_sources,
    halved,
    marks_of,
    moving_marks,
)
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.tuning import CUT, FAR, FRONT_WIDTH, GROWTH, NODES_PER_ELEMENT

_ROUNDING = 1e-14  # of their size: corners that lie closer together are one
_UNSEEN = 27  # times thinner than an element: a layer that lies before the first site of its half


@dataclass(frozen=True)
class Mesh:
    breaks: tuple[Array, ...]  # along each coordinate
    corners: tuple[Array, ...]  # the ends and the switches, where the field may be singular
    front: float = FRONT_WIDTH  # over which a jump that moves with the field is smoothed
    moving: tuple[Array, ...] = ()  # further corners, which parameters move

    def with_breaks(self, axis: int, breaks: Array) -> "Mesh":
        return replace(self, breaks=tuple(breaks if k == axis else b for k, b in enumerate(self.breaks)))

    def inner(self, axis: int, marks: Array) -> Array:
        """Those that lie inside, and apart from each other and from the corners that stay, in order."""
        fixed, marks = self.corners[axis], np.unique(marks)
        near = _ROUNDING * np.abs(marks).max(initial=0)
        clear = fixed.searchsorted(marks - near) == fixed.searchsorted(marks + near, "right")
        return marks[
            clear & (fixed[0] < marks) & (marks < fixed[-1]) & (np.diff(marks, prepend=-np.inf) > near)
        ]

    def stretched(self, axis: int, marks: Array) -> "Mesh":
        """With its moving corners at these places, which are in the same order among the others."""
        before, after = (np.sort(np.append(self.corners[axis], own)) for own in (self.moving[axis], marks))
        breaks = self.breaks[axis] + np.interp(self.breaks[axis], before, after - before)
        breaks[self.breaks[axis].searchsorted(before)] = after
        return self._with_moving(axis, breaks, marks)

    def marked(self, axis: int, marks: Array) -> "Mesh":
        """With these moving corners in place of its own, and no other break so near as to leave a sliver."""
        breaks = np.setdiff1d(self.breaks[axis], self.moving[axis])
        margins = 0.2 * np.minimum(np.diff(breaks, prepend=-np.inf), np.diff(breaks, append=np.inf))
        clear = marks.searchsorted(breaks - margins) == marks.searchsorted(breaks + margins)
        return self._with_moving(axis, np.unique(np.r_[breaks[clear], self.corners[axis], marks]), marks)

    def _with_moving(self, axis: int, breaks: Array, marks: Array) -> "Mesh":
        moving = tuple(marks if k == axis else own for k, own in enumerate(self.moving))
        return replace(self.with_breaks(axis, breaks), moving=moving)

    def halved(self, axis: int) -> "Mesh":
        return self.with_breaks(axis, halved(self.breaks[axis]))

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
                at_corner = np.isin(
                    breaks[element : element + 2], np.append(self.corners[axis], self.moving[axis])
                )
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
        ends, extra, marks = [lower, upper], [], marks_of(problem, axis, params)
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
        fixed = fixed[np.append(np.diff(fixed) > _ROUNDING * np.abs(fixed[1:]), True)]
        even = np.r_[np.linspace(lower, upper, int(elements[axis]) + 1)[1:-1], extra]
        margin = 0.2 * (upper - lower) / elements[axis]
        clear = fixed[1:-1].searchsorted(even - margin) == fixed[1:-1].searchsorted(even + margin)
        breaks.append(np.unique(np.r_[fixed, even[clear]]))
        corners.append(fixed)
    for axis, own in enumerate(breaks):
        breaks[axis] = following_sources(problem, following_readings(own, sites[:, axis]), axis, params)
    mesh = Mesh(tuple(breaks), tuple(corners), moving=(np.zeros(0),) * len(breaks))
    for axis in range(len(breaks) if problem.spec.moving_params else 0):
        mesh = mesh.marked(axis, mesh.inner(axis, moving_marks(problem, axis, params)))
    return mesh
