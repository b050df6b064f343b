"""Starting a fit whose conditions are incomplete, and searching for other peaks of its evidence."""

from contextlib import suppress
from copy import copy

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.first_fit import first_fit
from pdekern.runtime.gauss_newton import Progress, Solution, settle, spread, with_rivals
from pdekern.runtime.kernel_solver import KernelSolver
from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.adaptive import UNSETTLED, refine
from pdekern.runtime.spline.faces import Faces
from pdekern.runtime.spline.mesh import first_mesh
from pdekern.runtime.spline.rows import TooLarge
from pdekern.runtime.spline.solver import MAX_NODES, SplineSolver, first_elements
from pdekern.runtime.spline.structure import Structure, Unsuited
from pdekern.runtime.spline.system import Diverged
from pdekern.runtime.starts import natural_start, rescaled

_DECISIVE = 100.0  # a gain in log evidence that ends a search
# Collocation points and slack of the kernel fits that lead up to the spline solver when conditions are
# missing.
_APPROACH = ((500, 1e-3), (900, 1e-4), (1400, 1e-5), (2000, 1e-6))


def solve(problem: Problem, rng: np.random.Generator, progress: Progress) -> Solution:
    """Tighten the equation on the kernel solver until the parameters slow down, and go on from its field.

    A soft equation has no false minima to speak of. If the result is poor, tighten further and try again.
    """
    rough = first_fit(problem.bounded(), rng, sites=500)
    evidence, found = rough.evidence, []
    for limit in (evidence.lower, evidence.upper):  # too small a noise makes a rigid start
        limit[evidence.noise] = np.maximum(limit[evidence.noise], 2 * np.log(3e-3 * evidence.sizes))
    # A right fit leaves about as little noise as the plain one, unless that passed through every reading.
    enough = 1.5 * np.maximum(_noise_from(rough, problem), [0.02 * o.spread for o in problem.observed])
    for stage, (points, slack) in enumerate(_APPROACH):
        progress("bringing in the equation")
        before = rough.params
        rough.impose(rough.collocation(0.4 + 0.3 * stage, most=points), slack)
        reach = rough.converge(4, 1.0)[0].reach
        unsettled = np.any(np.abs(rough.params - before) > 0.07 * reach)
        if not stage and (unsettled or np.any(_noise_from(rough, problem) > enough)):
            continue
        with suppress(Diverged, TooLarge, Unsuited, np.linalg.LinAlgError):
            found.append(_handed_over(problem, rough))
            noise = found[-1].noise
            if np.all(noise < enough):
                break
            states = [np.r_[one.noise, one.params] for one in found[-2:]]
            if len(found) > 1 and np.allclose(states[0], states[1], rtol=0.2, atol=0):
                break  # the same again, so the model itself is off
        if stage < 2:
            # Leave the usual traps: a short first length lets the field ignore the equation between one time
            # and the next, and people write their equations so that the parameters are positive.
            rough.params = np.minimum(
                np.abs(rough.params), np.where(problem.upper > 0, problem.upper, rough.params)
            )
            rough.hyper[evidence.lengths[:, 0]] += np.log(2.5)
            rough.hyper[evidence.noise] = 2 * np.log(0.1 * evidence.sizes)
    if not found:
        raise FitError(UNSETTLED)
    best = min(found, key=lambda solver: np.log(solver.noise).sum())
    sd = spread(problem, best.params, best.linearise())
    if not (problem.starts or problem.few_sensors or np.any(sd > 0.15 * np.abs(best.params))):
        return refine(best, progress)
    # Between a few sensors the field is free enough to give the evidence several peaks.
    progress("searching other starts")
    peaks, rough = [best], copy(rough)
    for rough.params in [natural_start(problem), *rescaled(problem, best.params, 10.0)]:
        with suppress(Diverged, TooLarge, Unsuited, np.linalg.LinAlgError):
            peaks.append(_handed_over(problem, rough))
            if peaks[-1].cost() < best.cost() - _DECISIVE and not problem.few_sensors:
                break
    costs = np.array([peak.cost() for peak in peaks])
    costs[0] -= 1  # a tie goes to the data's own start
    solution = refine(peaks[np.argmin(costs)], progress)
    rivals = [peak.params for peak, cost in zip(peaks, costs, strict=True) if cost < costs.min() + 2]
    return with_rivals(problem, solution, rivals)


def _noise_from(rough: KernelSolver, problem: Problem) -> Array:
    known = dict(zip((observed.name for observed in rough.problem.observed), rough.noise, strict=True))
    return np.array([known.get(observed.name, 0.1 * observed.spread) for observed in problem.observed])


def _handed_over(problem: Problem, rough: KernelSolver) -> SplineSolver:
    """The first steps are taken from the kernel's field without solving, which keeps them near the data."""
    roomier = copy(problem)
    roomier.box = Structure(problem, rough.params).roomier_box()
    structure = Structure(roomier, rough.params)
    counts = np.clip(4 * np.ptp(rough.problem.box, axis=0) / rough.lengths, 12, MAX_NODES / 2).astype(int)
    mesh = first_mesh(structure, rough.params, first_elements(problem, rough.lengths))
    solver = SplineSolver(structure, mesh, Faces(structure, counts, rough.means), rough.params)
    solver.adopt(rough.field, rough.hyper[rough.evidence.kernel])
    solver.noise, solver.tolerance = _noise_from(rough, problem), 0.5
    settle(solver, 1 if problem.linear else 4, solver.tolerance)
    solver.march(trusted=True)
    settle(solver, 8, solver.tolerance)
    # The parameters may have moved to where a wall needs more room.
    wider = copy(roomier)
    wider.box = Structure(roomier, solver.params).roomier_box()
    return solver if np.array_equal(wider.box, roomier.box) else _handed_over(wider, rough)
