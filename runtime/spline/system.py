"""The square system of one mesh, and Newton's method on it."""

from dataclasses import dataclass

import numpy as np

from pdekern.runtime.measurements import Array
from pdekern.runtime.spline.mesh import Mesh
from pdekern.runtime.spline.rows import Bands, Linear, Rows
from pdekern.runtime.spline.space import Space
from pdekern.runtime.spline.structure import Structure

MAX_ENTRIES = 400_000_000  # of the banded factors of one mesh
_KEPT_ENTRIES = 70_000_000  # beyond this, a step is factorised again each time that it is needed


class TooLarge(Exception):
    """The mesh is past the limit on size."""


class Diverged(Exception):
    """Newton's method failed. `step` is the time step where, or None for the start or a steady field."""

    def __init__(self, step: int | None, field: Array | None = None) -> None:
        self.step, self.field = step, field  # the field is solved up to that step


@dataclass(frozen=True)
class Jacobian:
    """The whole system, linearised and factorised. Right sides are (nodes, sites, columns)."""

    parts: list[tuple[Rows, Linear, Bands]]

    @property
    def residual(self) -> Array:
        return np.vstack([linear.residual for _, linear, _ in self.parts])

    @property
    def by_params(self) -> Array:
        return np.concatenate([linear.by_params for _, linear, _ in self.parts], axis=1).transpose(1, 2, 0)

    @property
    def reach(self) -> Array:
        return np.min([linear.reach for _, linear, _ in self.parts], axis=0)

    def solve(self, right: Array) -> Array:
        """In place."""
        for rows, linear, bands in self.parts:
            rows.solve(linear, bands, range(rows.count), right)
        return right

    def solve_transposed(self, right: Array) -> Array:
        for rows, linear, bands in self.parts[::-1]:
            rows.solve_transposed(linear, bands, right)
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
        self._last: dict[bool, tuple[range, Array, Bands]] = {}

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
        floors = np.array(
            [np.abs(field[nodes, self.space.owner == k]).max() for k in range(len(self.space.peaks))]
        )
        floors = 1e-6 * floors + 1e-12 * floors.max() + 1e-300
        change = np.zeros((*field.shape, 1))
        for iteration in range(8 if rows.marching else 60):
            try:
                linear, bands = self._factorised(rows, field, params, pinned, steps)
            except Diverged:
                return False
            change[nodes, :, 0] = -linear.residual
            rows.solve(linear, bands, steps, change)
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

    def _relative(self, change: Array, field: Array, floors: Array) -> float:
        """The largest change, against its own unknown's range."""
        sizes = []
        for unknown, floor in enumerate(floors):
            own = self.space.owner == unknown
            values, moved = field[:, own], np.abs(change[:, own]).max()
            low, high = values.min(), values.max()
            sizes.append(moved / (high - low + 1e-6 * max(high, -low) + moved + floor))
        return float(np.max(sizes))

    def _factorised(
        self, rows: Rows, field: Array, params: Array, pinned: Array, steps: range
    ) -> tuple[Linear, Bands]:
        linear = rows.linearise(field, params, pinned, steps)
        if not np.isfinite(linear.residual.sum() + linear.slopes.sum()):
            raise Diverged(None)
        last = self._last.pop(rows.marching, None)
        if not (last and last[0] == steps and np.array_equal(last[1], linear.slopes)):
            distinct = len({f"{width:.11e}" for width in self.space.steps}) if self.linear else len(steps)
            entries = rows.entries * (distinct if rows.marching else 1)
            if entries > MAX_ENTRIES or rows.entries > _KEPT_ENTRIES:
                raise TooLarge
            del last
            try:
                last = steps, linear.slopes, rows.factorise(linear, steps, keep=entries <= _KEPT_ENTRIES)
            except np.linalg.LinAlgError:
                raise Diverged(None) from None
        self._last[rows.marching] = last
        return linear, last[2]
