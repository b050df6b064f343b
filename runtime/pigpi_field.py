"""The field of a PIGPI fit, under the normal approximation at the mode."""

from dataclasses import dataclass

import numpy as np

from pdekern.runtime.karhunen_loeve import derivative
from pdekern.runtime.measurements import Array
from pdekern.runtime.pigpi_rows import Processes

_CHUNK = 512  # points predicted at once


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

    def doubt(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        processes = self.processes
        indices, orders = map(np.array, zip(*map(processes.source, terms), strict=True))
        variance, slopes = np.empty(len(points)), np.empty((self.z_by_params.shape[1], len(points)))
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
            slopes[:, part] = (modes @ self.z_by_params).T
        return variance, slopes
