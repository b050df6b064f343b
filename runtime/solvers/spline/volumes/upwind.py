"""The least added diffusion that keeps a front from making wiggles.

What is carried across an element is the mean of its two ends' values. At those values of the field where its
slope outweighs the conductance, the excess is added to the conductance. The scheme is then monotone even
where a law has an infinite slope, and wherever the mesh is fine enough nothing is added.
"""

from typing import NamedTuple

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.solvers.spline.volumes.balance import FLUX
from pdekern.runtime.solvers.spline.volumes.laws import parabolas, slopes_of

_CLASSES = 2  # of elements that share a table, for each doubling of their width


class Piece(NamedTuple):
    name: str  # the compiler's, if it is one of the equation's
    role: int
    laws: Array  # in each element
    weights: Array  # (2, elements)
    amplitude: Array  # (intervals, powers)
    link: tuple[int, int] = 0, 0  # of a condition's: its row, and its side or its vessel


def upwinded(pieces: list[Piece], table: Array, knots: Array) -> tuple[list[Piece], Array]:
    """With any further pieces, and the table with their laws."""
    carriers = [one for one in pieces if one.name in ("carried", "drift")]
    conductor = next(one for one in pieces if one.name == "conductance")
    slopes, means = slopes_of(knots, table), 1 / np.arange(1, conductor.amplitude.shape[1] + 1)
    conducting, added = conductor.amplitude @ means, list[Piece]()
    sign = np.sign(
        conductor.weights[1].sum() * conducting.sum() * np.sign(slopes[0, conductor.laws[0]]).sum()
    )
    for carrier in carriers:
        carrying, sizes = carrier.amplitude @ means, np.abs(carrier.weights[1])
        share = np.min(np.abs(conducting) / (np.abs(carrying) + 1e-100)) / len(carriers)
        ratios = share * np.abs(conductor.weights[1]) / (sizes + 1e-100)
        levels = np.floor(_CLASSES * np.log2(ratios.clip(1e-30, 1e30)) + 0.1)
        _, firsts, classes = np.unique(levels + 1e3 * carrier.laws, return_index=True, return_inverse=True)
        offered = 2 ** (levels[firsts, None] / _CLASSES) * np.abs(slopes[:, conductor.laws[firsts]])
        excess = np.maximum(np.abs(slopes[:, carrier.laws[firsts]]) - offered, 0)
        if excess.any():
            weights, amplitude = (
                sign * sizes * [[-1.0], [1.0]],
                carrier.amplitude * np.sign(carrying)[:, None],
            )
            added.append(Piece("", FLUX, len(table) + classes, weights, amplitude))
            origin = int(np.abs(table[conductor.laws[0], 1:, 0]).argmin())
            table = np.concatenate([table, parabolas(knots, excess[0], excess[1], origin)])
    return pieces + added, table
