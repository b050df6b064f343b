"""The one prior on a function: for an unknown coefficient or source, and for a missing condition alike.

It is a sum of the model's kernel at lengths that fall by a factor of three, each with `roughness` times the
variance of the last. That spans spectra from the kernel's own to a random walk's, so the evidence chooses the
smoothness. A random walk whose variance changes from place to place adds steps and spikes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.ndimage import uniform_filter1d

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.numerics.splines import Splines
from pdekern.runtime.problem.functions import quintics
from pdekern.runtime.problem.spec import Spec

MOST_NODES = 1500  # of all the traces of one prior: its dense algebra then takes about a second a step
_RATIO = 3.0  # of the lengths of consecutive components
_FULL = 0.5  # the leverage of a node, from which the nodes around it are doubled
_NEIGHBOURS = 5  # nodes over which leverage and the walk's variance are averaged
# The centre and the log width of the roughness's prior. A band is honest only if it allows for detail that
# the data neither show nor rule out, so there the prior leans to rough by about two degrees of freedom.
_ROUGHNESS, _WANTED_ROUGHNESS = (1e-3, 6.0), (1.0, 2.2)
_FLAT = 1e4  # the variance of a single unknown value, over its size squared


@dataclass(frozen=True, eq=False)
class Trace:
    """One unknown function: a derivative of the process on the line through `point` along a coordinate.

    With no such coordinate it is a single value.
    """

    orders: tuple[int, ...]
    point: Array
    along: int | None = None
    basis: Splines | None = None
    walk: Array | None = None  # the variance of each step from one coefficient to the next

    @cached_property
    def nodes(self) -> Array:
        """The (size, coordinates) places whose values fix its coefficients."""
        if not self.basis:
            return self.point[None]
        return np.where(np.arange(len(self.point)) == self.along, self.basis.greville[:, None], self.point)

    @cached_property
    def interpolation(self) -> Array:
        """The matrix from values at the nodes to coefficients."""
        return np.linalg.inv(self.basis.matrix(self.basis.greville).toarray()) if self.basis else np.eye(1)

    def carried(self, coefficients: Array, finer: "Trace") -> Array:
        if finer.basis is self.basis or not (self.basis and finer.basis):
            return coefficients
        return finer.interpolation @ (self.basis.matrix(finer.basis.greville) @ coefficients)


@dataclass(frozen=True, eq=False)
class FunctionPrior:
    """Of the coefficients of some traces of one process, which therefore agree where they meet.

    `hyper` holds logarithms: the variance over `unit` squared, each coordinate's length, the roughness.
    """

    spec: Spec
    traces: tuple[Trace, ...]
    widths: Array  # of the domain
    unit: float  # a typical size of the function
    largest: float = 1e4  # variance, over `unit` squared
    wanted: bool = False  # whether its own band is reported

    @cached_property
    def size(self) -> int:
        return sum(len(trace.nodes) for trace in self.traces)

    @property
    def count(self) -> int:
        """Of its hyperparameters. Single values cannot tune any."""
        return 2 + len(self.widths) if self.traces[0].basis else 0

    @property
    def is_local(self) -> bool:
        return any(trace.walk is not None for trace in self.traces)

    @cached_property
    def interpolation(self) -> Array:
        return block_diag(*(trace.interpolation for trace in self.traces))

    @staticmethod
    def hyperprior_of(priors: Sequence["FunctionPrior"]) -> Hyperprior:
        rows = []
        for prior in (prior for prior in priors if prior.count):
            rows.append((1e-6, prior.largest, 1.0, 3.0, 2.0))
            for axis, width in enumerate(prior.widths):
                gaps = [np.diff(t.basis.breaks).min() for t in prior.traces if t.basis and t.along == axis]
                longest = width * (0.3 if prior.spec.coordinates[axis].periodic else 10)
                rows.append((min(gaps, default=1e-3 * width), longest, 0.3 * width, 1.5, 0.5))
            rows.append((1e-8, 1.0, *(_WANTED_ROUGHNESS if prior.wanted else _ROUGHNESS), 2.0))
        return Hyperprior.of(rows)

    def split(self, rows: Array) -> list[Array]:
        """Something for each coefficient, trace by trace."""
        return np.split(rows, np.cumsum([len(trace.nodes) for trace in self.traces])[:-1])

    def covariance(self, hyper: Array) -> Array:
        if not self.count:
            return self._flat
        at_nodes = np.sum([self._kernel(values, False) for values in self._components(hyper)], axis=0)
        total = self.interpolation @ (at_nodes * (1 + 1e-10 * np.eye(self.size))) @ self.interpolation.T
        for trace, own in zip(self.traces, self.split(np.arange(self.size)), strict=True):
            if trace.walk is not None:
                climbed = np.append(0.0, np.cumsum(trace.walk))
                # The walk can dwarf the kernel's nugget, so it has one of its own.
                total[np.ix_(own, own)] += np.minimum.outer(climbed, climbed) + np.diag(1e-11 * climbed)
        return total

    def gradient(self, hyper: Array) -> Array:
        """The (hyper, size, size) derivatives of the covariance of the values at the nodes."""
        total = np.zeros((len(hyper), self.size, self.size))
        for level, values in enumerate(self._components(hyper)):
            layers = self._kernel(values, True)[: len(values)] * values[:, None, None]
            total[:-1] += layers
            total[-1] += level * layers[0]
        return total

    def step_scores(self, design: Array, residual: Array) -> Array:
        """For a step after each coefficient, its squared score. The rows are whitened by this prior."""
        return np.concatenate([q / (s + 1e-300) for q, s in self._steps(design, residual)] + [np.zeros(1)])

    def rewalked(self, design: Array, residual: Array) -> tuple[Trace, ...]:
        """The traces after MacKay's update of the walks' variances, averaged over neighbours."""
        traces = []
        for trace, (q, s) in zip(self.traces, self._steps(design, residual), strict=True):
            walk, floor = trace.walk, 1e-6 * s.max(initial=0.0) + 1e-300
            if walk is None:
                walk = 0.1 * _averaged(q / (s + floor)) / (_averaged(s) + floor)
            else:
                walk = _averaged(walk**2 * q) / (_averaged(walk * s) + 1e-12)
            usable = trace.basis and not trace.basis.periodic
            traces.append(replace(trace, walk=walk.clip(0, self.largest * self.unit**2)) if usable else trace)
        return tuple(traces)

    def refined(self, leverage: Array) -> "FunctionPrior":
        """With the nodes doubled where their leverage is high, as far as the limit on size allows."""
        traces, room = [], MOST_NODES - self.size
        for trace, own in zip(self.traces, self.split(leverage), strict=True):
            if trace.basis and room > 0:
                breaks, nodes = trace.basis.breaks, trace.basis.greville
                middles, order = (breaks[1:] + breaks[:-1]) / 2, np.argsort(nodes)
                fullness = np.interp(middles, nodes[order], _averaged(own[order]))
                if fullness.max() > _FULL:
                    near = uniform_filter1d(1.0 * (fullness > 0.8 * _FULL), _NEIGHBOURS) > 1e-9
                    chosen = np.argsort(-fullness * near, kind="stable")[: min(room, near.sum())]
                    basis, walk = (
                        quintics(np.union1d(breaks, middles[chosen]), trace.basis.periodic),
                        trace.walk,
                    )
                    if walk is not None:
                        walk = np.diff(np.interp(basis.greville, nodes, np.append(0.0, np.cumsum(walk))))
                    trace, room = replace(trace, basis=basis, walk=walk), room - len(chosen)
            traces.append(trace)
        return replace(self, traces=tuple(traces)) if room < MOST_NODES - self.size else self

    @cached_property
    def _flat(self) -> Array:
        return self._kernel(np.append(_FLAT * self.unit**2, 0.1 * self.widths), False)

    def _steps(self, design: Array, residual: Array) -> list[tuple[Array, Array]]:
        """For each trace and each step in it: the square of its gradient, and its information."""
        steps = [np.cumsum(own[::-1], axis=0)[-2::-1] for own in self.split(design.T)]
        return [((rows @ residual) ** 2, np.sum(rows**2, axis=1)) for rows in steps]

    def _components(self, hyper: Array) -> Array:
        """Each one's variance and lengths. More nodes can hold more of them."""
        nodes = max(len(trace.nodes) for trace in self.traces)
        change = np.append(hyper[-1], np.full(len(self.widths), -np.log(_RATIO)))
        values = np.exp(hyper[:-1] + np.arange(3 + (nodes > 100) + (nodes > 400))[:, None] * change)
        values[:, 0] *= self.unit**2
        return values

    @cached_property
    def _side(self) -> tuple[Array, Array, Array]:
        chosen = np.repeat(np.eye(len(self.traces)), [len(trace.nodes) for trace in self.traces], axis=1)
        terms = np.array([(0, *trace.orders) for trace in self.traces])
        return terms, chosen, np.vstack([trace.nodes for trace in self.traces])

    def _kernel(self, values: Array, gradient: bool) -> Array:
        side, hyper = self._side, np.tile(values, len(self.spec.fields))
        total = self.spec.covariance(side, side, hyper, gradient)
        for axis in {trace.along for trace in self.traces if trace.basis and trace.basis.periodic}:
            for turns in (-2, -1, 1, 2):  # its images round a periodic coordinate
                shifted = side[2] + turns * self.widths * (np.arange(len(self.widths)) == axis)
                total += self.spec.covariance(side, (*side[:2], shifted), hyper, gradient)
        return total


def carried(priors: Sequence[FunctionPrior], coefficients: Array, finer: Sequence[FunctionPrior]) -> Array:
    """The coefficients of the same functions, under refined priors."""
    old, new = ([trace for prior in each for trace in prior.traces] for each in (priors, finer))
    parts = np.split(coefficients, np.cumsum([len(trace.nodes) for trace in old])[:-1])
    return np.concatenate(
        [trace.carried(own, target) for trace, own, target in zip(old, parts, new, strict=True)]
    )


def _averaged(values: Array) -> Array:
    return np.convolve(np.pad(values, _NEIGHBOURS // 2), np.full(_NEIGHBOURS, 1 / _NEIGHBOURS), "valid")
