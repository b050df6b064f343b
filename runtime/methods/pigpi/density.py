"""The PIGPI density of parameters, noise and field."""

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.gp.reduced import Processes
from pdekern.runtime.methods.pigpi.constraints import Constraints, Refactorised
from pdekern.runtime.methods.pigpi.likelihood import Likelihood
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem

_LEAST_NOISE = 0.02  # of the regression's: the equation itself is held no closer


class Density:
    """Prior times likelihood times constraints. `tempering` divides the prior's term, as it does theirs.

    `amplitude` multiplies the variance of every process. The state is the parameters, the log of each
    noise sd, then the coefficients z.
    """

    def __init__(
        self,
        problem: Problem,
        processes: Processes,
        constraints: Constraints | Refactorised,
        tempering: float,
        params: Array,
        noise: Array,
        z: Array,
    ) -> None:
        self.problem, self.processes, self.constraints = problem, processes, constraints
        self.tempering, self.amplitude = tempering, 1.0
        self.params, self.noise, self.z = params, noise, z
        self.least_noise, self.points = _LEAST_NOISE * noise, processes.members[0].points
        self.likelihoods = [
            Likelihood(problem, processes, observed, params, z) for observed in problem.observed
        ]
        self.readings = np.array([observed.counts.sum() for observed in problem.observed])

    @property
    def mode(self) -> Array:
        return np.r_[self.params, np.log(self.noise), self.z]

    def __call__(self, state: Array) -> tuple[float, Array]:
        first, last = len(self.params), len(self.params) + len(self.noise)
        params, log_noise, z = state[:first], state[first:last], state[last:]
        try:
            cost, gradient, squares, _ = self.cost(params, np.exp(log_noise), z)
        except FitError:  # an unaugmented covariance with no factor
            return -np.inf, np.zeros(len(state))
        by_noise = self.readings - squares * np.exp(-2 * log_noise)
        return -cost, -np.concatenate([gradient[:first], by_noise, gradient[first:]])

    def cost(self, params: Array, noise: Array, z: Array) -> tuple[float, Array, Array, float]:
        """Minus the log density, its gradient by params and z, each series' squares, and the prior's."""
        first, part = len(params), self.constraints.cost(params, z)
        square = part.square + 0.5 * float(z @ z) / self.tempering
        gradient = part.by_square / self.amplitude + part.by_log_determinant
        gradient[first:] += z / (self.tempering * self.amplitude)
        cost, squares = square / self.amplitude + part.log_determinant, np.empty(len(noise))
        for k, (likelihood, sd) in enumerate(zip(self.likelihoods, noise, strict=True)):
            squares[k] = likelihood.squares(params, z, sd**-2, gradient)
            cost += 0.5 * squares[k] / sd**2 + self.readings[k] * np.log(sd)
        return cost, gradient, squares, 2 * square

    def information(self) -> tuple[Array, list[Array]]:
        """Gauss-Newton's curvature in params and z, and each series' Jacobian in units of its noise."""
        first, jacobians = len(self.params), []
        curvature = self.constraints.curvature(self.params, self.z) / self.amplitude
        curvature[first:, first:] += np.eye(len(self.z)) / (self.tempering * self.amplitude)
        for likelihood, sd in zip(self.likelihoods, self.noise, strict=True):
            jacobians.append(likelihood.jacobian(self.params, self.z) / sd)
            used = np.flatnonzero(jacobians[-1].any(axis=0))
            curvature[np.ix_(used, used)] += jacobians[-1][:, used].T @ jacobians[-1][:, used]
        return curvature, jacobians

    def curvature(self) -> Array:
        first, series = len(self.params), len(self.noise)
        places = np.full(series, first)
        curvature = np.insert(np.insert(self.information()[0], places, 0.0, axis=0), places, 0.0, axis=1)
        curvature[first : first + series, first : first + series] = np.diag(2 * self.readings)
        return curvature

    def fields(self, states: Array) -> dict[str, Array]:
        z = states[..., len(self.params) + len(self.noise) :]
        return {
            name: member.mean + z[..., own] @ member.own_modes().T
            for name, member, own in zip(
                self.problem.spec.fields, self.processes.members, self.processes.slices, strict=False
            )
        }
