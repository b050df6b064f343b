"""The unknown numbers of a fit, with their bounds and priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic
from pdekern.runtime.problem.spec import Parameter

_WIDE = 1e3  # the ratio of a parameter's bounds
_NETWORK = 5  # parameters with such bounds. With fewer, starts from the data do as well and sooner
_POSITIVE_NETWORK = 8  # the same for those that are merely positive, which people write of any model


@dataclass(frozen=True, eq=False)
class Parameters:
    """The last `levels` of them are the mean levels of unknown functions, which users are not shown."""

    each: tuple[Parameter, ...]
    levels: int = 0
    # What other runs say of them, as (rows, p + 1): a cost of |rows @ (params, 1)|^2 / 2.
    from_other_runs: Array | None = None

    def __len__(self) -> int:
        return len(self.each)

    @cached_property
    def names(self) -> list[str]:
        return [one.name for one in self.each[: len(self) - self.levels]]

    @cached_property
    def lower(self) -> Array:
        return np.array([one.lower for one in self.each], float)

    @cached_property
    def upper(self) -> Array:
        return np.array([one.upper for one in self.each], float)

    @cached_property
    def reciprocal(self) -> Array:
        return np.array([one.reciprocal for one in self.each], bool)

    @cached_property
    def declared(self) -> Array:
        """Each one's start, or else the middle of its prior, or else NaN."""
        _, mean, _, logged = self._priors
        middle = np.where(self.has_prior, np.where(logged, np.exp(mean * logged), mean), np.nan)
        starts = np.array([one.start for one in self.each], float)
        return np.where(np.isnan(starts), np.where(self.inside(middle), middle, np.nan), starts)

    @property
    def has_prior(self) -> Array:
        return self._priors[0]

    @property
    def lognormal(self) -> Array:
        return self._priors[3]

    @property
    def is_network(self) -> bool:
        """Whether so many may lie anywhere over decades that no one start can be trusted."""
        wide = (self.lower >= 0) & (self.upper >= _WIDE * self.lower)
        bounded = wide & (self.lower > 0) & (self.upper < np.inf)
        return bool(bounded.sum() >= _NETWORK or np.sum(wide & ~self.has_prior) >= _POSITIVE_NETWORK)

    def inside(self, params: Array) -> Array:
        return (self.lower < params) & (params < self.upper)

    def positive(self, params: Array) -> Array:
        """As far as the bounds allow."""
        return np.where(self.inside(np.abs(params)), np.abs(params), params)

    @cached_property
    def periods(self) -> Array:
        """Zero unless it is a phase whose every turn is as likely."""
        return np.array([one.period or 0.0 for one in self.each]) * ~self.has_prior

    def principal(self, params: Array) -> Array:
        """With each phase in the turn nearest to its start or to zero, as far as the bounds allow."""
        periods = np.where(self.periods > 0, self.periods, 1.0)
        lowest = np.nan_to_num(self.declared) - periods / 2
        lowest = np.maximum(np.minimum(lowest, self.upper - periods), self.lower)
        turned = params - periods * np.floor((params - lowest) / periods)
        return np.where((self.periods > 0) & self.inside(turned), turned, params)

    def oddness(self, params: Array) -> int:
        """How many are negative, or are phases past half a turn."""
        return int(np.sum(np.where(self.periods > 0, params > self.periods / 2, params < 0)))

    def within(self, lower: Sequence[float] | Array, upper: Sequence[float] | Array) -> "Parameters":
        bounds = zip(self.each, lower, upper, strict=True)
        return replace(self, each=tuple(replace(one, lower=a, upper=b) for one, a, b in bounds))

    def with_reciprocals(self, flags: Array) -> "Parameters":
        pairs = zip(self.each, flags & ~self.has_prior, strict=True)
        return replace(self, each=tuple(replace(one, reciprocal=bool(flag)) for one, flag in pairs))

    def limits(self, params: Array) -> tuple[Array, Array]:
        """The least and the greatest step. A reciprocal keeps its sign."""
        plain = np.array([self.lower - params, self.upper - params])
        if not self.reciprocal.any():
            return plain[0], plain[1]
        ends = np.array([self.lower, self.upper])
        with np.errstate(all="ignore"):
            limits = np.where(ends * params > 0, params * (1 - params / ends), [[-np.inf], [np.inf]])
        return np.where(self.reciprocal, limits[0], plain[0]), np.where(self.reciprocal, limits[1], plain[1])

    def moved(self, params: Array, step: Array) -> Array:
        if not self.reciprocal.any():
            return params + step
        return np.divide(params**2, params - step, out=params + step, where=self.reciprocal)

    def paths(self, params: Array, step: Array) -> list[Array]:
        """Where a step leads: along a straight line and, if it is long, along one in logarithms.

        A rate such as A exp(-E/T) has a valley that is straight only in the logarithm of A, and a
        conductivity that is far too large must shrink without changing sign.
        """
        scaled, straight = (
            (params != 0) & (step * np.sign(params) < 2.5 * np.abs(params)),
            self.moved(params, step),
        )
        ratios = np.divide(step, params, out=np.zeros(len(step)), where=scaled).clip(-2.5)
        if np.abs(ratios).max(initial=0) < 0.05:
            return [straight]
        ends = [straight, np.where(scaled, params * np.exp(ratios), straight)]
        if np.sum(np.abs(ratios) > 0.05) > 1:  # or only the parameter that moves most is a factor
            ends.append(np.where(np.abs(ratios) == np.abs(ratios).max(), ends[1], straight))
        return [end for end in ends if np.all((self.lower <= end) & (end <= self.upper))]

    def prior_rows(self, params: Array) -> tuple[Array, Array]:
        """Residuals and their Jacobian: half the sum of squares is minus the log prior, up to a constant."""
        used, mean, sd, logged = self._priors
        residual, jacobian = np.zeros(0), np.zeros((0, len(params)))
        if used.any():
            positive = np.where(logged, params, 1.0)
            # The lognormal density's factor 1/x moves the centre by the variance.
            residual = ((np.where(logged, np.log(positive) + sd**2, params) - mean) / sd)[used]
            jacobian = np.diag(1 / (sd * positive))[used]
        if (rows := self.from_other_runs) is None:
            return residual, jacobian
        return np.append(residual, rows @ np.append(params, 1.0)), np.vstack([jacobian, rows[:, :-1]])

    def cost(self, params: Array) -> float:
        """Minus the log prior, up to a constant."""
        residual = self.prior_rows(params)[0]
        return 0.5 * float(residual @ residual)

    def quadratic(
        self,
        params: Array,
        residual: Array,
        jacobian: Array,
        scales: Array,
        radius: float,
        pending: float = 0.0,
    ) -> Quadratic:
        """These rows and the priors', trusted over `radius` of the scales, which may be infinite."""
        scales = np.where(np.isfinite(scales), scales, np.abs(params) + (params == 0))
        local = Quadratic(residual, jacobian, scales, self.limits(params), radius * scales, pending)
        return local.with_rows(*self.prior_rows(params))

    def describe(self, params: Array) -> str:
        return ", ".join(f"{name} = {value:.4g}" for name, value in zip(self.names[:8], params, strict=False))

    @cached_property
    def _priors(self) -> tuple[Array, Array, Array, Array]:
        priors = [one.prior or ("", 0.0, 1.0) for one in self.each]
        families = np.array([family for family, _, _ in priors], str)
        mean, sd = np.array([numbers for _, *numbers in priors], float).reshape(-1, 2).T
        return families != "", mean, sd, families == "lognormal"
