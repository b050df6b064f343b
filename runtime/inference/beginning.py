"""From starting values to an iterate, on the whole record or on its opening stretch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest

import numpy as np

from pdekern.runtime.gp.fields import Level
from pdekern.runtime.gp.prior import MOST_NODES, FunctionPrior
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.gp.traces import Surface, Trace
from pdekern.runtime.inference.binning import Bins
from pdekern.runtime.inference.objective import Iterate, Laplace
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.inference.starts import hidden_sizes, natural
from pdekern.runtime.inference.survey import Survey
from pdekern.runtime.inference.tuning import (
    ABOVE_NOISE,
    CLOSE,
    FREE_SITES,
    LENGTHEN,
    MOST_NOISE,
    ROUGH_MESH,
    SOFT_NOISE,
    WINDOW,
)
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly
from pdekern.runtime.numerics.splines import Splines
from pdekern.runtime.problem.domain import places_of
from pdekern.runtime.problem.functions import Curve, cubics, quintics
from pdekern.runtime.problem.laws import argument_range, graded_breaks
from pdekern.runtime.problem.observed import subset
from pdekern.runtime.problem.study import Part, Study
from pdekern.runtime.solvers.base import Budget, Solver, Unsolved, rms_change

_SURVEYED_ROWS = 200_000
_PIECES = 3  # of an unknown function at first, for each length of the data along its coordinate
# The sd of a bounded function's logarithm or logit, at most: along a line, and over a map. The aquifers and
# tissues that vary most stay under it. A map with more would be making up for a term that the model lacks.
_WIDEST = {False: 5.0, True: 2.5}
_MARGIN = 0.15  # of the readings' span: how far past it a map keeps its detail
_WIDER = (2.0, 6.0, 18.0)  # its further pieces, over the width of the others. Past them it is level


class Beginning:
    """`study` is what the solver sees: binned if long, and in windows if its free faces would be too long.

    Its hidden fields have their own scales. In `unsized` they are like the readings.
    """

    study: Study
    survey: Survey
    bins: list[Bins]

    def __init__(self, study: Study, solver: Solver, budget: Budget) -> None:
        self.solver, self.unsized, time = solver, study.first, solver.time
        self.expensive = budget.expensive
        self._survey(study, budget)
        if len(study.first.direct()) < len(study.spec.fields):
            factors = hidden_sizes(self.study.first, self.survey.lengths)[:, None]
            if np.abs(np.log(factors)).max() > 1:
                self._survey(
                    study := study.mapped(lambda one: replace(one, scales=factors * one.scales)), budget
                )
        if curves := [self._fine_enough(curve, study) for curve in study.first.curves]:
            self._take(study := study.mapped(lambda problem: problem.with_curves(curves)), budget)
        self._uncut = self.survey.study.mapped(lambda problem: problem.with_curves(curves))
        # A window cannot give what is read at other times.
        integrated = {relation.integral[0] for relation in study.spec.relations if relation.integral}
        for part in (study.spec.relations[index] for index in study.spec.of_kind("argument")):
            integrated |= {
                axis for axis in (part.across, *(own[0] for own in part.region)) if axis is not None
            }
        if time is not None and time in solver.free_axes and time not in integrated:
            width = WINDOW * self.survey.lengths[time]
            if np.ptp(study.span[:, time]) > 1.25 * width:
                self._take(study.in_windows(time, width), budget)
        fields_only = all(one.name in study.spec.fields for one in study.first.observed)
        whole = time is None and any(bins.active for bins in self.bins) and self.survey.resolved[0] == 1
        if whole and fields_only:
            # Bins with no shifts disagree with the equation, which would be slow to fit.
            for k, guess in enumerate(self.survey.resolved[1]):
                shifted = self.bins[k].following(guess.mean, np.ones(study.first.size), None)
                self.bins[k] = replace(shifted, passes=0)
            self.study = self.study.with_problems([bins.problem for bins in self.bins])

    def _survey(self, study: Study, budget: Budget) -> None:
        """Bins would hide the cycles of a long record, but a very long table is too slow row by row."""
        self._take(study, budget)
        rows = sum(len(one.points) for part in study.parts for one in part.problem.observed)
        whole = rows <= _SURVEYED_ROWS and self.solver.time is not None
        self.survey = Survey(study if whole else self.study, self.solver)

    def _fine_enough(self, curve: Curve, study: Study) -> Curve:
        """A function of several coordinates is coarse far from the readings, which say little there."""
        if curve.declared.over:
            ends = argument_range([part.problem for part in study.parts], curve, natural(study.first))
            return replace(curve, bases=(quintics(graded_breaks(ends)),))
        if len(curve.bases) > 1:
            pairs = zip(curve.bases, study.reach[:, list(curve.declared.axes)].T, strict=True)
            return replace(curve, bases=tuple(_graded(basis, ends) for basis, ends in pairs))
        ends, least = curve.bases[0].breaks[[0, -1]], len(curve.bases[0].breaks) - 1
        pieces = np.clip(
            _PIECES * np.ptp(ends) / self.survey.lengths[curve.declared.axes[0]], least, 0.8 * MOST_NODES
        )
        return replace(curve, bases=(quintics(evenly(ends, int(pieces) + 1)),))

    def _take(self, study: Study, budget: Budget) -> None:
        self.bins = [Bins.of(part.problem, budget) for part in study.parts]
        self.study = study.with_problems([bins.problem for bins in self.bins])

    def adopt(self, peak: Peak) -> None:
        """Later starts take the best peak's weights and bins, so that their costs can be compared."""
        if not (self.study.first.curves or self.study.working):  # working readings suit only their own peak
            self.study, self.bins = peak.study, peak.bins

    @cached_property
    def opening(self) -> float:
        """The share of the record to fit first. A function of time leaves nothing to carry forward."""
        time, survey = self.solver.time, self.survey
        if any(time in curve.declared.axes for curve in self.study.first.curves):
            return 1.0
        if time in self.solver.free_axes:
            return min(survey.resolved[0], 2 * survey.opening)
        return survey.opening

    def stretch(self, share: float) -> Study:
        if share >= 1 or self.solver.time is None:
            return self.study
        return self._uncut.opening(self.solver.time, share)

    def is_poor(self, laplace: Laplace) -> bool:
        """Whether a fit to a stretch is so poor that other starts should be tried before it is lengthened."""
        return False

    def lengthened(self, laplace: Laplace, share: float) -> tuple[float, Sequence[Guess]]:
        """The next share after a fit to this one, and guesses for it."""
        guesses = guesses_of(laplace)
        if self.solver.time not in self.solver.free_axes:
            return 1.0 if share * LENGTHEN > 0.8 else share * LENGTHEN, guesses
        first, parts = guesses[0], self.study.parts
        if self.study.first.linear:
            return 1.0, [Guess(Level(part.problem.scales[:, 0]), first.hyper, first.noise) for part in parts]
        guesses = self.survey.guesses(self.study, self.survey.lengths)
        return 1.0, [replace(one, hyper=first.hyper) for one in guesses]

    def iterate(
        self, params: Array, share: float, guesses: Sequence[Guess], patient: bool, other: Solver | None
    ) -> Iterate:
        """The `other` solver, if any, gets only the parts that have guesses, and some of their readings."""
        study, solver = self.stretch(share), other or self.solver
        if other:
            study = replace(study, parts=tuple(map(_thinned, study.parts[: len(guesses)])))
        unknowns = np.append(params, np.zeros(study.size - len(params)))
        each = zip_longest(study.parts, study.columns, guesses[: len(study.parts)])
        states = tuple(solver.discretise(p.problem, unknowns[own], guess, patient) for p, own, guess in each)
        noise = 0.1 * study.spreads
        for one, key in zip(study.first.observed, study.key_of[0], strict=True):
            noise[key] = (guesses[0].noise_of(study.first, one) if guesses else None) or noise[key]
        if study.first.curves:  # regression on a long record takes the function's own detail for noise
            noise = np.where(self.survey.noise < np.inf, self.survey.noise, noise).clip(
                SOFT_NOISE * study.spreads
            )
        priors, shared = self._priors(params[study.parts[0].columns])
        hyper = np.concatenate([np.log(noise), np.median([state.hyper for state in states], axis=0), shared])
        # Under a soft equation or a stiff function, the easy way out is to call the whole signal noise.
        most = np.maximum(ABOVE_NOISE * noise / study.spreads, CLOSE) if other or priors else MOST_NOISE
        iterate = Iterate(study, solver, states, unknowns, hyper, priors, most_noise=most)
        # On a level field no parameter has any effect, so the field moves first.
        if solver.time in solver.free_axes and isinstance(guesses[0].mean, Level):
            return iterate.linearised().advanced(0 * params, 1.0, params)[0]
        return iterate

    def resolved(self, iterate: Iterate) -> Laplace:
        """On a mesh whose error is small beside the readings' spread, so that a descent is not led astray."""
        for _ in range(4):
            laplace, states = iterate.linearised(), list(iterate.states)
            for k, (state, marginal) in enumerate(zip(iterate.states, laplace.marginals, strict=True)):
                series = state.problem.observed
                still = np.zeros(state.problem.size)
                # A start that misses by many spreads is only a way to a better one.
                missed = state.problem.by_series(marginal.at_sites(still).residuals)
                spreads = [max(o.spread, 0.1 * np.abs(r).mean()) for o, r in zip(series, missed, strict=True)]
                sizes = ROUGH_MESH * np.repeat(spreads, [len(o.points) for o in series])
                error = marginal.error(still, partial(rms_change, sizes))
                if error.changes is not None and np.mean((error.changes.T / sizes) ** 2) > 1:
                    states[k] = error.refined()
            if all(new is old for new, old in zip(states, iterate.states, strict=True)):
                return laplace
            iterate = replace(iterate, states=tuple(states))
        return iterate.linearised()

    def _priors(self, params: Array) -> tuple[tuple[FunctionPrior, ...], Array]:
        """Of the unknown functions, with their first hyperparameters."""
        problem, priors, hyper = self._uncut.first, [], []
        if not problem.curves:
            return (), np.zeros(0)
        scales, mean = np.full(len(params), np.inf), self.survey.resolved[1][0].mean
        for index in (*problem.constraints, *problem.spec.lets.values()):
            points = places_of(self.stretch(self.survey.resolved[0]).first, index, 100)
            values = mean.values(problem.terms, points)
            relation = problem.relation(index, points, values, params)
            scales = np.fmin(scales, relation.scales(values, problem.slight_terms))
        for curve, scale in zip(problem.curves, scales[-len(problem.curves) :], strict=True):
            axes, origin, widths = curve.declared.columns, problem.core[0], problem.widths.copy()
            # Of the part that has even breaks.
            widths[list(axes)] = [
                min(np.ptp(b.breaks), np.diff(b.breaks).min() * b.size) for b in curve.bases
            ]
            orders, lengths = (0,) * len(origin), 0.3 * widths
            trace: Trace | Surface = Surface(orders, origin, tuple((axis,) for axis in axes), curve.bases)
            if len(axes) == 1:
                trace, lengths = (
                    Trace(orders, origin, axes[0], curve.bases[0]),
                    lengths if curve.declared.over else np.minimum(lengths, self.survey.lengths),
                )
            sizes = (
                (0.5, (2 * _WIDEST[len(axes) > 1]) ** 2)
                if curve.bounded
                else (0.5 * scale if scale < np.inf else 1.0, 1e8)
            )
            priors.append(FunctionPrior(problem.spec, (trace,), widths, *sizes, curve))
            hyper += [1.0, *lengths, 1e-2]
        limits = FunctionPrior.hyperprior_of(priors)
        return tuple(priors), np.log(hyper).clip(limits.lower, limits.upper)


def guesses_of(laplace: Laplace) -> list[Guess]:
    """Each part's field at the peak."""
    each = zip(laplace.marginals, laplace.study.columns, strict=True)
    return [marginal.guess(laplace.step[own]) for marginal, own in each]


def _graded(basis: Splines, ends: Array) -> Splines:
    """As many pieces between these ends, if they lie well inside its own, and a few wider ones beyond."""
    (lower, upper), margin = basis.breaks[[0, -1]], _MARGIN * np.ptp(ends)
    if basis.periodic or not 0 < np.ptp(ends) < 0.4 * (upper - lower):
        return basis
    even = evenly((ends + np.array([-margin, margin])).clip(lower, upper), len(basis.breaks) - 2)
    beyond = (even[1] - even[0]) * np.cumsum(_WIDER)
    breaks = np.concatenate([(even[0] - beyond)[::-1], even, even[-1] + beyond])
    return cubics(breaks[(lower - beyond[0] < breaks) & (breaks < upper + beyond[0])])


def _thinned(part: Part) -> Part:
    """At most so many readings of each field, and no integrals."""
    problem = part.problem
    kept = [k for k, one in enumerate(problem.observed) if not problem.is_nonlocal(one.name)]
    if not kept:
        raise Unsolved("with only integrals in the table, the model's conditions must be complete")
    sites = max(FREE_SITES * min(len(problem.spec.fields), len(kept)) // len(kept), 1)
    observed = [subset(problem.observed[k], sites) for k in kept]
    return replace(part, problem=problem.with_series(observed), noises=tuple(part.noises[k] for k in kept))
