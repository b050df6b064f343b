"""Name derivatives as fields until every left side is linear, first order and free of parameters."""

from dataclasses import dataclass

import sympy as sp

from pdekern.compiler.calculus import slope
from pdekern.compiler.derive.operators import field_jets, has_parameters, linear_terms
from pdekern.compiler.system import Jet, System, givens_in, jets_in


@dataclass(frozen=True)
class Row:
    """d(field)/d(axis) = right. With no field the row is algebraic: 0 = right."""

    field: Jet | None
    axis: int
    right: sp.Expr  # in the augmented fields, each written as the jet that it names


@dataclass(frozen=True)
class Augmented:
    fields: tuple[Jet, ...]  # the model's own come first
    rows: tuple[Row, ...]  # one for each new field, then one for each equation


def needs_augmenting(system: System) -> bool:
    """Whether an operator is nonlinear or changes with what is estimated."""

    def is_estimated(coefficient: sp.Expr) -> bool:
        kinds = [system.functions[given.function].kind for given in givens_in(coefficient)]
        return has_parameters(coefficient) or "unknown" in kinds

    parts = [linear_terms(equation.expression) for equation in system.equations]
    return any(terms is None or any(is_estimated(c) for _, c in terms) for terms in parts)


def augment(system: System) -> Augmented:
    expressions = [equation.expression for equation in system.equations]
    leads = [_lead(expression, expressions) for expression in expressions]
    mentioned = {jet for expression in expressions for jet in jets_in(expression)}
    named = (mentioned | {parent for jet in mentioned for parent in _ancestors(jet)}) - set(leads)
    new = sorted(jet for jet in named if any(jet.orders))
    rows = [Row(*_parent(jet), jet.symbol) for jet in new]
    for expression, lead in zip(expressions, leads, strict=True):
        if lead is None:
            rows.append(Row(None, 0, expression))
        else:
            rest = expression.xreplace({lead.symbol: sp.S.Zero})
            rows.append(Row(*_parent(lead), -rest / slope(expression, lead.symbol)))
    return Augmented(field_jets(system) + tuple(new), tuple(rows))


def _lead(expression: sp.Expr, equations: list[sp.Expr]) -> Jet | None:
    """The derivative to solve an equation for: one that nothing else needs, with a plain coefficient."""
    needed = {parent for other in equations for jet in jets_in(other) for parent in _ancestors(jet)}
    needed |= {jet for other in equations if other is not expression for jet in jets_in(other)}
    choices = []
    for jet in jets_in(expression):
        coefficient = slope(expression, jet.symbol)
        if any(jet.orders) and jet not in needed and coefficient != 0 and not coefficient.has(jet.symbol):
            choices.append((not jets_in(coefficient), coefficient.is_number, jet.orders, jet))
    return max(choices)[-1] if choices else None


def _parent(jet: Jet) -> tuple[Jet, int]:
    axis = next(axis for axis, order in enumerate(jet.orders) if order)
    return jet.along(axis, -1), axis


def _ancestors(jet: Jet) -> list[Jet]:
    if not any(jet.orders):
        return []
    parent, _ = _parent(jet)
    return [parent, *_ancestors(parent)]
