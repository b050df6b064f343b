"""The conditioned method on splines: find a start, then refine until a finer mesh changes nothing."""

from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.first_fit import first_fit
from pdekern.runtime.gauss_newton import Progress, Solution, settle, spread, with_rivals
from pdekern.runtime.kernel_solver import KernelSolver
from pdekern.runtime.measurements import Array
from pdekern.runtime.misfit import find_misfit
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.faces import Faces
from pdekern.runtime.spline.mesh import Mesh, first_mesh
from pdekern.runtime.spline.refinement import refined, worst_error
from pdekern.runtime.spline.solver import MAX_NODES, SplineSolver, first_elements, solved_at
from pdekern.runtime.spline.structure import Structure, Unsuited
from pdekern.runtime.spline.system import Diverged, TooLarge
from pdekern.runtime.spline.verdict import Verdict
from pdekern.runtime.starts import guess_parameters, natural_start, rescaled

_ROUNDS = 20
_DECISIVE = 100.0  # a gain in log evidence that ends a search
_UNSETTLED = (
    "the spline solver could not settle the estimates within its limit on size. The field may have a shock "
    "or a front too thin for it, the data may be too sparse, or the model may be ill-posed: check the "
    "signs, and add any conditions that you know."
)
# Collocation points and slack of the kernel fits that lead up to the spline solver when conditions are
# missing.
_APPROACH = ((500, 1e-3), (900, 1e-4), (1400, 1e-5), (2000, 1e-6))


def solve(structure: Structure, rng: np.random.Generator, progress: Progress) -> Solution:
    problem = structure.problem
    progress("fitting the data alone")
    with np.errstate(all="ignore"):  # a wild trial step may overflow, and is then rejected
        if structure.free:
            return _solve_free(problem, first_fit(problem.bounded(), rng, sites=500), progress)
        all_seen = len(problem.direct()) == len(problem.module.FIELDS)
        rough = first_fit(problem.bounded(), rng, sites=200) if all_seen else None
        return _solve_complete(structure, rough, rng, progress)


def refine(solver: SplineSolver, progress: Progress, error: float = np.inf) -> Solution:
    """Alternate Gauss-Newton with checks of the mesh, whose `error` is in tolerances."""
    problem, best, stalls = solver.problem, None, 0
    with suppress(TooLarge, Diverged, np.linalg.LinAlgError):
        for _ in range(_ROUNDS):
            solver.march(trusted=True)
            shape = " x ".join(str(len(breaks) - 1) for breaks in solver.system.space.mesh.breaks)
            progress(f"fitting on {shape} elements")
            solver.tolerance = (0.05 if solver.faces.size else 0.002) * (1 if error < 30 else 10)
            local, converged = settle(solver, 12 if error < 30 else 5, solver.tolerance)
            verdict = Verdict(solver, local)
            error = worst_error(verdict.checks)
            if converged:
                best = replace(verdict.solution(), resume=partial(_resumed, verdict.solver))
            stalls += not converged and error <= 1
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
    raise FitError(_UNSETTLED)


def _resumed(solver: SplineSolver, problem: Problem, params: Array) -> Solution:
    other = solver.moved(params, solver.noise, solve=False)
    other.problem, other.tuning = problem, True
    with np.errstate(all="ignore"):
        return refine(other, lambda message: None, error=1.0)


def _solve_free(problem: Problem, rough: KernelSolver, progress: Progress) -> Solution:
    """Tighten the equation on the kernel solver until the parameters slow down, and go on from its field.

    A soft equation has no false minima to speak of. If the result is poor, tighten further and try again.
    """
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
            if len(found) > 1 and np.allclose(noise, found[-2].noise, rtol=0.2):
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
        raise FitError(_UNSETTLED)
    best = min(found, key=lambda solver: np.log(solver.noise).sum())
    sd = spread(problem, best.params, best.linearise())
    if not (problem.few_sensors or np.any(sd > 0.15 * np.abs(best.params))):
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


def _solve_complete(
    structure: Structure, rough: KernelSolver | None, rng: np.random.Generator, progress: Progress
) -> Solution:
    """Descend from the data's own start and any declared one. If that leaves misfit, search widely too."""
    problem = structure.problem
    natural = natural_start(problem)
    centre = rough.params if rough else natural
    wild = np.any(np.abs(centre) > 1e3 * np.abs(natural))
    starts = [centre, natural] if rough and (wild or not np.isnan(problem.declared).all()) else [centre]
    elements = first_elements(problem, 2 * rough.lengths if rough else None)

    def begin(params: Array, mesh: Mesh | None = None) -> SplineSolver | None:
        with suppress(Diverged, TooLarge):
            return solved_at(structure, params, elements, mesh, rough.field if rough else None)
        return None

    def best_of(solvers: list[SplineSolver | None], keep: int) -> SplineSolver | None:
        ranked = sorted(filter(None, solvers), key=SplineSolver.misfit)[:keep]
        for solver in ranked if len(ranked) > 1 else ():
            with suppress(Diverged):
                settle(solver, 15, 0.1)
        return min(ranked, key=SplineSolver.misfit, default=None)

    solver, solution, failure = best_of([begin(params) for params in starts], 2), None, None
    try:
        solution = refine(solver, progress) if solver else None
    except FitError as error:
        failure = error
    if len(centre) and (not rough or not solution or _doubtful(problem, solution)):
        progress("searching other starts")
        mesh = first_mesh(structure, natural, elements)
        rival = best_of([begin(params, mesh) for params in _scattered(problem, [natural, centre], rng)], 4)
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
    return bool(weak.any() or find_misfit(problem, solution.residuals, solution.gain))


def _scattered(problem: Problem, starts: list[Array], rng: np.random.Generator) -> list[Array]:
    """Multiples of the starts from a hundredth to a hundred, and guesses from the data's scales."""
    count, core = 8 + 6 * int(np.sum(problem.lower < problem.upper)), problem.bounded()
    guesses = [starts[0], *(guess_parameters(core, rng, wildness=k / count) for k in range(count // 3))]
    for k in range(count):
        fallback = guess_parameters(core, rng, wildness=0.5)
        params = starts[k % len(starts)] * np.exp(rng.normal(0, 0.3 + 3 * k / count, len(fallback)))
        guesses.append(np.where((problem.lower < params) & (params < problem.upper), params, fallback))
    return guesses
