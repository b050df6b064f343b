"""The search for the mode of the PIGPI density."""

import numpy as np
from scipy.linalg import cho_solve, lapack

from pdekern.errors import FitError
from pdekern.runtime.gp.fields import Sites
from pdekern.runtime.gp.reduced import ReducedField
from pdekern.runtime.methods.pigpi.density import Density
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic
from pdekern.runtime.numerics.points import spread_points

MAX_AMPLITUDE = 1e5


class ModeSearch:
    """Moves a density to its mode in the parameters and the field, as an objective for `gauss_newton`.

    The joint density has no mode in the noise, since it grows without end as the field meets the data.
    So the noise, and the amplitude unless it is held, take MacKay's updates, which integrate the field out.
    """

    def __init__(self, density: Density, free_amplitude: bool, free_noise: bool = True) -> None:
        self.density, self.problem = density, density.problem
        self._free_amplitude, self._free_noise, self._steps = free_amplitude, free_noise, 0

    @property
    def params(self) -> Array:
        return self.density.params

    @params.setter
    def params(self, params: Array) -> None:
        self.density.params = params

    def linearise(self) -> Quadratic:
        density, first = self.density, len(self.params)
        pending = self._update_scales() if self._steps else 1.0
        self._steps += 1
        gradient = density.cost(self.params, density.noise, density.z)[1]
        curvature, self._jacobians = density.information()
        if not np.isfinite(gradient).all() or not np.isfinite(curvature).all():
            raise FitError(
                "the model is not finite at the starting field. Check it for a division by zero, "
                "or a root or logarithm of a negative value, and its starts and bounds."
            )
        self._lower = _cholesky(curvature[first:, first:])
        moves = -cho_solve(
            (self._lower, True),
            np.column_stack([gradient[first:], curvature[first:, :first]]),
            check_finite=False,
        )
        self._move, self._z_by_params = moves[:, 0], moves[:, 1:]
        self._root = lapack.dtrtri(self._lower, lower=True)[0].T
        self._fitted = np.array([np.sum((one[:, first:] @ self._root) ** 2) for one in self._jacobians])

        scales, mixed = self._scales(), curvature[:first, first:]
        residual, jacobian = _as_squares(
            gradient[:first] + mixed @ self._move,
            curvature[:first, :first] + mixed @ self._z_by_params,
            curvature.diagonal()[:first],
        )
        pending -= 0.5 * gradient[first:] @ self._move
        return self.problem.parameters.quadratic(self.params, residual, jacobian, scales, 0.3, pending)

    def advance(self, step: Array, length: float) -> bool:
        """Any finite step stands: one along a curved valley climbs its side, and the next returns."""
        density = self.density
        params, z = self.params + step, density.z + length * self._move + self._z_by_params @ step
        cost, _, squares, prior_square = density.cost(params, density.noise, z)
        if not np.isfinite(cost):
            return False
        self._squares, self._prior_square = squares, prior_square
        density.params, density.z = params, z
        return True

    def field(self) -> ReducedField:
        return ReducedField(
            self.density.processes, self.density.z, self._root, self._z_by_params, self.density.amplitude
        )

    def at_sites(self) -> Sites:
        density, first = self.density, len(self.params)
        each = zip(self.problem.observed, density.noise, self._jacobians, strict=True)
        rows = np.vstack(
            [jacobian * (sd / np.sqrt(observed.counts))[:, None] for observed, sd, jacobian in each]
        )
        residuals = np.concatenate([-one.errors(self.params, density.z) for one in density.likelihoods])
        return Sites(
            residuals, rows[:, :first] + rows[:, first:] @ self._z_by_params, rows[:, first:] @ self._root
        )

    def _update_scales(self) -> float:
        """Returns about how much log density that gained."""
        density, gain = self.density, 0.0
        if self._free_amplitude:
            amplitude = np.clip(self._prior_square / max(self._fitted.sum(), 1.0), 1.0, MAX_AMPLITUDE)
            gain += np.log(amplitude / density.amplitude) ** 2
            density.amplitude = float(amplitude)
        # Until the amplitude is near its place, the residuals show the prior's stiffness, not the noise.
        if self._free_noise and gain < 1:
            freedom = np.maximum(
                density.readings
                - self._fitted
                - len(self.params) * density.readings / density.readings.sum(),
                1.0,
            )
            noise = np.maximum(np.sqrt(self._squares / freedom), density.least_noise)
            gain += freedom @ np.log(noise / density.noise) ** 2
            density.noise = noise
        return gain

    def _scales(self) -> Array:
        problem, field, scales = self.problem, self.field(), np.full(len(self.params), np.inf)
        for index in problem.constraints:
            points = spread_points(problem.region(index), 100)
            values = field.values(problem.terms, points)
            scales = np.fmin(
                scales, problem.monic(index, points, values, self.params).scales(values, problem.slight_terms)
            )
        return scales


def _cholesky(curvature: Array) -> Array:
    for ridge in (0.0, 1e-14, 1e-12, 1e-10):
        lower, failed = lapack.dpotrf(
            curvature + np.diag(ridge * curvature.diagonal()), lower=True, clean=True
        )
        if not failed:
            return lower
    raise FitError(
        "the field's curvature could not be factorised. Keep fewer modes, as with reduction=0.9999."
    )


def _as_squares(gradient: Array, curvature: Array, diagonal: Array) -> tuple[Array, Array]:
    """The residual and the jacobian of a sum of squares with this gradient and curvature."""
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    seen = values > 1e-13
    roots = np.sqrt(np.where(seen, values, 1.0))
    return seen * (vectors.T @ (gradient / scale)) / roots, (seen * roots)[:, None] * vectors.T * scale
