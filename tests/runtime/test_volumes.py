"""Steep laws, against closed forms and solvers that share nothing with the product."""

import numpy as np
import pytest
from references import assert_covers, grid, noisy
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import erf, erfc, erfcx
from soils import CLAY, LOAM, RICHARDS, SAND, Soil, by_lsoda, ponded, richards

import pdekern

DEPTHS = [10.0, 20.0, 30.0]
EVEN, GRADED = np.linspace(0, 100, 2001), 100 * np.linspace(0, 1, 801) ** 3


def points_of(times, places, along="z"):
    return dict(zip(("t", along), grid(times, places), strict=True))


def assert_near(found, exact, share=0.01):
    assert np.abs(np.ravel(found) - np.ravel(exact)).max() <= share * np.ptp(exact)


@pytest.mark.parametrize(
    ("soil", "days", "start", "top", "nodes"),
    [
        (LOAM, 0.5, -100, "h = -1", EVEN),
        (SAND, 0.1, -20, "q = 100", EVEN),
        (SAND, 1, -10, "h = -10000", GRADED),
        (CLAY, 30, -20, "h = -15000", GRADED),
        (LOAM, 5, 0, "q = 0", EVEN[::10]),
    ],
)
def test_infiltration_evaporation_and_drainage(soil, days, start, top, nodes):
    t = np.linspace(0.05, 1, 20) * days
    found = pdekern.simulate(richards(soil, days, start, top), {}, points_of(t, DEPTHS))
    assert_near(found["theta"], by_lsoda(soil, start - 1e-3, top, t, DEPTHS, nodes))


def test_a_pond_on_clay():
    t = np.linspace(0.05, 0.25, 5)
    text = richards(CLAY, 0.25, -1000, "h = 2") + "; let held = integral(theta, z, 0, 100)"
    held = pdekern.simulate(text, {}, {"t": np.r_[0, t], "z": 5.0})["held"].to_numpy()
    rough, fine = (
        ponded(CLAY, -1000, 2, t, 40 * np.linspace(0, 1, n + 1) ** 1.5, n // 10) for n in (200, 400)
    )
    assert held[1:] - held[0] == pytest.approx(2 * fine - rough, rel=0.005)


def test_a_loam_is_fitted_from_starts_three_times_off_and_saved(tmp_path):
    t = np.linspace(0.01, 0.5, 50)
    table = points_of(t, DEPTHS) | {"theta": by_lsoda(LOAM, -100, "h = -1", t, DEPTHS, EVEN).ravel()}
    text = richards(LOAM, 0.5, -100, "h = -1", alpha=0.012, Ks=75, n=2.5)
    fit = pdekern.fit(text, noisy(table, 0.003, 0, "theta"))
    assert_covers(fit, alpha=LOAM.alpha, Ks=LOAM.Ks, n=LOAM.n)
    assert not fit.warnings
    between = fit.predict(points_of(t, [15.0]), of="theta")
    assert_near(between.mean, by_lsoda(LOAM, -100, "h = -1", t, [15.0], EVEN), 0.05)
    fit.save(tmp_path / "loam.fit")
    again = pdekern.load(tmp_path / "loam.fit").predict(points_of(t, [15.0]), of="theta")
    np.testing.assert_allclose([again.mean, again.sd], [between.mean, between.sd])


def test_the_depth_of_a_layer_has_the_sd_that_its_sensitivity_gives():
    def theta(depth):
        def soil(z):
            return Soil(*np.where(z < depth, np.c_[list(LOAM)], np.c_[[0.078, 0.43, 0.075, 1.89, 106.0]]))

        edges = np.r_[np.linspace(0, depth, 301), np.linspace(depth, 100, 1201)[1:]]
        nodes = np.r_[0, (edges[1:] + edges[:-1]) / 2]
        return by_lsoda(soil, -100, "q = 8", t, DEPTHS, nodes).ravel()

    t = np.linspace(0.03, 1.2, 40)
    text = """
        domain t in [0, 1.2], z in [0, 100]; param L in [0, 100] = 17; const dry = 0.078; const wet = 0.43
        let alpha = if(z < L, 0.036, 0.075); let n = if(z < L, 1.56, 1.89); let Ks = if(z < L, 24.96, 106)
        h = -100 at t = 0; q = 8 at z = 0; h_z = 0 at z = 100"""
    fit = pdekern.fit(text + RICHARDS, noisy(points_of(t, DEPTHS) | {"theta": theta(14)}, 0.004, 1, "theta"))
    assert_covers(fit, L=14)
    slope = np.linalg.norm(theta(14.05) - theta(13.95)) / 0.1
    assert fit.sd["L"] == pytest.approx(fit.noise["theta"] / slope, rel=0.25)


@pytest.mark.parametrize("equation", ["theta_t = d(K*(h_z - 1), z)", "0.03*K/10*h_t = d(K*h_z, z) - K_z"])
def test_gardners_soil_is_linear_in_its_conductivity(equation):
    text = f"""domain t in [0, 1], z in [0, inf); field h; let K = 10*exp(0.1*h); let theta = 0.05 + 0.03*K
        {equation}; h = -100 at t = 0; h = 0 at z = 0"""
    points = points_of(np.linspace(0.05, 1, 20), DEPTHS)
    v, D, t, z = 1 / 0.03, 10 / 0.03, *points.values()
    ahead, behind = ((z + sign * v * t) / np.sqrt(4 * D * t) for sign in (-1, 1))
    share = (erfc(ahead) + np.exp(-(ahead**2)) * erfcx(behind)) / 2
    assert_near(pdekern.simulate(text, {}, points)["K"], 10 * (share + np.exp(-10) * (1 - share)), 0.003)


@pytest.mark.parametrize(
    "stored",
    [
        "d(T + 5*min(max(T/0.001, 0), 1), t)",
        "d(T + 5*if(T < 0, 0, if(T < 0.001, T/0.001, 1)), t)",
        "(1 + if(abs(T - 0.0005) < 0.0005, 5000, 0))*T_t",
    ],
)
def test_melting_follows_neumanns_solution(stored):
    def balance(k):
        return np.exp(-k * k) * (1 / erf(k) - 0.5 / erfc(k)) - 5 * k * np.sqrt(np.pi)

    text = f"domain t in [0, 1], x in [0, inf); field T; {stored} = T_xx; T = -0.5 at t = 0; T = 1 at x = 0"
    points, k = points_of(np.linspace(0.1, 1, 10), [0.1, 0.3, 0.8], "x"), brentq(balance, 0.01, 2)
    s = points["x"] / np.sqrt(4 * points["t"])
    exact = np.where(s < k, 1 - erf(s) / erf(k), 0.5 * (erfc(s) / erfc(k) - 1))
    assert_near(pdekern.simulate(text, {}, points)["T"], exact, 0.005)


def test_a_freundlich_front_travels_as_a_wave():
    """The isotherm's slope is infinite at zero. The wave starts where the inlet's flux has put its mass."""
    text = """domain t in [0, 1], x in [0, 1]; field c; d(c + 2*c^0.5, t) = 0.01*c_xx - 2*c_x
        c = 0 at t = 0; 2*c - 0.01*c_x = 2 at x = 0; c_x = 0 at x = 1"""
    x, length = np.linspace(0.45, 0.65, 21), 0.015
    foot = 0.9 * 2 / 3 + length * (1.5 + 2) / 3
    exact = (1 - np.exp(np.minimum(x - foot, 0) / length)) ** 2
    assert_near(pdekern.simulate(text, {}, {"t": 0.9, "x": x})["c"], exact)


def test_barenblatts_mound_spreads_in_a_sphere():
    text = """domain t in [1, 20], r in [0, 6]; u_t = d(u*u_r, r) + 2*u*u_r/r
        u = max(1 - r^2/10, 0) at t = 1; u_r = 0 at r = 6"""
    t, r = grid([2.0, 5, 15], np.linspace(0, 6, 13))
    exact = np.maximum(t**-0.6 - r**2 / (10 * t), 0)
    assert_near(pdekern.simulate(text, {}, {"t": t, "r": r})["u"], exact, 0.003)


def boltzmann(beta, s):
    """c(x/sqrt(t)) under D = exp(beta*(c - 1)), by shooting on the flux at the wall."""

    def shot(flux):
        def rate(s, y):
            slope = y[1] / np.exp(beta * (np.clip(y[0], -0.1, 1) - 1))
            return slope, -s * slope / 2

        return solve_ivp(rate, (0, 3), [1, -flux], "LSODA", rtol=1e-9, atol=1e-12, dense_output=True)

    return shot(brentq(lambda flux: shot(flux).y[0, -1], 0.05, 1, xtol=1e-11)).sol(np.minimum(s, 3))[0]


def test_a_tabulated_diffusivity_over_three_decades():
    levels, points = np.linspace(-0.1, 1.1, 200), points_of([0.3, 1.0], np.linspace(0.02, 0.7, 18), "x")
    text = "domain t in [0, 1], x in [0, 2]; field c; input D(c); c_t = d(D(c)*c_x, x); c = 0 at t = 0"
    table = {"c": levels, "D": np.exp(8 * (levels - 1))}
    found = pdekern.simulate(text + "; c = 1 at x = 0; c = 0 at x = 2", {}, points, {"D": table})
    assert_near(found["c"], boltzmann(8, points["x"] / np.sqrt(points["t"])))


def test_a_mild_law_keeps_the_accuracy_of_collocation():
    text = "domain t in [0, 1], x in [0, 1]; c_t = d((1 + c)*c_x, x) - 2*(1 + x^2 + t) - 4*x^2 + 1"
    text += "; c = x^2 at t = 0; c = t at x = 0; c = 1 + t at x = 1"
    t, x = grid([0.1, 0.7], [0.13, 0.71])
    np.testing.assert_allclose(pdekern.simulate(text, {}, {"t": t, "x": x})["c"], x**2 + t, atol=1e-8)


def test_showers_are_all_kept_in_a_closed_column():
    rain = {"t": np.arange(0, 5, 0.25), "rain": np.random.default_rng(0).exponential(3, 20).round()}
    text = richards(LOAM, 5, -300, "q = rain").replace("h_z = 0", "q = 0")
    text += "; input rain(t) steps; let held = integral(theta, z, 0, 100)"
    held = pdekern.simulate(text, {}, {"t": np.arange(6.0), "z": 10.0}, {"rain": rain})["held"]
    assert_near(np.diff(held), rain["rain"].reshape(5, 4).mean(axis=1), 0.003)


def test_more_evaporation_than_a_soil_can_supply_is_named():
    with pytest.raises(pdekern.FitError, match=r"h has run away to .* at z = 0"):
        pdekern.simulate(richards(LOAM, 1, -100, "q = -5"), {}, {"t": 1.0, "z": 10.0})


def test_a_falling_head_over_a_saturated_core():
    text = richards(LOAM, 0.5, 1, "h = H").replace("field h", "field H(t), h").replace("h_z = 0", "h = 0")
    t = np.linspace(0, 0.5, 6)
    found = pdekern.simulate(text + "; 0.1*H_t = -q at z = 0; H = 300 at t = 0", {}, {"t": t, "z": 10.0})
    assert_near(found["H"], 400 * np.exp(-LOAM.Ks / 10 * t) - 100, 0.001)


def test_what_has_entered_gives_the_sd_that_its_sensitivity_does():
    def entered(Ks):
        theta = by_lsoda(LOAM._replace(Ks=Ks), -100, "h = -1", t, GRADED, GRADED)
        return np.trapezoid(theta - LOAM.laws(-100)[0], GRADED) + LOAM._replace(Ks=Ks).laws(-100)[1] * t

    t = np.linspace(0.01, 0.3, 30)
    text = richards(LOAM, 0.3, -100, "h = -1", Ks=8).replace("field h", "field h, Q(t)")
    table = noisy({"t": t, "Q": entered(25)}, 0.05, 0, "Q")
    fit = pdekern.fit(text + "; Q_t = q at z = 0; Q = 0 at t = 0", table)
    assert_covers(fit, Ks=25)
    slope = np.linalg.norm(entered(25.1) - entered(24.9)) / 0.2
    assert fit.sd["Ks"] == pytest.approx(fit.noise["Q"] / slope, rel=0.25)  # it allows for correlation
