"""The error of a discretisation that only a second fit, on a finer one, can tell."""

from dataclasses import dataclass

import numpy as np

from pdekern.runtime.inference import tuning
from pdekern.runtime.inference.objective import Laplace
from pdekern.runtime.numerics.arrays import Array


@dataclass(frozen=True)
class Refit:
    """What the last refinement did to each estimate. The defaults stand for none so far."""

    moved: Array | float = np.inf
    chance: Array | float = 0.0  # the sd of that move, where it came from information that had been unused
    left: Array | float = 1.0  # the share of the move that may be still to come
    sharper: bool = False  # whether an sd fell so far that it may fall further
    bias: Array | float = 0.0  # the size of what has been taken out of the present estimates

    @classmethod
    def between(cls, coarse: Laplace, fine: Laplace) -> "Refit":
        moved, old, new = np.abs(fine.estimate - coarse.estimate), coarse.quadratic.sd, fine.quadratic.sd
        if not fine.iterate.policy.composite:
            return cls(moved, sharper=bool(fine.settled_gain and np.any(new < tuning.SHARPER * old)))
        # Hausman's test, with a floor since the blocks are not nested. Errors fall at least as sds do.
        return cls(moved, np.sqrt(np.maximum(old**2 - new**2, 0.25 * new**2)), np.clip(new / old, 0.5, 1.0))

    @property
    def shift(self) -> Array:
        """How far a yet finer discretisation may move each estimate."""
        excess = np.sqrt(np.maximum(self.moved**2 - self.chance**2, 0))
        return np.hypot(self.left * excess, tuning.BIAS_LEFT * self.bias)

    def confirms(self, laplace: Laplace) -> bool:
        """Whether the two fits agree well enough to stop at this one."""
        local = laplace.quadratic
        allowed = laplace.iterate.policy.refit_tolerance * local.sd
        allowed = allowed + tuning.CHANCE * self.chance + tuning.BIAS_LEFT * self.bias
        moving = np.any(self.moved > np.maximum(allowed, 1e-6 * local.scales))
        return np.ndim(self.moved) > 0 and not (moving or self.sharper)

    def worst_shift(self, laplace: Laplace) -> Array:
        """Past this, the discretisation decides the answer."""
        local = laplace.quadratic
        return np.maximum(tuning.WORST_SHIFT * (local.sd + self.chance) + self.bias, 1e-3 * local.scales)
