"""Populations, against the analysis of variance and against quadrature."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import pdekern

DECAY = "runs by id; param mu, omega; param k ~ lognormal(mu, omega) per run; c_t = -k*c; c = 10 at t = 0"
LEVELS = "runs by id; param mu, omega; param a ~ normal(mu, omega) per run; u_t = 0; u = a at t = 0"


def decays(runs, omega=0.3, sd=0.3):
    rng, t = np.random.default_rng(0), np.array([1.0, 3, 8])
    rates = rng.lognormal(np.log(0.2), omega, runs)
    values = rng.normal(10 * np.exp(-np.outer(rates, t)), sd)
    return {"id": np.repeat(np.arange(runs), 3), "t": np.tile(t, runs), "c": values.ravel()}, rates


def levels(values):
    runs, count = values.shape
    return {
        "id": np.repeat(np.arange(runs), count),
        "t": np.tile(np.arange(count), runs),
        "u": values.ravel(),
    }


def test_a_few_balanced_runs_give_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(5, 2, (5, 1)), 0.1, (5, 4))
    fit, means, within = (
        pdekern.fit(LEVELS, levels(values)),
        values.mean(axis=1),
        values.var(axis=1, ddof=1).mean(),
    )
    assert fit.params["omega"] ** 2 == pytest.approx(means.var(ddof=1) - within / 4, rel=0.02)
    assert fit.noise["u"] ** 2 == pytest.approx(within, rel=0.02)
    ends = stats.t(4, means.mean(), stats.sem(means)).interval(0.95)
    assert fit.interval()["mu"] == pytest.approx(ends, abs=0.1 * stats.sem(means))
    ends = np.sqrt(4 * means.var(ddof=1) / stats.chi2(4).ppf([0.975, 0.025]))
    assert fit.interval()["omega"] == pytest.approx(ends, rel=0.05)


def test_runs_that_do_not_differ_allow_no_spread():
    values = np.random.default_rng(0).normal(5, 1, (12, 4))
    fit = pdekern.fit(LEVELS, levels(values - 0.5 * (values.mean(axis=1, keepdims=True) - 5)))
    assert fit.interval()["omega"][0] == 0 < fit.interval()["omega"][1] < 1
    assert [one.code for one in fit.warnings] == ["at-bound"]


def test_skewed_runs_reach_the_peak_that_quadrature_finds():
    table, rates = decays(600, 0.5, 1.2)
    fit, (nodes, weights) = pdekern.fit(DECAY, table), special.roots_hermitenorm(80)

    def cost(p):
        curves = 10 * np.exp(-np.outer(np.exp(p[0] + p[1] * nodes), table["t"][:3]))
        logs = stats.norm(curves, p[2]).logpdf(table["c"].reshape(-1, 1, 3)).sum(axis=2)
        return -special.logsumexp(logs, axis=1, b=weights / weights.sum()).sum()

    found = [fit.params["mu"], fit.params["omega"], fit.noise["c"]]
    best = optimize.minimize(cost, found, method="Nelder-Mead").x
    assert np.all(np.abs(found - best)[:2] < 0.3 * np.array([fit.sd["mu"], fit.sd["omega"]]))
    assert fit.log_likelihood == pytest.approx(-cost(found), abs=0.01 * len(rates))
    ends = np.array([one for name, one in fit.interval().items() if name.startswith("k[")])
    assert np.mean((ends[:, 0] < rates) & (rates < ends[:, 1])) == pytest.approx(0.95, abs=0.03)


def test_solvers_agree_and_a_saved_fit_predicts_and_draws(tmp_path):
    table = decays(12)[0]
    fit, other = pdekern.fit(DECAY, table), pdekern.fit(DECAY, table, solver="spline")
    assert (fit.solver, other.solver) == ("ordinary", "spline")
    assert all(abs(fit.params[name] - other.params[name]) < 0.05 * fit.sd[name] for name in fit.params)
    fit.save(tmp_path / "a.fit")
    again = pdekern.load(tmp_path / "a.fit")
    guess, rate = again.predict({"t": [2.0]}, run=3), fit.params["k[3]"]
    assert guess.mean == pytest.approx(10 * np.exp(-2 * rate), abs=0.01)
    assert guess.sd == pytest.approx(2 * guess.mean * fit.sd["k[3]"], rel=0.02)
    assert np.sqrt(again.cov.diagonal()) == pytest.approx(list(fit.sd.values()))
    draws = again.sample(500, 2).draws
    for name in ("mu", "omega", "k[3]"):
        assert np.all(
            np.abs(np.quantile(draws[name], [0.16, 0.84]) - fit.interval(0.68)[name]) < 0.25 * fit.sd[name]
        )
    assert pdekern.simulate(DECAY, {"k": 0.2}, {"t": [5.0]})["c"][0] == pytest.approx(10 / np.e)


def test_a_covariate_and_censored_readings():
    rng, run, t = np.random.default_rng(0), np.repeat(np.arange(40), 4), np.tile([0.5, 2, 6, 16], 40)
    weight = rng.uniform(40, 120, 40)
    rate, start = (
        (0.2 * (weight / 70) ** -0.75 * rng.lognormal(0, 0.2, 40))[run],
        rng.normal(10, 1.5, 40)[run],
    )
    values = start * np.exp(-rate * t) * rng.normal(1, 0.05, 160)
    model = """runs by id; const w per run; param K, spread, m, cv, b > 0; param p
        c_t = -k*c; c = c0 at t = 0
        param k ~ lognormal(log(K) + p*log(w/70), spread) per run; param c0 ~ normal(m, cv*m) per run
        noise c ~ normal(b*c)"""
    fit = pdekern.fit(
        model, {"id": run, "w": weight[run], "t": t, "c": [v if v > 0.3 else "<0.3" for v in values]}
    )
    for name, true in {"K": 0.2, "p": -0.75, "spread": 0.2, "m": 10, "cv": 0.15, "b": 0.05}.items():
        assert abs(fit.params[name] - true) < 3.3 * fit.sd[name] < 0.6 * abs(true)
    assert not fit.warnings


def test_a_term_that_every_run_lacks_is_misfit():
    table = decays(40)[0]
    fit = pdekern.fit(DECAY, table | {"c": table["c"] + 1.5})
    assert "misfit" in [one.code for one in fit.warnings]


@pytest.mark.parametrize(
    ("model", "runs", "message"),
    [
        (DECAY, 5001, "5001 runs.*5000"),
        (DECAY, 1, "two runs or more"),
        (DECAY.replace("; c = 10 at t = 0", ""), 4, "complete conditions"),
        (DECAY.replace("(mu,", "(mu*t,"), 4, "only shared parameters and consts"),
        (DECAY.replace(" per run", ""), 4, "add 'per run'"),
    ],
)
def test_refusals(model, runs, message):
    with pytest.raises(pdekern.Error, match=message):
        pdekern.fit(model, decays(runs)[0])


def test_the_rates_of_an_oral_dose_are_told_apart_by_which_one_varies():
    rng, run, t = np.random.default_rng(0), np.repeat(np.arange(12), 8), np.tile(np.geomspace(0.1, 24, 8), 12)
    ke = rng.lognormal(np.log(0.2), 0.25, 12)[run]
    values = 15 / (1.5 - ke) * (np.exp(-ke * t) - np.exp(-1.5 * t)) * rng.lognormal(0, 0.1, len(t))
    model = """runs by id; param ka > 0 = 0.2; param V, K, omega > 0; noise c ~ lognormal
        param ke ~ lognormal(log(K), omega) per run
        g_t = -ka*g; c_t = ka*g/V - ke*c; g = 100 at t = 0; c = 0 at t = 0"""
    fit = pdekern.fit(model, {"id": run, "t": t, "c": [v if v > 0.25 else "<0.25" for v in values]})
    assert abs(fit.params["ka"] - 1.5) < 3.3 * fit.sd["ka"] < 0.4
