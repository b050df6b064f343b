"""The routines that form no matrix: products, the diagonal and gradients of a quadratic form."""

import tracemalloc

import numba
import numpy as np
import pytest
from targets import assert_agree, load

import pdekern

HYPER, PARAMS = np.array([1.3, 0.4, 0.25]), np.array([0.5])


@pytest.fixture(scope="module")
def heat():
    return pdekern.compile("u_t = D*u_xx").module


@pytest.mark.parametrize(
    "left, right, n, m",
    [
        *[("pde", "pde", n, m) for n, m in [(0, 3), (3, 0), (1, 1), (64, 512), (200, 1100)]],
        ("u_x", "u_t", 33, 600),
        ("pde", "u_x", 33, 600),
    ],
)
def test_product_is_the_matrix_times_the_vector(heat, left, right, n, m):
    rng = np.random.default_rng(0)
    X, Z, vector = rng.random((n, 2)), rng.random((m, 2)), rng.normal(size=m)
    ours = heat.covariance_product(left, right, X, Z, vector, HYPER, PARAMS)
    assert_agree(ours, heat.covariance(left, right, X, Z, HYPER, PARAMS) @ vector)


@pytest.mark.parametrize("target", ["numba", "c", "numpy", "jax", "torch"])
def test_routines_for_large_problems_over_several_panels(heat, target, tmp_path):
    ours, rng = load(target, pdekern.compile("u_t = D*u_xx"), tmp_path), np.random.default_rng(0)
    X, Z, A, B = (
        rng.random((601, 2)),
        rng.random((530, 2)),
        rng.normal(size=(601, 19)),
        rng.normal(size=(530, 19)),
    )
    for pair in ("pde", "pde"), ("pde", "u_x"):
        matrix, layers = (f(*pair, X, Z, HYPER, PARAMS) for f in (heat.covariance, heat.covariance_gradient))
        assert_agree(ours.covariance_product(*pair, X, Z, B, HYPER, PARAMS), matrix @ B)
        diagonal = heat.covariance(*pair, X, None, HYPER, PARAMS).diagonal()
        assert_agree(ours.covariance_diagonal(*pair, X, HYPER, PARAMS), diagonal)
        slopes = tuple(np.tensordot(each, A @ B.T) for each in layers)
        assert_agree(ours.covariance_form_gradient(*pair, X, Z, A, B, HYPER, PARAMS), slopes)
    inputs = X, Z, B[:, 0], HYPER, PARAMS
    assert_agree(ours.violation_gradient(*inputs), heat.violation_gradient(*inputs))


@pytest.mark.parametrize("target", ["numba", "numpy"])
def test_no_matrix_is_formed(target):
    ours, X = load(target, pdekern.compile("u_t = D*u_xx"), None), np.random.default_rng(0).random((4000, 2))

    def work(X):
        ours.covariance_product("pde", "pde", X, None, X, HYPER, PARAMS)
        ours.covariance_diagonal("pde", "pde", X, HYPER, PARAMS)
        ours.covariance_form_gradient("u", "u", X, None, X, X, HYPER, PARAMS)
        ours.violation(X, X, X[:, 0], HYPER, PARAMS)

    work(X[:300])
    tracemalloc.start()
    work(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(X) ** 2


@pytest.mark.parametrize("shape", [(9,), (9, 2)])
def test_product_inside_njit(heat, shape):
    X, V = np.random.default_rng(0).random((9, 2)), np.random.default_rng(1).random(shape)
    ours = numba.njit(lambda X, V: heat.covariance_product("pde", "pde", X, None, V, HYPER, PARAMS))(X, V)
    assert_agree(ours, heat.covariance("pde", "pde", X, None, HYPER, PARAMS) @ V)


def test_vector_of_the_wrong_length_is_refused(heat):
    with pytest.raises(ValueError, match="vector needs"):
        heat.covariance_product("u", "u", np.zeros((3, 2)), None, np.zeros(2), HYPER, PARAMS)
