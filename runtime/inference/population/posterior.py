"""What is uncertain of a population: its variances by their profiles, and all else averaged over those."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from pdekern.runtime.inference.population.mixed import Mixed
from pdekern.runtime.inference.population.residuals import examine
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.quantiles import HUGE, SCORES, sd_of
from pdekern.runtime.numerics.variances import covariance, profiled

_MANY = 300  # runs, from which the variances are sure enough for a few values to stand for them
_VALUES = {False: 256, True: 16}
_WIDER = 1.4  # than the variances' own distribution, so that those values reach its tails
_CLEAR = 0.5  # sd over value, below which a positive location is taken to be normal in its logarithm


class Posterior:
    """About the peak `mixed`. Any `misfit` multiplies the variances of the locations by `factor`."""

    def __init__(self, mixed: Mixed) -> None:
        self.mixed, self.tree, linear = mixed, mixed.linear.hierarchy, mixed.linear
        self.misfit, self.factor = examine(mixed)
        variances, best = self.tree.variances, mixed.variances
        self.variance_tables = [
            profiled(linear.restricted, best, k, variances.lower, variances.upper) for k in range(len(best))
        ]
        self.variance_sd = np.array(list(map(sd_of, self.variance_tables)))
        cov = covariance(mixed.information()[0], best)
        self.correlation = 0.99 * cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal())) + 0.01 * np.eye(
            len(best)
        )
        self.centre, self.many = mixed.shared[self.tree.locations], len(linear.own) > _MANY
        # A Latin hypercube, which is weighted back to the distribution.
        levels = _WIDER * ndtri((np.arange(count := _VALUES[self.many]) + 0.5) / count)
        scores = np.random.default_rng(0).permuted(np.repeat(levels[:, None], len(best), axis=1), axis=0)
        weights = np.exp(-0.5 * (1 - _WIDER**-2) * np.sum(scores**2, axis=1))
        self._weights, shifts, covs = weights / weights.sum(), [], []
        self.own_cov = np.zeros(mixed.roots.shape)  # of each run's own parameters, at known locations
        for weight, variances_there in zip(self._weights, self._variances(scores), strict=True):
            other = Mixed(linear, variances_there)
            shifts.append(other.shift - mixed.shift)
            covs.append(self.factor * other.cov)
            gaps = other.steps @ np.append(shifts[-1], 1.0) - mixed.steps @ np.append(shifts[-1], 1.0)
            self.own_cov += weight * (
                other.roots @ other.roots.transpose(0, 2, 1) + gaps[:, :, None] * gaps[:, None]
            )
        self._shifts, self._sds = np.array(shifts), np.sqrt([cov.diagonal() for cov in covs])

    @cached_property
    def location_tables(self) -> list[Array]:
        """Quantiles at `SCORES`."""
        tables = []
        for shifts, sds in zip(self._shifts.T, self._sds.T, strict=True):
            steps = np.median(sds) * np.sinh(np.linspace(-9, 9, 721))
            shares = ndtr((steps[:, None] - shifts) / sds) @ self._weights
            tables.append(np.interp(SCORES, ndtri(shares.clip(1e-12, 1 - 1e-12)), steps))
        return list(self._locations(np.reshape(tables, (-1, len(SCORES))).T).T)

    @cached_property
    def cov(self) -> Array:
        """Of the locations, as wide as their intervals are."""
        ratios = np.array(list(map(sd_of, self.location_tables))) / np.sqrt(self.mixed.cov.diagonal())
        return self.mixed.cov * np.outer(ratios, ratios)

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """(count, variances), (count, locations) and (count, runs, own), each given those before it."""
        linear, here = self.mixed.linear, self.mixed
        variances = self._variances(rng.standard_normal((count, len(here.variances))))
        steps, own = np.empty((count, len(self.centre))), np.empty((count, *linear.own.shape))
        for k in range(count):
            here = here if self.many else Mixed(linear, variances[k])
            errors = np.sqrt(self.factor) * here.quadratic.root @ rng.standard_normal(len(self.centre))
            steps[k] = here.shift - self.mixed.shift + errors
            errors = np.einsum("rqk,rk->rq", here.roots, rng.standard_normal(linear.own.shape))
            own[k] = linear.own + here.steps @ np.append(steps[k], 1.0) + errors
        bounds = self.tree.parameters.lower[self.tree.own], self.tree.parameters.upper[self.tree.own]
        return variances, self._locations(steps), self.tree.natural(own).clip(*bounds)

    def _variances(self, scores: Array) -> Array:
        """At these independent normal scores."""
        scores, best = scores @ np.linalg.cholesky(self.correlation).T, self.mixed.variances
        values = [
            np.interp(column, SCORES, table)
            for column, table in zip(scores.T, self.variance_tables, strict=True)
        ]
        # Where the data set no limit, far beyond the last value that they could tell from it.
        largest = np.array(
            [np.abs(table[np.abs(table) < 1e-100 * HUGE]).max(initial=0) for table in self.variance_tables]
        )
        return np.reshape(values, scores.T.shape).T.clip(
            -10 * largest - np.abs(best), 10 * largest + np.abs(best)
        )

    def _locations(self, steps: Array) -> Array:
        """After these (..., locations) steps of the linear model."""
        parameters = self.tree.location_parameters
        logged = (parameters.lower >= 0) & (self.mixed.quadratic.sd < _CLEAR * self.centre)
        scaled = self.centre * np.exp((steps / np.where(logged, self.centre, np.inf)).clip(-50, 50))
        return np.where(logged, scaled, self.centre + steps).clip(parameters.lower, parameters.upper)
