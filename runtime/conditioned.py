"""The conditioned method: condition the prior on the model, then judge everything else by the evidence."""

from functools import partial

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime import kernel_refinement
from pdekern.runtime.first_fit import first_fit
from pdekern.runtime.gauss_newton import Solution
from pdekern.runtime.options import Options
from pdekern.runtime.pooling import Budget, solve_pooled
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline import complete_search, free_search
from pdekern.runtime.spline.adaptive import UNSETTLED
from pdekern.runtime.spline.rows import TooLarge
from pdekern.runtime.spline.structure import Structure, Unsuited
from pdekern.runtime.spline.system import Diverged
from pdekern.runtime.starts import guess_parameters
from pdekern.runtime.well_posed import with_stable_signs

FEW_SITES = 60  # with conditions missing, up to so many go to the kernel solver
FEW_STEADY_SITES = 1000  # or so many, if the field is steady and so smooth inside
_SPLINE_SITES = Budget(whole=20_000, first=4096, most=32_000, finest=np.inf)
_KERNEL_SITES = Budget(whole=2000, first=800, most=1600, finest=1200)


def solve(problem: Problem, options: Options) -> Solution:
    """Picks the solver. Narrows the problem's bounds to the signs that keep it well posed."""
    rng, progress = np.random.default_rng(options.seed), options.progress
    stable = with_stable_signs(problem)
    problem.lower, problem.upper = stable.lower, stable.upper
    try:
        structure = _spline_structure(problem, options)
    except Unsuited as reason:
        if feature := _beyond_the_kernel(problem):
            raise FitError(
                f"the kernel solver does not serve {feature}, and the spline solver cannot take this fit: "
                f"{reason}."
            ) from None
        by_kernel = partial(
            kernel_refinement.solve, rng=rng, progress=progress, collocation=options.collocation
        )
        return solve_pooled(
            problem, _KERNEL_SITES, by_kernel, progress, partial(first_fit, rng=rng, sites=500)
        )

    def by_spline(problem: Problem) -> Solution:
        progress("fitting the data alone")
        if structure.free:
            return free_search.solve(problem, rng, progress)
        return complete_search.solve(structure.with_problem(problem), rng, progress)

    try:
        with np.errstate(all="ignore"):  # a wild trial step may overflow, and is then rejected
            return solve_pooled(problem, _SPLINE_SITES, by_spline, progress)
    except (Diverged, TooLarge):
        raise FitError(UNSETTLED) from None


def _spline_structure(problem: Problem, options: Options) -> Structure:
    if options.kernel_named or options.collocation is not None:
        raise Unsuited("naming a kernel or collocation points picks the kernel solver")
    structure = Structure(problem, guess_parameters(problem.bounded(), np.random.default_rng(0), wildness=0))
    few = FEW_STEADY_SITES if structure.time is None else FEW_SITES
    sites = sum(len(observed.points) for observed in problem.observed)
    sparse = sites <= few and (structure.time is None or not problem.few_sensors or sites <= FEW_SITES / 3)
    if structure.free and problem.box.shape[1] > 1 and sparse and not _beyond_the_kernel(problem):
        raise Unsuited("there are few sites")
    return structure


def _beyond_the_kernel(problem: Problem) -> str | None:
    features = {
        "an 'inf' end": not np.isfinite(problem.box).all(),
        "a 'periodic' coordinate": any(axis["periodic"] for axis in problem.module.DOMAIN),
        "layers": problem.fluxes,
        "an 'integral'": any(problem.is_integral(observed.name) for observed in problem.observed),
    }
    return next((name for name, used in features.items() if used), None)
