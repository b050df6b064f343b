"""Piecewise polynomials along one coordinate."""

from functools import cache, cached_property

import numpy as np
from numpy.polynomial import legendre, polynomial
from numpy.typing import NDArray
from scipy.interpolate import BSpline

from pdekern.runtime.measurements import Array

Indices = NDArray[np.intp]


class Splines:
    """B-splines with `density` coefficients an element, and as many continuous derivatives, less one, as
    the equation's order. An equation at the Gauss points and `order` end conditions then fix them."""

    def __init__(self, breaks: Array, order: int, density: int, periodic: bool, kinks: list[float]) -> None:
        """At each of `kinks`, which are breaks, the highest continuous derivative may jump."""
        self.breaks, self.periodic, self.density = breaks, periodic, density
        self.degree = density + order - 1
        self.size = density * (len(breaks) - 1) + order * (not periodic) + len(kinks)
        if periodic:
            period = breaks[-1] - breaks[0]
            self.knots = np.repeat(np.r_[breaks[-3:-1] - period, breaks, breaks[1:3] + period], density)
        else:
            self.knots = np.sort(
                np.r_[[breaks[0]] * order, np.repeat(breaks, density), [breaks[-1]] * order, kinks]
            )
        # At any point the splines that are not zero have different indices modulo degree + 1.
        local = np.arange(len(self.knots) - self.degree - 1) % (self.degree + 1)
        self._local = BSpline.construct_fast(self.knots, np.eye(self.degree + 1)[local], self.degree)

    def at(self, x: Array, order: int) -> tuple[Indices, Array]:
        """For each point, the (points, degree + 1) indices of its splines and a derivative of each."""
        x = np.clip(
            x, self.breaks[0], np.nextafter(self.breaks[-1], -np.inf) if self.periodic else self.breaks[-1]
        )
        last = np.minimum(np.searchsorted(self.knots, x, "right"), len(self.knots) - self.degree - 1) - 1
        indices = last[:, None] + np.arange(-self.degree, 1)
        values = np.take_along_axis(self._local(x, order), indices % (self.degree + 1), axis=1)
        return indices % self.size, values

    @cached_property
    def gauss(self) -> Array:
        return (self.breaks[:-1, None] + np.diff(self.breaks)[:, None] * gauss_points(self.density)).ravel()

    @cached_property
    def greville(self) -> Array:
        """One site for each spline, near its peak: values there fix the coefficients."""
        if self.degree < self.density:
            return np.roll(self.gauss, 2 * self.density * self.periodic)
        windows = np.lib.stride_tricks.sliding_window_view(self.knots[1:], self.degree)[: self.size]
        sites = windows[:, 0] + (windows - windows[:, :1]).mean(axis=1)
        if not self.periodic:
            return sites
        return np.where(sites < self.breaks[0], sites + self.breaks[-1] - self.breaks[0], sites)

    def rank(self, x: Array) -> Array:
        """A key that sorts neighbours together, across the seam of a periodic coordinate too."""
        place = np.interp(x, self.breaks, np.arange(len(self.breaks)))
        return np.minimum(place, len(self.breaks) - 1 - place + 1e-6) if self.periodic else place


@cache
def gauss_points(count: int) -> Array:
    return (legendre.leggauss(count)[0] + 1) / 2


@cache
def radau_points(stages: int) -> Array:
    """Zero, then the stages of the Radau IIA step on [0, 1], which damps stiff modes and ends at 1."""
    roots = np.sort(legendre.legroots([0] * (stages - 1) + [-1, 1]).real)
    return np.r_[0.0, (roots[:-1] + 1) / 2, 1.0]


def lagrange(nodes: Array, x: Array, order: int) -> Array:
    """The (points, nodes) weights that give a derivative of the polynomial through the nodes."""
    coefficients = np.linalg.inv(polynomial.polyvander(nodes, len(nodes) - 1))
    return polynomial.polyval(x, polynomial.polyder(coefficients, order)).T
