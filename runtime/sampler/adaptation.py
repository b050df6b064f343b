"""What warm-up learns: a step size, and a centre and a scale for each coordinate of the metric."""

from math import exp, log, sqrt

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.sampler.integrator import Density, Point, energy, leapfrog

_LONGEST = 1.15  # three such steps just pass half of a standard normal's period


class DualAveraging:
    """Steers the mean acceptance rate to `target` (Hoffman and Gelman 2014)."""

    def __init__(self, step: float, target: float) -> None:
        self.step = self.averaged = step
        self._target, self._centre, self._count, self._shortfall = target, log(2 * step), 0, 0.0

    def update(self, acceptance: float) -> None:
        self._count += 1
        self._shortfall += (self._target - acceptance - self._shortfall) / (self._count + 10)
        self.step = exp(np.clip(self._centre - 10 * sqrt(self._count) * self._shortfall, -50, log(_LONGEST)))
        self.averaged *= (self.step / self.averaged) ** self._count**-0.75


def first_step(density: Density, point: Point, rng: np.random.Generator) -> float:
    """The longest of 1, 1/2, 1/4, ... that one leapfrog step survives with even odds."""
    step, momentum = 1.0, rng.standard_normal(len(point.position))
    while step > 1e-12 and energy(*leapfrog(density, point, momentum, step)) - energy(point, momentum) > log(
        2
    ):
        step /= 2
    return step


def window_ends(warmup: int) -> list[int]:
    """When the scales are learnt: after windows that double, leaving the last part to the step size alone."""
    ends, end = [], int(0.7 * warmup)
    while end >= 20:
        ends.append(end)
        end //= 2
    return ends[::-1]


def matching_normal(points: list[Point]) -> tuple[Array, Array]:
    """The centre and the scales of the independent normals that best match the draws and their gradients.

    For such normals it is exact from two draws, where the draws' own moments need hundreds.
    """
    positions, gradients = (
        np.array([one.position for one in points]),
        np.array([one.gradient for one in points]),
    )
    spread, steepness = positions.std(axis=0), gradients.std(axis=0)
    variances = np.divide(spread, steepness, out=np.ones(len(spread)), where=(spread > 0) & (steepness > 0))
    return positions.mean(axis=0) + variances * gradients.mean(axis=0), np.sqrt(variances)
