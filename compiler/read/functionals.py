"""Integrals and values at places. A symbol stands for each until the whole model has been read."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import sympy as sp

from pdekern.compiler.calculus import slope
from pdekern.compiler.system import axes_of, jets_in
from pdekern.grammar.tree import Span

Limits = tuple[int, float, float]  # an axis and two ends


@dataclass(frozen=True)
class Functional:
    """An expression at a place, or integrated. The expression may hold other functionals."""

    expression: sp.Expr
    span: Span = field(compare=False)
    places: tuple[tuple[int, float | sp.Expr], ...] = ()  # an axis, and a number or a formula
    limits: tuple[Limits, ...] = ()  # the outer integral, then any inner one

    @property
    def axes(self) -> set[int]:
        """The coordinates that it removes."""
        return {int(each[0]) for each in (*self.places, *self.limits)}

    @property
    def formulas(self) -> dict[int, sp.Expr]:
        """The places that are not plain numbers."""
        return {axis: place for axis, place in self.places if isinstance(place, sp.Expr)}


class Functionals:
    def __init__(self, space: tuple[int, ...], shaped: bool) -> None:
        """`space` holds the axes other than time. A `shaped` domain has a `where`."""
        self._space, self._shaped = space, shaped
        self.symbols: dict[Functional, sp.Symbol] = {}

    def symbol(self, functional: Functional) -> sp.Expr:
        if functional.expression == 0:
            return sp.S.Zero
        return self.symbols.setdefault(functional, sp.Symbol(f"n{len(self.symbols)}", real=True))

    def held(self, value: sp.Expr) -> list[Functional]:
        present = value.free_symbols if self.symbols else ()
        return [one for one, symbol in self.symbols.items() if symbol in present]

    def integral(self, integrand: sp.Expr, limits: Limits, span: Span) -> sp.Expr:
        axis, lower, upper = limits
        if not lower < upper:
            raise span.error(
                f"the range from {lower:g} to {upper:g} is empty", "Put the smaller limit first."
            )
        inner = self.folded(integrand)
        if inner and sorted((axis, *inner.axes)) == list(self._space):
            return self.symbol(Functional(inner.expression, span, limits=(limits, *inner.limits)))
        return self.symbol(Functional(integrand, span, limits=(limits,)))

    def folded(self, value: sp.Expr) -> Functional | None:
        """A factor times one integral, plus an offset, as a single integral. None if it is anything else."""
        held = self.held(value)
        if len(held) != 1 or held[0].places or self.held(held[0].expression):
            return None
        integral, symbol = held[0], self.symbols[held[0]]
        factor, offset = slope(value, symbol), value.xreplace({symbol: sp.S.Zero})
        width = math.prod(upper - lower for _, lower, upper in integral.limits)
        uneven = math.isinf(width) or (self._shaped and bool(integral.axes & set(self._space)))
        tested = any(test.has(symbol) for test in value.atoms(sp.Rel, sp.floor))
        if factor.has(symbol) or tested or jets_in(value) or integral.axes & set(axes_of(value)):
            return None
        if offset != 0 and uneven:
            return None
        spread = 0 if offset == 0 else offset / sp.Rational(repr(width))
        return replace(integral, expression=factor * integral.expression + spread)

    def rate(
        self, value: sp.Expr, axis: int, span: Span, derivative: Callable[[sp.Expr], sp.Expr]
    ) -> sp.Expr:
        """The part of a derivative that passes through its functionals."""
        terms = []
        for one in self.held(value):
            if any(axis in axes_of(place) for place in one.formulas.values()):
                raise span.error(
                    "a value at a moving place cannot be differentiated",
                    "Differentiate before the 'at': let b = u_t + v*u_x at x = v*t",
                )
            if axis not in one.axes:
                inner = self.symbol(replace(one, expression=derivative(one.expression)))
                terms.append(slope(value, self.symbols[one]) * inner)
        return sp.Add(*terms)
