"""The covariance of many groups of unknowns that are independent once a few shared ones are known."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Arrowhead:
    """It takes room in proportion to the groups. Slices, or indices from `np.ix_`, give a dense block."""

    shared_places: Array  # (shared,): among the unknowns
    own_places: Array  # (groups, own)
    shared: Array  # their covariance
    follow: Array  # (groups, own, shared): the regression of each group on them
    own: Array  # (groups, own, own): the covariance that it leaves

    def __len__(self) -> int:
        return self.shared_places.size + self.own_places.size

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        rows, columns = (
            np.arange(len(self))[one] if isinstance(one, slice) else np.ravel(one) for one in key
        )
        follow, group, place = self._by_unknown
        block = follow[rows] @ self.shared @ follow[columns].T
        i, j = np.nonzero((group[rows, None] == group[columns]) & (group[columns] >= 0))
        block[i, j] += self.own[group[rows[i]], place[rows[i]], place[columns[j]]]
        return block

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self[:, :]

    @cached_property
    def _by_unknown(self) -> tuple[Array, Array, Array]:
        follow, (group, place) = np.empty((len(self), len(self.shared))), np.full((2, len(self)), -1)
        follow[self.shared_places], follow[self.own_places] = np.eye(len(self.shared)), self.follow
        group[self.own_places], place[self.own_places] = np.indices(self.own_places.shape)
        return follow, group, place
