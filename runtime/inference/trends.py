"""The evidence for a smooth trend in each sensor's residuals, which is what a wrong model leaves.

In a short series, correlated noise of about the same length would also cover such a trend. But that noise is
rough from one reading to the next, and a trend is not.
"""

from itertools import product

import numpy as np
from scipy.special import logsumexp

from pdekern.runtime.inference.correlation import Candidate, SeriesFit
from pdekern.runtime.numerics.arrays import Array

_LENGTHS = np.array([0.08, 0.16, 0.32, 0.64])  # of a squared exponential, over the duration
_RATIOS = np.logspace(0, 7, 15)  # of its variance over that of the white noise
_SPAN = 4.0  # durations, on which its sines are laid, so that their ends are not felt
_FREQUENCIES = np.arange(1, 49) * np.pi / _SPAN  # up to three over the least length
_GRID = 3, len(_LENGTHS), len(_RATIOS)
_ODDS = 12.0  # which white or correlated noise reaches in about three series of a thousand
_MOST_SENSORS = 24  # with more, a test over all the sites has the power


def has_trend(fits: list[SeriesFit], noises: list[Candidate]) -> bool:
    """Whether a trend plus white noise explains the residuals far better than any of these noises does.

    The likelihoods are restricted to what the fit cannot follow.
    """
    fits = [piece for fit in fits for piece in fit.pieces if piece.tracks]
    sensors = sum(np.isinf(fit.tracks.gaps).sum() for fit in fits if fit.tracks)
    freedom = sum(len(fit.columns) - fit.columns.shape[1] + 1 for fit in fits)
    if not (0 < sensors <= _MOST_SENSORS and freedom > 2):
        return False
    costs, squares = np.zeros((2, len(noises) + np.prod(_GRID)))
    for fit in fits:
        grams, log_dets = map(np.concatenate, zip(fit.products(noises), _under_trends(fit), strict=True))
        followed = np.linalg.slogdet(grams[:, :-1, :-1])[1]
        costs, squares = (
            costs + log_dets + 0.5 * followed,
            squares + np.exp(np.linalg.slogdet(grams)[1] - followed),
        )
    noise, trends = np.split(costs + 0.5 * freedom * np.log(squares), [len(noises)])
    return bool(logsumexp(noise.min() - trends) > np.log(_ODDS * len(trends)))


def _under_trends(fit: SeriesFit) -> tuple[Array, Array]:
    """As `SeriesFit.products`."""
    assert fit.tracks
    columns = fit.innovations(fit.columns, Candidate())[fit.tracks.order]
    starts = np.flatnonzero(np.isinf(fit.tracks.gaps))[1:]
    explained, log_dets = np.zeros((*_GRID, *[columns.shape[1]] * 2)), np.zeros(_GRID)
    spectra = np.sqrt(2 * np.pi) * _LENGTHS[:, None] * np.exp(-0.5 * np.outer(_LENGTHS, _FREQUENCIES) ** 2)
    for gaps, rows in zip(np.split(fit.tracks.gaps, starts), np.split(columns, starts), strict=True):
        # By time; by its root, since most happens early; and by rank, for readings spread over decades.
        times = np.cumsum(np.append(0.0, gaps[1:]))
        places = (one / (one[-1] or 1) for one in (times, np.sqrt(times), np.arange(len(gaps))))
        sines = [np.sin(np.outer(one + (_SPAN - 1) / 2, _FREQUENCIES)) for one in places]
        sums = [(basis.T @ basis, basis.T @ rows) for basis in sines]
        for (k, (gram, seen)), (j, spectrum) in product(enumerate(sums), enumerate(spectra)):
            sizes = np.sqrt(2 / _SPAN * spectrum[: (count := np.count_nonzero(spectrum * _RATIOS[-1] > 0.1))])
            values, vectors = np.linalg.eigh(gram[:count, :count] * np.outer(sizes, sizes))
            along, gains = (vectors.T * sizes) @ seen[:count], 1 + np.outer(_RATIOS, values.clip(0))
            explained[k, j] += along.T * (_RATIOS[:, None] / gains)[:, None] @ along
            log_dets[k, j] += 0.5 * np.log(gains).sum(axis=1)
    plain = columns.T @ columns
    return plain - explained.reshape(-1, *plain.shape), log_dets.ravel()
