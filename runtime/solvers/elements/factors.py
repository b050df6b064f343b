"""Sparse factors of the steady system, and of the stages of a Radau step."""

from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic, index
from pdekern.runtime.numerics.stencils import radau_rates
from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.tuning import KEPT_FACTORS

_DENSE_ROWS = 70  # entries in a row, as in three coordinates, from which SuperLU gains by its panels
_WIDE = 6  # right sides, from which the innermost loop runs along them
_REGULAR = 1e-9  # of the Schur complement: about where its error meets that of rounding


class Factor:
    def __init__(self, matrix: sparse.csr_array, saddle: bool) -> None:
        """A `saddle` point system has zeros on its diagonal. Pivoting round them would fill the factors, so
        they are made tiny instead, and each solution is then corrected once.
        """
        self._exact = matrix if saddle else None
        if saddle:
            diagonal = matrix.diagonal()
            schur = matrix.multiply(matrix.T) @ np.divide(1, diagonal, out=0 * diagonal, where=diagonal != 0)
            matrix = matrix - sparse.diags_array(_REGULAR * schur * (diagonal == 0), format="csr")
        with np.errstate(divide="ignore"):
            self._scales = (
                1 / np.maximum.reduceat(np.append(np.abs(matrix.data), 0.0), matrix.indptr[:-1])[:, None]
            )
        data = matrix.data * self._scales.repeat(np.diff(matrix.indptr))
        # SuperLU reads columns, so it is given the transpose.
        options: dict[str, Any] = {
            "permc_spec": "MMD_AT_PLUS_A",
            "diag_pivot_thresh": 0.0 if saddle else 1e-3,
            "options": {"SymmetricMode": True},
        }
        if matrix.nnz < _DENSE_ROWS * matrix.shape[0]:
            options |= {"panel_size": 1, "relax": 1}
        try:
            lu = splu(sparse.csc_array((data, matrix.indices, matrix.indptr), matrix.shape), **options)
        except RuntimeError:
            raise Unsolved("the equations are singular") from None
        # SuperLU reserves many times the memory that it uses, and is slow on many right sides.
        self._orders, self.size = (lu.perm_r.copy(), lu.perm_c.copy()), lu.nnz * (data.itemsize + 4) // 8
        self._triangles = [(one.indptr, one.indices, one.data, 1 / one.diagonal()) for one in (lu.L, lu.U)]

    def solve(self, right: Array, transposed: bool) -> Array:
        """For (rows, k) right sides."""
        found = self._solved(right, transposed)
        if self._exact is None:
            return found
        return found + self._solved(
            right - (self._exact.T if transposed else self._exact) @ found, transposed
        )

    def _solved(self, right: Array, transposed: bool) -> Array:
        way = 1 if transposed else -1
        (first, last), triangles, x = (
            self._orders[::way],
            self._triangles[::way],
            np.empty_like(right, order="C"),
        )
        x[first] = right if transposed else right * self._scales
        for triangle, forward in zip(triangles, (True, False), strict=True):
            _substitute(*triangle, x, forward, transposed)
        return x[last] * self._scales if transposed else x[last]


@arithmetic
def _substitute(
    starts: Array, rows: Array, values: Array, pivots: Array, x: Array, forward: bool, scatter: bool
) -> None:
    """Solves in place with a triangle that is stored by columns or, unless `scatter`, with its transpose."""
    count, width = x.shape
    own = np.empty(width, x.dtype)
    for step in range(count):
        column = index(step if forward else count - 1 - step)
        entries = range(index(starts[column]), index(starts[column + index(1)]))
        # The diagonal is among the entries. It spoils only this row, which is written last.
        for k in range(width):
            own[k], x[column, k] = x[column, k] * (pivots[column] if scatter else 1.0), 0.0
        if width < _WIDE:
            for k in range(width):
                value = own[k]
                for entry in entries:
                    if scatter:
                        x[index(rows[entry]), k] -= values[entry] * value
                    else:
                        value -= values[entry] * x[index(rows[entry]), k]
                own[k] = value
        else:
            for entry in entries:
                value, row = values[entry], index(rows[entry])
                if scatter:
                    for k in range(width):
                        x[row, k] -= value * own[k]
                else:
                    for k in range(width):
                        own[k] -= value * x[row, k]
        for k in range(width):
            x[column, k] = own[k] * (1.0 if scatter else pivots[column])


class Operator:
    """`matrices` holds the rows' derivatives by each of the field's derivatives in time."""

    def __init__(self, matrices: dict[int, sparse.csr_array], saddle: bool) -> None:
        self.matrices, self.saddle = matrices, saddle
        self._factors: dict[tuple[complex, ...], Factor] = {}
        self.keeps = True  # its factors

    def solve(self, weights: tuple[complex, ...], right: Array, transposed: bool) -> Array:
        """By the sum of the matrices with these weights."""
        key = tuple(complex(f"{weight:.10g}") for weight in weights)  # equal steps differ by rounding
        if not (factor := self._factors.get(key)):
            first, *others = (
                weights[order] * matrix for order, matrix in self.matrices.items() if weights[order]
            )
            factor = Factor(sum(others, first), self.saddle)
            if self.keeps and sum(one.size for one in self._factors.values()) < KEPT_FACTORS / 4:
                self._factors[key] = factor
        return factor.solve(right, transposed)

    def solve_step(self, length: float, right: Array, transposed: bool) -> Array:
        """For the (stages, rows, k) right sides of a step. In the eigenvectors of Radau's matrix the stages
        part into one real system and one complex one.
        """
        values, vectors, inverse = _eigensystem(len(right))
        into, back = (vectors.T, inverse.T) if transposed else (inverse, vectors)
        flat, found = right.reshape(len(right), -1), []
        for value, row in zip(values / length, into, strict=True):
            own = (row.real @ flat + 1j * (row.imag @ flat) if value.imag else row.real @ flat).reshape(
                right.shape[1:]
            )
            rate = value if value.imag else value.real
            solved = self.solve((1.0, rate, rate**2), own, transposed).ravel()
            found += [solved.real, solved.imag] if value.imag else [solved]
        columns = [
            part
            for v, c in zip(values, back.T, strict=True)
            for part in ((2 * c.real, -2 * c.imag) if v.imag else (c.real,))
        ]
        return (np.transpose(columns) @ np.array(found)).reshape(right.shape)


@cache
def _eigensystem(stages: int) -> tuple[Array, Array, Array]:
    """Of the derivatives at the stages by their values, with one of each conjugate pair."""
    values, vectors = np.linalg.eig(radau_rates(stages)[:, 1:])
    kept = values.imag >= 0
    return values[kept], vectors[:, kept], np.linalg.inv(vectors)[kept]
