"""Fields that are not solved for between walls: those that lack a coordinate, and running integrals.

Each obeys an equation of first order along that coordinate, which keeps the matrices banded, and one relation
at any place. For a vessel, that is its own equation.
"""

from dataclasses import dataclass

import numpy as np

from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Unsuited


@dataclass(frozen=True)
class Lumped:
    field: int
    axis: int
    equation: int  # along the axis
    relation: int  # that fixes it
    place: float  # where that holds
    level: bool  # whether it is the same all along the axis, as a running integral is not


def lumped_fields(problem: Problem) -> dict[int, Lumped]:
    """By field. Each takes one relation, and leaves the rest to the other fields."""
    spec = problem.spec
    added = [
        (i, spec.relations[i]) for i in spec.equations if spec.relations[i].across not in (None, spec.time)
    ]
    if not added:
        return {}
    axis, fields = added[0][1].across or 0, [relation.of or 0 for _, relation in added]
    if spec.space != [axis]:
        raise Unsuited("it takes vessels and values from other places with only one coordinate of space")
    candidates, merits = {}, []
    for index in (index for index in problem.constraints if index not in dict(added)):
        relation = spec.relations[index]
        terms, places = (
            problem.terms[list(relation.terms)],
            [lo for a, lo, up in relation.region if a == axis and lo == up],
        )
        alone = np.isin(terms[:, 0], fields).all()
        if not (places or (alone and not relation.region)):
            continue
        candidates[index] = places[0] if places else problem.core[0, axis]
        at_wall = candidates[index] in problem.box[:, axis] and not alone
        # Its own by the compiler's word; then one that no wall could use; then by its derivatives in time.
        held = [terms[terms[:, 0] == field, 1:].sum(axis=1).max(initial=-1) for field in fields]
        merits.append([
            100 * (relation.of == field) + 10 * (not at_wall) + order
            if order >= 0 and relation.of in (None, field) else -1e6
            for field, order in zip(fields, held, strict=True)
        ])  # fmt: skip
    from scipy.optimize import linear_sum_assignment  # slow to import

    table, found = np.reshape(merits, (-1, len(fields))), {}
    for row, k in zip(*linear_sum_assignment(table, maximize=True), strict=True):
        index, (equation, own) = list(candidates)[row], added[k]
        if table[row, k] >= 0:
            level = len(own.terms) == 1 and not own.axes and not own.params and not own.given
            found[fields[k]] = Lumped(fields[k], axis, equation, index, candidates[index], level)
    for field in (field for field in fields if field not in found):
        raise Unsuited(f"{spec.fields[field]} has no equation of its own")
    return found
