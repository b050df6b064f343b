"""The linear mixed model about each run's present parameters, as in Lindstrom and Bates's method.

A run's own parameters are their mean plus their spread times a standard normal, so that a spread may be zero.
Every array has the runs along its first axis, and so the cost is in proportion to them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from pdekern.runtime.inference.population.hierarchy import Hierarchy
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic
from pdekern.runtime.problem.scatter import Pull

_NUDGE = 1e-6  # of a variance's own scale, for differences


@dataclass(frozen=True, eq=False)
class Linear:
    """Each run's response about its parameters. Its own are on the scale where they are normal."""

    hierarchy: Hierarchy
    shared: Array  # with a place for every parameter
    own: Array  # (runs, own)
    fitted: Array  # (readings,)
    jacobian: Array  # (readings, parameters)
    tilt: Array  # (runs, parameters): what the skew of a run's posterior adds to its cost's gradient

    @cached_property
    def _grams(self) -> dict[bytes, tuple[Pull, Array]]:
        return {}

    def gram(self, theta: Array) -> tuple[Pull, Array]:
        """Under this noise, twice each run's cost less its present one, as a form in (step, 1)."""
        if theta.tobytes() not in self._grams:
            pull = self.hierarchy.readings.pull(self.fitted, theta)
            rows = np.column_stack([self.jacobian * pull.weight[:, None], -pull.slope])
            gram = np.zeros((len(self.own), rows.shape[1], rows.shape[1]))
            for k, column in enumerate(self.jacobian.T):
                gram[:, k] = self.hierarchy.by_run(rows * column[:, None])
            gram[:, :-1, -1] += self.tilt
            gram[:, -1] = gram[:, :, -1]
            self._grams.clear()
            self._grams[theta.tobytes()] = pull, gram
        return self._grams[theta.tobytes()]

    @cached_property
    def scales(self) -> Array:
        """The change in each location that would move the fitted values by the readings' spread."""
        tree, spreads = self.hierarchy, np.empty(len(self.fitted))
        for block in tree.readings.blocks:
            spreads[block.rows] = block.scatter.values.std() or 1.0
        rates = tree.priors(self.shared, self.own).mean_rates[tree.run_of]
        total = self.jacobian + np.einsum("nq,nqp->np", self.jacobian[:, tree.own], rates)
        effects = np.sqrt(np.mean((total / spreads[:, None]) ** 2, axis=0))[tree.locations]
        return np.divide(1, effects, out=np.abs(self.shared[tree.locations]) + 1e-300, where=effects > 1e-150)

    def restricted(self, variances: Array) -> tuple[float, Callable[[], tuple[Array, Array]]]:
        """As a `Cost`, with the locations integrated out too."""
        here = Mixed(self, variances)

        def slopes() -> tuple[Array, Array]:
            information, rates = here.information()
            nudges = np.diag(_NUDGE / np.where(rates > 0, rates, 1.0))
            changes = np.array([Mixed(self, variances + nudge).cost - here.cost for nudge in nudges])
            return changes / nudges.diagonal(), information

        return here.cost, slopes


class Mixed:
    """The posterior at these variances."""

    def __init__(self, linear: Linear, variances: Array) -> None:
        self.linear, self.variances, tree = linear, variances, linear.hierarchy
        self.shared, self.theta = linear.shared.copy(), variances[len(tree.spreads) :]
        self.shared[tree.spreads] = variances[: len(tree.spreads)]
        self.priors = priors = tree.priors(self.shared, linear.own)
        (self.pull, gram), own = linear.gram(self.theta), len(tree.own)
        # A run's (step, 1), from its standard normals, the step in the locations, and 1.
        self._map = np.zeros((len(gram), gram.shape[1], own + len(tree.locations) + 1))
        self._map[:, tree.own, np.arange(own)] = priors.spreads
        self._map[:, tree.own, own:-1] = priors.mean_rates[..., tree.locations]
        self._map[:, tree.own, -1] = priors.means - linear.own
        self._map[:, [*tree.locations, -1], np.arange(own, self._map.shape[2])] = 1.0
        form = self._map.transpose(0, 2, 1) @ gram @ self._map
        self.precision = form[:, :own, :own] + np.eye(own)
        self.inverse = np.linalg.inv(self.precision)
        self._follow = -self.inverse @ form[:, :own, own:]
        self._forms = form[:, own:, own:] + form[:, own:, :own] @ self._follow
        self._total = self._forms.sum(axis=0)
        rows = np.column_stack(tree.location_parameters.prior_rows(linear.shared[tree.locations])[::-1])
        self._total += rows.T @ rows + np.diag(np.append((100 * linear.scales) ** -2.0, 0.0))

    @cached_property
    def cov(self) -> Array:
        """Of the locations."""
        units = np.outer(self.linear.scales, self.linear.scales)
        return np.linalg.inv(self._total[:-1, :-1] * units) * units

    @property
    def shift(self) -> Array:
        """Their best step, whatever the bounds."""
        return -self.cov @ self._total[:-1, -1]

    @cached_property
    def quadratic(self) -> Quadratic:
        """In the step of the locations, with each run following it."""
        tree, scales = self.linear.hierarchy, self.linear.scales
        values, vectors = np.linalg.eigh(self._total[:-1, :-1] * np.outer(scales, scales))
        roots, limits = (
            np.sqrt(values.clip(1e-4)),
            tree.location_parameters.limits(self.shared[tree.locations]),
        )
        residual = vectors.T @ (self._total[:-1, -1] * scales) / roots
        return Quadratic(residual, (vectors * roots).T / scales, scales, limits, 3 * scales)

    @cached_property
    def cost(self) -> float:
        """Minus the log of the restricted likelihood, with any priors."""
        least = self._total[-1, -1] + self._total[:-1, -1] @ self.shift
        log_dets = np.linalg.slogdet(self.precision)[1].sum() - np.linalg.slogdet(self.cov)[1]
        flat = np.log(self.priors.spreads[:, self.linear.hierarchy.flat]).sum()
        return float(
            0.5 * (least + log_dets) - flat - self.pull.value.sum()
        ) + self.linear.hierarchy.variances.cost(self.variances)

    @property
    def log_likelihood(self) -> float:
        """At the present locations, with every constant, and with what has a prior integrated out."""
        drawn = ~self.linear.hierarchy.flat
        log_dets = np.linalg.slogdet(self.precision[:, drawn][:, :, drawn])[1].sum()
        return float(self.pull.value.sum() - 0.5 * (self._forms[:, -1, -1].sum() + log_dets))

    @property
    def least(self) -> Array:
        """What each run's best step would leave of its cost, at the present locations."""
        return 0.5 * self._forms[:, -1, -1] - self.linear.hierarchy.by_run(self.pull.value)

    @cached_property
    def steps(self) -> Array:
        """(runs, own, locations + 1): each run's best step, for (a step in the locations, 1)."""
        own, count = self._map[:, self.linear.hierarchy.own], len(self.linear.hierarchy.own)
        return own[..., count:] + own[..., :count] @ self._follow

    @cached_property
    def roots(self) -> Array:
        """(runs, own, own): of the covariance of each run's own parameters, at known locations."""
        return self.priors.spreads[..., None] * np.linalg.inv(np.linalg.cholesky(self.precision)).transpose(
            0, 2, 1
        )

    @property
    def leverages(self) -> Array:
        """Of each reading, on its own run."""
        tree = self.linear.hierarchy
        rows = np.einsum("nq,nqk->nk", self.linear.jacobian[:, tree.own], self.roots[tree.run_of])
        return self.pull.weight * np.sum(rows**2, axis=1)

    @cached_property
    def scores(self) -> Array:
        """Each reading's quantile residual."""
        return self.linear.hierarchy.readings.scores(self.linear.fitted, self.theta, 0 * self.linear.fitted)

    @cached_property
    def chances(self) -> Array:
        """For each run, that of residuals and parameters as far out as its own."""
        tree, standard = self.linear.hierarchy, (self.linear.own - self.priors.means) / self.priors.spreads
        return chdtrc(np.diff(tree.firsts), tree.by_run(self.scores**2) + np.sum(standard**2, axis=1))

    def information(self) -> tuple[Array, Array]:
        """Gilmour's average information on the variances, and the most that each changes a log size by."""
        linear, tree, pull = self.linear, self.linear.hierarchy, self.pull
        design = linear.jacobian[:, tree.own] * self.priors.spreads[tree.run_of]
        moved = np.einsum("nq,nq->n", linear.jacobian[:, tree.own], self.steps[tree.run_of, :, -1])
        rates = self.priors.spread_rates[..., tree.spreads]
        changes = np.hstack([
            np.einsum("nq,nqk->nk", design, (self._follow[..., -1:] * rates)[tree.run_of]),
            (pull.rates * (pull.slope / pull.weight - moved)).T,
        ])  # fmt: skip
        weighted = changes * pull.weight[:, None]
        taken = tree.by_run(design[:, :, None] * weighted[:, None])
        information = 2 * (changes.T @ weighted - np.einsum("rqk,rql->kl", taken, self.inverse @ taken))
        prior = tree.variances.prior_rows(self.variances)[1]
        largest = np.append(np.abs(rates).max(axis=(0, 1)), np.abs(pull.rates).max(axis=1))
        return information + prior.T @ prior, largest
