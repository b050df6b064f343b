"""Unknown functions of several coordinates, against manufactured solutions."""

import numpy as np
import pytest
from numpy import cos, exp, pi, sin

import pdekern

SQUARE = "domain x in [0, 1], y in [0, 1]; field u; let u0 = sin(pi*x)*sin(pi*y); u = 0 at boundary\n"
CONDUCTION = SQUARE + "let a0 = exp(x*y + sin(pi*x)*sin(pi*y)/2); div(a*grad(u)) = div(a0*grad(u0))\n"
X, Y = np.random.default_rng(0).random((2, 300))
POINTS = {"x": X, "y": Y}
TABLE = POINTS | {"u": np.random.default_rng(1).normal(sin(pi * X) * sin(pi * Y), 0.005)}


def conductivity(x, y):
    return exp(x * y + sin(pi * x) * sin(pi * y) / 2)


def cover(guess, truth):
    """A band's errors move together, so 300 points count as a dozen or two."""
    return np.mean(np.abs(guess.mean - truth) < 1.96 * guess.sd)


@pytest.fixture(scope="module")
def plain():
    return pdekern.fit(CONDUCTION + "param a(x, y) > 0", TABLE)


def test_a_coefficient_is_mapped_within_its_band(plain, tmp_path):
    guess, truth = plain.predict(POINTS, of="a"), conductivity(X, Y)
    assert plain.solver == "elements" and not plain.warnings
    assert cover(guess, truth) > 0.8 and np.mean(guess.sd / truth) < 0.05
    plain.save(tmp_path / "map.fit")
    loaded = pdekern.load(tmp_path / "map.fit")
    for name in "au":
        before, after = plain.predict(POINTS, of=name), loaded.predict(POINTS, of=name)
        assert np.allclose([before.mean, before.sd], [after.mean, after.sd], 1e-8, 0)


def test_a_known_rim_is_kept_and_narrows_the_band(plain):
    found = pdekern.fit(CONDUCTION + "param a(x, y) > 0; a = exp(x*y) at boundary", TABLE)
    rim, guess = found.predict({"x": 1.0, "y": Y}, of="a"), found.predict(POINTS, of="a")
    assert np.abs(rim.mean / exp(Y) - 1).max() < 1e-3 and np.all(rim.sd < 2e-3 * rim.mean)
    assert cover(guess, conductivity(X, Y)) > 0.8
    assert guess.sd.mean() < plain.predict(POINTS, of="a").sd.mean()


def test_stated_scales_are_the_prior_where_the_readings_say_nothing():
    """Far from the readings the variance of a difference is twice the prior's, whatever the level."""
    model = "domain x in [0, 1], y in [0, 1]; param f(x, y) ~ gp(sd=0.7, length=0.1); -1e-6*lap(u) + u = f"
    x, y = 0.42 * X[:80], Y[:80]
    table = {"x": x, "y": y, "u": np.random.default_rng(2).normal(sin(9 * x) * cos(8 * y), 0.1)}
    found = pdekern.fit(model + "; dn(u) = 0 at boundary", table)
    draws = found.sample(500, points={"x": [0.9, 0.9], "y": [0.1, 0.9]}).draws["f"].reshape(-1, 2)
    assert np.std(draws[:, 0] - draws[:, 1]) / 2**0.5 == pytest.approx(0.7, rel=0.15)


def test_a_source_of_time_and_place_on_a_rod():
    model = "domain t in [0, 1], x in [0, 1]; param q(t, x); u_t = 0.1*u_xx + q"
    model += "; u = 0 at t = 0; u = 0 at boundary"
    u, q = sin(3 * X) * sin(pi * Y), (3 * cos(3 * X) + 0.1 * pi**2 * sin(3 * X)) * sin(pi * Y)
    found = pdekern.fit(model, {"t": X, "x": Y, "u": np.random.default_rng(3).normal(u, 0.005)})
    guess = found.predict({"t": X, "x": Y}, of="q")
    assert found.solver == "spline" and cover(guess, q) > 0.8 and guess.sd.mean() < 0.05 * q.std()


def test_a_known_value_fixes_what_the_readings_cannot():
    """Without it, any multiple of k would serve."""
    x = np.linspace(0, 1, 60)
    model = (
        "domain x in [0, 1]; param k(x) > 0; d(k*u_x, x) = 0; u = 0 at x = 0; u = 1 at x = 1; k = 2 at x = 0"
    )
    found = pdekern.fit(model, {"x": x, "u": np.random.default_rng(4).normal(np.log2(1 + x), 0.001)})
    guess = found.predict({"x": x}, of="k")
    assert np.all(np.abs(guess.mean - 2 * (1 + x)) < 4 * guess.sd) and guess.sd.max() < 0.4
