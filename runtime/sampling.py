"""From a fit to posterior draws, with their diagnostics."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.emulation import Build
from pdekern.runtime.gauss_newton import Progress
from pdekern.runtime.measurements import Array
from pdekern.runtime.outcome import Notice, Outcome, estimates
from pdekern.runtime.parcel import Compiled, Parcel
from pdekern.runtime.posterior import Posterior
from pdekern.runtime.problem import Problem
from pdekern.runtime.sampler import hmc, nuts
from pdekern.runtime.sampler.chains import Plan, run_chains
from pdekern.runtime.sampler.diagnostics import effective_size, rhat
from pdekern.runtime.targets import target_of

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
        for name, least in (
            ("draws", 4),
            ("chains", 1),
            ("seed", 0),
            ("warmup", 0),
            ("steps", 1),
            ("jobs", 1),
        ):
            value = getattr(self, name)
            if not (value is None and name in ("steps", "jobs")) and (
                not isinstance(value, Integral) or int(value) < least
            ):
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
    problem: Problem,
    outcome: Outcome,
    compiled: Compiled,
    request: Request,
    progress: Progress,
    build: Build | None = None,
) -> Posterior:
    target = target_of(problem, outcome, request.exact, request.seed, progress, build)
    if (target.emulator_error or 0.0) > _USELESS:
        raise FitError(
            "the posterior is too far from normal to emulate: it may follow a curved ridge. "
            "Give the parameters priors, or sample with exact=True, which is much slower."
        )
    if request.chains * request.draws * len(target.metric.centre) > _MOST_NUMBERS:
        most = int(_MOST_NUMBERS / len(target.metric.centre))
        raise DataError(f"so many draws would not fit in memory. Keep draws times chains to {most}.")
    progress(f"running {request.chains} chains")
    transition = (
        nuts.transition if request.sampler == "nuts" else partial(hmc.transition, steps=request.steps)
    )
    plan = Plan(request.draws, request.warmup, request.target_accept, transition)
    run = run_chains(
        Parcel(target.density, compiled), target.metric, plan, request.chains, request.seed, request.jobs
    )
    states = target.states(run.states)

    count, leading = len(outcome.params), target.density.count
    params, noise = states[..., :count], np.exp(states[..., count:leading])
    draws = _named(problem, outcome, params, noise)
    agreement = {name: rhat(values) for name, values in draws.items()}
    sizes = {name: effective_size(values) for name, values in draws.items()}
    warnings = _warnings(agreement, sizes, run.stats, target.emulator_error)
    if count and any(notice.code == "misfit" for notice in outcome.warnings):
        draws = _named(problem, outcome, _widened(problem, params, outcome.cov, request.seed), noise)
        warnings.append(
            Notice(
                "misfit",
                "the model does not fully describe the data, so the parameters' draws are widened as the "
                "fit's intervals were.",
            )
        )
    points = {}
    if outcome.density is not None:
        draws |= outcome.density.fields(states)
        points = dict(zip(problem.module.COORDINATES, outcome.density.points.T, strict=True))
    return Posterior(draws, agreement, sizes, run.stats, points, tuple(warnings), target.emulator_error)


def _named(problem: Problem, outcome: Outcome, params: Array, noise: Array) -> dict[str, Array]:
    draws = {name: params[..., k].copy() for k, name in enumerate(problem.module.PARAMETERS)}
    nowhere = np.zeros((1, problem.box.shape[1])), np.zeros((len(problem.terms), 1))
    for name in estimates(problem, outcome)[0][len(draws) :]:
        draws[name] = np.array(
            [
                [problem.relation(problem.lets[name], *nowhere, one).value[0] for one in chain]
                for chain in params
            ]
        )
    return draws | {f"{observed.name}.noise": noise[..., k] for k, observed in enumerate(problem.observed)}


def _widened(problem: Problem, params: Array, covariance: Array, seed: int) -> Array:
    """Add normal errors that bring the draws up to this covariance, reflected at the bounds."""
    flat = params.reshape(-1, params.shape[-1])
    sd = np.sqrt(np.maximum(covariance.diagonal(), flat.var(axis=0)))
    lacking, directions = np.linalg.eigh((covariance - np.cov(flat.T)) / np.outer(sd, sd))
    errors = np.random.default_rng(seed).standard_normal(params.shape)
    moved = params + (errors * np.sqrt(lacking.clip(0))) @ directions.T * sd
    for _ in range(20):
        moved += 2 * (moved.clip(problem.lower, problem.upper) - moved)
    return moved.clip(problem.lower, problem.upper)


def _warnings(
    agreement: dict[str, float], sizes: dict[str, float], stats: dict[str, Array], error: float | None
) -> list[Notice]:
    warnings = []
    if diverged := int(stats["diverging"].sum()):
        warnings.append(
            Notice(
                "divergences",
                f"{diverged} of {stats['diverging'].size} paths diverged, so a narrow part of the "
                "posterior may be missed. Try target_accept=0.95.",
            )
        )
    if poor := [name for name in agreement if agreement[name] > 1.02 or sizes[name] < 100]:
        warnings.append(
            Notice(
                "not-converged",
                f"the chains have not mixed for {', '.join(poor)}. Raise 'draws' and 'warmup'.",
            )
        )
    if error is not None and error > _ROUGH:
        warnings.append(
            Notice(
                "approximate",
                f"the density sampled is off by about {error:.0%}. "
                "Sample with exact=True, which is much slower.",
            )
        )
    return warnings
