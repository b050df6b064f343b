"""A field on finite elements, for prediction."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.direct import Tangent, require_within
from pdekern.runtime.solvers.elements.space import Space
from pdekern.runtime.solvers.elements.state import Discrete
from pdekern.runtime.solvers.readings import Reader, rows_times
from pdekern.runtime.solvers.tuning import MOST_RESPONSES

_CHUNK = 100_000  # points that are read at once


@dataclass(frozen=True, eq=False)
class ElementField:
    """Its sensitivities could fill the memory, so they are solved for when asked for."""

    discrete: Discrete  # about which they are taken
    mean: Array
    following: Array  # as `DirectMarginal.following` gives it
    corrections: tuple[tuple[Space, Array], ...] = ()  # what each finer space changes

    def values(self, terms: Array, points: Array) -> Array:
        self._require_served(terms, points)
        space, field, out = (
            self.discrete.space,
            self.mean.ravel(),
            np.empty((len(terms), len(points))),
        )
        for part in (slice(start, start + _CHUNK) for start in range(0, len(points), _CHUNK)):
            out[:, part] = [space.reader(tuple(term), points[part]) @ field for term in terms]
        return out

    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        width, parts = min(_CHUNK, MOST_RESPONSES // (4 * self._tangent.count)), []
        used = coefficients.any(axis=1) | (np.arange(len(terms)) == 0)
        for part in (slice(start, start + width) for start in range(0, len(points), width)):
            readers = []
            for space in self._spaces:
                pairs = zip(terms[used], coefficients[used, part], strict=True)
                first, *others = (
                    rows_times(own, space.reader(tuple(term), points[part])) for term, own in pairs
                )
                readers.append(sum(others, first))
            parts.append(self._uncertainty(readers))
        return np.concatenate([one[0] for one in parts]), np.hstack([one[1] for one in parts])

    def integral(
        self, problem: Problem, index: int, points: Array, unknowns: Array
    ) -> tuple[Array, Array, Array]:
        """An integral `let`: its mean, its variance at known unknowns, and its Jacobian by them."""
        self._require_served(problem.terms[:1], points)
        discrete = replace(self.discrete, unknowns=unknowns, field=self.mean)
        seen = [
            Reader(space, problem, index, points).linearise(
                discrete.space.carry(discrete.field, space), discrete
            )
            for space in self._spaces
        ]
        variance, jacobian = self._uncertainty([one.by_field for one in seen])
        return seen[0].values, variance, jacobian + seen[0].by_unknowns.T

    @property
    def _spaces(self) -> list[Space]:
        return [self.discrete.space, *(space for space, _ in self.corrections)]

    @cached_property
    def _tangent(self) -> Tangent:
        return self.discrete.tangent()[0]

    def _uncertainty(self, readers: list[sparse.csr_array]) -> tuple[Array, Array]:
        """From the matrix that reads a quantity in each space."""
        matrix, free, count = (
            self._tangent.read(readers[0]),
            len(self.discrete.free),
            len(self.discrete.unknowns),
        )
        jacobian, spread, taken = np.split(matrix[:, :free] @ self.following, [count, count + free], axis=1)
        for k, (reader, (_, correction)) in enumerate(zip(readers[1:], self.corrections, strict=True)):
            taken[:, k] -= reader @ correction.ravel()
        return np.sum(spread**2, axis=1) + np.sum(taken**2, axis=1), (jacobian + matrix[:, free:-1]).T

    def _require_served(self, terms: Array, points: Array) -> None:
        problem, space = self.discrete.problem, self.discrete.space
        box = problem.box.copy()
        if space.breaks is not None:
            box[:, space.structure.time] = space.breaks[[0, -1]]
        require_within(problem, box, points)
        if np.any(terms[:, 1:].sum(axis=1) > 3):
            raise DataError(
                "the elements give derivatives up to order 3. For higher ones, fit with kernel='se'."
            )
