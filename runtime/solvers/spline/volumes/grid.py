"""The nodes of the volumes: where they stand, and how a field on them is read."""

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import Stencil, matrix_of
from pdekern.runtime.solvers.readings import Term
from pdekern.runtime.solvers.spline.mesh import Mesh
from pdekern.runtime.solvers.spline.space import Space
from pdekern.runtime.solvers.spline.structure import Structure

_TAPER = 0.3  # the most that an element's width changes by from one to the next, as a share of it
_EVEN = 0.25  # the share of the elements that is laid as in the first mesh, whatever the field does


class Grid(Space):
    """A field's values at each time and node. No derivative is taken across one of the mesh's corners."""

    def __init__(self, structure: Structure, mesh: Mesh) -> None:
        self.structure, self.mesh, self.stages = structure, mesh, 1
        self.times = self.time_breaks = mesh.breaks[structure.time or 0]
        self.nodes, self.steps = mesh.breaks[structure.space[0]], np.diff(self.times)
        self.owner = np.zeros(len(self.nodes), int)

    def stencil(self, term: Term, points: Array) -> Stencil:
        axis = self.structure.space[0]
        return _stencil(self.nodes, self.mesh.corners[axis], points[:, axis], term[1 + axis], "right")

    def history(self, term: Term, times: Array) -> Stencil:
        axis = self.structure.time or 0
        return _stencil(self.times, self.mesh.corners[axis], times, term[1 + axis], "left")

    def carry(self, coefficients: Array, target: Space) -> Array:
        term, places = self.structure.term(0), target.mesh.breaks[self.structure.space[0]]
        in_time = matrix_of(self.history(term, target.times), len(self.times)) @ coefficients
        return (matrix_of(self.stencil(term, np.tile(places[:, None], 2)), len(self.nodes)) @ in_time.T).T


def _stencil(nodes: Array, corners: Array, places: Array, order: int, side: str) -> Stencil:
    """Values lie on straight lines, which never overshoot a front. Derivatives are those of parabolas."""
    places = places.clip(nodes[0], nodes[-1])
    element = nodes[1:-1].searchsorted(places, side)  # type: ignore[call-overload]
    left, right = nodes[element], nodes[element + 1]
    if not order:
        share = (places - left) / (right - left)
        return (element[:, None] + [0, 1]).astype(np.int32), np.column_stack([1 - share, share])
    ends = np.zeros(len(nodes), bool)
    ends[[0, -1]] = ends[nodes[:-1].searchsorted(corners)] = True
    lone = ends[element] & ends[element + 1]
    before = ends[element + 1] | (~ends[element] & (places < (left + right) / 2))
    indices = np.column_stack([element, element + 1, np.where(lone, element, element + 2 - 3 * before)])
    third = np.where(lone, np.inf, nodes[indices[:, 2]])
    curvature = np.column_stack([1 / ((left - right) * (left - third)), 1 / ((right - left) * (right - third))])
    curvature = np.column_stack([curvature, -curvature.sum(axis=1)])
    slope = np.outer(1 / (right - left), [-1.0, 1.0, 0.0]) + curvature * (2 * places - left - right)[:, None]
    return indices.astype(np.int32), slope if order == 1 else 2 * curvature * (order == 2)


def through(fixed: Array, plan: Array) -> Array:
    """Breaks that are about as far apart as those of the plan, and hold these, which span it."""
    counted = np.interp(fixed, plan, np.arange(len(plan)))
    done = np.append(0, np.cumsum(np.maximum(np.round(np.diff(counted)), 1))).astype(int)
    breaks = np.interp(np.interp(np.arange(done[-1] + 1), done, counted), np.arange(len(plan)), plan)
    breaks[done] = fixed
    return breaks


def planned(nodes: Array, wanted: Array, first: Array, count: float) -> Array:
    """About so many elements, whose number in each of those between `nodes` goes with `wanted`."""
    widths, middles = np.diff(nodes), (nodes[1:] + nodes[:-1]) / 2
    even = np.diff(np.interp(nodes, first, np.linspace(0, 1, len(first))))
    shares = _EVEN * even + (1 - _EVEN) * wanted / wanted.sum() if wanted.sum() > 0 else even
    sizes, ramp = widths / (count * shares), _TAPER * middles
    sizes = np.minimum(
        np.minimum.accumulate(sizes - ramp) + ramp, np.minimum.accumulate((sizes + ramp)[::-1])[::-1] - ramp
    )
    counted = np.append(0, np.cumsum(widths / sizes))
    return np.interp(np.linspace(0, counted[-1], int(counted[-1] + 1.5)), counted, nodes)
