"""The unknown functions on faces that lack a condition.

They have bases of their own, so refining the mesh leaves their prior as it is. Those of one field are traces
of one process over the domain.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdekern.runtime.gp.fields import Mean
from pdekern.runtime.gp.prior import FunctionPrior
from pdekern.runtime.gp.traces import Trace
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly
from pdekern.runtime.numerics.splines import Stencil
from pdekern.runtime.problem.functions import quintics
from pdekern.runtime.solvers.spline.forcing import Pin
from pdekern.runtime.solvers.spline.structure import Slot, Structure

_PIECES = (4, 12, 130)  # at first: for each length of the field, at least and at most


@dataclass(frozen=True, eq=False)
class Faces:
    slots: tuple[Slot, ...]  # in the order of the priors' traces
    priors: tuple[FunctionPrior, ...]
    means: Array  # of the fields

    @classmethod
    def of(cls, structure: Structure, lengths: Array) -> "Faces":
        problem, priors = structure.problem, []
        slots = tuple(sorted(structure.free, key=lambda slot: slot.pin[0]))
        pieces = np.clip(_PIECES[0] * problem.widths / lengths, *_PIECES[1:]).astype(int)

        def trace(slot: Slot) -> Trace:
            if len(pieces) == 1 or slot.pin[0] in structure.lumped:
                return Trace(slot.pin[1:], problem.core[slot.side])
            along = 1 - slot.axis
            basis = quintics(evenly(problem.core[:, along], pieces[along] + 1), structure.periodic[along])
            return Trace(slot.pin[1:], problem.core[slot.side], along, basis)

        for field in sorted({slot.pin[0] for slot in slots}):
            traces = tuple(trace(slot) for slot in slots if slot.pin[0] == field)
            priors.append(FunctionPrior(problem.spec, traces, problem.widths, problem.scales[field, 1]))
        return cls(slots, tuple(priors), problem.scales[:, 0])

    @cached_property
    def size(self) -> int:
        return sum(prior.size for prior in self.priors)

    @cached_property
    def traces(self) -> list[Trace]:
        return [trace for prior in self.priors for trace in prior.traces]

    @property
    def fields(self) -> list[int]:
        """The one that each prior belongs to."""
        return sorted({slot.pin[0] for slot in self.slots})

    def stencil(self, pin: Pin) -> Stencil:
        """How the coefficients set a pin's rows."""
        (slot, _, points), number = pin, self.slots.index(pin[0])
        trace, first = self.traces[number], sum(len(trace.nodes) for trace in self.traces[:number])
        if not trace.basis:
            return np.full((len(points), 1), first), np.ones((len(points), 1))
        indices, weights = trace.basis.at(points[:, 1 - slot.axis], 0)
        return first + indices, weights

    def values(self, coefficients: Array, pin: Pin) -> Array:
        indices, weights = self.stencil(pin)
        return self._level(pin[0]) + np.sum(weights * coefficients[indices], axis=1)

    def read(self, mean: Mean) -> Array:
        """The coefficients of this field's traces."""
        parts = [
            trace.interpolations[0] @ (mean.values(np.array([slot.pin]), trace.nodes)[0] - self._level(slot))
            for slot, trace in zip(self.slots, self.traces, strict=True)
        ]
        return np.concatenate([np.zeros(0), *parts])

    def _level(self, slot: Slot) -> float:
        return 0.0 if any(slot.pin[1:]) else self.means[slot.pin[0]]
