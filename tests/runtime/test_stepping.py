"""Solutions on which two meshes can agree and both be wrong."""

import numpy as np
import pytest
from references import assert_covers, drained, noisy
from scipy.linalg import expm
from scipy.optimize import brentq, minimize
from scipy.special import erfc

import pdekern


def test_a_wave_is_not_damped_away():
    t = np.array([0.0, 111.1, 222.2, 250.0])
    u = pdekern.simulate("u_tt = -k*u; u = 0 at t = 0; u_t = 1 at t = 0", {"k": 64}, {"t": t})["u"]
    np.testing.assert_allclose(u, np.sin(8 * t) / 8, atol=2e-6)


def test_an_infinite_end_recedes_before_the_solution():
    """By the last time the heat has gone a million times as far as the sensor."""
    t = np.geomspace(0.1, 1e12, 14)
    text = "domain t, x in [0, inf); u_t = D*u_xx; u = 0 at t = 0; -u_x = 1 at x = 0"
    z = 1 / np.sqrt(4 * t)
    exact = 2 * np.sqrt(t / np.pi) * np.exp(-z * z) - erfc(z)
    u = pdekern.simulate(text, {"D": 1}, {"t": t, "x": 1.0})["u"]
    np.testing.assert_allclose(u, exact, atol=1e-4 * exact.max())


def test_a_pole_is_not_stepped_over():
    with pytest.raises(pdekern.FitError, match=r"past t = 0\.5"):
        pdekern.simulate("u_t = -k/u; u = 1 at t = 0", {"k": 1}, {"t": np.linspace(0, 3, 7)})


def test_short_pulses_are_all_counted():
    text = "u_t = if(cos(2*pi*t) < -0.999, 1, 0); u = 0 at t = 0"
    u = pdekern.simulate(text, {}, {"t": np.arange(41.0)})["u"]
    np.testing.assert_allclose(u, np.arange(41) * np.arccos(0.999) / np.pi, atol=1e-6)


def test_a_switch_on_the_field_moves_with_the_parameters():
    """Leaving out the switch's movement would change the sd of `fast` several times over."""

    def filling(t, fast=2.0, slow=0.3):
        return np.where(fast * t < 1, fast * t, 1 + slow * (t - 1 / fast))

    t = np.linspace(0.2, 5, 40)
    text = "u_t = if(u < 1, fast, slow); u = 0 at t = 0"
    fits = [pdekern.fit(text, noisy({"t": t, "u": filling(t)}, 0.005, seed)) for seed in range(5)]
    jacobian = (
        np.transpose([filling(t, 2 + 1e-6) - filling(t), filling(t, slow=0.3 + 1e-6) - filling(t)]) / 1e-6
    )
    expected = np.sqrt(np.linalg.inv(jacobian.T @ jacobian).diagonal())
    for fit in fits:
        assert_covers(fit, fast=2.0, slow=0.3)
    # The median, since one draw in ten looks correlated enough to be widened.
    found = np.median([np.array([*fit.sd.values()]) / fit.noise["u"] for fit in fits], axis=0)
    assert found == pytest.approx(expected, rel=0.1)


def test_a_best_fit_that_switches_at_a_reading():
    """A low reading at the corner puts the least squares on a kink, where only short steps gain."""
    t = np.log(2.5) / 0.5 * np.arange(1, 41) / 8
    h = np.random.default_rng(2).normal(drained(t, 4, 0.5), 0.05)
    h[7] = 3.85
    best = minimize(
        lambda p: np.sum((drained(t, *p) - h) ** 2), [4, 0.5, 0.1], method="Nelder-Mead", tol=1e-9
    )
    fit = pdekern.fit("h_t = -if(h > H, k, m)*h; h = 10 at t = 0", {"t": t, "h": h})
    for name, value in zip("Hkm", best.x, strict=True):
        assert fit.params[name] == pytest.approx(value, abs=0.3 * fit.sd[name])


def test_a_droplet_that_evaporates_stays_at_zero():
    t = np.linspace(0.1, 5, 35)
    table = noisy({"t": t, "m": np.maximum(2 - 1.8 * t / 3, 0) ** 3}, 0.03, 1, "m")
    assert_covers(pdekern.fit("m_t = -k*m^(2/3); m = 8 at t = 0", table), k=1.8)


def test_a_step_that_never_spreads_is_refused_or_right():
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0.1, 1, 10), np.linspace(0.013, 1, 25)))
    text = "domain t in [0, 1], x in [0, 1]; u_t + v*u_x = 0; u = 0 at t = 0; u = 2 at x = 0"
    try:
        fit = pdekern.fit(text, noisy({"t": t, "x": x, "u": 2.0 * (x < 0.71 * t)}, 0.03, 2))
    except pdekern.FitError as refusal:
        assert "discretisation" in str(refusal)
    else:
        assert_covers(fit, v=0.71)


def test_a_pole_in_time_that_changes_no_sign():
    with pytest.raises(pdekern.FitError, match=r"past t = 0\.77"):
        pdekern.simulate("u_t = k/(t - 0.77)^2; u = 0 at t = 0", {"k": 1}, {"t": np.linspace(0, 2, 5)})


def test_a_diffusivity_that_vanishes_at_the_front():
    """Barenblatt's spreading mound."""
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(1.2, 3, 8), np.linspace(0, 4, 25)))
    u = np.maximum(t ** (-1 / 3) - x * x / (6 * t), 0)
    text = "domain t in [1, 3], x in [0, 5]; u_t = d(D*u*u_x, x); u = max(1 - x^2/6, 0) at t = 1"
    fit = pdekern.fit(text + "; u_x = 0 at x = 0; u = 0 at x = 5", noisy({"t": t, "x": x, "u": u}, 0.01, 3))
    assert_covers(fit, D=1)
    assert not fit.warnings


def test_a_nonlinear_system_that_starts_at_zero():
    """A column that adsorbs by Langmuir's law holds what its isotherm says, once it is full."""
    text = """domain t, x in [0, 1]; c_t + q_t + c_x = 0.1*c_xx; q_t = 5*(2*c/(1 + K*c) - q)
        c = 0 at t = 0; q = 0 at t = 0; c - 0.1*c_x = 1 at x = 0; c_x = 0 at x = 1"""
    t = np.linspace(0, 20, 801)
    outlet = pdekern.simulate(text, {"K": 3}, {"t": t, "x": 1.0})["c"]
    assert np.trapezoid(1 - outlet, t) == pytest.approx(1 + 2 / 4, rel=1e-3)


def test_a_stress_that_needs_no_condition_at_a_wall():
    """A standing wave in a Maxwell fluid with a solvent: the stress's own equation holds at the walls."""
    text = """domain t, y in [0, 1]; u_t = 0.1*u_yy + s_y; s_t + s = G*u_y
        u = sin(pi*y) at t = 0; s = 0 at t = 0; u = 0 at y = 0; u = 0 at y = 1"""
    t = np.linspace(0, 3, 16)
    rates = np.array([[-0.1 * np.pi**2, -np.pi], [2 * np.pi, -1]])
    u = pdekern.simulate(text, {"G": 2}, {"t": t, "y": 0.5})["u"]
    np.testing.assert_allclose(u, [expm(rates * time)[0, 0] for time in t], atol=1e-5)


def test_a_two_point_problem_that_newton_misses_from_a_level_start():
    """Two beams that run against each other and exchange power, whose difference is constant."""
    text = "domain z in [0, 1]; S_z = g*P*S; P_z = g*S*P; S = 0.001 at z = 0; P = 1 at z = 1"
    solved = pdekern.simulate(text, {"g": 12}, {"z": np.linspace(0, 1, 9)})
    gap = brentq(lambda c: 0.001 * np.exp(12 * c) - (1 - c) * (0.001 + c), 0.05, 0.99)
    np.testing.assert_allclose(solved["P"] - solved["S"], gap, atol=1e-6)
