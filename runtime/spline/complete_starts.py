"""Where a fit whose conditions are complete may begin."""

from contextlib import suppress
from copy import copy

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.first_fit import first_fit
from pdekern.runtime.gauss_newton import settle
from pdekern.runtime.measurements import Array
from pdekern.runtime.observed import rows_of
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.mesh import first_mesh
from pdekern.runtime.spline.rows import TooLarge
from pdekern.runtime.spline.solver import SplineSolver, first_elements, solved, unsolved
from pdekern.runtime.spline.structure import Structure
from pdekern.runtime.spline.system import Diverged
from pdekern.runtime.starts import guess_parameters, natural_start

_QUICK_SITES, _CAREFUL_SITES = 100, 200  # of each series, in the plain fits that give starts
_QUICK_STEPS = 3
_LADDERS = 6  # parameters that get one
_NEAR = 0.25  # of a series' spread: residuals below this show that the right peak is near


class Starts:
    """Solvers at starting values. `rough` is a plain fit, where every field is read."""

    def __init__(self, structure: Structure, rng: np.random.Generator) -> None:
        self.structure, self.problem, self.rng = structure, structure.problem, rng
        self.natural, self.rough, self.quick = natural_start(self.problem), None, False
        if len(self.problem.direct()) == len(self.problem.module.FIELDS):
            self.rough = first_fit(self.problem.bounded(), rng, _QUICK_SITES, _QUICK_STEPS, self.natural)
            self.quick = True

    @property
    def centre(self) -> Array:
        return self.rough.params if self.rough else self.natural

    def first(self) -> list[SplineSolver | None]:
        solvers = [self._solved(self.centre)]
        if self.quick and not (solvers[0] and is_near(solvers[0])):
            self._take_care()
            solvers = [self._solved(self.centre)]
        wild = np.any(np.abs(self.centre) > 1e3 * np.abs(self.natural))
        if self.rough and (wild or not np.isnan(self.problem.declared).all()):
            solvers.append(self._solved(self.natural))
        return solvers

    def scattered(self, thorough: bool) -> list[SplineSolver | None]:
        """They share one mesh, which is only lightly repaired.

        An oscillation has many narrow peaks, which random starts may all miss. So if `thorough`, each
        parameter also steps along a fine ladder, and some starts follow the readings from the earliest on.
        """
        self._take_care()
        problem, shared = self.problem, self._blank(self.natural)
        guesses = _scattered(problem, [self.natural, self.centre], self.rng)
        if thorough:
            free = np.eye(len(self.centre))[problem.lower < problem.upper][:_LADDERS]
            rungs = [self.centre * 1.2 ** (k * row) for row in free for k in range(-8, 9) if k]
            guesses += [one for one in rungs if np.array_equal(one, one.clip(problem.lower, problem.upper))]
        solvers = [self._solved(params, shared) for params in guesses]
        if thorough and (time := self.structure.time) is not None:
            chosen = [copy(solver) for solver in solvers[:2] if solver]
            chosen += filter(None, [self._from_the_beginning(time)] if self.rough else [])
            solvers += [_grown(solver, time) for solver in chosen]
        return solvers

    def _from_the_beginning(self, time: int) -> SplineSolver | None:
        """A thinned table may hide a period that its first part shows."""
        early, part = copy(self), _earliest(self.problem.bounded(), time, 1 / 8)
        part.box = part.box.copy()
        part.box[1, time] = max(part.span[1, time], np.average(part.box[:, time], weights=(99, 1)))
        with suppress(FitError, np.linalg.LinAlgError):
            early.rough = first_fit(part, self.rng, _CAREFUL_SITES, natural=self.natural)
            return early._solved(early.centre)
        return None

    def _take_care(self) -> None:
        if self.quick:
            self.rough = first_fit(self.problem.bounded(), self.rng, _CAREFUL_SITES, natural=self.natural)
            self.quick = False

    def _blank(self, params: Array) -> SplineSolver:
        elements = first_elements(self.problem, 2 * self.rough.lengths if self.rough else None)
        return unsolved(self.structure, first_mesh(self.structure, params, elements), params)

    def _solved(self, params: Array, shared: SplineSolver | None = None) -> SplineSolver | None:
        with suppress(Diverged, TooLarge):
            guess = self.rough.field if self.rough else None
            return solved(shared or self._blank(params), params, guess, 3 if shared else 12)
        return None


def _earliest(problem: Problem, time: int, share: float) -> Problem:
    series = []
    for one in problem.observed:
        count = max(int(share * len(one.points)), 3 * len(problem.lower) + 3)
        series.append(rows_of(one, np.argsort(one.points[:, time], kind="stable")[:count]))
    return problem.with_series(series)


def _grown(solver: SplineSolver, time: int) -> SplineSolver | None:
    """Fit the earliest readings, over which a wrong period matters little, then ever more of them."""
    whole = solver.problem
    with suppress(Diverged, np.linalg.LinAlgError):
        for share in (1 / 16, 1 / 8, 1 / 4, 1 / 2):
            solver.read(_earliest(whole, time, share))
            settle(solver, 4, 0.5)
        solver.read(whole)
        return solver
    return None


def is_near(solver: SplineSolver) -> bool:
    pairs = zip(solver.problem.observed, solver.residuals(solver.field, solver.params), strict=True)
    return all(np.mean(residuals**2) < (_NEAR * observed.spread) ** 2 for observed, residuals in pairs)


def _scattered(problem: Problem, starts: list[Array], rng: np.random.Generator) -> list[Array]:
    """Multiples of the starts from a hundredth to a hundred, and guesses from the data's scales."""
    count, core = 8 + 6 * int(np.sum(problem.lower < problem.upper)), problem.bounded()
    count = max(count, problem.starts)
    guesses = [*starts, *(guess_parameters(core, rng, wildness=k / count) for k in range(count // 3))]
    for k in range(count):
        fallback = guess_parameters(core, rng, wildness=0.5)
        params = starts[k % len(starts)] * np.exp(rng.normal(0, 0.3 + 3 * k / count, len(fallback)))
        guesses.append(np.where((problem.lower < params) & (params < problem.upper), params, fallback))
    return guesses
