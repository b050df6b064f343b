"""From a fit to posterior draws, with their diagnostics."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.inference.sampling.likelihood import Likelihood
from pdekern.runtime.inference.sampling.parcel import Compiled, Parcel
from pdekern.runtime.inference.sampling.targets import Target, joint_target, marginal_target, refuse_improper
from pdekern.runtime.inference.sampling.working import WorkingLikelihood
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import Progress
from pdekern.runtime.problem.parameters import Parameters
from pdekern.runtime.results.draws import Posterior
from pdekern.runtime.results.estimates import quantities
from pdekern.runtime.results.function_draws import (
    columns_of,
    default_points,
    function_draws,
    refuse_unfixed_levels,
)
from pdekern.runtime.results.outcome import Findings, Notice, Outcome
from pdekern.runtime.sampler import hmc, nuts
from pdekern.runtime.sampler.chains import Plan, run_chains
from pdekern.runtime.sampler.diagnostics import effective_size, rhat

_ROUGH, _USELESS = 0.15, 0.7  # an emulator's error, in log density
_MOST_NUMBERS = 2e8  # in the draws


@dataclass(frozen=True)
class Request:
    """The arguments of `Fit.sample`."""

    draws: int
    chains: int
    seed: int
    warmup: int
    sampler: str
    steps: int | None
    target_accept: float
    exact: bool
    jobs: int | None

    def __post_init__(self) -> None:
        for name, least in {"draws": 4, "chains": 1, "seed": 0, "warmup": 0, "steps": 1, "jobs": 1}.items():
            value = getattr(self, name)
            left_out = value is None and name in ("steps", "jobs")
            if not (left_out or (isinstance(value, Integral) and int(value) >= least)):
                raise DataError(f"'{name}' must be a whole number from {least} up, not {value!r}.")
        if self.sampler not in ("nuts", "hmc"):
            raise DataError(f"there is no sampler {self.sampler!r}. Choose 'nuts' or 'hmc'.")
        if self.steps is not None and self.sampler == "nuts":
            raise DataError("NUTS chooses its own number of steps. Leave 'steps' out, or add sampler='hmc'.")
        if not isinstance(self.target_accept, Real) or not 0 < self.target_accept < 1:
            raise DataError(
                f"'target_accept' lies between 0 and 1, as 0.8 does, and {self.target_accept!r} does not."
            )


def sample(
    findings: Findings, compiled: Compiled, request: Request, points: Array | None, progress: Progress
) -> Posterior:
    """Chains run in each mode, and each draw is taken from one of the modes by their weights.

    Unknown functions are drawn at the (n, coordinates) `points`, or else on a grid.
    """
    study, best = findings.study, findings.outcomes[0]
    if findings.method != "auto" and best.density is None:
        raise DataError(
            f"the method '{findings.method}' has no posterior to sample. Fit with method='auto' or 'pigpi'."
        )
    if study.first.curves:
        points = default_points(best) if points is None else points
        _require_room(request, len(points) * len(study.first.curves) + study.size, ", or give fewer points")
    elif best.density:
        points = best.density.points
    each = [_in_mode(findings, outcome, compiled, request, points, progress) for outcome in findings.outcomes]
    weights, shape = np.array([one.weight for one in findings.outcomes]), (request.chains, request.draws)
    source = np.random.default_rng(request.seed).choice(len(each), shape, p=weights / weights.sum())
    all_draws, all_stats, mixings, errors = zip(*each, strict=True)
    draws, stats = (
        {name: np.stack([one[name] for one in modes])[source, *np.indices(shape)] for name in modes[0]}
        if len(modes) > 1
        else modes[0]
        for modes in (all_draws, all_stats)
    )
    agreement = {name: max(one[name][0] for one in mixings) for name in mixings[0]}
    sizes = {name: min(one[name][1] for one in mixings) for name in mixings[0]}
    error = None if errors[0] is None else max(errors)
    warnings = _warnings(agreement, sizes, stats, error)
    if len(best.params) and any(notice.code == "misfit" for notice in findings.warnings):
        message = (
            "the model does not fully describe the data, so the draws are widened as the intervals were."
        )
        warnings.append(Notice("misfit", message))
    columns = {} if points is None else dict(zip(columns_of(study), points.T, strict=True))
    columns = {name: values for name, values in columns.items() if not np.isnan(values).any()}
    return Posterior(draws, agreement, sizes, stats, columns, tuple(warnings), error)


def _in_mode(
    findings: Findings,
    outcome: Outcome,
    compiled: Compiled,
    request: Request,
    points: Array | None,
    progress: Progress,
) -> tuple[dict[str, Array], dict[str, Array], dict[str, tuple[float, float]], float | None]:
    """One mode's draws, the sampler's statistics, each scalar's R-hat and ESS, and the emulator's error."""
    study, count, shape = (
        findings.study,
        len(findings.study.parameters.names),
        (request.chains, request.draws),
    )
    if outcome.drawn:
        _require_room(request, count)
        params, sizes = outcome.drawn(request.chains * request.draws, np.random.default_rng(request.seed))
        draws = _named(findings, params.reshape(*shape, -1)) | {k: v.reshape(shape) for k, v in sizes.items()}
        return (
            draws,
            {"diverging": np.zeros(shape, bool)},
            dict.fromkeys(draws, (1.0, float(len(params)))),
            None,
        )
    likelihood = (
        (WorkingLikelihood if study.working else Likelihood)(outcome.peak, request.exact)
        if outcome.peak
        else None
    )
    parameters, keys = (
        (likelihood.parameters, likelihood.keys) if likelihood else (study.parameters, study.keys)
    )
    cov, unidentified = outcome.cov[:count, :count], outcome.unidentified[:, :count]
    if study.first.curves:
        refuse_unfixed_levels(outcome)
    refuse_improper(parameters, outcome.params[:count], unidentified)
    if likelihood and not (likelihood.needs_chains or (request.exact and keys)):
        states = np.log(likelihood.noise_draws(shape, request.seed))
        stats, error = {"diverging": np.zeros(shape, bool)}, None
    else:
        if likelihood:
            target = marginal_target(likelihood, cov, unidentified, request.exact, request.seed, progress)
        else:
            assert outcome.density
            target = joint_target(study, outcome.density)
        (states, stats), error = _chains(target, compiled, request, progress), target.emulator_error
    params, noise = states[..., :count], np.exp(states[..., count : count + len(keys)])
    named = dict(zip(keys, np.moveaxis(likelihood.named(noise) if likelihood else noise, -1, 0), strict=True))
    draws = _named(findings, params) | named
    mixing = {name: (rhat(values), effective_size(values)) for name, values in draws.items()}
    if count and outcome.widened:
        params = _widened(parameters, params, cov, request.seed)
        draws = _named(findings, params) | named
    if outcome.density:
        draws |= outcome.density.fields(states)
    elif likelihood and points is not None:
        exact = request.exact and bool(states.size)
        draws |= function_draws(outcome, likelihood, params, noise, points, exact, request.seed, progress)
    return draws, stats, mixing, error


def _require_room(request: Request, numbers: int, other_fix: str = "") -> None:
    """For so many numbers in each draw."""
    if request.chains * request.draws * numbers > _MOST_NUMBERS:
        most = int(_MOST_NUMBERS / numbers)
        raise DataError(
            f"so many draws would not fit in memory. Keep draws times chains to {most}{other_fix}."
        )


def _chains(
    target: Target, compiled: Compiled, request: Request, progress: Progress
) -> tuple[Array, dict[str, Array]]:
    if (target.emulator_error or 0.0) > _USELESS:
        raise FitError(
            "the posterior is too far from normal to emulate: it may follow a curved ridge. "
            "Give the parameters priors, or sample with exact=True, which is much slower."
        )
    _require_room(request, len(target.metric.centre))
    progress(f"running {request.chains} chains")
    transition = (
        nuts.transition if request.sampler == "nuts" else partial(hmc.transition, steps=request.steps)
    )
    plan = Plan(request.draws, request.warmup, request.target_accept, transition)
    run = run_chains(
        Parcel(target.density, compiled), target.metric, plan, request.chains, request.seed, request.jobs
    )
    return target.states(run.states), run.stats


def _named(findings: Findings, params: Array) -> dict[str, Array]:
    named = {name: params[..., k].copy() for k, name in enumerate(findings.study.parameters.names)}
    estimates = findings.outcomes[0].params
    levels = estimates[len(named) : len(findings.study.parameters)]  # which no such `let` reads
    for one in quantities(findings.study, estimates)[len(named) :]:
        named[one.name] = np.array(
            [[one.at(np.append(draw, levels))[0] for draw in chain] for chain in params]
        )
    return named


def _widened(parameters: Parameters, params: Array, covariance: Array, seed: int) -> Array:
    """Add normal errors that bring the draws up to this covariance, reflected at the bounds."""
    flat = params.reshape(-1, params.shape[-1])
    sd = np.sqrt(np.maximum(covariance.diagonal(), flat.var(axis=0)))
    lacking, directions = np.linalg.eigh((covariance - np.cov(flat.T)) / np.outer(sd, sd))
    errors = np.random.default_rng(seed).standard_normal(params.shape)
    moved = params + (errors * np.sqrt(lacking.clip(0))) @ directions.T * sd
    for _ in range(20):
        moved += 2 * (moved.clip(parameters.lower, parameters.upper) - moved)
    return moved.clip(parameters.lower, parameters.upper)


def _warnings(
    agreement: dict[str, float], sizes: dict[str, float], stats: dict[str, Array], error: float | None
) -> list[Notice]:
    warnings = []
    if diverged := int(stats["diverging"].sum()):
        message = (
            f"{diverged} of {stats['diverging'].size} paths diverged, so a narrow part of the posterior may "
            "be missed. Try target_accept=0.95."
        )
        warnings.append(Notice("divergences", message))
    if poor := [name for name in agreement if agreement[name] > 1.02 or sizes[name] < 100]:
        message = f"the chains have not mixed for {', '.join(poor)}. Raise 'draws' and 'warmup'."
        warnings.append(Notice("not-converged", message))
    if error is not None and error > _ROUGH:
        message = f"the density sampled is off by about {error:.0%}. Sample with exact=True, which is slower."
        warnings.append(Notice("approximate", message))
    return warnings
