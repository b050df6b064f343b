"""Problems for the calibration benchmark, solved in closed form or by fine finite differences."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_bvp, solve_ivp
from scipy.interpolate import RectBivariateSpline
from scipy.special import erfc, j0, j1, jn_zeros


@dataclass(frozen=True)
class Case:
    text: str
    truth: dict
    solve: Callable  # () -> a function from the coordinates to {column: values}
    sites: Callable  # rng -> {coordinate: values}
    noise: float  # of each column's standard deviation


def grid(**axes):
    meshes = np.meshgrid(*(np.linspace(*axis) if isinstance(axis, tuple) else axis for axis in axes.values()))
    return lambda rng: {name: mesh.ravel() for name, mesh in zip(axes, meshes, strict=True)}


def scattered(n, **ranges):
    return lambda rng: {name: rng.uniform(*ends, n) for name, ends in ranges.items()}


def closed(**columns):
    return lambda: lambda *points: {name: function(*points) for name, function in columns.items()}


def ode(rate, start, end, names):
    def solve():
        path = solve_ivp(rate, (0, end), start, "DOP853", dense_output=True, rtol=1e-11, atol=1e-13).sol
        return lambda t: dict(zip(names, path(t), strict=False))

    return solve


def lines(rate, start, ends, span, duration, names="u", cells=1000):
    """Cell-centred differences. `rate(t, x, u, u_x, u_xx)` has a row for each field, and each of `ends`
    is `ghost(t, u beside the wall, cell width)`."""

    def solve():
        h = (span[1] - span[0]) / cells
        x, times = span[0] + h * (np.arange(cells) + 0.5), duration * np.linspace(0, 1, 500) ** 1.5

        def flat_rate(t, flat):
            u = flat.reshape(cells, -1).T
            padded = np.column_stack([ends[0](t, u[:, 0], h), u, ends[1](t, u[:, -1], h)])
            slope, curve = (padded[:, 2:] - padded[:, :-2]) / (2 * h), np.diff(padded, 2) / h**2
            return np.reshape(rate(t, x, u, slope, curve), u.shape).T.ravel()

        first, band = np.atleast_2d(start(x)), 2 * len(np.atleast_2d(start(x))) - 1
        path = solve_ivp(
            flat_rate,
            (0, duration),
            first.T.ravel(),
            "LSODA",
            times,
            rtol=1e-9,
            atol=1e-11,
            lband=band,
            uband=band,
        ).y
        box = [0, duration, *span]
        surfaces = [RectBivariateSpline(times, x, path[k :: len(first)].T, box) for k in range(len(names))]
        return lambda t, x: {name: surface.ev(t, x) for name, surface in zip(names, surfaces, strict=True)}

    return solve


def held(value):
    return lambda t, u, h: 2 * np.asarray(value(t) if callable(value) else value) - u


def sealed(t, u, h):
    return u


def cooled(biot):
    """The outward slope is -biot * u."""
    return lambda t, u, h: u * (1 - biot * h / 2) / (1 + biot * h / 2)


def sphere(t, r):
    n = np.arange(1, 200)[:, None]
    return 1 + 2 * np.sum((-1.0) ** n * np.sinc(n * r) * np.exp(-0.2 * (n * np.pi) ** 2 * t), axis=0)


def bump(x, centre, width):
    return np.exp(-(((x - centre) / width) ** 2))


TUNED = {
    "advection, no conditions": Case(
        "u_t + v*u_x = 0",
        {"v": 0.7},
        closed(u=lambda t, x: bump(x - 0.7 * t, 0.2, 0.15) + 0.5 * np.sin(4 * (x - 0.7 * t))),
        scattered(300, t=(0, 1), x=(0, 1)),
        0.05,
    ),
    "damped wave, no conditions": Case(
        "u_tt + g*u_t = c2*u_xx",
        {"g": 0.6, "c2": 1.44},
        closed(
            u=lambda t, x: (
                np.exp(-0.3 * t)
                * sum(
                    a * np.cos(np.sqrt(1.44 * k * k - 0.09) * t) * np.sin(k * x + a)
                    for a, k in ((1, 3), (0.6, 7))
                )
            )
        ),
        grid(t=(0, 2, 30), x=(0, 1, 15)),
        0.03,
    ),
    "plucked string, three sensors": Case(
        "domain t in [0, 3], x in [0, 1]\nu_tt = c^2*u_xx\nparam c > 0\n"
        "u = sin(pi*x) + 0.4*sin(3*pi*x) at t = 0\nu_t = 0 at t = 0\nu = 0 at x = 0\nu = 0 at x = 1",
        {"c": 1.3},
        closed(
            u=lambda t, x: sum(
                a * np.sin(k * np.pi * x) * np.cos(1.3 * k * np.pi * t) for a, k in ((1, 1), (0.4, 3))
            )
        ),
        grid(t=(0.05, 3, 50), x=[0.2, 0.5, 0.9]),
        0.1,
    ),
    "soil heat, three sensors, no conditions": Case(
        "u_t = D*u_xx",
        {"D": 0.3},
        closed(
            u=lambda t, x: (
                290
                + sum(
                    a * np.exp(-np.sqrt(w / 0.6) * x) * np.cos(w * t - np.sqrt(w / 0.6) * x + a)
                    for a, w in ((5, 2.0), (2, 6.3))
                )
            )
        ),
        grid(t=(0, 8, 80), x=[0.1, 0.3, 0.7]),
        0.03,
    ),
    "Fisher front": Case(
        "domain t in [0, 6], x in [0, 10]\nu_t = D*u_xx + r*u*(1 - u/K)\nu = 0.5*exp(-x^2) at t = 0\n"
        "u_x = 0 at x = 0\nu_x = 0 at x = 10",
        {"D": 0.2, "r": 1.5, "K": 2.0},
        lines(
            lambda t, x, u, d, dd: 0.2 * dd + 1.5 * u * (1 - u / 2),
            lambda x: 0.5 * np.exp(-x * x),
            (sealed, sealed),
            (0, 10),
            6,
        ),
        scattered(150, t=(0, 6), x=(0, 10)),
        0.01,
    ),
    "sphere, step at its surface": Case(
        "domain t in [0, 1], r in [0, 1]\nu_t = D*(u_rr + 2*u_r/r)\nu = 0 at t = 0\nu = 1 at r = 1",
        {"D": 0.2},
        closed(u=sphere),
        grid(t=(0.02, 1, 30), r=[0.0, 0.5, 0.9]),
        0.001,
    ),
    "Helmholtz, no conditions": Case(
        "u_xx + u_yy + k2*u = 0",
        {"k2": 25.0},
        closed(
            u=lambda x, y: (
                np.cos(3 * x + 4 * y) + 0.7 * np.sin(5 * x + 1) + j0(5 * np.hypot(x - 0.3, y - 0.8))
            )
        ),
        scattered(200, x=(0, 1), y=(0, 1)),
        0.02,
    ),
    "two species, no conditions": Case(
        "u_t = Du*u_xx - k*u*v\nv_t = Dv*v_xx + k*u*v - m*v",
        {"Du": 0.02, "k": 3.0, "Dv": 0.01, "m": 0.8},
        lines(
            lambda t, x, u, d, dd: [
                0.02 * dd[0] - 3 * u[0] * u[1],
                0.01 * dd[1] + 3 * u[0] * u[1] - 0.8 * u[1],
            ],
            lambda x: [1 + 0.3 * np.cos(2 * np.pi * x), 0.3 * bump(x, 0.35, 0.12)],
            (sealed, sealed),
            (0, 1),
            2,
            "uv",
        ),
        grid(t=(0, 2, 12), x=(0, 1, 25)),
        0.03,
    ),
    "pendulum, no conditions": Case(
        "domain t\nq'' + b*q' + w2*sin(q) = 0",
        {"b": 0.25, "w2": 9.0},
        ode(lambda t, y: [y[1], -0.25 * y[1] - 9 * np.sin(y[0])], [2.2, 0], 12, "q"),
        grid(t=(0, 12, 90)),
        0.1,
    ),
    "cooled slab, Robin ends": Case(
        "domain t in [0, 2], x in [0, 1]\nu_t = D*u_xx\nu = 1 at t = 0\ndn(u) = -h1*u at x = 0\n"
        "dn(u) = -h2*u at x = 1",
        {"D": 0.15, "h1": 4.0, "h2": 0.7},
        lines(lambda t, x, u, d, dd: 0.15 * dd, np.ones_like, (cooled(4), cooled(0.7)), (0, 1), 2),
        grid(t=(0.05, 2, 25), x=[0.05, 0.5, 0.95]),
        0.02,
    ),
}


def fin(x):
    def rate(x, y):
        return [y[1], 4 * y[0] + 3 * y[0] ** 4]

    grid_x = np.linspace(0, 1, 50)
    return solve_bvp(rate, lambda a, b: [a[0] - 1, b[1]], grid_x, np.ones((2, 50)), tol=1e-9).sol(x)[0]


def cylinder(t, r):
    z = jn_zeros(0, 40)[:, None]
    return np.sum(8 / z**3 / j1(z) * j0(z * r) * np.exp(-(0.1 * z**2 + 0.5) * t), axis=0)


def ogata_banks(t, x):
    spread = np.sqrt(4 * 0.05 * t)
    return (erfc((x - 0.8 * t) / spread) + np.exp(0.8 * x / 0.05) * erfc((x + 0.8 * t) / spread)) / 2


# Written after the solver's settings were fixed.
UNSEEN = {
    "dispersion from a step, three sensors": Case(
        "domain t in [0, 5], x in [0, inf)\nu_t + v*u_x = D*u_xx\nu = 0 at t = 0\nu = 1 at x = 0",
        {"v": 0.8, "D": 0.05},
        closed(u=ogata_banks),
        grid(t=(0.1, 5, 40), x=[0.5, 1.5, 2.5]),
        0.01,
    ),
    "drifting plume, three sensors, no conditions": Case(
        "u_t + v*u_x = D*u_xx",
        {"v": 1.1, "D": 0.12},
        closed(u=lambda t, x: np.exp(-((x - 1.1 * t) ** 2) / (0.48 * t)) / np.sqrt(t)),
        grid(t=(0.2, 5, 60), x=[1.0, 2.0, 3.0]),
        0.02,
    ),
    "decaying advection with an inflow": Case(
        "domain t in [0, 2], x in [0, 1]\nu_t + v*u_x = -k*u\nu = 0 at t = 0\nu = sin(4*t)^2 at x = 0",
        {"v": 0.9, "k": 0.7},
        closed(u=lambda t, x: np.exp(-0.7 * x / 0.9) * np.sin(4 * np.maximum(t - x / 0.9, 0)) ** 2),
        scattered(200, t=(0, 2), x=(0, 1)),
        0.05,
    ),
    "beam, no conditions": Case(
        "u_tt + b*u_xxxx = 0",
        {"b": 0.04},
        closed(
            u=lambda t, x: sum(
                a * np.cos(0.2 * k * k * t + a) * np.sin(k * x + 2 * a) for a, k in ((1, 4), (0.4, 8))
            )
        ),
        grid(t=(0, 2, 30), x=(0, 1, 14)),
        0.01,
    ),
    "sine-Gordon breather, no conditions": Case(
        "u_tt = c2*u_xx - m*sin(u)",
        {"c2": 1.0, "m": 1.0},
        closed(u=lambda t, x: 4 * np.arctan(0.8 / 0.6 * np.sin(0.6 * t) / np.cosh(0.8 * x))),
        scattered(400, t=(0, 10), x=(-5, 5)),
        0.03,
    ),
    "acoustics, a first-order system": Case(
        "domain t in [0, 2], x in [0, 1]\np_t + K*w_x = 0\nrho*w_t + p_x = 0\n"
        "p = cos(pi*x) + cos(4*pi*x)/3 at t = 0\nw = 0 at t = 0\nw = 0 at x = 0\nw = 0 at x = 1",
        {"K": 2.0, "rho": 1.28},
        closed(
            p=lambda t, x: sum(
                a * np.cos(k * np.pi * x) * np.cos(1.25 * k * np.pi * t) for a, k in ((1, 1), (1 / 3, 4))
            ),
            w=lambda t, x: sum(
                a / 1.6 * np.sin(k * np.pi * x) * np.sin(1.25 * k * np.pi * t)
                for a, k in ((1, 1), (1 / 3, 4))
            ),
        ),
        grid(t=(0, 2, 40), x=(0.05, 0.95, 10)),
        0.1,
    ),
    "nonlinear diffusion, no conditions": Case(
        "u_t = d((D0 + D1*u)*u_x, x)",
        {"D0": 0.02, "D1": 0.06},
        lines(
            lambda t, x, u, d, dd: (0.02 + 0.06 * u) * dd + 0.06 * d * d,
            lambda x: bump(x, 0.4, 0.15) + 0.1,
            (held(lambda t: 0.1 + 0.4 * t * t), sealed),
            (0, 1),
            1,
        ),
        grid(t=(0, 1, 15), x=(0, 1, 25)),
        0.02,
    ),
    "cylinder with decay": Case(
        "domain t in [0, 3], r in [0, 1]\nu_t = D*(u_rr + u_r/r) - k*u\nu = 1 - r^2 at t = 0\nu = 0 at r = 1",
        {"D": 0.1, "k": 0.5},
        closed(u=cylinder),
        grid(t=(0.1, 3, 12), r=(0, 0.9, 10)),
        0.001,
    ),
    "radiating fin, a boundary-value ODE": Case(
        "domain x in [0, 1]\nu'' = m*u + s*u^4\nu = 1 at x = 0\nu' = 0 at x = 1",
        {"m": 4.0, "s": 3.0},
        closed(u=fin),
        grid(x=(0.02, 1, 30)),
        0.01,
    ),
    "Van der Pol, no conditions": Case(
        "domain t\ny'' - mu*(1 - y^2)*y' + k*y = 0",
        {"mu": 2.0, "k": 1.5},
        ode(lambda t, y: [y[1], 2 * (1 - y[0] ** 2) * y[1] - 1.5 * y[0]], [0.5, 0], 20, "y"),
        grid(t=(0, 20, 120)),
        0.05,
    ),
    "Poisson with an unknown source": Case(
        "domain x in [0, 1], y in [0, 2]\n"
        "u_xx + k*u_yy = -q*sin(pi*x)*sin(pi*y/2) - sin(2*pi*x)*sin(2*pi*y)\nu = 0 at x = 0\n"
        "u = 0 at x = 1\nu = 0 at y = 0\nu = 0 at y = 2",
        {"k": 0.4, "q": 0.3},
        closed(
            u=lambda x, y: (
                0.3 * np.sin(np.pi * x) * np.sin(np.pi * y / 2) / (1.1 * np.pi**2)
                + np.sin(2 * np.pi * x) * np.sin(2 * np.pi * y) / (5.6 * np.pi**2)
            )
        ),
        scattered(100, x=(0, 1), y=(0, 2)),
        0.05,
    ),
    "reaction from thirty points, no conditions": Case(
        "u_t = D*u_xx - k*u",
        {"D": 0.08, "k": 0.6},
        closed(u=lambda t, x: np.exp(-0.6 * t) * (1 + np.exp(-0.08 * 16 * t) * np.cos(4 * x + 0.3))),
        scattered(30, t=(0, 1), x=(0, 1.5)),
        0.02,
    ),
}
