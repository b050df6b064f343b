"""A large domain as windows that share the unknowns and the hyperparameters, and whose evidence adds up.

Each window is a `KernelState` of its own. A task factorises it, and hands back only what grows with its
rows, so that no more factors are held than there are workers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pdekern.runtime.gp.fields import Level, Mean, Sites
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.numerics.threads import distributed
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import ErrorEstimate, Goals, State, TooLarge
from pdekern.runtime.solvers.kernel.collocation import Residual, capped, frugal, placed, squares_between
from pdekern.runtime.solvers.kernel.field import Joined, Piece, WindowedField
from pdekern.runtime.solvers.kernel.state import KernelLinearisation, KernelState
from pdekern.runtime.solvers.kernel.tiling import Tiling, periods_of
from pdekern.runtime.solvers.tuning import MOST_WINDOW_ROWS, SAMPLE_ROWS, WINDOW_ROWS

_LEVERAGE = 3e-3  # of a site, which the root of the fitted values' covariance may leave out


@dataclass(frozen=True, eq=False)
class WindowedState:
    problem: Problem
    unknowns: Array
    mean: Mean
    hyper: Array
    hyperprior: Hyperprior
    tiling: Tiling
    density: float
    rows: float  # that a window should have
    probes: Array | None  # (k, coordinates) places at which the hyperparameters are still to be chosen

    @property
    def description(self) -> str:
        return f"{sum(one.count for one in self.windows)} collocation points in {len(self.tiling)} windows"

    def with_problem(self, problem: Problem, unknowns: Array) -> "WindowedState":
        return replace(self, problem=replace(problem, box=self.problem.box), unknowns=unknowns)

    def linearise(self) -> "WindowedLinearisation":
        return WindowedLinearisation(self)

    def sample(self) -> list[State]:
        if self.probes is None:
            return []
        tiling = Tiling.of(self.problem, self.tiling.lengths, self.density, min(self.rows, SAMPLE_ROWS))
        each = zip(tiling.problems(self.problem)[0], tiling.members(self.probes), strict=True)
        return [self._window(problem) for problem, probes in each if len(probes)]

    def holding(self, hyper: Array) -> "WindowedState":
        return replace(self, hyper=hyper, probes=None)

    @cached_property
    def windows(self) -> list[KernelState]:
        return [self._window(problem) for problem in self._problems[0]]

    @property
    def sites(self) -> list[Array]:
        """Where each window's stand among the problem's."""
        return self._problems[1]

    def regressed(self, noise: Array) -> "WindowedMarginal":
        """On the data alone."""
        bare = replace(self, problem=replace(self.problem, constraints=()))
        return replace(bare, mean=Level(self.problem.scales[:, 0])).linearise().condition(noise, self.hyper)

    def refined(self, guess: Guess, probes: Array) -> "WindowedState":
        """With more points, and wider windows. The lengths follow the fit only halfway, since it shortens
        them to slip between points that are too few.
        """
        if self.rows >= MOST_WINDOW_ROWS:
            raise TooLarge(f"a window can have at most {MOST_WINDOW_ROWS} rows")
        lengths, density, rows = (
            np.sqrt(self.tiling.lengths * guess.lengths),
            1.5 * self.density,
            1.5 * self.rows,
        )
        while True:
            tiling = Tiling.of(self.problem, lengths, density, rows := min(rows, MOST_WINDOW_ROWS))
            if len(tiling) <= max(0.85 * len(self.tiling), 1) or rows == MOST_WINDOW_ROWS:
                return replace(
                    self, mean=guess.mean, tiling=tiling, density=density, rows=rows, probes=probes
                )
            rows *= 1.1

    @cached_property
    def _problems(self) -> tuple[list[Problem], list[Array]]:
        return self.tiling.problems(self.problem)

    def _window(self, problem: Problem) -> KernelState:
        most = max(1.5 * self.rows - len(problem.sites), WINDOW_ROWS)  # if it has too few readings to cut
        counts = capped(problem, frugal(problem, self.tiling.lengths, self.density), most)
        mean = self.mean.within(problem.box) if isinstance(self.mean, Joined) else self.mean
        places = placed(problem, counts, partly=True)
        return KernelState(
            problem, self.unknowns, mean, places, self.hyper, self.hyperprior, periods_of(problem)
        )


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

    def after(self, step: Array) -> Piece:
        return replace(self.piece, weights=self.piece.weights @ np.append(step, 1.0))


def _summarised(window: KernelLinearisation, noise: Array, hyper: Array) -> tuple[_Summary, Array]:
    """Also a root of the covariance of its fitted values."""
    marginal = window.condition(noise, hyper if window.state.count else hyper[:-2])
    factor, (fitted, root) = marginal.factor, marginal.site_columns(_LEVERAGE)
    rest = factor.hyper, factor.nugget, factor.noise, factor.correlated
    weights = -factor.whiten(factor.whitened, transposed=True)
    piece = Piece(factor.spec, factor.rows, rest, marginal.means, marginal.floating, weights)
    return _Summary(piece, factor.whitened[factor.rows.constraints :], fitted, marginal.log_det), root


class WindowedMarginal:
    def __init__(self, linearisation: WindowedLinearisation, noise: Array, hyper: Array) -> None:
        self.state = state = linearisation.state
        self.noise, self.hyper, self._windows = noise, hyper, linearisation.windows
        self._noises = dict(zip((one.name for one in state.problem.observed), noise.tolist(), strict=True))
        self._summaries, roots = zip(*self._each(_summarised, hyper), strict=True)
        white = self._by_site([one.white for one in self._summaries])
        self.jacobian, self.residual = white[:, :-1], white[:, -1]
        self.log_det = sum(one.log_det for one in self._summaries)
        self.merit = 0.5 * float(self.residual @ self.residual)
        # The windows share the root's columns, with signs that leave no pattern between them.
        self._root, rng = np.zeros((len(white), max(one.shape[1] for one in roots))), np.random.default_rng(0)
        self._groups = np.empty(len(white), int)
        for k, (own, root) in enumerate(zip(state.sites, roots, strict=True)):
            self._root[own, : root.shape[1]], self._groups[own] = root * rng.choice([-1, 1], root.shape[1]), k

    def penalty(self, step: Array) -> float:
        """The hyperparameters are chosen on a sample."""
        return 0.0

    def derivatives(self, directions: Array) -> tuple[Array, Array, Array]:
        """By the noise alone, as if it were white, with no vectors."""
        problem, sites = self.state.problem, self.at_sites(directions[:-1, 0])
        precision = np.concatenate(
            [o.counts / sd**2 for o, sd in zip(problem.observed, self.noise, strict=True)]
        )
        spread = np.einsum("ij,ij->i", self._root, self._root)
        spread += np.sum((sites.jacobian @ directions[:-1, 1:]) ** 2, axis=1)
        each = zip(problem.observed, self.noise, problem.by_series(sites.residuals), strict=True)
        squares = np.array([np.sum(one.whiten(errors[:, None] / sd) ** 2) for one, sd, errors in each])
        freedom = np.array([np.sum(1 - own) for own in problem.by_series(precision * spread)])
        gradient = np.append(freedom - squares, np.zeros(len(self.hyper)))
        return gradient, np.zeros((len(precision), len(gradient))), squares

    def advance(self, step: Array, length: float, unknowns: Array) -> tuple[WindowedState, float]:
        after = self.residual + self.jacobian @ step
        return replace(
            self.state, unknowns=unknowns, mean=self._mean(step), hyper=self.hyper
        ), 0.5 * after @ after

    def at_sites(self, step: Array) -> Sites:
        columns = self._by_site([one.fitted for one in self._summaries])
        return Sites(-columns @ np.append(step, 1.0), columns[:, :-1], self._root, self._groups)

    def adapted(self) -> None:
        """The field's prior covers the missing conditions."""

    def error(self, step: Array, goals: Goals) -> "_Error":
        return _Error(self, step)

    def guess(self, step: Array) -> Guess:
        return Guess(
            self._mean(step), self.hyper[:-2].reshape(len(self.state.problem.scales), -1), self._noises
        )

    def field(self, step: Array, error: ErrorEstimate | None = None) -> WindowedField:
        return WindowedField(self.state.tiling, [one.after(step) for one in self._summaries])

    def probes(self, step: Array) -> Array:
        """The centres of the window that the prior suits worst, and of a usual one."""
        roughness = [np.mean((one.white @ np.append(step, 1.0)) ** 2) for one in self._summaries]
        return self.state.tiling.boxes[np.argsort(roughness)[[-1, (len(roughness) - 1) // 2]]].mean(axis=1)

    def _mean(self, step: Array) -> Joined:
        return Joined(self.state.tiling, {k: one.after(step).mean for k, one in enumerate(self._summaries)})

    def _each(self, task: Callable, hyper: Array) -> list:
        noises = [
            np.array([self._noises[o.name] for o in one.state.problem.observed]) for one in self._windows
        ]
        return distributed([partial(task, *pair, hyper) for pair in zip(self._windows, noises, strict=True)])

    def _by_site(self, blocks: Sequence[Array]) -> Array:
        return np.concatenate(blocks)[np.argsort(np.concatenate(self.state.sites))]


class _Error(Residual):
    def __init__(self, marginal: WindowedMarginal, step: Array) -> None:
        self.state = state = marginal.state
        self.guess, self.probes = marginal.guess(step), marginal.probes(step)
        assert isinstance(mean := self.guess.mean, Joined)
        tasks = [
            partial(
                squares_between, one.problem, mean.means[k], state.unknowns + step, self.guess.lengths, True
            )
            for k, one in enumerate(state.windows)
        ]
        super().__init__(state.problem, sum(distributed(tasks)), marginal.noise, state.description)

    def refined(self) -> WindowedState:
        return self.state.refined(self.guess, self.probes)
