"""The square system of one mesh, and Newton's method on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdekern.runtime.measurements import Array
from pdekern.runtime.spline.mesh import Mesh
from pdekern.runtime.spline.rows import Linear, Rows, Solve
from pdekern.runtime.spline.space import Space
from pdekern.runtime.spline.structure import Structure


class Diverged(Exception):
    """Newton's method failed. `step` is the time step where, or None for the start or a steady field."""

    def __init__(self, step: int | None, field: Array | None = None) -> None:
        self.step, self.field = step, field  # the field is solved up to that step


@dataclass(frozen=True)
class Jacobian:
    """The whole system, linearised and factorised. Right sides are (nodes, sites, columns)."""

    parts: list[tuple[Rows, Linear, Solve]]

    @property
    def residual(self) -> Array:
        return np.vstack([linear.residual for _, linear, _ in self.parts])

    @property
    def by_params(self) -> Array:
        return np.concatenate([linear.by_params for _, linear, _ in self.parts], axis=1).transpose(1, 2, 0)

    @cached_property
    def reach(self) -> Array:
        return np.min([linear.reach(rows.problem.slight_terms) for rows, linear, _ in self.parts], axis=0)

    def solve(self, right: Array) -> Array:
        """In place."""
        for _, _, solve in self.parts:
            solve(right, False)
        return right

    def solve_transposed(self, right: Array) -> Array:
        for _, _, solve in self.parts[::-1]:
            solve(right, True)
        return right


class System:
    def __init__(self, structure: Structure, mesh: Mesh) -> None:
        self.space = Space(structure, mesh)
        self.parts = [
            Rows(self.space, marching) for marching in (False, True)[: 1 + (structure.time is not None)]
        ]
        self.linear = all(
            structure.problem.module.RELATIONS[i]["linear"] for i in structure.problem.constraints
        )
        self._last: dict[bool, tuple[range, Array, Solve]] = {}

    def jacobian(self, field: Array, params: Array, pinned: Array) -> Jacobian:
        return Jacobian(
            [(rows, *self._factorised(rows, field, params, pinned, range(rows.count))) for rows in self.parts]
        )

    def solve(self, guess: Array, params: Array, pinned: Array, trusted: bool = True) -> Array:
        """The field that satisfies every row.

        All time steps are solved at once where the guess allows, and in shorter windows where it does not.
        A guess that is not `trusted` is replaced by the last values solved for.
        """
        field = guess.copy()
        for rows in self.parts:
            start, window = 0, rows.count if trusted or self.linear else 1
            while start < rows.count:
                steps = range(start, min(start + window, rows.count))
                nodes = rows.nodes(steps)
                field[nodes] = guess[nodes] if trusted or not rows.marching else field[nodes.start - 1]
                if self._newton(rows, field, params, pinned, steps):
                    start, window = steps.stop, 2 * window
                elif len(steps) > 1:
                    window = max(len(steps) // 4, 1)
                elif trusted and rows.marching and not self.linear:
                    trusted = False
                else:
                    raise Diverged(start if rows.marching else None, field)
        return field

    def _newton(self, rows: Rows, field: Array, params: Array, pinned: Array, steps: range) -> bool:
        nodes, previous = rows.nodes(steps), np.inf
        # An unknown that ends at zero is judged against where it began, or against the others.
        sizes = np.abs(field[nodes]).max(axis=0)
        floors = [sizes[own].max() for own in self.space.columns]
        floors = [1e-6 * floor + 1e-12 * max(floors) + 1e-300 for floor in floors]
        change = np.zeros((*field.shape, 1))
        for iteration in range(8 if rows.marching else 60):
            try:
                linear, solve = self._factorised(rows, field, params, pinned, steps)
            except Diverged:
                return False
            change[nodes, :, 0] = -linear.residual
            solve(change, False)
            size = self._relative(change[nodes, :, 0], field[: nodes.stop], floors)
            # After a long correction it may well converge, but to a root that is no solution of the equation.
            straying = (iteration > 0 and size > 0.25) or (iteration > 1 and size > previous)
            if not np.isfinite(size) or (rows.marching and straying):
                return False
            # A steady field has no earlier time to lean on, so its long steps are shortened instead.
            field[nodes] += change[nodes, :, 0] * (
                0.5 if not rows.marching and iteration and size > 0.3 else 1.0
            )
            if self.linear or size < 1e-5 or (size < 3e-4 and size < 0.03 * previous):
                return True
            previous = size
        return False

    def _relative(self, change: Array, field: Array, floors: list[float]) -> float:
        """The largest change, against its own unknown's range."""
        sizes, lows, highs, moves = [], field.min(axis=0), field.max(axis=0), np.abs(change).max(axis=0)
        for own, floor in zip(self.space.columns, floors, strict=True):
            low, high, moved = lows[own].min(), highs[own].max(), moves[own].max()
            sizes.append(moved / (high - low + 1e-6 * max(high, -low) + moved + floor))
        return float(np.max(sizes))

    def _factorised(
        self, rows: Rows, field: Array, params: Array, pinned: Array, steps: range
    ) -> tuple[Linear, Solve]:
        linear = rows.linearise(field, params, pinned, steps)
        if not np.isfinite(linear.residual.sum() + linear.slopes.sum()):
            raise Diverged(None)
        last = self._last.pop(rows.marching, None)
        if not (last and last[0] == steps and np.array_equal(last[1], linear.slopes)):
            del last
            try:
                last = steps, linear.slopes, rows.factorise(linear.slopes, steps)
            except np.linalg.LinAlgError:
                raise Diverged(None) from None
        self._last[rows.marching] = last
        return linear, last[2]
