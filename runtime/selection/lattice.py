"""Fields as splines on an even lattice, with the equations held softly at the middle of each cell.

It needs no conditions and no well-posed equation, and a step costs one banded factor. So it can rank
hundreds of equations, wrong ones among them, in the time that a solver takes for one.
"""

from dataclasses import dataclass
from functools import reduce
from math import factorial

import numpy as np
from scipy import sparse
from scipy.linalg import blas, cho_solve_banded, cholesky_banded, lapack

from pdekern.runtime.gp.fields import Level
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic, index
from pdekern.runtime.numerics.splines import Splines, Stencil, matrix_of
from pdekern.runtime.problem.problem import Problem

# By the number of coordinates: the degree along an axis of first order, and along any other. At the middles
# of cells an odd degree leaves no sawtooth free in a first derivative, and an even one none in a second.
_DEGREES = {1: (7, 8), 2: (5, 8), 3: (3, 6)}
_PROBES = 16  # random readings, which give the difference in freedom between two equations to about one
_SMOOTHNESS = 4  # the highest difference that the prior holds down


def degrees_of(problem: Problem) -> list[int]:
    orders = problem.terms[:, 1:].max(axis=0)
    return [_DEGREES[len(orders)][int(order > 1)] for order in orders]


def effort_of(problem: Problem, cells: Array) -> float:
    """The operations in one factor."""
    degrees, fields = np.array(degrees_of(problem)), len(problem.spec.fields)
    sizes = cells + degrees
    return float(fields**3 * np.prod(sizes, dtype=float) ** 3 * np.min((degrees + 1) / sizes) ** 2)


class _Even:
    """B-splines whose knots run on evenly past the ends, so that differences are derivatives there too."""

    def __init__(self, ends: Array, cells: int, degree: int) -> None:
        self.degree, self.size, self._first = degree, cells + degree, ends[0]
        self._width, self._cells = np.ptp(ends) / cells, cells
        self.middles = ends[0] + self._width * (np.arange(cells) + 0.5)
        self._splines = Splines(np.arange(-degree, cells + degree + 1.0), degree, 1, False, [])

    def at(self, x: Array, order: int) -> Stencil:
        indices, values = self._splines.at(
            ((x - self._first) / self._width).clip(1e-9, self._cells - 1e-9), order
        )
        return indices - self.degree, values / self._width**order


class Lattice:
    """A field is its level plus its spread times a spline. `noise` has an sd for each field."""

    def __init__(self, problem: Problem, cells: Array, noise: Array) -> None:
        self.problem, self.cells, fields = problem, cells, len(problem.spec.fields)
        self.bases = list(map(_Even, problem.box.T, cells, degrees_of(problem)))
        self.axes = sorted(range(len(cells)), key=lambda k: self.bases[k].degree / self.bases[k].size)
        self.size = fields * int(np.prod([basis.size for basis in self.bases]))
        middles = np.meshgrid(*(basis.middles for basis in self.bases), indexing="ij")
        self.points = np.column_stack([column.ravel() for column in middles])
        stencils = [self.stencil(term, self.points) for term in problem.terms]
        self.indices, self.weights = stencils[0][0], np.array([weights for _, weights in stencils])
        self.width = int(np.ptp(self.indices[0])) + 1
        self.data, readers, targets = np.zeros((self.size, self.width)), [], []
        for one in problem.observed:
            field = problem.spec.fields.index(one.name)
            indices, weights = self.stencil(problem.terms[field], one.points)
            unit = np.sqrt(one.counts) / noise[field]
            _add_products(self.data, indices, weights * unit[:, None])
            readers.append(matrix_of((indices, weights * unit[:, None]), self.size))
            targets.append(unit * (one.values - problem.scales[field, 0]))
        self.reader, self.target = sparse.vstack(readers, format="csr"), np.concatenate(targets)
        self.probes = self.reader.T @ np.random.default_rng(0).choice(
            [-1.0, 1.0], (len(self.target), _PROBES)
        )

    def stencil(self, term: Array, points: Array) -> Stencil:
        """Its indices rise along each row, and are the same for every term."""
        field, count, fields = term[0], len(points), len(self.problem.spec.fields)
        indices, weights = np.zeros((count, 1), np.int32), np.full((count, 1), self.problem.scales[field, 1])
        factors = [(self.bases[k].size, *self.bases[k].at(points[:, k], term[1 + k])) for k in self.axes]
        for size, own, values in (*factors, (fields, np.arange(fields)[None], np.eye(fields)[[field]])):
            indices = (size * indices[:, :, None] + own[:, None]).reshape(count, -1)
            weights = (weights[:, :, None] * values[:, None]).reshape(count, -1)
        return indices, weights

    def values(self, coefficients: Array) -> Array:
        """Of the model's terms at the lattice's points."""
        level = Level(self.problem.scales[:, 0]).values(self.problem.terms, self.points[:1])
        return level + np.einsum("tns,ns->tn", self.weights, coefficients[self.indices])

    def smoothness(self, lengths: Array) -> Array:
        """The band of a prior's precision. Its spectrum begins as that of "se" with these lengths does."""
        factors = []
        for k in self.axes:
            basis, steps = self.bases[k], (lengths[k] * self.cells[k] / self.problem.widths[k]) ** 2 / 2
            total, change = sparse.csr_array((basis.size, basis.size)), sparse.eye_array(basis.size).tocsr()
            for order in range(min(_SMOOTHNESS, basis.degree) + 1):
                total += steps**order / factorial(order) * (change.T @ change)
                change = change[1:] - change[:-1]
            factors.append(total / np.sqrt(4 * np.pi * steps))
        whole = sparse.triu(reduce(sparse.kron, [*factors, sparse.eye_array(len(self.problem.spec.fields))]))
        band = np.zeros((self.size, self.width))
        band[whole.row, whole.col - whole.row] = whole.data
        return band


@dataclass(frozen=True)
class LatticeField:
    lattice: Lattice
    coefficients: Array

    def values(self, terms: Array, points: Array) -> Array:
        stencils = (self.lattice.stencil(term, points) for term in terms)
        changes = [np.sum(weights * self.coefficients[indices], axis=1) for indices, weights in stencils]
        return Level(self.lattice.problem.scales[:, 0]).values(terms, points) + changes


class Softened:
    """The squares of the readings' errors, of the field's prior and of the equations, about one field.

    `prior` is the band of the field's precision, and `stiffness` multiplies each equation.
    """

    def __init__(self, lattice: Lattice, prior: Array, stiffness: Array, field: Array, params: Array) -> None:
        problem, self._field, band = lattice.problem, field, prior + lattice.data
        self._probes = lattice.probes
        self.values, errors = lattice.values(field), lattice.reader @ field - lattice.target
        self._pulls, self._gram = np.zeros((lattice.size, len(params) + 1)), np.zeros((len(params) + 1,) * 2)
        pull = blas.dsbmv(lattice.width - 1, 1.0, prior.T, field, lower=True)
        self._pulls[:, -1], self._gram[-1, -1] = (
            pull + lattice.reader.T @ errors,
            pull @ field + errors @ errors,
        )
        for number, factor in zip(problem.spec.equations, stiffness, strict=False):
            relation = problem.monic(number, lattice.points, self.values, params).times(factor)
            weights = np.einsum("tn,tns->ns", relation.by_terms, lattice.weights)
            columns = np.column_stack([relation.by_params.T, relation.value])
            _add_products(band, lattice.indices, weights)
            self._pulls += matrix_of((lattice.indices, weights), lattice.size).T @ columns
            self._gram += columns.T @ columns
        if not np.isfinite(self._gram.sum() + self._pulls.sum()):
            raise np.linalg.LinAlgError("the equations are not finite")
        self._factor = cholesky_banded(band.T, True, True, False)

    def gram(self, columns: Array) -> Array:
        """As `Subsets` takes it, with the field at its best. It is right in these parameters alone."""
        kept, gram = np.append(columns, -1), self._gram.copy()
        taken = lapack.dtbtrs(self._factor, self._pulls[:, kept], "L")[0]
        gram[np.ix_(kept, kept)] -= taken.T @ taken
        return gram

    def freedom(self) -> float:
        """The degrees of freedom that the field takes from the readings, by Hutchinson's estimate."""
        return float(np.sum(lapack.dtbtrs(self._factor, self._probes, "L")[0] ** 2)) / _PROBES

    def field(self, step: Array) -> Array:
        """The best one after a step in the parameters."""
        pull = self._pulls @ np.append(step, 1.0)
        return self._field - cho_solve_banded((self._factor, True), pull, check_finite=False)


@arithmetic
def _add_products(band: Array, indices: Array, weights: Array) -> None:
    """Adds rows.T @ rows to a band, whose row i starts at the diagonal."""
    for row in range(len(indices)):
        own, values = indices[row], weights[row]
        for i in range(len(own)):
            if values[i] != 0.0:
                line, first, value = band[index(own[i])], own[i], values[i]
                for j in range(i, len(own)):
                    line[index(own[j] - first)] += value * values[j]
