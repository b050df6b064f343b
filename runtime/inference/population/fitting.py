"""The peak of a population's marginal likelihood, by turns in its variances and in everything else."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pdekern.runtime.inference.population.hierarchy import Hierarchy
from pdekern.runtime.inference.population.mixed import Linear, Mixed
from pdekern.runtime.inference.responses import Response
from pdekern.runtime.inference.sizing import Sizing
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import Progress, counted
from pdekern.runtime.numerics.variances import minimised
from pdekern.runtime.problem.study import Part
from pdekern.runtime.solvers.base import Solver, Unsolved

_TURNS, _CONVERGED = 60, 0.005  # turns, and the gain of one at which they end
_PASSES, _SETTLED = 10, 1e-3  # steps of a run on its own, and the gain of one at which they end
_LONGEST = 1.0  # step in a logarithm
_TO_BOUND = 0.8  # of the way
_STRAY = 0.01  # the chance of a run's residuals, below which it is started again
_WIDTHS = (0.5, 1.0, 2.0)  # of such starts about another run's values, in spreads
_LOST = 6  # times as many starts, if a run is further out than any should be
_RESCUES = 6  # rounds of them
_SKEWS = 3  # times at most that the skew is measured
_ERROR = 0.2  # of the noise over the root of the number of runs: what the discretisation may leave

log = logging.getLogger(__name__)


class Population:
    """These runs, all begun at one run's `params`. `mixed` is the posterior so far."""

    def __init__(self, parts: Sequence[Part], solver: Solver, params: Array, progress: Progress) -> None:
        self.tree = tree = Hierarchy(parts)
        problems = (
            p.problem.with_series([replace(o, floor=None) for o in p.problem.observed]) for p in parts
        )
        self.responses, self.progress = [Response(solver, problem) for problem in problems], progress
        self.sites = []  # for each run, the site of each reading
        for part in parts:
            firsts = np.cumsum([0, *(len(one.points) for one in part.problem.observed)])
            self.sites.append(
                np.concatenate([n.sites[1] + k for n, k in zip(part.noises, firsts, strict=False)])
            )
        shared, count = tree.around(params), len(tree.run_of)
        own, tilt = (
            np.tile(tree.normal(params[tree.own]), (len(parts), 1)),
            np.zeros((len(parts), len(params))),
        )
        empty = Linear(tree, shared, own, np.zeros(count), np.zeros((count, len(params))), tilt)
        linear, failed = self._solved(empty, shared, own, range(len(parts)))
        if failed.any():
            raise Unsolved(
                f"the run '{parts[int(failed.argmax())].label}' could not be solved at the first values"
            )
        theta = Sizing(tree.readings, linear.fitted, np.zeros(count)).best(None)
        self.mixed = Mixed(linear, np.append(shared[tree.spreads], theta))

    @property
    def params(self) -> Array:
        """(runs, parameters)."""
        return self._params(self.mixed.shared, self.mixed.linear.own)

    def converge(self, rng: np.random.Generator) -> None:
        """With every run at the best peak that it can find."""
        for _ in range(_RESCUES):
            self._turns()
            if not self._rescued(rng):
                break

    def finish(self) -> None:
        """On discretisations that are fine enough, and with the skew of each run's posterior allowed for."""
        tree, linear, changed = self.tree, self.mixed.linear, []
        for run, (response, params) in enumerate(
            zip(counted(self.responses, "runs refined"), self.params, strict=True)
        ):
            weights = np.bincount(self.sites[run], self.mixed.pull.weight[slice(*tree.firsts[run : run + 2])])
            changed += [run] * response.refine(params, _ERROR / np.sqrt(len(tree.parts) * weights))
        self.mixed = Mixed(self._solved(linear, linear.shared, linear.own, changed)[0], self.mixed.variances)
        if not self._turns():
            raise Unsolved("the population's estimates did not converge")
        for _ in range(_SKEWS):
            before = self.mixed
            self.mixed = Mixed(replace(before.linear, tilt=self._skew()), before.variances)
            if not self._turns():
                self.mixed = before
            moved = (self.mixed.shared - before.shared)[tree.locations] / self.mixed.quadratic.sd
            if np.all(np.abs(moved) < 0.3):
                break

    def _turns(self) -> bool:
        """Whether they converged."""
        variances, length, last = self.tree.variances, 1.0, 0 * self.mixed.variances
        # Where a size follows the value, the linear model misleads once that size has shrunk much.
        formulas = [one.name for n in self.tree.noises if n.scatter.formula is not None for one in n.sizing]
        follows = np.isin(variances.names, formulas)
        for turn in range(_TURNS):
            self.progress(f"fitting {len(self.responses)} runs, turn {turn + 1}")
            here, gain = self._moved(self._settled(self.mixed))
            lower = np.where(follows, (variances.lower + here.variances) / 2, variances.lower)
            # A tilt does not weaken as the noise grows, so with one the variances may only creep.
            upper = (
                np.minimum(variances.upper, 2 * np.abs(here.variances) + 1e-300)
                if here.linear.tilt.any()
                else variances.upper
            )
            best = minimised(here.linear.restricted, here.variances, lower, upper, 1e-3)
            gain += here.cost - Mixed(here.linear, best).cost
            # The linearisation moves with the variances, which can send them to and fro.
            change = np.log(np.abs(best / here.variances))
            length, last = (
                (length / 2 if np.sum(change * last) < 0 else min(1.5 * length, 1.0)),
                change.clip(-1, 1),
            )
            self.mixed = Mixed(here.linear, here.variances + length * (best - here.variances))
            log.debug("%s and %s, after a gain of %.3g", self.mixed.shared, self.mixed.theta, gain)
            if gain < _CONVERGED:
                break
        self.mixed = self._settled(self.mixed)
        return bool(gain < 100 * _CONVERGED and abs(self.mixed.log_likelihood) < np.inf)

    def _moved(self, here: Mixed) -> tuple[Mixed, float]:
        """After a step in the locations, with what that gained."""
        tree, linear, step = self.tree, here.linear, here.quadratic.best_step
        if (gain := here.quadratic.decrease(step)) < 0.1 * _CONVERGED:
            return here, gain

        def cost(mixed: Mixed) -> float:
            tilt = linear.tilt.sum(axis=0)[tree.locations] @ (mixed.shared - here.shared)[tree.locations]
            return float(self._costs(mixed, linear.own).sum() + tilt) + tree.location_parameters.cost(
                mixed.shared[tree.locations]
            )

        for length in 0.3 ** np.arange(5):
            shared = here.shared.copy()
            shared[tree.locations] += length * step
            own = self._towards(linear.own, here.steps[..., :-1] @ (length * step))
            trial, failed = self._solved(linear, shared, own, range(len(own)))
            if not failed.any() and cost(mixed := self._settled(Mixed(trial, here.variances))) < cost(here):
                return mixed, gain
        return here, 0.0

    def _settled(self, here: Mixed, runs: Array | bool = True) -> Mixed:
        """With each of the flagged runs at its own peak, for the present shared parameters."""
        lengths = np.ones(len(self.responses)) * runs
        for _ in range(_PASSES):
            linear = here.linear
            costs = self._costs(here, linear.own)
            if not (active := np.flatnonzero((costs - here.least > _SETTLED) & (lengths > 1e-2))).size:
                break
            own = self._towards(linear.own, lengths[:, None] * here.steps[..., -1])
            trial, failed = self._solved(linear, here.shared, own, active)
            better = ~failed & (self._costs(Mixed(trial, here.variances), linear.own) < costs)
            lengths = np.where(better, np.minimum(2 * lengths, 1.0), lengths / 4)
            here = Mixed(self._chosen(better, trial, linear), here.variances)
        return here

    def _rescued(self, rng: np.random.Generator) -> bool:
        """Starts each run that fits badly from others' values. Says whether that found a better peak."""
        tree, here, gained = self.tree, self.mixed, False
        stray, lost = here.chances < _STRAY, here.chances.min() < _STRAY / len(here.chances)
        for width in _WIDTHS * (_LOST if lost else int(stray.any())):
            linear = here.linear
            own = linear.own[rng.integers(len(stray), size=len(stray))]
            own = self._towards(own, rng.normal(0, width * here.priors.spreads * ~tree.flat), np.inf)
            trial, failed = self._solved(linear, here.shared, own, np.flatnonzero(stray))
            other = self._settled(Mixed(trial, here.variances), stray & ~failed)
            better = self._costs(other, linear.own) < self._costs(here, linear.own) - 0.5
            here, gained = (
                Mixed(self._chosen(better, other.linear, linear), here.variances),
                gained or bool(better.any()),
            )
        self.mixed = here
        return gained

    def _skew(self) -> Array:
        """The mean gradient of each run's cost over its posterior, less that at its centre.

        To first order it is the gradient of Laplace's log determinant, without which the estimates keep a
        bias that more runs do not lessen.
        """
        here, tree, linear = self.mixed, self.tree, self.mixed.linear

        def gradient(own: Linear) -> Array:
            return -tree.by_run(own.jacobian * tree.readings.pull(own.fitted, here.theta).slope[:, None])

        centre, tilt, sound = gradient(linear), 0 * linear.tilt, np.ones(len(linear.own), bool)
        for direction in here.roots.transpose(2, 0, 1):
            for sign in (-1, 1):
                own = self._towards(linear.own, sign * direction, np.inf)
                other, failed = self._solved(linear, here.shared, own, range(len(own)))
                tilt += 0.5 * (gradient(other) - centre)
                sound &= ~failed & np.isclose(own, linear.own + sign * direction, 1e-9, 0).all(axis=1)
        # The correction fades out where it would be as large as an sd, as it is at a kink in the solution.
        shifts = np.sum(np.einsum("rq,rqk->rk", tilt[:, tree.own], here.roots) ** 2, axis=1)
        pulls = tilt[:, tree.locations] + np.einsum("rq,rqk->rk", tilt[:, tree.own], here.steps[..., :-1])
        shifts += np.sum((pulls @ here.quadratic.root) ** 2, axis=1)
        return np.where(sound[:, None], tilt / (1 + shifts**2)[:, None], 0.0)

    def _costs(self, mixed: Mixed, origin: Array) -> Array:
        """Of each run, with its tilt counted from these values."""
        linear, priors = mixed.linear, mixed.priors
        own = 0.5 * ((linear.own - priors.means) / priors.spreads) ** 2 + linear.tilt[:, self.tree.own] * (
            linear.own - origin
        )
        return np.nan_to_num(own.sum(axis=1) - self.tree.by_run(mixed.pull.value), nan=np.inf)

    def _towards(self, own: Array, steps: Array, longest: float = _LONGEST) -> Array:
        tree = self.tree
        steps = steps / np.maximum(np.abs(steps * tree.logged).max(axis=1, keepdims=True) / longest, 1.0)
        lower, upper = (tree.normal(end[tree.own]) for end in (tree.parameters.lower, tree.parameters.upper))
        return own + steps.clip(_TO_BOUND * (lower - own), _TO_BOUND * (upper - own))

    def _params(self, shared: Array, own: Array) -> Array:
        params = np.tile(shared, (len(own), 1))
        params[:, self.tree.own] = self.tree.natural(own)
        return params

    def _solved(self, linear: Linear, shared: Array, own: Array, runs: Iterable[int]) -> tuple[Linear, Array]:
        """With these runs at those parameters, and flags for any that the solver failed on, which stay."""
        tree, params = self.tree, self._params(shared, own)
        rows, (moved, failed) = (
            np.column_stack([linear.fitted, linear.jacobian]),
            np.zeros((2, len(own)), bool),
        )
        for run in counted(list(runs), "runs solved"):
            if (response := self.responses[run](params[run])) is None:
                failed[run] = True
            else:
                rows[tree.firsts[run] : tree.firsts[run + 1]], moved[run] = response[self.sites[run]], True
        rows[:, 1 + tree.own] *= np.where(moved[:, None] & tree.logged, params[:, tree.own], 1.0)[tree.run_of]
        return Linear(
            tree, shared, np.where(moved[:, None], own, linear.own), rows[:, 0], rows[:, 1:], linear.tilt
        ), failed

    def _chosen(self, runs: Array, new: Linear, old: Linear) -> Linear:
        """The flagged runs of the first, and the rest of the second."""
        rows = runs[self.tree.run_of]
        return replace(
            new,
            own=np.where(runs[:, None], new.own, old.own),
            fitted=np.where(rows, new.fitted, old.fitted),
            jacobian=np.where(rows[:, None], new.jacobian, old.jacobian),
        )
