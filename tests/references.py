"""Solutions of the test problems, by methods that share nothing with the product."""

from functools import cache

import numpy as np
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline
from scipy.linalg import eigh_tridiagonal
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from scipy.stats import qmc

LIDAR = "domain t in [0, 20], s in [0, 40]\nu_t = D*u_ss + S*u_s + A*u\n"
LIDAR_CONDITIONS = "u = 1/(1 + 0.1*(20 - s)^2) at t = 0\nu = 0 at s = 0\nu = 0 at s = 40\n"
BURGERS = "domain t in [0, 0.1], s in [0, 1]\nu_t + a*u*u_s = nu*u_ss\n"
BURGERS_CONDITIONS = "u = exp(-100*(s - 0.5)^2) at t = 0\nu_s = 0 at s = 0\nu_s = 0 at s = 1\n"


def grid(*axes):
    return [mesh.ravel() for mesh in np.meshgrid(*axes, indexing="ij")]


def drained(t, H, k, m=0.1):
    """A level that falls from 10 at the rate k, and below H at the rate m."""
    when = np.log(10 / H) / k
    return np.where(t < when, 10 * np.exp(-k * t), H * np.exp(-m * (t - when)))


@cache
def lidar(D=1.0, S=0.1, A=0.1):
    """At the 20 x 40 whole numbers: second differences, exact in time, extrapolated from two grids."""

    def on_grid(per_unit):
        s = np.arange(1, 40 * per_unit) / per_unit
        tilt = np.exp(S * s / (2 * D))  # removes the drift, so that the matrix is symmetric
        rates, modes = eigh_tridiagonal(np.full(len(s), -2.0), np.ones(len(s) - 1))
        rates = D * per_unit**2 * rates + A - S**2 / (4 * D)
        amplitudes = modes.T @ (tilt / (1 + 0.1 * (20 - s) ** 2))
        u = (np.exp(np.arange(1, 21)[:, None] * rates) * amplitudes) @ modes.T / tilt
        return np.column_stack([u[:, per_unit - 1 :: per_unit], np.zeros(20)])

    t, s = grid(np.arange(1.0, 21), np.arange(1.0, 41))
    return {"t": t, "s": s, "u": ((4 * on_grid(16) - on_grid(8)) / 3).ravel()}


@cache
def burgers(a=1.0, nu=0.1):
    """At t = i/200 and s = j/20: a cosine series in space."""
    n, times, sites = 128, np.arange(1, 21) / 200, np.arange(1, 21) / 20
    x, k = (np.arange(n) + 0.5) / n, np.pi * np.arange(n)
    values, slopes = np.cos(np.outer(x, k)), -k * np.sin(np.outer(x, k))
    to_modes = np.linalg.inv(values)

    def rate(_, c):
        return -nu * k**2 * c - a * to_modes @ ((values @ c) * (slopes @ c))

    start = to_modes @ np.exp(-100 * (x - 0.5) ** 2)
    modes = solve_ivp(rate, (0, 0.1), start, "DOP853", times, rtol=1e-10, atol=1e-12).y
    t, s = grid(times, sites)
    return {"t": t, "s": s, "u": (np.cos(np.outer(sites, k)) @ modes).T.ravel()}


def varying_conductivity(seed):
    """A model, a table by finite volumes with a random smooth conductivity, and that conductivity at `x`."""
    rng, cells = np.random.default_rng(seed), 400
    amplitudes, phases = rng.normal(0, 0.3, 3) / np.arange(1, 4), rng.uniform(0, 2 * np.pi, 3)

    def conductivity(x):
        return 0.3 * np.exp(amplitudes @ np.cos(np.outer([3, 6, 10], x) + phases[:, None]))

    nodes, times, sites = np.linspace(0, 1, cells + 1), np.linspace(0.05, 1, 20), np.linspace(0.05, 0.95, 13)
    faces = conductivity((nodes[1:] + nodes[:-1]) / 2) * cells**2

    def rate(t, u):
        return np.diff(faces * np.diff(np.r_[np.sin(6 * t), u, t]))

    u = solve_ivp(
        rate, (0, 1), np.zeros(cells - 1), "LSODA", times, rtol=1e-8, atol=1e-10, lband=1, uband=1
    ).y
    t, x = grid(times, sites)
    table = {"t": t, "x": x, "u": CubicSpline(nodes[1:-1], u)(sites).T.ravel() + rng.normal(0, 0.005, len(t))}
    text = (
        "domain t in [0, 1], x in [0, 1]\nparam k(x) > 0\nu_t = d(k(x)*u_x, x)\n"
        "u = 0 at t = 0\nu = sin(6*t) at x = 0\nu = t at x = 1"
    )
    return text, table, nodes[::10], conductivity(nodes[::10])


def assert_covers(fit, **truth):
    """Four standard deviations: one honest estimate in 16,000 is further out."""
    for name, value in truth.items():
        assert abs(fit.params[name] - value) < 4 * fit.sd[name] < 0.2 * abs(value), fit


def noisy(table, sd, seed, column="u"):
    return {**table, column: table[column] + np.random.default_rng(seed).normal(0, sd, len(table[column]))}


def laplace(x, y):
    return x**3 - 3 * x * y**2


def heat(t, x):
    return np.exp(-6.25 * t) * np.cos(2.5 * x) - np.exp(-t) * np.cos(x - 1)


def ten_of_200(seed):
    """Ten training points of the unit square, with a hull of 0.75 or more and 0.2 apart, and 190 others."""
    rng, points = np.random.default_rng(seed), qmc.Halton(2, rng=seed).random(200)

    def shortfall(chosen):
        return max(0, 0.2 - pdist(points[chosen]).min()) + max(0, 0.75 - ConvexHull(points[chosen]).volume)

    chosen = rng.permutation(200)[:10]
    while (short := shortfall(chosen)) > 0:
        swapped = np.where(np.arange(10) == rng.integers(10), rng.integers(200), chosen)
        if shortfall(swapped) <= short + 0.002:
            chosen = swapped
    return points[chosen], np.delete(points, chosen, axis=0)


CONTAMINANT = (
    "domain t in [0, 1], x in [0, 1], y in [0, 1]\nconst w = 0.15\n"
    "u_t - lap(u) = c/(2*pi*w^2)*exp(-((x - x0)^2 + (y - y0)^2)/(2*w^2))\n"
)
CONTAMINANT_CONDITIONS = "u = 0 at t = 0; u = 0 at x = 0; u = 0 at x = 1; u = 0 at y = 0; u = 0 at y = 1"


@cache
def contaminant(c=5.0, x0=0.25, y0=0.75):
    """At 120 space-filling points: a double sine series, with the source's coefficients by quadrature."""
    (t, x, y), k = qmc.Halton(3, rng=0).random(120).T, np.pi * np.arange(1, 81)
    nodes, weights = np.polynomial.legendre.leggauss(400)
    nodes = (nodes + 1) / 2
    a, b = (np.sin(np.outer(k, nodes)) @ (weights * np.exp(-((nodes - m) ** 2) / 0.045)) for m in (x0, y0))
    rates = np.add.outer(k**2, k**2)
    growth = -np.expm1(-rates * t[:, None, None]) / rates
    u = np.einsum("nij,ni,nj->n", growth, a * np.sin(np.outer(x, k)), b * np.sin(np.outer(y, k)))
    return {"t": t, "x": x, "y": y, "u": c / (0.045 * np.pi) * u}
