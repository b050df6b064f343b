"""The coordinates in which meshes are made: of unit size, with each infinite end brought near."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array

RATE = 2.0  # beyond the core, distance grows as the hyperbolic sine of this times that in the chart
REACH = 4.5  # in the chart, from the core to an infinite end, which then stands 2,000 cores away


@dataclass(frozen=True, eq=False)
class Chart:
    """Its points have a column for each of the first few `axes`."""

    axes: tuple[int, ...]  # the model's, with those of the plane first
    core: Array  # (2, axes) corners of the box in which it is linear
    units: Array
    infinite: Array  # (2, axes) flags

    @cached_property
    def inner(self) -> Array:
        """The core, in the chart."""
        return (self.core - self.core[0]) / self.units

    @cached_property
    def box(self) -> Array:
        return self.inner + REACH * self.infinite * [[-1], [1]]

    def physical(self, points: Array) -> Array:
        own, beyond = slice(points.shape[-1]), self._beyond(points)
        return self.core[0, own] + self.units[own] * (points - beyond + np.sinh(RATE * beyond) / RATE)

    def rates(self, points: Array) -> Array:
        """Of each physical coordinate, by its own in the chart."""
        return self.units[: points.shape[-1]] * np.cosh(RATE * self._beyond(points))

    def charted(self, physical: Array) -> Array:
        own = slice(physical.shape[-1])
        points = ((physical - self.core[0, own]) / self.units[own]).clip(-1e30, 1e30)
        beyond = self._beyond(points)
        return np.where(
            beyond,
            self._held(points) + np.arcsinh(RATE * beyond).clip(-RATE * REACH, RATE * REACH) / RATE,
            points,
        )

    def _beyond(self, points: Array) -> Array:
        return points - self._held(points) if self.infinite.any() else np.zeros(1)

    def _held(self, points: Array) -> Array:
        limits = np.where(self.infinite, self.inner, [[-np.inf], [np.inf]])
        return points.clip(*limits[:, : points.shape[-1]])
