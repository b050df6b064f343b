"""One transition of the No-U-Turn sampler, with multinomial draws along the path (Betancourt 2017)."""

from math import exp, log1p
from typing import NamedTuple

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.sampler.integrator import DIVERGENCE, Density, Point, Step, curved_leapfrog, energy

MAX_DEPTH = 10


class _Tree(NamedTuple):
    """A stretch of the path, from the end where it was begun to the end where it grows."""

    first: tuple[Point, Array]
    last: tuple[Point, Array]
    momenta: Array  # their sum
    log_weight: float
    chosen: Point
    chosen_energy: float


def transition(density: Density, point: Point, step: float, rng: np.random.Generator) -> tuple[Point, Step]:
    momentum = rng.standard_normal(len(point.position))
    path = _Path(density, energy(point, momentum), rng)
    tree = _Tree((point, momentum), (point, momentum), momentum, 0.0, point, path.start)
    signed, depth, turned = step, 0, False
    while depth < MAX_DEPTH and not turned:
        if rng.random() < 0.5:
            tree, signed = _Tree(tree.last, tree.first, *tree[2:]), -signed
        more = path.grow(tree.last, signed, depth)
        if more is None:
            break
        # Favouring the new half moves the chain farther.
        tree, turned = _joined(tree, more, rng.random() < exp(min(more.log_weight - tree.log_weight, 0.0)))
        depth += 1
    rate = path.acceptance / path.steps
    return tree.chosen, Step(
        tree.chosen.log_density, path.diverged, tree.chosen_energy, step, path.steps, depth, rate
    )


class _Path:
    def __init__(self, density: Density, start: float, rng: np.random.Generator) -> None:
        self.density, self.start, self.rng = density, start, rng
        self.steps, self.acceptance, self.diverged = 0, 0.0, False

    def grow(self, end: tuple[Point, Array], step: float, depth: int) -> _Tree | None:
        """2**depth further steps, or None if they diverge or turn back among themselves."""
        if not depth:
            point, momentum = end = curved_leapfrog(self.density, *end, step)
            gain = energy(point, momentum) - self.start
            self.steps += 1
            self.acceptance += exp(min(-gain, 0.0))
            self.diverged = gain > DIVERGENCE
            return None if self.diverged else _Tree(end, end, momentum, -gain, point, self.start + gain)
        near = self.grow(end, step, depth - 1)
        far = near and self.grow(near.last, step, depth - 1)
        if near is None or far is None:
            return None
        tree, turned = _joined(near, far, self.rng.random() < exp(far.log_weight - _log_sum(near, far)))
        return None if turned else tree


def _joined(near: _Tree, far: _Tree, take_far: bool) -> tuple[_Tree, bool]:
    momenta, source = near.momenta + far.momenta, far if take_far else near
    turned = _turns(momenta, near.first[1], far.last[1])
    if not turned and far.first is not far.last:  # a turn may also hide across the join
        turned = _turns(near.momenta + far.first[1], near.first[1], far.first[1]) or _turns(
            far.momenta + near.last[1], near.last[1], far.last[1]
        )
    return _Tree(
        near.first, far.last, momenta, _log_sum(near, far), source.chosen, source.chosen_energy
    ), turned


def _turns(momenta: Array, one_end: Array, other_end: Array) -> bool:
    return bool(momenta @ one_end <= 0 or momenta @ other_end <= 0)


def _log_sum(one: _Tree, other: _Tree) -> float:
    return max(one.log_weight, other.log_weight) + log1p(exp(-abs(one.log_weight - other.log_weight)))
