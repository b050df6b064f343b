"""The collocation rows of the start, or of the time steps, and their linearisation."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import reduce

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import Stencil
from pdekern.runtime.numerics.stencils import radau_rates
from pdekern.runtime.problem.problem import Linearised
from pdekern.runtime.solvers.base import TooLarge
from pdekern.runtime.solvers.spline.bands import Bands, Stencils, twin_steps
from pdekern.runtime.solvers.spline.forcing import Forcing, Pin
from pdekern.runtime.solvers.spline.space import Space
from pdekern.runtime.solvers.spline.structure import Slot, Term
from pdekern.runtime.solvers.tuning import KEPT_FACTORS, MOST_FACTORS, MOST_VALUES, TOO_LARGE

Solve = Callable[[Array, bool], None]  # in place, on (all nodes, sites, columns); transposed if asked

_NEAR = 1e-7  # of an element: how close to a singular end its equation is taken


@dataclass(frozen=True)
class Group:
    """Rows at these sites: a relation that covers the site, or else a fixed sum of terms."""

    sites: Array
    relations: tuple[int, ...] = ()
    fixed: tuple[tuple[Term, int, float], ...] = ()  # a term, a further order in time, and a weight
    slot: Slot | None = None
    across: int | None = None  # the rows are the relation's jump across this coordinate


@dataclass(frozen=True)
class Linear:
    """The rows about one field. The last two axes of each array are (nodes, sites)."""

    residual: Array
    partials: Array  # by each term
    by_params: Array
    relations: list[tuple[Linearised, Array, Array]]  # each with the values of the terms, and its flat rows

    def scales(self, typical: Array) -> Array:
        each = [relation.scales(values, typical) for relation, values, _ in self.relations]
        return reduce(np.minimum, each, np.full(len(self.by_params), np.inf))


class Rows:
    """The same sites serve at every node. A steady field has one step of one stage, as the start has."""

    def __init__(self, space: Space, marching: bool) -> None:
        structure = space.structure
        self.problem, self.marching, self.stages = (
            structure.problem,
            marching,
            space.stages if marching else 1,
        )
        self.nodes = slice(1, None) if marching else slice(0, 1)
        groups = _interior(space) if marching or structure.time is None else _start(space)
        sites = np.concatenate([group.sites for group in groups])
        order = space.banded_order(sites)
        self.sites = sites[order]
        member = np.repeat(np.arange(len(groups)), [len(group.sites) for group in groups])[order]

        terms = [(tuple(term), 0) for term in self.problem.terms.tolist()]
        terms += dict.fromkeys(
            (t, extra) for group in groups for t, extra, _ in group.fixed if (t, extra) not in terms
        )
        # For a jump, the model's terms come again, read just short of each site.
        short, own = self.sites.copy(), len(terms)
        for k, group in enumerate(groups):
            if group.across is not None:
                short[member == k, group.across] = np.nextafter(short[member == k, group.across], -np.inf)
        terms += terms[: len(self.problem.terms)] if space.interfaces else []
        self._fixed = np.zeros((len(terms), len(order)))
        each: dict[tuple, Stencil] = {}  # terms that differ only in time may share theirs
        keys = [
            (structure.unknown_of(term)[0], *(term[1 + axis] for axis in structure.space), k < own)
            for k, (term, _) in enumerate(terms)
        ]
        for key, (term, _) in zip(keys, terms, strict=True):
            each[key] = each.get(key) or space.stencil(term, self.sites if key[-1] else short)
        self._stencils = _stencils(
            [each[key] for key in keys],
            np.array([marching and structure.unknown_of(term)[1] + extra > 0 for term, extra in terms]),
            self.stages,
        )

        self._members = [(group, np.flatnonzero(member == k)) for k, group in enumerate(groups)]
        for group, sites in self._members:
            for term, extra, weight in group.fixed:
                self._fixed[terms.index((term, extra)), sites] = weight
        self._place(space)

    def at(self, space: Space) -> "Rows":
        """The same rows, on a space that differs only in its time steps."""
        other = copy(self)
        other._place(space)
        return other

    def _place(self, space: Space) -> None:
        """Rows are numbered node by node. Each relation and free pin gets its numbers and its points."""
        if np.prod(space.shape) * len(self._fixed) > MOST_VALUES:
            raise TooLarge(TOO_LARGE)
        self.space, self.lengths = space, space.steps if self.marching else np.ones(1)
        self.points = points = space.at_times(space.times[self.nodes], self.sites)
        firsts = np.arange(0, len(points), len(self.sites))[:, None]
        self.relations: list[tuple[int, Array, Array, int | None]] = []  # the last is a flux's axis
        self.pins: list[Pin] = []
        self._last: tuple[Array, Solve] | None = None
        # The rows that no unknown changes are these partials times the terms, plus this source.
        self._partials, self._source = np.tile(self._fixed, len(firsts)), np.zeros(len(points))
        for group, own in self._members:
            rows = (firsts + own).ravel()
            for index in group.relations:
                inside, rows = rows, rows[:0]
                for axis, lower, upper in self.problem.spec.relations[index].region:
                    if lower < upper:
                        within = (lower <= points[inside, axis]) & (points[inside, axis] <= upper)
                        inside, rows = inside[within], np.union1d(rows, inside[~within])
                if len(inside):
                    self._include(index, inside, group.across)
            if group.slot and group.slot.free and len(rows):
                self.pins.append((group.slot, rows, points[rows]))

    def _include(self, index: int, rows: Array, across: int | None) -> None:
        """Most conditions are linear and hold no unknown, so that they need be read only once."""
        problem, points = self.problem, self.points.take(rows, axis=0)
        relation, model = problem.spec.relations[index], len(problem.terms)
        evolves = self.space.structure.time is not None  # or else `Forcing.stretch` may change any row
        if evolves and relation.linear and across is None and not (relation.params or relation.given):
            found = problem.relation(index, points, np.zeros((model, len(rows))), np.ones(problem.size))
            if np.isfinite(found.value.sum() + found.by_terms.sum()):
                self._partials[:model, rows], self._partials[model:, rows] = found.by_terms, 0.0
                self._source[rows] = found.value
                return
        self._partials[:, rows] = 0.0
        self.relations.append((index, rows, points, across))

    def values(self, field: Array) -> Array:
        """The (terms, nodes, sites) values of the model's terms, and then of its own."""
        return self._stencils.values(field if self.marching else field[:1], self.lengths)

    def linearise(self, field: Array, forcing: Forcing) -> Linear:
        values, model = self.values(field), len(self.problem.terms)
        shape, values = values.shape[1:], values.reshape(len(values), -1)
        residual = np.einsum("tr,tr->r", self._partials, values) + self._source
        for pin in self.pins:
            residual[pin[1]] -= forcing.pinned(pin)
        partials, relations = self._partials.copy(), []
        by_params = np.zeros((len(forcing.problem.parameters), len(residual)))
        for index, rows, points, across in self.relations:
            here, hair = values[:model].take(rows, axis=1), 0.0
            if across is not None:  # a flux is read a hair to each side
                hair = 1e-12 * np.abs(self.problem.core[:, across]).max() * np.eye(points.shape[1])[across]
            relation = forcing.relation(index, points if across is None else points + hair, here)
            # One row at a time is several times as fast.
            each = (residual, *by_params, *partials[:model])
            for into, row in zip(
                each, (relation.value, *relation.by_params, *relation.by_terms), strict=True
            ):
                into[rows] = row
            relations.append((relation, here, rows))
            if across is not None:
                before = forcing.relation(index, points - hair, values[-model:, rows]).times(-1.0)
                relations.append((before, values[-model:, rows], rows))
                residual[rows] += before.value
                by_params[:, rows] += before.by_params
                partials[-model:, rows] = before.by_terms
        return Linear(
            residual.reshape(shape), partials.reshape(-1, *shape), by_params.reshape(-1, *shape), relations
        )

    def factorise(self, partials: Array) -> Solve:
        """The last factors are kept, since a linear model asks for them again."""
        if not (self._last and np.array_equal(self._last[0], partials)):
            self._last = None  # freed before the next are made
            self._last = partials, self._factorised(partials)
        return self._last[1]

    def _factorised(self, partials: Array) -> Solve:
        """Steps of one length and with the same partial derivatives share a factor."""
        lengths, twins, stages, start = (
            self.lengths,
            np.empty(len(self.lengths), np.intp),
            self.stages,
            self.marching,
        )
        twin_steps(partials, lengths, twins)
        stencils, distinct = self._stencils, np.count_nonzero(twins == np.arange(len(twins)))
        each = stencils.shape[0] * stencils.shape[1]
        if each * distinct > MOST_FACTORS or each > KEPT_FACTORS:
            raise TooLarge(TOO_LARGE)
        if each * distinct <= KEPT_FACTORS:
            bands, end = Bands(stencils, partials, lengths, twins), partials.shape[1] + start
            return lambda right, transposed: bands.solve(partials, lengths, right[:end], transposed)

        def step_by_step(right: Array, transposed: bool) -> None:
            held: dict[int, Bands] = {}
            for k in range(len(lengths))[:: -1 if transposed else 1]:
                own = partials[:, k * stages : (k + 1) * stages].copy(), lengths[k : k + 1]
                if twins[k] not in held:
                    held.clear()
                    held[twins[k]] = Bands(stencils, *own, np.zeros(1, np.intp))
                held[twins[k]].solve(*own, right[k * stages : (k + 1) * stages + start], transposed)

        return step_by_step


def _stencils(each: list[Stencil], timed: Array, stages: int) -> Stencils:
    shape = len(each), len(each[0][0]), max(indices.shape[1] for indices, _ in each)
    columns, weights = np.zeros(shape, np.int32), np.zeros(shape)
    for k, (indices, values) in enumerate(each):
        columns[k, :, : indices.shape[1]], weights[k, :, : indices.shape[1]] = indices, values
    offsets = (columns - np.arange(shape[1])[:, None])[weights != 0]
    below, above = (int(stages * (1 + max(far, 0)) - 1) for far in (-offsets.min(), offsets.max()))
    return Stencils(columns, weights, timed, radau_rates(stages), below, above)


def _start(space: Space) -> list[Group]:
    return [
        Group(space.sites(s.pin[0], {}), s.relations, ((s.pin, 0, 1.0),), s) for s in space.structure.start
    ]


def _interior(space: Space) -> list[Group]:
    structure = space.structure
    gauss = {axis: splines.gauss for axis, splines in space.splines[structure.first_field].items()}
    groups = [Group(space.sites(structure.first_field, gauss), (index,)) for index in structure.equations]
    for field, one in structure.lumped.items():
        ends = space.mesh.breaks[one.axis][[0, -1]]
        groups.append(
            Group(space.sites(field, {one.axis: space.splines[field][one.axis].gauss}), (one.equation,))
        )
        groups.append(Group(space.sites(field, {one.axis: np.clip([one.place], *ends)}), (one.relation,)))
    for slot in structure.walls:
        end, inner = space.mesh.breaks[slot.axis][[-1, -2] if slot.side else [0, 1]]
        if set(slot.relations) & set(structure.equations):
            end += _NEAR * (inner - end)
        # Walls across the first coordinate take the corners.
        chosen = {axis: sites for axis, sites in gauss.items() if axis < slot.axis} | {
            slot.axis: np.array([end])
        }
        groups.append(Group(space.sites(slot.pin[0], chosen), slot.relations, ((slot.pin, 0, 1.0),), slot))
    for index, field, across, place in space.interfaces:
        chosen = {axis: sites for axis, sites in gauss.items() if axis < across} | {across: np.array([place])}
        groups.append(Group(space.sites(field, chosen), (index,), across=across))
    for field, level in structure.unknowns:
        if level:
            lower, own = (structure.term(field, structure.time, order) for order in (level - 1, level))
            groups.append(Group(space.sites(field, {}), fixed=((lower, 1, 1.0), (own, 0, -1.0))))
    return groups
