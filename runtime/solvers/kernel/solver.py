"""The kernel solver's choice of points, of priors for its hyperparameters, and of windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pdekern.runtime.gp.dense import kernel_hyperprior
from pdekern.runtime.gp.fields import Level
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.domain import places_of
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Policy, State, TooLarge
from pdekern.runtime.solvers.kernel.collocation import domain_counts, followed, placed, window_counts
from pdekern.runtime.solvers.kernel.state import KernelState
from pdekern.runtime.solvers.kernel.tiling import Tiling, periods_of
from pdekern.runtime.solvers.kernel.windows import WindowedState
from pdekern.runtime.solvers.tuning import (
    LEAST_NUGGET,
    MOST_COLLOCATION,
    MOST_VARIANCE,
    RECUT,
    SETTLED_GAIN,
    SHARP_TOLERANCE,
    WINDOW_ROWS,
    WORST_RESIDUAL,
)

_SOFT_VARIANCE = 0.05  # of the most, under a soft equation's nugget


@dataclass(frozen=True)
class KernelSolver:
    """`chosen` is the user's count or points for the equations. A fixed `nugget` holds them only softly.

    A `rough` one only gives starts, on what may be a patch of the domain. It never cuts windows. A
    `guarded` one bounds the variances beside a hidden field, so that it cannot escape its equations.
    """

    free_axes: tuple[int, ...]
    chosen: int | Array | None = None
    density: float = 0.7
    most: int = MOST_COLLOCATION
    nugget: float | None = None
    rough: bool = False
    guarded: bool = False
    name, time, radius = "kernel", None, 0.3

    def policy(self, states: Sequence[State]) -> Policy:
        """Every new value of the hyperparameters costs a large factor, or one for each window."""
        if any(isinstance(state, WindowedState) for state in states):
            return Policy(lagged=True, sharp_tolerance=SHARP_TOLERANCE, refit_tolerance=RECUT, composite=True)
        return Policy() if self.nugget else Policy(SETTLED_GAIN)

    def discretise(self, problem: Problem, unknowns: Array, guess: Guess | None, patient: bool) -> State:
        assert guess
        problem = replace(problem, box=problem.core)
        periods = None if self.rough else periods_of(problem)
        tiling = self._tiling(problem, guess.lengths)
        hyper, prior = self._hyperprior(problem, guess, periods, bool(tiling) or problem.whole is not None)
        noise = np.array([guess.noise_of(problem, one) or 0.1 * one.spread for one in problem.observed])
        if tiling:
            whole = KernelState(problem, unknowns, guess.mean, [], hyper, prior)
            return WindowedState.of(whole, tiling, noise, not guess.whole)
        prior = followed(prior, guess.hyper[:, 1:])
        places = placed(
            problem, domain_counts(problem, guess.lengths, self.density, self.most), partly=self.rough
        )
        if (points := self.chosen) is not None:
            if isinstance(points, int):
                points = places_of(problem, problem.constraints[0], points, crowding=0.5)
            usual = placed(problem, domain_counts(problem, guess.lengths, max(self.density, 1.0)))
            places = [(index, points if problem.is_equation(index) else own) for index, own in usual]
        refine = partial(self._refined, np.inf)
        state = KernelState(problem, unknowns, guess.mean, places, hyper, prior, periods, refine)
        if guess.whole:
            return state
        bare = replace(state, mean=Level(problem.scales[:, 0]), places=[]).linearise()
        return replace(state, mean=bare.condition(noise, hyper[:-2]).guess(0 * unknowns).mean)

    def _tiling(self, problem: Problem, lengths: Array) -> Tiling | None:
        """None if one factor can hold the whole problem, or if it has too few readings to be cut."""
        if self.rough or self.chosen is not None:
            return None
        wanted = window_counts(problem, lengths, 1.0)
        points = sum(count for index, count in wanted.items() if problem.is_equation(index))
        if max(points, len(problem.sites)) <= self.most:
            return None
        tiling = Tiling.of(problem, lengths, 1.0, WINDOW_ROWS)
        return tiling if len(tiling) > 1 else None

    def _hyperprior(
        self, problem: Problem, guess: Guess, periods: Array | None, large: bool
    ) -> tuple[Array, Hyperprior]:
        """With the first values. A `large` domain has many lengths."""
        # Holding the model much closer than the noise costs points and gains nothing. A nugget is a part of
        # the prior's variance, which for a smooth field is far above the field's own.
        shares = [(guess.noise.get(o.name, 0.1 * o.spread) / o.spread, o.counts) for o in problem.observed]
        noise = min(share**2 / counts.mean() for share, counts in shares)
        least = np.array([1e-4 * noise, 0.1 * noise / np.exp(guess.hyper[:, 0].max().clip(0))])
        least = np.full(2, self.nugget) if self.nugget else least.clip(LEAST_NUGGET, 0.01)
        nuggets = Hyperprior.of(
            [(a, b, LEAST_NUGGET, 30, 4) for a, b in zip(least, (least[0], 0.1), strict=True)]
        )
        kernel = kernel_hyperprior(problem)
        upper = kernel.upper.reshape(guess.hyper.shape).copy()
        read = np.isin(problem.spec.fields, [one.name for one in problem.direct()])
        if large or (self.guarded and read.any() and not read.all()):
            upper[:, 0] = np.log(np.where(read, *MOST_VARIANCE) * (_SOFT_VARIANCE if self.nugget else 1))
            if self.nugget and read.any():  # nor may a hidden field go flat, and so drop out
                upper[~read, 1:] = guess.hyper[read, 1:].max(axis=0) + np.log(2)
        for axis in () if periods is None else np.flatnonzero(periods):  # a longer one leaves only the level
            upper[:, 1 + axis] = np.log(0.5 * problem.widths[axis])
        prior = Hyperprior.joined([replace(kernel, upper=upper.ravel()), nuggets])
        return np.append(guess.hyper, np.log(least)).clip(max=prior.upper), prior

    def _refined(self, coarser: float, state: KernelState, guess: Guess, residual: float) -> State:
        """`coarser` is the residual between the points before the last refinement."""
        # Lengths that have grown must not leave the same points, which would check nothing.
        same = sum(domain_counts(state.problem, guess.lengths, self.density, 10 * self.most).values())
        solver = replace(self, density=1.4 * self.density * np.clip(state.count / max(same, 1), 1, 3))
        finer = solver.discretise(state.problem, state.unknowns, guess, True)
        if not isinstance(finer, KernelState):
            return finer
        stuck = finer.count <= 1.1 * state.count and coarser < np.inf
        if stuck or residual > max(WORST_RESIDUAL, 0.7 * coarser):
            raise TooLarge("more collocation points do not help")
        old, new = state.hyperprior, finer.hyperprior  # the present values must stay allowed
        prior = replace(new, lower=np.minimum(new.lower, old.lower), upper=np.maximum(new.upper, old.upper))
        return replace(finer, hyperprior=prior, refine=partial(solver._refined, residual))
