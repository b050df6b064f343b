"""A function that is given as a table, and its course between the table's values."""

import math
from copy import copy
from functools import cached_property

import numpy as np
import scipy  # which loads `ndimage` only when it is used

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.data import Logged
from pdekern.runtime.problem.spec import Function

_HELD = 0.05  # of an input's span: how far its end values are held
_MOST_CORNERS = 20_000  # that a mesh breaks at, in one coordinate; in more, a hundredth of it
_DEGREES = (1, 3, 5)
_CLEARLY = 4.0  # a higher degree must cut the mean square error in predicting a left-out sample by this


class Input:
    """Steps, straight lines, pulses, or a sampled signal.

    A signal of one coordinate is interpolated by local polynomials, each of the degree that best predicts
    the neighbouring samples when they are left out. That also tells how far off it may be between them.
    """

    def __init__(self, declared: Function, logged: Logged) -> None:
        self.name, self.steps = declared.name, declared.steps
        self.knots = [np.unique(column) for column in logged.points.T]
        shape = [len(knots) for knots in self.knots]
        if np.prod(shape) != len(logged.values):
            raise DataError(
                f"the input '{self.name}' needs a value at every combination of its coordinates' values."
            )
        self._grid = logged.values[np.lexsort(logged.points.T[::-1])].reshape(shape)
        # On each interval, with s from 0 to 1, s (1 - s) times a cubic in s is added to the straight line.
        self._bends: Array | None = None
        self.errors = np.zeros(0)  # at the middle of each interval: a likely error, with its likelier sign
        if len(shape) == 1 and shape[0] > 2 and not (declared.steps or declared.lines or declared.pulses):
            self._bends, self.errors = _course(self.knots[0], self._grid)

    @property
    def is_straight(self) -> bool:
        return self._bends is None

    @property
    def values(self) -> Array:
        """At its knots."""
        return self._grid

    @property
    def span(self) -> Array:
        """The corners of its table."""
        return np.array([knots[[0, -1]] for knots in self.knots]).T

    @cached_property
    def contents(self) -> int:
        """The same for equal tables."""
        return hash((self._grid.tobytes(), *(knots.tobytes() for knots in self.knots)))

    @property
    def is_binary(self) -> bool:
        return len(np.unique(self._grid)) == 2

    def straight(self) -> "Input":
        other = copy(self)
        other._bends, other.errors = None, np.zeros(0)
        return other

    def perturbed(self, factors: Array) -> "Input":
        """Another course through the same samples, off by these multiples of `errors`."""
        other = copy(self)
        if self._bends is not None:
            other._bends = self._bends + np.outer(4 * factors * self.errors, [1, 0, 0, 0])
        return other

    def require_covers(self, corners: Array, names: list[str]) -> None:
        for knots, (lower, upper), name in zip(self.knots, corners.T, names, strict=True):
            margin = _HELD * np.ptp(knots) * (1 + 1e-9)
            # A step holds until the next, so the last one may last as long as any other.
            last = np.diff(knots).max(initial=0) if self.steps else 0.0
            if lower < knots[0] - margin or upper > knots[-1] + max(margin, last):
                raise DataError(
                    f"the input '{self.name}' is known for {name} from {knots[0]:g} to {knots[-1]:g}, and "
                    f"the model needs it from {lower:g} to {upper:g}. Extend its table, or narrow the "
                    "domain."
                )

    def corners(self, axis: int, coordinates: int) -> Array:
        """The knots that a mesh of so many coordinates should break at: jumps, or the sharpest kinks."""
        knots, grid = self.knots[axis], np.moveaxis(self._grid, axis, 0).reshape(len(self.knots[axis]), -1)
        if self.steps:
            knots, sharpness = knots[1:], np.abs(np.diff(grid, axis=0)).max(axis=1, initial=0)
        else:
            slopes = np.diff(grid, axis=0) / np.diff(knots)[:, None]
            sharpness = np.abs(np.diff(slopes, axis=0, prepend=0, append=0)).max(axis=1)
        least = 1e-9 * sharpness.max(initial=0)
        if self._bends is not None:
            curved = np.r_[False, self._bends.any(axis=1), False]
            sharpness[curved[1:] & curved[:-1]] = 0.0
        most = _MOST_CORNERS if self.steps or coordinates == 1 else _MOST_CORNERS // 100
        chosen = np.argsort(-sharpness)[:most]
        return knots[chosen[sharpness[chosen] > least]]

    def along(self, x: Array, order: int) -> Array:
        """As `at`, for a table of one argument. The second derivative is that between its knots."""
        if order < 2:
            return self.at(np.nan_to_num(x)[:, None], np.array([order])) + 0.0 * x
        if self._bends is None:
            return np.zeros(len(x))
        left = np.searchsorted(self.knots[0][1:-1], x, "right")
        width, (a, b, c, d) = np.diff(self.knots[0])[left], self._bends[left].T
        s = (x - self.knots[0][left]) / width
        curvature = 2 * (b - a) + s * (6 * (c - b) + s * (12 * (d - c) - 20 * d * s))
        return np.where((s >= 0) & (s <= 1), curvature / width**2, 0.0)

    def at(self, points: Array, orders: Array) -> Array:
        """A derivative at (n, own coordinates) points."""
        if max(orders) > 1:
            raise DataError(f"the input '{self.name}' is a table of values, which has no second derivative.")
        corners: list[tuple[tuple[Array, ...], Array]] = [((), np.ones(len(points)))]
        bend: Array | float = 0.0
        for knots, x, order in zip(self.knots, points.T, orders, strict=True):
            left = np.searchsorted(knots[1:] if self.steps else knots[1:-1], x, "right")
            sides = [(left, np.full(len(x), 1.0 - order))]
            if not self.steps and len(knots) > 1:
                width = knots[left + 1] - knots[left]
                part = (x - knots[left]) / width
                s = part.clip(0, 1)
                weight = (s == part) / width if order else s
                sides = [(left, 1 - order - weight), (left + 1, weight)]
                if self._bends is not None:
                    a, b, c, d = self._bends[left].T
                    cubic, slope = a + s * (b + s * (c + s * d)), b + s * (2 * c + 3 * s * d)
                    bend = (
                        ((1 - 2 * s) * cubic + s * (1 - s) * slope) * weight if order else s * (1 - s) * cubic
                    )
            corners = [
                ((*index, side), weight * factor) for index, weight in corners for side, factor in sides
            ]
        return np.sum([self._grid[index] * weight for index, weight in corners], axis=0) + bend


def _course(x: Array, y: Array) -> tuple[Array, Array]:
    """For each interval, the (intervals, 4) coefficients of its bend, and the error at its middle."""
    intervals, inner = np.arange(len(x) - 1), np.arange(1, len(x) - 1)
    s = np.linspace(0.2, 0.8, 4)
    bends, errors, least = np.zeros((len(x) - 1, 4)), np.zeros(len(x) - 1), np.full(len(x) - 1, np.inf)
    for degree in (degree for degree in _DEGREES if len(x) > 2 * degree):
        around = (inner - (degree + 1) // 2).clip(0, len(x) - degree - 2)[:, None] + np.arange(degree + 2)
        others = around[around != inner[:, None]].reshape(len(inner), -1)
        missed = np.pad(y[inner] - _lagrange(x[others], y[others], x[inner]), 1, "edge")
        signed, square = missed[1:] + missed[:-1], (missed[1:] ** 2 + missed[:-1] ** 2) / 2
        typical = scipy.ndimage.uniform_filter1d(square, 7, mode="nearest")
        better = _CLEARLY * typical < least
        least = np.where(better, typical, least)
        # Halving a gap halves a random walk's variance, and cuts a smooth signal's error at least fourfold.
        factor = math.sqrt(0.5) if degree == 1 else 0.25
        errors[better] = factor * np.copysign(np.sqrt(square), signed)[better]
        if degree > 1:
            used = (intervals - degree // 2).clip(0, len(x) - degree - 1)[:, None] + np.arange(degree + 1)
            above = [
                _lagrange(x[used], y[used], x[:-1] + k * np.diff(x)) - y[:-1] - k * np.diff(y) for k in s
            ]
            bends[better] = np.linalg.solve((s * (1 - s))[:, None] * np.vander(s, 4, True), above).T[better]
    return bends, errors


def _lagrange(x: Array, y: Array, at: Array) -> Array:
    """The polynomial through each row of (n, k) points, at one place for each row, by Neville's scheme."""
    for gap in range(1, x.shape[1]):
        left, right = x[:, :-gap] - at[:, None], x[:, gap:] - at[:, None]
        y = (right * y[:, :-1] - left * y[:, 1:]) / (right - left)
    return y[:, 0]
