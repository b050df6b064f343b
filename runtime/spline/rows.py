"""The collocation rows of the start, or of the time steps, and their linearisation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Linearised
from pdekern.runtime.spline.bands import Bands, Stencils, twin_steps
from pdekern.runtime.spline.bases import radau_rates
from pdekern.runtime.spline.space import Space
from pdekern.runtime.spline.structure import Slot, Term

Solve = Callable[[Array, bool], None]  # in place, on (all nodes, sites, columns); transposed if asked

KEPT_ENTRIES = 70_000_000  # beyond this, a step is factorised again each time that it is needed
MAX_ENTRIES = 400_000_000  # of the banded factors of one mesh
_NEAR = 1e-7  # of an element: how close to a singular end its equation is taken


class TooLarge(Exception):
    """The mesh is past the limit on size."""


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
    """Some steps' rows about one field. The last two axes of each array are (nodes, sites)."""

    residual: Array
    slopes: Array  # by each term
    by_params: Array
    relations: list[tuple[Linearised, Array]]  # each with the values of the terms

    def reach(self, typical: Array) -> Array:
        each = [relation.reach(values, typical) for relation, values in self.relations]
        return np.min([np.full(len(self.by_params), np.inf), *each], axis=0)


class Rows:
    """The same sites serve at every node. A steady field has one step of one stage, as the start has."""

    def __init__(self, space: Space, marching: bool) -> None:
        structure = space.structure
        self.space, self.problem, self.marching = space, structure.problem, marching
        self.stages, self.count = (space.stages, len(space.steps)) if marching else (1, 1)
        groups = _interior(space) if marching or structure.time is None else _start(space)
        self.lengths = space.steps if marching else np.ones(1)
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
        terms += terms[: len(self.problem.terms)] if structure.interfaces else []
        self._fixed = np.zeros((len(terms), 1, len(order)))
        self._stencils = _stencils(
            [space.stencil(term, self.sites if k < own else short) for k, (term, _) in enumerate(terms)],
            np.array([marching and structure.unknown_of(term)[1] + extra > 0 for term, extra in terms]),
            self.stages,
        )

        # Rows are numbered node by node. Each relation and each free pin gets its numbers, and its points.
        points = space.at_times(space.times[1:] if marching else space.times[:1], self.sites)
        self._relations: list[tuple[int, np.ndarray, Array]] = []
        firsts = np.arange(0, len(points), len(order))[:, None]
        self._jumps: dict[int, Array] = {}  # for a flux, a tiny step across its interfaces
        self.pins: list[tuple[Slot, np.ndarray, Array]] = []
        for k, group in enumerate(groups):
            for term, extra, weight in group.fixed:
                self._fixed[terms.index((term, extra)), 0, member == k] = weight
            rows = (firsts + (member == k).nonzero()[0]).ravel()
            for index in group.relations:
                inside = np.ones(len(rows), bool)
                for axis, lower, upper in self.problem.module.RELATIONS[index]["region"]:
                    if lower < upper:
                        inside &= (lower <= points[rows, axis]) & (points[rows, axis] <= upper)
                self._relations.append((index, rows[inside], points[rows[inside]]))
                rows = rows[~inside]
            if group.across is not None:
                step = 1e-12 * np.abs(self.problem.bounded().box[:, group.across]).max()
                self._jumps[group.relations[0]] = step * np.eye(points.shape[1])[group.across]
            if group.slot and group.slot.free and len(rows):
                self.pins.append((group.slot, rows, points[rows]))

    def nodes(self, steps: range) -> slice:
        return slice(steps.start * self.stages + self.marching, steps.stop * self.stages + self.marching)

    def linearise(self, field: Array, params: Array, pinned: Array, steps: range) -> Linear:
        """`pinned` is the (nodes, sites) values that pins are set to."""
        nodes, sites = self.nodes(steps), len(self.sites)
        values = self._stencils.values(
            field[nodes.start - self.marching : nodes.stop], self.lengths[steps.start : steps.stop]
        )
        shape, first = values.shape[1:], steps.start * self.stages * sites
        residual = ((self._fixed * values).sum(axis=0) - pinned[nodes]).ravel()
        slopes = self._fixed.repeat(shape[0], axis=1).reshape(len(values), -1)
        values, model = values.reshape(len(values), -1), len(self.problem.terms)
        by_params, relations = np.zeros((len(params), len(residual))), []
        for index, rows, points in self._relations:
            if len(steps) < self.count:
                part = slice(*rows.searchsorted([first, first + len(residual)]))
                rows, points = rows[part] - first, points[part]
            if not len(rows):
                continue
            here, jump = values[:model].take(rows, axis=1), self._jumps.get(index)
            relation = self.problem.relation(index, points if jump is None else points + jump, here, params)
            residual[rows], by_params[:, rows] = relation.value, relation.by_params
            slopes[:model, rows], slopes[model:, rows] = relation.by_terms, 0.0
            relations.append((relation, here))
            if jump is not None:
                before = self.problem.relation(index, points - jump, values[-model:, rows], params)
                relations.append((before, values[-model:, rows]))
                residual[rows] -= before.value
                by_params[:, rows] -= before.by_params
                slopes[-model:, rows] = -before.by_terms
        return Linear(
            residual.reshape(shape), slopes.reshape(-1, *shape), by_params.reshape(-1, *shape), relations
        )

    def factorise(self, slopes: Array, steps: range) -> Solve:
        """Steps of one length and with the same slopes share a factor."""
        lengths, twins = self.lengths[steps.start : steps.stop], np.empty(len(steps), np.intp)
        twin_steps(slopes, lengths, twins)
        each, distinct = np.prod(self._stencils.shape), np.count_nonzero(twins == np.arange(len(twins)))
        if each * distinct > MAX_ENTRIES or each > KEPT_ENTRIES:
            raise TooLarge

        def span(right: Array, part: range) -> Array:
            nodes = self.nodes(part)
            return right[nodes.start - self.marching : nodes.stop]

        if each * distinct <= KEPT_ENTRIES:
            bands = Bands(self._stencils, slopes, lengths, twins)
            return lambda right, transposed: bands.solve(slopes, lengths, span(right, steps), transposed)

        def step_by_step(right: Array, transposed: bool) -> None:
            held: dict[int, Bands] = {}
            for k in range(len(steps))[:: -1 if transposed else 1]:
                own = slopes[:, k * self.stages : (k + 1) * self.stages].copy(), lengths[k : k + 1]
                if twins[k] not in held:
                    held.clear()
                    held[twins[k]] = Bands(self._stencils, *own, np.zeros(1, np.intp))
                held[twins[k]].solve(*own, span(right, steps[k : k + 1]), transposed)

        return step_by_step


def _stencils(each: list[tuple[Array, Array]], timed: Array, stages: int) -> Stencils:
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
    gauss = {axis: splines.gauss for axis, splines in space.splines[0].items()}
    groups = [Group(space.sites(0, gauss), (index,)) for index in structure.equations]
    for slot in structure.walls:
        end, inner = space.mesh.breaks[slot.axis][[-1, -2] if slot.side else [0, 1]]
        if set(slot.relations) & set(structure.equations):
            end += _NEAR * (inner - end)
        # Walls across the first coordinate take the corners.
        chosen = {axis: sites for axis, sites in gauss.items() if axis < slot.axis} | {
            slot.axis: np.array([end])
        }
        groups.append(Group(space.sites(slot.pin[0], chosen), slot.relations, ((slot.pin, 0, 1.0),), slot))
    for index, field, across, place in structure.interfaces:
        chosen = {axis: sites for axis, sites in gauss.items() if axis < across} | {across: np.array([place])}
        groups.append(Group(space.sites(field, chosen), (index,), across=across))
    for field, level in structure.unknowns:
        if level:
            lower, own = (structure.term(field, structure.time, order) for order in (level - 1, level))
            groups.append(Group(space.sites(field, {}), fixed=((lower, 1, 1.0), (own, 0, -1.0))))
    return groups
