"""The solutions that fit nearly as well as the best."""

from itertools import combinations

import numpy as np

from pdekern.runtime.inference.beginning import guesses_of
from pdekern.runtime.inference.climbing import Climber, Start
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.inference.quality import alike, unexplained
from pdekern.runtime.inference.tuning import EXCHANGED, MOST_MODES, NEARLY
from pdekern.runtime.numerics.arrays import Array

_UNLIKE = 1e5  # the ratio from which two parameters are hardly rates that one record could both show


def modes_of(climber: Climber) -> list[Peak]:
    best = climber.peaks[0]
    most = np.inf if climber.few else best.laplace.peak_cost + NEARLY * best.inflation
    return [peak for peak in climber.peaks if peak.laplace.peak_cost < most]


def exchange(climber: Climber, all_read: bool) -> None:
    """Solutions that fit alike mostly differ by an exchange of two rates, so each exchange is tried.

    Fields that are all read over several coordinates show their equations: only a symmetry has a twin.
    """
    study, done = climber.begin.study, list[Peak]()
    while len(done) < MOST_MODES and (peak := next((p for p in modes_of(climber) if p not in done), None)):
        done.append(peak)
        guesses, allowed = guesses_of(peak.laplace), max(0.1, 2 * unexplained(peak.laplace).max())
        for pair in combinations(range(min(len(study.first.parameters.names), EXCHANGED)), 2):
            params = peak.laplace.estimate.copy()
            if np.ptp(np.log(np.abs(params[study.parts[0].columns[list(pair)]]))) > np.log(_UNLIKE):
                continue
            for columns in (part.columns[list(pair)] for part in study.parts):
                params[columns] = peak.laplace.estimate[columns[::-1]]
            if all_read and len(study.spec.names) > 1 and not study.is_same(peak.laplace.estimate, params):
                continue
            start = Start(params, 1.0, guesses)
            if study.parameters.inside(params).all() and (laplace := climber.fitted(start, 0)):
                # After one step in the others, however long, a twin explains nearly everything.
                noise = np.max(laplace.noise[0] / study.spreads[study.key_of[0]])
                if noise * np.sqrt(laplace.unbounded_squares() / study.readings) < allowed:
                    climber.climb(start, laplace)


def weighed(climber: Climber, sizes: Array | float) -> tuple[list[Peak], Array]:
    """With their weights. No mode is taken to be wider than these `sizes`.

    Mirror images count as one, whatever their phases, and the one with the plainest values stands for them.
    """
    modes, few, parameters = list[Peak](), climber.few, climber.begin.study.parameters

    def seen(params: Array) -> Array:
        return np.abs(params) * (parameters.periods == 0)

    for peak in modes_of(climber):
        twin = next(
            (k for k, other in enumerate(modes) if alike(peak.laplace, other.laplace, few, seen)), None
        )
        if twin is None:
            modes.append(peak)
        elif parameters.oddness(peak.laplace.estimate) < parameters.oddness(modes[twin].laplace.estimate):
            modes[twin] = peak if peak.laplace.peak_cost < modes[twin].laplace.peak_cost + 3 else modes[twin]
    # The volume of a mode counts only where a declared prior gives it a meaning.
    volumes = [
        np.log(np.minimum(p.laplace.quadratic.sd, sizes))[parameters.has_prior | few].sum() for p in modes
    ]
    costs = [
        p.laplace.peak_cost + p.laplace.hyper_cost * few - v for p, v in zip(modes, volumes, strict=True)
    ]
    # With few readings, each peak is flattered by the hyperparameters that were tuned to it.
    weights = np.exp((min(costs) - np.array(costs)) / (2.0 if few else modes[0].inflation))
    order = np.argsort(-weights, kind="stable") if few else np.arange(len(modes))
    order = order[weights[order] > np.exp(-NEARLY)]
    return [modes[k] for k in order], weights[order] / weights[order].sum()
