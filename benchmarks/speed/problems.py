"""Fitting problems with complete conditions, each also written out by hand as a method of lines."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import references
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import least_squares


@dataclass(frozen=True)
class Lines:
    """Second differences on x in [0, length]. `rate` takes the time, the nodes' values, 1 / spacing and the
    parameters. Every sensor is on a node of a grid of `cells`, and of each multiple of it."""

    text: str
    truth: dict
    start: tuple  # for the rivals; ours gets none
    times: np.ndarray
    sensors: np.ndarray
    noise: float
    length: float
    cells: int
    initial: Callable
    rate: Callable
    names: tuple = ("t", "x", "u")
    readings: np.ndarray | None = None  # by time, then sensor
    taken: Any = ...  # which of those pairs were read

    def field(self, params, multiple, tolerance, driver="solve_ivp", times=None):
        """As (times, nodes)."""
        cells, times = self.cells * multiple, self.times if times is None else times
        first, arguments = (
            self.initial(np.linspace(0, self.length, cells + 1)),
            (cells / self.length, *params),
        )
        options = {"rtol": tolerance, "atol": tolerance / 100, "args": arguments}
        if driver == "odeint":
            return odeint(self.rate, first, [0, *times], ml=1, mu=1, tfirst=True, mxstep=10**6, **options)[1:]
        return solve_ivp(self.rate, (0, times[-1]), first, "LSODA", times, lband=1, uband=1, **options).y.T

    def solve(self, params, multiple, *settings):
        nodes = np.rint(self.sensors * self.cells * multiple / self.length).astype(int)
        return self.field(params, multiple, *settings)[:, nodes].ravel()[self.taken]

    def extrapolated(self, params, multiple=16, tolerance=1e-11, driver="odeint"):
        coarse, fine = (self.solve(params, k, tolerance, driver) for k in (multiple, 2 * multiple))
        return (4 * fine - coarse) / 3

    def fit(self, *settings):
        def misfit(params):
            return self.solve(params, *settings) - self.readings

        bounds = np.divide(self.start, 30), np.multiply(self.start, 30)
        return least_squares(misfit, self.start, diff_step=1e-4, x_scale=self.start, bounds=bounds).x

    def converged(self):
        """Least squares on the extrapolated solution, and its standard deviations."""
        found = least_squares(
            lambda params: self.extrapolated(params, 8) - self.readings,
            list(self.truth.values()),
            diff_step=1e-4,
            x_scale=self.start,
        )
        variance = found.fun @ found.fun / (len(found.fun) - len(found.x))
        return found.x, np.sqrt(variance * np.linalg.inv(found.jac.T @ found.jac).diagonal())

    @property
    def points(self):
        columns = references.grid(self.times, self.sensors)
        return {name: column[self.taken] for name, column in zip(self.names, columns, strict=False)}

    @property
    def table(self):
        return self.points | {self.names[2]: self.readings}

    def simulated(self):
        exact = self.extrapolated(tuple(self.truth.values()))
        return replace(self, readings=exact + np.random.default_rng(0).normal(0, self.noise, len(exact)))

    def measured(self, frame):
        t, x, u = (frame[name].to_numpy() for name in self.names)
        (times, row), (sensors, column) = (np.unique(each, return_inverse=True) for each in (t, x))
        return replace(self, times=times, sensors=sensors, readings=u, taken=row * len(sensors) + column)


def mirrored(u):
    return np.concatenate([u[1:2], u, u[-2:-1]])


def pulse(x):
    return np.exp(-100 * (x - 0.5) ** 2)


def burgers(_, u, n, a, nu):
    p = mirrored(u)
    return nu * n * n * (p[2:] - 2 * u + p[:-2]) - a * u * (p[2:] - p[:-2]) * (n / 2)


def hump(x):
    return np.r_[0, 1 / (1 + 0.1 * (20 - x[1:-1]) ** 2), 0]


def lidar(_, u, n, D, S, A):
    rate = np.zeros(len(u))
    rate[1:-1] = (
        (D * n * n + S * n / 2) * u[2:] + (A - 2 * D * n * n) * u[1:-1] + (D * n * n - S * n / 2) * u[:-2]
    )
    return rate


def tracer(_, u, n, v, D):
    p = np.concatenate([[u[1] - 2 * v * (u[0] - 1) / (D * n)], u, u[-2:-1]])
    return (D * n * n - v * n / 2) * p[2:] - 2 * D * n * n * u + (D * n * n + v * n / 2) * p[:-2]


def dose(x):
    return 0.5 + 2 * np.exp(-x * x)


def uptake(_, u, n, D, V):
    p = mirrored(u)
    return D * n * n * (p[2:] - 2 * u + p[:-2]) - V * u / (0.5 + u)


def cable(t, u, n, D, k):
    p = np.concatenate([[u[1] + 2 * np.sin(2 * t) / (D * n)], u, u[-2:-1]])
    return D * n * n * (p[2:] - 2 * u + p[:-2]) - k * u


def wet_patch(x):
    return np.exp(-4 * (x - 1.2) ** 2)


def soil(_, u, n, k, b):
    p = mirrored(k / b * np.exp(b * u))  # Kirchhoff's potential
    return n * n * (p[2:] - 2 * p[1:-1] + p[:-2])


TRACER = (
    "domain t in [0, 12], x in [0, inf)\nc_t + v*c_x = D*c_xx\n"
    "c = 0 at t = 0\nv*c - D*c_x = v at x = 0\nc_x = 0 at x = inf"
)
# The solver was not tuned on the last three.
PROBLEMS = {
    "Burgers": Lines(
        references.BURGERS + references.BURGERS_CONDITIONS,
        {"a": 1, "nu": 0.1}, (0.5, 0.2), np.arange(1, 21) / 200, np.arange(1, 21) / 20, 0.001,
        1, 40, pulse, burgers, ("t", "s", "u"),
    ),
    "LIDAR": Lines(
        references.LIDAR + references.LIDAR_CONDITIONS,
        {"D": 1, "S": 0.1, "A": 0.1}, (0.5, 0.2, 0.05), np.arange(1.0, 21), np.arange(1.0, 41), 0.02,
        40, 40, hump, lidar, ("t", "s", "u"),
    ),
    "tracer": Lines(
        TRACER,
        {"v": 2.5, "D": 0.13}, (2, 0.2), np.linspace(2, 12, 35), np.array([11.0, 17, 23]), 0.01,
        28, 112, np.zeros_like, tracer, ("t", "x", "c"),
    ),
    "uptake": Lines(
        "domain t in [0, 4], x in [0, 5]; u_t = D*u_xx - V*u/(0.5 + u)\n"
        "u = 0.5 + 2*exp(-x^2) at t = 0; u_x = 0 at x = 0; u_x = 0 at x = 5",
        {"D": 0.3, "V": 0.4}, (0.6, 0.2), np.arange(1, 17) / 4, np.arange(21) / 4, 0.005,
        5, 20, dose, uptake,
    ),
    "cable": Lines(
        "domain t in [0, 6], x in [0, 4]; u_t = D*u_xx - k*u\n"
        "u = 0 at t = 0; -D*u_x = sin(2*t) at x = 0; u_x = 0 at x = 4",
        {"D": 0.8, "k": 0.5}, (0.4, 1.0), np.arange(1, 61) / 10, np.array([0.2, 0.6, 1.2, 2.0]), 0.005,
        4, 20, np.zeros_like, cable,
    ),
    "soil": Lines(
        "domain t in [0, 2], x in [0, 3]; u_t = d(k*exp(b*u)*u_x, x)\n"
        "u = exp(-4*(x - 1.2)^2) at t = 0; u_x = 0 at x = 0; u_x = 0 at x = 3",
        {"k": 0.05, "b": 2}, (0.1, 1.0), np.arange(1, 21) / 10, np.arange(16) / 5, 0.005,
        3, 30, wet_patch, soil,
    ),
}  # fmt: skip
