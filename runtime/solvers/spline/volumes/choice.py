"""When the volumes serve in place of collocation, which is far more accurate wherever it holds."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.volumes.conditions import sides_of
from pdekern.runtime.solvers.spline.volumes.course import Lost
from pdekern.runtime.solvers.spline.volumes.solution import Solution

STEEP = 100.0  # the ratio of a capacity's or a conductance's extremes from which collocation is the slower

_DIFFUSIVE = "storage", "capacity", "conductance"

T = TypeVar("T")


def serves(structure: Structure) -> bool:
    """Whether the model is one balance with complete conditions, no impulse in space, and no vessel on both
    walls.
    """
    spec = structure.problem.spec
    impulses = [spec.relations[one.argument or 0] for one in spec.functions if one.kind == "impulse"]
    marched = structure.time == spec.time and all(one.axes == (spec.time,) for one in impulses)
    if not (spec.of_kind("law") and marched) or structure.free or any(structure.periodic):
        return False
    starts = [spec.relations[index].terms for slot in structure.start for index in slot.relations]
    plain = bool(np.all(structure.depth == 1)) and all(len(terms) == 1 for terms in starts)
    return plain and sides_of(structure) is not None


def advice(structure: Structure) -> str:
    """What keeps a model from the volumes, if the user can supply it."""
    problem = structure.problem
    for slot in structure.free if problem.spec.of_kind("law") else ():
        place = f"{problem.spec.names[slot.axis]} = {problem.box[slot.side, slot.axis]:g}"
        return (
            f" If its laws are steep it needs every condition, and {problem.spec.fields[slot.pin[0]]} lacks "
            f"one at {place}. A value that is not known can be a parameter."
        )
    return ""


def either(
    structure: Structure, least: float, volumes: Callable[[Solution, bool], T], collocated: Callable[[], T]
) -> T:
    """A rough solution on the volumes shows what values the field takes, and so whether the laws are steeper
    than `least`.

    `volumes` is given that, and whether it is by choice: if not, collocation has failed.
    """
    spec, rough = structure.problem.spec, None
    laws = [spec.relations[index] for index in spec.of_kind("law")]
    varying = any(
        not law.linear if law.name == "storage" else law.terms for law in laws if law.name in _DIFFUSIVE
    )
    if varying:
        try:
            rough = Solution.of(structure, structure.problem, structure.params)
        except Lost as failure:
            if failure.steepness > least:
                raise
        except Unsolved:
            pass
        # An unknown law starts level, and may turn out steep.
        if rough and (rough.steepness > least or any(c.declared.over for c in structure.problem.curves)):
            return volumes(rough, True)
    try:
        return collocated()
    except Unsolved:
        if not varying:
            rough = Solution.of(structure, structure.problem, structure.params)
        if not (rough and rough.steepness):
            raise
        return volumes(rough, False)
