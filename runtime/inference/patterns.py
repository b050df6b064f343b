"""Tests for structure in a series' residuals: smooth, in a short part, periodic, or in their size."""

import math
from functools import cached_property
from itertools import product

import numpy as np
from scipy.special import chdtrc

from pdekern.runtime.inference.correlation import SeriesFit
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import ranks, renumbered
from pdekern.runtime.problem.spec import Spec

_CELLS, _POOLED = 256, 170  # more residuals than the first are pooled into about the second
_NEARLY = 0.1  # of the gain in likelihood over white noise
_CLEARLY_WHITE = 2.5  # standard deviations: below this no skew could raise an alarm, so none is computed
_BLOCK = 12  # neighbours that give a local variance


class Cells:
    """The sites, pooled on a grid. Ranks make one length serve readings that are spread over decades."""

    def __init__(self, spec: Spec, fit: SeriesFit) -> None:
        self.spec, self.fit, self.weights = spec, fit, np.sqrt(fit.observed.counts)
        ranked = np.array([_ranks(column) for column in fit.observed.points.T]).T
        self.cell, side = np.arange(len(ranked)), int(_POOLED ** (1 / ranked.shape[1]))
        if len(ranked) > _CELLS:
            grid = tuple((ranked.T * side * (1 - 1e-9)).astype(int))
            self.cell = renumbered(np.ravel_multi_index(grid, (side,) * len(grid)))
        self.counts = np.bincount(self.cell, fit.observed.counts)
        self.centres = self._pooled(ranked * self.weights[:, None]) / np.sqrt(self.counts)[:, None]
        choices = {1: (0.02, 0.05, 0.12, 0.3), 2: (0.04, 0.12, 0.4)}.get(ranked.shape[1], (0.12, 0.4))
        self.lengths = list(product(choices, repeat=ranked.shape[1]))

    def chances(self, residuals: Array) -> Array:
        """For each length, that white noise lines up this well with a smooth process."""
        scores = self._pooled(residuals[:, None])[:, 0] / np.sqrt(np.mean(residuals**2))
        return np.array([_chance(scores, self._correlation(lengths)) for lengths in self.lengths])

    def smooth_part(self) -> tuple[int, float, Array]:
        """As a smooth process plus noise: where it is largest, its value, and its effect's covariance."""
        fit, ratios, fits = self.fit, np.logspace(-2, 4, 25)[:, None], []
        scores = self._pooled(fit.residuals[:, None])[:, 0]
        for matrix in (
            self._correlation(self.lengths[k]) for k in np.argsort(self.chances(fit.residuals))[:4]
        ):
            values, vectors = np.linalg.eigh(matrix)
            spectrum = ratios * values.clip(0) + 1
            scales = np.mean((vectors.T @ scores) ** 2 / spectrum, axis=1)
            costs = len(scores) * np.log(scales) + np.log(spectrum).sum(axis=1)
            best = np.argmin(costs)
            smooth = vectors @ ((1 - 1 / spectrum[best]) * (vectors.T @ scores))
            fits.append((costs[best], scales[best] * ratios[best, 0] * matrix, smooth))
        (least, _, smooth), effect = min(fits, key=lambda one: one[0]), self._pooled(fit.influence)
        # No one length is the true one. Of those that explain nearly as much, the most harmful counts.
        margin = _NEARLY * abs(len(scores) * np.log(np.mean(scores**2)) - least)
        harms = [effect.T @ structure @ effect for cost, structure, _ in fits if cost <= least + margin]
        gaps = smooth * fit.sd / np.sqrt(self.counts)
        worst = np.argmax(np.abs(gaps))
        members = np.flatnonzero(self.cell == worst)
        return (
            members[len(members) // 2],
            gaps[worst],
            max(harms, key=lambda h: np.log(h.diagonal().clip(1e-300)).sum()),
        )

    def _pooled(self, columns: Array) -> Array:
        """(sites, columns) in units of the sites' noise, as (cells, columns) in units of the cells'."""
        sums = np.array([np.bincount(self.cell, self.weights * column) for column in columns.T])
        return sums.reshape(-1, len(self.counts)).T / np.sqrt(self.counts)[:, None]

    @cached_property
    def _side(self) -> tuple[Array, Array, Array]:
        return self.spec.terms[:1], np.sqrt(self.counts / self.counts.mean())[None], self.centres

    def _correlation(self, lengths: tuple[float, ...]) -> Array:
        return self.spec.covariance(self._side, self._side, np.tile([1.0, *lengths], len(self.spec.fields)))


def _chance(scores: Array, matrix: Array) -> float:
    """By a chi-square with three moments matched."""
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


def _ranks(column: Array) -> Array:
    distinct = np.unique(column)
    bins = min(len(distinct), 4 * _CELLS)
    return ranks(column, distinct, bins) / max(bins - 1, 1)


def _order(fit: SeriesFit) -> Array:
    """Along each sensor's series or, for scattered sites, by the fitted value."""
    fitted = fit.observed.values - fit.sd * fit.residuals / np.sqrt(fit.observed.counts)
    return fit.tracks.order if fit.tracks else np.argsort(fitted)


def _windows(values: Array, size: int) -> Array:
    """The sums of so many neighbours."""
    sums = np.append(0.0, np.cumsum(values))
    return sums[size:] - sums[:-size]


def unevenness(fit: SeriesFit, alarm: float) -> Array | None:
    """Each site's noise over the common one, if Bartlett's test shows that it varies.

    It is judged on differences of neighbours, which correlated noise cannot make look uneven.
    """
    order, count = _order(fit), len(fit.residuals)
    if count < 2 * _BLOCK:
        return None
    residuals = fit.residuals[order]
    squares, sizes = np.diff(residuals) ** 2, {_BLOCK, max(count // 4, _BLOCK)}
    if fit.tracks:
        squares = squares[np.isfinite(fit.tracks.gaps[1:])]
    for size in (size for size in sizes if 2 * size <= len(squares)):
        variances = _windows(squares, size)[::size] + 1e-300
        statistic = -size / 1.6 * np.log(variances / variances.mean()).sum()  # differences overlap
        if chdtrc(len(variances) - 1, statistic) < alarm / 3:
            local = _windows(np.pad(residuals**2, _BLOCK // 2, "reflect"), _BLOCK + 1) / (_BLOCK + 1)
            return np.sqrt(local / np.mean(residuals**2) + 1e-6)[order.argsort()]
    return None


def local_pattern(fit: SeriesFit, innovations: Array, alarm: float) -> Array | None:
    """The sites of a short part of the record that strays from the fit, if there is one."""
    if not fit.tracks:
        return None
    order = fit.tracks.order
    z = innovations[order] / np.sqrt(np.mean(innovations**2))
    if fit.unevenness is not None:
        raw = fit.residuals[order] / (1.48 * np.median(np.abs(fit.residuals)) + 1e-300)
        loud = fit.unevenness[order] > 2.5 * np.median(fit.unevenness)
        aligned = (z[1:] * z[:-1])[loud[1:]].sum() > 3 * np.sqrt(loud.sum())
        if aligned or (0 < loud.mean() < 0.15 and np.any(raw[1:] * raw[:-1] > 30)):
            return order[loud]
    limit = np.sqrt(2 * np.log(len(z) / alarm))
    for size in (2**power for power in range(1, int(np.log2(len(z) / 8)))):
        sums = np.abs(_windows(z, size))
        if sums.max() > limit * np.sqrt(size):
            return order[sums.argmax() + np.arange(size)]
    return None


def periodic(fit: SeriesFit, innovations: Array, alarm: float) -> bool:
    """Whether one frequency stands far above its neighbours."""
    if not fit.tracks or len(innovations) < 128:
        return False
    power = np.abs(np.fft.rfft(innovations[fit.tracks.order]))[1:] ** 2
    bands = power[: len(power) // 32 * 32].reshape(-1, 32)
    # A fitted function leaves some bands nearly empty, which does not make their edges a pattern.
    levels = np.maximum(np.median(bands, axis=1) / np.log(2), 0.5 * power.mean())
    # Twice the bound for a known level, since a median of 32 is itself uncertain.
    return bool(np.any(bands.max(axis=1) > 2 * np.log(len(power) / alarm) * levels))
