"""Hairer and Wanner's L-stable SDIRK method of order four, on F(t, y, y', p) = 0, with exact sensitivities.

A tape's registers begin with t, the run's consts, y, y' and p. Each of its functions gives its value, then
its derivatives by y, y' and p.
"""

from typing import NamedTuple

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic, subroutine
from pdekern.runtime.solvers.ordinary.tape import Tape, run

_STAGES = np.array([
    [1 / 4, 0, 0, 0, 0],
    [1 / 2, 1 / 4, 0, 0, 0],
    [17 / 50, -1 / 25, 1 / 4, 0, 0],
    [371 / 1360, -137 / 2720, 15 / 544, 1 / 4, 0],
    [25 / 24, -49 / 48, 125 / 16, -85 / 12, 1 / 4],
])  # fmt: skip
_DIAGONAL, _FIRST_STEP = 1 / 4, 1e-3  # of the stages; of the way to the first reading
_ERROR = _STAGES[-1] - np.array([59 / 48, -17 / 96, 225 / 32, -85 / 12, 0])  # less the embedded method's
_NODES = _STAGES.sum(axis=1) * (1 - 1e-12)  # a step that ends at a switch stays on its own side
_NEWTON, _SETTLED = 8, 0.03  # iterations, and the last change in tolerances
_OWN, _ANY = 1e-3, 1e-6  # of the largest that a state, and any state, has been: less is not followed closely


class _Work(NamedTuple):
    """Of n states and p parameters. Slopes are by the parameters."""

    y: Array  # (n, 1 + p): the states and their slopes
    base: Array  # the same at a stage, but for its own rate
    rates: Array  # (stages, n, 1 + p)
    rows: Array  # (n, 1 + 2 n + p): the results of a tape
    solved: Array  # (n, n + 1 + p): a matrix and its right sides
    peaks: Array  # (n,): the largest that each state has been
    sizes: Array  # (n,): the error that each is allowed


@subroutine
def _evaluate(tape: Tape, out: Array) -> None:
    run(tape.code, tape.registers)
    for k in range(len(tape.results)):
        out[tape.results[k, 0], tape.results[k, 1]] = tape.registers[tape.results[k, 2]]


@subroutine
def _eliminate(work: Array, width: int) -> None:
    """Solves a square system for the right sides that follow it in the first `width` columns, in place."""
    n = len(work)
    for i in range(n):
        best = i
        for j in range(i + 1, n):
            if abs(work[j, i]) > abs(work[best, i]):
                best = j
        inverse = 1 / work[best, i]
        for k in range(i, width):
            value = work[best, k] * inverse
            work[best, k] = work[i, k]
            work[i, k] = value
        for j in range(i + 1, n):
            factor = work[j, i]
            if factor != 0:  # a network is sparse
                for k in range(i + 1, width):
                    work[j, k] -= factor * work[i, k]
    for i in range(n - 1, 0, -1):
        for j in range(i):
            factor = work[j, i]
            if factor != 0:
                for k in range(n, width):
                    work[j, k] -= factor * work[i, k]


@subroutine
def _newton(rows: Array, base: Array, by_y: float, by_rate: float, count: int, solved: Array) -> None:
    """Newton's step in the unknown that changes y and y' at these rates, then its first `count` slopes."""
    n = len(rows)
    for i in range(n):
        solved[i, n] = -rows[i, 0]
        for k in range(1, 1 + count):
            solved[i, n + k] = -rows[i, 2 * n + k]
        for j in range(n):
            solved[i, j] = by_y * rows[i, 1 + j] + by_rate * rows[i, 1 + n + j]
            if rows[i, 1 + j] != 0:
                for k in range(1, 1 + count):
                    solved[i, n + k] -= rows[i, 1 + j] * base[j, k]
    _eliminate(solved, n + 1 + count)


@subroutine
def _weigh(rows: Array, values: Array, sums: Array) -> None:
    """Adds to each function's sums of squares: of the size of its terms, then of its slope by each of p."""
    for i in range(len(rows)):
        size, source = 0.0, rows[i, 0]
        for j in range(len(values)):
            size, source = size + abs(rows[i, 1 + j] * values[j]), source - rows[i, 1 + j] * values[j]
        sums[i, 0] += (size + abs(source)) ** 2
        for k in range(1, sums.shape[1]):
            sums[i, k] += rows[i, len(values) + k] ** 2


@subroutine
def _begin(start: Tape, first: int, work: _Work) -> bool:
    """Solves the conditions for y, whose first register is given. Says whether that converged."""
    y, base, _, rows, solved, peaks, _ = work
    n, converged = len(y), True
    for _turn in range(_NEWTON):
        _evaluate(start, rows)
        _newton(rows, base, 1.0, 0.0, y.shape[1] - 1, solved)
        for i in range(n):
            start.registers[first + i] += solved[i, n]
    for i in range(n):
        for k in range(y.shape[1]):
            y[i, k] = solved[i, n + k] if k else start.registers[first + i]
        peaks[i] = abs(y[i, 0])
        converged &= abs(solved[i, n]) <= 1e-9 * peaks[i] + 1e-300
    return converged


@subroutine
def _stage(equations: Tape, first: int, stage: int, step: float, tolerance: float, work: _Work) -> bool:
    """Solves for its rates and their slopes. Says whether Newton's method converged."""
    y, base, rates, rows, solved, peaks, sizes = work
    (n, width), registers = y.shape, equations.registers
    for i in range(n):
        rates[stage, i, 0] = rates[stage - 1, i, 0]
        for k in range(width):
            total = y[i, k]
            for j in range(stage):
                total += step * _STAGES[stage, j] * rates[j, i, k]
            base[i, k] = total
    for turn in range(_NEWTON):
        for i in range(n):
            registers[first + i] = base[i, 0] + _DIAGONAL * step * rates[stage, i, 0]
            registers[first + n + i] = rates[stage, i, 0]
        _evaluate(equations, rows)
        # The first guess is too far off for its Jacobian to give the slopes.
        _newton(rows, base, _DIAGONAL * step, 1.0, width - 1 if turn else 0, solved)
        change, top = 0.0, 0.0
        for i in range(n):
            rates[stage, i, 0] += solved[i, n]
            sizes[i] = max(abs(y[i, 0]), abs(base[i, 0] + _DIAGONAL * step * rates[stage, i, 0]))
            top = max(top, sizes[i], peaks[i])
        for i in range(n):
            sizes[i] = tolerance * (sizes[i] + _OWN * peaks[i] + _ANY * top) + 1e-300
            change += (_DIAGONAL * step * solved[i, n] / sizes[i]) ** 2
        if turn and change <= _SETTLED**2:
            for i in range(n):
                for k in range(1, width):
                    rates[stage, i, k] = solved[i, n + k]
            return True
    return False


@subroutine
def _step(equations: Tape, first: int, now: float, step: float, tolerance: float, work: _Work) -> float:
    """Its squared error in tolerances. It is taken if that is at most 1."""
    y, base, rates, rows, solved, peaks, sizes = work
    n, error = len(y), 0.0
    for stage in range(len(_NODES)):
        equations.registers[0] = now + _NODES[stage] * step
        if not _stage(equations, first, stage, step, tolerance, work):
            rates[-1, :, 0] = 0.0
            return np.inf
    # Shampine's filter keeps stiff components from swelling the estimate.
    for i in range(n):
        rows[i, 0] = 0.0
        for j in range(n):
            for stage in range(len(_NODES) if rows[i, 1 + n + j] else 0):
                rows[i, 0] += rows[i, 1 + n + j] * step * _ERROR[stage] * rates[stage, j, 0]
    _newton(rows, base, _DIAGONAL * step, 1.0, 0, solved)
    for i in range(n):
        error, rows[i, 0] = error + (solved[i, n] / sizes[i]) ** 2 / n, 0.0
    for i in range(n if error <= 1 else 0):
        for k in range(y.shape[1]):
            y[i, k] = base[i, k] + _DIAGONAL * step * rates[-1, i, k]
        peaks[i] = max(peaks[i], abs(y[i, 0]))
    return error


@subroutine
def _read(readings: Tape, first: int, y: Array, rows: Array, out: Array) -> None:
    """Each series' value and slopes."""
    n = len(y)
    for i in range(n):
        readings.registers[first + i] = y[i, 0]
    _evaluate(readings, rows)
    for series in range(len(rows)):
        out[series, 0] = rows[series, 0]
        for k in range(1, y.shape[1]):
            out[series, k] = rows[series, 2 * n + k]
            for i in range(n):
                out[series, k] += rows[series, 1 + i] * y[i, k]


@arithmetic
def march(
    start: Tape, equations: Tape, readings: Tape, inputs: Array, n: int, times: Array, tolerance: float,
    most: int, out: Array, sums: Array,
) -> int:  # fmt: skip
    """From `times[0]` through the others, in at most so many steps. Returns how many of the times it reached.

    `inputs` are the first registers. `out` gets (times, series, 1 + p): each value and its sensitivities.
    `sums` gets those of `_weigh` for the conditions, the equations and the readings.
    """
    width = out.shape[2]
    first, last = len(inputs) - width + 1 - 2 * n, len(inputs) - width + 1  # the registers of y and y'
    for k in range(len(inputs)):
        start.registers[k] = equations.registers[k] = readings.registers[k] = inputs[k]
    y, rows, read = (
        np.zeros((n, width)),
        np.zeros((n, 2 * n + width)),
        np.zeros((out.shape[1], 2 * n + width)),
    )
    rates, solved = np.zeros((len(_NODES), n, width)), np.zeros((n, n + width))
    work = _Work(y, np.zeros((n, width)), rates, rows, solved, np.zeros(n), np.zeros(n))
    if not _begin(start, first, work):
        return 0
    _weigh(rows, start.registers[first:last], sums[:n])
    rows.fill(0.0)
    now, length = times[0], _FIRST_STEP * (times[min(1, len(times) - 1)] - times[0])
    for reached in range(len(times)):
        while now < times[reached]:
            most -= 1
            if most < 0 or not now + length > now:
                return reached
            arrives = now + 1.05 * length >= times[reached]
            step = times[reached] - now if arrives else length
            error = _step(equations, first, now, step, tolerance, work)
            factor = min(5.0, max(0.2, 0.85 * error**-0.125)) if error < np.inf else 0.2
            length = max(step * factor, length if arrives and factor > 1 else 0.0)
            if error <= 1:
                now = times[reached] if arrives else now + step
                _weigh(rows, equations.registers[first:last], sums[n : 2 * n])
        readings.registers[0] = now
        _read(readings, first, y, read, out[reached])
        _weigh(read, readings.registers[first:last], sums[2 * n :])
    return len(times)
