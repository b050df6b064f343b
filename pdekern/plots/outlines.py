"""The edge of a domain in a plane, found from nothing but which points lie in it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.path import Path
from numpy.typing import NDArray

from pdekern.runtime.numerics.arrays import Array

_NODES = 300  # along each side; a corner is cut by under a cell, which is about two pixels
_HALVINGS = 4  # that move each vertex along its grid line to the edge


def outline_of(contains: Callable[[Array], NDArray[np.bool_]], across: Array, up: Array) -> Path | None:
    """Closed rings around what `contains` accepts of (n, 2) points, between the ends of `across` and `up`.

    Holes run the other way round, so the path can clip. None if it accepts all of them, or none.
    """

    def placed(nodes: Array) -> Array:
        # Through the given steps, since they may be logarithmic. The ends keep off the box's own faces.
        shares = (nodes / (_NODES - 1)).clip(1e-9, 1 - 1e-9)
        lines = [
            np.interp(s, np.linspace(0, 1, len(e)), e) for s, e in zip(shares.T, (across, up), strict=True)
        ]
        return np.column_stack(lines)

    inside = contains(placed(np.indices((_NODES, _NODES))[::-1].reshape(2, -1).T)).reshape(_NODES, _NODES)
    if inside.all() or not inside.any():
        return None
    filled: Any = contour_generator(z=1.0 * inside, fill_type="ChunkCombinedCode").filled(0.5, 2)
    (vertices,), (codes,) = filled
    first, second = np.floor(vertices + 0.25), np.ceil(vertices - 0.25)
    side = inside[first[:, 1].astype(int), first[:, 0].astype(int)]
    for _ in range(_HALVINGS):
        middle = (first + second) / 2
        same = (contains(placed(middle)) == side)[:, None]
        first, second = np.where(same, middle, first), np.where(same, second, middle)
    return Path(placed((first + second) / 2), codes)
