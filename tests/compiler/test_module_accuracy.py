"""Generated blocks, PV and gradients against high-precision differentiation."""

import exact
import numpy as np
import pytest

import pdekern

MODELS = [(0, 1, "se", 4), (1, 2, "matern52", 2), (2, 3, "se", 2), (3, 4, "matern92", 3)]


@pytest.fixture(scope="module", params=MODELS, ids=str)
def case(request):
    model = exact.random_model(*request.param)
    return model, pdekern.compile(model.text, model.kernel).module


def assert_close(ours, reference):
    assert np.abs(ours - reference).max() <= 1e-11 * np.abs(reference).max()


def test_blocks_and_gradients(case):
    model, module = case
    derivatives = list(model.operators)[-2:]
    pairs = [("pde", "pde"), ("pde", "u"), ("u", "pde"), ("pde", "q"), (derivatives[0], "pde"), derivatives]
    for left, right in pairs:
        inputs = left, right, model.X, model.Z, model.hyper, model.params
        value, gradient = exact.block(model, left, right, model.X, model.Z)
        assert_close(module.covariance(*inputs), value)
        for ours, reference in zip(
            np.concatenate(module.covariance_gradient(*inputs)), gradient, strict=True
        ):
            assert np.abs(ours - reference).max() <= 1e-11 * max(
                np.abs(reference).max(), 1e-9 * np.abs(value).max()
            )


def test_symmetric_block(case):
    model, module = case
    ours = module.covariance("pde", "pde", model.X, None, model.hyper, model.params)
    assert_close(ours, exact.block(model, "pde", "pde", model.X, model.X)[0])


def test_violation_and_gradient(case):
    model, module = case
    alpha = np.array([0.3, -1.1, 0.7])
    inputs = model.X, model.Z, alpha, model.hyper, model.params
    value, gradient = exact.violation(model, model.X, model.Z, alpha)
    total, by_hyper, by_params, by_alpha = module.violation_gradient(*inputs)
    assert_close(np.array([module.violation(*inputs), total]), value)
    assert_close(np.r_[by_hyper, by_params], gradient)
    matrix = exact.block(model, "pde", "u", model.X, model.Z)[0]
    assert_close(by_alpha, 2 * matrix.T @ (matrix @ alpha - model.params.prod() * model.X[:, 0]))


@pytest.mark.parametrize("span", [1, 100, 3000])
def test_matern_blocks_of_points_many_lengths_apart(span):
    """Exponentials are taken once for each point while they stay in range, and for each entry beyond that."""
    module, rng = pdekern.compile("u_t = u_xx", "matern52").module, np.random.default_rng(0)
    Z = span * rng.random((40, 2))
    X = Z + rng.normal(size=Z.shape)
    r = np.sqrt(5) * np.abs(X[:, None] - Z)
    expected = np.prod((1 + r + r**2 / 3) * np.exp(-r), axis=2)
    assert_close(module.covariance("u", "u", X, Z, [1, 1, 1], []), expected)
