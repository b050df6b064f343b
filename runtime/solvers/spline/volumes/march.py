"""Steps in time by the backward difference formula of second order, applied to the storage to conserve it.

A row of the field has the nodes, then any vessels.
"""

from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic, subroutine
from pdekern.runtime.solvers.spline.volumes.balance import (
    STORED,
    amplitudes_at,
    assemble,
    cell_of,
    eliminate,
    law_at,
    move,
    substitute,
)
from pdekern.runtime.solvers.spline.volumes.walls import bracket, close, filling, follow, mix

DONE, BEYOND, FULL, LOST = range(4)  # how a march ends: BEYOND is past the table of the laws

_ITERATIONS = 25  # of Newton's method. A front advances by about a node in each
_SETTLED = 0.1  # of the tolerance: what the last of them may leave. Its change may be this of the root of it
_GROWTH = 2.0  # of one step over the last, at most: the formula is stable up to 2.4
_FIRST = 1e-4  # of the time to the first stop: the first step, which nothing checks
_SHORTEST = 1e-13  # of the range of time
_FORCED = 1e-10  # a step as short is taken whatever its local error
_LEAST = 1e-6  # of a stored amount: a smaller change in it is not followed
_int: Any = np.int64  # Numba would compile a routine again for each literal that it is given


@arithmetic
def march(
    scheme: tuple, stops: Array, tolerance: float, checked: bool, extremes: Array, times: Array, field: Array
) -> tuple[int, int]:
    """From the first of `times` and `field`, which it fills, by steps that end at each of `stops`.

    Unless `checked`, steps are cut only where Newton's method fails. `extremes` are those of the nodes so
    far. Returns how it ended, and how many times it has filled.
    """
    width, count, knots, clock = field.shape[1], scheme[2].shape[1] + 1, scheme[0], scheme[5]
    amplitude, rows, cells, past, mixing = _room(scheme)
    stored, units, change = np.zeros((3, width)), np.zeros(width), np.empty(width)
    amplitudes_at(scheme, _int(0), times[0], amplitude)
    assemble(scheme, amplitude, 0.0, past, field[0], cells, rows)
    for node in range(width):
        stored[0, node] = rows[4, node] if node < count else field[0, node]
    span, step, stop, interval = stops[-1] - times[0], _int(1), 0, _int(0)
    length = _FIRST * (stops[0] - times[0]) if checked else np.inf
    _units(scheme, extremes, units)
    while stop < len(stops):
        if step == len(times):
            return FULL, step
        now, new = times[step - 1], field[step]
        while clock[interval + 1] <= now:
            interval += 1
        parts = np.ceil((stops[stop] - now) / length - 1e-6)
        times[step] = stops[stop] if parts <= 1 else now + (stops[stop] - now) / parts
        taken = times[step] - now
        if length < _SHORTEST * span or not taken > 0.0:
            return LOST, step
        pace, last, earlier = _formula(scheme, times, step, interval)
        amplitudes_at(scheme, interval, times[step], amplitude)
        mix(scheme, amplitude, pace, mixing)
        newest, older, oldest = stored[(step - 1) % 3], stored[(step + 1) % 3], stored[step % 3]
        ahead = taken / (now - times[step - 2]) if earlier and step > 2 else 0.0
        for node in range(width):
            past[node] = last * newest[node] + earlier * older[node]
            new[node] = field[step - 1, node]
            change[node] = ahead * (new[node] - field[max(step - 2, 0), node])
        whole, error, factor = extremes[1] - extremes[0], 0.0, _GROWTH
        converged = _newton(
            scheme, (amplitude, rows, cells, past, mixing), pace, units, whole, tolerance, change, new
        )
        for own in range(count, width if converged else 0):
            moved = abs(new[own] - field[0, own]) + _LEAST * abs(new[own])
            units[own] = 1.0 / max(moved, 1.0 / units[own] if units[own] else 1e-300)
        if converged and checked and step > 2:
            error = _local_error(times, step, pace, earlier, rows[4], stored, units, mixing) / tolerance
            factor = min(max(0.85 / (error + 1e-300) ** (1 / 3 if earlier else 1 / 2), 0.1), _GROWTH)
        if not converged or (error > 1.5 and taken > _FORCED * span):
            length = taken * (factor if converged else 0.25)
            for node in range(count):
                cells[node] = cell_of(knots, field[step - 1, node], cells[node])
            continue
        low, high = extremes[0], extremes[1]
        for node in range(count):
            low, high = min(low, new[node]), max(high, new[node])
        for node in range(width):
            oldest[node] = rows[4, node]
        if low < extremes[0] or high > extremes[1]:
            extremes[0], extremes[1] = low, high
            if low < knots[0] or high > knots[-1]:
                return BEYOND, step
            _units(scheme, extremes, units)
        length = taken * max(factor, 0.5) if checked or parts > 1 else np.inf
        step, stop = step + 1, stop + (parts <= 1)
    return DONE, step


@subroutine
def _room(scheme: tuple) -> tuple[Array, Array, Array, Array, Array]:
    """For the amplitudes, the rows, the nodes' cells, the past's share of each rate, and `mix`."""
    count, conditions = scheme[2].shape[1] + 1, len(scheme[8])
    width, mixing = count + conditions - 2, np.zeros((conditions, 2 * conditions - 1))
    return np.zeros(len(scheme[3])), np.zeros((6, width)), np.zeros(count, np.int64), np.zeros(width), mixing


@subroutine
def _newton(
    scheme: tuple,
    room: tuple,
    pace: float,
    units: Array,
    whole: float,
    tolerance: float,
    change: Array,
    field: Array,
) -> bool:
    """Solves a step in place, from a first `change`. The rows then hold the storage. False if it fails."""
    amplitude, rows, cells, past, mixing = room
    count, missed = len(cells), np.empty(len(cells))
    move(scheme, amplitude, pace, change, field, cells, missed)
    for side in range(2):
        if not mixing[side, -1]:
            node = side * (count - 1)
            field[node] = bracket(scheme, amplitude, mixing, past, side, field[node], cells[node])
    for _ in range(_ITERATIONS):
        assemble(scheme, amplitude, pace, past, field, cells, rows)
        close(scheme, amplitude, mixing, past, field, cells, rows)
        eliminate(rows, count)
        for node in range(len(field)):
            change[node] = -rows[3, node]
        substitute(rows, change, count)
        follow(scheme, rows, change)
        if not np.isfinite(change[0] + change[-1]):
            return False
        move(scheme, amplitude, pace, change, field, cells, missed)
        size, error, unit = 0.0, 0.0, 1.0 / whole
        for node in range(count):
            # The storage that the linear step balances is the one carried on, so none is lost.
            rows[4, node] += rows[5, node] * change[node]
            size = max(size, abs(change[node]) * max(unit, abs(rows[5, node]) * units[node]))
            error = max(error, missed[node] * units[node])
        for own in range(count, len(field)):
            field[own] = rows[4, own] = field[own] + change[own]
        if size < _SETTLED * np.sqrt(tolerance) and error < _SETTLED * tolerance * pace:
            return True
    return False


@subroutine
def _formula(scheme: tuple, times: Array, step: int, interval: int) -> tuple[float, float, float]:
    """The weights of a step's end, its start and the time before, in the rate. A jump restarts it."""
    length = times[step] - times[step - 1]
    if step == 1 or (scheme[7][interval] and times[step - 1] == scheme[5][interval]):
        return 1.0 / length, -1.0 / length, 0.0
    ratio = length / (times[step - 1] - times[step - 2])
    now, earlier = (1.0 + 2.0 * ratio) / (1.0 + ratio) / length, ratio * ratio / (1.0 + ratio) / length
    return now, -now - earlier, earlier


@subroutine
def _local_error(
    times: Array,
    step: int,
    pace: float,
    earlier: float,
    new: Array,
    stored: Array,
    units: Array,
    mixing: Array,
) -> float:
    """From how far the storage is from the parabola through its last values, or from the line.

    It is the RMS over the nodes whose values are not given, with each vessel counting as much as them all.
    """
    a, b, c = times[step] - times[step - 1], times[step] - times[step - 2], times[step] - times[step - 3]
    first, second, share, squares = b / (b - a), a / (a - b), 0.5, 0.0
    if earlier:
        first, second, share = first * c / (c - a), second * c / (c - b), 1.0 / (c * pace)
    newest, older, oldest = stored[(step - 1) % 3], stored[(step + 1) % 3], stored[step % 3]
    count = len(new) + 2 - len(mixing)
    for node in range(int(not mixing[0, -1]), len(new)):
        gap = (
            new[node]
            - oldest[node]
            - first * (newest[node] - oldest[node])
            - second * (older[node] - oldest[node])
        )
        if node != count - 1 or mixing[1, -1]:
            squares += (gap * units[node]) ** 2 * (1 if node < count else count)
    return share * np.sqrt(squares / count)


@subroutine
def _units(scheme: tuple, extremes: Array, out: Array) -> None:
    """For each node, one over how much its storage changes between the extremes."""
    knots, table, laws, pieces, weights = scheme[:5]
    low = cell_of(knots, extremes[0], len(knots) // 2)
    high, count = cell_of(knots, extremes[1], low), laws.shape[1] + 1
    for node in range(count):
        out[node] = 0.0
    for piece in range(len(pieces)):
        law, change = -1, 0.0
        for e in range(pieces[piece, 1], pieces[piece, 2] if pieces[piece, 0] == STORED else 0):
            if laws[piece, e] != law:
                law = laws[piece, e]
                most = law_at(knots, table, law, high, extremes[1])[0]
                change = abs(most - law_at(knots, table, law, low, extremes[0])[0]) + _LEAST * abs(most)
            for end in range(2):
                out[e + end] += abs(weights[piece, end, e]) * change
    for node in range(count):
        out[node] = 1.0 / out[node] if out[node] else 0.0


@arithmetic
def sweep(scheme: tuple, times: Array, field: Array, out: Array, solving: bool) -> None:
    """Along a given field. Fills the first of (columns, times, width) `out` with the residuals or, if
    `solving`, takes each column for right sides of the linearised steps, and solves them in place.
    """
    amplitude, rows, cells, past, mixing = _room(scheme)
    width, count, clock, interval = len(past), len(cells), scheme[5], _int(0)
    kept = np.zeros((2, width))  # the storage at the last two times or, if solving, its slope
    for step in range(len(times)):
        while step and clock[interval + 1] <= times[step - 1]:
            interval += 1
        pace, last, earlier = _formula(scheme, times, step, interval) if step else (1.0, 0.0, 0.0)
        newest, older = kept[(step + 1) % 2], kept[step % 2]
        for node in range(width):
            past[node] = last * newest[node] + earlier * older[node]
        amplitudes_at(scheme, interval, times[step], amplitude)
        mix(scheme, amplitude, pace, mixing)
        assemble(scheme, amplitude, pace, past, field[step], cells, rows)
        close(scheme, amplitude, mixing, past, field[step], cells, rows)
        if solving and step:
            eliminate(rows, count)
        for column in range(len(out) if solving and step else 0):
            right, one, two = out[column, step], out[column, step - 1], out[column, max(step - 2, 0)]
            for node in range(width):
                past[node] = last * newest[node] * one[node] + earlier * older[node] * two[node]
            for node in range(1, count - 1):
                right[node] -= past[node]
            for row in range(len(mixing)):
                wall = scheme[8][row] * (count - 1)
                inherited = mixing[row, -1] * past[wall] + filling(scheme, amplitude, mixing, row, past)
                right[wall if row < 2 else count + row - 2] -= inherited
            substitute(rows, right, count)
            follow(scheme, rows, right)
        for node in range(width):
            older[node] = rows[5 if solving else 4, node]
            if not solving:
                out[0, step, node] = rows[3, node]
