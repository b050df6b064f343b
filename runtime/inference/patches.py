"""A domain with too much detail for one regression. The search then runs on a patch of it, and the
hyperparameters are chosen on a few windows.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.inference.beginning import Beginning, guesses_of
from pdekern.runtime.inference.objective import Iterate, Laplace
from pdekern.runtime.inference.survey import Survey, guess_of, noise_of
from pdekern.runtime.inference.tuning import ABOVE_NOISE, FREE_SITES, NEAR, RESOLVED
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import span_of, thinned
from pdekern.runtime.problem.patch import part_for, restricted
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Study
from pdekern.runtime.solvers.base import Budget, Solver

_CENTRES = 12  # places that are tried for a patch
_SITES = 20_000  # that choose among them
_SITES_PER_CELL = 5  # of one length along each coordinate
# As a `Budget`, in the sites that regression needs. Those leave twice the noise, and a fit must see far more.
_BUDGET = (24, 4, 10, 6)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Patch:
    share: float  # of the sites
    study: Study
    guesses: list[Guess]
    noise: Array  # for each of the whole study's keys, what regression leaves

    @property
    def is_sparse(self) -> bool:
        """Whether regression has so few sites for each length that it may miss detail, or follow noise."""
        return np.prod(self.study.first.widths / self.guesses[0].lengths + 1) * _SITES_PER_CELL > FREE_SITES


class PatchSurvey(Survey):
    def __init__(self, study: Study, solver: Solver, patch: Patch) -> None:
        super().__init__(study, solver)
        self.resolved, self.opening = (patch.share, patch.guesses), patch.share
        self.noise = np.nan_to_num(patch.noise, nan=np.inf)


class PatchBeginning(Beginning):
    """`pilot` discretises the patch, if there is one."""

    def __init__(self, study: Study, solver: Solver, budget: Budget, pilot: Solver) -> None:
        self.pilot = pilot
        self.patch: Patch | None = None
        super().__init__(study, solver, budget)

    def _survey(self, study: Study, budget: Budget) -> None:
        if not self.patch:
            super()._survey(study, budget)
            self.patch = None if study.first.curves else _patch_of(study, self.survey)
        if self.patch:
            self._take(study, budget)
            self.survey = PatchSurvey(self.study, self.solver, self.patch)

    def _take(self, study: Study, budget: Budget) -> None:
        if self.patch:
            needed = FREE_SITES * len(study.first.observed) / self.patch.share
            whole, first, most, finest = (int(times * needed) for times in _BUDGET)
            budget = replace(budget, whole=whole, first=first, most=most, finest=finest)
        super()._take(study, budget)

    def stretch(self, share: float) -> Study:
        if share >= 1 or not self.patch:
            return self.study
        return self.patch.study.mapped(lambda problem: replace(problem, scales=self.study.first.scales))

    def is_poor(self, laplace: Laplace) -> bool:
        noise = self.survey.noise[[self.study.keys.index(key) for key in laplace.study.keys]]
        allowed = np.maximum(ABOVE_NOISE * noise, RESOLVED * laplace.study.spreads)
        return bool(np.any(np.exp(laplace.hyper[: len(noise)]) > allowed))

    def lengthened(self, laplace: Laplace, share: float) -> tuple[float, Sequence[Guess]]:
        return 1.0, [replace(guess, whole=False) for guess in guesses_of(laplace)]

    def iterate(
        self, params: Array, share: float, guesses: Sequence[Guess], patient: bool, other: Solver | None
    ) -> Iterate:
        if share >= 1 or other:
            return super().iterate(params, share, guesses, patient, other)
        return replace(super().iterate(params, share, guesses, patient, self.pilot), solver=self.solver)

    @cached_property
    def opening(self) -> float:
        return self.survey.opening


def _patch_of(study: Study, survey: Survey) -> Patch | None:
    """The largest on which regression follows the signal, unless it does so on the whole."""
    first = study.first
    if (least := FREE_SITES / max(len(one.points) for one in first.observed)) > 0.7:
        return None
    binned = any(one.extent is not None for one in survey.study.first.observed)  # which would hide detail
    guesses = survey.guesses(study) if binned else survey.resolved[1]
    whole = Patch(1.0, study, guesses, survey.regression_noise(study, guesses))
    floor = RESOLVED * study.spreads
    if not (binned or np.any(whole.noise > np.where(whole.is_sparse, floor, NEAR * study.spreads))):
        return None

    def patch(share: float, lengths: Array, known: bool = True) -> Patch:
        parts = tuple(part_for(part, _around(part.problem, share, lengths)) for part in study.parts)
        found = [guess_of(p.problem, FREE_SITES, 25, lengths if known else None) for p in parts]
        return Patch(share, replace(study, parts=parts), found, survey.regression_noise(study, found))

    noise = np.array([noise_of(one, study.spec.time) for one in first.observed])
    densest = patch(least, first.widths, known=False)
    allowed = densest.noise.copy()
    np.fmin.at(allowed, study.key_of[0], noise)
    allowed, found = np.fmax(ABOVE_NOISE * allowed, floor), whole
    lengths = np.minimum(densest.guesses[0].lengths, first.widths)
    # Bins are laid for the detail that is found here, so for them it must not be missed.
    while found.share > least and (np.any(found.noise > allowed) or (binned and found.is_sparse)):
        found = patch(found.share / 4 if found.share > 8 * least else least, lengths)
        log.debug("regression on %.3g of the sites leaves %s", found.share, found.noise)
    return None if found is whole else found


def _around(problem: Problem, share: float, lengths: Array) -> Problem:
    """On a cube of lengths that holds this share of the sites, where the readings vary most."""
    counts = np.array([len(one.points) for one in problem.observed])
    rows = thinned(counts.sum(), max(_SITES, int(100 / share)))
    sites, series = problem.sites[rows], np.repeat(np.arange(len(counts)), counts)[rows]
    values = np.concatenate([one.values / one.spread for one in problem.observed])[rows]

    def nearest(centre: Array) -> Array:
        gaps = np.abs(sites - centre) / lengths
        # A box must reach the next few sensors, however far apart they are.
        gaps *= gaps > [np.unique(column)[:4].max() for column in gaps.T]
        return gaps.max(axis=1) <= np.quantile(gaps.max(axis=1), share)

    def variance(own: Array) -> float:
        return sum(values[own & (series == k)].var() for k in np.unique(series[own]))

    span = span_of(sites[max(map(nearest, sites[thinned(len(sites), _CENTRES)]), key=variance)])
    box = np.where(span == span_of(sites), problem.core, span)
    inside = [
        np.flatnonzero(np.all((o.points >= box[0]) & (o.points <= box[1]), axis=1)) for o in problem.observed
    ]
    return restricted(problem, box, [own[: len(own) * (len(own) > 2)] for own in inside])
