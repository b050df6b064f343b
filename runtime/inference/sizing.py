"""The parameters that size the noise of working readings, at given fitted values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.variances import covariance, minimised
from pdekern.runtime.problem.parameters import Parameters
from pdekern.runtime.problem.scatter import Pull, Scatter
from pdekern.runtime.problem.working import WorkingNoise

_DECADES = 10.0 ** np.arange(12, -13, -1)  # that a first value is chosen among
_SAMPLE = 2000  # readings of each series that choose it
_AS_GOOD = 1.0  # in cost: of values this close to the best, the largest is taken, so that no term is off


@dataclass(frozen=True, eq=False)
class Block:
    """One series of every run."""

    name: str
    scatter: Scatter
    rows: Array  # among all the readings
    slots: Array  # (its parameters, readings): where each stands in theta


class Readings:
    """Those of these series, end to end. `theta` holds each of `parameters`."""

    def __init__(self, noises: Sequence[WorkingNoise]) -> None:
        each = {one.name: one for noise in noises for one in noise.sizing}
        self.parameters, place = Parameters(tuple(each.values())), {name: k for k, name in enumerate(each)}
        self.slots = [np.array([place[one.name] for one in noise.sizing], int) for noise in noises]
        self.ends = np.cumsum([0, *(len(noise.weights) for noise in noises)])
        self.blocks = []
        for name in dict.fromkeys(noise.series.name for noise in noises):
            own = [k for k, noise in enumerate(noises) if noise.series.name == name]
            rows = [np.arange(*self.ends[k : k + 2]) for k in own]
            slots = np.repeat([self.slots[k] for k in own], list(map(len, rows)), axis=0).T
            self.blocks.append(
                Block(name, Scatter.joined([noises[k].scatter for k in own]), np.concatenate(rows), slots)
            )

    def pull(self, fitted: Array, theta: Array) -> Pull:
        """Its `rates` are by all of theta."""
        whole = Pull._make([*np.empty((6, len(fitted))), np.zeros((len(theta), len(fitted)))])
        for block in self.blocks:
            *own, rates = block.scatter.pull(fitted[block.rows], theta[block.slots])
            for target, values in zip(whole, own, strict=False):
                target[block.rows] = values
            whole.rates[block.slots, block.rows] = rates
        return whole

    def scores(self, fitted: Array, theta: Array, excess: Array) -> Array:
        """As `Scatter.scores`."""
        scores = np.empty(len(fitted))
        for one in self.blocks:
            scores[one.rows] = one.scatter.scores(fitted[one.rows], theta[one.slots], excess[one.rows])
        return scores


class Sizing:
    """The restricted likelihood of theta: a reading's leverage is the share of it that the fit has spent."""

    def __init__(self, readings: Readings, fitted: Array, leverages: Array) -> None:
        self.readings, self.fitted, self.leverages = readings, fitted, leverages
        self.parameters = readings.parameters
        # A few readings that are all spent still leave a size something.
        self.leverages = leverages * min(1.0, max(len(fitted) - 1, 0.5) / (leverages.sum() + 1e-300))

    def __call__(self, theta: Array) -> tuple[float, Callable[[], tuple[Array, Array]]]:
        """As a `Cost`, whose curvature is the Fisher information."""
        pull = self.readings.pull(self.fitted, theta)
        residual, jacobian = self.parameters.prior_rows(theta)
        cost = 0.5 * residual @ residual - pull.value.sum() - self.leverages @ np.log(pull.sizes)
        gradient = residual @ jacobian - pull.rates @ (pull.by_size + self.leverages)
        weights = pull.size_weight * (1 - self.leverages).clip(0.02)
        return float(cost), lambda: (gradient, jacobian.T @ jacobian + (pull.rates * weights) @ pull.rates.T)

    def covariance(self, theta: Array) -> Array:
        return covariance(self(theta)[1]()[1], theta)

    def best(self, start: Array | None) -> Array:
        theta = self._first() if start is None else start
        return minimised(self, theta, self.parameters.lower, self.parameters.upper)

    def _first(self) -> Array:
        """A declared start, or else a power of ten, chosen for each parameter in turn, in all its runs."""
        parameters, blocks = self.parameters, []
        for block in self.readings.blocks:
            kept = np.arange(0, len(block.rows), len(block.rows) // _SAMPLE + 1)
            blocks.append(
                replace(
                    block, scatter=block.scatter.rows(kept), rows=block.rows[kept], slots=block.slots[:, kept]
                )
            )

        def cost(theta: Array) -> float:
            pulls = (one.scatter.pull(self.fitted[one.rows], theta[one.slots]) for one in blocks)
            return float(np.nan_to_num(-sum(pull.value.sum() for pull in pulls), nan=np.inf))

        free, lower, upper = np.isnan(parameters.declared), parameters.lower, parameters.upper
        margin = np.where(np.isfinite(upper - lower), 0.01 * (upper - lower), 0.0)
        base = np.where(np.isfinite(lower), lower, np.minimum(upper - 2, 0.0))
        theta = np.where(free, np.minimum(base + 1, upper - margin), parameters.declared)
        names = np.array([name.partition("[")[0] for name in parameters.names], str)
        for name in 2 * list(dict.fromkeys(names[free])):
            trials = [
                np.where(names == name, np.minimum(base + size, upper - margin), theta) for size in _DECADES
            ]
            costs = np.array(list(map(cost, trials)))
            theta = trials[int(np.argmax(costs <= costs.min() + _AS_GOOD))]
        return theta
