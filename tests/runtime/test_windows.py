"""The kernel solver on domains that it cuts into windows, and on periodic ones, against closed forms."""

from dataclasses import replace

import joblib
import numpy as np
import pytest
from scipy.signal import lfilter

import pdekern
from pdekern.runtime.gp.covariance import Covariance
from pdekern.runtime.inference.survey import guess_of
from pdekern.runtime.numerics import matrices
from pdekern.runtime.numerics.threads import one_thread
from pdekern.runtime.problem.data import Run, Series
from pdekern.runtime.problem.spec import spec_of
from pdekern.runtime.problem.study import Study
from pdekern.runtime.solvers.kernel.collocation import placed
from pdekern.runtime.solvers.kernel.solver import KernelSolver
from pdekern.runtime.solvers.kernel.tiling import Tiling

# Sound in a pipe, of which only the speed is read. No reading fixes the pressure's level.
SOUND = "domain t, x; field u, p; param c > 0; param g; u_t + g*u = -p_x; p_t = -c^2*u_x"
TRUTH, NOISE, SIDE = {"c": 0.8, "g": 0.05}, 0.03, 14.0
RING = "domain t in [0, 1], x in [0, 2*pi]; periodic x; u_t + c*u_x = D*u_xx"


def sound(t, x):
    rng, (c, g) = np.random.default_rng(1), TRUTH.values()
    k = rng.uniform(0.4, 2.0, 12) * rng.choice([-1, 1], 12)
    rate = -g / 2 + 1j * np.sqrt(c**2 * k**2 - g**2 / 4)
    waves = np.exp(np.outer(t, rate) + 1j * (np.outer(x, k) + rng.uniform(0, 7, 12))) / np.sqrt(6)
    return waves.sum(axis=1).real, (waves @ (-1j * c**2 * k / rate)).real


def sound_table(count=3000, side=SIDE):
    rng = np.random.default_rng(0)
    t, x = rng.uniform(0, side, (2, count))
    return {"t": t, "x": x, "u": rng.normal(sound(t, x)[0], NOISE)}


def problem_of(text, table):
    run = Run("", (Series("u", np.column_stack([table["t"], table["x"]]), table["u"]),))
    return Study.of(spec_of(pdekern.compile(text).module), [run]).first


@pytest.fixture(scope="module")
def fit():
    stages = []
    found = pdekern.fit(SOUND, sound_table(), solver="kernel", progress=stages.append)
    widths = [int(stage.split()[-2]) for stage in stages if stage.endswith("windows")]
    assert widths[0] > widths[-1] > 1, "the windows are checked by widening them"
    return found


def test_the_estimates_and_the_noise_are_right(fit):
    for name, value in TRUTH.items():
        assert abs(fit.params[name] - value) < 3.5 * fit.sd[name] < 0.2 * value
    assert fit.noise["u"] == pytest.approx(NOISE, rel=0.07) and not fit.warnings


def test_the_bands_cover_and_an_unread_field_has_one_level(fit):
    t, x = np.random.default_rng(2).uniform(0.3, SIDE - 0.3, (2, 300))
    (u, p), speed, pressure = sound(t, x), *(fit.predict({"t": t, "x": x}, of=name) for name in "up")
    assert np.mean(np.abs(speed.mean - u) < 1.96 * speed.sd) > 0.85 and np.median(speed.sd) < NOISE / 2
    assert np.std(pressure.mean - p) < NOISE
    assert np.all(np.abs(pressure.mean - p) < 1.96 * pressure.sd) and pressure.sd.min() > 0.5 * p.std()


def test_predictions_have_no_step_or_kink_at_a_seam(fit):
    line = np.linspace(1, SIDE - 1, 2001)
    bend = np.abs(np.diff(sound(line, line)[0], 2)).max()
    for name in "up":
        assert np.abs(np.diff(fit.predict({"t": line, "x": line}, of=name).mean, 2)).max() < 2 * bend


def test_it_saves_loads_and_samples(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    loaded, points = pdekern.load(tmp_path / "fit.npz"), {"t": np.linspace(0, SIDE, 9), "x": 7.0}
    for name in ("p", "u_x"):
        before, after = fit.predict(points, of=name), loaded.predict(points, of=name)
        np.testing.assert_allclose([after.mean, after.sd], [before.mean, before.sd], rtol=1e-6)
    draws = fit.sample(500, chains=2, jobs=1).draws
    for name in TRUTH:  # a few hundred effective draws give a mean to 0.06 sd, and an sd to 4%
        assert draws[name].mean() == pytest.approx(fit.params[name], abs=0.3 * fit.sd[name])
        assert draws[name].std() == pytest.approx(fit.sd[name], rel=0.2)


def test_exact_sampling_is_refused(fit):
    with pytest.raises(pdekern.DataError, match="every window"):
        fit.sample(exact=True)


def test_correlated_noise_is_not_taken_for_detail():
    t, x = (each.ravel() for each in np.meshgrid(np.linspace(0, SIDE, 130), np.linspace(0, SIDE, 20)))
    noise = lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(0, NOISE, len(t)))
    found = pdekern.fit(SOUND, {"t": t, "x": x, "u": sound(t, x)[0] + noise}, solver="kernel")
    for name, value in TRUTH.items():
        assert abs(found.params[name] - value) < 3.5 * found.sd[name] < 0.5 * value
    assert found.noise["u"] == pytest.approx(NOISE, rel=0.2) and not found.warnings


def test_probes_estimate_the_inverse_of_a_large_factor():
    problem = problem_of(SOUND, sound_table(600, 5.0))
    state = KernelSolver((0, 1), 200).discretise(problem, np.array([0.8, 0.05]), guess_of(problem, 100), True)
    factor = state.linearise().condition(np.array([NOISE]), state.hyper).factor
    first, lower = factor.rows.constraints, np.tril(factor.lower)
    white = lower.T @ factor.precision_root(first)
    assert white.shape[1] < 100 and np.abs(white[:first]).max() < 1e-6
    products = white[first:] @ white[first:].T
    np.testing.assert_allclose(products.diagonal(), 1.0, rtol=1e-6)
    assert np.std(products - np.eye(600)) < 1.1 / np.sqrt(white.shape[1])


def test_threads_and_a_dask_cluster_give_the_serial_result(tmp_path):
    distributed = pytest.importorskip("distributed")
    problem, truth = problem_of(SOUND, sound_table()), np.array(list(TRUTH.values()))
    with one_thread():
        state = KernelSolver((0, 1)).discretise(problem, truth, guess_of(problem, 300), True)

    def swept():
        with one_thread():
            marginal = replace(state).linearise().condition(np.array([NOISE]), state.hyper)
        return np.append(marginal.jacobian, [*marginal.residual, marginal.log_det])

    with joblib.parallel_config("sequential"):
        serial = swept()
    assert len(state.tiling) > 1
    np.testing.assert_array_equal(swept(), serial)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **settings) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config("dask"),
        distributed.get_task_stream(client) as stream,
    ):
        np.testing.assert_array_equal(swept(), serial)
    assert stream.data


@pytest.mark.parametrize("periodic", [False, True])
def test_windows_grow_in_number_and_share_out_every_point(periodic):
    lengths, counts = np.array([0.5, 0.5]), []
    for times in (1, 4):
        table = sound_table(2000 * times)
        text = f"domain t, x in [0, {SIDE}]; {'periodic x;' * periodic} u_t = D*u_xx"
        problem = problem_of(text, table | {"t": times * table["t"]})
        tiling = Tiling.of(problem, lengths, 1.0, 1000)
        windows, sites = tiling.problems(problem)
        counts.append(len(tiling))
        assert sorted(np.concatenate(sites)) == list(range(2000 * times))
        assert all(np.all((one.box[0] <= one.sites) & (one.sites <= one.box[1])) for one in windows)
        assert max(map(len, sites)) < 1000
    assert 3 * counts[0] <= counts[1] <= 5 * counts[0]
    points, total = np.random.default_rng(0).uniform(-5, 60, (500, 2)), np.zeros(500)
    for _, own, _, weights in tiling.shares(points):
        total[own] += weights
    np.testing.assert_allclose(total, 1.0)
    ends = [[k for k, *_ in tiling.shares(np.array([[3.0, x]]))] for x in (0.0, SIDE)]
    assert (ends[0] == ends[1]) == periodic


def test_a_window_keeps_only_the_conditions_on_its_own_sides():
    text = f"domain t in [0, {SIDE}], x in [0, {SIDE}]; u_t = D*u_xx; u = 1 at t = 0; u = 0 at boundary"
    problem, found = problem_of(text, sound_table()), []
    for window in Tiling.of(problem, np.array([0.5, 0.5]), 1.0, 600).problems(problem)[0]:
        found += [
            points for _, points in placed(window, dict.fromkeys(window.constraints[1:], 8), partly=True)
        ]
    t, x = np.vstack(found).T
    sides = np.array([t == 0, x == 0, x == SIDE])
    assert sides.any(axis=0).all() and sides.any(axis=1).all()


def test_the_periodic_kernel_is_its_fourier_series():
    spec, period, length = spec_of(pdekern.compile(RING).module), 2 * np.pi, 1.1
    X, Z = np.random.default_rng(0).uniform([0, -9], [1, 9], (2, 20, 2))
    covariance = Covariance(spec, np.array([1.3, 0.7, length]), np.array([0, period]))
    found = covariance((np.array([[0, 0, 2]]), 1.0, X), (np.array([[0, 0, 0]]), 1.0, Z))
    (dt, dx), k = (X[:, None] - Z).transpose(2, 0, 1), np.arange(-30, 31)
    spectrum = np.sqrt(2 * np.pi) * length / period * np.exp(-((k * length) ** 2) / 2)
    series = np.cos(dx[..., None] * k) @ (-(k**2) * spectrum)
    np.testing.assert_allclose(found, 1.3 * np.exp(-(dt**2) / 0.98) * series, atol=1e-13)


def test_a_periodic_fit_reaches_across_the_ends():
    def exact(t, x):
        return np.exp(-0.1 * t) * np.sin(x - t) + np.exp(-0.4 * t) * np.cos(2 * (x - t))

    rng = np.random.default_rng(0)
    t, x = rng.uniform([0, 1], [1, 2 * np.pi], (150, 2)).T  # with none just past the first end
    found = pdekern.fit(RING, {"t": t, "x": x, "u": rng.normal(exact(t, x), 0.02)}, solver="kernel")
    for name, value in {"c": 1, "D": 0.1}.items():
        assert abs(found.params[name] - value) < 3.5 * found.sd[name] < 0.2 * value
    ends = found.predict({"t": 0.5, "x": [0, 0.5, 2 * np.pi]})
    assert ends.mean[0] == pytest.approx(ends.mean[2], abs=1e-7) and ends.sd.max() < 0.02
    assert abs(ends.mean[1] - exact(0.5, 0.5)) < 4 * ends.sd[1]


def test_memory_is_used_again_only_once_every_view_has_gone():
    with matrices.reusing():
        first = matrices.empty(500, 500)
        address, view = first.ctypes.data, first[:3].T
        del first
        assert not np.shares_memory(second := matrices.empty(500, 500), view)
        del view
        assert matrices.empty(490, 490).ctypes.data == address != second.ctypes.data
