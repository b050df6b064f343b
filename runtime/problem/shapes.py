"""A polygon that is given as an input, read as the distance outside it."""

from functools import cached_property
from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import span_of
from pdekern.runtime.problem.data import Logged
from pdekern.runtime.problem.spec import Function

_PIECES = (
    200  # across the shape: its sides are cut this fine, so that the nearest middle finds the nearest side
)


class Shape:
    """`logged` holds its corners, ring after ring, and the number of each one's ring."""

    def __init__(self, declared: Function, logged: Logged) -> None:
        self.name, self.span = declared.name, span_of(logged.points)
        self.contents = hash((logged.points.tobytes(), logged.values.tobytes()))
        self.rings = np.split(logged.points, np.flatnonzero(np.diff(logged.values)) + 1)

    def at(self, points: Array, orders: Array) -> Array:
        """At (n, 2) points. It is negative inside."""
        import shapely

        region, tree, starts, sides = self._geometry
        known = np.nan_to_num(points)
        near = tree.query(known, 3)[1]
        gaps, sides = known[:, None] - starts[near], sides[near]
        along = (np.sum(gaps * sides, axis=2) / np.sum(sides**2, axis=2)).clip(0, 1)
        distance = np.linalg.norm(gaps - along[..., None] * sides, axis=2).min(axis=1)
        return np.where(shapely.contains_xy(region, *known.T), -distance, distance)

    @cached_property
    def _geometry(self) -> tuple[Any, Any, Array, Array]:
        import shapely
        from scipy.spatial import KDTree

        region = shapely.Polygon()
        for ring in self.rings:
            region ^= shapely.Polygon(ring)
        longest = np.ptp(self.span, axis=0).max() / _PIECES
        rings = [shapely.get_coordinates(shapely.LinearRing(ring).segmentize(longest)) for ring in self.rings]
        starts, sides = (
            np.vstack([ring[:-1] for ring in rings]),
            np.vstack([np.diff(r, axis=0) for r in rings]),
        )
        starts, sides = starts[sides.any(axis=1)], sides[sides.any(axis=1)]
        shapely.prepare(region)
        return region, KDTree(starts + sides / 2), starts, sides
