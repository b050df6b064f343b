"""How a field on the volumes is read between its nodes and its times."""

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import Stencil, matrix_of
from pdekern.runtime.solvers.readings import Term
from pdekern.runtime.solvers.spline.mesh import Mesh
from pdekern.runtime.solvers.spline.space import Space
from pdekern.runtime.solvers.spline.structure import Structure


class Grid(Space):
    """A field's values at each time and node, then any vessels'. No derivative is taken across one of the
    mesh's corners.
    """

    def __init__(self, structure: Structure, mesh: Mesh) -> None:
        self.structure, self.mesh, self.stages = structure, mesh, 1
        self.times = self.time_breaks = mesh.breaks[structure.time or 0]
        self.nodes, self.steps = mesh.breaks[structure.space[0]], np.diff(self.times)
        self.owner = np.array([structure.first_field] * len(self.nodes) + sorted(structure.lumped))

    def stencil(self, term: Term, points: Array) -> Stencil:
        axis = self.structure.space[0]
        if term[0] in self.structure.lumped:
            shape, column = (len(points), 1), np.argmax(self.owner == term[0])
            return np.full(shape, column, np.int32), np.full(shape, float(not term[1 + axis]))
        return _stencil(self.nodes, self.mesh.corners[axis], points[:, axis], term[1 + axis], "right")

    def history(self, term: Term, times: Array) -> Stencil:
        axis = self.structure.time or 0
        return _stencil(self.times, self.mesh.corners[axis], times, term[1 + axis], "left")

    def carry(self, coefficients: Array, target: Space) -> Array:
        structure = self.structure
        term, places = structure.term(structure.first_field), target.mesh.breaks[structure.space[0]]
        in_time = matrix_of(self.history(term, target.times), len(self.times)) @ coefficients
        reader = matrix_of(self.stencil(term, np.tile(places[:, None], 2)), len(self.owner))
        return np.hstack([(reader @ in_time.T).T, in_time[:, len(self.nodes) :]])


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
    curvature = np.column_stack(
        [1 / ((left - right) * (left - third)), 1 / ((right - left) * (right - third))]
    )
    curvature = np.column_stack([curvature, -curvature.sum(axis=1)])
    slope = np.outer(1 / (right - left), [-1.0, 1.0, 0.0]) + curvature * (2 * places - left - right)[:, None]
    return indices.astype(np.int32), slope if order == 1 else 2 * curvature * (order == 2)
