"""Counts, censored readings and noise that follows the value, against likelihoods from scipy.stats."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import pdekern
from pdekern.runtime.problem import families

T = np.repeat(np.linspace(0.5, 20, 30), 3)
C = 10 * np.exp(-0.3 * T)
DECAY = "c_t = -k*c; c = 10 at t = 0"
COUNTS = "N_t = -k*N; N = N0 at t = 0; noise N ~ poisson"


def cells(values, lower, upper=np.inf):
    return [f"<{lower}" if v < lower else f">{upper}" if v > upper else v for v in values]


def censored(law, values, lower, upper):
    inside = law.logpdf(values)
    return np.where(
        values < lower, law.logcdf(lower), np.where(values > upper, law.logsf(upper), inside)
    ).sum()


LAWS = {
    "normal(a + b*c)": lambda c, a, b: stats.norm(c, a + b * c),
    "student(a*c^b, df=5)": lambda c, a, b: stats.t(5, c, a * c**b),
    "lognormal(a + b/c)": lambda c, a, b: stats.lognorm(a + b / c, scale=c),
}


@pytest.mark.parametrize("noise", LAWS)
def test_censored_readings_with_a_formula_reach_the_likeliest_values(noise):
    law, truth = LAWS[noise], [0.3, 0.15, 0.03 if "log" in noise else 0.1]
    values = law(C, *truth[1:]).rvs(random_state=np.random.default_rng(0))
    fit = pdekern.fit(f"param k, a, b > 0; {DECAY}; noise c ~ {noise}", {"t": T, "c": cells(values, 0.2, 7)})

    def cost(p):
        return -censored(law(10 * np.exp(-p[0] * T), *np.abs(p[1:])), values, 0.2, 7)

    best, found = optimize.minimize(cost, truth, method="Nelder-Mead"), [fit.params[name] for name in "kab"]
    assert fit.log_likelihood == pytest.approx(-cost(found), abs=0.02)
    # The noise's own are restricted estimates, which differ by a degree of freedom in about fifty.
    assert np.all(np.abs(found - np.abs(best.x)) < 0.3 * np.array([fit.sd[name] for name in "kab"]))
    assert not fit.warnings


def test_a_handful_of_counts_gets_the_interval_of_its_posterior():
    counts = np.random.default_rng(3).poisson(C / 10)
    fit = pdekern.fit("param N0 > 0; N_t = -0.3*N; N = N0 at t = 0; noise N ~ poisson", {"t": T, "N": counts})
    exposure = np.sum(C / 10)
    assert fit.params["N0"] == pytest.approx(counts.sum() / exposure, rel=0.01)
    assert fit.interval()["N0"] == pytest.approx(
        stats.gamma(counts.sum() + 1, scale=1 / exposure).interval(0.95), rel=0.08
    )
    assert fit.log_likelihood == pytest.approx(
        stats.poisson(fit.params["N0"] * C / 10).logpmf(counts).sum(), abs=0.01
    )


def test_clustered_counts_widen_the_intervals_and_say_so():
    rng = np.random.default_rng(0)
    plain = pdekern.fit(COUNTS, {"t": T, "N": rng.poisson(20 * C)})
    clustered = pdekern.fit(COUNTS, {"t": T, "N": rng.poisson(rng.gamma(20 * C / 8, 8))})
    assert not plain.warnings
    assert "overdispersed" in clustered.warnings[0].message
    assert 2.2 < clustered.sd["k"] / plain.sd["k"] < 4.5  # the root of 9, from about 60 counts


@pytest.mark.parametrize("solver", ["spline", "kernel"])
def test_counts_with_no_conditions(solver):
    t, x = (one.ravel() for one in np.meshgrid(np.linspace(0.02, 1, 12), np.linspace(0.1, 0.9, 8)))
    counts = np.random.default_rng(0).poisson(200 * np.exp(-0.2 * np.pi**2 * t) * np.sin(np.pi * x))
    fit = pdekern.fit("u_t = D*u_xx; noise u ~ poisson", {"t": t, "x": x, "u": counts}, solver=solver)
    assert abs(fit.params["D"] - 0.2) < 3.3 * fit.sd["D"] < 0.12


@pytest.mark.parametrize("side", [-1, 0, 1])
def test_slopes_are_those_of_the_densities(side):
    at, sides, counts = np.array([0.3, 2.0, 9.0]), np.full(3, side), np.array([2.0, 1.0, 4.0])
    law = stats.poisson(at)
    exact = {-1: law.logcdf(counts), 0: law.logpmf(counts), 1: law.logsf(counts - 1)}[side]
    assert families.by_mean(counts, sides, at, 1e-3).value == pytest.approx(exact)
    for density in (
        lambda x: families.by_mean(counts, sides, x, 1e-3),
        lambda x: families.by_error(x - 3, sides, 4.0),
    ):
        slope = (density(at + 1e-6).value - density(at - 1e-6).value) / 2e-6
        assert density(at).slope == pytest.approx(slope, rel=1e-5)


def test_draws_saving_and_pictures(tmp_path):
    values = np.random.default_rng(1).normal(C, 0.15 + 0.1 * C)
    fit = pdekern.fit(
        f"param k, a, b > 0; {DECAY}; noise c ~ normal(a + b*c)", {"t": T, "c": cells(values, 0.3)}
    )
    draws = fit.sample(500, 2, jobs=1).draws
    for name in "kab":
        assert np.all(
            np.abs(np.quantile(draws[name], [0.16, 0.84]) - fit.interval(0.68)[name]) < 0.5 * fit.sd[name]
        )
    fit.save(tmp_path / "a.fit")
    again = pdekern.load(tmp_path / "a.fit")
    assert again.interval() == fit.interval()
    assert (
        list(again.residuals["censored"] == "<")
        == list(values < 0.3)
        == list(again.residuals["residual"].isna())
    )
    assert "v" in [line.get_marker() for line in again.plot().axes[0].lines]


@pytest.mark.parametrize(
    "text",
    [
        "t,c\n1,5.5\n2,< 0.3\n3,>=7\n4,2\n",
        "t;c\n1;5,5\n2;≤0,3\n3;≥ 7\n4;2\n",
        "t c\n1 5.5\n2 < 0.3\n3 >7\n4 2\n",
    ],
)
def test_limits_as_people_write_them(text, tmp_path):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    layout = pdekern.layout.layout_of(pdekern.compile(DECAY).module)
    (series,) = pdekern.tables.read_measurements(tmp_path / "a.csv", layout).series
    assert (list(series.values), list(series.sides)) == ([5.5, 0.3, 7, 2], [0, -1, 1, 0])


@pytest.mark.parametrize(
    ("model", "column", "message"),
    [
        (DECAY, [3, "<LOD", 1], "row 1: '<LOD'.*no number for its limit"),
        (DECAY, [3, "BLQ", 1], "no number for its limit"),
        (DECAY, ["<1", "<1", "<1"], "Every reading"),
        (DECAY + "; noise c ~ poisson", [3, 1.5, 1], "row 1: '1.5'.*not a count"),
        (DECAY + "; noise c ~ poisson(2)", [3, 1, 1], "takes no size"),
        (DECAY + "; param k, b; noise c ~ normal(b*c_t)", [3, 1, 1], "its own true value"),
        (DECAY + "; param k; noise c ~ normal(k*c)", [3, 1, 1], "cannot also stand in a formula"),
    ],
)
def test_refusals(model, column, message):
    with pytest.raises(pdekern.Error, match=message):
        pdekern.fit(model, pd.DataFrame({"t": [1, 2, 3], "c": column}))


def test_the_published_methods_refuse_censored_readings():
    with pytest.raises(pdekern.DataError, match="censored"):
        pdekern.fit(DECAY, {"t": T, "c": cells(C, 0.3)}, method="two-stage")


def test_a_plan_weighs_counts_by_their_means():
    plan = pdekern.design(COUNTS.replace("N0", "100"), {"k": 0.5}, {"t": np.arange(0.5, 12, 0.5)}, 1)
    assert list(plan.points["t"]) == [4]  # where t^2 N is largest
    assert plan.sd["k"] == pytest.approx((16 * 100 * np.exp(-2)) ** -0.5, rel=0.01)
