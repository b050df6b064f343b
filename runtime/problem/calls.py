"""Relations that call a table or an unknown function at an argument, or that hold an impulse."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.functions import Curve
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.spec import Function

if TYPE_CHECKING:
    from pdekern.runtime.problem.problem import Problem

# An impulse is spread over this share of its coordinate's range. In time that is one step, whose length costs
# nothing. In space it is one element, and a thinner one would lose the field's slopes to rounding.
_INSTANT, _POINT = 1e-9, 1e-5


def residual(
    problem: "Problem",
    index: int,
    arguments: tuple[Array, Array, Array],
    unknowns: Array,
    parts: Mapping[int, Array] | None = None,
) -> tuple[Array, dict[int, tuple]]:
    """The rows of the module's `residual`, with the chain rule through each call. Also an entry as in
    `Problem.arguments` for each unknown function that is called, by its row.

    `arguments` are the module's points, values and params, and the calls' columns are filled in. `parts` has
    the values of any columns that are read elsewhere. Without them, a part is taken at the point itself.
    """
    spec, (points, _, params) = problem.spec, arguments
    chain, inner = dict[int, tuple](), list[tuple[int, Array | float, Array]]()
    if not spec.calls[index]:
        return spec.module.residual(index, *arguments)[0].base, chain  # its results are rows of one array

    @cache
    def argument_of(number: int) -> Array:
        found, more = residual(problem, number, arguments, unknowns, parts)
        chain.update(more)
        return found

    @cache
    def called(base: int, number: int, order: int) -> tuple:
        """The value. For an unknown function, then the rest of what `curve_at` gives."""
        function, at = problem.functions[base], argument_of(number)[0]
        if isinstance(function, Input):
            return (function.along(at, order),)
        assert isinstance(function, Curve)
        value, *rest = problem.curve_at(
            function, np.where(np.isnan(at), 0.0, at)[:, None], (order,), unknowns
        )
        return value + 0.0 * at, *rest

    for column in spec.calls[index]:
        call, own, row = spec.functions[column], len(spec.names) + column, len(params) + column
        assert call.argument is not None
        if parts and column in parts:
            points[:, own] = parts[column]
        elif call.kind == "impulse":
            points[:, own] = _impulse(problem, call, points, unknowns)
        elif call.base is None:
            points[:, own] = argument_of(call.argument)[0]
            inner.append((row, 1.0, argument_of(call.argument)))
        else:
            points[:, own], *entry = called(call.base, call.argument, call.order)
            inner.append(
                (row, called(call.base, call.argument, call.order + 1)[0], argument_of(call.argument))
            )
            chain |= {row: tuple(entry)} if entry else {}
    rows = spec.module.residual(index, *arguments)[0].base
    for factor, argument in [(rows[1 + len(spec.terms) + row] * slope, of) for row, slope, of in inner]:
        rows[1:] += factor * argument[1:]
    return rows, chain


def impulse_widths(problem: "Problem") -> Array:
    """For each coordinate."""
    shares = np.where(np.arange(len(problem.widths)) == problem.spec.time, _INSTANT, _POINT)
    least = 2**16 * np.spacing(np.abs(problem.core).max(axis=0))
    return np.maximum(shares * problem.widths, least)


def shift_of(problem: "Problem", call: Function, unknowns: Array) -> tuple[int, float, float] | None:
    """If a call's argument is a multiple of one coordinate plus an offset: the axis, and those two."""
    assert call.argument is not None
    argument = problem.spec.relations[call.argument]
    if argument.terms or len(argument.axes) != 1:
        return None
    points = np.outer([0.0, 1.0, 2.0], np.arange(len(problem.widths)) == argument.axes[0])
    values = problem.relation(call.argument, points, np.zeros((len(problem.terms), 3)), unknowns).value
    rate = values[1] - values[0]
    straight = rate != 0 and abs(values[2] - values[1] - rate) <= 1e-6 * abs(rate)
    return (argument.axes[0], float(f"{rate:.12g}"), values[0]) if straight else None


def impulses(problem: "Problem", call: Function, unknowns: Array) -> tuple[int, Array, Array]:
    """An impulse's axis, and the start and the size of each of its pulses, in order.

    In time a pulse starts at its place, so a reading there comes before it. In space it is centred there,
    unless that would put a part of it beyond a wall.
    """
    assert call.argument is not None
    nowhere = problem.spec.relations[call.argument].axes[0], 1.0, np.nan
    axis, rate, offset = shift_of(problem, call, unknowns) or nowhere
    table = None if call.base is None else problem.functions[call.base]
    knots, sizes = (table.knots[0], table.values) if isinstance(table, Input) else (np.zeros(1), np.ones(1))
    places, width, (lower, upper) = (
        (knots - offset) / rate,
        problem.impulse_widths[axis],
        problem.box[:, axis],
    )
    if axis != problem.spec.time:
        inside = (lower <= places) & (places <= upper)
        places, sizes = (places[inside] - width / 2).clip(lower, upper - width), sizes[inside]
    order = np.argsort(places)
    return axis, places[order], sizes[order] / abs(rate)


def _impulse(problem: "Problem", call: Function, points: Array, unknowns: Array) -> Array:
    """In time a box. In space a bump that the splines hold exactly, so that it can be a starting value."""
    axis, starts, sizes = impulses(problem, call, unknowns)
    if not len(starts):
        return np.zeros(len(points))
    own = (starts.searchsorted(points[:, axis], "right") - 1).clip(0)
    # The width as rounding leaves it, which is that of the mesh's step.
    widths = (starts + problem.impulse_widths[axis] - starts)[own]
    s = (points[:, axis] - starts[own]) / widths
    shape = 1.0 if axis == problem.spec.time else 30 * (s * (1 - s)) ** 2
    return np.where((s >= 0) & (s < 1), shape * sizes[own] / widths, 0.0)
