"""A mesh of curved triangles: its polynomials, its numbering, and the element that holds a point."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import shapely
import skfem
from scipy.spatial import KDTree
from skfem.assembly import Dofs

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.solvers.elements.outline import Curves
from pdekern.runtime.solvers.elements.triangulation import Triangulation

_ELEMENTS = {
    1: skfem.ElementTriP1(),
    2: skfem.ElementTriP2(),
    3: skfem.ElementTriP3(),
    4: skfem.ElementTriP4(),
}
_SHAPE = 4  # the degree of a curved element's map, whose error on a circle is then under 1e-7 radii
SIDES = ((0, 1), (1, 2), (0, 2))  # of a triangle, in scikit-fem's order
CORNERS = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])


def nodes_of(degree: int) -> Array:
    """The (n, 2) nodes of a Lagrange triangle."""
    return _ELEMENTS[degree].doflocs


def triangle_basis(degree: int, points: Array, gradient: bool) -> Array:
    """(1, ..., n) values at (..., 2) points of the reference triangle, or (3, ..., n) with the gradient."""
    powers, coefficients = _polynomials(degree)
    x, y = (np.vander(points[..., k].ravel(), degree + 1, True) for k in range(2))
    values = (x[:, powers[0]] * y[:, powers[1]]) @ coefficients[: 1 + 2 * gradient]
    return values.reshape(len(values), *points.shape[:-1], -1)


@cache
def _polynomials(degree: int) -> tuple[Array, Array]:
    """The element's functions and their gradients as sums of monomials, which are quick at any points."""
    element, nodes = _ELEMENTS[degree], nodes_of(degree)
    powers = np.array([(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]).T
    each = [np.vstack(element.lbasis(nodes.T, k)) for k in range(len(nodes))]
    return powers, np.linalg.solve(np.prod(nodes[:, :, None] ** powers, axis=1), np.stack(each, axis=-1))


class Plane:
    """`shapes` holds the (triangles, nodes, 2) points that the reference nodes are mapped to."""

    def __init__(
        self, triangulation: Triangulation, shapes: Array | None = None, curves: Curves | None = None
    ) -> None:
        self.triangulation, self.vertices = triangulation, triangulation.vertices
        self.triangles, count = np.sort(triangulation.triangles), len(self.vertices)
        edges = self.triangles[:, SIDES] @ np.array([count, 1])
        keys = np.sort(triangulation.sides) @ np.array([count, 1])
        order = np.argsort(keys)
        found = order[keys.searchsorted(edges, sorter=order).clip(max=len(keys) - 1)]
        # Each element's edge that lies on a side of the outline.
        self.owners, self.faces = np.nonzero(keys[found] == edges)
        self.tags = triangulation.tags[found[self.owners, self.faces]]
        _, numbers, counts = np.unique(
            edges[self.owners, self.faces], return_inverse=True, return_counts=True
        )
        self.outer = counts[numbers] == 1
        self._across = np.full(edges.shape, -1)  # the neighbour over a side inside the domain
        self._across[self.owners, self.faces] = np.where(
            self.outer, -1, np.bincount(numbers, self.owners)[numbers] - self.owners
        )
        self.corners = self.vertices[self.triangles]
        self._straight = triangle_basis(1, nodes_of(_SHAPE), False)[0] @ self.corners
        self.shapes = self._curved(curves) if shapes is None else shapes
        self._bent = np.abs(self.shapes - self._straight).max(axis=(1, 2)) > 1e-12
        self._numbers: dict[int, Array] = {}

    @cached_property
    def sizes(self) -> Array:
        """The longest edge of each."""
        return np.linalg.norm(self.corners - np.roll(self.corners, 1, axis=1), axis=2).max(axis=1)

    @cached_property
    def region(self) -> Any:
        """As a polygon, which follows its curved sides."""
        owners, ends = self.owners[self.outer], CORNERS[np.array(SIDES)[self.faces[self.outer]]]
        along = ends[:, :1] + np.linspace(0, 1, 33)[:, None] * (ends[:, 1:] - ends[:, :1])
        lines = self.mapped(owners, along, False)[0]
        lines[:, [0, -1]] = self.corners[owners[:, None], np.array(SIDES)[self.faces[self.outer]]]
        return shapely.build_area(shapely.multilinestrings(lines))

    def numbers(self, degree: int) -> Array:
        """The (triangles, n) numbers of each one's nodes."""
        if degree not in self._numbers:
            self._numbers[degree] = Dofs(self._mesh, _ELEMENTS[degree]).element_dofs.T
        return self._numbers[degree]

    def mapped(self, triangles: Array, points: Array, gradient: bool) -> Array:
        """Where (triangles or 1, n, 2) reference points lie: (1, triangles, n, 2), or 3 with the gradient."""
        if self._bent[triangles].any():
            return triangle_basis(_SHAPE, points, gradient) @ self.shapes[triangles]
        return triangle_basis(1, points, gradient) @ self.corners[triangles]

    def locate(self, points: Array) -> tuple[Array, Array]:
        """For (n, 2) points, the triangle that holds each or is nearest to, and its place in that."""
        found, todo = np.zeros(len(points), int), np.arange(len(points))
        for count in (1, 6, 48):
            near = self._tree.query(points[todo], min(count, len(self.triangles)))[1].reshape(len(todo), -1)
            depths = _barycentric(self._affine(near, points[todo, None])).min(axis=0)
            # Outside the mesh, a depth in units of length finds the nearest side.
            found[todo] = near[
                np.arange(len(todo)), np.argmax(depths * np.where(depths < 0, self.sizes[near], 1), axis=1)
            ]
            if not len(todo := todo[depths.max(axis=1) < -1e-9]):
                break
        local = self._inverse(found, points)
        weights = _barycentric(local)
        over = self._across[
            found, np.array([1, 2, 0])[weights.argmin(axis=0)]
        ]  # a curve may bow past the point
        if len(moved := np.flatnonzero((weights.min(axis=0) < -1e-9) & (over >= 0))):
            found[moved], local[moved] = over[moved], self._inverse(over[moved], points[moved])
        weights = _barycentric(local).clip(-0.25)  # a polynomial is not followed far outside
        return found, (weights[1:] / weights.sum(axis=0)).T

    @cached_property
    def _mesh(self) -> Any:
        return skfem.MeshTri(
            np.ascontiguousarray(self.vertices.T), np.ascontiguousarray(self.triangles.T), validate=False
        )

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.corners.mean(axis=1))

    @cached_property
    def _inverses(self) -> Array:
        return np.linalg.inv(self.corners[:, 1:] - self.corners[:, :1])

    def _affine(self, triangles: Array, points: Array) -> Array:
        gaps, inverses = points - self.corners[triangles, 0], self._inverses[triangles]
        return gaps[..., :1] * inverses[..., 0, :] + gaps[..., 1:] * inverses[..., 1, :]

    def _inverse(self, triangles: Array, points: Array) -> Array:
        local = self._affine(triangles, points)
        bent = np.flatnonzero(self._bent[triangles] & (_barycentric(local).min(axis=0) > -0.5))
        for _ in range(5 if len(bent) else 0):
            place, *rates = self.mapped(triangles[bent], local[bent, None], True)[:, :, 0]
            step = np.linalg.solve(np.stack(rates, axis=-1), (points[bent] - place)[..., None])[..., 0]
            local[bent] += step.clip(-0.3, 0.3)
            if np.abs(step).max() < 1e-6:
                break
        return local

    def _curved(self, curves: Curves | None) -> Array:
        """Each side's offset from its chord is blended into its triangle, unless that would fold it."""
        assert curves
        shapes, weights, shares = (
            self._straight.copy(),
            _barycentric(nodes_of(_SHAPE)),
            np.array([0.25, 0.5, 0.75]),
        )
        for face, (i, j) in enumerate(SIDES):
            chosen = (self.faces == face) & np.isin(self.tags, curves.smooth)
            own = self.owners[chosen]
            chords = (
                self.corners[own, i, None]
                + shares[:, None] * (self.corners[own, j] - self.corners[own, i])[:, None]
            )
            offsets = (
                curves.onto(self.tags[chosen].repeat(3), chords.reshape(-1, 2)).reshape(chords.shape) - chords
            )
            fit = np.linalg.inv((shares * (1 - shares))[:, None] * np.vander(2 * shares - 1, 3))
            shapes[own] += (
                ((weights[i] * weights[j])[:, None] * np.vander(weights[j] - weights[i], 3)) @ fit @ offsets
            )
        _, a, b = triangle_basis(_SHAPE, nodes_of(_SHAPE)[None], True) @ shapes
        areas = (a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]) * np.linalg.det(self._inverses)[:, None]
        return np.where((areas.min(axis=1) > -0.05)[:, None, None], shapes, self._straight)


def _barycentric(local: Array) -> Array:
    return np.array([1 - local[..., 0] - local[..., 1], local[..., 0], local[..., 1]])
