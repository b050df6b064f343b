"""A fit to working readings: their next weights, the tests of their residuals, and their noise's errors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pdekern.runtime.inference.binning import Bins
from pdekern.runtime.inference.correlation import SeriesFit
from pdekern.runtime.inference.dispersion import Dispersion
from pdekern.runtime.inference.residuals import QUANTILES, Examination, examine
from pdekern.runtime.inference.sizing import Readings, Sizing
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.quantiles import sd_of
from pdekern.runtime.numerics.variances import profiled
from pdekern.runtime.problem.study import Study

_SETTLED = 0.05  # of an sd: what other weights may move an estimate, or a fitted value, by
_MOST_WIDER = 3.0  # times: what the fit's own freedom may widen the interval of a noise's parameter by
_PROFILED = 8  # parameters of the noise, past which each is taken to be normal


class Weighting:
    """From each part's `fitted` values at every site of its whole series, and each series' `fits`."""

    def __init__(
        self, study: Study, bins: Sequence[Bins], fitted: Sequence[Sequence[Array]], fits: Sequence[SeriesFit]
    ) -> None:
        self.study, self.fits, self.at_sites, self.noises = study, fits, fitted, study.working
        self.readings, leverages = Readings(self.noises), []
        cells = [own for one in bins for own in one.cells]
        # For each reading, the site that the solver saw it at.
        self._sites = [
            n.sites[1] if own is None else own.of[n.sites[1]]
            for n, own in zip(self.noises, cells, strict=True)
        ]
        for noise, fit, site in zip(self.noises, fits, self._sites, strict=True):
            spent = np.sum(fit.whitened(fit.root) ** 2, axis=1).clip(0, 1)
            leverages.append((spent / np.bincount(site, noise.weights))[site] * noise.weights)
        each = zip(self.noises, (values for own in fitted for values in own), strict=True)
        self.fitted = np.concatenate([values[noise.sites[1]] for noise, values in each])
        self.sizing = Sizing(self.readings, self.fitted, np.concatenate(leverages))
        self.held: Array | None = None  # the theta that gave the present weights
        if self.noises[0].theta is not None:
            self.held = np.empty(len(self.sizing.parameters))
            for noise, slots in zip(self.noises, self.readings.slots, strict=True):
                self.held[slots] = noise.theta
        self.theta = self.sizing.best(self.held)

    def following(self) -> Study | None:
        """With the working readings of these fitted values and the best theta, if those change anything."""
        study = self.study.sized([self.theta[slots] for slots in self.readings.slots]).about(self.at_sites)
        if self.held is None:
            return study
        cost = self.sizing(self.held)[0] - self.sizing(self.theta)[0]
        each = zip(study.working, self.noises, np.split(self.fitted, self.readings.ends[1:-1]), strict=True)
        moved = self._moves(np.concatenate([new.slopes(at) - old.slopes(at) for new, old, at in each]))[1]
        return study if max(2 * cost, np.mean(moved**2) if len(moved) else 0.0) > _SETTLED**2 else None

    def examination(self, absorbing: bool) -> Examination:
        """On quantile residuals, under the likeliest dispersion of any counts."""
        count = self.fits[0].influence.shape[1]
        excess, added = np.zeros(len(self.fitted)), np.zeros((1, count, count))
        messages, plain = list[str | None](), True
        for block in (block for block in self.readings.blocks if block.scatter.counted):
            found = Dispersion.of(
                block.scatter, self.fitted[block.rows], self.sizing.leverages[block.rows], QUANTILES
            )
            excess[block.rows], added = found.likeliest, added + found.added(self._influence[block.rows])
            messages, plain = [*messages, found.message(block.name)], plain and found.poisson > 0.5
        scores, fits = self.readings.scores(self.fitted, self.theta, excess), []
        each = (np.split(one, self.readings.ends[1:-1]) for one in (scores, excess))
        for fit, site, own, more in zip(self.fits, self._sites, *each, strict=True):
            counts = np.bincount(site)
            residuals = np.bincount(site, own) / np.sqrt(counts)
            scatter = fit.sd**2 * (own @ own - residuals @ residuals) * (fit.observed.extent is None)
            # The tests take the fit to have followed the residuals, so it follows what these add to its own.
            residuals -= fit.root @ (fit.whitened(fit.root).T @ fit.whitened(residuals - fit.residuals))
            influence = fit.influence * np.sqrt(1 + np.bincount(site, more) / counts)[:, None]
            fits.append(
                replace(
                    fit,
                    observed=replace(fit.observed, scatter=scatter),
                    residuals=residuals,
                    influence=influence,
                )
            )
        seen = examine(self.study.spec, fits, absorbing)
        field = seen.field_factor * (1 + excess.mean())
        misfit = seen.misfit or next(filter(None, messages), None)
        return replace(
            seen, added=seen.added + added, misfit=misfit, field_factor=field, plain=seen.plain and plain
        )

    @cached_property
    def cov(self) -> Array:
        """Of theta, with the fit free to follow it."""
        own = self.sizing.covariance(self.theta)
        sd, follows = np.sqrt(own.diagonal()), self._coupling[1]
        root = np.linalg.cholesky(own / np.outer(sd, sd) + 1e-12 * np.eye(len(sd))) * sd[:, None]
        shares, directions = np.linalg.eigh(root.T @ follows.T @ follows @ root)
        root = root @ directions / np.sqrt((1 - shares).clip(_MOST_WIDER**-2))
        return root @ root.T

    @property
    def added(self) -> Array:
        """What the error of theta adds to the covariance of the estimates."""
        return self._coupling[0] @ self.cov @ self._coupling[0].T

    @property
    def freedom(self) -> float:
        """Of the estimates' variances, by Satterthwaite's rule."""
        shares = self._influence**2 / (np.sum(self._influence**2, axis=0) + 1e-300)
        rates = self.readings.pull(self.fitted, self.theta).rates @ shares
        return max(0.5 / np.max(np.sum(rates * (self.cov @ rates), axis=0), initial=5e-7), 1.0)

    def estimates(self) -> dict[str, tuple[float, float, float, float, Array | None]]:
        """For each parameter that the model names: its value, sd, bounds and any quantiles."""
        parameters, found = self.sizing.parameters, {}
        own = self.sizing.covariance(self.theta).diagonal()
        for k, one in enumerate(parameters.each):
            if not one.name.endswith(".noise"):
                sd, table = float(np.sqrt(self.cov[k, k])), None
                if len(own) <= _PROFILED:
                    width = sd / np.sqrt(own[k])
                    table = profiled(self.sizing, self.theta, k, parameters.lower, parameters.upper, width)
                found[one.name] = (
                    float(self.theta[k]),
                    sd if table is None else sd_of(table),
                    one.lower,
                    one.upper,
                    table,
                )
        return found

    @cached_property
    def _influence(self) -> Array:
        """The (readings, parameters) effect on the estimates of an error of one sd in each."""
        each = zip(self.noises, self.fits, self._sites, strict=True)
        return np.concatenate([
            fit.influence[site] * np.sqrt(noise.weights / np.bincount(site, noise.weights)[site])[:, None]
            for noise, fit, site in each
        ])  # fmt: skip

    @cached_property
    def _coupling(self) -> tuple[Array, Array]:
        """As `_moves`, with a column for a unit change in each of theta."""
        pull, columns = self.readings.pull(self.fitted, self.theta), []
        for k, rates in enumerate(pull.rates):
            step = 1e-4 / (np.abs(rates).max() or 1.0)
            other = self.readings.pull(self.fitted, self.theta + step * (np.arange(len(self.theta)) == k))
            columns.append(self._moves((other.slope - pull.slope) / step))
        shapes = self.fits[0].influence.shape[1], len(self._moves(pull.slope)[1])
        first, second = (
            np.reshape([c[k] for c in columns], (len(columns), n)).T for k, n in enumerate(shapes)
        )
        return first, second

    def _moves(self, slopes: Array) -> tuple[Array, Array]:
        """What a change in each reading's slope moves the estimates by, and the fit by in its own sds."""
        estimates, fitted = 0.0, dict[int, Array]()
        parts = [k for k, part in enumerate(self.study.parts) for _ in part.noises]
        each = zip(parts, self.fits, self._sites, np.split(slopes, self.readings.ends[1:-1]), strict=True)
        for part, fit, site, own in each:
            white = np.bincount(site, own) * fit.sd / np.sqrt(fit.observed.counts)
            estimates, fitted[part] = (
                estimates + white @ fit.influence,
                fitted.get(part, 0.0) + white @ fit.root,
            )
        return np.asarray(estimates), np.concatenate(list(fitted.values()))
