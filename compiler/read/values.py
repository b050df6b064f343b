"""Complex numbers and vectors, as records of real expressions, and arithmetic on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import sympy as sp

from pdekern.compiler.read.arithmetic import Arithmetic
from pdekern.grammar.tree import Span

PARTS_OF_COMPLEX = ("re", "im", "conj", "arg")
_MOST_COMPONENTS = 8
_MULTIPLIED_OUT = 16  # a higher power of a complex value is taken in polar form


@dataclass(frozen=True)
class Complex:
    re: sp.Expr
    im: sp.Expr


Scalar: TypeAlias = sp.Expr | Complex
Value: TypeAlias = Scalar | tuple["Value", ...]  # a matrix is a vector of its rows


def shape_of(value: Value) -> tuple[int, ...]:
    return (len(value), *shape_of(value[0])) if isinstance(value, tuple) else ()


def mapped(function: Callable[..., sp.Expr], *values: Value) -> Value:
    """A function that is linear over the reals, on each real part of values of one shape."""
    if isinstance(values[0], tuple):
        return tuple(mapped(function, *each) for each in zip(*values, strict=True))
    if any(isinstance(value, Complex) for value in values):
        pairs = [_complex(value) for value in values]
        return Complex(function(*(z.re for z in pairs)), function(*(z.im for z in pairs)))
    return function(*values)


def parts_of(value: Value, axes: Sequence[str] = "xyz") -> dict[str, sp.Expr]:
    """Each real part, under what is added to a name to mean it: nothing, or such as `.x` or `.y.re`."""
    if isinstance(value, Complex):
        return {".re": value.re, ".im": value.im}
    if not isinstance(value, tuple):
        return {"": value}
    labels = axes if len(axes) == len(value) else range(1, len(value) + 1)
    each = zip(labels, value, strict=True)
    return {f".{label}{key}": part for label, one in each for key, part in parts_of(one, axes).items()}


def alike(values: Sequence[Value], span: Span) -> list[Value]:
    """With a plain 0 spread over the shape of the others, which must agree."""
    shaped = [value for value in values if value != 0] or values
    if len(shapes := {shape_of(value) for value in shaped}) > 1:
        cause = "a vector and a single value" if () in shapes else "vectors of different sizes"
        raise span.error(
            f"this combines {cause}", "Give each term the same components. Write decimals with a point."
        )
    zero = mapped(lambda _: sp.S.Zero, shaped[0]) if shape_of(shaped[0]) else sp.S.Zero
    return [zero if value == 0 else value for value in values]


class Operations:
    """On values of any kind, through the checks of `Arithmetic`. An error is blamed on one span."""

    def __init__(self, arithmetic: Arithmetic, span: Span) -> None:
        self.arithmetic, self.span = arithmetic, span

    def add(self, *terms: Value) -> Value:
        return mapped(
            lambda *parts: self.arithmetic.combine(sp.Add, parts, self.span), *alike(terms, self.span)
        )

    def vector(self, components: Sequence[Value]) -> Value:
        value = tuple(alike(components, self.span))
        if len(shape_of(value)) > 2 or len(value) > _MOST_COMPONENTS:
            raise self.span.error(
                f"a vector has at most {_MOST_COMPONENTS} components, and a matrix is a vector of those",
                "Write the components out.",
            )
        return value

    def multiply(self, *factors: Value) -> Value:
        vectors = [factor for factor in factors if isinstance(factor, tuple)]
        scalars = [factor for factor in factors if not isinstance(factor, tuple)]
        if len(vectors) > 1:
            raise self.span.error("this multiplies two vectors", "Write dot(a, b) for their dot product.")
        real = self.arithmetic.combine(sp.Mul, [f for f in scalars if not isinstance(f, Complex)], self.span)
        pairs = [factor for factor in scalars if isinstance(factor, Complex)]
        if vectors and pairs:
            return tuple(self.multiply(real, *pairs, component) for component in vectors[0])
        if vectors or pairs:
            return mapped(lambda part: real * part, vectors[0] if vectors else reduce(self._times, pairs))
        return real

    def power(self, base: Scalar, exponent: Scalar) -> Value:
        if not isinstance(base, Complex) and not isinstance(exponent, Complex):
            return self.arithmetic.power(base, exponent, self.span)
        if isinstance(exponent, Complex) or not exponent.is_Integer or abs(exponent) > _MULTIPLIED_OUT:
            return self.call("exp", self.multiply(exponent, self.call("log", base)))
        if exponent < 0:
            base = self.multiply(self.call("conj", base), self.power(self._squared(base), sp.S.NegativeOne))
        return self.multiply(sp.S.One, *[base] * abs(int(exponent)))

    def call(self, function: str, value: Value) -> Value:
        """A function of one argument."""
        if function == "abs" and isinstance(value, tuple | Complex):
            return self.call("sqrt", self._squared(value))
        if isinstance(value, tuple):
            if function not in PARTS_OF_COMPLEX:
                raise self.span.error(f"'{function}' cannot take a vector", "Apply it to each component.")
            return tuple(self.call(function, component) for component in value)
        if function not in PARTS_OF_COMPLEX and not isinstance(value, Complex):
            return self.arithmetic.call(function, [value], self.span)
        z = _complex(value)

        def pair(first: str, second: str, of_im: tuple[str, str], sign: int = 1) -> Complex:
            re = self.multiply(self.call(first, z.re), self.call(of_im[0], z.im))
            return Complex(re, self.multiply(sp.S(sign), self.call(second, z.re), self.call(of_im[1], z.im)))

        match function:
            case "re" | "im":
                return getattr(z, function)
            case "conj":
                return Complex(z.re, -z.im)
            case "arg":
                return self.arithmetic.checked(
                    sp.atan2(z.im, z.re, evaluate=z.re.is_number and z.im.is_number), self.span
                )
            case "log" | "ln":
                return Complex(
                    self.multiply(sp.S.Half, self.call("log", self._squared(z))), self.call("arg", z)
                )
            case "sqrt":
                return self.power(z, sp.S.Half)
            case "exp":
                return pair("exp", "exp", ("cos", "sin"))
            case "sinh" | "cosh":
                return pair(function, "cosh" if function == "sinh" else "sinh", ("cos", "sin"))
            case "sin" | "cos":
                return pair(
                    function,
                    *(("cos", ("cosh", "sinh")) if function == "sin" else ("sin", ("cosh", "sinh"), -1)),
                )
        raise self.span.error(
            f"'{function}' cannot take a complex value", "Apply it to re(...), im(...) or abs(...)."
        )

    def dot(self, left: Value, right: Value) -> Value:
        """Over the last index of the one and the first of the other, with no conjugate."""
        if not (isinstance(left, tuple) and isinstance(right, tuple) and shape_of(left)[-1] == len(right)):
            raise self.span.error("a dot product needs two vectors of one size", "Use * with a single value.")
        if isinstance(left[0], tuple):
            return tuple(self.dot(row, right) for row in left)
        return self.add(*map(self.multiply, left, right))

    def _times(self, a: Complex, b: Complex) -> Complex:
        re = self.add(self.multiply(a.re, b.re), self.multiply(-a.im, b.im))
        return Complex(re, self.add(self.multiply(a.re, b.im), self.multiply(a.im, b.re)))

    def _squared(self, value: Value) -> sp.Expr:
        return self.add(*(self.power(part, sp.S(2)) for part in parts_of(value).values()))


def _complex(value: Scalar) -> Complex:
    return value if isinstance(value, Complex) else Complex(value, sp.S.Zero)
