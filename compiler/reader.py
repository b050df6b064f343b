"""Model text to a `System`: parse it, resolve its names, evaluate each statement, and check the whole."""

from collections.abc import Sequence

import sympy as sp

from pdekern.compiler.declarations import read_coordinates, read_parameters
from pdekern.compiler.expressions import Evaluator
from pdekern.compiler.names import Names
from pdekern.compiler.regions import outward_normal, read_region
from pdekern.compiler.system import Coordinate, Place, Relation, System, jets_in, parameter_symbol
from pdekern.grammar import parse, tree
from pdekern.grammar.characters import lines_of
from pdekern.grammar.tree import Node, Span


def read(text: str) -> System:
    """Raises `ModelError`, with a place and a fix, for text that is not exactly one model."""
    statements = parse(text)
    stated = [s for s in statements if isinstance(s, tree.Equation)]
    equations = [s for s in stated if not s.region]
    if not equations:
        span = statements[-1].span if statements else Span(1, 1, 1, lines_of(text)[0].original)
        raise span.error("the model has no equation", "Add one with no 'at', such as: u_t = D*u_xx")
    names = Names(statements)
    evaluator = Evaluator(names, statements)
    coordinates = read_coordinates(statements, evaluator)
    parameters = read_parameters(statements, evaluator)

    relations = {}
    for statement in equations:
        relations[statement] = _relation(statement, coordinates, evaluator)
        _check_has_field(statement, relations[statement], names)
    if not coordinates:
        raise equations[0].span.error(
            "nothing is differentiated, so the model has no coordinates",
            "Write a derivative, such as u_t, or declare the 'domain'.",
        )
    names.check_field_count(equations)
    for statement in (s for s in stated if s.region):
        relations[statement] = _relation(statement, coordinates, evaluator)
        _check_has_field(statement, relations[statement], names)
    _check_distinct(relations)

    system = System(
        text,
        coordinates,
        names.fields,
        parameters,
        equations=tuple(relation for relation in relations.values() if not relation.region),
        conditions=tuple(relation for relation in relations.values() if relation.region),
        lets=tuple(_relation(s, coordinates, evaluator) for s in statements if isinstance(s, tree.Let)),
    )
    _check_all_used(system, names, statements)
    return system


def _relation(
    statement: tree.Equation | tree.Let, coordinates: Sequence[Coordinate], evaluator: Evaluator
) -> Relation:
    span, normal = statement.span, None
    region = read_region(statement.region, coordinates, evaluator)
    dn = next((n for n in statement.walk() if isinstance(n, tree.Call) and n.function == "dn"), None)
    if dn and region:
        normal = outward_normal(region, coordinates, dn.span)
    place = Place(span.line, span.column, span.width)
    if isinstance(statement, tree.Equation):
        left, right = (evaluator.expression(side, normal) for side in (statement.left, statement.right))
        return Relation(span.text, left - right, place, region)
    if any(lower != upper for _, lower, upper in region):
        raise span.error("a 'let' is read at a place, not over a range", "Use only '=' after its 'at'.")
    return Relation(statement.name.text, evaluator.expression(statement.value, normal), place, region)


def _check_has_field(statement: tree.Equation, relation: Relation, names: Names) -> None:
    if jets_in(relation.expression):
        return
    span, left = statement.span, statement.left
    if relation.expression is sp.S.Zero:
        raise span.error(
            "the two sides cancel, so this says nothing", "Check its signs and names, or remove it."
        )
    if not names.fields:
        raise span.error(
            "no name is differentiated by a coordinate, so the model has no field",
            "Write a derivative such as u_t or u_xx. Coordinates other than t, x, y, z, r and s need a "
            "'domain', and one that is declared must hold them all.",
        )
    fix = "Declare every unknown function with 'field'."
    if isinstance(left, tree.Name) and not statement.region:
        fix = f"Write 'const {span.text}' for a known number, or 'let {span.text}' for a formula. {fix}"
    raise span.error(f"this holds none of the fields ({', '.join(names.fields)})", fix)


def _check_distinct(relations: dict[tree.Equation, Relation]) -> None:
    """Refuse two statements for one place that differ at most in a number."""
    seen: dict[tuple[object, sp.Expr], tuple[sp.Expr, int]] = {}
    for statement, relation in relations.items():
        for expression in (relation.expression, -relation.expression):
            number, rest = expression.as_coeff_Add()
            if (relation.region, rest) in seen:
                earlier, line = seen[relation.region, rest]
                verb = "repeats" if number == earlier else "contradicts"
                raise statement.span.error(
                    f"this {verb} a statement on line {line}", "Remove or correct one."
                )
        seen[relation.region, rest] = number, statement.span.line


def _check_all_used(system: System, names: Names, statements: Sequence[Node]) -> None:
    def first_mention(name: str) -> Span:
        mentions = (n for s in statements for n in s.walk() if isinstance(n, tree.Name))
        return next(n.span for n in mentions if (found := names.split(n.text)) and found.base == name)

    governed = {jet.field for equation in system.equations for jet in jets_in(equation.expression)}
    for index, name in enumerate(system.fields):
        if index not in governed:
            raise first_mention(name).error(
                f"the field '{name}' is in no equation", "Give it an equation, or remove it."
            )
    relations = (*system.equations, *system.conditions, *system.lets)
    symbols = {symbol for relation in relations for symbol in relation.expression.free_symbols}
    for index, name in enumerate(names.parameters):
        if parameter_symbol(index) not in symbols:
            raise first_mention(name).error(
                f"the parameter '{name}' is never used, or cancels out, so no data could fix it",
                "Use it in an equation, a condition or a 'let', or remove it.",
            )
