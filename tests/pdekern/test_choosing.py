"""Evidence, rival models, optional terms and discovery, against closed forms."""

import json
import re
import sys
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from references import assert_covers
from scipy.integrate import solve_ivp
from scipy.stats import multivariate_normal, norm

import pdekern
from pdekern.cli import main
from pdekern.compiler.read.rewriting import with_numbers
from pdekern.runtime.selection.prior import log_prior_factor


def cooling(source=0.0, noise=0.01, seed=0):
    t = np.linspace(0, 4, 50)
    return {"t": t, "u": np.random.default_rng(seed).normal(source + (1 - source) * np.exp(-t), noise)}


def slab(decay=0.0, drift=0.0, count=200):
    rng = np.random.default_rng(0)
    t, x = rng.random((2, count))
    u = sum(np.exp(-(decay + 0.1 * w**2) * t) * np.sin(w * (x - drift * t) + w) for w in (1, 3, 7))
    return {"t": t, "x": x, "u": rng.normal(u, 0.005)}


def chosen(fit):
    return {name for name, chance in fit.inclusion.items() if chance > 0.5}


@pytest.mark.parametrize("solver", ["spline", "kernel"])
def test_evidence_under_declared_priors_is_the_closed_form(solver):
    t = np.linspace(0.1, 2, 70)
    u = np.random.default_rng(1).normal(0.5 + 1.3 * t, 0.1)
    model = "param a ~ normal(1, 2); param b ~ normal(0, 0.5); noise u ~ normal(0.1); u_t = a; u = b at t = 0"
    right = multivariate_normal(t, 4 * np.outer(t, t) + 0.25 + 0.01 * np.eye(len(t))).logpdf(u)
    assert pdekern.fit(model, {"t": t, "u": u}, solver=solver).log_evidence == pytest.approx(right, abs=0.3)


def test_default_prior_ignores_units_zeros_and_reciprocals():
    table = cooling(0.3)
    usual = pdekern.fit("u_t = -k*(u - a)", table).log_evidence
    other = {"t": 3600 * table["t"], "u": 273 + 50 * table["u"]}
    moved = pdekern.fit("u_t = -(u - a)/tau", other).log_evidence
    assert moved + 50 * np.log(50) == pytest.approx(usual, abs=0.5)


def test_correlated_noise_does_not_buy_a_term():
    t, wins = np.linspace(0, 4, 400), []
    for seed in range(4):
        noise = np.random.default_rng(seed).normal(0, 0.004, len(t))
        for k in range(1, len(t)):
            noise[k] += 0.9 * noise[k - 1]
        models = ["u_t = -k*u; u = 1 at t = 0", "u_t = -k*u + q; u = 1 at t = 0"]
        wins.append(pdekern.compare(models, {"t": t, "u": np.exp(-t) + noise}, jobs=1).index[0] == models[0])
    assert all(wins)


@pytest.mark.parametrize(("source", "best"), [(0.0, "plain"), (0.2, "fed")])
def test_compare_ranks_and_survives_a_failure(source, best):
    models = {"plain": "u_t = -k*u", "broken": "u_t = -k*(u", "fed": "u_t = -k*u + q"}
    table = pdekern.compare(models, cooling(source, seed=1), jobs=1)
    assert table.index[0] == best and table["probability"][best] > 0.9
    assert table.index[-1] == "broken" and table["error"]["broken"]
    assert table["probability"].sum() == pytest.approx(1)
    assert len(table.plot().axes[0].patches) == 3
    plt.close("all")


def test_compare_refuses_what_cannot_be_compared():
    with pytest.raises(pdekern.DataError, match="two models"):
        pdekern.compare({"one": "u_t = -k*u"}, cooling())
    with pytest.raises(pdekern.DataError, match="same readings"):
        pdekern.compare(["u_t = -k*u", "u_t = -k*u; v_t = u"], cooling() | {"v": np.arange(50.0)})


@pytest.mark.parametrize(
    ("text", "numbers", "right"),
    [
        ("param a, b optional; u_t = a*u - b*u^2", {"a": "0"}, "param b; u_t = -b*u^2"),
        ("u_t + v*u_x = D*u_xx  # m, s", {"v": "-2", "D": "1e-09"}, "u_t - 2*u_x = 1e-09*u_xx  # m, s"),
        ("param k in [0, 1]\nu_t = -u/k", {"k": "0.5"}, "const k = 0.5\nu_t = -u/k"),
        ("param f(t), k > 0; u_t = f - k*u", {"k": "2"}, "param f(t) > 0; u_t = f - 2*u"),
        ("param a optional; u_t = a*u_xx - u", {"a": "0"}, "domain t, x\nu_t = -u"),
    ],
)
def test_numbers_are_written_in(text, numbers, right):
    assert with_numbers(text, numbers) == right


def test_optional_is_still_a_name():
    assert pdekern.compile("param optional; u_t = optional*u").module.PARAMETERS == ("optional",)
    with pytest.raises(pdekern.ModelError, match="optional"):
        pdekern.compile("runs by well; param k per run optional; u_t = k*u")
    with pytest.raises(pdekern.ModelError, match="at zero"):
        pdekern.fit("param tau optional; u_t = -u/tau", cooling())


def test_optional_terms_in_equations_and_conditions():
    model = "param q, b, e optional; u_t = -k*u + q + b*u^2; u = 1 + e at t = 0"
    table = cooling(0.3, 0.003, seed=1)
    fit = pdekern.fit(model, table)
    assert chosen(fit) == {"q"}
    assert_covers(fit, k=1, q=0.3)
    assert fit.params["b"] == 0 and fit.interval(0.2)["b"] == (0, 0) and fit.sd["b"] > 0
    assert "e" in chosen(pdekern.fit(model, table | {"u": 1.1 * table["u"]}))
    assert not pdekern.fit(fit.equation, table).params


def test_a_doubtful_term_is_averaged_over(tmp_path):
    table, start = cooling(0.010, seed=1), "; u = 1 at t = 0"
    fit = pdekern.fit("param q optional; u_t = -k*u + q" + start, table)
    both = pdekern.fit("u_t = -k*u + q" + start, table), pdekern.fit("u_t = -k*u" + start, table)
    chance = 1 / (1 + np.exp(both[1].log_evidence - both[0].log_evidence))
    assert 0.1 < chance < 0.9 and fit.inclusion["q"] == pytest.approx(chance, abs=0.02)
    lower, upper = fit.interval()["k"]
    assert all(lower < one.params["k"] < upper for one in both)
    guesses, guess = [one.predict({"t": 4.0}) for one in both], fit.predict({"t": 4.0})
    squares = [one.sd**2 + (one.mean - guess.mean) ** 2 for one in guesses]
    assert guess.sd == pytest.approx(np.sqrt(chance * squares[0] + (1 - chance) * squares[1]), rel=0.05)

    fit.save(tmp_path / "one.fit")
    loaded = pdekern.load(tmp_path / "one.fit")
    assert (loaded.inclusion, loaded.log_evidence) == (fit.inclusion, fit.log_evidence)
    assert loaded.predict({"t": 4.0}).sd == pytest.approx(guess.sd)


@pytest.mark.parametrize(
    ("extra", "term", "value"), [({"decay": 1.0}, "u", -1.0), ({"drift": 0.1}, "u_x", -0.1)]
)
def test_misfit_names_the_missing_term(extra, term, value):
    (warning,) = pdekern.fit("u_t = D*u_xx", slab(**extra)).warnings
    number, named = re.search(r"Adding '([-+] [\d.e-]+)\*(\S+)' to the right side", warning.message).groups()
    assert named == term and float(number.replace(" ", "")) == pytest.approx(value, rel=0.3)


def test_misfit_names_nothing_where_no_simple_term_helps():
    table = cooling(noise=0.002)
    table["u"] += 0.03 * np.sin(9 * table["t"])
    (warning,) = pdekern.fit("u_t = -k*u", table).warnings
    assert warning.code == "misfit" and "Adding" not in warning.message


def test_discovers_burgers_in_other_units(tmp_path):
    rng = np.random.default_rng(0)
    t, x = rng.random((2, 300)) * [[3], [6]]
    waves = [(k, a * np.exp(-0.2 * k**2 * t), k * x + p) for k, a, p in ((1, 0.6, 0), (2, 0.3, 1))]
    potential = 1 + sum(a * np.cos(angle) for _, a, angle in waves)  # Cole and Hopf's
    u = 0.4 * sum(k * a * np.sin(angle) for k, a, angle in waves) / potential
    table = {"t": 1e3 * t, "x": 1e-2 * x, "c": 50 * rng.normal(u, 0.02 * u.std())}
    found = pdekern.discover(table, "c")
    assert chosen(found) == {"c*c_x", "c_xx"} and not found.warnings
    assert_covers(found, **{"c*c_x": -1e-5 / 50, "c_xx": 0.2e-7})
    assert pdekern.compile(found.equation).module.PARAMETERS == ()
    found.save(tmp_path / "found.fit")
    assert repr(pdekern.load(tmp_path / "found.fit")) == repr(found)


def test_discovers_a_system():
    t, rng = np.linspace(0, 12, 80), np.random.default_rng(0)
    rates = lambda _, y: [y[0] - 0.1 * y[0] * y[1], 0.05 * y[0] * y[1] - 1.5 * y[1]]  # noqa: E731
    x, y = solve_ivp(rates, (0, 12), [10, 5], t_eval=t, rtol=1e-9).y
    found = pdekern.discover({"t": t, "x": rng.normal(x, 0.5), "y": rng.normal(y, 0.2)}, ["x", "y"], degree=1)
    right = {"x_t: x": 1, "x_t: x*y": -0.1, "y_t: x*y": 0.05, "y_t: y": -1.5}
    assert chosen(found) == set(right)
    assert_covers(found, **right)


def test_discover_says_when_no_equation_serves():
    t, rng = np.linspace(0, 10, 120), np.random.default_rng(0)
    with pytest.raises(pdekern.FitError, match="no equation in the library"):
        pdekern.discover({"t": t, "u": rng.normal(np.sin(2 * t), 0.02)})
    found = pdekern.discover({"t": t, "u": rng.normal(np.exp(-t / 3) + 0.005 * np.sin(3 * t), 0.002)})
    assert "no equation in the library" in found.warnings[0].message


def test_discover_warns_of_a_series_and_refuses_noise():
    t, rng = np.linspace(0, 8, 80), np.random.default_rng(0)
    found = pdekern.discover({"t": t, "u": rng.normal(np.exp(-4 * np.exp(-t)), 0.003)})  # Gompertz's law
    assert any("series" in warning.message for warning in found.warnings)
    with pytest.raises(pdekern.FitError, match="look like noise"):
        pdekern.discover({"t": rng.random(300), "x": rng.random(300), "u": rng.normal(5, 1, 300)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 9}, "order"),
        ({"of": "u_x"}, "u_t or u_tt"),
        ({"of": "w"}, "column for w"),
        ({"terms": ["a=b"]}, "one"),
    ],
)
def test_discover_refuses_bad_options(options, message):
    with pytest.raises(pdekern.DataError, match=message):
        pdekern.discover(cooling(), **options)


def test_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(cooling(0.3, 0.003)).to_csv("data.csv", index=False)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["pdekern", *words])
        with pytest.raises(SystemExit, match="0"):
            main()
        return json.loads(capsys.readouterr().out)

    rows = run(
        "compare", "u_t = -k*u", "u_t = -k*u + q", "data.csv", "--json", "--plot", "rank.png", "--jobs", "1"
    )
    assert rows[0]["model"] == "u_t = -k*u + q" and (tmp_path / "rank.png").stat().st_size
    found = run("discover", "data.csv", "--json", "--report", "found.html")
    assert found["inclusion"]["u"] > 0.9 and found["inclusion"]["1"] > 0.9
    assert "Needed" in (tmp_path / "found.html").read_text(encoding="utf-8")


def logistic(count):
    t = np.linspace(0, 24, count)
    return {"t": t, "N": np.random.default_rng(0).normal(1000 / (1 + 99 * np.exp(-0.5 * t)), 15)}


def suggested(message):
    number, named = re.search(r"Adding '([-+] [\d.e-]+)\*(\S+)' to the right side", message).groups()
    return named, float(number.replace(" ", ""))


@pytest.mark.parametrize("count", [13, 40])
def test_a_gross_misfit_names_its_term(count):
    (warning,) = pdekern.fit("N_t = r*N", logistic(count)).warnings
    assert warning.code == "misfit" and suggested(warning.message) == ("N^2", pytest.approx(-5e-4, rel=0.3))


def test_a_refusal_names_the_missing_term():
    t, rng = np.linspace(0, 60, 40), np.random.default_rng(0)
    rates = lambda _, y: [-4e-4 * y[0] * y[1], 4e-4 * y[0] * y[1] - 0.1 * y[1]]  # noqa: E731
    well, ill = rng.normal(solve_ivp(rates, (0, 60), [990, 10], t_eval=t, rtol=1e-9).y, 5)
    model = "S_t = -b*S*I; I_t = b*S*I; S = 990 at t = 0; I = 10 at t = 0"
    with pytest.raises(pdekern.FitError, match="right side of 'I_t") as caught:
        pdekern.fit(model, {"t": t, "S": well, "I": ill})
    assert suggested(str(caught.value)) == ("I", pytest.approx(-0.1, rel=0.2))


def test_a_model_far_behind_has_misfit():
    table = pdekern.compare(["N_t = r*N*(1 - N/K)", "N_t = r*(K - N)"], logistic(25), jobs=1)
    assert table["warnings"].tolist() == ["", "misfit"]


@pytest.mark.parametrize(("value", "sd", "lower"), [(0, 0.02, -np.inf), (0.1, 0.05, -np.inf), (0.3, 0.2, 0)])
def test_default_prior_is_the_mixture_that_the_manual_states(value, sd, lower):
    q = np.linspace(max(lower, -8), 8, 400_001)
    sizes = 4 * np.outer((1, -1), np.geomspace(0.015, 0.3, 5)).ravel()
    wide, faint = norm.pdf(q, value, 1), norm.pdf(q[:, None], sizes, 0.45 * np.abs(sizes)).mean(axis=1)
    likelihood = norm.pdf(q, value, sd)
    right = likelihood @ (wide + faint) / np.sum(wide + faint) / (likelihood @ wide * (q[1] - q[0]))
    bounds = SimpleNamespace(lower=np.array([lower]), upper=np.array([np.inf]), has_prior=np.array([False]))
    found = log_prior_factor(bounds, np.array([0]), *np.array([[value], [sd], [value], [1.0]]))
    assert found == pytest.approx(np.log(right), abs=0.1)


def test_a_plan_allows_for_a_term_in_doubt(tmp_path):
    table, start, times = cooling(0.006, seed=1), "; u = 1 at t = 0", {"t": np.linspace(0.1, 8, 80)}
    fit = pdekern.fit("param q optional; u_t = -k*u + q" + start, table)
    assert 0.1 < fit.inclusion["q"] < 0.5
    fit.save(tmp_path / "one.fit")
    right = pdekern.fit("u_t = -k*u + q" + start, table).design(times, 4)
    for one in (fit, pdekern.load(tmp_path / "one.fit")):
        plan = one.design(times, 4)
        assert plan.sd == pytest.approx(right.sd, rel=0.02) and plan.points["t"].max() == 8


def test_a_plan_asks_for_a_start_that_shows_something():
    with pytest.raises(pdekern.ModelError, match="'c = c0 at t = 0'"):
        pdekern.design("c_t = -k*c", {"k": 1}, {"t": [1, 2, 3]}, 2, {"c": 0.1})
    with pytest.raises(pdekern.ModelError, match="'c_t = ct0 at t = 0'"):
        pdekern.design("c_tt = -k*c; c = 1 at t = 0", {"k": 1}, {"t": [1, 2, 3]}, 2, {"c": 0.1})


def test_a_square_grid_of_candidates_is_a_grid():
    model = "domain t, x in [0, 1]; u_t = D*u_xx; u = sin(pi*x) at t = 0; u = 0 at boundary"
    t, x = np.linspace(0.1, 2, 9), np.linspace(0.1, 0.9, 9)
    plan = pdekern.design(model, {"D": 0.1}, {"t": t[:, None], "x": x}, None, {"u": 0.01})
    slopes = np.pi**2 * np.outer(t * np.exp(-0.1 * np.pi**2 * t), np.sin(np.pi * x))
    assert len(plan.points) == 81 and plan.sd["D"] == pytest.approx(0.01 / np.linalg.norm(slopes), rel=1e-3)


POND = "input rain(t) steps; h = 0.3 at t = 0; h_t = a*rain - k*sqrt(h) - w*max(h - H, 0)^1.5"
RAIN = {"t": np.arange(24.0), "rain": np.pad([3.0, 5, 18, 22, 9, 4, 1], (3, 14))}


def pond(a=0.03, w=0.9):
    def rate(t, h):
        return a * RAIN["rain"][int(t)] - 0.04 * np.sqrt(h) - w * np.maximum(h - 0.85, 0) ** 1.5

    t = np.arange(0.25, 23, 0.25)
    h = solve_ivp(rate, (0, 23), [0.3], t_eval=t, max_step=0.02).y[0]
    return {"t": t, "h": np.random.default_rng(0).normal(h, 0.008)}


@pytest.mark.parametrize("rest", [" - s - e*h; param s, e optional", "; param w optional; param H, a, k > 0"])
def test_a_threshold_is_found_among_optional_terms(rest):
    fit = pdekern.fit(POND + rest, pond(), inputs={"rain": RAIN})
    assert_covers(fit, H=0.85, w=0.9, a=0.03)
    assert {name for name, chance in fit.inclusion.items() if chance > 0.9} == {"w"} & set(fit.inclusion)


@pytest.mark.parametrize("a", [0, 0.003])
def test_an_input_may_be_optional(a, tmp_path):
    model = POND.partition(" - w")[0] + "; param a optional"
    fit = pdekern.fit(model, pond(a, 0), inputs={"rain": RAIN})
    assert_covers(fit, k=0.04)
    assert (fit.inclusion["a"] > 0.9) == bool(a)
    fit.save(tmp_path / "pond.fit")
    assert pdekern.load(tmp_path / "pond.fit").predict({"t": 9}).mean == fit.predict({"t": 9}).mean


def test_a_parameter_within_an_absent_term_goes_with_it():
    model = pdekern.compile("param A optional; param k, w > 0; u_t = -k*u + A*sin(w*t)")
    assert model.without(["A"]).text == "param k > 0; u_t = -k*u"
    assert pdekern.fit(model, cooling()).params["w"] > 0


def test_a_missing_law_of_cooling_is_named_whole():
    t = np.linspace(0, 30, 120)
    heated = {"t": t, "T": np.random.default_rng(0).normal(25 - 5 * np.exp(-0.1 * t) + 4 * np.sin(t), 0.05)}
    model = "T_t = a*(4*cos(t) + 0.4*sin(t)); T = 20 at t = 0"
    with pytest.raises(pdekern.FitError, match=r"Adding '\+ 2\.\d - 0\.(1|09)\d*\*T' to"):
        pdekern.fit(model, heated)
