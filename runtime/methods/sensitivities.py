"""The response of one run's candidate readings: from a simulation, or else from the field of a fit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pdekern.errors import DataError, FitError, ModelError
from pdekern.runtime.methods.simulate import solved
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.data import Logged, Run
from pdekern.runtime.problem.domain import inside
from pdekern.runtime.problem.observed import distinct_sites, pooled
from pdekern.runtime.problem.problem import Problem, box_of
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.outcome import Outcome
from pdekern.runtime.results.responses import Response, on_fitted_field
from pdekern.runtime.solvers.base import TooLarge, Unsolved
from pdekern.runtime.solvers.tuning import MOST_RESPONSES

Given = Mapping[str, Logged | float]


def simulated(
    spec: Spec, named: Mapping[str, float], run: Run, further: Sequence[Array] = ()
) -> tuple[Response, Array]:
    """By one run's own parameters, with their scales. The domain also holds the `further` points."""
    located = [one.points for one in run.series if not _is_integral(spec, one.name)]
    anywhere, each = np.vstack([*located, *further, _finite(run.series[0].points)])[0], []
    for one in run.series:  # an integral stands at its lower limits, which may be outside a shape
        limits = spec.relations[spec.lets[one.name]].limits if one.name in spec.lets else ()
        each.append(
            np.where(np.isin(np.arange(len(anywhere)), [axis for axis, *_ in limits]), anywhere, one.points)
        )
    points, site = distinct_sites(np.vstack([*each, *further]))
    stage = solved(spec, named, run.given, points)
    problem, params = stage.state.problem, stage.discrete.unknowns
    observed = [replace(one, values=own) for one, own in zip(problem.observed, stage.values, strict=True)]
    sizes = Problem.of(spec, observed, run.given, problem.box, problem.core).scales
    try:
        linear = stage.state.with_problem(
            replace(problem.with_series(observed), scales=sizes), params
        ).linearise()
    except Unsolved as failure:
        raise FitError(f"the sensitivities could not be found: {failure}. Give fewer candidates.") from None
    sites, names = (
        linear.condition(np.ones(len(observed)), np.zeros(0)).at_sites(0 * params),
        [one.name for one in observed],
    )
    blocks = np.repeat([names.index(one.name) for one in run.series], list(map(len, each)))
    rows = blocks * len(points) + site[: len(blocks)]
    return Response(
        np.concatenate(stage.values)[rows], sites.jacobian[rows], np.zeros((len(rows), 0))
    ), linear.scales


def completed(study: Study, run: Run, earlier: Given | None) -> Run:
    """After a fit: with whatever it was given there, if it was fitted, and has not been given anew."""
    given, new = {**(earlier or {}), **run.given}, f"the fit has no run {run.label!r}, and so no"
    for name in (one.name for one in study.first.parameters.each if one.per_run and earlier is None):
        raise DataError(f"{new} value of {name} for it. Plan it with pdekern.design, from a likely value.")
    for one in study.spec.functions:
        if one.kind in ("input", "shape", "const") and one.name not in given:
            raise DataError(f"{new} {one.name} for it. Give that a column, or a table in 'inputs'.")
    return replace(run, given=given)


def after(outcome: Outcome, run: Run, earlier: Given | None) -> Response:
    """A model that fixes its field is simulated at the estimates, which serves later times and new runs."""
    study = outcome.study
    if study.spec.equations and not study.first.curves:
        part = next((part for part in study.parts if part.label == run.label), study.parts[0])
        # A range that is left to the data must not shrink to the candidates'.
        sites = [one.points for one in part.problem.observed if not _is_integral(study.spec, one.name)]
        ends = [
            own[np.append(own.argmin(axis=0), own.argmax(axis=0))] for own in sites if earlier is not None
        ]
        named = dict(zip(part.problem.parameters.names, outcome.params[part.columns], strict=True))
        with suppress(ModelError):  # which says that a condition is missing
            return placed(simulated(study.spec, named, run, ends)[0], part.columns, study.size)
    if earlier is None or not all(_is_same(value, earlier[name]) for name, value in run.given.items()):
        raise DataError(
            "this model leaves a condition or a function unknown, so only the runs that were fitted can be "
            "read again, with their own inputs and consts."
        )
    require_room(sum(len(one.points) for one in run.series), study.size)
    try:
        return on_fitted_field(outcome, run.label, run.series)
    except TooLarge:
        raise DataError(
            "the candidates are too many beside the unknowns of this field. Give fewer."
        ) from None


def inside_shape(spec: Spec, run: Run, span: Array) -> list[Array]:
    """Flags for each series. The domain also holds the points of `span`."""
    box = box_of(spec, np.vstack([*(_finite(one.points) for one in run.series), span]))
    problem = Problem.of(spec, [pooled(one) for one in run.series], run.given, box, box)
    return [
        np.ones(len(one.points), bool) if _is_integral(spec, one.name) else inside(problem, one.points)
        for one in run.series
    ]


def placed(response: Response, columns: Array, size: int) -> Response:
    """With one run's unknowns at these places among so many."""
    require_room(len(response.values), size)
    jacobian = np.zeros((len(response.values), size))
    jacobian[:, columns] = response.jacobian
    return replace(response, jacobian=jacobian)


def require_room(readings: int, width: int) -> None:
    if readings * width > MOST_RESPONSES:
        raise DataError(
            f"{readings} candidate readings are too many beside {width} unknowns, which include those of any "
            f"free field. Give at most {MOST_RESPONSES // width}."
        )


def _is_integral(spec: Spec, name: str) -> bool:
    return name in spec.lets and bool(spec.relations[spec.lets[name]].integral)


def _finite(points: Array) -> Array:
    return np.nan_to_num(points, posinf=0.0, neginf=0.0)


def _is_same(first: Logged | float, second: Logged | float) -> bool:
    if isinstance(first, Logged) and isinstance(second, Logged):
        return np.array_equal(first.points, second.points) and np.array_equal(first.values, second.values)
    return first == second
