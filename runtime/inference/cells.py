"""The sites of a long series, grouped into small cells of neighbours."""

from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic, index
from pdekern.runtime.numerics.points import ranks, renumbered
from pdekern.runtime.problem.observed import Observed

_LOST = 0.2  # of a series' spread: how much of the field may vary within the first cells
_SAMPLE = 100_000  # rows


class Cells:
    """`of` gives each site's cell."""

    def __init__(self, observed: Observed, of: Array) -> None:
        self.observed, self.of = observed, of
        self.counts = np.bincount(of, observed.counts)

    @classmethod
    def grid(cls, observed: Observed, wanted: float) -> "Cells":
        """About so many cells. Sensors, or any few values of a coordinate, each keep their own."""
        columns = sorted(((_levels(column), column) for column in observed.points.T), key=lambda c: len(c[0]))
        keys, room = np.zeros(len(observed.points), np.intp), float(wanted)
        for done, (distinct, column) in enumerate(columns):
            side = min(len(distinct), round(room ** (1 / (len(columns) - done))))
            keys, room = keys * side + ranks(column, distinct, side), room / side
        cells = cls(observed, renumbered(keys))
        # Sites along a track or in a few clusters leave most of a grid empty.
        while (
            len(cells) < wanted / 2
            and (finer := cells.split(np.bincount(cells.of) - 1, int(wanted))) is not cells
        ):
            cells = finer
        return cells

    @classmethod
    def resolving(cls, observed: Observed, wanted: float, most: float) -> "Cells":
        """As `grid`, but finer, up to `most`, while readings differ within cells by much more than noise."""
        cells, allowed, rows = (
            cls.grid(observed, wanted),
            (_LOST * observed.spread) ** 2,
            len(observed.points),
        )
        if cells.scatter > allowed:
            allowed += cls.grid(observed, rows / 3).scatter
        while cells.scatter > allowed and wanted < min(most, rows):
            cells = cls.grid(observed, wanted := min(4 * wanted, most, rows))
        return cells

    @cached_property
    def scatter(self) -> float:
        """The variance of the readings within a cell."""
        freedom = max(len(self.of) - len(self), 1)
        return float(
            self.counts @ self.moments(self.observed.values)[1] / self.counts.sum() * len(self.of) / freedom
        )

    def __len__(self) -> int:
        return len(self.counts)

    def mean(self, values: Array) -> Array:
        return self.moments(values)[0]

    def moments(self, values: Array) -> tuple[Array, Array]:
        """Each cell's mean and variance. A value that all its sites share is their mean, unrounded."""
        sums, origins = np.zeros((len(self), 2)), values[self._rows]
        _accumulate(self.of, self.observed.counts, np.ascontiguousarray(values), origins, sums)
        first, second = sums.T / self.counts
        return origins + first, second - first**2

    def part_within(self, values: Array) -> float:
        """Of the values' variance. Changes too slight to matter count as none."""
        means, variances = self.moments(values)
        between = (means - np.average(means, weights=self.counts)) ** 2 + (1e-4 * self.observed.spread) ** 2
        return float(self.counts @ variances / (self.counts @ (variances + between)))

    @cached_property
    def _shape(self) -> Array:
        return np.stack([self.moments(column) for column in self.observed.points.T], axis=-1)

    @property
    def centres(self) -> Array:
        return self._shape[0]

    def stand_ins(self) -> Array:
        """Two points for each coordinate and cell, which have the cell's centre and variances."""
        axes = np.eye(self.centres.shape[1])
        steps = np.sqrt(len(axes) * self._shape[1].clip(0)) * np.vstack([axes, -axes])[:, None]
        return (self.centres + steps).clip(*self.observed.span)

    @property
    def members(self) -> Array:
        """One site of each cell."""
        return self.observed.points[self._rows]

    @cached_property
    def _rows(self) -> Array:
        rows = np.empty(len(self), np.intp)
        rows[self.of] = np.arange(len(self.of))
        return rows

    def split(self, need: Array, most: int) -> "Cells":
        """Halve the cells in need along every coordinate, the neediest first, up to so many in all."""
        pieces = 2 ** self.observed.points.shape[1]
        chosen, room = np.zeros(len(self), bool), max(most - len(self), 0) // (pieces - 1)
        room *= room > len(self) // 200  # a pass over the sites is not worth a handful of cells
        chosen[np.argsort(-need, kind="stable")[: min(room, np.count_nonzero(need > 0))]] = True
        if not chosen.any():
            return self
        rows, keys = chosen[self.of].nonzero()[0], self.of * pieces
        beyond = self.observed.points[rows] > self.centres[self.of[rows]]
        keys[rows] += beyond @ 2 ** np.arange(beyond.shape[1])
        finer = Cells(self.observed, renumbered(keys))
        return finer if len(finer) > len(self) else self


def _levels(column: Array) -> Array:
    """The distinct values or, if they are too many for any to be a sensor's place, a sample of them."""
    sample = np.unique(column[:: 1 + len(column) // _SAMPLE])
    return sample if len(sample) > _SAMPLE / 4 else np.unique(column)


@arithmetic
def _accumulate(cells: Array, weights: Array, values: Array, origins: Array, sums: Array) -> None:
    for row in range(len(cells)):
        cell = index(cells[row])
        offset = values[row] - origins[cell]
        sums[cell, 0] += weights[row] * offset
        sums[cell, 1] += weights[row] * offset * offset
