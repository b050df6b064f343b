"""The pieces of inference, on random inputs, against dense linear algebra and SciPy."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import least_squares, lsq_linear
from scipy.stats import multivariate_normal

import pdekern
from pdekern.runtime.gp.linear import LinearPosterior
from pdekern.runtime.numerics.least_squares import Quadratic, gauss_newton
from pdekern.runtime.numerics.steps import bounded_step, compressed
from pdekern.runtime.problem.correlation import Correlation, tracks_of
from pdekern.runtime.problem.data import Logged
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.spec import Function


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("share", [0.0, 0.4, 0.999])
def test_correlation_is_its_dense_matrix(rng, share):
    """Several sensors of unequal length, with gaps over decades, in shuffled rows."""
    counts, time, length = rng.integers(8, 30, rng.integers(1, 5)), rng.integers(2), rng.lognormal(0, 1.5)
    t = np.concatenate([np.cumsum(rng.lognormal(-1, 2, count)) for count in counts])
    t, x = rng.permutation(np.column_stack([t, rng.normal(size=len(counts)).repeat(counts)])).T
    dense = share * np.exp(-np.abs(t - t[:, None]) / length) * (x == x[:, None]) + (1 - share) * np.eye(
        len(t)
    )
    correlation = Correlation(tracks_of(np.column_stack([x, t] if time else [t, x]), time), share, length)
    columns, whitener = rng.normal(size=(len(t), 3)), correlation.whiten(np.eye(len(t)))
    columns.flags.writeable = False
    assert_allclose(whitener @ dense @ whitener.T, np.eye(len(t)), atol=1e-10)
    assert_allclose(correlation.whiten(columns), whitener @ columns, atol=1e-10)
    assert_allclose(correlation.whiten(columns[:, 0]), whitener @ columns[:, 0], atol=1e-10)
    assert_allclose(correlation.whiten(columns, True), whitener.T @ columns, atol=1e-10)
    assert_allclose(correlation.times(columns), dense @ columns, atol=1e-10)
    assert correlation.log_det == pytest.approx(np.linalg.slogdet(dense)[1] / 2, abs=1e-9)


def test_scattered_sites_have_no_tracks():
    assert tracks_of(np.random.default_rng(0).random((100, 2)), 0) is None


@dataclass(frozen=True)
class Exponential:
    """Stands in for a `FunctionPrior`. `hyper` is the log variance and the log length."""

    nodes: np.ndarray
    interpolation: np.ndarray
    size: int
    count = 2

    def gradient(self, hyper):
        distances = np.abs(self.nodes - self.nodes[:, None]) / np.exp(hyper[1])
        return np.exp(hyper[0] - distances) * [np.ones_like(distances), distances]

    def covariance(self, hyper):
        return self.interpolation @ self.gradient(hyper)[0] @ self.interpolation.T

    def at_nodes(self, design, hyper):
        return design @ self.interpolation

    def rates(self, hyper, matrix, vector):
        return np.sum(self.gradient(hyper) * matrix, axis=(1, 2)), self.gradient(hyper) @ vector


@pytest.mark.parametrize("sizes", [(), (5,), (4, 20)], ids=["no prior", "fewer than rows", "more than rows"])
def test_a_linear_posterior_is_the_dense_formula(rng, sizes):
    priors = [
        Exponential(np.sort(rng.random(n)), np.eye(n) + 0.1 * rng.normal(size=(n, n)), n) for n in sizes
    ]
    design, columns = rng.normal(size=(15, sum(sizes))), rng.normal(size=(15, 3))
    weights, groups = rng.lognormal(-1, 0.5, 15), np.arange(15) % 2 == np.arange(2)[:, None]
    logs, directions = rng.normal(0, 0.5, 2 + 2 * len(sizes)), rng.normal(size=(3, 3))
    directions[-1] = 1, 0, 0
    seen = columns @ directions

    def dense(logs):
        """The rows' sd, the covariance of the coefficients, and that of the rows."""
        sd, pairs = weights * np.exp(logs[:2] @ groups), zip(priors, logs[2:].reshape(-1, 2), strict=True)
        prior = block_diag(np.zeros((0, 0)), *(one.covariance(hyper) for one, hyper in pairs))
        return sd, prior, design @ prior @ design.T + np.diag(sd**2)

    sd, prior, total = dense(logs)
    posterior, inverse = LinearPosterior(design, columns, sd, priors, logs[2:]), np.linalg.inv(total)
    evidence = -np.sum((posterior.white @ directions[:, 0]) ** 2) / 2 - posterior.log_det
    assert evidence - 7.5 * np.log(2 * np.pi) == pytest.approx(
        multivariate_normal.logpdf(seen[:, 0], cov=total)
    )
    gain = prior @ design.T @ inverse
    assert_allclose(posterior.means, -gain @ columns, atol=1e-9)
    assert_allclose(posterior.root @ posterior.root.T, prior - gain @ design @ prior, atol=1e-9)
    coefficients = rng.normal(size=sum(sizes))
    assert posterior.prior_cost(coefficients) == pytest.approx(
        coefficients @ np.linalg.inv(prior) @ coefficients / 2
    )

    gradient, vectors, squares = posterior.derivatives(directions, groups)
    changes = np.array([(dense(logs + h)[2] - dense(logs - h)[2]) / 2e-5 for h in 1e-5 * np.eye(len(logs))])
    pulled = inverse @ seen
    assert_allclose(gradient, np.tensordot(changes, inverse - pulled @ pulled.T) / 2, rtol=1e-6, atol=1e-6)
    moved = changes @ pulled[:, 0]
    assert_allclose(vectors.T @ vectors, moved @ inverse @ moved.T, rtol=1e-6, atol=1e-6)
    assert_allclose(squares, groups @ (sd * pulled[:, 0]) ** 2)


def bounded_problem(rng):
    """Correlated columns, and a box around zero."""
    count = rng.integers(1, 8)
    jacobian = rng.normal(size=(20, count)) + 2 * rng.normal(size=(20, 1))
    return (
        jacobian,
        rng.normal(size=20),
        -rng.choice([0.02, 0.2, np.inf], count),
        rng.choice([0.02, np.inf], count),
    )


def test_a_bounded_step_is_scipys_in_any_units(rng):
    for _ in range(20):
        jacobian, residual, lower, upper = bounded_problem(rng)
        best = lsq_linear(jacobian, -residual, (lower, upper), "bvls", tol=1e-14).x
        units, size = 10 ** rng.uniform(-12, 12, len(best)), 10 ** rng.uniform(-12, 12)
        step = bounded_step(size * jacobian / units, size * residual, lower * units, upper * units)
        assert_allclose(step / units, best, atol=1e-9)  # the damping moves it by 1e-12 times the conditioning


def test_a_bounded_step_stays_out_of_directions_that_change_nothing(rng):
    column, other, residual = rng.normal(size=(3, 20))
    jacobian, limits = np.column_stack([column, column, 0 * column, other]), np.array([np.inf] * 3 + [0.0])
    half = -column @ residual / (column @ column) / 2
    # Rounding error over the damping squared is 1e-4.
    assert_allclose(bounded_step(jacobian, residual, -limits, limits), [half, half, 0, 0], atol=1e-3)


@pytest.mark.parametrize("shape", [(30, 4), (3, 5)])
def test_compressed_rows_keep_every_sum_of_squares(shape):
    rows = np.random.default_rng(0).normal(size=shape)
    fewer = compressed(rows)
    assert len(fewer) == min(shape)
    assert_allclose(fewer.T @ fewer, rows.T @ rows, atol=1e-12)


def test_a_quadratic_has_the_dense_covariance_and_decrease(rng):
    jacobian, residual, lower, upper = bounded_problem(rng)
    scales, step = np.full(len(lower), 10.0), rng.normal(size=len(lower))
    local = Quadratic(residual[:12], jacobian[:12], scales, (lower, upper), scales)
    local = local.with_rows(residual[12:], jacobian[12:])
    assert_allclose(local.root @ local.root.T, np.linalg.inv(jacobian.T @ jacobian), atol=1e-6)
    assert local.decrease(step) == pytest.approx(np.sum(residual**2 - (residual + jacobian @ step) ** 2) / 2)
    assert np.all(np.abs(replace(local, trust=np.full(len(step), 1e-3)).step(0.5)) <= 5e-4)


class Squares:
    """An objective that insists on staying strictly within its bounds."""

    def __init__(self, function, start, lower, upper):
        self.function, self.point, self.lower, self.upper = function, start, lower, upper

    def linearise(self):
        point, scales = self.point, np.ones(len(self.point))
        jacobian = np.transpose([self.function(point + h).imag / 1e-30 for h in 1e-30j * np.eye(len(point))])
        return Quadratic(
            self.function(point), jacobian, scales, (self.lower - point, self.upper - point), scales
        )

    def cost(self, point):
        return np.sum(self.function(point) ** 2) / 2

    def advance(self, step, length):
        assert np.all((self.lower < self.point + step) & (self.point + step < self.upper))
        better = self.cost(self.point + step) <= self.cost(self.point)
        self.point = self.point + better * step
        return better


def test_gauss_newton_reaches_the_bounded_least_squares(rng):
    for _ in range(10):
        jacobian, residual, lower, upper = bounded_problem(rng)
        objective = Squares(lambda x, a=jacobian, b=residual: a @ x + b, np.zeros(len(lower)), lower, upper)
        assert gauss_newton(objective, 50, 1e-6)[1]
        least = lsq_linear(jacobian, -residual, (lower, upper), "bvls", tol=1e-14).cost
        assert objective.cost(objective.point) < least + 2e-6  # a step sees only 0.8 of the way to a bound


@pytest.mark.parametrize("most", [np.inf, 0.5])
def test_gauss_newton_follows_rosenbrocks_valley(rng, most):
    def valley(x):
        return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])

    start, bounds = rng.uniform(-2, 0.4, 2), (np.full(2, -np.inf), np.array([most, np.inf]))
    objective = Squares(valley, start, *bounds)
    assert not gauss_newton(objective, 1, 1e-10)[1]
    assert not gauss_newton(objective, 100, 1e-10, stop=lambda: True)[1]
    assert gauss_newton(objective, 100, 1e-10)[1]
    assert_allclose(objective.point, least_squares(valley, start, bounds=bounds).x, atol=1e-4)


def sampled(t, values, steps=False, lines=False):
    return Input(Function("f", "input", (0,), steps, lines, -np.inf, np.inf), Logged(t[:, None], values))


def at(signal, t, order=0):
    return signal.at(t[:, None], np.array([order]))


def test_a_sampled_sine_is_followed_far_better_than_by_lines(rng):
    """At 12 samples a cycle, lines are off by h^2/8 = 0.03, and a cubic by 3 h^4/128: twenty times less."""
    t, phase = (np.arange(50) + rng.uniform(-0.2, 0.2, 50)) * np.pi / 6, rng.uniform(0, 7)
    signal, x = sampled(t, np.sin(t + phase)), np.linspace(t[0], t[-1], 2000)
    lines = np.interp(x, t, np.sin(t + phase)) - np.sin(x + phase)
    assert np.linalg.norm(at(signal, x) - np.sin(x + phase)) < np.linalg.norm(lines) / 20
    assert_allclose(at(signal, t), np.sin(t + phase), atol=1e-14)
    middles = (t[1:] + t[:-1]) / 2
    slopes = (at(signal, middles + 1e-6) - at(signal, middles - 1e-6)) / 2e-6
    assert_allclose(at(signal, middles, 1), slopes, atol=1e-8)
    assert np.linalg.norm(at(signal, middles) - np.sin(middles + phase)) < np.linalg.norm(signal.errors)


def test_a_ramp_between_plateaus_does_not_ring():
    t, x = np.arange(40.0), np.linspace(0, 39, 1000)
    assert_allclose(at(sampled(t, t.clip(15, 25)), x), x.clip(15, 25), atol=1e-12)


def test_lines_are_np_interp_and_steps_hold(rng):
    t = np.cumsum(rng.uniform(0.1, 0.5, 30))
    values, x = np.sin(t), np.append(t, rng.uniform(t[0] - 0.1, t[-1] + 0.1, 500))
    assert_allclose(at(sampled(t, values, lines=True), x), np.interp(x, t, values), rtol=0, atol=1e-15)
    held = [values[t <= max(one, t[0])][-1] for one in x]
    np.testing.assert_array_equal(at(sampled(t, values, steps=True), x), held)


def test_lines_in_a_model_integrate_to_the_trapezoid_rule():
    t = np.linspace(0, 6, 13)
    text, table = "domain t in [0, 6]\ninput f(t) lines\ny_t = f(t)\ny = 0 at t = 0", {"t": t, "f": np.sin(t)}
    found = pdekern.simulate(text, {}, {"t": t[1:]}, inputs={"f": table})["y"]
    assert_allclose(found, np.cumsum(np.sin(t[1:]) + np.sin(t[:-1])) / 4, atol=1e-6)
