"""The solution at known parameters, refined until a finer mesh no longer changes it at the points."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.inference.refinement import refine_until
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.data import Logged
from pdekern.runtime.problem.domain import enclosing_box, require_inputs, require_inside
from pdekern.runtime.problem.laws import require_within_laws
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.problem.problem import Problem, box_of
from pdekern.runtime.problem.signs import with_stable_signs
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.solvers.base import Misplaced, Unsolved
from pdekern.runtime.solvers.select import forward


def solve_at(
    spec: Spec, named: Mapping[str, float], given: Mapping[str, Logged | float], points: Array
) -> dict[str, Array]:
    """Each field, and each `let` that depends on one, at the (n, coordinates) points."""
    places = dict.fromkeys(spec.fields, points)
    for let in (spec.relations[index] for index in spec.lets.values() if spec.relations[index].terms):
        places[let.name] = points.copy()
        for axis, place, _ in (*let.region, *let.limits):
            places[let.name][:, axis] = place if np.isfinite(place) else points[0, axis]
    each = zip(places, solved(spec, named, given, places).values, strict=True)
    return {name: values for name, values in each if name not in spec.fields[len(spec.own_fields) :]}


def solved(
    spec: Spec, named: Mapping[str, float], given: Mapping[str, Logged | float], places: Mapping[str, Array]
) -> Any:
    """The last stage of a simulation. `places` has the points of every field, then those of any `let`s."""
    series = [Observed(name, own, np.zeros(len(own)), np.ones(len(own)), 0.0) for name, own in places.items()]
    box = box_of(spec, np.vstack(list(places.values())))
    problem = Problem.of(spec, series, given, box, box)
    problem = replace(problem, box=enclosing_box(problem))
    require_inside(problem, places[spec.fields[0]], "the point")
    require_inputs(problem)
    params, stable = (
        np.array([named[name] for name in problem.parameters.names], float),
        with_stable_signs(problem),
    )
    for name in np.array(stable.names)[(params < stable.lower) | (params > stable.upper)]:
        raise DataError(
            f"with this sign of {name} the equation runs diffusion backwards, and has no stable solution."
        )
    try:
        with np.errstate(all="ignore"):
            stage = refine_until(forward(replace(problem, parameters=stable), params))
            require_within_laws(problem, partial(_terms_at, problem.terms, *stage.solution), params)
        return stage
    except Misplaced as failure:
        raise DataError(f"{failure}.") from None
    except Unsolved as failure:
        raise FitError(
            f"the model could not be simulated: {failure}. The solution may grow without limit or form a "
            "shock, or a point may lie on a jump: check the signs, the conditions and the points."
        ) from None


def _terms_at(terms: Array, space: Any, field: Array, points: Array) -> Array:
    return np.array([space.reader(tuple(term), points) @ field.ravel() for term in terms])
