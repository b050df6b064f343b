"""Elements with Radau steps in time: where a field's coefficients stand, and what reads them."""

from functools import cached_property

import numpy as np
import shapely
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly
from pdekern.runtime.numerics.splines import Stencil, matrix_of
from pdekern.runtime.numerics.stencils import in_steps, product, radau_points, radau_rates
from pdekern.runtime.solvers.base import TooLarge
from pdekern.runtime.solvers.elements.elements import Elements, gauss
from pdekern.runtime.solvers.readings import Term
from pdekern.runtime.solvers.tuning import MOST_FIELD, TOO_LARGE

STAGES = 3
_PIECES = 48  # of a line that is integrated along, each with three Gauss points


class Space:
    """A field is (nodes, coefficients). The first nodes hold its start and, if an equation is of second order
    in time, its rate there. The stages of each step follow. A steady field has one node.
    """

    def __init__(self, elements: Elements, breaks: Array | None) -> None:
        self.elements, self.structure, self.breaks = elements, elements.structure, breaks
        self.starts, self.steps = (
            max(self.structure.depths.max(), 1),
            np.diff([0.0] if breaks is None else breaks),
        )
        self.shape = self.starts + STAGES * len(self.steps), elements.size
        if self.shape[0] * self.shape[1] > MOST_FIELD:
            raise TooLarge(TOO_LARGE)

    @cached_property
    def times(self) -> Array:
        if self.breaks is None:
            return np.zeros(1)
        stages = self.breaks[:-1, None] + self.steps[:, None] * radau_points(STAGES)[1:]
        # A step ends just short of its break, so that it does not see what switches there.
        stages[:, -1] -= 1e-12 * self.steps + 2 * np.spacing(np.abs(self.breaks[1:]))
        return np.append(np.full(self.starts, self.breaks[0]), stages)

    @cached_property
    def rates(self) -> list[sparse.csr_array]:
        """For each order in time, the (nodes, nodes) matrix that gives that derivative at each node."""
        count, starts = self.shape[0], self.starts
        found = [
            sparse.csr_array(
                (np.ones(count), (np.arange(count), np.r_[[0] * starts, starts:count])), (count, count)
            )
        ]
        if self.breaks is not None:
            nodes = (
                starts
                - 1
                + STAGES * np.arange(len(self.steps)).repeat(STAGES)[:, None]
                + np.arange(STAGES + 1)
            )
            weights = (radau_rates(STAGES) / self.steps[:, None, None]).reshape(nodes.shape)
            within = matrix_of((nodes, weights), count)
            for order in range(1, starts + 1):
                first = sparse.csr_array(np.eye(1, count, order).repeat(starts, axis=0) * (order < starts))
                found.append(sparse.vstack([first, within @ found[-1]], format="csr"))
        return found

    def stencil_in_time(self, field: int, times: Array, order: int) -> Stencil:
        if self.breaks is None:
            return np.zeros((len(times), 1), np.int32), np.full((len(times), 1), 1.0 - min(order, 1))
        nodes, weights = in_steps(self.breaks, STAGES, int(not self.structure.depths[field]), times, order)
        return np.where(nodes > 0, nodes + (self.starts - 1), 0).astype(np.int32), weights

    def reader(self, term: Term, points: Array) -> sparse.csr_array:
        (field, *orders), structure = term, self.structure
        along = [k for k, axis in enumerate(structure.axes, 1) for _ in range(orders[axis])]
        places = points[:, list(structure.axes)]
        repeats: Array | slice = slice(None)
        if self.breaks is not None and len(points) > 2000:  # a film reads the same places again and again
            _, first, repeats = np.unique(places @ np.pi ** -np.arange(places.shape[1]), True, True)
            places = places[first]
        patch = self.elements.at(places)
        stencil = (
            patch.numbers(field).astype(np.int32)[repeats],
            patch.basis(field, along[0] if along else 0)[:, 0][repeats],
        )
        time = structure.time
        in_time = self.stencil_in_time(field, points[:, time or 0], 0 if time is None else orders[time])
        reader = matrix_of(product(in_time, stencil, self.shape[1]), self.shape[0] * self.shape[1])
        for axis in along[1:]:
            reader = reader @ sparse.kron(
                sparse.eye_array(self.shape[0]), self.elements.recovery(field, axis), format="csr"
            )
        return reader

    def carry(self, field: Array, target: "Space") -> Array:
        """The same field in other steps, or on other elements."""
        if target.breaks is not self.breaks and self.breaks is not None:
            times, before = target.times[self.starts :].clip(*self.breaks[[0, -1]]), field
            field = np.vstack([before[: self.starts], np.empty((len(times), self.shape[1]))])
            for number, own in enumerate(self.elements.columns):
                field[self.starts :, own] = (
                    matrix_of(self.stencil_in_time(number, times, 0), len(before)) @ before[:, own]
                )
        return (
            field
            if target.elements is self.elements
            else (self.elements.transfer(target.elements) @ field.T).T.copy()
        )

    def quadrature(self, index: int, points: Array) -> tuple[Array, sparse.csr_array | None]:
        relation, axes = self.structure.spec.relations[index], list(self.structure.axes)
        if not relation.integral:
            return points, None
        if relation.inner:
            patch, weights = self.elements.volume
            kept = np.ones(weights.size, bool)
            for axis, lower, upper in relation.limits:
                kept &= (lower < patch.places[:, axes.index(axis)]) & (
                    patch.places[:, axes.index(axis)] < upper
                )
            rules = [(axes, patch.places[kept], weights.ravel()[kept])] * len(points)
        else:
            rules = [self._line(*relation.integral, point) for point in points]
        counts = [len(weights) for *_, weights in rules]
        expanded = points.repeat(counts, axis=0)
        expanded[:, rules[0][0]] = np.vstack([places for _, places, _ in rules])
        weights = np.concatenate([weights for *_, weights in rules])
        return expanded, sparse.csr_array((weights, np.arange(len(weights)), np.cumsum([0, *counts])))

    def _line(self, axis: int, lower: float, upper: float, point: Array) -> tuple[list[int], Array, Array]:
        """The rule along the part of a line that lies inside the domain."""
        (nodes, weights), mesh, axes = gauss(3), self.elements.mesh, self.structure.axes
        if axis not in axes:
            assert self.breaks is not None
            breaks = np.unique(self.breaks.clip(lower, upper))
            return (
                [axis],
                (breaks[:-1, None] + np.diff(breaks)[:, None] * nodes).reshape(-1, 1),
                np.outer(np.diff(breaks), weights).ravel(),
            )
        k = axes.index(axis)
        ends = mesh.chart.charted(np.where(np.array(axes) == axis, [[lower], [upper]], point[list(axes)]))
        if mesh.layers is not None and k == 2:
            spans = [ends[:, 2].clip(*mesh.layers[[0, -1]])]
        else:
            parts = shapely.get_parts(
                shapely.line_merge(mesh.plane.region.intersection(shapely.LineString(ends[:, :2])))
            )
            spans = [
                np.sort(shapely.get_coordinates(part)[[0, -1], k]) for part in parts if not part.is_empty
            ]
        breaks = np.reshape([evenly(span, _PIECES + 1) for span in spans], (-1, _PIECES + 1))
        places = np.tile(
            (breaks[:, :-1, None] + np.diff(breaks)[..., None] * nodes).reshape(-1, 1), len(axes)
        )
        lengths = (np.diff(breaks)[..., None] * weights).ravel() * np.broadcast_to(
            mesh.chart.rates(places), places.shape
        )[:, k]
        return [axis], mesh.chart.physical(places)[:, k : k + 1], lengths
