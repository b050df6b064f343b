"""The square system of one mesh, and Newton's method on it."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.readings import Readings
from pdekern.runtime.solvers.spline.forcing import Forcing
from pdekern.runtime.solvers.spline.mesh import Mesh
from pdekern.runtime.solvers.spline.rows import Linear, Rows, Solve
from pdekern.runtime.solvers.spline.space import Space
from pdekern.runtime.solvers.spline.structure import Structure


class Diverged(Unsolved):
    """Newton's method failed. `profile` is the field at the last time reached, if any was."""

    def __init__(self, cause: str, profile: Array | None = None) -> None:
        super().__init__(cause)
        self.profile = profile


@dataclass(frozen=True)
class Jacobian:
    """The whole system, factorised. Right sides are (nodes, sites, columns), and are solved in place."""

    parts: list[tuple[Rows, Linear, Solve]]

    @property
    def residual(self) -> Array:
        return np.vstack([linear.residual for _, linear, _ in self.parts])

    def solve(self, right: Array, transposed: bool = False) -> Array:
        for _, _, solve in self.parts[:: -1 if transposed else 1]:
            solve(right, transposed)
        return right


class System:
    """`parts` holds the rows of the start or of a steady field, then those of any time steps."""

    def __init__(self, structure: Structure, mesh: Mesh) -> None:
        self.space, problem = Space(structure, mesh), structure.problem
        self.parts = [
            Rows(self.space, marching) for marching in (False, True)[: 1 + (structure.time is not None)]
        ]
        self.linear = all(problem.spec.relations[index].linear for index in problem.constraints)
        self.readings: tuple[Problem, Readings] | None = None  # the last that were asked for

    def on(self, mesh: Mesh) -> "System":
        """Quick, if only the time steps differ."""
        structure, own = self.space.structure, self.space.mesh
        if structure.time is None or any(mesh.breaks[k] is not own.breaks[k] for k in structure.space):
            return System(structure, mesh)
        other = copy(self)
        other.readings = None
        other.space = self.space.at_breaks(mesh.breaks[structure.time])
        other.space.mesh = mesh
        other.parts = [self.parts[0], self.parts[1].at(other.space)]
        return other

    def jacobian(self, field: Array, forcing: Forcing) -> Jacobian:
        return Jacobian([(rows, *_factorised(rows, field, forcing)) for rows in self.parts])

    def newton(
        self, rows: Rows, field: Array, forcing: Forcing, extremes: Array, strictness: float = 1.0
    ) -> bool:
        """Solves these rows in place, and says whether it converged.

        Changes are judged against each unknown's range, which includes its (2, unknowns) `extremes` so far.
        """
        change, previous, owner = np.zeros((*field.shape, 1)), np.inf, self.space.owner
        magnitude = 0.0 if rows.marching else np.abs(field[0]).max()  # the solution may be zero throughout
        for iteration in range(8 if rows.marching else 60):
            try:
                linear, solve = _factorised(rows, field, forcing)
            except Diverged:
                return False
            change[rows.nodes, :, 0] = -linear.residual
            solve(change, False)
            size = _relative(
                change[..., 0], field if rows.marching else field[:1], owner, extremes, magnitude
            )
            # After a long correction it may well converge, but to a root that is no solution of the equation.
            straying = (iteration > 0 and size > 0.25) or (iteration > 1 and size > previous)
            if not np.isfinite(size) or (rows.marching and straying):
                return False
            steady = self.space.structure.time is None and not self.linear
            length = self._damping(rows, field, forcing, solve, change) if steady and size > 0.1 else 1.0
            field += length * change[..., 0]
            if self.linear or size < 1e-5 * strictness or size < min(3e-4 * strictness, 0.03 * previous):
                return True
            previous = size
        return False

    def _damping(self, rows: Rows, field: Array, forcing: Forcing, solve: Solve, change: Array) -> float:
        """A steady field has no earlier time to lean on, so its step is cut until the next one is shorter.

        That is Deuflhard's natural monotonicity test.
        """
        sizes = np.abs(field[0]) + np.abs(change[0, :, 0])
        units = np.array([sizes[own].max() + 1e-300 for own in self.space.columns])[self.space.owner]
        for length in 0.5 ** np.arange(8):
            following = -rows.linearise(field + length * change[..., 0], forcing).residual[..., None]
            solve(following, False)
            if np.linalg.norm(following[0, :, 0] / units) < (1 - length / 4) * np.linalg.norm(
                change[0, :, 0] / units
            ):
                return length
        return 0.5


def _factorised(rows: Rows, field: Array, forcing: Forcing) -> tuple[Linear, Solve]:
    linear = rows.linearise(field, forcing)
    if not np.isfinite(linear.residual.sum()):
        raise Diverged("the model is not finite")
    try:
        return linear, rows.factorise(linear.partials)
    except np.linalg.LinAlgError:
        raise Diverged("the equations are singular") from None


@arithmetic
def widened(extremes: Array, field: Array, owner: Array) -> Array:
    """The (2, unknowns) least and greatest values, with those of these nodes taken in."""
    out = extremes.copy()
    for node in range(len(field)):
        for k in range(len(owner)):
            out[0, owner[k]] = min(out[0, owner[k]], field[node, k])
            out[1, owner[k]] = max(out[1, owner[k]], field[node, k])
    return out


@arithmetic
def _relative(change: Array, field: Array, owner: Array, extremes: Array, largest: float) -> float:
    """The largest change, against its own unknown's range or, if that stays at zero, against the others'."""
    ends, moved, total, worst = widened(extremes, field, owner), np.zeros(extremes.shape[1]), 0.0, 0.0
    for node in range(len(field)):
        for k in range(len(owner)):
            moved[owner[k]] = max(moved[owner[k]], abs(change[node, k]))
            largest, total = max(largest, abs(field[node, k])), total + change[node, k]
    for k in range(len(moved)):
        size = ends[1, k] - ends[0, k] + 2e-6 * max(ends[1, k], -ends[0, k]) + 1e-14 * largest + 1e-300
        worst = max(worst, moved[k] / (size + moved[k]))
    return worst + 0.0 * total  # which is NaN if any change is not finite
