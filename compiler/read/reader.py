"""Model text to a `System`: parse it, resolve its names, evaluate each statement, and check the whole."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import sympy as sp

from pdekern.compiler.calculus import is_layered_flux, slope
from pdekern.compiler.read.balance import with_balance
from pdekern.compiler.read.declarations import place_of, read_coordinates, read_functions, read_parameters
from pdekern.compiler.read.edges import Shape
from pdekern.compiler.read.experiment import (
    as_noise_size,
    noise_parameters,
    read_noises,
    read_populations,
    read_runs,
)
from pdekern.compiler.read.expressions import Evaluator
from pdekern.compiler.read.lowering import lowered
from pdekern.compiler.read.names import Names
from pdekern.compiler.read.places import Places, define_placed, relation_of
from pdekern.compiler.read.weak import weak_form
from pdekern.compiler.system import (
    Relation,
    System,
    coordinate_symbol,
    givens_in,
    jets_in,
    parameter_symbol,
    parameters_in,
)
from pdekern.grammar import parse, tree
from pdekern.grammar.characters import lines_of
from pdekern.grammar.tree import Node, Span


def read(text: str) -> System:
    """Raises `ModelError`, with a place and a fix, for text that is not exactly one model."""
    statements = parse(text)
    stated = [s for s in statements if isinstance(s, tree.Equation)]
    equations = [s for s in stated if not s.region]
    if not equations and not any(isinstance(s, tree.Let) for s in statements):
        span = statements[-1].span if statements else Span(1, 1, 1, lines_of(text)[0].original)
        raise span.error("the model has no equation", "Add one with no 'at', such as: u_t = D*u_xx")
    names = Names(statements)
    evaluator = Evaluator(names, statements)
    coordinates = read_coordinates(statements, evaluator)
    parameters = read_parameters(statements, evaluator)
    define_placed(coordinates, evaluator)
    shape = Shape(statements, evaluator)

    relations = []
    for statement in equations:
        for part, value in evaluator.parts(statement).items():
            relations.append(
                (statement, relation_of(statement, part, evaluator.deferred.equation(value, statement.span)))
            )
            _check_has_field(*relations[-1], evaluator)
    equations = [statement for statement, _ in relations]
    if not equations and not names.fields:
        raise statements[-1].span.error(
            "the model has no equation", "Add one with no 'at', or declare a 'field'."
        )
    if not coordinates:
        raise (equations or statements)[0].span.error(
            "nothing is differentiated, so the model has no coordinates",
            "Write a derivative, such as u_t, or declare the 'domain'.",
        )
    names.check_field_count(equations)
    places = Places(coordinates, shape, evaluator, [relation for _, relation in relations])
    placed, values = places.conditions([s for s in stated if s.region]), []
    for statement, relation in placed:
        if not evaluator.functionals.held(relation.expression) and _is_value(statement, relation, names):
            values.append(relation)
        else:
            _check_has_field(statement, relation, evaluator)
            relations.append((statement, relation))
    lets = tuple(let for s in statements if isinstance(s, tree.Let) for let in places.lets(s))
    _check_distinct(placed + relations[: len(equations)])

    noises, formulas = read_noises(statements, evaluator, [*names.real_fields, *(let.name for let in lets)])
    means, spreads = read_populations(statements, evaluator, parameters)
    lone = (one.expression for one in spreads if one.expression.is_Symbol)
    sizes = noise_parameters(noises).union(*map(parameters_in, lone))
    system = System(
        text,
        coordinates,
        names.real_fields,
        tuple(as_noise_size(p, names) if i in sizes else p for i, p in enumerate(parameters)),
        equations=tuple(relation for _, relation in relations[: len(equations)]),
        conditions=tuple(relation for _, relation in relations[len(equations) :]),
        lets=lets,
        wheres=tuple(shape.wheres),
        edges=tuple(shape.edges),
        fluxes=tuple(
            Relation(flux.span.text, flux.expression, place_of(flux.span), across=flux.axis)
            for flux in evaluator.deferred.continuous
            if is_layered_flux(flux.expression, flux.axis)
        ),
        functions=read_functions(statements, evaluator) + places.normals,
        runs=read_runs(statements, names),
        noises=noises,
        values=tuple(values),
        sizes=formulas,
        means=means,
        spreads=spreads,
    )
    system = replace(system, weak=weak_form(system, [s for s, _ in relations], evaluator, statements))
    system = with_balance(system, [s for s, _ in relations], evaluator, statements)
    _check_all_used(system := lowered(system, evaluator), names, statements)
    return system


def _is_value(statement: tree.Equation, relation: Relation, names: Names) -> bool:
    """Whether a condition is on an unknown function, and no field."""
    expression, kinds = relation.expression, [names.kinds[name] for name in names.functions]
    givens = [one for one in givens_in(expression) if one.function < len(kinds)]
    unknown = [one for one in givens if kinds[one.function] == "unknown function"]
    if jets_in(expression) or not unknown:
        return False
    own = {unknown[0].symbol, *map(coordinate_symbol, unknown[0].axes)}
    fixed = {axis for axis, lower, upper in relation.region if lower == upper}
    plain = expression.free_symbols <= own and slope(expression, unknown[0].symbol).is_number
    if not plain or any(unknown[0].orders) or not fixed <= set(unknown[0].axes):
        name = list(names.functions)[unknown[0].function]
        raise statement.span.error(
            f"a condition on '{name}' gives it a known value, at a place in its own coordinates",
            f"Write it as in: {name} = 2 at {names.coordinates[unknown[0].axes[0]]} = 0",
        )
    return True


def _check_has_field(statement: tree.Equation, relation: Relation, evaluator: Evaluator) -> None:
    if jets_in(relation.expression) or evaluator.functionals.held(relation.expression):
        return
    span, left, names = statement.span, statement.left, evaluator.names
    if relation.expression is sp.S.Zero:
        raise span.error(
            "the two sides cancel, so this says nothing", "Check its signs and names, or remove it."
        )
    if not names.fields:
        raise span.error(
            "no name is differentiated by a coordinate, so the model has no field",
            "Write a derivative such as u_t, or declare each 'field'. "
            "Coordinates other than t, x, y, z, r and s need a "
            "'domain', and one that is declared must hold them all.",
        )
    fix = "Declare every unknown function with 'field'."
    if isinstance(left, tree.Name) and not statement.region:
        fix = f"Write 'const {span.text}' for a known number, or 'let {span.text}' for a formula. {fix}"
    raise span.error(f"this{_part(relation)} holds none of the fields ({', '.join(names.fields)})", fix)


def _part(relation: Relation) -> str:
    return f", in its part {relation.part}," if relation.part else ""


def _check_distinct(relations: list[tuple[tree.Equation, Relation]]) -> None:
    """Refuse two statements for one place that differ at most in a number."""
    seen: dict[tuple[object, sp.Expr], tuple[sp.Expr, int]] = {}
    for statement, relation in relations:
        place = relation.region, relation.edge, relation.boundary
        for expression in (relation.expression, -relation.expression):
            number, rest = expression.as_coeff_Add()
            if (place, rest) in seen:
                earlier, line = seen[place, rest]
                verb = "repeats" if number == earlier else "contradicts"
                raise statement.span.error(
                    f"this {verb} a statement on line {line}", "Remove or correct one."
                )
        seen[place, rest] = number, statement.span.line


def _check_all_used(system: System, names: Names, statements: Sequence[Node]) -> None:
    def first_mention(name: str) -> Span:
        mentions = (n for s in statements for n in s.walk() if isinstance(n, tree.Name))
        return next(n.span for n in mentions if (found := names.split(n.text)) and found.base == name)

    def fields_in(relations: Sequence[Relation]) -> set[int]:
        own = (r for r in relations if r.of is None or r.of >= len(names.real_fields))
        return {jet.field for each in own for jet in jets_in(system.with_arguments(each.expression))}

    governed, placed = fields_in(system.equations or system.lets), fields_in(system.conditions)
    for index, name in enumerate(names.real_fields):
        if index not in governed and not (names.lacking[index] and index in placed):
            raise first_mention(name.partition(".")[0]).error(
                f"the field '{name}' is in no equation", "Give it an equation, or remove it."
            )
    used = {given.function for relation in system.relations for given in givens_in(relation.expression)}
    used |= {one.base for one in system.functions if one.base is not None}
    columns = [noise.size for noise in system.noises]
    mentions = Counter(
        node.function if isinstance(node, tree.Call) else node.text
        for one in statements
        for node in one.walk()
        if isinstance(node, tree.Name | tree.Call)
    )
    for index, name in enumerate(names.functions):
        switched_off = names.kinds.get(name) == "input" and mentions[name] > 1  # as by a const of zero
        if index not in used and not switched_off and ("column", name) not in columns:
            raise names.declared[name].span.error(
                f"the {names.kinds[name]} '{name}' is never used, or cancels out",
                "Use it in an equation, a condition or a 'let', or remove it.",
            )
    others = (relation for relation in system.relations if relation not in system.sizes)
    symbols = {symbol for relation in others for symbol in relation.expression.free_symbols}
    sizes = noise_parameters(system.noises).union(*(parameters_in(one.expression) for one in system.sizes))
    for index, name in enumerate(names.parameters):
        if index in sizes and system.parameters[index].population:
            raise first_mention(name).error(
                f"'{name}' is the size of a noise, so it cannot be drawn from a population",
                "Let the runs share it, or give each its own with a plain 'per run'.",
            )
        if index in sizes and parameter_symbol(index) in symbols:
            raise first_mention(name).error(
                f"'{name}' is the size of a noise, so it cannot also stand in a formula",
                "Give the noise a 'param' of its own, and write its whole formula in its brackets.",
            )
        if index not in sizes and parameter_symbol(index) not in symbols:
            raise first_mention(name).error(
                f"the parameter '{name}' is never used, or cancels out, so no data could fix it",
                "Use it in an equation, a condition or a 'let', or remove it.",
            )
