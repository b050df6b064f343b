"""Long tables are pooled into cells, and must give what least squares on every row does."""

import numpy as np
import pytest
from references import assert_covers
from scipy.optimize import least_squares
from scipy.special import j0

import pdekern
from pdekern.runtime.inference.cells import Cells
from pdekern.runtime.problem.data import Series
from pdekern.runtime.problem.observed import pooled

ROD = "domain t in [0, 1], x in [0, 1]; u_t = D*u_xx\n"
ROD += "u = 2 + sin(3*pi*x) at t = 0; u = 2 at x = 0; u = 2 at x = 1"
DISC = "domain x in [-1, 1], y in [-1, 1]; where x^2 + y^2 <= 1"


def rod(t, x, D=0.01):
    return 2 + np.exp(-D * 9 * np.pi**2 * t) * np.sin(3 * np.pi * x)


def disc(rng, rows):
    r, angle = np.sqrt(rng.random(rows)), rng.uniform(0, 2 * np.pi, rows)
    return r * np.cos(angle), r * np.sin(angle)


def assert_is_least_squares(fit, name, misfit):
    """The mesh may move an estimate by 0.15 sd. A sd from 800 cells or more is good to 2.5%, times four."""
    best = least_squares(misfit, [fit.params[name]], x_scale=fit.sd[name], xtol=1e-14, ftol=1e-14)
    sd = np.sqrt(np.mean(best.fun**2)) / np.linalg.norm(best.jac)
    assert fit.params[name] == pytest.approx(best.x[0], abs=0.4 * sd)
    assert fit.sd[name] == pytest.approx(sd, rel=0.12)
    assert not fit.warnings


@pytest.mark.parametrize("noise", [0.02, 1e-3])
def test_pooling_leaves_no_bias(noise):
    """A cell's mean is 1e-3 from the value at its centre, far beyond the uncertainty of the field."""
    rng, stages = np.random.default_rng(0), []
    t, x = rng.random((2, 250_000))
    u = rng.normal(rod(t, x), noise)
    fit = pdekern.fit(ROD, {"t": t, "x": x, "u": u}, progress=stages.append)
    assert any("every row" in stage for stage in stages)
    assert_is_least_squares(fit, "D", lambda D: rod(t, x, D) - u)
    assert fit.noise["u"] == pytest.approx(noise, rel=4 / np.sqrt(2 * len(t)))
    guess = fit.predict({"t": t[:200], "x": x[:200]})
    assert np.all(np.abs(guess.mean - rod(t[:200], x[:200])) < 5 * guess.sd)


def test_weights_and_logarithms_are_kept():
    rng = np.random.default_rng(1)
    t, x = rng.random((2, 40_000))
    s = rng.choice([0.01, 0.1], len(t))
    u = rod(t, x) * np.exp(rng.normal(0, s))
    fit = pdekern.fit(f"{ROD}; noise u ~ lognormal(s)", {"t": t, "x": x, "u": u, "s": s})
    assert_is_least_squares(fit, "D", lambda D: np.log(rod(t, x, D) / u) / s)


def test_runs_with_wild_readings():
    rng = np.random.default_rng(2)
    t, x = rng.random((2, 50_000))
    table = {"t": t, "x": x, "u": rod(t, x) + 0.02 * rng.standard_t(3, len(t)), "run": np.arange(len(t)) % 2}
    fit = pdekern.fit(f"{ROD}; noise u ~ student(s, df=3); param D, s; runs by run", table)
    assert_covers(fit, D=0.01, s=0.02)


def test_a_front_thinner_than_a_cell_is_resolved():
    def front(t, x, nu):
        return 0.5 - 0.5 * np.tanh((x - 0.3 - t / 2) / (4 * nu))

    rng = np.random.default_rng(3)
    t, x = rng.random((2, 60_000)) * [[0.1], [1]]
    u = rng.normal(front(t, x, 0.002), 0.02)
    text = (
        "domain t in [0, 0.1], x in [0, 1]; u_t + u*u_x = nu*u_xx; u = 1 at x = 0; u = 0 at x = 1\n"
        "u = 0.5 - 0.5*tanh((x - 0.3)/(4*nu)) at t = 0; param nu > 0 = 0.004"
    )
    assert_is_least_squares(pdekern.fit(text, {"t": t, "x": x, "u": u}), "nu", lambda nu: front(t, x, nu) - u)


@pytest.mark.parametrize("noise", [0.02, 5e-4])
def test_a_wrong_model_is_still_seen(noise):
    rng = np.random.default_rng(4)
    t, x = rng.random((2, 100_000))
    fit = pdekern.fit(ROD, {"t": t, "x": x, "u": rng.normal(rod(t, x) + noise * t * x * (1 - x), noise)})
    assert [warning.code for warning in fit.warnings] == ["misfit"]


def test_the_last_rows_of_an_open_range_are_served():
    rng = np.random.default_rng(9)
    t, x = rng.lognormal(0, 1, 40_000), rng.random(40_000)
    u = rng.normal(rod(t, x), 0.02)
    fit = pdekern.fit(ROD.replace("t in [0, 1]", "t in [0, inf)"), {"t": t, "x": x, "u": u})
    assert_is_least_squares(fit, "D", lambda D: rod(t, x, D) - u)


def test_a_period_as_short_as_a_cell_is_not_averaged_away():
    def wave(t, x, D=0.05):
        depth = x * np.sqrt(1 / (2 * D))
        return np.exp(-depth) * np.sin(t - depth)

    rng = np.random.default_rng(10)
    t, x = rng.random((2, 80_000)) * [[400], [0.3]]
    u = rng.normal(wave(t, x), 0.05)
    text = (
        "domain t in [0, 400], x in [0, inf); u_t = D*u_xx; u = sin(t) at x = 0; u = 0 at x = inf\n"
        "u = -exp(-x/sqrt(2*D))*sin(x/sqrt(2*D)) at t = 0"
    )
    fit = pdekern.fit(text, {"t": t, "x": x, "u": u})
    assert_covers(fit, D=0.05)
    assert fit.sd["D"] == pytest.approx(
        0.05e-7 / np.linalg.norm(wave(t, x, 0.05 + 1e-7) - wave(t, x)), rel=0.1
    )


@pytest.mark.parametrize("solver", ["elements", "kernel"])
def test_a_curved_domain_with_its_wall(solver):
    rng = np.random.default_rng(5)
    x, y = disc(rng, 30_000)
    shape = (1 - x**2 - y**2) * (2 + x) / 8
    u = rng.normal(shape / 0.5, 0.01)
    fit = pdekern.fit(
        f"{DISC}; -k*lap(u) = 1 + x; u = 0 at x^2 + y^2 = 1", {"x": x, "y": y, "u": u}, solver=solver
    )
    assert fit.solver == solver
    assert_is_least_squares(fit, "k", lambda k: shape / k - u)


@pytest.mark.parametrize("solver", ["spline", "kernel"])
def test_a_pooled_fit_is_saved_and_sampled(solver, tmp_path):
    rng = np.random.default_rng(6)
    x, y = disc(rng, 25_000)
    if solver == "kernel":
        text, table = f"{DISC}; lap(u) + k*u = 0", {"x": x, "y": y, "u": j0(3 * np.hypot(x, y))}
    else:
        text, table = ROD, {"t": np.abs(x), "x": np.abs(y), "u": rod(np.abs(x), np.abs(y))}
    fit = pdekern.fit(text, table | {"u": rng.normal(table["u"], 0.02)})
    fit.save(tmp_path / "long.fit")
    points = {name: table[name][:20] for name in list(table)[:2]}
    np.testing.assert_allclose(pdekern.load(tmp_path / "long.fit").predict(points).sd, fit.predict(points).sd)
    (name,), draws = fit.params, fit.sample(500, 2, jobs=1).draws
    assert draws[name].mean() == pytest.approx(fit.params[name], abs=0.3 * fit.sd[name])
    assert draws[name].std() == pytest.approx(fit.sd[name], rel=0.2)
    assert draws["u.noise"].std() == pytest.approx(0.02 / np.sqrt(2 * len(x)), rel=0.2)


def test_cells_keep_sensors_apart_and_fill_a_track():
    rng = np.random.default_rng(7)
    t = rng.random(50_000)
    sensors = np.column_stack([t, rng.choice([0.1, 0.3, 0.7], len(t), p=[0.999, 0.0005, 0.0005])])
    for points in (sensors, np.column_stack([t, t**2])):
        cells = Cells.grid(pooled(Series("u", points, t)), 1000)
        assert 300 < len(cells) <= 1100
        assert cells.counts.sum() == len(t)
    assert set(Cells.grid(pooled(Series("u", sensors, t)), 1000).centres[:, 1]) == {0.1, 0.3, 0.7}


def test_repeats_in_a_long_table_are_found():
    points = np.random.default_rng(8).random((120_000, 2))
    observed = pooled(Series("u", np.vstack([points, points]), np.repeat([0.0, 2.0], len(points))))
    assert len(observed.points) == len(points)
    assert np.all(observed.values == 1) and observed.scatter == 2 * len(points)
