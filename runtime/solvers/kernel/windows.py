"""A large domain as windows that share the unknowns and the hyperparameters, and whose evidence adds up.

Each window is a `KernelState` of its own. A task factorises it, and hands back only what grows with its
rows, so that no more factors are held than there are workers.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pdekern.runtime.gp.fields import Level, Mean, Sites
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import thinned
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.numerics.threads import distributed
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import ErrorEstimate, Goals, State, TooLarge
from pdekern.runtime.solvers.kernel.collocation import (
    Residual,
    capped,
    followed,
    placed,
    squares_between,
    window_counts,
)
from pdekern.runtime.solvers.kernel.field import Joined, Piece, WindowedField
from pdekern.runtime.solvers.kernel.state import KernelLinearisation, KernelState
from pdekern.runtime.solvers.kernel.stretching import stretch_of
from pdekern.runtime.solvers.kernel.tiling import Tiling, periods_of
from pdekern.runtime.solvers.tuning import MOST_WINDOW_ROWS, SAMPLE_ROWS, SHORTEST, WINDOW_ROWS

_POINTS_PER_SITE = 0.3  # at the least, since where readings are dense so many cost little
_WIDENED = 0.1  # how far a log length may pass that of a narrower window in the same place
_EXAMINED = 4  # windows in which correlated noise is looked for


@dataclass(frozen=True, eq=False)
class WindowedState:
    problem: Problem
    unknowns: Array
    mean: Mean
    hyper: Array
    widest: Hyperprior  # with no limit from the points
    tiling: Tiling
    density: float
    rows: float  # that a window should have, up to the limit
    reference: tuple[Array, Array]  # the noise and hyperparameters from which each window's stretch is found
    stretches: Array  # (windows, coordinates): as a `KernelState`'s, about zero
    probes: Array | None = None  # (k, coordinates) places at which the hyperparameters are still to be chosen

    @classmethod
    def of(cls, whole: KernelState, tiling: Tiling, noise: Array, regressed: bool) -> "WindowedState":
        """If `regressed`, each window is first linearised about a regression on its own readings."""
        problem, unknowns, hyper = whole.problem, whole.unknowns, whole.hyper.copy()
        given = whole.mean, hyper, whole.hyperprior, tiling, 1.0, WINDOW_ROWS, (noise, whole.hyper)
        state = cls(problem, unknowns, *given, np.zeros(0))._on(tiling)
        usual = np.median(state.stretches, axis=0)
        hyper[:-2].reshape(len(problem.scales), -1)[:, 1:] += usual
        state = replace(
            state,
            reference=(noise, hyper),
            stretches=state.stretches - usual,
            tiling=replace(tiling, lengths=tiling.lengths * np.exp(usual)),
        )
        bare = replace(state, problem=replace(problem, constraints=()), mean=Level(problem.scales[:, 0]))
        alone, still = bare.linearise().condition(noise, hyper), np.zeros(len(unknowns))
        points = sum(one.count for one in state.windows)
        density = max(1.0, _POINTS_PER_SITE * len(problem.sites) / points) if points else 1.0
        mean = alone.guess(still).mean if regressed else whole.mean
        return replace(state, mean=mean, density=density, probes=alone.probes(still))

    @cached_property
    def hyperprior(self) -> Hyperprior:
        shortest = np.log(self.tiling.lengths) - np.log(self.density) / len(self.tiling.lengths)
        return followed(self.widest, np.tile(shortest, (len(self.problem.scales), 1)))

    @property
    def description(self) -> str:
        return f"{sum(one.count for one in self.windows)} collocation points in {len(self.tiling)} windows"

    def with_problem(self, problem: Problem, unknowns: Array) -> "WindowedState":
        state = replace(self, problem=replace(problem, box=self.problem.box), unknowns=unknowns)
        if len(problem.sites) <= len(self.problem.sites):
            return state
        return state._on(state._cut(self.tiling.lengths))  # bins have been split

    def linearise(self) -> "WindowedLinearisation":
        return WindowedLinearisation(self)

    def sample(self) -> list[State]:
        if self.probes is None:
            return []
        tiling = Tiling.of(self.problem, self.tiling.lengths, self.density, SAMPLE_ROWS)
        owners = np.empty(len(self.probes), int)
        for k, own in enumerate(self.tiling.members(self.probes)):
            owners[own] = k
        each = zip(tiling.problems(self.problem)[0], tiling.members(self.probes), strict=True)
        return [self._window(problem, self.stretches[owners[own[0]]]) for problem, own in each if len(own)]

    def holding(self, hyper: Array, final: bool) -> "WindowedState":
        """Along a coordinate where a length is as short as these points allow, more are laid."""
        spare = (hyper - self.hyperprior.lower)[:-2].reshape(len(self.problem.scales), -1)[:, 1:].min(axis=0)
        if final or spare.min() > 0.05:
            return replace(self, hyper=hyper, probes=None)
        lengths = self.tiling.lengths * np.where(spare > 0.05, 1.0, SHORTEST)
        return replace(self, hyper=hyper)._on(self._cut(lengths))

    @cached_property
    def windows(self) -> list[KernelState]:
        return [self._window(*pair) for pair in zip(self._problems[0], self.stretches, strict=True)]

    @property
    def sites(self) -> list[Array]:
        """Where each window's stand among the problem's."""
        return self._problems[1]

    def refined(self, guess: Guess, probes: Array, sparse: bool) -> "WindowedState":
        """With wider windows. If the points are `sparse`, or no window can be wider, with more of them."""
        if self.rows >= 1.5 * MOST_WINDOW_ROWS:
            raise TooLarge(f"a window can have at most {MOST_WINDOW_ROWS} rows")
        lengths, density, rows = self.tiling.lengths, self.density, 1.3 * self.rows
        if sparse := sparse or self.rows >= MOST_WINDOW_ROWS:
            # The lengths follow the fit only halfway, since it shortens them to slip between the points.
            lengths, density, rows = np.sqrt(lengths * guess.lengths), 1.5 * density, 1.5 * self.rows
        while True:
            tiling = Tiling.of(self.problem, lengths, density, min(rows, MOST_WINDOW_ROWS))
            if len(tiling) <= max(0.85 * len(self.tiling), 1) or rows >= MOST_WINDOW_ROWS:
                break
            rows *= 1.1
        wider = replace(self, mean=guess.mean, density=density, rows=rows, probes=probes if sparse else None)
        wider = wider._on(tiling)
        # Regression on a wider window can miss a small, sharp feature that a narrow one has found.
        each = zip(wider.stretches, tiling.members(self.tiling.boxes.mean(axis=1)), strict=True)
        shortest = [np.vstack([own, self.stretches[held] + _WIDENED]).min(axis=0) for own, held in each]
        return replace(wider, stretches=np.array(shortest))

    def _cut(self, lengths: Array) -> Tiling:
        return Tiling.of(self.problem, lengths, self.density, min(self.rows, MOST_WINDOW_ROWS))

    def _on(self, tiling: Tiling) -> "WindowedState":
        """With each of these windows' own stretch."""
        noise, hyper = self.reference
        plain = replace(self, tiling=tiling, stretches=np.zeros(tiling.boxes[:, 0].shape), hyper=hyper)
        tasks = [partial(stretch_of, one, _own(noise, self.problem, one.problem)) for one in plain.windows]
        return replace(self, tiling=tiling, stretches=np.array(distributed(tasks)))

    @cached_property
    def _problems(self) -> tuple[list[Problem], list[Array]]:
        return self.tiling.problems(self.problem)

    def _window(self, problem: Problem, stretch: Array) -> KernelState:
        if len(problem.sites) > MOST_WINDOW_ROWS:
            raise TooLarge(f"{len(problem.sites)} sites lie too close together to be cut into windows")
        # It may have short lengths, or too few readings to be cut further.
        most = max(min(1.5 * self.rows, MOST_WINDOW_ROWS) - len(problem.sites), WINDOW_ROWS)
        counts = capped(
            problem, window_counts(problem, self.tiling.lengths * np.exp(stretch), self.density), most
        )
        mean = self.mean.within(problem.box) if isinstance(self.mean, Joined) else self.mean
        places = placed(problem, counts, partly=True)
        return KernelState(
            problem,
            self.unknowns,
            mean,
            places,
            self.hyper,
            self.hyperprior,
            periods_of(problem),
            None,
            stretch,
        )


def _own(noise: Array, whole: Problem, window: Problem) -> Array:
    """Of an sd for each series, those that the window has."""
    return noise[np.isin([one.name for one in whole.observed], [one.name for one in window.observed])]


class WindowedLinearisation:
    def __init__(self, state: WindowedState) -> None:
        self.state, self.windows = state, distributed([one.linearise for one in state.windows])
        self.scales = np.min([one.scales for one in self.windows], axis=0)

    def condition(self, noise: Array, hyper: Array) -> "WindowedMarginal":
        return WindowedMarginal(self, noise, hyper)


@dataclass(frozen=True)
class _Summary:
    """Of one window. Its columns, and its piece's weights, are to be multiplied by (step, 1)."""

    piece: Piece
    white: Array
    fitted: Array
    log_det: float
    leverages: Array
    pulls: Array  # (unknowns, columns): the prior's share of the gradient

    def after(self, step: Array) -> Piece:
        return replace(self.piece, weights=self.piece.weights @ np.append(step, 1.0))


def _summarised(window: KernelLinearisation, noise: Array, hyper: Array) -> _Summary:
    marginal = window.condition(noise, hyper if window.state.count else hyper[:-2])
    factor = marginal.factor
    rest = factor.hyper, factor.nugget, factor.noise, factor.correlated
    weights, white = -factor.whiten(factor.whitened, True), factor.whitened[factor.rows.constraints :]
    piece = Piece(factor.spec, factor.rows, rest, marginal.means, marginal.floating, weights)
    fitted, problem = marginal.left_over(white), window.state.problem
    each = zip(problem.observed, problem.by_series(fitted), noise, strict=True)
    seen = np.vstack([one.whiten(own / sd) for one, own, sd in each])
    pulls = (white.T @ white - seen.T @ seen)[:-1]
    return _Summary(piece, white, fitted, marginal.log_det, marginal.leverages(), pulls)


def _root(window: KernelLinearisation, noise: Array, hyper: Array) -> Array:
    return window.condition(noise, hyper).root(1e-3)


class WindowedMarginal:
    def __init__(self, linearisation: WindowedLinearisation, noise: Array, hyper: Array) -> None:
        self.state = state = linearisation.state
        self.noise, self.hyper, self._windows = noise, hyper, linearisation.windows
        self._summaries = self._each(_summarised, range(len(self._windows)))
        white = self._by_site([one.white for one in self._summaries])
        self.jacobian, self.residual = white[:, :-1], white[:, -1]
        self.log_det = sum(one.log_det for one in self._summaries)
        self.merit = 0.5 * float(self.residual @ self.residual)
        each = state.problem.by_series(self._by_site([one.leverages for one in self._summaries]))
        self._leverages = np.array([own.mean() for own in each]).clip(0, 1)  # for each series

    def penalty(self, step: Array) -> float:
        """The hyperparameters are chosen on a sample."""
        return 0.0

    def derivatives(self, directions: Array) -> tuple[Array, Array, Array]:
        """By the noise alone, with no vectors."""
        problem, sites = self.state.problem, self.at_sites(directions[:-1, 0])
        squares, freedom = np.empty((2, len(self.noise)))
        columns = np.column_stack([sites.residuals, sites.jacobian @ directions[:-1, 1:]])
        for k, (one, own) in enumerate(zip(problem.observed, problem.by_series(columns), strict=True)):
            sums = np.sum(one.whiten(own / self.noise[k]) ** 2, axis=0)
            squares[k], freedom[k] = sums[0], len(own) * (1 - self._leverages[k]) - sums[1:].sum()
        gradient = np.append(freedom - squares, np.zeros(len(self.hyper)))
        return gradient, np.zeros((len(columns), len(gradient))), squares

    def advance(self, step: Array, length: float, unknowns: Array) -> tuple[WindowedState, float]:
        after = self.residual + self.jacobian @ step
        return replace(
            self.state, unknowns=unknowns, mean=self._mean(step), hyper=self.hyper
        ), 0.5 * after @ after

    def at_sites(self, step: Array) -> Sites:
        columns = self._by_site([one.fitted for one in self._summaries])
        each = zip(self.state.problem.observed, self.noise, self._leverages, strict=True)
        root = np.concatenate([sd * np.sqrt(leverage / one.counts) for one, sd, leverage in each])
        pull = sum(one.pulls for one in self._summaries) @ np.append(step, 1.0)
        return Sites(-columns @ np.append(step, 1.0), columns[:, :-1], root[:, None], self._roots, pull)

    def adapted(self) -> None:
        """The field's prior covers the missing conditions."""

    def error(self, step: Array, goals: Goals) -> "_Error":
        return _Error(self, step)

    def guess(self, step: Array) -> Guess:
        problem = self.state.problem
        noise = dict(zip((one.name for one in problem.observed), self.noise.tolist(), strict=True))
        return Guess(self._mean(step), self.hyper[:-2].reshape(len(problem.scales), -1), noise)

    def field(self, step: Array, error: ErrorEstimate | None = None) -> WindowedField:
        return WindowedField(self.state.tiling, [one.after(step) for one in self._summaries])

    def probes(self, step: Array) -> Array:
        """The worst site of the window that the prior suits worst, and the same of a usual one."""
        squares = [(one.white @ np.append(step, 1.0)) ** 2 for one in self._summaries]
        chosen = np.argsort([own.mean() for own in squares])[[-1, (len(squares) - 1) // 2]]
        return np.array([self._windows[k].state.problem.sites[squares[k].argmax()] for k in chosen])

    def _roots(self) -> list[tuple[Array, Array]]:
        chosen = thinned(len(self._windows), _EXAMINED)
        return list(zip((self.state.sites[k] for k in chosen), self._each(_root, chosen), strict=True))

    def _mean(self, step: Array) -> Joined:
        return Joined(self.state.tiling, {k: one.after(step).mean for k, one in enumerate(self._summaries)})

    def _each(self, task: Callable, chosen: Iterable[int]) -> list:
        windows = [self._windows[k] for k in chosen]
        noises = [_own(self.noise, self.state.problem, one.state.problem) for one in windows]
        return distributed([partial(task, *pair, self.hyper) for pair in zip(windows, noises, strict=True)])

    def _by_site(self, blocks: Sequence[Array]) -> Array:
        return np.concatenate(blocks)[np.argsort(np.concatenate(self.state.sites))]


class _Error(Residual):
    def __init__(self, marginal: WindowedMarginal, step: Array) -> None:
        self.state = state = marginal.state
        self.guess, self.probes = marginal.guess(step), marginal.probes(step)
        mean = self.guess.mean
        assert isinstance(mean, Joined)
        tasks = [
            partial(
                squares_between, one.problem, mean.means[k], state.unknowns + step, self.guess.lengths, True
            )
            for k, one in enumerate(state.windows)
        ]
        super().__init__(state.problem, np.sum(distributed(tasks), axis=0), marginal.noise, state.description)

    def refined(self) -> WindowedState:
        return self.state.refined(self.guess, self.probes, self.size > 0.5)
