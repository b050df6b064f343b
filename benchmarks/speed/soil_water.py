"""Richards' equation, against finite volumes under LSODA, inside `least_squares` for a fit. Times are CPU
seconds.

A rival has even cells, and the quickest number of them and tolerance that are as accurate as ours: or, if
none is, the most accurate. The reference is the same code on many more cells, which crowd towards the
surface.
"""

import time
import warnings
from functools import cache, partial
from itertools import product

import numpy as np
from contest import Contest
from fits import TOLERANCE, ours, plainly
from scipy.optimize import least_squares
from soils import CLAY, LOAM, SAND, by_lsoda, richards

DEPTHS, NOISE = np.array([10.0, 20.0, 30.0]), 0.003
CELLS, TOLERANCES = (200, 400, 800, 1600, 3200, 6400), (1e-4, 1e-5)
PATIENCE = 3.0  # seconds for one job, past which a rival gets no more cells
OFF = np.array([3, 1 / 3])  # the starts of alpha and Ks, over the truth
# The soil, the days, the head at the start, the condition at the surface, and the reference's nodes.
_CROWDED, _FINE = 100 * np.linspace(0, 1, 3201) ** 3, 100 * np.linspace(0, 1, 8001) ** 1.5
COLUMNS = {
    "sand, rain": (SAND, 0.1, -30, "q = 100", _FINE),
    "loam, wet surface": (LOAM, 0.5, -100, "h = -1", _FINE),
    "clay, wet surface": (CLAY, 3, -1000, "h = -1", _FINE),
    "sand, drying": (SAND, 1, -10, "h = -10000", _CROWDED),
    "loam, drying": (LOAM, 10, -20, "h = -10000", _CROWDED),
    "clay, drying": (CLAY, 30, -20, "h = -15000", _CROWDED),
}


def times_of(name):
    return np.linspace(0.02, 1, 50) * COLUMNS[name][1]


def points_of(name):
    return {"t": times_of(name).repeat(len(DEPTHS)), "z": np.tile(DEPTHS, 50)}


def solved(name, cells, tolerance, factors=(1, 1)):
    """On the reference's nodes if there are no `cells`. The factors multiply alpha and Ks."""
    soil, _, start, top, nodes = COLUMNS[name]
    soil = soil._replace(alpha=soil.alpha * factors[0], Ks=soil.Ks * factors[1])
    with warnings.catch_warnings(action="ignore"):
        nodes = np.linspace(0, 100, cells + 1) if cells else nodes
        return by_lsoda(soil, start, top, times_of(name), DEPTHS, nodes, tolerance).ravel()


def fitted(name, readings, cells, tolerance):
    """In the logarithms, with differences that are wide enough for the integrator's own error."""
    soil, step = COLUMNS[name][0], 0.3 * tolerance**0.5

    @cache
    def misfit(*logs):
        return solved(name, cells, tolerance, np.exp(logs)) - readings

    def slopes(logs):
        return np.transpose([misfit(*(logs + change)) - misfit(*logs) for change in step * np.eye(2)]) / step

    found = least_squares(lambda logs: misfit(*logs), np.log(OFF), slopes, ftol=1e-4, xtol=1e-4)
    return np.exp(found.x) * [soil.alpha, soil.Ks]


def simulating(name):
    import pdekern

    text, points = richards(*COLUMNS[name][:4]), points_of(name)
    return lambda: pdekern.simulate(text, {}, points)["theta"].to_numpy()


def matched(work, error, wanted, patience):
    """The cells and the tolerance."""
    tried = []
    for cells, tolerance in product(CELLS, TOLERANCES):
        began = time.process_time()
        found = max(np.nan_to_num(error(work(cells, tolerance)), nan=np.inf), wanted)
        tried.append((found, time.process_time() - began, cells, tolerance))
        if found == wanted or tried[-1][1] > patience:
            break
    return min(tried)[2:]


def simulations(_, __):
    for name in COLUMNS:
        exact = solved(name, None, 1e-7)

        def error(theta, exact=exact):
            return np.abs(theta - exact).max() / np.ptp(exact)

        choice = matched(partial(solved, name), error, error(simulating(name)()), PATIENCE)
        rival = {f"`odeint`, {choice[0]} cells": partial(plainly, solved, name, *choice)}
        yield Contest(
            name, {"`pdekern.simulate`": partial(simulating, name)} | rival, error, clock=time.process_time
        )


def fits(_, __):
    for name, (soil, *setting, _) in reversed(COLUMNS.items()):
        exact, truth = solved(name, None, 1e-6), np.array([soil.alpha, soil.Ks])
        readings = np.random.default_rng(0).normal(exact, NOISE)
        # The best estimates and their sds, by two steps of Gauss-Newton with the slopes at the truth.
        slopes = np.transpose([solved(name, None, 1e-6, np.exp(d)) - exact for d in 1e-3 * np.eye(2)]) / 1e-3
        logs = np.linalg.lstsq(slopes, readings - exact)[0]
        logs += np.linalg.lstsq(slopes, readings - solved(name, None, 1e-6, np.exp(logs)))[0]
        sd = NOISE * np.sqrt(np.linalg.inv(slopes.T @ slopes).diagonal())

        def error(found, truth=truth, logs=logs, sd=sd):
            return np.max(np.abs(np.log(found / truth) - logs) / sd)

        text = richards(soil, *setting, **dict(zip(("alpha", "Ks"), truth * OFF, strict=True)))
        own = partial(ours, text, points_of(name) | {"theta": readings}, ("alpha", "Ks"))
        choice = matched(partial(fitted, name, readings), error, max(TOLERANCE, error(own()())), PATIENCE)
        label = f"`odeint`, {choice[0]} cells, `least_squares`"
        contenders = {"`pdekern.fit`": own, label: partial(plainly, fitted, name, readings, *choice)}
        yield Contest(name, contenders, error, once=(label,), clock=time.process_time)
