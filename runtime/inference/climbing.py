"""From a start to a refined peak, with a record of every peak that has been reached.

A start is fitted to the opening stretch of the record, over which a wrong period matters little, and then to
ever more of it. Only a fit that may be the best, or as good, is refined.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.inference import tuning
from pdekern.runtime.inference.beginning import Beginning, guesses_of
from pdekern.runtime.inference.descent import descend
from pdekern.runtime.inference.levels import levelled
from pdekern.runtime.inference.objective import FAILURES, Iterate, Laplace
from pdekern.runtime.inference.peak import Peak, Spurious
from pdekern.runtime.inference.quality import (
    above_noise,
    agrees,
    alike,
    heads_for,
    is_near,
    is_weak,
    unexplained,
)
from pdekern.runtime.inference.refinement import refine_until
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import Progress
from pdekern.runtime.solvers.base import Solver, TooLarge, Unsolved

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    params: Array
    share: float = 1.0  # of the record that it is fitted to first
    guesses: Sequence[Guess] = ()  # for the first parts of that stretch
    patient: bool = False  # with a solution that has far more detail than the readings
    checked: bool = False  # whether its first mesh is
    least_noise: float = tuning.LEAST_NOISE


class Climber:
    """`peaks` holds every one that was refined, best first, and `closest` the best rough fit."""

    def __init__(self, beginning: Beginning, progress: Progress) -> None:
        self.begin, self.progress = beginning, progress
        self.survey, self.solver = beginning.survey, beginning.solver
        self.free = bool(self.solver.free_axes)
        self.few = self.free and beginning.study.readings <= tuning.FEW_READINGS
        self.peaks: list[Peak] = []
        self.closest: Laplace | None = None
        self.confirmed = 0  # starts that have reached it
        self.unique = False  # whether one field can have only one set of parameters
        self.failure = "the model could not be solved"  # the last cause
        self.exhausted = False  # whether a close fit needed more than the limit on size, as others would
        self._roughest = np.inf  # the least mean log residual of a rough fit that became a peak
        self._climbed: dict[float, list[tuple[Array, float]]] = {}  # estimates and costs, by share
        self._waiting: tuple[Start, Laplace] | None = None  # the best fit that was too poor to lengthen
        self._tried: list[Laplace] = []  # for refinement
        self._dropped: list[Laplace] = []  # whose refinement failed

    @property
    def is_content(self) -> bool:
        """Whether the best peak leaves no more than noise."""
        if not self.peaks:
            return False
        peak = self.peaks[0]
        found, laplace = peak.examination, peak.laplace
        far = unexplained(laplace) > tuning.NEAR
        correlated = np.array(
            [key in found.likeliest and found.likeliest[key].share > 0 for key in peak.study.keys]
        )
        if self.unique and not (found.misfit or far.any() or correlated.any() or is_weak(laplace)):
            return True
        # A wrong peak leaves correlated residuals too, so a second start must agree on it.
        trusted = not found.misfit and (self.unique or self.free or self.confirmed > 1)
        allowed = np.where(correlated & trusted, tuning.CORRELATED, tuning.ABOVE_NOISE)
        # Sparse readings of a fast wave leave residuals that look like noise, but are as large as the signal.
        allowed = np.where(far, tuning.AT_NOISE * (self.confirmed > 1), allowed)
        return bool(np.all(above_noise(laplace, self.survey) <= allowed))

    def fitted(self, start: Start, steps: int, relaxation: Solver | None = None) -> Laplace | None:
        """Roughly, on the start's own stretch. None if the solver fails."""
        if self.exhausted:
            return None
        least = tuning.SOFT_NOISE if relaxation else start.least_noise
        soft = bool(relaxation or self.free)
        try:
            at = partial(
                self.begin.iterate,
                share=start.share,
                guesses=start.guesses,
                patient=start.patient,
                other=relaxation,
            )
            iterate = replace(at(start.params), least_noise=least)
            iterate = levelled(iterate, at) if steps and not relaxation else iterate
            checked = start.checked and not soft and start.share <= self.begin.opening
            first = self.begin.resolved(iterate) if checked else iterate
            return self._descended(first, steps, 1.0 if soft else tuning.ROUGH_TOLERANCE)
        except FAILURES as failure:
            self._note(failure, start.params)
            return None

    def climb(self, start: Start, laplace: Laplace | None = None) -> None:
        """`laplace` is at the start, if that has been made already."""
        if self.exhausted:
            return
        if laplace:
            laplace = self._descended(laplace, tuning.STEPS, tuning.ROUGH_TOLERANCE)
        else:
            laplace = self.fitted(start, tuning.STEPS)
        if laplace and start.share < 1 and self.begin.is_poor(laplace):
            self._waiting = min(
                (start, laplace), self._waiting or (start, laplace), key=lambda one: one[1].peak_cost
            )
        else:
            self._complete(start, laplace)

    def _descended(self, start: Iterate | Laplace, steps: int, tolerance: float) -> Laplace | None:
        """None if no step can be taken towards a far peak, whose cost is then only an extrapolation."""
        laplace = descend(start, steps, tolerance, self._is_known)[0]
        stuck = steps and len(start.params) and np.array_equal(laplace.params, start.params)
        far = laplace.cost - laplace.peak_cost > laplace.study.readings + tuning.OUTCLASSED
        return None if stuck and far and not self._is_known(laplace) else laplace

    def _complete(self, start: Start, laplace: Laplace | None) -> None:
        while laplace and start.share < 1:
            log.debug("over %.3g of the record: %s, %s", start.share, laplace.estimate, np.exp(laplace.hyper))
            if not self._is_worth_lengthening(laplace, start.share):
                return
            share, guesses = self.begin.lengthened(laplace, start.share)
            start = replace(start, params=laplace.params, share=share, guesses=guesses)
            laplace = self.fitted(start, tuning.STEPS // 2)
        if not laplace:
            return
        try:
            laplace = self._plainest(laplace, start)
        except FAILURES as failure:
            return self._note(failure, laplace.params)
        if laplace.iterate.priors:
            laplace = descend(laplace.uncapped(), 2, tuning.ROUGH_TOLERANCE)[0]
        log.debug("a peak at %s, of cost %.6g", laplace.estimate, laplace.peak_cost)
        same = bool(self.closest and agrees(laplace, self.closest))
        if not self.closest or laplace.peak_cost < self.closest.peak_cost:
            self.closest, self.confirmed = laplace, self.confirmed * same
        self.confirmed += same or self.closest is laplace
        if self._is_promising(laplace) and (peak := self._refined(laplace)) and peak is self.peaks[0]:
            self._try_positive(peak.laplace)

    def finish(self) -> None:
        """Refines the closest fit, however poor, unless a peak is as good. Peaks far below it are dropped."""
        if self._waiting and not self.closest:
            self._complete(*self._waiting)
        if self.closest and not (self.peaks and self.peaks[0].laplace.peak_cost < self.closest.peak_cost + 1):
            self._refined(self.closest, patient=True)
        if self._dropped and not self.is_content:
            least = min(laplace.peak_cost for laplace in self._dropped)
            self.peaks = [peak for peak in self.peaks if peak.laplace.peak_cost < least + tuning.OUTCLASSED]

    def _plainest(self, laplace: Laplace, start: Start) -> Laplace:
        study, iterate = laplace.study, laplace.iterate
        if np.array_equal(params := study.plainest(laplace.params), laplace.params):
            return laplace
        if not study.is_same(params, laplace.params):  # a field turns with them
            return self.fitted(replace(start, params=params), tuning.STEPS) or laplace
        unknowns = np.append(params, iterate.unknowns[len(params) :])
        return replace(iterate, unknowns=unknowns, tilt=None, pull=None).with_study(study).linearised()

    def _is_worth_lengthening(self, laplace: Laplace, share: float) -> bool:
        earlier, estimate = self._climbed.setdefault(share, []), laplace.estimate
        close = np.minimum(laplace.quadratic.sd, 0.1 * np.abs(estimate))
        seen = any(np.all(np.abs(params - estimate) < close) for params, _ in earlier)
        beaten = any(laplace.peak_cost > cost + tuning.OUTCLASSED for _, cost in earlier)
        earlier.append((estimate, laplace.peak_cost))
        self.confirmed += (known := self._is_known(laplace))
        if known or seen or (beaten and self.is_content):
            return False
        return not self.closest or unexplained(laplace).max() <= 2 * max(
            tuning.NEAR, *unexplained(self.closest)
        )

    def _is_promising(self, laplace: Laplace) -> bool:
        assert self.closest
        if not (is_near(laplace, self.survey) or (laplace.iterate.priors and not self.peaks)):
            return False
        if self.few or (self.peaks and laplace.peak_cost < self.peaks[0].laplace.peak_cost + tuning.NEARLY):
            return True
        if self.free and laplace.peak_cost > self.closest.peak_cost + tuning.OUTCLASSED and self.is_content:
            return False
        # On a first mesh the costs of equally good peaks differ by its error, but their noise hardly does.
        return _roughness(laplace) < self._roughest + 0.2

    def _refined(self, laplace: Laplace, patient: bool = False) -> Peak | None:
        repeats = (alike(laplace, o, self.few) and laplace.peak_cost > o.peak_cost - 1 for o in self._tried)
        if any(repeats) or self._is_known(laplace) or any(alike(laplace, other) for other in self._dropped):
            return None
        try:
            peak = refine_until(Peak(laplace, self.begin.bins, self.progress, None, patient))
        except Spurious:
            log.debug("the fit at %s is far worse on a finer mesh", laplace.estimate)
            return None
        except FAILURES as failure:
            self._dropped.append(laplace)
            self.exhausted |= isinstance(failure, TooLarge) and unexplained(laplace).max() < tuning.CLOSE
            self._note(failure, laplace.estimate)
            return None
        self._tried.append(laplace)
        twins = [other for other in self.peaks if alike(peak.laplace, other.laplace, self.few)]
        if all(peak.laplace.peak_cost < other.laplace.peak_cost - 1 for other in twins):
            self.peaks = sorted([*(p for p in self.peaks if p not in twins), peak], key=self._rank)
            self._roughest = min(self._roughest, _roughness(laplace))
            self.begin.adopt(self.peaks[0])
        return peak

    def _try_positive(self, laplace: Laplace) -> None:
        """People write their equations so that the parameters are positive, and their angles small."""
        parameters, estimate, sd = laplace.study.parameters, laplace.estimate, laplace.quadratic.sd
        positive, periods = parameters.positive(estimate), parameters.periods
        late = (periods > 0) & (estimate > periods / 2) & np.isnan(parameters.declared)
        starts = [np.where(late, periods - estimate, estimate)] * int(late.any())
        if not self.unique and np.any((positive - estimate > 6 * sd) & (periods == 0)):
            # A wave's sign goes with half a turn of its phase, and its frequency's with the phase's sign.
            phases = [estimate + periods / 2, -estimate, periods / 2 - estimate][: 3 if periods.any() else 1]
            starts = [parameters.principal(np.where(periods > 0, phase, positive)) for phase in phases]
        for params in starts:
            if self.peaks[0].laplace is laplace and parameters.inside(params).all():
                self.climb(Start(params, 1.0, guesses_of(laplace)))

    def _rank(self, peak: Peak) -> float:
        """Of equal fits, that with fewer negative parameters leads, or else the first found."""
        cost = peak.laplace.objective if self.few else peak.laplace.peak_cost
        return (
            cost
            + 0.3 * peak.study.parameters.oddness(peak.laplace.estimate)
            + 0.1 * (peak not in self.peaks[:1])
        )

    def _is_known(self, laplace: Laplace) -> bool:
        comparable = laplace.iterate.solver is self.solver and laplace.study.parameters.names and not self.few
        return bool(comparable) and any(heads_for(laplace, peak.laplace) for peak in self.peaks)

    def _note(self, failure: Exception, params: Array) -> None:
        log.debug("the fit at %s was dropped: %s", params, failure)
        self.failure = str(failure) if isinstance(failure, Unsolved) else self.failure


def _roughness(laplace: Laplace) -> float:
    return float(np.mean(np.log(unexplained(laplace) + 1e-300)))
