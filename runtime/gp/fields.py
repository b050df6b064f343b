"""A fitted field, and the simplest ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pdekern.runtime.numerics.arrays import Array


class Mean(Protocol):
    def values(self, terms: Array, points: Array) -> Array:
        """The (terms, n) mean of each derivative. A term is a row of (field, order along each coordinate)."""


class Field(Mean, Protocol):
    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        """For a sum of derivatives: its (n,) variance at known unknowns, and its (unknowns, n) Jacobian."""


@dataclass(frozen=True)
class Sites:
    """A fit at its n sites, in the units of the readings."""

    residuals: Array  # (n,): reading less fitted value
    jacobian: Array  # (n, unknowns) of the fitted values, with any free field following
    root: Array  # (n, k): a square root of their covariance at known unknowns
    # For a fit in windows, whose `root` is one column with only the right sum of squares: gives the sorted
    # indices of the sites in each of a few windows, with their true root.
    windows: Callable[[], list[tuple[Array, Array]]] | None = None
    # The same fit's (unknowns,) gradient if the readings were the fitted values: how far its prior pulls.
    pull: Array | float = 0.0


@dataclass(frozen=True)
class Level:
    """Each field constant."""

    means: Array

    def values(self, terms: Array, points: Array) -> Array:
        return np.tile((self.means[terms[:, 0]] * ~terms[:, 1:].any(axis=1))[:, None], len(points))


@dataclass(frozen=True)
class Mixture:
    """An equal mixture of fields: one for each draw of the hyperparameters, or a single one."""

    members: Sequence[Field]

    def values(self, terms: Array, points: Array) -> Array:
        return np.mean([member.values(terms, points) for member in self.members], axis=0)

    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        variance = np.mean([one.variance(terms, coefficients, points)[0] for one in self.members], axis=0)
        if len(self.members) > 1:
            means = [np.sum(coefficients * member.values(terms, points), axis=0) for member in self.members]
            variance += np.var(means, axis=0)
        return variance, np.zeros((0, len(points)))
