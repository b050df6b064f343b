"""A field on a mesh, for prediction."""

from dataclasses import dataclass

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.direct import require_within
from pdekern.runtime.solvers.readings import Reader
from pdekern.runtime.solvers.spline.forcing import Forcing
from pdekern.runtime.solvers.spline.space import Space

_CHUNK = 4096


@dataclass(frozen=True)
class SplineField:
    """Each array's first axis runs over the flattened coefficients."""

    space: Space
    mean: Array
    spread: Array  # a square root of the covariance at known unknowns
    jacobian: Array  # by the unknowns
    # For each coordinate: what halving the mesh changes, less what the face values would take up of that.
    corrections: tuple[tuple[Space, Array, Array], ...] = ()
    # For each unknown that moves the mesh: its index, a small step in it, and the space after that step.
    motions: tuple[tuple[int, float, Space], ...] = ()

    def values(self, terms: Array, points: Array) -> Array:
        self._require_served(terms, points)
        out = np.empty((len(terms), len(points)))
        for start in range(0, len(points), _CHUNK):
            for row, term in zip(out, terms, strict=True):
                row[start : start + _CHUNK] = self.space.read(
                    self.space.stencils(tuple(term), points[start : start + _CHUNK]), self.mean
                )
        return out

    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        count = self.jacobian.shape[1]
        variance, jacobian = np.empty(len(points)), np.empty((count, len(points)))
        columns = np.column_stack(
            [self.jacobian, *(absorbed for *_, absorbed in self.corrections), self.spread]
        )
        for start in range(0, len(points), _CHUNK):
            part = slice(start, start + _CHUNK)
            seen = None
            for term, factors in zip(map(tuple, terms), coefficients[:, part], strict=True):
                stencils = self.space.stencils(term, points[part])
                read = self.space.read(stencils, columns)
                for k, (finer, correction, _) in enumerate(self.corrections, count):
                    read[:, k] -= finer.read(
                        finer.stencils(term, points[part], (self.space, stencils)), correction
                    )
                for k, step, moved in self.motions:
                    there = moved.read(moved.stencils(term, points[part]), self.mean)
                    read[:, k] += (there - self.space.read(stencils, self.mean)) / step
                read *= factors[:, None]
                seen = read if seen is None else seen + read
            assert seen is not None
            jacobian[:, part], variance[part] = (
                seen[:, :count].T,
                np.einsum("nk,nk->n", *[seen[:, count:]] * 2),
            )
        return variance, jacobian

    def integral(
        self, problem: Problem, index: int, points: Array, unknowns: Array
    ) -> tuple[Array, Array, Array]:
        """Of an integral, or a `let` made of parts: its mean, variance at known unknowns, and Jacobian."""
        self._require_served(problem.terms[:1], points)
        forcing = Forcing(problem, unknowns)
        seen = Reader(self.space, problem, index, points).linearise(self.mean, forcing)
        variance = np.sum((seen.by_field @ self.spread) ** 2, axis=1)
        for finer, correction, absorbed in self.corrections:
            carried = self.space.carry(self.mean.reshape(self.space.shape), finer)
            by_finer = Reader(finer, problem, index, points).linearise(carried, forcing).by_field
            variance += (by_finer @ correction - seen.by_field @ absorbed) ** 2
        jacobian = seen.by_field @ self.jacobian + seen.by_unknowns
        for k, step, moved in self.motions:
            there = Reader(moved, problem, index, points).linearise(self.mean, forcing)
            jacobian[:, k] += (there.values - seen.values) / step
        return seen.values, variance, jacobian.T

    def _require_served(self, terms: Array, points: Array) -> None:
        structure = self.space.structure
        box = structure.problem.box.copy()
        if structure.time is not None:
            box[:, structure.time] = self.space.mesh.breaks[structure.time][[0, -1]]
        require_within(structure.problem, box, points)
        for axis, name in enumerate(structure.problem.spec.names):
            for field, *orders in terms:
                highest = structure.orders[field, axis] + 2
                if orders[axis] > highest:
                    raise DataError(
                        f"the spline solver gives derivatives along {name} up to order {highest}. "
                        "For higher ones, fit with kernel='se'."
                    )
