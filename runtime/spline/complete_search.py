"""A fit whose conditions are complete, with a wide search if the result is in doubt."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.gauss_newton import Progress, Solution, settle, spread
from pdekern.runtime.measurements import Array
from pdekern.runtime.misfit import find_misfit
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.adaptive import refine
from pdekern.runtime.spline.complete_starts import Starts, is_near
from pdekern.runtime.spline.solver import SplineSolver
from pdekern.runtime.spline.structure import Structure
from pdekern.runtime.spline.system import Diverged


def solve(structure: Structure, rng: np.random.Generator, progress: Progress) -> Solution:
    """Descend from the data's own start and any declared one. If that leaves misfit, search widely too."""
    problem, starts = structure.problem, Starts(structure, rng)
    solver, solution, failure = _best_of(starts.first(), 2), None, None
    try:
        solution = refine(solver, progress) if solver else None
    except FitError as error:
        failure = error
    if solution:
        solution = replace(solution, white=not find_misfit(problem, solution.residuals, solution.gain))
    unsure = problem.starts or not starts.rough or not solution or _doubtful(problem, solution)
    if len(starts.natural) and unsure:
        progress("searching other starts")
        rival = _best_of(starts.scattered(thorough=not (solver and is_near(solver))), 4, solution)
        if rival and (not (solver and solution) or rival.misfit() < solver.misfit() - 1):
            with suppress(FitError):
                other = refine(rival, progress)
                if not (solver and solution) or rival.misfit() < solver.misfit():
                    solution = other
    if solution is None:
        raise failure or FitError(
            "the model could not be solved at any parameter values that were tried. Give starts, as in "
            "'param k = 0.5', and check the equation's signs and that its solution stays finite."
        )
    return solution


def _best_of(
    solvers: list[SplineSolver | None], keep: int, found: Solution | None = None
) -> SplineSolver | None:
    """After the most promising have descended. One that heads for the peak `found` is dropped."""

    def known(params: Array) -> bool:
        if found is None:
            return False
        sd = spread(ranked[0].problem, found.params, found.local)
        return bool(np.all(np.abs(params - found.params) < np.minimum(10 * sd, 0.03 * np.abs(params))))

    ranked = sorted(filter(None, solvers), key=SplineSolver.misfit)[:keep]
    for solver in ranked if len(ranked) > 1 else ():
        with suppress(Diverged):
            settle(solver, 15, 0.1, known)
    return min((one for one in ranked if not known(one.params)), key=SplineSolver.misfit, default=None)


def _doubtful(problem: Problem, solution: Solution) -> bool:
    weak = spread(problem, solution.params, solution.local) > 0.1 * solution.local.reach
    # Sparse readings of a fast wave leave residuals that look like noise, but are as large as the signal.
    unexplained = solution.noise > [0.5 * observed.spread for observed in problem.observed]
    return bool(weak.any() or unexplained.any() or not solution.white)
