"""Smooth interpolation between evenly scattered nodes, on any curve, surface or region."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array

_WIDTH = 3.0  # of a multiquadric, in spacings: wider ones interpolate better, and are worse conditioned
_MOST = 1000  # nodes


@dataclass(frozen=True, eq=False)
class Scattered:
    """A basis whose coefficients are the values at its nodes, which are picked from the `candidates`."""

    candidates: Array  # (n, coordinates)
    units: Array  # of distance along each coordinate
    periods: Array  # zero along a coordinate that is not periodic
    spacing: float  # in those units: no candidate is further than this from a node

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def periodic(self) -> Array:
        return self.periods > 0

    @property
    def gaps(self) -> Array:
        return self.spacing * self.units

    @cached_property
    def nodes(self) -> Array:
        points = self._embedded(self.candidates)
        chosen, gaps = list[int](), np.full(len(points), np.inf)
        while gaps.max() > self.spacing**2 and len(chosen) < _MOST:
            chosen.append(int(gaps.argmax()))
            gaps = np.minimum(gaps, np.sum((points - points[chosen[-1]]) ** 2, axis=1))
        return self.candidates[chosen]

    def denser(self, factor: float) -> "Scattered":
        return replace(self, spacing=self.spacing / factor)

    def matrix(self, points: Array) -> Array:
        """The (points, size) matrix that takes values at the nodes to those at the points."""
        return self._cardinal(self._embedded(points))

    @cached_property
    def _cardinal(self) -> Any:
        from scipy.interpolate import RBFInterpolator  # slow to import

        nodes = self._embedded(self.nodes)
        return RBFInterpolator(
            nodes, np.eye(len(nodes)), kernel="multiquadric", epsilon=1 / (_WIDTH * self.spacing)
        )

    def _embedded(self, points: Array) -> Array:
        """A periodic coordinate is rolled into a circle."""
        radii = self.periods[self.periodic] / (2 * np.pi)
        angles, radii = points[:, self.periodic] / radii, radii / self.units[self.periodic]
        return np.hstack(
            [(points / self.units)[:, ~self.periodic], radii * np.cos(angles), radii * np.sin(angles)]
        )
