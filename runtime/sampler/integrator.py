"""Hamiltonian dynamics with unit mass. A metric is a change of coordinates, made before these steps."""

from collections.abc import Callable
from math import cos, inf, isfinite, sin
from typing import NamedTuple

from pdekern.runtime.numerics.arrays import Array

Density = Callable[[Array], tuple[float, Array]]  # the log density, up to a constant, and its gradient

DIVERGENCE = 1000.0  # a gain in energy that ends a trajectory


class Point(NamedTuple):
    position: Array
    log_density: float
    gradient: Array


class Step(NamedTuple):
    """What a transition reports, under ArviZ's names."""

    lp: float
    diverging: bool
    energy: float
    step_size: float
    n_steps: int
    tree_depth: int
    acceptance_rate: float


def leapfrog(density: Density, point: Point, momentum: Array, step: float) -> tuple[Point, Array]:
    halfway = momentum + 0.5 * step * point.gradient
    position = point.position + step * halfway
    log_density, gradient = density(position)
    return Point(position, log_density, gradient), halfway + 0.5 * step * gradient


def curved_leapfrog(density: Density, point: Point, momentum: Array, step: float) -> tuple[Point, Array]:
    """Leapfrog whose drift is the exact orbit of a standard normal (Shahbaba and others 2014).

    The kicks carry only the departure from that normal, so the step need not shrink as variables are added.
    """
    halfway = momentum + 0.5 * step * (point.gradient + point.position)
    position = cos(step) * point.position + sin(step) * halfway
    halfway = cos(step) * halfway - sin(step) * point.position
    log_density, gradient = density(position)
    return Point(position, log_density, gradient), halfway + 0.5 * step * (gradient + position)


def energy(point: Point, momentum: Array) -> float:
    """Infinite wherever the density or its gradient is not finite."""
    total = 0.5 * float(momentum @ momentum) - float(point.log_density)
    return total if isfinite(total) else inf
