"""The weak form of second-order equations in several space coordinates.

The text is evaluated a second time, with each outer derivative of a flux left standing. So what is integrated
by parts, and is continuous between zones, is the flux as it was written.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import sympy as sp

from pdekern.compiler.calculus import (
    JumpError,
    branches,
    corners,
    is_layered_flux,
    is_zoned,
    order_in,
    slope,
    total_derivative,
)
from pdekern.compiler.read.deferred import Deferred, Flux
from pdekern.compiler.read.expressions import Evaluator
from pdekern.compiler.system import Relation, System, WeakForm, axes_of, coordinate_symbol, givens_in
from pdekern.errors import ModelError
from pdekern.grammar import tree
from pdekern.grammar.tree import Node, Span

MAX_CURVES = 200


class _NoWeakForm(Exception):
    """The argument says why."""


class _Divergences(Deferred):
    """Defers every derivative in space of something that holds one already, or that jumps."""

    def derivative(self, value: sp.Expr, axis: int, span: Span) -> sp.Expr:
        held = self.fluxes_in(value)
        if axis not in self.space:
            rates = (
                slope(value, s) * self._divergence(self.derivative(f.expression, axis, span), f.axis, span)
                for f, s in held
            )
            return sp.Add(total_derivative(value, axis), *rates)
        if held or order_in(value, self.space) or is_zoned(value, axis, self.space):
            return self._divergence(value, axis, span)
        return total_derivative(value, axis)

    def fluxes_in(self, value: sp.Expr) -> list[tuple[Flux, sp.Symbol]]:
        return [(flux, symbol) for flux, symbol in self._fluxes.items() if value.has(symbol)]

    def _divergence(self, value: sp.Expr, axis: int, span: Span) -> sp.Expr:
        flux = Flux(value, axis, sp.S.Zero, span)
        return self._fluxes.setdefault(flux, sp.Symbol(f"j{len(self._fluxes)}", real=True))


def weak_form(
    system: System, stated: Sequence[tree.Equation], evaluator: Evaluator, statements: Sequence[Node]
) -> WeakForm:
    """`stated` has the statement of each equation and condition, which `evaluator` has read."""
    strong, space = evaluator.deferred, evaluator.names.space
    needs = {
        "a point source": strong.deltas,
        "zones": [flux for flux in strong.continuous if not is_layered_flux(flux.expression, flux.axis)],
        "'at boundary' on a shape": [r for r in system.conditions if r.boundary],
        "'dn' on this edge": [f for f in system.functions if f.kind == "normal"],
        "a condition beside 'or' in a 'where'": system.conditions and _has_union(statements),
        "an integral over an area": [one for one in evaluator.functionals.symbols if len(one.limits) > 1],
    }
    needed = next((what for what, uses in needs.items() if uses), None)
    try:
        if not system.equations:
            raise _NoWeakForm("it has no equation")
        coupled = any(evaluator.functionals.held(r.expression) for r in system.equations + system.conditions)
        if coupled or any(evaluator.names.lacking):
            raise _NoWeakForm(
                "it has a field of fewer coordinates, or an equation with a value from elsewhere"
            )
        if len(space) < 2 and not strong.deltas:
            raise _NoWeakForm("it has fewer than two coordinates in space")
        weak = _derived(system, stated, Evaluator(evaluator.names, statements, _Divergences))
        return replace(weak, curves=_curves(system, space), needed=needed)
    except _NoWeakForm as reason:
        if needed:
            raise (stated or statements)[0].span.error(
                f"a model with {needed} needs a weak form, and this has none: {reason}",
                "Write each equation with second derivatives only in terms such as div(k*grad(u)). On other "
                "shapes, name each edge: u = 0 at x^2 + y^2 = 1",
            ) from None
        return WeakForm(obstacle=str(reason))


def _derived(system: System, stated: Sequence[tree.Equation], evaluator: Evaluator) -> WeakForm:
    deferred, terms, sources, places = evaluator.deferred, list[Relation](), list[Relation](), []
    assert isinstance(deferred, _Divergences)
    for number, (statement, relation) in enumerate(zip(stated, system.relations, strict=False)):
        if (
            relation.edge is not None
            or relation.boundary
            or any(a in deferred.space and lo == up for a, lo, up in relation.region)
        ):
            continue
        value, factor = evaluator.parts(statement).get(relation.part, sp.S.Zero), sp.S.One
        own = Relation(relation.name, value, relation.place, of=number)
        points = deferred.sources(value)
        if not statement.region:
            value = value.xreplace(dict.fromkeys(deferred.deltas.values(), sp.S.Zero))
            factor, parts = _by_parts(value, deferred, system)
            for axis, part in parts.items():
                try:
                    terms.append(
                        replace(
                            own, expression=evaluator.arithmetic.checked(part, statement.span), across=axis
                        )
                    )
                except ModelError:
                    raise _NoWeakForm("it would be too large") from None
        for strength, deltas in points:
            places += [replace(own, expression=d.place, across=d.axis, of=len(sources)) for d in deltas]
            there = {coordinate_symbol(delta.axis): delta.place for delta in deltas}
            sources.append(replace(own, expression=(factor * strength).xreplace(there)))
    if all(term.across is None for term in terms):
        raise _NoWeakForm("no equation is of second order in space")
    return WeakForm(tuple(terms), tuple(sources), tuple(places))


def _by_parts(
    value: sp.Expr, deferred: _Divergences, system: System
) -> tuple[sp.Expr, dict[int | None, sp.Expr]]:
    """What an equation is multiplied by, and then its term (under None) and its flux along each axis."""
    held = deferred.fluxes_in(value)
    factors = [slope(value, symbol) for _, symbol in held]
    if any(deferred.fluxes_in(flux.expression) for flux, _ in held):
        raise _NoWeakForm("an equation is of more than second order in space")
    if any(deferred.fluxes_in(factor) or order_in(factor, deferred.space) for factor in factors):
        raise _NoWeakForm("a second derivative is multiplied by another derivative")
    # Times the radius, an equation in polar coordinates has a flux that vanishes on the axis.
    poles = {power.base for power in value.atoms(sp.Pow) if power.exp.is_negative}
    radii = sp.Mul(*(x for x in map(coordinate_symbol, deferred.space) if x in poles and held))
    rest = value.xreplace({symbol: sp.S.Zero for _, symbol in held})
    # A factor that jumps cannot go under a derivative, so the equation is divided by it.
    each = [sp.Mul.make_args(factor) for factor in factors]
    jumps = [part for own in each[:1] for part in own if _jumps(part, deferred.space, system)]
    scale = radii / sp.Mul(*jumps)
    parts: dict[int | None, sp.Expr] = {None: sp.Add(*(scale * term for term in sp.Add.make_args(rest)))}
    for (flux, _), own in zip(held, each, strict=True):
        factor = radii * sp.Mul(*(part for part in own if part not in jumps))
        if not set(jumps) <= set(own) or _jumps(factor, (flux.axis,), system):
            raise _NoWeakForm("its second derivatives have different factors that jump")
        parts[None] -= total_derivative(factor, flux.axis) * flux.expression
        parts[flux.axis] = parts.get(flux.axis, sp.S.Zero) - factor * flux.expression
    return scale, parts


def _jumps(value: sp.Expr, axes: Sequence[int], system: System) -> bool:
    try:
        rates = [total_derivative(value, axis) for axis in axes]
    except JumpError:
        return True
    return any(
        system.functions[g.function].steps and any(g.orders) for rate in rates for g in givens_in(rate)
    )


def _curves(system: System, space: tuple[int, ...]) -> tuple[Relation, ...]:
    """Where the domain ends, a condition holds or a coefficient is not smooth."""
    found: dict[sp.Expr, Relation] = {}
    outlines = system.wheres + system.edges
    areas = tuple(relation for relation in system.lets if relation.integral)
    # An edge comes after the `where` that it may lie on, and that after any zone with the same curve.
    for relation in system.equations + system.conditions + areas + outlines:
        levels = [relation.expression] if relation in outlines else []
        if not levels or relation.expression.has(sp.Piecewise):
            levels += corners(relation.expression)
        for level in (each for whole in levels for each in islice(branches(whole), MAX_CURVES + 1)):
            known = all(system.functions[given.function].kind != "unknown" for given in givens_in(level))
            fixed = known and all(symbol.name[0] in "xi" for symbol in level.free_symbols)
            if fixed and axes_of(level) and set(axes_of(level)) <= set(space) and -level not in found:
                found.setdefault(
                    level, Relation(relation.name, level, relation.place, boundary=relation in system.wheres)
                )
            elif relation in outlines and not set(axes_of(level)) <= set(space):
                raise _NoWeakForm("its shape changes with time")
            if len(found) > MAX_CURVES:
                raise _NoWeakForm(f"its shape and zones have more than {MAX_CURVES} sides")
    return tuple(found.values())


def _has_union(statements: Sequence[Node]) -> bool:
    return any(isinstance(n, tree.Either) for s in statements if isinstance(s, tree.Where) for n in s.walk())
