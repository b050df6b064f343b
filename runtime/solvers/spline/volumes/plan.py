"""Where the nodes of the volumes stand. A plan is a set of breaks, which is then bent to pass through the
layers' borders and the sensors.
"""

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.solvers.spline.volumes.balance import STORED, Scheme

_FIRST = 24  # elements, at least
_CORNER = 0.01  # of those: how many are drawn to each wall and border, where a given start changes fastest
_TAPER = 0.3  # the most that an element's width changes by from one to the next, as a share of it
_EVEN = 0.25  # the share of the elements that is laid as in the model's first mesh, whatever the field does
_REACH, _AFAR = 0.01, 0.05  # of a sensor's pull on the elements, over the domain; and the pull far from any


def first_plan(breaks: Array, corners: Array) -> Array:
    """From the breaks and the corners of the model's first mesh."""
    parts = 64 * (len(breaks) - 1)
    places = np.interp(np.arange(parts + 1) / 64, np.arange(len(breaks)), breaks)
    wanted = np.full(parts, 1 / parts)
    wanted[places[:-2].searchsorted(corners)] += _CORNER
    return planned(places, wanted, breaks, max(_FIRST, 2 * len(breaks)))


def planned(nodes: Array, wanted: Array, first: Array, count: float) -> Array:
    """About so many elements, whose number in each of those between `nodes` goes with `wanted`."""
    widths, middles = np.diff(nodes), (nodes[1:] + nodes[:-1]) / 2
    even = np.diff(np.interp(nodes, first, np.linspace(0, 1, len(first))))
    shares = _EVEN * even + (1 - _EVEN) * wanted / wanted.sum() if wanted.sum() > 0 else even
    sizes, ramp = widths / (count * shares), _TAPER * middles
    sizes = np.minimum(
        np.minimum.accumulate(sizes - ramp) + ramp, np.minimum.accumulate((sizes + ramp)[::-1])[::-1] - ramp
    )
    counted = np.append(0, np.cumsum(widths / sizes))
    return np.interp(np.linspace(0, counted[-1], int(counted[-1] + 1.5)), counted, nodes)


def curved(scheme: Scheme, nodes: Array, field: Array, weights: Array) -> Array:
    """For each element, its width times the root of the storage's curvature, which evens out the error.

    Each time of the field counts with its weight.
    """
    widths, bends = np.diff(nodes), np.zeros(len(nodes) - 1)
    stored = np.flatnonzero(scheme.pieces[:, 0] == STORED)
    for layer in np.unique(scheme.laws[0]):
        first, last = np.flatnonzero(scheme.laws[0] == layer)[[0, -1]]
        own = slice(first, last + 1)
        storage = scheme.weights[stored, 0, last] @ scheme.table[scheme.laws[stored, last], 1:, 0]
        values = np.interp(field[:, first : last + 2], scheme.knots, storage)
        slopes = np.diff(values / (np.ptp(values) + 1e-300), axis=1) / widths[own]
        curvature = weights @ np.abs(np.diff(slopes, axis=1)) / (widths[own][1:] + widths[own][:-1])
        bends[own] = np.maximum(np.append(curvature, 0), np.append(0, curvature))
    return widths * np.sqrt(bends)


def pulled(nodes: Array, places: Array, errors: Array, width: float) -> Array:
    """A factor for each element, from the errors at these places.

    A front arrives on time on any mesh, and soon takes its shape, so elements count most near a sensor. They
    count at the walls too, since what enters wrongly at first is never made up.
    """
    worst = np.zeros(len(nodes))
    np.maximum.at(worst, nodes[:-1].searchsorted(places), np.abs(errors))
    worst[[0, -1]] = worst.max()
    pull, middles = np.sqrt(worst / (worst.max() + 1e-300)), (nodes[1:] + nodes[:-1]) / 2
    read = np.flatnonzero(pull)
    each = pull[read] / (1 + np.abs(middles[:, None] - nodes[read]) / (_REACH * width))
    return _AFAR + each.max(axis=1, initial=0)


def through(fixed: Array, plan: Array) -> Array:
    """Breaks that are about as far apart as those of the plan, and hold these, which span it."""
    counted = np.interp(fixed, plan, np.arange(len(plan)))
    done = np.append(0, np.cumsum(np.maximum(np.round(np.diff(counted)), 1))).astype(int)
    breaks = np.interp(np.interp(np.arange(done[-1] + 1), done, counted), np.arange(len(plan)), plan)
    breaks[done] = fixed
    return breaks


def joined(fixed: Array, places: Array, most: int) -> Array:
    """The fixed places, with those of the others that lie clear between them, unless they are too many."""
    others = np.unique(places)
    near = 1e-9 * (np.abs(others) + np.ptp(others))
    clear = fixed.searchsorted(others - near) == fixed.searchsorted(others + near, "right")
    clear &= (fixed[0] < others) & (others < fixed[-1]) & (np.diff(others, prepend=-np.inf) > near)
    return np.union1d(fixed, others[clear]) if len(others) <= most else fixed
