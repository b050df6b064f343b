"""Warm-up and sampling, for one chain and for several at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import counted
from pdekern.runtime.numerics.threads import gathered, one_thread
from pdekern.runtime.sampler import nuts
from pdekern.runtime.sampler.adaptation import DualAveraging, first_step, matching_normal, window_ends
from pdekern.runtime.sampler.integrator import Density, Point, Step
from pdekern.runtime.sampler.metric import Metric

Transition = Callable[[Density, Point, float, np.random.Generator], tuple[Point, Step]]


@dataclass(frozen=True)
class Plan:
    draws: int = 1000
    warmup: int = 200
    target_accept: float = 0.8
    transition: Transition = nuts.transition


@dataclass(frozen=True)
class Chains:
    states: Array  # (chain, draw, variable)
    stats: dict[str, Array]  # each field of Step, as (chain, draw)


def run_chains(
    density: Density, metric: Metric, plan: Plan, chains: int, seed: int, jobs: int | None = None
) -> Chains:
    """Each chain has its own stream of the seed, so `jobs` changes the time and nothing else."""
    from joblib import cpu_count, delayed

    streams = np.random.SeedSequence(seed).spawn(chains)
    with one_thread():
        calls = [delayed(run_chain)(density, metric, plan, np.random.default_rng(one)) for one in streams]
        runs = gathered(calls, min(jobs or cpu_count(), chains), "chains")
    stats = {
        name: np.array([[step[k] for step in steps] for _, steps in runs])
        for k, name in enumerate(Step._fields)
    }
    return Chains(np.array([states for states, _ in runs]), stats)


def run_chain(
    density: Density, metric: Metric, plan: Plan, rng: np.random.Generator
) -> tuple[Array, list[Step]]:
    """The (draw, variable) states after warm-up, and each one's report."""
    with one_thread(), np.errstate(all="ignore"):  # a diverging path overflows, and is reported
        metric, point, step = _warm_up(density, metric, plan, rng)
        whitened, positions, steps = metric.whitened(density), [], []
        for _ in counted(range(plan.draws), "draws"):
            point, report = plan.transition(whitened, point, step, rng)
            positions.append(point.position)
            steps.append(report)
        return metric.states(np.array(positions)), steps


def _warm_up(
    density: Density, metric: Metric, plan: Plan, rng: np.random.Generator
) -> tuple[Metric, Point, float]:
    whitened, ends, window = metric.whitened(density), window_ends(plan.warmup), []
    point = _start(whitened, len(metric.centre), rng)
    tuner = DualAveraging(first_step(whitened, point, rng), plan.target_accept)
    for count in counted(range(1, plan.warmup + 1), "warm-up"):
        point, report = plan.transition(whitened, point, tuner.step, rng)
        tuner.update(report.acceptance_rate)
        window.append(point)
        if count in ends:
            centre, scales = matching_normal(window[len(window) // 2 :] if count == ends[0] else window)
            metric, window = metric.adjusted(centre, scales), []
            whitened = metric.whitened(density)
            point = Point((point.position - centre) / scales, point.log_density, point.gradient * scales)
            tuner = DualAveraging(
                max(first_step(whitened, point, rng) / 2, tuner.averaged), plan.target_accept
            )
    return metric, point, tuner.averaged


def _start(whitened: Density, size: int, rng: np.random.Generator) -> Point:
    """A draw from the normal approximation, so that chains start apart: nearer the mode, if that fails."""
    for shrink in (*0.5 ** np.arange(20), 0.0):
        position = shrink * rng.standard_normal(size)
        point = Point(position, *whitened(position))
        if np.isfinite(point.log_density) and np.isfinite(point.gradient).all():
            return point
    raise FitError(
        "the posterior density is not finite at the estimates, so it cannot be sampled. "
        "Check the model's bounds."
    )
