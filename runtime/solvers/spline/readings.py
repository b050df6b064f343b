"""What a field on one mesh gives at the data's sites."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.observed import logarithm
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.spline.forcing import Forcing
from pdekern.runtime.solvers.spline.space import Space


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
        by_field = [_rows_times(let.by_terms[term], reader) for term, reader in self.readers.items()]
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
            else space.reader(space.structure.term(spec.fields.index(observed.name)), observed.points)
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
                    values, _rows_times(slope, seen.by_field), slope[:, None] * seen.by_unknowns, seen.scales
                )
            results.append(seen)
        return results


def _rows_times(factors: Array, matrix: sparse.csr_array) -> sparse.csr_array:
    data = matrix.data * factors.repeat(np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
