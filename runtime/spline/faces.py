"""The unknown functions on faces that lack a condition, and their Gaussian-process prior.

Each is held as values at evenly spaced nodes that do not depend on the mesh, so refinement leaves the prior
as it is. All are traces of one process over the domain, so they agree where they meet.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pdekern.runtime.measurements import Array
from pdekern.runtime.spline.structure import Slot, Structure
from pdekern.runtime.spline.system import System

_DETAIL = 3.0  # the prior has a second, weaker part with lengths shorter by this factor


@dataclass(frozen=True)
class _Face:
    slot: Slot
    along: int | None  # the coordinate that it varies with
    points: Array
    columns: slice


class Faces:
    """`hyper` holds logarithms: the module's hyperparameters, then the weight of the detail."""

    def __init__(self, structure: Structure, counts: np.ndarray, levels: Array) -> None:
        """So many nodes along each coordinate, about these prior means of the fields."""
        self.structure, self.counts, self.levels = structure, counts, levels
        self.box, self.size = structure.problem.bounded().box, 0
        self._faces: dict[Slot, _Face] = {}
        for slot in structure.free:
            along = 1 - slot.axis if len(counts) == 2 else None
            points = np.tile(self.box[slot.side], (1 if along is None else counts[along], 1))
            if along is not None:
                points[:, along] = np.linspace(
                    self.box[0, along],
                    self.box[1, along],
                    counts[along],
                    endpoint=not structure.periodic[along],
                )
            self._faces[slot] = _Face(slot, along, points, slice(self.size, self.size + len(points)))
            self.size += len(points)
        self.axes = sorted({face.along for face in self._faces.values() if face.along is not None})

    def matrix(self, system: System) -> tuple[np.ndarray, Array, Array]:
        """The flat numbers of the pinned rows, and the offset and matrix that give their values."""
        numbers, offsets, blocks = [np.zeros(0, int)], [np.zeros(0)], [np.zeros((0, self.size))]
        for rows in system.parts:
            for slot, pinned, points in rows.pins:
                numbers.append(pinned + rows.marching * len(rows.sites))
                offsets.append(np.full(len(pinned), self._level(slot)))
                blocks.append(self._weights(slot, points))
        return np.concatenate(numbers), np.concatenate(offsets), np.vstack(blocks)

    def traces(self, values_of: Callable[[Array, Array], Array]) -> Array:
        """Node values read from `values_of(terms, points)`."""
        parts = [
            values_of(np.array([slot.pin]), face.points)[0] - self._level(slot)
            for slot, face in self._faces.items()
        ]
        return np.concatenate([np.zeros(0), *parts])

    def carry(self, free: Array, target: "Faces") -> Array:
        return np.concatenate(
            [self._weights(slot, face.points) @ free for slot, face in target._faces.items()]
        )

    def covariance(self, hyper: Array, gradient: bool = False) -> Array:
        """Of the node values, or its derivatives by `hyper`."""
        module, faces = self.structure.problem.module, list(self._faces.values())
        terms = [face.slot.pin for face in faces]
        chosen = np.repeat(np.eye(len(faces)), [len(face.points) for face in faces], axis=1)
        points, main = np.vstack([face.points for face in faces]), np.exp(hyper[:-1])
        detail = (
            main.reshape(len(self.levels), -1) * np.r_[np.exp(hyper[-1]), [1 / _DETAIL] * len(self.counts)]
        ).ravel()
        shifts = [np.zeros(len(self.counts))]
        for axis in self.axes:
            if self.structure.periodic[axis]:
                shifts += [
                    k * np.ptp(self.box, axis=0) * (np.arange(len(self.counts)) == axis)
                    for k in (-2, -1, 1, 2)
                ]

        def part(values: Array) -> Array:
            total = sum(
                module.sum_covariance(
                    (terms, chosen, points), (terms, chosen, points + shift), values, gradient, threads=False
                )
                for shift in shifts
            )
            return np.asarray(total * values[:, None, None] if gradient else total)

        broad, fine = part(main), part(detail)
        if gradient:
            return np.concatenate([broad + fine, fine[:: 1 + len(self.counts)].sum(axis=0, keepdims=True)])
        return (broad + fine) * (1 + 1e-10 * np.eye(self.size))

    def _level(self, slot: Slot) -> float:
        return 0.0 if any(slot.pin[1:]) else self.levels[slot.pin[0]]

    def _weights(self, slot: Slot, points: Array) -> Array:
        face, weights = self._faces[slot], np.zeros((len(points), self.size))
        if face.along is None:
            weights[:, face.columns] = 1.0
            return weights
        from scipy.interpolate import make_interp_spline  # slow to import, and complete conditions need none

        nodes, ends, unit = face.points[:, face.along], self.box[:, face.along], np.eye(len(face.points))
        if self.structure.periodic[face.along]:
            spline = make_interp_spline(
                np.r_[nodes, ends[1]], np.vstack([unit, unit[0]]), 5, bc_type="periodic"
            )
        else:
            spline = make_interp_spline(nodes, unit, 5)
        weights[:, face.columns] = spline(
            points[:, face.along].clip(*ends)
        )  # level beyond the data, towards inf
        return weights
