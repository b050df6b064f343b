"""What a run predicts at its sites for any parameters, on a solver whose conditions are complete."""

from functools import partial

import numpy as np

from pdekern.runtime.gp.fields import Field
from pdekern.runtime.inference.objective import FAILURES
from pdekern.runtime.inference.tuning import ROUNDS
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Marginal, Responsive, Solver, State, TooLarge, rms_change

_FINEST = 6  # of a responsive solver


class Response:
    """Called with a run's parameters, it gives the (sites, 1 + parameters) fitted values and sensitivities,
    or None if the solver fails there.
    """

    def __init__(self, solver: Solver, problem: Problem, rough: bool = False) -> None:
        self.solver, self.problem, self.fineness = solver, problem, int(not rough)
        self._quick = solver if isinstance(solver, Responsive) else None
        self._last: tuple[Array, Marginal] | None = None  # whose mesh and field the next solution begins with

    def __call__(self, params: Array) -> Array | None:
        try:
            if self._quick:
                return self._quick.respond(self.problem, params, self.fineness)
            sites = self._marginal(params).at_sites(0 * params)
        except FAILURES:
            return None
        values = np.concatenate([one.values for one in self.problem.observed])
        return np.column_stack([values - sites.residuals, sites.jacobian])

    def refine(self, params: Array, allowed: Array) -> bool:
        """Until the RMS error at the sites is within their `allowed` ones. Says whether anything changed."""
        goals = partial(rms_change, allowed)
        for turn in range(ROUNDS):
            if self._quick:
                if self.fineness > _FINEST:
                    break
                rough, fine = (
                    self._quick.respond(self.problem, params, self.fineness + k)[:, 0] for k in (0, 1)
                )
                if np.mean(((fine - rough) / allowed) ** 2) <= 1:
                    return bool(turn)
                self.fineness += 1
            elif (error := self._marginal(params).error(0 * params, goals)).size <= 1:
                return bool(turn)
            else:
                self._keep(params, error.refined())
        raise TooLarge("a finer discretisation still changes the solution")

    def field(self, params: Array, noise: Array) -> Field:
        """`noise` has the sd of each series."""
        if self._quick:
            return self._quick.field(self.problem, params, noise)
        marginal = self._marginal(params)
        return marginal.field(0 * params, marginal.error(0 * params, partial(rms_change, np.ones(1))))

    def _marginal(self, params: Array) -> Marginal:
        if not self._last:
            return self._keep(params, self.solver.discretise(self.problem, params, None, bool(self.fineness)))
        if np.array_equal(params, self._last[0]):
            return self._last[1]
        return self._keep(params, self._last[1].advance(params - self._last[0], 1.0, params)[0])

    def _keep(self, params: Array, state: State) -> Marginal:
        # The solver holds the field between the sites to this noise too, as it would a precise reading's.
        noise = np.array([0.01 * one.spread for one in self.problem.observed])
        self._last = params.copy(), state.linearise().condition(noise, state.hyper)
        return self._last[1]
