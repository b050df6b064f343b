"""First guesses for a system in which some field has no readings."""

from dataclasses import replace

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.measurements import Array
from pdekern.runtime.plain_fit import PlainFit
from pdekern.runtime.points import spread_points
from pdekern.runtime.problem import Problem
from pdekern.runtime.starts import guess_parameters

_STARTS = 8


def unobserved_fields(problem: Problem) -> list[int]:
    observed = {one.name for one in problem.observed}
    return [k for k, name in enumerate(problem.module.FIELDS) if name not in observed]


def first_guesses(problem: Problem, plain: PlainFit, rng: np.random.Generator) -> list[Array]:
    """Parameters to start from. The plain fit's come last, since it took the unobserved fields for zero."""
    declared = np.array([facts["start"] for facts in problem.module.PARAMETER_FACTS], float)
    if not np.isnan(declared).any():
        return [declared]
    guesses = [guess_parameters(problem, rng, wildness=0.2 * k / _STARTS) for k in range(_STARTS)]
    return [np.where(np.isnan(declared), guess, declared) for guess in (*guesses, plain.params)]


def with_guessed_priors(problem: Problem, plain: PlainFit) -> PlainFit:
    """An unobserved field gets the others' lengths, and the size that could balance their equations."""
    module, hyper, unknown = problem.module, plain.hyper.copy(), unobserved_fields(problem)
    hyper[unknown, 0], hyper[unknown, 1:] = 1.0, np.delete(hyper, unknown, axis=0)[:, 1:].min(axis=0)
    points, owners = spread_points(problem.box, 200), problem.terms[:, 0]
    values = plain.field.values(problem.terms, points)
    side = (problem.terms, np.eye(len(owners)), np.zeros((len(owners), points.shape[1])))
    equations = [i for i in problem.constraints if problem.is_equation(i)]
    relations = [(problem.lead(i), problem.relation(i, points, values, plain.params)) for i in equations]
    while unknown:
        sd = np.sqrt(module.sum_covariance(side, side, hyper.ravel(), threads=False).diagonal())
        sizes: dict[int, float] = {}
        for _, relation in sorted(relations, key=lambda pair: owners[pair[0]] in unknown):
            shares = np.nan_to_num(np.sqrt(np.mean(relation.by_terms**2, axis=1))) * sd
            balance = shares[~np.isin(owners, unknown)].sum() + np.nan_to_num(
                np.sqrt(np.mean(relation.value**2))
            )
            for field in unknown:
                if balance and (share := shares[owners == field].sum()):
                    sizes.setdefault(field, balance / share)
        if not sizes:
            raise FitError(
                f"no equation ties the unobserved field '{module.FIELDS[unknown[0]]}' to the readings while "
                "it is near zero. Add a column of readings for it, or write the model for its departure "
                "from a typical value."
            )
        hyper[list(sizes), 0] = np.square(list(sizes.values()))
        unknown = [field for field in unknown if field not in sizes]
    return replace(plain, hyper=hyper)
