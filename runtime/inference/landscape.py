"""A study's cost over the logarithms of its parameters, with descents that cost little but the solutions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdekern.runtime.inference.responses import Response
from pdekern.runtime.inference.tuning import EXACT
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.study import Study
from pdekern.runtime.solvers.base import Solver

_STEPS = 80  # of one descent
_LONGEST = 2.0  # step in any logarithm
_FARTHEST = 60.0  # from a natural value, where no bound is nearer


@dataclass(frozen=True, eq=False)
class Found:
    cost: float
    place: Array
    information: Array
    noise: Array  # the size of the residuals, for each of the study's keys

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(np.linalg.inv(self.information + 1e-4 * np.eye(len(self.place))).diagonal().clip(0))


class Landscape:
    """A place holds the logarithm of each positive parameter, and any other over its `natural` size."""

    def __init__(self, study: Study, solver: Solver, natural: Array) -> None:
        self.study, self.solver, parameters = study, solver, study.parameters
        self.logged = (parameters.lower >= 0) & (natural > 0)
        self.units = np.abs(natural) + (natural == 0)
        self.centre, lower, upper = (self.place(one) for one in (natural, parameters.lower, parameters.upper))
        inset = np.minimum(1e-6, 1e-6 * (upper - lower))
        self.lower, self.upper = (
            np.maximum(lower + inset, self.centre - _FARTHEST),
            np.minimum(upper - inset, self.centre + _FARTHEST),
        )
        series = [one for part in study.parts for one in part.problem.observed]
        sites, keys = [len(one.points) for one in series], np.concatenate(study.key_of)
        self._values, counts = (
            np.concatenate([getattr(one, key) for one in series]) for key in ("values", "counts")
        )
        self._roots = np.sqrt(counts) / np.repeat([one.known or 1.0 for one in series], sites).clip(1e-300)
        self._keys, self._scatter = np.repeat(keys, sites), np.bincount(keys, study.repeats[1])
        self._readings = np.bincount(self._keys) + np.bincount(keys, study.repeats[0])
        self._scatter += self._readings * (EXACT * study.spreads) ** 2

    def descended(
        self,
        place: Array,
        best: float = np.inf,
        pace: float = 0.0,
        steps: int = _STEPS,
        held: Array | None = None,
    ) -> Found | None:
        """By Levenberg's steps, whose plain damping leaves a parameter still while it has no effect.

        It gives up once eight steps go less than `pace` of the way to the `best` cost. Any `held` stay.
        """
        responses = [Response(self.solver, part.problem, rough=True) for part in self.study.parts]
        if not (here := self._rows(responses, place := place.clip(self.lower, self.upper))):
            return None
        # The damping is set by the readings alone, since one tight prior would stop every parameter.
        damping, costs = (
            0.1 * float(np.sum(here[2][: len(self._values)] ** 2, axis=0).max()) + 1e-9,
            [here[0]],
        )
        for _ in range(steps):
            cost, residual, jacobian, _ = here
            gradient = residual @ jacobian
            free = ~np.where(gradient > 0, place <= self.lower, place >= self.upper)
            free[[] if held is None else held] = False
            own, step = jacobian[:, free], np.zeros(len(place))
            step[free] = -np.linalg.solve(own.T @ own + damping * np.eye(own.shape[1]), gradient[free])
            step *= min(1.0, _LONGEST / (np.abs(step).max() + 1e-300))
            trial = self._rows(responses, moved := (place + step).clip(self.lower, self.upper))
            if trial and trial[0] < cost:
                place, here, damping = moved, trial, max(damping / 4, 1e-6)
            else:
                damping = max(5 * damping, 1e-3)
            costs.append(here[0])
            # At its present pace it would never be the best, or else it has arrived.
            if len(costs) > 8 and costs[-8] - costs[-1] < 0.01 + pace * max(costs[-1] - best, 0.0):
                break
        return Found(here[0], place, here[2].T @ here[2], here[3])

    def _rows(self, responses: list[Response], place: Array) -> tuple[float, Array, Array, Array] | None:
        """The cost with each noise at its best, rows that have its gradient, and that noise."""
        study, params, first = self.study, self.params(place), 0
        rows = np.zeros((len(self._values), 1 + len(place)))
        for part, response in zip(study.parts, responses, strict=True):
            if (own := response(params[part.columns])) is None:
                return None
            rows[first : first + len(own), np.append(0, 1 + part.columns)], first = own, first + len(own)
        rows[:, 0] -= self._values
        rows *= self._roots[:, None]
        squares = np.bincount(self._keys, rows[:, 0] ** 2)
        variances = np.where(study.known, 1.0, (squares + self._scatter) / self._readings)
        costs = np.where(study.known, squares, self._readings * np.log(variances))
        prior = np.column_stack(study.parameters.prior_rows(params))
        rows = np.vstack([rows / np.sqrt(variances)[self._keys, None], prior])
        cost = 0.5 * float(costs.sum() + prior[:, 0] @ prior[:, 0])
        jacobian = rows[:, 1:] * np.where(self.logged, params, self.units)
        return (cost, rows[:, 0], jacobian, np.sqrt(variances) * ~study.known) if np.isfinite(cost) else None

    def place(self, params: Array) -> Array:
        return np.where(self.logged, np.log(np.abs(params)), params / self.units)

    def params(self, place: Array) -> Array:
        return np.where(self.logged, np.exp(place), place * self.units)
