"""Regression on the data alone: a Gaussian process that knows the readings but not the equation."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pdekern.runtime.gp.dense import DenseMarginal, KernelField, Rows, kernel_hyperprior
from pdekern.runtime.gp.fields import Mean
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior, score
from pdekern.runtime.problem.observed import Observed, subset
from pdekern.runtime.problem.problem import Problem

_SCOUTED = 130  # sites of each series, in a first regression that starts a larger one
_LENGTHS = (0.03, 0.1, 0.3, 1.0)  # of the box: the starts
_TOLERANCE = 0.2  # in log marginal likelihood


@dataclass(frozen=True)
class Guess:
    """A rough field to start a solver from, which regression or any solver can give."""

    mean: Mean
    hyper: Array  # (fields, 1 + coordinates) logarithms: each variance over the spread squared, then lengths
    noise: Mapping[str, float] = field(default_factory=dict)  # an sd for some of the series
    whole: bool = True  # whether it follows the readings over the whole box, or serves only where time starts

    def noise_of(self, problem: Problem, observed: Observed) -> float | None:
        """Regression on a field is on its own scale, which says nothing of the noise of its logarithm."""
        field = problem.field_read_by(observed)
        if observed.logged and field:
            return None
        return self.noise.get(observed.name) or self.noise.get(field or "")

    @property
    def lengths(self) -> Array:
        """The shortest over the fields, along each coordinate."""
        return np.exp(self.hyper[:, 1:].min(axis=0))


class Regression:
    """Of a problem whose series are fields. `hyper` is the log of each noise sd, then the kernel's."""

    def __init__(self, problem: Problem, rows: Rows, hyper: Array) -> None:
        series, self.problem, self.hyper = len(problem.observed), problem, hyper
        self.noise = np.exp(hyper[:series])
        self.marginal = marginal = DenseMarginal(problem, rows, 0, self.noise, hyper[series:])
        self._repeats = np.array([one.repeats for one in problem.observed])
        self._scatter = np.array([one.scatter for one in problem.observed]) / self.noise**2
        cost = 0.5 * (marginal.residual @ marginal.residual + self._scatter.sum()) + marginal.log_det
        self.objective = cost + self._repeats @ hyper[:series] + marginal.penalty(np.zeros(0))

    def derivatives(self) -> tuple[Array, Array]:
        gradient, vectors, _ = self.marginal.derivatives(np.ones((1, 1)))
        curvature, series = 0.5 * vectors.T @ vectors, np.arange(len(self.noise))
        gradient[series] += self._repeats - self._scatter
        curvature[series, series] += 2 * np.maximum(self._repeats, self._scatter)
        return gradient, curvature

    @property
    def field(self) -> KernelField:
        return KernelField(self.marginal.factor, self.problem.scales[:, 0], np.zeros(0))

    def guess(self) -> Guess:
        """A field that is not read gets the shortest lengths of those that are."""
        names, hyper = [one.name for one in self.problem.observed], self.marginal.kernel.copy()
        read = np.isin(self.problem.spec.fields, names)
        hyper[~read, 1:] = hyper[read, 1:].min(axis=0)
        return Guess(self.field, hyper, dict(zip(names, self.noise.tolist(), strict=True)))


def regress(problem: Problem, sites: int, steps: int = 25, lengths: Array | None = None) -> Regression:
    """On at most so many sites of each field that is read directly. Its `lengths` may be roughly known."""
    problem = problem.with_series([subset(one, sites) for one in problem.direct()])
    observed, spec = problem.observed, problem.spec
    owners = np.concatenate([np.full(len(o.points), spec.fields.index(o.name)) for o in observed])
    target = np.concatenate([o.values for o in observed]) - problem.scales[owners, 0]
    coefficients = 1.0 * (np.arange(len(spec.terms))[:, None] == owners)
    rows = Rows(problem.sites, coefficients, target, np.zeros((len(target), 0)), 0)
    limits = [(max(o.known or 0, 1e-7 * o.spread), 3 * o.spread if o.known is None else 0) for o in observed]
    noise = Hyperprior.of([(least, max(least, most), least, np.inf, 1.5) for least, most in limits])
    prior = Hyperprior.joined([noise, kernel_hyperprior(problem)])

    def at(hyper: Array) -> Regression:
        return Regression(problem, rows, hyper.clip(prior.lower, prior.upper))

    shares = _LENGTHS if steps > len(_LENGTHS) else _LENGTHS[1:3]  # a few steps do not repay more starts
    starts = [
        np.log(np.append([0.1 * o.spread for o in observed], np.tile(np.append(1.0, each), len(spec.fields))))
        for each in ([k * problem.widths for k in shares] if lengths is None else [lengths])
    ]
    if lengths is None and len(target) >= 3 * _SCOUTED * len(observed):  # most steps are then taken cheaply
        starts.append(regress(problem, _SCOUTED).hyper)
    best = min(map(at, starts), key=lambda one: one.objective + prior.cost(one.hyper))
    return score(at, best, prior, steps, _TOLERANCE)[0]
