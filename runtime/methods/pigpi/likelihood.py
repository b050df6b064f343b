"""How far a reduced field is from one series of readings."""

import numpy as np

from pdekern.runtime.gp.reduced import Processes
from pdekern.runtime.methods.pigpi.rows import data_rows
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.problem.problem import Problem


class Likelihood:
    """Readings of a field itself fold into a quadratic about `z`, so their number then costs nothing."""

    def __init__(
        self, problem: Problem, processes: Processes, observed: Observed, params: Array, z: Array
    ) -> None:
        self.observed, self.rows = observed, data_rows(problem, processes, observed)
        if self.rows.constant:
            self.own = processes.slices[problem.spec.fields.index(observed.name)]
            jacobian = self.jacobian(params, z)[:, len(params) :][:, self.own]
            errors = np.sqrt(observed.counts) * self.errors(params, z)
            self.start, self.level = z[self.own], errors @ errors + observed.scatter
            self.slope, self.quadratic = errors @ jacobian, jacobian.T @ jacobian

    def errors(self, params: Array, z: Array) -> Array:
        return self.rows.at(params, z).value - self.observed.values

    def jacobian(self, params: Array, z: Array) -> Array:
        """Of the errors by params and z, each weighted by the root of its count."""
        fitted = self.rows.at(params, z)
        return (
            np.hstack([fitted.by_params.T, self.rows.jacobian(fitted.by_terms)])
            * np.sqrt(self.observed.counts)[:, None]
        )

    def squares(self, params: Array, z: Array, weight: float, gradient: Array) -> float:
        """The sum of squared errors. Half its gradient, times `weight`, is added to `gradient`."""
        by_params, by_z = gradient[: len(params)], gradient[len(params) :]
        if self.rows.constant:
            change = z[self.own] - self.start
            slope = self.slope + self.quadratic @ change
            by_z[self.own] += weight * slope
            return max(self.level + change @ (self.slope + slope), 0.0)
        fitted = self.rows.at(params, z)
        errors = fitted.value - self.observed.values
        weighted = self.observed.counts * errors
        by_params += weight * fitted.by_params @ weighted
        self.rows.pull_back(fitted.by_terms, weight * weighted, by_z)
        return float(errors @ weighted) + self.observed.scatter
