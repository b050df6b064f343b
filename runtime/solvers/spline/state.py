"""A field on one mesh, and how it is solved for."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pdekern.runtime.gp.fields import Level, Mean
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import TooLarge
from pdekern.runtime.solvers.readings import Readings
from pdekern.runtime.solvers.spline.faces import Faces
from pdekern.runtime.solvers.spline.forcing import Forcing
from pdekern.runtime.solvers.spline.mesh import Mesh
from pdekern.runtime.solvers.spline.stepping import Control, integrate
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.system import Diverged, System
from pdekern.runtime.solvers.tuning import MOST_RESPONSES, TOO_LARGE


@dataclass(frozen=True, eq=False)
class Discrete:
    problem: Problem
    unknowns: Array
    mesh: Mesh  # as chosen. The system's has any further time steps that the solution needed
    system: System
    field: Array  # (nodes, coefficients)
    faces: Faces
    free: Array  # the faces' coefficients
    control: Control

    @classmethod
    def of(
        cls,
        structure: Structure,
        unknowns: Array,
        mesh: Mesh,
        faces: Faces,
        control: Control,
        mean: Mean | None,
    ) -> "Discrete":
        """Not yet solved: the field is `mean`, or else level."""
        problem = structure.problem
        mesh = _holding(mesh, problem, faces)
        system = System(structure, mesh)
        space, start = system.space, mean or Level(problem.typical)

        def values(term: tuple[int, ...], times: Array, sites: Array) -> Array:
            points = space.at_times(times, sites).clip(*problem.core)
            return start.values(np.array([term]), points).reshape(len(times), -1)

        if mean:
            field = space.interpolate(values)
        else:
            levels = np.array([0.0 if level else problem.typical[k] for k, level in structure.unknowns])
            field = np.tile(levels[space.owner], (space.shape[0], 1))
        return cls(problem, unknowns, mesh, system, field, faces, faces.read(start), control)

    @property
    def structure(self) -> Structure:
        return self.system.space.structure

    @cached_property
    def forcing(self) -> Forcing:
        front = self.mesh.front if self.structure.space else 0.0
        return Forcing(
            self.problem,
            self.unknowns,
            partial(self.faces.values, self.free),
            front,
            self.structure.diffusion,
            bool(self.faces.size),
        )

    @property
    def readings(self) -> Readings:
        """Kept with the system, which outlasts this field."""
        if self.system.readings is None or self.system.readings[0] is not self.problem:
            self.system.readings = self.problem, Readings(self.system.space, self.problem)
        return self.system.readings[1]

    def solved(self, trusted: bool, repairs: int = 0) -> "Discrete":
        """If the steps fail, a front may be too thin for the mesh, so its steepest elements are cut."""
        structure, mesh = self.structure, self.mesh
        if self.field.size * (self.faces.size + len(self.unknowns)) > MOST_RESPONSES:
            raise TooLarge(TOO_LARGE)
        try:
            times = mesh.breaks[structure.time or 0]
            system, field = integrate(self.system, times, self.field, trusted, self.forcing, self.control)
        except Diverged as failure:
            if not (repairs and structure.space) or failure.profile is None:
                raise
            for axis in structure.space:
                steepness = self.system.space.steepness(failure.profile, axis)
                mesh = mesh.split(axis, np.where(steepness > 0.3 * steepness.max(), 3, 1))
            return self.on(mesh).solved(trusted, repairs - 1)
        return replace(self, system=system, field=field)

    def finer(self, mesh: Mesh) -> "Discrete":
        """On a refinement of the system's mesh. Steps at events move, so there the control tightens."""
        if self.forcing.widths and not self.structure.space:
            control = replace(self.control, tolerance=self.control.tolerance / 10)
            return replace(self, control=control).on(self.mesh.halved(0))
        return self.on(mesh)

    def on(self, mesh: Mesh) -> "Discrete":
        """The field carried to another mesh, made fine enough for the unknown functions."""
        mesh = _holding(mesh, self.problem, self.faces)
        if mesh is self.mesh:
            return self
        system = self.system.on(mesh)
        return replace(
            self, mesh=mesh, system=system, field=self.system.space.carry(self.field, system.space)
        )


def _holding(mesh: Mesh, problem: Problem, faces: Faces) -> Mesh:
    functions = [(trace.along, trace.basis) for trace in faces.traces]
    functions += [
        pair for curve in problem.curves for pair in zip(curve.declared.axes, curve.bases, strict=False)
    ]
    for axis, basis in functions:
        if axis is not None and basis:
            mesh = mesh.holding(axis, basis.breaks)
    return mesh
