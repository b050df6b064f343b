"""Plans against sensitivities in closed form, exhaustive search, and the fits that follow them."""

import io
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy import exp, linspace, pi, sin
from scipy.signal import lfilter
from scipy.special import i0, i1

import pdekern
from pdekern.cli import main
from pdekern.runtime.numerics.exchange import Pool, best_groups

SLAB = "domain t in [0, 10], x in [0, 1]; u_t = D*u_xx; u = sin(pi*x) at t = 0; u = 0 at boundary"
DECAY = "c_t = -k*c; c = a at t = 0"
FREE = "domain t in [0, 1], x in [0, 1]; u_t = D*u_xx; noise u ~ normal(0.01)"
TIMES = pd.DataFrame({"t": linspace(0, 5, 26)})


def grid(**axes):
    return pd.DataFrame(dict(zip(axes, map(np.ravel, np.meshgrid(*axes.values())), strict=True)))


def slab(table, D=0.05):
    """The field, and its derivative by D."""
    u = exp(-D * pi**2 * table.t) * sin(pi * table.x)
    return u.to_numpy(), (-(pi**2) * table.t * u).to_numpy()


def decay(t, k=1.0, a=2.0):
    """The derivatives by k and a."""
    return np.column_stack([-a * t * exp(-k * t), exp(-k * t)])


def sds(rows):
    return np.sqrt(np.linalg.inv(rows.T @ rows).diagonal())


def noisy(table, values, seed=0):
    return table.assign(u=np.random.default_rng(seed).normal(values, 0.01))


def codes(plan):
    return [one.code for one in plan.warnings]


def test_one_reading_is_taken_at_the_time_constant():
    candidates = {"t": linspace(0.1, 10, 100)[:, None], "x": linspace(0.1, 0.9, 9)}
    plan = pdekern.design(SLAB, {"D": 0.05}, candidates, 1, {"u": 0.01})
    np.testing.assert_allclose(plan.points[["t", "x"]], [[2.0, 0.5]])
    assert plan.sd["D"] == pytest.approx(0.01 * 0.05 * np.e, rel=1e-3)


@pytest.mark.parametrize("of", [None, "k", "a"])
def test_a_plan_is_the_best_of_all(of):
    def cost(rows):
        cov = np.linalg.inv(rows.T @ rows)
        return np.linalg.det(cov) if of is None else cov["ka".index(of), "ka".index(of)]

    rows = decay(TIMES.t) / 0.1
    plan = pdekern.design(DECAY, {"k": 1, "a": 2}, TIMES, 3, {"c": 0.1}, of=of)
    best = min(cost(rows[list(some)]) for some in combinations(range(len(rows)), 3))
    assert cost(rows[plan.points.index]) == pytest.approx(best, rel=1e-4)
    np.testing.assert_allclose([plan.sd["k"], plan.sd["a"]], sds(rows[plan.points.index]), rtol=1e-3)


def test_exchange_finds_the_known_design_among_many():
    """A cubic is best read at the ends and at the roots of the derivative of Legendre's polynomial."""
    x = np.random.default_rng(0).uniform(-1, 1, 200_000)
    chosen = best_groups(Pool(1e3 * np.vander(x, 4), np.arange(len(x)), 0), 40)
    np.testing.assert_allclose(np.sort(x[chosen]), np.repeat([-1, -(5**-0.5), 5**-0.5, 1], 10), atol=0.02)


@pytest.mark.parametrize("by", ["x", "sensor"])
def test_sensors_are_taken_whole(by):
    candidates = grid(t=linspace(1, 10, 10), x=[0.1, 0.3, 0.55, 0.8]).iloc[:-2]
    candidates["sensor"] = "at " + candidates.x.astype(str)
    plan = pdekern.design(SLAB, {"D": 0.05}, candidates, 2, {"u": 0.01}, by=by)
    pd.testing.assert_frame_equal(plan.points, candidates[candidates.x.isin([0.3, 0.55])])
    assert plan.sd["D"] == pytest.approx(0.01 / np.linalg.norm(slab(plan.points)[1]), rel=1e-3)


def test_lets_and_blanks():
    model = SLAB + "; let flux = D*u_x at x = 0; let mass = integral(u, x, 0, 1); let time = 1/D"
    table = TIMES.assign(mass=np.where(TIMES.t > 3, 1.0, np.nan))
    plan = pdekern.design(model, {"D": 0.05}, table, None, {"flux": 0.002, "mass": 0.01})
    t, fading = TIMES.t.to_numpy(), exp(-0.05 * pi**2 * TIMES.t.to_numpy())
    rows = np.append(pi * (1 - 0.05 * pi**2 * t) * fading / 0.002, (2 * pi * t * fading / 0.01)[t > 3])
    assert plan.sd["D"] == pytest.approx(1 / np.linalg.norm(rows), rel=1e-3)
    assert plan.sd["time"] == pytest.approx(plan.sd["D"] / 0.05**2)


@pytest.mark.parametrize(
    ("noise", "sd"),
    [
        ("normal(s)", 0.1),
        ("normal(error)", 0.1 + 0.05 * TIMES.t),
        ("lognormal(0.1)", 0.2 * exp(-TIMES.t)),
        ("student(0.1, df=3)", 0.1 * 1.5**0.5),
    ],
)
def test_declared_noise_and_priors(noise, sd):
    sized = {"s": 0.1} if "(s)" in noise else {}
    model = f"param k ~ normal(1, 0.05); param {', '.join(['a', *sized])}; {DECAY}; noise c ~ {noise}"
    plan = pdekern.design(model, {"k": 1, "a": 2} | sized, TIMES.assign(error=0.1 + 0.05 * TIMES.t), None)
    rows = np.vstack([decay(TIMES.t) / np.reshape(sd, (-1, 1)), [20, 0]])
    np.testing.assert_allclose([plan.sd["k"], plan.sd["a"]], sds(rows), rtol=1e-3)


def test_runs_with_their_own_consts_inputs_and_parameters():
    model = (
        "runs by jar; const g per run; input f(t); param k; param a per run; c_t = -k*g*f*c; c = a at t = 0"
    )
    table = grid(t=TIMES.t, jar=["A", "B"]).assign(g=lambda rows: np.where(rows.jar == "A", 0.5, 1.5))
    inputs = {"f": {"t": [0, 5], "f": [2, 2]}}
    plan = pdekern.design(model, {"k": 1, "a": 2, "a[B]": 3}, table, 5, {"c": 0.1}, inputs=inputs)
    own = (plan.points.jar == "B").to_numpy()
    by_rate, by_start = decay(plan.points.t, 2 * plan.points.g, 2 + own).T
    rows = np.column_stack([2 * plan.points.g * by_rate, by_start * ~own, by_start * own]) / 0.1
    np.testing.assert_allclose([plan.sd[name] for name in ("k", "a[A]", "a[B]")], sds(rows), rtol=1e-3)


def test_elements_on_a_grid_that_overhangs_the_shape():
    model = "domain x, y; where x^2 + y^2 < 1; u_xx + u_yy = k^2*u; u = 1 at boundary"
    plan = pdekern.design(model, {"k": 6}, grid(x=linspace(-1, 1, 14), y=linspace(-1, 1, 14)), 4, {"u": 0.01})
    r = np.hypot(plan.candidates.x, plan.candidates.y)
    slopes = np.sort(np.abs(r * i1(6 * r) / i0(6) - i0(6 * r) * i1(6) / i0(6) ** 2))
    assert r.max() < 1.01
    assert plan.sd["k"] == pytest.approx(0.01 / np.linalg.norm(slopes[-4:]), rel=0.01)


def test_a_narrow_source_that_may_be_absent():
    """The mesh must resolve a term that does not show in the solution. Its effect is a sum of modes."""
    model = "const D = 0.05; " + SLAB.replace("u_xx", "u_xx + q*exp(-(x - 0.47)^2/3e-5)")
    plan = pdekern.design(model, {"q": 0}, grid(t=[1.0], x=linspace(0, 1, 101)), 1, {"u": 0.01})
    n = pi * np.arange(1, 2000)
    modes = 2 * np.sqrt(pi * 3e-5) * exp(-3e-5 * n**2 / 4) * sin(0.47 * n) ** 2
    assert plan.sd["q"] == pytest.approx(0.01 / (modes @ (-np.expm1(-0.05 * n**2) / (0.05 * n**2))), rel=0.02)


def test_what_is_left_unidentifiable_is_named():
    plan = pdekern.design("c_t = -k*m*c; c = a at t = 0", {"k": 2, "m": 0.5, "a": 2}, TIMES, 4, {"c": 0.1})
    assert plan.sd["k"] == plan.sd["m"] == np.inf
    assert plan.sd["a"] == pytest.approx(sds(decay(plan.points.t) / 0.1)[1], rel=1e-3)
    assert "only k*m = 1. Nor would all" in plan.warnings[0].message
    assert (
        "raise the count" in pdekern.design(DECAY, {"k": 1, "a": 2}, TIMES, 1, {"c": 0.1}).warnings[0].message
    )
    assert codes(pdekern.design(DECAY, {"k": 1, "a": 2}, TIMES, 2, {"c": 1.0})) == ["vague"]


def test_a_fit_counts_its_readings_and_plans_later_ones(tmp_path):
    early = pd.DataFrame({"t": linspace(0, 0.3, 7)})  # too few to be taken for correlated
    fit = pdekern.fit(DECAY, early.assign(c=noisy(early, 2 * exp(-early.t)).u))
    fit.save(tmp_path / "early.fit")
    for plan in (fit.design(TIMES, 2), pdekern.load(tmp_path / "early.fit").design(TIMES, 2)):
        assert plan.points.t.min() > 0.7  # without the early readings, one would be at 0
        rows = decay(np.append(early.t, plan.points.t), **fit.params) / fit.noise["c"]
        np.testing.assert_allclose([plan.sd["k"], plan.sd["a"]], sds(rows), rtol=0.02)
        assert plan.before == fit.sd


@pytest.mark.parametrize("solver", ["spline", "kernel"])
def test_a_free_field_is_integrated_out(solver):
    def field(table):
        return exp(-0.9 * table.t) * sin(3 * table.x) + 0.5 * exp(-4.9 * table.t) * sin(7 * table.x + 1)

    first = pd.DataFrame(np.random.default_rng(1).random((80, 2)), columns=["t", "x"])
    first = noisy(first, field(first))
    fit = pdekern.fit(FREE, first, solver=solver)
    plan = fit.design(grid(t=linspace(0, 1, 25), x=linspace(0, 1, 25)), 30)
    again = pdekern.fit(FREE, pd.concat([first, noisy(plan.points, field(plan.points), 1)]), solver=solver)
    assert plan.sd["D"] < 0.7 * fit.sd["D"]
    assert plan.sd["D"] == pytest.approx(again.sd["D"], rel=0.15)


def test_an_unknown_function_is_read_where_it_is_least_known():
    def field(t, x):
        return exp(-0.1 * pi**2 * t) * sin(pi * x) - np.expm1(-0.4 * pi**2 * t) / (0.4 * pi**2) * sin(
            2 * pi * x
        )

    model = "param D; param q(x); " + SLAB.replace("u_xx", "u_xx + q").replace("10", "1")
    first = grid(t=linspace(0.1, 1, 8), x=linspace(0.05, 0.55, 8))
    first = noisy(first, field(**first))
    fit = pdekern.fit(model, first)
    plan = fit.design(grid(t=linspace(0, 1, 21), x=linspace(0, 1, 21)), 20, of="q")
    again = pdekern.fit(model, pd.concat([first, noisy(plan.points, field(**plan.points), 1)]))
    band = np.sqrt(np.mean(fit.predict({"x": linspace(0, 1, 100)}, of="q").sd ** 2))
    assert plan.points.x.median() > 0.6
    assert plan.sd["D"] == pytest.approx(again.sd["D"], rel=0.2)
    assert plan.sd["q"] < 0.6 * band
    assert plan.before["q"] == pytest.approx(band, rel=0.05)


def test_correlated_noise_spreads_a_plan_and_widens_it():
    first = grid(t=linspace(0, 10, 400), x=[0.2, 0.3, 0.8])
    errors = lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(0, 0.01, len(first)))
    fit = pdekern.fit(SLAB, first.assign(u=slab(first)[0] + errors))
    candidates = grid(t=linspace(0, 10, 400), x=[0.1, 0.5])
    assert np.diff(fit.design(candidates, 6).points.t).min() > 0.1  # four steps
    plan = fit.design(candidates, 1, by="x")
    slopes = np.append(slab(first)[1], slab(plan.points)[1]).reshape(4, 400)
    correlation = 0.8 ** np.abs(np.arange(400) - np.arange(400)[:, None])
    sd = 0.01 * np.sqrt(np.vdot(slopes @ correlation, slopes)) / np.vdot(slopes, slopes)
    assert plan.sd["D"] == pytest.approx(sd, rel=0.25)  # the fit knows the correlation to a tenth


def test_the_command_reads_dates_and_draws(tmp_path, monkeypatch, capsys):
    times = pd.date_range("2024-03-01", periods=24, freq="h")
    pd.DataFrame({"when": times, "who": "Ann"}).to_csv(tmp_path / "shifts.csv", index=False)
    options = "-n 2 --set k=0.1 --set a=2 --noise c=0.01 --column t=when --plot plan.png"
    model = 'domain t hours since "2024-03-01"; ' + DECAY
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["pdekern", "design", model, "shifts.csv", *options.split()])
    with pytest.raises(SystemExit, match="0"):
        main()
    printed = capsys.readouterr()
    assert list(pd.read_csv(io.StringIO(printed.out), parse_dates=["t"]).t) == [times[0], times[10]]
    assert f"{0.01 * np.hypot(1, np.e) / 20:.3g}" in printed.err
    assert (tmp_path / "plan.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"count": 0}, "whole number"),
        ({"count": 27}, "only 26"),
        ({"count": 1001, "candidates": {"t": linspace(0, 1, 2000)}}, "at most 1000"),
        ({"noise": None}, "say what will be measured"),
        ({"noise": 0.1}, "noise maps"),
        ({"noise": {"z": 0.1}}, "Choose from: c"),
        ({"noise": {"c": 0}}, "positive"),
        ({"by": "x"}, "no column"),
        ({"of": "q"}, "They are: k, a"),
        ({"params": {"k": 1}}, "'a' needs a number"),
        ({"params": {"k": 1, "a": 2, "k[A]": 2}}, "same in all runs"),
        ({"candidates": {"x": [1, 2]}}, "No column for t"),
        ({"candidates": {"t": []}}, "no candidates"),
        ({"model": "c_t = -k*c", "params": {"k": 1}}, "fit a first experiment"),
        ({"model": "param k(t); param a; " + DECAY}, "unknown function"),
    ],
)
def test_bad_requests(changes, message):
    usual = {"model": DECAY, "params": {"k": 1, "a": 2}, "candidates": TIMES, "count": 2, "noise": {"c": 0.1}}
    with pytest.raises(pdekern.Error, match=message):
        pdekern.design(**usual | changes)


def test_the_manual():
    page, names = (Path(__file__).parents[2] / "docs/design.md").read_text(encoding="utf-8"), {}
    exec(page.split("```python\n")[1].split("```")[0].replace("sensors.plot()", ""), names)
    assert names["sensors"].points.x.nunique() == 2
    assert names["sensors"].sd["k"] < names["fit"].sd["k"]
