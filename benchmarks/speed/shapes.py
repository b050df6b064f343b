"""Scalar parameters on real shapes, against scikit-fem inside `least_squares`. Times are CPU seconds.

A rival assembles once whatever does not depend on the parameters, factors each matrix once, and starts
Newton's method from its last solution.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import skfem
from contest import Contest
from fits import TOLERANCE, ours, plainly, quickest
from random_problems.planes import blocks, disc, edge, factor, load, mass, reader, solve, stiffness
from scipy.optimize import least_squares
from skfem.helpers import dot, grad

NOISE_SHARE = 0.01  # of the signal's sd
MESHES = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20)
TIMES = np.arange(1, 41) / 40


@dataclass(frozen=True)
class Problem:
    text: str
    truth: dict[str, float]
    points: dict[str, np.ndarray]
    solver: Callable  # (points, cells, steps) -> the readings as a function of the parameters
    steps: tuple[int, ...] = (1,)  # between two readings, to choose from

    def fit(self, readings, cells, steps, **options):
        """Least squares in the logarithms, from a start within a factor of two."""
        predict = self.solver(self.points, cells, steps)
        start = np.log(list(self.truth.values())) + 0.5 * (-1) ** np.arange(len(self.truth))
        return least_squares(lambda logs: predict(*np.exp(logs)) - readings, start, **options)

    def estimates(self, readings, cells, steps):
        return np.exp(self.fit(readings, cells, steps, ftol=1e-4, xtol=1e-5).x)


def corner(points, cells, _):
    nodes = 0.5 + 0.5 * np.linspace(-1, 1, 2 * cells + 1) ** 3  # crowded at the re-entrant corner
    basis = blocks(nodes, nodes, lambda x, y: (x < 0.5) | (y < 0.5))
    first, second = stiffness(basis, lambda x, y: x < 0.5), stiffness(basis, lambda x, y: x > 0.5)
    cooled, heat = mass(edge(basis, lambda x, y: y < 1 - 1e-9)), load(edge(basis, lambda x, y: y > 1 - 1e-9))
    read = reader(basis, **points)
    return lambda k, h: read @ factor(first + k * second + h * cooled)(heat)


def spot(x, y):
    return 40 * np.exp(-((x - 0.3) ** 2 + y**2) / 0.1)


def hot_disc(points, cells, _):
    basis = disc(cells)
    heat, rim, read = load(basis, spot), basis.get_dofs().flatten(), reader(basis, **points)
    flow = skfem.LinearForm(lambda v, w: (w.k + w.b * w.u**2) * dot(grad(w.u), grad(v)))
    tangent = skfem.BilinearForm(
        lambda du, v, w: dot((w.k + w.b * w.u**2) * grad(du) + 2 * w.b * w.u * du * grad(w.u), grad(v))
    )
    u = basis.zeros()

    def predict(k, b):
        step = np.inf
        while np.abs(step).max() > 1e-4:  # what is left is about its square
            known = {"u": basis.interpolate(u), "k": k, "b": b}
            step = solve(tangent.assemble(basis, **known), heat - flow.assemble(basis, **known), rim)
            u[:] += step
        return read @ u

    return predict


def warming_disc(points, cells, steps):
    basis = disc(cells)
    capacity, conduction, heat = mass(basis), stiffness(basis), load(basis, spot)
    cooled, step = mass(basis.boundary()), TIMES[0] / steps
    read = reader(basis, *(points[name][points["t"] == TIMES[0]] for name in "xy"))

    def predict(D, h):
        """Crank and Nicolson's steps."""
        half = step / 2 * (D * conduction + h * cooled)
        implicit, explicit, u, rows = factor(capacity + half), capacity - half, basis.zeros(), []
        for _ in TIMES:
            for _ in range(steps):
                u = implicit(explicit @ u + step * heat)
            rows.append(read @ u)
        return np.concatenate(rows)

    return predict


def _scattered(count, keep):
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 20 * count))
    return {"x": x[keep(x, y)][:count], "y": y[keep(x, y)][:count]}


DISC = "domain x in [-1, 1], y in [-1, 1]; where x^2 + y^2 <= 1; let heat = 40*exp(-((x - 0.3)^2 + y^2)/0.1)"
SENSORS = _scattered(12, lambda x, y: np.hypot(x, y) < 0.95)
PROBLEMS = {
    "corner of two materials": Problem(
        """domain x in [0, 1], y in [0, 1]; where x <= 0.5 or y <= 0.5; param k, h > 0
        let conductivity = if(x < 0.5, 1, k); div(conductivity*grad(u)) = 0
        dn(u) = 1 at y = 1; conductivity*dn(u) + h*u = 0 at boundary""",
        {"k": 4, "h": 0.5},
        _scattered(200, lambda x, y: (x > 0) & (y > 0) & ((x < 0.5) | (y < 0.5))),
        corner,
    ),
    "nonlinear disc": Problem(
        f"{DISC}; param k, b > 0; -div((k + b*u^2)*grad(u)) = heat; u = 0 at boundary",
        {"k": 1.5, "b": 0.8},
        _scattered(200, lambda x, y: np.hypot(x, y) < 0.95),
        hot_disc,
    ),
    "warming disc": Problem(
        DISC.replace("domain", "domain t in [0, 1],")
        + "; param D, h > 0; u_t = D*lap(u) + heat; u = 0 at t = 0; D*dn(u) + h*u = 0 at boundary",
        {"D": 0.3, "h": 0.7},
        {"t": np.repeat(TIMES, 12)} | {name: np.tile(places, len(TIMES)) for name, places in SENSORS.items()},
        warming_disc,
        steps=(1, 2, 4),
    ),
}


def scalar_fits(problems, folder):
    for name, problem in PROBLEMS.items():
        converged = 32, 4 * problem.steps[-1]
        exact = problem.solver(problem.points, *converged)(*problem.truth.values())
        noise = NOISE_SHARE * exact.std()
        readings = np.random.default_rng(0).normal(exact, noise)
        found = problem.fit(readings, *converged)
        sd = noise * np.sqrt(np.diag(np.linalg.inv(found.jac.T @ found.jac)))

        def error(estimates, best=found.x, sd=sd):
            return np.abs((np.log(estimates) - best) / sd).max()

        rival = partial(problem.estimates, readings)
        settings = quickest(rival, lambda estimates: error(estimates) <= TOLERANCE, MESHES, problem.steps)
        size = f"{settings[0]} cells" + f", {settings[1] * len(TIMES)} steps" * ("t" in problem.points)
        contenders = {
            "`pdekern.fit`": partial(
                ours, problem.text, problem.points | {"u": readings}, list(problem.truth)
            ),
            f"scikit-fem, {size}, `least_squares`": partial(plainly, rival, *settings),
        }
        yield Contest(name, contenders, error, clock=time.process_time)
