"""What the residuals say: of correlated or uneven noise, of misfit, and of their effect on the estimates."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, fdtrc

from pdekern.runtime.inference.correlation import Candidate, SeriesFit, candidates
from pdekern.runtime.inference.patterns import Cells, local_pattern, periodic, unevenness
from pdekern.runtime.inference.trends import has_trend
from pdekern.runtime.inference.tuning import EXACT, FALSE_ALARM
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.spec import Spec

QUANTILES = 40  # equally likely noises that stand for their posterior
_PLAUSIBLE = 0.05  # the probability of white noise above which `sample` keeps to the model as written
_SHORT = 20  # readings: among so few, even a plain trend may pass the first test for correlation
_SLOW = 0.05  # of a series' duration: correlation as long as this cannot be told from a smooth misfit


@dataclass(frozen=True)
class Examination:
    added: Array  # (k, p, p): equally likely additions to the covariance of the estimates
    likeliest: dict[str, Candidate]  # for each noise
    misfit: str | None  # a message
    factor: float = 1.0  # for the whole covariance
    field_factor: float = 1.0  # for the variance of a free field
    freedom: float = np.inf  # the degrees of freedom behind it, if fewer than the fit's
    plain: bool = True  # whether white noise of one size is still plausible
    gain: float = 0.0  # in log evidence, from any correlation that the likelihood leaves out


def examine(spec: Spec, fits: list[SeriesFit], absorbing: bool = False) -> Examination:
    """A field that is `absorbing` holds unknown functions, which can follow the noise."""
    count = fits[0].influence.shape[1]
    added, likeliest, places, freedom, field = np.zeros((1, count, count)), {}, [], np.inf, 1.0
    # With exact data, what is left is the solver's own error.
    misses = [fit.sd * np.abs(fit.residuals / np.sqrt(fit.observed.counts.clip(max=1))).max() for fit in fits]
    noisy = [fit for fit, miss in zip(fits, misses, strict=True) if miss > 3 * EXACT * fit.observed.spread]
    alarm, plain, gain = FALSE_ALARM / max(len(noisy) / 2, 1), True, 0.0
    for key in dict.fromkeys(fit.key for fit in noisy):
        group = [replace(fit, unevenness=unevenness(fit, alarm)) for fit in noisy if fit.key == key]
        noises = candidates(group, absorbing)
        best = likeliest[key] = max(noises[int(noises[0].weight < 0.5) :], key=lambda one: one.weight)
        own, uneven = np.zeros((1, count, count)), any(fit.unevenness is not None for fit in group)
        if len(noises) > 1 or uneven:
            each = np.array([sum(fit.covariance(noise) for fit in group) for noise in noises])
            shares = np.cumsum([noise.weight for noise in noises])
            own = each[shares.searchsorted((np.arange(QUANTILES) + 0.5) / QUANTILES * shares[-1])]
        gain += noises[0].gain * (not any(fit.observed.correlation for fit in group))
        plain &= noises[0].weight > _PLAUSIBLE and not uneven
        if best.share and not absorbing:
            field = max(field, *(fit.inflation(best) for fit in group))
        if uneven and count:  # by Satterthwaite's rule, since a few loud readings may decide the variance
            parts = np.concatenate([fit.loud_influence**2 for fit in group])
            sizes = (parts.sum(axis=0) ** 2 + 1e-300) / (np.sum(parts**2, axis=0) + 1e-300)
            freedom = min(freedom, max(sizes.min(), 5.0))
        sure = noises[0].weight < _PLAUSIBLE / 10
        suspect = len(noises) > 1 or sum(len(fit.residuals) for fit in group) <= _SHORT
        trend = suspect and has_trend(group, noises)
        if found := [pattern for fit in group if (pattern := _pattern(spec, fit, best, sure, trend, alarm))]:
            places += [place for place, _ in found]
            smooth = np.sum([covariance for _, covariance in found], axis=0)
            harms = [np.log(one.diagonal().clip(1e-300)).sum() for one in (smooth, own.mean(axis=0))]
            own = smooth[None] if harms[0] > harms[1] else own.mean(axis=0, keepdims=True)
        added = added + own
    if places:
        message = (
            f"the model does not fully describe the data: {'; '.join(places[:4])}. The intervals are "
            "widened to allow for it. A term or a condition may be missing."
        )
        return Examination(added, likeliest, message, 1.0, field, freedom, False, gain)
    excess = (_excess(fit, likeliest[fit.key], alarm) for fit in noisy)
    message, factor = next(filter(None, excess), ("", 1.0))
    return Examination(added, likeliest, message or None, factor, field, freedom, plain and not message, gain)


def _pattern(
    spec: Spec, fit: SeriesFit, noise: Candidate, sure: bool, trend: bool, alarm: float
) -> tuple[str, Array] | None:
    """Where the residuals have structure that this noise does not explain, and its harm to the estimates.

    `sure` says that the noise is not white, and `trend` that it is too smooth to be noise.
    """
    if len(fit.residuals) < 12 and not trend:
        return None
    innovations, cells = fit.innovations(fit.residuals, noise), Cells(spec, fit)
    local = local_pattern(fit, innovations, alarm)
    if fit.unevenness is not None and fit.columns.shape[1] < len(innovations) / 4:
        # The loud readings have pulled the fit, and that alone is a smooth pattern among the quiet ones.
        followed = fit.innovations(fit.columns[:, :-1], noise)
        innovations = innovations - followed @ np.linalg.lstsq(followed, innovations)[0]
    slow = False
    if fit.tracks and sure:
        # Misfit is smooth, so that most of the change from one reading to the next is then white noise.
        rough = noise.share * -np.expm1(-fit.tracks.spacing / noise.length)
        slow = noise.length > _SLOW * fit.tracks.duration and rough < 1 - noise.share
    smooth = cells.chances(innovations).min() < alarm / 2
    if not (trend or slow or smooth or local is not None or periodic(fit, innovations, alarm)):
        return None
    site, gap, covariance = cells.smooth_part()
    if local is not None:  # its errors may all pull one way
        worst = local[np.argmax(np.abs(fit.residuals[local]))]
        error = fit.sd * fit.residuals[worst] / np.sqrt(fit.observed.counts[worst])
        site, gap = (worst, error) if abs(error) > abs(gap) else (site, gap)
        pulls = fit.influence[local] * fit.residuals[local, None]
        covariance = covariance + 0.5 * len(local) * pulls.T @ pulls
    place, side = spec.place(fit.observed.points[site]), "above" if gap > 0 else "below"
    size = f"{abs(100 * np.expm1(gap)):.3g}%" if fit.observed.logged else f"{abs(gap):.2g}"
    return f"near {place}, {fit.observed.name} reads {size} {side} the fit", covariance


def _excess(fit: SeriesFit, noise: Candidate, alarm: float) -> tuple[str, float] | None:
    """Residuals that are too large for a noise which is known in another way, and a factor for variances."""
    observed, sites, repeats = fit.observed, len(fit.residuals), fit.observed.repeats
    between, within = fit.residuals @ fit.residuals, observed.scatter / fit.sd**2
    ratio, stated = (between + within) / (sites + repeats), observed.known is not None
    if noise.share:  # its size has been estimated afresh, and correlated readings stray further by chance
        far = stated and observed.extent is None and ratio > 4
        return (_above_stated(observed.name, ratio), 1.0) if far else None
    if stated and chdtrc(sites + repeats, between + within) < alarm / 3:
        return _above_stated(observed.name, ratio), ratio
    if repeats > 0.5 and within and fdtrc(sites, repeats, between / sites / within * repeats) < alarm / 3:
        message = (
            f"the means of repeated readings of {observed.name} are further from the fit than the repeats "
            "explain. The intervals are widened to allow for it. The model may lack a term, or repeats may "
            "share an error."
        )
        return message, between / sites / ratio
    return None


def _above_stated(name: str, ratio: float) -> str:
    return (
        f"{name} is {np.sqrt(ratio):.2g} times as far from the fit as its stated noise allows. The "
        "intervals are widened by as much. The noise may be larger than stated, or the model may lack a term."
    )
