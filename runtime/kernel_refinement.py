"""A whole fit on the kernel solver: add collocation points until the estimates settle."""

from contextlib import nullcontext, suppress

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.first_fit import first_fit
from pdekern.runtime.gauss_newton import Progress, Solution, spread
from pdekern.runtime.kernel_algebra import KernelField
from pdekern.runtime.kernel_evidence import LEAST_SLACK
from pdekern.runtime.kernel_solver import FEW_READINGS, KernelSolver, Places
from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Problem
from pdekern.runtime.shapes import places_of
from pdekern.runtime.starts import natural_start, rescaled

_OUTCLASSED = 12.0  # in log mass
_TEMPER = 0.5  # a peak's height is flattered by the hyperparameters that were tuned to it


def solve(
    problem: Problem, rng: np.random.Generator, progress: Progress, collocation: int | Array | None
) -> Solution:
    progress("fitting the data alone")
    rough = first_fit(problem, rng, sites=500)
    try:
        return _refined(problem, rough, progress, collocation)
    except FitError:
        if (
            collocation is not None
            or len(problem.constraints) == len(problem.module.FIELDS)
            or problem.box.shape[1] > 2
        ):
            raise
    # Lengths that suit the readings may be too long for the conditions, as around a small hole.
    rough.hyper[rough.evidence.lengths] -= np.log(3)
    rough.params = np.where(np.isnan(problem.declared), rough.params, problem.declared)
    return _refined(problem, rough, progress, None, explore=False)


def _refined(
    problem: Problem,
    rough: KernelSolver,
    progress: Progress,
    collocation: int | Array | None,
    explore: bool = True,
) -> Solution:
    solver = KernelSolver(problem)
    solver.hyper, solver.field, solver.params = rough.hyper.copy(), rough.field, rough.params
    solver.plain_noise = rough.plain_noise
    if not explore:
        solver.evidence.upper[solver.evidence.lengths] = solver.hyper[solver.evidence.lengths]
    progress("bringing in the equation")
    solver.impose(solver.collocation(0.4), slack=1e-3)
    solver.converge(2 if problem.linear else 5, 1.0)
    peaks = _weighed_peaks(solver) if explore and problem.readings <= FEW_READINGS else []

    tolerance = 0.1 if problem.readings <= FEW_READINGS else 0.5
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
            f"the kernel solver could not settle '{problem.module.RELATIONS[worst]['name']}' with {imposed} "
            f"points: between them it is off by {min(residual, 1):.1%} of its terms. The field may have a "
            "step, a front or scales far apart, which one kernel cannot follow. Use any symmetry to drop a "
            "coordinate, and give the conditions and starts that you know."
        )
    spreads = [weight * (own**2 + (params - solver.params) ** 2) for weight, params, own in peaks]
    beyond = np.sqrt((np.sum(spreads, axis=0) - sd**2).clip(0))
    return solver.solution(local, np.hypot(shift, beyond))


def _weighed_peaks(solver: KernelSolver) -> list[tuple[float, Array, Array]]:
    """Few readings can be met exactly by chance, or explained at several sizes of noise and parameters.

    Moves the solver to the explanation with the most mass, and returns each one's share of that mass, its
    parameters and their standard deviations.
    """
    problem, evidence, field = solver.problem, solver.evidence, solver.field
    peaks: list[tuple[float, tuple[Array, KernelField, Array, Array], Array]] = []
    limits = evidence.lower[evidence.noise].copy(), evidence.upper[evidence.noise].copy()
    widest = np.abs(natural_start(problem)) + 1e-300
    # Each start has a least noise, as a fraction of the readings' spread.
    starts = [
        (solver.hyper, solver.params, 0.0),
        (evidence.scaled(3, 0.5, 1e-5, LEAST_SLACK), solver.params, 0.0),
    ]
    if len(solver.params):
        natural = natural_start(problem)
        starts += [
            (evidence.scaled(1, 0.5, 0.1, LEAST_SLACK), natural, least) for least in (0.0, 0.003, 0.02, 0.1)
        ]
        starts += [
            (evidence.scaled(1, 0.3, 0.1, LEAST_SLACK), params, 0.02)
            for params in rescaled(problem, natural, 0.2)
        ]
    for solver.hyper, solver.params, least in starts:
        solver.field = field
        evidence.lower[evidence.noise] = (2 * np.log(least * evidence.sizes + 1e-300)).clip(*limits)
        with suppress(FitError) if peaks else nullcontext():
            for _ in range(2):
                solver.impose(solver.collocation(0.7, most=800))
                local = solver.converge(15, 0.1)[0]
            sd = spread(problem, solver.params, local)
            state = solver.hyper, solver.field, solver.params, evidence.lower[evidence.noise].copy()
            # A peak whose field escapes the equation between the points explains nothing.
            escape = 100 * (solver.fresh_residual()[0] > 0.02)
            peaks.append((solver.trial.cost + escape - np.log(np.minimum(sd, widest)).sum(), state, sd))
    peaks.sort(key=lambda peak: peak[0])
    solver.hyper, solver.field, solver.params, evidence.lower[evidence.noise] = peaks[0][1]
    peaks = [peak for peak in peaks if peak[0] < peaks[0][0] + _OUTCLASSED]
    weights = np.exp(_TEMPER * (peaks[0][0] - np.array([cost for cost, _, _ in peaks])))
    return [
        (weight, state[2], sd) for weight, (_, state, sd) in zip(weights / weights.sum(), peaks, strict=True)
    ]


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
