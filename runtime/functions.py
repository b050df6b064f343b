"""Functions that a model names: logged inputs, and unknown functions as a few parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from pdekern.errors import DataError
from pdekern.runtime.measurements import Array, Logged

HELD = 0.05  # of an input's span: how far its end values are held
MODES = 32  # of an unknown function
_MOST_TURNS = {True: 2000, False: 80}  # with steps, and without
_MARGIN = 0.25  # its cosines run this far past each end, so that its slope there is free


class Input:
    """Straight lines between its values, or each value held until the next."""

    def __init__(self, name: str, logged: Logged, steps: bool) -> None:
        self.name, self.logged, self.steps = name, logged, steps
        self.knots = [np.unique(column) for column in logged.points.T]
        if np.prod([len(knots) for knots in self.knots]) != len(logged.values):
            raise DataError(
                f"the input '{name}' needs a value at every combination of its coordinates' values."
            )
        order = np.lexsort(logged.points.T[::-1])
        self._grid = logged.values[order].reshape([len(knots) for knots in self.knots])

    def require_covers(self, corners: Array, names: list[str]) -> None:
        for knots, (lower, upper), name in zip(self.knots, corners.T, names, strict=True):
            margin = HELD * np.ptp(knots) * (1 + 1e-9)
            # A step holds until the next, so the last one may last as long as any other.
            last = np.diff(knots).max(initial=0) if self.steps else 0.0
            if lower < knots[0] - margin or upper > knots[-1] + max(margin, last):
                raise DataError(
                    f"the input '{self.name}' is known for {name} from {knots[0]:g} to {knots[-1]:g}, and "
                    f"the model needs it from {lower:g} to {upper:g}. Extend its table, or narrow the "
                    "domain."
                )

    def turns(self, axis: int) -> Array:
        """The knots that a mesh should break at: every jump, or the sharpest kinks."""
        knots, grid = self.knots[axis], np.moveaxis(self._grid, axis, 0).reshape(len(self.knots[axis]), -1)
        if self.steps:
            knots, sharpness = knots[1:], np.abs(np.diff(grid, axis=0)).max(axis=1, initial=0)
        else:
            slopes = np.diff(grid, axis=0) / np.diff(knots)[:, None]
            sharpness = np.abs(np.diff(slopes, axis=0, prepend=0, append=0)).max(axis=1)
        chosen = np.argsort(-sharpness)[: _MOST_TURNS[self.steps]]
        return knots[chosen[sharpness[chosen] > 1e-9 * sharpness.max(initial=0)]]

    def at(self, points: Array, orders: Array) -> Array:
        """A derivative at (n, own coordinates) points."""
        if max(orders) > 1:
            raise DataError(
                f"the input '{self.name}' is made of straight lines, which have no second derivative."
            )
        corners: list[tuple[tuple[np.ndarray, ...], Array]] = [((), np.ones(len(points)))]
        for knots, x, order in zip(self.knots, points.T, orders, strict=True):
            left = np.searchsorted(knots[1:] if self.steps else knots[1:-1], x, "right")
            sides = [(left, np.full(len(x), 1.0 - order))]
            if not self.steps and len(knots) > 1:
                width = knots[left + 1] - knots[left]
                part = (x - knots[left]) / width
                weight = (np.abs(part - 0.5) <= 0.5) / width if order else part.clip(0, 1)
                sides = [(left, 1 - order - weight), (left + 1, weight)]
            corners = [
                ((*index, side), weight * factor) for index, weight in corners for side, factor in sides
            ]
        return np.sum([self._grid[index] * weight for index, weight in corners], axis=0)


@dataclass(frozen=True)
class Unknown:
    """Its parameters are a level and the amplitudes of cosines, which act on a scale that has no bounds."""

    name: str
    span: tuple[float, float]
    lower: float
    upper: float

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite([self.lower, self.upper]).any())

    @cached_property
    def _frequencies(self) -> Array:
        return np.pi * np.arange(1, MODES + 1) / (np.ptp(self.span) * (1 + 2 * _MARGIN))

    def spectrum(self, length: float) -> Array:
        """The amplitudes' variances for a Matérn 5/2 process of about unit variance. `length` is in spans."""
        density = (1 + (self._frequencies * length * np.ptp(self.span)) ** 2 / 5) ** -3
        return 2 * density / (density.sum() + 0.5)

    def at(self, x: Array, order: int, params: Array) -> tuple[Array, Array]:
        """A derivative, and its (parameters, points) derivatives by the level and the amplitudes."""
        if order > 2:
            raise DataError(f"the unknown function '{self.name}' can be differentiated at most twice.")
        distinct, place = np.unique(x, return_inverse=True)
        centre = self._unbounded(params[0])
        phase = np.outer(
            self._frequencies, distinct.clip(*self.span) - self.span[0] + _MARGIN * np.ptp(self.span)
        )
        # Rows of each: by the level, then by each amplitude.
        waves = [
            np.vstack(
                [
                    np.full(len(distinct), (m == 0) / self._bounded(centre)[1]),
                    self._frequencies[:, None] ** m * np.cos(phase + m * np.pi / 2),
                ]
            )
            for m in range(order + 1)
        ]
        v = [params[1:] @ wave[1:] for wave in waves]
        t = self._bounded(centre + v[0])
        if order == 0:
            value, slopes = t[0], t[1] * waves[0]
        elif order == 1:
            value, slopes = t[1] * v[1], t[2] * v[1] * waves[0] + t[1] * waves[1]
        else:
            value = t[2] * v[1] ** 2 + t[1] * v[2]
            slopes = (
                (t[3] * v[1] ** 2 + t[2] * v[2]) * waves[0] + 2 * t[2] * v[1] * waves[1] + t[1] * waves[2]
            )
        return value[place], slopes[:, place]

    def _unbounded(self, value: float) -> Array:
        if np.isfinite(self.upper - self.lower):
            return logit((value - self.lower) / (self.upper - self.lower))
        return np.log(min(value - self.lower, self.upper - value)) if self.bounded else np.asarray(value)

    def _bounded(self, v: Array) -> tuple[Array, Array, Array, Array]:
        """The function's value from the unbounded scale, with three derivatives."""
        if np.isfinite(width := self.upper - self.lower):
            s = expit(v)
            rate = width * s * (1 - s)
            return self.lower + width * s, rate, rate * (1 - 2 * s), rate * (1 - 6 * s * (1 - s))
        if not self.bounded:
            return v, np.ones_like(v), 0 * v, 0 * v
        end, rate = (self.lower, np.exp(v)) if np.isfinite(self.lower) else (self.upper, -np.exp(v))
        return end + rate, rate, rate, rate
