"""Point sources, and derivatives across zones. A symbol stands for each until its statement is whole.

What they mean depends on the rest of the statement: a flux is continuous only if it holds all of its
equation's second derivatives.
"""

from dataclasses import dataclass, field
from typing import TypeVar

import sympy as sp

from pdekern.compiler.calculus import is_layered_flux, is_zoned, slope
from pdekern.compiler.read.arithmetic import Arithmetic
from pdekern.compiler.system import axes_of, coordinate_symbol, jets_in
from pdekern.grammar.tree import Span

_ONE_FLUX = "Add one derivative of the whole flux to an equation, as in: u_t = d(k*u_x + m*v_x - w*u, x)"
_POINT_SOURCE = (
    "Add a term such as Q*delta(x - a, y - b) to the equation. For a line of sources, write a narrow band: "
    "Q*exp(-((x - a)/w)^2)/(w*sqrt(pi))."
)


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


_Part = TypeVar("_Part", Flux, Delta)


class Deferred:
    def __init__(self, arithmetic: Arithmetic, space: tuple[int, ...]) -> None:
        """`space` holds the axes other than time."""
        self._arithmetic, self.space = arithmetic, space
        self.deltas: dict[Delta, sp.Symbol] = {}
        self._fluxes: dict[Flux, sp.Symbol] = {}
        self.continuous: list[Flux] = []  # the fluxes of the equations so far

    def delta(self, argument: sp.Expr, span: Span) -> sp.Expr:
        """Of a multiple of one coordinate, less a place."""
        axes = axes_of(argument)
        rate = slope(argument, coordinate_symbol(axes[0]))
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
        self.check_pointwise(value, "what is differentiated", span)
        if not (is_layered_flux(value, axis) or (len(self.space) > 1 and is_zoned(value, axis, self.space))):
            return self._arithmetic.derivative(value, axis, span)
        flux = Flux(value, axis, self._arithmetic.derivative(value, axis, span, within_cases=True), span)
        return self._fluxes.setdefault(flux, sp.Symbol(f"j{len(self._fluxes)}", real=True))

    def check_pointwise(self, value: sp.Expr, role: str, span: Span) -> None:
        self.check_no_delta(value, role, span)
        if _held(self._fluxes, value):
            raise span.error(f"{role} cannot hold a derivative across the switch of an 'if'", _ONE_FLUX)

    def check_no_delta(self, value: sp.Expr, role: str, span: Span) -> None:
        if _held(self.deltas, value):
            raise span.error(f"{role} cannot hold a 'delta'", _POINT_SOURCE)

    def equation(self, value: sp.Expr, span: Span) -> sp.Expr:
        """As it holds away from the switches. Its fluxes join `continuous`."""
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
        return self.away_from_switches(value, span)

    def away_from_switches(self, value: sp.Expr, span: Span) -> sp.Expr:
        """And away from point sources. Each flux in it must be one that an equation makes continuous."""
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
