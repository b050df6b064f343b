"""A long table, fitted through the means of small cells.

A cell's mean reading is compared with the model's mean over the same sites. The solver sees one reading at
the cell's centre, shifted by what the fitted field differs there from its own mean. That shift hardly depends
on the fit, so a pass or two over the rows settle it, and the pooling then leaves no bias.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.cells import Cells
from pdekern.runtime.gauss_newton import Progress, Solution, influence, spread
from pdekern.runtime.kernel_algebra import KernelField
from pdekern.runtime.kernel_likelihood import KernelLikelihood
from pdekern.runtime.measurements import Array
from pdekern.runtime.misfit import find_misfit
from pdekern.runtime.observed import Observed, logarithm
from pdekern.runtime.options import silent
from pdekern.runtime.outcome import Evidence, Field
from pdekern.runtime.problem import Problem
from pdekern.runtime.shapes import inside

_PASSES = 12
_SETTLED = 0.05  # of a standard deviation: what another pass may move an estimate by
# A cell is split if the field's sd in it, or its shift, is more than these parts of the series' spread.
_STEEP, _CURVED = 0.2, 0.01


class Fitted(Protocol):
    @property
    def field(self) -> Field: ...

    @property
    def params(self) -> Array: ...


@dataclass(frozen=True)
class Budget:
    """Sites over all series."""

    whole: int  # a table with no more is fitted as it is
    first: int  # cells to begin with
    most: int  # once those on fronts have been split
    finest: float  # if coarser ones would average the field away


@dataclass(frozen=True)
class _Kept:
    """What only the first solution, with its search, has found."""

    plain_noise: Array | None  # as a Solution's, but of single readings
    rivals: Array  # doubt in each parameter from other peaks of the evidence


def solve_pooled(
    problem: Problem,
    budget: Budget,
    solve: Callable[[Problem], Solution],
    progress: Progress,
    sketch: Callable[[Problem], Fitted] | None = None,
) -> Solution:
    """A quick `sketch` gives the first shifts, for a solver that would be slow to fit their absence."""
    long = [o for o in problem.observed if not problem.is_integral(o.name)]
    if sum(len(observed.points) for observed in long) <= budget.whole:
        return solve(problem)
    progress("pooling neighbouring readings")
    share, cells = budget.first // len(long), []
    for observed in problem.observed:
        alone = len(observed.points) <= share or problem.is_integral(observed.name)
        cells.append(None if alone else Cells.resolving(observed, share, budget.finest / len(long)))
    pool = _Pool(problem, cells, [0.0] * len(cells), budget.most // len(long))
    if sketch:
        rough = sketch(pool.problem)
        pool = pool.following(rough, pool.fitted(rough), split=True)
    solution = solve(pool.problem)
    kept = _Kept(
        None if solution.plain_noise is None else solution.plain_noise * pool.gains,
        solution.shift * (solution.shift > spread(pool.problem, solution.params, solution.local)),
    )
    if not sketch:  # near enough, as a rule, that one pass over the rows only confirms it
        assert solution.resume
        pool = pool.roughly_following(solution)
        solution = solution.resume(pool.problem, solution.params)
    return _settled(pool, solution, kept, progress)


def _settled(pool: "_Pool", solution: Solution, kept: _Kept, progress: Progress) -> Solution:
    for count in range(_PASSES):
        progress(f"checking the fit against every row, pass {count + 1}")
        fitted = pool.fitted(solution)
        after = pool.following(solution, fitted, split=count < 2)
        if all(new is old for new, old in zip(after.cells, pool.cells, strict=True)):
            move, settled = pool.change_to(after, solution)
            if settled:
                return pool.expanded(solution, fitted, move, kept)
        assert solution.resume
        pool, solution = after, solution.resume(after.problem, solution.params)
    raise FitError(
        f"the field changes too much within the {sum(len(o.points) for o in pool.problem.observed)} cells "
        "that this long table is pooled into. Fit a smaller part of the domain, or use any symmetry to drop "
        "a coordinate."
    )


class _Pool:
    """`problem` is what the solver sees. A series whose cells are None stays as it is."""

    def __init__(
        self, whole: Problem, cells: list[Cells | None], shifts: list[Array | float], most: int
    ) -> None:
        self.whole, self.cells, self.shifts, self.most = whole, cells, shifts, most
        # Cells' weights are scaled to a mean of 1, so the solver's noise is that of a typical cell's mean.
        self.gains = np.array([1.0 if own is None else np.sqrt(own.counts.mean()) for own in cells])
        series = []
        for observed, own, shift, gain in zip(whole.observed, cells, shifts, self.gains, strict=True):
            if own is not None:
                observed = replace(
                    observed,
                    points=self._places(own),
                    values=own.mean(observed.values) + shift,
                    counts=own.counts / gain**2,
                    scatter=0.0,
                    extent=observed.span,
                    known=None if observed.known is None else observed.known / gain,
                )
            series.append(observed)
        self.problem = whole.with_series(series)

    def fitted(self, solution: Fitted) -> list[Array | None]:
        """What the fit gives at every site of each pooled series."""
        return [
            None if own is None else self._read(solution, own.observed, own.observed.points)
            for own in self.cells
        ]

    def roughly_following(self, solution: Fitted) -> "_Pool":
        """With shifts from a few points in each cell."""
        shifts = list(self.shifts)
        for k, own in enumerate(self.cells):
            if own is not None:
                around = [self._read(solution, own.observed, points) for points in own.stand_ins()]
                shifts[k] = self._read(solution, own.observed, self._places(own)) - np.mean(around, axis=0)
        return _Pool(self.whole, self.cells, shifts, self.most)

    def following(self, solution: Fitted, fitted: list[Array | None], split: bool) -> "_Pool":
        """With the shifts that this fit gives and, if `split`, smaller cells where it is steep."""
        cells, shifts = [], list[Array | float]()
        for own, values in zip(self.cells, fitted, strict=True):
            shift: Array | float = 0.0
            while own is not None and values is not None:
                (means, variances), size = own.moments(values), own.observed.spread
                shift = self._read(solution, own.observed, self._places(own)) - means
                if not split:
                    break
                excess = np.maximum(variances / _STEEP**2, (shift / _CURVED) ** 2) - size**2
                # A part of the room at a time, so that some is left for the pieces that are still steep.
                finer = own.split(own.counts * excess, (len(own) + self.most) // 2)
                if finer is own:
                    break
                own = finer
            cells.append(own)
            shifts.append(shift)
        return _Pool(self.whole, cells, shifts, self.most)

    def change_to(self, after: "_Pool", solution: Solution) -> tuple[Array, bool]:
        """How far other shifts would move each estimate, and whether they would change too little to see."""
        pairs = list(zip(self.problem.observed, after.problem.observed, strict=True))
        changes = [new.values - old.values for old, new in pairs]
        state = self.problem, solution.params, solution.local
        move = np.abs(np.concatenate(changes) @ influence(*state, solution.gain))
        seen = sum(
            old.counts @ change**2 / (sd**2 + 1e-10 * old.spread**2 * len(change))
            for (old, _), change, sd in zip(pairs, changes, solution.noise, strict=True)
        )
        allowed = np.maximum(_SETTLED * spread(*state), 1e-7 * np.nan_to_num(solution.local.reach, posinf=0))
        return move, bool(np.all(move <= allowed) and seen < 2 + 0.1 * solution.fitted)

    def expanded(self, solution: Solution, fitted: list[Array | None], move: Array, kept: _Kept) -> Solution:
        """The solution, as one for the whole table."""
        small = self.problem.by_series(solution.residuals)
        residuals, gains, noise, within = [], [], solution.noise * self.gains, np.zeros((2, len(small)))
        lost = 0.0  # the part of the field's variance that lies within cells, and so informs no estimate
        for k, (observed, own, gain) in enumerate(
            zip(self.whole.observed, self.cells, self.problem.by_series(solution.gain), strict=True)
        ):
            values = fitted[k]
            residuals.append(small[k] if values is None else observed.values - values)
            if own is not None and values is not None:
                lost = max(lost, own.part_within(values))
                gain = (gain / own.counts[:, None]).take(own.of, axis=0) * observed.counts[:, None]
                total = observed.counts @ residuals[k] ** 2 + observed.scatter
                within[:, k] = own.counts.sum() - len(own), total - own.counts @ own.mean(residuals[k]) ** 2
                if observed.known is None:
                    noise[k] = max(np.sqrt(total / (own.counts.sum() - solution.fitted)), solution.noise[k])
            gains.append(gain)
        plain, sd = kept.plain_noise, spread(self.problem, solution.params, solution.local)
        doubts = np.maximum(solution.shift, kept.rivals), move, sd * np.sqrt(lost / max(1 - lost, 0.01))
        # At the size of single readings' residuals, or small means would pass for exact data.
        singly = np.concatenate([part * gain for part, gain in zip(small, self.gains, strict=True)])
        return replace(
            solution,
            residuals=np.concatenate(residuals),
            gain=np.concatenate(gains),
            noise=noise,
            shift=np.linalg.norm(doubts, axis=0),
            plain_noise=None if plain is None else plain * noise / (solution.noise * self.gains),
            white=not find_misfit(self.problem, singly, solution.gain),
            phantom=partial(self._phantom, solution),
            evidence=_WholeEvidence(self.problem, solution, self.gains, *within),
            errors=partial(self._errors, solution, residuals) if solution.errors else None,
            resume=partial(self._resumed, solution, kept),
        )

    def _resumed(self, solution: Solution, kept: _Kept, problem: Problem, params: Array) -> Solution:
        cells = [own and Cells(o, own.of) for o, own in zip(problem.observed, self.cells, strict=True)]
        pool = _Pool(problem, cells, self.shifts, self.most)
        assert solution.resume
        return _settled(pool, solution.resume(pool.problem, params), kept, silent)

    def _phantom(self, solution: Solution, noise: Array) -> Array:
        parts = self.whole.by_series(noise)
        means = [
            part if own is None else np.column_stack([own.mean(draw) for draw in part.T])
            for own, part in zip(self.cells, parts, strict=True)
        ]
        return solution.phantom(np.concatenate(means))

    def _errors(self, solution: Solution, residuals: list[Array], params: Array) -> list[Array] | None:
        assert solution.errors
        if (errors := solution.errors(params)) is None:
            return None
        each = zip(self.cells, residuals, errors, self.problem.by_series(solution.residuals), strict=True)
        return [new if own is None else every + (new - old)[own.of] for own, every, new, old in each]

    def _places(self, cells: Cells) -> Array:
        """A cell's centre may fall in a hole of the domain."""
        return np.where(inside(self.whole, cells.centres)[:, None], cells.centres, cells.members)

    def _read(self, solution: Fitted, observed: Observed, points: Array) -> Array:
        problem = self.whole
        if observed.name in problem.lets:
            used = list(problem.module.RELATIONS[problem.lets[observed.name]]["terms"])
            terms = np.zeros((len(problem.terms), len(points)))
            terms[used] = solution.field.values(problem.terms[used], points)
            values = problem.quantity(observed.name, points, terms, solution.params).value
        else:
            values = solution.field.values(
                problem.terms[[problem.module.FIELDS.index(observed.name)]], points
            )[0]
        return logarithm(observed, values)[0] if observed.logged else values


@dataclass(frozen=True)
class _WholeEvidence:
    """That of the cells' means, with what the scatter within cells says of the noise."""

    pooled: Problem
    solution: Solution
    gains: Array
    freedom: Array
    scatter: Array

    @cached_property
    def _of_means(self) -> Evidence:
        field = self.solution.field
        if isinstance(field, KernelField):
            return KernelLikelihood(self.pooled, field, self.solution.params)
        assert self.solution.evidence
        return self.solution.evidence

    def __call__(self, params: Array, noise: Array) -> float:
        within = self.freedom @ np.log(noise) + 0.5 * self.scatter @ noise**-2.0
        return self._of_means(params, noise / self.gains) - float(within)
