"""The system of all the nodes in time, which is solved one step after another."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import counted
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.breaks import halved
from pdekern.runtime.solvers.elements.blocks import Block, blocks_of
from pdekern.runtime.solvers.elements.factors import Operator
from pdekern.runtime.solvers.elements.rows import Linear, Rows
from pdekern.runtime.solvers.elements.space import STAGES, Space
from pdekern.runtime.solvers.elements.walls import Walls
from pdekern.runtime.solvers.readings import Readings
from pdekern.runtime.solvers.tuning import KEPT_FACTORS, STRETCHES

_AT_ONCE = 25_000  # points at which the relations are evaluated, which then stay in the cache
_CONVERGED = 1e-6  # of a field's range: Newton's last change
_ITERATIONS = {False: 25, True: 12}  # of Newton's method, by whether in a step, which can be halved instead
_SLOW = 0.2  # the ratio of consecutive changes, above which the matrix is made afresh
_FILL = 130  # numbers in a step's factors for each coefficient of each stage, about


@dataclass(frozen=True)
class Forcing:
    problem: Problem
    unknowns: Array
    pinned: Array | None  # what the pinned rows equal, as a field, if not zero


class Jacobian:
    """With `sensitive`, it also has the rows' derivatives by the unknowns, and the parameters' scales."""

    def __init__(self, system: "System", field: Array, forcing: Forcing, sensitive: bool = False) -> None:
        space, count, self.blocks = system.space, len(forcing.problem.parameters), system.blocks
        self.residual, self.by_params = np.empty(field.shape), np.empty((*field.shape, count * sensitive))
        self.scales, self.by_coefficients = np.full(count, np.inf), list[sparse.csr_array]()
        operators, autonomous = list[Operator](), space.structure.autonomous
        # Rows that are the same in every step give their residual as a product, which is quicker.
        about = None if autonomous and space.breaks is not None and not sensitive else field
        for first, rows in enumerate(system.walls.rows):
            last = len(field) if rows.level is None else first + 1
            width = last if about is None and not rows.timed else max(_AT_ONCE // rows.points, 1)
            for number, start in enumerate(range(first, last, width)):
                nodes = slice(start, min(start + width, last))
                linear, self.residual[nodes] = system.linearise(rows, nodes, about, forcing)
                for stage in range(nodes.stop - start):
                    shared = autonomous and len(operators) > first
                    operators.append(operators[-1] if shared else rows.operator(linear.values, stage))
                    operators[-1].keeps = shared or len(operators) * field.shape[1] * _FILL < KEPT_FACTORS
                if sensitive:
                    self._take_sensitivities(linear, nodes, forcing.problem, number % 4 == 0)
            for order, matrix in operators[-1].matrices.items() if about is None and field.any() else ():
                self.residual[first:last] += (matrix @ (space.rates[order] @ field)[first:last].T).T
        self._operators = [own[:1] if len(set(own := operators[b.nodes])) == 1 else own for b in self.blocks]

    def solve(self, right: Array, transposed: bool = False) -> Array:
        """For (nodes, coefficients, k) right sides, in place."""
        pairs = list(zip(self.blocks, self._operators, strict=True))
        for block, operators in counted(pairs[::-1] if transposed else pairs, "steps in time"):
            block.substitute(operators, right, transposed)
        return right

    def _take_sensitivities(self, linear: Linear, nodes: slice, problem: Problem, scales_too: bool) -> None:
        self.by_params[nodes] = linear.by_params(len(self.scales)).transpose(1, 0, 2)
        for stage in range(nodes.stop - nodes.start) if problem.curves else ():
            self.by_coefficients.append(linear.by_coefficients(stage, problem.size - len(self.scales)))
        if scales_too:
            self.scales = np.minimum(self.scales, linear.scales(problem))


class System:
    def __init__(self, space: Space, walls: Walls) -> None:
        self.space, self.walls = space, walls
        self._readings: tuple[Problem, Readings] | None = None
        self.pins: tuple[object, tuple[sparse.csr_array, Array]] | None = None  # the last that were asked for

    def with_breaks(self, breaks: Array) -> "System":
        return System(Space(self.space.elements, breaks), self.walls)

    def readings(self, problem: Problem) -> Readings:
        if not self._readings or self._readings[0] is not problem:
            self._readings = problem, Readings(self.space, problem)
        return self._readings[1]

    @cached_property
    def blocks(self) -> list[Block]:
        return blocks_of(self.space, self.walls.rows)

    def linearise(
        self, rows: Rows, nodes: slice, field: Array | None, forcing: Forcing, stretch: float = 1.0
    ) -> tuple[Linear, Array]:
        """With the (nodes, coefficients) residual. With no field, it is about zero."""
        space, times = self.space, self.space.times[nodes]
        if field is None:
            times = times if rows.timed else times[:1]
            rates = [np.zeros((space.shape[1], len(times)))] * len(space.rates)
        else:
            rates = [np.ascontiguousarray((rate[nodes] @ field).T) for rate in space.rates]
        linear = rows.linearise(forcing.problem, forcing.unknowns, rates, times, stretch)
        residual = linear.residual.T - (0.0 if forcing.pinned is None else forcing.pinned[nodes])
        if not np.isfinite(residual.sum()):
            raise Unsolved("the model is not finite")
        return linear, residual

    def solved(
        self, field: Array, forcing: Forcing, trusted: bool, patient: bool, first: int = 0
    ) -> tuple[Array, int | None]:
        """The field, from this guess, and the first block in which Newton's method fails, if any does.

        Blocks before the `first` are taken as solved. Unless the guess is `trusted`, each step begins level.
        """
        if self.space.structure.linear:
            jacobian = Jacobian(self, np.zeros(field.shape), forcing)
            return jacobian.solve(-jacobian.residual[..., None])[..., 0], None
        field, operator = field.copy(), None
        for number, block in counted(list(enumerate(self.blocks))[first:], "steps in time"):
            if block.length and not trusted:
                field[block.nodes] = field[block.nodes.start - 1 if number > self.space.starts else 0]
            guess = field[block.nodes].copy()
            operator = self._newton(block, field, forcing, operator)
            if not operator and self.space.breaks is None and patient:
                # A steady field may still be reached from those that more diffusion gives.
                field[block.nodes] = guess
                for stretch in STRETCHES:
                    if not (operator := self._newton(block, field, forcing, None, stretch)):
                        break
            if not operator:
                field[block.nodes] = guess
                return field, number
            operator = operator if block.length else None
        return field, None

    def cut(self, block: int) -> "System":
        """With this block's step halved."""
        space, step = self.space, block - self.space.starts
        if space.breaks is None or step < 0:
            raise Unsolved("Newton's method did not converge")
        if space.steps[step] < 1e-7 * np.ptp(space.breaks):
            raise Unsolved(f"the solution could not be followed past t = {space.breaks[step]:.4g}")
        return self.with_breaks(halved(space.breaks, np.arange(len(space.steps)) == step))

    def _newton(
        self, block: Block, field: Array, forcing: Forcing, operator: Operator | None, stretch: float = 1.0
    ) -> Operator | None:
        """Solves a block in place, and returns the operator that it ended with. None if it fails."""
        previous = np.inf
        for iteration in range(_ITERATIONS[bool(block.length)]):
            try:
                change, operator = self._correction(block, field, forcing, stretch, operator)
            except Unsolved:
                return None
            units = self._units(field[: block.nodes.stop], change, forcing.problem)
            size, length = np.abs(change / units).max(), 1.0
            if not np.isfinite(size) or (block.length and iteration > 2 and size > previous):
                return None
            # With no earlier time to lean on, a step is cut until the next one is shorter. That is
            # Deuflhard's natural monotonicity test.
            while not block.length and size > 0.1 and length > 0.01:
                with suppress(Unsolved):
                    following = self._correction(block, field + length * change, forcing, stretch, operator)[
                        0
                    ]
                    if np.linalg.norm(following / units) < (1 - length / 4) * np.linalg.norm(change / units):
                        break
                length /= 2
            field[block.nodes] += length * change
            if size < _CONVERGED or size**2 < 0.1 * _CONVERGED * min(previous, 0.01):
                return operator
            if size > _SLOW * min(previous, 1.0 if block.length else 0.1):
                operator = None
            previous = size
        return None

    def _correction(
        self, block: Block, field: Array, forcing: Forcing, stretch: float, operator: Operator | None
    ) -> tuple[Array, Operator]:
        linear, residual = self.linearise(block.rows, block.nodes, field, forcing, stretch)
        operator = operator or block.rows.operator(linear.values, len(residual) // 2)
        return block.solve([operator], -residual[..., None], False)[..., 0], operator

    def _units(self, so_far: Array, change: Array, problem: Problem) -> Array:
        """For each coefficient, its field's range over the last nodes, before and after this change."""
        recent, units = (
            np.vstack([so_far[-2 * STAGES :], so_far[-len(change) :] + change]),
            np.empty(so_far.shape[1]),
        )
        for own, spread in zip(self.space.elements.columns, problem.scales[:, 1], strict=True):
            units[own] = np.ptp(recent[:, own]) + 1e-6 * np.abs(recent[:, own]).max() + 1e-9 * spread
        return units
