"""Penalised maximum likelihood (Kim, Luetzgen, Paynabar and Boukouvala).

The equation steers the choice of a plain process's hyperparameters, which minimise
-log p(y) / N + weight * PV / N_col.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.methods.pmle.multistart import Multistart, best_of, draw_starts, unpenalised
from pdekern.runtime.methods.pmle.outcome import outcome
from pdekern.runtime.methods.pmle.penalty import LOSSES, Violation, collocation_points, residuals, term_sizes
from pdekern.runtime.methods.pmle.regression import Regression
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.lbfgsb import Minimum
from pdekern.runtime.numerics.maximin import greedy_maximin
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.numerics.progress import counted
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.settings import is_size, one_of, whole
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.outcome import Findings

# By default, a residual as large as the equation's terms costs this much log density, whatever N is.
_STRENGTH = 300.0
_NOISE_CAP = 0.01  # of the data's spread: the noise that the penalty may assume where a regression finds less
_MULTIPLES = (0.0, 0.01, 0.1, 1.0, 10.0, 100.0)  # of the default weight, that cross-validation tries
_FOLDS = 10


def fit(
    study: Study,
    options: Options,
    weight: float | str | None = None,
    penalty: str = "square",
    adapt: int = 0,
    starts: int | None = None,
    distributions: str | Sequence[str] | None = None,
    noise: Any = None,
    noise_start: float | None = None,
    standardise: bool = True,
) -> Findings:
    is_number = is_size(weight)
    if not (is_number or weight is None or (isinstance(weight, str) and weight == "cv")):
        raise DataError(f"'weight' is a number from 0 up, or 'cv' to cross-validate it, not {weight!r}.")
    loss, rounds = one_of("penalty", penalty, LOSSES), whole("adapt", adapt, 0, 20)
    regression, rng = Regression(study.first, "pmle", noise, standardise), np.random.default_rng(options.seed)
    names, initial = draw_starts(regression, rng, starts, distributions, noise_start)
    points = collocation_points(regression, options.collocation)
    if weight != 0:
        _floor_lengths(regression, len(points))
    sizes = np.ones(len(regression.equations))
    if rounds or not (is_number and loss == "square" and regression.noise_given.all()):
        options.progress("fitting the data alone")
        ends = unpenalised(regression, initial[:16])
        stage = ends[best_of(ends)].point
        sizes = term_sizes(regression, regression.field(stage), points)
        if weight != 0:
            _cap_noise(regression, stage)
    initial = initial.clip(*regression.bounds)
    weights = (
        np.full(len(sizes), weight, float) if is_number else _STRENGTH / (regression.readings * sizes**2)
    )
    violation, validation = Violation(regression, points, weights, sizes, loss), {}
    if weight == "cv":
        options.progress("cross-validating the weight")
        candidates = [replace(violation, weights=multiple * weights) for multiple in _MULTIPLES]
        errors = [_held_out_error(one, initial, options.seed) for one in counted(candidates, "weights")]
        validation = {float(one.weights[0]): error for one, error in zip(candidates, errors, strict=True)}
        violation = candidates[int(np.argmin(errors))]

    options.progress(f"minimising the penalised likelihood from {len(initial)} starts")
    ends = violation.descend(initial)
    for _ in range(rounds):
        violation = replace(violation, points=_adapted(violation, ends, -(-len(points) // 4)))
        ends = violation.descend(np.array([end.point for end in ends]))
    details = Multistart(regression, names, initial, ends, violation.points, violation.weights, validation)
    return outcome(study, regression, ends[details.best].point[None], violation.points, details)


def _cap_noise(regression: Regression, stage: Array) -> None:
    """A flat field has no violation, so left alone the penalty would call all of the data noise."""
    cap = 2 * np.log(np.maximum(1.2 * regression.noise_sd(stage), _NOISE_CAP * regression.spreads))
    upper = regression.bounds[1, regression.noise]
    upper[:] = np.where(regression.noise_given, upper, cap)


def _floor_lengths(regression: Regression, count: int) -> None:
    """Spikes at the sites that fit between the collocation points would escape the penalty."""
    spacing = count ** (-1 / regression.box.shape[1])
    # The readings may be finer than that along one coordinate, as a few sensors are in time.
    levels = np.array([len(np.unique(column)) for column in regression.data.points.T])
    floors = np.log(np.ptp(regression.box, axis=0) * np.minimum(0.5 * spacing, 1 / levels))
    lower, lengths = regression.bounds[0], regression.is_length
    lower[lengths] = np.maximum(lower[lengths], np.tile(floors, len(regression.series)))


def _held_out_error(violation: Violation, initial: Array, seed: int) -> float:
    """The RMS error at left-out sites, over the data's spread, after a new search without them."""
    regression, rng = violation.regression, np.random.default_rng(seed)
    fewest = min(len(one.values) for one in regression.series)
    if fewest < 3:
        raise DataError(
            "weight='cv' needs three sites or more of each field. Give a number, or leave it out."
        )
    folds = [rng.permutation(len(one.values)) % min(_FOLDS, fewest) for one in regression.series]
    ends = violation.descend(initial)
    start, errors = ends[best_of(ends)].point, []
    for left_out in range(min(_FOLDS, fewest)):
        rest = regression.keeping([fold != left_out for fold in folds])
        field = rest.field(replace(violation, regression=rest).descend(start[None])[0].point)
        for k, (one, fold) in enumerate(zip(regression.series, folds, strict=True)):
            guess = field.values(regression.data.terms[[k]], one.points[fold == left_out])[0]
            errors.append((guess - one.values[fold == left_out]) / regression.spreads[k])
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))


def _adapted(violation: Violation, ends: list[Minimum], count: int) -> Array:
    """The points, and `count` more, spread over the tenth of the domain where the violation is largest."""
    regression, points = violation.regression, violation.points
    fresh = spread_points(regression.box, 40 * count, skip=100 * len(points))
    relations = residuals(regression, regression.field(ends[best_of(ends)].point), fresh)
    squares = np.sum(
        [(one.value / size) ** 2 for one, size in zip(relations, violation.sizes, strict=True)], axis=0
    )
    worst = fresh[np.argsort(-squares)[: 4 * count]]
    return np.vstack([points, greedy_maximin(points, worst, count)])
