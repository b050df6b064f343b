"""The Numba module's product of a covariance matrix and a vector."""

import tracemalloc

import numba
import numpy as np
import pytest
from targets import assert_agree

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


def test_product_forms_no_matrix(heat):
    X = np.random.default_rng(0).random((4000, 2))
    heat.covariance_product("pde", "pde", X, None, X[:, 0], HYPER, PARAMS)
    tracemalloc.start()
    heat.covariance_product("pde", "pde", X, None, X[:, 0], HYPER, PARAMS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * len(X) ** 2


def test_product_inside_njit(heat):
    X = np.random.default_rng(0).random((9, 2))
    ours = numba.njit(lambda X: heat.covariance_product("pde", "pde", X, None, X[:, 0], HYPER, PARAMS))(X)
    assert_agree(ours, heat.covariance("pde", "pde", X, None, HYPER, PARAMS) @ X[:, 0])


def test_vector_of_the_wrong_length_is_refused(heat):
    with pytest.raises(ValueError, match="vector needs"):
        heat.covariance_product("u", "u", np.zeros((3, 2)), None, np.zeros(2), HYPER, PARAMS)
