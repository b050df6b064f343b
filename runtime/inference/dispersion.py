"""Whether counts scatter more than Poisson's law allows, by the evidence for negative binomials."""

from dataclasses import dataclass

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem import families
from pdekern.runtime.problem.scatter import Scatter

_POISSON = 0.6  # its prior probability, at which true Poisson counts lose about 3% in width
_EXCESSES = np.geomspace(0.1, 1e5, 70)  # of the variance over the mean, less one, at a typical count
_SAMPLE = 5000  # counts that tell it well enough
_NOTABLE = 0.02  # the probability of Poisson's law below which a user is told


@dataclass(frozen=True)
class Dispersion:
    """Equally likely excesses, each the same for every count or else in proportion to its mean."""

    sizes: Array  # (k, 2): of those two kinds
    shapes: Array  # (2, counts)
    poisson: float  # its probability

    @classmethod
    def of(cls, scatter: Scatter, fitted: Array, leverages: Array, count: int) -> "Dispersion":
        means = scatter.sizes(fitted, np.zeros(0))[0] ** 2
        shapes = np.array([np.ones(len(means)), means * means.sum() / (means @ means)])
        rows = np.flatnonzero(scatter.sides == 0)
        rows = rows[:: len(rows) // _SAMPLE + 1]
        counts, sizes = scatter.values[rows], np.vstack([np.zeros(2), np.kron(np.eye(2), _EXCESSES[:, None])])
        excess = (sizes @ shapes[:, rows]).clip(1e-7)
        # What the fit has spent of each reading gives the restricted likelihood.
        logs = families.log_mass_of_counts(counts, means[rows], excess).sum(axis=1)
        logs += 0.5 * np.log1p(excess) @ leverages[rows]
        prior = np.tile((1 + _EXCESSES) ** -0.5, 2)
        weights = np.exp(logs - logs.max()) * np.append(_POISSON, (1 - _POISSON) * prior / prior.sum())
        order = np.argsort(sizes.sum(axis=1), kind="stable")
        shares = np.cumsum(weights[order]) / weights.sum()
        return cls(sizes[order[shares.searchsorted((np.arange(count) + 0.5) / count)]], shapes, shares[0])

    @property
    def likeliest(self) -> Array:
        """Each count's excess."""
        return self.sizes[len(self.sizes) // 2] @ self.shapes

    def added(self, influence: Array) -> Array:
        """(k, p, p) additions to the estimates' covariance, from each count's standardised influence."""
        each = [(influence.T * shape) @ influence for shape in self.shapes]
        return np.tensordot(self.sizes, np.array(each), 1)

    def message(self, name: str) -> str | None:
        if self.poisson > _NOTABLE:
            return None
        ratio = 1 + self.sizes.sum(axis=1).mean()
        return (
            f"the counts of {name} are overdispersed: a typical one has {ratio:.3g} times the variance that "
            "Poisson's law allows. The intervals are widened to allow for it. Events may come "
            "in clusters, or the model may lack a term."
        )
