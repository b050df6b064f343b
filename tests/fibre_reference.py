"""The fibre orientation study's field, by finite volumes. It shares nothing with the product."""

from functools import cache

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import eig

R, DISPERSION = 10.0, 2.0


@cache
def _modes(cells=400):
    faces, width = np.linspace(-np.pi / 2, np.pi / 2, cells + 1, retstep=True)
    jump = np.diff(np.eye(cells), axis=0)
    flux = DISPERSION * jump / width + R * np.sin(2 * faces[1:-1, None]) * np.abs(jump) / 2
    rates, modes = eig(-jump.T @ flux / width)  # none through the ends
    weights = np.linalg.solve(modes, np.full(cells, 1 / np.pi))
    return rates.real, CubicSpline(faces[1:] - width / 2, (modes * weights).real)


def fibre(x, phi):
    """From psi = 1/pi at x = 0, with zero slope at phi = ±pi/2."""
    rates, modes = _modes()
    travel_time = x - (1 - 1 / R) * x**2 / 2
    return np.sum(modes(phi) * np.exp(np.multiply.outer(travel_time, rates)), axis=-1)
