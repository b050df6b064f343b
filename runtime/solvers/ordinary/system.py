"""A run of ordinary equations as a system of first order, and what it predicts at the sites."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.observed import logarithm
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.solvers.base import Unsolved, Unsuited
from pdekern.runtime.solvers.ordinary.march import march
from pdekern.runtime.solvers.ordinary.schedule import Schedule
from pdekern.runtime.solvers.ordinary.tape import Tape, inputs_of, recorded

_KINDS = {"equation", "condition", "let", "noise", "mean", "spread", "weak", "curve", "argument"}
_SHARE_OF_A_DOSE = 10  # each dose starts a new transient, and is allowed one in so many of the steps again


class System:
    """Raises Unsuited unless the equations are ordinary ones, with every value given at the start.

    Runs that differ only in what was read have one solution, whose latest they keep in a common `memory`.
    """

    def __init__(self, problem: Problem, memory: dict[tuple, list] | None = None) -> None:
        spec, names = problem.spec, tuple(one.name for one in problem.observed)
        self.problem, (self._states, self._tapes) = problem, _tapes(spec, names)
        start = problem.box[0, 0]
        if any(spec.relations[index].region != ((0, start, start),) for index in spec.conditions):
            raise Unsuited("a condition is not at the start")
        self._schedule = Schedule(problem)
        self._series = np.repeat(np.arange(len(names)), [len(one.points) for one in problem.observed])
        self._inputs = np.array([start, *self._schedule.consts, *np.ones(2 * self._states)], float)

        tables = [_course_of(one) for one in problem.functions if isinstance(one, Input)]
        sites = [one.points.tobytes() for one in problem.observed]
        design = (*names, *tables, *sites, self._inputs.tobytes(), float(problem.widths[0]))
        self._latest = ({} if memory is None else memory).setdefault(design, [((), None)])

    def responses(self, params: Array, tolerance: float, most: int) -> tuple[Array, Array]:
        """The (sites, 1 + parameters) fitted values with their sensitivities, and the parameters' scales."""
        asked, (known, solved) = (params.tobytes(), tolerance, most), self._latest[0]
        if asked != known:
            solved = self._solved(params, tolerance, most)
            self._latest[0] = asked, solved
        matrix = solved[0].copy()
        for k, one in enumerate(self.problem.observed):
            if one.logged:
                own = self._series == k
                matrix[own, 0], slope = logarithm(one, matrix[own, 0])
                matrix[own, 1:] *= slope[:, None]
        if not np.isfinite(matrix.sum()):
            raise Unsolved("the solution or its sensitivities are not finite")
        return matrix, solved[1].copy()

    def _solved(self, params: Array, tolerance: float, most: int) -> tuple[Array, Array]:
        observed, n, (course, rows) = self.problem.observed, self._states, self._schedule.at(params)
        out = np.empty((len(course.times), len(observed), 1 + len(params)))
        sums, inputs = np.zeros((3 * n + len(observed), 1 + len(params))), np.append(self._inputs, params)
        tapes = (tape._replace(registers=tape.registers.copy()) for tape in self._tapes)
        most += 2 * len(out) + most // _SHARE_OF_A_DOSE * int(course.sudden.sum())
        if (reached := march(*tapes, inputs, n, course, tolerance, most, out, sums)) < len(out):
            name = self.problem.spec.names[0]
            raise Unsolved(f"the solution could not be followed to {name} = {course.times[reached]:.4g}")
        ratios = np.divide(
            sums[:, :1],
            sums[:, 1:],
            out=np.full(sums[:, 1:].shape, np.inf),
            where=sums[:, :1] * sums[:, 1:] > 0,
        )
        scales = np.sqrt(ratios.min(axis=0))
        if len(course.slopes):  # or the change that moves a jump by the whole range
            scales = np.minimum(scales, self.problem.widths[0] / (np.abs(course.slopes).max(axis=0) + 1e-300))
        return out[rows, self._series], scales


def _course_of(table: Input) -> tuple[int, int]:
    """The same for equal tables, unless one is bent in another way between its knots."""
    return table.contents, hash(table.along((table.knots[0][1:] + table.knots[0][:-1]) / 2, 0).tobytes())


@cache
def _tapes(spec: Spec, names: tuple[str, ...]) -> tuple[int, tuple[Tape, ...]]:
    """How many states there are, and the tapes of the conditions, the equations and these series."""
    if len(spec.names) > 1 or spec.time is None:
        raise Unsuited("it has a coordinate other than t")
    _require_served(spec, names)
    terms, orders = [tuple(term) for term in spec.terms.tolist()], np.zeros(len(spec.fields), int)
    for field, order in (terms[k] for index in spec.equations for k in spec.relations[index].terms):
        orders[field] = max(orders[field], order)
    states = [(field, order) for field in range(len(orders)) for order in range(orders[field])]
    if not orders.all() or len(spec.equations) != len(orders) or len(spec.conditions) != len(states):
        raise Unsuited("each field needs one equation with a derivative of it, and its values at the start")
    for one in (
        spec.relations[k] for k in (*spec.conditions, *(spec.lets[n] for n in names if n in spec.lets))
    ):
        if one.integral or any(terms[k] not in states for k in one.terms):
            raise Unsuited(f"'{one.name}' holds an integral or a highest derivative")
    # Where each term stands among the states and then their rates.
    known = states + [(field, order + 1) for field, order in states]
    places, n = [known.index(term) if term in known else None for term in terms], len(states)

    lagged = [column for column in spec.moving_calls if spec.functions[column].kind == "impulse"]
    timed = {0, *(1 + k for k, one in enumerate(spec.functions) if one.kind == "input" and not one.steps)}

    def relation(index: int, point: Any, values: Any, own: Any) -> list[Any]:
        params, by_values = [1.0] * len(spec.parameters), [0.0] * (2 * n)
        for k, value in zip(spec.in_formulas, own, strict=True):
            params[k] = value
        value, *slopes = spec.routine(index)(point, [0.0 if k is None else values[k] for k in places], params)
        for term in spec.relations[index].terms:
            by_values[known.index(terms[term])] = slopes[term]
        factors = [*by_values[n:], *(slopes[len(terms) + len(params) + column] for column in lagged)]
        if lagged and index in spec.equations and any(timed & inputs_of(one) for one in factors):
            raise Unsuited("the size of a lagged dose depends on the time")
        return [value, *by_values, *(slopes[len(terms) + k] for k in spec.in_formulas)]

    def difference(weights: dict[int, float], point: Any, values: Any, own: Any) -> list[Any]:
        return [sum(w * values[k] for k, w in weights.items()), *(weights.get(k, 0.0) for k in range(2 * n))]

    links = [partial(difference, {n + k: 1.0, k + 1: -1.0}) for k in range(n - 1) if states[k + 1][1]]
    readings = [
        partial(relation, spec.lets[name]) if name in spec.lets
        else partial(difference, {states.index((spec.fields.index(name), 0)): 1.0})
        for name in names
    ]  # fmt: skip
    conditions, equations = ([partial(relation, k) for k in own] for own in (spec.conditions, spec.equations))
    groups: Sequence[Sequence[Callable[..., Any]]] = conditions, [*equations, *links], readings
    try:
        return n, tuple(recorded(one, (1 + len(spec.given), 2 * n, len(spec.in_formulas))) for one in groups)
    except TypeError:
        raise Unsuited("it calls a function that the other solvers alone have") from None


def _require_served(spec: Spec, names: tuple[str, ...]) -> None:
    """Equations may read inputs of time, and doses or steps with a lag. All else reads only consts."""
    kinds = {one.kind for one in spec.relations} - _KINDS
    tables = {k for k, one in enumerate(spec.functions) if one.kind == "input" and not one.over}
    steps = {k for k in tables if spec.functions[k].steps}
    for k, one in enumerate(spec.functions):
        is_step = one.kind == "call" and one.base in steps and not one.order
        if not (one.kind in ("const", "impulse") or k in tables or is_step):
            raise Unsuited(
                "it has an unknown function, a function of a field, or a lagged input other than steps"
            )
    if kinds or len(spec.given) > len(spec.functions):
        raise Unsuited("it has a region, or a derivative of an input")
    arguments = spec.of_kind("argument")
    for index in (*spec.conditions, *arguments, *(spec.lets[name] for name in names if name in spec.lets)):
        if any(spec.functions[column].kind != "const" for column in spec.relations[index].given):
            raise Unsuited(f"'{spec.relations[index].name}' reads an input or an impulse")
    jumps = [one for one in spec.switches if one.kind == "jump"]
    if any(one.on_field or one.axes != (0,) or (one.moves and not one.straight) for one in jumps):
        raise Unsuited("it has a switch that follows a field, or that moves and repeats")
    if spec.coordinates[0].periodic:
        raise Unsuited("it is periodic")
