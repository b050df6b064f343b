"""A cheap, smooth stand-in for a costly log density, from its values at scattered points."""

import numpy as np
from scipy.linalg import cho_solve, lapack
from scipy.spatial.distance import cdist

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.sampler.metric import Metric

_TREND = 10.0  # the prior variance of each coefficient of the quadratic
_DEEPEST = 50.0  # how far below the top a value is still told apart, in log density


class Emulator:
    """A quadratic plus a Gaussian process, in the metric's coordinates, that falls away beyond the points.

    `depths` are how far each point lies below the posterior's top. The deeper, the more loosely it is met.
    """

    def __init__(self, metric: Metric, states: Array, values: Array, depths: Array) -> None:
        self._centre, self._whitener = metric.centre, np.linalg.inv(metric.root)
        self._points = points = metric.positions(states)
        radii = np.linalg.norm(points, axis=1)
        excess = (depths - points.shape[1] / 2).clip(0)
        top = values[np.argmin(depths)]
        values = np.where(np.isfinite(values), values + (excess - _DEEPEST).clip(0, 1e300), top - _DEEPEST)
        tolerance = 0.01 * np.exp(excess.clip(max=28) / 4)
        self._fence = 1.25 * radii[excess < _DEEPEST].max() + 1
        gaps, trend = cdist(points, points, "sqeuclidean"), _TREND * (1 + points @ points.T) ** 2
        fits = []
        for length in (0.7, 1.2, 2.0, 3.5, 6.0, 10.0):
            shape = np.exp(-0.5 * gaps / length**2)
            for variance in 30.0 ** np.arange(-2, 5):
                lower, failed = lapack.dpotrf(trend + variance * shape + np.diag(tolerance**2), lower=True)
                if not failed:
                    weights = cho_solve((lower, True), values - top)
                    fits.append(
                        (
                            0.5 * weights @ (values - top) + np.log(lower.diagonal()).sum(),
                            length,
                            variance,
                            weights,
                        )
                    )
        _, self._length, variance, weights = min(fits, key=lambda fit: fit[0])
        self._weights, self._level = variance * weights, top + _TREND * weights.sum()
        self._slope, self._quadratic = (
            2 * _TREND * weights @ points,
            _TREND * points.T @ (weights[:, None] * points),
        )

    def __call__(self, state: Array) -> tuple[float, Array]:
        position = self._whitener @ (state - self._centre)
        towards = self._points - position
        bumps = self._weights * np.exp(np.einsum("ij,ij->i", towards, towards) * (-0.5 / self._length**2))
        bent = self._quadratic @ position
        value = self._level + (self._slope + bent) @ position + bumps.sum()
        gradient = self._slope + 2 * bent + bumps @ towards / self._length**2
        radius = np.sqrt(position @ position)
        if (beyond := radius - self._fence) > 0:  # a quartic overcomes any quadratic
            value, gradient = value - beyond**4, gradient - 4 * beyond**3 / radius * position
        return value, gradient @ self._whitener
