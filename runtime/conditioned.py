"""The conditioned method: condition the prior on the model, then judge everything else by the evidence."""

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime import kernel_solver
from pdekern.runtime.diagnosis import conclude
from pdekern.runtime.options import Options
from pdekern.runtime.outcome import Outcome
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.structure import Structure, Unsuited
from pdekern.runtime.starts import guess_parameters
from pdekern.runtime.well_posed import with_stable_signs

FEW_SITES = 60  # with conditions missing, up to so many go to the kernel solver
FEW_STEADY_SITES = 1000  # or so many, if the field is steady and so smooth inside


def fit(problem: Problem, options: Options) -> Outcome:
    rng = np.random.default_rng(options.seed)
    stable = with_stable_signs(problem)
    problem.lower, problem.upper = stable.lower, stable.upper
    try:
        structure = _spline_structure(problem, options)
    except Unsuited as reason:
        _require_observed(problem)
        if not _kernel_serves(problem):
            raise FitError(
                "the kernel solver serves neither an 'inf' end nor a 'periodic' coordinate, and the spline solver "
                f"cannot take this fit: {reason}."
            ) from None
        return conclude(problem, kernel_solver.solve(problem, rng, options.progress, options.collocation))
    if structure.free:
        _require_observed(problem)
    from pdekern.runtime.spline import adaptive

    return conclude(problem, adaptive.solve(structure, rng, options.progress))


def _spline_structure(problem: Problem, options: Options) -> Structure:
    if options.kernel_named or options.collocation is not None:
        raise Unsuited("naming a kernel or collocation points picks the kernel solver")
    structure = Structure(problem, guess_parameters(problem.bounded(), np.random.default_rng(0), wildness=0))
    few = FEW_STEADY_SITES if structure.time is None else FEW_SITES
    sites = sum(len(observed.points) for observed in problem.observed)
    if structure.free and problem.box.shape[1] > 1 and sites <= few and _kernel_serves(problem):
        raise Unsuited("there are few sites")
    return structure


def _kernel_serves(problem: Problem) -> bool:
    return bool(np.isfinite(problem.box).all()) and not any(
        axis["periodic"] for axis in problem.module.DOMAIN
    )


def _require_observed(problem: Problem) -> None:
    for name in set(problem.module.FIELDS) - {observed.name for observed in problem.observed}:
        raise DataError(
            f"the table has no column for the field '{name}'. An unobserved field is supported only where the "
            "model's conditions are complete: give its start and its boundary conditions, with a 'param' for "
            "any value that you do not know."
        )
