"""The sampler on densities whose answers are known. Moments are held to 4.5 Monte Carlo standard errors."""

import warnings
from functools import partial

import numpy as np
import pytest
from scipy import stats

from pdekern.runtime.sampler import hmc, nuts
from pdekern.runtime.sampler.bounds import Unbounded
from pdekern.runtime.sampler.chains import Plan, run_chains
from pdekern.runtime.sampler.diagnostics import effective_size, rhat
from pdekern.runtime.sampler.integrator import Point, curved_leapfrog, energy, leapfrog
from pdekern.runtime.sampler.metric import Metric

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz

INTEGRATORS = pytest.mark.parametrize("integrator", [leapfrog, curved_leapfrog])
TRANSITIONS = pytest.mark.parametrize("transition", [nuts.transition, hmc.transition], ids=["nuts", "hmc"])


def quartic(x):
    return -np.sum(x**4) / 4 - x[0] * x[1], -(x**3) - np.r_[x[1], x[0], np.zeros(len(x) - 2)]


def normal(mean, precision, x):
    pull = precision @ (mean - x)
    return -0.5 * (mean - x) @ pull, pull


def unit(size):
    return Metric.from_curvature(np.zeros(size), np.eye(size))


def path(integrator, density, position, momentum, step, count):
    point, energies = Point(position, *density(position)), []
    for _ in range(count):
        energies.append(energy(point, momentum))
        point, momentum = integrator(density, point, momentum, step)
    return point.position, momentum, np.array(energies)


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 4.5 * arviz.mcse(draws)


@INTEGRATORS
def test_energy_error_is_of_second_order_and_does_not_drift(integrator):
    start = np.random.default_rng(0).normal(size=(2, 4))
    coarse, fine = (path(integrator, quartic, *start, step, int(100 / step))[2] for step in (0.08, 0.04))
    assert np.ptp(coarse[:60]) / np.ptp(fine[:120]) == pytest.approx(4, rel=0.05)
    assert np.ptp(fine) < 0.01


def test_curved_steps_are_exact_for_a_standard_normal():
    start = np.random.default_rng(0).normal(size=(2, 500))
    assert np.ptp(path(curved_leapfrog, lambda x: (-0.5 * x @ x, -x), *start, 1.1, 50)[2]) < 1e-10


@INTEGRATORS
def test_steps_are_reversible_and_keep_volume(integrator):
    start = np.random.default_rng(1).normal(size=(2, 3))
    position, momentum, _ = path(integrator, quartic, *start, 0.2, 30)
    back = path(integrator, quartic, position, -momentum, 0.2, 30)[:2]
    np.testing.assert_allclose(back, start * [[1], [-1]], atol=1e-10)

    def flow(state):
        return np.concatenate(path(integrator, quartic, *state.reshape(2, 3), 0.2, 5)[:2])

    jacobian = [(flow(start.ravel() + h) - flow(start.ravel() - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
    assert np.linalg.det(jacobian) == pytest.approx(1, abs=1e-6)


@TRANSITIONS
def test_one_transition_leaves_a_skewed_density_unchanged(transition):
    """Exact draws of the logarithm of a gamma stay so, even under a step that is often refused."""
    rng = np.random.default_rng(2)

    def density(x):
        return 2 * x[0] - np.exp(x[0]), 2 - np.exp(x)

    before = np.log(rng.gamma(2, size=(6000, 1)))
    after = np.array([transition(density, Point(x, *density(x)), 1.0, rng)[0].position for x in before])
    assert np.mean(after != before) > 0.3
    assert stats.kstest(np.exp(after[:, 0]), stats.gamma(2).cdf).pvalue > 1e-3


@TRANSITIONS
def test_a_badly_scaled_correlated_gaussian_with_its_curvature(transition):
    scales, correlation = np.logspace(-6, 6, 8), 0.99 ** np.abs(np.subtract.outer(range(8), range(8)))
    precision = np.linalg.inv(correlation) / np.outer(scales, scales)
    metric = Metric.from_curvature(3 * scales, precision)
    run = run_chains(partial(normal, 3 * scales, precision), metric, Plan(600, 100, 0.8, transition), 2, 0, 1)
    draws = run.states / scales - 3
    for k in range(8):
        assert_mean(draws[..., k], 0)
        assert_mean(draws[..., k] * draws[..., 0], correlation[k, 0])
    assert run.stats["n_steps"].mean() < 8


def test_warm_up_learns_scales_that_the_metric_lacks():
    scales = np.logspace(-2, 2, 5)
    run = run_chains(partial(normal, scales, np.diag(scales**-2)), unit(5), Plan(600), 1, 0, 1)
    for k in range(5):
        assert_mean((run.states[..., k] / scales[k] - 1) ** 2, 1)
    assert run.stats["n_steps"].mean() < 8


def funnel(width, x):
    """v ~ normal(0, width), and each other variable ~ normal(0, exp(v / 2))."""
    v, squares = x[0], x[1:] @ x[1:] * np.exp(-x[0])
    by_v = -v / width**2 + 0.5 * (squares - len(x) + 1)
    return -0.5 * ((v / width) ** 2 + squares + (len(x) - 1) * v), np.append(by_v, -x[1:] * np.exp(-v))


def test_the_moments_of_a_funnel():
    run = run_chains(partial(funnel, 1.5), unit(3), Plan(2500, 300, 0.95), 2, 0, 1)
    v = run.states[..., 0]
    assert arviz.ess(v) > 300
    assert_mean(v, 0)
    assert_mean(v**2, 1.5**2)
    assert_mean(1.0 * (v < -2), stats.norm.cdf(-2 / 1.5))
    assert_mean(run.states[..., 1] ** 2 * np.exp(-v), 1)


def test_a_funnel_too_narrow_for_the_step_reports_divergences():
    run = run_chains(partial(funnel, 3.0), unit(3), Plan(500, 100, 0.6), 2, 0, 1)
    assert run.stats["diverging"].any()


@pytest.mark.parametrize(("lower", "upper"), [(0.0, np.inf), (-0.3, 1.0), (-np.inf, -0.5)])
def test_bounds_cut_a_normal_and_its_correlate_follows(lower, upper):
    precision = np.linalg.inv([[1, 0.999], [0.999, 1]])
    metric = Metric.from_curvature(np.zeros(2), precision)
    density = Unbounded(partial(normal, np.zeros(2), precision), np.array([lower]), np.array([upper]), metric)
    states = density.states(run_chains(density, metric, Plan(1200, 100), 1, 0, 1).states)
    assert_mean(states[..., 0], stats.truncnorm(lower, upper).mean())
    assert_mean(states[..., 0] ** 2, stats.truncnorm(lower, upper).moment(2))
    assert_mean((states[..., 1] - 0.999 * states[..., 0]) ** 2, 1 - 0.999**2)
    at = np.array([0.2, 0.1])
    differences = [(density(at + h)[0] - density(at - h)[0]) / 2e-6 for h in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(density(at)[1], differences, rtol=1e-5)


@pytest.mark.parametrize(("memory", "offset"), [(0.0, 0.0), (0.8, 0.0), (-0.3, 0.0), (0.5, 0.7)])
def test_diagnostics_agree_with_arviz(memory, offset):
    draws = np.random.default_rng(3).normal(size=(4, 1001))
    for k in range(1, 1001):
        draws[:, k] += memory * draws[:, k - 1]
    draws[0] += offset
    assert rhat(draws) == pytest.approx(arviz.rhat(draws), abs=1e-3)
    assert effective_size(draws) == pytest.approx(arviz.ess(draws), rel=0.05)
