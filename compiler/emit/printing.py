"""Formulas as source text, with identifiers that no name of the user's can break."""

import re
import unicodedata
from collections.abc import Iterable

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from pdekern.compiler.system import Jet, System, coordinate_symbol, parameter_symbol

KERNEL_FUNCTIONS = "decay", "sinpi", "cospi", "log1p"  # which each target defines for itself


def identifiers(system: System, jets: Iterable[Jet]) -> dict[sp.Symbol, str]:
    """Distinct ASCII identifiers. Their prefixes keep them clear of every keyword and library name."""
    wanted = [(coordinate_symbol(i), "x_" + c.name) for i, c in enumerate(system.coordinates)]
    wanted += [(parameter_symbol(i), "p_" + p.name) for i, p in enumerate(system.parameters)]
    wanted += [(jet.symbol, "f_" + system.jet_name(jet)) for jet in dict.fromkeys(jets)]
    wanted += [(given.symbol, "g_" + system.given_name(given)) for given in system.givens]
    return dict(zip((symbol for symbol, _ in wanted), distinct(name for _, name in wanted), strict=True))


def distinct(names: Iterable[str]) -> list[str]:
    """Each name in ASCII letters and digits, numbered where two would be the same."""
    taken: list[str] = []
    for name in names:
        base = "".join(c if c.isascii() else unicodedata.name(c, "u").split()[-1].lower() for c in name)
        candidate = re.sub(r"[^A-Za-z0-9]+", "_", base)
        while candidate in taken:
            candidate = f"{candidate.rstrip('_')}_{len(taken)}"
        taken.append(candidate)
    return taken


def comment_lines(text: str) -> list[str]:
    """Text with nothing left in it that could end a line comment."""
    return ["".join(c if c.isprintable() else " " for c in line).rstrip() for line in text.splitlines()]


class NumpyPrinter(StrPrinter):
    """Prints what NumPy evaluates on arrays and Numba on numbers. Every number is a float."""

    FUNCTIONS = {  # noqa: RUF012
        "Abs": "np.abs",
        "atan": "np.arctan",
        "atan2": "np.arctan2",
        "erf": "_erf",
        "erfc": "_erfc",
        "Min": "np.minimum",
        "Max": "np.maximum",
        **{name: "_" + name for name in KERNEL_FUNCTIONS},
    }

    LIBRARY, INFINITY, AND, OR = "np.", "np.inf", " & ", " | "

    def __init__(self, names: dict[sp.Symbol, str]) -> None:
        super().__init__()
        self.names = names

    def assignment(self, name: object, value: str) -> str:
        return f"{name} = {value}"

    def _print(self, expr: sp.Basic, **options: object) -> str:
        if expr is sp.zoo:  # a division by an `if`, in a branch where that is zero
            return self.INFINITY
        if isinstance(expr, sp.Expr) and expr.is_number:
            return self.number(float(expr.evalf(20)))
        if isinstance(expr, sp.Function) and not isinstance(expr, sp.Piecewise | sp.Heaviside):
            return self.call(type(expr).__name__, *map(self._print, expr.args))
        return super()._print(expr, **options)

    def number(self, value: float) -> str:
        return repr(value).replace("inf", self.INFINITY)

    def call(self, function: str, *arguments: str) -> str:
        return f"{self.FUNCTIONS.get(function, self.LIBRARY + function)}({', '.join(arguments)})"

    def choice(self, test: str, then: str, otherwise: str) -> str:
        return f"_where({test}, {then}, {otherwise})"

    def power(self, base: str, exponent: sp.Expr) -> str:
        if exponent.is_Integer and exponent <= 64:
            return self.integer_power(base, int(exponent))
        return self.call("power", base, self._print(exponent))

    def integer_power(self, base: str, exponent: int) -> str:
        return f"{base}**{exponent}"

    def _print_Symbol(self, expr: sp.Symbol) -> str:
        return self.names.get(expr, expr.name)

    def _print_Mul(self, expr: sp.Mul) -> str:
        coefficient, rest = expr.as_coeff_Mul()
        parts = rest.as_ordered_factors()
        below = [1 / part for part in parts if part.is_Pow and part.exp.is_negative and part.exp.is_number]
        above = [part for part in parts if 1 / part not in below]
        if abs(coefficient) != 1 or not above:
            above.insert(0, abs(coefficient))
        text = " / ".join([" * ".join(map(self._operand, above)), *map(self._operand, below)])
        return "-" * bool(coefficient < 0) + text

    def _print_Pow(self, expr: sp.Pow, rational: bool = False) -> str:
        if expr.exp.is_number and expr.exp.is_negative:
            return f"1.0 / {self._operand(1 / expr)}"
        if expr.exp == sp.S.Half:
            return self.call("sqrt", self._print(expr.base))
        return self.power(self.parenthesize(expr.base, PRECEDENCE["Pow"]), expr.exp)

    def _operand(self, expr: sp.Expr) -> str:
        text = self._print(expr)
        return f"({text})" if text.startswith("-") or ((expr.is_Add or expr.is_Mul) and " " in text) else text

    def _print_Min(self, expr: sp.Expr) -> str:
        first, *others = map(self._print, expr.args)
        for other in others:
            first = self.call(type(expr).__name__, first, other)
        return first

    _print_Max = _print_Min

    def _print_Heaviside(self, expr: sp.Heaviside) -> str:
        return f"(0.5 + 0.5 * {self.call('sign', self._print(expr.args[0]))})"

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        text = self._print(expr.args[-1].expr)
        for value, test in expr.args[-2::-1]:
            text = self.choice(self._print(test), self._print(value), text)
        return text

    def _print_Relational(self, expr: sp.core.relational.Relational) -> str:
        return f"({self._print(expr.lhs)} {expr.rel_op} {self._print(expr.rhs)})"

    def _print_And(self, expr: sp.And) -> str:
        return "(" + self.AND.join(map(self._print, expr.args)) + ")"

    def _print_Or(self, expr: sp.Or) -> str:
        return "(" + self.OR.join(map(self._print, expr.args)) + ")"

    def _print_Not(self, expr: sp.Not) -> str:
        return self.call("logical_not", self._print(expr.args[0]))

    def _print_ITE(self, expr: sp.ITE) -> str:
        return self._print(expr.to_nnf())


class ArrayPrinter(NumpyPrinter):
    """Prints calls to `xp`, the library that the arguments belong to."""

    FUNCTIONS = {"Abs": "xp.abs", "Min": "xp.minimum", "Max": "xp.maximum", "power": "xp.pow"}  # noqa: RUF012
    LIBRARY = "xp."

    def choice(self, test: str, then: str, otherwise: str) -> str:
        return self.call("where", test, then, otherwise)


class CudaPrinter(NumpyPrinter):
    """Prints the scalar Python that a CUDA device function may hold."""

    FUNCTIONS = {  # noqa: RUF012
        "Abs": "abs",
        "Min": "min",
        "Max": "max",
        "power": "math.pow",
        "sign": "_sign",
        "logical_not": "not ",
        **{name: "_" + name for name in KERNEL_FUNCTIONS},
    }
    LIBRARY, INFINITY, AND, OR = "math.", "math.inf", " and ", " or "

    def choice(self, test: str, then: str, otherwise: str) -> str:
        return f"({then} if {test} else {otherwise})"
