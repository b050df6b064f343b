"""What a field on one mesh gives at the data's sites."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.observed import logarithm
from pdekern.runtime.problem.problem import Linearised, Problem

Term = tuple[int, ...]  # a field, then an order along each coordinate


class Space(Protocol):
    def reader(self, term: Term, points: Array) -> sparse.csr_array:
        """The (n, flat coefficients) matrix that gives a derivative at the points."""

    def quadrature(self, index: int, points: Array) -> tuple[Array, sparse.csr_array | None]:
        """Where to evaluate a `let`, and for an integral the matrix that sums those values for each point."""


class Forcing(Protocol):
    @property
    def problem(self) -> Problem: ...

    @property
    def unknowns(self) -> Array: ...

    def relation(self, index: int, points: Array, values: Array) -> Linearised: ...


@dataclass(frozen=True)
class Seen:
    values: Array  # (n,)
    by_field: sparse.csr_array  # (n, flat coefficients)
    by_unknowns: Array  # (n, unknowns)
    scales: Array | float = np.inf  # of the parameters, in a `let`


class Reader:
    """The `let` with this index among the relations, at some points."""

    def __init__(self, space: Space, problem: Problem, index: int, points: Array) -> None:
        self.index, (self.points, self.sums) = index, space.quadrature(index, points)
        terms = problem.spec.relations[index].terms
        self.readers = {term: space.reader(tuple(problem.terms[term]), self.points) for term in terms}

    def linearise(self, field: Array, forcing: Forcing) -> Seen:
        values = np.zeros((len(forcing.problem.terms), len(self.points)))
        for term, reader in self.readers.items():
            values[term] = reader @ field.ravel()
        let = forcing.relation(self.index, self.points, values)
        by_field = [rows_times(let.by_terms[term], reader) for term, reader in self.readers.items()]
        parts = [let.value, sum(by_field[1:], by_field[0]), let.by_unknowns(len(forcing.unknowns))]
        if self.sums is not None:
            parts = [self.sums @ part for part in parts]
        return Seen(parts[0], parts[1], parts[2], let.scales(values, forcing.problem.slight_terms))


class Readings:
    def __init__(self, space: Space, problem: Problem) -> None:
        spec = problem.spec
        self._readers = [
            Reader(space, problem, spec.lets[observed.name], observed.points)
            if observed.name in spec.lets
            else space.reader(tuple(spec.terms[spec.fields.index(observed.name)]), observed.points)
            for observed in problem.observed
        ]

    def linearise(self, field: Array, forcing: Forcing) -> list[Seen]:
        results = []
        for observed, reader in zip(forcing.problem.observed, self._readers, strict=True):
            if isinstance(reader, Reader):
                seen = reader.linearise(field, forcing)
            else:
                seen = Seen(
                    reader @ field.ravel(), reader, np.zeros((reader.shape[0], len(forcing.unknowns)))
                )
            if observed.logged:
                values, slope = logarithm(observed, seen.values)
                seen = Seen(
                    values, rows_times(slope, seen.by_field), slope[:, None] * seen.by_unknowns, seen.scales
                )
            results.append(seen)
        return results


def stacked(matrices: list[sparse.csr_array]) -> sparse.csr_array:
    return matrices[0] if len(matrices) == 1 else sparse.vstack(matrices, format="csr")


def rows_times(factors: Array, matrix: sparse.csr_array) -> sparse.csr_array:
    data = matrix.data * factors.repeat(np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
