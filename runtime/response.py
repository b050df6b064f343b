"""An emulator of the readings' errors, for models whose conditions fix the field.

Errors are far smoother in the parameters than the log density is, and the noise then enters exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, lapack
from scipy.spatial.distance import cdist

from pdekern.runtime.measurements import Array
from pdekern.runtime.sampler.metric import Metric
from pdekern.runtime.steps import compressed


@dataclass(frozen=True)
class Group:
    """Readings that share a noise.

    Its log size is at `place` in the state or, if that is None, is `level`.
    """

    rows: np.ndarray
    df: float  # infinite for normal noise
    place: int | None
    level: float = 0.0


class ResponseSurface:
    """A state is `count` parameters, then log noise sizes, whose prior is `noise_prior`."""

    def __init__(
        self,
        metric: Metric,
        count: int,
        states: Array,
        errors: Array,
        groups: list[Group],
        noise_prior: Callable[[Array], tuple[float, Array]],
    ) -> None:
        self._count, self._centre, self._noise_prior = count, metric.centre[:count], noise_prior
        self._whitener = np.linalg.inv(compressed(metric.root[:count].T).T)
        self._points = (states[:, :count] - self._centre) @ self._whitener.T
        radii = np.linalg.norm(self._points, axis=1)
        self._fence, level = 1.1 * radii.max() + 1, errors[np.argmin(radii)]
        self._length, weights = _interpolate(self._points, errors - level, np.exp(-(radii**2) / (4 * count)))
        self._groups = []
        for group in groups:
            matrix = np.vstack([weights[:, group.rows], level[group.rows]]).T
            # Under normal noise only the errors' length matters.
            self._groups.append((group, compressed(matrix) if np.isinf(group.df) else matrix))

    def __call__(self, state: Array) -> tuple[float, Array]:
        count = self._count
        position = self._whitener @ (state[:count] - self._centre)
        towards = self._points - position
        basis = np.append(np.exp(np.einsum("ij,ij->i", towards, towards) * (-0.5 / self._length**2)), 1.0)
        gradient, by_basis = np.empty(len(state)), 0.0
        value, gradient[count:] = self._noise_prior(state[count:])
        for group, matrix in self._groups:
            level = group.level if group.place is None else state[group.place]
            precision, errors = np.exp(-2 * level), matrix @ basis
            if np.isinf(group.df):
                pulls = errors * precision
                value -= 0.5 * pulls @ errors
            else:
                pulls = errors * precision * (group.df + 1) / (group.df + precision * errors**2)
                value -= (group.df + 1) / 2 * np.log1p(precision * errors**2 / group.df).sum()
            value, by_basis = value - len(group.rows) * level, by_basis - pulls @ matrix
            if group.place is not None:
                gradient[group.place] += pulls @ errors - len(group.rows)
        by_position = (by_basis * basis)[:-1] @ towards / self._length**2
        radius = np.sqrt(position @ position)
        if (beyond := radius - self._fence) > 0:  # nothing is known out there
            value, by_position = value - beyond**4, by_position - 4 * beyond**3 / radius * position
        gradient[:count] = by_position @ self._whitener
        return value, gradient


def _interpolate(points: Array, values: Array, importance: Array) -> tuple[float, Array]:
    """The length and the weights of Gaussian bumps that best predict each point from the others."""
    gaps, fits = cdist(points, points, "sqeuclidean"), []
    for length in (2.5, 5.0, 10.0, 20.0, 40.0):
        # Far points are met loosely, so that they cannot bend the surface where the mass is.
        lower, failed = lapack.dpotrf(
            np.exp(-0.5 * gaps / length**2) + np.diag(1e-12 / (importance**2 + 1e-8)), lower=True
        )
        if not failed:
            weights = cho_solve((lower, True), values)
            left_out = np.linalg.norm(weights, axis=1) / lapack.dpotri(lower, lower=True)[0].diagonal()
            fits.append((importance**2 @ left_out, length, weights))
    return min(fits, key=lambda fit: fit[0])[1:]
