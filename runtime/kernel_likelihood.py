"""The kernel solver's evidence as a function of the parameters and the noise, for the sampler."""

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.kernel_algebra import Factor, KernelField, Rows
from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Problem


class KernelLikelihood:
    """The density of the data given the model, at the fit's points and hyperparameters.

    It is exact for a linear model. A nonlinear one stays linearised about the fitted field.
    """

    def __init__(self, problem: Problem, field: KernelField, params: Array) -> None:
        rows = field.factor.rows
        self.problem, self.points, self.first = problem, rows.points, rows.constraints
        self.hyper, self.slack = field.factor.hyper, field.factor.slack
        self.values = field.values(problem.terms, rows.points)
        self.means = (field.means[problem.terms[:, 0]] * ~problem.terms[:, 1:].any(axis=1))[:, None]
        self.owners = self._owners(rows, params)

    def __call__(self, params: Array, noise: Array) -> float:
        problem, values = self.problem, self.values
        coefficients, offsets = np.empty_like(values), np.empty(len(self.points))
        for index in problem.constraints:
            own = np.flatnonzero(self.owners == index)
            relation = problem.relation(index, self.points[own], values[:, own], params)
            coefficients[:, own], offsets[own] = relation.by_terms, relation.value
        variances, repeats, start = np.zeros(len(offsets)), 0.0, self.first
        for observed, sd in zip(problem.observed, noise, strict=True):
            part = slice(start, start + len(observed.points))
            quantity = problem.measured(observed, observed.points, values[:, part], params)
            coefficients[:, part], offsets[part] = quantity.by_terms, quantity.value - observed.values
            variances[part], start = sd**2 / observed.counts, part.stop
            repeats += (observed.counts - 1).sum() * np.log(sd) + 0.5 * observed.scatter / sd**2
        target = np.sum(coefficients * (values - self.means), axis=0) - offsets
        if not np.isfinite(target).all():
            return -np.inf
        rows = Rows(self.points, coefficients, target, np.empty((len(target), 0)), self.first)
        try:
            return (
                -Factor(problem.module, rows, self.hyper, self.slack, variances).surprise(
                    self.first, np.empty(0)
                )
                - repeats
            )
        except FitError:
            return -np.inf

    def _owners(self, rows: Rows, params: Array) -> Array:
        """The relation behind each constraint row: of those that hold there, the nearest operator."""
        problem, first = self.problem, self.first
        points, values = rows.points[:first], self.values[:, :first]
        sizes = np.sqrt(np.mean((self.values - self.means) ** 2, axis=1, keepdims=True))
        actual, matches = rows.coefficients[:, :first] * sizes, []
        for index in problem.constraints:
            lower, upper = problem.region(index)
            holds = problem.is_equation(index) | np.all((points >= lower) & (points <= upper), axis=1)
            operator = np.nan_to_num(problem.relation(index, points, values, params).by_terms) * sizes
            match = np.abs(np.sum(operator * actual, axis=0)) / np.maximum(
                np.linalg.norm(operator, axis=0), 1e-300
            )
            matches.append(np.where(holds, match, -1.0))
        return np.array(problem.constraints)[np.argmax(matches, axis=0)]
