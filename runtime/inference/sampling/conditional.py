"""The unknown functions, levels and all, given the named parameters and the noise."""

import numpy as np
from scipy.linalg import solve_triangular

from pdekern.runtime.inference.objective import FAILURES, Laplace
from pdekern.runtime.numerics.arrays import Array

_PASSES = 5  # of linearising again at other parameters
_CLOSE = 0.1  # in log density: a gain this small is left to the linear step
_MOST_FACTOR = 3.0  # by which one step may change a level's distance from its bound


class Conditional:
    """Normal about one linearisation, with each level on its function's unbounded scale and flat there."""

    def __init__(self, laplace: Laplace) -> None:
        self.laplace, local = laplace, laplace.quadratic
        self.count = count = len(laplace.study.parameters.names)
        self.params, self.levels = laplace.params[:count], laplace.params[count:]
        pairs = zip(laplace.study.first.curves, self.levels, strict=True)
        ends = [(curve.unbounded(level), curve) for curve, level in pairs]
        self._centres = np.array([centre for centre, _ in ends])
        self._rates = np.array([curve.from_unbounded(centre)[1] for centre, curve in ends])
        basis, self._upper = np.linalg.qr(local.jacobian[:, count:])
        self._rows = basis.T @ np.column_stack([local.jacobian[:, :count], local.residual])
        self._gain = 0.5 * float(self._rows[:, -1] @ self._rows[:, -1])

    @property
    def cost(self) -> float:
        """Minus the log posterior of the named parameters and the noise, up to a constant."""
        return (
            self.laplace.cost - self._gain + float(np.log(np.abs(self._upper.diagonal() * self._rates)).sum())
        )

    def at(self, params: Array, hyper: Array | None) -> "Conditional":
        other = Conditional(self.laplace.at(self._towards(params), hyper))
        for _ in range(_PASSES if len(self.levels) else 0):
            if other._gain + other.laplace.quadratic.pending < _CLOSE:
                break
            other = Conditional(other.laplace.at(other._towards(params)))
        return other

    def draws(self, params: Array, widths: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """For (n, named) parameters near its own: the (levels, n) unbounded levels, and the coefficients.

        `widths` multiply the sd of each level, and then of all the coefficients.
        """
        functions, moves = self.laplace.functions, (params - self.params).T
        errors = solve_triangular(self._upper, rng.standard_normal((len(self.levels), len(params))))
        steps = self._level_steps(moves) + widths[:-1, None] * errors
        coefficients = functions.means @ np.vstack([moves, steps, np.ones(len(params))])
        coefficients += (
            widths[-1] * functions.root @ rng.standard_normal((functions.root.shape[1], len(params)))
        )
        return self._centres[:, None] + steps / self._rates[:, None], coefficients

    def error(self, params: Array) -> float:
        """In log density: how far from linear the way to the functions' mean at these parameters is."""
        laplace, levels = self.laplace, self._level_steps((params - self.params)[:, None])[:, 0]
        each = zip(laplace.study.first.curves, self.levels, levels, strict=True)
        moved = [curve.moved(level, change) for curve, level, change in each]
        step = np.append(params - self.params, levels)
        try:
            merit = laplace.advanced(step, 1.0, np.append(params, moved))[1]
        except FAILURES:
            return np.inf
        return abs(merit - 0.5 * float(np.sum((laplace.functions.white @ np.append(step, 1.0)) ** 2)))

    def _level_steps(self, moves: Array) -> Array:
        pull = self._rows[:, :-1] @ moves + self._rows[:, -1:]
        return -solve_triangular(self._upper, pull) if len(pull) else pull

    def _towards(self, params: Array) -> Array:
        """These, then the levels that go with them, as far as one step can be trusted."""
        bounds, step = self.laplace.study.parameters, self._level_steps((params - self.params)[:, None])[:, 0]
        below, above = self.levels - bounds.lower[self.count :], bounds.upper[self.count :] - self.levels
        shrink, grow = 1 - 1 / _MOST_FACTOR, _MOST_FACTOR - 1
        step = step.clip(-np.minimum(shrink * below, grow * above), np.minimum(shrink * above, grow * below))
        return np.append(params, self.levels + step)
