"""The first stage of `pigpi` and `two-stage`: a Gaussian process that knows the data but not the equation."""

from dataclasses import dataclass, replace

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.first_fit import rough_fit
from pdekern.runtime.kernel_algebra import KernelField
from pdekern.runtime.measurements import Array
from pdekern.runtime.observed import Observed
from pdekern.runtime.points import spread_points
from pdekern.runtime.problem import Problem
from pdekern.runtime.starts import guess_parameters


@dataclass(frozen=True)
class PlainFit:
    field: KernelField
    hyper: Array  # a row for each field: its variance, then its lengths
    noise: Array  # a standard deviation for each series
    params: Array  # a start, from least squares on the equation


def plain_fit(problem: Problem, rng: np.random.Generator, sites: int) -> PlainFit:
    """Fitted to at most so many sites of each series. Values that conditions state count as readings."""
    rough = rough_fit(
        problem.with_series([_with_known(problem, one) for one in problem.observed]), rng, sites
    )
    hyper = rough.field.factor.hyper.reshape(len(problem.module.FIELDS), -1)
    # It cannot read a `let`, so it knows nothing of that noise.
    noise = [
        0.1 * o.spread if o.name in problem.lets else sd
        for o, sd in zip(problem.observed, rough.noise, strict=True)
    ]
    return PlainFit(rough.field, hyper, np.array(noise), rough.params)


def refuse_unsuited(problem: Problem, method: str) -> None:
    """Both methods need a bounded box whose ends do not meet, and readings of a field itself."""
    module = problem.module
    for name, axis, ends in zip(module.COORDINATES, module.DOMAIN, problem.box.T, strict=True):
        if axis["periodic"]:
            raise DataError(
                f"the method '{method}' does not serve 'periodic {name}'. "
                "Remove that line, or use method='auto'."
            )
        if not np.isfinite(ends).all():
            raise DataError(
                f"the method '{method}' does not serve an 'inf' end of {name}. "
                "Give a finite range, or use method='auto'."
            )
    if all(observed.name in problem.lets for observed in problem.observed):
        raise DataError(
            f"the method '{method}' starts from readings of a field, and the table has only a 'let'. "
            f"Add a column for {' or '.join(module.FIELDS)}."
        )


def states_a_value(problem: Problem, index: int) -> bool:
    """Whether a relation is a condition with no derivative in it."""
    terms = problem.terms[list(problem.module.RELATIONS[index]["terms"])]
    return not problem.is_equation(index) and not terms[:, 1:].any()


def reads_parameters(problem: Problem, index: int) -> bool:
    return bool(problem.relation(index, *_generic(problem, index)).by_params.any())


def operator_reads_parameters(problem: Problem, index: int) -> bool:
    with np.errstate(all="ignore"):
        return bool(problem.module.residual_mixed(index, *_generic(problem, index)).any())


def _generic(problem: Problem, index: int) -> tuple[Array, Array, Array]:
    """Points, values and parameters at which no derivative vanishes by chance."""
    rng, points = np.random.default_rng(0), spread_points(problem.region(index), 200)
    return (
        points,
        rng.uniform(0.5, 1.0, (len(problem.terms), len(points))),
        guess_parameters(problem, rng, wildness=0),
    )


def _with_known(problem: Problem, observed: Observed) -> Observed:
    module = problem.module
    count = int(1.5 * len(observed.points) ** (1 - 1 / len(module.COORDINATES)))  # about a grid's face
    for index in problem.constraints:
        relation = module.RELATIONS[index]
        if not (states_a_value(problem, index) and relation["linear"] and len(relation["terms"]) == 1):
            continue
        field = relation["terms"][0]
        if module.FIELDS[field] != observed.name or reads_parameters(problem, index):
            continue
        points = spread_points(problem.region(index), count)
        at_zero = problem.relation(
            index, points, np.zeros((len(problem.terms), len(points))), np.ones(len(problem.lower))
        )
        usable = np.isfinite(at_zero.value) & (at_zero.by_terms[field] != 0)
        observed = replace(
            observed,
            points=np.vstack([observed.points, points[usable]]),
            values=np.r_[observed.values, -at_zero.value[usable] / at_zero.by_terms[field, usable]],
            counts=np.r_[observed.counts, np.ones(usable.sum())],
        )
    return observed
