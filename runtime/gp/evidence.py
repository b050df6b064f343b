"""The noise, hyperparameters and parameters of greatest evidence, under the module's own kernel."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import cholesky

from pdekern.runtime.gp.exact import Dense, Process, part_of, whitened
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior, score
from pdekern.runtime.problem.observed import Observed, rows_of
from pdekern.runtime.problem.problem import Problem

_SCANNED = 450  # sites in a scan of the starts
_LENGTHS = (0.03, 0.1, 0.3, 1.0)  # of the box: the starts
_NOISE_SHARES = (0.2, 0.005)  # of the variance, in a scan: the first widens the peaks, the second shows them
_PHASE_STEP = 1.0  # radians across the box between wavenumbers or frequencies that are scanned
_MOST_SCANNED = 300  # of those
_MOST_STARTS, _BEHIND = 4, 20.0  # peaks of a scan that are climbed, and how far below the best they may lie
_FAR = 1e8  # widths of the data, from which sources give only a uniform field
_STEPS, _TOLERANCE = 40, 0.03  # in log marginal likelihood


class Evidence:
    """For `score`. `hyper` is the log of each noise sd and hyperparameter, then the parameters in `units`."""

    def __init__(self, problem: Problem, base: Process, units: Array, hyper: Array) -> None:
        self.problem, self.units, self.hyper = problem, units, hyper
        noise, logs, scaled = np.split(hyper, np.cumsum([len(problem.observed), len(base.hyper)]))
        self.process = replace(base, hyper=np.exp(logs), params=scaled * units)
        try:
            self.dense = Dense(self.process, problem, np.exp(noise))
            self.objective = np.nan_to_num(
                self.dense.cost + problem.parameters.cost(self.process.params), nan=np.inf
            )
        except np.linalg.LinAlgError:
            self.objective = np.inf

    def derivatives(self) -> tuple[Array, Array]:
        gradient, curvature = self.dense.derivatives(self.units)
        residual, jacobian = self.problem.parameters.prior_rows(self.process.params)
        rows = np.hstack([np.zeros((len(residual), len(gradient) - len(self.units))), jacobian * self.units])
        return gradient + residual @ rows, curvature + rows.T @ rows


class Tuned:
    """One peak of the evidence, climbed from a process and the size of the noise."""

    def __init__(self, problem: Problem, start: Process, noise: Array) -> None:
        units = np.abs(start.params) + (start.params == 0)
        self.prior = prior = _hyperprior(problem, start, units)

        def at(hyper: Array) -> Evidence:
            return Evidence(problem, start, units, hyper.clip(prior.lower, prior.upper))

        best = at(np.concatenate([np.log(noise), np.log(start.hyper), start.params / units]))
        if best.objective == np.inf:
            raise np.linalg.LinAlgError("the covariance is not positive definite")
        self.evidence = best = score(at, best, prior, _STEPS, _TOLERANCE)[0]
        self.process, self.noise, self.cost = (
            best.process,
            best.dense.noise,
            best.objective + prior.cost(best.hyper),
        )

    def information(self, kept: Array) -> Array:
        """On these of the evidence's unknowns, with the others integrated out and no parameter's prior."""
        curvature = self.evidence.dense.derivatives(self.evidence.units)[1] + np.diag(self.prior.width**-2.0)
        rest = np.setdiff1d(np.flatnonzero(self.prior.lower < self.prior.upper), kept)
        across = curvature[np.ix_(rest, kept)]
        return (
            curvature[np.ix_(kept, kept)]
            - across.T @ np.linalg.lstsq(curvature[np.ix_(rest, rest)], across)[0]
        )


def peaks_of(problem: Problem, base: Process, most: int) -> list[Tuned]:
    """On at most so many sites, the best first. `base` has ordinary parameters, and any hyperparameters."""
    starts: list[tuple[float, Process, float, bool]] = []
    # Waves that are short beside the box show only in sites that lie close together.
    wavy = len(base.params) or any(one.kind == "period" for one in base.spec.hyperparameters)
    for compact in (False, True) if wavy and len(problem.sites) > _SCANNED else (False,):
        starts += [
            (*start, compact) for start in _Scan(some_sites(problem, _SCANNED, compact), base).starts()
        ]
    if not starts:
        raise np.linalg.LinAlgError("no start has a finite covariance")
    # A compact patch is smooth, so it always fits well. It leads only if the whole fails to.
    leads = {
        compact: min((s for s in starts if s[3] == compact), key=lambda s: s[0])
        for compact in {s[3] for s in starts}
    }
    compact = True in leads and (
        False not in leads or (leads[False][2] == _NOISE_SHARES[0] and leads[True][0] < leads[False][0])
    )
    few, many = (some_sites(problem, count, compact) for count in (_SCANNED, most))
    spreads, peaks = np.array([one.spread for one in problem.observed]), list[Tuned]()
    for _, start, share, _ in sorted((s for s in starts if s[3] == compact), key=lambda s: s[0]):
        peaks.append(Tuned(few, start, np.sqrt(share) * spreads))
    least = min(peak.cost for peak in peaks)
    peaks = [peak for peak in peaks if peak.cost < least + _BEHIND]
    if len(many.sites) > len(few.sites):
        peaks = [Tuned(many, peak.process, peak.noise) for peak in peaks]
    return sorted(peaks, key=lambda peak: peak.cost)


def some_sites(problem: Problem, count: int, compact: bool = False) -> Problem:
    """About so many in all: at random, or those nearest to the middle one."""
    if len(problem.sites) <= count:
        return problem
    middle, kept = np.median(problem.sites, axis=0), list[Observed]()
    for one in problem.observed:
        gaps = (
            np.sum((one.points - middle) ** 2, axis=1)
            if compact
            else np.random.default_rng(len(kept)).random(len(one.points))
        )
        kept.append(rows_of(one, np.sort(gaps.argsort()[: -(-count // len(problem.observed))])))
    return replace(problem, observed=tuple(kept))


class _Scan:
    """The evidence with the overall variance at its best, which needs no tuning."""

    def __init__(self, problem: Problem, base: Process) -> None:
        self.problem, self.base, self.facts = problem, base, base.spec.hyperparameters
        self.widths = np.where(
            np.ptp(problem.sites, axis=0) > 0, np.ptp(problem.sites, axis=0), problem.widths
        )
        self.variances = np.array([one.kind == "variance" for one in self.facts])
        self.spreads = np.concatenate([np.full(len(one.points), one.spread) for one in problem.observed])

    def starts(self) -> list[tuple[float, Process, float]]:
        """Each with its cost, and the share of the variance that is noise. One unknown moves at a time."""
        found = self._peaks([self._with_lengths(share) for share in _LENGTHS], 1)
        periods = [k for k, one in enumerate(self.facts) if one.kind == "period"]
        for k in periods if found else ():
            found = self._peaks(list(self._with_periods(found[0][1], k)), _MOST_STARTS) or found
        count = len(self.base.params)
        for k in [*range(count), *range(count - 1)] if found else ():
            found = self._peaks(self._with_values(found[0][1], k), _MOST_STARTS) or found
        return [(cost, self._balanced(process), share) for cost, process, share in found]

    def _peaks(self, processes: list[Process], most: int) -> list[tuple[float, Process, float]]:
        distinct = list({(*one.hyper, *one.params): one for one in processes}.values())
        costs = np.array([self._costs(one) for one in distinct]).reshape(-1, len(_NOISE_SHARES))
        least = np.pad(costs.min(axis=1), 1, constant_values=np.inf)
        peaks = np.flatnonzero(
            (least[1:-1] < least[:-2]) & (least[1:-1] <= least[2:]) & (least[1:-1] < least.min() + _BEHIND)
        )
        return [
            (least[1 + k], distinct[k], _NOISE_SHARES[costs[k].argmin()])
            for k in sorted(peaks, key=lambda k: least[1 + k])[:most]
        ]

    def _costs(self, process: Process) -> Array:
        side, target = process.rows(self.problem)
        matrix = replace(process, level_sd=0 * process.level_sd).covariance(side, side, lower=True)
        # Each series is scaled to a prior variance of one, so that its units do not count.
        sd = np.concatenate(
            [np.full(len(own), np.sqrt(own.mean())) for own in self.problem.by_series(matrix.diagonal())]
        )
        matrix /= np.outer(sd, sd)
        costs = np.full(len(_NOISE_SHARES), np.inf)
        for k, share in enumerate(_NOISE_SHARES if np.isfinite(matrix).all() else ()):
            try:
                lower = cholesky(
                    matrix + share * np.eye(len(sd)), lower=True, overwrite_a=True, check_finite=False
                )
            except np.linalg.LinAlgError:
                continue
            squares = np.mean(whitened(lower, target / self.spreads) ** 2)
            costs[k] = 0.5 * len(sd) * np.log(squares + 1e-300) + np.log(lower.diagonal()).sum()
        return np.nan_to_num(costs + self.problem.parameters.cost(process.params), nan=np.inf, posinf=np.inf)

    def _balanced(self, process: Process) -> Process:
        """With variances that give the readings their size, in equal shares."""
        (side, target), hyper = process.rows(self.problem), process.hyper.copy()
        some = np.arange(0, len(target), len(target) // 64 + 1)
        for k in np.flatnonzero(self.variances):
            alone = np.where(self.variances, 1e-200 + (np.arange(len(hyper)) == k), process.hyper)
            variance = replace(process, hyper=alone, level_sd=0 * process.level_sd).variance(
                part_of(side, some)
            )
            felt = variance > 1e-100
            sharing = sum(one.kind == "variance" and one.fields == self.facts[k].fields for one in self.facts)
            wanted = np.mean((target / self.spreads)[some][felt] ** 2) + 1e-6 if felt.any() else 1.0
            hyper[k] = (
                wanted
                / sharing
                / (np.mean((variance / self.spreads[some] ** 2)[felt]) if felt.any() else 1.0)
            )
        return replace(process, hyper=hyper)

    def _with_lengths(self, share: float) -> Process:
        def first(kind: str, axis: int) -> float:
            sizes = {"length": share * self.widths[axis], "depth": share * self.widths.max(), "alpha": 2.0}
            return (sizes | {"extent": self.problem.widths[axis] / 2, "period": 4 * self.widths[axis]}).get(
                kind, 1.0
            )

        hyper = np.array([first(one.kind, one.axis or 0) for one in self.facts])
        hyper[_endless(self.problem, self.base)] = _FAR * self.widths.max()
        return replace(self.base, hyper=hyper)

    def _with_periods(self, process: Process, k: int) -> Iterator[Process]:
        """A periodic factor's length is the last before its period on that axis, and goes with it."""
        axis = self.facts[k].axis or 0
        length = max(j for j in range(k) if (self.facts[j].kind, self.facts[j].axis) == ("length", axis))
        turns = _phases(
            np.pi * len(np.unique(self.problem.sites[:, axis])) ** (1 if len(self.widths) == 1 else 0.8)
        ) / (2 * np.pi)
        for period in self.widths[axis] / turns:
            hyper = process.hyper.copy()
            hyper[k], hyper[length] = period, period / 5
            yield replace(process, hyper=hyper)

    def _with_values(self, process: Process, k: int) -> list[Process]:
        """Of one parameter: in even steps of the wavenumber if it sets that, or else over some decades."""
        parameters, value = self.problem.parameters, process.params[k]

        def at(values: Array) -> list[Process]:
            each = (process.moved(k, other - value) for other in np.append(values, value))
            return sorted(
                (one for one in each if parameters.inside(one.params).all()), key=lambda one: one.params[k]
            )

        ends = np.array([parameters.lower[k], parameters.upper[k]])
        inner = ends @ [[0.9999, 0.0001], [0.0001, 0.9999]] if np.isfinite(ends).all() else []
        decades = at(np.append(np.copysign(np.logspace(-14, 14, 29), value), inner))
        phases, sizes = (
            np.array([self._phase(one) for one in decades]),
            np.abs([one.params[k] for one in decades]),
        )
        if self.base.spec.exact_family != "waves" or not phases.max() > 1.5 * phases.min() > 0:
            return at(
                np.outer([1, -1], np.abs(value) * np.logspace(-4, 4, 17)).ravel()
                if np.isnan(parameters.declared[k])
                else np.zeros(0)
            )
        # Past this, the field has more degrees of freedom than there are sites.
        most = 3 * len(self.problem.sites) ** (1 / max(len(self.widths) - 1, 1))
        order = phases.argsort()
        logs = np.interp(np.log(_phases(most)), np.log(phases[order]), np.log(sizes[order]))
        return at(np.copysign(np.exp(logs), value))

    def _phase(self, process: Process) -> float:
        """About how many radians a wave turns through across the sites."""
        fields, axes, phases = len(process.means), len(self.widths), []
        for field in range(fields):
            terms = np.column_stack([np.full(1 + axes, field), np.eye(1 + axes, dtype=int)[:, 1:]])
            variance = replace(process, level_sd=np.zeros(fields)).variance(
                (terms, np.eye(1 + axes), np.tile(process.centre, (1 + axes, 1)))
            )
            phases.append(np.sqrt(variance[1:] @ self.widths**2 / variance[0]))
        return float(np.prod(phases) ** (1 / fields))


def _endless(problem: Problem, process: Process) -> list[int]:
    """The depths of a harmonic kernel beyond the infinite ends, where it has no sources."""
    return [depth for axis, side, _, depth in process.spec.faces if np.isinf(problem.box[side, axis])]


def _phases(most: float) -> Array:
    """Radians across the box."""
    return np.append(np.geomspace(0.1, 3, 8)[:-1], np.arange(3, most, _PHASE_STEP))[:_MOST_SCANNED]


def _hyperprior(problem: Problem, start: Process, units: Array) -> Hyperprior:
    widths, rows = problem.widths, []
    for one in problem.observed:
        least = max(one.known or 0, 1e-6 * one.spread)
        # As in the kernel solver, a low centre gives exact data their due.
        rows.append(
            (
                least,
                least if one.known is not None else 3 * one.spread + np.abs(one.values).max(),
                1e-3 * one.spread,
                5.0,
                1.5,
            )
        )
    for fact, value in zip(start.spec.hyperparameters, start.hyper, strict=True):
        width = widths[fact.axis or 0]
        rows.append(
            {
                "variance": (1e-10 * value, 1e10 * value, value, 6.0, 2.0),
                "length": (min(2e-3 * width, value), 100 * width, 0.5 * width, 1.5, 0.5),
                "depth": (1e-3 * width, 30 * widths.max(), 0.3 * widths.max(), 1.5, 0.5),
                "alpha": (0.1, 100.0, 2.0, 1.5, 1.0),
                "period": (value / 2, 2 * value, value, 3.0, min(0.2 * value / width, 0.3)),
                "extent": (value, value, value, 1.0, 1.0),
            }[fact.kind]
        )
    for k in _endless(problem, start):
        rows[len(problem.observed) + k] = (start.hyper[k], start.hyper[k], start.hyper[k], 1.0, 1.0)
    parameters, margin = problem.parameters, 1e-6  # a parameter stays clear of bounds, where it may divide
    strides = np.full(len(units), 0.1 if start.spec.exact_family == "waves" else 0.5)
    ends = parameters.lower / units + 20 * margin, parameters.upper / units - 20 * margin
    return Hyperprior.joined(
        [Hyperprior.of(rows), Hyperprior(*ends, start.params / units, np.full(len(units), 1e3), strides)]
    )
