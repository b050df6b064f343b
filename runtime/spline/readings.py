"""What a field on one mesh gives at the data's sites."""

import numpy as np
from scipy import sparse

from pdekern.runtime.measurements import Array
from pdekern.runtime.spline.space import Space


class Readings:
    def __init__(self, space: Space) -> None:
        self.problem = problem = space.structure.problem
        self._readers = []
        for observed in problem.observed:
            let = problem.lets.get(observed.name)
            terms = (
                [problem.module.FIELDS.index(observed.name)]
                if let is None
                else problem.module.RELATIONS[let]["terms"]
            )
            self._readers.append(
                {term: space.reader(tuple(problem.terms[term]), observed.points) for term in terms}
            )

    def linearise(self, field: Array, params: Array) -> list[tuple[Array, sparse.csr_array, Array]]:
        """For each series: its values, and their derivatives by the flat field and by the parameters."""
        results = []
        for observed, readers in zip(self.problem.observed, self._readers, strict=True):
            values = np.zeros((len(self.problem.terms), len(observed.points)))
            for term, reader in readers.items():
                values[term] = reader @ field.ravel()
            quantity = self.problem.quantity(observed.name, observed.points, values, params)
            if observed.name in self.problem.lets:
                by_field = sum(
                    sparse.diags_array(quantity.by_terms[term]) @ reader for term, reader in readers.items()
                )
            else:
                (by_field,) = readers.values()
            results.append((quantity.value, by_field, quantity.by_params.T))
        return results
