"""How much longer or shorter a field's lengths are in one window than in the others."""

from dataclasses import replace

import numpy as np

from pdekern.runtime.gp.fields import Level
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior, score
from pdekern.runtime.problem.observed import subset
from pdekern.runtime.solvers.kernel.state import KernelLinearisation, KernelState

_SITES = 700  # of a window, over all its series
_MOST = 2.5  # times longer or shorter
_WIDTH = 0.25  # of the prior on its logarithm: a window with few readings keeps the common lengths


def stretch_of(window: KernelState, noise: Array) -> Array:
    """The logarithm of a factor for each coordinate, by the evidence of the window's readings alone."""
    problem, count = window.problem, window.problem.box.shape[1]
    problem = problem.with_series([subset(one, _SITES // len(noise)) for one in problem.observed])
    bare = replace(window, problem=problem, places=[], mean=Level(problem.scales[:, 0]), stretch=0.0)
    linearisation, prior = bare.linearise(), Hyperprior.of([(1 / _MOST, _MOST, 1, _WIDTH, 0.5)] * count)

    def at(stretch: Array) -> _Stretched:
        return _Stretched(linearisation, noise, stretch)

    return score(at, at(np.zeros(count)), prior, 3, 3.0)[0].hyper


class _Stretched:
    def __init__(self, linearisation: KernelLinearisation, noise: Array, hyper: Array) -> None:
        state, self.hyper = linearisation.state, hyper
        self._spread = np.tile(np.eye(len(hyper) + 1)[:, 1:], (len(state.problem.scales), 1))
        self._marginal = marginal = linearisation.condition(noise, state.hyper[:-2] + self._spread @ hyper)
        self.objective = marginal.merit + marginal.log_det

    def derivatives(self) -> tuple[Array, Array]:
        marginal, unknowns = self._marginal, self._marginal.jacobian.shape[1]
        gradient, vectors, _ = marginal.derivatives(np.eye(unknowns + 1)[:, -1:])
        vectors = vectors[:, len(marginal.noise) :] @ self._spread
        return gradient[len(marginal.noise) :] @ self._spread, 0.5 * vectors.T @ vectors
