"""Maximum likelihood: a plain Gaussian process, with its hyperparameters sought from many starts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pdekern.runtime.multistart import Multistart, draw_starts, unpenalised
from pdekern.runtime.options import Options
from pdekern.runtime.outcome import Outcome
from pdekern.runtime.penalty import collocation_points
from pdekern.runtime.problem import Problem
from pdekern.runtime.regression import Regression
from pdekern.runtime.regression_outcome import outcome


def fit(
    problem: Problem,
    options: Options,
    starts: int | None = None,
    distributions: str | Sequence[str] | None = None,
    noise: Any = None,
    noise_start: float | None = None,
    standardise: bool = True,
) -> Outcome:
    regression, rng = Regression(problem, "mle", noise, standardise), np.random.default_rng(options.seed)
    names, initial = draw_starts(regression, rng, starts, distributions, noise_start)
    options.progress(f"maximising the likelihood from {len(initial)} starts")
    ends = unpenalised(regression, initial)
    points, weights = collocation_points(regression, options.collocation), np.zeros(len(regression.equations))
    details = Multistart(regression, names, initial, ends, points, weights)
    return outcome(regression, ends[details.best].point[None], points, details)
