"""Everything that drives the field: the unknowns, the values on free faces, and the relations as Newton's
method needs them, which is finite at zero and differentiable across a switch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.linearised import Linearised
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.spline.structure import Slot
from pdekern.runtime.solvers.tuning import SWITCH_WIDTH

Pin = tuple[Slot, Array, Array]  # a free slot, its flat rows, and their points

_UNDERSHOOT = 1e-3  # of a field's size: how far below zero it may stray and still count as zero


@dataclass(frozen=True, eq=False)
class Forcing:
    problem: Problem
    unknowns: Array
    pinned: Callable[[Pin], Array | float] = lambda pin: 0.0
    front: float = 0.0  # the mesh's, or zero if jumps are located in time
    diffusion: tuple[int, int, int] | None = None  # a nonlinear equation of it, with its u_t and its u_xx
    lenient: bool = False  # a free start may be negative by any amount, where a root is taken of it
    stretch: float = 1.0  # the domain's size over the true one, which is less on the way to a steady field
    magnitude: float = 0.0  # the largest of the fields so far

    @cached_property
    def widths(self) -> dict[int, float]:
        """For each jump that moves with the field, the half-width over which it is smoothed."""
        problem, widths = self.problem, {}
        for number, switch in enumerate(problem.spec.switches):
            if switch.on_field and switch.kind == "jump":
                values = problem.typical[:, None] * [0.0, 1.0]
                (level, typical), by_terms = problem.switch(number, problem.core, values, self.unknowns)
                sizes = np.abs(np.nan_to_num([level, typical, 1.0]))
                swing = np.abs(by_terms[:, 1]) @ np.abs(problem.scales[problem.terms[:, 0], 1])
                size = sizes[sizes > 0][0]
                widths[number] = self.front * min(size, swing or size) if self.front else SWITCH_WIDTH * size
        return widths

    def relation(self, index: int, points: Array, values: Array) -> Linearised:
        """A jump becomes a steep ramp, whose slope carries the switch's movement into the sensitivities."""
        if self.stretch < 1:
            factors = self.stretch ** -self.problem.terms[:, 1:].sum(axis=1, keepdims=True)
            relation = replace(self, stretch=1.0).relation(index, points, factors * values)
            return replace(relation, by_terms=factors * relation.by_terms)
        relation = self._forward(index, points, values)
        for number, width in self.widths.items():
            if self.problem.spec.switches[number].relation != index:
                continue
            level, gradient = self.problem.switch(number, points, values, self.unknowns)
            ramp = np.abs(level) < width
            if len(near := np.flatnonzero(ramp)):
                z = level[near] / width
                below, above = self.sides(number, points[near], values[:, near], 1e-3 * width)
                jump, was = above.value - below.value, relation.value[near]
                # The share of the upper branch that it lacks. On the switch itself it may have taken either.
                taken = np.where(z == 0, np.abs(was - above.value) < np.abs(was - below.value), z > 0)
                share = 0.5 + z * (0.75 - 0.25 * z * z) - taken
                relation.value[near] += share * jump
                relation.by_params[:, near] += share * (above.by_params - below.by_params)
                relation.by_terms[:, near] += share * (above.by_terms - below.by_terms)
                rise = 0.75 * (1 - z * z) / width * jump
                relation.by_terms[:, near] += rise * gradient[:, near]
                for k, rate in self._threshold_rates(number, points[near], values[:, near]):
                    relation.by_params[k, near] += rise * rate
                # As in an impulse, the slope here says nothing of the size of the relation's terms.
                ramp = ramp if relation.impulsive is None else ramp | relation.impulsive
                relation = replace(relation, impulsive=ramp)
        return relation

    def _threshold_rates(self, number: int, points: Array, values: Array) -> Iterator[tuple[int, Array]]:
        """A switching function's derivative by each parameter in it."""
        problem, unknowns = self.problem, self.unknowns
        for k in map(problem.spec.in_formulas.index, problem.spec.switches[number].params):
            step = 1e-6 * (abs(unknowns[k]) or 1.0) * (np.arange(len(unknowns)) == k)
            above, below = (problem.switch(number, points, values, unknowns + s * step)[0] for s in (1, -1))
            yield k, (above - below) / (2 * step[k])

    def sides(self, number: int, points: Array, values: Array, gap: float | Array) -> list[Linearised]:
        """A switch's relation, with the terms moved to where its function is -gap, and then +gap."""
        problem, found = self.problem, []
        for target in (-gap, gap):
            for _ in range(3):
                level, gradient = problem.switch(number, points, values, self.unknowns)
                values = values + gradient * (target - level) / (np.sum(gradient**2, axis=0) + 1e-300)
            found.append(self._finite(problem.spec.switches[number].relation, points, values))
        return found

    def _forward(self, index: int, points: Array, values: Array) -> Linearised:
        """A diffusivity that vanishes with the field must not turn negative where a front undershoots."""
        relation = self._finite(index, points, values)
        if not self.diffusion or index != self.diffusion[0]:
            return relation
        backward = (relation.by_terms[self.diffusion[1]] * relation.by_terms[self.diffusion[2]] > 0) & (
            values[0] < 0
        )
        if not backward.any():
            return relation
        values = values.copy()
        values[0, backward] *= -1
        relation = self._finite(index, points, values)
        relation.by_terms[0, backward] *= -1
        return relation

    def _finite(self, index: int, points: Array, values: Array) -> Linearised:
        """Where a field has run out, a root or a power of it is taken at zero, and has no slope."""
        relation = self.problem.relation(index, points, values, self.unknowns)
        if np.isfinite(relation.value.sum() + relation.by_terms.sum() + relation.by_params.sum()):
            return relation
        fields, clipped = len(self.problem.scales), values.copy()
        least = -np.inf if self.lenient else -_UNDERSHOOT * max(self.magnitude, np.abs(values[:fields]).max())
        clipped[:fields][(values[:fields] < 0) & (values[:fields] >= least) & np.isnan(relation.value)] = 0.0
        relation = self.problem.relation(index, points, clipped, self.unknowns)
        for partials in (relation.by_terms, relation.by_params, *(relation.by_coefficients or ())[1:]):
            np.nan_to_num(partials, copy=False, posinf=0.0, neginf=0.0)
        return relation
