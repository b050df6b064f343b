"""How a model becomes a square system: which coordinate is marched, and what holds on each face.

A face that lacks a condition gets a pin: the field, or one of its derivatives, is set there to an unknown
function. So the prior acts only on what the equation leaves free.
"""

import math
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Unsuited
from pdekern.runtime.solvers.breaks import zeros_of_switch
from pdekern.runtime.solvers.readings import Term
from pdekern.runtime.solvers.spline.lumped import lumped_fields


@dataclass(frozen=True)
class Slot:
    """One row at each site of a face: a relation whose region holds the site, or else the pin."""

    axis: int
    side: int  # 0 is the lower end
    relations: tuple[int, ...]
    pin: Term
    free: bool = False  # the pin is set to an unknown function; otherwise to zero


class Structure:
    def __init__(self, problem: Problem, params: Array) -> None:
        spec = problem.spec
        self.problem, self.params, self.placed = problem, params, params
        self._symbols: dict[int, Array] = {}
        self.lumped = lumped_fields(problem)
        self._taken = [index for one in self.lumped.values() for index in (one.equation, one.relation)]
        self.equations = tuple(index for index in spec.equations if index not in self._taken)
        self.periodic = [axis.periodic for axis in spec.coordinates]
        if len(self.periodic) > 3 or len(self.equations) + len(self.lumped) != len(spec.fields):
            raise Unsuited("it needs at most three coordinates, and one equation for each field")
        self.first_field = next((k for k in range(len(spec.fields)) if k not in self.lumped), 0)
        used = problem.terms[[term for index in spec.equations for term in spec.relations[index].terms]]
        self.orders = np.zeros((len(spec.fields), len(self.periodic)), int)  # of each field along each axis
        np.maximum.at(self.orders, used[:, 0], used[:, 1:])
        for field, one in self.lumped.items():  # it needs no wall, and its own equation may be a condition
            used = problem.terms[
                [
                    term
                    for i in problem.constraints
                    for term in spec.relations[i].terms
                    if i not in spec.equations and i in self._taken
                ]
            ].reshape(-1, 1 + len(self.periodic))
            self.orders[field] = np.vstack([self.orders[field], used[used[:, 0] == field, 1:]]).max(axis=0)
            self.orders[field, one.axis] = 0
        if spec.wheres or any(relation.edge is not None for relation in spec.relations):
            raise Unsuited("it serves neither 'where' nor a condition on a curve")
        if spec.needs_weak:
            raise Unsuited(f"it does not serve {spec.needs_weak}")
        self._faces = self._conditions_by_face()
        self.time = self._marched_axis()
        self.space = [axis for axis in range(len(self.periodic)) if axis != self.time]
        if len(self.space) > 1 and np.ptp(self.orders[:, self.space], axis=0).any():
            raise Unsuited("in several space coordinates its fields must be of the same order")
        # Time derivatives below a field's highest are unknowns of their own.
        self.depth = self.orders[:, self.time] if self.time is not None else np.zeros(len(self.orders), int)
        self.unknowns = [
            (field, level) for field, depth in enumerate(self.depth) for level in range(max(depth, 1))
        ]
        self.interfaces = [one for index in spec.fluxes for one in self._interfaces(index)]
        self.cut: set[tuple[int, int]] = set()  # ends where a condition is a limit
        self.start = self._start_slots() if self.time is not None else []
        self.walls = [
            slot for axis in self.space if not self.periodic[axis] for slot in self._wall_slots(axis)
        ]
        self.free = [slot for slot in self.start + self.walls if slot.free]
        if self.free and len(self.periodic) > 2:
            raise Unsuited("in three coordinates it needs complete conditions")

    @property
    def free_axes(self) -> tuple[int, ...]:
        """The coordinates that its unknown faces vary along."""
        varying = [slot for slot in self.free if slot.pin[0] not in self.lumped]
        return tuple(sorted({1 - slot.axis for slot in varying if len(self.periodic) == 2}))

    @property
    def dissipative(self) -> bool:
        """Whether it is one equation of diffusion, in which no wave can outlast its source.

        A vessel at a wall changes nothing in that, but feedback from one place to another may.
        """
        spec, field = self.problem.spec, self.first_field
        second = self.orders[field, self.space] == 2
        one = len(self.equations) == 1 and self.depth[field] == 1 and self.depth.max() == 1
        for lumped in self.lumped.values():
            reading = (spec.relations[i] for i in self.problem.constraints if i != lumped.equation)
            regions = {r.region for r in reading if lumped.field in self.problem.terms[list(r.terms), 0]}
            one &= sum(not any(axis == self.time for axis, *_ in region) for region in regions) == 1
        return bool(one and len(second) > 0 and second.all() and not any(self.periodic))

    @cached_property
    def diffusion(self) -> tuple[int, int, int] | None:
        """If it is `dissipative` and nonlinear: the equation, its leading term and its highest in space."""
        relation = self.problem.spec.relations[index := self.equations[0]]
        if relation.linear or not self.dissipative or self.first_field:
            return None
        top = max(relation.terms, key=lambda term: self.problem.terms[term, 1 + self.space[0]])
        return (
            index,
            max(relation.terms, key=lambda term: self.problem.terms[term, 1 + (self.time or 0)]),
            top,
        )

    def unknown_of(self, term: Term) -> tuple[int, int]:
        """Which unknown a term is read from, and how often that is differentiated in time."""
        order = term[1 + self.time] if self.time is not None else 0
        level = min(order, max(self.depth[term[0]] - 1, 0))
        return self.unknowns.index((term[0], level)), order - level

    def term(self, field: int, axis: int | None = None, order: int = 0) -> Term:
        return (field, *(order * (other == axis) for other in range(len(self.periodic))))

    def placed_at(self, params: Array) -> "Structure":
        """With its layers where these parameters put them."""
        other = copy(self)
        other.placed = params
        other.interfaces = [one for index in self.problem.spec.fluxes for one in other._interfaces(index)]
        return other

    def _interfaces(self, index: int) -> list[tuple[int, int, int, float]]:
        """Where a flux must be continuous: the relation, the field whose slope jumps, the axis, the place."""
        relation = self.problem.spec.relations[index]
        axis, terms = relation.across or 0, self.problem.terms[list(relation.terms)]
        field = int(terms[np.argmax(terms[:, 1 + axis]), 0])
        if axis == self.time or self.periodic[axis] or self.orders[field, axis] != 2:
            raise Unsuited(
                "it serves layers only in a second-order equation, across a coordinate with two ends"
            )
        lower, upper = self.problem.box[:, axis]
        numbers = [
            k
            for k, one in enumerate(self.problem.spec.switches)
            if one.relation == index and one.axes == (axis,) and one.kind == "jump"
        ]
        places = np.concatenate(
            [relation.switches[axis], *(zeros_of_switch(self.problem, k, self.placed) for k in numbers)]
        )
        return [(index, field, axis, place) for place in places.tolist() if lower < place < upper]

    def roomier_box(self) -> Array:
        """The box, with a free outflow wall moved clear of a lone sensor that stands on it.

        The wall's value shows only in a thin layer. It would fit that sensor whatever it read, and so
        waste its readings and hide a wrong model.
        """
        box, sites = self.problem.box.copy(), self.problem.sites
        for slot in self.walls if self.time is not None else ():
            width, wall = self.problem.widths[slot.axis], box[slot.side, slot.axis]
            gaps = np.abs(sites[:, slot.axis] - wall)
            if (
                slot.free
                and not slot.relations
                and gaps.min() == 0
                and gaps[gaps > 0].min(initial=width) > width / 10
            ):
                rates = _roots(self._symbol(slot.axis)).real * (1 if slot.side else -1) / width
                inward, outward = rates[rates > 0], -rates[rates < 0]
                if len(inward) and len(outward) and inward.min() > max(3 * outward.max(), 20 / width):
                    box[slot.side, slot.axis] += (1 if slot.side else -1) * max(
                        12 / inward.min(), 0.1 * width
                    )
        return box

    def layers(self, axis: int) -> Array:
        """For each wall with a condition, the least distance over which its disturbance dies away."""
        rates = _roots(self._symbol(axis)).real
        given = [any(s.relations and (s.axis, s.side) == (axis, side) for s in self.walls) for side in (0, 1)]
        fastest = np.array([-rates.min(initial=0.0), rates.max(initial=0.0)])
        return self.problem.widths[axis] / (fastest * given + 1e-100)

    def _conditions_by_face(self) -> dict[tuple[int, int], list[int]]:
        problem = self.problem
        faces: dict[tuple[int, int], list[int]] = {}
        for index in problem.constraints:
            relation = problem.spec.relations[index]
            fixed = [(axis, lower) for axis, lower, upper in relation.region if lower == upper]
            if not fixed or index in self._taken:
                continue
            axis, place = fixed[0]
            if len(fixed) > 1 or place not in problem.box[:, axis] or self.periodic[axis]:
                raise Unsuited(f"'{relation.name}' does not hold on an end of the domain")
            terms = problem.terms[list(relation.terms)]
            if np.any(terms[:, 1 + axis] >= np.maximum(self.orders[terms[:, 0], axis], 1)):
                raise Unsuited(f"'{relation.name}' is of as high an order as the equation")
            faces.setdefault((axis, int(place == problem.box[1, axis])), []).append(index)
        return faces

    def _marched_axis(self) -> int | None:
        names, highest = self.problem.spec.names, self.orders.max(axis=0)
        for axis in sorted(range(len(names)), key=lambda axis: names[axis] != "t"):
            open_ended = (axis, 1) not in self._faces and not self.periodic[axis]
            started = len(self._faces.get((axis, 0), ())) >= self.orders[:, axis].sum()
            evolves = names[axis] == "t" or len(names) == 1 or (started and highest[axis] == 1)
            finite = np.isfinite(self.problem.box[:, axis])
            bounded = finite[0] and (finite[1] or started or names[axis] == "t")
            # A singular end, as r = 0 is, needs a wall's treatment.
            regular = names[axis] == "t" or not any(self._singular(i, axis, 0) for i in self.equations)
            across = any(one.axis == axis for one in self.lumped.values())
            across |= names[axis] != "t" and any(
                self.problem.spec.relations[i].across == axis for i in self.problem.spec.fluxes
            )
            if open_ended and evolves and not across and highest[axis] and bounded and regular:
                return axis
        if len(names) > 2 and "t" in names:
            raise Unsuited("in three coordinates it takes conditions only at the start of time")
        return None

    def _given(self, axis: int, side: int) -> list[Slot]:
        """The model's conditions on a face. Those on separate parts of it share a slot."""
        problem = self.problem
        slots: list[Slot] = []
        for index in self._faces.get((axis, side), ()):
            terms = problem.terms[list(problem.spec.relations[index].terms)]
            defined = problem.spec.relations[index].of
            lead = tuple(
                max(terms.tolist(), key=lambda t: (t[0] == defined, t[0] not in self.lumped, t[1 + axis]))
            )
            if axis != self.time and lead[0] in self.lumped:
                raise Unsuited(f"{problem.spec.fields[lead[0]]} has more equations than it needs")
            for k, slot in enumerate(slots):
                if slot.pin[0] == lead[0] and not any(
                    self._share(axis, index, other) for other in slot.relations
                ):
                    slots[k] = replace(slot, relations=(*slot.relations, index))
                    break
            else:
                slots.append(Slot(axis, side, (index,), self.term(lead[0], axis, lead[1 + axis])))
        return [replace(s, free=sum(self._share(axis, i, i) for i in s.relations) < 1 - 1e-9) for s in slots]

    def _share(self, axis: int, first: int, second: int) -> float:
        """The part of a face that lies in the regions of both relations."""
        a, b = self.problem.region(first), self.problem.region(second)
        overlap = ((np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])) / self.problem.widths).tolist()
        return math.prod(max(share, 0.0) for other, share in enumerate(overlap) if other != axis)

    def _start_slots(self) -> list[Slot]:
        assert self.time is not None
        wanted, slots = [self.term(field, self.time, level) for field, level in self.unknowns], []
        for slot in self._given(self.time, 0):
            terms = self.problem.terms[list(self.problem.spec.relations[slot.relations[0]].terms)]
            choices = [
                term
                for term in (slot.pin, *map(tuple, terms.tolist()))
                if term in wanted and self.depth[term[0]]
            ]
            if not choices or terms[:, 1:][:, self.space].any() or not self.depth[terms[:, 0]].all():
                raise Unsuited("its starting conditions are not one value for each field that evolves")
            wanted.remove(choices[0])
            slots.append(replace(slot, pin=choices[0]))
        return slots + [Slot(self.time, 0, (), term, free=bool(self.depth[term[0]])) for term in wanted]

    def _wall_slots(self, axis: int) -> list[Slot]:
        orders, given = self.orders[:, axis], [self._given(axis, side) for side in range(2)]
        missing = orders.sum() - len(given[0]) - len(given[1])
        is_ode = len(self.periodic) == 1
        shares = self._shares(axis) if missing > 0 or not (orders % 2).any() else None
        if missing < 0 or (
            shares is not None and not is_ode and np.any(shares.sum(axis=1) < list(map(len, given)))
        ):
            raise Unsuited(
                f"it has more conditions at an end of {self.problem.spec.names[axis]} than it needs"
            )
        slots = given[0] + given[1]
        for side in range(2):
            singular = np.isfinite(self.problem.box[side, axis]) and any(
                self._singular(i, axis, side) for i in self.equations
            )
            if singular and any(
                self._singular(i, axis, side) for slot in given[side] for i in slot.relations
            ):
                self.cut.add((axis, side))
            if missing <= 0 or shares is None:
                continue
            for slot in given[side]:
                shares[side, slot.pin[0] if shares[side, slot.pin[0]] > 0 else np.argmax(shares[side])] -= 1
            far = int(np.isinf(self.problem.box[side, axis]))  # there the field levels off
            for field in np.repeat(np.arange(len(orders)), shares[side].clip(0))[: orders.sum() - len(slots)]:
                taken = [slot.pin for slot in slots if slot.side == side]
                pin = next(
                    t for order in range(far, 9) if (t := self.term(int(field), axis, order)) not in taken
                )
                # A bounded field obeys the limit of its equation at a singular end.
                own = [i for i in self.equations if self._singular(i, axis, side, field)] if singular else []
                if orders[field] == 1 and not far:
                    used = {index for slot in slots for index in slot.relations}
                    own += [index for index in self._of_lower_order(axis) if index not in used]
                slots.append(Slot(axis, side, tuple(own[:1]), pin, free=not (far or own)))
        return slots

    def _of_lower_order(self, axis: int) -> list[int]:
        """The equations that hold no field's highest derivative. Each is a wall's condition as it stands."""
        terms = {i: self.problem.terms[list(self.problem.spec.relations[i].terms)] for i in self.equations}
        return [i for i, own in terms.items() if np.all(own[:, 1 + axis] < self.orders[own[:, 0], axis])]

    def _shares(self, axis: int) -> np.ndarray:
        """How many conditions each field needs at each end, as (2, fields)."""
        orders = self.orders[:, axis]
        shares, odd = np.tile(orders // 2, (2, 1)), np.flatnonzero(orders % 2)
        if len(odd):
            symbol = self._symbol(axis)
            own = [
                _decaying(symbol[:, [np.abs(symbol[orders[f], :, f]).argmax()]][:, :, [f]]) - orders[f] // 2
                for f in odd
            ]
            extra = np.clip(_decaying(symbol) - shares[0].sum(), 0, len(odd))
            ranked = odd[np.argsort(own, kind="stable")[::-1]]
            shares[0, ranked[:extra]] += 1
            shares[1, ranked[extra:]] += 1
        return shares

    def _symbol(self, axis: int) -> Array:
        """The (powers, equations, fields) matrix polynomial of a mode exp(rate * t + root * x / width)."""
        if axis in self._symbols:
            return self._symbols[axis]
        problem = self.problem
        points, widths = spread_points(problem.core, 15), problem.widths
        symbol = np.zeros((self.orders[:, axis].max() + 1, len(self.orders), len(self.orders)))
        symbol[0, len(self.equations) + np.arange(len(self.lumped)), list(self.lumped)] = 1.0
        for row, index in enumerate(self.equations):
            by_terms = problem.relation(
                index, points, problem.typical_values(len(points)), self.params
            ).by_terms
            partials = np.sort(by_terms, axis=1)[:, len(points) // 2]
            for (field, *orders), partial in zip(self.problem.terms, partials, strict=True):
                if partial and not any(orders[other] for other in self.space if other != axis):
                    rate = (30 / widths[self.time]) ** orders[self.time] if self.time is not None else 1.0
                    symbol[orders[axis], row, field] += partial * rate / widths[axis] ** orders[axis]
        return self._symbols.setdefault(axis, np.nan_to_num(symbol))

    def _singular(self, index: int, axis: int, side: int, field: int | None = None) -> bool:
        """Whether on a face a relation has an infinite coefficient, or loses its highest derivative
        across it.
        """
        problem = self.problem
        terms = problem.spec.relations[index].terms
        lead = max(terms, key=lambda term: problem.terms[term, 1 + axis])
        relation = problem.spec.relations[index]
        varying = problem.spec.axes_of(index) if relation.given else relation.coefficient_axes
        if axis not in varying or (field is not None and problem.terms[lead, 0] != field):
            return False
        points = spread_points(problem.core, 8)
        values = problem.typical_values(len(points))
        inside = np.abs(problem.relation(index, points, values, self.params).by_terms[lead])
        points[:, axis] = problem.core[side, axis]
        partials = np.abs(problem.relation(index, points, values, self.params).by_terms)
        return bool(not np.isfinite(partials).all() or partials[lead].max() < 1e-14 * inside.max())


def _roots(symbol: Array) -> np.ndarray:
    """Of the determinant of a matrix polynomial, whose coefficients follow from its values on a circle."""
    count, radius = (len(symbol) - 1) * symbol.shape[1] + 1, 3.0
    if symbol.shape[1] == 1:
        coefficients = symbol[:, 0, 0] * radius ** np.arange(count)
    else:
        circle = radius * np.exp(2j * np.pi * np.arange(count) / count)
        values = np.linalg.det(np.einsum("np,pij->nij", circle[:, None] ** np.arange(len(symbol)), symbol))
        coefficients = np.fft.fft(values).real
    coefficients[np.abs(coefficients) < 1e-13 * np.abs(coefficients).max()] = 0
    return radius * np.roots(coefficients[::-1])


def _decaying(symbol: Array) -> int:
    """How many modes die away from the lower end: each needs a condition there."""
    return int(np.sum(_roots(symbol).real <= 0))
