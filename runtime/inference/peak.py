"""A peak of the posterior on one discretisation, and what must change next before it can be trusted.

In turn: the weights of the readings, the mesh, the correlation of the noise, the bases of unknown functions,
the bins of a long table, and the pull of the log determinant.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from pdekern.runtime.gp.prior import carried
from pdekern.runtime.inference import tuning
from pdekern.runtime.inference.appraisal import Appraisal
from pdekern.runtime.inference.binning import Bins
from pdekern.runtime.inference.descent import descend
from pdekern.runtime.inference.objective import Iterate, Laplace
from pdekern.runtime.inference.quality import is_weak, unchanged
from pdekern.runtime.inference.refits import Refit
from pdekern.runtime.inference.shrinkage import unshrunk
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import Progress
from pdekern.runtime.solvers.base import TooLarge, Unsolved

Next = tuple[Iterate | Laplace, list[Bins]]

_STALLS = 4  # rounds in which nothing changes and Gauss-Newton still does not converge
_EXAMINATIONS = 4  # changes of the correlation, which could otherwise alternate for ever

log = logging.getLogger(__name__)


class Spurious(Exception):
    """A fit owed its low cost to the error of a coarse mesh."""


class Peak(Appraisal):
    """A stage for `refine_until`. Unless `patient`, it may raise `Spurious`."""

    error: float
    refit: Refit
    stalls: int
    examined: int
    remeshing: bool  # whether the next stage is on a finer discretisation
    finest: bool  # whether there is none

    def __init__(
        self,
        start: Iterate | Laplace,
        bins: list[Bins],
        progress: Progress,
        before: "Peak | None" = None,
        patient: bool = True,
    ) -> None:
        self.progress, self.patient = progress, patient
        iterate = start.iterate if isinstance(start, Laplace) else start
        progress(f"fitting on {iterate.states[0].description}")
        coarse = bool(before and before.error > tuning.COARSE)
        found, self.converged = descend(*_plan(start, before, coarse))
        if iterate.scoring:  # the descent has made other working readings
            bins = [own.with_whole(part.problem) for own, part in zip(bins, found.study.parts, strict=True)]
        super().__init__(found, bins)
        if iterate.policy.composite and not iterate.priors:
            self.laplace = unshrunk(self.laplace)
        self.stalls, self.examined = (before.stalls, before.examined) if before else (0, 0)
        self.finest = bool(before and before.finest)
        refit = replace(before.refit, sharper=False) if before else Refit()
        refit = Refit.between(before.laplace, self.laplace) if before and before.remeshing else refit
        self.refit = replace(refit, bias=np.abs(found.estimate - self.laplace.estimate))
        self.gained = before.laplace.peak_cost - self.laplace.peak_cost if before else 0.0
        sites = sum(len(part.problem.sites) for part in self.study.parts)
        worse = self.gained < -(tuning.OUTCLASSED + 0.2 * sites)  # as a fifth more in the residuals is
        if worse and not patient and before and before.error > tuning.WORST_ERROR:
            raise Spurious
        self.error = 0.0
        # A descent that does not settle may be following correlated noise, which no mesh mends.
        unsettled = not (self.converged or coarse)
        self._next = self._reweighted() or (self._correlated() if unsettled else None)
        # Two fits cannot be compared while their bins may be far from the rows.
        if not (self._next or bins[0].passes) and self.errors[0].changes is None:
            self._next = self._rebinned()
        self._next = self._next or self._finer()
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
            if self._mesh_fault or self.errors[0].changes is not None or not (rebinned := self._rebinned()):
                raise
            start, self.remeshing, self.finest = rebinned(), False, True
        return Peak(*start, self.progress, self, self.patient)

    @property
    def fault(self) -> str | None:
        unchecked = self.error > 1 and any(bins.active for bins in self.bins)
        if not self._mesh_fault and unchecked and self.errors[0].changes is None:
            return "the fit has not been checked against every row"
        return self._mesh_fault

    @property
    def _mesh_fault(self) -> str | None:
        """What error is left goes into the intervals, unless the discretisation still decides the answer."""
        if not self.converged or "errors" not in vars(self):
            return "the estimates did not converge"
        if np.any(self.shift > self.refit.worst_shift(self.laplace)):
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
            return self.refit.shift
        pairs = zip(self.errors, self.influence, strict=True)
        return np.abs(np.concatenate([error.changes.T @ own for error, own in pairs])).sum(axis=0)

    def _is_blurred(self) -> bool:
        """Whether the residuals have a pattern, or were still shrinking with the mesh."""
        noisy = np.exp(self.laplace.hyper[: len(self.study.keys)]) > tuning.BLURRED * self.study.spreads
        return bool(self.examination.misfit or (noisy.all() and self.gained > tuning.OUTCLASSED))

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
            # Where a pass over the readings is expensive, so many of them leave the cost quadratic.
            scoring = not (self.laplace.iterate.policy.composite or any(own.active for own in bins))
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
        sizes = np.array([error.size for error in self.errors])
        if self.errors[0].changes is None:  # only a second fit can tell
            sizes = sizes.clip(0.0 if self.refit.confirms(self.laplace) else 2.0)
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
        if self.examined >= _EXAMINATIONS or not (found := self.correlated(self.laplace.iterate)):
            return None
        self.examined += 1
        each = zip(self.bins, found.study.parts, strict=True)
        bins = [own.with_whole(own.whole.with_series(part.problem.observed)) for own, part in each]
        return partial(self._with_bins, bins, found)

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
        if laplace.iterate.slope is not None or not (free and weak.any()):
            return None
        tilted = laplace.tilted()
        if np.any(np.abs(tilted.estimate - laplace.estimate) > local.sd):
            return lambda: (tilted, self.bins)
        self.laplace = tilted
        vars(self).pop("fitted", None)
        return None


def _plan(
    start: Iterate | Laplace, before: Peak | None, coarse: bool
) -> tuple[Iterate | Laplace, int, float]:
    """The start, steps and tolerance of a stage's descent."""
    iterate = start.iterate if isinstance(start, Laplace) else start
    known = start if isinstance(start, Laplace) else before and before.laplace
    tolerances = [
        (tuning.FREE_TOLERANCE if iterate.is_absorbing else tuning.TOLERANCE) * (10 if coarse else 1)
    ]
    if known and not is_weak(known):
        tolerances.append(iterate.policy.sharp_tolerance)
    if iterate.pull is not None:  # it is measured again
        start = replace(iterate, pull=None)
    elif before and before.remeshing and before.laplace.settled_gain and iterate.policy.settled_gain:
        start = iterate.linearised()  # a check needs no new hyperparameters, unless it fails
        sound = all(error.size <= 1 for error in before.errors) and unchanged(before.laplace, start)
        start.is_tuned = sound and not before.examination.misfit
        tolerances.append(tuning.ROUGH_TOLERANCE * start.is_tuned)
    return start, tuning.COARSE_STEPS if coarse else tuning.STEPS, max(tolerances)
