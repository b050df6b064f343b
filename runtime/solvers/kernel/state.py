"""The field as a Gaussian process, conditioned on the linearised equations at collocation points."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pdekern.runtime.gp.dense import DenseMarginal, KernelField, Rows
from pdekern.runtime.gp.fields import Level, Mean
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import ErrorEstimate, Goals, State, Unsolved
from pdekern.runtime.solvers.kernel.collocation import Places, Residual, squares_between, values_at

# From a state, the fit on it and that fit's residual between the points: a finer state.
Refine = Callable[["KernelState", Guess, float], State]


@dataclass(frozen=True, eq=False)
class KernelState:
    problem: Problem
    unknowns: Array
    mean: Mean  # where the model is linearised
    places: Places
    hyper: Array
    hyperprior: Hyperprior
    periods: Array | None = None
    refine: Refine | None = None  # a window is not refined alone
    stretch: Array | float = 0.0  # added to the logarithms of every field's lengths

    @property
    def count(self) -> int:
        return sum(len(points) for _, points in self.places)

    @property
    def description(self) -> str:
        return f"{self.count} collocation points"

    def with_problem(self, problem: Problem, unknowns: Array) -> "KernelState":
        return replace(self, problem=replace(problem, box=self.problem.box), unknowns=unknowns)

    def linearise(self) -> "KernelLinearisation":
        return KernelLinearisation(self)


class KernelLinearisation:
    def __init__(self, state: KernelState) -> None:
        self.state, problem, unknowns = state, state.problem, state.unknowns
        prior, parts, lets = Level(problem.scales[:, 0]), [], problem.spec.lets
        read = [(lets[one.name], one.points) for one in problem.observed if one.name in lets]
        each = iter(values_at(problem, state.mean, state.places + read))
        self.scales = np.full(len(problem.parameters), np.inf)
        for (index, points), values in zip(state.places, each, strict=False):
            parts.append(
                (points, values, problem.monic(index, points, values, unknowns), np.zeros(len(points)))
            )
        for observed in problem.observed:
            mean = state.mean if observed.logged else prior
            values = next(each) if observed.name in lets else mean.values(problem.terms, observed.points)
            quantity = problem.measured(observed, observed.points, values, unknowns)
            parts.append((observed.points, values, quantity, observed.values))
        targets = []
        for points, values, row, readings in parts:
            self.scales = np.minimum(self.scales, row.scales(values, problem.slight_terms))
            change = values - prior.values(problem.terms, points[:1])
            targets.append(readings + np.sum(row.by_terms * change, axis=0) - row.value)
        self.rows = rows = Rows(
            np.vstack([points for points, *_ in parts]),
            np.hstack([row.by_terms for _, _, row, _ in parts]),
            np.concatenate(targets),
            np.vstack([row.by_unknowns(len(unknowns)) for _, _, row, _ in parts]),
            state.count,
            state.periods,
        )
        for point in rows.points[~np.isfinite(rows.target + rows.jacobian.sum(axis=1))][:1]:
            raise Unsolved(f"the model is not finite at {problem.spec.place(point)}")
        self.equations = sum(len(points) for index, points in state.places if problem.is_equation(index))

    def condition(self, noise: Array, hyper: Array) -> "KernelMarginal":
        return KernelMarginal(self, noise, hyper)


class KernelMarginal(DenseMarginal):
    def __init__(self, linearisation: KernelLinearisation, noise: Array, hyper: Array) -> None:
        self.state = linearisation.state
        problem, own = self.state.problem, hyper.copy()
        fields, count = len(problem.scales), 1 + problem.box.shape[1]
        own[: fields * count].reshape(fields, count)[:, 1:] += self.state.stretch
        super().__init__(problem, linearisation.rows, linearisation.equations, noise, own)
        self.hyper = hyper
        self.merit = 0.5 * float(self.residual @ self.residual)

    def advance(self, step: Array, length: float, unknowns: Array) -> tuple[KernelState, float]:
        """The field meets only linearised equations, so every step stands."""
        after = self.residual + self.jacobian @ step
        state = replace(self.state, unknowns=unknowns, mean=self.field(step).mean, hyper=self.hyper)
        return state, 0.5 * after @ after

    def adapted(self) -> None:
        """The field's prior covers the missing conditions."""

    def error(self, step: Array, goals: Goals) -> "_Error":
        return _Error(self.state, self.guess(step), step, self.noise)

    def guess(self, step: Array) -> Guess:
        names = [one.name for one in self.problem.observed]
        return Guess(self.field(step).mean, self.kernel, dict(zip(names, self.noise.tolist(), strict=True)))

    def field(self, step: Array, error: ErrorEstimate | None = None) -> KernelField:
        return KernelField(self.factor, self.means, step, self.floating)

    @property
    def means(self) -> Array:
        """A field of which only derivatives count, as of a pressure, is reported about zero."""
        return np.where(self._anchored, self.problem.scales[:, 0], 0.0)

    @property
    def floating(self) -> Array:
        """Such a field's level is taken to be as uncertain as the field is large. The kernel alone would
        fix it, as the mean over many lengths.
        """
        fields = self.problem.terms[: len(self._anchored)]
        side = fields, np.eye(len(fields)), np.zeros((len(fields), self.problem.box.shape[1]))
        return self.factor.covariance(side, side).diagonal() * ~self._anchored

    @property
    def _anchored(self) -> Array:
        spec = self.problem.spec
        fields, held = (
            range(len(spec.fields)),
            [term for k in spec.equations for term in spec.relations[k].terms],
        )
        return np.isin(fields, held) | self.factor.rows.coefficients[: len(fields)].any(axis=1)


class _Error(Residual):
    def __init__(self, state: KernelState, guess: Guess, step: Array, noise: Array) -> None:
        self.state, self.guess = state, guess
        squares = squares_between(state.problem, guess.mean, state.unknowns + step, guess.lengths, False)
        super().__init__(state.problem, squares, noise, state.description)

    def refined(self) -> State:
        assert self.state.refine
        return self.state.refine(self.state, self.guess, self.worst)
