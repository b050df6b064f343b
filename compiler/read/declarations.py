"""The numbers in `domain`, `periodic`, `param` and `input` statements."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from pdekern.compiler.read.expressions import RESCALE, Evaluator
from pdekern.compiler.read.names import FUNCTION_KINDS
from pdekern.compiler.system import Coordinate, Function, Parameter, Place, Prior
from pdekern.grammar import tree
from pdekern.grammar.tree import Node, Span

TIME_UNITS = ("microseconds", "milliseconds", "seconds", "minutes", "hours", "days", "weeks", "years")
_PRIORS = "Write normal(mean, sd) or lognormal(mean of log, sd of log)."


def read_coordinates(statements: Sequence[Node], evaluator: Evaluator) -> tuple[Coordinate, ...]:
    coordinates = {name: Coordinate(name) for name in evaluator.names.coordinates}
    for axis in (axis for s in statements if isinstance(s, tree.Domain) for axis in s.axes):
        lower, upper = (
            _ends(axis.range, evaluator, "an end of a range", RESCALE) if axis.range else (None, None)
        )
        coordinates[axis.name.text] = Coordinate(
            axis.name.text,
            lower,
            upper,
            unit=_unit(axis.unit) if axis.unit else None,
            origin=_origin(axis.origin) if axis.origin else None,
        )
    for name in (name for s in statements if isinstance(s, tree.Periodic) for name in s.names):
        if name.text not in coordinates:
            raise evaluator.names.not_a_coordinate(name.text, name.span)
        coordinate = coordinates[name.text]
        if coordinate.periodic:
            raise name.span.error(f"'{name.text}' is already periodic", "Remove the repeat.")
        if not all(end is not None and math.isfinite(end) for end in (coordinate.lower, coordinate.upper)):
            raise name.span.error(
                f"'{name.text}' is periodic, so it needs a declared, finite range",
                f"Give one period, as in: domain {name.text} in [0, 2*pi]",
            )
        coordinates[name.text] = replace(coordinate, periodic=True)
    return tuple(coordinates.values())


def read_parameters(statements: Sequence[Node], evaluator: Evaluator) -> tuple[Parameter, ...]:
    parameters = {name: Parameter(name) for name in evaluator.names.parameters}
    for statement in (s for s in statements if isinstance(s, tree.Param)):
        shared = _parameter(statement, evaluator)
        parameters |= {n.text: replace(shared, name=n.text) for n in statement.names if n.text in parameters}
    return tuple(parameters.values())


def read_functions(statements: Sequence[Node], evaluator: Evaluator) -> tuple[Function, ...]:
    names, functions = evaluator.names, []
    declaring = tree.Param | tree.Input | tree.RunConst | tree.Shapes
    for statement in (s for s in statements if isinstance(s, declaring)):
        for name in (name for name in statement.names if name.text in names.functions):
            kind = FUNCTION_KINDS[names.kinds[name.text]]
            function = Function(
                name.text,
                kind,
                names.functions[name.text],
                place_of(name.span),
                over=names.over.get(name.text),
            )
            if isinstance(statement, tree.Input):
                _check_course(function, name.span, statement.course)
                courses: dict[str, Any] = {statement.course: True} if statement.course else {}
                function = replace(function, **courses)
            elif isinstance(statement, tree.Param):
                _check_unknown(function, name.span, statement)
                bounds, scales = _parameter(statement, evaluator), _scales(statement.prior, evaluator)
                function = replace(function, lower=bounds.lower, upper=bounds.upper)
                function = replace(function, sd=scales.get("sd"), length=scales.get("length"))
            functions.append(function)
    return tuple(functions)


def place_of(span: Span) -> Place:
    return Place(span.line, span.column, span.width)


def _check_course(function: Function, span: Span, course: str) -> None:
    if (function.over and course in ("steps", "pulses")) or (course == "pulses" and len(function.axes) > 1):
        raise span.error(
            f"a table of {course} runs along {'one coordinate' if course == 'pulses' else 'coordinates'}",
            f"Write 'input {function.name}(t) {course}', or leave '{course}' out.",
        )


def _check_unknown(function: Function, span: Span, statement: tree.Param) -> None:
    name = function.name
    if len(function.axes) > 3:
        raise span.error(
            f"the unknown function '{name}' has more than three coordinates",
            f"Combine functions of fewer: let {name} = a(t)*b(x, y, z).",
        )
    extras = {
        "a start": statement.start and statement.start.span,
        "a prior": statement.prior and statement.prior.function != "gp" and statement.prior.span,
        "'per run'": statement.per_run,
        "'optional'": statement.optional,
    }
    for extra, where in extras.items():
        if where:
            raise where.error(
                f"the unknown function '{name}' takes bounds only, and perhaps '~ gp(...)', but not {extra}",
                "Remove it. Numbers that need it go in a 'param' of their own.",
            )


def _parameter(statement: tree.Param, evaluator: Evaluator) -> Parameter:
    bounds = statement.bounds or tree.Interval(statement.span, None, None, True, True)
    lower, upper = _ends(bounds, evaluator, "a bound", "Otherwise fit the gap: let b = {name} + gap.")
    excluded = [end for end, is_open in ((lower, bounds.lower_open), (upper, bounds.upper_open)) if is_open]
    functions = all(isinstance(name, tree.Signature) for name in statement.names)
    family = _family(statement.prior) if statement.prior and not functions else None
    population = family if is_population(statement, evaluator) else None
    prior = _prior(statement.prior, evaluator) if statement.prior and family and not population else None
    if family == "lognormal":
        if upper <= 0:
            raise bounds.span.error(
                "a lognormal prior is for positive values, and these bounds allow none",
                "Use a normal prior, or move the minus sign into the equation.",
            )
        lower, excluded = max(lower, 0.0), [*excluded, 0.0]
    start = None
    if statement.start:
        start = _finite(statement.start, evaluator, "a start")
        if not lower <= start <= upper or start in excluded:
            raise statement.start.span.error(
                f"the start {start:g} is not inside the bounds, {lower:g} to {upper:g}",
                "Move it inside them, or leave it out to have it found from the data.",
            )
    if statement.optional and statement.per_run:
        raise statement.optional.error(
            "a parameter that differs by run cannot be optional", "Remove 'optional', and use 'compare'."
        )
    return Parameter(
        "", lower, upper, start, prior, bool(statement.per_run), bool(statement.optional), population
    )


def is_population(statement: tree.Param, evaluator: Evaluator) -> bool:
    """Whether each run's value is drawn from a distribution whose arguments are not all known numbers."""
    arguments = statement.prior.arguments if statement.prior and statement.per_run else ()
    return not all(map(evaluator.is_known, arguments))


def _ends(interval: tree.Interval, evaluator: Evaluator, role: str, otherwise: str) -> tuple[float, float]:
    lower = evaluator.number(interval.lower, role, otherwise) if interval.lower else -math.inf
    upper = evaluator.number(interval.upper, role, otherwise) if interval.upper else math.inf
    if not lower < upper:
        raise interval.span.error(
            f"the range from {lower:g} to {upper:g} is empty",
            "Put the smaller end first. For one known value, use 'const'.",
        )
    return lower, upper


def _finite(node: Node, evaluator: Evaluator, role: str, otherwise: str = "") -> float:
    value = evaluator.number(node, role, otherwise)
    if math.isinf(value):
        raise node.span.error(f"{role} must be finite", "Write a finite number.")
    return value


def _family(call: tree.Call) -> str:
    if call.function == "gp":
        raise call.span.error("'gp' is a prior for unknown functions only", _PRIORS)
    named = any(isinstance(argument, tree.Setting) for argument in call.arguments)
    if call.function not in ("normal", "lognormal") or len(call.arguments) != 2 or named:
        raise call.span.error(f"'{call.span.text}' is not a known prior", _PRIORS)
    return call.function


def _prior(call: tree.Call, evaluator: Evaluator) -> Prior:
    otherwise = "For a population, whose runs each have a value of their own, add 'per run'."
    mean, sd = (_finite(argument, evaluator, "a prior's argument", otherwise) for argument in call.arguments)
    if sd <= 0:
        raise call.arguments[1].span.error("a prior's standard deviation must be positive", _PRIORS)
    return Prior(call.function, mean, sd)


def _scales(call: tree.Call | None, evaluator: Evaluator) -> dict[str, float]:
    """Those that `gp(...)` states."""
    scales, form = dict[str, float](), "Write gp(sd=1, length=20), or leave either out to have it estimated."
    for setting in call.arguments if call else ():
        name = setting.keyword.span.text if isinstance(setting, tree.Setting) and setting.keyword else ""
        if not isinstance(setting, tree.Setting) or name not in ("sd", "length") or name in scales:
            raise setting.span.error("'gp' takes 'sd' and 'length', each once and by name", form)
        scales[name] = _finite(setting.value, evaluator, f"a prior's {name}")
        if scales[name] <= 0:
            raise setting.span.error(f"a prior's {name} must be positive", form)
    return scales


def _unit(name: tree.Name) -> str:
    plural = name.text.removesuffix("s") + "s"
    if plural not in TIME_UNITS:
        raise name.span.error(
            f"'{name.text}' is not a unit for counting dates",
            f"Use one of: {', '.join(TIME_UNITS)}. Other units go in a comment, and commas part coordinates.",
        )
    return plural


def _origin(quoted: Span) -> str:
    date = "".join(c for c in " ".join(quoted.text.split()) if c.isprintable())[1:-1].strip()
    try:
        return datetime.fromisoformat(date).isoformat()
    except ValueError:
        raise quoted.error(
            f"{quoted.text} is not a date", 'Write the year first, as in "2024-03-01" or "2024-03-01 09:00".'
        ) from None
