"""Shapes, `or`, `boundary`, point sources and the weak form."""

from math import inf

import pytest
import sympy as sp

import pdekern
from pdekern.compiler.calculus import total_derivative
from pdekern.compiler.read.reader import read
from pdekern.errors import ModelError

BOX = "domain t, x in [0, 1], y in [0, 2]; "
HEAT = BOX + "u_t = lap(u); "


@pytest.mark.parametrize(
    ("equation", "factor"),
    [
        ("u_t = div((1 + u^2)*grad(u)) - u*u_x", "1"),
        ("u_tt = x*y*lap(u^2) + u_xy + u_xxt", "1"),
        ("u_t = u*u_xx + exp(y)*u_yy", "1"),
        ("u_t = u_xx + u_x/x + u_yy/x^2", "x1"),
    ],
)
def test_the_weak_form_is_the_equation_again_once_its_flux_is_differentiated(equation, factor):
    system = read(BOX + equation)
    parts = [
        t.expression if t.across is None else -total_derivative(t.expression, t.across)
        for t in system.weak.terms
    ]
    factor = sp.S.One if factor == "1" else sp.Symbol(factor, real=True)
    assert sp.expand(sum(parts) - factor * system.equations[0].expression) == 0


def test_what_is_continuous_follows_the_text():
    inside, outside = (
        read(BOX + f"let k = if(x^2 < y, 2, 1); u_t = {right}") for right in ("div(k*grad(u))", "k*lap(u)")
    )
    assert [term.expression.has(sp.Piecewise) for term in inside.weak.terms] == [False, True, True]
    assert [term.expression.has(sp.Piecewise) for term in outside.weak.terms] == [True, False, False]


def test_explain_shows_it():
    text = pdekern.compile(BOX + "u_t = D*lap(u) + Q*delta(x - a)*delta(2*y - 1)").explain()
    assert all(line in text for line in ("F_x = D*u_x", "s = -Q/2", "x = a", "y = 1/2"))


def test_boundary_is_what_other_conditions_leave():
    system = read(HEAT + "u = 0 at boundary; dn(u) = 1 at x = 0 or x = 1 and y > 1; u = 1 at t = 0")
    rest = [one.region for one in system.conditions if "boundary" in one.name]
    assert rest == [((1, 1, 1), (2, -inf, 1)), ((2, 0, 0),), ((2, 2, 2),)]


def test_neither_an_axis_nor_a_periodic_end_is_boundary():
    system = read(
        "domain r in [0, 1], p in [0, 6]; periodic p; u_rr + u_r/r + u_pp/r^2 = 1; u = 0 at boundary"
    )
    assert [one.region for one in system.conditions] == [((0, 1, 1),)]


def test_the_new_words_are_still_names_wherever_they_were():
    system = read(
        "const boundary = 1; input edge(t); u_t = shape*u_xx + or*delta + if(edge(t) > 0, 1, 0)\n"
        "u = 0 at boundary = x"
    )
    assert [one.name for one in system.parameters] == ["shape", "or", "delta"]


@pytest.mark.parametrize(
    ("text", "marked", "said"),
    [
        (HEAT + "where inside(lake)", "inside(lake)", "shape lake"),
        (HEAT + "shape lake; where edge(lake)", "edge(lake)", "no inside"),
        (HEAT + "shape lake; u = lake at x = 0", "lake", "if(inside(lake)"),
        (HEAT + "shape lake; u = 0 at inside(lake)", "inside(lake)", "edge(lake)"),
        ("shape lake; u_t = u_xx", "lake", "two coordinates"),
        ("domain x, y; lap(u) = 1; u = 0 at boundary", "u = 0 at boundary", "range"),
        (HEAT + "u = 0 at boundary and t = 0", "u = 0 at boundary and t = 0", "at all times"),
        (HEAT + "let m = u at x = 0 or x = 1", "let m = u at x = 0 or x = 1", "at a place"),
        (HEAT + "u = delta(x - 1, y) at x = 0", "u = delta(x - 1, y) at x = 0", "cannot hold a 'delta'"),
        (BOX + "u_t = lap(u) + delta(x*y, y)", "delta(x*y, y)", "one coordinate"),
        (BOX + "u_t = lap(u) + delta(x - t, y)", "delta(x - t, y)", "one coordinate"),
        (BOX + "u_t = lap(u) + delta(x, y)^2", "delta(x, y)", "not linear"),
        (BOX + "u_t = lap(u) + u*delta(x, y)", "delta(x, y)", "infinite"),
        ("u_t = u_xx + u_yy + delta(x - 1)", "delta(x - 1)", "narrow band"),
        (BOX + "u_t = -lap(lap(u)) + delta(x, y)", "u_t = -lap(lap(u)) + delta(x, y)", "second order"),
        (BOX + "param k(x, y) ~ gp(1, 2); u_t = k*lap(u)", "1", "by name"),
        (BOX + "param k(x, y) ~ gp(sd=-1); u_t = k*lap(u)", "sd=-1", "positive"),
        (BOX + "param k ~ gp(sd=1); u_t = k*lap(u)", "gp(sd=1)", "functions only"),
        (BOX + "param k(x, y); param b; u_t = k*lap(u); k = b at x = 0", "k = b at x = 0", "known value"),
    ],
)
def test_refusals_mark_the_place_and_give_a_fix(text, marked, said):
    with pytest.raises(ModelError) as caught:
        read(text)
    error = caught.value
    assert text[error.column - 1 :][: error.width].strip() == marked and said in str(error)
