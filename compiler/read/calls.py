"""Checks on what is called, and on what is differentiated."""

import difflib
from collections.abc import Sequence

from pdekern.compiler.read.arithmetic import EXTREMES, FUNCTIONS
from pdekern.compiler.read.names import CALLABLE, Names
from pdekern.errors import ModelError
from pdekern.grammar import tree
from pdekern.grammar.tree import Node, Span

_OTHER_SPELLINGS = {
    "arctan": "atan",
    "pow": "a^b",
    "heaviside": "if(x > 0, 1, 0)",
    "sign": "if(x < 0, -1, 1)",
}
_NUMBERS = ("parameter", "const", "const per run")


def check_arguments(call: tree.Call) -> None:
    """The count, for a function that the language has built in."""
    function, count = call.function, len(call.arguments)
    if function == "integral":
        fits, needed, form = count == 4, "an integrand, a coordinate and two limits", "u, x, 0, 1"
    elif function == "dot":
        fits, needed, form = count == 2, "two vectors", "w, grad(u)"
    elif function in EXTREMES:
        fits, needed, form = count > 1, "two or more arguments", "a, b"
    else:
        fits, needed, form = count == 1, "one argument", "a"
    if not fits:
        raise call.span.error(f"'{function}' takes {needed}", f"Write {function}({form}).")


def check_own_coordinates(call: tree.Call, names: Names) -> None:
    """An input or an unknown function is read where the statement holds, and nowhere else."""
    name = call.function
    declared = [names.coordinates[axis] for axis in names.functions[name]]
    if [
        argument.text if isinstance(argument, tree.Name) else None for argument in call.arguments
    ] != declared:
        raise call.span.error(
            f"'{name}' is called on exactly the coordinates that it is declared with",
            f"Write {name}({', '.join(declared)}) or {name}. For a product write {name}*(...), "
            "and for its value at a place use 'at'.",
        )


def check_varies(operand: Node, along: Sequence[str], span: Span, names: Names) -> None:
    """`ΔH`, `dp/dx` of a constant or `f_x` of an `f(t)` would drop a term in silence."""
    inner = tree.ungrouped(operand)
    name = inner.text if isinstance(inner, tree.Name) else ""
    if isinstance(inner, tree.Call) and inner.function in names.functions:
        name = inner.function
    kind = names.kinds.get(name)
    if kind in _NUMBERS or (kind == "coordinate" and span.text[0] in "Δ∆"):
        raise span.error(
            f"'{span.text}' reads as a derivative of a {kind}, which is zero",
            "Declare what is differentiated as a 'field', or declare the whole as a name of its own.",
        )
    if name in names.functions:
        declared = [names.coordinates[axis] for axis in names.functions[name]]
        if other := next((coordinate for coordinate in along if coordinate not in declared), None):
            raise span.error(
                f"'{span.text}' is zero, because '{name}' does not depend on {other}",
                f"Correct it, or the declaration of {name}({', '.join(declared)}).",
            )


def not_a_function(call: tree.Call, names: Names) -> ModelError:
    name, inside = call.function, ", ".join(argument.span.text for argument in call.arguments)
    similar = difflib.get_close_matches(name.lower(), (*CALLABLE, "if", "integral"), 1, 0.75)
    meant = _OTHER_SPELLINGS.get(name.lower(), similar[0] if similar else None)
    fixes = [f"Did you mean {meant}?"] if meant and name not in names.kinds else []
    if len(call.arguments) == 1:
        fixes.append(f"Write {name}*({inside}) for a product.")
    if names.split(name) and names.kinds.get(name) not in (*_NUMBERS, "coordinate"):
        fixes.append(f"Write {name} with no arguments, and a value at a place as in: {name} = 0 at x = 0")
    else:
        if name not in names.declared and all(a.span.text in names.coordinates for a in call.arguments):
            fixes.append(
                f"Declare 'input {name}({inside})' if it is known, or 'param {name}({inside})' if not."
            )
        fixes.append(f"The functions are: {' '.join(FUNCTIONS)}.")
    return call.span.error(f"'{name}(' reads as a call, but '{name}' is not a function", " ".join(fixes))
