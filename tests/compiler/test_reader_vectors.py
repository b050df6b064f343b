"""Vectors and complex fields mean what their components, written out by hand, mean."""

import numpy as np
import pytest
import sympy as sp
from targets import load

import pdekern
from pdekern import ModelError
from pdekern.compiler.read.reader import read

PLANE = "domain t, x in [0, 1], y in [0, 1]; field u, v, p; param a; let w = (u, v); "
SPACE = "domain x, y, z; field u, v, p; param a; let w = (u, v, a*p); "
FLOW = "u_t + u*u_x + v*u_y = -p_x + a*lap(u); v_t + u*v_x + v*v_y = -p_y + a*lap(v); u_x + v_y = 0"


@pytest.mark.parametrize(
    "head, short, long",
    [
        (PLANE, "w_t + dot(w, grad(w)) = -grad(p) + a*lap(w); div(w) = 0", FLOW),
        (PLANE, "∂w/∂t + (w·∇)w = -∇p + a∇²w; ∇·w = 0", FLOW),
        (PLANE, "d(w, t) + w·∇w = div(a*grad(w)) - grad(p); div(w) = 0", FLOW),
        (PLANE, "w = a*curl(p); p_t = ∇×w", "u = a*p_y; v = -a*p_x; p_t = v_x - u_y"),
        (
            PLANE,
            "p_t = div(dot(((a, 1), (2, 3)), grad(p))) + abs(w)^2",
            "p_t = d(a*p_x + p_y, x) + d(2*p_x + 3*p_y, y) + u^2 + v^2",
        ),
        (
            PLANE,
            "const g = (0, -2); w_t = if(x < 0.5, g, 0) + a*p*w",
            "u_t = a*p*u; v_t = if(x < 0.5, -2, 0) + a*p*v",
        ),
        (
            PLANE,
            f"{FLOW}; w = (1, 0) at y = 1; dn(w) = 0 at boundary",
            f"{FLOW}; u = 1 at y = 1; v = 0 at y = 1; dn(u) = 0 at boundary; dn(v) = 0 at boundary",
        ),
        (SPACE, "curl(w) = 0", "a*p_y = v_z; u_z = a*p_x; v_x = u_y"),
    ],
)
def test_vectors_are_their_components(head, short, long):
    def meaning(text):
        system = read(head + text)
        relations = system.equations + system.conditions + system.weak.terms
        return sorted(
            (
                (r.region, r.across or 0, r.of if r in system.weak.terms else 0, str(sp.expand(r.expression)))
                for r in relations
            ),
            key=str,
        )

    assert meaning(short) == meaning(long)


@pytest.mark.parametrize(
    "text, value",
    [
        ("i*h_x + a*abs(h)^2*h", lambda h, h_x: 1j * h_x + 0.7 * abs(h) ** 2 * h),
        ("(1 - 2.5j)*h_x/h^2 + a*conj(h)^3", lambda h, h_x: (1 - 2.5j) * h_x / h**2 + 0.7 * h.conj() ** 3),
        (
            "h_x + exp(a*h) + sin(h)*cos(h) + sinh(h)/cosh(h)",
            lambda h, h_x: h_x + np.exp(0.7 * h) + np.sin(2 * h) / 2 + np.tanh(h),
        ),
        (
            "re(h_x) + 1j*im(h)*arg(h) + sqrt(h) + h^a + log(h)",
            lambda h, h_x: h_x.real + 1j * h.imag * np.angle(h) + h**0.5 + h**0.7 + np.log(h),
        ),
        ("d(exp(i*a)*h^2, x)", lambda h, h_x: 2 * np.exp(0.7j) * h * h_x),
    ],
)
def test_complex_arithmetic_and_its_slopes(text, value):
    module = load("numpy", pdekern.compile(f"domain x; field h complex; {text} = 0"), None)
    assert module.FIELDS == ("h.re", "h.im")
    rng = np.random.default_rng(0)
    (h, h_x), (change, change_x) = rng.normal(size=(2, 2, 5)) + 1j * rng.normal(size=(2, 2, 5))

    def terms(*orders):
        return np.array([(np.real, np.imag)[field](orders[order]) for field, order in module.TERMS])

    (re, re_slopes, _), (im, im_slopes, _) = (
        module.residual(k, np.zeros(5), terms(h, h_x), [0.7]) for k in (0, 1)
    )
    np.testing.assert_allclose(re + 1j * im, value(h, h_x), rtol=1e-12)
    ahead, behind = (value(h + step * change, h_x + step * change_x) for step in (1e-6, -1e-6))
    slope = np.sum((re_slopes + 1j * im_slopes) * terms(change, change_x), axis=0)
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-6)


def test_lets_and_noises_are_named_by_part():
    system = read("domain x, y; field h complex; let q = grad(h); lap(h) = 0; noise q, h ~ normal(0.1)")
    assert [let.name for let in system.lets] == ["q.x.re", "q.x.im", "q.y.re", "q.y.im"]
    assert {noise.name for noise in system.noises} == {*system.fields, *(let.name for let in system.lets)}


def test_new_words_remain_names():
    system = read("param re, dot, curl, i, j; u_t = re*dot*curl*i*u_xx + 2j")
    assert [p.name for p in system.parameters] == ["re", "dot", "curl", "i", "j"]


@pytest.mark.parametrize("target", ["c", "numpy", "cuda"])
def test_model_of_only_lets(target, tmp_path):
    model = pdekern.compile("domain x, y; let w = curl(psi)")
    ours, X = load(target, model, tmp_path), np.random.default_rng(0).random((3, 2))
    rest = X, X, np.array([1.0, 0.5, 0.4]), np.zeros(0)
    np.testing.assert_allclose(
        ours.covariance("w.x", "w.y", *rest), -model.module.covariance("psi_y", "psi_x", *rest)
    )
    inputs = X, X, np.ones(3), *rest[2:]
    assert (
        ours.violation(*inputs)
        == ours.violation_gradient(*inputs)[0]
        == 0
        == model.module.violation_gradient(*inputs)[0]
    )


@pytest.mark.parametrize(
    "text, message",
    [
        (PLANE + "w_t = p", "a vector and a single value"),
        (PLANE + "w_t = (u, v, p)", "different sizes"),
        (PLANE + "p_t = div((u, v, p))", "3 components"),
        (PLANE + "w_t = w*w", "multiplies two vectors"),
        (PLANE + "w_t = dot(grad(w), w)", "books differ"),
        (PLANE + "w_t = sin(w)", "cannot take a vector"),
        (PLANE + "p_t = dot(p, w)", "two vectors of one size"),
        (PLANE + "p_t = lap(grad(grad(w)))", "a matrix is a vector of those"),
        ("domain y, x; field u, v; div((u, v)) = 0", "unclear which component"),
        ("u_t = (0,5)*u_xx", "decimal"),
        ("1j*u_t = u_xx", "no field is complex"),
        ("field h complex; param i; h_t = i*h_xx", "imaginary unit"),
        ("field h complex; h_t = if(h > 0, 1, 2)*h_xx", "where a real value is needed"),
        ("field h complex; h_t = erf(h)", "cannot take a complex"),
        ("field h real; h_t = h_xx", "field h complex"),
        ("let a = 2", "no equation"),
    ],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(ModelError, match=message):
        read(text)
