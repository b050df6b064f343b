"""A field on one mesh, how it is solved for, and how it changes with everything that drives it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.linearised import Linearised
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import TooLarge
from pdekern.runtime.solvers.direct import Tangent
from pdekern.runtime.solvers.elements.elements import Elements
from pdekern.runtime.solvers.elements.mesh import Mesh
from pdekern.runtime.solvers.elements.missing import Missing
from pdekern.runtime.solvers.elements.space import Space
from pdekern.runtime.solvers.elements.system import Forcing, Jacobian, System
from pdekern.runtime.solvers.elements.walls import Walls
from pdekern.runtime.solvers.readings import Seen

_MOST_CUTS = {
    False: 15,
    True: 200,
}  # of time steps in one solution, for Newton's sake, by whether it is patient


@dataclass(frozen=True, eq=False)
class Discrete:
    problem: Problem
    unknowns: Array
    system: System
    field: Array  # (nodes, coefficients)
    missing: Missing
    free: Array  # its coefficients

    @property
    def space(self) -> Space:
        return self.system.space

    @property
    def pins(self) -> tuple[sparse.csr_array, Array]:
        """As `Missing.matrix`. Kept with the system, which outlasts this field."""
        if self.system.pins is None or self.system.pins[0] is not self.missing:
            self.system.pins = self.missing, self.missing.matrix(self.system, self.problem)
        return self.system.pins[1]

    @cached_property
    def forcing(self) -> Forcing:
        pinned = (
            (self.pins[0] @ self.free).reshape(self.field.shape) + self.pins[1] if len(self.free) else None
        )
        return Forcing(self.problem, self.unknowns, pinned)

    @cached_property
    def seen(self) -> list[Seen]:
        return self.system.readings(self.problem).linearise(self.field, self)

    def relation(self, index: int, points: Array, values: Array) -> Linearised:
        return self.problem.relation(index, points, values, self.unknowns)

    def solved(self, trusted: bool, patient: bool = True) -> "Discrete":
        """A time step in which Newton's method fails is halved."""
        current, first = self, 0
        for _ in range(_MOST_CUTS[patient]):
            field, failed = current.system.solved(current.field, current.forcing, trusted, patient, first)
            current = replace(current, field=field)
            if failed is None:
                return current
            current, first, trusted = current.on(current.system.cut(failed)), failed, False
        raise TooLarge("the solution has more detail in time than the limit on steps allows")

    def on(self, system: System) -> "Discrete":
        """The field carried to other steps or elements."""
        return replace(self, system=system, field=self.space.carry(self.field, system.space))

    def system_on(self, mesh: Mesh, breaks: Array | None, degrees: tuple[int, ...] | None = None) -> System:
        own = self.space.elements
        if mesh is own.mesh and degrees in (None, own.degrees):
            return System(Space(own, breaks), self.system.walls)
        elements = Elements(own.structure, mesh, degrees or own.degrees)
        return System(Space(elements, breaks), Walls(elements, self.problem))

    def tangent(self) -> tuple[Tangent, Array]:
        """With the parameters' scales."""
        jacobian, free = Jacobian(self.system, self.field, self.forcing, sensitive=True), len(self.free)
        dense = -np.concatenate([jacobian.by_params, jacobian.residual[..., None]], axis=-1).reshape(
            self.field.size, -1
        )
        count, others = free + len(self.unknowns) + 1, None
        if count > dense.shape[1]:
            blocks = [self.pins[0]] if free else []
            blocks.append(sparse.csr_array((self.field.size, dense.shape[1] - 1)))
            blocks += [-sparse.vstack(jacobian.by_coefficients, format="csr")] if self.problem.curves else []
            others = sparse.hstack([*blocks, sparse.csr_array((self.field.size, 1))], format="csr")
        return Tangent(self.space.shape, jacobian.solve, free, count, dense, others), jacobian.scales
