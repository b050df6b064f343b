"""The collocation rows of the start, or of the time steps, and their linearisation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pdekern.runtime.measurements import Array
from pdekern.runtime.spline.bands import Band
from pdekern.runtime.spline.bases import lagrange, radau_points
from pdekern.runtime.spline.space import Space, matrix_of
from pdekern.runtime.spline.structure import Slot, Term

Bands = Callable[[int], Band]  # the factor of each step of a window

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
    """Some steps' rows about one field. The last two axes of each array are (nodes, sites)."""

    residual: Array
    slopes: Array  # by each term
    by_params: Array
    reach: Array


class Rows:
    """The same sites serve at every node. A steady field has one step of one stage, as the start has."""

    def __init__(self, space: Space, marching: bool) -> None:
        structure = space.structure
        self.space, self.problem, self.marching = space, structure.problem, marching
        self.stages, self.count = (space.stages, len(space.steps)) if marching else (1, 1)
        groups = _interior(space) if marching or structure.time is None else _start(space)
        order = space.banded_order(np.vstack([group.sites for group in groups]))
        self.sites = np.vstack([group.sites for group in groups])[order]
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
        self._timed = np.array(
            [marching and structure.unknown_of(term)[1] + extra > 0 for term, extra in terms]
        )
        self._fixed = np.zeros((len(terms), 1, len(order)))
        stencils = [
            space.stencil(term, self.sites if k < own else short) for k, (term, _) in enumerate(terms)
        ]
        self._matrix = sparse.vstack(
            [matrix_of(stencil, space.shape[1]) for stencil in stencils], format="csr"
        )
        self._timed_matrix = self._matrix[np.repeat(self._timed, len(order))]
        widest = max(indices.shape[1] for indices, _ in stencils)
        self._columns, self._weights = (
            np.zeros((len(terms), len(order), widest), np.intp),
            np.zeros((len(terms), len(order), widest)),
        )
        for k, (indices, weights) in enumerate(stencils):
            self._columns[k, :, : indices.shape[1]], self._weights[k, :, : indices.shape[1]] = (
                indices,
                weights,
            )
        offsets = (self._columns - np.arange(len(order))[:, None])[self._weights != 0]
        self.widths = (
            self.stages * (1 - min(offsets.min(), 0)) - 1,
            self.stages * (1 + max(offsets.max(), 0)) - 1,
        )
        nodes = radau_points(self.stages)
        self._rates = lagrange(nodes, nodes[1:], 1)

        # Rows are numbered node by node. Each relation and each free pin gets its numbers, and its points.
        points = space.at_times(space.times[1:] if marching else space.times[:1], self.sites)
        self._relations: list[tuple[int, np.ndarray, Array]] = []
        self._jumps: dict[int, Array] = {}  # for a flux, a tiny step across its interfaces
        self.pins: list[tuple[Slot, np.ndarray, Array]] = []
        for k, group in enumerate(groups):
            for term, extra, weight in group.fixed:
                self._fixed[terms.index((term, extra)), 0, member == k] = weight
            rows = np.flatnonzero(np.tile(member == k, self.stages * self.count))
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

    @property
    def entries(self) -> int:
        """In the banded matrix of one step."""
        return self.stages * len(self.sites) * (2 * self.widths[0] + self.widths[1] + 1)

    def nodes(self, steps: range) -> slice:
        return slice(steps.start * self.stages + self.marching, steps.stop * self.stages + self.marching)

    def linearise(self, field: Array, params: Array, pinned: Array, steps: range) -> Linear:
        """`pinned` is the (nodes, sites) values that pins are set to."""
        nodes, sites = self.nodes(steps), len(self.sites)
        values = (self._matrix @ field[nodes.start - self.marching : nodes.stop].T).reshape(
            len(self._timed), sites, -1
        )
        values = values.transpose(0, 2, 1)
        if self.marching:
            timed = values[self._timed]
            later = (
                timed[:, 1:].reshape(len(timed), len(steps), self.stages, sites)
                - timed[:, : -1 : self.stages, None]
            )
            values = values[:, 1:].copy()
            rates = self._rates[:, 1:] / self.space.steps[steps.start : steps.stop, None, None]
            values[self._timed] = (rates @ later).reshape(len(timed), -1, sites)
        shape, first = values.shape[1:], steps.start * self.stages * sites
        residual = ((self._fixed * values).sum(axis=0) - pinned[nodes]).ravel()
        slopes = np.broadcast_to(self._fixed, values.shape).reshape(len(values), -1).copy()
        values, model = values.reshape(len(values), -1), len(self.problem.terms)
        by_params, reach = np.zeros((len(params), len(residual))), np.full(len(params), np.inf)
        for index, rows, points in self._relations:
            part = slice(*np.searchsorted(rows, [first, first + len(residual)]))
            rows = rows[part] - first
            if not len(rows):
                continue
            here = values[:model].take(rows, axis=1)
            relation = self.problem.relation(index, points[part] + self._jumps.get(index, 0.0), here, params)
            residual[rows], by_params[:, rows] = relation.value, relation.by_params
            slopes[:model, rows], slopes[model:, rows] = relation.by_terms, 0.0
            reach = np.minimum(reach, relation.reach(here, self.problem.slight_terms))
            if index in self._jumps:
                before = self.problem.relation(
                    index, points[part] - self._jumps[index], values[-model:, rows], params
                )
                reach = np.minimum(reach, before.reach(values[-model:, rows], self.problem.slight_terms))
                residual[rows] -= before.value
                by_params[:, rows] -= before.by_params
                slopes[-model:, rows] = -before.by_terms
        return Linear(
            residual.reshape(shape), slopes.reshape(-1, *shape), by_params.reshape(-1, *shape), reach
        )

    def factorise(self, linear: Linear, steps: range, keep: bool) -> Bands:
        """Steps of one length and with the same slopes share a factor.

        Unless `keep`, only the last is held.
        """
        known: dict[str, tuple[Array, Band]] = {}

        def band(k: int) -> Band:
            slopes = linear.slopes[:, k * self.stages : (k + 1) * self.stages]
            width = self.space.steps[steps[k]] if self.marching else 1.0
            key = f"{width:.11e}"
            if key not in known or not np.array_equal(known[key][0], slopes):
                if not keep:
                    known.clear()
                rates = self._rates[:, 1:] / width
                known[key] = (
                    slopes,
                    Band(self._columns, self._weights, self._timed, slopes, rates, self.widths),
                )
            return known[key][1]

        return [band(k) for k in range(len(steps))].__getitem__ if keep else band

    def solve(self, linear: Linear, bands: Bands, steps: range, right: Array) -> None:
        """Replace the steps' nodes of `right`, (all nodes, sites, columns), by the solution."""
        for k, step in enumerate(steps):
            nodes = self.nodes(range(step, step + 1))
            block = right[nodes]
            if self.marching:
                before = (self._timed_matrix @ right[nodes.start - 1]).reshape(-1, 1, *right.shape[1:])
                for coupling, values in zip(self._coupling(linear, k, step), before, strict=True):
                    block -= coupling * values
            solved = bands(k).solve(block.transpose(1, 0, 2).reshape(-1, right.shape[2]))
            block[:] = solved.reshape(-1, self.stages, right.shape[2]).transpose(1, 0, 2)

    def solve_transposed(self, linear: Linear, bands: Bands, right: Array) -> None:
        for step in reversed(range(self.count)):
            nodes = self.nodes(range(step, step + 1))
            block = right[nodes]
            solved = bands(step).solve_transposed(block.transpose(1, 0, 2).reshape(-1, right.shape[2]))
            block[:] = solved.reshape(-1, self.stages, right.shape[2]).transpose(1, 0, 2)
            if self.marching:
                pulled = (self._coupling(linear, step, step) * block).sum(axis=1).reshape(-1, right.shape[2])
                right[nodes.start - 1] -= self._timed_matrix.T @ pulled

    def _coupling(self, linear: Linear, k: int, step: int) -> Array:
        """How a step's rows depend on each timed term at the node before it: (terms, stages, sites, 1)."""
        slopes = linear.slopes[self._timed, k * self.stages : (k + 1) * self.stages]
        return (slopes * (self._rates[:, :1] / self.space.steps[step]))[..., None]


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
