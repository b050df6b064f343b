"""Lark's callbacks: one for each rule of model.lark, turning its tokens and nodes into a node."""

import re
import sys
import unicodedata
from fractions import Fraction
from itertools import pairwise
from typing import Any

import lark

from pdekern.grammar import tree
from pdekern.grammar.tokens import Token
from pdekern.grammar.tree import Node, Span

_NABLAS = {"∇": "grad", "∇*": "div"}


def _unwrapped(method: Any, _rule: str, children: list[Any], _meta: object) -> Any:
    return method(*(child.value if isinstance(child, lark.Token) else child for child in children))


def _across(first: Node | Token, last: Node | Token) -> Span:
    return first.span.through(last.span)


@lark.v_args(wrapper=_unwrapped)
class Builder(lark.Transformer):
    def equation(self, left: Node, _: Token, right: Node, region: Any, end: Token) -> Node:
        return tree.Equation(left.span.up_to(end.span), left, right, region)

    def let(self, word: Token, name: Token, _: Token, value: Node, region: Any, end: Token) -> Node:
        return tree.Let(word.span.up_to(end.span), _name(name), value, region)

    def const(self, word: Token, name: Token, _: Token, value: Node, end: Token) -> Node:
        return tree.Const(word.span.up_to(end.span), _name(name), value)

    def field(self, word: Token, names: tuple[tree.Name, ...], kind: Token | None, end: Token) -> Node:
        if kind:
            _expect(kind, "complex", "field u, v, or: field h complex")
        return tree.Field(word.span.up_to(end.span), names, bool(kind))

    def periodic(self, word: Token, names: tuple[tree.Name, ...], end: Token) -> Node:
        return tree.Periodic(word.span.up_to(end.span), names)

    def domain(self, word: Token, *rest: Any) -> Node:
        return tree.Domain(word.span.up_to(rest[-1].span), rest[::2])

    def param(self, word: Token, *rest: Any) -> Node:
        names, bounds, _equals, start, _tilde, prior, per_run, optional, end = rest
        span = word.span.up_to(end.span)
        return tree.Param(span, names, bounds, start, prior, per_run, optional.span if optional else None)

    def run_const(self, word: Token, names: tuple[tree.Name, ...], _: Span, end: Token) -> Node:
        return tree.RunConst(word.span.up_to(end.span), names)

    def input(self, word: Token, *rest: Any) -> Node:
        *signatures, course, end = rest
        if course and course.text not in ("lines", "pulses"):
            _expect(course, "steps", "input f(t) steps, or 'lines' or 'pulses' for 'steps'")
        return tree.Input(word.span.up_to(end.span), tuple(signatures[::2]), course.text if course else "")

    def noise(self, word: Token, names: tuple[tree.Name, ...], _: Token, family: Any, end: Token) -> Node:
        return tree.Noise(word.span.up_to(end.span), names, *family)

    def runs(self, word: Token, by: Token, columns: tuple[tree.Name, ...], end: Token) -> Node:
        _expect(by, "by", "runs by sample")
        return tree.Runs(word.span.up_to(end.span), columns)

    def where(self, word: Token, tests: tuple[tree.Test, ...], end: Token) -> Node:
        return tree.Where(word.span.up_to(end.span), tests)

    def shape(self, word: Token, names: tuple[tree.Name, ...], end: Token) -> Node:
        return tree.Shapes(word.span.up_to(end.span), names)

    def prior(self, family: Token, *rest: Any) -> Node:
        arguments = tuple(setting if setting.keyword else setting.value for setting in rest[1::2])
        return tree.Call(_across(family, rest[-1]), family.text, arguments)

    def unknowns(self, *parts: Token | tree.Signature) -> tuple[tree.Name, ...]:
        return tuple(_name(part) if isinstance(part, Token) else part for part in parts[::2])

    def signature(self, name: Token, _open: Token, coordinates: tuple[tree.Name, ...], _: Token) -> Node:
        return tree.Signature(name.span, name.text, coordinates)

    def per_run(self, per: Token, run: Token) -> Span:
        _expect(run, "run", "per run")
        return _across(per, run)

    def family(self, name: Token, *rest: Any) -> tuple[tree.Name, tuple[tree.Setting, ...]]:
        return _name(name), rest[1::2]

    def setting(self, first: Node, _: Token | None, value: Node | None) -> Node:
        return tree.Setting(_across(first, value or first), first if value else None, value or first)

    def names(self, *parts: Token) -> tuple[tree.Name, ...]:
        return tuple(map(_name, parts[::2]))

    def axis(self, name: Token, interval: tree.Interval | None, *dating: Token | None) -> Node:
        unit, since, origin = dating
        if since:
            _expect(since, "since", 'days since "2024-03-01"')
        return tree.Axis(
            name.span, _name(name), interval, _name(unit) if unit else None, origin.span if origin else None
        )

    def interval(self, _in: Token, left: Token, lower: Node, _: Token, upper: Node, right: Token) -> Node:
        return tree.Interval(_across(left, right), lower, upper, left.kind == "(", right.kind == ")")

    def half_line(self, sign: Token, bound: Node) -> Node:
        lower, upper = (bound, None) if sign.text[0] == ">" else (None, bound)
        return tree.Interval(_across(sign, bound), lower, upper, sign.text == ">", sign.text == "<")

    def region(self, _at: Token | None = None, tests: tuple[tree.Test, ...] = ()) -> tuple[tree.Test, ...]:
        return tests

    def tests(self, *parts: Any) -> tuple[tree.Test, ...]:
        return parts[0].tests if len(parts) == 1 else (tree.Either(_across(parts[0], parts[-1]), parts[::2]),)

    def both(self, *parts: Any) -> Node:
        tests = tuple(link for chain in parts[::2] for link in chain)
        return tree.Both(_across(tests[0], tests[-1]), tests)

    def bracketed(self, _open: Token, tests: tuple[tree.Test, ...], _close: Token) -> tuple[tree.Test, ...]:
        return tests

    def shape_test(self, word: Token, _open: Token, name: Token, close: Token) -> list[Node]:
        return [tree.ShapeTest(_across(word, close), word.text, name.text)]

    def boundary(self, word: Token) -> list[Node]:
        return [tree.Boundary(word.span)]

    def test(self, *parts: Any) -> list[tree.Comparison]:
        links = []
        for (left, right), sign in zip(pairwise(parts[::2]), parts[1::2], strict=True):
            lesser, greater = (right, left) if sign.text[0] == ">" else (left, right)
            links.append(tree.Comparison(_across(left, right), lesser, sign.text.replace(">", "<"), greater))
        return links

    def sum(self, first: Node, *rest: Any) -> Node:
        terms = map(self.signed, rest[::2], rest[1::2])
        return tree.Sum(_across(first, rest[-1]), (first, *terms))

    def signed(self, sign: Token, operand: Node) -> Node:
        return (tree.Negation if sign.kind == "-" else tree.Group)(_across(sign, operand), operand)

    def product(self, *parts: Any) -> Node:
        factors = [parts[0]]
        for before, part in pairwise(parts):
            if isinstance(part, Token):
                continue
            if not isinstance(before, Token):
                _check_unwritten_product(factors, part)
            divides = isinstance(before, Token) and before.kind == "/"
            factors.append(tree.Divisor(_across(before, part), part) if divides else part)
        return tree.Product(_across(parts[0], parts[-1]), tuple(factors))

    def power(self, base: Node, sign: Token, exponent: Node | None = None) -> Node:
        exponent = exponent or self.number(sign)
        return tree.Power(_across(base, exponent), base, exponent)

    def nabla(self, sign: Token, operand: Node) -> Node:
        function = "curl" if "×" in sign.span.text else _NABLAS.get(sign.text.replace(" ", ""), "lap")
        return tree.Call(_across(sign, operand), function, (operand,))

    def advection(self, left: Token, velocity: Node, sign: Token, _: Token, operand: Node) -> Node:
        gradient = tree.Call(_across(sign, operand), "grad", (operand,))
        return tree.Call(_across(left, operand), "dot", (velocity, gradient))

    def vector(self, left: Token, *rest: Any) -> Node:
        return tree.Vector(_across(left, rest[-1]), rest[::2])

    def number(self, token: Token) -> Node:
        text = unicodedata.normalize("NFKC", token.text).replace("−", "-").replace("⁄", "/")
        if "/" in text:
            return tree.Number(token.span, Fraction(text))
        # Checked as a float first: the exact value of 1e999999999 would fill the memory.
        if not re.search("[1-9]", text.lower().partition("e")[0]):
            return tree.Number(token.span, Fraction(0))
        if not sys.float_info.min <= abs(float(text)) <= sys.float_info.max:
            raise token.span.error(
                f"{text} is beyond the range of floating point", "Choose units that bring it nearer to 1."
            )
        return tree.Number(token.span, Fraction(text))

    def name(self, token: Token) -> Node:
        return _name(token)

    def primed(self, name: Token, primes: Token) -> Node:
        step = tree.Step(primes.span, None, len(primes.text))
        return tree.Derivative(_across(name, primes), _name(name), (step,))

    def leibniz(self, token: Token) -> Node:
        return tree.Derivative(token.span, _name(token), token.steps)

    def d_by(self, token: Token, operand: Node) -> Node:
        return tree.Derivative(_across(token, operand), operand, token.steps)

    def choice(self, word: Token, *rest: Any) -> Node:
        tests, then, otherwise = rest[1::2]
        return tree.Choice(_across(word, rest[-1]), tests, then, otherwise)

    def group(self, left: Token, inner: Node, right: Token) -> Node:
        return tree.Group(_across(left, right), inner)

    def call(self, function: Token, *rest: Any) -> Node:
        call = tree.Call(_across(function, rest[-1]), function.text, rest[1::2])
        return _derivative(call) if function.text == "d" else call


def _name(token: Token) -> tree.Name:
    return tree.Name(token.span, token.text)


def _expect(token: Token, word: str, form: str) -> None:
    """A word that is special in one place only, and so is scanned as a name."""
    if token.text != word:
        raise token.span.error(f"'{token.text}' cannot stand here", f"Write: {form}")


def _check_unwritten_product(factors: list[Node], factor: Node) -> None:
    last, right = factors[-1], factor.span.text
    if isinstance(last, tree.Divisor):
        above, below = factors[0].span.up_to(last.span).text.strip(), last.operand.span.text
        raise _across(last.operand, factor).error(
            f"it is unclear whether '{right}' multiplies or divides",
            f"Write {above}/({below}*{right}) or ({above}/{below})*{right}.",
        )
    if isinstance(factor.base if isinstance(factor, tree.Power) else factor, tree.Number):
        left = last.span.text
        raise _across(last, factor).error(
            f"the number in '{right}' follows '{left}' with no sign between them",
            f"Write {left}*{right} for a product, or {left}^{right} for a power.",
        )


def _derivative(call: tree.Call) -> Node:
    """`d(u, x)`, `d(u, x, 4)` or `d(u, x, 2, y)`."""
    operand, steps = call.arguments[0], []
    fix = f"Write d({operand.span.text}, x), or d({operand.span.text}, x, 2) for a second derivative."
    if len(call.arguments) == 1:
        raise call.span.error("d(...) names no coordinate", f"{fix} For a product write d*(...).")
    for before, argument in pairwise((None, *call.arguments[1:])):
        if isinstance(argument, tree.Name):
            steps.append(tree.Step(argument.span, argument.text, 1))
        elif isinstance(before, tree.Name) and isinstance(argument, tree.Number) and _counts(argument.value):
            steps[-1] = tree.Step(before.span, before.text, int(argument.value))
        elif argument:
            raise argument.span.error("this is neither a coordinate nor an order of 1 or more", fix)
    return tree.Derivative(call.span, operand, tuple(steps))


def _counts(value: Fraction) -> bool:
    return value.denominator == 1 and value >= 1
