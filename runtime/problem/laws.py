"""Functions of a field: the range of their argument, before a fit and after it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly
from pdekern.runtime.problem.domain import places_of
from pdekern.runtime.problem.functions import Curve
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.problem import Problem

_PIECES = 24  # of an unknown function, over the range that its argument is known to take
_WIDER = 1.5 ** np.arange(1, 11)  # its further pieces, which reach seven times that range to each side


def stated_values(problem: Problem, field: int) -> Array:
    """Those that its readings and its plain conditions give a field."""
    spec, params = problem.spec, np.ones(problem.size)
    found = [one.values for one in problem.direct() if one.name == spec.fields[field]]
    for index in (
        i for i in spec.conditions if spec.relations[i].terms == (field,) and not spec.relations[i].params
    ):
        points = places_of(problem, index, 32)
        relation = problem.relation(index, points, np.zeros((len(spec.terms), len(points))), params)
        if spec.relations[index].linear and not relation.by_coefficients and relation.impulsive is None:
            with np.errstate(all="ignore"):
                found.append(-relation.value / relation.by_terms[field])
    values = np.concatenate([np.zeros(0), *found])
    return values[np.isfinite(values)]


def argument_range(problems: Sequence[Problem], curve: Curve, params: Array) -> Array:
    """The ends of what the readings and the conditions of all runs show of an unknown function's argument."""
    spec, found = problems[0].spec, list[Array]()
    for problem in problems:
        found += [
            np.exp(o.values) if o.logged else o.values
            for o in problem.observed
            if o.name == curve.declared.over
        ]
        values = problem.typical_values(9)
        for field, (mean, spread) in enumerate(problem.scales):
            stated = stated_values(problem, field)
            vague = len(np.unique(stated)) < 2
            ends = np.append(stated, mean + np.array([-2, 2]) * spread) if vague else stated
            values[field] = np.linspace(ends.min(), ends.max(), 9)
        for argument, _ in _calls_of(problem, curve):
            found.append(
                problem.relation(
                    argument, places_of(problem, spec.equations[0], 9)[:1].repeat(9, 0), values, params
                ).value
            )
    values = np.concatenate(found)
    values = values[np.isfinite(values)]
    return np.array([values.min(), values.max()]) if len(np.unique(values)) > 1 else np.array([0.0, 1.0])


def graded_breaks(ends: Array) -> Array:
    """Even between these ends, and ever wider beyond, since the field may go where it was not read."""
    beyond = np.ptp(ends) / _PIECES * np.cumsum(_WIDER)
    return np.concatenate([ends[0] - beyond[::-1], evenly(ends, _PIECES + 1), ends[1] + beyond])


def require_within_laws(problem: Problem, values_at: Callable[[Array], Array], unknowns: Array) -> None:
    """A function that is called past its ends is held level there, which is no law to report a result under.

    `values_at` gives the values of the terms at any points.
    """
    spec, box = problem.spec, np.where(np.isfinite(problem.box), problem.box, problem.span)
    read = [spec.lets[one.name] for one in problem.observed if one.name in spec.lets]
    for function in (one for one in problem.functions if isinstance(one, Input | Curve)):
        for argument, column in _calls_of(problem, function):
            over = spec.functions[spec.functions[column].base or 0].over or "its argument"
            for index in (i for i in (*problem.constraints, *read) if column in spec.relations[i].given):
                places = places_of(problem, index, 200).clip(*box)
                taken = problem.relation(argument, places, values_at(places), unknowns).value
                ends = np.array([np.nanmin(taken), np.nanmax(taken)])
                if isinstance(function, Input):
                    # A lagged table keeps its first value before it starts.
                    lagged = not spec.relations[argument].terms and spec.time in spec.relations[argument].axes
                    function.require_covers(
                        ends.clip(function.span[0, 0] if lagged else -np.inf)[:, None], [over]
                    )
                elif np.any(ends.clip(*function.bases[0].breaks[[0, -1]]) != ends):
                    raise DataError(
                        f"{over} runs from {ends[0]:.3g} to {ends[1]:.3g}, far beyond what the readings and "
                        f"conditions show, so '{function.declared.name}' could not be followed. "
                        f"Add readings of {over}."
                    )


def _calls_of(problem: Problem, function: Input | Curve) -> Iterator[tuple[int, int]]:
    """The argument and the column of each."""
    for column, call in enumerate(problem.spec.functions):
        if call.kind == "call" and problem.functions[call.base or 0] is function:
            yield call.argument or 0, column
