"""Where the searches over a regression's hyperparameters start, and the record of where each ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.methods.pmle.penalty import Violation, residuals
from pdekern.runtime.methods.pmle.regression import Regression
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.lbfgsb import Minimum
from pdekern.runtime.problem.settings import is_size, one_of, whole
from pdekern.runtime.results.prediction import Prediction

# Of each variance, and of each 1 / length^2.
DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, tuple[int, int]], Array]] = {
    "uniform": lambda rng, shape: 1 - rng.random(shape),
    "log-uniform": lambda rng, shape: np.exp(rng.uniform(-5, 5, shape)),
    "inverse-chi2": lambda rng, shape: 1 / rng.chisquare(2, shape),
    "gamma": lambda rng, shape: rng.gamma(7.5, 1.0, shape),
}


def draw_starts(
    regression: Regression,
    rng: np.random.Generator,
    count: int | None = None,
    distributions: str | Sequence[str] | None = None,
    noise_start: float | None = None,
) -> tuple[list[str], Array]:
    """The distribution of each start, taken in turn, and its unknowns."""
    if count is None:  # the cost of one grows with the rows, while the likelihood's peaks grow fewer
        count = int(np.clip(3e5 / len(regression.data.values) ** 2, 4, 100))
    count = whole("starts", count, 1, 100_000)
    chosen = list(DISTRIBUTIONS) if distributions is None else distributions
    listed = chosen if isinstance(chosen, list | tuple) and chosen else [chosen]
    names = [one_of("distributions", name, DISTRIBUTIONS) for name in listed]
    starts = np.empty((count, len(regression.units)))
    for turn, name in enumerate(names):
        share = starts[turn :: len(names)]
        share[:] = np.log(DISTRIBUTIONS[name](rng, share.shape))
    starts = regression.units + np.where(regression.is_length, -0.5, 1.0) * starts
    if noise_start is None:
        fractions = 10 ** rng.uniform(-3, -0.5, (count, len(regression.spreads)))
        starts[:, regression.noise] = 2 * np.log(fractions * regression.spreads)
    elif is_size(noise_start) and noise_start > 0:
        starts[:, regression.noise] = 2 * np.log(noise_start)
    else:
        raise DataError(f"'noise_start' is a standard deviation above 0, and cannot be {noise_start!r}.")
    return [names[k % len(names)] for k in range(count)], starts.clip(*regression.bounds)


def unpenalised(regression: Regression, starts: Array) -> list[Minimum]:
    nothing = np.zeros(len(regression.equations))
    return Violation(regression, regression.box, nothing, nothing).descend(starts)


def best_of(ends: Sequence[Minimum]) -> int:
    # The first of those that tie, so that on a plateau rounding, and through it the units, cannot choose.
    values = np.array([end.value for end in ends])
    best = int(np.argmax(values <= values.min() + 1e-6))
    if not np.isfinite(ends[best].value):
        raise FitError(
            "the objective was not finite at any start. Check the equation for a division by zero, or a root "
            "or logarithm of a negative value, or raise 'starts'."
        )
    return best


@dataclass(frozen=True)
class Multistart:
    """`fit.details` of `mle` and `pmle`: every start, and the penalty that they were judged by."""

    regression: Regression = field(repr=False)
    distributions: list[str] = field(repr=False)
    starts: Array = field(repr=False)
    ends: list[Minimum] = field(repr=False)
    collocation: Array = field(repr=False)
    weights: Array  # of each equation's mean squared residual, in its own units
    validation: dict[float, float] = field(default_factory=dict)  # held-out error of each first weight tried

    @property
    def best(self) -> int:
        """The start that the fit uses: the one with the least objective."""
        return best_of(self.ends)

    def table(self) -> dict[str, Any]:
        """Columns with a row for each start, ready for `pandas.DataFrame`."""
        regression = self.regression
        ends = np.array([end.point for end in self.ends])
        columns = {
            "distribution": np.array(self.distributions),
            "objective": np.array([end.value for end in self.ends]) + regression.constant,
            "likelihood": np.array([regression.likelihood(x) for x in ends]) + regression.constant,
            "violation": np.array([mean_violation(regression, x, self.collocation) for x in ends]),
            "evaluations": np.array([end.evaluations for end in self.ends]),
        }
        initial = {f"start.{name}": column for name, column in regression.columns(self.starts).items()}
        return columns | regression.columns(ends) | initial

    def predict(self, start: int, points: Array, of: str | None = None) -> Prediction:
        """A field at (n, coordinates) points, with the hyperparameters that one start reached."""
        spec = self.regression.spec
        name = spec.fields[0] if of is None else one_of("of", of, spec.fields)
        term = self.regression.data.terms[[spec.fields.index(name)]]
        points = np.asarray(points, float)
        if points.ndim != 2 or points.shape[1] != len(spec.names):
            raise DataError(f"points need a column for each of {', '.join(spec.names)}.")
        fitted = self.regression.field(self.ends[whole("start", start, 0, len(self.ends) - 1)].point)
        variance = fitted.variance(term, np.ones((1, len(points))), points)[0]
        return Prediction(fitted.values(term, points)[0], np.sqrt(variance))


def mean_violation(regression: Regression, x: Array, points: Array) -> float:
    """PV / N_col."""
    return float(sum(np.mean(one.value**2) for one in residuals(regression, regression.field(x), points)))
