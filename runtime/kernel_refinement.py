"""A whole fit on the kernel solver: add collocation points until the estimates settle."""

from contextlib import nullcontext, suppress

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.first_fit import first_fit
from pdekern.runtime.gauss_newton import Progress, Solution, spread, with_rivals
from pdekern.runtime.kernel_evidence import LEAST_SLACK
from pdekern.runtime.kernel_solver import KernelSolver, Places
from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Problem
from pdekern.runtime.shapes import places_of
from pdekern.runtime.starts import rescaled

MAX_SITES = 4000  # distinct sites, over all series
_FEW = 60  # readings


def solve(
    problem: Problem, rng: np.random.Generator, progress: Progress, collocation: int | Array | None
) -> Solution:
    _refuse_unsuited(problem)
    progress("fitting the data alone")
    rough, solver = first_fit(problem, rng, sites=500), KernelSolver(problem)
    solver.hyper, solver.field, solver.params = rough.hyper, rough.field, rough.params
    progress("bringing in the equation")
    solver.impose(solver.collocation(0.4), slack=1e-3)
    solver.converge(2 if problem.linear else 5, 1.0)
    rivals = _highest_peak(solver) if problem.readings <= _FEW else [solver.params]

    tolerance = 0.1 if problem.readings <= _FEW else 0.5
    density, imposed, shift = 0.7, 0, np.full(len(solver.params), np.inf)
    last = np.inf
    for level in range(6):
        places = _chosen(solver, collocation) if collocation is not None else solver.collocation(density)
        count, before = sum(len(points) for _, points in places), solver.params
        if level > 1 and count <= 1.1 * imposed:
            break
        progress(f"imposing the model at {count} points")
        solver.impose(places)
        local, converged = solver.converge(25, tolerance)
        sd, (residual, worst) = spread(problem, solver.params, local), solver.fresh_residual()
        shift, imposed = solver.params - before, count
        settled = np.all(np.abs(shift) <= np.maximum(0.3 * sd, 1e-6 * local.reach))
        noise = np.min(solver.noise / solver.evidence.sizes)
        if level and converged and settled and residual <= max(1e-3, min(0.05, noise)):
            break
        if level and residual > max(0.1, 0.7 * last):
            break  # more points are not helping
        density, last = density * 1.4, residual
    if residual > 0.1 or np.any(np.abs(shift) > np.maximum(2 * sd, 0.01 * local.reach)):
        raise FitError(
            f"the kernel solver could not satisfy '{problem.module.RELATIONS[worst]['name']}' with "
            f"{imposed} points: "
            f"between them it is off by {residual:.1%}, and the estimates had not settled. "
            "The field may have a step, a front or scales far apart, which one kernel cannot follow."
        )
    return with_rivals(problem, solver.solution(local, shift), [solver.params, *rivals[1:]])


def _highest_peak(solver: KernelSolver) -> list[Array]:
    """Few readings give the evidence peaks for a noisy field and an exact one, and at other parameters.

    Moves the solver to the highest. Returns its parameters, then those of any peak nearly as high.
    """
    field, peaks = solver.field, []
    starts = [
        (solver.hyper, solver.params),
        (solver.evidence.scaled(3, 0.5, 1e-5, LEAST_SLACK), solver.params),
    ]
    starts += [(solver.hyper, params) for params in rescaled(solver.problem, solver.params)]
    for solver.hyper, solver.params in starts:
        solver.field = field
        with suppress(FitError) if peaks else nullcontext():
            for _ in range(2):
                solver.impose(solver.collocation(0.7, most=800))
                solver.converge(15, 0.1)
            peaks.append((solver.trial.cost, solver.hyper, solver.field, solver.params))
    peaks.sort(key=lambda peak: peak[0])
    _, solver.hyper, solver.field, solver.params = peaks[0]
    return [params for cost, *_, params in peaks if cost < peaks[0][0] + 2]


def _chosen(solver: KernelSolver, collocation: int | Array) -> Places:
    """The user's count or points for the equations, with the usual ones for the conditions."""
    problem = solver.problem
    points = (
        places_of(problem, problem.constraints[0], collocation, crowding=0.5)
        if isinstance(collocation, int)
        else collocation
    )
    return [
        (index, points if problem.is_equation(index) else usual) for index, usual in solver.collocation(1.0)
    ]


def _refuse_unsuited(problem: Problem) -> None:
    sites = sum(len(observed.points) for observed in problem.observed)
    if sites > MAX_SITES:
        raise FitError(
            f"the table has {sites} distinct sites, and the kernel solver takes at most {MAX_SITES}. "
            "Average neighbouring readings, or take a subset."
        )
