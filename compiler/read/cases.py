"""The tests of an `if`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import sympy as sp

from pdekern.compiler.calculus import Call
from pdekern.compiler.read.arithmetic import check_count
from pdekern.compiler.system import axes_of, givens_in, jets_in, parameter_symbol
from pdekern.grammar import tree
from pdekern.grammar.tokens import DEFAULT_COORDINATES
from pdekern.grammar.tree import Node, Span

if TYPE_CHECKING:
    from pdekern.compiler.read.expressions import Evaluator

_SMOOTH = "Use min, max or a smooth step, such as (1 + tanh((a - b)/0.01))/2 for a > b."


def all_of(tests: Sequence[tree.Test], span: Span, evaluator: "Evaluator") -> sp.Basic:
    check_count(len(tests), span)
    return sp.And(*(_test(test, evaluator) for test in tests))


def check_located(level: sp.Expr, span: Span, evaluator: "Evaluator") -> None:
    """A jump that a parameter moves must be one that a mesh or a field can follow."""
    names = evaluator.names
    moving = [name for k, name in enumerate(names.parameters) if level.has(parameter_symbol(k))]
    if not moving or jets_in(level) or evaluator.functionals.held(level) or len(axes_of(level)) == 1:
        return
    name = moving[0]
    fix = f"Declare 'const {name} = ...' if it is known. {_SMOOTH}"
    if name in DEFAULT_COORDINATES and name not in names.declared:
        fix = f"If '{name}' is a coordinate, declare it with 'domain'. {fix}"
    raise span.error(f"a switch with the parameter '{name}' must hold a field, or just one coordinate", fix)


def _test(test: tree.Test, evaluator: "Evaluator") -> sp.Basic:
    match test:
        case tree.Either(options=options):
            check_count(len(options), test.span)
            return sp.Or(*(all_of(option.tests, option.span, evaluator) for option in options))
        case tree.ShapeTest(word="inside" | "outside"):
            return sp.Lt(evaluator.shape(test), 0, evaluate=False)
        case tree.Comparison(operator="<" | "<="):
            sides = _side(test.left, evaluator), _side(test.right, evaluator)
            check_located(sp.Tuple(*sides), test.span, evaluator)
            relation = sp.Lt if test.operator == "<" else sp.Le
            return relation(*sides, evaluate=all(side.is_number for side in sides))
    what = "a test with '='" if isinstance(test, tree.Comparison) else f"'{test.span.text}'"
    raise test.span.error(f"{what} holds at single points only", "Compare with < or >, or write a condition.")


def _side(node: Node, evaluator: "Evaluator") -> sp.Expr:
    value, names = evaluator.scalar(node), evaluator.names
    for name in (list(names.functions)[given.function] for given in givens_in(value)):
        if names.kinds[name] == "unknown function":
            raise node.span.error(f"the test of an 'if' cannot hold the unknown function '{name}'", _SMOOTH)
    if any(jets_in(call) or evaluator.is_impulse(call) for call in value.atoms(Call)):
        raise node.span.error(
            "the test of an 'if' cannot hold an impulse, or a function of a field",
            f"Test the field or the coordinate itself. {_SMOOTH}",
        )
    evaluator.deferred.check_pointwise(value, "the test of an 'if'", node.span)
    if value.has(sp.Piecewise):
        raise node.span.error(
            "the test of an 'if' cannot hold another 'if'", "Nest them in the values: if(a, if(b, 1, 2), 3)."
        )
    return value
