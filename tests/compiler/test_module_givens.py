"""The module of a model that uses the whole language. Given columns are checked against formulas."""

from math import inf

import numpy as np
import pytest
from numpy.testing import assert_allclose
from targets import compile_c, python_module

import pdekern

EXPERIMENT = """
domain t, x, y
where x^2 + y^2 <= 1
runs by sample
const Q per run
input f(t) steps
param k(x) > 0
param a per run
param s
noise u ~ student(s, df=3); noise m ~ lognormal; noise q ~ normal(q_sd)
let m = integral(u, x, 0, 0.5)
let q = -k*u_x
u_t = d(if(x < 0.5, a, k)*u_x, x) + Q
u = f at x^2 + y^2 = 1
"""
BODY = "param a; let w = a*u + f; u_t = a*d(k*u_x, x) + f"
GIVEN = "domain t, x; input f(t); param k(x); " + BODY
WRITTEN_OUT = "domain t, x; let f = sin(t); let k = 1 + x^2; " + BODY

rng = np.random.default_rng(0)
X, Z, HYPER, PARAMS = rng.random((3, 2)), rng.random((4, 2)), np.array([1.3, 0.7, 0.9]), np.array([0.6])


def wide(points):
    t, x = points.T
    return np.column_stack([t, x, np.sin(t), 1 + x**2, 2 * x])


@pytest.fixture(scope="module")
def reference():
    return python_module(pdekern.compile(WRITTEN_OUT), "array")


@pytest.fixture(scope="module", params=["numba", "array"])
def module(request):
    model = pdekern.compile(GIVEN)
    return model.module if request.param == "numba" else python_module(model, "array")


def test_the_constants() -> None:
    module = pdekern.compile(EXPERIMENT).module
    assert [tuple(function.values())[:7] for function in module.FUNCTIONS] == [
        ("Q", "const", (), False, False, -inf, inf),
        ("f", "input", (0,), True, False, -inf, inf),
        ("k", "unknown", (1,), False, False, 0, inf),
    ]
    assert module.GIVEN == ((0, 0, 0, 0), (1, 0, 0, 0), (2, 0, 0, 0), (2, 0, 1, 0))
    assert (module.PARAMETERS, module.RUNS) == (("a", "s"), ("sample",))
    assert [(facts["lower"], facts["per_run"]) for facts in module.PARAMETER_FACTS] == [
        (-inf, True),
        (0, False),
    ]
    assert module.NOISE == {
        "u": {"family": "student", "size": ("param", 1), "df": 3},
        "m": {"family": "lognormal", "size": None, "df": 4},
        "q": {"family": "normal", "size": ("column", "q_sd"), "df": 4},
    }
    keys = ("kind", "axes", "given", "edge", "integral", "across")
    assert [tuple(relation[key] for key in keys) for relation in module.RELATIONS] == [
        ("equation", (1,), (0, 2, 3), None, None, None),
        ("condition", (0,), (1,), 5, None, None),
        ("let", (), (), None, (1, 0, 0.5), None),
        ("let", (1,), (2,), None, None, None),
        ("where", (1, 2), (), None, None, None),
        ("edge", (1, 2), (), None, None, None),
        ("flux", (1,), (2,), None, None, 1),
    ]
    assert module.RELATIONS[-1]["switches"] == ((), (0.5,), ())
    assert module.OPERATORS[-2:] == ("q", "pde") and "m" not in module.OPERATORS


def test_explain_shows_every_declaration() -> None:
    model = pdekern.compile(EXPERIMENT)
    text = model.explain()
    for part in (
        "a (per run)",
        "Const Q",
        "Input f(t)",
        "function k(x)",
        "sample",
        "q_sd",
        "Integral(u",
        "k_x",
    ):
        assert part in text
    assert "at edge 1" in text and "across x = 0.5" in text and "Where 1" in text
    assert r"\int" in model.explain(latex=True)


def test_residuals_and_their_derivatives_by_given_columns(module, reference) -> None:
    values, points = rng.normal(size=(len(module.TERMS), len(X))), wide(X)
    value, by_values, by_params = module.residual(0, points, values, PARAMS)
    mixed = module.residual_mixed(0, points, values, PARAMS)
    for found, expected in zip(
        (value, by_values, by_params[:1]), reference.residual(0, X, values, PARAMS), strict=True
    ):
        assert_allclose(found, expected)
    for column, step in enumerate(np.eye(5)[2:], 1):  # the equation is linear in each column
        moved = module.residual(0, points + step, values, PARAMS)
        assert_allclose(by_params[column], moved[0] - value, atol=1e-12)
        assert_allclose(mixed[column], moved[1] - by_values, atol=1e-12)


def test_covariance_and_violation(module, reference) -> None:
    found = module.covariance("pde", "pde", wide(X), wide(Z), HYPER, PARAMS)
    assert_allclose(found, reference.covariance("pde", "pde", X, Z, HYPER, PARAMS))
    alpha = rng.normal(size=len(Z))
    found = module.violation(wide(X), Z, alpha, HYPER, PARAMS)
    assert found == pytest.approx(reference.violation(X, Z, alpha, HYPER, PARAMS))


def test_an_operator_that_reads_no_given_column_needs_none(reference) -> None:
    module = python_module(pdekern.compile(GIVEN), "array")
    found = module.covariance("pde", "w", wide(X), Z, HYPER, PARAMS)
    assert_allclose(found, reference.covariance("pde", "w", X, Z, HYPER, PARAMS))
    found = module.covariance_gradient("pde", "w", wide(X), Z, HYPER, PARAMS)
    for part, expected in zip(
        found, reference.covariance_gradient("pde", "w", X, Z, HYPER, PARAMS), strict=True
    ):
        assert_allclose(part, expected)


def test_missing_columns_are_refused(module) -> None:
    for call in (
        lambda: module.covariance("u", "pde", X, Z, HYPER, PARAMS),
        lambda: module.covariance_product("pde", "u", X, Z, np.ones(len(Z)), HYPER, PARAMS),
        lambda: module.violation(X, Z, np.ones(len(Z)), HYPER, PARAMS),
    ):
        with pytest.raises(ValueError, match="GIVEN"):
            call()
    with pytest.raises(ValueError, match="expected points"):
        module.residual(0, X, np.ones((len(module.TERMS), len(X))), PARAMS)


def test_c_takes_edges_and_layers(tmp_path) -> None:
    text = "domain x, y; where x^2 + y^2 < 1; div(if(x < 0, a, 1)*grad(u)) = 1; dn(u) = u at x^2 + y^2 = 1"
    pdekern.compile(text).write(tmp_path / "disc.h", "c")
    compile_c("-fsyntax-only", "-DPDEKERN_EXPORT", tmp_path / "disc.h")
