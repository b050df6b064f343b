"""The first stage of `pigpi` and `two-stage`: a Gaussian process that knows the data but not the equation."""

from dataclasses import dataclass, replace

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.gp.dense import KernelField
from pdekern.runtime.gp.regression import regress
from pdekern.runtime.inference.matching import matched
from pdekern.runtime.inference.starts import drawn, natural
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Study


@dataclass(frozen=True)
class FirstStage:
    field: KernelField
    hyper: Array  # a row for each field: its variance, then its lengths
    noise: Array  # a standard deviation for each series
    params: Array  # a start, from least squares on the equation


def first_stage(study: Study, problem: Problem, rng: np.random.Generator, sites: int) -> FirstStage:
    """Fitted to at most so many sites of each series. Values that conditions state count as readings."""
    own = [_with_known(problem, one) for one in problem.observed if one.name in problem.spec.fields]
    if not own:
        raise DataError(
            "this method starts from readings of a field, and the table has only a 'let'. "
            f"Add a column for {' or '.join(problem.spec.fields)}, or use method='auto'."
        )
    regression = regress(problem.with_series(own), sites)
    field, known = regression.field, regression.guess().noise
    params = matched(study, [field], start := natural(problem, quick=True), rng)[0]
    if params is start:
        raise FitError(
            "the equation is not finite at any parameter values that were tried. Check it for a root or a "
            "logarithm of a negative value, and its starts and bounds."
        )
    noise = np.array([known.get(one.name, 0.1 * one.spread) for one in problem.observed])
    return FirstStage(field, field.factor.hyper.reshape(len(problem.scales), -1), noise, params)


def states_a_value(problem: Problem, index: int) -> bool:
    """Whether a relation is a condition with no derivative in it."""
    terms = problem.terms[list(problem.spec.relations[index].terms)]
    return not problem.is_equation(index) and not terms[:, 1:].any()


def reads_parameters(problem: Problem, index: int) -> bool:
    return bool(problem.relation(index, *_generic(problem, index)).by_params.any())


def operator_reads_parameters(problem: Problem, index: int) -> bool:
    return bool(problem.mixed(index, *_generic(problem, index)).any())


def _generic(problem: Problem, index: int) -> tuple[Array, Array, Array]:
    """Points, values and parameters at which no derivative vanishes by chance."""
    rng, points = np.random.default_rng(0), spread_points(problem.region(index), 200)
    return (
        points,
        rng.uniform(0.5, 1.0, (len(problem.terms), len(points))),
        drawn(problem, rng, 0),
    )


def _with_known(problem: Problem, observed: Observed) -> Observed:
    spec = problem.spec
    count = int(1.5 * len(observed.points) ** (1 - 1 / len(spec.names)))  # about a grid's face
    for index in problem.constraints:
        relation = spec.relations[index]
        if not (states_a_value(problem, index) and relation.linear and len(relation.terms) == 1):
            continue
        field = relation.terms[0]
        if spec.fields[field] != observed.name or reads_parameters(problem, index):
            continue
        points = spread_points(problem.region(index), count)
        at_zero = problem.relation(
            index, points, np.zeros((len(problem.terms), len(points))), np.ones(len(problem.parameters.lower))
        )
        usable = np.isfinite(at_zero.value) & (at_zero.by_terms[field] != 0)
        observed = replace(
            observed,
            points=np.vstack([observed.points, points[usable]]),
            values=np.r_[observed.values, -at_zero.value[usable] / at_zero.by_terms[field, usable]],
            counts=np.r_[observed.counts, np.ones(usable.sum())],
        )
    return observed


def unobserved_fields(problem: Problem) -> list[int]:
    observed = {one.name for one in problem.observed}
    return [k for k, name in enumerate(problem.spec.fields) if name not in observed]
