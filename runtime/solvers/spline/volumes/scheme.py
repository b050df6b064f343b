"""From the model's pieces and conditions to the arrays of the march, on given nodes."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import TooLarge, Unsolved
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.volumes.balance import (
    FLUX,
    LEVEL,
    MADE,
    RATE,
    STORED,
    THROUGH,
    VALUE,
    Scheme,
)
from pdekern.runtime.solvers.spline.volumes.conditions import root, sides_of, within
from pdekern.runtime.solvers.spline.volumes.laws import Laws
from pdekern.runtime.solvers.spline.volumes.upwind import Piece, upwinded

_ROLES = {"storage": STORED, "capacity": STORED, "conductance": FLUX, "carried": FLUX, "drift": FLUX}
_ROLES |= {"source": MADE, "value": VALUE, "through": THROUGH, "level": LEVEL, "rate": RATE}
_ACROSS = np.array([[-1.0], [1.0]])
_JUMP = 1e-3  # of an amplitude's size: after a larger one, the steps before say nothing of the next
_SAMPLES = 6  # of a factor in each interval of time
_RANK = 1e-6, 40  # a factor that reads both coordinates is a sum of products, to this error and of so many
_HAIR = 1e-9  # of an element


@dataclass(frozen=True, eq=False)
class Frame:
    """The places of one solution. `clock` has the intervals of time in which every factor is smooth."""

    structure: Structure
    nodes: Array
    clock: Array
    borders: Array  # of the layers, with the two ends

    def points(self, times: Array, places: Array) -> Array:
        """Every place at every time."""
        points = np.empty((len(times), len(places), 2))
        points[..., self.structure.time], points[..., self.structure.space[0]] = times[:, None], places
        return points.reshape(-1, 2)

    @property
    def layers(self) -> Array:
        """A point in each."""
        return self.points(self.clock[:1], (self.borders[1:] + self.borders[:-1]) / 2)

    def pieces(self, laws: Laws) -> list[Piece]:
        """Of the equation. A drift is what is carried, less each end's own integral."""
        spec, widths, pieces = laws.problem.spec, np.diff(self.nodes), list[Piece]()
        halves, middles = self.nodes[:-1] + widths * [[0.25], [0.75]], self.nodes[:-1] + widths / 2
        for law, (index, name) in enumerate(zip(spec.of_kind("factor"), laws.roles, strict=True)):
            role, own = _ROLES[name], self._numbers(laws) + law
            places = middles if role == FLUX else halves.ravel()
            for amplitude, profile in self._factor(laws, index, places) if self._is_main(index) else ():
                both = profile.reshape(-1, len(widths)) * (
                    np.full((2, 1), 0.5) if role == FLUX else widths / 2
                )
                # A difference of the conductance's integral (Kirchhoff's transform) is exact for a steady
                # flux.
                both = both * _ACROSS * 2 / widths if name == "conductance" else both
                pieces.append(Piece(name, role, own, both, amplitude))
                pieces += [Piece("", MADE, own, 2 * both * _ACROSS, amplitude)] * (name == "drift")
        return pieces

    def scheme(self, laws: Laws) -> Scheme:
        pieces, table = upwinded(self.pieces(laws) + self._conditions(laws), laws.table, laws.knots)
        _, roles, numbers, weights, amplitudes, links = map(np.array, zip(*pieces, strict=True))
        if not np.isfinite(weights.sum() + amplitudes.sum()):
            raise Unsolved("the model is not finite")
        used = np.asarray(weights.any(axis=1))
        ranges = used.argmax(axis=1), (used.shape[1] - used[:, ::-1].argmax(axis=1)) * used.any(axis=1)
        changes = np.abs(amplitudes[:, 1:, 0] - amplitudes[:, :-1].sum(axis=-1))
        jumps = np.any(changes > _JUMP * np.abs(amplitudes[..., 0]).max(axis=1, keepdims=True), axis=0)
        in_time = self.clock, np.ascontiguousarray(amplitudes.swapaxes(0, 1)), np.append(False, jumps)
        facts = np.column_stack([roles, *ranges, links])
        return Scheme(laws.knots, table, numbers, np.ascontiguousarray(facts), weights, *in_time, self._sides)

    def start(self, problem: Problem, unknowns: Array) -> Array:
        """The nodes, with the mean over a node's volume at a jump. Then the vessels."""
        widths, axis, found = np.diff(self.nodes), self.structure.space[0], {}
        beside = np.append(self.nodes[:-1] + _HAIR * widths, self.nodes[1:] - _HAIR * widths)
        for slot in self.structure.start:
            points = self.points(
                self.clock[:1], beside[:1] if slot.pin[0] in self.structure.lumped else beside
            )
            values = found[slot.pin[0]] = np.full(len(points), np.nan)
            for index in slot.relations:
                inside = np.isnan(values) & within(problem, index, axis, points[:, axis])
                values[inside] = root(problem, index, points[inside], unknowns) if inside.any() else 0.0
            if not np.isfinite(values.sum()):
                raise Unsolved("no finite field meets the starting condition")
        right, left = found.pop(self.structure.first_field).reshape(2, -1)
        inner = right[1:] + widths[:-1] / (widths[:-1] + widths[1:]) * (left[:-1] - right[1:])
        return np.concatenate([right[:1], inner, left[-1:], *(found[vessel] for vessel in sorted(found))])

    def held(self, problem: Problem, unknowns: Array) -> Array:
        """The values that conditions plainly give the field at the walls."""
        values, middles = [np.zeros(0)], (self.clock[1:] + self.clock[:-1]) / 2
        for side, ruling in enumerate(self._rulings[:2]):
            for index in set(ruling.tolist()) - {-1}:
                relation = problem.spec.relations[index]
                if relation.linear and relation.terms == (self.structure.first_field,):
                    points = self.points(middles[ruling == index], self.nodes[[-side]])
                    values.append(root(problem, index, points, unknowns))
        return np.concatenate([own[np.isfinite(own)] for own in values])

    def _conditions(self, laws: Laws) -> list[Piece]:
        """At a wall that has none the field is level, so the flux is what it carries."""
        spec, numbers, pieces = laws.problem.spec, self._numbers(laws), list[Piece]()
        vessels, steady = sorted(self.structure.lumped), np.eye(1, _SAMPLES)
        for row, (ruling, side) in enumerate(zip(self._rulings, self._sides, strict=True)):
            wall, lacking = np.zeros((2, len(numbers))), ruling[:, None] < 0
            pieces += [Piece("", THROUGH, numbers, wall, -steady * lacking, (row, side))] * int(lacking.any())
            wall = wall.copy()
            wall[side, -side] = 1.0
            for law, (index, name) in enumerate(zip(spec.of_kind("factor"), laws.roles, strict=True)):
                own, carried = spec.relations[index], name == "carried"
                during, role = (
                    lacking if carried else ruling[:, None] == own.of,
                    VALUE if carried else _ROLES[name],
                )
                for amplitude, profile in (
                    self._factor(laws, index, self.nodes[[-side]]) if during.any() else ()
                ):
                    amplitude = amplitude * during * np.nan_to_num(profile[0], posinf=0, neginf=0)
                    if role == STORED and not during.all():
                        raise Unsolved("a condition that stores must hold at all times")
                    if role == STORED:  # the node's own, with a sign for the way out
                        weights = wall * amplitude[0, 0] * (2 * side - 1)
                        pieces.append(Piece("", role, numbers + law, weights, steady * during))
                    elif role == VALUE:
                        pieces.append(Piece("", role, numbers + law, wall, amplitude, (row, side)))
                    else:
                        link = row, side if role == THROUGH else vessels.index(own.across or 0)
                        amplitude = amplitude * laws.table[numbers[-side] + law, 0, 0]
                        pieces.append(Piece("", role, numbers, 0 * wall, amplitude, link))
        return pieces

    def _numbers(self, laws: Laws) -> Array:
        """Of each element's first law, in the table."""
        return self.borders[1:-1].searchsorted((self.nodes[1:] + self.nodes[:-1]) / 2) * len(laws.roles)

    def _is_main(self, index: int) -> bool:
        return self.structure.problem.spec.relations[index].of in self.structure.equations

    @cached_property
    def _sides(self) -> Array:
        return np.array(sides_of(self.structure))

    @cached_property
    def _rulings(self) -> Array:
        """For each wall and then each vessel, and for each interval, the relation that holds, or else -1."""
        structure, middles = self.structure, (self.clock[1:] + self.clock[:-1]) / 2
        rulings = np.full((len(self._sides), len(middles)), -1)
        for slot in structure.walls:
            for index in (k for k in slot.relations[::-1] if not structure.problem.is_equation(k)):
                rulings[slot.side, within(structure.problem, index, structure.time or 0, middles)] = index
        for row, vessel in enumerate(sorted(structure.lumped), 2):
            rulings[row] = structure.lumped[vessel].relation
        return rulings

    def _factor(self, laws: Laws, index: int, places: Array) -> list[tuple[Array, Array]]:
        """A sum of products: of (intervals, powers) polynomials in time, and a value at each place."""
        problem, clock, (inner, fitting) = laws.problem, self.clock, _polynomials()
        axes, constant = problem.spec.axes_of(index), np.eye(1, _SAMPLES).repeat(len(clock) - 1, axis=0)
        if not axes:
            return [(constant, np.ones(len(places)))]
        timed = self.structure.time in axes
        times = (clock[:-1, None] + np.diff(clock)[:, None] * inner).ravel() if timed else clock[:1]
        points = self.points(times, places if self.structure.space[0] in axes else places[:1])
        terms = np.zeros((len(problem.terms), len(points)))
        values = problem.relation(index, points, terms, laws.unknowns).value.reshape(len(times), -1)
        if not timed:
            return [(constant, values[0])]
        if values.shape[1] == 1 or not np.isfinite(values.sum()):
            return [(values.sum(axis=1).reshape(-1, _SAMPLES) @ fitting, np.ones(len(places)))]
        pairs, size = [], np.abs(values).max()
        # Cross approximation: the row and the column of the largest entry left, until none is large.
        while np.abs(values).max() > _RANK[0] * size:
            row, column = np.unravel_index(np.abs(values).argmax(), values.shape)
            course, profile = values[:, column] / values[row, column], values[row]
            values = values - np.outer(course, profile)
            pairs.append((course.reshape(-1, _SAMPLES) @ fitting, profile))
            if len(pairs) > _RANK[1]:
                raise TooLarge("a term that varies in both time and place has too much detail")
        return pairs


@cache
def _polynomials() -> tuple[Array, Array]:
    """Gauss points on [0, 1], and the matrix that takes a row of values there to coefficients of powers."""
    inner = (np.polynomial.legendre.leggauss(_SAMPLES)[0] + 1) / 2
    return inner, np.linalg.inv(np.vander(inner, increasing=True)).T
