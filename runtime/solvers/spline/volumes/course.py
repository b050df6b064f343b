"""One march over the whole range of time, with the laws' table widened until it holds the field."""

from typing import NamedTuple

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import TooLarge, Unsolved
from pdekern.runtime.solvers.spline.volumes.balance import Scheme
from pdekern.runtime.solvers.spline.volumes.laws import Laws
from pdekern.runtime.solvers.spline.volumes.march import BEYOND, DONE, FULL, march
from pdekern.runtime.solvers.spline.volumes.scheme import Frame
from pdekern.runtime.solvers.spline.volumes.steepness import steepness

MOST_VALUES = 12_000_000  # of the field, at all times
_WIDENINGS, _WIDER = 12, 5.0  # of the table, each by so many times, before the field counts as unbounded
_RUNAWAY = 30.0  # times the range that the conditions state
_STRAY = 1e-3  # of the field's range: how far it may undershoot to where the model is not finite


class Lost(Unsolved):
    """The march failed, among values at which the laws have this `steepness`."""

    def __init__(self, cause: str, steepness: float) -> None:
        super().__init__(cause)
        self.steepness = steepness


class Course(NamedTuple):
    laws: Laws
    scheme: Scheme
    times: Array
    field: Array  # (times, nodes and then vessels)
    extremes: Array  # of the nodes


class Steps(NamedTuple):
    stops: Array  # the times at which they must end
    tolerance: float  # of the local error, as a share of the range of the storage
    checked: bool  # otherwise they are cut only where Newton's method fails


def marched(
    frame: Frame, problem: Problem, unknowns: Array, steps: Steps, known: Array | None, laws: Laws | None
) -> Course:
    """An earlier solution may lend the extremes that the field is `known` to reach, and its `laws`."""
    start, nodes = frame.start(problem, unknowns), len(frame.nodes)
    times = np.empty(MOST_VALUES // max(nodes, 100))
    field = np.empty((len(times), len(start)))
    times[0], field[0] = frame.clock[0], start
    known = np.append(start[:nodes], frame.held(problem, unknowns) if known is None else known)
    reach = np.ptp(known) or 4 * (np.abs(known).max() or problem.scales[frame.structure.first_field, 1])
    extremes = np.array([known.min(), known.max()]) + reach * np.array([-1e-4, 1e-4])
    laws = laws or Laws.over(problem, unknowns, frame.layers, extremes + reach * np.array([-0.25, 0.25]))
    for left in range(_WIDENINGS, -1, -1):
        scheme, seen, ends = frame.scheme(laws), extremes.copy(), laws.knots[[0, -1]]
        ending, count = march(tuple(scheme), *steps, seen, times, field)
        if ending != BEYOND or not left:
            break
        passed = np.array([-1.0 * (seen[0] < ends[0]), seen[1] > ends[1]])
        laws = Laws.over(problem, unknowns, frame.layers, ends + _WIDER * np.ptp(ends) * passed)
    times, field, stray = times[:count].copy(), field[:count].copy(), _STRAY * np.ptp(seen)
    if ending == FULL:
        raise TooLarge("the solution has more detail in time than the limit on steps allows")
    extremes = np.array([field[:, :nodes].min(), field[:, :nodes].max()])
    if extremes[0] < laws.defined[0] - stray or extremes[1] > laws.defined[1] + stray:
        raise Unsolved("the field reaches values at which the model is not finite")
    if ending != DONE:
        names, last, structure = problem.spec.names, field[-1, :nodes], frame.structure
        cause = f"the solution could not be followed past {names[structure.time or 0]} = {times[-1]:.4g}"
        if np.ptp(last) > _RUNAWAY * reach:
            node = np.abs(last - np.median(last)).argmax()
            cause += (
                f", where {problem.spec.fields[structure.first_field]} has run away to {last[node]:.2g} at "
                f"{names[structure.space[0]]} = {frame.nodes[node]:.4g}, as when more is drawn from there "
                "than can flow to it"
            )
        raise Lost(cause, steepness(frame.pieces(laws), laws, seen))
    return Course(laws, scheme, times, field, extremes)
