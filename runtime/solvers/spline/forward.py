"""A solution at known parameters, with the error of its mesh at the problem's points."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.solvers.direct import sizes_of, worst_points
from pdekern.runtime.solvers.readings import Readings, stacked
from pdekern.runtime.solvers.spline.error import check_mesh, refined, worst_error
from pdekern.runtime.solvers.spline.faces import Faces
from pdekern.runtime.solvers.spline.mesh import first_mesh
from pdekern.runtime.solvers.spline.solver import SplineSolver, SplineState
from pdekern.runtime.solvers.spline.space import Space
from pdekern.runtime.solvers.spline.state import Discrete
from pdekern.runtime.solvers.spline.stepping import Control
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.tuning import ACCEPTED_ERROR, MOST_STEPS

# By the number of coordinates, as fractions of a field's range: the change that halving the elements may make
# at the points, and the local error. That change is then added, which on a smooth field leaves a twentieth.
_WANTED = {1: (5e-7, 1e-6), 2: (1.2e-5, 1e-4), 3: (2e-4, 1e-3)}


class Forward:
    def __init__(self, discrete: Discrete) -> None:
        self.discrete, space, field = discrete, discrete.system.space, discrete.field
        self._wanted, fields = _WANTED[len(space.mesh.breaks)][0], len(space.splines)
        own = [field[:, space.columns[space.structure.unknowns.index((k, 0))]] for k in range(fields)]
        seen = discrete.readings.linearise(field, discrete.forcing)
        if any(one.kind == "impulse" for one in discrete.problem.spec.functions):  # its peak is no yardstick
            own = [
                np.append(one.values, 1e-13 * np.abs(whole).max())
                for one, whole in zip(seen, own, strict=False)
            ]
        self._sizes = sizes_of(seen, own, field)
        self.solution = discrete.system.space, discrete.field
        self._checks = check_mesh(
            discrete.system, field, discrete.forcing, self._read, partial(worst_points, self._wanted)
        )
        changes = discrete.problem.by_series(np.sum([check.change for check in self._checks], axis=0))
        each = zip(seen, self._sizes, changes, strict=True)
        self.values = [one.values + size * change for one, size, change in each]
        self.error = worst_error(self._checks)
        self.fault = (
            None if self.error * self._wanted <= ACCEPTED_ERROR else "a finer mesh still changes the solution"
        )

    @classmethod
    def first(cls, structure: Structure, params: Array) -> "Forward":
        problem, count = structure.problem, len(structure.periodic)
        mesh = first_mesh(structure, params, problem.widths / {1: 24, 2: 12, 3: 4}[count])
        control = Control(np.inf if structure.dissipative else _WANTED[count][1], MOST_STEPS, floor=1e-16)
        faces = Faces.of(structure, problem.widths)
        discrete = Discrete.of(structure, params, mesh, faces, control, None)
        return cls(discrete.solved(False, repairs=4))

    @property
    def state(self) -> SplineState:
        """For its sensitivities."""
        return SplineState(SplineSolver(self.discrete.structure.time, ()), self.discrete, np.zeros(0), None)

    def at(self, params: Array) -> "Forward":
        """On this mesh, at other parameters."""
        return Forward(replace(self.discrete, unknowns=params).solved(True))

    def refined(self) -> "Forward":
        discrete = self.discrete
        return Forward(discrete.finer(refined(discrete.system.space, self._checks)).solved(True, repairs=4))

    def _read(self, space: Space, field: Array) -> sparse.csr_array:
        seen = Readings(space, self.discrete.problem).linearise(field, self.discrete.forcing)
        return stacked([one.by_field / size for one, size in zip(seen, self._sizes, strict=True)])
