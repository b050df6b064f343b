"""The one least-squares loop: Gauss-Newton in a trust region, within bounds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.steps import bounded_step, compressed

_TO_BOUND = 0.8  # of the way: stopping short keeps a divisor or a logarithm finite
_DAMPING = 0.02  # what a step across the whole trust region costs, as a share of the predicted decrease
_SHORTEST = 1e-3  # step length, below which a step is given up
_FOLD = 0.5  # the most promised decrease that is put down to the curvature which Gauss-Newton leaves out
_FOLDED = 3.0  # the same in whatever has been eliminated, which has many more dimensions
_ROUNDING = 1e-5  # of a scale: with exact data, rounding error hides what a shorter step gains


@dataclass(frozen=True)
class Quadratic:
    """The cost of a step in p parameters is |residual + jacobian @ step|^2 / 2."""

    residual: Array  # (rows,)
    jacobian: Array  # (rows, p)
    scales: Array  # (p,): the change in each parameter that would alter the model by its own size
    limits: tuple[Array, Array]  # the least and the greatest step that the bounds allow
    trust: Array  # (p,): the longest step for which the quadratic is believed
    pending: float = 0.0  # the decrease still expected from whatever has been eliminated
    stationary: bool = False  # no step lowers the cost, although a nearly singular Jacobian promises it

    def with_rows(self, residual: Array, jacobian: Array) -> "Quadratic":
        if not (len(residual) or self.stationary):
            return self
        return replace(
            self,
            residual=np.concatenate([self.residual, residual]),
            jacobian=np.concatenate([self.jacobian, jacobian]),
            stationary=False,
        )

    def step(self, radius: float = 1.0, damping: float = 0.0) -> Array:
        """The best step within `radius` of the trust region. Crossing that costs `damping`."""
        lower = np.maximum(_TO_BOUND * self.limits[0], -radius * self.trust)
        upper = np.minimum(_TO_BOUND * self.limits[1], radius * self.trust)
        resolution = 1e-3 / self.scales + np.sqrt(2 * damping) / self.trust
        return bounded_step(self.jacobian, self.residual, lower, upper, resolution=resolution)

    def decrease(self, step: Array) -> float:
        change = self.jacobian @ step
        return float(-change @ (self.residual + 0.5 * change))

    @cached_property
    def best_step(self) -> Array:
        return np.zeros(len(self.scales)) if self.stationary else self.step()

    @cached_property
    def root(self) -> Array:
        """The (p, p) triangular square root of the covariance, with each sd held to some hundred scales."""
        units = np.where(self.limits[0] < self.limits[1], 100 * self.scales, 1e-12 * self.scales)
        upper = compressed(np.concatenate([self.jacobian * units, np.eye(len(units))]))
        return units[:, None] * np.linalg.inv(upper)

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", self.root, self.root))


class Objective(Protocol):
    def linearise(self) -> Quadratic:
        """About the current point."""

    def advance(self, step: Array, length: float) -> bool:
        """Move by `step`, and anything eliminated by `length` of its way. False if that is no better."""


def gauss_newton(
    objective: Objective, steps: int, tolerance: float, stop: Callable[[], bool] | None = None
) -> tuple[Quadratic, bool]:
    """Step until the predicted decrease is below `tolerance`, or `stop` says so.

    Returns the quadratic at the last point, whose own step has not been taken, and whether it converged.
    """
    radius, length, previous = 1.0, 1.0, None
    for left in range(steps, -1, -1):
        local = objective.linearise()
        decrease = local.decrease(local.best_step)
        if decrease + local.pending < tolerance:
            return local, True
        stalled = np.all(np.abs(local.best_step) < _ROUNDING * local.scales) and local.pending < 100
        if not left or (stop and stop()):
            return local, bool(stalled)
        # Damping holds weakly fixed parameters still until the others have found their place.
        damping = _DAMPING * max(decrease, 0.0)
        step = local.step(radius, damping)
        change = local.jacobian @ step
        overshot = previous is not None and change @ (local.jacobian @ previous) < -0.5 * (change @ change)
        length = max(length / 2, 0.1) if overshot else min(1.0, 2 * length)
        step = step * (length if overshot else 1.0)
        while not objective.advance(step, length):
            radius, length = np.max(np.abs(step) / local.trust, initial=0.0) / 4, length / 4
            if length < _SHORTEST:
                near = bool(decrease < _FOLD and local.pending < _FOLDED)
                close = stalled or near or decrease + local.pending < 10 * tolerance
                return replace(local, stationary=near), bool(close)
            step = local.step(radius, damping)
        radius, previous = min(1.0, 3 * radius), step
    raise AssertionError
