"""Fits under exact and composed kernels, of models with no equation, and of complex fields."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats

import pdekern
from pdekern import DataError, FitError, fit
from pdekern.runtime.methods import exact

HELMHOLTZ = "domain x, y; param k > 0; lap(u) + k^2*u = 0"
INSIDE = np.random.default_rng(9).uniform(0.1, 0.9, (200, 2))


def table(X, **columns):
    return dict(zip("xy", X.T, strict=True), **columns)


def assert_band(found, of, truth, error):
    guess = found.predict(table(INSIDE), of=of)
    assert np.linalg.norm(guess.mean - truth) < error * np.linalg.norm(truth)
    assert np.mean(np.abs(guess.mean - truth) < 3 * guess.sd) > 0.9


def waves(seed, k, count, noise):
    """A table of plane waves from all directions, and their values inside."""
    rng = np.random.default_rng(seed)
    (angles, phases), X = rng.uniform(0, 2 * np.pi, (2, 30)), rng.random((count, 2))
    u, inside = (
        np.cos(k * P @ [np.cos(angles), np.sin(angles)] + phases).sum(axis=1) / 4 for P in (X, INSIDE)
    )
    return table(X, u=rng.normal(u, noise)), inside


def test_wavenumber_is_found_with_honest_errors():
    fits = [fit(HELMHOLTZ, waves(seed, 25, 120, 0.1)[0], kernel="exact") for seed in range(8)]
    squares = sum(((one.params["k"] - 25) / one.sd["k"]) ** 2 for one in fits)
    assert 0.001 < stats.chi2.cdf(squares, len(fits)) < 0.999


def test_auto_uses_the_exact_kernel_and_the_fit_is_whole(tmp_path):
    data, truth = waves(0, 25, 200, 0.05)
    found = fit(HELMHOLTZ, data)
    assert found.params == fit(HELMHOLTZ, data, kernel="exact").params and not found.warnings
    u, u_xx, u_yy = (found.predict(table(INSIDE), of=name).mean for name in ("u", "u_xx", "u_yy"))
    np.testing.assert_allclose(u_xx + u_yy, -(found.params["k"] ** 2) * u, atol=1e-6)
    found.save(tmp_path / "fit")
    loaded = pdekern.load(tmp_path / "fit")
    assert_band(loaded, "u", truth, 0.06)
    np.testing.assert_allclose(*(one.predict(table(INSIDE)).sd for one in (loaded, found)))
    assert loaded.sample(300, 2, jobs=1).draws["k"].std() == pytest.approx(found.sd["k"], rel=0.25)


def test_log_likelihood_is_that_of_the_bessel_kernel():
    data = waves(1, 10, 60, 0.05)[0]
    found, X = fit(HELMHOLTZ, data), np.c_[data["x"], data["y"]]
    shape = special.j0(found.params["k"] * np.linalg.norm(X[:, None] - X, axis=2))
    each = (v * shape + found.noise["u"] ** 2 * np.eye(60) for v in np.geomspace(0.1, 10, 60))
    assert found.log_likelihood == pytest.approx(
        max(stats.multivariate_normal(cov=K).logpdf(data["u"]) for K in each), abs=0.1
    )


def test_long_table_agrees_with_one_factor(monkeypatch):
    data, truth = waves(2, 20, 900, 0.1)
    whole = fit(HELMHOLTZ, data, kernel="exact")
    monkeypatch.setattr(exact, "_DENSE", 500)
    monkeypatch.setattr(exact, "_TUNED", 300)
    reduced = fit(HELMHOLTZ, data, kernel="exact")
    assert reduced.params["k"] == pytest.approx(whole.params["k"], abs=0.3 * whole.sd["k"])
    assert reduced.sd["k"] == pytest.approx(whole.sd["k"], rel=0.1)
    np.testing.assert_allclose(*(one.predict(table(INSIDE)).sd for one in (reduced, whole)), rtol=0.15)
    assert_band(reduced, "u", truth, 0.05)


def test_field_near_a_source_is_not_taken_for_plane_waves():
    rng = np.random.default_rng(0)
    X = rng.random((300, 2))
    data = table(X, u=rng.normal(special.y0(12 * np.hypot(X[:, 0] + 0.1, X[:, 1] - 0.5)), 0.005))
    with pytest.raises(FitError, match="source"):
        fit(HELMHOLTZ, data, kernel="exact")


def test_field_of_line_charges_from_both_components():
    def field(X):
        z = X @ [1, 1j]
        return np.conj(40 + 1 / (z + 0.2 - 0.5j) - 2 / (z - 0.4 - 1.3j)).view(float).reshape(-1, 2)

    rng = np.random.default_rng(0)
    X = rng.random((100, 2))
    a, b = rng.normal(field(X), 0.02).T
    found = fit("domain x, y; field a, b; let E = (a, b); div(E) = 0; curl(E) = 0", table(X, a=a, b=b))
    assert_band(found, "E", field(INSIDE), 3e-4)
    assert list(found.predict_table(table(INSIDE), of="E")) == ["x", "y", "E.x", "E.x.sd", "E.y", "E.y.sd"]


def test_stream_function_with_no_equation():
    rng = np.random.default_rng(0)
    x, y = (X := rng.random((80, 2))).T
    u, v = rng.normal([np.sin(4 * x) * np.cos(2 * y), -2 * np.cos(4 * x) * np.sin(2 * y)], 0.02)
    model = "domain x, y; let u = psi_y; let v = -psi_x; let turn = v_x - u_y"
    assert_band(
        fit(model, table(X, u=u, v=v)), "turn", 10 * np.sin(4 * INSIDE[:, 0]) * np.sin(2 * INSIDE[:, 1]), 0.03
    )
    with pytest.raises(FitError, match="no equation does not serve conditions"):
        fit(model + "; psi = 0 at x = 0", table(X, u=u, v=v))


def test_composed_kernel_finds_its_period(tmp_path):
    rng = np.random.default_rng(0)

    def u(t, x):
        return np.exp(-0.02 * (2 * np.pi) ** 2 * t) * np.sin(2 * np.pi * x)

    t, x = rng.uniform(0, [1, 2.5], (100, 2)).T
    data = {"t": t, "x": x, "u": rng.normal(u(t, x), 0.02)}
    fit("u_t = D*u_xx", data, kernel="se(t)*periodic(x)").save(tmp_path / "fit")
    found = pdekern.load(tmp_path / "fit")
    assert abs(found.params["D"] - 0.02) < 3.5 * found.sd["D"] < 0.003
    # Only a periodic kernel knows the field two periods past the readings.
    assert found.predict({"t": 0.5, "x": 4.25}).mean == pytest.approx(u(0.5, 4.25), abs=0.03)
    with pytest.raises(DataError, match="Matérn kernels alone"):
        fit("u_t = D*u_xx", data, "pmle", kernel="se(t)*periodic(x)")


def test_complex_field_from_a_file(tmp_path):
    rng = np.random.default_rng(0)
    t, x = rng.random((2, 100))
    h = np.exp(-(0.1 + 0.2j) * np.pi**2 * t) * np.sin(np.pi * x)
    frame = pd.DataFrame({"t": t, "x": x, "psi": h + rng.normal(0, 0.01, (100, 2)) @ [1, 1j]})
    frame.to_csv(tmp_path / "wave.csv", index=False)
    model = "domain t in [0, 1], x in [0, 1]; field h complex; h_t = (a + i*b)*h_xx"
    model += "; h = sin(pi*x) at t = 0; h = 0 at boundary"
    found = fit(model, tmp_path / "wave.csv", columns={"h": "psi"})
    assert all(
        abs(found.params[name] - true) < 3.5 * found.sd[name] < 0.003
        for name, true in (("a", 0.1), ("b", 0.2))
    )
    np.testing.assert_allclose(found.predict(frame[["t", "x"]]).mean, h, atol=0.005)
    np.testing.assert_allclose(found.predict({"t": 0, "x": 0}, of="h_x").mean, np.pi, atol=0.02)
    with pytest.raises(DataError, match=r"is real, and h is complex"):
        fit(model, {"t": t, "x": x, "h": h.real})


def test_a_harmonic_field_is_not_predicted_among_its_sources():
    X = np.random.default_rng(0).random((200, 2))
    data = table(X, u=np.random.default_rng(1).normal(np.log(np.hypot(X[:, 0] - 0.5, X[:, 1] + 0.1)), 0.005))
    with pytest.raises(DataError, match="y = -1 is outside the range of the fit"):
        fit("domain x, y; lap(u) = 0", data).predict({"x": 0.5, "y": -1.0})


def test_readings_on_a_line_are_continued_to_the_side_with_no_sources():
    def slope(x, y):
        return (1 / (x + 1j * (y + 0.3)) ** 2).real

    x = np.linspace(-3, 3, 150)
    data = {"x": x, "y": 0 * x, "u": np.random.default_rng(0).normal(slope(x, 0), 0.02)}
    with pytest.raises(FitError, match=r"y in \[0, inf\)"):
        fit("domain x, y in [0, 2]; lap(u) = 0", data)
    above = fit("domain x, y in [0, inf); lap(u) = 0", data).predict({"x": x[50:100], "y": 0.5})
    assert np.all(np.abs(above.mean - slope(x[50:100], 0.5)) < np.minimum(4 * above.sd, 0.05))


@pytest.mark.parametrize("most", [2500, 500])
def test_correlated_noise_widens_the_bands(most, monkeypatch):
    monkeypatch.setattr(exact, "_DENSE", most)
    rng, X = np.random.default_rng(0), np.indices((25, 25)).reshape(2, -1).T[:, ::-1] / 24
    white, drift = rng.normal(0, 0.05, 625), signal.lfilter([0.6], [1, -0.8], rng.normal(0, 0.05, 625))
    u, model = np.cos(6 * X[:, 0] + 8 * X[:, 1]), "domain x, y; lap(u) + 100*u = 0"
    plain, wide = (fit(model, table(X, u=u + noise)).predict(table(INSIDE)).sd for noise in (white, drift))
    assert np.median(wide / plain) > 1.4  # over a few readings, such a drift adds up to 3 times as fast


def test_a_model_of_only_lets_may_have_one_coordinate():
    t = np.linspace(0, 6, 60)
    found = fit(
        "domain t; field y; let rate = y_t", {"t": t, "y": np.random.default_rng(0).normal(np.sin(t), 0.02)}
    )
    rate = found.predict({"t": t}, of="rate")
    assert np.all(np.abs(rate.mean - np.cos(t)) < 4 * rate.sd) and np.median(rate.sd) < 0.05


def test_band_above_a_flat_survey_allows_for_sources_of_one_sign():
    rng, sources = (
        np.random.default_rng(3),
        np.array([[-0.6, 0.2, -0.5], [0.5, -0.4, -0.7], [0.1, 0.8, -0.4]]),
    )

    def potential(points):
        return np.sum(1 / np.linalg.norm(points[:, None] - sources, axis=2), axis=1)

    sites = np.column_stack([rng.uniform(-2, 2, (200, 2)), np.zeros(200)])
    table = dict(zip("xyz", sites.T, strict=True), V=potential(sites) + rng.normal(0, 0.01, 200))
    fit = pdekern.fit("domain x, y, z in [0, inf); lap(V) = 0", table)
    above = np.column_stack([rng.uniform(-1.5, 1.5, (50, 2)), rng.uniform(0.1, 1, 50)])
    guess = fit.predict(dict(zip("xyz", above.T, strict=True)))
    assert np.all(np.abs(guess.mean - potential(above)) < 2.5 * guess.sd)
    assert np.median(guess.sd) < 0.5 * table["V"].std()
    slope = fit.predict(dict(zip("xyz", above.T, strict=True)), of="V_z")
    true = (potential(above + 1e-6 * np.eye(3)[2]) - potential(above)) / 1e-6
    assert np.all(np.abs(slope.mean - true) < 2.5 * slope.sd)
