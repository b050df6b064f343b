"""Newton steps on the logarithms of variances and lengths, with the average information as the curvature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.steps import bounded_step


@dataclass(frozen=True)
class Hyperprior:
    """For each of some logarithms: its bounds, a weak normal prior, and the longest step to take."""

    lower: Array
    upper: Array
    centre: Array
    width: Array
    stride: Array

    @classmethod
    def of(cls, rows: Sequence[tuple[float, float, float, float, float]]) -> "Hyperprior":
        """From a row for each, whose bounds and centre are not yet logarithms."""
        table = np.array(rows, float).reshape(-1, 5).T
        return cls(*np.log(table[:3]), *table[3:])

    @classmethod
    def joined(cls, parts: Sequence["Hyperprior"]) -> "Hyperprior":
        return cls(*np.hstack([np.zeros((5, 0)), *(list(vars(part).values()) for part in parts)]))

    def cost(self, hyper: Array) -> float:
        return 0.5 * float(np.sum(((hyper - self.centre) / self.width) ** 2))


class Scored(Protocol):
    """A marginal likelihood at one value of its hyperparameters."""

    @property
    def hyper(self) -> Array: ...

    @property
    def objective(self) -> float:
        """Its negative logarithm."""

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient of `objective`, and a positive semidefinite stand-in for its Hessian."""


T = TypeVar("T", bound=Scored)


def scoring_steps(current: Scored, prior: Hyperprior) -> Callable[[float], tuple[Array, float]]:
    """From a share of the prior's strides: the best step within it, and the gain that this promises."""
    (gradient, curvature), hyper = current.derivatives(), current.hyper
    gradient = gradient + (hyper - prior.centre) / prior.width**2
    curvature = curvature + np.diag(prior.width**-2.0)
    values, vectors = np.linalg.eigh(curvature)
    roots = np.sqrt(np.maximum(values, 1e-12 * values.max() + 1e-300))

    def within(radius: float) -> tuple[Array, float]:
        stride = radius * prior.stride
        limits = np.maximum(prior.lower - hyper, -stride), np.minimum(prior.upper - hyper, stride)
        move = bounded_step(roots[:, None] * vectors.T, vectors.T @ gradient / roots, *limits)
        return move, float(-move @ (gradient + 0.5 * curvature @ move))

    return within


def score(
    evaluate: Callable[[Array], T], current: T, prior: Hyperprior, steps: int, tolerance: float
) -> tuple[T, float]:
    """Up to so many trust-region steps. Returns the best point, and what the last step gained."""
    radius, gain = 1.0, 0.0
    for _ in range(steps):
        propose, hyper, gain = scoring_steps(current, prior), current.hyper, 0.0
        for _ in range(3):
            move, promised = propose(radius)
            if promised < 0.3 * tolerance:
                break
            trial = evaluate(hyper + move)
            gained = current.objective + prior.cost(hyper) - trial.objective - prior.cost(trial.hyper)
            if gained > 0.02 * promised:  # a leap to the far side of the peak would look like convergence
                current, gain = trial, gained
                radius = min(1.0, 1.5 * radius) if gained > 0.5 * promised else 0.7 * radius
                break
            radius = 0.3 * np.max(np.abs(move) / prior.stride)
        if gain < tolerance:
            break
    return current, gain
