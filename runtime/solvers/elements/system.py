"""The system of all the nodes in time, which is solved one step after another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.breaks import halved
from pdekern.runtime.solvers.elements.factors import Factor, Operator
from pdekern.runtime.solvers.elements.rows import Linear, Rows
from pdekern.runtime.solvers.elements.space import STAGES, Space
from pdekern.runtime.solvers.elements.walls import Walls
from pdekern.runtime.solvers.readings import Readings
from pdekern.runtime.solvers.tuning import KEPT_FACTORS, STRETCHES

_AT_ONCE = 25_000  # points at which the relations are evaluated, which then stay in the cache
_CONVERGED = 1e-6  # of a field's range: Newton's last change
_SLOW = 0.2  # the ratio of consecutive changes, above which the matrix is made afresh
_SWEEPS = 12  # of a step whose stages differ, solved by its middle one's matrices
_FILL = 400  # numbers in a step's factors for each coefficient, about


@dataclass(frozen=True)
class Block:
    """A start, a steady field or a step. `weights` gives each derivative in time at its `nodes` from the
    field at the `earlier` ones and then its own, as (orders, nodes, both).
    """

    rows: Rows
    nodes: slice
    earlier: Array
    weights: Array
    length: float

    def solve(self, operators: list[Operator], right: Array, transposed: bool) -> Array:
        """For (nodes, rows, k) right sides, with an operator for each node or one for them all."""
        middle = operators[len(operators) // 2]
        if not self.length:
            return middle.solve(tuple(np.eye(3)[self.rows.level or 0]), right[0], transposed)[None]
        found, own = (
            middle.solve_step(self.length, right, transposed),
            self.weights[:, :, len(self.earlier) :],
        )
        if len(operators) == 1:
            return found
        size = last = np.abs(found).max(axis=(0, 1)) + 1e-300
        for _ in range(_SWEEPS):
            change = middle.solve_step(
                self.length, right - _product(operators, own, found, transposed), transposed
            )
            found, now = found + change, np.abs(change).max(axis=(0, 1))
            if np.all(now < 1e-6 * size):
                return found
            if np.any((now > 0.5 * last) & (now > 1e-6 * size)):
                break
            last = now
        blocks = [
            [sum(own[k, s, r] * matrix for k, matrix in one.matrices.items()) for r in range(STAGES)]
            for s, one in enumerate(operators)
        ]
        whole = Factor(sparse.block_array(blocks, format="csr"), middle.saddle)
        return whole.solve(right.reshape(-1, right.shape[-1]), transposed).reshape(right.shape)


def _product(operators: list[Operator], weights: Array, x: Array, transposed: bool) -> Array:
    """The rows of a block's nodes by the field at those that the weights read, or the transpose, times x."""
    total = np.zeros((weights.shape[2 if transposed else 1], *x.shape[1:]))
    for order, own in enumerate(weights):
        for stage in np.flatnonzero(own.any(axis=1)):
            if (matrix := operators[stage % len(operators)].matrices.get(order)) is None:
                continue
            if transposed:
                total += own[stage, :, None, None] * (matrix.T @ x[stage])
            else:
                total[stage] += matrix @ (own[stage] @ x.reshape(len(x), -1)).reshape(x.shape[1:])
    return total


@dataclass(frozen=True)
class Forcing:
    problem: Problem
    unknowns: Array
    pinned: Array | None  # what the pinned rows equal, as a field, if not zero


class Jacobian:
    """With `sensitive`, it also has the rows' derivatives by the unknowns, and the parameters' scales."""

    def __init__(self, system: "System", field: Array, forcing: Forcing, sensitive: bool = False) -> None:
        problem, space, self.blocks = forcing.problem, system.space, system.blocks
        count, size = len(problem.parameters), problem.size - len(problem.parameters)
        self.residual, self.by_params = np.empty(field.shape), np.empty((*field.shape, count * sensitive))
        self.scales, self.by_coefficients, operators = np.full(count, np.inf), list[sparse.csr_array](), []
        # Rows that are the same in every step give their residual as a product, which is quicker.
        constant = space.structure.autonomous and space.breaks is not None and not sensitive
        for first, rows in enumerate(system.walls.rows):
            last = len(field) if rows.level is None else first + 1
            width = last if constant and not rows.timed else max(_AT_ONCE // rows.points, 1)
            for nodes in (slice(k, min(k + width, last)) for k in range(first, last, width)):
                linear, self.residual[nodes] = system.linearise(
                    rows, nodes, None if constant else field, forcing
                )
                for stage in range(nodes.stop - nodes.start):
                    shared = space.structure.autonomous and len(operators) > first
                    operators.append(operators[-1] if shared else rows.operator(linear.values, stage))
                    operators[-1].keeps = (
                        shared or len(operators) * field.shape[1] * _FILL < STAGES * KEPT_FACTORS
                    )
                    if sensitive and size:
                        self.by_coefficients.append(linear.by_coefficients(stage, size))
                if sensitive:
                    self.by_params[nodes] = linear.by_params(count).transpose(1, 0, 2)
                if sensitive and (nodes.start - first) // width % 4 == 0:
                    self.scales = np.minimum(self.scales, linear.scales(problem))
            for order, matrix in operators[-1].matrices.items() if constant and field.any() else ():
                self.residual[first:last] += (matrix @ (space.rates[order] @ field)[first:last].T).T
        self.operators = [own[:1] if len(set(own := operators[b.nodes])) == 1 else own for b in self.blocks]

    def solve(self, right: Array, transposed: bool = False) -> Array:
        """For (nodes, coefficients, k) right sides, in place."""
        for block, operators in list(zip(self.blocks, self.operators, strict=True))[
            :: -1 if transposed else 1
        ]:
            history = block.weights[:, :, : len(block.earlier)]
            if len(block.earlier) and not transposed:
                right[block.nodes] -= _product(operators, history, right[block.earlier], False)
            if right[block.nodes].any():
                right[block.nodes] = block.solve(operators, right[block.nodes], transposed)
                if len(block.earlier) and transposed:
                    right[block.earlier] -= _product(operators, history, right[block.nodes], True)
        return right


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
        space, rows = self.space, self.walls.rows
        spans = [(rows[k], slice(k, k + 1), 0.0) for k in range(space.starts)]
        spans += [
            (rows[-1], slice(first := space.starts + STAGES * k, first + STAGES), length)
            for k, length in enumerate(space.steps)
        ]
        blocks = []
        for own, nodes, length in spans:
            reach = slice(max(nodes.start - STAGES - space.starts, 0), nodes.stop)
            weights = np.array([rate[nodes, reach].toarray() for rate in space.rates])
            weights[(len(weights) if own.level is None else own.level + 1) :] = 0.0
            earlier = np.flatnonzero(weights[:, :, : nodes.start - reach.start].any(axis=(0, 1)))
            weights = weights[:, :, np.r_[earlier, nodes.start - reach.start : weights.shape[2]]]
            blocks.append(Block(own, nodes, reach.start + earlier, weights, length))
        return blocks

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
        for number, block in list(enumerate(self.blocks))[first:]:
            if block.length and not trusted:
                field[block.nodes] = field[block.nodes.start - 1 if number > self.space.starts else 0]
            guess, last = field[block.nodes].copy(), operator if block.length else None
            operator = self._newton(block, field, forcing, last)
            if not operator and self.space.breaks is None and patient:
                # A steady field may still be reached from those that more diffusion gives.
                field[block.nodes] = guess
                operator = all(
                    self._newton(block, field, forcing, None, s) for s in STRETCHES[:-1]
                ) and self._newton(block, field, forcing, None)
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
        previous, columns, spreads = np.inf, self.space.elements.columns, forcing.problem.scales[:, 1]

        def correction(trial: Array, operator: Operator | None) -> tuple[Array, Operator]:
            linear, residual = self.linearise(block.rows, block.nodes, trial, forcing, stretch)
            operator = operator or block.rows.operator(linear.values, linear.count // 2)
            return block.solve([operator], -residual[..., None], False)[..., 0], operator

        for iteration in range(12 if block.length else 25):
            try:
                change, operator = correction(field, operator)
                after = field[: block.nodes.stop][-2 * STAGES :]
                units = [
                    np.ptp(np.append(after[:, own], (field[block.nodes] + change)[:, own]))
                    + 1e-6 * np.abs(after[:, own]).max()
                    + 1e-9 * s
                    for own, s in zip(columns, spreads, strict=True)
                ]
                units = np.repeat(units, [own.stop - own.start for own in columns])
                size, length = np.abs(change / units).max(), 1.0
                if not np.isfinite(size) or (block.length and iteration > 2 and size > previous):
                    return None
                # With no earlier time to lean on, a step is cut until the next one is shorter.
                while (
                    not block.length
                    and size > 0.1
                    and length > 0.01
                    and not _is_shorter(
                        partial(correction, field + length * change, operator), change, units, length
                    )
                ):
                    length /= 2
            except Unsolved:
                return None
            field[block.nodes] += length * change
            if size < _CONVERGED or size**2 < _CONVERGED * 0.1 * min(previous, 0.01):
                return operator
            operator, previous = (
                (None if size > _SLOW * min(previous, 1.0 if block.length else 0.1) else operator),
                size,
            )
        return None


def _is_shorter(
    correction: Callable[[], tuple[Array, Operator]], change: Array, units: Array, length: float
) -> bool:
    """Deuflhard's natural monotonicity test."""
    try:
        return bool(
            np.linalg.norm(correction()[0] / units) < (1 - length / 4) * np.linalg.norm(change / units)
        )
    except Unsolved:
        return False
