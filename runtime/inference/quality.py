"""How good a fit is, and whether two fits are the same."""

from collections.abc import Callable

import numpy as np

from pdekern.runtime.inference.objective import Laplace
from pdekern.runtime.inference.survey import Survey, robust_sd
from pdekern.runtime.inference.tuning import (
    AT_NOISE,
    EXACT,
    NEAR,
    OUTCLASSED,
    SAME_COST,
    SAME_ESTIMATE,
    SAME_SD,
    WEAK,
)
from pdekern.runtime.numerics.arrays import Array


def unexplained(laplace: Laplace) -> Array:
    """For each size of noise, the residuals' size over the readings' spread."""
    study = laplace.study
    groups: list[list[Array]] = [[] for _ in study.keys]
    for part, keys, sites in zip(study.parts, study.key_of, laplace.sites, strict=True):
        for key, residuals in zip(keys, part.problem.by_series(sites.residuals), strict=True):
            groups[key].append(residuals)
    heavy = any(noise.df < np.inf for noise in study.parts[0].noises)
    sizes = [robust_sd(e) if heavy else np.sqrt(np.mean(e**2)) for e in map(np.concatenate, groups)]
    return sizes / study.spreads


def above_noise(laplace: Laplace, survey: Survey) -> Array:
    """For each size of noise, the residuals' size over that of the noise that the data alone show."""
    # Working readings have other weights than those that the data alone were judged with.
    series = (survey.study if laplace.study.working else laplace.study).first.observed
    pooling = np.sqrt(np.mean([np.mean(1 / one.counts) for one in series]))
    return unexplained(laplace) / np.maximum(survey.noise * pooling / laplace.study.spreads, EXACT)


def is_near(laplace: Laplace, survey: Survey) -> bool:
    """Whether the residuals are small beside the signal, or else no larger than the noise."""
    near = unexplained(laplace) < NEAR
    return bool(
        near.all() or np.all(near | ((above_noise(laplace, survey) < AT_NOISE) & (survey.noise < np.inf)))
    )


def is_weak(laplace: Laplace) -> bool:
    """Whether a parameter is barely fixed, is at a bound, or has lost its effect."""
    local, shown = laplace.quadratic, len(laplace.study.parameters.names)
    at_bound = np.minimum(-local.limits[0], local.limits[1]) < 2 * local.sd
    return bool(np.any(((local.sd > WEAK * local.scales) | at_bound)[:shown]))


def alike(first: Laplace, second: Laplace, noise_too: bool = False, seen: Callable = np.asarray) -> bool:
    """Whether two fits are one solution, in the parameters that both of them fix, as `seen`."""
    a, b, shown = first.quadratic, second.quadratic, len(first.study.parameters.names)
    gaps = np.abs(seen(first.estimate) - seen(second.estimate))
    close = gaps < 2 * np.minimum(a.sd, b.sd) + 1e-3 * np.abs(first.estimate)
    same = (close | ((a.sd > a.scales) & (b.sd > b.scales)))[:shown].all()
    return bool(same and not (noise_too and np.abs(np.log(first.noise[0] / second.noise[0])).max() > 0.7))


def agrees(first: Laplace, second: Laplace) -> bool:
    """Whether two rough fits are one solution, but for the errors of their meshes."""
    local, gaps = second.quadratic, np.abs(first.estimate - second.estimate)
    return alike(first, second) or bool(np.all(gaps < np.minimum(10 * local.sd, 0.03 * local.scales)))


def unchanged(first: Laplace, second: Laplace) -> bool:
    """Whether two fits give the same estimates, sds and evidence, for all that a user could tell."""
    sd = second.quadratic.sd
    close = np.abs(first.estimate - second.estimate) <= SAME_ESTIMATE * sd
    return (
        bool(np.all(close & (np.abs(first.quadratic.sd - sd) <= SAME_SD * sd)))
        and abs(first.peak_cost - second.peak_cost) < SAME_COST
    )


def heads_for(laplace: Laplace, peak: Laplace) -> bool:
    """Whether a rough fit is so near a peak that it would end there."""
    sd, size = peak.quadratic.sd, np.abs(peak.estimate)
    if laplace.study.readings == peak.study.readings and laplace.peak_cost < peak.peak_cost - OUTCLASSED:
        return False
    allowed = np.minimum(10 * sd, 0.03 * size) + 0.5 * np.minimum(sd, size)
    return bool(np.all(np.abs(laplace.estimate - peak.estimate) < allowed))
