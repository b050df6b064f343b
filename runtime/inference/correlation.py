"""Whether the noise is correlated along each sensor's series, by the evidence for each share and length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy.special import expit

from pdekern.runtime.inference.tuning import WHITE
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.correlation import Correlation, Tracks, tracks_of
from pdekern.runtime.problem.observed import Observed, rows_of
from pdekern.runtime.problem.study import Part

_LOGITS = np.array([-2.5, -0.5, 1.5, 3.5, 5.5])  # of the correlated share, on the first grid
_RATIO = 2.5  # of its lengths
_PULL = 5.0  # standard deviations: the farthest that a series is believed to pull a fit from all the rest


@dataclass(frozen=True, eq=False)
class SeriesFit:
    """One series of one run after a fit. Its arrays are in units of the noise at each site."""

    observed: Observed
    key: str
    sd: float
    tracks: Tracks | None
    residuals: Array  # (sites,)
    root: Array  # (sites, k): a square root of the covariance of the fitted values
    influence: Array  # (sites, parameters): on the estimates
    unevenness: Array | None = None  # each site's noise over the common one, if they clearly differ
    windows: Sequence[tuple[Array, Array]] = ()  # as from `Sites`

    @cached_property
    def columns(self) -> Array:
        """The directions of `root` that the readings fix, then the residuals."""
        white = self.whitened(self.root)
        leverage, directions = np.linalg.eigh(white.T @ white)
        return np.column_stack([self.root @ directions[:, leverage > 0.02], self.residuals])

    @cached_property
    def rest(self) -> Array:
        """What the priors and the other series add to the cost: a quadratic form in (steps in `columns`, 1).

        A slope that their curvature cannot account for is left by a fit that stopped on a ridge or a bound.
        A noise that weakens the readings would let it lower the cost without end.
        """
        own = self.whitened(self.columns)
        curvatures = np.maximum(1 - np.sum(own[:, :-1] ** 2, axis=0), 1e-9)
        form, most = np.diag(np.append(curvatures, -own[:, -1] @ own[:, -1])), _PULL * np.sqrt(curvatures)
        form[-1, :-1] = form[:-1, -1] = np.clip(-own[:, -1] @ own[:, :-1], -most, most)
        return form

    @property
    def pieces(self) -> list["SeriesFit"]:
        """Itself or, if it was fitted in windows, a few of those, each with its true root."""
        pieces = []
        for own, root in self.windows:
            if self.tracks and np.isfinite((tracks := self.tracks.at(own)).gaps).any():
                correlation = self.observed.correlation and self.observed.correlation.at(own)
                pieces.append(SeriesFit(
                    replace(rows_of(self.observed, own), correlation=correlation), self.key, self.sd, tracks,
                    self.residuals[own], np.hstack([root, self.root[own, 1:]]), self.influence[own],
                    None if self.unevenness is None else self.unevenness[own],
                ))  # fmt: skip
        return pieces if self.windows else [self]

    @property
    def loud_influence(self) -> Array:
        """That of each site's own noise."""
        return self.influence if self.unevenness is None else self.influence * self.unevenness[:, None]

    def whitened(self, columns: Array) -> Array:
        """Under the noise of the fit itself."""
        return self.observed.correlation.whiten(columns) if self.observed.correlation else columns

    def innovations(self, columns: Array, noise: "Candidate") -> Array:
        scaled = columns if self.unevenness is None else (columns.T / self.unevenness).T
        correlation = noise.along(self.tracks)
        return correlation.whiten(scaled) if correlation else scaled

    def products(self, noises: list["Candidate"]) -> tuple[Array, Array]:
        """Under each noise, the inner products of the whitened `columns`, and half the log determinant."""
        scaled, each = self.innovations(self.columns, Candidate()), [n.along(self.tracks) for n in noises]
        whites = (one.whiten(scaled) if one else scaled for one in each)
        return np.array([w.T @ w for w in whites]), np.array([one.log_det if one else 0.0 for one in each])

    def inflation(self, noise: "Candidate") -> float:
        """The variance of the fitted values under this noise, over that under white noise."""
        correlation, root = noise.along(self.tracks), self.root
        return (
            noise.variance * np.vdot(root, correlation.times(root)) / (np.vdot(root, root) + 1e-300)
            if correlation
            else 1.0
        )

    def covariance(self, noise: "Candidate") -> Array:
        """What this noise adds to that of the estimates, beyond what the fit's own gave."""
        own, other = self.observed.correlation, noise.along(self.tracks)
        scaled = self.loud_influence
        added = noise.variance * scaled.T @ (other.times(scaled) if other else scaled)
        return added - self.influence.T @ (own.times(self.influence) if own else self.influence)


@dataclass(frozen=True)
class Candidate:
    share: float = 0.0
    length: float = 0.0
    variance: float = 1.0  # over the fit's own
    weight: float = 1.0
    even: bool = False  # it fades from reading to reading, as an instrument's memory does, and not with time
    gain: float = 0.0  # of white noise: the log evidence for any noise, less that for this one

    def along(self, tracks: Tracks | None) -> Correlation | None:
        if not (tracks and self.share):
            return None
        return Correlation(tracks.even if self.even else tracks, self.share, self.length)


def series_fits(
    part: Part, noise: Array, residuals: Array, root: Array, influence: Array, windows: Callable | None = None
) -> list[SeriesFit]:
    """From arrays over all of a part's sites, in the readings' units. `noise` has an sd for each series."""
    problem, fits = part.problem, []
    columns = map(problem.by_series, (residuals, root, influence))
    each = zip(problem.observed, part.noises, noise, *columns, strict=True)
    for one, model, sd, errors, own, effect in each:
        unit, tracks = (sd / np.sqrt(one.counts))[:, None], tracks_of(one.points, problem.spec.time)
        fits.append(SeriesFit(one, model.key, sd, tracks, errors / unit[:, 0], own / unit, effect * unit))
    if windows and any(fit.tracks for fit in fits):
        found, start = windows(), 0
        for k, fit in enumerate(fits):
            unit, cut = fit.sd / np.sqrt(fit.observed.counts)[:, None], []
            for sites, own in found:
                kept = (start <= sites) & (sites < start + len(unit))
                cut.append((sites[kept] - start, own[kept] / unit[sites[kept] - start]))
            fits[k], start = replace(fit, windows=cut), start + len(unit)
    return fits


def candidates(fits: list[SeriesFit], absorbing: bool) -> list[Candidate]:
    """For series that share a noise, each with its posterior probability. White noise comes first.

    A field that is `absorbing` can hide correlation from a simple test.
    """
    tracked = [piece for fit in fits for piece in fit.pieces if piece.tracks]
    tracks = [fit.tracks for fit in tracked if fit.tracks]
    own = any(fit.observed.correlation for fit in fits)
    if not tracked or not (own or _score(tracked) > (1.0 if absorbing else 2.0)):
        return [Candidate()]
    spacing = np.median([one.spacing for one in tracks])
    longest = max(0.4 * max(one.duration for one in tracks), spacing)
    logs = np.arange(np.log(0.6 * spacing), np.log(longest), np.log(_RATIO))
    evens = (0, 1) if any(one.even is not one for one in tracks) else (0,)
    points, steps = np.array(list(product(logs, _LOGITS, evens))), np.array([np.log(_RATIO), 2.0, 0.0])
    white, variance = _evidence(tracked, [Candidate()])[:, 0]
    white -= np.log(WHITE / (1 - WHITE) * len(points))
    for finer in (True, True, True, False):
        noises = [Candidate(expit(logit), np.exp(log), even=bool(even)) for log, logit, even in points]
        costs, variances = _evidence(tracked, noises)
        # A long series fixes them more closely than the grid, which is then laid again around its best point.
        if not finer or np.sort(costs)[3] < costs.min() + 2 or white < costs.min():
            break
        steps, around = steps / 2, np.array(list(product((-1, 0, 1), (-1, 0, 1), (0,))))
        points = (points[np.argmin(costs)] + around * steps).clip([-np.inf, -9, 0], [np.log(longest), 9, 1])
        white -= np.log(4)
    weights = np.exp(min(white, costs.min()) - np.append(white, costs))
    gain = white - min(white, costs.min()) + np.log(WHITE * weights.sum())
    weights /= weights.sum()
    each = zip(noises, variances, weights[1:], strict=True)
    likely = [replace(noise, variance=size, weight=weight) for noise, size, weight in each if weight > 1e-3]
    likely.sort(key=lambda one: one.share * one.length)
    return [Candidate(variance=variance if own else 1.0, weight=weights[0], gain=gain), *likely]


def _score(fits: list[SeriesFit]) -> float:
    """The largest z, over blocks of 2, 4, 8... neighbours, of their products beyond a white fit's."""
    totals = np.zeros((2, 40))
    for fit in fits:
        assert fit.tracks
        rows = fit.innovations(fit.columns, Candidate())[fit.tracks.order]
        rows, count = rows / np.append(np.ones(rows.shape[1] - 1), rows[:, -1].std() + 1e-300), len(rows)
        totals[:, 0] += np.sum(rows[1:] * rows[:-1]), count
        for level in range(1, int(np.log2(count)) - 1):
            size = 2 ** (level + 1)
            blocks = rows[: count // size * size].reshape(-1, size, rows.shape[1])
            totals[0, level] += np.sum(blocks.sum(axis=1) ** 2) - np.sum(blocks**2)
            totals[1, level] += 2 * len(blocks) * size * (size - 1)
    return float(np.max(totals[0] / np.sqrt(totals[1] + 1e-300)))


def _evidence(fits: list[SeriesFit], noises: list[Candidate]) -> Array:
    """For each noise, minus the log evidence with the unknowns integrated out, and its best variance."""
    count, blocks, log_dets = sum(len(fit.residuals) for fit in fits), [], np.zeros(len(noises))
    for fit in fits:
        grams, halves = fit.products(noises)
        blocks.append((grams, fit.rest))
        log_dets += halves
    variances = np.sum([grams[:, -1, -1] for grams, _ in blocks], axis=0) / count + 1e-300
    for _ in range(3):
        costs, squares, freedom = log_dets + 0.5 * count * np.log(variances), 0.0, float(count)
        for grams, rest in blocks:
            total = grams / variances[:, None, None] + rest
            inverse = np.linalg.inv(total[:, :-1, :-1])
            best = np.column_stack([-(inverse @ total[:, :-1, -1:])[..., 0], np.ones(len(total))])
            costs += 0.5 * (np.sum(total[:, -1] * best, axis=1) - np.linalg.slogdet(inverse)[1])
            squares += np.einsum("ca,cab,cb->c", best, grams, best)
            freedom -= np.einsum("cab,cab->c", inverse, grams[:, :-1, :-1]) / variances
        variances = np.maximum(squares, 1e-300) / np.maximum(freedom, 1.0)
    return np.array([costs, variances])
