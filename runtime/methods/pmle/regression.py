"""The plain Gaussian process that `mle`, `pmle` and `mcmc` share: its rows, its unknowns and its fields."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.errors import DataError, FitError
from pdekern.runtime.gp.dense import Factor, KernelField, Rows
from pdekern.runtime.methods.pmle import marginal
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.domain import finite_box
from pdekern.runtime.problem.observed import Observed, rows_of
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.settings import is_size

MAX_ROWS = 2000
NO_PARAMS = np.zeros(0)
_CONDITION_POINTS = (1, 9, 40, 100)  # by the number of coordinates that a condition leaves free
_EXACT = 1e-30  # a noise variance, over the field's, that stands for none

# From the hyperparameters and the mean's weights: a value, and its derivatives by each.
Penalty = Callable[[Array, Array], tuple[float, Array, Array]]


class Regression:
    """Its unknowns `x` are the logarithms of the hyperparameters, then of each field's noise variance.

    With `standardise`, the prior mean is the data's mean, and starts and priors are read in units of the
    data's spread and the domain's widths. Without it, the mean is zero and the units are the table's.
    """

    def __init__(self, problem: Problem, method: str, noise: Any, standardise: bool) -> None:
        if not isinstance(standardise, bool | np.bool_):
            raise DataError(f"'standardise' is True or False, not {standardise!r}.")
        self.problem, self.spec, self.module, self.method = problem, problem.spec, problem.spec.module, method
        _refuse_unsuited(problem, method)
        self.box = finite_box(problem)
        self.equations = [index for index in problem.constraints if problem.is_equation(index)]
        by_name = {one.name: one for one in problem.observed}
        self.series = [by_name[name] for name in self.spec.fields]
        self.exact = _condition_rows(problem, method, self.box)
        readings = [
            np.r_[one.values, values] for one, (_, values) in zip(self.series, self.exact, strict=True)
        ]
        self.means = np.array([values.mean() if standardise else 0.0 for values in readings])
        self.spreads = np.array([values.std() or abs(values.mean()) or 1.0 for values in readings])
        self.data = self._training()
        if len(self.data.values) > MAX_ROWS:
            raise FitError(
                f"the table has {len(self.data.values)} distinct sites, and '{method}' takes at most "
                f"{MAX_ROWS}. Average neighbouring readings, take a subset, or use method='auto'."
            )

        fields, widths = len(self.series), self.box[1] - self.box[0]
        self.kernel = slice(0, fields * (1 + len(widths)))
        self.noise = slice(self.kernel.stop, None)
        self.is_length = np.r_[np.tile(np.arange(1 + len(widths)) > 0, fields), np.zeros(fields, bool)]
        natural = np.log(np.concatenate([*(np.r_[s**2, widths] for s in self.spreads), self.spreads**2]))
        self.units = natural if standardise else np.zeros_like(natural)
        self.bounds = natural + np.log(np.where(self.is_length, [[1e-3], [1e3]], [[1e-6], [1e14]]))
        self.noise_given, limits = _noise_limits(noise, self.series, self.spreads)
        self.bounds[:, self.noise] = np.log(np.maximum(limits**2, _EXACT * self.spreads**2))

    @property
    def side(self) -> tuple[Array, Array, Array]:
        """The rows, as the module's `sum_covariance` takes them."""
        return self.data.terms, self.data.owners, self.data.points

    def noise_sd(self, x: Array) -> Array:
        variance = np.exp(x[..., self.noise])
        return np.sqrt(np.where(variance > 2 * _EXACT * self.spreads**2, variance, 0.0))

    def columns(self, x: Array) -> dict[str, Array]:
        """Rows of unknowns, as named variances, lengths and standard deviations of the noise."""
        names = [*self.module.HYPERPARAMETERS, *(f"{name}.noise" for name in self.spec.fields)]
        return dict(zip(names, np.hstack([np.exp(x[:, self.kernel]), self.noise_sd(x)]).T, strict=True))

    def objective(self, x: Array, penalty: Penalty | None = None) -> tuple[float, Array]:
        """`marginal.likelihood` plus the penalty, with the gradient."""
        value, layers, factor, alpha = self._factorised(x)
        extra, by_hyper, by_alpha = 0.0, np.zeros(len(layers)), np.zeros(len(alpha))
        if penalty and np.isfinite(value):
            extra, by_hyper, by_alpha = penalty(np.exp(x[self.kernel]), alpha)
        return value + extra, marginal.gradient_of(self.data, x, layers, factor, alpha, by_hyper, by_alpha)

    def likelihood(self, x: Array) -> float:
        return self._factorised(x)[0]

    @property
    def readings(self) -> float:
        return float(len(self.data.values) + self.data.repeats.sum())

    @property
    def constant(self) -> float:
        """What `marginal.likelihood` lacks of -log p(y) / N."""
        pooling = sum(np.log(one.counts).sum() for one in self.series) / self.readings
        return float(self.data.level + 0.5 * (np.log(2 * np.pi) + pooling))

    def field(self, x: Array) -> KernelField:
        data = self.data
        coefficients = np.zeros((len(self.problem.terms), len(data.values)))
        coefficients[: len(data.owners)] = data.owners
        rows = Rows(data.points, coefficients, data.values, np.zeros((len(data.values), 0)), 0)
        noise = data.shares * (np.exp(x[self.noise]) @ data.owners)
        factor = Factor(self.spec, rows, np.exp(x[self.kernel]), np.full(len(noise), marginal.NUGGET), noise)
        return KernelField(factor, self.means, NO_PARAMS)

    def keeping(self, sites: Sequence[NDArray[np.bool_]]) -> "Regression":
        """The same means, scales and bounds, with only these sites of each series."""
        other = copy(self)
        other.series = [rows_of(one, kept) for one, kept in zip(self.series, sites, strict=True)]
        other.data = other._training()
        return other

    def _factorised(self, x: Array) -> tuple[float, Array, Array, Array]:
        rows, hyper = len(self.data.values), np.exp(x[self.kernel])
        layers = self.spec.covariance(self.side, self.side, hyper, True, lower=True)
        factor, alpha = np.empty((rows, rows)), np.empty(rows)
        return marginal.likelihood(self.data, x, layers, factor, alpha), layers, factor, alpha

    def _training(self) -> marginal.Training:
        parts = []
        for field, (one, (points, values)) in enumerate(zip(self.series, self.exact, strict=True)):
            parts.append((field, one.points, one.values - self.means[field], 1 / one.counts))
            parts.append((field, points, values - self.means[field], np.zeros(len(values))))
        owner = np.concatenate([np.full(len(points), field) for field, points, _, _ in parts])
        owners = 1.0 * (owner == np.arange(len(self.series))[:, None])
        repeats = np.array([one.counts.sum() - len(one.counts) for one in self.series])
        return marginal.Training(
            self.problem.terms[: len(self.series)].astype(np.int64),
            owners,
            np.vstack([part[1] for part in parts]).copy(),
            np.concatenate([part[2] for part in parts]),
            np.concatenate([part[3] for part in parts]),
            repeats,
            np.array([one.scatter for one in self.series]),
            float(np.average(np.log(self.spreads), weights=owners.sum(axis=1) + repeats)),
            self.module._FAMILY,
        )


def _refuse_unsuited(problem: Problem, method: str) -> None:
    spec, names, observed = problem.spec, problem.parameters.names, [one.name for one in problem.observed]
    if names:
        # Least squares on the mean's residual is biased by the smoothing, by several times its spread.
        raise DataError(
            f"'{method}' fits a field to an equation that is fully known, and cannot estimate "
            f"{', '.join(names)}. Give each a value, as in 'const {names[0]} = 1', "
            "or use method='auto', 'pigpi' or 'two-stage'."
        )
    for name in observed:
        if name not in spec.fields:
            raise DataError(
                f"'{method}' fits readings of the fields themselves, and the column '{name}' observes a "
                f"'let'. Use method='auto', or leave it out with columns={{'{name}': None}}."
            )
    for name in spec.fields:
        if name not in observed:
            raise DataError(
                f"'{method}' needs readings of every field, and the table has no column '{name}'. "
                "Add one, or use method='pigpi'."
            )


def _condition_rows(problem: Problem, method: str, box: Array) -> list[tuple[Array, Array]]:
    """For each field, points and values of its conditions, which join the data as exact readings."""
    spec = problem.spec
    rows = [(np.empty((0, box.shape[1])), np.empty(0)) for _ in spec.fields]
    for index in problem.constraints:
        if problem.is_equation(index):
            continue
        relation = spec.relations[index]
        field, region = relation.terms[0], problem.region(index)
        at_infinity = any(np.isinf(lower) and lower == upper for _, lower, upper in relation.region)
        if at_infinity or not relation.linear or len(relation.terms) > 1 or field >= len(rows):
            raise DataError(
                f"'{method}' cannot use the condition '{relation.name}': it takes only those that give a "
                "field's value at a finite place. Remove it, or use method='auto'."
            )
        region = region.clip(*box)
        points = spread_points(region, _CONDITION_POINTS[np.count_nonzero(np.ptp(region, axis=0))])
        at_zero = problem.relation(index, points, np.zeros((len(problem.terms), len(points))), NO_PARAMS)
        with np.errstate(all="ignore"):
            values = -at_zero.value / at_zero.by_terms[field]
        if not np.isfinite(values).all():
            raise DataError(f"the condition '{relation.name}' is not finite everywhere that it holds.")
        rows[field] = np.vstack([rows[field][0], points]), np.r_[rows[field][1], values]
    return rows


def _noise_limits(noise: Any, series: Sequence[Observed], spreads: Array) -> tuple[Array, Array]:
    """Which fields the setting speaks for, and the (2, fields) least and greatest standard deviations."""
    names = [one.name for one in series]
    given = noise if isinstance(noise, Mapping) else dict.fromkeys(names, noise)
    for name in given.keys() - set(names):
        raise DataError(f"'noise' names {name!r}, and the fields are {', '.join(names)}.")
    limits = np.array([[1e-6], [3.0]]) * spreads
    for field, one in enumerate(series):
        value = given.get(one.name)
        if value is None:
            continue
        pair: Any = value if isinstance(value, tuple | list) else (value, value)
        if len(pair) != 2 or not all(map(is_size, pair)) or pair[0] > pair[1]:
            raise DataError(
                "'noise' is a standard deviation, a pair (least, greatest), or a dict of either by field. "
                f"It cannot be {value!r}."
            )
        if pair[1] == 0 and one.counts.max() > 1:
            raise DataError(
                f"noise=0 takes one reading at a site, and '{one.name}' has repeats. Leave 'noise' out."
            )
        limits[:, field] = pair
    return np.array([given.get(name) is not None for name in names]), limits
