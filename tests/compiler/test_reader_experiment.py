"""Functions, runs, noise, integrals, curved edges and layers: what they mean, and what is refused."""

from math import inf

import pytest
import sympy as sp

from pdekern import ModelError
from pdekern.compiler.read.reader import read
from pdekern.compiler.system import Jet, Noise, coordinate_symbol, parameter_symbol

BOX = "domain t in [0, 1], x in [-2, 2], y in [-2, 2]; u_t = lap(u); "
DISC = BOX + "where x^2 + y^2 <= 1; "
LAYERS = "domain t, x, y; let k = if(x < 1, a, b); "
t, x, y = map(coordinate_symbol, range(3))
a, b = map(parameter_symbol, range(2))


def u(*orders: int) -> sp.Symbol:
    return Jet(0, orders).symbol


def test_functions_come_before_their_derivatives() -> None:
    system = read("input f(x, t); param k(x) in [0, 2]; u_t = d(k(x)*u_x, x) + d(f(x, t)*t, t) + f")
    assert [(f.name, f.kind, f.axes, f.lower, f.upper) for f in system.functions] == [
        ("f", "input", (1, 0), -inf, inf),
        ("k", "unknown", (1,), 0, 2),
    ]
    assert [system.given_name(given) for given in system.givens] == ["f", "k", "f_t", "k_x"]
    f, k, f_t, k_x = (given.symbol for given in system.givens)
    assert system.equations[0].expression == u(1, 0) - k * u(0, 2) - k_x * u(0, 1) - t * f_t - 2 * f
    assert not system.parameters


def test_steps_and_run_constants_are_constant_along_other_coordinates() -> None:
    system = read("runs by Q, day; const Q per run; input f(t) steps; u_t = d(Q*f*u_x, x)")
    q, f = (given.symbol for given in system.givens)
    assert system.equations[0].expression == u(1, 0) - q * f * u(0, 2)
    assert system.runs == ("Q", "day")


@pytest.mark.parametrize(
    ("written", "family", "size", "df"),
    [
        ("normal", "normal", None, 4),
        ("normal(0)", "normal", 0, 4),
        ("lognormal(2*c)", "lognormal", 0.5, 4),
        ("normal(u_sd)", "normal", ("column", "u_sd"), 4),
        ("student(df=3)", "student", None, 3),
        ("student(c, df=1/c)", "student", 0.25, 4),
    ],
)
def test_noise(written: str, family: str, size: object, df: float) -> None:
    system = read(f"const c = 0.25; u_t = -u; noise u ~ {written}")
    assert system.noises == (Noise("u", family, size, df),)
    assert not system.parameters


def test_a_parameter_that_sizes_a_noise_is_not_negative() -> None:
    system = read("param a, s; u_t = a*u; let q = 2*u; noise u, q ~ normal(s)")
    assert [noise.size for noise in system.noises] == [("param", 1)] * 2
    assert [parameter.lower for parameter in system.parameters] == [-inf, 0]


def test_what_stands_outside_an_integral_is_folded_in() -> None:
    let = read(BOX + "let m = integral(x*u^2, x, -1, 2); let z = a*t*m + b at y = 0").lets[1]
    assert (let.integral, let.region) == ((1, -1, 2), ((2, 0, 0),))
    folded = sp.integrate(let.expression.subs(u(0, 0, 0), x), (x, -1, 2))
    assert sp.expand(folded - (a * t * sp.integrate(x**3, (x, -1, 2)) + b)) == 0


def test_the_normal_points_out_of_a_ring_on_both_edges() -> None:
    system = read(
        BOX + "let s = x^2 + y^2; where 1 <= s <= 4; dn(u) = 0 at s = 1;"
        "dn(u) = 0 at 8 - 2*y^2 = 2*x^2 and y > 0; u = 0 at s = 4 and y < 0"
    )
    assert [where.expression for where in system.wheres] == [1 - x**2 - y**2, x**2 + y**2 - 4]
    assert [edge.expression for edge in system.edges] == [where.expression for where in system.wheres]
    inner, outer, _ = system.conditions
    assert [(c.edge, c.region) for c in system.conditions] == [
        (0, ()),
        (1, ((2, 0, inf),)),
        (1, ((2, -inf, 0),)),
    ]
    radial = (3 * u(0, 1, 0) + 4 * u(0, 0, 1)) / 5
    assert inner.expression.subs({x: sp.Rational(3, 5), y: sp.Rational(4, 5)}) == -radial
    assert outer.expression.subs({x: sp.Rational(6, 5), y: sp.Rational(8, 5)}) == radial


def test_the_normal_of_a_moving_edge_lies_in_space() -> None:
    condition = read(BOX + "where x >= t; dn(u) = 0 at x = t").conditions[0]
    assert condition.expression == -u(0, 1, 0)


@pytest.mark.parametrize("term", ["d(k*u_x, x) + k*u_yy", "div(k*grad(u))", "q_x + k*u_yy; let q = k*u_x"])
def test_layers_give_a_flux_and_the_equation_inside_them(term: str) -> None:
    system = read(LAYERS + "field u; u_t = " + term)
    k = sp.Piecewise((a, x < 1), (b, True))
    assert [(flux.expression, flux.across) for flux in system.fluxes] == [(k * u(0, 1, 0), 1)]
    assert system.equations[0].expression == u(1, 0, 0) - k * u(0, 2, 0) - k * u(0, 0, 2)


FUNCTIONS = [
    ("input f(t, x); u_t = u_x*f(x, t)", "f(x, t)", "Write f(t, x)"),
    ("input f(t); u_t = u_x + f_x", "f_x", "does not depend on x"),
    ("input f(t) steps; u_t = d(f*u, t)", "d(f*u, t)", "Remove 'steps'"),
    ("input f(y); u_t = f", "y", "not among the coordinates"),
    ("input f(t, t); u_t = f", "t", "twice"),
    ("input f(t); u_t = u", "f", "never used"),
    ("input f(t); const c = f; u_t = c", "f", "is an input"),
    ("u_t = f(t)", "f(t)", "input f(t)"),
    ("param k(t, x, y, z); u_t = k*(u_xx + u_yy + u_zz)", "k", "more than three coordinates"),
    ("param k(t) = 1; u_t = k", "1", "not a start"),
    ("param k(t) ~ normal(0, 1); u_t = k", "normal(0, 1)", "not a prior"),
    ("param k(t) per run; u_t = k", "per run", "bounds only"),
    ("param k(t); u_t = k*a", "a", "not declared"),
    ("param k(t); u_t = if(k < 1, 1, 2)", "k", "unknown function"),
]
RUNS_AND_NOISE = [
    ("param a per run; u_t = a", "per run", "runs by"),
    ("const Q per run; u_t = Q", "const Q per run", "runs by"),
    ("runs by s; const L per run; u_t = u_x; u = 0 at x = L", "L", "const per run"),
    ("runs by t; u_t = u", "t", "is a coordinate"),
    ("runs by a; runs by b; u_t = u", "runs by b", "runs by a, b"),
    ("u_t = u; noise w ~ normal", "w", "Choose from: u"),
    ("u_t = u; noise u_t ~ normal", "u_t", "let q = u_t"),
    ("u_t = u; noise u, u ~ normal", "u", "already"),
    ("u_t = u; noise u ~ gamma", "gamma", "student"),
    ("u_t = u; noise u ~ normal(0, 1)", "1", "only sd"),
    ("u_t = u; noise u ~ normal(-1)", "-1", "negative"),
    ("u_t = u; noise u ~ normal(0.1*u_t)", "0.1*u_t", "own true value"),
    ("u_t = u; noise u ~ student(1, df=0)", "0", "positive"),
    ("u_t = s*u; noise u ~ normal(s)", "s", "of its own"),
    ("param s < 0; u_t = u; noise u ~ normal(s)", "s", "positive"),
]
M = BOX + "let m = integral(u, x, 0, 1); "
INTEGRALS = [
    (M + "let z = m at x = 0", "integral(u, x, 0, 1)", "both"),
    (BOX + "let m = integral(u, x)", "integral(u, x)", "integral(u, x, 0, 1)"),
    (BOX + "let m = integral(u, 2, 0, 1)", "2", "not among"),
    (BOX + "let m = integral(u, x, 1, 0)", "integral(u, x, 1, 0)", "empty"),
    (BOX + "let m = integral(u, x, 0, 3)", "integral(u, x, 0, 3)", "outside the domain"),
    (BOX + "let m = integral(u, x, 0, L)", "L", "rescale"),
]
EDGES = [
    (BOX + "where x = y", "x = y", "no inside"),
    (BOX + "where u < 1", "u < 1", "coordinates"),
    (BOX + "param R; where x*y < R", "x*y < R", "const R"),
    (DISC + "where x^2 + y^2 > 4", "x^2 + y^2 > 4", "contradicts"),
    (DISC + "u = 0 at x^2 + y^2 = 4", "x^2 + y^2 = 4", "outside the domain"),
    (DISC + "u = 0 at t = 0 and x < y", "x < y", "single coordinates"),
    (DISC + "u = 0 at x = y and x = t", "x = t", "one test"),
    (DISC + "u = 0 at x = y; u = 1 at y = x", "u = 1 at y = x", "contradicts"),
    (BOX + "dn(u) = 0 at x = y", "dn(u)", "needs a 'where'"),
    (DISC + "dn(u) = 0 at x^2 + y^2 = 1 and y = 2", "dn(u)", "corner"),
    (DISC + "let w = u at x = y", "y", "nothing else"),
    ("domain r, phi; u_rr = 1; where r < phi; dn(u) = 0 at r = phi", "dn(u)", "lengths"),
]
FLUXES = [
    ("domain t, x; let k = if(x < 1, a, b); u_t = u_xx + d(k*u, x)", "d(k*u, x)", "delta"),
    (LAYERS + "u_t = d(k*u_xx, x)", "d(k*u_xx, x)", "delta"),
    (LAYERS + "u_t = d(k*u_x, x, 2)", "d(k*u_x, x, 2)", "whole flux"),
    (LAYERS + "u_t = d(k*u_x, x) + u_xx", "u_t = d(k*u_x, x) + u_xx", "which flux"),
    (LAYERS + "u_t = d(k*u_x, x) + d(k*u*u_x, x)", "u_t = d(k*u_x, x) + d(k*u*u_x, x)", "which flux"),
    (LAYERS + "u_t = d(k*u_x, x)^2", "u_t = d(k*u_x, x)^2", "not linear"),
    (LAYERS + "u_t = u_xx; let z = d(k*u_x, x)", "d(k*u_x, x)", "no equation"),
    *(
        (f"domain t, x, y; u_t = d(if({test}, 1, 2)*u_x, x)", f"d(if({test}, 1, 2)*u_x, x)", "smooth step")
        for test in ("x < t", "x < 1 and t < 1", "u < 1")
    ),
]


@pytest.mark.parametrize(("text", "marked", "said"), FUNCTIONS + RUNS_AND_NOISE + INTEGRALS + EDGES + FLUXES)
def test_refusals_mark_the_place_and_give_a_fix(text: str, marked: str, said: str) -> None:
    with pytest.raises(ModelError) as caught:
        read(text)
    error = caught.value
    assert text[error.column - 1 :][: error.width] == marked
    assert error.fix
    assert said in f"{error.cause} {error.fix}"
