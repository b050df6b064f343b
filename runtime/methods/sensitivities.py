"""The response of one run's candidate readings: from a simulation, or else from the field of a fit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pdekern.errors import DataError, FitError, ModelError
from pdekern.runtime.inference.objective import FAILURES
from pdekern.runtime.inference.refinement import refine_until
from pdekern.runtime.methods.simulate import solved
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import thinned
from pdekern.runtime.problem.data import Logged, Run
from pdekern.runtime.problem.domain import inside
from pdekern.runtime.problem.observed import pooled
from pdekern.runtime.problem.problem import Problem, box_of
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.outcome import Outcome
from pdekern.runtime.results.responses import Response, on_fitted_field
from pdekern.runtime.solvers.base import TooLarge
from pdekern.runtime.solvers.tuning import MOST_RESPONSES

Given = Mapping[str, Logged | float]

_WATCHED = 200  # points at which a field that is not measured is solved for
_HIDDEN, _NUDGE = 1e-3, 1e-2  # a parameter's effect over the readings' spread: what a mesh misses, and heeds


def simulated(
    spec: Spec,
    named: Mapping[str, float],
    run: Run,
    noise: Mapping[str, float],
    further: Sequence[Array] = (),
) -> tuple[Response, Array]:
    """By one run's own parameters, with their scales. The domain also holds the `further` points."""
    located = [*(one.points for one in run.series if not _is_integral(spec, one.name)), *further]
    anywhere = np.vstack(located or [_finite(run.series[0].points)])
    watched = np.vstack([anywhere[thinned(len(anywhere), _WATCHED)], *further])
    places = dict.fromkeys(spec.fields, watched)
    for one in run.series:  # an integral stands at its lower limits, which may be infinite
        own = np.where(np.isfinite(one.points), one.points, watched[0])
        places[one.name] = np.vstack([own, watched]) if one.name in spec.fields else own
    try:
        stage = solved(spec, named, run.given, places)
    except FitError as error:
        zeros = " and ".join(name for name, value in named.items() if not value)
        raise FitError(
            f"{error}" + f" If it is zero, give {zeros} a likely size instead." * bool(zeros)
        ) from None
    try:
        jacobian, scales = _linearised(stage, run, noise)
        # A mesh is refined for the solution, in which a term with a coefficient near zero does not show.
        params, problem = stage.discrete.unknowns, stage.discrete.problem
        spreads = np.repeat([np.ptp(own) + 1e-300 for own in stage.values], list(map(len, stage.values)))
        sizes = np.minimum(scales, 1 / np.abs(jacobian / spreads[:, None]).max(axis=0))
        if (hidden := (np.abs(params) < _HIDDEN * sizes) & (sizes < np.inf)).any():
            nudged = params + np.where(hidden, _NUDGE * sizes, 0.0) * np.where(params < 0, -1, 1)
            nudged = np.where(problem.parameters.inside(nudged), nudged, 2 * params - nudged)
            stage = refine_until(stage.at(nudged)).at(params)
            jacobian, scales = _linearised(stage, run, noise)
    except FAILURES as failure:
        raise FitError(f"the sensitivities could not be found: {failure}. Give fewer candidates.") from None
    starts = dict(zip(places, np.cumsum([0, *map(len, stage.values)]), strict=False))
    rows = np.concatenate([starts[one.name] + np.arange(len(one.points)) for one in run.series])
    return Response(np.concatenate(stage.values)[rows], jacobian[rows], np.zeros((len(rows), 0))), scales


def _linearised(stage: Any, run: Run, noise: Mapping[str, float]) -> tuple[Array, Array]:
    """The Jacobian of a simulation's values, and the scales that a fit to noisy readings would find."""
    problem, params = stage.state.problem, stage.discrete.unknowns
    observed = [replace(one, values=own) for one, own in zip(problem.observed, stage.values, strict=True)]
    sizes = Problem.of(problem.spec, observed, run.given, problem.box, problem.core).scales
    sizes[:, 1] = np.hypot(sizes[:, 1], [noise.get(name, 0.0) for name in problem.spec.fields])
    linear = stage.state.with_problem(
        replace(problem.with_series(observed), scales=sizes), params
    ).linearise()
    return linear.condition(np.ones(len(observed)), np.zeros(0)).at_sites(0 * params).jacobian, linear.scales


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
            return placed(simulated(study.spec, named, run, {}, ends)[0], part.columns, study.size)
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
    return name in spec.lets and bool(
        spec.relations[spec.lets[name]].integral or spec.parts_of(spec.lets[name])
    )


def _finite(points: Array) -> Array:
    return np.nan_to_num(points, posinf=0.0, neginf=0.0)


def _is_same(first: Logged | float, second: Logged | float) -> bool:
    if isinstance(first, Logged) and isinstance(second, Logged):
        return np.array_equal(first.points, second.points) and np.array_equal(first.values, second.values)
    return first == second
