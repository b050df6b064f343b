"""The conditioned method: condition the prior on the model, then judge everything else by the evidence."""

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime import kernel_solver
from pdekern.runtime.diagnosis import conclude
from pdekern.runtime.options import Options
from pdekern.runtime.outcome import Outcome
from pdekern.runtime.problem import Problem


def fit(problem: Problem, options: Options) -> Outcome:
    observed = {one.name for one in problem.observed}
    for name in problem.module.FIELDS:
        if name not in observed:
            raise DataError(
                f"the table has no column for the field '{name}', and unobserved fields are not supported yet."
            )
    rng = np.random.default_rng(options.seed)
    return conclude(problem, kernel_solver.solve(problem, rng, options.progress, options.collocation))
