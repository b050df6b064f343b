"""The one prior on a function: for an unknown coefficient or source, and for a missing condition alike.

It is a sum of the model's kernel at lengths that fall by a factor of three, each with `roughness` times the
variance of the last. That spans spectra from the kernel's own to a random walk's, so the evidence chooses the
smoothness. A random walk whose variance changes from place to place adds steps and spikes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from pdekern.runtime.gp.traces import Trace, averaged
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import grid_of
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.numerics.splines import Splines, matrix_of
from pdekern.runtime.numerics.stencils import along_each
from pdekern.runtime.problem.functions import Curve
from pdekern.runtime.problem.spec import Side, Spec

MOST_NODES = 1500  # of all the traces of one prior: its dense algebra then takes about a second a step
# A mesh samples a function of a field at few values, so finer wiggles in it would only seem to be fixed.
_MOST_LAW_NODES = 100
_MOST_LAW_ROUGHNESS = 1 / 9  # past which it would have no slope, and an equation may hold that
_RATIO = 3.0  # of the lengths of consecutive components
# A map's lengths fall by two. With wider gaps the evidence fits the ripples of the spectrum, and takes a
# rough map for smoother than it is.
_GRID_LEVELS = np.arange(6) * np.log(2) / np.log(_RATIO)
_KNOWN_NUGGET = 1e-6  # of the variance: what is left where a condition gives the value
# The centre and the log width of the roughness's prior. A band is honest only if it allows for detail that
# the data neither show nor rule out, so there the prior leans to rough by about two degrees of freedom.
# The readings resolve fewer of a map's scales, so its prior leans twice as hard.
_ROUGHNESS, _WANTED_ROUGHNESS, _MAP_ROUGHNESS = (1e-3, 6.0), (1.0, 2.2), (1.0, 1.5)
_FLAT = 1e4  # the variance of a single unknown value, over its size squared


@dataclass(frozen=True, eq=False)
class FunctionPrior:
    """Of the coefficients of some traces of one process, which therefore agree where they meet.

    `hyper` holds logarithms: the variance over `unit` squared, each coordinate's length, the roughness.
    """

    spec: Spec
    traces: tuple[Any, ...]  # each a `Trace` or a `Surface`
    widths: Array  # of the domain
    unit: float  # a typical size of the function
    largest: float = 1e4  # variance, over `unit` squared
    curve: Curve | None = None  # if it is an unknown function of the model's, whose own band is reported

    @cached_property
    def size(self) -> int:
        return sum(len(trace.nodes) for trace in self.traces)

    @property
    def count(self) -> int:
        """Of its hyperparameters. Single values cannot tune any."""
        return 2 + len(self.widths) if self.traces[0].bases else 0

    @property
    def is_local(self) -> bool:
        return any(trace.walk is not None for trace in self.traces)

    @staticmethod
    def hyperprior_of(priors: Sequence["FunctionPrior"]) -> Hyperprior:
        rows = []
        for prior in (prior for prior in priors if prior.count):
            declared = prior.curve and prior.curve.declared
            sd, length = (declared.sd, declared.length) if declared else (None, None)
            rows.append(_held((sd / prior.unit) ** 2) if sd else (1e-6, prior.largest, 1.0, 3.0, 2.0))
            for axis, width in enumerate(prior.widths):
                gaps = [trace.gaps[axis] for trace in prior.traces if axis in trace.gaps]
                longest = width * (0.3 if prior.spec.coordinates[axis].periodic else 10)
                shortest = min(*gaps, 0.1 * width) if gaps else 1e-3 * width
                rows.append(_held(length) if length else (shortest, longest, 0.3 * width, 1.5, 0.5))
            rows.append(
                (
                    1e-8,
                    _MOST_LAW_ROUGHNESS if declared and declared.over else 1.0,
                    *(_MAP_ROUGHNESS if prior._lines else _WANTED_ROUGHNESS if declared else _ROUGHNESS),
                    2.0,
                )
            )
        return Hyperprior.of(rows)

    def split(self, rows: Array) -> list[Array]:
        """Something for each coefficient, trace by trace."""
        return np.split(rows, np.cumsum([len(trace.nodes) for trace in self.traces])[:-1])

    def covariance(self, hyper: Array) -> Array:
        if not self.count:
            return self._flat
        total = self._unconditioned(hyper)
        if self._known is not None:
            total -= self._gain(total) @ (self._known @ total)
        return total

    def at_nodes(self, design: Array, hyper: Array) -> Array:
        """From rows that act on the coefficients, those that act on the values which `rates` is of."""
        if self._known is not None:
            design = design - design @ self._gain(self._unconditioned(hyper)) @ self._known
        return self._interpolated(design.T, transposed=True).T

    def rates(self, hyper: Array, matrix: Array, vector: Array) -> tuple[Array, Array]:
        """For the derivative by each hyperparameter of the covariance of the values at the nodes: its inner
        product with a symmetric matrix, and its product with a vector.
        """
        total, components = np.zeros((len(hyper), 1 + self.size)), self._components(hyper)
        mean = np.average(self._levels, weights=components[:, 0]) if self._is_normalised else 0.0
        along_rim = 0.0 if self._inward is None else np.vdot(self._inward, matrix)
        if self._lines:
            sizes = [len(line[2]) for _, line in self._lines]
            matrix = (
                matrix.reshape(2 * sizes)
                .transpose(np.arange(2 * len(sizes)).reshape(2, -1).T.ravel())
                .ravel()
            )
        for level, values in zip(self._levels, components, strict=True):
            own = np.zeros((len(values), 1 + self.size))
            if self._lines:
                factors = self._factors(values, True)
                for k, row in enumerate([0, *(1 + axis for axis, _ in self._lines)]):
                    each = [
                        layers[row] * values[row] if j == k - 1 else layers[0]
                        for j, layers in enumerate(factors)
                    ]
                    own[row, 0] = reduce(
                        lambda rest, one: one.ravel() @ rest.reshape(one.size, -1), each, matrix
                    )[0]
                    own[row, 1:] = along_each(each, vector[:, None])[:, 0]
                own *= values[0]
            else:
                layers = self._kernel(self._side, values, True)[: len(values)]
                own = values[:, None] * np.column_stack(
                    [layers.reshape(len(values), -1) @ matrix.ravel(), layers @ vector]
                )
            total[:-1] += own
            total[-1] += (level - mean) * own[0]
        if self._inward is not None:
            total[0] += components[:, 0].sum() * np.append(along_rim, self._inward @ vector)
        return total[:, 0], total[:, 1:]

    def step_scores(self, design: Array, residual: Array) -> Array:
        """For a step after each coefficient, its squared score. The rows are whitened by this prior."""
        steps = self._steps(design, residual) if isinstance(self.traces[0], Trace) else []
        return np.concatenate([q / (s + 1e-300) for q, s in steps] + [np.zeros(1)])

    def rewalked(self, design: Array, residual: Array) -> tuple[Any, ...]:
        """The traces after MacKay's update of the walks' variances, averaged over neighbours."""
        traces = []
        for trace, (q, s) in zip(self.traces, self._steps(design, residual), strict=True):
            walk, floor = trace.walk, 1e-6 * s.max(initial=0.0) + 1e-300
            if walk is None:
                walk = 0.1 * averaged(q / (s + floor)) / (averaged(s) + floor)
            else:
                walk = averaged(walk**2 * q) / (averaged(walk * s) + 1e-12)
            usable = trace.basis and not trace.basis.periodic
            traces.append(replace(trace, walk=walk.clip(0, self.largest * self.unit**2)) if usable else trace)
        return tuple(traces)

    def refined(self, leverage: Array) -> "FunctionPrior":
        """With more nodes where their leverage is high, as far as the limit on size allows."""
        most = _MOST_LAW_NODES if self.curve and self.curve.declared.over else MOST_NODES
        traces, room = [], most - self.size
        for trace, own in zip(self.traces, self.split(leverage), strict=True):
            traces.append(trace.refined(own, room))
            room -= len(traces[-1].nodes) - len(own)
        return replace(self, traces=tuple(traces)) if room < most - self.size else self

    @property
    def _is_normalised(self) -> bool:
        """Whether the variance is that of all the components together, and not of the first."""
        return bool(self._lines or (self.curve and self.curve.declared.sd))

    @cached_property
    def _known(self) -> Array | None:
        """The matrix that reads it where a condition gives its value, and so this part of it is zero."""
        if not (self.curve and self.curve.known):
            return None
        curve = replace(self.curve, bases=self.traces[0].bases)
        return matrix_of(curve.stencil(self.curve.known.points), self.size).toarray()

    @cached_property
    def _inward(self) -> Array | None:
        """At the nodes of a map with a known rim, the covariance of a random walk away from that rim.

        A stationary process averages out along the rim, and so rules out a rise that runs all the way round.
        """
        if not (self._lines and self.curve and self.curve.known):
            return None
        at_nodes = matrix_of(self.curve.stencil(self.traces[0].nodes), self.curve.size)
        depth = at_nodes @ self.curve.level_shape
        return (np.abs(depth)[:, None] + np.abs(depth) - np.abs(depth[:, None] - depth)) / 2

    def _gain(self, covariance: Array) -> Array:
        assert self._known is not None
        cross = self._known @ covariance
        among = cross @ self._known.T
        return np.linalg.solve(among + _KNOWN_NUGGET * np.diag(among.diagonal()), cross).T

    def _unconditioned(self, hyper: Array) -> Array:
        if self._lines:
            total = self._on_grid(components := self._components(hyper))
            if self._inward is not None:
                total += components[:, 0].sum() * self._interpolated(self._interpolated(self._inward).T)
            return total
        at_nodes = reduce(
            np.add, (self._kernel(self._side, values, False) for values in self._components(hyper))
        )
        at_nodes[np.diag_indices(self.size)] *= 1 + 1e-10
        total = self._interpolated(self._interpolated(at_nodes).T)
        for trace, own in zip(self.traces, self.split(np.arange(self.size)), strict=True):
            if trace.walk is not None:
                climbed = np.append(0.0, np.cumsum(trace.walk))
                # The walk can dwarf the kernel's nugget, so it has one of its own.
                total[np.ix_(own, own)] += np.minimum.outer(climbed, climbed) + np.diag(1e-11 * climbed)
        return total

    @cached_property
    def _lines(self) -> list[tuple[int, Side]]:
        """If it is one function on a grid, over which its kernel is a product: each axis, with its nodes."""
        trace, *others = self.traces
        if others or len(trace.bases) < 2 or not all(isinstance(basis, Splines) for basis in trace.bases):
            return []
        lines = [
            Trace(trace.orders, trace.point, axis, basis)
            for (axis,), basis in zip(trace.axes, trace.bases, strict=True)
        ]
        return [(one.along or 0, (np.array([(0, *one.orders)]), 1.0, one.nodes)) for one in lines]

    def _factors(self, values: Array, gradient: bool) -> list[Array]:
        """Along each line, at unit variance."""
        return [
            self._kernel(line, np.append(1.0, values[1:]), gradient, {axis}) for axis, line in self._lines
        ]

    def _on_grid(self, components: Array) -> Array:
        backs, sizes = self.traces[0].interpolations, [len(line[2]) for _, line in self._lines]
        each = [
            [back @ one @ back.T for back, one in zip(backs, self._factors(v, False), strict=True)]
            for v in components
        ]
        first = np.array([values[0] * own[0].ravel() for values, own in zip(components, each, strict=True)])
        rest = np.array([reduce(np.kron, own[1:]).ravel() for own in each])
        inner = self.size // sizes[0]
        total = (
            (first.T @ rest)
            .reshape(sizes[0], sizes[0], inner, inner)
            .transpose(0, 2, 1, 3)
            .reshape(self.size, -1)
        )
        total[np.diag_indices(self.size)] *= 1 + 1e-10
        return total

    def _interpolated(self, values: Array, transposed: bool = False) -> Array:
        """Coefficients from columns of values at the nodes."""
        each = [
            along_each([one.T if transposed else one for one in trace.interpolations], own)
            for trace, own in zip(self.traces, self.split(values), strict=True)
        ]
        return each[0] if len(each) == 1 else np.vstack(each)

    @cached_property
    def _flat(self) -> Array:
        return self._kernel(self._side, np.append(_FLAT * self.unit**2, 0.1 * self.widths), False)

    def _steps(self, design: Array, residual: Array) -> list[tuple[Array, Array]]:
        """For each trace and each step in it: the square of its gradient, and its information."""
        steps = [np.cumsum(own[::-1], axis=0)[-2::-1] for own in self.split(design.T)]
        return [((rows @ residual) ** 2, np.sum(rows**2, axis=1)) for rows in steps]

    @cached_property
    def _levels(self) -> Array:
        """The power of the ratio that shortens each component. More nodes can hold more of them."""
        nodes = max(basis.size for trace in self.traces for basis in trace.bases)
        return _GRID_LEVELS if self._lines else np.arange(3 + (nodes > 100) + (nodes > 400))

    def _components(self, hyper: Array) -> Array:
        """Each one's variance and lengths."""
        change = np.append(hyper[-1], np.full(len(self.widths), -np.log(_RATIO)))
        values = np.exp(hyper[:-1] + self._levels[:, None] * change)
        values[:, 0] *= self.unit**2 * (values[0, 0] / values[:, 0].sum() if self._is_normalised else 1.0)
        return values

    @cached_property
    def _side(self) -> tuple[Array, Array, Array]:
        chosen = np.repeat(np.eye(len(self.traces)), [len(trace.nodes) for trace in self.traces], axis=1)
        terms = np.array([(0, *trace.orders) for trace in self.traces])
        return terms, chosen, np.vstack([trace.nodes for trace in self.traces])

    def _kernel(self, side: Side, values: Array, gradient: bool, along: set[int] | None = None) -> Array:
        hyper = np.tile(values, len(self.spec.fields))
        total = self.spec.covariance(side, side, hyper, gradient)
        periodic = {axis for trace in self.traces for axis in trace.periodic if not along or axis in along}
        if not periodic:
            return total
        turns = grid_of(
            [np.arange(-2, 3) if axis in periodic else np.zeros(1) for axis in range(len(self.widths))]
        )
        for shift in turns[turns.any(axis=1)] * self.widths:  # its images round periodic coordinates
            total += self.spec.covariance(side, (*side[:2], side[2] + shift), hyper, gradient)
        return total


def carried(priors: Sequence[FunctionPrior], coefficients: Array, finer: Sequence[FunctionPrior]) -> Array:
    """The coefficients of the same functions, under refined priors."""
    old, new = ([trace for prior in each for trace in prior.traces] for each in (priors, finer))
    parts = np.split(coefficients, np.cumsum([len(trace.nodes) for trace in old])[:-1])
    return np.concatenate(
        [trace.carried(own, target) for trace, own, target in zip(old, parts, new, strict=True)]
    )


def _held(value: float) -> tuple[float, float, float, float, float]:
    """The row of a hyperparameter that the model states."""
    return value, value, value, 1.0, 1.0
