"""Estimates and intervals for a few parameters of variance, whose cost needs no solution."""

from collections.abc import Callable

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.quantiles import HUGE, SCORES
from pdekern.runtime.numerics.steps import bounded_step

# With what gives its gradient and a positive curvature, which a step that fails has no need of.
Cost = Callable[[Array], tuple[float, Callable[[], tuple[Array, Array]]]]

_STEPS, _HALVINGS = 60, 30
_TO_BOUND = 0.95  # of the way: at the bound itself a size may vanish
_DEPTH = 4.0  # in sds: how far a profile is followed
_NODES = 30  # tried on each side
_NORMAL = 0.04  # sd over value, below which a size is normal in its logarithm


def minimised(cost: Cost, start: Array, lower: Array, upper: Array, tolerance: float = 1e-4) -> Array:
    """By Fisher's scoring within bounds. Equal bounds hold a parameter."""
    here, (value, slopes) = start, cost(start)
    for _ in range(_STEPS if np.any(lower < upper) and np.isfinite(value) else 0):
        gradient, curvature = slopes()
        units = _units(curvature)
        values, vectors = np.linalg.eigh(curvature * np.outer(units, units))
        roots = np.sqrt(values.clip(1e-10))
        limits = (_TO_BOUND * (end - here) / units for end in (lower, upper))
        step = units * bounded_step((vectors * roots).T, vectors.T @ (gradient * units) / roots, *limits)
        for _ in range(_HALVINGS if -gradient @ step > tolerance else 0):
            if (trial := cost(here + step))[0] < value + 0.1 * gradient @ step:
                break
            step = step / 3
        else:
            break
        here, gain, (value, slopes) = here + step, value - trial[0], trial
        if gain < tolerance:
            break
    return here


def covariance(curvature: Array, best: Array) -> Array:
    """One that has no effect gets an sd of a thousand times its size."""
    units = _units(curvature)
    ridge = np.diag(1e-10 + (units / (1e3 * np.abs(best) + 1e-150)) ** 2 * (curvature.diagonal() == 0))
    return np.linalg.inv(curvature * np.outer(units, units) + ridge) * np.outer(units, units)


def _units(curvature: Array) -> Array:
    return np.where(curvature.diagonal() > 0, curvature.diagonal(), 1.0) ** -0.5


def profiled(cost: Cost, best: Array, k: int, lower: Array, upper: Array, width: float = 1.0) -> Array:
    """One parameter's quantiles at `SCORES`, from the signed root of its profile, stretched by `width`.

    The root for a variance on few degrees of freedom is biased, as that of a chi-square is, which is undone.
    """
    least, slopes = cost(best)
    sd, nodes, own = np.sqrt(covariance(slopes()[1], best)[k, k]), [(0.0, best[k])], np.arange(len(best)) == k
    if sd < _NORMAL * min(best[k] - lower[k], upper[k] - best[k], abs(best[k])):
        return best[k] * np.exp(SCORES * width * sd / best[k])
    for sign, bound in ((-1, lower[k]), (1, upper[k])):
        here, root, stride = best, 0.0, min(sd, abs(best[k]) + 0.01 * sd)
        for _ in range(_NODES):
            if root > _DEPTH * width or abs(bound - here[k]) < 1e-3 * min(sd, abs(bound - best[k])):
                break
            moved = min(stride, 0.7 * abs(bound - here[k]))
            aim = np.where(own, here[k] + sign * moved, here)
            there = minimised(cost, aim, np.where(own, aim, lower), np.where(own, aim, upper), 3e-3)
            reached = np.maximum(np.sqrt(2 * np.maximum(cost(there)[0] - least, 0.0)), root + 1e-9)
            if not reached < root + 2 * width:
                stride = moved / 4
                continue
            here, stride, root = there, moved * min(0.8 * width / (reached - root), 5.0), reached
            nodes.append((sign * root, here[k]))
        if root < _DEPTH * width:  # the data allow any value up to the bound
            nodes.append((sign * (root + 1e-9), float(np.clip(bound, -HUGE, HUGE))))
    roots, values = np.transpose(sorted(nodes))
    freedom = max(0.5 * ((best[k] - lower[k]) / sd) ** 2, 2.0)
    wanted = width * (SCORES + np.sqrt(2 / freedom) / 3)
    ratios = (values[0] > 0) and values[-1] < HUGE  # a size is nearly straight in its logarithm
    return np.exp(np.interp(wanted, roots, np.log(values))) if ratios else np.interp(wanted, roots, values)
