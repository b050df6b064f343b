"""An emulator of the readings' errors, for models whose conditions fix the field.

Errors are far smoother in the parameters than the log density is, and the noise then enters exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, lapack
from scipy.spatial.distance import cdist

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import cached_njit
from pdekern.runtime.numerics.steps import compressed
from pdekern.runtime.sampler.metric import Metric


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
        self._count, self._noise_prior = count, noise_prior
        centre, whitener = metric.centre[:count].copy(), np.linalg.inv(compressed(metric.root[:count].T).T)
        points = (states[:, :count] - centre) @ whitener.T
        radii = np.linalg.norm(points, axis=1)
        level = errors[np.argmin(radii)]
        length, weights = _interpolate(points, errors - level, np.exp(-(radii**2) / (4 * count)))
        matrices = [np.vstack([weights[:, group.rows], level[group.rows]]).T for group in groups]
        # Under normal noise only the errors' length matters.
        matrices = [compressed(m) if np.isinf(g.df) else m for m, g in zip(matrices, groups, strict=True)]
        table = [
            (len(matrix), len(g.rows), g.df, -1 if g.place is None else g.place, g.level)
            for matrix, g in zip(matrices, groups, strict=True)
        ]
        arrays = centre, whitener, points, np.vstack(matrices), np.array(table, float)
        self._surface = *map(np.ascontiguousarray, arrays), length, 1.1 * radii.max() + 1

    def __call__(self, state: Array) -> tuple[float, Array]:
        gradient = np.zeros(len(state))
        value, gradient[self._count :] = self._noise_prior(state[self._count :])
        return value + _log_density(self._surface, np.array(state), gradient), gradient


@cached_njit(fastmath={"contract", "reassoc"}, error_model="numpy", nogil=True)
def _log_density(surface: tuple, state: Array, gradient: Array) -> float:
    """Adds to `gradient`. Each group's rows of `matrix` take the bumps, and then 1, to its errors."""
    centre, whitener, points, matrix, groups, length, fence = surface
    bumps, count = points.shape
    position, by_position = np.zeros(count), np.zeros(count)
    basis, by_basis = np.ones(bumps + 1), np.zeros(bumps + 1)
    value, radius, first = 0.0, 0.0, 0
    for i in range(count):
        for j in range(count):
            position[i] += whitener[i, j] * (state[j] - centre[j])
        radius += position[i] ** 2
    for b in range(bumps):
        square = 0.0
        for i in range(count):
            square += (points[b, i] - position[i]) ** 2
        basis[b] = np.exp(-0.5 * square / length**2)
    for g in range(len(groups)):
        rows, readings, df, place = int(groups[g, 0]), groups[g, 1], groups[g, 2], int(groups[g, 3])
        level = groups[g, 4] if place < 0 else state[place]
        precision, by_level = np.exp(-2 * level), -readings
        for row in range(first, first + rows):
            error = 0.0
            for b in range(bumps + 1):
                error += matrix[row, b] * basis[b]
            square = precision * error**2
            trust = 1.0 if np.isinf(df) else (df + 1) / (df + square)
            value -= 0.5 * (square if np.isinf(df) else (df + 1) * np.log1p(square / df))
            by_level += trust * square
            for b in range(bumps):
                by_basis[b] -= trust * precision * error * matrix[row, b]
        value, first = value - readings * level, first + rows
        if place >= 0:
            gradient[place] += by_level
    radius = np.sqrt(radius)
    beyond = max(radius - fence, 0.0)  # nothing is known out there
    for i in range(count):
        for b in range(bumps):
            by_position[i] += by_basis[b] * basis[b] * (points[b, i] - position[i]) / length**2
        by_position[i] -= 4 * beyond**3 / max(radius, fence) * position[i]
        for j in range(count):
            gradient[j] += by_position[i] * whitener[i, j]
    return value - beyond**4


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
