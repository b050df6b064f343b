"""Lagrange elements on a mesh: the numbers of each field's coefficients, and its basis at sets of points."""

from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre, polynomial
from scipy import sparse
from skfem.quadrature import get_quadrature_tri

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import grid_of, renumbered
from pdekern.runtime.numerics.splines import matrix_of
from pdekern.runtime.solvers.base import TooLarge
from pdekern.runtime.solvers.elements.mesh import Mesh
from pdekern.runtime.solvers.elements.plane import CORNERS, SIDES, nodes_of, triangle_basis
from pdekern.runtime.solvers.elements.structure import Structure
from pdekern.runtime.solvers.tuning import MOST_COEFFICIENTS, TOO_LARGE

Degrees = tuple[int, ...]  # in the plane, then any across the layers


class Elements:
    """A cell is a triangle or, counted layer by layer, a prism. The coefficients run field after field."""

    def __init__(self, structure: Structure, mesh: Mesh, degrees: Degrees) -> None:
        self.structure, self.mesh, self.degrees = structure, mesh, degrees
        self.triangles, self.dimensions = len(mesh.plane.triangles), len(structure.axes)
        self.layers = 1 if mesh.layers is None else len(mesh.layers) - 1
        # With a pressure of one degree less, these are Taylor and Hood's stable pairs.
        self.own = [tuple(degree - lower for degree in degrees) for lower in structure.pressures]
        numbers = {own: self._numbers(own) for own in set(self.own)}
        ends = np.cumsum([0, *(numbers[own].max() + 1 for own in self.own)])
        self.size, self.columns = int(ends[-1]), [slice(a, b) for a, b in pairwise(ends)]
        self.numbers = [numbers[own] + first for own, first in zip(self.own, ends, strict=False)]
        self.limit = MOST_COEFFICIENTS[self.dimensions, structure.time is not None]
        if self.size > self.limit:
            raise TooLarge(TOO_LARGE)
        self._nodes: dict[Degrees, Patch] = {}

    @cached_property
    def volume(self) -> tuple["Patch", Array]:
        """Quadrature: its points, and their (cells, points) weights."""
        points, weights = get_quadrature_tri(2 * self.degrees[0])
        points = points.T
        for heights, more in map(gauss, np.add(self.degrees[1:], 1)):
            points = np.column_stack([points.repeat(len(heights), axis=0), np.tile(heights, len(points))])
            weights = np.outer(weights, more).ravel()
        patch = Patch(self, np.arange(self.triangles * self.layers), points[None])
        return patch, patch.measure * weights

    def on_faces(self, cells: Array, faces: Array, count: int = 0) -> tuple["Patch", Array, Array]:
        """Quadrature on one face of each cell: its points, their weights, and the outward normals there."""
        points, weights, normals = _faces(self.dimensions, count or max(self.degrees) + 1)
        patch = Patch(self, cells, points[faces])
        outward = np.einsum("eqri,er->ieq", patch.inverse, normals[faces])
        lengths = np.linalg.norm(outward, axis=0)
        return patch, patch.measure * lengths * weights[faces], outward / lengths

    def face_nodes(self, field: int, faces: Array) -> Array:
        """(faces, nodes of a cell) flags for those that lie on the face."""
        points, _, normals = _faces(self.dimensions, 2)
        heights = np.einsum("fnr,fr->fn", reference_nodes(self.own[field]) - points[:, :1], normals)
        return (np.abs(heights) < 1e-9)[faces]

    def nodes(self, field: int) -> "Patch":
        """A point for each of a field's coefficients, which is its value there."""
        if (own := self.own[field]) not in self._nodes:
            cells, local = np.divmod(
                np.unique(self.numbers[field], return_index=True)[1], self.numbers[field].shape[1]
            )
            self._nodes[own] = Patch(self, cells, reference_nodes(own)[local, None])
        return self._nodes[own]

    def at(self, places: Array) -> "Patch":
        """(n, axes) physical points, in the order of the structure's axes."""
        chart, layers = self.mesh.chart, self.mesh.layers
        points = chart.charted(places)
        for k in np.flatnonzero(self.structure.periodic):
            points[:, k] = np.where(
                points[:, k] == points[:, k].clip(*chart.box[:, k]),
                points[:, k],
                points[:, k] % chart.box[1, k],
            )
        cells, local = self.mesh.plane.locate(points[:, :2])
        if layers is not None:
            layer = layers[1:-1].searchsorted(points[:, 2])
            cells = cells + self.triangles * layer
            local = np.column_stack([local, (points[:, 2] - layers[layer]) / np.diff(layers)[layer]])
        return Patch(self, cells, local[:, None])

    def transfer(self, target: "Elements") -> sparse.csr_array:
        """The matrix that interpolates these elements' fields at the nodes of others."""
        rows = []
        for field in range(len(self.own)):
            nodes = target.nodes(field)
            patch = (
                Patch(self, nodes.cells, nodes.local) if target.mesh is self.mesh else self.at(nodes.places)
            )
            rows.append(patch.reader(field, 0))
        return sparse.vstack(rows, format="csr")

    def recovery(self, field: int, along: int) -> sparse.csr_array:
        """The matrix that replaces a field by its derivative, averaged at each node over the cells there."""
        cells, numbers = np.arange(len(self.numbers[field])), self.numbers[field].ravel()
        mean = sparse.csr_array(
            (1 / np.bincount(numbers)[numbers], (numbers, np.arange(len(numbers)))), (self.size, len(numbers))
        )
        return mean @ Patch(self, cells, reference_nodes(self.own[field])[None]).reader(field, along)

    def _numbers(self, degrees: Degrees) -> Array:
        plane, chart = self.mesh.plane, self.mesh.chart
        numbers = plane.numbers(degrees[0])
        for k in np.flatnonzero(self.structure.periodic):
            places = plane.mapped(np.arange(self.triangles), nodes_of(degrees[0])[None], False)[0]
            first, last = (np.abs(places[..., k] - end) < 1e-9 for end in chart.box[:, k])
            gaps = np.abs(places[last][:, None, 1 - k] - places[first][:, 1 - k])
            twins, paired = np.arange(numbers.max() + 1), gaps.min(axis=1, initial=1.0) < 1e-6
            if paired.any():
                twins[numbers[last][paired]] = numbers[first][gaps.argmin(axis=1)][paired]
            numbers = twins[numbers]
        numbers = renumbered(numbers.ravel()).reshape(numbers.shape)
        if len(degrees) == 1:
            return numbers
        levels = degrees[1] * np.arange(self.layers)[:, None] + np.arange(degrees[1] + 1)
        return (numbers[None, :, :, None] + (numbers.max() + 1) * levels[:, None, None]).reshape(
            self.layers * self.triangles, -1
        )


class Patch:
    """Points in each of some cells. `local` is (cells or 1, points, dimensions), in the reference cell."""

    def __init__(self, elements: Elements, cells: Array, local: Array) -> None:
        self.elements, self.cells, self.local = elements, cells, local
        self.shape = len(cells), local.shape[1]
        self._bases: dict[Degrees, Array] = {}
        self._readers: dict[tuple[int, int], sparse.csr_array] = {}

    @cached_property
    def charted(self) -> Array:
        return self._map(False)[0]

    @cached_property
    def places(self) -> Array:
        """The physical points, as (cells * points, axes)."""
        return self.elements.mesh.chart.physical(self.charted).reshape(-1, self.elements.dimensions)

    @cached_property
    def _metric(self) -> tuple[Array, Array]:
        _, (xa, ya), (xb, yb) = (np.moveaxis(one[..., :2], -1, 0) for one in self._map(True))
        area, rates = xa * yb - xb * ya, self.elements.mesh.chart.rates(self.charted)
        inverse = np.zeros((*self.shape, self.elements.dimensions, self.elements.dimensions))
        inverse[..., :2, :2] = np.moveaxis(np.array([[yb, -xb], [-ya, xa]]) / area, (0, 1), (2, 3))
        if (layers := self.elements.mesh.layers) is not None:
            heights = np.diff(layers)[self.cells // self.elements.triangles, None]
            inverse[..., 2, 2], area = 1 / heights, area * heights
        return inverse / rates[..., None, :], np.abs(area) * rates.prod(axis=-1)

    @property
    def inverse(self) -> Array:
        """The derivatives of the reference coordinates by the physical ones."""
        return self._metric[0]

    @property
    def measure(self) -> Array:
        return self._metric[1]

    def basis(self, field: int, along: int) -> Array:
        """(cells, points, nodes): the values of a field's functions, or a derivative counted from 1."""
        own = self.elements.own[field]
        if along >= len(self._bases.get(own, ())):
            values, *rates = _reference_basis(own, self.local, bool(along))
            slopes = [
                sum(
                    self.inverse[..., r, i, None] * rate for r, rate in enumerate(rates) if (r < 2) == (i < 2)
                )
                for i in range(len(rates))
            ]
            self._bases[own] = np.array([np.broadcast_to(values, (*self.shape, values.shape[-1])), *slopes])
        return self._bases[own][along]

    def numbers(self, field: int) -> Array:
        return self.elements.numbers[field][self.cells]

    def reader(self, field: int, along: int) -> sparse.csr_array:
        """The (cells * points, coefficients) matrix that gives a field or a derivative."""
        if (field, along) not in self._readers:
            self._readers[field, along] = self.matrix(field, self.basis(field, along))
        return self._readers[field, along]

    def matrix(self, field: int, weights: Array) -> sparse.csr_array:
        """As `reader`, with any (cells, points, nodes) weights."""
        numbers = self.numbers(field).astype(np.int32).repeat(self.shape[1], axis=0)
        return matrix_of((numbers, weights.reshape(numbers.shape)), self.elements.size)

    def _map(self, gradient: bool) -> Array:
        (layer, triangle), mesh = np.divmod(self.cells, self.elements.triangles), self.elements.mesh
        plane = mesh.plane.mapped(triangle, self.local[..., :2], gradient)
        if mesh.layers is None or gradient:
            return plane
        heights = mesh.layers[layer, None] + np.diff(mesh.layers)[layer, None] * self.local[..., 2]
        return np.concatenate([plane, heights[None, ..., None]], axis=-1)


@cache
def gauss(count: int) -> tuple[Array, Array]:
    """Points and weights on [0, 1]."""
    points, weights = legendre.leggauss(count)
    return (points + 1) / 2, weights / 2


@cache
def reference_nodes(degrees: Degrees) -> Array:
    nodes = nodes_of(degrees[0])
    for degree in degrees[1:]:
        nodes = np.column_stack(
            [nodes.repeat(degree + 1, axis=0), np.tile(np.linspace(0, 1, degree + 1), len(nodes))]
        )
    return nodes


def _reference_basis(degrees: Degrees, points: Array, gradient: bool) -> list[Array]:
    """Its values, then any derivative by each reference coordinate."""
    plane = list(triangle_basis(degrees[0], points[..., :2], gradient))
    if len(degrees) == 1:
        return plane
    line = np.linalg.inv(polynomial.polyvander(np.linspace(0, 1, degrees[1] + 1), degrees[1]))
    value, slope = (
        polynomial.polyvander(points[..., 2], len(c) - 1) @ c for c in (line, polynomial.polyder(line))
    )
    pairs = [(one, value) for one in plane] + [(plane[0], slope)] * gradient
    return [(a[..., None] * b[..., None, :]).reshape(*points.shape[:-1], -1) for a, b in pairs]


@cache
def _faces(dimensions: int, count: int) -> tuple[Array, Array, Array]:
    """For each face of the reference cell: Gauss points, their weights, and its normal times its size.

    The sides come first, and then any bottom and top.
    """
    line, weights = gauss(count)
    square, weights = (
        grid_of([line] * (dimensions - 1)),
        np.prod(grid_of([weights] * (dimensions - 1)), axis=1),
    )
    points = [
        np.hstack([CORNERS[i] + square[:, :1] * (CORNERS[j] - CORNERS[i]), square[:, 1:]]) for i, j in SIDES
    ]
    normals, each = np.array([[0, -1, 0], [1, 1, 0], [-1, 0, 0], [0, 0, -1], [0, 0, 1]], float), [weights] * 3
    for height in range(2 * (dimensions - 2)):  # a square, collapsed into the triangle
        a, b = square.T
        points.append(np.column_stack([a, (1 - a) * b, np.full(len(a), height)]))
        each.append(weights * (1 - a))
    return np.array(points), np.array(each), normals[: len(points), :dimensions]
