"""How the hyperparameters follow the evidence between the steps of a descent."""

from dataclasses import replace
from functools import partial

import numpy as np

from pdekern.runtime.inference.objective import Iterate, Laplace
from pdekern.runtime.inference.quality import unchanged
from pdekern.runtime.inference.tuning import NOISE_HELD, SAME_COST
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import scoring_steps

_NEAR_BEST = 1.0  # a gain: the data tell the hyperparameters from their best values no better
_FREELY = 5  # steps after which the scales of unknown functions begin to be held


class Tuner:
    """This one holds them fixed."""

    def tuned(self, last: Laplace, moved: Iterate | None) -> tuple[Laplace, float]:
        """The approximation to step from, after any move from the last. Also what more tuning may gain."""
        return moved.linearised() if moved else last, 0.0


class _Scoring(Tuner):
    """Tunes them all before each step."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance, self.steps = tolerance, 0

    def tuned(self, last: Laplace, moved: Iterate | None) -> tuple[Laplace, float]:
        before = super().tuned(last, moved)[0]
        if before.is_tuned:
            return before, 0.0
        # A map and its scales can chase each other over a plateau, so a change must gain ever more.
        self.steps += bool(before.iterate.priors)
        laplace, gain = before.tuned(self.tolerance * 2.0 ** max(self.steps - _FREELY, 0))
        if len(laplace.params) and (laplace.is_sparse or laplace.iterate.tilt is not None):
            laplace = laplace.tilted()
        return laplace, gain


class _Settling(Tuner):
    """Tunes them only while that changes the answer. Every other change takes effect with the next step, and
    so costs no factor of its own.
    """

    def __init__(self, tolerance: float) -> None:
        self.tolerance = max(tolerance, _NEAR_BEST)
        self.move: Array | None = None

    def tuned(self, last: Laplace, moved: Iterate | None) -> tuple[Laplace, float]:
        before = self._after(last, moved) if moved else last
        self.move = None
        if before.is_tuned:
            return before, 0.0
        laplace, gain = before.tuned(self.tolerance, 1)
        if gain < laplace.settled_gain and unchanged(before, laplace):
            laplace.is_tuned, gain = True, 0.0
        else:
            self.move, gain = scoring_steps(laplace, laplace.iterate.hyperprior())(1.0)
        return laplace, gain

    def _after(self, last: Laplace, moved: Iterate) -> Laplace:
        if self.move is None:
            laplace = moved.linearised()
            laplace.is_tuned = last.is_tuned and abs(laplace.peak_cost - last.peak_cost) < SAME_COST
            return laplace
        laplace = replace(moved, hyper=last.hyper + self.move).linearised()
        if (gain := _gain(last, laplace)) < -SAME_COST:
            return min(laplace, laplace.at_hyper(last.hyper), key=partial(_gain, after=last))
        laplace.is_tuned = gain < _NEAR_BEST and unchanged(last, laplace)
        return laplace


def _gain(before: Laplace, after: Laplace) -> float:
    prior = after.iterate.hyperprior()
    return before.objective + prior.cost(before.hyper) - after.objective - prior.cost(after.hyper)


class _Lagged(Tuner):
    """Tunes only the noise, which takes effect with the next step and so costs no factor of its own."""

    def __init__(self, tolerance: float, hyper: Array) -> None:
        self.tolerance, self.hyper = tolerance, hyper

    def tuned(self, last: Laplace, moved: Iterate | None) -> tuple[Laplace, float]:
        laplace = super().tuned(last, moved and replace(moved, hyper=self.hyper))[0]
        self.hyper, freedom = laplace.with_best_noise(laplace.iterate.hyperprior())
        change = (self.hyper - laplace.hyper)[: len(freedom)]
        return laplace, self.tolerance * float(np.max(change**2 / (NOISE_HELD**2 + 0.1 / freedom)))


def tuner_for(start: Laplace, tolerance: float | None) -> Tuner:
    if tolerance is None:
        return Tuner()
    if start.iterate.policy.lagged:
        return _Lagged(tolerance, start.hyper)
    return _Settling(tolerance) if start.settled_gain else _Scoring(tolerance)
