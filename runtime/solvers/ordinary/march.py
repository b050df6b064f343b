"""Hairer and Wanner's L-stable SDIRK method of order four, on F(t, y, y', p) = 0, with exact sensitivities.

A tape's registers begin with t, the run's consts, y, y' and p. Each of its functions gives its value, then
its derivatives by y, y' and p.
"""

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic
from pdekern.runtime.solvers.ordinary.tape import Tape, run

_STAGES = np.array([
    [1 / 4, 0, 0, 0, 0],
    [1 / 2, 1 / 4, 0, 0, 0],
    [17 / 50, -1 / 25, 1 / 4, 0, 0],
    [371 / 1360, -137 / 2720, 15 / 544, 1 / 4, 0],
    [25 / 24, -49 / 48, 125 / 16, -85 / 12, 1 / 4],
])  # fmt: skip
_ERROR = _STAGES[-1] - np.array([59 / 48, -17 / 96, 225 / 32, -85 / 12, 0])  # less the embedded method's
_NODES = _STAGES.sum(axis=1) * (1 - 1e-12)  # a step that ends at a switch stays on its own side
_NEWTON, _SETTLED = 8, 0.03  # iterations, and the last change in tolerances
_OWN, _ANY = 1e-3, 1e-6  # of the largest that a state, and any state, has been: less is not followed closely


@arithmetic
def _evaluate(tape: Tape, out: Array) -> None:
    run(tape.code, tape.registers)
    for k in range(len(tape.results)):
        out[tape.results[k, 0], tape.results[k, 1]] = tape.registers[tape.results[k, 2]]


@arithmetic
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


@arithmetic
def _newton(rows: Array, by_y: float, by_rate: float, work: Array, chain: Array) -> None:
    """The step in y or y' that these weights stand for. After it come the sensitivities, if `chain` has
    those of the rest of y.
    """
    n, count = len(work), chain.shape[1]
    for i in range(n):
        work[i, n] = -rows[i, 0]
        for k in range(count):
            work[i, n + 1 + k] = -rows[i, 1 + 2 * n + k]
        for j in range(n):
            work[i, j] = by_y * rows[i, 1 + j] + by_rate * rows[i, 1 + n + j]
            if rows[i, 1 + j] != 0:
                for k in range(count):
                    work[i, n + 1 + k] -= rows[i, 1 + j] * chain[j, k]
    _eliminate(work, n + 1 + count)


@arithmetic
def _weigh(rows: Array, values: Array, sums: Array) -> None:
    """Adds to each function's sums of squares: of the size of its terms, then of its slope by each of p."""
    for i in range(len(rows)):
        size, source = 0.0, rows[i, 0]
        for j in range(len(values)):
            size, source = size + abs(rows[i, 1 + j] * values[j]), source - rows[i, 1 + j] * values[j]
        sums[i, 0] += (size + abs(source)) ** 2
        for k in range(1, sums.shape[1]):
            sums[i, k] += rows[i, len(values) + k] ** 2


@arithmetic
def march(
    start: Tape, equations: Tape, readings: Tape, inputs: Array, n: int, times: Array, tolerance: float,
    most: int, out: Array, sums: Array,
) -> int:  # fmt: skip
    """From `times[0]` through the others, in at most so many steps. Returns how many of the times it reached.

    `inputs` are the first registers. `out` gets (times, readings, 1 + p): each value and its sensitivities.
    `sums` gets those of `_weigh` for the conditions, the equations and the readings.
    """
    count, first = out.shape[2] - 1, len(inputs) - out.shape[2] + 1 - 2 * n
    for k in range(len(inputs)):
        start.registers[k] = equations.registers[k] = readings.registers[k] = inputs[k]
    given, rows = np.zeros((n, 1 + 2 * n + count)), np.zeros((n, 1 + 2 * n + count))
    read, work, none = (
        np.zeros((out.shape[1], 1 + 2 * n + count)),
        np.zeros((n, n + 1 + count)),
        np.zeros((n, 0)),
    )
    y, base, sizes, peaks = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    slopes, chain = np.zeros((n, count)), np.zeros((n, count))
    rates, rate_slopes, registers = np.zeros((5, n)), np.zeros((5, n, count)), equations.registers
    for _ in range(_NEWTON):
        _evaluate(start, given)
        _newton(given, 1.0, 0.0, work, chain)
        for i in range(n):
            start.registers[first + i] += work[i, n]
    for i in range(n):
        y[i], peaks[i] = start.registers[first + i], abs(start.registers[first + i])
        if not abs(work[i, n]) <= 1e-9 * peaks[i] + 1e-300:
            return 0
        for k in range(count):
            slopes[i, k] = work[i, n + 1 + k]
    _weigh(given, start.registers[first : first + 2 * n], sums[:n])

    now, length = times[0], 1e-3 * (times[min(1, len(times) - 1)] - times[0])
    for reached in range(len(times)):
        while now < times[reached]:
            most -= 1
            if most < 0 or not now + length > now:
                return reached
            last = now + 1.05 * length >= times[reached]
            step, error, top = times[reached] - now if last else length, 0.0, 0.0
            for stage in range(5):
                registers[0] = now + _NODES[stage] * step
                for i in range(n):
                    base[i], rates[stage, i] = y[i], rates[stage - 1, i]
                    for j in range(stage):
                        base[i] += step * _STAGES[stage, j] * rates[j, i]
                    for k in range(count):
                        total = slopes[i, k]
                        for j in range(stage):
                            total += step * _STAGES[stage, j] * rate_slopes[j, i, k]
                        chain[i, k] = total
                for turn in range(_NEWTON):
                    for i in range(n):
                        registers[first + i] = base[i] + step / 4 * rates[stage, i]
                        registers[first + n + i] = rates[stage, i]
                    _evaluate(equations, rows)
                    # The first guess is too far off for its Jacobian to give the sensitivities.
                    _newton(rows, step / 4, 1.0, work, chain if turn else none)
                    error, top = 0.0, 0.0
                    for i in range(n):
                        rates[stage, i] += work[i, n]
                        sizes[i] = max(abs(y[i]), abs(base[i] + step / 4 * rates[stage, i]))
                        top = max(top, sizes[i], peaks[i])
                    for i in range(n):
                        sizes[i] = tolerance * (sizes[i] + _OWN * peaks[i] + _ANY * top) + 1e-300
                        error += (step / 4 * work[i, n] / sizes[i]) ** 2
                    if turn and not error > _SETTLED**2:
                        break
                if not error <= _SETTLED**2:
                    error = np.inf
                    break
                for i in range(n):
                    for k in range(count):
                        rate_slopes[stage, i, k] = work[i, n + 1 + k]
            if error < np.inf:  # Shampine's filter keeps stiff components from swelling the estimate
                for i in range(n):
                    rows[i, 0] = 0.0
                    for j in range(n):
                        for stage in range(5 if rows[i, 1 + n + j] else 0):
                            rows[i, 0] += rows[i, 1 + n + j] * step * _ERROR[stage] * rates[stage, j]
                _newton(rows, step / 4, 1.0, work, none)
                error = 0.0
                for i in range(n):
                    error += (work[i, n] / sizes[i]) ** 2 / n
                    rows[i, 0] = 0.0
            factor = min(5.0, max(0.2, 0.85 * error**-0.125)) if error < np.inf else 0.2
            length = max(step * factor, length if last and factor > 1 else 0.0)
            if not error <= 1:
                for i in range(n):
                    rates[4, i] = 0.0
                continue
            now = times[reached] if last else now + step
            for i in range(n):
                y[i] = base[i] + step / 4 * rates[4, i]
                peaks[i] = max(peaks[i], abs(y[i]))
                for k in range(count):
                    slopes[i, k] = chain[i, k] + step / 4 * rate_slopes[4, i, k]
            _weigh(rows, registers[first : first + 2 * n], sums[n : 2 * n])
        readings.registers[0] = now
        for i in range(n):
            readings.registers[first + i] = y[i]
        _evaluate(readings, read)
        _weigh(read, readings.registers[first : first + 2 * n], sums[2 * n :])
        for series in range(len(read)):
            out[reached, series, 0] = read[series, 0]
            for k in range(count):
                total = read[series, 1 + 2 * n + k]
                for i in range(n):
                    total += read[series, 1 + i] * slopes[i, k]
                out[reached, series, 1 + k] = total
    return len(times)
