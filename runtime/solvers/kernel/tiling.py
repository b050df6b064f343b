"""A domain cut into boxes, each with about as many rows, and weights that join them smoothly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.patch import restricted
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.kernel.collocation import window_counts
from pdekern.runtime.solvers.tuning import LEAST_WINDOW_SITES, SEAM

_LEVELS = 3  # sensors or times that a window keeps along each coordinate: fewer show no curvature
_SEAM_POINTS = 1.5  # for each length, along each coordinate of a seam


def periods_of(problem: Problem) -> Array | None:
    """Zero for a coordinate that is not periodic, or of which the box has only a part."""
    each = zip(problem.spec.coordinates, problem.box.T, strict=True)
    whole = [one.periodic and (one.lower, one.upper) == tuple(ends) for one, ends in each]
    return np.where(whole, problem.widths, 0.0) if any(whole) else None


@dataclass(frozen=True, eq=False)
class Tiling:
    boxes: Array  # (windows, 2, coordinates)
    lengths: Array  # of the field
    periods: Array  # zero for none

    @classmethod
    def of(cls, problem: Problem, lengths: Array, density: float, rows: float) -> "Tiling":
        """With about so many rows in each window, unless it would then have too few readings."""
        periods = periods_of(problem)
        boxes = np.array(list(_cut(problem, problem.box, problem.sites, lengths, density, rows)))
        return cls(boxes, lengths, 0 * lengths if periods is None else periods)

    def __len__(self) -> int:
        return len(self.boxes)

    @cached_property
    def _ends(self) -> Array:
        """The boxes, open towards the outside of the domain."""
        outer = (self.boxes == self._whole) & ((self.periods == 0) | self._uncut[:, None])
        return np.where(outer, [[-np.inf], [np.inf]], self.boxes)

    @cached_property
    def _whole(self) -> Array:
        return np.array([self.boxes[:, 0].min(axis=0), self.boxes[:, 1].max(axis=0)])

    @cached_property
    def _uncut(self) -> Array:
        return np.all(self.boxes == self._whole, axis=1)

    def members(self, points: Array) -> list[Array]:
        """For each window, the sorted indices of the points that are in it and in no earlier one."""
        points, owner = points.clip(*self._whole), np.empty(len(points), int)
        for k, near in reversed(list(self._slabs(points, self.boxes))):
            owner[
                near[np.all((points[near] >= self.boxes[k, 0]) & (points[near] <= self.boxes[k, 1]), axis=1)]
            ] = k
        order = np.argsort(owner, kind="stable")
        return np.split(order, np.cumsum(np.bincount(owner, minlength=len(self)))[:-1])

    def problems(self, problem: Problem) -> tuple[list[Problem], list[Array]]:
        """Each window's, and where its sites stand among the whole problem's."""
        starts = np.cumsum([0] + [len(one.points) for one in problem.observed])
        each = list(zip(*(self.members(one.points) for one in problem.observed), strict=True))
        windows = [restricted(problem, box, own) for box, own in zip(self.boxes, each, strict=True)]
        return windows, [np.concatenate([a + b for a, b in zip(starts, own, strict=False)]) for own in each]

    def shares(self, points: Array) -> list[tuple[int, Array, Array, Array]]:
        """For each window with a say in some points: its index, theirs, their places beside it, and its
        weights. These add up to 1, and have two continuous derivatives.
        """
        found, total, margin = [], np.zeros(len(points)), SEAM * self.lengths
        wide = np.where(self.periods, [[-np.inf], [np.inf]], self._ends + np.array([-margin, margin]))
        for k, near in self._slabs(points, wide):
            places, (lower, upper) = self.beside(k, points[near]), self._ends[k]
            ramps = (0.5 + np.array([places - lower, upper - places]) / (2 * margin)).clip(0, 1)
            weights = np.prod(ramps**3 * (10 - 15 * ramps + 6 * ramps**2), axis=(0, 2))
            if (kept := weights > 0).any():
                found.append((k, near[kept], places[kept], weights[kept]))
                total[near[kept]] += weights[kept]
        return [(k, own, places, weights / total[own]) for k, own, places, weights in found]

    def beside(self, window: int, points: Array) -> Array:
        """Each moved by whole periods, to where it is nearest the window."""
        turns = (points - self.boxes[window].mean(axis=0)) / np.where(self.periods, self.periods, np.inf)
        return points - np.round(turns) * self.periods

    def touching(self, box: Array) -> Array:
        """The windows that have a say somewhere in a box."""
        gaps = np.abs(self.boxes.mean(axis=1) - box.mean(axis=0))
        gaps = np.where(self.periods, np.minimum(gaps, self.periods - gaps), gaps)
        reach = (np.ptp(self.boxes, axis=1) + np.ptp(box, axis=0)) / 2 + SEAM * self.lengths
        return np.flatnonzero(np.all(gaps <= reach, axis=1))

    def seams(self) -> Iterator[tuple[int, int, Array]]:
        """Each two windows that share a face, and points on it."""
        for first, box in enumerate(self.boxes):
            for axis in np.flatnonzero(~self._uncut[first]):
                wraps = self.periods[axis] and box[1, axis] == self._whole[1, axis]
                start = (self._whole[0] if wraps else box[1])[axis]
                for second in np.flatnonzero(self.boxes[:, 0, axis] == start).tolist():
                    other = self.boxes[second]
                    face = np.array([np.maximum(box[0], other[0]), np.minimum(box[1], other[1])])
                    face[:, axis] = box[1, axis]
                    widths = np.delete((face[1] - face[0]) / self.lengths, axis)
                    if np.all(widths > 0):
                        count = min(np.prod(_SEAM_POINTS * widths + 1), 150)
                        yield first, second, spread_points(face, int(count))

    def _slabs(self, points: Array, boxes: Array) -> Iterator[tuple[int, Array]]:
        """For each box, the points in its range along the longest coordinate, which spares the others."""
        axis = np.argmax(np.ptp(self._whole, axis=0) / np.ptp(self.boxes, axis=1).mean(axis=0))
        order = np.argsort(points[:, axis])
        column = points[order, axis]
        for k, (lower, upper) in enumerate(boxes[:, :, axis]):
            yield k, order[column.searchsorted(lower) : column.searchsorted(upper, "right")]


def _cut(
    problem: Problem, box: Array, sites: Array, lengths: Array, density: float, rows: float
) -> Iterator[Array]:
    """Across the coordinate with the most lengths, into shares of as many windows as the box needs."""
    empty: Sequence[Array] = [np.zeros(0, int)] * len(problem.observed)
    widths, points = (
        box[1] - box[0],
        sum(window_counts(restricted(problem, box, empty), lengths, density).values()),
    )
    count, along = 1, widths / lengths
    while count < len(sites) / (2 * LEAST_WINDOW_SITES) and points + len(sites) / count > rows:
        before, count = np.prod(along + 1), (more := count + 1 + count // 50)
        along = _shrunk(widths / lengths, more)
        points *= np.prod(along + 1) / before
    for axis in np.argsort(-widths / lengths, kind="stable") if count > 1 else ():
        # A long box is cut into whole numbers of slices, so that its windows come out about cubic.
        slices = round(widths[axis] / lengths[axis] / along[axis])
        first = round(count * (slices // 2) / slices) if slices > 1 else count // 2
        column, levels = np.sort(sites[:, axis]), np.unique(sites[:, axis])
        if len(levels) >= 2 * _LEVELS:
            least = max(column[LEAST_WINDOW_SITES - 1], levels[_LEVELS - 1 : _LEVELS + 1].mean())
            most = min(column[-LEAST_WINDOW_SITES - 1], levels[-_LEVELS - 1 : -_LEVELS + 1].mean())
            cut = np.clip(box[0, axis] + widths[axis] * first / count, least, most)
            below = sites[:, axis] <= cut
            if least <= most and (~below).sum() >= LEAST_WINDOW_SITES:
                break
    else:
        yield box
        return
    for side, own in enumerate((below, ~below)):
        half = box.copy()
        half[1 - side, axis] = cut
        yield from _cut(problem, half, sites[own], lengths, density, rows)


def _shrunk(along: Array, count: int) -> Array:
    """The sides of one of so many equal boxes, which are as near to cubes as the whole allows."""
    longest = np.sort(along)[::-1]
    sides = (np.cumprod(longest) / count) ** (1 / np.arange(1, len(along) + 1))
    return np.minimum(
        along, next(side for side, rest in zip(sides, [*longest[1:], 0], strict=True) if side >= rest)
    )
