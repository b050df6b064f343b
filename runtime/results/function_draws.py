"""Whole unknown functions: one for each draw of the parameters and the noise."""

import logging
from collections.abc import Callable

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.inference.objective import FAILURES
from pdekern.runtime.inference.sampling.conditional import Conditional
from pdekern.runtime.inference.sampling.likelihood import Likelihood
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly, grid_of, span_of
from pdekern.runtime.numerics.progress import Progress, counted
from pdekern.runtime.numerics.splines import matrix_of
from pdekern.runtime.problem.domain import inside_any
from pdekern.runtime.problem.functions import Curve
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.outcome import Outcome
from pdekern.runtime.results.prediction import shown_range

_SIDES = {1: 201, 2: 32, 3: 10}  # points along each coordinate of the default grid, by their number
# Each group of draws costs a solve and a conditioning.
_MOST_GROUPS, _NOISE_GROUPS = 40, 5
_NOISE_SPREAD = 0.06  # the sd of a log size of noise, under which one conditional serves
_PROBED = 0.9  # the share of a group that lies nearer its centre than the draw at which it is checked
_TOLERANCE = 1.0  # in log density, at that draw

log = logging.getLogger(__name__)


def columns_of(study: Study) -> list[str]:
    """Of the points to draw at: the coordinates, then each field that a function is of."""
    arguments = (curve.declared.over for curve in study.first.curves)
    return [*study.spec.names, *dict.fromkeys(filter(None, arguments))]


def default_points(outcome: Outcome) -> Array:
    """A grid in the domain, with NaN for the coordinates that no unknown function reads.

    Functions with no coordinate in common, as k(x) and q(t), have their grids side by side and not crossed.
    """
    study = outcome.study
    box, groups = span_of(np.vstack([part.problem.box for part in study.parts])), list[set[int]]()
    box = np.where(np.isfinite(box), box, study.span)
    for axes in (set(curve.declared.axes) for curve in study.first.curves):
        groups = [each for each in groups if not each & axes] + [axes.union(*(g for g in groups if g & axes))]
    grids = {}
    for group in (tuple(sorted(each)) for each in groups if len(each) > 1):
        lines = [np.linspace(box[0, axis], box[1, axis], _SIDES.get(len(group), 6)) for axis in group]
        grid = np.tile(box.mean(axis=0), (len(lines[0]) ** len(group), 1))
        grid[:, group] = grid_of(lines)
        kept = inside_any([part.problem for part in study.parts], grid)
        grids[group] = grid[kept] if kept.any() else grid
    points = np.full((max(map(len, grids.values()), default=_SIDES[1]), box.shape[1]), np.nan)
    for axis in set().union(*groups):
        points[:, axis] = np.linspace(box[0, axis], box[1, axis], len(points))
    for group, grid in grids.items():
        points[:, group] = np.resize(grid[:, group], (len(points), len(group)))
    laws = {curve.declared.over: curve.declared.name for curve in study.first.curves if curve.declared.over}
    return np.column_stack(
        [points, *(evenly(shown_range(outcome, name), len(points)) for name in laws.values())]
    )


def refuse_unfixed_levels(outcome: Outcome) -> None:
    """No prior can be put on a function's level, so the data must fix it once the parameters are known."""
    count, flat = len(outcome.study.parameters.names), outcome.unidentified
    if len(flat) and (not count or np.linalg.matrix_rank(flat[:, :count]) < len(flat)):
        pairs = zip(outcome.study.first.curves, np.abs(flat[:, count:]).sum(axis=0), strict=False)
        raise _unfixed(" and ".join(curve.declared.name for curve, moved in pairs if moved))


def function_draws(
    outcome: Outcome,
    likelihood: Likelihood,
    params: Array,
    noise: Array,
    points: Array,
    exact: bool,
    seed: int,
    progress: Progress,
) -> dict[str, Array]:
    """Each function as (chain, draw, point), for (chain, draw, any) named parameters and sizes of noise.

    Draws that lie close together share one linearisation, unless `exact` is set.
    """
    study, peak, rng = outcome.study, likelihood.peak, np.random.default_rng([seed, 1])
    shape, curves = params.shape[:2], study.first.curves
    params, noise = (each.reshape(shape[0] * shape[1], -1) for each in (params, noise))
    progress(f"drawing {' and '.join(curve.declared.name for curve in curves)}")
    # The draws are widened for a misfit by as much as `predict`'s band is.
    levels = slice(params.shape[1], peak.count)
    widths = np.sqrt(
        np.append(np.diagonal(outcome.cov)[levels] / peak.laplace.quadratic.sd[levels] ** 2, 1.0)
    )
    widths = np.where(outcome.widened, widths, 1.0).clip(np.sqrt(peak.examination.factor))
    drawn = np.empty((study.size - params.shape[1], len(params)))

    def draw(rows: Array) -> float:
        """Fills in a group. Returns the error, in log density, of following the parameters linearly in it."""
        centre = np.median(params[rows], axis=0)
        try:
            given = likelihood.given(centre, np.median(noise[rows], axis=0))
        except FAILURES as failure:
            log.debug("functions follow the estimates' linearisation at %s: %s", centre, failure)
            given = Conditional(peak.laplace)
        drawn[:, rows] = np.vstack(given.draws(params[rows], widths, rng))
        if not np.any(params[rows] != centre):
            return 0.0
        order = np.argsort(np.sum(((params[rows] - centre) / spread) ** 2, axis=1))
        return given.error(params[rows[order[int(_PROBED * len(rows))]]])

    spread = params.std(axis=0) + 1e-300
    if exact:
        for rows in counted(np.arange(len(params))[:, None], "draws of the functions"):
            draw(rows)
    else:
        _in_groups(draw, params / spread, np.log(noise))
    return {
        curve.declared.name: _values(outcome, curve, points, drawn[k], drawn[len(curves) :]).reshape(
            *shape, -1
        )
        for k, curve in enumerate(curves)
    }


def _in_groups(draw: Callable[[Array], float], params: Array, noise: Array) -> None:
    """Halves the worst group of draws, along the noise if that varies much, until all are good enough."""
    groups = [np.arange(len(params))]
    while len(groups) < _NOISE_GROUPS:
        spreads = [noise[rows].std(axis=0).max(initial=0) for rows in groups]
        if max(spreads) < _NOISE_SPREAD:
            break
        groups += _halves(groups.pop(int(np.argmax(spreads))), noise)
    errors = list(map(draw, groups))
    while max(errors) > _TOLERANCE and len(groups) < _MOST_GROUPS:
        worst = int(
            np.argmax(
                [error * len(rows) * (error > _TOLERANCE) for error, rows in zip(errors, groups, strict=True)]
            )
        )
        halves = _halves(groups.pop(worst), params)
        groups, errors = groups + halves, [*errors[:worst], *errors[worst + 1 :], *map(draw, halves)]


def _halves(rows: Array, places: Array) -> list[Array]:
    widest = places[rows, places[rows].std(axis=0).argmax()]
    upper = widest > (widest.min() + widest.max()) / 2
    return [rows[upper], rows[~upper]]


def _values(outcome: Outcome, curve: Curve, points: Array, levels: Array, coefficients: Array) -> Array:
    """(draws, points) values, from levels on the unbounded scale, in which a function is linear."""
    problem, own = outcome.study.first, outcome.study.columns[0]
    flat = outcome.params[own[: len(problem.parameters)]]
    if curve.declared.over:
        points = points[:, [columns_of(outcome.study).index(curve.declared.over)]]
    start, level, by_level, stencil = problem.curve_at(curve, points, (), flat)
    base, centre = curve.unbounded(start)[:, None], curve.unbounded(flat[level])
    moves = by_level[:, None] * curve.from_unbounded(centre)[1] * (levels - centre)
    moves = (moves + matrix_of(stencil, len(coefficients)) @ coefficients) / curve.from_unbounded(base)[1]
    with np.errstate(all="ignore"):
        values = np.array([curve.from_unbounded(row)[0] for row in (base + moves).T])
    if not np.isfinite(values).all():
        raise _unfixed(curve.declared.name)
    return values


def _unfixed(names: str) -> FitError:
    return FitError(
        f"the data do not fix the level of {names}, so the posterior has no finite mass. Add a condition "
        "or readings that set its size, such as a flux."
    )
