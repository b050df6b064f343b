"""What a field on one mesh gives at the data's sites."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.linearised import Linearised
from pdekern.runtime.problem.observed import distinct_sites, logarithm
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Misplaced

Term = tuple[int, ...]  # a field, then an order along each coordinate
SHIFT = 0.2  # of the range: a move of a jump or a sensor that counts as changing the model by its own size
_NUDGE = 1e-6  # of the range: the step of the difference that gives the slope at a sensor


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
        self.readers = {term: space.reader(tuple(problem.terms[term]), self.points) for term in terms or (0,)}
        self.parts = {
            column: _Part(space, problem, problem.spec.functions[column].argument or 0, self.points)
            for column in problem.spec.parts_of(index)
        }

    def linearise(self, field: Array, forcing: Forcing) -> Seen:
        problem, unknowns = forcing.problem, forcing.unknowns
        values = np.zeros((len(problem.terms), len(self.points)))
        for term, reader in self.readers.items():
            values[term] = reader @ field.ravel()
        parts = {column: part.linearise(field, forcing) for column, part in self.parts.items()}
        given = {column: part.values for column, part in parts.items()}
        let = (
            problem.relation(self.index, self.points, values, unknowns, given)
            if parts
            else forcing.relation(self.index, self.points, values)
        )
        by_field = [rows_times(let.by_terms[term], reader) for term, reader in self.readers.items()]
        by_unknowns, scales = let.by_unknowns(len(unknowns)), let.scales(values, problem.slight_terms)
        for part, rate in zip(parts.values(), () if let.by_parts is None else let.by_parts, strict=True):
            by_field.append(rows_times(rate, part.by_field))
            by_unknowns, scales = (
                by_unknowns + rate[:, None] * part.by_unknowns,
                np.minimum(scales, part.scales),
            )
        found = [let.value, sum(by_field[1:], by_field[0]), by_unknowns]
        if self.sums is not None:
            found = [self.sums @ each for each in found]
        return Seen(found[0], found[1], found[2], scales)


class _Part:
    """An integral or a value at a place, inside a `let`. It is read once for all points that share it."""

    def __init__(self, space: Space, problem: Problem, index: int, points: Array) -> None:
        spec, relation, points = problem.spec, problem.spec.relations[index], points.copy()
        # The relation that gives each coordinate which is no plain number.
        self._moving = {
            spec.relations[i].across or 0: i
            for i in spec.of_kind("argument")
            if spec.relations[i].of == index
        }
        points[:, list(self._moving)] = problem.core[0, list(self._moving)]
        for axis, place, _ in (*relation.region, *relation.limits):
            points[:, axis] = np.clip(place, -1e300, 1e300)
        self._points, self._rows = distinct_sites(points)
        self._read = partial(Reader, space, problem, index)
        self._reader = None if self._moving else self._read(self._points)

    def linearise(self, field: Array, forcing: Forcing) -> Seen:
        seen = self._reader.linearise(field, forcing) if self._reader else self._moved(field, forcing)
        return Seen(
            seen.values[self._rows], seen.by_field[self._rows], seen.by_unknowns[self._rows], seen.scales
        )

    def _moved(self, field: Array, forcing: Forcing) -> Seen:
        problem, points, rates = forcing.problem, self._points.copy(), {}
        for axis, index in self._moving.items():
            place = problem.relation(
                index, self._points, problem.typical_values(len(points)), forcing.unknowns
            )
            points[:, axis], rates[axis] = place.value, place.by_params.T
            if not np.all(
                np.abs(place.value - place.value.clip(*problem.box[:, axis])) <= _NUDGE * problem.widths[axis]
            ):
                raise Misplaced(
                    f"'{problem.spec.relations[index].name}' is read outside the range of "
                    f"{problem.spec.names[axis]}"
                )
        seen = self._read(points).linearise(field, forcing)
        scales = seen.scales
        for axis, rate in rates.items():
            nudge = _NUDGE * problem.widths * (np.arange(points.shape[1]) == axis)
            sides = [(points + sign * nudge).clip(*problem.box) for sign in (-1, 1)]
            below, above = (self._read(side).linearise(field, forcing).values for side in sides)
            seen.by_unknowns[:, : rate.shape[1]] += ((above - below) / (sides[1] - sides[0])[:, axis])[
                :, None
            ] * rate
            with np.errstate(divide="ignore"):
                scales = np.minimum(scales, SHIFT * problem.widths[axis] / np.abs(rate).max(axis=0))
        return replace(seen, scales=scales)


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
