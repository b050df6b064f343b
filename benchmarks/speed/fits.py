"""The default fit, `simulate` and `predict`, against a method of lines and a neural network."""

import json
import subprocess
import sys
import time
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from contest import Contest

TOLERANCE = 0.15  # of a standard deviation: the error that our own check of the mesh allows
DRIVERS = ("solve_ivp", "odeint")


def ours(text, table, names, **settings):
    import pdekern

    return lambda: [*map(pdekern.fit(text, table, **settings).params.get, names)]


def command(*arguments):
    def work():
        return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True).stdout

    return work


def on_command_line(text, path, names):
    run = command("-m", "pdekern", "fit", text, path, "--json")
    return lambda: [found["estimate"] for found in map(json.loads(run())["parameters"].get, names)]


def plainly(function, *arguments):
    return partial(function, *arguments)


def quickest(work, good_enough, multiples, tolerances):
    """The grid and the tolerance that an expert would settle on, with the answer in hand."""
    timed = []
    for multiple, tolerance in product(multiples, tolerances):
        if len(timed) < len(tolerances):
            began = time.perf_counter()
            if good_enough(work(multiple, tolerance)):
                timed.append((time.perf_counter() - began, multiple, tolerance))
    return min(timed)[1:]


def pinn(problem):
    import os

    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde

    def work():
        dde.config.set_random_seed(0)
        unknowns = a, nu = [dde.Variable(value) for value in problem.start]
        box = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, 1))
        sites = np.column_stack([problem.points["s"], 10 * problem.points["t"]])  # time is scaled to [0, 1]

        def residual(x, u):
            by_s, by_t = (dde.grad.jacobian(u, x, j=axis) for axis in range(2))
            return by_t + (a * u * by_s - nu * dde.grad.hessian(u, x, i=0, j=0)) / 10

        known = [
            dde.icbc.IC(box, lambda x: problem.initial(x[:, :1]), lambda _, there: there),
            dde.icbc.NeumannBC(box, lambda x: 0, lambda _, there: there),
            dde.icbc.PointSetBC(sites, problem.readings[:, None]),
        ]
        data = dde.data.TimePDE(box, residual, known, 600, 60, 100, anchors=sites)
        model = dde.Model(data, dde.nn.FNN([2, 32, 32, 32, 1], "tanh", "Glorot uniform"))
        dde.optimizers.set_LBFGS_options(maxiter=5000)
        for optimiser, rate, iterations in (("adam", 1e-3, 10_000), ("L-BFGS", None, None)):
            model.compile(optimiser, lr=rate, external_trainable_variables=unknowns, verbose=0)
            model.train(iterations=iterations, verbose=0)
        return [value.item() for value in unknowns]

    return work


def default_fits(problems, folder):
    for name, problem in problems.items():
        best, sd = problem.converged()
        path, names = folder / f"{name}.csv", list(problem.truth)
        pd.DataFrame(problem.table).to_csv(path, index=False)

        def error(estimates, best=best, sd=sd):
            return np.abs((estimates - best) / sd).max()

        contenders = {"`pdekern.fit`": partial(ours, problem.text, problem.table, names)}
        for driver in DRIVERS:
            settings = quickest(
                lambda *settings, fit=problem.fit, driver=driver: fit(*settings, driver),
                lambda estimates: error(estimates) <= TOLERANCE,
                (1, 2, 3, 4, 6, 8, 10, 12, 16, 24),
                (1e-5, 1e-6, 1e-7),
            )
            label = f"`{driver}`, {problem.cells * settings[0]} cells, `least_squares`"
            contenders[label] = partial(plainly, problem.fit, *settings, driver)
        if name == "Burgers":
            contenders["DeepXDE"] = partial(pinn, problem)
        contenders["`pdekern fit`"] = partial(on_command_line, problem.text, path, names)
        yield Contest(name, contenders, error, once=("DeepXDE",))


def simulation(problem):
    import pdekern

    return lambda: pdekern.simulate(problem.text, problem.truth, problem.points)[problem.names[2]].to_numpy()


def simulations(problems, folder):
    for name in ("Burgers", "uptake"):
        problem = problems[name]
        truth = tuple(problem.truth.values())
        exact = problem.extrapolated(truth)

        def error(values, exact=exact):
            return np.abs(values - exact).max() / np.ptp(exact)

        solve = partial(problem.extrapolated, truth)
        settings = quickest(
            solve, lambda values: error(values) < 3e-6, (1, 2, 3, 4, 6, 8), (1e-6, 1e-7, 1e-8)
        )
        contenders = {
            "`pdekern.simulate`": partial(simulation, problem),
            "`odeint` on two grids, extrapolated": partial(plainly, solve, *settings),
        }
        yield Contest(name, contenders, error)


def prediction(text, table, points):
    import pdekern

    fit = pdekern.fit(text, table)
    return lambda: fit.predict(points).mean


def by_delta_method(problem, points):
    from scipy.interpolate import RectBivariateSpline

    (best, sd), times = problem.converged(), np.linspace(0, problem.times[-1], 81)

    def work():
        # Scaling each sensitivity by its sd costs what the full covariance would.
        fields = [problem.field(best + step, 10, 1e-7, "odeint", times) for step in (0 * sd, *np.diag(sd))]
        grid = times, np.linspace(0, problem.length, fields[0].shape[1])
        mean, *others = (RectBivariateSpline(*grid, field).ev(*points.values()) for field in fields)
        return mean, np.linalg.norm(others - mean, axis=0)

    return lambda: work()[0]


def plain_process(table, **options):
    """scikit-learn's Gaussian process, fitted. The table's last column is the field."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    *sites, values = map(np.asarray, table.values())
    kernel = kernels.ConstantKernel() * kernels.RBF(0.2 * np.ptp(sites, axis=1))
    kernel += kernels.WhiteKernel(1e-2, (1e-10, 1))
    process = GaussianProcessRegressor(kernel, normalize_y=True, random_state=0, **options)
    return process.fit(np.transpose(sites), values)


def by_plain_process(table, points):
    process, sites = plain_process(table), np.column_stack(list(points.values()))
    return lambda: np.concatenate([process.predict(part, True)[0] for part in np.array_split(sites, 100)])


def predictions(problems, folder):
    from scipy.interpolate import RectBivariateSpline

    for name in ("Burgers", "uptake"):
        problem, unit = problems[name], np.random.default_rng(0).random((2, 100_000))
        axes = problem.times, problem.sensors
        points = {k: a[0] + np.ptp(a) * u for k, a, u in zip(problem.names, axes, unit, strict=False)}
        times = np.linspace(0, problem.times[-1], 161)
        field = problem.field(tuple(problem.truth.values()), 32, 1e-9, "odeint", times)
        exact = RectBivariateSpline(times, np.linspace(0, problem.length, field.shape[1]), field)

        def error(mean, exact=exact.ev(*points.values()), noise=problem.noise):  # noqa: B008
            return np.sqrt(np.mean((mean - exact) ** 2)) / noise

        contenders = {
            "`Fit.predict`": partial(prediction, problem.text, problem.table, points),
            "`odeint`, splines, delta method": partial(by_delta_method, problem, points),
        }
        yield Contest(name, contenders, error)
        contenders = {
            "`Fit.predict`": partial(prediction, bare(problem), problem.table, points),
            "scikit-learn": partial(by_plain_process, problem.table, points),
        }
        yield Contest(f"{name}, no conditions", contenders, error)


def bare(problem):
    return "\n".join(line for line in problem.text.splitlines() if " at " not in line)
