"""Tables, unknown functions and `delta`, each applied to an argument."""

from typing import TYPE_CHECKING

import sympy as sp

from pdekern.compiler.calculus import DELTA, Call, slope
from pdekern.compiler.system import axes_of, coordinate_symbol, givens_in, jets_in
from pdekern.grammar.tree import Span

if TYPE_CHECKING:
    from pdekern.compiler.read.expressions import Evaluator


def applied(name: str, argument: sp.Expr, span: Span, evaluator: "Evaluator") -> sp.Expr:
    """A declared function of one argument."""
    names, course = evaluator.names, evaluator.courses.get(name)
    if course and name not in names.over:  # which is refused where it is declared
        _check_shift(f"'{name}' is a table of {course}, so its argument", argument, span, evaluator)
    kinds = [names.kinds[list(names.functions)[given.function]] for given in givens_in(argument)]
    if "unknown function" in kinds or argument.has(Call):
        raise span.error(
            f"the argument of '{name}' cannot hold an unknown function, an impulse or another such call",
            "Make the argument a field, with an equation of its own.",
        )
    evaluator.deferred.check_pointwise(argument, f"the argument of '{name}'", span)
    return Call(list(names.functions).index(name), 0, argument)


def delta(argument: sp.Expr, span: Span, evaluator: "Evaluator") -> sp.Expr:
    """An impulse in time or along the one coordinate of space, or else a factor of a point source."""
    _check_shift("each argument of 'delta'", argument, span, evaluator)
    space = evaluator.names.space
    if len(space) > 1 and axes_of(argument)[0] in space:
        return evaluator.deferred.delta(argument, span)
    return Call(DELTA, 0, argument)


def check_differentiable(value: sp.Expr, axis: int, span: Span, evaluator: "Evaluator") -> None:
    """Of the functions in a value, along a coordinate."""
    names = list(evaluator.names.functions)
    calls = [call for call in value.atoms(Call) if jets_in(call) or axis in axes_of(call)]
    if any(map(evaluator.is_impulse, calls)):
        raise span.error(
            "an impulse cannot be differentiated", "Add it to the equation as a term of its own."
        )
    varying = [g.function for g in givens_in(value) if axis in g.axes] + [call.function for call in calls]
    for name in (names[number] for number in varying if names[number] in evaluator.courses):
        raise span.error(
            f"'{name}' is held in steps, so its derivative holds a delta function",
            "Remove 'steps', or write 'lines' to join its values. For layers, use if(...).",
        )
    for name in (names[call.function] for call in calls if call.order):
        raise span.error(
            f"this differentiates '{name}' twice by its argument",
            f"Declare its slope as the function instead, and write d({name}(u)*u_x, x).",
        )


def _check_shift(role: str, argument: sp.Expr, span: Span, evaluator: "Evaluator") -> None:
    axes = axes_of(argument)
    rate = slope(argument, coordinate_symbol(axes[0])) if len(axes) == 1 else sp.S.Zero
    stray = jets_in(argument) or any(one.axes for one in givens_in(argument)) or argument.has(Call, sp.floor)
    if stray or evaluator.functionals.held(argument) or not (rate.is_number and rate):
        raise span.error(
            f"{role} is one coordinate, less a place",
            "Write it as in delta(t - lag) or delta(x - a, y - b). For repeated doses, "
            "give a table: input dose(t) pulses",
        )
    evaluator.deferred.check_pointwise(argument, role, span)
