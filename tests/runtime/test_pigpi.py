"""`pigpi` and `two-stage`, against independent solutions. Errors are held to 4 standard deviations."""

from functools import cache

import numpy as np
import pytest
import references
from scipy.optimize import curve_fit
from scipy.stats import binom

import pdekern

BOTH = pytest.mark.parametrize("method", ["pigpi", "two-stage"])
BURGERS = references.BURGERS + references.BURGERS_CONDITIONS
SPRING = "field p, v; let force = -k*p - c*v; p_t = v; v_t = force"
HEAT = "u_t = D*u_xx + q"
T = np.linspace(0, 10, 60)


def spring(t, k=4.0, c=0.3, along=1.0, across=0.0, order=0):
    rate = -c / 2 + 1j * np.sqrt(k - c**2 / 4)
    return ((along + 1j * across) * rate**order * np.exp(rate * t)).real


def heat_table(seed, noise=0.01):
    t, x = references.grid(np.linspace(0, 1, 10), np.linspace(0, 3, 12))
    u = np.exp(-0.5 * t) * np.cos(x) + 0.5 * np.exp(-2 * t) * np.sin(2 * x) + 0.2 * t
    return references.noisy({"t": t, "x": x, "u": u}, noise, seed)


def assert_recovers(fit, **truth):
    for name, value in truth.items():
        assert abs(fit.params[name] - value) < 4 * fit.sd[name], name


@cache
def burgers():
    return pdekern.fit(BURGERS, references.noisy(references.burgers(), 0.01, 0), "pigpi")


def test_burgers_with_conditions_is_near_the_cramer_rao_bound():
    fit, exact = burgers(), references.burgers()
    slopes = np.array(
        [(references.burgers(*np.add(h, (1, 0.1)))["u"] - exact["u"]) / 1e-4 for h in 1e-4 * np.eye(2)]
    )
    bound = 0.01 * np.sqrt(np.linalg.inv(slopes @ slopes.T).diagonal())
    assert_recovers(fit, a=1, nu=0.1)
    assert np.all((np.sqrt(fit.cov.diagonal()) > 0.9 * bound) & (np.sqrt(fit.cov.diagonal()) < 1.4 * bound))
    assert fit.noise["u"] == pytest.approx(0.01, rel=4 / np.sqrt(800))
    assert fit.details.augmented
    assert not fit.warnings


def test_the_field_is_closer_than_the_readings_and_meets_its_conditions():
    fit, exact = burgers(), references.burgers()
    guess = fit.predict({"t": exact["t"], "s": exact["s"]})
    assert np.std(guess.mean - exact["u"]) < 0.004
    assert np.mean(np.abs(guess.mean - exact["u"]) < 1.96 * guess.sd) > 0.85
    assert np.abs(fit.predict({"t": np.linspace(0.01, 0.09, 9), "s": 0}, of="u_s").mean).max() < 0.1


@pytest.mark.parametrize(
    "make",
    [burgers, lambda: pdekern.fit(HEAT, heat_table(0), "pigpi", augment=False)],
    ids=["augmented", "refactorised"],
)
def test_the_gradient_of_the_density(make):
    density, rng = make().findings.outcomes[0].density, np.random.default_rng(0)
    root = np.linalg.inv(np.linalg.cholesky(density.curvature())).T
    state = density.mode + root @ rng.normal(size=len(root))
    for direction in (*root.T[:3], root @ rng.normal(size=len(root))):
        difference = (density(state + 0.05 * direction)[0] - density(state - 0.05 * direction)[0]) / 0.1
        assert density(state)[1] @ direction == pytest.approx(difference, rel=0.01, abs=0.02)


@pytest.mark.parametrize(
    "settings", [{"augment": False}, {"reduction": 1}, {"tempering": False, "collocation": 200}]
)
def test_each_form_gives_the_same_answer(settings):
    usual, other = (pdekern.fit(HEAT, heat_table(0), "pigpi", **given) for given in ({}, settings))
    assert_recovers(other, D=0.5, q=0.2)
    assert abs(other.params["D"] - usual.params["D"]) < usual.sd["D"]
    assert len(other.details.points) == settings.get("collocation", len(usual.details.points))


def test_reduction_keeps_the_stated_share_of_the_eigenvalues():
    details = pdekern.fit(HEAT, heat_table(0), "pigpi", reduction=0.9999).details
    scaled = details.points / details.hyper["u"][1:]
    values = np.linalg.eigvalsh(np.exp(-0.5 * np.sum((scaled[:, None] - scaled) ** 2, axis=2)))[::-1]
    assert details.modes["u"] == np.argmax(np.cumsum(values) >= 0.9999 * values.sum()) + 1


@BOTH
def test_intervals_cover(method):
    fits = [pdekern.fit(HEAT, heat_table(seed), method) for seed in range(30)]
    for name, value in (("D", 0.5), ("q", 0.2)):
        covered = sum(fit.interval()[name][0] <= value <= fit.interval()[name][1] for fit in fits)
        assert covered >= binom.ppf(1e-3, 30, 0.95)
        assert np.mean([fit.sd[name] for fit in fits]) < 2.5 * np.std([fit.params[name] for fit in fits])


@BOTH
def test_units_and_offsets_do_not_matter(method):
    table = heat_table(1)
    plain = pdekern.fit(HEAT, table, method)
    other = pdekern.fit(
        HEAT, {"t": 3600 * table["t"] + 1e5, "x": table["x"] / 1e3 - 7, "u": 1e3 * table["u"] + 273}, method
    )
    for name, factor in (("D", 1e-6 / 3600), ("q", 1e3 / 3600)):
        assert abs(other.params[name] / factor - plain.params[name]) < 0.02 * plain.sd[name]
        assert other.sd[name] / factor == pytest.approx(plain.sd[name], rel=0.02)


@BOTH
def test_a_missing_term_is_a_misfit(method):
    table = heat_table(0, noise=0.002)
    table["u"] = table["u"] + 0.3 * table["t"] * np.sin(1.5 * table["x"])
    assert "misfit" in [warning.code for warning in pdekern.fit(HEAT, table, method).warnings]


@pytest.mark.parametrize("scale", [1.0, 1e4])
def test_an_unobserved_field_is_as_good_as_the_exact_solution(scale):
    readings = spring(T) + np.random.default_rng(0).normal(0, 0.03, len(T))
    fit = pdekern.fit(SPRING, {"t": T, "p": scale * readings}, "pigpi")
    best, covariance = curve_fit(lambda t, *unknown: spring(t, *unknown), T, readings, [4, 0.3, 1, 0])
    sd = np.sqrt(covariance.diagonal()[:2])
    assert np.all(np.abs(list(fit.params.values()) - best[:2]) < 0.5 * sd)
    np.testing.assert_allclose(list(fit.sd.values()), sd, rtol=0.2)
    speed = fit.predict({"t": T}, of="v")
    assert np.all(np.abs(speed.mean - scale * spring(T, order=1)) < 4 * speed.sd)


def test_readings_of_a_let_are_used():
    noise = np.random.default_rng(2).normal(0, 0.03, (2, len(T)))
    table = {"t": T, "p": spring(T) + noise[0], "force": spring(T, order=2) + noise[1]}
    fit = pdekern.fit(SPRING, table, "pigpi")
    assert_recovers(fit, k=4, c=0.3)
    assert fit.sd["k"] < 0.008  # p alone gives 0.017
    assert fit.noise["force"] == pytest.approx(0.03, rel=4 / np.sqrt(120))
    with pytest.raises(pdekern.DataError, match="'let' force"):
        pdekern.fit(SPRING, {**table, "v": spring(T, order=1)}, "two-stage")


@BOTH
@pytest.mark.parametrize(
    ("start", "name"), [("x in [0, inf)", "'inf'"), ("x in [0, 3.5]; periodic x", "'periodic'")]
)
def test_what_a_method_cannot_serve_is_named(method, start, name):
    with pytest.raises(pdekern.DataError, match=name):
        pdekern.fit(f"domain t, {start}; {HEAT}", heat_table(0), method)


def test_two_stage_needs_every_field():
    with pytest.raises(pdekern.DataError, match="'v' is unobserved"):
        pdekern.fit(SPRING, {"t": T, "p": spring(T)}, "two-stage")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"augment": False}, "linear equations only"),
        ({"augment": "no"}, "True or False"),
        ({"reduction": 99.99}, "share of the variance"),
        ({"amplitude": 0}, "positive number"),
        ({"collocation": 9000}, "too many"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(pdekern.DataError, match=message):
        pdekern.fit(BURGERS, references.noisy(references.burgers(), 0.01, 0), "pigpi", **settings)
