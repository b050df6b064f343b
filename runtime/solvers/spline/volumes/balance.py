"""The balance of each node's volume, and one step of Newton's method on it, in machine code.

The field lives on the nodes, and each element gives half of itself to each end.
"""

from typing import NamedTuple

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import index, subroutine

# The roles of pieces. The last four are a condition's: a law, and a multiple of the flux, a vessel or its
# rate.
STORED, FLUX, MADE, VALUE, THROUGH, LEVEL, RATE = range(7)
_MISLED = 0.25  # of the change that the slopes predict at a node: a larger error in it alters the step there


class Scheme(NamedTuple):
    """A sum of pieces. Each has a law in each element, weights at its ends, and an amplitude in time."""

    knots: Array
    table: Array  # (laws, knots + 1, 3): a value, a slope and half a curvature, at the knot below
    laws: Array  # (pieces, elements)
    pieces: Array  # (pieces, 5): a role; its range of elements; a condition's row, and its side or its vessel
    weights: Array  # (pieces, 2, elements)
    clock: Array  # the ends of the intervals of time
    amplitudes: Array  # (intervals, pieces, powers) of the place in the interval
    jumps: Array  # for each interval, whether anything jumps at its start
    sides: Array  # of the two walls, and of each vessel


@subroutine
def amplitudes_at(scheme: tuple, interval: int, time: float, out: Array) -> None:
    clock, amplitudes = scheme[5], scheme[6]
    place = (time - clock[interval]) / (clock[interval + 1] - clock[interval])
    for piece in range(len(out)):
        out[piece] = 0.0
        for power in range(amplitudes.shape[2] - 1, -1, -1):
            out[piece] = out[piece] * place + amplitudes[interval, piece, power]


@subroutine
def cell_of(knots: Array, value: float, cell: int) -> int:
    """How many knots lie at or below the value. It is often near `cell`."""
    low, high, stride = cell, cell, 1
    while low > 0 and value < knots[index(low - 1)]:
        low, high, stride = max(low - stride, 0), low - 1, 2 * stride
    while high < len(knots) and value >= knots[index(high)]:
        low, high, stride = high + 1, min(high + stride, len(knots)), 2 * stride
    while low < high:
        middle = (low + high) >> 1
        if value >= knots[index(middle)]:
            low = middle + 1
        else:
            high = middle
    return low


@subroutine
def law_at(knots: Array, table: Array, law: int, cell: int, value: float) -> tuple[float, float]:
    """With its slope."""
    gap, slope = value - knots[index(max(cell - 1, 0))], table[index(law), index(cell), 1]
    bend = gap * table[index(law), index(cell), 2]
    return table[index(law), index(cell), 0] + gap * (slope + bend), slope + 2.0 * bend


@subroutine
def assemble(
    scheme: tuple, amplitude: Array, pace: float, past: Array, field: Array, cells: Array, rows: Array
) -> None:
    """Fills the (6, nodes) rows: the three diagonals, the residual, the storage and its slope.

    The rate of storage is `pace` times the present, plus `past`. `cells` is brought up to date.
    """
    knots, table, laws, pieces, weights = scheme[:5]
    for node in range(len(cells)):
        cell = cells[node]
        if not (0 < cell < len(knots) and knots[index(cell - 1)] <= field[node] < knots[index(cell)]):
            cells[node] = cell_of(knots, field[node], cell)
        for row in range(6):
            rows[row, node] = 0.0
    for piece in range(len(pieces)):
        role, law, after, rising = pieces[piece, 0], -1, 0.0, 0.0
        for element in range(pieces[piece, 1], pieces[piece, 2] if role < VALUE else 0):
            e, f, before, slope = index(element), index(element + 1), after, rising
            if laws[piece, e] != law:
                law = laws[piece, e]
                before, slope = law_at(knots, table, law, cells[e], field[e])
            after, rising = law_at(knots, table, law, cells[f], field[f])
            left, right = amplitude[piece] * weights[piece, 0, e], amplitude[piece] * weights[piece, 1, e]
            if role == FLUX:
                flux, by_left, by_right = left * before + right * after, left * slope, right * rising
                rows[3, e], rows[1, e], rows[2, e] = (
                    rows[3, e] + flux,
                    rows[1, e] + by_left,
                    rows[2, e] + by_right,
                )
                rows[3, f], rows[0, f], rows[1, f] = (
                    rows[3, f] - flux,
                    rows[0, f] - by_left,
                    rows[1, f] - by_right,
                )
            else:
                value, rate = (index(4), index(5)) if role == STORED else (index(3), index(1))
                rows[value, e], rows[rate, e] = rows[value, e] + left * before, rows[rate, e] + left * slope
                rows[value, f], rows[rate, f] = rows[value, f] + right * after, rows[rate, f] + right * rising
    for node in range(len(cells)):
        rows[3, node] += pace * rows[4, node] + past[node]
        rows[1, node] += pace * rows[5, node]


@subroutine
def eliminate(rows: Array, count: int) -> None:
    """The tridiagonal factors, in place. A saturated column between two given fluxes is kept from being
    singular.
    """
    inverse = 0.0
    for node in range(count):
        rows[0, node] *= inverse
        pivot = rows[1, node] * (1.0 + 1e-13) - rows[0, node] * rows[2, index(max(node - 1, 0))]
        rows[1, node] = inverse = 1.0 / pivot if pivot or rows[3, node] else 0.0


@subroutine
def substitute(rows: Array, right: Array, count: int) -> None:
    last = 0.0
    for node in range(count):
        right[node] = last = right[node] - rows[0, node] * last
    for back in range(count):
        node = index(count - 1 - back)
        right[node] = last = right[node] * rows[1, node] - rows[2, node] * rows[1, node] * last


@subroutine
def move(
    scheme: tuple, amplitude: Array, pace: float, change: Array, field: Array, cells: Array, missed: Array
) -> None:
    """Each node goes no further than makes its terms change by what their slopes predict for `change`.

    So the unknown is in effect the storage where that is steep, and the field where the storage is level.
    `missed` gets the error of that prediction at each node.
    """
    knots, table, laws, pieces, weights = scheme[:5]
    own, terms, reach = (
        np.empty(2 * len(pieces), np.int64),
        np.empty((2 * len(pieces), 2)),
        knots[-1] - knots[0],
    )
    for node in range(len(cells)):
        value, cell, missed[node] = field[node], cells[node], 0.0
        field[node] = target = min(max(value + change[node], knots[0] - reach), knots[-1] + reach)
        if target == value:  # it may have been stopped far beyond the table, which will then be widened
            change[node] = 0.0
            continue
        if 0 < cell < len(knots) and knots[index(cell - 1)] <= target < knots[index(cell)]:
            continue
        cells[node] = reached = cell_of(knots, target, cell)
        count, wanted, actual = 0, 0.0, 0.0
        for piece in range(len(pieces)):
            factor = amplitude[piece] * (pace if pieces[piece, 0] == STORED else 1.0)
            for e in range(max(node - 1, pieces[piece, 1]), min(node + 1, pieces[piece, 2])):
                if not count or own[count - 1] != laws[piece, e]:
                    own[count], terms[count, 0], count = laws[piece, e], 0.0, count + 1
                terms[count - 1, 0] += abs(factor * weights[piece, node - e, e])
        for k in range(count):
            terms[k, 1], slope = law_at(knots, table, own[k], cell, value)
            wanted += terms[k, 0] * abs(slope * (target - value))
            actual += terms[k, 0] * abs(law_at(knots, table, own[k], reached, target)[0] - terms[k, 1])
        missed[node] = abs(actual - wanted)
        if not actual > (1.0 + _MISLED) * wanted > 0.0:
            continue
        # Bisection among the knots on the way, then a straight line between the last two.
        near, far = (cell - 1, reached) if target > value else (cell, reached - 1)
        inner, outer, short, long = value, target, 0.0, actual
        while abs(far - near) > 1:
            middle, effect = (near + far) >> 1, 0.0
            for k in range(count):
                effect += terms[k, 0] * abs(table[own[k], middle + 1, 0] - terms[k, 1])
            if effect < wanted:
                near, inner, short = middle, knots[middle], effect
            else:
                far, outer, long = middle, knots[middle], effect
        field[node] = inner + (outer - inner) * (wanted - short) / (long - short)
        cells[node] = cell_of(knots, field[node], near + 1)
