"""SymPy arithmetic on what a user wrote, kept real, finite and small enough to compile."""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from pdekern.compiler.calculus import JumpError, total_derivative
from pdekern.compiler.system import MAX_ORDER, givens_in, jets_in
from pdekern.errors import ModelError
from pdekern.grammar.tree import Span

MAX_EXPONENT = 1000
MAX_BITS = 4096  # of an exact number's numerator or denominator
MAX_ARGUMENTS = 32  # of min and max, and tests in one if
MAX_SIZE = 20_000  # symbols and operations in one expression, written out in full
MAX_DEPTH = 50
MAX_CALL_DEPTH = 8  # SymPy's reasoning about a function can take time exponential in this
MAX_WORK = 10_000  # distinct subexpressions, and terms differentiated, in a whole model

_UNARY = {
    "exp": sp.exp,
    "log": sp.log,
    "ln": sp.log,
    "sin": sp.sin,
    "cos": sp.cos,
    "tan": sp.tan,
    "atan": sp.atan,
    "sinh": sp.sinh,
    "cosh": sp.cosh,
    "tanh": sp.tanh,
    "erf": sp.erf,
    "erfc": sp.erfc,
    "abs": sp.Abs,
}
EXTREMES = {"min": sp.Min, "max": sp.Max}
FUNCTIONS = (*_UNARY, "sqrt", "log10", "sech", *EXTREMES)
STAIRS = ("floor", "mod")
_NOT_REAL = (sp.I, sp.zoo, sp.nan, sp.oo, -sp.oo)


class _Extent(NamedTuple):
    size: int
    depth: int
    call_depth: int


class Arithmetic:
    """The operations of one model. Each takes the span to blame, and all draw on one allowance of work."""

    def __init__(self) -> None:
        self._extents: dict[sp.Basic, _Extent] = {}
        self._work = 0

    def checked(self, value: sp.Expr, span: Span) -> sp.Expr:
        extent = self._extent(value, span)
        if extent.size > MAX_SIZE:
            raise _too_large(span)
        if extent.depth > MAX_DEPTH or extent.call_depth > MAX_CALL_DEPTH:
            raise span.error(
                f"written out, this is nested too deeply (the limits are {MAX_CALL_DEPTH} functions "
                f"or {MAX_DEPTH} operations inside one another)",
                "Make an inner part a field, with an equation of its own.",
            )
        return value

    def combine(self, operation: type[sp.Add | sp.Mul], operands: Sequence[sp.Expr], span: Span) -> sp.Expr:
        """A sum or a product. Its size is bounded first, because the digits of exact numbers add up."""
        parts = [part for operand in operands for part in operation.make_args(operand)]
        self._spend(len(parts) // 8 + sum(_bits(part) for part in parts) // 32, span)
        return self.checked(operation(*operands), span)

    def power(self, base: sp.Expr, exponent: sp.Expr, span: Span) -> sp.Expr:
        _check_exponent(exponent, span)
        if base.is_number and not exponent.is_Integer and float(base) < 0:
            raise _not_real(span)
        if base is sp.S.Zero and not exponent.is_number:
            raise span.error(
                "a varying power of zero has no derivative", "Write 0, or use if(...) for a step."
            )
        if not exponent.is_Integer and (test := _levelling_test(base)) is not None:
            # Where the base is level, the chain rule would give zero times the infinite slope of a root.
            self._spend(_differentiation_work(base, set()), span)
            then, otherwise = (  # a varying power of zero is taken to be a positive one
                side if side == 0 and not exponent.is_number else self.power(side, exponent, span)
                for side in (base.xreplace({test: sp.true}), base.xreplace({test: sp.false}))
            )
            return self.checked(sp.Piecewise((then, test), (otherwise, True)), span)
        factors = sp.Mul.make_args(base)
        cases = next((factor for factor in factors if isinstance(factor, sp.Piecewise)), None)
        if cases is not None and exponent.is_number and not exponent.is_Integer:
            # SymPy would raise each case itself, past the checks here.
            self._spend(len(factors), span)
            others = sp.Mul(*(factor for factor in factors if factor is not cases))
            raised = [(self.power(others * value, exponent, span), test) for value, test in cases.args]
            return self.checked(sp.Piecewise(*raised), span)
        factor, rest = base.as_independent(*base.free_symbols, as_Add=False)
        if not exponent.is_number or factor.is_zero or _stays_exact(factor, exponent):
            return self.checked(base**exponent, span)
        scale = _rounded(sp.Pow(abs(factor), exponent, evaluate=False), span)
        if exponent.is_Rational and abs(exponent.p) > MAX_EXPONENT:
            # SymPy takes x^(p/q) for a polynomial of degree p in the q-th root, and may write it out.
            exponent = sp.Float(exponent)
        return self.checked(scale * (sp.sign(factor) * rest) ** exponent, span)

    def call(self, function: str, arguments: Sequence[sp.Expr], span: Span) -> sp.Expr:
        check_count(len(arguments), span)
        argument = arguments[0]
        if function == "sqrt":
            return self.power(argument, sp.S.Half, span)
        if function == "mod":
            turns = self.call("floor", [argument * self.power(arguments[1], sp.S.NegativeOne, span)], span)
            return self.checked(argument - arguments[1] * turns, span)
        if function == "sech":
            return self.power(self.call("cosh", arguments, span), sp.S.NegativeOne, span)
        if function == "log10":
            value = self._applied(sp.log, arguments, span) / sp.log(10)
        elif function == "exp":
            value = self._exponential(argument, span)
        else:
            value = self._applied((_UNARY | EXTREMES | {"floor": sp.floor})[function], arguments, span)
        exact = value.is_Rational or not value.is_number or function in ("abs", *EXTREMES)
        return self.checked(value if exact else _rounded(value, span), span)

    def derivative(self, value: sp.Expr, axis: int, span: Span, within_cases: bool = False) -> sp.Expr:
        orders = [jet.orders for jet in jets_in(value)] + [given.orders for given in givens_in(value)]
        if any(order[axis] >= MAX_ORDER for order in orders):
            raise order_too_high(span)
        self._spend(_differentiation_work(value, set()), span)
        try:
            return self.checked(total_derivative(value, axis, within_cases), span)
        except JumpError as failure:
            if isinstance(failure.jump, sp.Piecewise):
                raise span.error(
                    "the derivative of this 'if' across its own switch holds a delta function",
                    "For layers, differentiate one whole flux, which switches along that "
                    "coordinate alone: d(if(x < 1, k1, k2)*u_x - v*u, x). "
                    "Otherwise use a smooth step, such as k1 + (k2 - k1)*(1 + tanh((x - 1)/0.01))/2.",
                ) from None
            if isinstance(failure.jump, sp.floor):
                raise span.error(
                    "the derivative of floor or mod holds a delta function at each jump",
                    "For layers, test it in one whole flux: d(if(mod(x, 1) < 0.5, k1, k2)*u_x, x).",
                ) from None
            raise span.error(
                "a second derivative of abs, min or max holds a delta function",
                "Round the corner: write sqrt(u^2 + 1e-6) for abs(u).",
            ) from None

    def _applied(self, function: type[sp.Function], arguments: Sequence[sp.Expr], span: Span) -> sp.Expr:
        numeric = all(argument.is_number for argument in arguments)
        value = function(*arguments, evaluate=numeric)
        if value.has(*_NOT_REAL):
            raise _not_real(span)
        return value

    def _exponential(self, argument: sp.Expr, span: Span) -> sp.Expr:
        """SymPy turns exp(c*log(a)) into a power, so such terms go through the checks on powers."""
        powers, others = [], []
        for term in sp.Add.make_args(argument):
            factor, rest = term.as_independent(*term.free_symbols, as_Add=False)
            if isinstance(rest, sp.log):
                powers.append(self.power(rest.args[0], factor, span))
            else:
                others.append(term)
        return sp.Mul(*powers, self._applied(sp.exp, [sp.Add(*others)], span))

    def _extent(self, node: sp.Basic, span: Span) -> _Extent:
        """Measure a node and check its numbers, once however often it is shared."""
        if node not in self._extents:
            self._spend(1 + len(node.args) // 8, span)
            _check_node(node, span)
            parts = [self._extent(part, span) for part in node.args]
            is_call = (node.is_Function and not node.is_Piecewise) or (
                node.is_Pow and not node.exp.is_Integer
            )
            self._extents[node] = _Extent(
                1 + sum(part.size for part in parts),
                1 + max((part.depth for part in parts), default=0),
                is_call + max((part.call_depth for part in parts), default=0),
            )
        return self._extents[node]

    def _spend(self, work: int, span: Span) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise _too_large(span)


def check_count(arguments: int, span: Span) -> None:
    if arguments > MAX_ARGUMENTS:
        raise span.error(f"this makes more than {MAX_ARGUMENTS} comparisons", "Split it into nested parts.")


def order_too_high(span: Span) -> ModelError:
    return span.error(
        f"this derivative's order along one coordinate is above {MAX_ORDER}",
        "Make a lower derivative a field of its own: w = u_xxxx.",
    )


def _levelling_test(value: sp.Expr) -> sp.Rel | None:
    """A test of a field, on one side of which the value holds no field."""
    tests = sorted((test for test in value.atoms(sp.Rel) if jets_in(test)), key=sp.default_sort_key)
    sides = ((test, value.xreplace({test: side})) for test in tests for side in (sp.true, sp.false))
    return next((test for test, case in sides if not jets_in(case)), None)


def _differentiation_work(node: sp.Basic, seen: set[sp.Basic]) -> int:
    """Roughly the terms that one derivative builds. The product rule copies a product for each factor."""
    if node in seen or node.is_Atom:
        return 0
    seen.add(node)
    count = len(node.args)
    own = count * (1 + count // 4) if node.is_Mul or isinstance(node, sp.Min | sp.Max) else count
    return own + sum(_differentiation_work(part, seen) for part in node.args)


def _bits(value: sp.Expr) -> int:
    """The length of a term's exact coefficient."""
    coefficient = value.as_coeff_Mul(rational=True)[0]
    return max(coefficient.p.bit_length(), coefficient.q.bit_length())


def _stays_exact(number: sp.Expr, exponent: sp.Expr) -> bool:
    """Whether a power is cheap. For an exact 12^0.123456789 SymPy builds integers of millions of digits."""
    if exponent.is_Integer:
        return _bits(number) * abs(int(exponent)) <= MAX_BITS // 2
    return bool((2 * exponent).is_Integer) and _bits(number) <= 10


def _check_node(node: sp.Basic, span: Span) -> None:
    if node in _NOT_REAL:
        raise _not_real(span)
    if node.is_Pow:
        _check_exponent(node.exp, span)
    if node.is_Rational and _bits(node) > MAX_BITS:
        raise span.error("a number here has too many digits", "Write its value to 17 digits.")
    if isinstance(node, sp.Expr) and node.is_number:
        _rounded(node, span)


def _check_exponent(exponent: sp.Expr, span: Span) -> None:
    if abs(float(exponent if exponent.is_number else exponent.as_coeff_Add()[0])) > MAX_EXPONENT:
        raise span.error(f"an exponent here is beyond ±{MAX_EXPONENT}", "Check the power and its brackets.")


def _rounded(number: sp.Expr, span: Span) -> sp.Rational:
    """The nearest double, as a short decimal."""
    precise = number.evalf(20, strict=True)
    if not precise.is_real:
        raise _not_real(span)
    if not precise.is_zero and not sys.float_info.min <= abs(float(precise)) < math.inf:
        raise span.error(
            "a number here is beyond the range of floating point", "Choose units that bring it nearer to 1."
        )
    return sp.Rational(repr(float(precise)))


def _not_real(span: Span) -> ModelError:
    return span.error(
        f"'{span.text}' has no finite real value",
        "Look for a division by zero, or a root or logarithm of a number that is not positive.",
    )


def _too_large(span: Span) -> ModelError:
    return span.error(
        "with its 'let' names and derivatives written out, the model grows too large here",
        "Make a repeated or differentiated part a field, with an equation of its own.",
    )
