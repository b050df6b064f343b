"""A Gaussian process reduced to its leading modes on a point set."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.spec import Spec

Side = tuple[Array, Array, Array]  # (terms, coordinates) orders, their (terms, n) coefficients, and n points

_ROUNDING = 1e-12  # of the largest eigenvalue: smaller modes are rounding error


@dataclass(frozen=True)
class Process:
    """mean + the sum of mode_k * z_k + a remainder, where each z_k is standard normal a priori."""

    spec: Spec
    hyper: Array  # the variance, then the lengths
    mean: float
    points: Array
    weights: Array  # (points, modes): a mode is k(., points) @ its column

    @property
    def size(self) -> int:
        return self.weights.shape[1]

    def covariance(self, left: Side, right: Side) -> Array:
        sides = [
            (np.insert(orders, 0, 0, axis=1), weights, points) for orders, weights, points in (left, right)
        ]
        return self.spec.covariance(sides[0], sides[1], np.tile(self.hyper, len(self.spec.fields)))

    def modes(self, side: Side) -> Array:
        """A sum of derivatives of each mode, as (n, modes)."""
        return (
            self.covariance(side, derivative(np.zeros(self.points.shape[1], int), self.points)) @ self.weights
        )

    def own_modes(self) -> Array:
        """The (points, modes) values on its own points: each eigenvector times the root of its eigenvalue."""
        return self.weights / np.sum(self.weights**2, axis=0)

    def project(self, values: Array, error: float) -> Array:
        """The likeliest z, given values on its own points whose errors have this share of the variance."""
        modes = self.own_modes()
        return (values - self.mean) @ modes / (np.sum(modes**2, axis=0) + error * self.hyper[0])

    def variance(self, orders: Array, coefficients: Array) -> Array:
        """The prior variance of a sum of derivatives at each point."""
        side = (orders, np.eye(len(orders)), np.zeros(orders.shape))
        return np.einsum("ai,ab,bi->i", coefficients, self.covariance(side, side), coefficients)


def derivative(orders: Array, points: Array) -> Side:
    return orders[None], np.ones((1, len(points))), points


def leading_modes(spec: Spec, lengths: Array, points: Array, share: float) -> Process:
    """The process of unit variance, with the fewest modes that keep `share` of the eigenvalues' sum."""
    hyper, side = np.r_[1.0, lengths], derivative(np.zeros(len(lengths), int), points)
    matrix = Process(spec, hyper, 0.0, points, np.empty((len(points), 0))).covariance(side, side)
    values, vectors = eigh(matrix, overwrite_a=True, check_finite=False, driver="evd")
    values, vectors = values[::-1], vectors[:, ::-1]
    needed = int(np.searchsorted(np.cumsum(values.clip(0)), share * len(points))) + 1
    # A symmetric grid has equal eigenvalues, and rounding must not choose among them.
    kept = values >= max(values[min(needed, len(values)) - 1] * (1 - 1e-4), _ROUNDING * values[0])
    return Process(spec, hyper, 0.0, points, vectors[:, kept] / np.sqrt(values[kept]))


def rescaled(unit: Process, mean: float, variance: float) -> Process:
    hyper = np.r_[variance, unit.hyper[1:]]
    return Process(unit.spec, hyper, mean, unit.points, unit.weights / np.sqrt(variance))
