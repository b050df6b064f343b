"""What the elements make of a model before any mesh: its plane, and which equation tests which field."""

from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Unsuited

Parts = dict[int, int]  # an equation's weak relations, by derivative of the test function: 0 for none


class Structure:
    """A derivative in space is counted from 1 along `axes`."""

    def __init__(self, problem: Problem) -> None:
        self.spec = spec = problem.spec
        if spec.obstacle:
            raise Unsuited(spec.obstacle)
        if len(spec.space) > 3 or len(spec.equations) != len(spec.fields):
            raise Unsuited("it needs two or three coordinates in space, and one equation for each field")
        if spec.moving_params:
            raise Unsuited("it does not serve a parameter in a switch or a lag")
        if any(switch.moves and switch.kind == "jump" for switch in spec.switches):
            raise Unsuited("it does not serve an 'if' that switches with a field")
        self.time, self.axes = spec.time, self._plane_first()
        self.periodic = [spec.coordinates[axis].periodic for axis in self.axes]
        if len(self.axes) > 2 and (any(self.periodic) or any(relation.inner for relation in spec.relations)):
            raise Unsuited("it serves 'periodic' and areas in two coordinates of space only")
        self.fields, in_space = spec.terms[:, 0], spec.terms[:, 1:][:, list(self.axes)]
        self.in_time = spec.terms[:, 1 + self.time] if self.time is not None else 0 * self.fields
        self.orders = in_space.sum(axis=1)
        self.along = np.where(self.orders, 1 + in_space.argmax(axis=1), 0)  # of each term of first order
        self.parts = self._paired()
        used = [term for parts in self.parts for term in self._terms_of(*parts.values())]
        self.depths = np.zeros(len(spec.fields), int)  # the highest derivative in time of each
        np.maximum.at(self.depths, self.fields[used], self.in_time[used])
        if self.depths.max() > 2 or (self.time is not None and not self.depths.any()):
            raise Unsuited("with a coordinate t, its equations must be of first or second order in time")
        self.diffusive = [len(parts) > 1 for parts in self.parts]  # these need a condition on the boundary
        self.pressures = [self._is_pressure(field) for field in range(len(spec.fields))]
        self.walls, self.points, self.starts = self._conditions(problem)
        self.linear = all(spec.relations[index].linear for index in problem.constraints)
        read = [*(index for parts in self.parts for index in parts.values()), *self.walls, *self.points]
        # Whether every time step has the same matrices.
        self.autonomous = self.linear and all(
            self.time not in spec.relations[i].coefficient_axes for i in read
        )
        self.plain = {
            self.fields[t] for t in self._terms_of(*read) if not self.orders[t]
        }  # read undifferentiated

    @cached_property
    def gradients(self) -> Array:
        """The (fields, axes) indices of the terms that are first derivatives in space."""
        found = np.zeros((len(self.parts), len(self.axes)), int)
        terms = np.flatnonzero((self.orders == 1) & (self.in_time == 0))
        found[self.fields[terms], self.along[terms] - 1] = terms
        return found

    @cached_property
    def fluxes(self) -> set[int]:
        return {index for parts in self.parts for along, index in parts.items() if along}

    @cached_property
    def sources(self) -> dict[int | None, list[tuple[int, int]]]:
        """Each point source's number and field: by its start's order in time, or None if in an equation."""
        relations, found = self.spec.relations, dict[int | None, list[tuple[int, int]]]()
        owners: dict[int | None, tuple[int, int | None]] = {
            i: key for key, own in self.starts.items() for i in own
        }
        owners |= {relations[parts[0]].of: (field, None) for field, parts in enumerate(self.parts)}
        for number, index in enumerate(self.spec.sources):
            if owner := owners.get(relations[index].of):
                found.setdefault(owner[1], []).append((number, owner[0]))
        return found

    def leads(self, index: int) -> tuple[set[int], bool]:
        """The fields that a condition is on, and whether that is through their derivatives in space."""
        terms = self._terms_of(index)
        order = self.orders[terms].max()
        return set(self.fields[terms][self.orders[terms] == order].tolist()), bool(order)

    def _terms_of(self, *relations: int) -> list[int]:
        return [term for index in relations for term in self.spec.relations[index].terms]

    def _plane_first(self) -> tuple[int, ...]:
        spec = self.spec
        if len(spec.space) == 2:
            return tuple(spec.space)
        groups = [spec.axes_of(index) for index in spec.wheres + spec.of_kind("curve")]
        for height in spec.space[::-1]:
            if all(axes == {height} or height not in axes for axes in groups):
                return (*(axis for axis in spec.space if axis != height), height)
        raise Unsuited("in three coordinates it serves boxes, and shapes and zones extruded from a plane")

    def _paired(self) -> list[Parts]:
        """Each field's equation: that whose flux holds it, or else its rate, or else what is left."""
        spec, count = self.spec, len(self.spec.fields)
        parts, scores = [Parts() for _ in range(count)], np.zeros((count, count))
        for index in spec.of_kind("weak"):
            relation, terms = spec.relations[index], self._terms_of(index)
            own, flux = relation.of or 0, relation.across is not None
            parts[own][1 + self.axes.index(relation.across or 0) if flux else 0] = index
            for term in terms:
                scores[own, self.fields[term]] += (
                    8.0 * (self.along[term] > 0) * flux + 4.0 * (self.in_time[term] > 0) + 0.1
                )
        order = list(range(count))
        if count > 1:
            from scipy.optimize import linear_sum_assignment  # slow to import

            order = linear_sum_assignment(scores.T + 0.01 * np.eye(count), maximize=True)[1].tolist()
        for field, tests in enumerate(parts[k] for k in order):
            fluxes = [index for along, index in tests.items() if along]
            terms = self._terms_of(*(fluxes or tests.values()))
            slopes = {self.along[term] for term in terms if self.fields[term] == field} - {0}
            if len(slopes) != (len(self.axes) if fluxes else 0):
                name = spec.fields[field]
                raise Unsuited(f"the equation of {name} is not of second order in every coordinate of space")
        return [parts[k] for k in order]

    def _is_pressure(self, field: int) -> bool:
        """Whether its equation constrains other fields, so that its elements must be of lower degree."""
        return field not in self.fields[self._terms_of(*self.parts[field].values())]

    def _conditions(self, problem: Problem) -> tuple[list[int], list[int], dict[tuple[int, int], list[int]]]:
        """Those on walls, those at points, and those at the start by field and derivative in time."""
        walls, points, starts = [], [], dict[tuple[int, int], list[int]]()
        for index in (index for index in problem.constraints if not problem.is_equation(index)):
            relation, terms = self.spec.relations[index], self._terms_of(index)
            fixed = {axis: lower for axis, lower, upper in relation.region if lower == upper}
            curved, lead = (
                relation.edge is not None or relation.boundary,
                max(terms, key=lambda t: self.in_time[t]),
            )
            if self.orders[terms].max() > 1:
                raise Unsuited(f"'{relation.name}' is of as high an order as the equation")
            if self.time in fixed:
                key = int(self.fields[lead]), int(self.in_time[lead])
                late = fixed[self.time] != problem.box[0, self.time]
                if curved or len(fixed) > 1 or late or self.orders[lead] or key[1] >= self.depths[key[0]]:
                    raise Unsuited(f"'{relation.name}' is not a starting value of a field that evolves")
                starts.setdefault(key, []).append(index)
            elif self.time is not None and not _covers(problem.region(index), problem.core, self.time):
                raise Unsuited(f"'{relation.name}' must hold at all times: put the change in an 'if'")
            elif len(fixed) + curved == 1:
                walls.append(index)
            elif len(fixed) == len(self.axes) and not curved and not self.orders[terms].any():
                points.append(index)
            else:
                raise Unsuited(f"'{relation.name}' is neither on a wall nor a value at one point")
        return walls, points, starts


def _covers(region: Array, box: Array, axis: int) -> bool:
    return bool(np.array_equal(region[:, axis], box[:, axis]))
