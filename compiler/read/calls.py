"""Checks on what is called, and on what is differentiated."""

import difflib
from collections.abc import Sequence

from pdekern.compiler.read.arithmetic import EXTREMES, FUNCTIONS, STAIRS
from pdekern.compiler.read.names import CALLABLE, Names
from pdekern.errors import ModelError
from pdekern.grammar import tree
from pdekern.grammar.tree import Node, Span

_OTHER_SPELLINGS = {
    "arctan": "atan",
    "pow": "a^b",
    "heaviside": "if(x > 0, 1, 0)",
    "step": "if(x > 0, 1, 0)",
    "sign": "if(x < 0, -1, 1)",
    "dirac": "delta",
    "ceil": "-floor(-x)",
    "round": "floor(x + 0.5)",
    "fmod": "mod",
    "sigmoid": "1/(1 + exp(-x))",
    "log2": "log(x)/log(2)",
    "cot": "1/tan(x)",
    "coth": "1/tanh(x)",
    **dict.fromkeys(("asin", "arcsin"), "atan(x/sqrt(1 - x^2))"),
    **dict.fromkeys(("acos", "arccos"), "pi/2 - atan(x/sqrt(1 - x^2))"),
    **dict.fromkeys(("asinh", "arcsinh"), "log(x + sqrt(x^2 + 1))"),
}
_NUMBERS = ("parameter", "const", "const per run")


def check_arguments(call: tree.Call) -> None:
    """The count, for a function that the language has built in."""
    function, count = call.function, len(call.arguments)
    if function == "integral":
        fits, needed, form = count == 4, "an integrand, a coordinate and two limits", "u, x, 0, 1"
    elif function == "dot":
        fits, needed, form = count == 2, "two vectors", "w, grad(u)"
    elif function == "mod":
        fits, needed, form = count == 2, "a value and a period", "t, 24"
    elif function in EXTREMES:
        fits, needed, form = count > 1, "two or more arguments", "a, b"
    else:
        fits, needed, form = count == 1, "one argument", "a"
    if not fits:
        raise call.span.error(f"'{function}' takes {needed}", f"Write {function}({form}).")


def is_on_own_coordinates(call: tree.Call, names: Names) -> bool:
    """Whether a function or a field is called on just those that it is declared with."""
    written = [argument.text if isinstance(argument, tree.Name) else None for argument in call.arguments]
    return written == names.coordinates_of(call.function)


def check_single_argument(call: tree.Call, names: Names) -> None:
    """Only an input of one argument, or a function of a field, is read elsewhere than where it stands."""
    name = call.function
    declared = names.coordinates_of(name) or [names.over[name]]
    if (
        len(call.arguments) != 1
        or len(declared) > 1
        or not (names.kinds[name] == "input" or name in names.over)
    ):
        what = "one argument" if name in names.over else "exactly the coordinates that it is declared with"
        raise call.span.error(
            f"'{name}' is called on {what}",
            f"Write {name}({', '.join(declared)}) or {name}. For its value at a place, use 'at' in a 'let'.",
        )


def check_varies(operand: Node, along: Sequence[str], span: Span, names: Names) -> None:
    """`ΔH`, `dp/dx` of a constant or `f_x` of an `f(t)` would drop a term in silence."""
    inner = tree.ungrouped(operand)
    name = inner.text if isinstance(inner, tree.Name) else ""
    if isinstance(inner, tree.Call) and is_on_own_coordinates(inner, names):
        name = inner.function
    kind = names.kinds.get(name)
    if kind in _NUMBERS or (kind == "coordinate" and span.text[0] in "Δ∆"):
        raise span.error(
            f"'{span.text}' reads as a derivative of a {kind}, which is zero",
            "Declare what is differentiated as a 'field', or declare the whole as a name of its own.",
        )
    declared = names.coordinates_of(name) or along
    for other in (coordinate for coordinate in along if coordinate not in declared):
        raise span.error(
            f"'{span.text}' is zero, because '{name}' does not depend on {other}",
            f"Correct it, or the declaration of {name}({', '.join(declared)}).",
        )


def not_a_function(call: tree.Call, names: Names) -> ModelError:
    name, inside = call.function, ", ".join(argument.span.text for argument in call.arguments)
    similar = difflib.get_close_matches(
        name.lower(), (*CALLABLE, *STAIRS, "if", "integral", "delta"), 1, 0.75
    )
    meant = None if name in names.kinds else _OTHER_SPELLINGS.get(name.lower(), next(iter(similar), None))
    fixes = [f"Did you mean {meant}?"] if meant else []
    read = {part.text for each in call.arguments for part in each.walk() if isinstance(part, tree.Name)}
    varies = bool(names.split(name)) and names.kinds.get(name) not in (*_NUMBERS, "coordinate")
    if (
        len(call.arguments) == 1
        and name.lower() not in _OTHER_SPELLINGS
        and not (varies and read & {*names.coordinates})
    ):
        fixes.append(
            f"If '{name}' is a factor, write {name}*({inside})."
            if name not in names.kinds
            else f"Write {name}*({inside}) for a product."
        )
    if (
        varies
        and "t" in read
        and len(read) + isinstance(call.arguments[0], tree.Sum) > 1
        and inside.split(",")[0] != "t"
    ):
        fixes.append(
            f"A field cannot be read at an earlier time. For a delay, carry it along s in [0, 1]: "
            f"field {name}(t), v; tau*v_t + v_s = 0; v = {name} at s = 0; let late = v at s = 1"
        )
    elif varies:
        fixes.append(f"Write {name} with no arguments, and a value at a place as in: {name} = 0 at x = 0")
    else:
        known = (*names.coordinates, *names.fields * (len(call.arguments) == 1))
        if name not in names.declared and all(a.span.text in known for a in call.arguments):
            fixes.append(
                f"Declare 'input {name}({inside})' if it is known, or 'param {name}({inside})' if not."
            )
        fixes.append(f"The functions are: {' '.join((*FUNCTIONS, *STAIRS))}.")
    return call.span.error(f"'{name}(' reads as a call, but '{name}' is not a function", " ".join(fixes))
