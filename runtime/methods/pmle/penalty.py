"""The physics violation of a regression's mean, as a penalty on its hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.gp.fields import Field
from pdekern.runtime.methods.pmle import marginal
from pdekern.runtime.methods.pmle.regression import NO_PARAMS, Regression
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.lbfgsb import Minimum, minimise
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.numerics.progress import counted
from pdekern.runtime.problem.problem import Linearised

_KNEE = 0.05  # of the equation's size: where a robust loss leaves the square

# Of a squared residual in units of the knee: the loss, and its derivative.
LOSSES: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "square": lambda square: (square, np.ones_like(square)),
    "huber": lambda square: (2 * square / (np.sqrt(1 + square) + 1), 1 / np.sqrt(1 + square)),
    "cauchy": lambda square: (np.log1p(square), 1 / (1 + square)),
}


@dataclass(frozen=True)
class Violation:
    """The sum over the equations of a weight times the mean loss of the residuals at the points."""

    regression: Regression
    points: Array
    weights: Array  # for each equation
    sizes: Array  # of each equation's terms; only a robust loss reads them
    loss: str = "square"

    def descend(self, starts: Array) -> list[Minimum]:
        """Minimise the penalised likelihood from each start."""
        regression = self.regression
        if self._is_generated:
            weight = float(self.weights[0] / len(self.points))
            return marginal.descend(
                regression.module,
                regression.data,
                regression.means,
                starts,
                regression.bounds,
                self.points,
                weight,
            )
        return [
            minimise(lambda x: regression.objective(x, self), start, regression.bounds)
            for start in counted(starts, "starts")
        ]

    @property
    def _is_generated(self) -> bool:
        """Whether the module's PV computes it. That has one weight, and the square."""
        stage = self.loss == "square" and np.ptp(self.weights) == 0
        return bool(stage or not self.weights.any())

    def __call__(self, hyper: Array, alpha: Array) -> tuple[float, Array, Array]:
        """The penalty, with its derivatives by the hyperparameters and by the mean's weights."""
        regression, problem, covariance = self.regression, self.regression.problem, self._covariance
        cross = np.array([covariance(term[None], np.ones(1), hyper) for term in problem.terms])
        values = alpha @ cross
        values[: len(regression.means)] += regression.means[:, None]
        total, by_values = 0.0, np.zeros_like(values)
        with np.errstate(all="ignore"):  # the optimiser steps back from what is not finite
            for index, weight, size in zip(regression.equations, self.weights, self.sizes, strict=True):
                relation, knee = problem.relation(index, self.points, values, NO_PARAMS), _KNEE * size
                loss, slope = LOSSES[self.loss]((relation.value / knee) ** 2)
                total += weight * knee**2 * loss.mean()
                by_values += 2 * weight / len(self.points) * slope * relation.value * relation.by_terms
            by_hyper = covariance(problem.terms, by_values, hyper, gradient=True).sum(axis=2) @ alpha
            return total, by_hyper, np.einsum("tji,ti->j", cross, by_values)

    def _covariance(self, terms: Array, coefficients: Array, hyper: Array, gradient: bool = False) -> Array:
        regression, side = self.regression, (terms, coefficients, self.points)
        return regression.spec.covariance(regression.side, side, hyper, gradient)


def collocation_points(regression: Regression, collocation: int | Array | None) -> Array:
    """The user's points, or so many that fill the domain."""
    if isinstance(collocation, np.ndarray):
        return collocation
    usual = int(np.clip(len(regression.data.values), 100 * regression.box.shape[1], 1000))
    return spread_points(regression.box, collocation or usual)


def residuals(regression: Regression, field: Field, points: Array) -> list[Linearised]:
    """Each equation at the points, with the field's mean put in."""
    problem = regression.problem
    values = field.values(problem.terms, points)
    return [problem.relation(index, points, values, NO_PARAMS) for index in regression.equations]


def term_sizes(regression: Regression, field: Field, points: Array) -> Array:
    """For each equation, the typical sum of its terms' magnitudes: the unit that its residual is read in."""
    problem, sizes = regression.problem, []
    # About the prior mean, so that an offset of the data changes nothing.
    swings = field.values(problem.terms, points)
    swings[: len(regression.means)] -= regression.means[:, None]
    for index, relation in zip(regression.equations, residuals(regression, field, points), strict=True):
        terms = relation.by_terms * swings
        size = np.abs(terms).sum(axis=0) + np.abs(relation.value - terms.sum(axis=0))
        refuse_not_finite(regression, index, points, size)
        sizes.append(np.sqrt(np.mean(size**2)) or 1.0)
    return np.array(sizes)


def refuse_not_finite(regression: Regression, index: int, points: Array, values: Array) -> None:
    spec = regression.spec
    for point in points[~np.isfinite(values)]:
        raise FitError(
            f"'{spec.relations[index].name}' is not finite at {spec.place(point)}. Check it for a division "
            "by zero, or a root or logarithm of a negative value, or give 'collocation' points that avoid "
            "the place."
        )
