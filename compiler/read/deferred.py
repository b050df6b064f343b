"""Integrals, deltas and derivatives across zones. A symbol stands for each until its statement is whole.

What they mean depends on the rest of the statement: a factor outside an integral is folded into it, and
a flux is continuous only if it holds all of its equation's second derivatives.
"""

import math
from dataclasses import dataclass, field
from typing import TypeVar

import sympy as sp

from pdekern.compiler.calculus import is_layered_flux, is_zoned, slope
from pdekern.compiler.read.arithmetic import Arithmetic
from pdekern.compiler.system import axes_of, coordinate_symbol, givens_in, jets_in
from pdekern.grammar.tree import Span

_ONE_FLUX = "Add one derivative of the whole flux to an equation, as in: u_t = d(k*u_x + m*v_x - w*u, x)"
_POINT_SOURCE = (
    "Add a term such as Q*delta(x - a, y - b) to the equation. Along one coordinate, write a narrow pulse: "
    "Q*exp(-((x - a)/w)^2)/(w*sqrt(pi))."
)
_ONE_INTEGRAL = "Write a factor times one integral, plus an offset: let m = a*integral(u + v, x, 0, 1) + b"


@dataclass(frozen=True)
class Integral:
    integrand: sp.Expr
    axis: int
    lower: float
    upper: float
    span: Span = field(compare=False)
    inner: tuple[int, float, float] | None = None  # of an integral over an area


@dataclass(frozen=True)
class Delta:
    axis: int
    place: sp.Expr
    span: Span = field(compare=False)


@dataclass(frozen=True)
class Flux:
    expression: sp.Expr
    axis: int
    derivative: sp.Expr  # away from the switches
    span: Span = field(compare=False)


_Part = TypeVar("_Part", Integral, Flux, Delta)


class Deferred:
    def __init__(self, arithmetic: Arithmetic, space: tuple[int, ...], shaped: bool) -> None:
        """`space` holds the axes other than time. A `shaped` domain has a `where`."""
        self._arithmetic, self.space, self._shaped = arithmetic, space, shaped
        self.deltas: dict[Delta, sp.Symbol] = {}
        self._integrals: dict[Integral, sp.Symbol] = {}
        self._fluxes: dict[Flux, sp.Symbol] = {}
        self.continuous: list[Flux] = []  # the fluxes of the equations so far

    def integral(self, integrand: sp.Expr, axis: int, lower: float, upper: float, span: Span) -> sp.Expr:
        if not lower < upper:
            raise span.error(
                f"the range from {lower:g} to {upper:g} is empty", "Put the smaller limit first."
            )
        integral = Integral(integrand, axis, lower, upper, span)
        if _held(self._integrals, integrand):
            integrand, inner = self.let(integrand, span)
            if not inner or inner.inner or sorted((axis, inner.axis)) != list(self.space):
                raise span.error(
                    "an integral can hold another only over the area of two coordinates in space",
                    "Write integral(integral(u, x, 0, 1), y, 0, 1), or integrate along one coordinate.",
                )
            integral = Integral(integrand, axis, lower, upper, span, (inner.axis, inner.lower, inner.upper))
        return self._integrals.setdefault(integral, sp.Symbol(f"n{len(self._integrals)}", real=True))

    def delta(self, argument: sp.Expr, span: Span) -> sp.Expr:
        axes = axes_of(argument)
        rate = slope(argument, coordinate_symbol(axes[0])) if len(axes) == 1 else sp.S.Zero
        stray = (
            jets_in(argument) or any(one.axes for one in givens_in(argument)) or _held(self.deltas, argument)
        )
        if stray or not (rate.is_number and rate and axes[0] in self.space):
            raise span.error(
                "each argument of 'delta' is one coordinate in space, less a place", _POINT_SOURCE
            )
        delta = Delta(axes[0], -argument.xreplace({coordinate_symbol(axes[0]): sp.S.Zero}) / rate, span)
        return self.deltas.setdefault(delta, sp.Symbol(f"k{len(self.deltas)}", real=True)) / abs(rate)

    def sources(
        self, value: sp.Expr, before: tuple[Delta, ...] = ()
    ) -> list[tuple[sp.Expr, tuple[Delta, ...]]]:
        """The strength of each point source in an expression, with the deltas that it multiplies."""
        found = []
        for delta in _held(self.deltas, value):
            factor, symbol = slope(value, self.deltas[delta]), self.deltas[delta]
            if factor.has(symbol) or any(other.axis == delta.axis for other in before):
                raise delta.span.error("this is not linear in its 'delta'", _POINT_SOURCE)
            found += self.sources(factor, (*before, delta))
            value = value.xreplace({symbol: sp.S.Zero})
        if before and value != 0:
            if len(before) < 2:
                raise before[0].span.error(
                    "a point source needs at least two coordinates in space", _POINT_SOURCE
                )
            if jets_in(value) or _held(self._fluxes, value):
                raise before[0].span.error(
                    "a field is infinite at a point source, so the source's strength cannot hold it",
                    "Give the source a size: cut a hole with 'where', and put a condition on its edge.",
                )
            found.append((value, before))
        return found

    def derivative(self, value: sp.Expr, axis: int, span: Span) -> sp.Expr:
        if _held(self._integrals, value):
            raise span.error(
                "an integral cannot be differentiated", "Differentiate inside it: integral(u_t, x, 0, 1)"
            )
        self.check_absent(value, "what is differentiated", span)
        if not (is_layered_flux(value, axis) or (len(self.space) > 1 and is_zoned(value, axis, self.space))):
            return self._arithmetic.derivative(value, axis, span)
        flux = Flux(value, axis, self._arithmetic.derivative(value, axis, span, within_cases=True), span)
        return self._fluxes.setdefault(flux, sp.Symbol(f"j{len(self._fluxes)}", real=True))

    def check_absent(self, value: sp.Expr, role: str, span: Span) -> None:
        self._check_no_integral(value, role, span)
        self.check_no_delta(value, role, span)
        if _held(self._fluxes, value):
            raise span.error(f"{role} cannot hold a derivative across the switch of an 'if'", _ONE_FLUX)

    def check_no_delta(self, value: sp.Expr, role: str, span: Span) -> None:
        if _held(self.deltas, value):
            raise span.error(f"{role} cannot hold a 'delta'", _POINT_SOURCE)

    def equation(self, value: sp.Expr, span: Span) -> sp.Expr:
        """As it holds away from the switches. Its fluxes join `continuous`."""
        self._check_no_integral(value, "an equation", span)
        fluxes = _held(self._fluxes, value)
        for flux in fluxes:
            symbol = self._fluxes[flux]
            if slope(value, symbol).has(*self._fluxes.values()):
                raise span.error(
                    "this is not linear in its derivative across the switch of an 'if'", _ONE_FLUX
                )
            others = [value, *(other.derivative for other in fluxes if other is not flux)]
            if any(jet.orders[flux.axis] > 1 for other in others for jet in jets_in(other)):
                raise span.error(
                    f"a second derivative stands outside '{flux.span.text}', so it is unclear "
                    "which flux is continuous between the layers",
                    _ONE_FLUX,
                )
            if flux not in self.continuous:
                self.continuous.append(flux)
        return self._away_from_switches(value, span)

    def condition(self, value: sp.Expr, span: Span) -> sp.Expr:
        self._check_no_integral(value, "a condition", span)
        return self._away_from_switches(value, span)

    def let(self, value: sp.Expr, span: Span) -> tuple[sp.Expr, Integral | None]:
        """The value or, with the integral that it holds, the integrand with all else folded in."""
        integrals, value = _held(self._integrals, value), self._away_from_switches(value, span)
        if not integrals:
            return value, None
        integral, symbol = integrals[0], self._integrals[integrals[0]]
        factor = slope(value, symbol)
        if len(integrals) > 1 or factor.has(symbol):
            raise span.error("this 'let' is not linear in a single integral", _ONE_INTEGRAL)
        inner = integral.inner or (integral.axis, 0.0, 1.0)
        if jets_in(value) or {integral.axis, inner[0]} & set(axes_of(value)):
            raise span.error(
                "outside its integral, this 'let' holds a field or the coordinate integrated over",
                _ONE_INTEGRAL,
            )
        integrand = factor * self._away_from_switches(integral.integrand, span)
        offset = value.xreplace({symbol: sp.S.Zero})
        width = (integral.upper - integral.lower) * (inner[2] - inner[1])
        if offset != 0:
            if self._shaped and integral.axis in self.space:
                raise span.error(
                    "an integral across a shape cannot take an offset", "Subtract it from the readings."
                )
            if math.isinf(width):
                raise span.error(
                    "an integral over an infinite range cannot take an offset",
                    "Remove it, or use finite limits.",
                )
            integrand += offset / sp.Rational(repr(width))
        return self._arithmetic.checked(integrand, span), integral

    def _check_no_integral(self, value: sp.Expr, role: str, span: Span) -> None:
        if _held(self._integrals, value):
            raise span.error(
                f"{role} cannot hold an integral",
                "An integral is observed, through a 'let'. Otherwise make it a field, with an equation "
                "for its derivative: m_x = u.",
            )

    def _away_from_switches(self, value: sp.Expr, span: Span) -> sp.Expr:
        value = value.xreplace(dict.fromkeys(self.deltas.values(), sp.S.Zero)) if self.deltas else value
        fluxes = _held(self._fluxes, value)
        for flux in fluxes:
            if flux not in self.continuous:
                raise flux.span.error(
                    "no equation makes this flux continuous, so its derivative holds a delta function",
                    _ONE_FLUX,
                )
        derivatives = {self._fluxes[flux]: flux.derivative for flux in fluxes}
        return self._arithmetic.checked(value.xreplace(derivatives), span) if fluxes else value


def _held(symbols: dict[_Part, sp.Symbol], value: sp.Expr) -> list[_Part]:
    present = value.free_symbols if symbols else ()
    return [part for part, symbol in symbols.items() if symbol in present]
