"""Starting a fit whose conditions are complete, and searching widely if the result is in doubt."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.first_fit import first_fit
from pdekern.runtime.gauss_newton import Progress, Solution, settle, spread
from pdekern.runtime.measurements import Array
from pdekern.runtime.misfit import find_misfit
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.adaptive import refine
from pdekern.runtime.spline.mesh import first_mesh
from pdekern.runtime.spline.rows import TooLarge
from pdekern.runtime.spline.solver import SplineSolver, first_elements, solved, unsolved
from pdekern.runtime.spline.structure import Structure
from pdekern.runtime.spline.system import Diverged
from pdekern.runtime.starts import guess_parameters, natural_start

_QUICK_SITES, _CAREFUL_SITES = 100, 200  # of each series, in the plain fits that give starts
_QUICK_STEPS = 3


def solve(structure: Structure, rng: np.random.Generator, progress: Progress) -> Solution:
    """Descend from the data's own start and any declared one. If that leaves misfit, search widely too."""
    problem = structure.problem
    all_seen = len(problem.direct()) == len(problem.module.FIELDS)
    natural = natural_start(problem)
    rough = first_fit(problem.bounded(), rng, _QUICK_SITES, _QUICK_STEPS, natural) if all_seen else None
    centre = rough.params if rough else natural
    wild = np.any(np.abs(centre) > 1e3 * np.abs(natural))
    starts = [centre, natural] if rough and (wild or not np.isnan(problem.declared).all()) else [centre]
    elements = first_elements(problem, 2 * rough.lengths if rough else None)

    def blank(params: Array) -> SplineSolver:
        return unsolved(structure, first_mesh(structure, params, elements), params)

    def begin(params: Array, shared: SplineSolver | None = None) -> SplineSolver | None:
        with suppress(Diverged, TooLarge):
            return solved(
                shared or blank(params), params, rough.field if rough else None, 3 if shared else 12
            )
        return None

    def known(params: Array) -> bool:
        return solution is not None and bool(np.all(np.abs(params - solution.params) < 0.03 * np.abs(params)))

    def best_of(solvers: list[SplineSolver | None], keep: int) -> SplineSolver | None:
        ranked = sorted(filter(None, solvers), key=SplineSolver.misfit)[:keep]
        for solver in ranked if len(ranked) > 1 else ():
            with suppress(Diverged):
                settle(solver, 15, 0.1, known)
        return min((one for one in ranked if not known(one.params)), key=SplineSolver.misfit, default=None)

    solution: Solution | None = None
    solver, failure = best_of([begin(params) for params in starts], 2), None
    try:
        solution = refine(solver, progress) if solver else None
    except FitError as error:
        failure = error
    if solution:
        solution = replace(solution, white=not find_misfit(problem, solution.residuals, solution.gain))
    if len(centre) and (problem.starts or not rough or not solution or _doubtful(problem, solution)):
        progress("searching other starts")
        if rough and any(len(observed.points) > 1.2 * _QUICK_SITES for observed in problem.observed):
            rough = first_fit(problem.bounded(), rng, _CAREFUL_SITES, natural=natural)
            centre, elements = rough.params, first_elements(problem, 2 * rough.lengths)
        shared = blank(natural)
        rival = best_of([begin(params, shared) for params in _scattered(problem, [natural, centre], rng)], 4)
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


def _doubtful(problem: Problem, solution: Solution) -> bool:
    weak = spread(problem, solution.params, solution.local) > 0.1 * solution.local.reach
    # Sparse readings of a fast wave leave residuals that look like noise, but are as large as the signal.
    unexplained = solution.noise > [0.5 * observed.spread for observed in problem.observed]
    return bool(weak.any() or unexplained.any() or not solution.white)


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
