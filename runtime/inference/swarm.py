"""Many descents in the logarithms of a network's parameters, from their bounds alone.

Over ten decades most of the box is a plateau, where a rate is too slow or too fast to matter. So starts are
drawn near the rates that the record could show as well as anywhere, and the best peaks are left again along
whatever has lost its effect.
"""

import logging
from itertools import combinations

import numpy as np

from pdekern.runtime.inference.landscape import Found, Landscape
from pdekern.runtime.inference.tuning import NEARLY
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import counted
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.study import Study
from pdekern.runtime.solvers.base import Responsive, Solver

_OPENINGS, _OPENING_STEPS = (0.15, 0.4), 12  # shares of a record with cycles that are fitted first
_HELD_STEPS = 5  # after an exchange
_CYCLES = 4  # crossings of its median, from which a series may have cycles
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


class Swarm:
    """`natural` has a value for each parameter, near which most starts are drawn."""

    def __init__(self, study: Study, solver: Solver, natural: Array, options: Options) -> None:
        self.study, self.options, self.rng = study, options, np.random.default_rng(options.seed)
        self.whole, self._openings = Landscape(study, solver, natural), []
        if solver.time is not None and any(map(_has_cycles, study.first.observed)):
            self._openings = [
                Landscape(study.opening(solver.time, one), solver, natural) for one in _OPENINGS
            ]

    def best(self, noise: Array) -> list[Array]:
        """The parameters at the best few peaks that differ. `noise` is what the data alone show."""
        count, found, fresh = len(self.study.first.parameters), list[Found](), list[float]()
        share = 1 if isinstance(self.whole.solver, Responsive) else _DEAR
        least, since = max(max(_LEAST * count, _FEWEST) // share, self.options.starts), 0
        self.options.progress("descending from many starts")
        for number in counted(range(max(_MOST * count // share, least)), "starts", may_stop=True):
            hop = bool(found) and number >= count and number % 2 == 1
            best = found[0].cost if found else np.inf
            place = self._hop(found) if hop else self._drawn(number)
            place = self._opened(place) if number % 4 < 2 else place
            if one := self.whole.descended(place, best, _PACE):
                log.debug("%s %d ends at a cost of %.6g", "hop" if hop else "start", number, one.cost)
                since = number if one.cost < best - _SAME else since
                found, fresh = sorted([*found, one], key=lambda one: one.cost), fresh + [one.cost] * (not hop)
            agreeing = sum(cost < found[0].cost + _SAME for cost in fresh)
            settled = number >= since + least * (1 if agreeing >= _AGREEING else 3)
            if settled and found and np.all(found[0].noise <= _ABOVE_NOISE * noise):
                break
        return [self.whole.params(one.place) for one in self._with_twins(found)]

    def around(self, starts: list[Array], more: int) -> list[Array]:
        """As `best`, from these parameters and only so many more starts."""
        found = list[Found]()
        for place in [*map(self.whole.place, starts), *map(self._drawn, range(more))]:
            one = self.whole.descended(place, found[0].cost if found else np.inf, _TWIN_PACE)
            found = sorted([*found, *filter(None, [one])], key=lambda one: one.cost)
        return [self.whole.params(one.place) for one in self._with_twins(found)]

    def _with_twins(self, found: list[Found]) -> list[Found]:
        """The peaks that fit nearly as well as the best. Twins mostly differ by an exchange of two rates."""
        done, columns = list[Found](), np.array([part.columns for part in self.study.parts]).T
        parameters = self.study.parameters
        while len(done) < _KEPT and (one := next((p for p in self._apart(found) if p not in done), None)):
            done.append(one)
            for pair in map(list, combinations(range(len(columns)), 2)):
                params, own = self.whole.params(one.place), columns[pair]
                params[own] = params[own[::-1]]
                alike = np.ptp(np.log(np.abs(params[own]))) < _UNLIKE and one.sd[own].max() < 1
                if alike and parameters.inside(params).all() and not parameters.has_prior[own].any():
                    place = self.whole.place(params)
                    twin = self.whole.descended(
                        self._opened(place, np.unique(own)), found[0].cost, _TWIN_PACE
                    )
                    found = sorted([*found, *filter(None, [twin])], key=lambda one: one.cost)
        return self._apart(found)[:_KEPT]

    @staticmethod
    def _apart(found: list[Found]) -> list[Found]:
        """Those near the best that differ in a parameter which both of them fix."""
        peaks = list[Found]()
        for one in (one for one in found if one.cost < found[0].cost + NEARLY):
            gaps = (np.abs(one.place - other.place) - 4 * np.maximum(one.sd, other.sd) for other in peaks)
            peaks += [one] * all(gap.max() > 0.05 for gap in gaps)
        return peaks

    def _drawn(self, number: int) -> Array:
        """First the natural values, which hold any declared start."""
        if number % 6 == 4:
            ends = (
                np.maximum(self.whole.lower, self.whole.centre - 12),
                np.minimum(self.whole.upper, self.whole.centre + 12),
            )
            return np.where(self.whole.logged, self.rng.uniform(*ends), self.rng.normal(self.whole.centre))
        return self.rng.normal(
            self.whole.centre, np.where(self.whole.logged, self.rng.uniform(1, 3), 1.0) * bool(number)
        )

    def _hop(self, found: list[Found]) -> Array:
        """From one of the best peaks, with what the data hardly fix there, and a few others, drawn afresh."""
        peaks, fresh = self._distinct(found), self._drawn(1)
        one, count = peaks[min(self.rng.geometric(0.5), len(peaks)) - 1], len(self.whole.centre)
        # Along a valley, as of a rate and a constant that matter only as their ratio.
        slack = np.eye(count) + one.information / 10 ** self.rng.uniform(0, 2)
        moved = self.rng.normal(
            one.place + np.linalg.solve(slack, fresh - one.place), 0.3 * self.whole.logged
        )
        return np.where(self.rng.random(count) < self.rng.uniform(0, 3) / count, fresh, moved)

    @staticmethod
    def _distinct(found: list[Found]) -> list[Found]:
        peaks = found[:1]
        for one in found:
            peaks += [one] * (one.cost > peaks[-1].cost + _SAME)
        return peaks

    def _opened(self, place: Array, held: Array | None = None) -> Array:
        """Fitted to ever more of a record with cycles, on all of which a wrong period has no slope."""
        # An exchanged pair would slide back, unless it is held while the others follow it.
        for opening in self._openings or [self.whole] * (held is not None):
            one = opening.descended(place, steps=_OPENING_STEPS if self._openings else _HELD_STEPS, held=held)
            place = one.place if one else place
        return place


def _has_cycles(observed: Observed) -> bool:
    """Whether it swings clearly to each side of its median, again and again."""
    gaps = observed.values[np.argsort(observed.points[:, 0])] - np.median(observed.values)
    return bool(np.count_nonzero(np.diff(gaps[np.abs(gaps) > 0.3 * observed.spread] > 0)) >= _CYCLES)
