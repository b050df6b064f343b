"""What only the array target has: tracing and automatic differentiation."""

import numpy as np
import pytest
from targets import assert_agree, jax_in_doubles, python_module

import pdekern

HYPER, PARAMS = np.array([1.3, 0.4, 0.25]), np.array([0.5])
X = np.array([[0.1, 0.2], [0.1, 0.7], [0.6, 0.4]])
WEIGHTS = np.random.default_rng(0).normal(size=(3, 3))


@pytest.fixture(scope="module", params=["se", "matern52"])
def module(request):
    return python_module(pdekern.compile("u_t = D*(1 + erf(x))*u_xx", request.param), "array")


def gradient_in(library, function, *arguments):
    if library == "jax":
        jax = jax_in_doubles()
        return jax.jit(jax.grad(lambda *a: function(jax.numpy, *a), range(len(arguments))))(*arguments)
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(argument, requires_grad=True) for argument in arguments]
    return [part.numpy() for part in torch.autograd.grad(function(torch, *tensors), tensors)]


@pytest.mark.parametrize("library", ["jax", "torch"])
@pytest.mark.parametrize("pair", [("pde", "pde"), ("pde", "u_t")])
def test_gradients_at_zero_distance_are_the_derived_ones(module, library, pair):
    def total(xp, X, hyper, params):
        return (module.covariance(*pair, X, None, list(hyper), params) * xp.asarray(WEIGHTS)).sum()

    by_points, *ours = gradient_in(library, total, X, HYPER, PARAMS)
    assert np.isfinite(by_points).all()
    derived = module.covariance_gradient(*pair, X, None, HYPER, PARAMS)
    assert_agree(ours, tuple((layers * WEIGHTS).sum(axis=(1, 2)) for layers in derived))


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_gradient_by_a_point_is_the_next_derivative(module, library):
    (ours,) = gradient_in(library, lambda _, Y: module.covariance("u_x", "u", Y, X, HYPER, PARAMS).sum(), X)
    derived = [module.covariance(name, "u", X, X, HYPER, PARAMS).sum(axis=1) for name in ("u_tx", "u_xx")]
    assert_agree(ours, np.transpose(derived))


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_gradient_of_the_violation(module, library):
    ours = gradient_in(library, lambda _, h, p, a: module.violation(X, X, a, h, p), HYPER, PARAMS, WEIGHTS[0])
    assert_agree(ours, module.violation_gradient(X, X, WEIGHTS[0], HYPER, PARAMS)[1:])


def test_second_derivative_at_zero_distance(module):
    torch = pytest.importorskip("torch")
    point = torch.tensor(X[:1])
    hessian = torch.autograd.functional.hessian(
        lambda moved: module.covariance("u", "u", moved, point, HYPER, PARAMS).sum(), point.clone()
    )
    assert_agree(hessian[0, 1, 0, 1].numpy(), module.covariance("u_xx", "u", X, X, HYPER, PARAMS)[0, 0])


def test_exponential_in_jax_over_its_whole_range():
    module, jax = python_module(pdekern.compile("u_t = D*u_xx"), "array"), jax_in_doubles()
    Z = np.column_stack([np.r_[np.linspace(0, 37, 5000), 39, 1e3, 1e100], np.zeros(5003)])
    ours = np.asarray(jax.jit(lambda Z: module.covariance("u", "u", Z[:1], Z, [1, 1, 1], PARAMS)[0])(Z))
    exponent = Z[:5000, 0] ** 2 / 2
    assert np.all(np.abs(ours[:5000] / np.exp(-exponent) - 1) < 4e-16 * (3 + exponent))
    assert not ours[5000:].any()


def test_single_precision_is_kept(module):
    torch = pytest.importorskip("torch")
    assert module.covariance("pde", "u_x", torch.tensor(X).float(), None, HYPER, [1]).dtype == torch.float32
