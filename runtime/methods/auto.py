"""The default method: choose a solver, search, refine and diagnose."""

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.inference.beginning import Beginning
from pdekern.runtime.inference.search import Search
from pdekern.runtime.inference.starts import ordinary
from pdekern.runtime.inference.tuning import ABOVE_NOISE, NEAR, UNEXPLAINED
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.signs import with_stable_signs
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.estimates import findings_of
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.solvers.select import choose


def fit(study: Study, options: Options) -> Findings:
    params = ordinary(study.first)
    study = study.with_parameters(
        with_stable_signs(study.first).with_reciprocals(study.first.bends(params)[1])
    )
    choice = choose([part.problem for part in study.parts], ordinary(study.first), options)
    with np.errstate(all="ignore"):  # a wild trial may overflow, and is then rejected
        search = Search(Beginning(study, choice.solver, choice.budget), choice.relaxations, options)
        search.run()
        if not search.peaks:
            stage = f"refining the {choice.solver.name} solver's fit" if search.closest else "finding a start"
            raise _failure(search, f"{stage} failed: {search.failure}")
        best = search.peaks[0].laplace
        left, above = search.unexplained(best), lambda: search.above_noise(best) > ABOVE_NOISE
        if left.max() > UNEXPLAINED and np.any((left > UNEXPLAINED) & above()):
            raise _failure(search, _too_little(left.max()))
        findings = findings_of(*search.weighed_modes())
        # Far from the data any parameter may have no effect, which says nothing of the model.
        if len(findings.outcomes[0].unidentified) and left.max() > NEAR and np.any((left > NEAR) & above()):
            raise _failure(search, _too_little(left.max()))
    return findings


def _too_little(left: float) -> str:
    return (
        f"the search found no fit: the best explains {max(1 - left**2, 0):.0%} of the readings' variance, although "
        "their noise is far smaller than the rest"
    )


def _failure(search: Search, cause: str) -> FitError:
    parameters, best = search.study.parameters, search.peaks[0].laplace if search.peaks else search.closest
    reached = (
        f" The best values so far are {parameters.describe(best.estimate)}."
        if best and parameters.names
        else ""
    )
    lacking = [
        name for name, start in zip(parameters.names, parameters.declared, strict=False) if np.isnan(start)
    ]
    starts = f", and give starts, as in 'param {lacking[0].split('[')[0]} = 0.5'" if lacking else ""
    return FitError(f"{cause}.{reached} Check the model's signs, units and conditions{starts}.")
