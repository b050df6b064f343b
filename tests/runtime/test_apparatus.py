"""Vessels, impulses, moving jumps and functions of a field, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy import exp, pi, sqrt
from numpy.testing import assert_allclose
from references import drained
from scipy.special import erfc

import pdekern

TIMES = np.linspace(0.2, 6, 30)
SOURCE = "domain x in [0, 1]; u_xx + Q*delta(x - a) = 0; u = 0 at boundary"
DOSED = "input dose(t) pulses; c_t = dose(t - lag)/V - k*c; c = 0 at t = 0"
DOSES = {"dose": pd.DataFrame({"t": [0, 2, 2, 4], "dose": [10, 3, 2, 5]})}
WALL = "domain x in [0, 2]; d(if(x < L, 1, k)*u_x, x) = 0; u = 0 at x = 0; u = 1 at x = 2"
PROBE = """domain t, z in [0, inf); T_t = D*T_zz; T = 0 at t = 0; T = 1 at z = 0
    let a = T at z = 0.1; let b = T at z = depth; let ratio = b/a"""


def tent(x, Q, a):
    return Q * np.minimum(x * (1 - a), a * (1 - x))


def dosed(t, V, k, lag):
    since = t[:, None] - [0, 2, 4] - lag
    return np.where(since > 0, exp(-k * since), 0) @ [10, 5, 5] / V


def wall(x, k, L):
    return np.where(x < L, x, L + (x - L) / k) / (L + (2 - L) / k)


def ratio(t, D, depth):
    return erfc(depth / sqrt(4 * D * t)) / erfc(0.1 / sqrt(4 * D * t))


def window(t, tau, on, off):
    return exp(-(t - off).clip(0) / tau) - exp(-(t - on).clip(0) / tau)


def cycled(t, period, on):
    return sum(window(t, 0.8, k * period, k * period + on) for k in range(9))


# A model, its coordinate with the places read, the column, its closed form, the parameters and any inputs.
MOVED = {
    "source": (SOURCE, "x", np.linspace(0.02, 0.98, 30), "u", tent, {"Q": 2, "a": 0.37}, None),
    "layer": (WALL, "x", np.linspace(0.05, 1.95, 30), "u", wall, {"k": 4, "L": 0.7}, None),
    "sensor": (PROBE, "t", TIMES, "ratio", ratio, {"D": 0.05, "depth": 0.34}, None),
    "switch": ("tau*y_t = if(on < t < off, 1, 0) - y; y = 0 at t = 0", "t", TIMES, "y", window,
               {"tau": 0.8, "on": 1.13, "off": 3.47}, None),
    "period": ("0.8*y_t = if(mod(t, period) < on, 1, 0) - y; y = 0 at t = 0", "t", np.linspace(0.1, 6, 90),
               "y", cycled, {"period": 1.37, "on": 0.52}, None),
    "threshold": ("param H, k > 0; h_t = -if(h > H, k, 0.1)*h; h = 10 at t = 0", "t", TIMES, "h", drained,
                  {"H": 4, "k": 0.4}, None),
    "threshold with a free sign": ("h_t = if(h > H, a, -0.1)*h; h = 10 at t = 0", "t", TIMES, "h",
                                   lambda t, H, a: drained(t, H, -a), {"H": 4, "a": -0.4}, None),
}  # fmt: skip


@pytest.mark.parametrize("kind", MOVED)
def test_a_moved_place_has_the_estimates_and_errors_of_its_closed_form(kind):
    model, along, places, name, formula, truth, inputs = MOVED[kind]
    exact, sd = formula(places, **truth), 0.003
    readings = np.random.default_rng(0).normal(exact, sd)
    fit = pdekern.fit(f"{model}; noise {name} ~ normal({sd})", {along: places, name: readings}, inputs=inputs)

    found = {key: fit.params[key] for key in truth}
    slopes = np.transpose(
        [
            (formula(places, **found | {k: v * (1 + 1e-7)}) - formula(places, **found)) / (1e-7 * v)
            for k, v in found.items()
        ]
    )
    cov = np.linalg.inv(slopes.T @ slopes) * sd**2
    step = cov @ slopes.T @ (readings - formula(places, **found)) / sd**2
    assert np.all(np.abs(step) < 0.2 * sqrt(cov.diagonal()))
    assert_allclose([fit.sd[key] for key in truth], sqrt(cov.diagonal()), rtol=0.15)
    band = sqrt(np.sum(slopes @ cov * slopes, axis=1))
    # The mesh's own error may add to it.
    found_band, slack = fit.predict({along: places}, of=name).sd, 0.05 * band.max()
    assert np.all((0.8 * band - slack < found_band) & (found_band < 2.2 * band + slack))


def test_a_moved_mesh_is_saved_whole(tmp_path):
    x = np.linspace(0.05, 1.95, 30)
    fit = pdekern.fit(WALL, {"x": x, "u": np.random.default_rng(0).normal(wall(x, 4, 0.7), 0.003)})
    fit.save(tmp_path / "wall.fit")
    before, after = (one.predict({"x": x}) for one in (fit, pdekern.load(tmp_path / "wall.fit")))
    assert_allclose([after.mean, after.sd], [before.mean, before.sd], rtol=1e-10)


@pytest.mark.parametrize("lag", [0, 0.33])
def test_doses_add_up_and_act_after_their_time(lag):
    t, params = np.arange(0, 6, 0.5), {"V": 2, "k": 0.4, "lag": lag}
    assert_allclose(pdekern.simulate(DOSED, params, {"t": t}, DOSES).c, dosed(t, **params), atol=1e-5)


def test_a_release_and_a_pulse_at_an_inlet():
    x = np.linspace(-1, 2, 13)
    model = "domain t, x in (-inf, inf); u_t = D*u_xx; u = 3*delta(x - 0.5) at t = 0"
    spread = pdekern.simulate(model, {"D": 0.3}, {"t": 0.5, "x": x}).u
    assert_allclose(spread, 3 * exp(-((x - 0.5) ** 2) / 0.6) / sqrt(0.6 * pi), atol=1e-4)
    model = "domain t, x in [0, inf); c_t + c_x/2 = D*c_xx; c = 0 at t = 0; c = delta(t) at x = 0"
    passing = pdekern.simulate(model, {"D": 0.03}, {"t": TIMES, "x": 1}).c
    assert_allclose(
        passing, exp(-((1 - TIMES / 2) ** 2) / (0.12 * TIMES)) / sqrt(0.12 * pi * TIMES**3), atol=1e-4
    )


def test_mod_and_floor_break_the_steps():
    model = "a_t = if(mod(t, 2) < 0.25, 4, 0); b_t = floor(t); a = 0 at t = 0; b = 0 at t = 0"
    found = pdekern.simulate(model, {}, {"t": [1.0, 2.125, 7.5]})
    assert_allclose([found.a, found.b], [[1, 1.5, 4], [0, 1.25, 24.5]], atol=1e-9)


def test_a_bath_and_the_same_by_a_mass_balance():
    slab = "domain t, x in [0, 1]; c_t = D*c_xx; c = bath at x = 0; c_x = 0 at x = 1; c = 0 at t = 0; "
    vessel = "field c, bath(t); bath_t = D*c_x at x = 0; bath = 1 at t = 0"
    early, late = np.array([0.01, 0.05]), [100.0]  # the far wall is not yet felt, and then all is level
    for text in (vessel, "let bath = 1 - integral(c, x, 0, 1)"):
        found = pdekern.simulate(slab + text, {"D": 1}, {"t": [*early, *late], "x": 0.5})
        assert list(found) == ["t", "x", "c", "bath"]
        assert_allclose(found.bath, [*exp(early) * erfc(sqrt(early)), 0.5], atol=1e-5)


def test_a_running_total_whose_start_is_unknown():
    n, t = np.arange(1, 200)[:, None], np.linspace(0.05, 2, 40)
    total = (
        0.3 + 0.2 * t - 1 / 6 - 2 / pi**2 * np.sum((-1.0) ** n / n**2 * exp(-0.2 * (n * pi) ** 2 * t), axis=0)
    )
    model = """domain t, x in [0, 1]; field c, M(t); c_t = D*c_xx; M_t = -D*c_x at x = 1
        c = 1 at x = 0; c = 0 at x = 1; c = 0 at t = 0"""
    fit = pdekern.fit(model, {"t": t, "M": np.random.default_rng(0).normal(total, 0.002)})
    guess = fit.predict({"t": t}, of="M")
    assert abs(fit.params["D"] - 0.2) < 4 * fit.sd["D"] < 0.005
    assert np.all(np.abs(guess.mean - total) < 4 * guess.sd)


def test_an_outlet_that_feeds_the_inlet():
    model = """domain t, x in [0, 1]; c_t + c_x = 0; c = sin(2*pi*x) at t = 0
        let out = c at x = 1; c = out at x = 0"""
    t = TIMES[:10]
    assert_allclose(pdekern.simulate(model, {}, {"t": t, "x": 0.4}).c, np.sin(2 * pi * (0.4 - t)), atol=1e-4)


def test_integrals_nest_and_are_differentiated():
    model = """domain t, x in [-8, 12]; u_t + v*u_x = D*u_xx; u = exp(-x^2) at t = 0; u = 0 at boundary
        let mass = integral(u, x, -8, 12); let centre = integral(x*u, x, -8, 12)/mass
        let spread = integral((x - centre)^2*u, x, -8, 12)/mass; let speed = centre_t"""
    found = pdekern.simulate(model, {"v": 1.5, "D": 0.2}, {"t": [0.5, 2], "x": 0})
    assert_allclose([found.centre, found.spread, found.speed], [[0.75, 3], [0.7, 1.3], [1.5, 1.5]], rtol=1e-5)


@pytest.mark.parametrize("shape", ["", "where x^2 + y^2 <= 1.5"])
def test_a_tabulated_conductivity_on_splines_and_elements(shape):
    # Kirchhoff's transform of u, which is u + u^2/2, is harmonic.
    exact = "sqrt(1 + 2*(x^2 - y^2 + x + 1.2)) - 1"
    model = f"""domain x in [0, 1], y in [0, 1]; {shape}; input k(u)
        div(k(u)*grad(u)) = 0; u = {exact} at boundary"""
    (x, y), levels = 0.8 * np.random.default_rng(0).random((2, 10)), np.linspace(0, 2, 9)
    found = pdekern.simulate(model, {}, {"x": x, "y": y}, {"k": {"u": levels, "k": 1 + levels}})
    assert_allclose(found.u, sqrt(1 + 2 * (x**2 - y**2 + x + 1.2)) - 1, atol=1e-4)


def test_a_field_that_leaves_its_table_is_refused():
    table = {"c": [0.5, 0.75, 1], "U": [0.5, 0.75, 1]}
    with pytest.raises(pdekern.DataError, match=r"known for c from 0\.5 to 1"):
        pdekern.simulate("input U(c); c_t = -U(c); c = 1 at t = 0", {}, {"t": TIMES}, {"U": table})
    with pytest.raises(pdekern.DataError, match="known for its argument from 0 to 2"):
        pdekern.simulate(
            "input f(t); c_t = f(t - 1); c = 0 at t = 0", {}, {"t": TIMES}, {"f": {"t": [0, 2], "f": [0, 1]}}
        )


def test_an_unknown_rate_law_is_found_saved_and_drawn(tmp_path):
    c, levels = 1 / (1 + TIMES), np.linspace(0.25, 0.75, 6)
    readings = {"t": TIMES, "c": np.random.default_rng(0).normal(c, 0.001)}
    fit = pdekern.fit("param r(c) > 0; c_t = -r(c); c = 1 at t = 0", readings)
    fit.save(tmp_path / "law.fit")
    law = pdekern.load(tmp_path / "law.fit").predict({"c": levels}, of="r")
    assert np.all(np.abs(law.mean - levels**2) < 4 * law.sd) and np.all(law.sd < 0.1 * levels**2)
    draws = fit.sample(200, 2, points={"c": levels}, jobs=1)
    assert_allclose(draws.points["c"], levels)
    assert np.all(np.abs(draws.draws["r"].mean(axis=(0, 1)) - law.mean) < law.sd)
    assert list(fit.predict_table({"c": levels}, of="r")) == ["c", "r", "r.sd"]
    assert fit.plot(of="r").axes[0].get_xlabel() == "c"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("u_t = -u(t - tau)", "earlier time"),
        ("u_t = ceil(t/12) - u", "-floor"),
        ("u_t = -h*u*delta(t - 1)", "jumps at the impulse"),
        ("u_t = delta(t - 1)^2", "not linear"),
        ("u_t = delta(mod(t, 12))", "pulses"),
        ("u_t = -u; u = delta(t) at t = 0", "one value of t"),
        ("u_t = d(delta(t - 1), t)", "cannot be differentiated"),
        ("domain t, x; field u, H(t); u_t = u_xx; H_t = -u", "Say where it holds"),
        ("domain t, x; field u, H(t); u_t = u_xx + H; H_t = x", "Say where it holds"),
        ("domain t, x; field u, H(t); u_t = u_xx + H_x; H_t = -H", "does not depend on x"),
        ("domain t, x; u_t = u_xx + integral(u, t, 0, 1)", "running total"),
        ("domain t, x in [0, 1]; let b = u at x = L; u_t = u_xx + b", "to a number"),
        ("domain t, x; u_t = u_xx; let b = u at x = L", "declared range"),
        ("domain t, x; u_t = u_xx + if(x < v*t, 1, 0)", "just one coordinate"),
        ("domain t, x; param k(u, x); u_t = k*u_xx", "no other argument"),
        ("domain t, x; param k(u); u_t = d(k(u), x, 2)", "twice"),
        ("input k(u) steps; u_t = k", "leave 'steps' out"),
    ],
)
def test_refusals_name_the_cause_or_the_rewrite(text, words):
    with pytest.raises(pdekern.ModelError) as caught:
        pdekern.compile(text)
    assert words in str(caught.value) and "*(t" not in caught.value.fix
