"""The ordinary solver behind the shared interface. It keeps no field: another solver makes one when asked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.gp.fields import Field
from pdekern.runtime.gp.prior import FunctionPrior
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import (
    ErrorEstimate,
    Goals,
    Policy,
    Solver,
    State,
    TooLarge,
    Unsolved,
    rms_change,
)
from pdekern.runtime.solvers.direct import DirectLinearisation, DirectMarginal
from pdekern.runtime.solvers.ordinary.system import System

_ROUGH, _FIRST, _FINEST = 3e-3, 1e-4, 1e-11  # tolerances of the local error: in a search, at first, at most
_FINER = 30.0  # from one tolerance to the next
_STEPS = 400  # at the roughest, beyond those that end at readings, after which a search gives up
_PATIENCE = 100  # times as many, for a fit
_FIELD_ERROR, _FIELD_ROUNDS = 0.02, 12  # of the noise, allowed in a field's RMS at the sites


class OrdinarySolver:
    """For these runs. Raises Unsuited. `maker` solves for the field itself, when that is needed."""

    name, time, free_axes, radius = "ordinary", 0, (), 1.0

    def __init__(self, problems: Collection[Problem], maker: Solver) -> None:
        self.maker, self.memory = maker, dict[tuple, list]()
        self._systems = {problem: System(problem, self.memory) for problem in problems}

    def policy(self, states: Sequence[State]) -> Policy:
        return Policy()

    def system(self, problem: Problem) -> System:
        if problem not in self._systems:
            self._systems[problem] = System(problem, self.memory)
        return self._systems[problem]

    def respond(self, problem: Problem, unknowns: Array, fineness: int) -> Array:
        tolerance = _FIRST * _FINER ** (1 - fineness) if fineness else _ROUGH
        return self.system(problem).responses(unknowns, tolerance, _STEPS * _PATIENCE ** bool(fineness))[0]

    def field(self, problem: Problem, unknowns: Array, noise: Array) -> "DeferredField":
        return DeferredField(self.maker, problem, unknowns, noise)

    def discretise(
        self, problem: Problem, unknowns: Array, guess: Guess | None, patient: bool
    ) -> "OrdinaryState":
        return OrdinaryState(self, self.system(problem), unknowns, _FIRST)


@dataclass(frozen=True, eq=False)
class OrdinaryState:
    solver: OrdinarySolver
    system: System
    unknowns: Array
    tolerance: float

    @property
    def problem(self) -> Problem:
        return self.system.problem

    @property
    def hyper(self) -> Array:
        return np.zeros(0)

    @property
    def hyperprior(self) -> Hyperprior:
        return FunctionPrior.hyperprior_of(())

    @property
    def description(self) -> str:
        return f"steps with errors of {self.tolerance:.0e}"

    def with_problem(self, problem: Problem, unknowns: Array) -> "OrdinaryState":
        return replace(self, system=System(problem, self.solver.memory), unknowns=unknowns)

    def linearise(self) -> "OrdinaryLinearisation":
        return OrdinaryLinearisation(self)

    @cached_property
    def solution(self) -> tuple[Array, Array]:
        """The sites' sensitivities followed by their errors, and the parameters' scales."""
        matrix, scales = self.system.responses(self.unknowns, self.tolerance, _STEPS * _PATIENCE)
        errors = matrix[:, 0] - np.concatenate([one.values for one in self.problem.observed])
        return np.column_stack([matrix[:, 1:], errors]), scales


class OrdinaryLinearisation(DirectLinearisation):
    def __init__(self, state: OrdinaryState) -> None:
        self.state, self.problem, self.free = state, state.problem, 0
        self.matrix, self.scales = state.solution
        self._compress()

    def condition(self, noise: Array, hyper: Array) -> "OrdinaryMarginal":
        return OrdinaryMarginal(self, noise, hyper)


class OrdinaryMarginal(DirectMarginal):
    def __init__(self, linearisation: OrdinaryLinearisation, noise: Array, hyper: Array) -> None:
        self.state = linearisation.state
        super().__init__(linearisation, (), np.zeros(0), noise, hyper)

    def advance(self, step: Array, length: float, unknowns: Array) -> tuple[OrdinaryState, float]:
        state = replace(self.state, unknowns=unknowns)
        each = zip(
            self.problem.observed, self.problem.by_series(state.solution[0][:, -1:]), self.noise, strict=True
        )
        return state, 0.5 * sum(np.sum(one.whiten(errors) ** 2) / sd**2 for one, errors, sd in each)

    def adapted(self) -> None:
        """No condition is missing."""

    def error(self, step: Array, goals: Goals) -> "_StepError":
        return _StepError(self.state, goals)

    def guess(self, step: Array) -> Guess:
        return self.guess_of(self.field(step), None, ())

    def field(self, step: Array, error: ErrorEstimate | None = None) -> "DeferredField":
        return self.state.solver.field(self.problem, self.state.unknowns + step, self.noise)


class _StepError:
    fault = None

    def __init__(self, state: OrdinaryState, goals: Goals) -> None:
        self._finer = replace(state, tolerance=state.tolerance / _FINER)
        self.changes = self._finer.solution[0][:, -1:] - state.solution[0][:, -1:]
        self.size = float(np.abs(self.changes[:, 0] @ goals(self.changes[:, 0])).max())

    def refined(self) -> OrdinaryState:
        if self._finer.tolerance < _FINEST:
            raise TooLarge("rounding would decide any shorter steps")
        return self._finer


@dataclass(frozen=True, eq=False)
class DeferredField:
    """Solved for when it is first read, since most of the runs of a population never are."""

    maker: Solver
    problem: Problem
    unknowns: Array
    noise: Array  # the sd of each series, against which its error is judged

    def values(self, terms: Array, points: Array) -> Array:
        return self._field.values(terms, points)

    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        return self._field.variance(terms, coefficients, points)

    def integral(
        self, problem: Problem, index: int, points: Array, unknowns: Array
    ) -> tuple[Array, Array, Array]:
        return self._field.integral(problem, index, points, unknowns)  # type: ignore[attr-defined]

    @cached_property
    def _field(self) -> Field:
        each, still = zip(self.problem.observed, self.noise, strict=True), 0 * self.unknowns
        sizes = _FIELD_ERROR * np.concatenate([sd / np.sqrt(one.counts) for one, sd in each])
        try:
            with np.errstate(all="ignore"):
                state = self.maker.discretise(self.problem, self.unknowns, None, True)
                for left in reversed(range(_FIELD_ROUNDS)):
                    marginal = state.linearise().condition(self.noise, state.hyper)
                    if (error := marginal.error(still, partial(rms_change, sizes))).size <= 1 or not left:
                        break
                    state = error.refined()
                return marginal.field(still, error)
        except Unsolved as failure:
            raise FitError(f"the fitted field could not be made: {failure}.") from None
