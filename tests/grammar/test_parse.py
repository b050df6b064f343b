"""The shape of the syntax tree, the places in it, and the errors of syntax."""

import dataclasses
from fractions import Fraction

import pytest

from pdekern import ModelError
from pdekern.grammar import parse, tree


def shape(node: tree.Node) -> str:
    match node:
        case tree.Name(text=text):
            return text
        case tree.Number(value=value):
            return str(value)
        case tree.Group(inner=inner):
            return shape(inner)
        case tree.Step(coordinate=coordinate, times=times):
            return f"{coordinate}:{times}"
    head = node.function if isinstance(node, tree.Call) else type(node).__name__
    return f"{head}({' '.join(map(shape, node.children()))})"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b*c", "Sum(a Negation(Product(b c)))"),
        ("-x^2", "Negation(Power(x 2))"),
        ("a^b**c", "Power(a Power(b c))"),
        ("a^-b c", "Product(Power(a Negation(b)) c)"),
        ("a/b*c d", "Product(a Divisor(b) c d)"),
        ("2x (1 - u)", "Product(2 x Sum(1 Negation(u)))"),
        ("2e-3 + 2e", "Sum(1/500 Product(2 e))"),
        ("2πx", "Product(2 pi x)"),
        ("x⁻¹y¹²", "Product(Power(x -1) Power(y 12))"),
        ("½u", "Product(1/2 u)"),
        ("1/du/dx", "Product(1 Divisor(Derivative(u x:1)))"),
        ("∂³u/∂x²∂y", "Derivative(u x:2 y:1)"),
        ("∂u/∂x ∂v/∂y", "Product(Derivative(u x:1) Derivative(v y:1))"),
        ("d(u, x, 2, y)", "Derivative(u x:2 y:1)"),
        ("delta/depth", "Product(delta Divisor(depth))"),
        ("d1/d2", "Product(d1 Divisor(d2))"),
        ("DΔu", "Product(D lap(u))"),
        ("∇·(k∇u)", "div(Product(k grad(u)))"),
        ("sin\N{FUNCTION APPLICATION}(x)", "sin(x)"),
        ("field*noise", "Product(field noise)"),
    ],
)
def test_expression_shape(text: str, expected: str) -> None:
    (equation,) = parse(f"0 = {text}")
    assert shape(equation.right) == expected


def test_statements_part_at_semicolons_and_line_ends_but_not_in_comments() -> None:
    statements = parse("\ufeff# a; b\r\nfield u;; param a  # c; d\r\n\n  u_t = a*u\rlet q = u")
    assert [(s.span.line, s.span.column, s.span.text) for s in statements] == [
        (2, 1, "field u"),
        (2, 11, "param a"),
        (4, 3, "u_t = a*u"),
        (5, 1, "let q = u"),
    ]


def test_a_chain_of_comparisons_becomes_links_that_point_one_way() -> None:
    (condition,) = parse("u = 0 at t = 0 and 2 > x >= 1")
    links = [(shape(test.left), test.operator, shape(test.right)) for test in condition.region]
    assert links == [("t", "=", "0"), ("x", "<", "2"), ("1", "<=", "x")]


def test_the_tree_is_frozen_and_its_numbers_exact() -> None:
    (const,) = parse("const K = 1.7e-3")
    assert const.value.value == Fraction(17, 10000)
    with pytest.raises(dataclasses.FrozenInstanceError):
        const.value = None


@pytest.mark.parametrize(
    ("text", "marked", "said"),
    [
        ("u_t = 1/2x", "2x", "1/(2*x) or (1/2)*x"),
        ("u_t = exp(-E/R T)", "R T", "-E/(R*T)"),
        ("u_t = a/(b + c)(1 - u)", "(b + c)(1 - u)", "multiplies or divides"),
        ("u_t = u 2", "u 2", "u*2 for a product, or u^2"),
        ("u_t = 1½", "1½", "no sign between"),
        ("u_t = x²3", "x²3", "no sign between"),
        ("u_t = D*(u_xx", "(", "never closed"),
        ("u_t = D*u_xx)", ")", "closes nothing"),
        ("u_t = (u]", "]", "other kind"),
        ("u_t = u +", "+", "value is missing"),
        ("u_t - u_xx", "u_t - u_xx", "no '='"),
        ("u_t == u", "=", "single '='"),
        ("u = 0 = x", "=", "put 'at'"),
        ("u_t = 0,5*u", ",", "decimals with a point"),
        ("u_t = u_{xx}", "{", "u_xx"),
        ("u_t = |u|", "|", "abs(u)"),
        ("u_t = u\0", "\0", "U+0000"),
        ("u_t = uⁿ", "ⁿ", "superscript"),
        ("u_t = u[0]", "u", "index"),
        ("T'(0) = 1", "(", "at x = 0"),
        ("(k*T')' = 1", "'", "d(k*T', x)"),
        ("u_t = du/dx^2", "du/dx^2", "(du/dx)^2"),
        ("u_t = d2u/dx", "d2u/dx", "orders"),
        ("u_t = d/dx u", "u", "d/dx(u)"),
        ("u_t = d(u*u)/dx", "d(u*u)", "d(u*u, x)"),
        ("u_t = d(u, x, 1.5)", "1.5", "order"),
        ("u_t = Δu^2", "^", "lap(u)^2"),
        ("u_t = in*u", "in", "reserved"),
        ("u_t = if(x < 1, 2)", ")", "otherwise"),
        ("u = 0 at x = 0, x = 1", ",", "own statement"),
        ("param a = 1, b = 2", ",", "new 'param'"),
        ("domain t [0, 1]", "[", "domain t in [0, 1]"),
        ('domain t days from "2024-01-01"', "from", "since"),
        ("u_t = 1e999999999999", "1e999999999999", "range of floating point"),
        ("u_t = 1e-400", "1e-400", "range of floating point"),
    ],
)
def test_syntax_errors_mark_the_place_and_give_a_fix(text: str, marked: str, said: str) -> None:
    with pytest.raises(ModelError) as caught:
        parse("# first line\n" + text)
    error = caught.value
    assert (error.line, error.excerpt) == (2, text)
    assert text[error.column - 1 :][: error.width] == marked
    assert said in f"{error.cause} {error.fix}"


def test_columns_count_the_original_characters() -> None:
    text = "\ufeff𝑢ₜ\u00a0=\u200b ﬁ·uₓₓ − $"
    with pytest.raises(ModelError) as caught:
        parse(text)
    assert caught.value.column == len(text)


@pytest.mark.parametrize(
    ("text", "marked", "form"),
    [
        ("input f", "f", "input f(t)"),
        ("input f(2)", "2", "input f(x)"),
        ("input f(t) step", "step", "input f(t) steps"),
        ("param k(x + 1)", "+", "param k(x)"),
        ("param b per sample", "sample", "per run"),
        ("const Q = 1 per run", "per", "const Q per run"),
        ("noise u = 0.1", "=", "noise u ~ normal(0.1)"),
        ("runs per sample", "per", "choose another name"),
        ("runs of sample", "of", "runs by sample"),
        ("where x^2 + y^2", "where x^2 + y^2", "<= 1"),
    ],
)
def test_a_misspelt_declaration_is_shown_its_form(text: str, marked: str, form: str) -> None:
    with pytest.raises(ModelError) as caught:
        parse(text)
    assert text[caught.value.column - 1 :][: caught.value.width] == marked
    assert form in caught.value.fix
