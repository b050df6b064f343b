import numpy as np
import pytest
from scipy.optimize import lsq_linear, minimize, rosen, rosen_der

from pdekern.runtime.numerics.lbfgsb import minimise


@pytest.mark.parametrize("seed", range(10))
def test_bounded_least_squares_agrees_with_an_active_set_method(seed):
    rng = np.random.default_rng(seed)
    matrix, target = rng.normal(size=(12, 6)), rng.normal(size=12)
    bounds = np.array([[-0.1, -0.1, 0.0, -np.inf, -1, -0.3], [0.1, 0.1, np.inf, np.inf, 0, 0.05]])

    def objective(x):
        assert np.all((bounds[0] <= x) & (x <= bounds[1]))
        return 0.5 * np.sum((matrix @ x - target) ** 2), matrix.T @ (matrix @ x - target)

    found = minimise(objective, rng.normal(size=6), bounds)
    assert found.point == pytest.approx(lsq_linear(matrix, target, bounds, "bvls").x, abs=1e-3)


@pytest.mark.parametrize("upper", [5.0, 0.8])
def test_it_needs_about_as_many_evaluations_as_scipy(upper):
    bounds, ours, theirs = np.array([[-5.0] * 3, [upper] * 3]), 0, 0
    for start in np.random.default_rng(0).normal(size=(20, 3)):
        found = minimise(lambda x: (rosen(x), rosen_der(x)), start, bounds)
        reference = minimize(rosen, start, jac=rosen_der, bounds=bounds.T, method="L-BFGS-B")
        assert found.value <= reference.fun + 1e-6
        ours, theirs = ours + found.evaluations, theirs + reference.nfev
    assert ours < 1.25 * theirs


def test_it_steps_back_from_what_is_not_finite_and_holds_a_fixed_unknown():
    def objective(x):
        return (np.nan, x * np.nan) if x[0] <= 0 else (x @ x - np.log(x[0]) / 50, 2 * x - [0.02 / x[0], 0])

    bounds = np.array([[-9.0, 2.0], [9.0, 2.0]])
    assert minimise(objective, np.array([0.5, 0.0]), bounds).point == pytest.approx([0.1, 2], abs=1e-4)
    assert minimise(objective, np.array([-1.0, 0.0]), bounds).value == np.inf
