"""How readings that have not been taken would depend on the unknowns, and on a field that is left free."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from pdekern.errors import DataError
from pdekern.runtime.gp.covariance import panels
from pdekern.runtime.gp.dense import KernelField
from pdekern.runtime.gp.exact import ExactField, Sum
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import thinned
from pdekern.runtime.problem.data import Series
from pdekern.runtime.problem.domain import require_inside
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.results.outcome import Outcome
from pdekern.runtime.solvers.direct import require_within

_UNHEEDED = 1e9  # noise over a reading's own size, so that it leaves the fit as it is
_LANDMARKS = 1200  # readings whose covariance stands for that of all
_LEFT_OUT = 1e-7  # of the largest variance: what a root of that covariance may miss
_CHUNK = 4096  # readings at once


@dataclass(frozen=True)
class Response:
    """Of n readings: their expected values, their derivatives by the study's unknowns, and an (n, k) square
    root of their covariance at known unknowns.
    """

    values: Array
    jacobian: Array
    root: Array


def on_fitted_field(outcome: Outcome, label: str, series: Sequence[Series]) -> Response:
    """For one run's series in turn, as further readings of the very field that was fitted."""
    study, total = outcome.study, sum(len(one.points) for one in series)
    parts, time = [k for k, part in enumerate(study.parts) if part.label == label], study.spec.time or 0
    starts = [study.parts[k].problem.box[0, time] for k in parts[1:]]
    windows = [np.searchsorted(starts, one.points[:, time], "right") for one in series]
    values, jacobian, roots = np.empty(total), np.zeros((total, study.size)), []
    for number in np.unique(np.concatenate(windows)):
        part, rows = parts[number], np.flatnonzero(np.concatenate(windows) == number)
        problem = study.parts[part].problem
        each = ((one.name, one.points[own == number]) for one, own in zip(series, windows, strict=True))
        wanted = [
            Observed(name, at, np.zeros(len(at)), np.ones(len(at)), 0.0) for name, at in each if len(at)
        ]
        for one in (one for one in wanted if not problem.is_nonlocal(one.name)):
            require_within(problem, problem.box, one.points)
            require_inside(problem, one.points, "the candidate")
        kernel = outcome.peak is None or outcome.peak.laplace.iterate.solver.name == "kernel"
        found = (_through_kernel if kernel else _through_solver)(outcome, part, wanted)
        values[rows], jacobian[np.ix_(rows, study.columns[part])] = found.values, found.jacobian
        roots.append(np.zeros((total, found.root.shape[1])))
        roots[-1][rows] = found.root
    return Response(values, jacobian, np.hstack(roots))


def _through_solver(outcome: Outcome, part: int, wanted: list[Observed]) -> Response:
    """They join the part's readings, with no weight."""
    assert outcome.peak
    laplace, own = outcome.peak.laplace, outcome.study.columns[part]
    state, iterate = laplace.iterate.states[part], laplace.iterate
    problem, first = state.problem, len(state.problem.sites)
    linear = state.with_problem(problem.with_series([*problem.observed, *wanted]), iterate.unknowns[own])
    unheeded = _UNHEEDED * max(np.abs(problem.scales).max(), laplace.noise[part].max(), 1.0) ** 2
    noise = np.append(laplace.noise[part], np.full(len(wanted), unheeded))
    sites = linear.linearise().condition(noise, iterate.split(laplace.hyper)[1]).at_sites(laplace.step[own])
    return Response(-sites.residuals[first:], sites.jacobian[first:], sites.root[first:])


def _through_kernel(outcome: Outcome, part: int, wanted: list[Observed]) -> Response:
    """A factor over all the candidates would be too large, so the fitted process is asked."""
    problem, field = outcome.study.parts[part].problem, outcome.fields[part]
    if not isinstance(field, KernelField | ExactField):
        raise DataError(
            "this fit was made in windows, whose fields have no joint covariance to plan with. Fit a part of "
            "the table, or give the model complete conditions."
        )
    unknowns, each = outcome.params[outcome.study.columns[part]], []
    for one in wanted:
        if problem.is_nonlocal(one.name):
            raise DataError(f"'{one.name}' is an integral, which the kernel solver does not serve.")
        each.append(problem.quantity(one.name, one.points, field.values(problem.terms, one.points), unknowns))
    points, coefficients = np.vstack([one.points for one in wanted]), np.hstack([q.by_terms for q in each])
    jacobian, used = np.vstack([q.by_unknowns(len(unknowns)) for q in each]), coefficients.any(axis=1)
    side = problem.terms[used], coefficients[used], points
    through_field = field.variance(*side)[1]
    jacobian[:, : len(through_field)] += through_field.T
    return Response(np.concatenate([q.value for q in each]), jacobian, _root(field, side))


def _root(field: KernelField | ExactField, side: Sum) -> Array:
    """Nyström's, from the pivots of a Cholesky factor among some of the readings."""
    from scipy.linalg.lapack import dpstrf

    def some(rows: Array | slice) -> Sum:
        return side[0], side[1][:, rows], side[2][rows]

    landmarks = thinned(len(side[2]), _LANDMARKS)
    among = field.covariance(some(landmarks), some(landmarks))
    # Quantities have their own units, and rounding error must not be scaled up to look like a variance.
    kinds = np.unique(side[1][:, landmarks] != 0, axis=1, return_inverse=True)[1].ravel()
    sd = np.sqrt([among.diagonal()[kinds == k].max(initial=1e-300) for k in range(kinds.max() + 1)])[kinds]
    lower, order, rank, _ = dpstrf(among / np.outer(sd, sd), _LEFT_OUT, lower=1)
    pivots = order[:rank] - 1
    lower, chosen = sd[pivots, None] * np.tril(lower[:rank, :rank]), some(landmarks[pivots])
    blocks = (field.covariance(chosen, some(rows)) for rows in panels(len(side[2]), _CHUNK))
    return np.hstack([solve_triangular(lower, block, lower=True) for block in blocks]).T
