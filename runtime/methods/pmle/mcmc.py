"""A plain Gaussian process, averaged over Metropolis-Hastings draws of its hyperparameters."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pdekern.runtime.methods.pmle import marginal
from pdekern.runtime.methods.pmle.multistart import best_of, draw_starts, mean_violation
from pdekern.runtime.methods.pmle.outcome import outcome
from pdekern.runtime.methods.pmle.penalty import collocation_points
from pdekern.runtime.methods.pmle.regression import Regression
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.settings import whole
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.outcome import Findings, Notice

_KERNEL_SHAPE, _NOISE_SHAPE = 7.5, 0.05  # of the Gamma priors, whose scale is 1
_WIDEST = 4.0  # the proposal's greatest standard deviation, where the density is flat
_MOST_MEMBERS, _MOST_ENTRIES = 100, 2e7  # draws that predictions average over, and their factors' total size


@dataclass(frozen=True)
class Chain:
    """`fit.details` of `mcmc`."""

    regression: Regression = field(repr=False)
    draws: Array = field(repr=False)
    collocation: Array = field(repr=False)
    acceptance: float

    def table(self) -> dict[str, Any]:
        """Columns with a row for each draw kept, ready for `pandas.DataFrame`."""
        regression = self.regression
        distinct, which = np.unique(self.draws, axis=0, return_inverse=True)
        violations = [mean_violation(regression, x, self.collocation) for x in distinct]
        return {
            "likelihood": np.array([regression.likelihood(x) for x in distinct])[which] + regression.constant,
            "violation": np.array(violations)[which],
        } | regression.columns(self.draws)


def fit(
    study: Study,
    options: Options,
    draws: int = 1000,
    burn: int = 100,
    starts: int = 4,
    noise: Any = None,
    standardise: bool = True,
) -> Findings:
    draws = whole("draws", draws, 2, 10**6)
    burn = whole("burn", burn, 0, draws - 1)
    regression, rng = Regression(study.first, "mcmc", noise, standardise), np.random.default_rng(options.seed)
    posterior = _Posterior(regression)
    options.progress("finding the mode")
    initial = draw_starts(regression, rng, starts, "gamma")[1]
    penalty = marginal.Penalty.none(regression.data)._replace(prior=posterior.prior)
    ends = marginal.descend(regression.module, regression.data, initial, regression.bounds, penalty)
    options.progress(f"making {draws} draws")
    chain = _metropolis(posterior, ends[best_of(ends)].point, draws, rng)[burn:]

    count = int(np.clip(_MOST_ENTRIES / len(regression.data.values) ** 2, 5, _MOST_MEMBERS))
    members = chain[np.unique(np.linspace(0, len(chain) - 1, count).astype(int))]
    points = collocation_points(regression, options.collocation)
    acceptance = float(np.diff(chain, axis=0).any(axis=1).sum() / max(len(chain) - 1, 1))
    stuck = Notice(
        "poor-mixing",
        f"the chain accepted {acceptance:.0%} of its proposals, so it has hardly explored. Raise 'draws'.",
    )
    details = Chain(regression, chain, points, acceptance)
    return outcome(
        study, regression, members, points, details, [stuck] if acceptance * len(chain) < 30 else []
    )


class _Posterior:
    """Minus the log density of the unknowns, with Gamma priors on each variance and each 1 / length^2."""

    def __init__(self, regression: Regression) -> None:
        self.regression = regression
        self.free = regression.bounds[0] < regression.bounds[1]
        shapes = np.full(len(self.free), _KERNEL_SHAPE)
        shapes[regression.noise] = _NOISE_SHAPE
        self.prior = np.array(
            [self.free * np.where(regression.is_length, -2.0, 1.0), regression.units, shapes]
        )

    def objective(self, x: Array) -> tuple[float, Array]:
        (value, gradient), (powers, units, shapes) = self.regression.objective(x), self.prior
        readings, by_prior = self.regression.readings, powers * (np.exp(powers * (x - units)) - shapes)
        return readings * value + marginal.gamma_prior(x, self.prior), readings * gradient + by_prior


def _metropolis(posterior: _Posterior, mode: Array, draws: int, rng: np.random.Generator) -> Array:
    """A random walk from the mode, shaped by the curvature there, so that a short burn-in is enough."""
    axes, probe = np.eye(len(mode))[posterior.free], 0.02
    changes = [
        posterior.objective(mode + probe * a)[1] - posterior.objective(mode - probe * a)[1] for a in axes
    ]
    curvature = np.array(changes) @ axes.T / (2 * probe)
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    # 2.38 / sqrt(dimension) is the best scale for a Gaussian (Roberts, Gelman and Gilks, 1997).
    root = 2.38 / np.sqrt(len(axes)) * (vectors / np.sqrt(values.clip(_WIDEST**-2))) @ vectors.T @ axes
    steps, thresholds = rng.standard_normal((draws, len(axes))), rng.exponential(size=draws)
    regression, state = posterior.regression, np.append(mode, posterior.objective(mode)[0])
    return marginal.walk(
        regression.module,
        regression.data,
        posterior.prior,
        regression.bounds,
        state,
        steps @ root,
        thresholds,
    )
