"""Counts, censored readings and noise that follows the value, as the normal readings that solvers see.

About the fitted values, each reading's log density has the slope and the curvature of a normal one with a
working value and weight. Least squares on those is a step of Fisher's scoring.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.data import Run, Series
from pdekern.runtime.problem.noise import NoiseModel
from pdekern.runtime.problem.observed import FAR_BELOW, Observed
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.scatter import Scatter
from pdekern.runtime.problem.spec import Parameter, Spec

_FLOOR = 0.03  # of the largest reading, below which the first weights stop rising


def needs_working(spec: Spec, runs: Sequence[Run]) -> bool:
    """If one series does, all are treated alike, since they may share a size. So are a population's."""
    return spec.has_population or any(
        series.sides is not None
        or spec.is_counted(series.name)
        or spec.noise_formula(series.name) is not None
        for run in runs
        for series in run.series
    )


def stand_in(spec: Spec, series: Series) -> Series:
    """Plain readings to search on: with half its limit for one below a positive limit, as is usual, and with
    a variance in proportion to the value where the noise follows that.
    """
    values, sd = series.values, series.sd
    if series.sides is not None:
        values = np.where((series.sides < 0) & (values > 0) & (values.min() > 0), values / 2, values)
    formula = spec.noise_formula(series.name)
    follows = (
        formula is not None
        and spec.relations[formula].terms
        and spec.noise[series.name].family != "lognormal"
    )
    if (follows or spec.is_counted(series.name)) and values.any():
        sd = np.sqrt(np.abs(values) + max(_FLOOR * np.abs(values).max(), 2.0 * spec.is_counted(series.name)))
    return Series(series.name, series.points, values, sd)


@dataclass(frozen=True, eq=False, kw_only=True)
class WorkingNoise(NoiseModel):
    """Its series and weights are the working ones, or stand-ins while it has no `theta`."""

    scatter: Scatter
    sizing: tuple[Parameter, ...]  # what `theta` holds, each under the name that it is reported by
    theta: Array | None = None
    offset: float = 0.0  # the true cost less the working readings', at the fitted values that gave those

    @classmethod
    def around(cls, plain: NoiseModel, problem: Problem, series: Series, run: str) -> "WorkingNoise":
        """`plain` is of the `stand_in` for these readings."""
        scatter, spec = Scatter.of(problem.spec, series, problem), problem.spec
        sizing = [spec.parameters[k] for k in spec.noise_parameters(series.name)]
        sizing = [replace(one, name=f"{one.name}[{run}]") if one.per_run else one for one in sizing]
        if scatter.formula is None and scatter.stated is None and not (sizing or scatter.counted):
            sizing = [Parameter(plain.key, 0.0, np.inf)]
        return cls(**vars(replace(plain, size=None, parameter=None)), scatter=scatter, sizing=tuple(sizing))

    @property
    def stated(self) -> bool:
        return not self.sizing

    @property
    def df(self) -> float:
        return np.inf if self.theta is not None else super().df

    @property
    def iterated(self) -> bool:
        return False

    def slopes(self, fitted: Array) -> Array:
        """Of each working reading's log density, by its fitted value."""
        return self.weights * (self.series.values - fitted) / (self.size or 1.0) ** 2

    def rows(self, kept: Array) -> "WorkingNoise":
        return replace(super().rows(kept), scatter=self.scatter.rows(kept))

    def observed(self) -> Observed:
        floor = FAR_BELOW * np.exp(self.scatter.values.min()) if self.scatter.logged else None
        if floor and self.theta is None and np.any(self.scatter.sides < 0):
            floor = np.exp(self.series.values.min())  # or a value near zero would be far from its stand-in
        return replace(super().observed(), working=True, floor=floor)

    def log_density(self, errors: Array, size: float) -> float:
        assert self.theta is not None
        return float(
            self.scatter.pull(self.series.values - errors / np.sqrt(self.weights), self.theta).value.sum()
        )

    def about(self, fitted: Array) -> "WorkingNoise":
        """With the working readings that these fitted values at its sites give."""
        assert self.theta is not None
        pull = self.scatter.pull(fitted := fitted[self.sites[1]], self.theta)
        size, gaps = float(np.sqrt(np.mean(pull.sizes**2))), pull.slope / pull.weight
        working = 0.5 * (pull.slope @ gaps + len(gaps) * np.log(2 * np.pi / pull.weight.mean()))
        offset = -pull.value.sum() - working - self.scatter.logged * self.scatter.values.sum()
        series = Series(self.series.name, self.series.points, fitted + gaps)
        return replace(self, series=series, weights=pull.weight * size**2, size=size, offset=offset)
