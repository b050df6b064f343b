"""How the readings of one series scatter about their true values, for every kind of noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem import families
from pdekern.runtime.problem.data import Series
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Noise, Spec

_LEAST_SIZE = 2e-6  # of the readings' spread: the solvers can be trusted no closer
_LEAST_MEAN = 1e-3  # count, below which a zero would ask for more accuracy than it has information
_LEAST_WEIGHT = 1e-4  # of an exact reading's: that of one which is censored and far beyond its limit
_FARTHEST = 6.0  # the largest quantile residual that a chance in double precision gives well


class Pull(NamedTuple):
    """Each reading's log density, and how it changes with the fitted value and with the log of the size."""

    value: Array
    slope: Array
    weight: Array  # minus the curvature, or its expectation
    by_size: Array
    size_weight: Array
    sizes: Array
    rates: Array  # (parameters, readings): the derivatives of the log size


@dataclass(frozen=True, eq=False)
class Scatter:
    """Its methods take the `fitted` value at each reading, in logarithms under lognormal noise, and `theta`:
    the parameters of its size, or that size itself if nothing gives it. They may vary by reading.
    """

    spec: Spec
    declared: Noise
    formula: int | None  # the relation that gives its size
    values: Array  # in logarithms, if the noise is lognormal
    sides: Array
    stated: Array | None  # each size, if a number or a column gives it
    columns: Array  # the module's points, for the formula
    least: Array  # each size, at least

    @classmethod
    def of(cls, spec: Spec, series: Series, problem: Problem | None = None) -> "Scatter":
        """The `problem` gives any inputs and consts that its formula reads."""
        count = len(series.values)
        declared, formula = spec.noise.get(series.name, Noise()), spec.noise_formula(series.name)
        values = np.log(series.values) if declared.family == "lognormal" else series.values
        given = () if formula is None else spec.relations[formula].given
        columns = np.pad(series.points, ((0, 0), (0, len(spec.given))))
        if given and problem:
            columns = problem.arguments(given, series.points, np.ones(problem.size))[0]
        stated = np.full(count, declared.size) if isinstance(declared.size, int | float) else series.sd
        least = np.full(count, _LEAST_SIZE * (values.std() or abs(values.mean()) or 1.0))
        sides = np.zeros(count) if series.sides is None else series.sides
        return cls(spec, declared, formula, values, sides, stated, columns, least)

    @classmethod
    def joined(cls, each: Sequence["Scatter"]) -> "Scatter":
        """One series of several runs."""
        return each[0]._with(lambda key: np.concatenate([getattr(one, key) for one in each]))

    def rows(self, kept: Array) -> "Scatter":
        return self._with(lambda key: getattr(self, key)[kept])

    def _with(self, change: Callable[[str], Any]) -> "Scatter":
        """With another value for each of its arrays, from the name."""
        return replace(
            self, **{key: change(key) for key, old in vars(self).items() if isinstance(old, np.ndarray)}
        )

    @property
    def counted(self) -> bool:
        return self.declared.family == "poisson"

    @property
    def logged(self) -> bool:
        return self.declared.family == "lognormal"

    @property
    def df(self) -> float:
        return self.declared.df if self.declared.family == "student" else np.inf

    def sizes(self, fitted: Array, theta: Array) -> tuple[Array, Array | float, Array]:
        """With their slopes by the fitted values, and their (parameters, readings) logarithms' by theta."""
        slopes: Array | float = 0.0
        rates = np.zeros((0, len(fitted)))
        if self.counted:
            return np.sqrt(np.maximum(fitted, _LEAST_MEAN)), slopes, rates
        if self.formula is not None:
            own = list(self.spec.relations[self.formula].params)
            params = np.ones((len(self.spec.parameters), *theta.shape[1:]))
            values = np.zeros((len(self.spec.terms), len(fitted)))
            params[own], values[0] = theta, np.exp(fitted) if self.logged else fitted
            with np.errstate(all="ignore"):
                sizes, by_terms, rates = self.spec.module.residual(self.formula, self.columns, values, params)
                if len(rows := np.flatnonzero(~np.isfinite(sizes) & (values[0] <= 0))):
                    # A root or a power of a value that has just passed zero is taken just above it.
                    values[0, rows] = self.least[rows]
                    sizes, by_terms, rates = self.spec.module.residual(
                        self.formula, self.columns, values, params
                    )
                    by_terms[0, rows] = 0.0
            slopes, rates = by_terms[0] * (values[0] if self.logged else 1.0), rates[own]
        elif self.stated is not None:
            sizes = self.stated
        else:
            sizes, rates = np.broadcast_to(theta[0], len(fitted)), np.ones((1, len(fitted)))
        sign = np.sign(sizes) * (np.abs(sizes) > self.least)
        sizes = np.maximum(np.abs(sizes), self.least)
        slopes, rates = (np.nan_to_num(sign * one, posinf=0.0, neginf=0.0) for one in (slopes, rates))
        return sizes, slopes, rates / sizes

    def pull(self, fitted: Array, theta: Array) -> Pull:
        """The densities have every constant."""
        sizes, slopes, rates = self.sizes(fitted, theta)
        exact, least = self.sides == 0, _LEAST_WEIGHT / sizes**2
        if self.counted:
            value, slope, weight = families.by_mean(self.values, self.sides, fitted, _LEAST_MEAN)
            return Pull(value, slope, np.maximum(weight, least), 0 * value, 0 * value, sizes, rates)
        errors = (self.values - fitted) / sizes
        value, slope, curvature = families.by_error(errors, self.sides, self.df)
        value -= exact * (np.log(sizes) + self.logged * self.values)
        by_size = -slope * errors - exact
        size_weight = np.where(exact, 2 / (1 + 3 / self.df), curvature * errors**2)
        weight = np.where(exact, curvature + size_weight * slopes**2, curvature * (1 + errors * slopes) ** 2)
        slope = (by_size * slopes - slope) / sizes
        # No working reading is further from the fit than the reading or its limit is, by many sizes.
        weight = np.maximum(weight, ~exact * np.abs(slope) * sizes / (3 + np.abs(errors)))
        # Nor does one promise to gain much more than its misfit, as it would if its size were far too small.
        weight = np.maximum(weight, exact * (slope * sizes) ** 2 / (_FARTHEST**2 + errors**2))
        return Pull(value, slope, np.maximum(weight / sizes**2, least), by_size, size_weight, sizes, rates)

    def scores(self, fitted: Array, theta: Array, excess: Array | float = 0.0) -> Array:
        """Dunn and Smyth's quantile residuals, which are standard normal if the model holds.

        Each is drawn from the chances that its reading stands for. `excess` is as in `counts_below`.
        """
        sizes = self.sizes(fitted, theta)[0]
        errors = (self.values - fitted) / sizes
        if self.counted:
            lower, upper = (families.counts_below(self.values - k, sizes**2, excess) for k in (1, 0))
        else:
            lower = upper = np.exp(families.log_below(errors, self.df))
        lower, upper = np.where(self.sides < 0, 0.0, lower), np.where(self.sides > 0, 1.0, upper)
        drawn = special.ndtri(lower + (upper - lower) * np.random.default_rng(0).random(len(errors)))
        plain = (self.sides == 0) & (self.df == np.inf) & (not self.counted)
        return np.where(plain, errors, drawn.clip(-_FARTHEST, _FARTHEST))

    def band(self, fitted: Array, theta: Array, level: float) -> Array:
        """The (2, readings) ends between which this share of readings should fall."""
        sizes, shares = self.sizes(fitted, theta)[0], np.array([[1 - level], [1 + level]]) / 2
        if self.counted:
            return np.ceil(np.nan_to_num(special.pdtrik(shares, sizes**2)))
        return fitted + sizes * (
            special.ndtri(shares) if self.df == np.inf else special.stdtrit(self.df, shares)
        )
