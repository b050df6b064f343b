"""Residuals that are too large for a noise which is known in some other way."""

import numpy as np
from scipy.special import chdtrc, fdtrc

from pdekern.runtime.gauss_newton import Solution
from pdekern.runtime.outcome import Notice
from pdekern.runtime.problem import Problem


def find_excess(problem: Problem, solution: Solution) -> tuple[Notice, float] | None:
    """A warning, and a factor for the standard deviations."""
    return (
        _above_stated(problem, solution)
        or _above_repeats(problem, solution)
        or _above_plain(problem, solution)
    )


def _above_stated(problem: Problem, solution: Solution) -> tuple[Notice, float] | None:
    """Residuals that are clearly larger than the stated noise, and by what factor."""
    for observed, residuals, sd in zip(
        problem.observed, problem.by_series(solution.residuals), solution.noise, strict=True
    ):
        squares, count = (observed.counts @ residuals**2 + observed.scatter) / sd**2, observed.counts.sum()
        if (
            observed.known is not None
            and chdtrc(count, squares) < 1e-3
            and squares * sd**2 > count * (1e-4 * observed.spread) ** 2
        ):
            factor = float(np.sqrt(squares / count))
            message = (
                f"{observed.name} is {factor:.2g} times as far from the fit as its stated noise allows. The "
                "intervals are widened by as much. The noise may be larger than stated, or the model may "
                "lack a term."
            )
            return Notice("misfit", message), factor
    return None


def _above_repeats(problem: Problem, solution: Solution) -> tuple[Notice, float] | None:
    """Sites whose means are clearly further from the fit than their repeats are from each other."""
    for observed, residuals in zip(problem.observed, problem.by_series(solution.residuals), strict=True):
        sites, repeats = len(residuals), observed.counts.sum() - len(residuals)
        between = observed.counts @ residuals**2 / sites
        if (
            repeats > 0.5
            and observed.scatter > 0
            and fdtrc(sites, repeats, between * repeats / observed.scatter) < 1e-3
        ):
            message = (
                f"the means of repeated readings of {observed.name} are further from the fit than the "
                "repeats explain. The intervals are widened to allow for it. The model may lack a term, or "
                "repeats may share an error."
            )
            pooled = (between * sites + observed.scatter) / (sites + repeats)
            return Notice("misfit", message), float(np.sqrt(between / pooled))
    return None


def _above_plain(problem: Problem, solution: Solution) -> tuple[Notice, float] | None:
    """Residuals that a fit without the equation does not leave. They may all pull the estimates one way."""
    if solution.plain_noise is None:
        return None
    for observed, sd, plain in zip(problem.observed, solution.noise, solution.plain_noise, strict=True):
        if observed.known is None and sd > plain:
            message = (
                f"{observed.name} is further from the fit than from a smooth surface that ignores the "
                "equation. The intervals are widened to allow for it. The model may lack a term, or the "
                "field may change too sharply for one kernel: known conditions would help."
            )
            return Notice("misfit", message), float(
                np.sqrt(1 + observed.counts.sum() * (1 - (plain / sd) ** 2) / 4)
            )
    return None
