"""Whether chains agree, and how many independent draws they are worth (Vehtari and others 2021).

Draws have the shape (chain, draw). Both measures split each chain in two and use normal scores of the ranks.
"""

import numpy as np
from scipy.special import ndtri

from pdekern.runtime.numerics.arrays import Array


def rhat(draws: Array) -> float:
    """The worse of the factors for location and for spread. It is 1 for chains that agree."""
    halves = _split(draws)
    return max(_reduction(_scores(halves)), _reduction(_scores(np.abs(halves - np.median(halves)))))


def effective_size(draws: Array) -> float:
    """For the bulk of the distribution, by Geyer's initial monotone sequence."""
    scores = _scores(_split(draws))
    length = scores.shape[1]
    spectrum = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length)) ** 2
    covariance = np.fft.irfft(spectrum.mean(axis=0))[:length] / length
    total = covariance[0] + scores.mean(axis=1).var(ddof=1)
    if not total > 0:
        return 1.0
    correlation = np.r_[1.0, 1 - (covariance[0] * length / (length - 1) - covariance[1:]) / total]
    pairs = correlation[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    time = 2 * np.minimum.accumulate(pairs).clip(0).sum() - 1
    return float(scores.size / max(time, 1 / np.log10(scores.size)))


def _split(draws: Array) -> Array:
    half = draws.shape[1] // 2
    return np.vstack([draws[:, :half], draws[:, -half:]])


def _scores(draws: Array) -> Array:
    _, place, counts = np.unique(draws, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - (counts - 1) / 2)[place].reshape(draws.shape)  # ties share their mean rank
    return ndtri((ranks - 0.375) / (draws.size + 0.25))


def _reduction(scores: Array) -> float:
    length, within = scores.shape[1], scores.var(axis=1, ddof=1).mean()
    return (
        float(np.sqrt((length - 1) / length + scores.mean(axis=1).var(ddof=1) / within))
        if within > 0
        else np.inf
    )
