"""A run of ordinary equations as a system of first order, and what it predicts at the sites."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.observed import logarithm
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.solvers.base import Unsolved, Unsuited
from pdekern.runtime.solvers.ordinary.march import march
from pdekern.runtime.solvers.ordinary.tape import Tape, recorded


class System:
    """Raises Unsuited unless the equations are ordinary ones, with every value given at the start."""

    def __init__(self, problem: Problem) -> None:
        spec, names = problem.spec, tuple(one.name for one in problem.observed)
        self.problem, (self._states, self._tapes) = problem, _tapes(spec, names)
        start, last = problem.box[0, 0], max(one.points.max() for one in problem.observed)
        if any(spec.relations[index].region != ((0, start, start),) for index in spec.conditions):
            raise Unsuited("a condition is not at the start")
        switches = [
            at for index in spec.equations for at in spec.relations[index].switches[0] if start < at < last
        ]
        self._times = np.unique(
            np.concatenate([[start], switches, *(o.points[:, 0] for o in problem.observed)])
        )
        self._rows = np.concatenate([self._times.searchsorted(one.points[:, 0]) for one in problem.observed])
        self._series = np.repeat(np.arange(len(names)), [len(one.points) for one in problem.observed])
        consts = [problem.functions[number] for number, *_ in spec.given]
        self._inputs = np.array([start, *consts, *np.ones(2 * self._states)], float)

    def responses(self, params: Array, tolerance: float, most: int) -> tuple[Array, Array]:
        """The (sites, 1 + parameters) fitted values with their sensitivities, and the parameters' scales."""
        observed, n, times = self.problem.observed, self._states, self._times
        out = np.empty((len(times), len(observed), 1 + len(params)))
        sums, inputs = np.zeros((2 * n + len(observed), 1 + len(params))), np.append(self._inputs, params)
        tapes = (tape._replace(registers=tape.registers.copy()) for tape in self._tapes)
        if (reached := march(*tapes, inputs, n, times, tolerance, most + 2 * len(times), out, sums)) < len(
            times
        ):
            name = self.problem.spec.names[0]
            raise Unsolved(f"the solution could not be followed to {name} = {times[reached]:.4g}")
        matrix = out[self._rows, self._series]
        for k in (k for k, one in enumerate(observed) if one.logged):
            own = self._series == k
            matrix[own, 0], slope = logarithm(observed[k], matrix[own, 0])
            matrix[own, 1:] *= slope[:, None]
        if not np.isfinite(matrix.sum()):
            raise Unsolved("the solution or its sensitivities are not finite")
        ratios = np.divide(
            sums[:, :1],
            sums[:, 1:],
            out=np.full(sums[:, 1:].shape, np.inf),
            where=sums[:, :1] * sums[:, 1:] > 0,
        )
        return matrix, np.sqrt(ratios.min(axis=0))


@cache
def _tapes(spec: Spec, names: tuple[str, ...]) -> tuple[int, tuple[Tape, ...]]:
    """How many states there are, and the tapes of the conditions, the equations and these series."""
    if len(spec.names) > 1 or spec.time is None:
        raise Unsuited("it has a coordinate other than t")
    kinds = {one.kind for one in spec.relations} - {
        "equation",
        "condition",
        "let",
        "noise",
        "mean",
        "spread",
        "weak",
        "curve",
    }
    if kinds or any(one.kind != "const" for one in spec.functions):
        raise Unsuited("it has an input, an impulse or an unknown function")
    if any(one.kind == "jump" for one in spec.switches) or spec.coordinates[0].periodic:
        raise Unsuited("it is periodic, or has a switch that moves")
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

    def relation(index: int, point: Any, values: Any, own: Any) -> list[Any]:
        params, by_values = [1.0] * len(spec.parameters), [0.0] * (2 * n)
        for k, value in zip(spec.in_formulas, own, strict=True):
            params[k] = value
        value, *slopes = spec.routine(index)(point, [0.0 if k is None else values[k] for k in places], params)
        for term in spec.relations[index].terms:
            by_values[known.index(terms[term])] = slopes[term]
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
