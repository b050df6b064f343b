"""A peak of the posterior on one discretisation, and what must change next before it can be trusted.

In turn: the weights of the readings, the mesh, the correlation of the noise, the bases of unknown functions,
the bins of a long table, and the pull of the log determinant.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pdekern.runtime.gp.prior import carried
from pdekern.runtime.inference import tuning
from pdekern.runtime.inference.binning import Bins
from pdekern.runtime.inference.correlation import SeriesFit, series_fits
from pdekern.runtime.inference.descent import descend
from pdekern.runtime.inference.objective import Iterate, Laplace
from pdekern.runtime.inference.quality import is_weak, unchanged
from pdekern.runtime.inference.residuals import Examination, examine
from pdekern.runtime.inference.shrinkage import unshrunk
from pdekern.runtime.inference.weighting import Weighting
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import Progress
from pdekern.runtime.problem.noise import NoiseModel, best_size
from pdekern.runtime.solvers.base import TooLarge, Unsolved

Next = tuple[Iterate | Laplace, list[Bins]]

_STALLS = 4  # rounds in which nothing changes and Gauss-Newton still does not converge
_EXAMINATIONS = 4  # changes of the correlation, which could otherwise alternate for ever

log = logging.getLogger(__name__)


class Spurious(Exception):
    """A fit owed its low cost to the error of a coarse mesh."""


class Peak:
    """A stage for `refine_until`. `bins` has one for each part of the study.

    Unless `patient`, it may raise `Spurious`.
    """

    laplace: Laplace
    left: Array | float  # the share of the last move that may be still to come
    error: float
    stalls: int
    examined: int
    remeshing: bool  # whether the next stage is on a finer discretisation
    finest: bool  # whether there is none
    moved: Array | float  # by the last such change
    chance: Array | float  # the sd of that move, where it came from readings that narrow windows had not used

    def __init__(
        self,
        start: Iterate | Laplace,
        bins: list[Bins],
        progress: Progress,
        before: "Peak | None" = None,
        patient: bool = True,
    ) -> None:
        self.bins, self.progress, self.patient = bins, progress, patient
        iterate = start.iterate if isinstance(start, Laplace) else start
        if iterate.is_windowed and iterate.tilt is not None:
            start = replace(iterate, tilt=None)
        progress(f"fitting on {iterate.states[0].description}")
        self.absorbing = bool(iterate.solver.free_axes or iterate.priors)
        coarse = bool(before and before.error > 30)
        tolerance = (tuning.FREE_TOLERANCE if self.absorbing else tuning.TOLERANCE) * (10 if coarse else 1)
        known = start if isinstance(start, Laplace) else before and before.laplace
        if iterate.is_windowed and known and not is_weak(known):
            tolerance = tuning.WINDOWED_TOLERANCE
        if before and before.remeshing and before.laplace.is_frugal and not iterate.is_windowed:
            start = iterate.linearised()  # a check needs no new hyperparameters, unless it fails
            sound = all(error.size <= 1 for error in before.errors) and unchanged(before.laplace, start)
            start.is_tuned = sound and not before.examination.misfit
            tolerance = tuning.ROUGH_TOLERANCE if start.is_tuned else tolerance
        steps = 5 if coarse else tuning.STEPS // 2 if iterate.priors and not before else tuning.STEPS
        self.laplace, self.converged = descend(start, steps, tolerance)
        self.study, self.count = self.laplace.study, len(self.laplace.params)
        if iterate.scoring:
            self.bins = [own.with_whole(p.problem) for own, p in zip(bins, self.study.parts, strict=True)]
        shrunk = self.laplace.estimate
        if iterate.is_windowed and not iterate.priors:
            self.laplace = unshrunk(self.laplace, self.precision)
        self.bias = shrunk - self.laplace.estimate
        self.stalls, self.examined = (before.stalls, before.examined) if before else (0, 0)
        self._sharpening = False
        self.finest = bool(before and before.finest)
        self.moved, self.chance = (before.moved, before.chance) if before else (np.inf, 0.0)
        self.left = before.left if before else 1.0
        if before and before.remeshing:
            self.moved = np.abs(self.laplace.estimate - before.laplace.estimate)
            old, new = before.laplace.quadratic.sd, self.laplace.quadratic.sd
            self._sharpening = self.laplace.is_frugal and bool(np.any(new < tuning.SHARPER * old))
            if iterate.is_windowed:  # Hausman's test, with a floor since the windows are not nested
                self.chance = np.sqrt(np.maximum(old**2 - new**2, 0.25 * new**2))
                self.left = np.clip(new / old, 0.5, 1.0)  # the error falls at least as the sd does
        self.gained = before.laplace.peak_cost - self.laplace.peak_cost if before else 0.0
        sites = sum(len(part.problem.sites) for part in self.study.parts)
        worse = self.gained < -(tuning.OUTCLASSED + 0.2 * sites)  # as a fifth more in the residuals is
        if worse and not patient and before and before.error > tuning.WORST_ERROR:
            raise Spurious
        self.error = 0.0
        # A function that chases correlated noise grows ever wilder, and no mesh mends that.
        chasing = bool(iterate.priors) and not (self.converged or coarse)
        self._next = self._reweighted() or (self._correlated() if chasing else None) or self._finer()
        self.remeshing = self.error > 1 and not self.finest
        if not self._next and self.converged:
            self._next = self._correlated() or self._adapted() or self._rebinned() or self._tilted()
        if not self._next and (coarse or not self.converged):
            self.stalls += not coarse
            self._next = self._adapted() or (lambda: (self.laplace, self.bins))
        self.error = max(self.error, 2.0) if self._next else 0.0
        laplace = self.laplace
        log.debug("%s +- %s, at a cost of %.6g", laplace.estimate, laplace.quadratic.sd, laplace.peak_cost)

    def refined(self) -> "Peak":
        if self.stalls >= _STALLS or not self._next:
            raise Unsolved("more steps do not help")
        following, self._next = self._next, None  # it refers to this stage, and would keep its factors alive
        try:
            start = following()
        except TooLarge:  # the finest discretisation must still meet every row of a long table
            if self.fault or self.errors[0].changes is not None or not (rebinned := self._rebinned()):
                raise
            start, self.remeshing, self.finest = rebinned(), False, True
        return Peak(*start, self.progress, self, self.patient)

    @property
    def fault(self) -> str | None:
        """What error is left goes into the intervals, unless the discretisation still decides the answer."""
        local = self.laplace.quadratic
        if not self.converged or "errors" not in vars(self):
            return "the estimates did not converge"
        worst = tuning.WORST_SHIFT * (local.sd + self.chance) + np.abs(self.bias)
        if np.any(self.shift > np.maximum(worst, 1e-3 * local.scales)):
            return "a finer discretisation still moves the estimates"
        if self.errors[0].changes is not None and self.error > tuning.WORST_ERROR and self._is_blurred():
            return "the residuals cannot be told from the error of the discretisation"
        return next((error.fault for error in self.errors if error.fault), None)

    @cached_property
    def errors(self) -> list:
        """Each part's estimate of its discretisation's."""
        laplace = self.laplace
        each = enumerate(zip(laplace.marginals, self.study.columns, strict=True))
        return [marginal.error(laplace.step[own], partial(self._goals, k)) for k, (marginal, own) in each]

    @property
    def shift(self) -> Array:
        """How far a finer discretisation may move each estimate."""
        if self.errors[0].changes is None:
            excess = np.sqrt(np.maximum(self.moved**2 - self.chance**2, 0))
            return np.hypot(self.left * excess, tuning.BIAS_LEFT * self.bias)
        pairs = zip(self.errors, self.influence, strict=True)
        return np.abs(np.concatenate([error.changes.T @ own for error, own in pairs])).sum(axis=0)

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
        if self.study.working:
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

    def _is_blurred(self) -> bool:
        """Whether the residuals have a pattern, or were still shrinking with the mesh."""
        noisy = np.exp(self.laplace.hyper[: len(self.study.keys)]) > tuning.BLURRED * self.study.spreads
        return bool(self.examination.misfit or (noisy.all() and self.gained > tuning.OUTCLASSED))

    def _field(self, part: int) -> tuple[Any, Array]:
        """The mean, if bins need it, and the unknowns."""
        own, laplace = self.study.columns[part], self.laplace
        mean = laplace.marginals[part].guess(laplace.step[own]).mean if self.bins[part].active else None
        return mean, (laplace.iterate.unknowns + laplace.step)[own]

    def _goals(self, part: int, change: Array) -> Array:
        """Each of the part's estimates, and the fit at its sites, which must not pass for misfit."""
        local, own, root = self.laplace.quadratic, self.study.parts[part], self.laplace.sites[part].root
        sharing = np.array(
            [1 if one.per_run else len(self.study.parts) for one in own.problem.parameters.each]
        )
        allowed = np.maximum(tuning.DISCRETISATION * local.sd, 1e-6 * local.scales)[own.columns] / sharing
        allowed[len(own.problem.parameters.names) :] = np.inf  # a function's level is no estimate of its own
        # With exact data, a fixed fraction of the spread is enough.
        pairs = zip(own.problem.observed, self.laplace.noise[part], strict=True)
        limit = np.sqrt(2.0 + 1e-10 * sum(one.counts.sum() * (one.spread / sd) ** 2 for one, sd in pairs))
        if any(len(curve.bases) > 1 for curve in own.problem.curves):  # a map takes up much of any error
            limit = np.sqrt(limit**2 + tuning.ABSORBED * self.spent / len(self.study.parts))
        pulled = self.precision(part, change[:, None])
        pulled -= self.precision(part, root @ (root.T @ pulled))
        overall = pulled / (limit * np.sqrt(abs(change @ pulled)) + 1e-300)
        return np.hstack([self.influence[part][:, own.columns] / allowed, overall])

    def _with_bins(self, bins: list[Bins], iterate: Iterate | None = None) -> Next:
        iterate = iterate or self.laplace.iterate
        return iterate.with_study(iterate.study.with_problems([one.problem for one in bins])), bins

    def _reweighted(self) -> Callable[[], Next] | None:
        if self.study.working and (study := self.weighting.following()):
            bins = [own.with_whole(part.problem) for own, part in zip(self.bins, study.parts, strict=True)]
            # Where a pass over the readings is dear, so many of them leave the cost quadratic.
            scoring = not (self.laplace.iterate.is_windowed or any(own.active for own in bins))
            return partial(self._with_bins, bins, replace(self.laplace.iterate, study=study, scoring=scoring))
        if not any(noise.iterated for part in self.study.parts for noise in part.noises):
            return None
        parts, bins, change = [], [], 0.0
        for part, own, fitted in zip(self.study.parts, self.bins, self.fitted, strict=True):
            noises = list(part.noises)
            for k, (old, values) in enumerate(zip(part.noises, fitted, strict=True)):
                if old.iterated:
                    size = self.sizes[old.key][0] if old.key in self.sizes else old.size or 0.0
                    noises[k] = new = old.reweighted(old.errors(values), size)
                    resized = 1.0 if old.size is None else abs(size - old.size) / (size or 1.0)
                    change = max(change, resized, np.max(np.abs(new.robustness - old.robustness)))
            each = zip(noises, own.whole.observed, strict=True)
            observed = [
                replace(n.observed(), correlation=o.correlation) if n.iterated else o for n, o in each
            ]
            bins.append(own.with_whole(own.whole.with_series(observed)))
            parts.append(replace(part, noises=tuple(noises)))
        iterate = replace(self.laplace.iterate, study=replace(self.study, parts=tuple(parts)))
        return partial(self._with_bins, bins, iterate) if change > tuning.REWEIGHTED else None

    def _finer(self) -> Callable[[], Next] | None:
        local, sizes = self.laplace.quadratic, np.array([error.size for error in self.errors])
        if self.errors[0].changes is None:  # only a second fit can tell
            share = tuning.RECUT if self.laplace.iterate.is_windowed else tuning.REFITTED
            allowed = share * local.sd + tuning.CHANCE * self.chance + tuning.BIAS_LEFT * np.abs(self.bias)
            moving = np.any(self.moved > np.maximum(allowed, 1e-6 * local.scales))
            sizes = sizes.clip(2.0 * (moving or self._sharpening or np.ndim(self.moved) == 0))
        self.error, iterate = sizes.max(), self.laplace.iterate
        log.debug("the discretisation is off by %.3g tolerances", self.error)
        if self.finest or not self.error > 1:
            return None

        def finer() -> Next:
            each = zip(self.errors, sizes, iterate.states, strict=True)
            return replace(
                iterate, states=tuple(e.refined() if size > 1 else s for e, size, s in each)
            ), self.bins

        return finer

    def _correlated(self) -> Callable[[], Next] | None:
        """Where an unknown function could follow correlated noise, the correlation enters the likelihood.

        That along the space of a snapshot does not: it would stress the fine detail, which models leave out.
        """
        if not self.absorbing or self.examined >= _EXAMINATIONS or any(bins.active for bins in self.bins):
            return None
        fits, bins, change = iter(self.series), [], False
        found, hyper = self.examination, self.laplace.hyper.copy()
        times = {self.study.spec.time, self.laplace.iterate.solver.time}
        for own in self.bins:
            observed = []
            for one, fit in zip(own.whole.observed, fits, strict=False):
                noise, old, new = found.likeliest.get(fit.key), one.correlation, None
                if noise and fit.tracks and times <= {None, fit.tracks.axis}:
                    new = (
                        noise.along(fit.tracks)
                        if old or self.laplace.iterate.priors or not found.misfit
                        else None
                    )
                if noise and (new or old):
                    hyper[self.study.keys.index(fit.key)] = np.log(fit.sd) + 0.5 * np.log(noise.variance)
                    ratio = new.share * new.length / (old.share * old.length) if new and old else 0.0
                    change |= not 0.6 < ratio < 1.7
                observed.append(replace(one, correlation=new))
            bins.append(own.with_whole(own.whole.with_series(observed)))
        log.debug("the likeliest noises are %s", found.likeliest)
        self.examined += change
        return partial(self._with_bins, bins, replace(self.laplace.iterate, hyper=hyper)) if change else None

    def _adapted(self) -> Callable[[], Next] | None:
        laplace, iterate = self.laplace, self.laplace.iterate
        noise, own, shared = iterate.split(laplace.hyper)
        states, found = [marginal.adapted() for marginal in laplace.marginals], laplace.functions.adapted()
        if not (found or any(states)):
            return None
        own = np.median([state.hyper for state in states if state], axis=0) if all(states) else own
        pairs = zip(states, iterate.states, strict=True)
        priors, shared = found or (iterate.priors, shared)
        hyper = np.concatenate([noise, own, shared])
        iterate = replace(iterate, states=tuple(new or old for new, old in pairs), hyper=hyper)
        if not found:
            return lambda: (iterate, self.bins)
        unknowns = np.append(iterate.params, carried(iterate.priors, iterate.unknowns[self.count :], priors))
        each = zip(self.study.first.curves, priors, strict=True)
        curves = [replace(curve, bases=prior.traces[0].bases) for curve, prior in each]
        bins = [one.with_whole(one.whole.with_curves(curves)) for one in self.bins]
        return partial(self._with_bins, bins, replace(iterate, unknowns=unknowns, priors=tuple(priors)))

    def _rebinned(self) -> Callable[[], Next] | None:
        if not any(bins.active for bins in self.bins):
            return None
        self.progress("checking the fit against every row")
        rough = not self.bins[0].passes
        each = enumerate(self.bins)
        bins = [own.following(*self._field(k), None if rough else self.fitted[k]) for k, own in each]
        if not rough and all(a.cells == b.cells for a, b in zip(bins, self.bins, strict=True)):
            move, seen, local = np.zeros(self.count), 0.0, self.laplace.quadratic
            for k, (new, old) in enumerate(zip(bins, self.bins, strict=True)):
                series = zip(new.problem.observed, old.problem.observed, strict=True)
                changes = [a.values - b.values for a, b in series]
                move += np.concatenate(changes) @ self.influence[k]
                for one, change, sd in zip(old.problem.observed, changes, self.laplace.noise[k], strict=True):
                    seen += one.counts @ change**2 / (sd**2 + 1e-10 * one.spread**2 * one.counts.sum())
            allowed = np.maximum(tuning.BINNED * local.sd, 1e-7 * local.scales)
            if np.all(np.abs(move) <= allowed) and seen < 2 + tuning.ABSORBED * self.spent:
                return None
        self.converged = False
        return partial(self._with_bins, bins)

    def _tilted(self) -> Callable[[], Next] | None:
        """Gauss-Newton leaves out the log determinant of a free field's covariance, which moves the peak."""
        laplace, local = self.laplace, self.laplace.quadratic
        weak = (local.sd > tuning.CURVED * local.scales) & (local.sd < local.scales)
        free = laplace.sites[0].root.size and not laplace.iterate.priors
        if laplace.iterate.tilt is not None or not (free and weak.any()):
            return None
        tilted = laplace.tilted()
        if np.any(np.abs(tilted.estimate - laplace.estimate) > local.sd):
            return lambda: (tilted, self.bins)
        self.laplace = tilted
        vars(self).pop("fitted", None)
        return None
