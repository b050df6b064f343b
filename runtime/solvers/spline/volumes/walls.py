"""The rows of the two walls and of any vessels, in machine code.

Each condition is a sum of laws of the field at a wall, and of multiples of the flux there, of the vessels and
of their rates. The flux is what the wall's half volume lacks to balance, so nothing is lost between it and a
vessel. The vessels are eliminated in each step, which leaves one row for each wall.
"""

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import subroutine
from pdekern.runtime.solvers.spline.volumes.balance import LEVEL, RATE, THROUGH, VALUE, law_at


@subroutine
def mix(scheme: tuple, amplitude: Array, pace: float, mixing: Array) -> None:
    """Sums of the conditions of which the first two hold no vessel, and each other holds its own, once.

    `mixing` gets a row for each: the weights of the conditions, those of the vessels, and that of the flux.
    """
    pieces, count = scheme[3], len(mixing)
    for row in range(count):
        for column in range(mixing.shape[1]):
            mixing[row, column] = row == column
    for piece in range(len(pieces)):
        role, row, vessel = pieces[piece, 0], pieces[piece, 3], count + pieces[piece, 4]
        if role == THROUGH:
            mixing[row, -1] += amplitude[piece] * (1 - 2 * pieces[piece, 4])
        elif role in (LEVEL, RATE):
            mixing[row, vessel] += amplitude[piece] * (pace if role == RATE else 1.0)
    for own in range(2, count):
        vessel, best = count + own - 2, own
        for row in range(count):
            if (row < 2 or row > own) and abs(mixing[row, vessel]) > abs(mixing[best, vessel]):
                best = row
        pivot = mixing[best, vessel]
        for column in range(mixing.shape[1]):
            mixing[best, column], mixing[own, column] = mixing[own, column], mixing[best, column] / pivot
        for row in range(count):
            factor = mixing[row, vessel] * (row != own)
            for column in range(mixing.shape[1]):
                mixing[row, column] -= factor * mixing[own, column]


@subroutine
def filling(scheme: tuple, amplitude: Array, mixing: Array, row: int, past: Array) -> float:
    """What the vessels' earlier levels add to one of those sums."""
    pieces, total = scheme[3], 0.0
    for piece in range(len(pieces)):
        if pieces[piece, 0] == RATE:
            vessel = scheme[2].shape[1] + 1 + pieces[piece, 4]
            total += mixing[row, pieces[piece, 3]] * amplitude[piece] * past[vessel]
    return total


@subroutine
def _values(
    scheme: tuple, amplitude: Array, mixing: Array, row: int, cell: int, value: float
) -> tuple[float, float]:
    """What the laws add to one of those sums, with its slope."""
    knots, table, laws, pieces = scheme[:4]
    wall, total, rate = scheme[8][row] * (laws.shape[1] - 1), 0.0, 0.0
    for piece in range(len(pieces)):
        if pieces[piece, 0] == VALUE:
            weight = mixing[row, pieces[piece, 3]] * amplitude[piece]
            level, slope = law_at(knots, table, laws[piece, wall], cell, value)
            total, rate = total + weight * level, rate + weight * slope
    return total, rate


@subroutine
def close(
    scheme: tuple, amplitude: Array, mixing: Array, past: Array, field: Array, cells: Array, rows: Array
) -> None:
    """Puts those sums in the rows that `assemble` has filled. A vessel's has its slopes by the wall's node in
    the place of the diagonal, and by the next node beside that.
    """
    last = scheme[2].shape[1]
    for row in range(len(mixing) - 1, -1, -1):
        side, share = scheme[8][row], mixing[row, -1]
        node, beside = side * last, 2 - 2 * side
        value, slope = _values(scheme, amplitude, mixing, row, cells[node], field[node])
        own = node if row < 2 else last + row - 1
        rows[3, own] = share * rows[3, node] + value + filling(scheme, amplitude, mixing, row, past)
        rows[1, own], rows[beside, own] = share * rows[1, node] + slope, share * rows[beside, node]
        if row >= 2:
            rows[3, own] += field[own]
            rows[4, own], rows[5, own] = field[own], 1.0


@subroutine
def follow(scheme: tuple, rows: Array, change: Array) -> None:
    """From the vessels' right sides to their changes, once those of the nodes are known."""
    last = scheme[2].shape[1]
    for own in range(last + 1, len(change)):
        side = scheme[8][own - last + 1]
        change[own] -= (
            rows[1, own] * change[side * last] + rows[2 - 2 * side, own] * change[1 + side * (last - 2)]
        )


@subroutine
def bracket(
    scheme: tuple, amplitude: Array, mixing: Array, past: Array, side: int, value: float, cell: int
) -> float:
    """A knot next to where a condition with no flux is met. On a level stretch Newton's method is lost."""
    knots, rest = scheme[0], filling(scheme, amplitude, mixing, side, past)
    sign = np.sign(rest + _values(scheme, amplitude, mixing, side, cell, value)[0])
    for near, far in ((cell - 1, len(knots) - 1), (cell, 0)):
        beyond = sign * (rest + _values(scheme, amplitude, mixing, side, far + 1, knots[far])[0])
        if sign and beyond <= 0.0:
            while abs(far - near) > 1:
                middle = (near + far) >> 1
                there = sign * (rest + _values(scheme, amplitude, mixing, side, middle + 1, knots[middle])[0])
                if there > 0.0:
                    near, value = middle, knots[middle]
                else:
                    far, beyond = middle, there
            return value if beyond else knots[far]
    return value
