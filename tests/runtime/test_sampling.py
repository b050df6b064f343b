"""`Fit.sample`, against posteriors found by quadrature over the exact solution."""

from functools import cache

import numpy as np
import pytest

import pdekern

DECAY = "param k in [0, 5] ~ normal(1, 0.3); let half = log(2)/k; u_t = -k*u; u = 2 at t = 0"
PRODUCT = "param a, b in [0.2, 5]; u_t = -a*b*u"
T = np.repeat(np.linspace(0.3, 3, 5), 2)
FEW = {"t": T, "u": 2 * np.exp(-1.3 * T) + np.random.default_rng(0).normal(0, 0.1, len(T))}
TIMES = np.linspace(0.05, 3, 60)
MANY = {"t": TIMES, "u": 2 * np.exp(-TIMES) + np.random.default_rng(1).normal(0, 0.03, 60)}


@cache
def decay(**settings):
    return pdekern.fit(DECAY, FEW, **settings)


def quadrature(table, start_sd):
    """Grids of k and of the noise sd, and the posterior's mass on them, under Jeffreys' prior.

    The value at t = 0 is normal about 2, and is integrated out.
    """
    k, sd = np.linspace(0.3, 3, 1500)[:, None], np.geomspace(0.005, 2, 600)
    shape = np.exp(-k * table["t"])
    errors, norm = table["u"] - 2 * shape, np.sum(shape**2, axis=1, keepdims=True)
    along, growth = np.sum(shape * errors, axis=1, keepdims=True), 1 + norm * (start_sd / sd) ** 2
    squares = np.sum(errors**2, axis=1, keepdims=True) - along**2 / norm * (1 - 1 / growth)
    log_mass = -0.5 * squares / sd**2 - len(table["t"]) * np.log(sd) - 0.5 * ((k - 1) / 0.3) ** 2
    log_mass -= 0.5 * np.log(growth)
    mass = np.exp(log_mass - log_mass.max())
    return {"k": (k[:, 0], mass.sum(axis=1)), "u.noise": (sd, mass.sum(axis=0))}


def assert_quantiles(post, table, start_sd=0.0):
    for name, (grid, mass) in quadrature(table, start_sd).items():
        for share in (0.05, 0.5, 0.95):
            below = post.draws[name] < np.interp(share, (np.cumsum(mass) - mass / 2) / mass.sum(), grid)
            size = min(post.ess[name], below.size) / 2  # tails mix more slowly than the bulk
            assert abs(below.mean() - share) < 4.5 * np.sqrt(share * (1 - share) / size), (name, share)


@pytest.mark.parametrize("settings", [{}, {"kernel": "se"}], ids=["default", "kernel"])
def test_the_emulated_posterior_has_the_true_heavy_tails(settings):
    fit, start_sd = decay(**settings), 0.0
    if fit.solver == "kernel":  # it holds a condition only to a tolerance
        factor = fit.findings.outcomes[0].fields[0].factor
        start_sd = np.sqrt(factor.nugget * factor.prior)[factor.rows.constraints - 1]
    post = fit.sample(1500, 2, jobs=1)
    assert post.draws["k"].shape == (2, 1500)
    assert post.emulator_error < 0.05
    assert_quantiles(post, FEW, start_sd)
    np.testing.assert_allclose(post.draws["half"], np.log(2) / post.draws["k"])


def test_exact_sampling_with_plain_hmc():
    post = decay().sample(500, 1, warmup=60, exact=True, sampler="hmc", steps=2)
    assert post.emulator_error is None
    assert post.stats["n_steps"].max() == 2
    assert_quantiles(post, FEW)


def test_pigpi_samples_parameters_noise_and_field():
    post = pdekern.fit(DECAY, MANY, method="pigpi", tempering=False).sample(400, 2, jobs=1)
    assert_quantiles(post, MANY)
    exact = 2 * np.exp(-post.draws["k"][..., None] * post.points["t"])
    assert np.abs(post.draws["u"] - exact).mean() < 0.003  # a tenth of the noise
    converted = post.to_arviz()
    assert converted.posterior["u"].shape == exact.shape
    assert converted.sample_stats["diverging"].shape == (2, 400)


def test_the_seed_fixes_the_draws_in_any_number_of_processes():
    fit = decay(method="pigpi")
    alone, apart, other = (
        fit.sample(10, 2, seed, warmup=20, jobs=jobs) for seed, jobs in ((3, 1), (3, 2), (4, 1))
    )
    for name, draws in alone.draws.items():
        np.testing.assert_array_equal(draws, apart.draws[name])
    assert len({*alone.draws["k"][:, -1], *other.draws["k"][:, -1]}) == 4
    assert "not-converged" in [warning.code for warning in alone.warnings]


def test_draws_follow_a_ridge_that_only_the_bounds_end():
    post = pdekern.fit(PRODUCT, MANY, kernel="se").sample(800, 2, jobs=1)
    a, b = post.draws["a"], post.draws["b"]
    assert np.std(a * b) < 0.03
    # Given the product, which is near 1, flat priors make log a uniform between its bounds.
    assert abs(np.mean(np.abs(np.log(a)) < np.log(5) / 2) - 0.5) < 4.5 * 0.5 / np.sqrt(post.ess["a"])


def test_a_misfit_widens_the_draws_as_it_does_the_intervals():
    fit = pdekern.fit(DECAY, {"t": TIMES, "u": MANY["u"] + 0.08 * np.sin(3 * TIMES)})
    post = fit.sample(1000, 1)
    assert "misfit" in {w.code for w in fit.warnings} & {w.code for w in post.warnings}
    assert post.draws["k"].std() > fit.sd["k"] * (1 - 4.5 / np.sqrt(2000))


def test_an_improper_posterior_is_refused():
    with pytest.raises(pdekern.FitError, match="do not fix a and b"):
        pdekern.fit("u_t = -a*b*u", MANY).sample()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"draws": 0}, "'draws' must be"),
        ({"chains": 1.5}, "'chains' must be"),
        ({"seed": -1}, "'seed' must be"),
        ({"sampler": "gibbs"}, "no sampler"),
        ({"steps": 5}, "NUTS chooses"),
        ({"target_accept": 1}, "between 0 and 1"),
        ({"draws": 10**9}, "memory"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(pdekern.DataError, match=message):
        decay(method="pigpi").sample(**arguments)


def test_a_method_with_no_posterior_says_so():
    with pytest.raises(pdekern.DataError, match="no posterior"):
        decay(method="two-stage").sample()
