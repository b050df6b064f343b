"""Noise that is correlated along each sensor's series: white, plus an Ornstein-Uhlenbeck part."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic

_SERIES = 8  # readings in a typical sensor's series, from which its order counts
_LONG = 20_000  # sites


@dataclass(frozen=True, eq=False)
class Tracks:
    """The sites, sensor after sensor, each in the order of one coordinate."""

    axis: int
    order: Array  # indices
    gaps: Array  # from the site before; infinite at each sensor's first

    @cached_property
    def spacing(self) -> float:
        return float(np.median(self.gaps[np.isfinite(self.gaps)]))

    @cached_property
    def even(self) -> "Tracks":
        """As if every gap were the usual one, or itself if they nearly are."""
        gaps = np.where(np.isfinite(self.gaps), self.spacing, np.inf)
        alike = np.mean(np.isclose(self.gaps, gaps, rtol=0.3, atol=0)) > 0.95
        return self if alike else Tracks(self.axis, self.order, gaps)

    @cached_property
    def duration(self) -> float:
        """Of the longest series."""
        starts = np.isinf(self.gaps)
        return float(np.bincount(np.cumsum(starts), np.where(starts, 0.0, self.gaps)).max())

    def at(self, sites: Array) -> "Tracks":
        """Of these sorted sites, which are one stretch of each sensor that they have."""
        kept = np.isin(self.order, sites)
        gaps = np.where(np.append(False, kept[:-1]), self.gaps, np.inf)
        return Tracks(self.axis, sites.searchsorted(self.order[kept]), gaps[kept])


def tracks_of(points: Array, time: int | None) -> Tracks | None:
    """Along time if sensors were read over it, or else along any other coordinate. None if scattered."""
    for axis in sorted(range(points.shape[1]), key=lambda axis: axis != time):
        others = np.delete(points, axis, axis=1)
        if len(points) > _LONG:  # sensors would give this sample 100 repeats, and it is quick to sort
            sample = others[np.random.default_rng(0).choice(len(points), 5 * math.isqrt(len(points)), False)]
            if others.size and all(len(sample) - len(np.unique(column)) < 25 for column in sample.T):
                continue
        order = np.lexsort([points[:, axis], *others.T])
        gaps, starts = np.diff(points[order, axis], prepend=0.0), np.arange(len(points)) == 0
        starts[1:] |= np.diff(others[order], axis=0).any(axis=1)
        if _SERIES * np.count_nonzero(starts) <= len(points) and np.median(gaps[~starts]) > 0:
            return Tracks(axis, order, np.where(starts, np.inf, gaps))
    return None


@dataclass(frozen=True, eq=False)
class Correlation:
    """R = (1 - share) I + share exp(-gap / length). Each method takes (sites, columns), in linear time."""

    tracks: Tracks
    share: float
    length: float

    def at(self, sites: Array) -> "Correlation":
        return Correlation(self.tracks.at(sites), self.share, self.length)

    @cached_property
    def _gains(self) -> Array:
        """The Kalman filter's: for each site, the decay, the gain and one over the innovation's sd."""
        gains = np.empty((3, len(self.tracks.gaps)))
        gains[0] = np.exp(-self.tracks.gaps / self.length)
        _riccati(self.share, gains)
        return gains

    @property
    def log_det(self) -> float:
        """Half the logarithm of the determinant of R."""
        return -float(np.log(self._gains[2]).sum())

    def whiten(self, columns: Array, transposed: bool = False) -> Array:
        """W @ columns, or its transpose's product, where W.T @ W is the inverse of R."""
        out = np.array(columns, order="C")
        _filter(self.tracks.order, self._gains, out.reshape(len(out), -1), transposed)
        return out

    def times(self, columns: Array) -> Array:
        """R @ columns."""
        out = np.zeros(columns.shape)
        _smooth(self.tracks.order, self._gains[0], np.ascontiguousarray(columns), out)
        return self.share * out + (1 - 2 * self.share) * columns


@arithmetic
def _riccati(share: float, gains: Array) -> None:
    variance = share
    for i in range(gains.shape[1]):
        variance = share + gains[0, i] ** 2 * (variance - share)
        total = variance + 1 - share
        gains[1, i], gains[2, i] = variance / total, total**-0.5
        variance -= variance * gains[1, i]


@arithmetic
def _filter(order: Array, gains: Array, columns: Array, transposed: bool) -> None:
    state = np.zeros(columns.shape[1])
    for step in range(len(order)):
        i = len(order) - 1 - step if transposed else step
        row, decay, gain, scale = order[i], gains[0, i], gains[1, i], gains[2, i]
        for c in range(len(state)):
            if transposed:
                columns[row, c] = scale * columns[row, c] + gain * state[c]
                state[c] = decay * (state[c] - columns[row, c])
            else:
                innovation = columns[row, c] - decay * state[c]
                columns[row, c], state[c] = scale * innovation, decay * state[c] + gain * innovation


@arithmetic
def _smooth(order: Array, decays: Array, columns: Array, out: Array) -> None:
    """Adds the decaying sums from before and from after, each of which holds the site itself."""
    for c in range(columns.shape[1]):
        before, after, last = 0.0, 0.0, len(order) - 1
        for i in range(len(order)):
            before = decays[i] * before + columns[order[i], c]
            after += columns[order[last - i], c]
            out[order[i], c] += before
            out[order[last - i], c] += after
            after *= decays[last - i]
