"""An unknown function: a level plus a sum of basis functions, mapped into its bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy.special import expit, logit

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import grid_of
from pdekern.runtime.numerics.splines import Splines, Stencil
from pdekern.runtime.numerics.stencils import along_each, product
from pdekern.runtime.problem.spec import Function


def quintics(breaks: Array, periodic: bool = False) -> Splines:
    """The basis of a function of one coordinate. Beyond its ends a function is level."""
    return Splines(breaks, 5, 1, periodic, [])


def cubics(breaks: Array, periodic: bool = False) -> Splines:
    """The basis along each coordinate of a function of several, where a stencil's width counts for more."""
    return Splines(breaks, 3, 1, periodic, [])


@dataclass(frozen=True)
class Known:
    """The values that conditions give an unknown function."""

    points: Array
    values: Array
    free: Array  # points all over the domain


@dataclass(frozen=True, eq=False)
class Curve:
    """Its points have a column for each of the model's coordinates. See `Function.columns`."""

    declared: Function
    bases: tuple[Any, ...]  # as `Splines`, one for each of its coordinates, whose products make up its own
    known: Known | None = None  # values that conditions give it

    @cached_property
    def size(self) -> int:
        return math.prod(basis.size for basis in self.bases)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.declared.lower) or np.isfinite(self.declared.upper))

    def stencil(self, points: Array, axes: Sequence[int] = ()) -> Stencil:
        """Of the basis, differentiated once along each of `axes`."""
        pairs = zip(self.bases, self.declared.columns, strict=True)
        found, *others = (basis.at(points[:, axis], list(axes).count(axis)) for basis, axis in pairs)
        for basis, other in zip(self.bases[1:], others, strict=True):
            found = product(found, other, basis.size)
        if axes and self.declared.over:  # a field may pass its ends, and it is level there
            found[1][points[:, 0] != points[:, 0].clip(*self.bases[0].breaks[[0, -1]])] = 0.0
        return found

    def at(
        self, points: Array, orders: Sequence[int], level: float, own: Array
    ) -> tuple[Array, Array, Stencil]:
        """A derivative at n points, and its own derivatives by the level and by the coefficients `own`."""
        axes = [axis for axis, order in enumerate(orders) for _ in range(order)]
        if len(axes) > 2:
            raise DataError(
                f"the unknown function '{self.declared.name}' can be differentiated at most twice."
            )
        place: Array | slice = slice(None)
        if len(self.declared.axes) == 1:
            _, first, place = np.unique(points[:, self.declared.axes[0]], True, True)
            points = points[first]
        centre = self.unbounded(level)
        wanted = [tuple(each) for each in ([], axes[:1], axes[1:], axes)[: 2 ** len(axes)]]
        distinct = {each: self.stencil(points, each) for each in set(wanted)}
        stencils = [distinct[each] for each in wanted]
        indices, b = stencils[0][0], [weights for _, weights in stencils]
        own = (own + self._lift[0] + centre * self._lift[1] if self.known else own)[indices]
        v = [np.einsum("nk,nk->n", weights, own) for weights in b]
        t = self.from_unbounded(v[0] if self.known else centre + v[0])
        if not axes:
            value, partials = t[0], [t[1]]
        elif len(axes) == 1:
            value, partials = t[1] * v[1], [t[2] * v[1], t[1]]
        else:
            value = t[2] * v[1] * v[2] + t[1] * v[3]
            partials = [t[3] * v[1] * v[2] + t[2] * v[3], t[2] * v[2], t[2] * v[1], t[1]]
        weights = reduce(np.add, (partial[:, None] * each for partial, each in zip(partials, b, strict=True)))
        by_centre = np.einsum("nk,nk->n", weights, self._lift[1][indices]) if self.known else partials[0]
        return (
            value[place],
            by_centre[place] / self.from_unbounded(centre)[1],
            (indices[place], weights[place]),
        )

    def moved(self, level: float, step: float) -> float:
        """After a step that is straight on the unbounded scale, as the coefficients' steps are."""
        centre = self.unbounded(level)
        return float(self.from_unbounded(centre + step / self.from_unbounded(centre)[1])[0])

    def as_coefficients(self, level: float, step: float) -> Array:
        """The change in them that does what such a step does."""
        return self.level_shape * step / self.from_unbounded(self.unbounded(level))[1]

    @property
    def level_shape(self) -> Array:
        """The coefficients of how far the level moves it: not at all where its values are known."""
        return self._lift[1] if self.known else np.ones(self.size)

    @cached_property
    def _lift(self) -> Array:
        """The coefficients of two smooth functions. Where values are known, the first has them and the second
        is zero. Farthest from there they are 0 and 1, so the level is the value at that place.
        """
        from scipy.interpolate import RBFInterpolator  # slow to import
        from scipy.spatial import KDTree

        assert self.known
        widths = np.array([np.ptp(basis.breaks) for basis in self.bases])
        nodes = grid_of([basis.greville for basis in self.bases]) / widths
        points = self.known.points[:, list(self.declared.axes)] / widths
        near = self.known.free[:, list(self.declared.axes)] / widths
        points = np.vstack([points, near[np.argmax(KDTree(points).query(near)[0])]])
        values = np.zeros((len(points), 2))
        values[:-1, 0], values[-1, 1] = self.unbounded(self.known.values), 1.0
        at_nodes = RBFInterpolator(points, values, kernel="multiquadric", epsilon=2.0, smoothing=1e-7)(nodes)
        return along_each([basis.interpolation for basis in self.bases], at_nodes).T

    def unbounded(self, value: Array | float) -> Array:
        lower, upper = self.declared.lower, self.declared.upper
        if np.isfinite(upper - lower):
            return logit((value - lower) / (upper - lower))
        return np.log(np.minimum(value - lower, upper - value)) if self.bounded else np.asarray(value)

    def from_unbounded(self, v: Array) -> tuple[Array, Array, Array, Array]:
        """The function's value from the unbounded scale, with three derivatives."""
        lower, upper = self.declared.lower, self.declared.upper
        if np.isfinite(width := upper - lower):
            s = expit(v)
            rate = width * s * (1 - s)
            return lower + width * s, rate, rate * (1 - 2 * s), rate * (1 - 6 * s * (1 - s))
        if not self.bounded:
            return v, np.ones_like(v), 0 * v, 0 * v
        end, rate = (lower, np.exp(v)) if np.isfinite(lower) else (upper, -np.exp(v))
        return end + rate, rate, rate, rate
