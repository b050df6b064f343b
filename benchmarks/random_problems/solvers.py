"""Small reference solvers. They use NumPy and SciPy alone, and every record starts at time 0."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.integrate import odeint, solve_bvp
from scipy.interpolate import CubicSpline


def integrate(rate: Callable, start, times: np.ndarray, switches=(), **options) -> np.ndarray:
    """A row for each state of y' = rate(t, y). The solver restarts at each time in `switches`."""
    options = {"rtol": 1e-10, "atol": 1e-12, "mxstep": 100_000} | options
    edges = [0.0, *(switch for switch in switches if 0 < switch < times[-1]), times[-1]]
    state, pieces = np.asarray(start, float), []
    for begin, end in pairwise(edges):
        wanted = times[(times > begin) & (times <= end)]
        path = odeint(rate, state, [begin, *wanted, end], tfirst=True, tcrit=[end], **options)
        pieces.append(path[1:-1])
        state = path[-1]
    return np.concatenate(pieces).T


def diffuse(
    times: np.ndarray,
    places,
    *,
    length: float,
    start: Callable,
    conductivity: Callable,
    inflow: float,
    capacity: float = 1.0,
    source: float = 0.0,
    cells: int = 200,
) -> np.ndarray:
    """A row for each place of capacity*u_t = (conductivity(x, u)*u_x)_x + source, by finite volumes.

    The flux `inflow` enters at x = 0, and the far end stays at its starting value.
    """
    nodes, width = np.linspace(0, length, cells + 1, retstep=True)
    faces = nodes[:-1] + width / 2

    def rate(_, u):
        flux = conductivity(faces, (u[:-1] + u[1:]) / 2) * (u[:-1] - u[1:]) / width
        gain = np.zeros_like(u)
        gain[0] = (inflow - flux[0]) / (width / 2) + source
        gain[1:-1] = (flux[:-1] - flux[1:]) / width + source
        return gain / capacity

    values = integrate(rate, start(nodes), times, ml=1, mu=1, rtol=1e-9, atol=1e-10)
    return CubicSpline(nodes, values)(places)


def respond(times: np.ndarray, drive: Callable, transfer: Callable, samples: int = 2**14) -> np.ndarray:
    """The response from rest to a smooth drive(t), given a row of transfer(s) for each output.

    It inverts the Laplace transform by FFT, along a line far enough right that nothing wraps around.
    """
    period = 4 * times[-1]
    grid, step = np.linspace(0, period, samples, endpoint=False, retstep=True)
    shift = 20 / period
    s = shift + 2j * np.pi * np.fft.rfftfreq(samples, step)
    spectrum = np.fft.rfft(drive(grid) * np.exp(-shift * grid))
    response = np.fft.irfft(transfer(s) * spectrum) * np.exp(shift * grid)
    kept = samples // 3
    return CubicSpline(grid[:kept], response[:, :kept], axis=1)(times)


def evolve(matrices: np.ndarray, starts: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Solve a stack of systems y' = matrix @ y by their eigenvectors. Indexed by system, state and time."""
    rates, vectors = np.linalg.eig(matrices)
    weights = np.linalg.solve(vectors, starts[..., None])
    return (vectors @ (weights * np.exp(rates[..., None] * times))).real


def invert(times: np.ndarray, transform: Callable, terms: int = 24) -> np.ndarray:
    """The inverse of a Laplace transform with its poles on the negative real axis, by Talbot's contour."""
    angles = np.pi * np.arange(1, terms) / terms
    cotangents = 1 / np.tan(angles)
    contour = np.append(1, angles * (cotangents + 1j))
    weights = np.append(0.5, 1 + 1j * (angles * (1 + cotangents**2) - cotangents))
    radii = 0.4 * terms / times
    values = transform(np.outer(radii, contour)) @ (weights * np.exp(0.4 * terms * contour))
    return radii / terms * values.real


def equilibrate(slope: Callable, ends: Callable, guess, points: np.ndarray, **options) -> np.ndarray:
    """A row for each state of y' = slope(x, y) on [0, 1], where ends(y(0), y(1)) is zero."""
    mesh = np.linspace(0, 1, 400)
    solution = solve_bvp(
        slope, ends, mesh, np.outer(guess, np.ones_like(mesh)), tol=1e-7, max_nodes=20_000, **options
    )
    if not solution.success:
        raise RuntimeError(solution.message)
    return solution.sol(points)


def finite_volumes(length, cells):
    """Even nodes from end to end, their spacing, and the length that each stands for."""
    nodes, width = np.linspace(0, length, cells + 1, retstep=True)
    return nodes, width, np.r_[width / 2, np.full(cells - 1, width), width / 2]


def extrapolated(solve, cells):
    """Richardson's extrapolation of solve(cells), whose error falls with the square of the spacing."""
    return (4 * solve(2 * cells) - solve(cells)) / 3
