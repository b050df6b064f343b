"""What models mean: each test compares the System with one built or spelt another way."""

import math
import re
from math import inf
from pathlib import Path

import pytest
import sympy as sp

from pdekern.compiler.read.reader import read
from pdekern.compiler.system import (
    Coordinate,
    Jet,
    Parameter,
    Place,
    Prior,
    System,
    coordinate_symbol,
    jets_in,
    parameter_symbol,
)


def u(*orders: int) -> sp.Symbol:
    return Jet(0, orders).symbol


def names(system: System) -> tuple[str, str, str]:
    coordinates, parameters = (
        [item.name for item in items] for items in (system.coordinates, system.parameters)
    )
    return " ".join(coordinates), " ".join(system.fields), " ".join(parameters)


def meaning(expression: str) -> sp.Expr:
    model = f"domain t, x, y; field u; param a, b; u_t = a*b; let q = a*u_x; let z = {expression}"
    return read(model).lets[-1].expression


def test_a_model_with_conditions() -> None:
    system = read(
        "# Tracer\ndomain t in [0, 12], x in [0, inf)\nfield c\nparam v = 2\nparam D > 0\n"
        "c_t + v*c_x = D*c_xx\nc = 0 at t = 0\nv*c - D*c_x = v at x = 0\nc_x = 0 at x = ∞"
    )
    v, diffusivity = parameter_symbol(0), parameter_symbol(1)
    assert system.coordinates == (Coordinate("t", 0, 12), Coordinate("x", 0, inf))
    assert system.parameters == (Parameter("v", start=2), Parameter("D", lower=0))
    assert system.equations[0].expression == u(1, 0) + v * u(0, 1) - diffusivity * u(0, 2)
    assert system.equations[0].place == Place(6, 1, 20)
    assert [(condition.expression, condition.region) for condition in system.conditions] == [
        (u(0, 0), ((0, 0, 0),)),
        (v * u(0, 0) - diffusivity * u(0, 1) - v, ((1, 0, 0),)),
        (u(0, 1), ((1, inf, inf),)),
    ]


@pytest.mark.parametrize(
    ("text", "coordinates", "fields", "parameters"),
    [
        ("u_t + a*u*u_x = nu*u_xx", "t x", "u", "a nu"),
        ("S_t = -beta*S*I/N; I_t = beta*S*I/N - gamma*I", "t", "S I", "beta N gamma"),
        ("u_t = lambda*u_xx + lambda_*u + np*X + E", "t x", "u", "lambda lambda_ np X E"),
        ("u_zz + u_yy + u_xx = u_t/theta_D", "t x y z", "u", "theta_D"),
        ("u_t = D*u_xx + r*u*(1 - u/0.0017)", "t x", "u", "D r"),
        ("S*s_t = T*(s_rr + s_r/r); r*s_r = q at r = 0", "t r", "s", "S T q"),
        ("dx/dt = a*x - x*y; dy/dt = x*y - y", "t", "x y", "a"),
        ("dn/dt = d*n*delta/depth", "t", "n", "d delta depth"),
        ("u_t = du*u_xx; v_t = dv*v_xx", "t x", "u v", "du dv"),
        ("c_A_t = -k_1*c_A; c_t = c_A", "t", "c_A c", "k_1"),
        ("field u; u_t = D_x*u_xx", "t x", "u", "D_x"),
        ("param c_s, D_x; c_t = D_x*c_xx + c_s", "t x", "c", "c_s D_x"),
        ("param du, dx; u_t = u*du/dx", "t", "u", "du dx"),
        ("param e, ΔH; u_t = ΔH*e^2*u", "t", "u", "e ΔH"),
        ("u_t = µ*u_xx + μ*u + ν", "t x", "u", "μ ν"),
        ("u_t + q_x = 0; let q = -k*u_x", "t x", "u", "k"),
        ("field u, v; u_x + v_y = 0", "x y", "u v", ""),
        ("domain phi, x; psi_x = D*psi_phi_phi + psi_x_phi", "phi x", "psi", "D"),
        ("domain x1, x2; d2u/dx1dx2 = u_x1x1", "x1 x2", "u", ""),
    ],
)
def test_names(text: str, coordinates: str, fields: str, parameters: str) -> None:
    assert names(read(text)) == (coordinates, fields, parameters)


@pytest.mark.parametrize(
    ("plain", "spellings"),
    [
        ("u_x", ["du/dx", "∂u/∂x", "∂ u / ∂ x", "du / dx", "d(u, x)", "d/dx(u)", "∂/∂x [u]", "uₓ", "𝜕𝑢/𝜕𝑥"]),
        (
            "u_xx",
            [
                "d2u/dx2",
                "d^2u/dx^2",
                "d^2 u/dx^2",
                "∂²u/∂x²",
                "d(u, x, 2)",
                "d(u_x, x)",
                "d2/dx2(u)",
                "u_x_x",
            ],
        ),
        ("u_xt", ["u_tx", "∂²u/∂t∂x", "d2u/dxdt", "d(u, x, t)", "du_x/dt"]),
        ("u_xx + u_yy", ["lap(u)", "∇²u", "∇^2 u", "Δu", "∆(u)", "div(grad(u))", "∇·∇u", "∇ ⋅ (∇u)"]),
        ("u_xxxx + 2*u_xxyy + u_yyyy", ["lap(lap(u))"]),
        ("x*u_xx + u_x + x*u_yy", ["div(x*grad(u))", "div(grad(x*u) - u*grad(x))"]),
        ("a*u_xx", ["q_x", "dq/dx", "d(q, x)", "a u_xx", "a\u00a0·\u2009u_xx", "a×u_xx"]),
        ("-2*pi*x^2", ["−2πx²", "–2 pi x**2"]),
        ("1/1000", ["1e-3", ".001", "10⁻³", "1×10^−3", "0.1^3"]),
        ("log(u)", ["ln(u)"]),
        ("1/cosh(x)", ["sech(x)"]),
    ],
)
def test_spellings_agree(plain: str, spellings: list[str]) -> None:
    for spelling in spellings:
        assert sp.expand(meaning(spelling) - meaning(plain)) == 0, spelling


def test_primes_with_one_declared_coordinate() -> None:
    assert read("domain z; T″ + T′ = T'''").equations[0].expression == u(2) + u(1) - u(3)


def test_moving_a_term_or_scaling_changes_only_a_factor() -> None:
    texts = ["u_t = D*u_xx - 0.1*u", "u_t + 0.1*u - D*u_xx = 0", "1000*u_t = 1000*(D*u_xx - 0.1*u)"]
    first, moved, scaled = (read(text).equations[0].expression for text in texts)
    assert first == moved == scaled / 1000
    assert not first.atoms(sp.Float)


FUNCTIONS = {
    **{name: getattr(math, name) for name in ("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "atan")},
    **{name: getattr(math, name) for name in ("sinh", "cosh", "tanh", "erf", "erfc")},
    "abs": abs,
    "sech": lambda value: 1 / math.cosh(value),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_numbers_and_of_fields(name: str) -> None:
    expected = pytest.approx(FUNCTIONS[name](0.7), rel=1e-14)
    assert float(meaning(f"{name}(0.7)")) == expected
    assert float(meaning(f"{name}(u)").subs(u(0, 0, 0), 0.7)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(12*u)^0.123456789", 8.4**0.123456789),
        ("exp(0.123456789*log(12*u) + u)", 8.4**0.123456789 * math.exp(0.7)),
        ("(2*u*if(u < 1, 12, 18))^0.123456789", 16.8**0.123456789),
        ("(-3*(u - 1))^0.3", 0.9**0.3),
        ("(-1.0001)^999*u", (-1.0001) ** 999 * 0.7),
        ("sqrt(2e200 + 1)*u", math.sqrt(2e200) * 0.7),
        ("min(u, 2, 0.5) + max(u, 0) + max(1, pi)", 1.2 + math.pi),
        ("if(0 < u < 1 and u >= 0.5, 2, 3) + if(2 < 1, 10, u)", 2.7),
    ],
)
def test_values(text: str, expected: float) -> None:
    assert float(meaning(text).subs(u(0, 0, 0), 0.7)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}(x*u)" for name in FUNCTIONS),
        "u^a*x^u/(1 + u_x^2)",
        "abs(log(u))*u_x",
        "u^0.123456789*u_x + x",
        "max(u, x, 0.1) + min(u^2, 3*x)",
        "if(t < 1, x*u, u_x)",
    ],
)
def test_derivatives_match_a_difference_quotient(text: str) -> None:
    x = coordinate_symbol(1)
    field = sp.sin(x) / 2 + sp.Rational(1, 3)

    def along_x(expression: sp.Expr, at: sp.Expr) -> sp.Expr:
        point = {jet.symbol: field.diff(x, jet.orders[1]).subs(x, at) for jet in jets_in(expression)}
        point |= {x: at, coordinate_symbol(0): sp.S.Half, parameter_symbol(0): sp.Rational(3, 2)}
        return expression.xreplace({symbol: value.evalf(40) for symbol, value in point.items()}).evalf(40)

    value, at, step = meaning(text), sp.Rational(2, 5), sp.Rational(1, 10**12)
    quotient = (along_x(value, at + step) - along_x(value, at - step)) / (2 * step)
    assert float(along_x(meaning(f"d({text}, x)"), at)) == pytest.approx(float(quotient), rel=1e-12)


def test_if_is_piecewise() -> None:
    t, x = coordinate_symbol(0), coordinate_symbol(1)
    assert meaning("if(0 < t ≤ 3 and x > 1, a, 0)") == sp.Piecewise(
        (parameter_symbol(0), sp.And(t > 0, t <= 3, x > 1)), (0, True)
    )


def test_the_normal_points_outward() -> None:
    system = read(
        "domain t in [0, 1], x in [-L, L], y in [0, 1]; const L = 2; u_t = lap(u)\n"
        "dn(u) = 0 at x = -2; dn(u) = 0 at x = L and t = 0\n"
        "dn(u) = 0 at y = 0 and x < 1; let f = dn(u) at y = 1"
    )
    assert [condition.expression for condition in system.conditions] == [-u(0, 1, 0), u(0, 1, 0), -u(0, 0, 1)]
    assert system.conditions[2].region == ((1, -inf, 1), (2, 0, 0))
    assert system.lets[0].expression == u(0, 0, 1)


def test_lets_and_constants_may_come_in_any_order() -> None:
    system = read(
        "T_t = -q_z; let T10 = T at z = 2*h; let q = -k*T_z; let k = a*b; const h = g/4; const g = 0.2"
    )
    a, b = parameter_symbol(0), parameter_symbol(1)
    assert system.equations[0].expression == u(1, 0) - a * b * u(0, 2)
    assert [(let.name, let.expression, let.region) for let in system.lets] == [
        ("T10", u(0, 0), ((1, 0.1, 0.1),)),
        ("q", -a * b * u(0, 1), ()),
        ("k", a * b, ()),
    ]


def test_parameter_declarations() -> None:
    system = read(
        "param a, b in [0, 1] = 0.5 ~ normal(0.5, 0.1); param c <= -1 = -1; param k ~ lognormal(log(2), 1)\n"
        "u_t = a*u_xx + b*u_x + c*u + k"
    )
    assert system.parameters == (
        Parameter("a", 0, 1, 0.5, Prior("normal", 0.5, 0.1)),
        Parameter("b", 0, 1, 0.5, Prior("normal", 0.5, 0.1)),
        Parameter("c", upper=-1, start=-1),
        Parameter("k", lower=0, prior=Prior("lognormal", math.log(2), 1)),
    )


def test_domain_declarations() -> None:
    system = read(
        'domain t in [0, 30] days since "2024-03-01 09:00", x in [0, 2π), y in (-inf, +inf), z\n'
        "periodic x; u_t = lap(u)"
    )
    assert system.coordinates == (
        Coordinate("t", 0, 30, unit="days", origin="2024-03-01T09:00:00"),
        Coordinate("x", 0, 2 * math.pi, periodic=True),
        Coordinate("y", -inf, inf),
        Coordinate("z"),
    )
    assert read("domain t hour; u_t = u").coordinates == (Coordinate("t", unit="hours"),)


def test_the_models_in_the_manual_are_read() -> None:
    manual = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
    models = re.findall(r"```pde\n(.*?)```", manual, re.DOTALL)
    assert models
    assert all(read(model).equations for model in models)
