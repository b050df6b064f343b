"""When the volumes serve in place of collocation, which is far more accurate wherever it holds."""

from collections.abc import Callable
from typing import TypeVar

from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.volumes.course import Lost
from pdekern.runtime.solvers.spline.volumes.solution import Solution

STEEP = 100.0  # the ratio of a capacity's or a conductance's extremes from which collocation is the slower

_DIFFUSIVE = "storage", "capacity", "conductance"

T = TypeVar("T")


def serves(structure: Structure) -> bool:
    """Whether the model is one balance, with complete conditions and no impulse in space."""
    spec = structure.problem.spec
    impulses = [spec.relations[one.argument or 0] for one in spec.functions if one.kind == "impulse"]
    marched = structure.time == spec.time and all(one.axes == (spec.time,) for one in impulses)
    return bool(spec.of_kind("law")) and marched and structure.dissipative and not structure.free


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
        if rough and rough.steepness > least:
            return volumes(rough, True)
    try:
        return collocated()
    except Unsolved:
        if not varying:
            rough = Solution.of(structure, structure.problem, structure.params)
        if not (rough and rough.steepness):
            raise
        return volumes(rough, False)
