"""A field made of reduced processes, with a normal posterior on their coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pdekern.runtime.gp.karhunen_loeve import Process, derivative
from pdekern.runtime.numerics.arrays import Array

_CHUNK = 512  # points predicted at once


Source = tuple[int, Array]  # a process, and the orders of a derivative of it


class Processes:
    """Independent processes, each of which names one of `terms`. Their coefficients form one vector, z.

    Those of one field have the same modes but for a factor.
    """

    def __init__(self, terms: Array, members: Sequence[Process]) -> None:
        self.terms, self.members = terms, tuple(members)
        ends = np.cumsum([member.size for member in members])
        self.slices = [slice(end - member.size, end) for end, member in zip(ends, members, strict=True)]
        self.size = int(ends[-1])

    def source(self, term: Array) -> Source:
        """The process that needs the fewest derivatives to give this term."""
        orders = term[1:] - self.terms[:, 1:]
        serves = (self.terms[:, 0] == term[0]) & (orders >= 0).all(axis=1)
        best = int(np.argmin(np.where(serves, orders.sum(axis=1), np.inf)))
        return best, orders[best]

    def mean(self, source: Source) -> float:
        return 0.0 if source[1].any() else self.members[source[0]].mean


@dataclass(frozen=True)
class ReducedField:
    """A derivative that the augmented system names is read from its own process."""

    processes: Processes
    z: Array
    root: Array  # root @ root.T is the covariance of z at known parameters
    z_by_params: Array
    amplitude: float

    def values(self, terms: Array, points: Array) -> Array:
        out = np.empty((len(terms), len(points)))
        for row, term in zip(out, terms, strict=True):
            index, orders = source = self.processes.source(term)
            member = self.processes.members[index]
            weights = member.weights @ self.z[self.processes.slices[index]]
            own = derivative(0 * orders, member.points)
            for start in range(0, len(points), _CHUNK):
                part = slice(start, start + _CHUNK)
                row[part] = (
                    self.processes.mean(source)
                    + member.covariance(derivative(orders, points[part]), own) @ weights
                )
        return out

    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        processes = self.processes
        indices, orders = map(np.array, zip(*map(processes.source, terms), strict=True))
        variance, jacobian = np.empty(len(points)), np.empty((self.z_by_params.shape[1], len(points)))
        for start in range(0, len(points), _CHUNK):
            part = slice(start, start + _CHUNK)
            modes, prior = np.zeros((len(points[part]), processes.size)), np.zeros(len(points[part]))
            for index in np.unique(indices):
                member, side = (
                    processes.members[index],
                    (orders[indices == index], coefficients[indices == index, part]),
                )
                modes[:, processes.slices[index]] = member.modes((*side, points[part]))
                prior += member.variance(*side)
            discarded = np.maximum(prior - np.sum(modes**2, axis=1), 0.0)
            variance[part] = self.amplitude * discarded + np.sum((modes @ self.root) ** 2, axis=1)
            jacobian[:, part] = (modes @ self.z_by_params).T
        return variance, jacobian
