"""A solution on the volumes at known parameters, with its error at the problem's points."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.direct import sizes_of
from pdekern.runtime.solvers.spline.solver import SplineSolver
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.volumes.choice import STEEP, either
from pdekern.runtime.solvers.spline.volumes.solution import Solution
from pdekern.runtime.solvers.spline.volumes.solver import VolumeSolver, VolumeState

# Errors are shares of a quantity's range. Accuracy is bought while it is cheap, so the worst error may be
# this
# much for each value of the field. A flux at the foot of a sharp front would need any amount of work.
_FOR_EACH_VALUE = 4e-8
_WANTED = (
    1e-4,
    4e-3,
)  # no less is sought; and no more is left in any RMS, or at the worst point of every quantity
_ACCEPTED = 0.01  # in any RMS, if the limit on size comes first


def simulated(structure: Structure, collocated: Callable[[], Any]) -> Any:
    """The first stage of a simulation."""
    return either(
        structure, STEEP, lambda solution, _: Forward(solution), lambda: _Backed(collocated(), structure)
    )


class _Backed:
    """A stage of collocation. If it cannot be refined far enough, the volumes take over."""

    def __init__(self, stage: Any, structure: Structure) -> None:
        self._stage, self._structure = stage, structure

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stage, name)

    def refined(self) -> "_Backed | Forward":
        structure = self._structure
        try:
            return _Backed(self._stage.refined(), structure)
        except Unsolved:
            if (
                self.fault
                and (rough := Solution.of(structure, structure.problem, structure.params)).steepness
            ):
                return Forward(rough)
            raise


class Forward:
    def __init__(self, solution: Solution) -> None:
        self.discrete, field = solution, solution.field
        self.solution, self.values = (solution.grid, field), [one.values for one in solution.seen]
        owner = solution.grid.owner
        sizes = np.array(
            sizes_of(solution.seen, [field[:, owner == k] for k in range(owner.max() + 1)], field)
        )
        errors = (
            np.abs([check.change for check in solution.checks]) / sizes[:, None]
        )  # (2, quantities, points)
        worst, rms = errors.sum(axis=0).max(axis=1), np.sqrt(np.mean(errors.sum(axis=0) ** 2, axis=1))
        # The error falls as the values grow in number, so this is where the two will meet.
        affordable = max(np.sqrt(worst.max() * _FOR_EACH_VALUE * field.size), _WANTED[0])
        each = [
            errors.max(axis=(1, 2)) / affordable,
            errors[:, worst.argmin()].max(axis=1) / _WANTED[1],
            np.sqrt(np.mean(errors**2, axis=2)).max(axis=1) / _WANTED[1],
        ]
        self._errors, self._where = np.max(each, axis=0), errors[0].ravel()
        self.error = float(np.sum(each, axis=1).max())
        self.fault = None if rms.max() <= _ACCEPTED else "a finer mesh still changes the solution"

    @property
    def state(self) -> VolumeState:
        """For its sensitivities."""
        time = self.discrete.frame.structure.time
        return VolumeState(VolumeSolver(SplineSolver(time, ()), time), self.discrete, None, False)

    def at(self, params: Array) -> "Forward":
        """At this resolution, and other parameters."""
        return Forward(self.discrete.at(params))

    def refined(self) -> "Forward":
        return Forward(self.discrete.refined(self._errors, self._where))
