"""The volumes behind the shared interface, and the choice between them and collocation."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pdekern.runtime.gp.prior import FunctionPrior
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import ErrorEstimate, Goals, Policy, State, Unsolved, Unsuited
from pdekern.runtime.solvers.direct import DirectLinearisation, DirectMarginal, Tangent
from pdekern.runtime.solvers.spline.field import SplineField
from pdekern.runtime.solvers.spline.solver import SplineSolver
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.volumes.choice import STEEP, either
from pdekern.runtime.solvers.spline.volumes.solution import Solution

_SEARCHED = 10.0  # the steepness from which the volumes are the quicker way to a peak


@dataclass
class VolumeSolver:
    """It leaves to `collocation` whatever is not steep."""

    collocation: SplineSolver
    time: int | None
    least: float = _SEARCHED  # after one steep start, collocation would only be slow to fail at others
    alone: bool = False  # a whole search with collocation has failed, so it is not tried
    has_collocated: bool = False
    name, radius, free_axes = "spline", 1.0, ()

    def policy(self, states: object) -> Policy:
        return Policy()

    def discretise(self, problem: Problem, unknowns: Array, guess: Guess | None, patient: bool) -> State:
        try:
            structure = Structure(problem, unknowns)
        except Unsuited as reason:
            raise Unsolved(str(reason)) from None

        def volumes(solution: Solution, by_choice: bool) -> State:
            self.least = 0.0
            return VolumeState(self, solution, guess, by_choice)

        if self.alone:
            return volumes(Solution.of(structure, problem, unknowns), False)
        return either(
            structure,
            self.least,
            volumes,
            partial(self.collocated, problem, unknowns, guess, patient, structure),
        )

    def collocated(
        self,
        problem: Problem,
        unknowns: Array,
        guess: Guess | None,
        patient: bool,
        structure: Structure | None = None,
    ) -> State:
        self.has_collocated = True
        return self.collocation.discretise(problem, unknowns, guess, patient, structure)

    def fallback(self) -> "VolumeSolver | None":
        """For a second search, if the first may have failed because a law grew steep on the way."""
        return VolumeSolver(self.collocation, self.time, alone=True) if self.has_collocated else None


@dataclass(frozen=True, eq=False)
class VolumeState:
    solver: VolumeSolver
    solution: Solution
    began: Guess | None
    by_choice: bool  # otherwise collocation failed

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @property
    def hyper(self) -> Array:
        return np.zeros(0)

    @property
    def hyperprior(self) -> Hyperprior:
        return FunctionPrior.hyperprior_of(())

    @property
    def description(self) -> str:
        return "{} x {} finite volumes".format(*self.solution.field.shape)

    def with_problem(self, problem: Problem, unknowns: Array) -> "VolumeState":
        problem = replace(problem, box=self.problem.box)
        return replace(self, solution=self.solution.with_problem(problem, unknowns))

    def linearise(self) -> "_Linearisation":
        return _Linearisation(self)


class _Linearisation(DirectLinearisation):
    def __init__(self, state: VolumeState) -> None:
        self.state, solution = state, state.solution
        self.responses = solution.responses().reshape(len(solution.unknowns), solution.field.size).T
        # The march has solved for these, and leaves no correction to make.
        columns = np.column_stack([self.responses, np.zeros(solution.field.size)])
        tangent = Tangent(solution.field.shape, lambda right, _: right, 0, columns.shape[1], columns, None)
        super().__init__(solution.problem, tangent, solution.seen_moving(), solution.scales)

    def condition(self, noise: Array, hyper: Array) -> "_Marginal":
        return _Marginal(self, noise, hyper)


class _Marginal(DirectMarginal):
    def __init__(self, linearisation: _Linearisation, noise: Array, hyper: Array) -> None:
        self.state, self.solution = linearisation.state, linearisation.state.solution
        self.responses = linearisation.responses
        super().__init__(linearisation, (), np.zeros(0), noise, hyper)

    def advance(self, step: Array, length: float, unknowns: Array) -> tuple[VolumeState, float]:
        moved = self.solution.at(unknowns)
        return replace(self.state, solution=moved), self.merit_at(moved.seen, self.free)

    def adapted(self) -> None:
        return None

    def error(self, step: Array, goals: Goals) -> "_Error":
        return _Error(self.state, goals)

    def guess(self, step: Array) -> Guess:
        return self.guess_of(self._field(step), self.state.began, [])

    def field(self, step: Array, error: ErrorEstimate) -> SplineField:
        absorbed = np.zeros(self.solution.field.size)
        corrections = tuple((one.grid, one.correction.ravel(), absorbed) for one in self.solution.checks)
        return replace(self._field(step), corrections=corrections, motions=self.solution.motions)

    def _field(self, step: Array) -> SplineField:
        mean = self.solution.field.ravel() + self.responses @ step
        return SplineField(self.solution.grid, mean, np.zeros((len(mean), 0)), self.responses)


class _Error:
    fault = None

    def __init__(self, state: VolumeState, goals: Goals) -> None:
        self._state, solution = state, state.solution
        self.changes = np.column_stack([np.concatenate(check.change) for check in solution.checks])
        errors = np.abs([change @ goals(change) for change in self.changes.T])
        self._errors = errors.max(axis=1)
        # A fit may have begun where the laws are steep, and ended where collocation is far more accurate.
        self._mild = state.by_choice and solution.steepness < STEEP
        self.size = max(float(errors.sum(axis=0).max()), 2.0 * self._mild)

    def refined(self) -> State:
        state, solution = self._state, self._state.solution
        if self._mild:
            try:
                return state.solver.collocated(state.problem, solution.unknowns, state.began, True)
            except Unsolved:
                return replace(state, by_choice=False)
        spreads = np.concatenate([np.full(len(one.points), one.spread) for one in state.problem.observed])
        return replace(state, solution=solution.refined(self._errors, self.changes[:, 0] / spreads))
