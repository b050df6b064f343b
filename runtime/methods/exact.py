"""The default method where the kernel itself obeys the equations, or there are none: no collocation."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.special import chdtr

from pdekern.errors import FitError
from pdekern.runtime.gp.evidence import Tuned, peaks_of, some_sites
from pdekern.runtime.gp.exact import (
    NUGGET,
    Dense,
    Process,
    Reduced,
    part_of,
    repeats_cost,
    site_variances,
    with_neighbours,
)
from pdekern.runtime.gp.regression import regress
from pdekern.runtime.inference.starts import ordinary
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.features import Feature, features_of
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.estimates import mixed_findings, normal_findings
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.results.suggestions import AMONG

_DENSE, _TUNED = 2500, 1500  # sites: the most in one factor, and those that tune the kernel of a larger table
_CANDIDATES, _MOST_CHOSEN = 4500, 3000  # sites that may stand for all, and those that do
_LEFT_OUT, _MOST_LEFT_OUT = 0.003, 0.2  # of the noise's variance: the prior's that those may miss
_SITES_EACH = 10  # for each hyperparameter; with fewer, a plain kernel and collocation predict better
_NEWTON_STEPS = 8
_NEARLY = 7.0  # in log evidence: a peak that is further behind has no weight
_COMPARED = 400  # sites on which the kernel is compared with a plain one
_EXACT, _ALL_NOISE = 1e-4, 0.9  # noise over spread: what needs no comparison, and what leaves no signal
_ABOVE_NOISE = 1.25  # of the noise that the plain kernel finds
_CANCELLED, _FALSE_ALARM = (
    1 / 15,
    0.005,
)  # a mean square over the prior's variance, and the chance of one so low
_INSTEAD = "Leave 'kernel' out, so that the equations are imposed at collocation points."
_SERVED = {Feature.INPUT, Feature.NOISE, Feature.INFINITE}
_FLAT = 0.01  # of a survey's width: a relief that shows little of the vertical gradient
# Spreads over that width: the gradient above a few sources of one sign, in a plane and in space.
_AROUND = 5.0, 2.0
_THIN = 0.05  # of a coordinate's range: readings within less lie on one plane


def attempt(study: Study, options: Options) -> Findings | None:
    """None where another solver should be used."""
    spec, problem = study.spec, study.first
    if spec.kernel == "exact" or not spec.equations:
        what = "the kernel 'exact'" if spec.equations else "a model with no equation"
        if obstacle := _obstacle(study, options, _SERVED | {Feature.WHERE}):
            fix = "Leave 'kernel' out." if spec.equations else "Add an equation, or do without that."
            raise FitError(f"{what} does not serve {obstacle}. {fix}")
        _require_one_side(problem, spec)
        return _fit(study, _prior(problem), options)
    # Along one coordinate, the spline solver's free field is as exact.
    if not spec.exact_family or options.kernel_named or options.solver or len(spec.names) < 2:
        return None
    if _obstacle(study, options, _SERVED) or len(problem.sites) < _SITES_EACH * len(
        spec.exact.hyperparameters
    ):
        return None
    _require_one_side(problem, spec.exact)
    try:
        findings = _fit(study, replace(_prior(problem), spec=spec.exact), options)
    except (FitError, np.linalg.LinAlgError):
        return None
    return None if {"misfit", "unidentifiable"} & {one.code for one in findings.warnings} else findings


def _obstacle(study: Study, options: Options, served: set[Feature]) -> str | None:
    spec, noises = study.spec, [noise for part in study.parts for noise in part.noises]
    lets = [spec.relations[spec.lets[one.name]] for one in study.first.observed if one.name in spec.lets]
    found = {feature.value: feature not in served for feature in features_of(study.first)} | {
        "conditions": bool(spec.conditions),
        "readings of a 'let' that is not linear": not all(let.linear for let in lets),
        "noise that is not normal, or is sized by a 'param'": any(
            noise.declared.family != "normal" or noise.parameter for noise in noises
        ),
        "collocation points": options.collocation is not None,
        f"solver='{options.solver}'": options.solver not in (None, "kernel"),
    }
    return next((what for what, holds in found.items() if holds), None)


def _require_one_side(problem: Problem, spec: Spec) -> None:
    """Readings on a plane cannot tell a field that fades to one side from one that grows."""
    for axis, *_ in spec.faces:
        (lower, upper), name = problem.box[:, axis], spec.names[axis]
        if np.ptp(problem.sites[:, axis]) < _THIN * (upper - lower) < np.inf:
            raise FitError(
                f"the readings have nearly one value of {name}, so they do not show on which side of it the "
                f"sources lie. If none lies above, write 'domain {name} in [{lower:g}, inf)'. Or add "
                f"readings at another {name}."
            )


def _prior(problem: Problem) -> Process:
    """With parameters to start from. A field's level is free if no equation holds the field itself."""
    spec, declared = problem.spec, problem.parameters.declared
    held = {term for index in spec.equations for term in spec.relations[index].terms}
    free = [
        k not in held and name in {o.name for o in problem.direct()} for k, name in enumerate(spec.fields)
    ]
    params = np.where(np.isnan(declared), ordinary(problem), declared)
    means, spreads = problem.scales.T * free
    # The potential around a survey at one height is unknown, and gives a gradient that the survey cannot see.
    spans = np.ptp(problem.sites, axis=0)
    unseen = (spans < _FLAT * spans.max()) & (spec.exact_family == "harmonic" and len(spec.fields) == 1)
    sd = np.outer(spreads, np.append(1.0, _AROUND[len(spans) > 2] * unseen / (spans.max() or 1.0)))
    return Process(spec, np.zeros(0), params, problem.core.mean(axis=0), means, sd)


def _fit(study: Study, prior: Process, options: Options) -> Findings:
    options.progress("tuning the kernel")
    problem, peaks = study.first, list[Tuned]()
    large = len(problem.sites) > _DENSE
    for peak in peaks_of(problem, prior, _TUNED if large else _DENSE):
        gaps = (np.abs(peak.process.params) - np.abs(other.process.params) for other in peaks)
        if not peaks or (
            peak.cost < peaks[0].cost + _NEARLY and all(gap @ _information(peak) @ gap > 4 for gap in gaps)
        ):
            peaks.append(peak)
    _require_suited(problem, peaks[0])
    options.progress("fitting all the readings")
    each = sorted((_at_peak(study, peak, large) for peak in peaks), key=lambda one: one[0])
    weights = np.exp(each[0][0] - np.array([cost for cost, _ in each]))
    return mixed_findings([findings for _, findings in each], weights / weights.sum())


def _information(peak: Tuned) -> Array:
    units, count = peak.evidence.units, len(peak.evidence.hyper)
    return (
        peak.information(np.arange(count - len(units), count)) / np.outer(units, units)
        if len(units)
        else np.zeros((0, 0))
    )


def _at_peak(study: Study, peak: Tuned, large: bool) -> tuple[float, Findings]:
    """With minus the log of its share of the posterior."""
    problem, information, scales = study.first, _information(peak), peak.evidence.units
    fit: Dense | Reduced = _reduced(problem, peak) if large else peak.evidence.dense
    parameters = problem.parameters
    for _ in range(_NEWTON_STEPS):
        params = fit.process.params
        room = np.minimum(params - parameters.lower, parameters.upper - params)
        steps = np.minimum((information.diagonal() + (0.01 * scales) ** -2.0) ** -0.5, 0.5 * room)
        ends = [
            [fit.under(fit.process.moved(k, sign * step)) for sign in (1, -1)] for k, step in enumerate(steps)
        ]
        gradient = np.array([up.cost - down.cost for up, down in ends]) / (2 * steps)
        if large:
            information = _curvature(fit, steps, ends)
        values, vectors = np.linalg.eigh(information * np.outer(scales, scales))
        roots = np.sqrt(np.abs(values) + 1e-12)
        residual = vectors.T @ (gradient * scales) / roots
        local = parameters.quadratic(params, residual, roots[:, None] * vectors.T / scales, scales, 0.1)
        move = local.step() if large and len(params) else 0 * params
        if local.decrease(move) < 0.02:
            break
        fit = fit.under(replace(fit.process, params=params + move))
    else:
        raise FitError(f"the parameters did not converge, and reached {parameters.describe(params)}.")
    field, sites = with_neighbours(fit, steps, ends)
    findings = normal_findings(study, "auto", params, local, field, fit.noise, sites)
    counts = np.array([len(one.points) + one.repeats for one in problem.observed])
    spare = counts * max(1 - np.sum(sites.root**2 / fit.variances[:, None]) / counts.sum(), 0.05)
    sharpness = np.where([one.known is None for one in problem.observed], 2 * spare, 1e12)
    density = _Normal(
        np.append(params, np.log(fit.noise)),
        np.append(gradient, 0 * counts),
        information,
        sharpness,
        1e-3 * fit.noise,
    )
    weights = np.concatenate([np.log(noise.weights) for noise in study.parts[0].noises])
    constant = (
        counts.sum() * np.log(2 * np.pi)
        + sum(np.log(one.counts).sum() for one in problem.observed)
        - weights.sum()
    )
    outcome = replace(findings.outcomes[0], density=density)
    volume = 0.5 * np.linalg.slogdet(information + np.diag(scales**-2.0))[1]
    cost = (fit.cost + parameters.cost(params) if large else peak.cost) + volume
    return cost, replace(findings, outcomes=(outcome,), log_likelihood=-float(fit.cost + 0.5 * constant))


def _reduced(problem: Problem, peak: Tuned) -> Reduced:
    """On the sites that a pivoted Cholesky factor picks, until the rest hold little but noise."""
    process, count = peak.process, len(problem.sites)
    some = np.sort(np.random.default_rng(0).permutation(count)[:_CANDIDATES])
    side, sd = part_of(process.rows(problem)[0], some), np.sqrt(site_variances(problem, peak.noise)[some])
    matrix = process.covariance(side, side, lower=True) / np.outer(sd, sd)
    tolerance = max(_LEFT_OUT, 100 * NUGGET * matrix.diagonal().max())
    _, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=tolerance, overwrite_a=True)
    fit = Reduced(process, problem, peak.noise, np.sort(some[pivots[: min(rank, _MOST_CHOSEN)] - 1]), True)
    if fit.loss > max(_MOST_LEFT_OUT, 10 * tolerance):
        raise FitError(
            f"the field has more detail than {_MOST_CHOSEN} of its readings can carry. Fit parts of the "
            "domain one by one."
        )
    return fit


def _curvature(fit: Dense | Reduced, steps: Array, ends: list[list[Dense | Reduced]]) -> Array:
    """Of the cost in the parameters, by differences."""
    rises = np.diag([up.cost + down.cost - 2 * fit.cost for up, down in ends])
    for j, k in combinations(range(len(steps)), 2):
        both = fit.under(ends[j][0].process.moved(k, steps[k]))
        rises[j, k] = rises[k, j] = both.cost - ends[j][0].cost - ends[k][0].cost + fit.cost
    return rises / np.outer(steps, steps)


def _require_suited(problem: Problem, peak: Tuned) -> None:
    """Refuses a fit whose kernel does not suit the field, since its parameters then make up for that."""
    noise = dict(zip((one.name for one in problem.observed), peak.noise, strict=True))
    read = [one for one in problem.observed if one.name in problem.spec.fields]
    waves, sizes = problem.spec.exact_family == "waves", np.array([noise[one.name] for one in read])
    if waves:
        _require_far_field(some_sites(peak.evidence.problem, _COMPARED), peak.process)
    shares = sizes / [one.spread for one in read]
    if not (problem.spec.equations and np.any(shares > _EXACT)):
        return
    if problem.parameters.names and np.all(shares > _ALL_NOISE):
        raise FitError("the fit takes nearly all of the readings for noise. They may be too far apart.")
    # A wrong wavenumber, or a field that breaks the equations, gives the plain kernel the better evidence.
    few = some_sites(problem.with_series(read), _COMPARED)
    alone = regress(few, _COMPARED)
    cost = alone.marginal.log_det + 0.5 * alone.marginal.residual @ alone.marginal.residual
    cost += repeats_cost(few, alone.noise) - 0.5 * sum(np.log(one.counts).sum() for one in few.observed)
    louder = np.any(sizes > _ABOVE_NOISE * alone.noise)
    if (waves or louder) and Dense(peak.process, few, sizes).cost > cost + _NEARLY:
        raise FitError(
            "the exact kernel describes the readings less well than one that ignores the equations. Check "
            f"the model. A source may lie near the readings. {_INSTEAD} {AMONG}"
        )


def _require_far_field(problem: Problem, process: Process) -> None:
    """Plane waves can copy the field near a source only if they are far stronger than it, and cancel."""
    side, target = process.rows(problem)
    matrix = process.covariance(side, side)
    for rows in problem.by_series(np.arange(len(target))):
        own = matrix[np.ix_(rows, rows)]
        freedom, share = own.trace() ** 2 / np.sum(own**2), target[rows] @ target[rows] / own.trace()
        if share < _CANCELLED or chdtr(freedom, freedom * share) < _FALSE_ALARM:
            raise FitError(
                "the exact kernel is made of plane waves, and the readings look like the field near a "
                f"source. {_INSTEAD}"
            )


@dataclass(eq=False)
class _Normal:
    """The likelihood about its peak in the parameters and the log noise, for `sample`."""

    mode: Array
    gradient: Array  # of the cost
    information: Array  # on the parameters
    sharpness: Array  # the same for each log noise
    least_noise: Array
    points: Any = None  # no field is drawn

    def curvature(self) -> Array:
        total = np.diag(np.append(np.zeros(len(self.information)), self.sharpness))
        total[: len(self.information), : len(self.information)] = self.information
        return total

    def __call__(self, state: Array) -> tuple[float, Array]:
        step = state - self.mode
        change = self.curvature() @ step
        return -float(step @ (self.gradient + 0.5 * change)), -(self.gradient + change)

    def fields(self, states: Array) -> dict[str, Array]:
        return {}
