"""Problems with false peaks, each against an independent solution."""

import numpy as np
import pytest
from references import assert_covers, grid, noisy
from scipy.integrate import solve_ivp

import pdekern


def codes(fit):
    return [warning.code for warning in fit.warnings]


def solved(rate, start, t):
    return solve_ivp(lambda _, y: rate(*y), (0, t[-1]), start, "DOP853", t, rtol=1e-10, atol=1e-12).y


@pytest.mark.parametrize("declared", ["", "; param a, b in [1e-6, 1e6]"])
def test_a_chemical_oscillator_with_a_hidden_species(declared):
    t = np.linspace(0.3, 70, 230)
    x = solved(lambda x, y: (1.1 + x * x * y - 4.2 * x, 3.2 * x - x * x * y), [1, 1], t)[0]
    text = "x_t = a + x^2*y - (b + 1)*x; y_t = b*x - x^2*y; x = 1 at t = 0; y = 1 at t = 0"
    assert_covers(pdekern.fit(text + declared, noisy({"t": t, "x": x}, 0.03, 0, "x")), a=1.1, b=3.2)


def test_two_months_of_a_daily_wave_with_no_conditions():
    t, z = grid(np.arange(60 * 12) / 12, np.array([0.04, 0.11, 0.25]))
    wave = 8 + 3 * np.real(np.exp(2j * np.pi * t - z * np.sqrt(2j * np.pi / 0.07)))
    fit = pdekern.fit("domain t, z; u_t = D*u_zz", noisy({"t": t, "z": z, "u": wave}, 0.05, 1))
    assert_covers(fit, D=0.07)
    assert fit.sd["D"] < 0.02 * 0.07


def test_a_divisor_does_not_run_off_to_infinity():
    x = np.linspace(0.03, 0.97, 17)
    u = 2e-4 * (1 - np.cosh(15 * (x - 0.5)) / np.cosh(7.5))
    text = "domain x in [0, 1]; -nu*u_xx + u/K = 1; u = 0 at x = 0; u = 0 at x = 1"
    fit = pdekern.fit(text, noisy({"x": x, "u": u}, 4e-7, 2))
    assert_covers(fit, K=2e-4, nu=1 / (2e-4 * 15**2))
    assert not fit.warnings


def test_a_model_that_explains_little_is_refused_with_its_best_values():
    t = np.linspace(0, 20, 200)
    with pytest.raises(pdekern.FitError, match=r"explains \d+%.*best values so far are k = ") as refusal:
        pdekern.fit("u_t = -k*u; u = 1 at t = 0; param k = 0.5", noisy({"t": t, "u": np.cos(3 * t)}, 0.01, 3))
    assert "give starts" not in str(refusal.value)


def test_only_a_let_is_read_and_no_condition_is_given():
    t = np.linspace(0, 4, 60)
    table = noisy({"t": t, "y": 3 * np.exp(-0.8 * t) + 0.5}, 0.02, 4, "y")
    assert_covers(pdekern.fit("u_t = -k*u; let y = u + offset", table), k=0.8, offset=0.5)


def test_misfit_with_no_parameter():
    x, y = np.random.default_rng(5).random((2, 220))
    table = noisy({"x": x, "y": y, "u": x * y + 0.1 * np.cos(8 * x) * np.cos(8 * y)}, 0.02, 5)
    assert "misfit" in codes(pdekern.fit("u_xx + u_yy = 0", table))


def test_both_orders_of_two_rates_are_reported_and_sampled():
    t = np.geomspace(0.1, 30, 25)
    text = "param a, b, gain > 0; p_t = -a*p; q_t = gain*p - b*q; p = 1 at t = 0; q = 0 at t = 0"
    fit = pdekern.fit(text, noisy({"t": t, "q": np.exp(-0.2 * t) - np.exp(-2 * t)}, 0.005, 6, "q"))
    assert codes(fit) == ["ambiguous"]
    assert sorted(mode.params["a"] for mode in fit.modes) == pytest.approx([0.2, 2], rel=0.08)
    assert [mode.weight for mode in fit.modes] == pytest.approx([0.5, 0.5], abs=0.05)
    lower, upper = fit.interval()["a"]
    assert lower < 0.21 and upper > 1.9
    assert np.mean(fit.sample(500, 2, jobs=1).draws["a"] > 1) == pytest.approx(0.5, abs=0.05 + 4 * 0.016)


def test_a_hidden_field_in_other_units():
    """A capacitor's charge is read, and the flux in the coil is a million times smaller."""
    t = np.linspace(0.1, 12, 90)
    q = solved(lambda q, flux: (1e6 * flux, -4e-6 * q - 0.3 * flux), [1, 1e-6], t)[0]
    fit = pdekern.fit("q_t = 1e6*flux; flux_t = -a*q - g*flux", noisy({"t": t, "q": q}, 0.01, 7, "q"))
    assert_covers(fit, a=4e-6, g=0.3)


def test_a_good_start_is_not_taken_for_a_plateau():
    """With both parameters far too large the recharge is lost, and only their ratio is fixed."""
    text = """domain t, x in [0, 40]; S*h_t = d(K*h*h_x, x) + 4e-8
        h = 2 + 2*cos(pi*x/80) at t = 0; h_x = 0 at x = 0; h = 2 at x = 40"""
    t, x = grid(np.linspace(5e4, 2e6, 30), np.array([4.0, 12, 20, 28, 36]))
    h = pdekern.simulate(text, {"S": 0.15, "K": 7e-5}, {"t": t, "x": x})["h"].to_numpy()
    fit = pdekern.fit(text + "; param K = 100; param S = 3e5", noisy({"t": t, "x": x, "h": h}, 0.008, 8, "h"))
    assert_covers(fit, S=0.15, K=7e-5)


def test_a_small_parameter_that_is_added_to_the_field():
    """At 1, which is far above the field, only its ratio to the other would matter."""
    t = np.linspace(1, 200, 50)
    u = 1e-9 * solved(lambda u: [-0.02 * u * (u / 3 + 0.4)], [5], t)[0]
    text = "eta*u_t + u*(u/3 + slip) = 0; u = 5e-9 at t = 0"
    assert_covers(pdekern.fit(text, noisy({"t": t, "u": u}, 1e-11, 9)), eta=5e-8, slip=4e-10)


@pytest.mark.parametrize("declared", ["", "; param A, w > 0; param phase in [0.01, 1e4]"])
def test_a_drive_of_unknown_frequency_and_phase(declared):
    """Any number of turns would fit, and so would a negative amplitude."""
    t = np.linspace(0.1, 40, 300)
    steady = 3 * np.exp(1j * (2.7 * t + 0.9)) / (1 + 2.7j)
    u = steady.real - np.exp(-t) * (3 * np.exp(0.9j) / (1 + 2.7j)).real
    fit = pdekern.fit(
        "u_t = A*cos(w*t + phase) - u; u = 0 at t = 0" + declared, noisy({"t": t, "u": u}, 0.05, 10)
    )
    assert_covers(fit, A=3, w=2.7, phase=0.9)
    assert not fit.warnings


def test_a_hidden_angle_and_its_start():
    """The bob's place is read in millimetres, and any number of turns would give it."""
    t = np.linspace(0.05, 8, 120)
    angle = solved(lambda angle, rate: (rate, -12 * np.sin(angle)), [0.8, 0], t)[0]
    text = "a_tt = -k*sin(a); a = a0 at t = 0; a_t = 0 at t = 0; let y = 800*sin(a); let z = 800*cos(a)"
    table = noisy(noisy({"t": t, "y": 800 * np.sin(angle), "z": 800 * np.cos(angle)}, 5, 11, "y"), 5, 12, "z")
    fit = pdekern.fit(text, table)
    assert_covers(fit, k=12, a0=0.8)
    assert len(fit.modes) == 1
