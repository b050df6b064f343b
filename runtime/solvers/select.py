"""The one place that chooses a solver, and that refuses a combination of model, solver and method."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.features import Feature, features_of
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Budget, Solver
from pdekern.runtime.solvers.kernel.solver import KernelSolver
from pdekern.runtime.solvers.spline.solver import SplineSolver
from pdekern.runtime.solvers.spline.structure import Structure, Unsuited
from pdekern.runtime.solvers.tuning import FEW_SITES, FEW_STEADY_SITES, PILOT_POINTS, RELAXATIONS

SOLVERS = ("spline", "kernel")
_BEYOND_KERNEL = (Feature.INFINITE, Feature.LAYERS, Feature.INTEGRAL)
_SERVED = {"auto": set(Feature), "pigpi": set(), "two-stage": set()}  # the other methods serve an 'inf' end


@dataclass(frozen=True)
class Choice:
    solver: Solver
    relaxations: tuple[Solver, ...]  # ever tighter versions of the equations, which give starts
    budget: Budget
    pilot: Solver | None = None  # for a patch of the domain, if the solver can start from one


def choose(problems: Collection[Problem], params: Array, options: Options) -> Choice:
    """For all the runs of a model. `params` are any ordinary values of one run's parameters."""
    problem = max(problems, key=lambda one: sum(len(observed.points) for observed in one.observed))
    axes = tuple(range(problem.box.shape[1]))
    beyond = [one for each in problems for one in features_of(each) if one in _BEYOND_KERNEL]
    relaxations = tuple(
        KernelSolver(axes, None, 0.4 + 0.3 * stage, most, nugget, rough=True)
        for stage, (most, nugget) in enumerate(RELAXATIONS)
    )
    try:
        structure = _structure(
            problem, params, options, bool(beyond) or Feature.PERIODIC in features_of(problem)
        )
        budget = Budget(whole=20_000, first=4096, most=32_000, finest=np.inf)
        return Choice(SplineSolver(structure.time, structure.free_axes), relaxations, budget)
    except Unsuited as reason:
        if options.solver == "spline":
            raise FitError(f"the spline solver cannot take this fit: {reason}. Leave 'solver' out.") from None
        if beyond:
            raise FitError(
                f"the kernel solver does not serve {beyond[0].value}, and the spline solver cannot take this "
                f"fit: {reason}."
            ) from None
    budget = Budget(whole=2000, first=800, most=1600, finest=1200)
    pilot = KernelSolver(axes, most=PILOT_POINTS, rough=True) if options.collocation is None else None
    return Choice(KernelSolver(axes, options.collocation), relaxations[:1], budget, pilot)


def _structure(problem: Problem, params: Array, options: Options, needed: bool) -> Structure:
    if options.solver == "kernel":
        raise Unsuited("solver='kernel' was asked for")
    if options.collocation is not None or (options.kernel_named and not options.solver):
        raise Unsuited("collocation points, or a named kernel alone, pick the kernel solver")
    structure, sites = Structure(problem, params), len(problem.sites)
    if structure.free_axes and not needed and not options.solver:
        steady = structure.time is None
        if sites <= (FEW_STEADY_SITES if steady else FEW_SITES / 3 if problem.few_sensors else FEW_SITES):
            raise Unsuited("there are few sites")
    return structure


def require_served(problem: Problem, method: str, solver: str | None) -> None:
    if solver not in (None, *SOLVERS):
        raise DataError(f"there is no solver {solver!r}. Choose from: {', '.join(SOLVERS)}.")
    if method != "auto" and solver == "spline":
        raise DataError(f"the method '{method}' runs on the kernel solver. Leave 'solver' out.")
    served = _SERVED.get(method, {Feature.INFINITE})
    if unserved := [feature.value for feature in features_of(problem) if feature not in served]:
        raise DataError(f"the method '{method}' does not serve {' or '.join(unserved)}. Use method='auto'.")
