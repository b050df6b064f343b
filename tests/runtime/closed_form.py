"""A solver for a known function of time and the parameters, so that inference can be tested on its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pdekern.runtime.gp.fields import Sites
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Policy, TooLarge, Unsolved


@dataclass(frozen=True)
class ClosedFormSolver:
    """`function(t, **parameters)` is the one field. Complex steps give its derivatives."""

    function: Callable
    name, time, free_axes, radius = "closed-form", 0, (), 1.0

    def policy(self, states: object) -> Policy:
        return Policy()

    def discretise(self, problem, unknowns, guess, patient):
        return State(self.function, problem, unknowns)


@dataclass(frozen=True, eq=False)
class State:
    """It is its own field, too."""

    function: Callable
    problem: Problem
    unknowns: np.ndarray
    hyper, hyperprior, description = np.zeros(0), Hyperprior.of([]), "no mesh"

    def with_problem(self, problem, unknowns):
        return replace(self, problem=problem, unknowns=unknowns)

    def linearise(self):
        return Linearisation(self)

    def values(self, terms, points):
        t = points[:, 0]
        by_order = self._at(t, self.unknowns), self._at(t + 1e-30j, self.unknowns).imag / 1e-30
        return np.array([by_order[order] for order in terms[:, 1]])

    def variance(self, terms, coefficients, points):
        assert not terms.any(), "only the field itself is predicted"
        return np.zeros(len(points)), coefficients * self.columns(points)[:, :-1].T

    def columns(self, points):
        """The Jacobian, then the values."""
        t, steps = points[:, 0], 1e-30j * np.eye(len(self.unknowns))
        slopes = [self._at(t, self.unknowns + step).imag / 1e-30 for step in steps]
        columns = np.column_stack([*slopes, self._at(t, self.unknowns)])
        if not np.isfinite(np.sum(columns**2)):
            raise Unsolved("the function is not finite")
        return columns

    def _at(self, t, unknowns):
        """A term that is tried after a misfit has no effect here, since no equation is solved."""
        own = [one.name for one in self.problem.spec.parameters]
        named = zip(self.problem.parameters.names, unknowns, strict=True)
        return self.function(t, **{name: value for name, value in named if name in own})


class Linearisation:
    def __init__(self, state):
        self.state, (self.observed,) = state, state.problem.observed
        self.columns = state.columns(self.observed.points)
        sizes = np.linalg.norm(self.columns, axis=0)
        self.scales = np.divide(sizes[-1], sizes[:-1], np.full(len(sizes) - 1, np.inf), where=sizes[:-1] > 0)
        self.scales[self.scales == 0] = np.inf
        self.columns[:, -1] -= self.observed.values

    def condition(self, noise, hyper):
        return Marginal(self, noise)


class Marginal:
    def __init__(self, linearisation, noise):
        self.state, self.noise, observed = linearisation.state, noise, linearisation.observed
        self._columns, self._white = linearisation.columns, observed.whiten(linearisation.columns) / noise[0]
        self.jacobian, self.residual = self._white[:, :-1], self._white[:, -1]
        self.log_det = len(self.residual) * np.log(noise[0])
        self.log_det += observed.correlation.log_det if observed.correlation else 0.0
        self.merit = 0.5 * self.residual @ self.residual

    def penalty(self, step):
        return 0.0

    def derivatives(self, directions):
        white = self._white @ directions
        return np.array([len(white) - np.sum(white**2)]), 2 * white[:, :1], white[:, 0] @ white[:, :1]

    def advance(self, step, length, unknowns):
        state = replace(self.state, unknowns=unknowns)
        return state, state.linearise().condition(self.noise, state.hyper).merit

    def at_sites(self, step):
        columns = self._columns
        return Sites(-columns @ np.append(step, 1.0), columns[:, :-1], np.zeros((len(columns), 0)))

    def adapted(self):
        return None

    def error(self, step, goals):
        return NoError(np.zeros((len(self.residual), 1)))

    def guess(self, step):
        problem = self.state.problem
        hyper = np.log([[1.0, *problem.widths]])
        return Guess(self.field(step, None), hyper, {problem.observed[0].name: self.noise[0]})

    def field(self, step, error):
        return replace(self.state, unknowns=self.state.unknowns + step)


@dataclass(frozen=True)
class NoError:
    changes: np.ndarray
    size, fault = 0.0, None

    def refined(self):
        raise TooLarge("a closed form has nothing to refine")
