"""Which of some candidate readings to take: a locally Ds-optimal design, from the solvers' sensitivities."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pdekern.errors import DataError, FitError, ModelError
from pdekern.runtime.methods.simulate import solved
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.exchange import Pool, best_groups
from pdekern.runtime.numerics.steps import compressed
from pdekern.runtime.problem.data import Logged, Run, Series
from pdekern.runtime.problem.observed import distinct_sites
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.problem.study import MAX_RUNS, Study
from pdekern.runtime.results.expectation import Expectation, Knowledge
from pdekern.runtime.results.future_noise import Serial, weights_of
from pdekern.runtime.results.outcome import Findings, Notice, Outcome
from pdekern.runtime.results.responses import Response, on_fitted_field
from pdekern.runtime.solvers.base import TooLarge, Unsolved
from pdekern.runtime.solvers.tuning import MOST_RESPONSES

MOST_CHOSEN = 1000  # groups
MOST_CORRELATED = 300  # readings in a plan that takes only a part of each sensor's series
_SHARPEST = 1e5  # a prior's sd over a reading's, in the search: a vaguer one only adds rounding error
_UNSEEN = 1e-3  # the information in all the candidates below which a direction of a free field is dropped
_DOUBTS = {
    "misfit": "the fit has a misfit, and the plan takes its model to be right. Mend the model first.",
    "ambiguous": "the fit has several modes, and the plan and its sds hold only near the best one.",
}


@dataclass(frozen=True)
class Request:
    """The readings of the `runs`, in turn, belong to these `groups`, of which `count` are to be taken."""

    runs: Sequence[Run]
    groups: Array
    count: int
    noise: Mapping[str, float]  # sizes that the user gave
    of: Sequence[str]


@dataclass(frozen=True)
class Design:
    chosen: Array  # groups
    gains: Array  # the nats that each group would add to the plan, or for a chosen one, a repeat of it
    values: dict[str, float]
    sd: dict[str, float]
    before: dict[str, float]  # the same, with no further reading
    warnings: tuple[Notice, ...]


def before_fit(spec: Spec, named: Sequence[Mapping[str, float]], request: Request) -> Design:
    """`named` has each run's parameters."""
    _require_modest(request)
    found = [_simulated(spec, own, run) for own, run in zip(named, request.runs, strict=True)]
    runs = [
        _expecting(run, np.abs(one.values) + 1e-300)
        for run, (one, _) in zip(request.runs, found, strict=True)
    ]
    study = Study.of(spec, runs)
    params, scales, responses = np.zeros(study.size), np.full(study.size, np.inf), []
    for part, own, (response, own_scales) in zip(study.parts, named, found, strict=True):
        params[part.columns] = [own[name] for name in part.problem.parameters.names]
        scales[part.columns] = np.minimum(scales[part.columns], own_scales)
        responses.append(_placed(response, part.columns, study.size))
    known = Knowledge.from_priors(study, params, scales)
    return _design(known, responses, _weights(spec, request, responses, named, {}), None, request)


def after_fit(findings: Findings, earlier: Sequence[Run], request: Request) -> Design:
    """The `earlier` runs are those that were fitted."""
    _require_modest(request)
    outcome, givens = findings.outcomes[0], {run.label: run.given for run in earlier}
    responses = [_after(outcome, run, givens.get(run.label)) for run in request.runs]
    named = [{name: one.value for name, one in findings.estimates.items()}] * len(responses)
    weights = _weights(outcome.study.spec, request, responses, named, findings.noise)
    design = _design(
        Knowledge.from_fit(outcome), responses, weights, Serial.of(findings, request.runs), request
    )
    doubts = tuple(Notice(one.code, _DOUBTS[one.code]) for one in findings.warnings if one.code in _DOUBTS)
    return replace(design, warnings=design.warnings + doubts)


def _require_modest(request: Request) -> None:
    if MOST_CHOSEN < request.count <= request.groups.max():
        raise DataError(
            f"a plan takes at most {MOST_CHOSEN} of the candidates. Choose whole sensors with 'by'."
        )
    if len(request.runs) > MAX_RUNS:
        raise DataError(f"the candidates have {len(request.runs)} runs, and a plan takes at most {MAX_RUNS}.")


def _require_room(readings: int, width: int) -> None:
    if readings * width > MOST_RESPONSES:
        raise DataError(
            f"{readings} candidate readings are too many beside {width} unknowns, which include those of any "
            f"free field. Give at most {MOST_RESPONSES // width}."
        )


def _simulated(
    spec: Spec, named: Mapping[str, float], run: Run, further: Sequence[Array] = ()
) -> tuple[Response, Array]:
    """By one run's own parameters, with their scales. The domain also holds the `further` points."""
    points, site = distinct_sites(np.vstack([*(_finite(one.points) for one in run.series), *further]))
    stage = solved(spec, named, run.given, points)
    problem, params = stage.state.problem, stage.discrete.unknowns
    observed = [
        replace(one, values=values) for one, values in zip(problem.observed, stage.values, strict=True)
    ]
    sizes = Problem.of(spec, observed, run.given, problem.box, problem.core).scales
    try:
        linear = stage.state.with_problem(
            replace(problem, observed=tuple(observed), scales=sizes), params
        ).linearise()
    except Unsolved as failure:
        raise FitError(f"the sensitivities could not be found: {failure}. Give fewer candidates.") from None
    sites = linear.condition(np.ones(len(observed)), np.zeros(0)).at_sites(0 * params)
    first, ends = [one.name for one in observed], np.cumsum([len(one.points) for one in run.series])
    rows = np.concatenate(
        [
            first.index(one.name) * len(points) + own
            for one, own in zip(run.series, np.split(site, ends), strict=False)
        ]
    )
    return Response(
        np.concatenate(stage.values)[rows], sites.jacobian[rows], np.zeros((len(rows), 0))
    ), linear.scales


def _finite(points: Array) -> Array:
    """An integral stands at its lower limit, which may be infinite."""
    return np.nan_to_num(points, posinf=0.0, neginf=0.0)


def _afresh(outcome: Outcome, run: Run, earlier: Mapping[str, Logged | float] | None) -> Response:
    """Simulated at the estimates, which also serves later times and new runs."""
    study, given = outcome.study, {**(earlier or {}), **run.given}
    part = next((part for part in study.parts if part.label == run.label), study.parts[0])
    problem, new = part.problem, f"the fit has no run {run.label!r}, and so no"
    for name in (one.name for one in problem.parameters.each if one.per_run and earlier is None):
        raise DataError(f"{new} value of {name} for it. Plan it with pdekern.design, from a likely value.")
    for one in study.spec.functions:
        if one.kind in ("input", "shape", "const") and one.name not in given:
            raise DataError(f"{new} {one.name} for it. Give that a column, or a table in 'inputs'.")
    # A range that is left to the data must not shrink to the candidates'.
    sites = [
        one.points for one in problem.observed if earlier is not None and not problem.is_integral(one.name)
    ]
    ends = [own[np.append(own.argmin(axis=0), own.argmax(axis=0))] for own in sites]
    named = dict(zip(problem.parameters.names, outcome.params[part.columns], strict=True))
    return _placed(
        _simulated(study.spec, named, replace(run, given=given), ends)[0], part.columns, study.size
    )


def _after(outcome: Outcome, run: Run, earlier: Mapping[str, Logged | float] | None) -> Response:
    """`earlier` is what the run was given, if it was fitted."""
    if outcome.study.spec.equations and not outcome.study.first.curves:
        with suppress(ModelError):  # which says that a condition is missing
            return _afresh(outcome, run, earlier)
    if earlier is None or not all(_is_same(value, earlier[name]) for name, value in run.given.items()):
        raise DataError(
            "this model leaves a condition or a function unknown, so only the runs that were fitted can be "
            "read again, with their own inputs and consts."
        )
    try:
        return on_fitted_field(outcome, run.label, run.series)
    except TooLarge:
        raise DataError(
            "the candidates are too many beside the unknowns of this field. Give fewer."
        ) from None


def _is_same(first: Logged | float, second: Logged | float) -> bool:
    if isinstance(first, Logged) and isinstance(second, Logged):
        return np.array_equal(first.points, second.points) and np.array_equal(first.values, second.values)
    return first == second


def _placed(response: Response, columns: Array, size: int) -> Response:
    _require_room(len(response.values), size)
    jacobian = np.zeros((len(response.values), size))
    jacobian[:, columns] = response.jacobian
    return replace(response, jacobian=jacobian)


def _expecting(run: Run, values: Array) -> Run:
    each = zip(run.series, np.split(values, np.cumsum([len(one.points) for one in run.series])), strict=False)
    return replace(run, series=tuple(Series(one.name, one.points, own, one.sd) for one, own in each))


def _weights(
    spec: Spec,
    request: Request,
    responses: Sequence[Response],
    named: Sequence[Mapping[str, float]],
    found: Mapping[str, float],
) -> list[Array]:
    """For each run."""
    return [
        np.concatenate([
            weights_of(spec, run.label, one, request.noise.get(one.name), own, found.get(one.name))
            for one in _expecting(run, response.values).series
        ])
        for run, response, own in zip(request.runs, responses, named, strict=True)
    ]  # fmt: skip


def _design(
    known: Knowledge, responses: list[Response], weights: list[Array], serial: Serial | None, request: Request
) -> Design:
    gradients, rows = known.gradients(request.of), _rows(known, responses, weights)
    pool = _pool(rows, gradients @ known.root, serial, request)
    chosen = best_groups(pool, request.count)
    expected = _expected(known, rows, np.flatnonzero(np.isin(request.groups, chosen)), serial)
    unfixed = np.inf in expected.sd.values()
    most = _expected(known, rows, np.arange(len(rows)), serial).sd if unfixed else expected.sd
    gains = pool.gains(chosen) if len(chosen) < len(pool) else np.zeros(len(pool))
    before = Expectation(known, np.zeros((0, len(known.root)))).sd
    return Design(chosen, gains, known.values, expected.sd, before, tuple(expected.warnings(most)))


def _rows(known: Knowledge, responses: list[Response], weights: list[Array]) -> Array:
    """In units of the noise: by the z of what is known, and then by each run's free field."""
    from scipy.linalg import block_diag

    free = []
    for response, own in zip(responses, weights, strict=True):
        root = own[:, None] * response.root
        information, directions = np.linalg.eigh(root.T @ root)
        free.append(root @ directions[:, information > _UNSEEN])
    _require_room(sum(map(len, free)), len(known.root) + sum(one.shape[1] for one in free))
    jacobian = np.concatenate(weights)[:, None] * np.vstack([one.jacobian for one in responses])
    return np.hstack([jacobian @ known.root, block_diag(*free)])


def _pool(rows: Array, interest: Array, serial: Serial | None, request: Request) -> Pool:
    """With z turned so that its last entries span the (any number, z) gradients of `interest`."""
    size, everything = interest.shape[1], np.arange(len(rows))
    shrunk = _SHARPEST / np.maximum(np.abs(rows[:, :size]).max(axis=0), _SHARPEST)
    interest = interest * shrunk
    _, singular, turn = np.linalg.svd(
        compressed(interest / (np.linalg.norm(interest, axis=1)[:, None] + 1e-300))
    )
    turned = np.hstack([rows[:, size:], rows[:, :size] @ (shrunk[:, None] * turn[::-1].T)])
    pool = Pool(turned, request.groups, rows.shape[1] - int(np.sum(singular > 1e-10)))
    if serial is None or request.count >= len(pool):
        return pool.compressed()
    if not serial.splits(request.groups):
        return replace(pool, rows=serial.whiten(everything, turned)).compressed()
    if request.count * len(rows) > MOST_CORRELATED * len(pool):
        raise DataError(
            f"the fit's noise is correlated along each sensor's series, so a plan takes at most "
            f"{MOST_CORRELATED} readings. Lower the count, or choose whole sensors with 'by'."
        )
    return replace(pool, noise=serial.between, labels=everything)


def _expected(known: Knowledge, rows: Array, taken: Array, serial: Serial | None) -> Expectation:
    rows = rows[taken]
    if serial is None:
        return Expectation(known, compressed(rows))
    loud = np.sqrt(serial.variances[taken, None])
    if serial.heeded:
        return Expectation(known, serial.whiten(taken, rows / loud))
    return Expectation(known, rows, (loud * rows).T @ serial.times_rows(taken, loud * rows) - rows.T @ rows)
