"""The one noise model: a declared family, reduced to the weights on normal errors that solvers see."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem import families
from pdekern.runtime.problem.data import Series
from pdekern.runtime.problem.observed import Observed, grouped, pooled
from pdekern.runtime.problem.spec import Noise, Parameter, Spec


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """The noise on one series of one run, reading by reading."""

    declared: Noise
    key: str  # series with the same key share one size
    parameter: Parameter | None  # that size, if the model names it
    series: Series  # in logarithms, if the noise is lognormal
    sites: tuple[Array, Array]  # the distinct ones, and which of them each reading is at
    weights: Array  # the inverse variances from a column of sds, times `size` squared
    size: float | None  # if stated, or once estimated here. Otherwise it is a hyperparameter of the fit
    robustness: Array | float = 1.0  # further weights, which discount wild readings

    @classmethod
    def of(cls, spec: Spec, series: Series, run: str) -> "NoiseModel":
        declared = spec.noise.get(series.name, Noise())
        if declared.family == "lognormal":
            series = replace(series, values=np.log(series.values))
        stated, key, parameter = declared.size, f"{series.name}.noise", None
        size, weights = None if isinstance(stated, tuple) else stated, np.ones(len(series.values))
        if isinstance(stated, tuple) and stated[0] == "param":
            parameter = spec.parameters[int(stated[1])]
            key = f"{parameter.name}[{run}]" if parameter.per_run else parameter.name
        if series.sd is not None:
            size = float(np.mean(series.sd**-2.0) ** -0.5)
            weights = (size / series.sd) ** 2
        return cls(declared, key, parameter, series, grouped(series), weights, size)

    @property
    def stated(self) -> bool:
        return self.declared.size is not None and self.parameter is None

    @property
    def df(self) -> float:
        return self.declared.df if self.declared.family == "student" else np.inf

    @property
    def iterated(self) -> bool:
        """Whether its size or its weights follow the fit through `reweighted`."""
        return self.parameter is not None or self.df < np.inf

    def rows(self, kept: Array) -> Self:
        series = Series(self.series.name, self.series.points[kept], self.series.values[kept])
        return replace(self, series=series, sites=grouped(series), weights=self.weights[kept])

    def observed(self) -> Observed:
        weights = self.weights * self.robustness
        known = None if self.size is None else self.size / np.sqrt(weights.mean())
        if known is not None and self.df < np.inf:
            known *= np.sqrt(
                (self.df + 3) / (self.df + 1)
            )  # a reading's Fisher information under Student's t
        logged = self.declared.family == "lognormal"
        return replace(pooled(self.series, weights, self.sites), known=known, logged=logged)

    def errors(self, fitted: Array) -> Array:
        """Each reading's weighted residual, from the fitted value at each site."""
        return (self.series.values - fitted[self.sites[1]]) * np.sqrt(self.weights)

    def log_density(self, errors: Array, size: float) -> float:
        """Of the readings that have these `errors`, with every constant."""
        total = families.log_density(errors / size, self.df).sum() - len(errors) * np.log(size)
        total += 0.5 * np.log(self.weights).sum()
        return float(total - (self.series.values.sum() if self.declared.family == "lognormal" else 0.0))

    def reweighted(self, errors: Array, size: float) -> "NoiseModel":
        heavy = self.df < np.inf and size > 0
        robustness = (self.df + 1) / (self.df + (errors / size) ** 2) if heavy else 1.0
        return replace(self, size=size, robustness=robustness)


def best_size(group: list[tuple[NoiseModel, Array]], spent: float) -> tuple[float, float]:
    """The likeliest size of a noise that these series share, given their errors, and its sd.

    The fit has taken `spent` degrees of freedom from the errors.
    """
    from scipy.optimize import minimize_scalar  # slow to import, and plain normal noise needs none

    count, parameter = sum(len(errors) for _, errors in group), group[0][0].parameter
    typical = np.sqrt(sum(errors @ errors for _, errors in group) / count) + 1e-300

    def cost(log_size: float) -> float:
        total = sum(model.log_density(errors, np.exp(log_size)) for model, errors in group)
        return -total - min(spent, count - 1) * log_size - log_prior(parameter, np.exp(log_size))[0]

    ends = np.array([1e-4, 1e2]) * typical
    best = minimize_scalar(
        cost, bounds=np.log(ends.clip(parameter.lower, parameter.upper) if parameter else ends)
    )
    curvature = (cost(best.x - 0.01) - 2 * best.fun + cost(best.x + 0.01)) / 1e-4
    return float(np.exp(best.x)), float(np.exp(best.x) / np.sqrt(max(curvature, 1.0)))


def log_prior(parameter: Parameter | None, size: float) -> tuple[float, float]:
    """The prior of a noise's size as a density in its logarithm, and its slope. By default it is flat."""
    if not (parameter and parameter.prior):
        return 0.0, 0.0
    family, mean, sd = parameter.prior
    if family == "normal":
        return -0.5 * ((size - mean) / sd) ** 2 + np.log(size), 1 - (size - mean) * size / sd**2
    return -0.5 * ((np.log(size) - mean) / sd) ** 2, (mean - np.log(size)) / sd**2
