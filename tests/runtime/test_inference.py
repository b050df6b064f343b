"""The search, the intervals and the diagnosis on closed forms, where no discretisation can be to blame."""

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from scipy.linalg import toeplitz
from scipy.optimize import curve_fit

import pdekern
from pdekern.runtime.inference.tuning import TOLERANCE
from pdekern.runtime.methods import auto
from pdekern.runtime.solvers.base import Budget, Unsolved
from pdekern.runtime.solvers.select import Choice
from tests.runtime.closed_form import ClosedFormSolver

# The text gives the names and the starts, and the function is its solution.
LINE = "y_t = b\ny = a at t = 0", lambda t, a, b: a + b * t
PRODUCT = (
    "param a = 2\nparam b\ny_t = -a*b*y\ny = 1 at t = 0\nlet rate = a*b",
    lambda t, a, b: np.exp(-a * b * t),
)
DECAY = "y_t = -k*y\ny = a at t = 0", lambda t, a, k: a * np.exp(-k * t)
CHAIN = (
    "y_t = exp(-a*t) - b*y\ny = 0 at t = 0",
    lambda t, a, b: (np.exp(-a * t) - np.exp(-b * t)) / (b - a),
)
WAVE = "param w = 1\ny_t = w*cos(w*t)\ny = 0 at t = 0", lambda t, w: np.sin(w * t)

CONVERGED = np.sqrt(2 * TOLERANCE)  # sds from the peak at which a descent may stop


@pytest.fixture
def fit(monkeypatch):
    def fit(model, t, y, solver=None, **settings):
        budget = Budget(whole=20_000, first=4096, most=32_000, finest=np.inf)
        choice = Choice(solver or ClosedFormSolver(model[1]), (), budget)
        monkeypatch.setattr(auto, "choose", lambda *_: choice)
        found = pdekern.fit(model[0], {"t": t, "y": y}, **settings)
        assert found.solver == "closed-form"
        return found

    return fit


def codes(found):
    return [warning.code for warning in found.warnings]


def of(values, names):
    return np.array([values[name] for name in names])


def least_squares(t, y):
    """Of a line: the estimates, their covariance, the noise, and the matrix from readings to estimates."""
    design = np.vander(t, 2, increasing=True)
    influence = np.linalg.pinv(design)
    noise = np.linalg.norm(y - design @ influence @ y) / np.sqrt(len(t) - 2)
    return influence @ y, noise**2 * influence @ influence.T, noise, influence


@pytest.mark.parametrize("sites, repeats, sd", [(5, 1, 0.01), (7, 1, 0.3), (4, 3, 0.1), (7, 30, 0.1)])
def test_a_linear_model_gives_ordinary_least_squares(fit, sites, repeats, sd):
    """So few sites are not searched for correlated noise. The noise is found to 0.2%, and so is each sd."""
    rng = np.random.default_rng(sites)
    t = np.tile(np.sort(rng.uniform(0, 4, sites)), repeats)
    y = 1 + 2 * t + rng.normal(0, sd, len(t))
    found, (best, cov, noise, _) = fit(LINE, t, y), least_squares(t, y)
    sds = np.sqrt(cov.diagonal())
    assert not found.warnings
    np.testing.assert_allclose((of(found.params, "ab") - best) / sds, 0, atol=1e-3)
    assert found.noise["y"] == pytest.approx(noise, rel=0.002)
    order = [list(found.params).index(name) for name in "ab"]
    np.testing.assert_allclose(found.cov[np.ix_(order, order)], cov, rtol=0.004)
    for level in (0.5, 0.95, 0.999):
        ends = (of(found.interval(level), "ab") - best[:, None]) / sds[:, None]
        np.testing.assert_allclose(ends, [stats.t.interval(level, len(t) - 2)] * 2, rtol=0.004)
    with pytest.raises(pdekern.DataError, match=r"write interval\(\)\['a'\]"):
        found.interval("a")
    expected = stats.norm.logpdf(y, best[0] + best[1] * t, found.noise["y"]).sum()
    assert found.log_likelihood == pytest.approx(expected, abs=1e-5)
    predicted, row = found.predict({"t": t.mean() / 2}), np.array([1, t.mean() / 2])
    assert predicted.mean == pytest.approx(row @ best, abs=1e-3 * noise)
    assert predicted.sd == pytest.approx(np.sqrt(row @ cov @ row), rel=0.002)


@pytest.mark.parametrize("seed", range(3))
def test_a_skewed_interval_matches_quadrature(fit, seed):
    """The priors are flat in a, k and the log of the noise. Both a and the noise integrate out exactly."""
    t = np.linspace(0, 4, 7).repeat(6)
    y = DECAY[1](t, 1.0, 1.0) + np.random.default_rng(seed).normal(0, 0.25, len(t))
    found, k = fit(DECAY, t, y), np.linspace(0.01, 6, 6000)
    shapes = np.exp(-np.outer(k, t))
    norms = np.sum(shapes**2, axis=1)
    density = norms**-0.5 * (y @ y - (shapes @ y) ** 2 / norms) ** (-(len(t) - 1) / 2)
    shares = cumulative_trapezoid(density, k, initial=0)
    shares /= shares[-1]

    def tails(ends):
        return np.abs(np.interp(ends, k, shares) - [0, 1])

    # A tenth of a tail's mass is 0.04 sd at 95%, and is about what Laplace's method leaves: O(1/n).
    for level in (0.68, 0.95):
        np.testing.assert_allclose(tails(found.interval(level)["k"]), (1 - level) / 2, rtol=0.1)
    best, cov = curve_fit(DECAY[1], t, y, [1, 1])
    symmetric = stats.t.interval(0.95, len(t) - 2, best[1], np.sqrt(cov[1, 1]))
    assert tails(symmetric)[1] > 2 * 0.025, "the case must be one that a symmetric interval fails"


@pytest.mark.parametrize("seed", range(3))
def test_two_equal_peaks_are_both_found(fit, seed):
    t = np.linspace(0.1, 6, 7).repeat(5)
    y = CHAIN[1](t, 0.5, 3.0) + np.random.default_rng(seed).normal(0, 0.003, len(t))
    found, (best, cov) = fit(CHAIN, t, y, seed=seed), curve_fit(CHAIN[1], t, y, [0.5, 3.0])
    assert codes(found) == ["ambiguous"]
    slow, fast = sorted(found.modes, key=lambda mode: mode.params["a"])
    for mode, names in ((slow, "ab"), (fast, "ba")):
        assert np.all(np.abs(of(mode.params, names) - best) < CONVERGED * np.sqrt(cov.diagonal()))
        assert mode.weight == pytest.approx(0.5, abs=TOLERANCE)
    for lower, upper in found.interval().values():
        assert lower < best[0] < best[1] < upper


def test_a_product_is_unidentifiable_but_its_value_is_not(fit):
    t = np.linspace(0.2, 3, 7).repeat(4)
    y = np.exp(-0.7 * t) + np.random.default_rng(0).normal(0, 0.01, len(t))
    found, ((rate,), ((variance,),)) = fit(PRODUCT, t, y), curve_fit(lambda t, k: np.exp(-k * t), t, y)
    assert codes(found) == ["unidentifiable"]
    assert "only a*b = " in found.warnings[0].message
    assert found.sd["a"] == found.sd["b"] == np.inf
    assert found.params["rate"] == pytest.approx(rate, abs=CONVERGED * np.sqrt(variance))
    # Whether the flat direction takes a degree of freedom is worth 2%.
    assert found.sd["rate"] == pytest.approx(np.sqrt(variance), rel=1 / len(t))


@pytest.mark.parametrize("w", [0.2, 7.3, 23.0])
def test_a_frequency_is_found_from_a_bad_start(fit, w):
    """The cost has a local minimum about every 0.2, and the declared start is 1."""
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 30, 600))
    y = np.sin(w * t) + rng.normal(0, 0.1, len(t))
    found, ((best,), ((variance,),)) = fit(WAVE, t, y), curve_fit(WAVE[1], t, y, [w])
    assert found.params["w"] == pytest.approx(best, abs=CONVERGED * np.sqrt(variance))
    assert "ambiguous" not in codes(found)


@pytest.mark.parametrize("rho", [0.5, 0.8])
def test_correlated_noise_widens_the_intervals_and_leaves_the_estimates(fit, rho):
    t, rng = np.linspace(0, 4, 1000), np.random.default_rng(0)
    noise = 0.1**2 * toeplitz(rho ** np.arange(len(t)))
    root, ratios = np.linalg.cholesky(noise), []
    for _ in range(6):
        y = 1 + 2 * t + root @ rng.normal(size=len(t))
        found, (best, white, _, influence) = fit(LINE, t, y), least_squares(t, y)
        np.testing.assert_allclose((of(found.params, "ab") - best) / np.sqrt(white.diagonal()), 0, atol=1e-3)
        sandwich = np.sqrt(np.diag(influence @ noise @ influence.T))
        ratios.append(np.ptp(of(found.interval(0.95), "ab"), axis=1) / (2 * 1.96 * sandwich))
    # The sd goes as the innovations' over 1 - rho, and this is the sampling error of its logarithm.
    error = np.sqrt((0.5 + (1 + rho) / (1 - rho)) / len(t))
    assert np.abs(np.log(ratios)).max() < 4 * error < 0.5 * np.log((1 + rho) / (1 - rho))
    assert np.abs(np.log(ratios).mean()) < 4 * error / np.sqrt(len(ratios))


def test_white_noise_seldom_passes_for_misfit_and_intervals_cover(fit):
    rng, draws, alarms, covered = np.random.default_rng(0), 300, 0, 0
    for _ in range(draws):
        t = np.linspace(0, 4, rng.integers(15, 80))
        found = fit(LINE, t, 1 + 2 * t + rng.normal(0, 0.1, len(t)))
        lower, upper = found.interval(0.9)["b"]
        alarms, covered = alarms + ("misfit" in codes(found)), covered + (lower < 2 < upper)
    assert alarms <= stats.binom.ppf(0.995, draws, 0.01)
    assert stats.binomtest(covered, draws, 0.9).pvalue > 0.001


def test_a_missing_term_is_a_misfit(fit):
    t = np.linspace(0, 4, 80)
    y = 1 + 2 * t + 0.2 * (t - 2) ** 2 + np.random.default_rng(0).normal(0, 0.1, len(t))
    assert "misfit" in codes(fit(LINE, t, y))


class Failing(ClosedFormSolver):
    def discretise(self, problem, unknowns, guess, patient):
        raise Unsolved("the mesh melted")


@pytest.mark.parametrize("model, lacking", [(WAVE, None), (PRODUCT, "b")], ids=["all given", "one given"])
def test_a_solver_that_always_fails_is_reported_with_the_stage(fit, model, lacking):
    t = np.linspace(0, 3, 20)
    with pytest.raises(pdekern.FitError, match="finding a start failed: the mesh melted") as failure:
        fit(model, t, np.exp(-t), Failing(model[1]))
    message = str(failure.value)
    assert f"'param {lacking} = " in message if lacking else "give starts" not in message
