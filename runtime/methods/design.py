"""Which of some candidate readings to take: a locally Ds-optimal design, from the solvers' sensitivities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from pdekern.errors import DataError
from pdekern.runtime.methods.sensitivities import (
    after,
    completed,
    inside_shape,
    placed,
    require_room,
    simulated,
)
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.exchange import Pool, best_groups
from pdekern.runtime.numerics.steps import compressed
from pdekern.runtime.problem.data import Run
from pdekern.runtime.problem.spec import Noise, Spec
from pdekern.runtime.problem.study import MAX_RUNS, Study
from pdekern.runtime.results.expectation import Expectation, Knowledge
from pdekern.runtime.results.future_noise import Serial, weights_of
from pdekern.runtime.results.outcome import Findings, Notice
from pdekern.runtime.results.responses import Response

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
    """The readings of the `runs`, in turn, belong to these `groups`, of which `count` or all are taken."""

    runs: Sequence[Run]
    groups: Array
    count: int | None
    noise: Mapping[str, float]  # sizes that the user gave
    of: Sequence[str]
    places: Array  # of the readings, among those that the user gave


@dataclass(frozen=True)
class Design:
    places: Array  # of the readings that lie in the domain
    chosen: Array  # a flag for each
    gains: Array  # the nats that its group would add to the plan, or if that is chosen, a repeat of it
    values: dict[str, float]
    sd: dict[str, float]
    before: dict[str, float]  # the same, with no further reading
    warnings: tuple[Notice, ...]


def before_fit(spec: Spec, named: Mapping[str, Mapping[str, float]], request: Request) -> Design:
    """`named` has each run's parameters."""
    request = _checked(spec, request, np.zeros((0, len(spec.names))))
    noise = {name: one.size for name, one in spec.noise.items() if isinstance(one.size, float)}
    noise = {
        name: size
        for name, size in {**noise, **request.noise}.items()
        if spec.noise.get(name, Noise()).family != "lognormal"
    }
    found = [simulated(spec, named[run.label], run, noise) for run in request.runs]
    pairs = zip(request.runs, found, strict=True)
    study = Study.of(spec, [_expecting(run, np.abs(one.values) + 1e-300) for run, (one, _) in pairs])
    params, scales, responses = np.zeros(study.size), np.full(study.size, np.inf), []
    for part, (response, own_scales) in zip(study.parts, found, strict=True):
        params[part.columns] = [named[part.label][name] for name in part.problem.parameters.names]
        scales[part.columns] = np.minimum(scales[part.columns], own_scales)
        responses.append(placed(response, part.columns, study.size))
    known = Knowledge.from_priors(study, params, scales)
    return _design(known, responses, _weights(spec, request, responses, named, {}), None, request)


def after_fit(findings: Findings, earlier: Sequence[Run], request: Request) -> Design:
    """The `earlier` runs are those that were fitted."""
    outcome, givens = findings.outcomes[0], {run.label: run.given for run in earlier}
    study, runs = (
        outcome.study,
        [completed(outcome.study, run, givens.get(run.label)) for run in request.runs],
    )
    request = _checked(study.spec, replace(request, runs=runs), study.span)
    responses = [after(outcome, run, givens.get(run.label)) for run in request.runs]
    values = {name: one.value for name, one in findings.estimates.items()}
    weights = _weights(study.spec, request, responses, {run.label: values for run in runs}, findings.noise)
    serial = Serial.of(findings, request.runs)
    design = _design(Knowledge.from_fit(outcome), responses, weights, serial, request)
    doubts = tuple(Notice(one.code, _DOUBTS[one.code]) for one in findings.warnings if one.code in _DOUBTS)
    return replace(design, warnings=design.warnings + doubts)


def _checked(spec: Spec, request: Request, span: Array) -> Request:
    """Without the candidates that lie outside the model's shape, so that a plain grid can cover one."""
    if len(request.runs) > MAX_RUNS:
        raise DataError(f"the candidates have {len(request.runs)} runs, and a plan takes at most {MAX_RUNS}.")
    if spec.wheres:
        flags = [inside_shape(spec, run, span) for run in request.runs]
        if not (kept := np.concatenate([own for each in flags for own in each])).any():
            raise DataError("every candidate is outside the domain that 'where' describes.")
        runs = [
            replace(
                run, series=tuple(one.at(own) for one, own in zip(run.series, each, strict=True) if own.any())
            )
            for run, each in zip(request.runs, flags, strict=True)
        ]
        groups = np.unique(request.groups[kept], return_inverse=True)[1]
        request = replace(
            request, runs=[run for run in runs if run.series], groups=groups, places=request.places[kept]
        )
    total = int(request.groups.max()) + 1
    if (request.count or total) > total:
        raise DataError(
            f"the count is {request.count}, and there are only {total} to choose from. To allow a reading to "
            "be repeated, list it several times."
        )
    if MOST_CHOSEN < (request.count or total) < total:
        raise DataError(
            f"a plan takes at most {MOST_CHOSEN} of the candidates. Choose whole sensors with 'by'."
        )
    return request


def _expecting(run: Run, values: Array) -> Run:
    each = zip(run.series, np.split(values, np.cumsum([len(one.points) for one in run.series])), strict=False)
    return replace(run, series=tuple(replace(one, values=own) for one, own in each))


def _weights(
    spec: Spec,
    request: Request,
    responses: Sequence[Response],
    named: Mapping[str, Mapping[str, float]],
    found: Mapping[str, float],
) -> list[Array]:
    """For each run."""
    weights = []
    for run, response in zip(request.runs, responses, strict=True):
        each = [
            weights_of(
                spec, run.label, one, request.noise.get(one.name), named[run.label], found.get(one.name)
            )
            for one in _expecting(run, response.values).series
        ]
        weights.append(np.concatenate(each))
    return weights


def _design(
    known: Knowledge, responses: list[Response], weights: list[Array], serial: Serial | None, request: Request
) -> Design:
    gradients, rows = known.gradients(request.of), _rows(known, responses, weights)
    pool = _pool(rows, gradients @ known.root, serial, request)
    chosen = best_groups(pool, request.count or len(pool))
    taken = np.isin(request.groups, chosen)
    expected = _expected(known, rows, np.flatnonzero(taken), serial)
    unfixed = np.inf in expected.sd.values()
    most = _expected(known, rows, np.arange(len(rows)), serial).sd if unfixed else expected.sd
    gains = pool.gains(chosen) if len(chosen) < len(pool) else np.zeros(len(pool))
    before = Expectation(known, np.zeros((0, len(known.root)))).sd
    return Design(
        request.places,
        taken,
        gains[request.groups],
        known.values,
        expected.sd,
        before,
        tuple(expected.warnings(most)),
    )


def _rows(known: Knowledge, responses: list[Response], weights: list[Array]) -> Array:
    """In units of the noise: by the z of what is known, and then by each run's free field."""
    free = []
    for response, own in zip(responses, weights, strict=True):
        root = own[:, None] * response.root
        information, directions = np.linalg.eigh(root.T @ root)
        free.append(root @ directions[:, information > _UNSEEN])
    require_room(sum(map(len, free)), len(known.root) + sum(one.shape[1] for one in free))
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
    if serial is None or not request.count or request.count == len(pool):
        return pool.thinner()
    if not serial.splits(request.groups):
        return replace(pool, rows=serial.whiten(everything, turned)).thinner()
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
