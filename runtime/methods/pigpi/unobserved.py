"""First guesses for a system in which some field has no readings."""

from dataclasses import replace

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.inference.starts import drawn
from pdekern.runtime.methods.first_stage import FirstStage, unobserved_fields
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.problem import Problem

_STARTS = 8


def first_guesses(problem: Problem, stage: FirstStage, rng: np.random.Generator) -> list[Array]:
    """Parameters to start from. The regression's come last, since it took the unobserved fields for zero."""
    declared = np.array([one.start for one in problem.parameters.each], float)
    if not np.isnan(declared).any():
        return [declared]
    guesses = [drawn(problem, rng, 0.2 * k / _STARTS) for k in range(_STARTS)]
    return [np.where(np.isnan(declared), guess, declared) for guess in (*guesses, stage.params)]


def with_guessed_priors(problem: Problem, stage: FirstStage) -> FirstStage:
    """An unobserved field gets the others' lengths, and the size that could balance their equations."""
    spec, hyper, unknown = problem.spec, stage.hyper.copy(), unobserved_fields(problem)
    hyper[unknown, 0], hyper[unknown, 1:] = 1.0, np.delete(hyper, unknown, axis=0)[:, 1:].min(axis=0)
    points, owners = spread_points(problem.box, 200), problem.terms[:, 0]
    values = stage.field.values(problem.terms, points)
    side = (problem.terms, np.eye(len(owners)), np.zeros((len(owners), points.shape[1])))
    equations = [i for i in problem.constraints if problem.is_equation(i)]
    relations = [(problem.lead(i), problem.relation(i, points, values, stage.params)) for i in equations]
    while unknown:
        sd = np.sqrt(spec.covariance(side, side, hyper.ravel()).diagonal())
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
                f"no equation ties the unobserved field '{spec.fields[unknown[0]]}' to the readings while "
                "it is near zero. Add a column of readings for it, or write the model for its departure "
                "from a typical value."
            )
        hyper[list(sizes), 0] = np.square(list(sizes.values()))
        unknown = [field for field in unknown if field not in sizes]
    return replace(stage, hyper=hyper)
