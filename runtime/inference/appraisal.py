"""What a fit says of its readings: their fitted values, their noise and their influence."""

import logging
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pdekern.runtime.inference import tuning
from pdekern.runtime.inference.binning import Bins
from pdekern.runtime.inference.correlation import SeriesFit, series_fits
from pdekern.runtime.inference.objective import Iterate, Laplace
from pdekern.runtime.inference.residuals import Examination, examine
from pdekern.runtime.inference.weighting import Weighting
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.correlation import tracks_of
from pdekern.runtime.problem.noise import NoiseModel, best_size

log = logging.getLogger(__name__)


class Appraisal:
    """`bins` has one for each part of the study."""

    def __init__(self, laplace: Laplace, bins: list[Bins]) -> None:
        self.laplace, self.bins = laplace, bins
        self.study, self.count = laplace.study, len(laplace.params)
        self.absorbing = laplace.iterate.is_absorbing

    @cached_property
    def influence(self) -> list[Array]:
        """For each part, the (sites, parameters) effect of its readings on the estimates."""
        root = self.laplace.root
        each = enumerate(zip(self.laplace.sites, self.study.columns, strict=True))
        return [
            self.precision(k, sites.jacobian) @ (root[own] @ root[: self.count].T) for k, (sites, own) in each
        ]

    @cached_property
    def series(self) -> list[SeriesFit]:
        laplace, fits = self.laplace, []
        for k, (part, sites) in enumerate(zip(self.study.parts, laplace.sites, strict=True)):
            root = np.hstack([sites.root, sites.jacobian @ laplace.roots[k]])
            fits += series_fits(
                part, laplace.noise[k], sites.residuals, root, self.influence[k], sites.windows
            )
        return fits

    @cached_property
    def weighting(self) -> Weighting:
        """For working readings."""
        return Weighting(self.study, self.bins, self.fitted, self.series)

    @cached_property
    def examination(self) -> Examination:
        if self.study.working and self.bins:  # a sample of windows has only the working readings
            return self.weighting.examination(self.absorbing)
        return examine(self.study.spec, self.series, self.absorbing)

    @property
    def inflation(self) -> float:
        """The most that correlated noise or misfit multiplies a variance by. It flattens the cost too."""
        found, variances = self.examination, self.laplace.quadratic.sd**2
        return found.factor * float(np.max(1 + found.added.mean(axis=0).diagonal() / variances, initial=1.0))

    @cached_property
    def spent(self) -> float:
        """The degrees of freedom that the fit takes from the readings."""
        return sum(float(np.sum(fit.whitened(fit.root) ** 2)) for fit in self.series)

    @cached_property
    def fitted(self) -> list[list[Array]]:
        """For each whole series of each part, the fitted value at every site."""
        each = enumerate(zip(self.bins, self.laplace.sites, strict=True))
        return [bins.fitted(*self._field(k), sites.residuals) for k, (bins, sites) in each]

    @cached_property
    def noises(self) -> dict[str, list[tuple[NoiseModel, Array]]]:
        """For each size of noise, its series with their readings' errors."""
        groups: dict[str, list[tuple[NoiseModel, Array]]] = {}
        for part, fitted in zip(self.study.parts, self.fitted, strict=True):
            for noise, values in zip(part.noises, fitted, strict=True):
                groups.setdefault(noise.key, []).append((noise, noise.errors(values)))
        return groups

    @cached_property
    def sizes(self) -> dict[str, tuple[float, float]]:
        """The best size, with its sd, of each noise that is a parameter or is not normal."""
        total, sizes = sum(len(errors) for group in self.noises.values() for _, errors in group), {}
        for key, group in self.noises.items():
            if group[0][0].iterated and not group[0][0].stated:
                size, sd = best_size(group, self.spent * sum(len(errors) for _, errors in group) / total)
                sizes[key] = (
                    max(size, tuning.LEAST_NOISE * self.study.spreads[self.study.keys.index(key)]),
                    sd,
                )
        return sizes

    @cached_property
    def noise_sizes(self) -> dict[str, float]:
        """As reported. That of a long table rests on every row."""
        sizes = dict(zip(self.study.keys, np.exp(self.laplace.hyper).tolist(), strict=False))
        for key, group in self.noises.items():
            if (size := group[0][0].size) is not None:
                sizes[key] = float(size)
            elif any(bins.active for bins in self.bins):
                sizes[key] = float(np.sqrt(np.mean(np.concatenate([errors for _, errors in group]) ** 2)))
        return sizes

    def log_likelihood(self) -> float:
        """Of the readings at the estimates, with every constant, and with any free field integrated out."""
        laplace, total = self.laplace, 0.0
        for key, group in self.noises.items():
            floor = tuning.LEAST_NOISE * self.study.spreads[self.study.keys.index(key)]
            total += sum(
                model.log_density(errors, max(model.size or self.noise_sizes[key], floor))
                for model, errors in group
            )
        # The marginal cost of the sites stands in for their cost under white noise about the fitted field.
        white = sum(
            0.5 * fit.residuals @ fit.residuals + len(fit.residuals) * np.log(fit.sd) for fit in self.series
        )
        residual = laplace.functions.white @ np.append(laplace.quadratic.best_step, 1.0)
        log_det = laplace.functions.log_det + sum(marginal.log_det for marginal in laplace.marginals)
        return float(total + white - 0.5 * residual @ residual - log_det)

    def precision(self, part: int, columns: Array) -> Array:
        """The inverse covariance of a part's noise, applied to (sites, columns)."""
        problem = self.study.parts[part].problem
        each = zip(problem.observed, problem.by_series(columns), self.laplace.noise[part], strict=True)
        return np.concatenate([observed.precision(rows) / sd**2 for observed, rows, sd in each])

    def correlated(self, iterate: Iterate) -> Iterate | None:
        """With the correlation of the noise that this fit shows, if that is news. The iterate may be on more
        readings than this fit.

        It enters the likelihood only where an unknown function could follow it. That along the space of a
        snapshot does not: it would stress the fine detail, which models leave out.
        """
        study, hyper, problems, change = iterate.study, iterate.hyper.copy(), [], False
        if not self.absorbing or any(o.extent is not None for p in study.parts for o in p.problem.observed):
            return None
        found, times = self.examination, {study.spec.time, iterate.solver.time}
        for part in study.parts:
            observed = []
            for one, key in zip(part.problem.observed, (noise.key for noise in part.noises), strict=True):
                noise, old, new = found.likeliest.get(key), one.correlation, None
                if noise and noise.share and (old or iterate.priors or not found.misfit):
                    tracks = tracks_of(one.points, study.spec.time)
                    new = noise.along(tracks) if tracks and times <= {None, tracks.axis} else None
                if noise and (new or old):
                    sd = next(fit.sd for fit in reversed(self.series) if fit.key == key)
                    hyper[study.keys.index(key)] = np.log(sd) + 0.5 * np.log(noise.variance)
                    ratio = new.share * new.length / (old.share * old.length) if new and old else 0.0
                    change |= not 0.6 < ratio < 1.7
                observed.append(replace(one, correlation=new))
            problems.append(part.problem.with_series(observed))
        log.debug("the likeliest noises are %s", found.likeliest)
        return replace(iterate, hyper=hyper).with_study(study.with_problems(problems)) if change else None

    def _field(self, part: int) -> tuple[Any, Array]:
        """The mean, if bins need it, and the unknowns."""
        own, laplace = self.study.columns[part], self.laplace
        mean = laplace.marginals[part].guess(laplace.step[own]).mean if self.bins[part].active else None
        return mean, (laplace.iterate.unknowns + laplace.step)[own]
