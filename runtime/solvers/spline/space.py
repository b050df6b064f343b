"""The functions that a mesh can hold, as coefficients of shape (time nodes, spatial coefficients)."""

from collections.abc import Callable
from copy import copy
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import Splines, Stencil, matrix_of
from pdekern.runtime.numerics.stencils import contract, in_steps, product, radau_points
from pdekern.runtime.solvers.readings import stacked
from pdekern.runtime.solvers.spline.mesh import Mesh
from pdekern.runtime.solvers.spline.structure import Structure, Term

Pair = tuple[Stencil, Stencil]


class Space:
    """Node 0 is the start, or the whole of a steady field. Each time step adds `stages` nodes."""

    def __init__(self, structure: Structure, mesh: Mesh) -> None:
        self.structure, self.mesh = structure, mesh
        self.stages = 3 if len(structure.space) > 1 else 4
        density = max(4, structure.orders[:, structure.space].max(initial=0))
        # As the structure's, each on a break.
        self.interfaces = list({
            (index, field, axis, float(mesh.breaks[axis][np.abs(mesh.breaks[axis] - place).argmin()])): None
            for index, field, axis, place in structure.interfaces
        })  # fmt: skip
        self.interfaces = [one for one in self.interfaces if one[3] not in mesh.breaks[one[2]][[0, -1]]]
        self.splines = [
            {axis: self._splines(field, axis, density) for axis in structure.space}
            for field in range(len(structure.orders))
        ]
        self._moments: dict[int, sparse.csr_array] = {}  # shared with copies
        self._set_times()
        self.peaks = [self.sites(field, {}) for field, _ in structure.unknowns]
        self.owner = np.repeat(np.arange(len(self.peaks)), [len(sites) for sites in self.peaks])
        order = self.banded_order(np.vstack(self.peaks))
        places = order.argsort().astype(np.int32)
        self.columns = [places[self.owner == unknown] for unknown in range(len(self.peaks))]
        self.owner = self.owner[order]  # the unknown that each coefficient belongs to

    def _splines(self, field: int, axis: int, density: int) -> Splines:
        structure, breaks = self.structure, self.mesh.breaks[axis]
        if lumped := structure.lumped.get(field):
            return Splines(breaks, 1, 1 if lumped.level else density, False, [])
        kinks = [place for _, own, across, place in self.interfaces if (own, across) == (field, axis)]
        return Splines(breaks, structure.orders[field, axis], density, structure.periodic[axis], kinks)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.times), len(self.owner)

    def at_breaks(self, times: Array) -> "Space":
        """With the same elements in space, and other time steps."""
        other = copy(self)
        other.mesh = self.mesh.with_breaks(self.structure.time or 0, times)
        other._set_times()
        return other

    def _set_times(self) -> None:
        structure, mesh = self.structure, self.mesh
        self.time_breaks = np.zeros(1) if structure.time is None else mesh.breaks[structure.time]
        self.steps = np.diff(self.time_breaks)
        # The last stage stops a hair short of a break, so that an `if` there still takes the earlier branch.
        stages = self.time_breaks[:-1, None] + self.steps[:, None] * radau_points(self.stages)[1:]
        stages[:, -1] = self.time_breaks[1:] - np.minimum(
            1e-12 * self.steps + 8 * np.spacing(np.abs(self.time_breaks[1:])),
            1e-3 * self.steps + np.spacing(np.abs(self.time_breaks[1:])),
        )
        self.times = np.append(self.time_breaks[0], stages)

    def sites(self, field: int, chosen: dict[int, Array]) -> Array:
        """A grid at the start time: the chosen places along some coordinates, and Greville sites
        along the rest.
        """
        splines = self.splines[field]
        axes = [
            chosen.get(axis, splines[axis].greville) if axis in splines else self.times[:1]
            for axis in range(len(self.mesh.breaks))
        ]
        grid = np.empty((*map(len, axes), len(axes)))
        for axis, places in enumerate(axes):
            grid[..., axis] = places.reshape(-1, *[1] * (len(axes) - 1 - axis))
        return grid.reshape(-1, len(axes))

    def banded_order(self, sites: Array) -> Array:
        """Sorts sites so that neighbours are close, with the longest coordinate slowest."""
        axes = sorted(self.structure.space, key=lambda axis: len(self.mesh.breaks[axis]))
        keys = [self.splines[self.structure.first_field][axis].rank(sites[:, axis]) for axis in axes]
        return np.lexsort(keys) if keys else np.arange(len(sites))

    def stencil(self, term: Term, points: Array) -> Stencil:
        """The spatial part of a term."""
        found = None
        for axis, splines in self.splines[term[0]].items():
            along = splines.at(points[:, axis], term[1 + axis])
            found = along if found is None else product(found, along, splines.size)
        indices, weights = found or _whole(len(points))
        return self.columns[self.structure.unknown_of(term)[0]].take(indices), weights

    def history(self, term: Term, times: Array) -> Stencil:
        """The part of a term along time."""
        if not len(self.steps):
            return _whole(len(times))
        first = int(not self.structure.depth[term[0]])  # a field that does not evolve has no value at node 0
        return in_steps(self.time_breaks, self.stages, first, times, self.structure.unknown_of(term)[1])

    def stencils(self, term: Term, points: Array, known: "tuple[Space, Pair] | None" = None) -> Pair:
        """A term along time and in space. Either part may be `known` from a mesh that shares it."""
        same_steps = known and np.array_equal(known[0].time_breaks, self.time_breaks)
        return (
            known[1][0] if known and same_steps else self.history(term, points[:, self.structure.time or 0]),
            known[1][1] if known and self.has_elements_of(known[0]) else self.stencil(term, points),
        )

    def reader(self, term: Term, points: Array) -> sparse.csr_array:
        """The matrix that takes flattened coefficients to a term at the points."""
        return matrix_of(product(*self.stencils(term, points), self.shape[1]), self.shape[0] * self.shape[1])

    def read(self, stencils: Pair, coefficients: Array) -> Array:
        """As `reader(...) @ coefficients`, without the matrix."""
        out = np.empty((len(stencils[0][0]), *coefficients.shape[1:]))
        contract(*stencils[0], *stencils[1], coefficients.reshape(*self.shape, -1), out.reshape(len(out), -1))
        return out

    def quadrature(self, index: int, points: Array) -> tuple[Array, sparse.csr_array | None]:
        """Where to evaluate a `let`, and for an integral the matrix that sums those values for each point."""
        integral = self.structure.problem.spec.relations[index].integral
        if not integral:
            return points, None
        axis, *ends = integral
        breaks = np.unique(self.mesh.breaks[axis].clip(min(ends), max(ends)))
        nodes, weights = np.polynomial.legendre.leggauss(5)
        places = (breaks[:-1, None] + np.diff(breaks)[:, None] * (nodes + 1) / 2).ravel()
        weights = np.outer(np.diff(breaks), weights).ravel() / 2 * np.sign(ends[1] - ends[0])
        expanded = np.repeat(points, len(places), axis=0)
        expanded[:, axis] = np.tile(places, len(points))
        return expanded, sparse.kron(sparse.eye_array(len(points)), weights[None], format="csr")

    def interpolate(self, function: Callable[[Term, Array, Array], Array]) -> Array:
        """Coefficients that match `function(term, times, sites)`, of shape (times, sites), for each
        unknown.
        """
        values = [
            function(term, self.times, sites) for term, sites in zip(self._bases, self.peaks, strict=True)
        ]
        matrix = stacked(
            [
                matrix_of(self.stencil(*pair), self.shape[1])
                for pair in zip(self._bases, self.peaks, strict=True)
            ]
        )
        return np.ascontiguousarray(splu(matrix.T, "NATURAL").solve(np.hstack(values).T, "T").T)

    def carry(self, coefficients: Array, target: "Space") -> Array:
        """The same field on another mesh."""
        if self.has_elements_of(target):
            carried = np.empty(target.shape)
            for term, own in zip(self._bases, self.columns, strict=True):
                nodes, weights = self.history(term, target.times)
                carried[:, own] = np.einsum("tk,tks->ts", weights, coefficients[:, own][nodes])
            return carried

        def on_grid(term: Term, times: Array, sites: Array) -> Array:
            in_time = matrix_of(self.history(term, times), self.shape[0]) @ coefficients
            return (matrix_of(self.stencil(term, sites), self.shape[1]) @ in_time.T).T

        return target.interpolate(on_grid)

    def moments(self, field: int) -> sparse.csr_array:
        """The matrix from a field's coefficients to its mean and slope over each element, of unit RMS."""
        if field not in self._moments:
            total = sparse.eye_array(1)
            for splines in self.splines[field].values():
                nodes, weights = np.polynomial.legendre.leggauss(splines.density)
                each = sparse.kron(
                    sparse.eye_array(len(splines.breaks) - 1), weights * [nodes**0, 3**0.5 * nodes] / 2**0.5
                )
                total = sparse.kron(total, each @ splines.matrix(splines.gauss))
            self._moments[field] = sparse.csr_array(total)
        return self._moments[field]

    def steepness(self, profile: Array, axis: int) -> Array:
        """For each element along a coordinate, the most that any field changes over it, at one node."""
        breaks, changes = self.mesh.breaks[axis], np.zeros(len(self.mesh.breaks[axis]) - 1)
        for number in range(len(self.splines)):
            sites, slope = (
                self.sites(number, {axis: self.splines[number][axis].gauss}),
                self.structure.term(number, axis, 1),
            )
            element = np.searchsorted(breaks[1:-1], sites[:, axis])
            change = (
                np.abs(matrix_of(self.stencil(slope, sites), self.shape[1]) @ profile)
                * np.diff(breaks)[element]
            )
            np.maximum.at(changes, element, change / (change.max() + 1e-300))
        return changes

    def at_times(self, times: Array, sites: Array) -> Array:
        """Every site at every time, as (times * sites, coordinates)."""
        points = np.tile(sites, (len(times), 1))
        if self.structure.time is not None:
            points[:, self.structure.time] = np.repeat(times, len(sites))
        return points

    def has_elements_of(self, other: "Space") -> bool:
        return all(np.array_equal(self.mesh.breaks[k], other.mesh.breaks[k]) for k in self.structure.space)

    @cached_property
    def _bases(self) -> list[Term]:
        structure = self.structure
        return [structure.term(field, structure.time, level) for field, level in structure.unknowns]


def _whole(count: int) -> Stencil:
    """Along no coordinate."""
    return np.zeros((count, 1), np.int32), np.ones((count, 1))
