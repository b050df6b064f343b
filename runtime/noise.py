"""Declared noise, reduced to what solvers know: weights on normal errors of a known or an estimated size."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pdekern.runtime.measurements import Array, Series
from pdekern.runtime.observed import Observed, grouped, pooled

_DEFAULT: dict[str, Any] = {"family": "normal", "size": None, "df": 4.0}


class Noisy:
    """One series of one run. `scale` is the size of its noise, once that is stated or has been estimated."""

    def __init__(self, series: Series, declared: dict[str, Any] | None) -> None:
        declared = declared or _DEFAULT
        self.name, self.family, self.df = series.name, declared["family"], declared["df"]
        self.series = replace(series, values=np.log(series.values)) if self.family == "lognormal" else series
        size = declared["size"]
        self.parameter: int | None = size[1] if isinstance(size, tuple) and size[0] == "param" else None
        self.stated = size is not None and self.parameter is None
        self.scale: float | None = size if isinstance(size, float | int) else None
        self.weights, self._trust = np.ones(len(series.values)), np.ones(len(series.values))
        if series.sd is not None:
            self.scale = float(np.mean(series.sd**-2.0) ** -0.5)
            self.weights = (self.scale / series.sd) ** 2

    @cached_property
    def _site(self) -> np.ndarray:
        return grouped(self.series)[1]

    def observed(self) -> Observed:
        known = None if self.scale is None else self.scale / np.sqrt(np.mean(self.weights * self._trust))
        if known is not None and self.family == "student":
            known *= np.sqrt(
                (self.df + 3) / (self.df + 1)
            )  # a reading's Fisher information under Student's t
        return replace(
            pooled(self.series, self.weights * self._trust), known=known, logged=self.family == "lognormal"
        )

    def errors(self, observed: Observed, residuals: Array) -> Array:
        """Each reading's weighted residual, from those of the pooled sites."""
        site = self._site
        return (self.series.values - observed.values[site] + residuals[site]) * np.sqrt(self.weights)

    def log_density(self, errors: Array, scale: float) -> float:
        """Up to a constant."""
        squares = (errors / scale) ** 2
        costs = (self.df + 1) * np.log1p(squares / self.df) if self.family == "student" else squares
        return float(-0.5 * costs.sum() - len(errors) * np.log(scale))

    def reweigh(self, errors: Array) -> float:
        """Trust wild readings less. Returns the largest change in any reading's weight."""
        if self.family != "student" or not self.scale:
            return 0.0
        before, self._trust = self._trust, (self.df + 1) / (self.df + (errors / self.scale) ** 2)
        return float(np.abs(self._trust - before).max())


def best_scale(
    group: list[tuple[Noisy, Array]], spent: float, facts: dict[str, Any] | None
) -> tuple[float, float]:
    """The likeliest size of a noise that these series share, and its standard deviation.

    The fit has taken `spent` degrees of freedom from the errors. `facts` are those of its `param`, if any.
    """
    count = sum(len(errors) for _, errors in group)
    typical = np.sqrt(sum(errors @ errors for _, errors in group) / count) + 1e-300

    def log_density(logs: Array) -> Array:
        scales = np.exp(logs)
        total = sum(np.array([noisy.log_density(errors, s) for s in scales]) for noisy, errors in group)
        return total + min(spent, count - 1) * logs + (log_prior(facts, scales)[0] if facts else 0.0)

    ends = np.array([1e-4, 1e2]) * typical
    limits = np.log(ends.clip(facts["lower"], facts["upper"]) if facts else ends)
    logs = np.linspace(limits[0], limits[1], 13)
    for _ in range(5):
        best = logs[np.argmax(log_density(logs))]
        logs = np.linspace(
            max(best - logs[1] + logs[0], limits[0]), min(best + logs[1] - logs[0], limits[1]), 13
        )
    curvature = np.diff(log_density(best + np.array([-0.01, 0, 0.01])), 2)[0] / 1e-4
    return float(np.exp(best)), float(np.exp(best) / np.sqrt(max(-curvature, 1.0)))


def log_prior(facts: dict[str, Any], scales: Array) -> tuple[Array, Array]:
    """A noise parameter's prior as a density in its logarithm, and its slope there.

    Without one it is flat.
    """
    if not facts["prior"]:
        return 0.0 * scales, 0.0 * scales
    family, mean, sd = facts["prior"]
    if family == "normal":
        return -0.5 * ((scales - mean) / sd) ** 2 + np.log(scales), 1 - (scales - mean) * scales / sd**2
    return -0.5 * ((np.log(scales) - mean) / sd) ** 2, (mean - np.log(scales)) / sd**2
