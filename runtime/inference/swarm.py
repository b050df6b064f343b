"""Many descents in the logarithms of a network's parameters, from their bounds alone.

Over ten decades most of the box is a plateau, where a rate is too slow or too fast to matter. So starts are
drawn near the rates that the record could show as well as anywhere, and the best peaks are left again along
whatever has lost its effect.
"""

import logging
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from pdekern.runtime.inference.responses import Response
from pdekern.runtime.inference.tuning import EXACT, NEARLY
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.study import Study
from pdekern.runtime.solvers.base import Responsive, Solver

_STEPS = 80  # of one descent
_LONGEST = 2.0  # step in any logarithm
_LEAST, _MOST = 4, 40  # descents for each parameter
_FEWEST = 50  # in all: a lesser peak can draw half of the starts, and the best one a tenth
_AGREEING = 3  # fresh starts that must reach the best peak, for the search to end early
_ABOVE_NOISE = 3.0  # times the noise of the data alone: a fit that leaves more is searched on to the end
_SAME = 0.3  # in cost, between two descents to one peak
_KEPT = 6  # peaks that are handed on
_PACE, _TWIN_PACE = 0.03, 0.5  # of the way to the best cost, that a descent must go in eight steps
_UNLIKE = 7.0  # between the logarithms of two parameters that are hardly a pair of rates
_DEAR = 2  # times fewer descents, on a solver that is not responsive

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Found:
    cost: float
    place: Array
    information: Array
    noise: Array  # the size of the residuals, for each of the study's keys

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(np.linalg.inv(self.information + 1e-4 * np.eye(len(self.place))).diagonal().clip(0))


class Swarm:
    """A place holds the logarithm of each positive parameter, and any other over its `natural` size."""

    def __init__(self, study: Study, solver: Solver, natural: Array, options: Options) -> None:
        self.study, self.solver, self.options, parameters = study, solver, options, study.parameters
        self.rng, self.logged = np.random.default_rng(options.seed), (parameters.lower >= 0) & (natural > 0)
        self.units = np.abs(natural) + (natural == 0)
        self.centre, lower, upper = (
            self._place(one) for one in (natural, parameters.lower, parameters.upper)
        )
        inset = np.minimum(1e-6, 1e-6 * (upper - lower))
        self.lower, self.upper = (
            np.maximum(lower + inset, self.centre - 60),
            np.minimum(upper - inset, self.centre + 60),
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

    def best(self, noise: Array) -> list[Array]:
        """The parameters at the best few peaks that differ. `noise` is what the data alone show."""
        count, found, fresh = len(self.study.first.parameters), list[_Found](), list[float]()
        share = 1 if isinstance(self.solver, Responsive) else _DEAR
        least, since = max(max(_LEAST * count, _FEWEST) // share, self.options.starts), 0
        for number in range(max(_MOST * count // share, least)):
            self.options.progress(f"descending from start {number + 1}") if number % 20 == 0 else None
            hop = bool(found) and number >= count and number % 2 == 1
            best = found[0].cost if found else np.inf
            if one := self._descended(self._hop(found) if hop else self._drawn(number), best):
                log.debug("%s %d ends at a cost of %.6g", "hop" if hop else "start", number, one.cost)
                since = number if one.cost < best - _SAME else since
                found, fresh = sorted([*found, one], key=lambda one: one.cost), fresh + [one.cost] * (not hop)
            agreeing = sum(cost < found[0].cost + _SAME for cost in fresh)
            settled = number >= since + least * (1 if agreeing >= _AGREEING else 3)
            if settled and found and np.all(found[0].noise <= _ABOVE_NOISE * noise):
                break
        return [self._params(one.place) for one in self._with_twins(found)]

    def _with_twins(self, found: list[_Found]) -> list[_Found]:
        """The peaks that fit nearly as well as the best. Twins mostly differ by an exchange of two rates."""
        done, columns = list[_Found](), np.array([part.columns for part in self.study.parts]).T
        while len(done) < _KEPT and (one := next((p for p in self._apart(found) if p not in done), None)):
            done.append(one)
            for pair in map(list, combinations(range(len(columns)), 2)):
                place, own = one.place.copy(), columns[pair]
                if self.logged[own].all() and np.ptp(place[own]) < _UNLIKE and one.sd[own].max() < 1:
                    place[own] = place[own[::-1]]
                    twin = self._descended(place, found[0].cost, _TWIN_PACE)
                    found = sorted([*found, *filter(None, [twin])], key=lambda one: one.cost)
        return self._apart(found)[:_KEPT]

    @staticmethod
    def _apart(found: list[_Found]) -> list[_Found]:
        """Those near the best that differ in a parameter which both of them fix."""
        peaks = list[_Found]()
        for one in (one for one in found if one.cost < found[0].cost + NEARLY):
            gaps = (np.abs(one.place - other.place) - 4 * np.maximum(one.sd, other.sd) for other in peaks)
            peaks += [one] * all(gap.max() > 0.05 for gap in gaps)
        return peaks

    def _drawn(self, number: int) -> Array:
        """First the natural values, which hold any declared start."""
        if number % 6 == 4:
            ends = np.maximum(self.lower, self.centre - 12), np.minimum(self.upper, self.centre + 12)
            return np.where(self.logged, self.rng.uniform(*ends), self.rng.normal(self.centre))
        return self.rng.normal(self.centre, np.where(self.logged, self.rng.uniform(1, 3), 1.0) * bool(number))

    def _hop(self, found: list[_Found]) -> Array:
        """From one of the best peaks, with what the data hardly fix there, and a few others, drawn afresh."""
        peaks, fresh = self._distinct(found), self._drawn(1)
        one, count = peaks[min(self.rng.geometric(0.5), len(peaks)) - 1], len(self.centre)
        # Along a valley, as of a rate and a constant that matter only as their ratio.
        slack = np.eye(count) + one.information / 10 ** self.rng.uniform(0, 2)
        moved = self.rng.normal(one.place + np.linalg.solve(slack, fresh - one.place), 0.3 * self.logged)
        return np.where(self.rng.random(count) < self.rng.uniform(0, 3) / count, fresh, moved)

    @staticmethod
    def _distinct(found: list[_Found]) -> list[_Found]:
        peaks = found[:1]
        for one in found:
            peaks += [one] * (one.cost > peaks[-1].cost + _SAME)
        return peaks

    def _descended(self, place: Array, best: float, pace: float = _PACE) -> _Found | None:
        """By Levenberg's steps, whose plain damping leaves a parameter still while it has no effect."""
        responses = [Response(self.solver, part.problem, rough=True) for part in self.study.parts]
        if not (here := self._rows(responses, place := place.clip(self.lower, self.upper))):
            return None
        damping, costs = 0.1 * float(np.sum(here[2] ** 2, axis=0).max()) + 1e-9, [here[0]]
        for _ in range(_STEPS):
            cost, residual, jacobian, _ = here
            gradient = residual @ jacobian
            free = ~np.where(gradient > 0, place <= self.lower, place >= self.upper)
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
        return _Found(here[0], place, here[2].T @ here[2], here[3])

    def _rows(self, responses: list[Response], place: Array) -> tuple[float, Array, Array, Array] | None:
        """The cost with each noise at its best, rows that have its gradient, and that noise."""
        study, params, first = self.study, self._params(place), 0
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

    def _place(self, params: Array) -> Array:
        return np.where(self.logged, np.log(np.abs(params)), params / self.units)

    def _params(self, place: Array) -> Array:
        return np.where(self.logged, np.exp(place), place * self.units)
