"""Estimates over the likely forms of a model with optional parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.estimates import pooled, quantities
from pdekern.runtime.results.evidence import log_evidence
from pdekern.runtime.results.outcome import Estimate, Findings, Notice
from pdekern.runtime.selection.subsets import Candidate, Subset

_MOST_FORMS, _LEAST = 60, 1e-4  # that enter the intervals, and the probability that they need
_KEPT = 0.02  # the probability from which a fitted form enters the predictions
_SURE, _RIVAL = 0.5, 0.2  # the likeliest form's probability, and any other's, past which a warning lists them


@dataclass(frozen=True)
class Form:
    """The model with one subset of its optional parameters."""

    subset: Subset
    weight: float
    anchor: Findings  # its own if it was `fitted`, or else those that it was linearised about
    normal: Candidate
    fitted: bool
    log_prior: float = 0.0


def averaged(study: Study, forms: Sequence[Form]) -> Findings:
    """The likeliest fitted form, with uncertainties that take in the others. `forms` come likeliest first."""
    best = next(form for form in forms if form.fitted)
    each = study.parameters.each
    inclusion = {
        one.name: min(sum(form.weight for form in forms if k in form.subset), 1.0)
        for k, one in enumerate(each)
        if one.optional
    }
    likely = [best, *(form for form in forms[:_MOST_FORMS] if form is not best and form.weight > _LEAST)]
    weights = np.array([max(form.weight, _LEAST) for form in likely])
    found, estimates = [_estimates(study, form) for form in likely], {}
    # A parameter within an optional term is estimated among the forms that have that term.
    others = [_estimates(study, form) for form in forms if form.fitted]
    for name in dict.fromkeys(name for own in (*found, *others) for name in own):
        if having := [k for k, own in enumerate(found) if name in own]:
            estimates[name] = _mixed(
                [found[k][name] for k in having], weights[having] / weights[having].sum()
            )
        else:
            estimates[name] = next(own[name] for own in others if name in own)
    rivals = tuple((f.weight, f.anchor) for f in forms if f.fitted and f is not best and f.weight > _KEPT)
    warnings = best.anchor.warnings
    lost = any(one.sd < np.inf == estimates[name].sd for name, one in best.anchor.estimates.items())
    if lost or best.weight < _SURE or any(form.weight > _RIVAL for form in forms if form is not best):
        listed = [
            f"{', '.join(each[k].name for k in sorted(form.subset)) or 'none'} ({form.weight:.0%})"
            for form in forms[:3]
        ]
        message = (
            f"the data do not settle which optional terms are needed. The likeliest are "
            f"{'; or '.join(listed)}. The intervals take them in. Another experiment can tell them apart."
        )
        warnings += (Notice("ambiguous", message),)
    # By Bayes's rule, the whole model's evidence follows from any one form's.
    evidence = (log_evidence(best.anchor) or 0.0) + best.log_prior - np.log(best.weight + 1e-300)
    changes = {"estimates": estimates, "warnings": warnings, "inclusion": inclusion, "rivals": rivals}
    return replace(best.anchor, log_evidence=float(evidence), whole=study.spec, **changes)  # type: ignore[arg-type]


def _estimates(study: Study, form: Form) -> dict[str, Estimate]:
    """A fit's own come first. An absent parameter is exactly zero, and any within its term is left out."""
    normal, outcome, own = form.normal, form.anchor.outcomes[0], form.anchor.estimates
    found, optional = dict(own) if form.fitted else {}, {p.name for p in study.spec.parameters if p.optional}
    for one in quantities(study, normal.params):
        if one.name in study.parameters.names and one.name not in {*own, *optional}:
            continue
        value, gradient = one.at(normal.params)
        sd = np.sqrt(max(gradient[normal.present] @ normal.cov @ gradient[normal.present], 0.0))
        bounds = (min(one.lower, 0.0), max(one.upper, 0.0)) if not value else (one.lower, one.upper)
        found.setdefault(one.name, Estimate(float(value), float(sd), outcome.freedom, *bounds))
    return {**own, **found}


def _mixed(each: list[Estimate], weights: np.ndarray) -> Estimate:
    """A point mass is given a width too small to see, since quantiles must rise."""
    if not (tiny := 1e-9 * max(abs(one.value) + np.nan_to_num(one.sd, posinf=0.0) for one in each)):
        return each[0]
    mixed = pooled([replace(one, sd=one.sd or tiny) for one in each], weights)
    table = None if mixed.quantiles is None else mixed.quantiles * (np.abs(mixed.quantiles) > 20 * tiny)
    return replace(
        mixed, quantiles=table, lower=min(one.lower for one in each), upper=max(one.upper for one in each)
    )
