"""Correlated noise, misfit, sampled inputs, residuals and the likelihood."""

import numpy as np
import pytest
from references import assert_covers, grid, noisy
from scipy import stats
from scipy.optimize import curve_fit
from scipy.signal import lfilter

import pdekern

COOLING = "u_t = -k*(u - room); u = 80 at t = 0"


def cooling(t, k=0.3, room=21.0):
    return room + (80 - room) * np.exp(-k * t)


def autoregressive(count, phi, seed):
    shocks = np.random.default_rng(seed).normal(size=count + 2000)
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], shocks)[2000:]


def assert_honest(fits, name, truth):
    """The mean square of the z scores is a chi-square's, and each of its bounds has a chance of 1e-4."""
    z = np.array([(fit.params[name] - truth) / fit.sd[name] for fit in fits])
    lower, upper = stats.chi2.ppf([1e-4, 1 - 1e-4], len(z))
    assert lower < z @ z < upper


@pytest.mark.parametrize("count, phi", [(300, 0.0), (300, 0.4), (2000, 0.95), (60_000, 0.9)])
def test_intervals_allow_for_correlated_noise(count, phi):
    t = np.linspace(0.1, 15, count)
    tables = ({"t": t, "u": cooling(t) + 0.2 * autoregressive(count, phi, seed)} for seed in range(30))
    fits = [pdekern.fit(COOLING, table) for table in tables]
    assert_honest(fits, "k", 0.3)
    assert sum(bool(fit.warnings) for fit in fits) <= 4


def test_the_estimate_stays_that_of_least_squares():
    t = np.linspace(0.1, 15, 500)
    u = cooling(t) + 0.2 * autoregressive(500, 0.8, 0)
    (k, _), cov = curve_fit(cooling, t, u, (0.3, 21))
    fit = pdekern.fit(COOLING, {"t": t, "u": u})
    assert fit.params["k"] == pytest.approx(k, abs=0.15 * np.sqrt(cov[0, 0]))
    assert fit.sd["k"] > 2 * np.sqrt(cov[0, 0])  # three times, for this correlation


def test_a_short_disturbance_is_found_and_placed():
    t = np.linspace(0.1, 15, 3000)
    table = noisy({"t": t, "u": cooling(t) + 0.5 * np.exp(-(((t - 9) / 0.03) ** 2))}, 0.05, 1)
    (warning,) = pdekern.fit(COOLING, table).warnings
    assert warning.code == "misfit"
    assert float(warning.message.split("t = ")[1].split(",")[0]) == pytest.approx(9, abs=0.1)


def test_residuals_and_log_likelihood():
    t = np.linspace(0.1, 15, 40)
    table = noisy({"t": t, "u": cooling(t)}, 0.3, 2)
    fit = pdekern.fit(COOLING, table)
    fitted = cooling(t, **fit.params)
    assert list(fit.residuals) == ["t", "name", "reading", "fitted", "residual"]
    np.testing.assert_allclose(fit.residuals["residual"], table["u"] - fitted, atol=0.02)
    expected = stats.norm.logpdf(table["u"], fitted, fit.noise["u"]).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=0.1)


def test_a_coarsely_logged_input_leaves_no_bias():
    """Straight lines through ten samples a cycle would lose 3% of its amplitude, which is over 30 sds."""
    logged, t = np.arange(61) / 10, np.linspace(0.02, 6, 300)
    response = np.imag(2 * (np.exp(2j * np.pi * t) - np.exp(-3 * t)) / (3 + 2j * np.pi))
    inputs = {"f": {"t": logged, "f": np.sin(2 * np.pi * logged)}}
    table = noisy({"t": t, "u": response}, 0.002, 3)
    text = "input f(t){}; u_t = gain*f - 3*u; u = 0 at t = 0"
    assert_covers(pdekern.fit(text.format(""), table, inputs=inputs), gain=2)
    straight = pdekern.fit(text.format(" lines"), table, inputs=inputs)
    assert straight.params["gain"] == pytest.approx(2 / np.sinc(0.1) ** 2, rel=0.004)


def test_many_short_runs():
    label, t = grid(np.arange(120), np.array([0.0, 1, 2, 4]))
    table = noisy({"s": label, "t": t, "u": (2 + label / 120) * np.exp(-0.4 * t)}, 0.01, 4)
    fit = pdekern.fit("runs by s; param k; param a per run; u_t = -k*u; u = a at t = 0", table)
    assert_covers(fit, k=0.4)
    z = [(fit.params[f"a[{run}]"] - 2 - run / 120) / fit.sd[f"a[{run}]"] for run in range(120)]
    assert np.std(z) == pytest.approx(1, abs=4 / np.sqrt(240))


@pytest.mark.parametrize("count", [10, 16, 48])
@pytest.mark.parametrize("noise", [0.002, 0.015])
def test_a_smooth_misfit_in_a_short_series_does_not_pass_for_correlated_noise(count, noise):
    t = np.linspace(0, 10, count)
    readings = np.random.default_rng(count).normal(5 / (1 + 0.5 * t), noise)  # a decay of second order
    fit = pdekern.fit("c_t = -k*c", {"t": t, "c": readings})
    assert "misfit" in [warning.code for warning in fit.warnings]


def test_proportional_noise_is_no_misfit():
    t = np.arange(80.0)
    clean = 1e4 / (1 + 500 * np.exp(-0.15 * t)) * np.exp(-0.04 * t)
    model = "g_t = r*g*(1 - g); u_t = (r*(1 - g) - k)*u; g = 1/501 at t = 0"
    tables = ({"t": t, "u": np.random.default_rng(seed).normal(clean, 0.05 * clean)} for seed in range(20))
    alarms = sum(bool(pdekern.fit(model, table).warnings) for table in tables)
    assert alarms <= stats.binom.isf(1e-3, 20, 0.01)
