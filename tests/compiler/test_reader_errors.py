"""Models that parse but must be refused: the place that is marked, and the advice given."""

import pytest

from pdekern import ModelError
from pdekern.compiler.read.reader import read

HEAT = "domain t in [0, 1], x in [0, 1], y in [0, 1]; u_t = lap(u); "

NAMES = [
    ("u_t = Du_xx", "Du_xx", "Write D*u_xx for a product, or declare 'field u, Du'"),
    ("Du_xx = u_t", "Du_xx", "D*u_xx"),
    ("field u; u_t = Du_xx", "Du_xx", "D*u_xx"),
    ("param D; u_t = Du_xx", "Du_xx", "D*u_xx"),
    ("u_t = D_x*u_xx", "D_x", "param D_x"),
    ("u_t = k_s*u_xx", "k_s", "'domain'"),
    ("u_t = u_xx + u_max", "u_max", "param u_max"),
    ("u_t = u_xx; u = 0", "u = 0", "at x = 0"),
    ("u_t = D*u_xx; D = 3", "D = 3", "const D = 3"),
    ("x_t = u_x; u_t = x", "u_x", "both"),
    ("domain t, x; u_t = u_y", "u_y", "domain t, x, y"),
    ("domain t, x; u_t = du/dy", "y", "domain t, x, y"),
    ("domain t, x; u_t = ΔH*u", "ΔH", "param ΔH"),
    ("domain t, x; field u; u_t = ΔH*u", "ΔH", "derivative of a parameter"),
    ("domain x, xx; u_x = u_xxx", "u_xxx", "not among the coordinates"),
    ("psi_t = dpsi/dphi", "dpsi/dphi", "derivative or a quotient"),
    ("u_t = Dd2u/dx2", "Dd2u/dx2", "derivative or a quotient"),
    ("const dx = 1; u_t = du/dx", "du/dx", "derivative or a quotient"),
    ("param kappa; u_t = kapa*u_xx", "kapa", "Did you mean 'kappa'?"),
    ("param D; u_t = d*u_xx", "d", "Did you mean 'D'?"),
    ("param D, v; u_t = D*u_xx", "v", "never used"),
    ("u_t = u + d(a*b, t)", "a", "cancels"),
    ("field u, w; u_t = u_xx", "w", "in no equation"),
    ("param D; const D = 1; u_t = D*u", "D", "already declared, as a parameter"),
    ("param exp; u_t = u", "exp", "reserved"),
    ("domain a, b, c, f, g; u_a = u", "g", "at most 4"),
    ("let p = q; let q = p_t; u_t = p", "p", "p -> q -> p"),
    ("y = a*x", "y = a*x", "no field"),
    ("field u; u = 1", "u = 1", "no coordinates"),
    ("field u", "field u", "no equation"),
]
EXPRESSIONS = [
    ("u_t = u(1 - u)", "u(1 - u)", "u*(1 - u)"),
    ("u_t = u_xx; u(x, 0) = 1", "u(x, 0)", "at x = 0"),
    ("u_t = Exp(u)", "Exp(u)", "Did you mean exp?"),
    ("u_t = sin^2(u)", "sin^2", "sin(x)^2"),
    ("u_t = sin (u)", "sin", "touch"),
    ("u_t = sin(u, 2)", "sin(u, 2)", "one argument"),
    ("u_t = max(u)", "max(u)", "two or more"),
    ("u_t = u_xx + e^(-x^2)", "e^(-x^2)", "exp(-x^2)"),
    ("u_t = inf*u", "inf", "finite"),
    ("T'' = T", "''", "domain x"),
    ("domain t, x; T_t = T'", "'", "exactly one"),
    ("u_t = lap(u)", "lap(u)", "domain"),
    ("domain t, r; c_t = lap(c)", "lap(c)", "2*u_r/r for a sphere"),
    ("domain t, x; u_t = grad(u)", "u_t = grad(u)", "vector"),
    ("domain t, x; u_t = div(u)", "u", "needs a vector"),
    ("domain t, x; u_t = ∇u*∇u", "∇u*∇u", "dot product"),
    ("domain t, x; u_t = div(grad(u) + 1)", "grad(u) + 1", "a vector and a single value"),
    ("u_t = if(x < 1, 1, 2)*u", "x < 1", "declare it with 'domain'"),
    ("u_t = if(t = 1, 1, u)", "t = 1", "single points"),
    ("u_t = if(if(t < 1, t, 2) < 1, 1, u)", "if(t < 1, t, 2)", "another 'if'"),
    ("u_t = d(if(u < 1, 1, 2), x)", "d(if(u < 1, 1, 2), x)", "delta"),
    ("u_t = d(abs(u), x, 2)", "d(abs(u), x, 2)", "delta"),
    ("u_t = q_xx; let q = max(u, 0)", "q_xx", "delta"),
    ("u_t = u/(t - t)", "/(t - t)", "no finite real value"),
    ("u_t = u*log(0)", "log(0)", "no finite real value"),
    ("u_t = u*sqrt(-2)", "sqrt(-2)", "no finite real value"),
    ("u_t = (-2)^u", "(-2)^u", "no finite real value"),
    ("u_t = 0^u", "0^u", "no derivative"),
    ("u_t = u*tan(pi/2)", "tan(pi/2)", "no finite real value"),
    ("u_t = u + erfc(1e300)", "erfc(1e300)", "cannot be worked out"),
    ("u_t + u = u + u_t", "u_t + u = u + u_t", "cancel"),
    ("field u; u_t = u; u = u_t", "u = u_t", "repeats"),
]
DECLARATIONS = [
    ("const L = 70 cm; u_t = L*u", "cm", "write 70,"),
    ("const b = 2*a; u_t = a*b*u", "a", "let b"),
    ("param D > 0 = -1; u_t = D*u", "-1", "not inside"),
    ("param D > 0 = 0; u_t = D*u", "0", "not inside"),
    ("param D = inf; u_t = D*u", "inf", "finite"),
    ("param D in [2, 1]; u_t = D*u", "[2, 1]", "empty"),
    ("param a; param b > a; u_t = a*u + b", "a", "gap"),
    ("param D ~ uniform(0, 1); u_t = D*u", "uniform(0, 1)", "normal(mean, sd)"),
    ("param D ~ normal(1, 0); u_t = D*u", "0", "positive"),
    ("param D < 0 ~ lognormal(0, 1); u_t = D*u", "< 0", "positive"),
    ("param L; domain x in [0, L]; u_xx = L", "L", "rescale"),
    ("domain x in [0, 70] cm; u_xx = 1", "cm", "comment"),
    ('domain t days since "1/3/2024"; u_t = u', '"1/3/2024"', "year first"),
    ("periodic x; u_t = u_xx", "x", "finite range"),
    ("periodic y; u_t = u_xx", "y", "not among"),
]
CONDITIONS = [
    (HEAT + "u = 0 at x = 2", "x = 2", "outside the domain"),
    (HEAT + "u = 0 at x = inf", "x = inf", "outside the domain"),
    (HEAT + "u = 0 at x = 0 and y > 1", "y > 1", "outside the domain"),
    (HEAT + "u = 0 at x = 0 and x = 1", "x = 1", "statement of its own"),
    (HEAT + "u = 0 at x < 0.5", "x < 0.5", "must fix"),
    (HEAT + "u = 0 at x = L", "L", "u_s/L"),
    (HEAT + "u = 0 at z = 0", "z", "not among"),
    (HEAT + "u = 0 at 2*x = 1", "2*x = 1", "on its own"),
    (HEAT + "u = 0 at x = 0; u = 1 at x = 0", "u = 1 at x = 0", "contradicts"),
    (HEAT + "a = 1 at x = 0", "a = 1 at x = 0", "none of the fields"),
    (HEAT + "dn(u) = 0 at x = 0.5", "dn(u)", "end of a declared range"),
    (HEAT + "dn(u) = 0 at t = 0", "dn(u)", "end of a declared range"),
    (HEAT + "periodic x; dn(u) = 0 at x = 0", "dn(u)", "end of a declared range"),
    (HEAT + "dn(u) = 0 at x = 0 and y = 1", "dn(u)", "corner"),
    (HEAT + "let f = dn(u)", "dn(u)", "edge"),
    (HEAT + "let f = u at x = 0 and y < 0.5", "let f = u at x = 0 and y < 0.5", "range"),
]


@pytest.mark.parametrize(("text", "marked", "said"), NAMES + EXPRESSIONS + DECLARATIONS + CONDITIONS)
def test_refusals_mark_the_place_and_give_a_fix(text: str, marked: str, said: str) -> None:
    with pytest.raises(ModelError) as caught:
        read("\n\n" + text)
    error = caught.value
    assert (error.line, error.excerpt) == (3, text)
    assert text[error.column - 1 :][: error.width] == marked
    assert error.fix
    assert said in f"{error.cause} {error.fix}"


@pytest.mark.parametrize("text", ["", " \n", "# only a comment", ";"])
def test_an_empty_model_is_refused(text: str) -> None:
    with pytest.raises(ModelError, match="no equation"):
        read(text)


def test_model_text_is_never_run(tmp_path) -> None:
    with pytest.raises(ModelError):
        read(f'u_t = open("{tmp_path}/made", "w")')
    assert not list(tmp_path.iterdir())
