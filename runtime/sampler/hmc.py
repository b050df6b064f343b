"""One transition of Hamiltonian Monte Carlo with a set path length."""

from math import ceil, exp, pi

import numpy as np

from pdekern.runtime.sampler.integrator import DIVERGENCE, Density, Point, Step, energy, leapfrog

_MOST_STEPS = 1023


def transition(
    density: Density, point: Point, step: float, rng: np.random.Generator, steps: int | None = None
) -> tuple[Point, Step]:
    """Without `steps` the path is about a quarter of a standard normal's period, which forgets the start.

    Either way its length is jittered, so that it cannot fall in step with a period.
    """
    jitter = rng.uniform(0.7, 1.3)
    count = steps or min(ceil(0.5 * pi * jitter / step), _MOST_STEPS)
    end, momentum = point, rng.standard_normal(len(point.position))
    before, taken, gain = energy(point, momentum), 0, 0.0
    while taken < count and gain <= DIVERGENCE:
        end, momentum = leapfrog(density, end, momentum, step * jitter if steps else step)
        taken, gain = taken + 1, energy(end, momentum) - before
    chance = exp(min(-gain, 0.0))
    chosen, after = (end, before + gain) if rng.random() < chance else (point, before)
    return chosen, Step(chosen.log_density, gain > DIVERGENCE, after, step, taken, 0, chance)
