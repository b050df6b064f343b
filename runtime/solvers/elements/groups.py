"""The module's relations at sets of points, and the test functions that they multiply."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import matrix_of
from pdekern.runtime.problem import calls
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.elements.elements import Patch

_NEWTON = 20  # steps at most, for the normal derivative that a nonlinear condition gives


@dataclass(frozen=True, eq=False)
class Test:
    """A relation at a group's points, summed into a field's rows."""

    index: int
    field: int
    weights: Array  # (cells, points, nodes)


@dataclass(frozen=True, eq=False)
class Group:
    """Tests that are read at the points of one patch, and summed into the rows of another's cells."""

    patch: Patch
    tested: Patch
    tests: list[Test]
    slopes: dict[int, int] = field(default_factory=dict)  # by field, the condition on its normal derivative
    normals: Array | None = None  # (axes, points)

    @cached_property
    def relations(self) -> list[int]:
        return [*dict.fromkeys(test.index for test in self.tests), *self.slopes.values()]

    @cached_property
    def matrices(self) -> list[sparse.csc_array]:
        """For each test, the sum over the points."""
        return [self.tested.matrix(test.field, test.weights).T for test in self.tests]


class Values:
    """A group's relations at its points and at several times, which run fastest.

    `rates` holds the field's derivatives in time there, as (coefficients, times). Each relation in `found`
    has a row for its value, then its derivatives by the terms, and by the module's params and givens.
    """

    def __init__(self, group: Group, problem: Problem, unknowns: Array, rates: Sequence[Array], times: Array):
        self.group, self.problem, self.count = group, problem, len(times)
        spec, structure = problem.spec, group.patch.elements.structure
        self._inputs = 1 + len(spec.terms)
        given = {column for index in group.relations for column in spec.relations[index].given}
        points = np.zeros((len(group.patch.places), len(spec.names)))
        points[:, list(structure.axes)] = group.patch.places
        # Functions that do not change with time are read once.
        functions = [spec.functions[spec.given[column][0]] for column in given]
        self._timed = any(spec.time in one.axes or one.argument is not None for one in functions)
        points = self._at_times(points, times) if self._timed else points
        points, self._params, chain = problem.arguments(given, points, unknowns)
        self._chain, self._unknowns = {row: tuple(rest) for row, *rest in chain}, unknowns
        self._points = points if self._timed else self._at_times(points, times)
        self.terms = np.zeros((len(spec.terms), len(self._points)))
        for term in {term for index in group.relations for term in spec.relations[index].terms}:
            reader = group.patch.reader(structure.fields[term], structure.along[term])
            self.terms[term] = (reader @ rates[structure.in_time[term]]).ravel()
        self.found = self._on_wall() if group.slopes else {i: self._relation(i) for i in group.relations}

    def summed(self, number: int, values: Array | None = None) -> Array:
        """The (rows, times) sum of one of the tests: of its relation, or of these values in its place."""
        values = self.found[self.group.tests[number].index][0] if values is None else values
        return self.group.matrices[number] @ values.reshape(-1, self.count)

    def by_terms(self, stage: int) -> list[Array]:
        """For each test, its relation's (terms, points) derivatives at one of the times."""
        return [self.found[test.index][1 : self._inputs, stage :: self.count] for test in self.group.tests]

    def by_params(self, index: int) -> Array:
        repeats = 1 if self._timed else self.count
        chain = [(row, level, rate.repeat(repeats), None) for row, (level, rate, _) in self._chain.items()]
        return self.problem.by_params(self.found[index][self._inputs :], chain)

    def by_coefficients(self, stage: int, size: int) -> list[sparse.csr_array]:
        """Parts of the rows' derivatives by the unknown functions' coefficients, at one of the times."""
        group, parts, now = self.group, [], slice(stage, None, self.count)
        for row, (*_, (indices, weights)) in self._chain.items():
            sums: dict[int, Array | float] = defaultdict(float)
            for test in group.tests:
                if (rate := self.found[test.index][self._inputs + row, now]).any():
                    sums[test.field] += test.weights * rate.reshape(*group.patch.shape, 1)
            basis = matrix_of((indices[now], weights[now]) if self._timed else (indices, weights), size)
            parts += [group.tested.matrix(k, np.asarray(own)).T.tocsr() @ basis for k, own in sums.items()]
        return parts

    def _at_times(self, points: Array, times: Array) -> Array:
        if (time := self.problem.spec.time) is not None:
            points = points.repeat(len(times), axis=0)
            points.reshape(-1, len(times), points.shape[1])[:, :, time] = times
        return points

    def _relation(self, index: int) -> Array:
        with np.errstate(all="ignore"):
            rows, called = calls.residual(
                self.problem, index, (self._points, self.terms, self._params), self._unknowns
            )
        self._chain |= called
        return rows

    def _on_wall(self) -> dict[int, Array]:
        """The fluxes, with the normal derivatives that the conditions give in place of the field's own.

        Their derivatives follow by the implicit function theorem, so any condition serves as it is written.
        """
        group, spec, structure = self.group, self.problem.spec, self.group.patch.elements.structure
        assert group.normals is not None
        normals, conditions = group.normals.repeat(self.count, axis=1), list(group.slopes.values())
        for column, normal in zip(spec.normals, normals[np.argsort(structure.axes)], strict=False):
            self._points[:, len(spec.names) + column] = normal
        gradients = structure.gradients[list(group.slopes)]
        linear = all(spec.relations[index].linear for index in conditions)
        for step in range(_NEWTON):
            held = np.array([self._relation(index) for index in conditions])
            by_slopes, right = (
                np.einsum("cfan,an->ncf", held[:, 1 + gradients], normals),
                held.transpose(2, 0, 1),
            )
            try:
                follow = np.linalg.solve(by_slopes, right) if len(held) > 1 else right / by_slopes
            except np.linalg.LinAlgError:
                raise Unsolved(f"'{spec.relations[conditions[0]].name}' fixes no normal derivative") from None
            change = follow[..., 0].T[:, None] * normals
            if step and (linear or np.abs(change).max() <= 1e-9 * np.abs(self.terms[gradients]).max()):
                break
            self.terms[gradients] -= change
        found = dict(zip(conditions, held, strict=True))
        for index in group.relations[: -len(conditions)]:
            flux = self._relation(index)
            found[index] = flux - np.einsum(
                "fn,nfr->rn", np.sum(flux[1 + gradients] * normals, axis=1), follow
            )
        return found
