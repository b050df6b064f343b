"""From the model's pieces and conditions to the arrays of the march, on given nodes."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import TooLarge, Unsolved
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.volumes.balance import FLUX, HELD, MADE, STORED, Scheme
from pdekern.runtime.solvers.spline.volumes.laws import Laws
from pdekern.runtime.solvers.spline.volumes.upwind import Piece, upwinded

_ROLES = {"storage": STORED, "capacity": STORED, "conductance": FLUX, "carried": FLUX, "drift": FLUX}
_ROLES |= {"source": MADE, "value": HELD}
_ACROSS = np.array([[-1.0], [1.0]])
_JUMP = 1e-3  # of an amplitude's size: after a larger one, the steps before say nothing of the next
_SAMPLES = 6  # of a factor in each interval of time
_RANK = 1e-6, 40  # a factor that reads both coordinates is a sum of products, to this error and of so many
_HAIR = 1e-9  # of an element
_TRIALS = np.sinh(np.linspace(-35, 35, 561)) * 1e-6  # values among which a starting condition may be met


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
        """Of the equation, then of the walls. A drift is what is carried, less each end's own integral."""
        spec, nodes, walls = laws.problem.spec, self.nodes, self._walls(laws.problem)
        widths, pieces = np.diff(nodes), list[Piece]()
        halves, middles = nodes[:-1] + widths * [[0.25], [0.75]], nodes[:-1] + widths / 2
        layers = self.borders[1:-1].searchsorted(middles) * len(laws.roles)
        for law, (index, name) in enumerate(zip(spec.of_kind("factor"), laws.roles, strict=True)):
            role, of = _ROLES[name], spec.relations[index].of
            places = middles if role == FLUX else halves.ravel()
            for amplitude, profile in self._factor(laws, index, places) if of in spec.equations else ():
                both = profile.reshape(-1, len(widths)) * (
                    np.full((2, 1), 0.5) if role == FLUX else widths / 2
                )
                # The difference of a conductance's integral (Kirchhoff's transform) is exact for a steady
                # flux.
                both = both * _ACROSS * 2 / widths if name == "conductance" else both
                pieces.append(Piece(name, role, layers + law, both, amplitude))
                pieces += [Piece("", MADE, layers + law, 2 * both * _ACROSS, amplitude)] * (name == "drift")
            for side, ruling in enumerate(walls):
                # At a wall with no condition the field is level, and the flux is what it carries.
                during = ruling == (-1 if of in spec.equations and name == "carried" else of)
                for amplitude, profile in self._factor(laws, index, nodes[[-side]]) if during.any() else ():
                    if role == STORED and not during.all():
                        raise Unsolved("a condition that stores must hold at all times")
                    both = np.zeros((2, len(widths)))
                    both[side, -side] = np.nan_to_num(profile[0], posinf=0, neginf=0) * (2 * side - 1)
                    own = MADE if role == FLUX else role
                    pieces.append(Piece("wall", own, layers + law, both, amplitude * during[:, None]))
        return pieces

    def scheme(self, laws: Laws) -> Scheme:
        pieces, table = upwinded(self.pieces(laws), laws.table, laws.knots)
        _, roles, numbers, weights, amplitudes = map(np.array, zip(*pieces, strict=True))
        if not np.isfinite(weights.sum() + amplitudes.sum()):
            raise Unsolved("the model is not finite")
        used, flags = np.asarray(weights.any(axis=1)), np.zeros((len(self.clock) - 1, 3), bool)
        ranges = np.column_stack([roles, used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1)])
        ranges[~used.any(axis=1), 2] = 0
        for side in range(2):
            flags[:, side] = amplitudes[(roles == HELD) & (weights[:, side, -side] != 0)].any(axis=(0, 2))
        jumps = np.abs(amplitudes[:, 1:, 0] - amplitudes[:, :-1].sum(axis=-1))
        flags[1:, 2] = np.any(jumps > _JUMP * np.abs(amplitudes[..., 0]).max(axis=1, keepdims=True), axis=0)
        amplitudes = np.ascontiguousarray(amplitudes.swapaxes(0, 1))
        return Scheme(laws.knots, table, numbers, ranges, weights, self.clock, amplitudes, flags)

    def start(self, problem: Problem, unknowns: Array) -> Array:
        """At a jump, the mean over the node's volume."""
        widths, axis = np.diff(self.nodes), self.structure.space[0]
        points = self.points(
            self.clock[:1], np.append(self.nodes[:-1] + _HAIR * widths, self.nodes[1:] - _HAIR * widths)
        )
        values = np.full(len(points), np.nan)
        for index in self.structure.start[0].relations:
            inside = np.isnan(values) & _within(problem, index, axis, points[:, axis])
            values[inside] = _root(problem, index, points[inside], unknowns) if inside.any() else 0.0
        if not np.isfinite(values.sum()):
            raise Unsolved("no finite field meets the starting condition")
        right, left = values.reshape(2, -1)
        share = widths[:-1] / (widths[:-1] + widths[1:])
        return np.concatenate([right[:1], right[1:] + share * (left[:-1] - right[1:]), left[-1:]])

    def held(self, problem: Problem, unknowns: Array) -> Array:
        """The values that conditions plainly give the field at the walls."""
        values, middles = [np.zeros(0)], (self.clock[1:] + self.clock[:-1]) / 2
        for side, ruling in enumerate(self._walls(problem)):
            for index in set(ruling.tolist()) - {-1}:
                if problem.spec.relations[index].linear and problem.spec.relations[index].terms == (0,):
                    points = self.points(middles[ruling == index], self.nodes[[-side]])
                    values.append(_root(problem, index, points, unknowns))
        return np.concatenate([own[np.isfinite(own)] for own in values])

    def _walls(self, problem: Problem) -> Array:
        """For each wall and each interval, the condition that holds, or else -1."""
        middles, time = (self.clock[1:] + self.clock[:-1]) / 2, self.structure.time or 0
        ruling = np.full((2, len(middles)), -1)
        for slot in self.structure.walls:
            for index in (k for k in slot.relations[::-1] if not problem.is_equation(k)):
                ruling[slot.side, _within(problem, index, time, middles)] = index
        return ruling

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


def _within(problem: Problem, index: int, axis: int, places: Array) -> Array:
    ranges = [ends for along, *ends in problem.spec.relations[index].region if along == axis]
    lower, upper = ranges[0] if ranges else (-np.inf, np.inf)
    return (lower <= places) & (places <= upper)


def _root(problem: Problem, index: int, points: Array, unknowns: Array) -> Array:
    """The field at which a condition holds, at each point."""

    def condition(points: Array, field: Array) -> tuple[Array, Array]:
        terms = np.zeros((len(problem.terms), len(points)))
        terms[0] = field
        found = problem.relation(index, points, terms, unknowns)
        return found.value, found.by_terms[0]

    if problem.spec.relations[index].linear:
        value, slope = condition(points, np.zeros(len(points)))
        return -value / slope
    if not problem.spec.axes_of(index) and len(points) > 1:
        return _root(problem, index, points[:1], unknowns).repeat(len(points))
    scan = condition(points.repeat(len(_TRIALS), axis=0), np.tile(_TRIALS, len(points)))[0].reshape(
        len(points), -1
    )
    signs = np.sign(scan)
    crossed = np.abs(np.diff(signs, axis=1)) > 0
    # Of several, the one that is least in size, and positive if that is all they differ in.
    first = np.where(crossed, np.abs(_TRIALS[:-1]), np.inf).argmin(axis=1)
    left, right, before = _TRIALS[first], _TRIALS[first + 1], signs[np.arange(len(points)), first]
    for _ in range(50):
        middle = (left + right) / 2
        same = np.sign(condition(points, middle)[0]) == before
        left, right = np.where(same, middle, left), np.where(same, right, middle)
    return np.where(crossed.any(axis=1), left, np.nan)
