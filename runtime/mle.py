"""Maximum likelihood: a plain Gaussian process, with its hyperparameters sought from many starts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pdekern.runtime import residual_fit
from pdekern.runtime.multistart import Multistart, best_of, draw_starts, unpenalised
from pdekern.runtime.options import Options
from pdekern.runtime.outcome import Outcome
from pdekern.runtime.penalty import collocation_points
from pdekern.runtime.problem import Problem
from pdekern.runtime.regression import Regression
from pdekern.runtime.starts import find_start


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
    best, points = ends[best_of(ends)].point, collocation_points(regression, options.collocation)
    params = find_start(problem, regression.field(best), rng)
    result = residual_fit.outcome(regression, best[None], points, params)
    weights = np.zeros(len(regression.equations))
    return replace(
        result, details=Multistart(regression, names, initial, ends, points, result.params, weights)
    )
