"""The diagonal blocks of the system of all the nodes in time: each start, and each Radau step."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.solvers.elements.factors import Factor, Operator
from pdekern.runtime.solvers.elements.rows import Rows
from pdekern.runtime.solvers.elements.space import STAGES, Space

_SWEEPS = 12  # of a step whose stages differ, solved by its middle one's matrices
_FEW = 20  # right sides, past which one factor of all the stages together is quicker
_SWEPT = 1e-6  # the relative change at which they end


@dataclass(frozen=True)
class Block:
    """A start, a steady field or a step. Its methods take an operator for each node, or one for them all.

    `own` and `history` give each derivative in time at its nodes, from the field there and at the `earlier`
    ones, as (orders, nodes, those nodes).
    """

    rows: Rows
    nodes: slice
    length: float
    own: Array
    earlier: Array
    history: Array

    def substitute(self, operators: list[Operator], right: Array, transposed: bool) -> None:
        """Its turn in solving for (all nodes, rows, k) right sides, in place."""
        if len(self.earlier) and not transposed:
            right[self.nodes] -= _product(operators, self.history, right[self.earlier], False)
        # A condition's coefficients act only from their own time on.
        begun = right[self.nodes].any(axis=(0, 1))
        if begun.any():
            own = (self.nodes, slice(None), slice(None) if begun.mean() > 0.8 else begun)
            right[own] = self.solve(operators, np.ascontiguousarray(right[own]), transposed)
            if len(self.earlier) and transposed:
                right[self.earlier] -= _product(operators, self.history, right[self.nodes], True)

    def solve(self, operators: list[Operator], right: Array, transposed: bool) -> Array:
        """For right sides at its own nodes."""
        middle = operators[len(operators) // 2]
        if not self.length:
            return middle.solve(tuple(np.eye(3)[self.rows.level or 0]), right[0], transposed)[None]
        if len(operators) > 1 and right.shape[-1] > _FEW:
            return self._coupled(operators, right, transposed)
        found = middle.solve_step(self.length, right, transposed)
        if len(operators) == 1:
            return found
        size = last = np.abs(found).max(axis=(0, 1)) + 1e-300
        for _ in range(_SWEEPS):
            left = right - _product(operators, self.own, found, transposed)
            change = middle.solve_step(self.length, left, transposed)
            found, now = found + change, np.abs(change).max(axis=(0, 1))
            if np.all(now < _SWEPT * size):
                return found
            if np.any(now > np.maximum(0.5 * last, _SWEPT * size)):
                break
            last = now
        return self._coupled(operators, right, transposed)

    def _coupled(self, operators: list[Operator], right: Array, transposed: bool) -> Array:
        coupled = [
            [sum(self.own[k, s, r] * matrix for k, matrix in one.matrices.items()) for r in range(STAGES)]
            for s, one in enumerate(operators)
        ]
        whole = Factor(sparse.block_array(coupled, format="csr"), operators[0].saddle)
        return whole.solve(right.reshape(-1, right.shape[-1]), transposed).reshape(right.shape)


def blocks_of(space: Space, rows: list[Rows]) -> list[Block]:
    """`rows` has those of each start, then those of the equations."""
    blocks = []
    firsts = [*range(space.starts), *range(space.starts, space.shape[0] + 1, STAGES)]
    for first, last, length in zip(firsts, firsts[1:], [0.0] * space.starts + [*space.steps], strict=False):
        own, reach = rows[min(first, len(rows) - 1)], max(first - STAGES - space.starts, 0)
        orders = len(space.rates) if own.level is None else own.level + 1
        weights = np.array([rate[first:last, reach:last].toarray() for rate in space.rates[:orders]])
        earlier = np.flatnonzero(weights[..., : first - reach].any(axis=(0, 1)))
        parts = weights[..., first - reach :], reach + earlier, weights[..., earlier]
        blocks.append(Block(own, slice(first, last), length, *parts))
    return blocks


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
