"""A density whose leading variables have bounds, in coordinates that have none."""

import numpy as np
from scipy.special import expit

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.sampler.integrator import Density
from pdekern.runtime.sampler.metric import Metric


class Unbounded:
    """The map is the identity until a variable is within a few standard deviations of a bound.

    So the metric still serves, where a logarithm would bend every correlation. The variables after
    the bounded ones follow those as the metric expects them to.
    """

    def __init__(self, density: Density, lower: Array, upper: Array, metric: Metric) -> None:
        self.density, self.count = density, len(lower)
        covariance = metric.root @ metric.root[: self.count].T
        sd = np.sqrt(covariance.diagonal())
        self._lower, self._upper, self._softness = lower, upper, np.minimum(0.5 * sd, (upper - lower) / 4)
        self._follow = (
            np.linalg.solve(covariance[: self.count] / np.outer(sd, sd), (covariance[self.count :] / sd).T).T
            / sd
        )

    def __call__(self, free: Array) -> tuple[float, Array]:
        count, softness = self.count, self._softness
        above, below = (free[:count] - self._lower) / softness, (self._upper - free[:count]) / softness
        if min(above.min(), below.min()) > 40:  # the map is the identity to rounding
            return self.density(free)
        log_density, gradient = self.density(self.states(free))
        # The slope is expit(above) * expit(below), but for a constant factor that is 1 with a single bound.
        inside_lower, inside_upper = expit(above), expit(below)
        slope = inside_lower * inside_upper * -np.expm1((self._lower - self._upper) / softness)
        followers = gradient[count:] @ self._follow
        leading = (
            (gradient[:count] + followers) * slope - followers + (inside_upper - inside_lower) / softness
        )
        return log_density + np.log(slope).sum(), np.concatenate([leading, gradient[count:]])

    def states(self, free: Array) -> Array:
        """For free coordinates along the last axis."""
        leading, softness = free[..., : self.count], self._softness
        push = np.logaddexp(0, (self._lower - leading) / softness) - np.logaddexp(
            0, (leading - self._upper) / softness
        )
        bounded = np.clip(leading + softness * push, self._lower, self._upper)
        return np.concatenate(
            [bounded, free[..., self.count :] + (bounded - leading) @ self._follow.T], axis=-1
        )
