"""Situations that users bring, each against a closed form."""

import numpy as np
import pytest
from references import assert_covers, grid, noisy
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import erfc, exp1

import pdekern

HEAT = "u_t = D*u_xx"
T, X = grid(np.linspace(0, 1, 12), np.linspace(0, 1, 14))


def two_modes(t, x, D=0.1):
    return np.exp(-D * 9 * t) * np.sin(3 * x + 0.4) + 0.5 * np.exp(-D * 49 * t) * np.cos(7 * x)


DIFFUSING = noisy({"t": T, "x": X, "u": two_modes(T, X)}, 0.01, seed=0)


def codes(fit):
    return [warning.code for warning in fit.warnings]


@pytest.fixture(scope="module", params=[None, "se"])
def plain(request):
    return request.param, pdekern.fit(HEAT, DIFFUSING, kernel=request.param)


def test_each_solver_finds_the_parameter_and_the_noise(plain):
    kernel, fit = plain
    assert fit.solver == ("kernel" if kernel else "spline")
    assert_covers(fit, D=0.1)
    assert fit.noise["u"] == pytest.approx(0.01, rel=4 / np.sqrt(2 * len(T)))
    assert not fit.warnings


def test_units_and_offsets_do_not_matter(plain):
    kernel, fit = plain
    converted = {"t": 1.7e9 + 3600 * T, "x": 1e-3 * X, "u": 300 + DIFFUSING["u"]}
    other, factor = pdekern.fit(HEAT, converted, kernel=kernel), 1e-6 / 3600
    assert other.params["D"] / factor == pytest.approx(fit.params["D"], abs=0.1 * fit.sd["D"])
    assert other.sd["D"] / factor == pytest.approx(fit.sd["D"], rel=0.05)


def test_rearranging_the_equation_or_a_far_start_does_not_matter(plain):
    kernel, fit = plain
    other = pdekern.fit("param D = 10\n1000*D*u_xx - 1000*u_t = 0", DIFFUSING, kernel=kernel)
    assert other.params["D"] == pytest.approx(fit.params["D"], abs=0.1 * fit.sd["D"])
    assert other.sd["D"] == pytest.approx(fit.sd["D"], rel=0.05)


def test_order_of_rows_does_not_matter(plain):
    kernel, fit = plain
    order = np.random.default_rng(0).permutation(len(T))
    assert pdekern.fit(HEAT, {k: v[order] for k, v in DIFFUSING.items()}, kernel=kernel).params == fit.params


@pytest.mark.parametrize("name, step", [("u", None), ("u_x", (0, 1e-6)), ("u_t", (1e-6, 0))])
def test_predictions_and_their_error_bars(plain, name, step):
    t, x = np.linspace(0.1, 0.9, 7)[:, None], np.linspace(0.05, 0.95, 9)
    truth = (
        (two_modes(t + step[0], x + step[1]) - two_modes(t - step[0], x - step[1])) / 2e-6
        if step
        else two_modes(t, x)
    )
    guess = plain[1].predict({"t": t, "x": x}, of=name)
    assert guess.mean.shape == guess.sd.shape == (7, 9)
    assert np.all(np.abs(guess.mean - truth) < 4.5 * guess.sd)
    assert np.median(guess.sd) < 0.02 * np.ptp(truth)


def test_beyond_the_data_the_bars_grow_or_the_error_says_to_declare(plain):
    kernel, fit = plain
    points = {"t": 0.5, "x": [0.5, 1.6]}
    if kernel:
        inside, outside = fit.predict(points).sd
        assert outside > 20 * inside
    else:
        with pytest.raises(pdekern.DataError, match=r"domain x in \[0, 1.6\]"):
            fit.predict(points)


@pytest.mark.parametrize("kernel", [None, "se"])
def test_variance_at_a_site_with_tiny_noise(kernel):
    fit = pdekern.fit(HEAT, noisy({"t": T, "x": X, "u": two_modes(T, X)}, 1e-7, 0), kernel=kernel)
    assert fit.params["D"] == pytest.approx(0.1, rel=1e-4)
    sd = fit.predict({"t": T, "x": X}).sd
    assert np.all((sd >= 0) & (sd < 1e-3))


@pytest.mark.parametrize("kernel", [None, "se"])
def test_only_a_ratio_is_fixed(kernel):
    fit = pdekern.fit("k*u_t = D*u_xx\nlet ratio = D/k", DIFFUSING, kernel=kernel)
    assert codes(fit) == ["unidentifiable"]
    assert f"k/D = {1 / fit.params['ratio']:.4g}" in fit.warnings[0].message
    assert fit.sd["k"] == fit.sd["D"] == np.inf
    assert fit.as_dict()["parameters"]["k"]["sd"] is None
    assert_covers(fit, ratio=0.1)


def test_one_mode_fixes_only_a_sum():
    t, x = grid(np.linspace(0, 2, 20), np.linspace(0, 1, 10))
    table = noisy({"t": t, "x": x, "u": np.cos(4 * t) * np.sin(np.pi * x)}, 0.01, 0)
    fit = pdekern.fit("u_tt = a*u_xx + c*u", table)
    assert codes(fit) == ["unidentifiable"], fit
    assert fit.sd["a"] == fit.sd["c"] == np.inf
    weight, value = fit.warnings[0].message.split("only a - ")[1].split(". ")[0].split("*c = ")
    assert (float(weight), float(value)) == pytest.approx((1 / np.pi**2, 16 / np.pi**2), rel=0.05)


def test_drift_that_the_model_lacks_is_misfit():
    t, x = grid(np.linspace(0, 1, 12), np.linspace(-2, 2, 25))
    table = {"t": t, "x": x, "u": np.exp(-((x - 0.3 * t) ** 2) / (0.2 + 0.4 * t)) / np.sqrt(1 + 2 * t)}
    fit = pdekern.fit(HEAT, noisy(table, 0.005, 0))
    assert codes(fit) == ["misfit"]
    assert "near t = " in fit.warnings[0].message
    assert abs(fit.params["D"] - 0.1) < 3 * fit.sd["D"]


def test_a_diffusivity_of_zero_is_at_its_bound():
    fit = pdekern.fit(HEAT, noisy({"t": T, "x": X, "u": np.sin(3 * X) * (1 + 0.002 * T)}, 0.002, 0))
    assert "at-bound" in codes(fit)
    assert 0 == fit.interval()["D"][0] < fit.interval()["D"][1] < 1e-3


STEP = (
    "domain t in [0, 4], x in [0, inf)\nu_t + v*u_x = D*u_xx\nu = 0 at t = 0\nu = if(t < 1.5, 1, 0) at x = 0"
)


def pulse(t, x, v=1.2, D=0.08):
    def step(t):
        t = np.maximum(t, 1e-9)
        return (
            erfc((x - v * t) / np.sqrt(4 * D * t))
            + np.exp(v * x / D) * erfc((x + v * t) / np.sqrt(4 * D * t))
        ) / 2

    return step(t) - step(t - 1.5)


def test_a_pulse_at_the_inlet_of_an_open_column():
    t, x = grid(np.linspace(0.1, 4, 40), [0.3, 1.0, 2.0])
    fit = pdekern.fit(STEP, noisy({"t": t, "x": x, "u": pulse(t, x)}, 0.001, 0))
    assert_covers(fit, v=1.2, D=0.08)
    assert not fit.warnings
    with pytest.raises(pdekern.FitError, match="'inf' end"):
        pdekern.fit(STEP, {"t": t, "x": x, "u": pulse(t, x)}, kernel="se")


def test_simulate_matches_the_closed_form():
    table = pdekern.simulate(
        STEP, {"v": 1.2, "D": 0.08}, {"t": np.linspace(0.2, 4, 9)[:, None], "x": [0.1, 1, 3]}
    )
    assert list(table) == ["t", "x", "u"]
    np.testing.assert_allclose(table["u"], pulse(table["t"], table["x"]), atol=2e-5)


@pytest.mark.parametrize(
    "text, params, error, message",
    [
        (HEAT, {"D": 1}, pdekern.ModelError, "lacks one at t = 0"),
        (STEP, {"D": 1}, pdekern.DataError, "'v' needs a number"),
        (STEP, {"D": 1, "v": 1, "w": 1}, pdekern.DataError, "no parameter 'w'"),
        (STEP, {"D": -1, "v": 1}, pdekern.DataError, "backwards"),
    ],
)
def test_simulate_refuses_with_the_cause(text, params, error, message):
    with pytest.raises(error, match=message):
        pdekern.simulate(text, params, {"t": T, "x": X})


def test_a_well_with_readings_over_decades():
    t, r = grid(np.geomspace(1e-3, 10, 25), [5.0, 40.0])
    text = "domain t, r in [0, inf)\nS*s_t = T*(s_rr + s_r/r)\ns = 0 at t = 0\n-2*pi*r*T*s_r = 900 at r = 0"
    table = {"t": t, "r": r, "s": 900 / (4 * np.pi * 300) * exp1(r * r * 2e-3 / (4 * 300 * t))}
    assert_covers(pdekern.fit(text, noisy(table, 0.002, 0, "s")), S=2e-3, T=300)


def test_a_sphere_with_a_parameter_in_its_surface_condition():
    biot, D = 3.0, 0.2
    roots = np.array(
        [
            brentq(lambda z: z / np.tan(z) + biot - 1, (k + 1e-9) * np.pi, (k + 1 - 1e-9) * np.pi)
            for k in range(60)
        ]
    )[:, None]
    t, r = grid(np.linspace(0.05, 2, 25), [0, 0.6, 1])
    amplitudes = 4 * (np.sin(roots) - roots * np.cos(roots)) / (2 * roots - np.sin(2 * roots))
    u = np.sum(amplitudes * np.sinc(roots * r / np.pi) * np.exp(-D * roots**2 * t), axis=0)
    text = "domain t in [0, 2], r in [0, 1]\nu_t = D*(u_rr + 2*u_r/r)\nu = 1 at t = 0\ndn(u) = -h*u at r = 1"
    assert_covers(pdekern.fit(text, noisy({"t": t, "r": r, "u": u}, 0.001, 0)), D=D, h=biot)


def test_periodic_with_points_outside_the_range():
    rng = np.random.default_rng(0)
    t, x = rng.random(150), rng.uniform(-1, 2, 150)
    u = sum(
        a * np.exp(-0.01 * k * k * t) * np.sin(k * (x - 0.6 * t) + a)
        for a, k in ((1, 2 * np.pi), (0.5, 4 * np.pi))
    )
    text = "domain t in [0, 1], x in [0, 1]\nperiodic x\nu_t + v*u_x = D*u_xx"
    assert_covers(pdekern.fit(text, noisy({"t": t, "x": x, "u": u}, 0.02, 0)), v=0.6, D=0.01)


def test_a_steady_plate_with_a_source():
    x, y = np.random.default_rng(0).random((2, 60))
    u = np.sin(np.pi * x) * np.cos(np.pi * y / 2) / (0.7 * 1.25 * np.pi**2)
    text = (
        "domain x in [0, 1], y in [0, 1]\n-k*lap(u) = sin(pi*x)*cos(pi*y/2)\nu = 0 at x = 0\n"
        "u = 0 at x = 1\ndn(u) = 0 at y = 0\nu = 0 at y = 1"
    )
    fit = pdekern.fit(text, noisy({"x": x, "y": y, "u": u}, 0.001, 0))
    assert fit.solver == "spline"
    assert_covers(fit, k=0.7)


def test_an_epidemic_with_no_special_names():
    t = np.linspace(0, 40, 41)
    path = solve_ivp(
        lambda _, y: [-0.5 * y[0] * y[1] / 1000, 0.5 * y[0] * y[1] / 1000 - 0.2 * y[1]],
        (0, 40),
        [990, 10],
        t_eval=t,
        rtol=1e-9,
    ).y
    table = noisy(noisy({"t": t, "S": path[0], "I": path[1]}, 5, 0, "S"), 3, 1, "I")
    fit = pdekern.fit("S_t = -beta*S*I/N; I_t = beta*S*I/N - gamma*I", table)
    assert list(fit.params) == ["beta", "N", "gamma"]
    assert "beta/N = " in fit.warnings[0].message
    assert_covers(fit, gamma=0.2)


def test_three_sensors_have_a_second_peak_near_zero_diffusivity():
    t, x = grid(np.linspace(0.05, 2, 25), [0.1, 0.3, 0.6])
    assert_covers(
        pdekern.fit(HEAT, noisy({"t": t, "x": x, "u": erfc(x / np.sqrt(0.4 * t))}, 0.005, 1)), D=0.1
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_dozen_noisy_points_do_not_pass_for_exact(seed):
    t, x = np.random.default_rng(seed).random((2, 12))
    fit = pdekern.fit(HEAT, noisy({"t": t, "x": x, "u": two_modes(t, x)}, 0.003, seed))
    assert abs(fit.params["D"] - 0.1) < 4 * fit.sd["D"]


def test_as_many_unknowns_as_readings_is_refused():
    with pytest.raises(pdekern.FitError, match="nothing over"):
        pdekern.fit("y_t = -k*y", {"t": [0, 1], "y": [1.0, 0.6]})


def test_only_a_total_is_measured_in_si_units():
    t, n = np.linspace(3600, 3e5, 25), np.arange(1, 999, 2)[:, None]
    uptake = 30 - 30 * np.sum(8 / (n * np.pi) ** 2 * np.exp(-2e-14 * (n * np.pi / 2e-4) ** 2 * t), axis=0)
    text = "domain t, x in [0, 1e-4]\nc_t = D*c_xx\nc = 0 at t = 0\nc = cs at x = 0\nc_x = 0 at x = 1e-4\n"
    text += "let m = integral(c, x, 0, 1e-4)/1e-4"
    assert_covers(pdekern.fit(text, noisy({"t": t, "m": uptake}, 0.1, 0, "m")), D=2e-14, cs=30)
    simulated = pdekern.simulate(text, {"D": 2e-14, "cs": 30}, {"t": t, "x": 0})
    np.testing.assert_allclose(simulated["m"], uptake, rtol=1e-4)


def test_more_starts_find_the_same_fit(plain):
    kernel, fit = plain
    assert pdekern.fit(HEAT, DIFFUSING, kernel=kernel, starts=10).params["D"] == pytest.approx(
        fit.params["D"], abs=0.2 * fit.sd["D"]
    )


def test_a_matern_kernel_on_the_kernel_solver():
    fit = pdekern.fit(HEAT, DIFFUSING, kernel="matern92", collocation=500)
    assert_covers(fit, D=0.1)
    with pytest.raises(pdekern.DataError, match="up to order 4"):
        fit.predict({"t": 0.5, "x": 0.5}, of="u_xxxxx")


def test_readings_declared_exact():
    fit = pdekern.fit(HEAT + "\nnoise u ~ normal(0)", {"t": T, "x": X, "u": two_modes(T, X)})
    assert fit.params["D"] == pytest.approx(0.1, rel=1e-4)
    assert fit.noise["u"] == 0


@pytest.mark.parametrize("seed", range(4))
def test_many_periods_do_not_trap_the_search(seed):
    """The evidence has a narrow peak at the right speed, and a lesser one at every few percent from it."""
    rng = np.random.default_rng(seed)
    (t, x), v = rng.random((2, 300)) * [[4], [1]], rng.uniform(0.5, 1.2)
    text = "domain t in [0, 4], x in [0, 1]; periodic x; u_t + v*u_x = 0; u = sin(4*pi*x) at t = 0"
    assert_covers(
        pdekern.fit(text, {"t": t, "x": x, "u": rng.normal(np.sin(4 * np.pi * (x - v * t)), 0.05)}), v=v
    )

    t, w = rng.uniform(0, 60, 1500), rng.uniform(6, 11)
    text = "param w > 0; u_tt + w^2*u = 0; u = 1 at t = 0; u_t = 0 at t = 0"
    assert_covers(pdekern.fit(text, {"t": t, "u": rng.normal(np.cos(w * t), 0.05)}), w=w)
