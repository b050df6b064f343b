"""The distributions of one reading about its true value, whether it is exact or censored.

`sides` is -1 where the reading is at most its value, 1 where it is at least that, and else 0.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from pdekern.runtime.numerics.arrays import Array

_TINY = 1e-300


class Expansion(NamedTuple):
    """A log density, with its slope and a positive stand-in for minus its curvature."""

    value: Array
    slope: Array
    curvature: Array


def log_density(errors: Array, df: float) -> Array:
    """Of standard errors: Student's t, or normal if `df` is infinite."""
    if df == np.inf:
        return -0.5 * (errors**2 + np.log(2 * np.pi))
    constant = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - 0.5 * np.log(np.pi * df)
    return constant - 0.5 * (df + 1) * np.log1p(errors**2 / df)


def log_below(errors: Array, df: float) -> Array:
    return special.log_ndtr(errors) if df == np.inf else np.log(special.stdtr(df, errors) + _TINY)


def by_error(errors: Array, sides: Array, df: float) -> Expansion:
    """In the standard error. An exact reading's curvature is its Fisher information."""
    pull = errors if df == np.inf else errors * (df + 1) / (df + errors**2)
    value, slope = log_density(errors, df), -pull
    curvature = np.full(len(errors), 1.0 if df == np.inf else (df + 1) / (df + 3))
    if len(rows := np.flatnonzero(sides)):
        room = (-sides[rows] * errors[rows]).clip(-1e4)  # further out, rounding spoils the hazard
        hazard = np.exp(log_density(room, df) - log_below(room, df))
        value[rows], slope[rows] = log_below(-sides[rows] * errors[rows], df), -sides[rows] * hazard
        # Student's tail is not log-concave.
        bend = hazard * (hazard - sides[rows] * pull[rows].clip(-1e4, 1e4))
        curvature[rows] = np.maximum(bend, 0.3 * hazard / (1 + np.abs(room)))
    return Expansion(value, slope, curvature)


def by_mean(counts: Array, sides: Array, means: Array, least: float) -> Expansion:
    """Of Poisson counts. Below a mean of `least` it goes on as a parabola, since a fit may pass zero."""
    safe = np.maximum(means, least)
    value, slope, curvature = _log_mass(counts, safe), counts / safe - 1, 1 / safe
    if len(rows := np.flatnonzero(sides)):
        limit, mean, side = counts[rows], safe[rows], sides[rows]
        edge = limit - (side > 0)
        chance = np.where(side < 0, special.pdtr(limit, mean), special.gammainc(limit, mean))
        value[rows] = np.maximum(np.log(chance + _TINY) - 1e9 * (chance < _TINY), value[rows])
        hazard = np.exp(_log_mass(edge, mean) - value[rows])
        slope[rows] = side * hazard
        curvature[rows] = np.maximum(hazard * (hazard - side * (edge / mean - 1)), 0.1 * hazard / (1 + mean))
    short = means - safe
    return Expansion(value + short * (slope - 0.5 * curvature * short), slope - curvature * short, curvature)


def _log_mass(counts: Array, means: Array) -> Array:
    return special.xlogy(counts, means) - means - special.gammaln(counts + 1)


def counts_below(counts: Array, means: Array, excess: Array | float) -> Array:
    """The chance of at most so many, if the variance is 1 + `excess` times the mean: a negative binomial."""
    if np.all(excess == 0):
        return np.where(counts < 0, 0.0, special.pdtr(counts.clip(0), means))
    return np.where(counts < 0, 0.0, special.betainc(means / excess, counts.clip(0) + 1, 1 / (1 + excess)))


def log_mass_of_counts(counts: Array, means: Array, excess: Array) -> Array:
    """Of that negative binomial."""
    shape = means / excess
    ways = special.gammaln(counts + shape) - special.gammaln(shape) - special.gammaln(counts + 1)
    return ways + counts * np.log(excess) - (counts + shape) * np.log1p(excess)
