"""The compiled and hand-written pieces, against SciPy's."""

import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.optimize import lsq_linear

import pdekern
from pdekern.runtime.numerics.points import piece_of
from pdekern.runtime.numerics.splines import Splines
from pdekern.runtime.numerics.steps import bounded_step
from pdekern.runtime.solvers.spline import bands, rows


@pytest.mark.parametrize("order", range(5))
def test_splines_and_their_derivatives(order):
    rng = np.random.default_rng(order)
    breaks = np.sort(rng.random(7))
    splines, x = Splines(breaks, order, 4, False, []), np.r_[breaks, rng.uniform(breaks[0], breaks[-1], 200)]
    coefficients = rng.normal(size=splines.size)
    for derivative in range(order + 5):
        indices, values = splines.at(x, derivative)
        expected = BSpline(splines.knots, coefficients, splines.degree)(x, derivative)
        atol = 1e-12 * np.abs(values).max()
        np.testing.assert_allclose((coefficients[indices] * values).sum(axis=1), expected, atol=atol)


@pytest.mark.parametrize("count", [0, 1, 2, 7, 64])
def test_bisection(count):
    rng = np.random.default_rng(count)
    cuts, values = np.sort(rng.integers(20, size=count)).astype(float), rng.integers(-1, 21, 3000)
    for closed, side in ((True, "right"), (False, "left")):
        np.testing.assert_array_equal(piece_of(cuts, values, closed), np.searchsorted(cuts, values, side))


def test_bounded_steps_reach_the_least_cost():
    rng = np.random.default_rng(0)
    for _ in range(300):
        count = rng.integers(1, 12)
        slopes, residual = rng.normal(size=(15, count)) @ rng.normal(size=(count, count)), rng.normal(size=15)
        lower, upper = -rng.choice([0, 0.05, 1, np.inf], count), rng.choice([0.05, 1, np.inf], count)
        step = bounded_step(slopes, residual, lower, upper, damping=0)
        best = lsq_linear(slopes, -residual, (lower, upper), "bvls", tol=1e-14)
        assert np.all((lower <= step) & (step <= upper))
        assert np.sum((residual + slopes @ step) ** 2) / 2 <= best.cost * (1 + 1e-9)


@pytest.mark.parametrize(
    ("module", "name", "value"), [(bands, "_BLOCKED", 0), (rows, "KEPT_FACTORS", 40_000)]
)
def test_wide_bands_and_large_meshes_take_other_paths_to_the_same_field(monkeypatch, module, name, value):
    text = "domain t in [0, 1], x in [0, 1]; u_t + u*u_x = 0.2*u_xx\n"
    text += "u = sin(pi*x) at t = 0; u = 0 at x = 0; u = 0 at x = 1"
    points = {"t": 0.7, "x": np.linspace(0, 1, 9)}
    usual = pdekern.simulate(text, {}, points)["u"]
    monkeypatch.setattr(module, name, value)
    np.testing.assert_allclose(pdekern.simulate(text, {}, points)["u"], usual, atol=1e-11)
