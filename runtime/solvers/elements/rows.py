"""The rows of the discrete system: their residuals, matrices and sensitivities."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.domain import inside
from pdekern.runtime.problem.linearised import Linearised
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.sources import place_of
from pdekern.runtime.solvers.base import Misplaced, Unsolved
from pdekern.runtime.solvers.elements.elements import Elements, gauss
from pdekern.runtime.solvers.elements.factors import Operator
from pdekern.runtime.solvers.elements.groups import Group, Test, Values

_FEATURE = 0.2  # of the domain: the length over which a flux is weighed against the other terms
_SAMPLED = 1000  # points of a group, which give the parameters' scales


class Rows:
    """Those of the equations or, with a `level`, those of a derivative in time at the start.

    The `pinned` rows say only that their coefficients equal something. Those flagged `kept` are weak forms.
    """

    def __init__(
        self, elements: Elements, groups: list[Group], pinned: Array, kept: Array, level: int | None
    ):
        self.elements, self.structure, self.groups = elements, elements.structure, groups
        self.pinned, self.kept, self.level = pinned, kept, level
        spec, read = self.structure.spec, [index for group in groups for index in group.relations]
        self.points = 1 + sum(np.prod(group.patch.shape) for group in groups)
        self.timed = any(spec.time in spec.axes_of(index) for index in (*read, *spec.sources))
        self._last: tuple[list[Array], Operator] | None = None
        self._sources: dict[int, tuple[bytes, Group]] = {}

    def linearise(
        self, problem: Problem, unknowns: Array, rates: Sequence[Array], times: Array, stretch: float = 1.0
    ) -> "Linear":
        """`rates` is as `Values` takes it. A `stretch` under 1 adds diffusion."""
        values, sources = [Values(group, problem, unknowns, rates, times) for group in self.groups], []
        for one in values if stretch < 1 else ():
            one.found |= {index: one.found[index] / stretch for index in self.structure.fluxes & {*one.found}}
        for number, field in self.structure.sources.get(self.level, ()):
            place, moves = place_of(problem, number, unknowns)
            if number not in self._sources or self._sources[number][0] != place.tobytes():
                self._sources[number] = place.tobytes(), self._source(problem, number, field, place)
            source = Values(self._sources[number][1], problem, unknowns, rates, times)
            sources.append((source, moves[list(self.structure.axes)]))
        return Linear(self, values, sources, rates[self.level or 0])

    def operator(self, values: list[Values], stage: int) -> Operator:
        """At one of their times. The last is kept, with its factors, for as long as nothing in it changes."""
        rates = [one.by_terms(stage) for one in values]
        flat = [own for each in rates for own in each]
        if self._last and all(map(np.array_equal, flat, self._last[0])):
            return self._last[1]
        entries = {self.level or 0: [(self.pinned, self.pinned, np.ones(len(self.pinned)))]}
        for group, each in zip(self.groups, rates, strict=True):
            for order, own in self._entries(group, each):
                entries.setdefault(order, []).append(own)
        matrices, shape = {}, (self.elements.size,) * 2
        for order, parts in entries.items():
            rows, columns, data = map(np.concatenate, zip(*parts, strict=True))
            if not np.isfinite(data.sum()):
                raise Unsolved("the model's derivatives are not finite")
            matrices[order] = sparse.csr_array(
                (data, (rows.astype(np.int32), columns.astype(np.int32))), shape
            )
        self._last = [own.copy() for own in flat], Operator(matrices, any(self.structure.pressures))
        return self._last[1]

    def _entries(self, group: Group, rates: list[Array]) -> Iterator[tuple[int, tuple[Array, Array, Array]]]:
        """An order in time, with the rows, columns and values of some entries of its matrix."""
        structure, patch = self.structure, group.patch
        blocks: dict[tuple[int, int, int], Array] = defaultdict(lambda: np.zeros(()))
        for test, own in zip(group.tests, rates, strict=True):
            trials: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(()))
            for term in np.flatnonzero(own.any(axis=1)):
                key, basis = (structure.fields[term], structure.in_time[term]), structure.along[term]
                trials[key] = trials[key] + own[term].reshape(*patch.shape, 1) * patch.basis(key[0], basis)
            for key, trial in trials.items():
                blocks[test.field, *key] = blocks[test.field, *key] + test.weights.transpose(0, 2, 1) @ trial
        for (tested, tried, order), block in blocks.items():
            places = np.broadcast_arrays(
                group.tested.numbers(tested)[..., None], patch.numbers(tried)[:, None]
            )
            used = block != 0
            yield order, (places[0][used], places[1][used], block[used])

    def _source(self, problem: Problem, number: int, field: int, place: Array) -> Group:
        """Its first test is its own. The rest are the gradient of that, which gives the effect of a move."""
        elements, axes = self.elements, list(self.structure.axes)
        chart, layers = elements.mesh.chart, elements.mesh.layers
        point = np.where(np.isnan(place), problem.span[0], place)
        within = np.all((point == point.clip(*problem.box))[axes] | self.structure.periodic)
        if not (within and inside(problem, point[None])[0]):
            raise Misplaced(f"the point source at {problem.spec.place(point)} is outside the domain")
        places, weights = point[None, axes], np.ones(1)
        if np.isnan(place[axes]).any():
            if layers is None or np.isnan(place[axes[:2]]).any():
                raise Misplaced("a line source must run along the coordinate in which the shape is extruded")
            nodes, weights = gauss(elements.degrees[1] + 1)
            heights = (layers[:-1, None] + np.diff(layers)[:, None] * nodes).reshape(-1, 1)
            line = np.where(np.arange(3) == 2, heights, chart.charted(places))
            places = chart.physical(line)
            weights = np.outer(np.diff(layers), weights).ravel() * chart.rates(line)[..., 2]
        patch, index = elements.at(places), problem.spec.sources[number]
        scale = weights[:, None, None] * self.kept[patch.numbers(field)][:, None]
        tests = [Test(index, field, scale * patch.basis(field, along)) for along in range(1 + len(axes))]
        return Group(patch, patch, tests)


class Linear:
    """Rows about one field, at several times. Each of the `sources` has the derivatives of its place."""

    def __init__(self, rows: Rows, values: list[Values], sources: list[tuple[Values, Array]], own: Array):
        self.structure, self.values, self.sources = rows.structure, values, sources
        self._tests = [(one, k) for one in values for k in range(len(one.group.tests))]
        self._tests += [(one, 0) for one, _ in sources]
        self.residual = np.zeros(own.shape)  # (coefficients, times), but for what the pinned rows equal
        self.residual[rows.pinned] = own[rows.pinned]
        for one, number in self._tests:
            self.residual += one.summed(number)

    def by_params(self, count: int) -> Array:
        """As (coefficients, times, parameters)."""
        total = np.zeros((*self.residual.shape, count))
        for one, number in self._tests:
            rates = one.by_params(one.group.tests[number].index)
            for k in np.flatnonzero(rates.any(axis=1)):
                total[..., k] += one.summed(number, rates[k])
        for one, moves in self.sources:
            for along, move in enumerate(moves, 1):
                total += one.summed(along)[..., None] * move
        return total

    def by_coefficients(self, stage: int, size: int) -> sparse.csr_array:
        every = [*self.values, *(one for one, _ in self.sources)]
        parts = [part for one in every for part in one.by_coefficients(stage, size)]
        return sum(parts[1:], parts[0]) if parts else sparse.csr_array((len(self.residual), size))

    def scales(self, problem: Problem) -> Array:
        """The change in each parameter that would alter some relation by its own size."""
        structure, scales = self.structure, np.full(len(problem.parameters), np.inf)
        lengths = np.append(1.0, _FEATURE * problem.widths[list(structure.axes)])
        equations = [{index: 1 / lengths[along] for along, index in own.items()} for own in structure.parts]
        for one in self.values:
            some = slice(None, None, 1 + 2 * (one.terms.shape[1] // (2 * _SAMPLED)))
            conditions = [{index: 1.0} for index in one.found if index in problem.constraints]
            for factors in conditions or equations:
                rows = np.hstack([factor * one.found[i][:, some] for i, factor in factors.items()])
                by_params = np.hstack([factor * one.by_params(i)[:, some] for i, factor in factors.items()])
                whole = Linearised(rows[0], rows[1 : 1 + len(one.terms)], by_params)
                terms = np.tile(one.terms[:, some], len(factors))
                scales = np.minimum(scales, whole.scales(terms, problem.slight_terms))
        for one, moves in self.sources:
            index = one.group.tests[0].index
            size, rates = np.linalg.norm(one.found[index][0]), np.linalg.norm(one.by_params(index), axis=1)
            with np.errstate(all="ignore"):
                scales = np.fmin(scales, np.where(size > 0, size / rates, np.inf))
                scales = np.fmin(scales, (lengths[1:, None] / np.abs(moves)).min(axis=0))
        return scales
