"""The kernel solver's hyperparameters, and their search by the evidence.

All are logarithms: each field's variance and lengths, then each series' noise variance, then the slack of
the equations and of the conditions, as fractions of a row's prior variance.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdekern.runtime.kernel_algebra import Factor, Rows
from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Problem
from pdekern.runtime.steps import bounded_step, newton_step

LEAST_SLACK = 1e-10  # below this, rounding error decides the factorisation
_DATA_SLACK = 1e-12


@dataclass(frozen=True)
class Design:
    """Linear rows, with what sets the variance of each one's own error."""

    rows: Rows
    equations: int  # how many rows, at the top, are equations
    source: NDArray[np.intp]  # for each row, its place among the noise variances and slacks
    counts: Array  # readings behind each row
    room: tuple[Array, Array]  # for a step in the parameters


@dataclass(frozen=True)
class Trial:
    hyper: Array
    factor: Factor
    step: Array  # the best step in the parameters
    cost: float


class Evidence:
    """The density of the data and the conditions, given the equation, with weak priors on the scales.

    Conditions count with the data so that the lengths must suit them. Given the conditions too, the
    lengths would be free to bend the solution towards the noise.
    """

    def __init__(self, problem: Problem, spreads: Array) -> None:
        self.problem = problem
        widths, series = problem.box[1] - problem.box[0], len(problem.observed)
        self.sizes = np.array([observed.spread for observed in problem.observed])
        self.kernel = slice(0, len(spreads) * (1 + len(widths)))
        self.noise = slice(self.kernel.stop, self.kernel.stop + series)
        self.lengths = np.arange(self.kernel.stop).reshape(len(spreads), -1)[:, 1:]

        def layout(variance: Array, lengths: Array, noise: Array, slack: float) -> Array:
            return np.concatenate([*(np.r_[one, lengths] for one in variance), noise, [slack, slack]])

        def scaled(amplitude: float, length: float, noise: float, slack: float) -> Array:
            return np.log(
                layout((amplitude * spreads) ** 2, length * widths, (noise * self.sizes) ** 2, slack)
            )

        def each(variance: float, length: float, noise: float, slack: float) -> Array:
            return layout(
                np.full(len(spreads), variance), np.full(len(widths), length), np.full(series, noise), slack
            )

        self.scaled = scaled
        self.lower, self.upper = scaled(1e-2, 2e-3, 1e-7, LEAST_SLACK), scaled(1e4, 100, 3, 0.1)
        for k, observed in enumerate(problem.observed, self.noise.start):
            if observed.known is not None:
                self.lower[k] = self.upper[k] = max(2 * np.log(observed.known + 1e-300), self.lower[k])
        # Centring the noise low gives exact data their due: every tiny noise fits them equally well.
        self._centre, self._width = scaled(1, 0.5, 1e-4, LEAST_SLACK), each(6, 1.5, 7, 30)
        self._stride = each(2, 0.5, 3, 4)
        self._repeats = np.array([o.counts.sum() - len(o.counts) for o in problem.observed])
        self._scatter = np.array([observed.scatter for observed in problem.observed])

    def trial(self, design: Design, hyper: Array) -> Trial:
        rows, first = design.rows, design.rows.constraints
        variances = np.exp(hyper[self.kernel.stop :])[design.source] / design.counts
        soft = np.arange(len(variances)) < first
        slack, noise = np.where(soft, variances, _DATA_SLACK), np.where(soft, 0.0, variances)
        factor = Factor(self.problem.module, rows, np.exp(hyper[self.kernel]), slack, noise)
        white = factor.whitened[first:]
        step = bounded_step(-white[:, 1:], white[:, 0], *design.room, damping=1e-4)
        repeats = self._repeats @ hyper[self.noise] + self._scatter @ np.exp(-hyper[self.noise])
        prior = np.sum(((hyper - self._centre) / self._width) ** 2)
        return Trial(hyper, factor, step, factor.surprise(design.equations, step) + 0.5 * (repeats + prior))

    def improve(self, design: Design, trial: Trial, radius: float, tolerance: float) -> tuple[Trial, float]:
        """One trust-region step. Returns the better trial, and the next radius."""
        gradient, curvature = self.slopes(design, trial)
        for _ in range(3):
            stride = radius * self._stride
            room = np.maximum(self.lower - trial.hyper, -stride), np.minimum(self.upper - trial.hyper, stride)
            move = newton_step(gradient, curvature, *room)
            promised = -move @ (gradient + 0.5 * curvature @ move)
            if promised < 0.3 * tolerance:
                break
            candidate = self.trial(design, trial.hyper + move)
            gain = trial.cost - candidate.cost
            if gain > 0.02 * promised:  # a leap to the far side of the peak would look like convergence
                return candidate, min(1.0, 1.5 * radius) if gain > 0.5 * promised else 0.7 * radius
            radius = 0.35 * np.max(np.abs(move) / self._stride)
        return trial, max(radius, 0.05)

    def slopes(self, design: Design, trial: Trial) -> tuple[Array, Array]:
        """The gradient of the cost, and a positive definite stand-in for its curvature."""
        hyper, factor = trial.hyper, trial.factor
        errors = np.exp(hyper[self.kernel.stop :])
        unit = np.where(
            np.arange(len(factor.prior)) < design.rows.constraints, factor.prior, 1 / design.counts
        )
        diagonals = (design.source == np.arange(len(errors))[:, None]) * errors[:, None] * unit
        gradient, curvature = factor.surprise_slopes(design.equations, trial.step, diagonals)
        gradient += (hyper - self._centre) / self._width**2
        added = 1 / self._width**2
        scatter = self._scatter * np.exp(-hyper[self.noise])
        gradient[self.noise] += 0.5 * (self._repeats - scatter)
        added[self.noise] += 0.5 * np.maximum(self._repeats, scatter)
        return gradient, curvature + np.diag(added)
