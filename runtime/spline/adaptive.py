"""Refining a fit until a finer mesh changes nothing."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.gauss_newton import Progress, Solution, settle, spread
from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.refinement import refined, worst_error
from pdekern.runtime.spline.rows import TooLarge
from pdekern.runtime.spline.solver import SplineSolver
from pdekern.runtime.spline.system import Diverged
from pdekern.runtime.spline.verdict import Verdict

_ROUNDS = 20
UNSETTLED = (
    "the spline solver could not settle the estimates within its limit on size. The field may have a shock "
    "or a front too thin for it, the data may be too sparse, or the model may be ill-posed: check the "
    "signs, and add any conditions that you know."
)


def refine(solver: SplineSolver, progress: Progress, error: float = np.inf) -> Solution:
    """Alternate Gauss-Newton with checks of the mesh, whose `error` is in tolerances."""
    problem, best, stalls = solver.problem, None, 0
    with suppress(TooLarge, Diverged, np.linalg.LinAlgError):
        for _ in range(_ROUNDS):
            solver.march(trusted=True)
            shape = " x ".join(str(len(breaks) - 1) for breaks in solver.system.space.mesh.breaks)
            progress(f"fitting on {shape} elements")
            solver.tolerance = (0.05 if solver.faces.size else 0.002) * (1 if error < 30 else 10)
            noise = solver.noise
            local, converged = settle(solver, 12 if error < 30 else 5, solver.tolerance)
            verdict = Verdict(solver, local)
            error = worst_error(verdict.checks)
            if converged:
                best = replace(verdict.solution(), resume=partial(_resumed, verdict.solver))
            stalls += not converged and error <= 1 and bool(np.all(solver.noise > 0.9 * noise))
            if not (error < 1e6 and stalls < 4):
                break
            if not solver.refine_faces() and error <= 1 and converged and best:
                return best
            if error > 1:
                solver.remesh(refined(solver.system.space.mesh, verdict.checks))
    # Doubt that is left goes into the interval, unless the mesh still decides the answer.
    if best and np.all(
        best.shift <= np.maximum(2 * spread(problem, best.params, best.local), 1e-3 * best.local.reach)
    ):
        return best
    raise FitError(UNSETTLED)


def _resumed(solver: SplineSolver, problem: Problem, params: Array) -> Solution:
    other = solver.moved(params, solver.noise, solve=False)
    other.read(problem)
    with np.errstate(all="ignore"):
        return refine(other, lambda message: None, error=1.0)
