"""Linearity: which relations are linear operators, and what their coefficients depend on."""

from dataclasses import dataclass
from itertools import product

import sympy as sp

from pdekern.compiler.calculus import slope
from pdekern.compiler.system import Jet, Relation, System, givens_in, jets_in


@dataclass(frozen=True)
class Operator:
    """A sum of derivatives, with coefficients in the coordinates, given functions and parameters."""

    name: str
    terms: tuple[tuple[Jet, sp.Expr], ...]
    relation: Relation | None = None  # the equation or `let` that it is the linear part of

    @property
    def reads_givens(self) -> bool:
        return any(givens_in(coefficient) for _, coefficient in self.terms)

    def slope(self, symbol: sp.Symbol) -> "Operator":
        """Its derivative by a parameter."""
        terms = ((jet, slope(coefficient, symbol)) for jet, coefficient in self.terms)
        return Operator(self.name, tuple(term for term in terms if term[1] != 0))


def linear_terms(expression: sp.Expr) -> tuple[tuple[Jet, sp.Expr], ...] | None:
    """Each jet with its coefficient, or None if the expression is not linear in the fields."""
    terms = tuple((jet, slope(expression, jet.symbol)) for jet in jets_in(expression))
    tests = expression.atoms(sp.core.relational.Relational, sp.sign, sp.Heaviside, sp.floor)
    if any(jets_in(part) for part in [*tests, *(coefficient for _, coefficient in terms)]):
        return None
    return tuple(term for term in terms if term[1] != 0)


def has_coordinates(expression: sp.Expr) -> bool:
    return any(symbol.name.startswith("x") for symbol in expression.free_symbols)


def varies_by_point(expression: sp.Expr) -> bool:
    return has_coordinates(expression) or bool(givens_in(expression))


def has_parameters(expression: sp.Expr) -> bool:
    return any(symbol.name.startswith("p") for symbol in expression.free_symbols)


def field_jets(system: System) -> tuple[Jet, ...]:
    return tuple(Jet(field, (0,) * len(system.coordinates)) for field in range(len(system.fields)))


def model_jets(system: System) -> tuple[Jet, ...]:
    """The fields, then every derivative that the model mentions."""
    derivatives = {jet for r in system.relations for jet in jets_in(r.expression) if any(jet.orders)}
    return field_jets(system) + tuple(sorted(derivatives, key=_reading_order))


def model_orders(system: System) -> tuple[int, ...]:
    """The highest derivative along each coordinate."""
    return tuple(map(max, zip(*(jet.orders for jet in model_jets(system)), strict=True)))


def derivative_jets(system: System) -> tuple[Jet, ...]:
    """Each field with its derivatives up to the model's order in each coordinate."""
    grid = list(product(*(range(order + 1) for order in model_orders(system))))
    jets = (Jet(field, orders) for field in range(len(system.fields)) for orders in grid)
    return tuple(sorted(jets, key=_reading_order))


def named_operators(system: System) -> tuple[Operator, ...]:
    """Each linear `let` that is no integral and, for a single linear equation, "pde"."""
    candidates = [(let.name, let) for let in system.lets if not let.integral and _is_plain(let, system)]
    if len(system.equations) == 1 and _is_plain(system.equations[0], system):
        candidates.append(("pde", system.equations[0]))
    operators = tuple(
        Operator(name, terms, relation)
        for name, relation in candidates
        if (terms := linear_terms(relation.expression))
    )
    taken = {system.jet_name(jet): "a field or its derivative" for jet in derivative_jets(system)}
    for operator in operators[::-1]:
        if operator.name in taken and operator.relation:
            cause = f"'{operator.name}' is already the name of {taken[operator.name]}"
            raise system.error(operator.relation.place, cause, "Choose another name.")
        taken[operator.name] = "the equation's own operator"
    return operators


def _is_plain(relation: Relation, system: System) -> bool:
    """Whether no function in it is of a field."""
    return not jets_in(sp.Tuple(*system.with_arguments(relation.expression)[1:]))


def _reading_order(jet: Jet) -> tuple[int, int, tuple[int, ...]]:
    return jet.field, sum(jet.orders), tuple(-order for order in jet.orders)
