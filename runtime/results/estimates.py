"""From the peaks of a posterior to named estimates and warnings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.gp.fields import Field, Sites
from pdekern.runtime.inference.correlation import series_fits
from pdekern.runtime.inference.identifiability import Axes
from pdekern.runtime.inference.intervals import HUGE, Quantity, mixed, quantiles
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.inference.residuals import examine
from pdekern.runtime.inference.uncertainty import Uncertainty, is_fixed
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic
from pdekern.runtime.problem.study import Part, Study
from pdekern.runtime.results.outcome import Estimate, Findings, Notice, Outcome

_UNFIXED = 0.3  # sd over scale, from which a method that follows no profile calls a direction unidentifiable
_NOTABLE = 0.02  # the weight from which another mode is named


def quantities(study: Study, params: Array) -> list[Quantity]:
    """The parameters, then each `let` of parameters alone: by run, if runs differ at these `params`."""
    spec, count, runs = study.spec, len(study.parameters), {part.label: part for part in study.parts}
    owners = {k: label for label, part in runs.items() for k in part.columns}

    def itself(k: int, at: Array) -> tuple[float, Array]:
        return at[k], np.eye(1, count, k)[0]

    found = [
        Quantity(p.name, partial(itself, k), p.lower, p.upper, owners[k] if p.per_run else None, p.reciprocal)
        for k, p in enumerate(study.parameters.each[: len(study.parameters.names)])
    ]

    def let(part: Part, index: int, at: Array) -> tuple[float, Array]:
        nowhere = np.zeros((1, len(spec.names))), np.zeros((len(spec.terms), 1))
        relation = part.problem.relation(index, *nowhere, at[part.columns])
        return relation.value[0], np.bincount(part.columns, relation.by_params[:, 0], count)

    for name, index in spec.lets.items():
        if not (spec.relations[index].terms or spec.axes_of(index) or spec.relations[index].integral):
            each = [Quantity(f"{name}[{k}]", partial(let, part, index), run=k) for k, part in runs.items()]
            others = (np.append(*one.at(params)) for one in each)
            if (first := next(others))[1:].any():
                same = all(np.array_equal(first, other) for other in others)
                found += [replace(each[0], name=name, run=None)] if same else each
    return found


def estimates_of(
    outcome: Outcome, noise: Mapping[str, Sequence[Any]], tables: Mapping[str, Array] | None = None
) -> dict[str, Estimate]:
    """By the delta method, but for any `tables` of quantiles.

    `noise` has each noise parameter, its sd, and perhaps the rest of an `Estimate` past its freedom.
    """
    count, found = len(outcome.study.parameters), []
    for one in quantities(outcome.study, outcome.params):
        value, gradient = one.at(outcome.params)
        fixed = is_fixed(outcome.unidentified[:, :count], gradient)
        own = np.flatnonzero(gradient)
        sd = (
            np.sqrt(max(gradient[own] @ outcome.cov[np.ix_(own, own)] @ gradient[own], 0.0))
            if fixed
            else np.inf
        )
        table = (tables or {}).get(one.name)
        found.append(
            (one.name, Estimate(float(value), float(sd), outcome.freedom, one.lower, one.upper, table))
        )
    shown = len(outcome.study.parameters.names)
    sizes = [
        (k, Estimate(value, sd, outcome.freedom, *(rest or [0.0]))) for k, (value, sd, *rest) in noise.items()
    ]
    return dict(found[:shown] + sizes + found[shown:])


def findings_of(peaks: Sequence[Peak], weights: Array) -> Findings:
    """For the modes of an `auto` fit, the best first."""
    best, outcomes, each = peaks[0], [], []
    _require_spare(best.study, best.spent, best.absorbing)
    for peak, weight in zip(peaks, weights.tolist(), strict=True):
        laplace, study, count = peak.laplace, peak.study, peak.count
        known = Uncertainty(peak, quantities(study, laplace.estimate))
        follow, rest = np.vstack([np.eye(count), laplace.functions.means[:, :-1]]), laplace.root[:, count:]
        shown = len(study.parameters.names)
        parts = zip(laplace.marginals, study.columns, peak.errors, strict=True)
        outcome = Outcome(
            study,
            np.append(laplace.estimate[:shown], (laplace.iterate.unknowns + laplace.last_step)[shown:]),
            follow @ known.cov @ follow.T + peak.examination.factor * rest @ rest.T,
            np.pad(known.axes.unidentified, ((0, 0), (0, study.size - count))),
            known.freedom,
            tuple(marginal.field(laplace.last_step[own], error) for marginal, own, error in parts),
            weight,
            peak.examination.field_factor * peak.examination.factor,
            known.widened,
            peak,
        )
        sizes: Mapping[str, Any] = {
            k: size for k, size in peak.sizes.items() if peak.noises[k][0][0].parameter
        }
        sizes = peak.weighting.estimates() if study.working else sizes
        outcomes.append(outcome)
        each.append((known.axes, estimates_of(outcome, sizes, known.tables)))
    axes, first = each[0]
    estimates, ambiguous = _over_modes(outcomes, [own for _, own in each], weights)
    warnings = _warnings(outcomes[0], axes, first, best.examination.misfit) + ambiguous
    noise = {one.series.name: best.noise_sizes[one.key] for part in best.study.parts for one in part.noises}
    solver = best.laplace.iterate.solver.name
    return Findings("auto", solver, tuple(outcomes), estimates, noise, warnings, best.log_likelihood())


def mixed_findings(each: Sequence[Findings], weights: Array) -> Findings:
    """From those of each mode alone, the best first."""
    outcomes = [replace(one.outcomes[0], weight=w) for one, w in zip(each, weights.tolist(), strict=True)]
    estimates, ambiguous = _over_modes(outcomes, [one.estimates for one in each], weights)
    return replace(
        each[0], outcomes=tuple(outcomes), estimates=estimates, warnings=each[0].warnings + ambiguous
    )


def _over_modes(
    outcomes: Sequence[Outcome], each: Sequence[Mapping[str, Estimate]], weights: Array
) -> tuple[dict[str, Estimate], tuple[Notice, ...]]:
    """The estimates that take in every mode, and a warning if the modes are apart."""
    first, parameters = each[0], outcomes[0].study.parameters
    estimates = {name: pooled([own.get(name, first[name]) for own in each], weights) for name in first}
    others = [
        f"{parameters.describe(outcome.params)} ({outcome.weight:.0%})"
        for outcome, own in zip(outcomes, each, strict=True)
        if outcome.weight > _NOTABLE and any(_apart(own[name], first[name]) for name in parameters.names)
    ]
    message = (
        f"other values fit about as well: {'; or '.join(others[:3])}. The intervals take them in, and "
        "'modes' lists them. A bound, a prior or readings of another quantity can tell them apart."
    )
    return estimates, (Notice("ambiguous", message),) if others else ()


def _apart(first: Estimate, second: Estimate) -> bool:
    return abs(first.value - second.value) > 3 * min(first.sd, second.sd)


def normal_findings(
    study: Study,
    method: str,
    params: Array,
    local: Quadratic,
    field: Field,
    noise: Array,
    sites: Sites | None = None,
    misfit: str | None = None,
) -> Findings:
    """For a method whose posterior is this quadratic's. Any residuals at `sites` are examined."""
    axes, problem = Axes.of(local, len(params), _UNFIXED), study.first
    cov, inflation, spent = axes.cov, 1.0, float(np.sum(~study.parameters.has_prior))
    sizes = {one.name: float(sd) for one, sd in zip(problem.observed, noise, strict=True)}
    if sites:
        weights = np.concatenate([one.counts / sizes[one.name] ** 2 for one in problem.observed])
        influence = weights[:, None] * sites.jacobian @ cov
        fits = series_fits(study.parts[0], noise, sites.residuals, sites.root, influence)
        found, spent = examine(study.spec, fits), spent + sum(np.sum(fit.root**2) for fit in fits)
        cov, misfit = found.factor * (cov + found.added.mean(axis=0)), found.misfit or misfit
        inflation = found.field_factor * found.factor
    _require_spare(study, spent, bool(sites) and problem.box.shape[1] > 1)
    freedom = max(study.readings - spent, 3.0)
    outcome = Outcome(study, params, cov, axes.unidentified, freedom, (field,), 1.0, inflation, bool(misfit))
    estimates = estimates_of(outcome, {})
    warnings = _warnings(outcome, axes, estimates, misfit)
    return Findings(method, "kernel", (outcome,), estimates, sizes, warnings)


def pooled(modes: list[Estimate], weights: Array) -> Estimate:
    """The best mode's value, with an sd and quantiles that take in the others."""
    best = modes[0]
    if len(modes) == 1:
        return best
    tables = [
        quantiles(one.value, min(one.sd, 1e-3 * HUGE), None, np.ones(1), one.freedom).clip(-HUGE, HUGE)
        if one.quantiles is None
        else one.quantiles
        for one in modes
    ]
    notable = [
        one.sd**2 if one.sd < np.inf or w > _NOTABLE else 0.0 for one, w in zip(modes, weights, strict=True)
    ]
    sd = np.sqrt(weights @ (np.array(notable) + [(one.value - best.value) ** 2 for one in modes]))
    return replace(best, sd=float(sd), quantiles=mixed(tables, weights))


def _require_spare(study: Study, spent: float, free: bool) -> None:
    """A free field's prior lends a scale to the uncertainty even if the fit meets every reading."""
    estimated = any(not noise.stated for part in study.parts for noise in part.noises)
    if estimated and study.parameters.names and not free and study.readings - spent < 0.2:
        raise FitError(
            f"{study.readings} readings leave nothing over to estimate the noise from, so there is no honest "
            "interval. Add readings or conditions, or state the noise, as in 'noise u ~ normal(0.1)'."
        )


def _warnings(
    outcome: Outcome, axes: Axes, estimates: Mapping[str, Estimate], misfit: str | None
) -> tuple[Notice, ...]:
    names, warnings = outcome.study.parameters.names, []
    if axes.unfixed[: len(names)].any():
        warnings.append(Notice("unidentifiable", axes.describe(names, outcome.params)))
    if misfit:
        warnings.append(Notice("misfit", misfit))
    return (*warnings, *at_bounds({name: estimates[name] for name in names}))


def at_bounds(estimates: Mapping[str, Estimate]) -> list[Notice]:
    warnings = []
    for name, one in estimates.items():
        for bound, end in zip((one.lower, one.upper), one.interval(0.68), strict=True):
            if end == bound and one.sd < np.inf and np.isfinite(bound):
                message = f"{name} is at its bound {bound:g}: the data allow any value in its interval."
                warnings.append(Notice("at-bound", message))
    return warnings
