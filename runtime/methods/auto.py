"""The default method: choose a solver, search, refine and diagnose."""

from dataclasses import replace
from functools import partial

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.gp.prior import MOST_NODES
from pdekern.runtime.inference.beginning import Beginning, guesses_of
from pdekern.runtime.inference.climbing import Climber, Start
from pdekern.runtime.inference.modes import weighed
from pdekern.runtime.inference.patches import PatchBeginning
from pdekern.runtime.inference.quality import above_noise, unexplained
from pdekern.runtime.inference.search import Search
from pdekern.runtime.inference.starts import natural, ordinary
from pdekern.runtime.inference.tuning import ABOVE_NOISE, NEAR, UNEXPLAINED
from pdekern.runtime.methods import exact
from pdekern.runtime.problem.angles import with_angles
from pdekern.runtime.problem.laws import require_within_laws
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.signs import with_stable_signs
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.estimates import findings_of
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.results.suggestions import AMONG, missing_terms, with_missing_terms
from pdekern.runtime.solvers.select import Choice, choose


def fit(study: Study, options: Options) -> Findings:
    with np.errstate(all="ignore"):
        if study.spec.has_population:
            from pdekern.runtime.methods import population

            return population.fit(study, options)
        forgone = options.comparable and study.spec.equations and study.spec.kernel != "exact"
        if not forgone and (findings := exact.attempt(study, options)):
            return findings
    return with_missing_terms(searched(study, options))


def searched(study: Study, options: Options, start: Start | None = None) -> Findings:
    """On a solver. It searches for the peaks, unless it is given the one `start` to try."""
    reciprocal = study.first.bends(ordinary(study.first))[1]
    study = study.with_parameters(with_stable_signs(study.first).with_reciprocals(reciprocal))
    study = with_angles(study, ordinary(study.first))
    choice = choose([part.problem for part in study.parts], ordinary(study.first), options)
    try:
        return _with(choice, study, options, start)
    except FitError as failure:
        if start or not (other := choice.fallback()):
            raise FitError(f"{failure}{choice.advice}") from None
    return _with(other, study, options, start)


def _with(choice: Choice, study: Study, options: Options, start: Start | None) -> Findings:
    with np.errstate(all="ignore"):  # a wild trial may overflow, and is then rejected
        given = study, choice.solver, choice.budget
        beginning = PatchBeginning(*given, choice.pilot) if choice.pilot else Beginning(*given)
        search = Search(beginning, choice.relaxations, options)
        if start:
            search.climber.unique = search.shown and is_linear(study.first)
            search.climber.climb(_suited(start, beginning))
            search.climber.finish()
        else:
            search.run()
        if not (climber := search.climber).peaks:
            stage = (
                f"refining the {choice.solver.name} solver's fit" if climber.closest else "finding a start"
            )
            raise _failure(climber, f"{stage} failed: {climber.failure}")
        _require_explained(climber, UNEXPLAINED)
        findings = findings_of(*weighed(climber, np.abs(search.natural) if search.few else np.inf))
        # Far from the data any parameter may have no effect, which says nothing of the model.
        if len(findings.outcomes[0].unidentified):
            _require_explained(climber, NEAR)
        best = findings.outcomes[0]
        for part, own, field in zip(best.study.parts, best.study.columns, best.fields, strict=True):
            require_within_laws(part.problem, partial(field.values, study.spec.terms), best.params[own])
    return findings


def _suited(start: Start, beginning: Beginning) -> Start:
    """Within the bounds, and with a guess for each part. One guess may serve every window."""
    study, guesses = beginning.study, list(start.guesses)
    params = np.where(
        study.parameters.inside(start.params), start.params, study.spread_out(natural(study.first))
    )
    if len(guesses) == 1 and len({part.label for part in study.parts}) == 1:
        guesses *= len(study.parts)
    if len(guesses) != len(study.parts):
        guesses = beginning.survey.guesses(study, beginning.survey.lengths)
    return replace(start, params=params, guesses=guesses)


def is_linear(problem: Problem) -> bool:
    """In its parameters, so that one field has only one set of them."""
    points, params = problem.sites[:8], ordinary(problem)
    at = points, problem.typical_values(len(points))
    for k in problem.constraints:
        first, second = (problem.relation(k, *at, own).by_params for own in (params, 0.7 * params))
        # One with no effect here may stand behind a threshold.
        idle = np.count_nonzero(first.any(axis=1)) < len(problem.spec.relations[k].params)
        if idle or not np.allclose(first, second, 1e-9, 0):
            return False
    return True


def _require_explained(climber: Climber, limit: float) -> None:
    """Refuses a fit that leaves more than this share of the spread of readings that plainly hold a signal."""
    best = climber.peaks[0].laplace
    left = unexplained(best)
    if left.max() > limit and np.any((left > limit) & (above_noise(best, climber.survey) > ABOVE_NOISE)):
        cause = (
            f"the search found no fit: the best explains {max(1 - left.max() ** 2, 0):.0%} of the readings' "
            "variance, although their noise is far smaller than the rest"
        )
        advice = missing_terms(best, [guess.mean for guess in guesses_of(best)])
        cause += f". A term may be missing, which 'discover' can look for.{advice}".removesuffix(".")
        if any(prior.size > 0.75 * MOST_NODES for prior in best.iterate.priors):
            cause += f". An unknown function may need more than its {MOST_NODES} nodes: fit a shorter record"
        raise _failure(climber, cause)


def _failure(climber: Climber, cause: str) -> FitError:
    parameters = climber.begin.study.parameters
    best = climber.peaks[0].laplace if climber.peaks else climber.closest
    reached = best and parameters.describe(best.estimate)
    reached = f" The best values so far are {reached}." if reached else ""
    lacking = [
        name for name, start in zip(parameters.names, parameters.declared, strict=False) if np.isnan(start)
    ]
    starts = f", and give starts, as in 'param {lacking[0].split('[')[0]} = 0.5'" if lacking else ""
    spec = climber.begin.study.spec
    hole = f" {AMONG}" * (spec.exact_family in ("harmonic", "waves") and len(spec.names) > 1)
    ridge = " If two parameters trade off without end, make one a 'const'." * ("did not converge" in cause)
    check = f"Check the model's terms, signs, units and conditions{starts}."
    return FitError(f"{cause}.{reached} {check}{ridge}{hole}")
