"""Unknown functions with features far narrower than their range, and draws of whole functions."""

import numpy as np
import pytest
from references import noisy
from scipy.integrate import cumulative_trapezoid

import pdekern

SOURCES = {
    "spike": lambda t: 1 + 30 * np.exp(-(((t - 6.3) / 0.06) ** 2)),
    "step": lambda t: np.where(t < 3.705, 4.0, -2.0),
    "many cycles": lambda t: 20 * np.sin(50 * t),
    "zero mean": lambda t: 3 * np.sin(0.2 * np.pi * t),
}


@pytest.mark.parametrize("name", SOURCES)
def test_the_band_follows_the_source_of_a_tank(name):
    t, fine = np.linspace(0.01, 10, 1000), np.linspace(0, 10, 200_001)
    level = np.exp(-fine) * cumulative_trapezoid(np.exp(fine) * SOURCES[name](fine), fine, initial=0)
    table = noisy({"t": t, "u": np.interp(t, fine, level)}, 0.005, 0)
    fit = pdekern.fit("domain t in [0, 10]; param q(t); u_t = q - u; u = 0 at t = 0", table)
    guess, truth = fit.predict({"t": t}, of="q"), SOURCES[name](t)
    assert np.linalg.norm(guess.mean - truth) < 0.08 * np.linalg.norm(truth)
    # A level stretch is one estimate, so the share of points inside the band would be a matter of chance.
    z = (guess.mean - truth) / guess.sd
    assert np.sqrt(np.mean(z**2)) < 2.5 and np.abs(z).max() < 6
    assert fit.noise["u"] == pytest.approx(0.005, rel=0.15)


TANK = "domain t in [0, 10]; u = 0 at t = 0; "
TIMES, FINE = np.linspace(0.1, 10, 100), np.linspace(0, 10, 1001)


def tank_level(source, rate=1.0):
    """At TIMES, for sources along the last axis at FINE."""
    growth = np.exp(rate * FINE)
    return (cumulative_trapezoid(growth * source, FINE, initial=0) / growth)[..., 10::10]


TABLE = noisy({"t": TIMES, "u": tank_level(2 + np.sin(FINE))}, 0.02, 0)


@pytest.mark.parametrize("declared", ["param q(t)", "param q(t) in [0, 9]; noise u ~ normal(0.02)"])
def test_drawn_functions_fill_the_band_and_need_no_chain(declared):
    fit, stages = pdekern.fit(f"{TANK}{declared}; u_t = q - u", TABLE), []
    post = fit.sample(1000, 2, progress=stages.append)
    assert "drawing q" in stages and not any("chains" in stage for stage in stages) and not post.warnings
    assert post.draws["q"].shape == (2, 1000, 201) and list(post.points) == ["t"]
    band, draws = fit.predict(post.points, of="q"), post.draws["q"].reshape(2000, -1)
    assert np.abs((draws.mean(axis=0) - band.mean) / band.sd).max() < 4.5 / np.sqrt(2000)
    assert np.abs(draws.std(axis=0) / band.sd - 1).max() < 4.5 / np.sqrt(4000) + 0.02  # the noise varies too
    assert "q is drawn at 201 points in t" in post.summary()


def test_each_drawn_function_fits_the_data_with_its_own_parameters():
    """The data fix only q/C, so C keeps its wide prior, and q must follow it closely."""
    fit = pdekern.fit(TANK + "param q(t) > 0; param C ~ lognormal(0, 0.3); u_t = q/C - u", TABLE)
    post = fit.sample(1000, 1, points={"t": FINE})
    logs, size = np.log(post.draws["C"]), post.ess["C"]
    assert abs(logs.mean()) < 4.5 * 0.3 / np.sqrt(size) and abs(logs.std() / 0.3 - 1) < 4.5 / np.sqrt(size)
    errors = tank_level(post.draws["q"] / post.draws["C"][..., None]) - TABLE["u"]
    squares = np.sum(errors**2, axis=-1) / post.draws["u.noise"] ** 2
    # Under Jeffreys' prior, each draw's is chi-squared with a degree of freedom for each reading.
    assert abs(np.median(squares) - 100) < 5 and np.quantile(squares, 0.9) < 130
    assert post.to_arviz().posterior["q"].shape == (1, 1000, 1001)


def test_the_noise_drawn_directly_is_that_of_the_chains():
    fit = pdekern.fit(TANK + "param q(t); u_t = q - u", TABLE)
    direct, exact = (fit.sample(600, 1, warmup=50, exact=flag, points={"t": 5}) for flag in (False, True))
    for name in ("u.noise", "q"):
        first, second = direct.draws[name], exact.draws[name]
        error = 4.5 * np.sqrt(2 / min(exact.ess["u.noise"], 600))
        assert abs(first.mean() - second.mean()) < error * first.std()
        assert abs(first.std() / second.std() - 1) < error


def test_functions_of_different_coordinates_are_drawn_side_by_side():
    t, x = (each.ravel() for each in np.meshgrid(np.linspace(0.1, 1, 10), np.linspace(0, 2, 9)))
    model = "domain t in [0, 1], x in [0, 2]; param f(x), q(t); u_t = 0.1*u_xx + q; u = f at t = 0"
    fit = pdekern.fit(
        model + "; u_x = 0 at x = 0; u_x = 0 at x = 2", noisy({"t": t, "x": x, "u": t * t}, 0.01, 0)
    )
    post = fit.sample(200, 1)
    np.testing.assert_allclose([post.points["t"], post.points["x"]], np.linspace([0, 0], [1, 2], 201).T)
    for name, truth in {"q": 2 * post.points["t"], "f": 0}.items():
        assert np.all(
            np.abs(post.draws[name][0].mean(axis=0) - truth) < 4.5 * post.draws[name][0].std(axis=0)
        )


def test_what_cannot_be_drawn_is_refused():
    fit = pdekern.fit(TANK + "param q(t); u_t = q - u", TABLE)
    for points, message in (({"x": 1}, "No column for t"), ({"t": 11}, "outside"), ({"t": []}, "no points")):
        with pytest.raises(pdekern.DataError, match=message):
            fit.sample(points=points)
    with pytest.raises(pdekern.DataError, match="or give fewer points"):
        fit.sample(10**6)
    with pytest.raises(pdekern.DataError, match="the model has none"):
        pdekern.fit(TANK + "u_t = q + sin(t) - u", TABLE).sample(points={"t": 1})
    x = np.linspace(0, 1, 40)
    rod = "domain x in [0, 1]; param k(x) > 0; d(k*u_x, x) = 0; u = 0 at x = 0; u = 1 at x = 1"
    with pytest.raises(pdekern.FitError, match="do not fix the level of k"):
        pdekern.fit(rod, noisy({"x": x, "u": (x + x * x) / 2}, 0.003, 0)).sample()
