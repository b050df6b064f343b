"""Structure in the residuals: whether there is any, where, and what it could do to the estimates."""

import math
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from pdekern.runtime.measurements import Array
from pdekern.runtime.observed import Observed
from pdekern.runtime.outcome import Notice
from pdekern.runtime.points import ranks, renumbered
from pdekern.runtime.problem import Problem

_CELLS = 256  # residuals are pooled into at most so many
_FALSE_ALARM = 0.005  # for each series
_NEARLY = 0.1  # of the gain in likelihood over white noise
_CLEARLY_WHITE = 2.5  # standard deviations: below this no skew could raise an alarm, so none is computed


def find_misfit(problem: Problem, residuals: Array, influence: Array) -> tuple[Notice, Array] | None:
    """`influence` is each site's effect on each estimate. Returns a warning, and covariance to add."""
    found = [
        result
        for parts in zip(
            problem.observed, problem.by_series(residuals), problem.by_series(influence), strict=True
        )
        if (result := _examine(problem, *parts))
    ]
    if not found:
        return None
    message = (
        f"the model does not fully describe the data: {'; '.join(where for where, _ in found)}. "
        "The intervals are widened to allow for it. A term or a condition may be missing."
    )
    return Notice("misfit", message), np.sum([cov for _, cov in found], axis=0)


def _examine(
    problem: Problem, observed: Observed, residuals: Array, influence: Array
) -> tuple[str, Array] | None:
    # With exact data, what is left is the solver's own error.
    if len(residuals) < 12 or np.abs(residuals).max() < 1e-3 * observed.spread:
        return None
    # Ranks make one length serve readings that are spread over decades.
    ranked = np.array([_ranks(column) for column in observed.points.T]).T
    cell = _cells(ranked)
    counts = np.bincount(cell, observed.counts)

    def pooled(columns: Array) -> Array:
        return np.column_stack([np.bincount(cell, column) for column in columns.T])

    centres, places = (
        pooled(points * observed.counts[:, None]) / counts[:, None] for points in (ranked, observed.points)
    )
    variance = (observed.counts @ residuals**2 + observed.scatter) / observed.counts.sum()
    scores = np.bincount(cell, observed.counts * residuals) / np.sqrt(counts * variance)
    weights = np.outer(*[np.sqrt(counts / counts.mean())] * 2)

    grid = _length_grid(centres.shape[1])

    def candidate(lengths: Array) -> Array:
        matrix = _correlation(problem, centres, lengths)
        return np.multiply(matrix, weights, out=matrix)

    chances = [_chance(scores, candidate(lengths)) for lengths in grid]
    if min(chances) * len(chances) > 3 * _FALSE_ALARM:  # neighbouring lengths are far from independent tests
        return None

    # Describe the residuals as a smooth process plus noise, by maximum likelihood.
    ratios, fits = np.logspace(-2, 4, 25)[:, None], []
    for matrix in map(candidate, grid[np.argsort(chances)[:4]]):
        values, vectors = np.linalg.eigh(matrix)
        spectrum = ratios * values.clip(0) + 1
        scales = np.mean((vectors.T @ scores) ** 2 / spectrum, axis=1)
        costs = len(scores) * np.log(scales) + np.log(spectrum).sum(axis=1)
        best = np.argmin(costs)
        smooth = vectors @ ((1 - 1 / spectrum[best]) * (vectors.T @ scores))
        fits.append((costs[best], scales[best] * ratios[best, 0] * matrix, smooth))
    least, _, smooth = min(fits, key=lambda fit: fit[0])
    to_readings = np.sqrt(variance / counts)
    effect = pooled(influence) * to_readings[:, None]
    # No one length is the true one. Of those that explain nearly as much, the most harmful is allowed for.
    slack = _NEARLY * abs(len(scores) * np.log(np.mean(scores**2)) - least)
    harms = [effect.T @ structure @ effect for cost, structure, _ in fits if cost <= least + slack]
    worst = np.argmax(np.abs(smooth * to_readings))
    gap = (smooth * to_readings)[worst]
    place = ", ".join(
        f"{name} = {value:.4g}" for name, value in zip(problem.module.COORDINATES, places[worst], strict=True)
    )
    where = f"near {place}, {observed.name} reads {abs(gap):.2g} {'above' if gap > 0 else 'below'} the fit"
    return where, max(harms, key=lambda harm: np.log(harm.diagonal().clip(1e-300)).sum())


def _chance(scores: Array, matrix: Array) -> float:
    """That white noise lines up with a correlation this well, by a chi-square with three moments matched."""
    level, square = np.trace(matrix) / len(matrix), scores @ scores
    second = np.vdot(matrix, matrix) - len(matrix) * level**2
    if second < 1e-9:
        return 1.0
    statistic = (
        (scores @ matrix @ scores - level * square) / max(square / len(scores), 1.0) / np.sqrt(2 * second)
    )
    if statistic < _CLEARLY_WHITE:
        return math.erfc(statistic / math.sqrt(2)) / 2
    matrix = matrix - level * np.eye(len(matrix))
    freedom = second**3 / max(np.vdot(matrix @ matrix.T, matrix) ** 2, 1e-4 * second**3)
    return float(chdtrc(freedom, max(freedom + statistic * np.sqrt(2 * freedom), 0.0)))


def _correlation(problem: Problem, points: Array, lengths: Array) -> Array:
    module, side = problem.module, (problem.terms[:1], np.ones(1), points)
    return module.sum_covariance(side, side, np.tile(np.r_[1.0, lengths], len(module.FIELDS)), threads=False)


def _length_grid(coordinates: int) -> Array:
    choices = {1: (0.02, 0.05, 0.12, 0.3), 2: (0.04, 0.12, 0.4)}.get(coordinates, (0.12, 0.4))
    return np.array(list(product(choices, repeat=coordinates)))


def _ranks(column: Array) -> Array:
    distinct = np.unique(column)
    bins = min(len(distinct), 4 * _CELLS)
    return ranks(column, distinct, bins) / max(bins - 1, 1)


def _cells(points: Array) -> NDArray[np.intp]:
    """The cell of a regular grid that each point is in, on the finest grid with few enough in use."""
    if len(points) <= _CELLS:
        return np.arange(len(points))
    side = int(_CELLS ** (1 / points.shape[1]))
    cells = np.ravel_multi_index(tuple((points.T * side * (1 - 1e-9)).astype(int)), (side,) * points.shape[1])
    return renumbered(cells)
