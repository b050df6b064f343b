"""Sums of the module's relations times test functions: residuals, matrices and sensitivities."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import matrix_of
from pdekern.runtime.problem.domain import inside
from pdekern.runtime.problem.problem import Linearised, Problem
from pdekern.runtime.problem.sources import place_of
from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.elements.elements import Elements, Patch, gauss
from pdekern.runtime.solvers.elements.factors import Operator

_FEATURE = 0.2  # of the domain: the length over which a flux is weighed against the other terms


@dataclass(frozen=True, eq=False)
class Test:
    """A relation at a group's points, summed into a field's rows with these (cells, points, nodes) weights."""

    index: int
    field: int
    patch: Patch  # whose cells have those rows
    weights: Array

    @cached_property
    def matrix(self) -> sparse.csc_array:
        return self.patch.matrix(self.field, self.weights).T


@dataclass(frozen=True, eq=False)
class Group:
    """Tests whose relations are read at the same points."""

    patch: Patch
    tests: list[Test]
    slopes: dict[int, int] = field(default_factory=dict)  # by field, the condition on its normal derivative
    normals: Array | None = None  # (axes, points)


class Values:
    """A group's relations at its points and at several times, which run fastest.

    Each has rows as the module gives them: its value, its derivatives by the terms, then those by the inputs.
    """

    def __init__(
        self, group: Group, problem: Problem, unknowns: Array, rates: Sequence[Array], times: Array
    ) -> None:
        spec, structure = problem.spec, group.patch.elements.structure
        self.group, self.problem, self.count, self.terms = group, problem, len(times), len(spec.terms)
        indices = [*dict.fromkeys(test.index for test in group.tests), *group.slopes.values()]
        given = {column for index in indices for column in spec.relations[index].given}
        points = np.zeros((len(group.patch.places), len(spec.names)))
        points[:, list(structure.axes)] = group.patch.places
        self._timed = any(structure.time in spec.functions[spec.given[column][0]].axes for column in given)
        if self._timed:
            self._points, self._params, self.chain = problem.arguments(
                given, self._at_times(points, times), unknowns
            )
        else:
            points, self._params, self.chain = problem.arguments(given, points, unknowns)
            self._points = self._at_times(points, times)
        self.values = np.zeros((len(spec.terms), len(self._points)))
        for term in {term for index in indices for term in spec.relations[index].terms}:
            reader = group.patch.reader(structure.fields[term], structure.along[term])
            self.values[term] = (reader @ rates[structure.in_time[term]]).ravel()
        self.found = (
            self._on_wall(indices) if group.slopes else {index: self._relation(index) for index in indices}
        )

    def by_params(self, index: int) -> Array:
        chain = [
            (row, level, rate if self._timed else rate.repeat(self.count), None)
            for row, level, rate, _ in self.chain
        ]
        return self.problem.by_params(self.found[index][1 + self.terms :], chain)

    def by_coefficients(self, stage: int, size: int) -> list[sparse.csr_array]:
        """Parts of the rows' derivatives by the coefficients of the unknown functions, at one of the times."""
        parts, shape = [], self.group.patch.shape
        for (row, *_), basis in zip(self.chain, self._bases(stage, size), strict=True):
            sums: dict[int, tuple[Patch, Array]] = {}
            for test in self.group.tests:
                if (rate := self.found[test.index][1 + self.terms + row, stage :: self.count]).any():
                    sums[test.field] = (
                        test.patch,
                        test.weights * rate.reshape(*shape, 1) + sums.get(test.field, (0, 0.0))[1],
                    )
            parts += [
                patch.matrix(number, weights).T.tocsr() @ basis for number, (patch, weights) in sums.items()
            ]
        return parts

    def _bases(self, stage: int, size: int) -> list[sparse.csr_array]:
        own = slice(stage, None, self.count) if self._timed else slice(None)
        return [matrix_of((indices[own], weights[own]), size) for *_, (indices, weights) in self.chain]

    def _at_times(self, points: Array, times: Array) -> Array:
        if (time := self.problem.spec.time) is not None:
            points = points.repeat(len(times), axis=0)
            points.reshape(-1, len(times), points.shape[1])[:, :, time] = times
        return points

    def _relation(self, index: int) -> Array:
        with np.errstate(all="ignore"):
            value = self.problem.spec.module.residual(index, self._points, self.values, self._params)[0]
        return value.base  # the module's three results are rows of one array

    def _on_wall(self, indices: list[int]) -> dict[int, Array]:
        """The fluxes, with the normal derivatives that the conditions give in place of the field's own."""
        group, spec, structure = self.group, self.problem.spec, self.group.patch.elements.structure
        assert group.normals is not None
        normals, conditions = group.normals.repeat(self.count, axis=1), list(group.slopes.values())
        columns = [
            len(spec.names) + k
            for k, (number, *_) in enumerate(spec.given)
            if spec.functions[number].kind == "normal"
        ]
        self._points[:, columns] = normals[np.argsort(structure.axes)][: len(columns)].T
        terms = np.array(
            [[structure.term(f, along + 1) for along in range(len(normals))] for f in group.slopes]
        )
        linear = all(spec.relations[index].linear for index in conditions)
        for step in range(2 if linear else 20):
            held = np.array([self._relation(index) for index in conditions])
            by_slopes = np.einsum("cfan,an->ncf", held[:, 1 + terms], normals)
            try:
                follow = (
                    np.linalg.solve(by_slopes, held.transpose(2, 0, 1))
                    if len(held) > 1
                    else held.transpose(2, 0, 1) / by_slopes
                )
            except np.linalg.LinAlgError:
                raise Unsolved(
                    f"'{spec.relations[conditions[0]].name}' does not fix a normal derivative"
                ) from None
            if step and (linear or np.abs(follow[..., 0]).max() <= 1e-9 * np.abs(self.values[terms]).max()):
                break
            self.values[terms] -= follow[..., 0].T[:, None] * normals
        found = dict(zip(conditions, held, strict=True))
        for index in indices[: -len(conditions)]:
            flux = self._relation(index)
            found[index] = flux - np.einsum("fan,an,nfr->rn", flux[1 + terms], normals, follow, optimize=True)
        return found


class Rows:
    """The equations' rows or, with a `level`, those of a derivative in time at the start.

    The `pinned` rows say only that their coefficients equal something. Those flagged `kept` are weak forms.
    """

    def __init__(
        self, elements: Elements, groups: list[Group], pinned: Array, kept: Array, level: int | None
    ) -> None:
        self.elements, self.structure, self.groups = elements, elements.structure, groups
        self.pinned, self.kept, self.level = pinned, kept, level
        self.points = sum(np.prod(group.patch.shape) for group in groups) + 1
        read = [
            index
            for group in groups
            for index in (*(test.index for test in group.tests), *group.slopes.values())
        ]
        spec = self.structure.spec
        self.timed = any(spec.time in spec.axes_of(index) for index in (*read, *spec.sources))
        self._last: tuple[list[Array], Operator] | None = None
        self._sources: dict[int, tuple[bytes, Group]] = {}

    def linearise(
        self, problem: Problem, unknowns: Array, rates: Sequence[Array], times: Array, stretch: float = 1.0
    ) -> "Linear":
        """`rates` holds each derivative in time, as (coefficients, times). A `stretch` under 1 adds diffusion."""
        values = [Values(group, problem, unknowns, rates, times) for group in self.groups]
        fluxes = {
            index for parts in self.structure.parts for along, index in parts.items() if along and stretch < 1
        }
        for one in values:
            one.found = {
                index: rows / stretch if index in fluxes else rows for index, rows in one.found.items()
            }
        sources = [
            (Values(group, problem, unknowns, rates, times), moves)
            for group, moves in self._point_sources(problem, unknowns)
        ]
        return Linear(self, values, sources, rates[self.level or 0])

    def operator(self, values: list[Values], stage: int) -> Operator:
        """At one of their times. The last is kept, with its factors, for as long as nothing in it changes."""
        structure, spec, size = self.structure, self.structure.spec, self.elements.size
        rates = [
            one.found[test.index][1 : 1 + one.terms, stage :: one.count]
            for one in values
            for test in one.group.tests
        ]
        if self._last and all(map(np.array_equal, rates, self._last[0])):
            return self._last[1]
        entries = {self.level or 0: [(self.pinned, self.pinned, np.ones(len(self.pinned)))]}
        remaining = iter(rates)
        for group in (one.group for one in values):
            blocks: dict[tuple[int, int, int], tuple[Patch, Array]] = {}
            for test, own in zip(group.tests, remaining, strict=False):
                trials: dict[tuple[int, int], Array] = {}
                for term in np.flatnonzero(own.any(axis=1)):
                    key, basis = (
                        (structure.fields[term], structure.in_time[term]),
                        group.patch.basis(structure.fields[term], structure.along[term]),
                    )
                    trials[key] = own[term].reshape(*group.patch.shape, 1) * basis + trials.get(key, 0.0)
                for key, trial in trials.items():
                    blocks[test.field, *key] = (
                        test.patch,
                        test.weights.transpose(0, 2, 1) @ trial + blocks.get((test.field, *key), (0, 0.0))[1],
                    )
            for (tested, tried, order), (patch, block) in blocks.items():
                rows, columns = np.broadcast_arrays(
                    patch.numbers(tested)[:, :, None], group.patch.numbers(tried)[:, None]
                )
                used = block != 0
                entries.setdefault(order, []).append((rows[used], columns[used], block[used]))
        matrices = {}
        for order, parts in entries.items():
            rows, columns, data = map(np.concatenate, zip(*parts, strict=True))
            matrices[order] = sparse.csr_array(
                (data, (rows.astype(np.int32), columns.astype(np.int32))), (size, size)
            )
        if not all(np.isfinite(matrix.data.sum()) for matrix in matrices.values()):
            raise Unsolved(
                f"the model is not finite: look for a root, a logarithm or a division in '{spec.relations[0].name}'"
            )
        self._last = [own.copy() for own in rates], Operator(matrices, any(structure.pressures))
        return self._last[1]

    def _point_sources(self, problem: Problem, unknowns: Array) -> list[tuple[Group, Array]]:
        """Each one's group, and the (axes, parameters) derivatives of its place."""
        structure, spec, found = self.structure, self.structure.spec, []
        owners = {parts[0]: f for f, parts in enumerate(structure.parts)}
        owners = (
            {spec.relations[index].of: f for index, f in owners.items()}
            if self.level is None
            else {i: f for (f, level), own in structure.starts.items() if level == self.level for i in own}
        )
        for number, index in enumerate(spec.sources):
            if (owner := owners.get(spec.relations[index].of)) is None:
                continue
            place, moves = place_of(problem, number, unknowns)
            if self._sources.get(number, (None,))[0] != place.tobytes():
                self._sources[number] = place.tobytes(), self._source(problem, index, owner, place)
            found.append((self._sources[number][1], moves[list(structure.axes)]))
        return found

    def _source(self, problem: Problem, index: int, owner: int, place: Array) -> Group:
        elements, axes = self.elements, list(self.structure.axes)
        whole, chart, layers = (
            np.where(np.isnan(place), problem.span[0], place),
            elements.mesh.chart,
            elements.mesh.layers,
        )
        within = np.all(
            ((problem.box[0] <= whole) & (whole <= problem.box[1]))[axes] | self.structure.periodic
        )
        if not (within and inside(problem, whole[None])[0]):
            raise Unsolved(f"the point source at {problem.spec.place(whole)} is outside the domain")
        places, weights = whole[None, axes], np.ones(1)
        if np.isnan(place[axes]).any():
            if layers is None or np.isnan(place[axes[:2]]).any():
                raise Unsolved("a line source must run along the coordinate in which the shape is extruded")
            nodes, weights = gauss(elements.degrees[1] + 1)
            points = np.tile(chart.charted(places), (len(nodes) * (len(layers) - 1), 1))
            points[:, 2] = (layers[:-1, None] + np.diff(layers)[:, None] * nodes).ravel()
            places, weights = (
                chart.physical(points),
                np.outer(np.diff(layers), weights).ravel()
                * np.broadcast_to(chart.rates(points), points.shape)[:, 2],
            )
        patch = elements.at(places)
        scale = weights[:, None, None] * self.kept[patch.numbers(owner)][:, None]
        return Group(
            patch,
            [Test(index, owner, patch, scale * patch.basis(owner, along)) for along in range(1 + len(axes))],
        )


class Linear:
    """Rows about one field, at several times. A source's first test is its own, and the rest are its gradient."""

    def __init__(
        self, rows: Rows, values: list[Values], sources: list[tuple[Values, Array]], own: Array
    ) -> None:
        self.rows, self.values, self.sources, self.count = rows, values, sources, own.shape[1]
        self._tests = [(one, test) for one in values for test in one.group.tests]
        self._tests += [(one, one.group.tests[0]) for one, _ in sources]
        self.residual = np.zeros(own.shape)  # (coefficients, times), but for what the pinned rows equal
        self.residual[rows.pinned] = own[rows.pinned]
        for one, test in self._tests:
            self.residual += test.matrix @ one.found[test.index][0].reshape(-1, self.count)

    def by_params(self, count: int) -> Array:
        """As (coefficients, times, parameters)."""
        total = np.zeros((*self.residual.shape, count))
        for one, test in self._tests:
            rates = one.by_params(test.index)
            for k in np.flatnonzero(rates.any(axis=1)):
                total[..., k] += test.matrix @ rates[k].reshape(-1, self.count)
        for one, moves in self.sources:
            for test, move in zip(one.group.tests[1:], moves, strict=True):
                total += (test.matrix @ one.found[test.index][0].reshape(-1, self.count))[..., None] * move
        return total

    def by_coefficients(self, stage: int, size: int) -> sparse.csr_array:
        every = [*self.values, *(one for one, _ in self.sources)]
        parts = [part for one in every for part in one.by_coefficients(stage, size)]
        return sum(parts[1:], parts[0]) if parts else sparse.csr_array((len(self.residual), size))

    def scales(self, problem: Problem) -> Array:
        """The change in each parameter that would alter an equation or a condition by its own size."""
        structure, scales = self.rows.structure, np.full(len(problem.parameters), np.inf)
        lengths = np.append(1.0, _FEATURE * problem.widths[list(structure.axes)])
        weak = {index for parts in structure.parts for index in parts.values()}
        for one in self.values:
            some = slice(None, None, 1 + 2 * (one.values.shape[1] // 2000))
            each = [{index: 1.0} for index in one.found if index not in weak]
            if not each:
                each = [
                    {index: 1 / lengths[along] for along, index in parts.items()} for parts in structure.parts
                ]
            for factors in each:
                rows = np.hstack(
                    [factor * one.found[index][: 1 + one.terms, some] for index, factor in factors.items()]
                )
                by_params = np.hstack(
                    [factor * one.by_params(index)[:, some] for index, factor in factors.items()]
                )
                values = np.tile(one.values[:, some], len(factors))
                scales = np.minimum(
                    scales, Linearised(rows[0], rows[1:], by_params).scales(values, problem.slight_terms)
                )
        for one, moves in self.sources:
            index = one.group.tests[0].index
            size, rates = np.linalg.norm(one.found[index][0]), np.linalg.norm(one.by_params(index), axis=1)
            with np.errstate(all="ignore"):
                scales = np.fmin(scales, np.where(size > 0, size / rates, np.inf))
                scales = np.fmin(scales, (lengths[1:, None] / np.abs(moves)).min(axis=0))
        return scales
