"""What a field on one mesh gives at the data's sites."""

import numpy as np
from scipy import sparse

from pdekern.runtime.measurements import Array
from pdekern.runtime.observed import logarithm
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.space import Space

# Values, and their derivatives by the flat field and by the parameters.
Seen = tuple[Array, sparse.csr_array, Array]


class Reader:
    """The `let` with this index among the relations, at some points."""

    def __init__(self, space: Space, problem: Problem, index: int, points: Array) -> None:
        self.problem, self.index = problem, index
        self.points, self.sums = space.quadrature(index, points)
        terms = problem.module.RELATIONS[index]["terms"]
        self.readers = {term: space.reader(tuple(problem.terms[term]), self.points) for term in terms}

    def linearise(self, field: Array, params: Array) -> Seen:
        values = np.zeros((len(self.problem.terms), len(self.points)))
        for term, reader in self.readers.items():
            values[term] = reader @ field.ravel()
        let = self.problem.relation(self.index, self.points, values, params)
        by_field = sum(
            sparse.diags_array(let.by_terms[term]) @ reader for term, reader in self.readers.items()
        )
        return self.sums @ let.value, self.sums @ by_field, self.sums @ let.by_params.T


class Readings:
    def __init__(self, space: Space, problem: Problem) -> None:
        self.problem = problem
        self._readers = [
            Reader(space, problem, problem.lets[observed.name], observed.points)
            if observed.name in problem.lets
            else space.reader(
                space.structure.term(problem.module.FIELDS.index(observed.name)), observed.points
            )
            for observed in problem.observed
        ]

    def linearise(self, field: Array, params: Array) -> list[Seen]:
        results = []
        for observed, reader in zip(self.problem.observed, self._readers, strict=True):
            if isinstance(reader, Reader):
                values, by_field, by_params = reader.linearise(field, params)
            else:
                values, by_field, by_params = (
                    reader @ field.ravel(),
                    reader,
                    np.zeros((reader.shape[0], len(params))),
                )
            if observed.logged:
                values, slope = logarithm(observed, values)
                by_field, by_params = sparse.diags_array(slope) @ by_field, slope[:, None] * by_params
            results.append((values, by_field, by_params))
        return results
