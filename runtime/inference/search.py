"""The one search for the peaks of the posterior.

Starts come from the model's text, from regression on the data alone, from soft versions of the equations and
at random. Each is fitted to the opening stretch of the record, over which a wrong period matters little, and
then to ever more of it. The search goes on while the fit is far above the noise that the data themselves show.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, cycle

import numpy as np

from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.inference import tuning
from pdekern.runtime.inference.beginning import Beginning
from pdekern.runtime.inference.objective import FAILURES, Laplace, descend
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.inference.refinement import refine_until
from pdekern.runtime.inference.starts import balanced, drawn, matched, natural
from pdekern.runtime.inference.survey import guess_of, robust_sd
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.options import Options
from pdekern.runtime.solvers.base import Solver

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    params: Array
    share: float = 1.0  # of the record that it is fitted to first
    guesses: Sequence[Guess] = ()  # for the first parts of that stretch
    patient: bool = True
    least_noise: float = tuning.LEAST_NOISE


class Search:
    """After `run`, `peaks` holds every one that was refined, best first, and `closest` the best rough fit."""

    def __init__(self, beginning: Beginning, relaxations: Sequence[Solver], options: Options) -> None:
        self.begin, self.relaxations, self.options = beginning, relaxations, options
        self.survey, self.study, self.solver = beginning.survey, beginning.study, beginning.solver
        self.rng, self.free = np.random.default_rng(options.seed), bool(self.solver.free_axes)
        self.all_read = len(self.study.first.direct()) == len(self.study.spec.fields)
        self.few = self.free and self.study.readings <= tuning.FEW_READINGS
        self.peaks: list[Peak] = []
        self.closest: Laplace | None = None
        self.failure = "the model could not be solved"  # the last cause
        self._unique, self._confirmed, self._roughest = False, 0, np.inf
        self._centres: list[Array] = []  # of the random starts
        self._climbed: dict[
            float, list[tuple[Array, float]]
        ] = {}  # estimates and costs, by share of the record
        self._dropped: list[Laplace] = []  # whose refinement failed
        self._relaxed: Start | None = None

    def run(self) -> None:
        for start in self._first_starts():
            self._centres.append(start.params)
            self._climb(start)
            if self._is_content() and not self.few:
                break
        visible = len(self.study.parameters.names)
        if visible and not self._is_certain():
            self.options.progress("searching other starts")
            for number in range(tuning.FREE_ROUNDS if self.free else tuning.SEARCH_ROUNDS):
                self._scatter(number)
                for params in self._revived():
                    self._climb(self._start_like_others(params))
                if self._is_content():
                    break
                if (
                    self._confirmed >= tuning.CONFIRMED
                    and self.closest
                    and self._is_near(self.closest)
                    and not self._is_weak(self.closest)
                ):
                    break
        if self.closest and not (self.peaks and self.peaks[0].laplace.peak_cost < self.closest.peak_cost + 1):
            self._refine(self.closest, last=True)
        if self.peaks and not (self._unique or self.free):
            self._exchange()

    def unexplained(self, laplace: Laplace) -> Array:
        """For each noise, the residuals' size over the readings' spread."""
        groups: list[list[Array]] = [[] for _ in laplace.study.keys]
        for part, keys, sites in zip(laplace.study.parts, laplace.study.key_of, laplace.sites, strict=True):
            for key, residuals in zip(keys, part.problem.by_series(sites.residuals), strict=True):
                groups[key].append(residuals)
        heavy = any(noise.df < np.inf for noise in laplace.study.parts[0].noises)
        sizes = [robust_sd(e) if heavy else np.sqrt(np.mean(e**2)) for e in map(np.concatenate, groups)]
        return sizes / laplace.study.spreads

    def above_noise(self, laplace: Laplace) -> Array:
        """For each noise, the residuals' size over that of the noise that the data alone show."""
        counts = np.mean([np.mean(1 / one.counts) for one in laplace.study.first.observed]) ** -0.5
        floor = np.maximum(self.survey.noise / counts / laplace.study.spreads, tuning.EXACT)
        return self.unexplained(laplace) / floor

    def _is_near(self, laplace: Laplace) -> bool:
        near = self.unexplained(laplace) < tuning.NEAR
        return bool(
            near.all() or np.all(near | (self.above_noise(laplace) < 1.2) & (self.survey.noise < np.inf))
        )

    def _is_weak(self, laplace: Laplace) -> bool:
        """Whether a parameter is barely fixed, or has lost its effect."""
        local, shown = laplace.quadratic, len(self.study.parameters.names)
        at_bound = np.minimum(-local.limits[0], local.limits[1]) < 2 * local.sd
        return bool(np.any(((local.sd > 0.1 * local.scales) | at_bound)[:shown]))

    def _is_poor(self, peak: Peak) -> bool:
        """Sparse readings of a fast wave leave residuals that look like noise, but are as large as the signal."""
        found, far = peak.examination, self.unexplained(peak.laplace) > tuning.NEAR
        correlated = np.array(
            [key in found.likeliest and found.likeliest[key].share > 0 for key in peak.study.keys]
        )
        if self._unique and not (
            found.misfit or far.any() or correlated.any() or self._is_weak(peak.laplace)
        ):
            return False
        allowed = np.where(correlated & (not found.misfit), tuning.CORRELATED, tuning.ABOVE_NOISE)
        allowed = np.where(far, 0.0 if self._confirmed < 2 else 1.2, allowed)
        return bool(np.any(self.above_noise(peak.laplace) > allowed))

    def _is_content(self) -> bool:
        return bool(self.peaks) and not self._is_poor(self.peaks[0])

    def _is_certain(self) -> bool:
        if (
            not self.peaks
            or self.options.starts
            or self._is_poor(peak := self.peaks[0])
            or peak.examination.misfit
        ):
            return False
        local, shown = peak.laplace.quadratic, len(self.study.parameters.names)
        if self.free:  # between a few sensors the field is free enough to give the evidence several peaks
            weak = np.any((local.sd > 0.15 * np.abs(peak.laplace.params))[:shown])
            return self.few or self.solver.time is None or not (weak or self.study.first.few_sensors)
        return self.all_read and not self._is_weak(peak.laplace)

    @cached_property
    def _natural(self) -> Array:
        return self.study.spread_out(natural(self.study.first))

    @cached_property
    def _opening(self) -> Start:
        """From regression on the first stretch."""
        share = self.begin.opening
        stretch, (resolved, guesses) = self.begin.stretch(share), self.survey.resolved
        guesses = guesses if share == resolved else self.survey.guesses(stretch, self.survey.lengths)
        params = self.study.spread_out(natural(self.study.first, self.survey.lengths))
        if self.all_read:
            found = matched(stretch, [guess.mean for guess in guesses], params, self.rng)
            params, self._unique = found.params, found.unique
        return Start(params, share, guesses)

    def _first_starts(self) -> Iterator[Start]:
        study, declared = self.study, not np.isnan(self.study.parameters.declared).all()
        self.options.progress("fitting the data alone")
        if not self.free:
            if self.all_read and not study.first.curves:
                parts = study.parts[: tuning.SURVEYED_RUNS]
                guesses = [guess_of(part.problem, tuning.QUICK_SITES, tuning.QUICK_STEPS) for part in parts]
                found = matched(study, [guess.mean for guess in guesses], self._natural, self.rng)
                self._unique = found.unique
                if all(guesses[0].noise[one.name] < tuning.NEAR * one.spread for one in study.first.direct()):
                    yield Start(found.params, 1.0, guesses, patient=False)
            if declared:
                yield replace(self._opening, params=self._natural)
            yield self._opening
        if self.free or (study.first.direct() and study.parameters.names):
            yield from self._tightened()
        if self.few and self._relaxed:
            yield from self._explanations(self._relaxed)
        elif not self.free and not declared:
            yield replace(self._opening, params=self._natural)

    def _tightened(self) -> Iterator[Start]:
        """Fits under ever tighter equations, until two agree. If a field is not read, random starts compete."""
        start, last = self._opening, None
        for stage, solver in enumerate(self.relaxations if self.free else self.relaxations[:1]):
            self.options.progress("bringing in the equation")
            starts = [start]
            if not (stage or self.all_read) and np.isnan(self.study.parameters.declared).any():
                starts += [replace(start, params=self._jittered(start.params, 1.5)) for _ in range(5)]
            fits = [self._fitted(one, 4 if self.all_read else 15, solver) for one in starts]
            if not (laplace := min(filter(None, fits), key=lambda one: one.peak_cost, default=None)):
                return
            unsettled = np.any(np.abs(laplace.estimate - start.params) > 0.07 * laplace.quadratic.scales)
            start = self._relaxed = replace(start, params=laplace.params, guesses=self.begin.guesses(laplace))
            if (
                self.free
                and not stage
                and len(self.relaxations) > 1
                and (
                    unsettled
                    or np.any(self.above_noise(laplace) > 1.5)
                    and np.any(self.unexplained(laplace) > 0.03)
                )
            ):
                continue
            yield start
            if last is not None and last is self.closest and self._confirmed > 1:
                return  # the same again, so the model itself is off
            # Leave the usual traps: a short first length lets the field ignore the equation between one time
            # and the next, and people write their equations so that the parameters are positive.
            longer = np.log(2.5) * (np.arange(start.guesses[0].hyper.shape[1]) == 1) * (stage < 2)
            guesses = [Guess(guess.mean, guess.hyper + longer) for guess in start.guesses]
            start, last = replace(start, params=self._positive(start.params), guesses=guesses), self.closest

    def _explanations(self, start: Start) -> Iterator[Start]:
        """Few readings can be met exactly by chance, or explained at several sizes of noise."""
        widths, series = self.study.first.widths, self.study.first.observed

        def explained(params: Array, variance: float, length: float, noise: float, least: float) -> Start:
            hyper = np.tile(np.log(np.append(variance, length * widths)), (len(self.study.spec.fields), 1))
            guesses = [
                Guess(one.mean, hyper, {o.name: noise * o.spread for o in series}) for one in start.guesses
            ]
            return replace(start, params=params, guesses=guesses, least_noise=max(least, tuning.LEAST_NOISE))

        yield explained(start.params, 9.0, 0.5, 1e-5, 0.0)
        if self.study.parameters.names:
            yield from (explained(self._natural, 1.0, 0.5, 0.1, least) for least in (0.0, 0.003, 0.02, 0.1))
            yield from (
                explained(params, 1.0, 0.3, 0.1, 0.02) for params in self._rescaled(self._natural, 0.2)
            )

    def _start_like_others(self, params: Array, share: float | None = None) -> Start:
        start = replace((self.free and self._relaxed) or self._opening, params=params, patient=False)
        return replace(
            start, share=min(start.share, self.survey.opening) if self.free else share or start.share
        )

    def _scatter(self, number: int) -> None:
        """Random starts are ranked by their cost after one linear step, and the best few are climbed from."""
        study, best = self.study, self.closest.estimate if self.closest else self._natural
        count = len(study.first.parameters.names)
        if self.free and not number:
            for params in [best, self._natural, *self._rescaled(best, 10.0)]:
                self._climb(self._start_like_others(params))
            return
        content = bool(self.peaks) and self.all_read and self._is_near(self.peaks[0].laplace) and not number
        draws = max(
            6 if self.free else 2 + 2 * count if content else 8 + 6 * count,
            self.options.starts * (not number),
        )
        share = (
            None if content else min(self.begin.opening * (1, 1 / 3, 3, 1, 1 / 8, np.inf)[number % 6], 1.0)
        )
        centres, ranked = cycle([best, self._natural, *self._centres]), []
        for k in range(draws):
            params = self._jittered(next(centres), 0.3 + 3 * k / draws, flips=0.15 * (number > 1))
            params = study.spread_out(drawn(study.first, self.rng, k / draws)) if k % 4 == 3 else params
            start = (
                replace(self._start_like_others(params, share), share=1.0, guesses=())
                if content
                else self._start_like_others(params, share)
            )
            if laplace := self._fitted(start, 0):
                ranked.append((laplace.peak_cost, k, start, laplace))
        for *_, start, laplace in sorted(ranked)[: 2 if content else 4 + count // 2 + number]:
            self._climb(start, laplace)

    def _revived(self) -> Iterator[Array]:
        """The best fit, with each term that has been switched off made as large as the others again."""
        if not (laplace := self.closest):
            return
        local, own = laplace.quadratic, self.study.parts[0].columns
        ratio = np.abs(laplace.params / self._natural)
        lost = (local.sd > np.abs(laplace.params)) & ((ratio > 30) | (ratio < 1 / 30)) | (
            local.scales > 1e3 * np.abs(self._natural)
        )
        if lost.any():
            params = np.where(lost, self._natural, laplace.params)
            yield (
                self.study.spread_out(balanced(self.study.first, params[own], lost[own]))
                if len(params) == len(own)
                else params
            )
            yield params
            yield np.where(lost & self.study.parameters.inside(-params), -params, params)

    def _exchange(self) -> None:
        """Solutions that fit alike mostly differ by an exchange of two rates, so each exchange is tried."""
        study, done, parameters = self.study, list[Peak](), self.study.parameters
        while len(done) < tuning.MOST_MODES and (
            peak := next((p for p in self.modes if p not in done), None)
        ):
            done.append(peak)
            for pair in combinations(range(min(len(study.first.parameters.names), 8)), 2):
                params = peak.laplace.estimate.copy()
                for columns in (part.columns[list(pair)] for part in study.parts):
                    params[columns] = peak.laplace.estimate[columns[::-1]]
                guesses = self.begin.guesses(peak.laplace)
                start = Start(params, 1.0, guesses, patient=False)
                if parameters.inside(params).all() and (laplace := self._fitted(start, 0)):
                    # After one step in the others, however long, a twin explains nearly everything.
                    left = laplace.unbounded_squares() / laplace.study.readings
                    if left * np.max(laplace.noise[0] / laplace.study.spreads[study.key_of[0]]) ** 2 < max(
                        0.01, 4 * np.max(self.unexplained(peak.laplace)) ** 2
                    ):
                        self._climb(start, laplace)

    @property
    def modes(self) -> list[Peak]:
        least = self.peaks[0].laplace.peak_cost if self.peaks else np.inf
        return [
            peak
            for peak in self.peaks
            if self.few or peak.laplace.peak_cost < least + tuning.NEARLY * peak.inflation
        ]

    def weighed_modes(self) -> tuple[list[Peak], Array]:
        """The solutions that fit nearly as well as the best, and their weights. Mirror images count as one."""
        modes = list[Peak]()
        for peak in self.modes:
            if not any(_alike(peak.laplace, other.laplace, self.few, np.abs) for other in modes):
                modes.append(peak)
        # The volume of a mode counts only where a declared prior gives it a meaning.
        counted = self.study.parameters.has_prior | self.few
        roots = [
            np.minimum(p.laplace.quadratic.sd, np.abs(self._natural) if self.few else np.inf)[counted]
            for p in modes
        ]
        costs = np.array(
            [
                p.laplace.peak_cost + p.laplace.hyper_cost * self.few - np.log(sd).sum()
                for p, sd in zip(modes, roots, strict=True)
            ]
        )
        # With few readings, each peak is flattered by the hyperparameters that were tuned to it.
        weights = np.exp((costs.min() - costs) / (2.0 if self.few else modes[0].inflation))
        order = np.argsort(-weights, kind="stable") if self.few else np.arange(len(modes))
        order = order[weights[order] > np.exp(-tuning.NEARLY)]
        return [modes[k] for k in order], weights[order] / weights[order].sum()

    def _fitted(self, start: Start, steps: int, solver: Solver | None = None) -> Laplace | None:
        least = tuning.SOFT_NOISE if solver else start.least_noise
        try:
            iterate = self.begin.iterate(start.params, start.share, start.guesses, start.patient, solver)
            iterate = replace(iterate, least_noise=least)
            checked = start.patient and not self.free and not solver and start.share <= self.begin.opening
            return descend(
                self.begin.resolved(iterate) if checked else iterate,
                steps,
                1.0 if solver or self.free else tuning.ROUGH_TOLERANCE,
                self._is_known,
            )[0]
        except FAILURES as failure:
            log.debug("no start at %s: %s", start.params, failure)
            self.failure = str(failure) if isinstance(failure, FAILURES[0]) else self.failure
            return None

    def _climb(self, start: Start, laplace: Laplace | None = None) -> None:
        if laplace:
            laplace = descend(laplace, tuning.STEPS, tuning.ROUGH_TOLERANCE, self._is_known)[0]
        else:
            laplace = self._fitted(start, tuning.STEPS)
        while laplace and start.share < 1:
            log.debug("over %.3g of the record: %s", start.share, laplace.estimate)
            close = np.minimum(laplace.quadratic.sd, 0.1 * np.abs(laplace.estimate))
            earlier = self._climbed.setdefault(start.share, [])
            seen = self._is_known(laplace) or any(
                np.all(np.abs(p - laplace.estimate) < close) for p, _ in earlier
            )
            beaten = self._is_content() and any(
                laplace.peak_cost > cost + tuning.OUTCLASSED for _, cost in earlier
            )
            earlier.append((laplace.estimate, laplace.peak_cost))
            if seen or beaten:
                self._confirmed += self._is_known(laplace)
                return
            if self.closest and np.max(self.unexplained(laplace)) > max(
                0.6, 2 * np.max(self.unexplained(self.closest))
            ):
                return
            share, guesses = self.begin.lengthened(laplace, start.share)
            start = replace(start, params=laplace.params, share=share, guesses=guesses)
            laplace = self._fitted(start, tuning.STEPS // 2)
        if laplace:
            log.debug("a peak at %s, of cost %.6g", laplace.estimate, laplace.peak_cost)
            self._refine(laplace)

    def _refine(self, laplace: Laplace, last: bool = False) -> None:
        if not last:
            same = self.closest and _alike(laplace, self.closest)
            if not self.closest or laplace.peak_cost < self.closest.peak_cost:
                self.closest, self._confirmed = laplace, self._confirmed if same else 0
            self._confirmed += bool(same or self.closest is laplace)
        if (
            any(_alike(laplace, other) for other in self._dropped)
            or laplace in self.begin.refined
            or self._is_known(laplace)
        ):
            return
        # On a first mesh the costs of equally good peaks differ by its error, but their noise hardly does.
        roughness = np.mean(np.log(self.unexplained(laplace) + 1e-300))
        cheap = self.peaks and laplace.peak_cost < self.peaks[0].laplace.peak_cost + tuning.NEARLY
        outclassed = (
            self.free
            and self._is_content()
            and self.closest
            and laplace.peak_cost > self.closest.peak_cost + tuning.OUTCLASSED
        )
        promising = cheap or self.few or (roughness < self._roughest + 0.2 and not outclassed)
        if not (
            last or (promising and (self._is_near(laplace) or laplace.iterate.priors and not self.peaks))
        ):
            return
        self.begin.refined.append(laplace)
        try:
            peak = refine_until(Peak(laplace, self.begin.bins, self.options.progress))
        except FAILURES as failure:
            self._dropped.append(laplace)
            log.debug("the peak at %s was dropped: %s", laplace.estimate, failure)
            self.failure = str(failure) if isinstance(failure, FAILURES[0]) else self.failure
            return
        twins = [other for other in self.peaks if _alike(peak.laplace, other.laplace, self.few)]
        if all(peak.laplace.peak_cost < other.laplace.peak_cost - 1 for other in twins):
            self.peaks = sorted([*(p for p in self.peaks if p not in twins), peak], key=self._rank)
            self._roughest = min(self._roughest, roughness)
            self.begin.adopt(self.peaks[0])
        if (
            (positive := self._positive(peak.laplace.estimate)) is not None
            and peak is self.peaks[0]
            and not self._unique
            and not last
            and not self.free
            and np.any(np.abs(positive - peak.laplace.estimate) > 6 * peak.laplace.quadratic.sd)
        ):
            self._climb(Start(positive, 1.0, self.begin.guesses(peak.laplace), patient=False))

    def _rank(self, peak: Peak) -> float:
        """Of solutions that fit alike, the one with fewer negative parameters, or else the first found, leads."""
        cost = peak.laplace.objective if self.few else peak.laplace.peak_cost
        return cost + 0.3 * np.sum(peak.laplace.estimate < 0) + 0.1 * (peak not in self.peaks[:1])

    def _is_known(self, laplace: Laplace) -> bool:
        """Whether it is heading for a peak that has been refined."""
        return (
            laplace.iterate.solver is self.solver
            and not self.few
            and any(
                np.all(
                    np.abs(laplace.estimate - peak.estimate)
                    < np.minimum(10 * peak.quadratic.sd, 0.03 * np.abs(peak.estimate))
                    + 0.5 * peak.quadratic.sd
                )
                for peak in (one.laplace for one in self.peaks)
            )
            and len(laplace.params) > laplace.study.parameters.levels
        )

    def _positive(self, params: Array) -> Array:
        return np.where(self.study.parameters.inside(np.abs(params)), np.abs(params), params)

    def _jittered(self, params: Array, width: float, flips: float = 0.0) -> Array:
        """In logarithms, by the same factor in every run."""
        count = len(self.study.first.parameters)
        factors = np.exp(self.rng.normal(0, width, count)) * np.where(self.rng.random(count) < flips, -1, 1)
        moved = (params if flips else self._positive(params)) * self.study.spread_out(factors)
        return np.where(
            self.study.parameters.inside(moved),
            moved,
            self.study.spread_out(drawn(self.study.first, self.rng, 0.5)),
        )

    def _rescaled(self, params: Array, factor: float) -> list[Array]:
        """A factor or two away: for all the parameters together, and for each alone."""
        count = len(self.study.first.parameters)
        powers = [np.full(count, power) for power in (-1, 1, 2)]
        powers += [sign * row for row in np.eye(count) for sign in (-1, 1)] if count > 1 else []
        starts = [params * factor ** self.study.spread_out(power) for power in powers]
        return [start for start in starts if self.study.parameters.inside(start).all()]


def _alike(first: Laplace, second: Laplace, noise_too: bool = False, seen: Callable = np.asarray) -> bool:
    """Whether two fits are one solution, in the parameters that both of them fix."""
    a, b, shown = first.quadratic, second.quadratic, len(first.study.parameters.names)
    gaps = np.abs(seen(first.estimate) - seen(second.estimate))
    same = (gaps < 2 * np.minimum(a.sd, b.sd) + 1e-3 * np.abs(first.estimate)) | (
        (a.sd > a.scales) & (b.sd > b.scales)
    )
    if noise_too:
        return bool(same[:shown].all() and np.abs(np.log(first.noise[0] / second.noise[0])).max() < 0.7)
    return bool(same[:shown].all())
