"""A solution at known parameters, with the error of its mesh at the problem's points."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.solvers.direct import sizes_of, worst_points
from pdekern.runtime.solvers.elements.error import (
    check_mesh,
    fault_at_infinity,
    refined,
    rough_steps,
    worst_error,
)
from pdekern.runtime.solvers.elements.marginal import ElementState
from pdekern.runtime.solvers.elements.state import Discrete
from pdekern.runtime.solvers.readings import stacked
from pdekern.runtime.solvers.tuning import ACCEPTED_ERROR

# By the number of coordinates, as a fraction of a field's range. The checks' corrections are then added,
# which leaves about a tenth of it.
_WANTED = {2: 5e-5, 3: 3e-4, 4: 1e-3}


class Forward:
    def __init__(self, discrete: Discrete) -> None:
        self.discrete, problem, seen = discrete, discrete.problem, discrete.seen
        elements, wanted = discrete.space.elements, _WANTED[len(problem.widths)]
        # A source's own peak grows with every refinement, and a start that jumps overshoots.
        own = [
            np.append(one.values, np.quantile(discrete.field[-1, columns], [0.05, 0.95]))
            for one, columns in zip(seen, elements.columns, strict=False)
        ]
        self._sizes = sizes_of(seen, own, discrete.field)
        self._checks = check_mesh(discrete, self._read, partial(worst_points, wanted))
        changes = problem.by_series(np.sum([check.change for check in self._checks], axis=0))
        self.solution = discrete.system.space, discrete.field
        self.values = [
            one.values + size * change for one, size, change in zip(seen, self._sizes, changes, strict=True)
        ]
        self.error = max(worst_error(self._checks), 2.0 * rough_steps(discrete).any())
        self.fault = (
            None if self.error * wanted <= ACCEPTED_ERROR else "a finer mesh still changes the solution"
        )
        self.fault = fault_at_infinity(discrete) or self.fault

    @property
    def state(self) -> ElementState:
        """For its sensitivities."""
        return ElementState(self.discrete, np.zeros(0), None)

    def at(self, params: Array) -> "Forward":
        """On this mesh, at other parameters."""
        return Forward(replace(self.discrete, unknowns=params).solved(True))

    def refined(self) -> "Forward":
        return Forward(refined(self.discrete, self._checks))

    def _read(self, finer: Discrete) -> sparse.csr_array:
        return stacked([one.by_field / size for one, size in zip(finer.seen, self._sizes, strict=True)])
