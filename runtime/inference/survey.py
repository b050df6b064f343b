"""What the data tell with no model: their noise, and the lengths over which they change."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pdekern.runtime.gp.fields import Level
from pdekern.runtime.gp.regression import Guess, regress
from pdekern.runtime.inference.tuning import (
    ABOVE_NOISE,
    FREE_SITES,
    NEAR,
    OPENING,
    QUICK_SITES,
    SITES,
    SURVEYED_RUNS,
)
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.correlation import tracks_of
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Study
from pdekern.runtime.solvers.base import Solver

_ORDER = 4  # of the differences, which then pass 2% of a signal that is read 12 times a cycle
_HELD_OUT = 60  # readings, which give a gross error to a tenth
_UNSEEN = 0.3  # of that error: the noise that may hide in a regression which passes through its sites
_LETS = 3  # that are regressed on, where no field is read


def noise_of(observed: Observed, time: int | None) -> float:
    """As stated, from repeats, or from differences of neighbours. NaN if the sites allow none of these."""
    if observed.known is not None:
        return observed.known
    if observed.repeats >= 8:
        return float(np.sqrt(observed.scatter / observed.repeats))
    if not (tracks := tracks_of(observed.points, time)):
        return np.nan
    gaps = np.lib.stride_tricks.sliding_window_view(tracks.gaps[1:], _ORDER)
    firsts = np.flatnonzero(np.all((gaps > 0) & (gaps < np.inf), axis=1))
    rows = tracks.order[firsts[:, None] + np.arange(_ORDER + 1)]
    x = np.cumsum(np.pad(gaps[firsts], ((0, 0), (1, 0))), axis=1) / gaps[firsts, :1]
    weights = 1 / np.prod(x[:, :, None] - x[:, None] + np.eye(_ORDER + 1), axis=2)  # of a divided difference
    # Noise that follows the value is mostly in its few largest errors, and its weights are only a guess.
    shares = (
        np.full(rows.shape, np.mean(1 / observed.counts)) if observed.working else 1 / observed.counts[rows]
    )
    weights /= np.sqrt(np.sum(weights**2 * shares, axis=1, keepdims=True))
    if not len(differences := np.sum(weights * observed.values[rows], axis=1)):
        return np.nan
    return float(np.sqrt(np.mean(differences**2))) if observed.working else robust_sd(differences)


def robust_sd(errors: Array) -> float:
    """From the smallest nine tenths, so that wild readings and sharp features do not count."""
    kept = np.sort(np.abs(errors))[: max(int(0.9 * len(errors) + 0.5), 1)]
    return float(np.sqrt(np.mean(kept**2) / 0.623))


def guess_of(problem: Problem, sites: int, steps: int = 25, lengths: Array | None = None) -> Guess:
    """By regression. If no field is read directly, the `let`s give the lengths, and the fields are level."""
    problem, fields = replace(problem, box=problem.core), problem.spec.fields
    if problem.direct():
        return _regressed(problem, sites, steps, lengths)
    hyper, noise = np.tile(np.log(np.append(1.0, 0.25 * problem.widths)), (len(fields), 1)), {}
    for one in (one for one in problem.observed[:_LETS] if not problem.is_nonlocal(one.name)):
        scales = np.tile([one.values.mean(), one.spread], (len(fields), 1))
        alone = replace(problem, observed=(replace(one, name=fields[0], logged=False),), scales=scales)
        found = _regressed(alone, sites, steps, lengths)
        hyper[:, 1:], noise[one.name] = (
            np.minimum(hyper[:, 1:], np.log(found.lengths)),
            found.noise[fields[0]],
        )
    return Guess(Level(problem.typical[: len(fields)]), hyper, noise)


def _regressed(problem: Problem, sites: int, steps: int, lengths: Array | None) -> Guess:
    """A few of the readings of a fast wave can look like a slow one, so a careful fit is tried on others."""
    guess = regress(problem, sites, steps, lengths).guess()
    noise = dict(guess.noise)
    for one in (one for one in problem.direct() if len(one.points) > sites > QUICK_SITES):
        rows = np.random.default_rng(0).integers(len(one.points), size=_HELD_OUT)
        fitted = guess.mean.values(problem.terms[[problem.spec.fields.index(one.name)]], one.points[rows])[0]
        missed = robust_sd(one.values[rows] - fitted)
        noise[one.name] = max(noise[one.name], missed * (1.0 if missed > NEAR * one.spread else _UNSEEN))
    return replace(guess, noise=noise)


class Survey:
    """Each of its findings is made only when asked for."""

    def __init__(self, study: Study, solver: Solver) -> None:
        self.study, self.time = study, solver.time
        self.sites = FREE_SITES if solver.free_axes else SITES
        self.runs = None if solver.free_axes else SURVEYED_RUNS

    @cached_property
    def noise(self) -> Array:
        """For each of the study's keys, about the most that white noise can be. Infinite if nothing tells."""
        series = [one for part in self.study.parts for one in part.problem.observed]
        sizes = self._by_key([noise_of(one, self.study.spec.time) for one in series])
        if np.isnan(sizes).any():
            sizes = np.where(np.isnan(sizes), self.regression_noise(self.study, self._whole), sizes)
        return np.nan_to_num(sizes, nan=np.inf)

    @cached_property
    def resolved(self) -> tuple[float, list[Guess]]:
        """The longest share of each record over which regression follows the signal, and that regression.

        On a few hundred rows of a long record it takes the cycles for noise.
        """
        tried, share = [(1.0, self._whole, self.regression_noise(self.study, self._whole))], 1.0
        while self.time is not None and np.any(tried[-1][2] > np.nan_to_num(1.5 * self.noise, posinf=0.0)):
            opening = self.study.opening(self.time, share := share / 4)
            if opening.first.readings < 30 * len(opening.first.observed) or share < 1e-5:
                break
            if not np.any(opening.spreads > 3 * np.nan_to_num(self.noise, posinf=0.0)):  # it holds no signal
                break
            guesses = self.guesses(opening)
            noise = self.regression_noise(opening, guesses)
            tried.append((share, guesses, noise))
        least = np.min([noise for *_, noise in tried], axis=0)
        return next((one for one in tried if not np.any(one[2] > ABOVE_NOISE * least)), tried[-1])[:2]

    @property
    def lengths(self) -> Array:
        return np.exp(np.median([np.log(guess.lengths) for guess in self.resolved[1]], axis=0))

    @cached_property
    def opening(self) -> float:
        """The share of each record that holds its first few features."""
        if self.time is None:
            return 1.0
        share = OPENING * self.lengths[self.time] / (np.ptp(self.study.span[:, self.time]) or np.inf)
        return min(self.resolved[0], share if 0 < share < 0.5 else 1.0)

    def guesses(self, study: Study, lengths: Array | None = None) -> list[Guess]:
        steps = 25 if lengths is None else 3
        return [guess_of(part.problem, self.sites, steps, lengths) for part in study.parts[: self.runs]]

    @cached_property
    def _whole(self) -> list[Guess]:
        return self.guesses(self.study)

    def regression_noise(self, study: Study, guesses: list[Guess]) -> Array:
        return self._by_key([
            guess.noise_of(part.problem, one) or np.nan
            for part, guess in zip(study.parts, guesses, strict=False)
            for one in part.problem.observed
        ])  # fmt: skip

    def _by_key(self, sizes: list[float]) -> Array:
        """The median over the first runs' series."""
        keys, each = np.concatenate(self.study.key_of)[: len(sizes)], np.array(sizes)
        found = [each[(keys == k) & ~np.isnan(each)] for k in range(len(self.study.keys))]
        return np.array([np.median(own) if len(own) else np.nan for own in found])
