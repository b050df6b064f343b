"""The one search for the peaks of the posterior.

Starts come from the model's text, from regression on the data alone, from soft versions of the equations and
at random. The search goes on while the fit is far above the noise that the data themselves show.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle

import numpy as np

from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.inference import tuning
from pdekern.runtime.inference.beginning import Beginning, guesses_of
from pdekern.runtime.inference.climbing import Climber, Start
from pdekern.runtime.inference.matching import CAREFUL, QUICK, matched
from pdekern.runtime.inference.modes import exchange
from pdekern.runtime.inference.objective import Laplace
from pdekern.runtime.inference.quality import above_noise, is_near, is_weak, unexplained
from pdekern.runtime.inference.starts import balanced, drawn, natural, scattered_places
from pdekern.runtime.inference.survey import guess_of
from pdekern.runtime.inference.swarm import Swarm
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import counted
from pdekern.runtime.problem.features import Feature, features_of
from pdekern.runtime.problem.options import Options
from pdekern.runtime.solvers.base import Solver

_STRETCHES = (1, 1 / 3, 3, 1, 1 / 8, np.inf)  # times the opening one, round by round

log = logging.getLogger(__name__)


class Search:
    """`run` leaves what it found in `climber`."""

    def __init__(self, beginning: Beginning, relaxations: Sequence[Solver], options: Options) -> None:
        self.begin, self.relaxations, self.options = beginning, relaxations, options
        self.survey, self.study = beginning.survey, beginning.study
        self.climber, self.rng = Climber(beginning, options.progress), np.random.default_rng(options.seed)
        self.free, self.few = self.climber.free, self.climber.few
        self.all_read = len(self.study.first.direct()) == len(self.study.spec.fields)
        # Away from a point source the equation holds at any scale, so regression cannot give that.
        self.matchable = self.all_read and not self.study.spec.sources
        # Nor does it show where along a coordinate a jump is, or what an impulse adds.
        self.matchable &= not (
            self.study.spec.moving_params or Feature.IMPULSE in features_of(self.study.first)
        )
        # One or two sensors do not show a field's derivatives, so several equations may fit them.
        places = [len(np.unique(column)) for column in self.study.first.sites.T]
        self.shown = self.all_read and min(places) > 2
        self._centres: list[Array] = []  # of the random starts
        self._relaxed: Start | None = None  # from the tightest soft equation so far

    def run(self) -> None:
        climber, parameters = self.climber, self.study.first.parameters
        if parameters.is_network and len(self.study.spec.names) == 1 and not (self.free or parameters.levels):
            for params in Swarm(self.study, self.begin.solver, self.natural, self.options).best(
                self.survey.noise
            ):
                climber.climb(Start(params, patient=True))
            climber.finish()
            if climber.peaks:
                return
        for start in self._first_starts():
            self._centres.append(start.params)
            climber.climb(start)
            if (
                (self._is_done(0) and not self.few)
                or self._is_close()
                or (self.begin.expensive and self._is_models_fault())
            ):
                break
        if self.study.parameters.names and not self._is_certain():
            self.options.progress("searching other starts")
            rounds = range(tuning.FREE_ROUNDS if self.free else tuning.SEARCH_ROUNDS)
            for number in counted(rounds, "rounds of starts", may_stop=True):
                self._scatter(number)
                for params in self._revived():
                    climber.climb(self._start_at(params))
                if self._is_done(number) or self._is_close() or self._is_models_fault():
                    break
        climber.finish()
        if climber.peaks and not ((climber.unique and self.shown) or self.free):
            exchange(climber, self.shown)

    @cached_property
    def natural(self) -> Array:
        return self.study.spread_out(natural(self.study.first))

    def _is_certain(self) -> bool:
        """Whether the best peak is the only one, for all that can be told without a search."""
        if self.options.starts or not self.climber.is_content or self.climber.peaks[0].examination.misfit:
            return False
        laplace = self.climber.peaks[0].laplace
        if not self.free:
            return self.shown and not is_weak(laplace)
        # Between a few sensors the field is free enough to give the evidence several peaks.
        weak = (laplace.quadratic.sd > 0.15 * np.abs(laplace.params))[: len(self.study.parameters.names)]
        return self.few or self.begin.solver.time is None or not (weak.any() or self.study.first.few_sensors)

    def _is_done(self, rounds: int) -> bool:
        """Whether the best peak leaves only noise, and is not a plateau that more rounds may get off."""
        if not self.climber.is_content:
            return False
        local = self.climber.peaks[0].laplace.quadratic
        return self.free or rounds >= tuning.FLAT_ROUNDS or bool(np.all(local.sd < local.scales))

    def _is_close(self) -> bool:
        """Whether the best peak follows every field so well that a few random starts are check enough."""
        if self.free or not (self.all_read and self.climber.peaks):
            return False
        laplace = self.climber.peaks[0].laplace
        if not self.study.parameters.names and is_near(laplace, self.survey):
            return True
        return unexplained(laplace).max() < tuning.CLOSE and not is_weak(laplace)

    def _is_models_fault(self) -> bool:
        """Whether many starts agree on a fit that is sound, although it leaves more than noise."""
        closest, agreed = self.climber.closest, self.climber.confirmed >= tuning.CONFIRMED
        if closest and self.begin.expensive and self.climber.confirmed >= tuning.CONFIRMED / 2:
            return unexplained(closest).max() < tuning.UNEXPLAINED and not is_weak(closest)
        if closest and self.climber.unique and self.shown and self.climber.confirmed >= 2 * tuning.CONFIRMED:
            return unexplained(closest).max() < tuning.UNEXPLAINED  # the data's own field points to no other
        return bool(closest and agreed and is_near(closest, self.survey) and not is_weak(closest))

    @cached_property
    def _balanced(self) -> Array:
        """As `natural`, but over the field's own lengths."""
        return self.study.spread_out(natural(self.study.first, self.survey.lengths))

    @cached_property
    def _opening(self) -> Start:
        """From regression on the first stretch."""
        share, params = self.begin.opening, self._balanced
        stretch, (resolved, guesses) = self.begin.stretch(share), self.survey.resolved
        guesses = guesses if share == resolved else self.survey.guesses(stretch, self.survey.lengths)
        if self.matchable:
            # Levels alone have one peak.
            effort = CAREFUL if self.study.parameters.names else CAREFUL._replace(agreeing=1)
            params, self.climber.unique = matched(
                stretch, [g.mean for g in guesses], params, self.rng, effort
            )
        return Start(params, share, guesses, patient=self.all_read, checked=True)

    def _quick(self) -> Iterator[Start]:
        """From a rough regression on the whole record, if that follows the readings."""
        study, parts = self.study, self.study.parts[: tuning.SURVEYED_RUNS]
        guesses = [guess_of(part.problem, tuning.QUICK_SITES, tuning.QUICK_STEPS) for part in parts]
        if all(guesses[0].noise[one.name] < tuning.NEAR * one.spread for one in study.first.direct()):
            params = study.spread_out(natural(study.first, quick=True))
            params, self.climber.unique = matched(study, [g.mean for g in guesses], params, self.rng, QUICK)
            yield Start(params, 1.0, guesses)

    def _first_starts(self) -> Iterator[Start]:
        study, declared = self.study, not np.isnan(self.study.parameters.declared).all()
        self.options.progress("fitting the data alone")
        if not self.free:
            if self.matchable and not study.first.curves:
                yield from self._quick()
            if declared:
                yield replace(self._opening, params=self.natural, patient=True)
            yield self._opening
            if self.matchable and study.parameters.names:
                yield replace(self._opening, params=self._balanced, patient=False)
            if not np.array_equal(self.begin.unsized.scales, study.first.scales):  # it may outgrow its start
                params = natural(self.begin.unsized, self.survey.lengths)
                yield replace(self._opening, params=study.spread_out(params))
        pointwise = not all(study.first.is_nonlocal(one.name) for one in study.first.observed)
        if self.free and not self.relaxations:
            yield self._opening
        elif self.free or (study.parameters.names and pointwise):
            yield from self._tightened()
        if self.few and self._relaxed:
            yield from self._explanations(self._relaxed)
        elif not self.free and not declared:
            yield replace(self._opening, params=self.natural, patient=not self.climber.closest)

    def _tightened(self) -> Iterator[Start]:
        """Fits under ever tighter equations, until two agree. With a hidden field, random starts compete."""
        start, last, climber = self._opening, None, self.climber
        for stage, solver in enumerate(self.relaxations if self.free else self.relaxations[:1]):
            self.options.progress("bringing in the equation")
            starts = [start]
            if not (stage or self.all_read) and np.isnan(self.study.parameters.declared).any():
                starts += [replace(start, params=self._jittered(start.params, 1.5)) for _ in range(5)]
            ranked = list[Laplace]()
            for fit in filter(
                None, (climber.fitted(s, 4 if self.all_read else tuning.STEPS, solver) for s in starts)
            ):
                ranked = sorted([*ranked, fit], key=lambda one: one.peak_cost)
                if len(ranked) > 1 and np.allclose(ranked[1].params, ranked[0].params, 0.1, 0):
                    break
            if not ranked:
                return
            laplace = ranked[0]
            log.debug("under a soft equation: %s, %s", laplace.estimate, np.exp(laplace.hyper))
            before = start.params
            start = self._relaxed = replace(start, params=laplace.params, guesses=guesses_of(laplace))
            if self.free and not stage and len(self.relaxations) > 1 and self._is_too_soft(laplace, before):
                # A parameter that has run off would never come back.
                lost = laplace.quadratic.scales > 1e3 * np.abs(self.natural)
                start = replace(start, params=np.where(lost, self.natural, start.params))
                continue
            yield start
            for k, other in enumerate(() if self.free else ranked[1:], 1):
                if not any(np.allclose(other.params, better.params, 0.5, 0) for better in ranked[:k]):
                    yield replace(start, params=other.params, guesses=guesses_of(other))
            if last is not None and last is climber.closest and climber.confirmed > 1:
                return  # the same again, so the model itself is off
            # A short first length lets the field ignore the equation between one time and the next.
            longer = np.log(2.5) * (np.arange(start.guesses[0].hyper.shape[1]) == 1) * (stage < 2)
            guesses = [Guess(guess.mean, guess.hyper + longer) for guess in start.guesses]
            start = replace(start, params=self.study.parameters.positive(start.params), guesses=guesses)
            last = climber.closest

    def _is_too_soft(self, laplace: Laplace, before: Array) -> bool:
        """Whether the equation moved the estimates far, or lost the data, so that a tighter one is due."""
        if np.any(np.abs(laplace.estimate - before) > 0.07 * laplace.quadratic.scales):
            return True
        return bool(np.any(unexplained(laplace) > 0.03) and np.any(above_noise(laplace, self.survey) > 1.5))

    def _explanations(self, start: Start) -> Iterator[Start]:
        """Few readings can be met exactly by chance, or explained at several sizes of noise."""
        widths, series = self.study.first.widths, self.study.first.observed

        def explained(params: Array, variance: float, length: float, noise: float, least: float) -> Start:
            hyper = np.tile(np.log(np.append(variance, length * widths)), (len(self.study.spec.fields), 1))
            guesses = [
                Guess(g.mean, hyper, {o.name: noise * o.spread for o in series}) for g in start.guesses
            ]
            return replace(start, params=params, guesses=guesses, least_noise=max(least, tuning.LEAST_NOISE))

        yield explained(start.params, 9.0, 0.5, 1e-5, 0.0)
        if self.study.parameters.names:
            yield from (explained(self.natural, 1.0, 0.5, 0.1, least) for least in (0.0, 0.003, 0.02, 0.1))
            yield from (
                explained(params, 1.0, 0.3, 0.1, 0.02) for params in self._rescaled(self.natural, 0.2)
            )

    def _start_at(self, params: Array, share: float | None = None) -> Start:
        start = (self.free and self._relaxed) or self._opening
        share = min(start.share, self.survey.opening) if self.free else share or start.share
        return replace(start, params=params, share=share, patient=False, checked=False)

    def _scatter(self, number: int) -> None:
        """One round of random starts, ranked by their cost after a linear step. The best are climbed from."""
        study, climber, count = self.study, self.climber, len(self.study.first.parameters.names)
        best = climber.closest.estimate if climber.closest else self.natural
        if self.free and not number:
            for params in [best, self.natural, *self._rescaled(best, 10.0)]:
                climber.climb(self._start_at(params))
            return
        # A sound fit to readings of every field needs only a short check, on the whole record.
        brief = (
            not number and self.all_read and climber.peaks and is_near(climber.peaks[0].laplace, self.survey)
        )
        draws = 6 if self.free else 2 + 2 * count if brief else 8 + 6 * count
        draws = max(draws // (1 + 2 * self.begin.expensive), 3, self.options.starts * (not number))
        share = min(self.begin.opening * _STRETCHES[number % len(_STRETCHES)], 1.0)
        share = 1.0 if self.begin.solver.time is None else share
        centres, ranked = cycle([best, self.natural, *self._centres]), []
        for k in counted(range(draws), "starts"):
            params = self._jittered(next(centres), 0.3 + 3 * k / draws, flips=0.15 * (number > 1))
            params = study.spread_out(drawn(study.first, self.rng, k / draws)) if k % 4 == 3 else params
            params = scattered_places(study, params, self.rng) if k % 2 else params
            start = Start(params) if brief else self._start_at(params, share)
            if laplace := climber.fitted(start, 0):
                ranked.append((laplace.peak_cost, k, start, laplace))
        for *_, start, laplace in sorted(ranked)[: 2 if brief else 4 + count // 2 + number]:
            if self.begin.expensive and (self._is_done(number) or self._is_models_fault()) and not brief:
                return
            if number and not self.free:  # a coarse mesh may have led the first round astray
                climber.climb(replace(start, checked=True))
            else:
                climber.climb(start, laplace)

    def _revived(self) -> Iterator[Array]:
        """The best fit, with each term that has been switched off made as large as the others again."""
        if not (laplace := self.climber.closest):
            return
        local, sizes = laplace.quadratic, np.abs(laplace.params)
        strayed = np.abs(np.log(sizes / np.abs(self.natural))) > np.log(30)
        lost = ((local.sd > sizes) & strayed) | (local.scales > 1e3 * np.abs(self.natural))
        if lost.any():
            params = np.where(lost, self.natural, laplace.params)
            if len(self.study.parts) == 1:
                yield balanced(self.study.first, params, lost)
            yield params
            yield np.where(lost & self.study.parameters.inside(-params), -params, params)

    def _jittered(self, params: Array, width: float, flips: float = 0.0) -> Array:
        """In logarithms, by the same factor in every run. `flips` is the chance of a change of sign."""
        study, count = self.study, len(self.study.first.parameters)
        factors = np.exp(self.rng.normal(0, width, count)) * np.where(self.rng.random(count) < flips, -1, 1)
        moved = (params if flips else study.parameters.positive(params)) * study.spread_out(factors)
        fresh = study.spread_out(drawn(study.first, self.rng, 0.5))
        return np.where(study.parameters.inside(moved), moved, fresh)

    def _rescaled(self, params: Array, factor: float) -> list[Array]:
        """A factor or two away: for all the parameters together, and for each alone."""
        count = len(self.study.first.parameters)
        powers = [np.full(count, power) for power in (-1, 1, 2)]
        powers += [sign * row for row in np.eye(count) for sign in (-1, 1)] if count > 1 else []
        starts = [params * factor ** self.study.spread_out(power) for power in powers]
        return [start for start in starts if self.study.parameters.inside(start).all()]
