"""The functions that a prior is put on, each with its basis and the nodes whose values fix it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # which loads `ndimage` only when it is used

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import grid_of
from pdekern.runtime.numerics.scattered import Scattered
from pdekern.runtime.numerics.splines import Splines
from pdekern.runtime.numerics.stencils import along_each
from pdekern.runtime.problem.functions import cubics, quintics

_FULL = 0.5  # the leverage of a node, from which there must be more around it
_FULL_SURFACE = 0.65  # the same in several coordinates: along each, there are still nodes to spare
_NEIGHBOURS = 5  # nodes over which leverage and the walk's variance are averaged
_DENSER = 1.5  # along each coordinate of a surface, where doubling would soon pass the limit on size


@dataclass(frozen=True, eq=False)
class Trace:
    """A derivative of the process on the line through `point` along a coordinate.

    With no such coordinate it is a single value.
    """

    orders: tuple[int, ...]
    point: Array
    along: int | None = None
    basis: Splines | None = None
    walk: Array | None = None  # the variance of each step from one coefficient to the next

    @property
    def bases(self) -> tuple[Splines, ...]:
        return (self.basis,) if self.basis else ()

    @property
    def periodic(self) -> list[int | None]:
        return [self.along for basis in self.bases if basis.periodic]

    @property
    def gaps(self) -> dict[int | None, float]:
        """The least between its nodes, along each of its coordinates."""
        return {self.along: np.diff(self.basis.breaks).min()} if self.basis else {}

    @cached_property
    def nodes(self) -> Array:
        """The (size, coordinates) places whose values fix its coefficients."""
        if not self.basis:
            return self.point[None]
        return np.where(np.arange(len(self.point)) == self.along, self.basis.greville[:, None], self.point)

    @property
    def interpolations(self) -> list[Array]:
        """Matrices whose Kronecker product takes values at the nodes to coefficients."""
        return [self.basis.interpolation if self.basis else np.eye(1)]

    def carried(self, coefficients: Array, finer: "Trace") -> Array:
        if finer.basis is self.basis or not (self.basis and finer.basis):
            return coefficients
        return finer.basis.interpolation @ (self.basis.matrix(finer.basis.greville) @ coefficients)

    def refined(self, leverage: Array, room: int) -> "Trace":
        """With the nodes doubled where their leverage is high, but with at most `room` more."""
        if not self.basis or room <= 0:
            return self
        breaks, nodes = self.basis.breaks, self.basis.greville
        middles, order = (breaks[1:] + breaks[:-1]) / 2, np.argsort(nodes)
        fullness = np.interp(middles, nodes[order], averaged(leverage[order]))
        if not fullness.max() > _FULL:
            return self
        near = scipy.ndimage.uniform_filter1d(1.0 * (fullness > 0.8 * _FULL), _NEIGHBOURS) > 1e-9
        chosen = np.argsort(-fullness * near, kind="stable")[: min(room, near.sum())]
        basis, walk = quintics(np.union1d(breaks, middles[chosen]), self.basis.periodic), self.walk
        if walk is not None:
            walk = np.diff(np.interp(basis.greville, nodes, np.append(0.0, np.cumsum(walk))))
        return replace(self, basis=basis, walk=walk)


@dataclass(frozen=True, eq=False)
class Surface:
    """As a `Trace`, along several coordinates. Its basis holds the products of those in `bases`."""

    orders: tuple[int, ...]
    point: Array
    axes: tuple[tuple[int, ...], ...]  # of each basis
    bases: tuple[Any, ...]  # `Splines` along one coordinate, or `Scattered` over several
    walk = None

    @property
    def periodic(self) -> list[int]:
        pairs = zip(self.axes, self.bases, strict=True)
        return [
            a for axes, basis in pairs for a, flag in zip(axes, np.ravel(basis.periodic), strict=True) if flag
        ]

    @property
    def gaps(self) -> dict[int, float]:
        each = [b.gaps if isinstance(b, Scattered) else [np.diff(b.breaks).min()] for b in self.bases]
        return dict(zip(sum(self.axes, ()), np.concatenate(each), strict=True))

    @cached_property
    def nodes(self) -> Array:
        numbers = grid_of([np.arange(basis.size) for basis in self.bases])
        nodes = np.tile(self.point, (len(numbers), 1))
        for axes, basis, own in zip(self.axes, self.bases, numbers.T, strict=True):
            nodes[:, list(axes)] = _sites(basis)[own].reshape(len(own), -1)
        return nodes

    @property
    def interpolations(self) -> list[Array]:
        return [np.eye(b.size) if isinstance(b, Scattered) else b.interpolation for b in self.bases]

    def carried(self, coefficients: Array, finer: "Surface") -> Array:
        each = zip(self.bases, finer.bases, finer.interpolations, strict=True)
        return along_each([back @ old.matrix(_sites(new)) for old, new, back in each], coefficients[:, None])[
            :, 0
        ]

    def refined(self, leverage: Array, room: int) -> "Surface":
        """With more nodes along the lines that cross a region of high leverage, if there is room for them."""
        fullness = leverage.reshape([basis.size for basis in self.bases])
        spans = [basis.size if isinstance(basis, Scattered) else _NEIGHBOURS for basis in self.bases]
        fullness = scipy.ndimage.uniform_filter(fullness, spans)
        if not fullness.max() > _FULL_SURFACE:
            return self
        for factor in (_DENSER, _DENSER**0.5):
            bases = tuple(
                _denser(basis, np.moveaxis(fullness, k, 0).reshape(basis.size, -1).max(axis=1), factor)
                for k, basis in enumerate(self.bases)
            )
            if 0 < np.prod([basis.size for basis in bases]) - len(leverage) <= room:
                return replace(self, bases=bases)
        return self


def _sites(basis: Splines | Scattered) -> Array:
    return basis.nodes if isinstance(basis, Scattered) else basis.greville


def _denser(basis: Splines | Scattered, fullness: Array, factor: float) -> Splines | Scattered:
    if isinstance(basis, Scattered):
        return basis.denser(factor)
    breaks, order = basis.breaks, np.argsort(basis.greville)
    full = np.interp((breaks[1:] + breaks[:-1]) / 2, basis.greville[order], fullness[order]) > 0.6 * _FULL
    counts = np.append(0.0, np.cumsum(np.where(full, factor, 1.0)))
    return cubics(
        np.interp(np.linspace(0, counts[-1], int(np.ceil(counts[-1])) + 1), counts, breaks), basis.periodic
    )


def averaged(values: Array) -> Array:
    return np.convolve(np.pad(values, _NEIGHBOURS // 2), np.full(_NEIGHBOURS, 1 / _NEIGHBOURS), "valid")
