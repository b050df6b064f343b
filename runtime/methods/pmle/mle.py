"""Maximum likelihood: a plain Gaussian process, with its hyperparameters sought from many starts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pdekern.runtime.methods.pmle.multistart import Multistart, draw_starts, unpenalised
from pdekern.runtime.methods.pmle.outcome import outcome
from pdekern.runtime.methods.pmle.penalty import collocation_points
from pdekern.runtime.methods.pmle.regression import Regression
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.outcome import Findings


def fit(
    study: Study,
    options: Options,
    starts: int | None = None,
    distributions: str | Sequence[str] | None = None,
    noise: Any = None,
    noise_start: float | None = None,
    standardise: bool = True,
) -> Findings:
    regression, rng = Regression(study.first, "mle", noise, standardise), np.random.default_rng(options.seed)
    names, initial = draw_starts(regression, rng, starts, distributions, noise_start)
    options.progress(f"maximising the likelihood from {len(initial)} starts")
    ends = unpenalised(regression, initial)
    points, weights = collocation_points(regression, options.collocation), np.zeros(len(regression.equations))
    details = Multistart(regression, names, initial, ends, points, weights)
    return outcome(study, regression, ends[details.best].point[None], points, details)
