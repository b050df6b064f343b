"""Ds-optimal choice among groups of linear readings: a greedy start, then Fedorov's exchange.

A reading is `row @ z` plus noise of unit variance, where z is standard normal. The first `nuisance` entries
of z are of no interest. A plan is worth the information that it gives about the others, in nats.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.steps import compressed

_WORK = 4e8  # operations in one pass of exchanges, past which the groups are shortlisted
_OVERHEAD = 50  # for each row, beside the products, in operations
_SHORTEST = 300  # groups in a shortlist, beside three for each that is chosen
_STARTS = 8  # where they are cheap. A small plan can be stuck until two of its groups move at once
_SETTLED = 1e-4  # nats for each unknown of interest, and so that share of a typical sd
_PASSES, _ROUNDS = 20, 6  # of exchanges, and of shortlists
_AT_ONCE = 4_000_000  # numbers in the covariance of the chosen readings' noise with the others'


@dataclass(frozen=True, eq=False)
class Pool:
    """`rows` is (readings, unknowns), and `groups` numbers each reading's group from 0, with no gaps.

    `noise` gives the covariance of two sets of readings from their `labels`, unless it is white.
    """

    rows: Array
    groups: Array
    nuisance: int
    noise: Callable[[Array, Array], Array] | None = None
    labels: Array | None = None

    @cached_property
    def _sizes(self) -> Array:
        return np.bincount(self.groups)

    def __len__(self) -> int:
        return len(self._sizes)

    @cached_property
    def _by_size(self) -> list[tuple[Array, Array]]:
        """For each size: the groups that have it, and their (groups, size) readings."""
        order, starts = np.argsort(self.groups, kind="stable"), np.cumsum(self._sizes) - self._sizes
        each = ((size, np.flatnonzero(self._sizes == size)) for size in np.unique(self._sizes))
        return [(own, order[starts[own, None] + np.arange(size)]) for size, own in each]

    def readings_of(self, chosen: Array) -> Array:
        flags = np.zeros(len(self), bool)
        flags[chosen] = True
        return np.flatnonzero(flags[self.groups])

    def thinner(self) -> "Pool":
        """Under white noise, a group needs no more rows than there are unknowns."""
        width = self.rows.shape[1]
        if self.noise or self._sizes.max() <= width:
            return self
        blocks = [np.asarray(np.linalg.qr(self.rows[readings], mode="r")) for _, readings in self._by_size]
        groups = [own.repeat(block.shape[1]) for (own, _), block in zip(self._by_size, blocks, strict=True)]
        return Pool(
            np.vstack([block.reshape(-1, width) for block in blocks]), np.hstack(groups), self.nuisance
        )

    def among(self, groups: Array) -> "Pool":
        """Only these, which are sorted."""
        kept = self.readings_of(groups)
        labels = None if self.labels is None else self.labels[kept]
        return Pool(
            self.rows[kept], groups.searchsorted(self.groups[kept]), self.nuisance, self.noise, labels
        )

    def work(self, count: int) -> float:
        """Operations for the gains of all groups, beside a plan of so many."""
        width = self.rows.shape[1] + bool(self.noise) * count * self._sizes.mean()
        return len(self.rows) * (width**2 + _OVERHEAD)

    def worth(self, chosen: Array) -> float:
        return float(np.log(np.abs(self._conditioned(chosen)[0].diagonal()[self.nuisance :])).sum())

    def gains(self, chosen: Array) -> Array:
        """What each group would add to this plan. It leaves out any correlation within that group."""
        upper, innovations = self._conditioned(chosen)
        white, gains = innovations() @ np.linalg.inv(upper), np.empty(len(self))
        for own, readings in self._by_size:
            block = white[readings]
            gains[own] = _information(block) - _information(block[..., : self.nuisance])
        return gains

    def _conditioned(self, chosen: Array) -> tuple[Array, Callable[[], Array]]:
        """A triangular root of the precision of z, and what is new in each row given the plan's noise."""
        taken, unit, noise, labels = (
            self.readings_of(chosen),
            np.eye(self.rows.shape[1]),
            self.noise,
            self.labels,
        )
        if noise is None or labels is None or not len(taken):
            return compressed(np.vstack([self.rows[taken], unit])), lambda: self.rows
        lower = np.linalg.cholesky(noise(labels[taken], labels[taken]))
        white = solve_triangular(lower, self.rows[taken], lower=True)

        def innovations() -> Array:
            out, step = np.empty_like(self.rows), _AT_ONCE // len(taken) + 1
            for part in (slice(start, start + step) for start in range(0, len(out), step)):
                shared = solve_triangular(lower, noise(labels[taken], labels[part]), lower=True)
                left = np.maximum(1 - np.sum(shared**2, axis=0), 1e-12)
                out[part] = (self.rows[part] - shared.T @ white) / np.sqrt(left)[:, None]
            out[taken] = 0.0
            return out

        return compressed(np.vstack([white, unit])), innovations


def best_groups(pool: Pool, count: int) -> Array:
    """So many distinct groups, sorted, which no exchange of one for another improves."""
    if count >= len(pool):
        return np.arange(len(pool))
    rng, work, nothing = np.random.default_rng(0), count * pool.work(count), np.zeros(0, int)
    size = max(int(len(pool) * _WORK / work), _SHORTEST + 3 * count)
    if size >= len(pool):
        more = range(int(min(_WORK / (work + 1e4 * _OVERHEAD * count), _STARTS - 1)))
        starts = [nothing, *(rng.choice(len(pool), count, replace=False) for _ in more)]
        return np.sort(max((_exchanged(pool, start, count) for start in starts), key=pool.worth))
    chosen, worth = nothing, -np.inf
    for _ in range(_ROUNDS):
        # Those that would add most crowd around a few places, so others are drawn at random.
        best, others = np.argsort(-pool.gains(chosen))[: size // 2], rng.permutation(len(pool))[: size // 2]
        listed = np.unique(np.concatenate([chosen, best, others]))
        chosen = listed[_exchanged(pool.among(listed), listed.searchsorted(chosen), count)]
        before, worth = worth, pool.worth(chosen)
        if _is_settled(pool, worth - before):
            break
    return np.sort(chosen)


def _exchanged(pool: Pool, start: Array, count: int) -> Array:
    def extended(chosen: Array) -> Array:
        gains = pool.gains(chosen)
        gains[chosen] = -np.inf
        return np.append(chosen, np.argmax(gains))

    chosen = start
    while len(chosen) < count:
        chosen = extended(chosen)
    worth = pool.worth(chosen)
    for _ in range(_PASSES):
        before = worth
        for _ in range(count):  # the oldest goes, and it or a better one joins at the end
            trial = extended(chosen[1:])
            better = trial[-1] != chosen[0] and (found := pool.worth(trial)) > worth
            chosen, worth = (trial, found) if better else (np.roll(chosen, -1), worth)
        if _is_settled(pool, worth - before):
            break
    return chosen


def _is_settled(pool: Pool, gain: float) -> bool:
    return gain <= _SETTLED * (pool.rows.shape[1] - pool.nuisance)


def _information(blocks: Array) -> Array:
    """Half of log det(I + B @ B.T), for each of the (groups, rows, columns) blocks."""
    if min(blocks.shape[1:]) <= 1:
        return 0.5 * np.log1p(np.einsum("grc,grc->g", blocks, blocks))
    wide = blocks if blocks.shape[1] <= blocks.shape[2] else blocks.transpose(0, 2, 1)
    return 0.5 * np.linalg.slogdet(wide @ wide.transpose(0, 2, 1) + np.eye(wide.shape[1]))[1]
