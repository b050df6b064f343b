"""Experiments as people really have them, each against a closed form or an independent solver."""

import numpy as np
import pandas as pd
import pytest
from references import assert_covers, grid, noisy, varying_conductivity
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit
from scipy.special import j0

import pdekern

ROD = "domain t in [0, 1], x in [0, 1]\nu_t = D*u_xx\nu = 0 at x = 0\nu = 0 at x = 1\n"
START = "u = sin(pi*x) + 0.5*sin(2*pi*x) at t = 0\n"
T, X = grid(np.linspace(0.05, 1, 12), np.linspace(0.1, 0.9, 7))


def rod(t, x, D=0.1):
    return sum(a * np.exp(-D * (k * np.pi) ** 2 * t) * np.sin(k * np.pi * x) for a, k in ((1, 1), (0.5, 2)))


def test_repeated_sites_count_as_readings():
    once = pdekern.fit(ROD + START, noisy({"t": T, "x": X, "u": rod(T, X)}, 0.01, 0))
    t, x = np.tile(T, 4), np.tile(X, 4)
    four = pdekern.fit(ROD + START, noisy({"t": t, "x": x, "u": rod(t, x)}, 0.01, 0))
    assert_covers(four, D=0.1)
    assert four.sd["D"] / four.noise["u"] == pytest.approx(once.sd["D"] / once.noise["u"] / 2, rel=0.05)


def test_runs_share_some_parameters_and_blanks_drop_one_value():
    rng, tables = np.random.default_rng(0), []
    for label, amplitude, scale in (("A", 1.0, 1.0), ("B", 2.5, 1.0), ("C", 0.7, 2.0)):
        u = amplitude * np.exp(-0.1 * scale * np.pi**2 * T) * np.sin(np.pi * X) + rng.normal(0, 0.01, len(T))
        tables.append(pd.DataFrame({"sample": label, "Q": scale, "t": T, "x": X, "u": u}))
    table = pd.concat(tables, ignore_index=True)
    table.loc[::10, "u"] = np.nan
    text = (
        ROD.replace("D*", "Q*D*")
        + "runs by sample\nconst Q per run\nparam D\nparam a per run\nu = a*sin(pi*x) at t = 0"
    )
    fit = pdekern.fit(text, table)
    assert list(fit.params) == ["D", "a[A]", "a[B]", "a[C]"]
    assert_covers(fit, D=0.1, **{"a[A]": 1.0, "a[B]": 2.5, "a[C]": 0.7})
    assert "26" in fit.summary()

    kept = table.dropna()
    run = kept["sample"].map({"A": 0, "B": 1, "C": 2}).to_numpy()

    def exact(_, D, *amplitudes):
        return (
            np.array(amplitudes)[run]
            * np.exp(-D * kept["Q"] * np.pi**2 * kept["t"])
            * np.sin(np.pi * kept["x"])
        )

    best, cov = curve_fit(exact, None, kept["u"], [0.1, 1, 2.5, 0.7])
    assert np.all(np.abs(list(fit.params.values()) - best) < 0.2 * np.sqrt(cov.diagonal()))
    np.testing.assert_allclose(list(fit.sd.values()), np.sqrt(cov.diagonal()), rtol=0.05)
    assert fit.predict({"t": 0, "x": 0.5}, run="B").mean == pytest.approx(fit.params["a[B]"], abs=2e-3)
    with pytest.raises(pdekern.DataError, match="which run"):
        fit.predict({"t": 0, "x": 0.5})
    with pytest.raises(pdekern.DataError, match="'pigpi' does not serve 'per run'"):
        pdekern.fit(text, table, method="pigpi")


def test_runs_that_fix_a_parameter_only_together():
    t, x = grid(np.linspace(0, 1, 10), np.linspace(0, 1, 10))
    tables = [
        pd.DataFrame({"mode": k, "t": t, "x": x, "u": np.exp(-(0.05 * k * k + 0.4) * t) * np.sin(k * x)})
        for k in (2, 5)
    ]
    fit = pdekern.fit(
        "runs by mode\nu_t = D*u_xx - k*u", noisy(dict(pd.concat(tables, ignore_index=True)), 0.005, 0)
    )
    assert not fit.warnings
    assert_covers(fit, D=0.05, k=0.4)


def test_a_standard_deviation_for_each_row():
    sd = np.where(np.arange(len(T)) % 2, 0.002, 0.2)
    table = {"t": T, "x": X, "u": rod(T, X) + sd * np.random.default_rng(0).normal(size=len(T)), "err": sd}
    fit = pdekern.fit(ROD + START + "noise u ~ normal(err)", table)
    slope = (rod(T, X, 0.1001) - rod(T, X, 0.0999)) / 2e-4
    assert fit.sd["D"] == pytest.approx(np.sum((slope / sd) ** 2) ** -0.5, rel=0.03)
    assert_covers(fit, D=0.1)
    understated = pdekern.fit(ROD + START + "noise u ~ normal(err)", table | {"err": sd / 3})
    assert [warning.code for warning in understated.warnings] == ["misfit"]
    assert understated.sd["D"] == pytest.approx(fit.sd["D"], rel=0.3)


def test_wild_readings_do_not_drag_a_student_fit():
    table = noisy({"t": T, "x": X, "u": rod(T, X)}, 0.005, 0)
    table["u"][[60, 67, 75, 80]] += 1.0
    fit = pdekern.fit(ROD + START + "noise u ~ student", table)
    assert_covers(fit, D=0.1)
    assert fit.sd["D"] < 5e-4
    assert fit.noise["u"] < 0.007


def test_only_a_flux_and_an_average_are_measured():
    t, rng = np.linspace(0.05, 1, 30), np.random.default_rng(0)
    flux = -0.1 * np.pi * (np.exp(-0.1 * np.pi**2 * t) + np.exp(-0.4 * np.pi**2 * t))
    mean = 2 / np.pi * np.exp(-0.1 * np.pi**2 * t)
    table = {"t": t, "q": flux + rng.normal(0, 0.003, 30), "m": mean + rng.normal(0, 0.003, 30)}
    fit = pdekern.fit(ROD + START + "let q = -D*u_x at x = 0\nlet m = integral(u, x, 0, 1)", table)
    assert_covers(fit, D=0.1)
    guess = fit.predict({"t": t}, of="m")
    assert np.all(np.abs(guess.mean - mean) < 4 * guess.sd)
    assert guess.sd.max() < 0.003


def soil(t, z):
    depth = np.sqrt(2 * 0.3 / 3)
    return 10 + 4 * np.exp(-z / depth) * np.cos(3 * t - z / depth)


def test_one_column_for_each_sensor():
    t, rng = np.linspace(0, 6, 80), np.random.default_rng(0)
    table = {"t": t} | {f"T{z}": soil(t, z / 100) + rng.normal(0, 0.05, 80) for z in (10, 30, 60)}
    lets = "\n".join(f"let T{z} = T at z = {z / 100}" for z in (10, 30, 60))
    assert_covers(pdekern.fit("domain t, z\nT_t = D*T_zz\n" + lets, table), D=0.3)


def test_a_boundary_value_known_as_a_logged_series():
    t, z = grid(np.linspace(0, 6, 40), [0.2, 0.5, 0.9])
    logged = np.linspace(0, 6, 600)
    fit = pdekern.fit(
        "domain t in [0, 6], z in [0, inf)\ninput air(t)\nT_t = D*T_zz\nT = air(t) at z = 0",
        noisy({"t": t, "z": z, "T": soil(t, z)}, 0.02, 0, "T"),
        inputs={"air": {"t": logged, "air": soil(logged, 0)}},
    )
    assert_covers(fit, D=0.3)


def test_a_source_that_steps():
    text, steps = (
        "domain t in [0, 4]\ninput f(t) steps\ny' = f(t) - k*y\ny = 0 at t = 0",
        {"t": [0, 1, 2.5, 4], "f": [2, 0, 1, 1]},
    )
    t = np.linspace(0.1, 4, 40)
    y = sum(
        jump / 1.5 * -np.expm1(-1.5 * np.maximum(t - start, 0)) for start, jump in ((0, 2), (1, -2), (2.5, 1))
    )
    np.testing.assert_allclose(
        pdekern.simulate(text, {"k": 1.5}, {"t": t}, inputs={"f": steps})["y"], y, atol=1e-6
    )
    with pytest.raises(pdekern.DataError, match="needs it from 0 to 4"):
        pdekern.fit(text, {"t": t, "y": y}, inputs={"f": {"t": [0, 0.5, 1], "f": [2, 0, 1]}})


@pytest.mark.parametrize("start", ["", "a = 1 at t = 0; b = 0 at t = 0"])
def test_a_field_that_is_never_measured(start):
    t = np.linspace(0, 8, 60)
    a, b = solve_ivp(
        lambda _, y: [-0.9 * y[0] + 0.3 * y[1], 0.9 * y[0] - 0.5 * y[1]],
        (0, 8),
        [1, 0],
        t_eval=t,
        rtol=1e-10,
        atol=1e-12,
    ).y
    fit = pdekern.fit(
        "a_t = -k*a + 0.3*b; b_t = k*a - 0.5*b\n" + start, noisy({"t": t, "a": a}, 0.003, 0, "a")
    )
    assert_covers(fit, k=0.9)
    seen, unseen = (fit.predict({"t": t}, of=name) for name in "ab")
    assert np.all(np.abs(unseen.mean - b) <= 4 * unseen.sd + 1e-6)
    assert start or unseen.sd.mean() > seen.sd.mean()


def test_two_layers():
    x = np.linspace(0.05, 1.95, 30)
    flux = 1 / (1 / 0.5 + 1 / 2.0)
    u = np.where(x < 1, flux * x / 0.5, 1 - flux * (2 - x) / 2.0)
    text = (
        "domain t in [0, 30], x in [0, 2]\nconst k1 = 0.5\nu_t = d(if(x < 1, k1, k2)*u_x, x)\n"
        "u = 0 at t = 0\nu = 0 at x = 0\nu = 1 at x = 2"
    )
    fit = pdekern.fit(text, noisy({"t": np.full(30, 30.0), "x": x, "u": u}, 0.002, 0))
    assert_covers(fit, k2=2.0)
    left, right = fit.predict({"t": 30, "x": [1 - 1e-9, 1 + 1e-9]}, of="u_x").mean
    assert 0.5 * left == pytest.approx(fit.params["k2"] * right, rel=1e-4)


def test_a_conductivity_that_varies_in_an_unknown_way():
    text, table, x, truth = varying_conductivity(seed=0)
    fit = pdekern.fit(text, table)
    band = fit.predict({"x": x}, of="k")
    assert not fit.params
    assert np.all(np.abs(band.mean - truth) < 4 * band.sd)
    assert np.median(band.sd / truth) < 0.1


def test_a_disc():
    rng = np.random.default_rng(0)
    radius, angle = np.sqrt(rng.random(60)), rng.uniform(0, 2 * np.pi, 60)
    table = {"x": radius * np.cos(angle), "y": radius * np.sin(angle), "u": (j0(2 * radius) / j0(2) - 1) / 4}
    text = "domain x, y\nwhere x^2 + y^2 <= 1\nlap(u) + k*u = -1\nu = 0 at x^2 + y^2 = 1"
    fit = pdekern.fit(text, noisy(table, 0.01, 0))
    assert_covers(fit, k=4.0)
    assert abs(fit.predict({"x": 0.6, "y": 0.8}).mean) < 0.005
    with pytest.raises(pdekern.DataError, match="outside"):
        fit.predict({"x": 0.9, "y": 0.9})


LYNX = """
param alpha, gamma > 0 ~ normal(1, 0.5)
param beta, delta > 0 ~ normal(0.05, 0.05)
param hare0, lynx0 ~ lognormal(log(10), 1)
param s1, s2 ~ lognormal(-1, 1)
hare_t = (alpha - beta*lynx)*hare
lynx_t = (delta*hare - gamma)*lynx
hare = hare0 at t = 0
lynx = lynx0 at t = 0
noise hare ~ lognormal(s1)
noise lynx ~ lognormal(s2)
"""


def test_lynx_and_hare_posterior(public_data):
    draws = pdekern.fit(LYNX, public_data("lynx_hare")).sample(jobs=1).draws
    reference = {
        "alpha": (0.547, 0.063),
        "beta": (0.0277, 0.0042),
        "gamma": (0.8, 0.089),
        "delta": (0.0241, 0.0035),
        "s1": (0.248, 0.043),
    }
    for name, (mean, sd) in reference.items():
        assert abs(draws[name].mean() - mean) < sd / 4, name
        assert draws[name].std() == pytest.approx(sd, rel=0.2), name


def test_scratch_assay_from_its_measured_start(public_data):
    table = pd.read_csv(public_data("scratch_assay")).query("x >= 75")
    text = (
        "domain t in [0, 48], x in [75, 1875]\ninput u0(x)\nu_t = D*u_xx + r*u*(1 - u/0.0017)\n"
        "u = u0(x) at t = 0\nu_x = 0 at x = 75\nu_x = 0 at x = 1875"
    )
    published = zip((310, 250, 720, 570, 760, 1030), (0.044, 0.044, 0.048, 0.049, 0.054, 0.064), strict=True)
    for (_, rows), (D, r) in zip(table.groupby("seeding"), published, strict=True):
        start = rows.query("t == 0")[["x", "u"]].rename(columns={"u": "u0"})
        fit = pdekern.fit(text, rows.query("t > 0"), inputs={"u0": start})
        assert fit.params["D"] == pytest.approx(D, rel=0.08)
        assert fit.params["r"] == pytest.approx(r, rel=0.03)


def test_an_arrhenius_rate_from_runs_at_four_temperatures():
    T, t = grid([298.15, 308.15, 318.15, 328.15], np.linspace(0, 3600, 13))
    table = {"run": T, "T": T, "t": t, "c": 0.05 * np.exp(-2e9 * np.exp(-72000 / (8.314 * T)) * t)}
    text = "runs by run\nconst T per run\nc_t = -A*exp(-Ea/(8.314*T))*c"
    assert_covers(pdekern.fit(text, noisy(table, 2e-4, 0, "c")), Ea=72000)


@pytest.mark.parametrize("seed", [1, 9, 10])
def test_a_steady_wall_of_two_layers(seed):
    x, flux = np.repeat([0.02, 0.06, 0.09, 0.11, 0.13, 0.15], 3), 25 / (0.1 / 0.8 + 0.06 / 0.04 + 1 / 8)
    u = 268 + flux * (np.minimum(x, 0.1) / 0.8 + np.maximum(x - 0.1, 0) / 0.04)
    text = "domain x in [0, 0.16]\nd(if(x < 0.1, k1, k2)*u_x, x) = 0\nu = 268 at x = 0\n"
    fit = pdekern.fit(text + "k2*u_x = 8*(293 - u) at x = 0.16", noisy({"x": x, "u": u}, 0.05, seed))
    assert_covers(fit, k1=0.8, k2=0.04)


def test_a_reactant_that_starts_at_exactly_zero():
    text = (
        "domain t in [0, 1], x in [0, 1]\na_t = a_xx - k*a*b; b_t = -k*a*b\na = 0 at t = 0; b = 1 at t = 0\n"
    )
    table = pdekern.simulate(text + "a = 2 at x = 0; a_x = 0 at x = 1", {"k": 1.5}, {"t": [0.5, 1], "x": 0})
    np.testing.assert_allclose(table["b"], np.exp(-3 * table["t"]), atol=1e-4)
