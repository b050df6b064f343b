"""An unknown function of one coordinate: a level plus a sum of basis functions, mapped into its bounds."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import expit, logit

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import Splines, Stencil
from pdekern.runtime.problem.spec import Function


class Basis(Protocol):
    size: int
    breaks: Array

    def at(self, x: Array, order: int) -> Stencil: ...


def quintics(breaks: Array, periodic: bool = False) -> Splines:
    """The basis of every unknown function. Beyond its ends a function is level."""
    return Splines(breaks, 5, 1, periodic, [])


@dataclass(frozen=True, eq=False)
class Curve:
    declared: Function
    basis: Basis

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.declared.lower) or np.isfinite(self.declared.upper))

    def at(self, x: Array, order: int, level: float, coefficients: Array) -> tuple[Array, Array, Stencil]:
        """A derivative at n places, and its own derivatives by the level and by the coefficients."""
        if order > 2:
            raise DataError(
                f"the unknown function '{self.declared.name}' can be differentiated at most twice."
            )
        distinct, place = np.unique(x, return_inverse=True)
        centre, stencils = self.unbounded(level), [self.basis.at(distinct, m) for m in range(order + 1)]
        indices, b = stencils[0][0], [weights for _, weights in stencils]
        v = [np.sum(weights * coefficients[indices], axis=1) for weights in b]
        t = self.from_unbounded(centre + v[0])
        if order == 0:
            value, partials = t[0], [t[1]]
        elif order == 1:
            value, partials = t[1] * v[1], [t[2] * v[1], t[1]]
        else:
            value = t[2] * v[1] ** 2 + t[1] * v[2]
            partials = [t[3] * v[1] ** 2 + t[2] * v[2], 2 * t[2] * v[1], t[1]]
        weights = np.sum([partial[:, None] * each for partial, each in zip(partials, b, strict=True)], axis=0)
        return (
            value[place],
            partials[0][place] / self.from_unbounded(centre)[1],
            (indices[place], weights[place]),
        )

    def unbounded(self, value: float) -> Array:
        lower, upper = self.declared.lower, self.declared.upper
        if np.isfinite(upper - lower):
            return logit((value - lower) / (upper - lower))
        return np.log(min(value - lower, upper - value)) if self.bounded else np.asarray(value)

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
