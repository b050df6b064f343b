"""Coordinates in which a density is close to a standard normal."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from pdekern.errors import FitError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.sampler.integrator import Density


@dataclass(frozen=True)
class Metric:
    """state = centre + root @ position, with an upper triangular root."""

    centre: Array
    root: Array

    @classmethod
    def from_curvature(cls, mode: Array, curvature: Array) -> "Metric":
        """`curvature` is minus the Hessian of the log density, or a positive definite stand-in."""
        for ridge in (0.0, 1e-14, 1e-12, 1e-10):
            upper, failed = lapack.dpotrf(curvature + np.diag(ridge * curvature.diagonal()), clean=True)
            if not failed and np.isfinite(upper).all():
                return cls(mode, lapack.dtrtri(upper)[0])
        raise FitError(
            "the posterior is flat in some direction, so it cannot be sampled. "
            "Give the parameters priors or bounds."
        )

    def whitened(self, density: Density) -> Density:
        centre, root = self.centre, np.asfortranarray(self.root)

        def at(position: Array) -> tuple[float, Array]:
            log_density, gradient = density(centre + blas.dtrmv(root, position))
            return log_density, blas.dtrmv(root, gradient, trans=1)

        return at

    def adjusted(self, centre: Array, scales: Array) -> "Metric":
        """The metric whose positions are (position - centre) / scales."""
        return Metric(self.states(centre), self.root * scales)

    def states(self, positions: Array) -> Array:
        return self.centre + positions @ self.root.T

    def positions(self, states: Array) -> Array:
        return solve_triangular(self.root, (states - self.centre).T).T
