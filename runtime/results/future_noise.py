"""The noise of readings that have not been taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.correlation import Correlation, Tracks
from pdekern.runtime.problem.data import Run, Series
from pdekern.runtime.problem.noise import NoiseModel
from pdekern.runtime.problem.observed import distinct_sites
from pdekern.runtime.problem.scatter import Scatter
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.results.outcome import Findings

_FAINTEST = 1e-3  # of the largest value: below it, the solver's error would pass for a relative change


def weights_of(
    spec: Spec,
    label: str,
    series: Series,
    given: float | None,
    named: Mapping[str, float],
    found: float | None,
) -> Array:
    """The root of each reading's Fisher information about its expected value, which the series holds.

    The size of the noise is the one `given`, or else the model's, which may be `named`, or else that `found`.
    """
    values = series.values
    if not given and (spec.is_counted(series.name) or spec.noise_formula(series.name) is not None):
        return _following(spec, label, series, named)
    model = NoiseModel.of(spec, Series(series.name, series.points, np.abs(values) + 1e-300, series.sd), label)
    size = given or model.size or named.get(model.key) or named.get(model.key.partition("[")[0]) or found
    if not size:
        name = series.name
        raise DataError(
            f'give the sd of a reading of {name}, as in noise={{"{name}": 0.01}} (--noise {name}=0.01).'
        )
    weights = (np.ones(len(values)) if given else np.sqrt(model.weights)) / size
    if model.declared.family == "lognormal":
        seen = values > _FAINTEST * values.max()
        return np.divide(weights, values, out=np.zeros(len(values)), where=seen)
    return weights * np.sqrt(1 - 2 / (model.df + 3))


def _following(spec: Spec, label: str, series: Series, named: Mapping[str, float]) -> Array:
    """As `weights_of`, for counts or for a size that is a formula."""
    formula, name = spec.noise_formula(series.name), series.name
    own = [spec.parameters[k].name for k in spec.noise_parameters(name)]
    theta = np.array([named.get(f"{one}[{label}]", named.get(one, np.nan)) for one in own])
    if np.isnan(theta).any() or (formula is not None and spec.relations[formula].given):
        raise DataError(
            f"a plan needs a value for each parameter of the noise of {name}, and a formula with no input or "
            f'const per run. Otherwise give one sd for all readings, as in noise={{"{name}": 0.01}}.'
        )
    scatter = Scatter.of(spec, replace(series, values=series.values.clip(1e-300)))
    weights = np.sqrt(scatter.pull(scatter.values, theta).weight)
    seen = series.values > _FAINTEST * series.values.max()
    return np.divide(weights, series.values, out=0 * weights, where=seen) if scatter.logged else weights


@dataclass(frozen=True, eq=False)
class Serial:
    """Noise that is correlated along each sensor's series, as a fit found. Arrays have an entry for each
    reading, and the variance of each is 1.
    """

    sensors: Array  # numbers
    times: Array  # in correlation lengths
    shares: Array  # of the variance that is correlated
    variances: Array  # its true one, over that of the fit's noise
    heeded: bool  # whether the fit has the correlation in its likelihood, or only widens its intervals

    @classmethod
    def of(cls, findings: Findings, runs: Sequence[Run]) -> "Serial | None":
        peak, each, first = findings.outcomes[0].peak, [], 0
        if peak is None:
            return None
        fits = {fit.observed.name: fit for fit in peak.series if fit.tracks}
        for series in (series for run in runs for series in run.series):
            fit, count = fits.get(series.name), len(series.points)
            noise = fit and peak.examination.likeliest.get(fit.key)
            own: list[Any] = [np.arange(count), np.zeros(count), 0.0, 1.0]
            if fit and fit.tracks and noise and noise.share:
                places = np.where(np.arange(series.points.shape[1]) == fit.tracks.axis, 0.0, series.points)
                times = series.points[:, fit.tracks.axis] / noise.length
                own = [distinct_sites(np.nan_to_num(places))[1], times, noise.share, noise.variance]
            each.append(np.array(np.broadcast_arrays(own[0] + first, *own[1:])))
            first += count
        sensors, times, shares, variances = np.hstack(each)
        heeded = any(fit.observed.correlation for fit in peak.series)
        return cls(sensors.astype(np.intp), times, shares, variances, heeded) if shares.any() else None

    def between(self, first: Array, second: Array) -> Array:
        """The correlation of two sets of readings."""
        fading = np.exp(-np.abs(self.times[first, None] - self.times[second])) * self.shares[second]
        return np.where(
            first[:, None] == second, 1.0, fading * (self.sensors[first, None] == self.sensors[second])
        )

    def splits(self, groups: Array) -> bool:
        """Whether any sensor's correlated readings lie in several groups."""
        own = self.shares > 0
        pairs = np.unique(self.sensors[own] * len(groups) + groups[own])
        return len(pairs) > len(np.unique(self.sensors[own]))

    def whiten(self, readings: Array, rows: Array) -> Array:
        return self._apply(readings, rows, "whiten")

    def times_rows(self, readings: Array, rows: Array) -> Array:
        """Their correlation matrix, times these rows."""
        return self._apply(readings, rows, "times")

    def _apply(self, readings: Array, rows: Array, method: str) -> Array:
        out, shares = rows.copy(), self.shares[readings]
        for share in np.unique(shares[shares > 0]):
            own = readings[shares == share]
            order = np.lexsort([self.times[own], self.sensors[own]])
            gaps = np.diff(self.times[own][order], prepend=0.0)
            gaps[np.diff(self.sensors[own][order], prepend=-1) != 0] = np.inf
            out[shares == share] = getattr(Correlation(Tracks(0, order, gaps), share, 1.0), method)(
                rows[shares == share]
            )
        return out
