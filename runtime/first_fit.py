"""Where a fit begins: a plain Gaussian process through the data, and parameters to match it."""

from contextlib import suppress
from copy import copy

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.kernel_algebra import Level
from pdekern.runtime.kernel_evidence import Evidence
from pdekern.runtime.kernel_solver import KernelSolver
from pdekern.runtime.measurements import Array
from pdekern.runtime.observed import subset
from pdekern.runtime.problem import Problem
from pdekern.runtime.starts import find_start, natural_start


def rough_fit(problem: Problem, rng: np.random.Generator, sites: int) -> KernelSolver:
    """A plain fit to at most so many sites of each series, with parameters to match it."""
    solver = KernelSolver(problem.with_series([subset(observed, sites) for observed in problem.observed]))
    solver.fit_plain()
    solver.params = find_start(problem, solver.field, rng)
    return solver


def first_fit(
    problem: Problem, rng: np.random.Generator, sites: int, steps: int = 25, natural: Array | None = None
) -> KernelSolver:
    """Ready for the equation to be imposed, whatever is read: fields, sensors, logarithms or other `let`s."""
    few = problem.with_series([subset(o, sites) for o in problem.observed if not problem.is_integral(o.name)])
    if not few.observed:
        raise FitError("with only integrals in the table, the model's conditions must be complete.")
    solver, plain = KernelSolver(few), KernelSolver(few.with_series([subset(o, sites) for o in few.direct()]))
    evidence, seen = solver.evidence, [problem.module.FIELDS.index(o.name) for o in plain.problem.observed]
    if seen:
        plain.fit_plain(steps)
        solver.hyper[evidence.kernel], solver.field = plain.hyper[evidence.kernel], plain.field
        spare = (plain.problem.readings - plain.fitted()) / len(seen)
        unseen = np.delete(evidence.lengths, seen, axis=0)
        solver.hyper[unseen] = plain.hyper[evidence.lengths[seen]].min(axis=0)
        noises = dict(
            zip((o.name for o in plain.problem.observed), plain.hyper[plain.evidence.noise], strict=True)
        )
        for k, observed in enumerate(few.observed, evidence.noise.start):
            if observed.name in noises:
                solver.hyper[k] = noises[observed.name] - 2 * observed.logged * observed.values.mean()
                if spare > 30 and not observed.logged:  # enough to tell noise from signal
                    most = np.exp(noises[observed.name] / 2) * (1.1 + 2 / np.sqrt(spare))
                    solver.plain_noise[k - evidence.noise.start] = max(most, 3e-3 * observed.spread)
    else:
        solver.field = Level(solver.means)  # type: ignore[assignment]
    solver.hyper = solver.hyper.clip(evidence.lower, evidence.upper)
    if len(seen) == len(problem.module.FIELDS):
        solver.params = find_start(few.with_series(plain.problem.observed), solver.field, rng, natural)
        return solver
    return _best_guess(solver, rng)


def _best_guess(solver: KernelSolver, rng: np.random.Generator) -> KernelSolver:
    """With a field unread there are no derivatives to start from, so guesses compete under a soft
    equation.
    """
    problem, found = solver.problem, []
    natural, open_starts = natural_start(problem), np.isnan(problem.declared)
    for attempt in range(6 if open_starts.any() else 1):
        other = copy(solver)
        other.evidence = Evidence(problem, problem.scales[:, 1])
        scatter = np.exp(rng.normal(0, 1.5, len(natural)) * open_starts * (attempt > 0))
        other.params = (natural * scatter).clip(problem.lower, problem.upper)
        with suppress(FitError, np.linalg.LinAlgError):
            other.impose(solver.collocation(0.5, most=300), slack=1e-3)
            other.converge(15, 0.5)
            found.append(other)
    if not found:
        raise FitError(
            "no start was found with a field unobserved. Give starts, as in 'param k = 0.5', or more "
            "conditions."
        )
    return min(found, key=lambda other: other.trial.cost)
