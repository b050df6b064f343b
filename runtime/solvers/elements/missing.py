"""The unknown functions that stand for missing conditions, on the boundary and at the start.

They have bases of their own, so refining the mesh leaves their prior as it is. Those of one field are traces
of one process over the domain.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pdekern.runtime.gp.fields import Mean
from pdekern.runtime.gp.prior import MOST_NODES, FunctionPrior
from pdekern.runtime.gp.traces import Surface
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly, spread_points
from pdekern.runtime.numerics.scattered import Scattered
from pdekern.runtime.numerics.stencils import along_each
from pdekern.runtime.problem.domain import inside
from pdekern.runtime.problem.functions import cubics
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.elements.system import System
from pdekern.runtime.solvers.elements.walls import Walls

ON_WALLS = -1  # in place of a start's order in time
_LENGTHS = (1 / 12, 1 / 2)  # of the domain: the range within which the field's own lengths set the spacing
_SPACING = {
    1: 0.2,
    2: 0.36,
    3: 0.6,
}  # of the nodes at first, in those lengths, by the dimensions that they fill
_PIECES = (2, 3, 60)  # in time, at first: for each length of the field, at least and at most
_CANDIDATES = 3000  # for the nodes of a start


@dataclass(frozen=True, eq=False)
class Missing:
    slots: tuple[tuple[int, int], ...]  # a field and an order in time, in the order of the priors' traces
    priors: tuple[FunctionPrior, ...]

    @classmethod
    def of(cls, problem: Problem, walls: Walls, lengths: Array) -> "Missing":
        slots = tuple(sorted([*walls.free_starts, *((field, ON_WALLS) for field in walls.free)]))
        priors, lengths = [], lengths.clip(*np.outer(_LENGTHS, problem.widths))
        for field in sorted({field for field, _ in slots}):
            for factor in 1.3 ** np.arange(9):
                traces = tuple(
                    _trace(problem, walls, *slot, factor * lengths) for slot in slots if slot[0] == field
                )
                if sum(len(trace.nodes) for trace in traces) < MOST_NODES / 3:
                    break
            priors.append(FunctionPrior(problem.spec, traces, problem.widths, problem.scales[field, 1]))
        return cls(slots, tuple(priors))

    @cached_property
    def traces(self) -> list[Surface]:
        return [trace for prior in self.priors for trace in prior.traces]

    @cached_property
    def size(self) -> int:
        return sum(prior.size for prior in self.priors)

    @property
    def fields(self) -> list[int]:
        """The one that each prior belongs to."""
        return sorted({field for field, _ in self.slots})

    def matrix(self, system: System, problem: Problem) -> tuple[sparse.csr_array, Array]:
        """What the pinned rows equal: the (flat field, size) matrix of the coefficients, and the rest."""
        space, elements, blocks = system.space, system.space.elements, []
        levels, core = np.zeros(space.shape), problem.core[:, list(space.structure.axes)]
        for (field, order), trace in zip(self.slots, self.traces, strict=True):
            own = elements.columns[field]
            rows = system.walls.free[field] if order == ON_WALLS else np.arange(own.start, own.stop)
            in_space = sparse.coo_array(
                trace.bases[-1].matrix(elements.nodes(field).places[rows - own.start].clip(*core))
            )
            in_space = sparse.coo_array(
                (in_space.data, (rows[in_space.row], in_space.col)), (elements.size, in_space.shape[1])
            )
            in_time = np.eye(space.shape[0], 1, -max(order, 0))
            if len(trace.bases) > 1:
                in_time = (
                    trace.bases[0].matrix(space.times).toarray()
                    * (np.arange(space.shape[0]) >= space.starts)[:, None]
                )
            blocks.append(sparse.kron(sparse.coo_array(in_time), in_space, format="coo"))
            levels[np.ix_(in_time.any(axis=1), rows)] = problem.scales[field, 0] * (order < 1)
        return sparse.hstack(blocks, format="csr"), levels

    def read(self, mean: Mean, problem: Problem) -> Array:
        """The coefficients of this field's traces."""
        parts = [np.zeros(0)]
        for (field, order), trace in zip(self.slots, self.traces, strict=True):
            values = mean.values(np.array([(field, *trace.orders)]), trace.nodes).T - problem.scales[
                field, 0
            ] * (order < 1)
            parts.append(along_each(trace.interpolations, values)[:, 0])
        return np.concatenate(parts)


def _trace(problem: Problem, walls: Walls, field: int, order: int, lengths: Array) -> Surface:
    structure, time = walls.structure, walls.structure.time
    axes, core = list(structure.axes), problem.core
    orders = tuple(max(order, 0) * (axis == time) for axis in range(len(lengths)))
    if order == ON_WALLS:
        places = walls.free_places(field, 16 if len(axes) == 2 else 6).clip(*core[:, axes])
    else:
        start = np.where(np.arange(len(lengths)) == time, core[0], core)
        places = spread_points(start, _CANDIDATES)
        places = places[inside(problem, places, 0.0)][:, axes]
    spacing = _SPACING[len(axes) - (order == ON_WALLS)]
    in_space = Scattered(places, lengths[axes], problem.widths[axes] * structure.periodic, spacing)
    if order != ON_WALLS or time is None:
        return Surface(orders, core[0], (structure.axes,), (in_space,))
    pieces = int(np.clip(_PIECES[0] * problem.widths[time] / lengths[time], *_PIECES[1:]))
    return Surface(
        orders, core[0], ((time,), structure.axes), (cubics(evenly(core[:, time], pieces + 1)), in_space)
    )
