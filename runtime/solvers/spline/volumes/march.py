"""Steps in time by the backward difference formula of second order, applied to the storage to conserve it."""

from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic
from pdekern.runtime.solvers.spline.volumes.balance import (
    STORED,
    amplitudes_at,
    assemble,
    bracket,
    cell_of,
    eliminate,
    law_at,
    move,
    substitute,
)

DONE, BEYOND, FULL, LOST = range(4)  # how a march ends: BEYOND is past the table of the laws

_ITERATIONS = 25  # of Newton's method. A front advances by about a node in each
_SETTLED = 0.1  # of the tolerance: what the last of them may leave. Its change may be this of the root of it
_GROWTH = 2.0  # of one step over the last, at most: the formula is stable up to 2.4
_FIRST = 1e-4  # of the time to the first stop: the first step, which nothing checks
_SHORTEST = 1e-13  # of the range of time
_FORCED = 1e-10  # a step as short is taken whatever its local error
_int: Any = np.int64  # Numba would compile a routine again for each literal that it is given


@arithmetic
def march(
    scheme: tuple, stops: Array, tolerance: float, checked: bool, extremes: Array, times: Array, field: Array
) -> tuple[int, int]:
    """From the first of `times` and `field`, which it fills, by steps that end at each of `stops`.

    Unless `checked`, steps are cut only where Newton's method fails. `extremes` are those of the field so
    far. Returns how it ended, and how many times it has filled.
    """
    count, knots, clock, flags = field.shape[1], scheme[0], scheme[5], scheme[7]
    amplitude, rows, cells = np.empty(len(scheme[3])), np.empty((6, count)), np.zeros(count, np.int64)
    stored, units, past = np.zeros((3, count)), np.empty(count), np.zeros(count)
    amplitudes_at(scheme, _int(0), times[0], amplitude)
    assemble(scheme, amplitude, flags[0], 0.0, past, field[0], cells, rows)
    for node in range(count):
        stored[0, node] = rows[4, node]
    span, step, stop, interval = stops[-1] - times[0], _int(1), 0, _int(0)
    length, change = _FIRST * (stops[0] - times[0]) if checked else np.inf, np.empty(count)
    _units(scheme, extremes, units)
    while stop < len(stops):
        if step == len(times):
            return FULL, step
        now, new = times[step - 1], field[step]
        while clock[interval + 1] <= now:
            interval += 1
        parts = np.ceil((stops[stop] - now) / length - 1e-6)
        times[step] = stops[stop] if parts <= 1 else now + (stops[stop] - now) / parts
        taken, held = times[step] - now, flags[interval]
        if length < _SHORTEST * span or not taken > 0.0:
            return LOST, step
        pace, last, earlier = _formula(scheme, times, step, interval)
        amplitudes_at(scheme, interval, times[step], amplitude)
        newest, older, oldest = stored[(step - 1) % 3], stored[(step + 1) % 3], stored[step % 3]
        ahead = taken / (now - times[step - 2]) if earlier and step > 2 else 0.0
        for node in range(count):
            past[node] = last * newest[node] + earlier * older[node]
            new[node] = field[step - 1, node]
            change[node] = ahead * (new[node] - field[max(step - 2, 0), node])
        whole = extremes[1] - extremes[0]
        converged = _newton(
            scheme, amplitude, held, pace, past, units, whole, tolerance, change, new, cells, rows
        )
        error, factor = 0.0, _GROWTH
        if converged and checked and step > 2:
            error = _local_error(times, step, pace, earlier, rows[4], stored, units, held) / tolerance
            factor = min(max(0.85 / (error + 1e-300) ** (1 / 3 if earlier else 1 / 2), 0.1), _GROWTH)
        if not converged or (error > 1.5 and taken > _FORCED * span):
            length = taken * (factor if converged else 0.25)
            for node in range(count):
                cells[node] = cell_of(knots, field[step - 1, node], cells[node])
            continue
        low, high = extremes[0], extremes[1]
        for node in range(count):
            low, high, oldest[node] = min(low, new[node]), max(high, new[node]), rows[4, node]
        if low < extremes[0] or high > extremes[1]:
            extremes[0], extremes[1] = low, high
            if low < knots[0] or high > knots[-1]:
                return BEYOND, step
            _units(scheme, extremes, units)
        length = taken * max(factor, 0.5) if checked or parts > 1 else np.inf
        step, stop = step + 1, stop + (parts <= 1)
    return DONE, step


@arithmetic
def _newton(
    scheme: tuple,
    amplitude: Array,
    held: Array,
    pace: float,
    past: Array,
    units: Array,
    whole: float,
    tolerance: float,
    change: Array,
    field: Array,
    cells: Array,
    rows: Array,
) -> bool:
    """Solves a step in place, from a first `change`. `rows` then holds the storage. False if it fails."""
    missed = np.empty(len(field))
    move(scheme, amplitude, pace, change, field, cells, missed)
    for side in range(2):
        if held[side]:
            field[-side] = bracket(scheme, amplitude, side, field[-side], cells[-side])
    for _ in range(_ITERATIONS):
        assemble(scheme, amplitude, held, pace, past, field, cells, rows)
        eliminate(rows)
        for node in range(len(field)):
            change[node] = -rows[3, node]
        substitute(rows, change)
        if not np.isfinite(change[0]):
            return False
        move(scheme, amplitude, pace, change, field, cells, missed)
        size, error, unit = 0.0, 0.0, 1.0 / whole
        for node in range(len(field)):
            # The storage that the linear step balances is the one carried on, so none is lost.
            rows[4, node] += rows[5, node] * change[node]
            size = max(size, abs(change[node]) * max(unit, abs(rows[5, node]) * units[node]))
            error = max(error, missed[node] * units[node])
        if size < _SETTLED * np.sqrt(tolerance) and error < _SETTLED * tolerance * pace:
            return True
    return False


@arithmetic
def _formula(scheme: tuple, times: Array, step: int, interval: int) -> tuple[float, float, float]:
    """The weights of a step's end, its start and the time before, in the rate. A jump restarts it."""
    length = times[step] - times[step - 1]
    if step == 1 or (scheme[7][interval, 2] and times[step - 1] == scheme[5][interval]):
        return 1.0 / length, -1.0 / length, 0.0
    ratio = length / (times[step - 1] - times[step - 2])
    now, earlier = (1.0 + 2.0 * ratio) / (1.0 + ratio) / length, ratio * ratio / (1.0 + ratio) / length
    return now, -now - earlier, earlier


@arithmetic
def _local_error(
    times: Array, step: int, pace: float, earlier: float, new: Array, stored: Array, units: Array, held: Array
) -> float:
    """The RMS, from how far the storage is from the parabola through its last values, or from the line."""
    a, b, c = times[step] - times[step - 1], times[step] - times[step - 2], times[step] - times[step - 3]
    first, second, share, squares = b / (b - a), a / (a - b), 0.5, 0.0
    if earlier:
        first, second, share = first * c / (c - a), second * c / (c - b), 1.0 / (c * pace)
    newest, older, oldest = stored[(step - 1) % 3], stored[(step + 1) % 3], stored[step % 3]
    for node in range(int(held[0]), len(new) - int(held[1])):
        expected = (
            oldest[node] + first * (newest[node] - oldest[node]) + second * (older[node] - oldest[node])
        )
        squares += ((new[node] - expected) * units[node]) ** 2
    return share * np.sqrt(squares / len(new))


@arithmetic
def _units(scheme: tuple, extremes: Array, out: Array) -> None:
    """For each node, one over how much its storage changes between the extremes."""
    knots, table, laws, pieces, weights = scheme[:5]
    low = cell_of(knots, extremes[0], len(knots) // 2)
    high = cell_of(knots, extremes[1], low)
    for node in range(len(out)):
        out[node] = 0.0
    for piece in range(len(pieces)):
        law, change = -1, 0.0
        for e in range(pieces[piece, 1], pieces[piece, 2] if pieces[piece, 0] == STORED else 0):
            if laws[piece, e] != law:
                law = laws[piece, e]
                least, most = (
                    law_at(knots, table, law, low, extremes[0]),
                    law_at(knots, table, law, high, extremes[1]),
                )
                change = abs(most[0] - least[0]) + 1e-6 * abs(most[0])
            for end in range(2):
                out[e + end] += abs(weights[piece, end, e]) * change
    for node in range(len(out)):
        out[node] = 1.0 / out[node] if out[node] else 0.0


@arithmetic
def sweep(scheme: tuple, times: Array, field: Array, out: Array, solving: bool) -> None:
    """Along a given field. Fills the first of (columns, times, nodes) `out` with the residuals or, if
    `solving`, takes each column for right sides of the linearised steps, and solves them in place.
    """
    count, clock, flags = field.shape[1], scheme[5], scheme[7]
    amplitude, rows, cells = np.empty(len(scheme[3])), np.empty((6, count)), np.zeros(count, np.int64)
    kept, past, interval = np.zeros((2, count)), np.zeros(count), _int(0)
    for step in range(len(times)):
        while step and clock[interval + 1] <= times[step - 1]:
            interval += 1
        pace, last, earlier = _formula(scheme, times, step, interval) if step else (0.0, 0.0, 0.0)
        newest, older, held = kept[(step + 1) % 2], kept[step % 2], flags[interval]
        for node in range(0 if solving else count):
            past[node] = last * newest[node] + earlier * older[node]
        amplitudes_at(scheme, interval, times[step], amplitude)
        assemble(scheme, amplitude, held, pace, past, field[step], cells, rows)
        if solving and step:
            eliminate(rows)
            for column in range(len(out)):
                right, one, two = out[column, step], out[column, step - 1], out[column, max(step - 2, 0)]
                for node in range(int(held[0]), count - int(held[1])):
                    right[node] -= last * newest[node] * one[node] + earlier * older[node] * two[node]
                substitute(rows, right)
        for node in range(count):
            older[node] = rows[5 if solving else 4, node]
            if not solving:
                out[0, step, node] = rows[3, node]
