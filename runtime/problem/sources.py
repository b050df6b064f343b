"""Where point sources are, and the parameters that put them elsewhere."""

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.problem import Problem


def place_of(problem: Problem, number: int, unknowns: Array) -> tuple[Array, Array]:
    """A source's coordinates, which are NaN along any that it extends over, and their derivatives by the
    parameters, as (coordinates, parameters).
    """
    spec, origin, values = problem.spec, problem.core[:1], np.zeros((len(problem.terms), 1))
    place, rates = np.full(len(spec.names), np.nan), np.zeros((len(spec.names), len(problem.parameters)))
    for index in (index for index in spec.places if spec.relations[index].of == number):
        found, axis = problem.relation(index, origin, values, unknowns), spec.relations[index].across
        place[axis], rates[axis] = found.value[0], found.by_params[:, 0]
    return place, rates


def known_places(problem: Problem, params: Array | None = None) -> Array:
    """The (any number, coordinates) places of the sources at these parameters, or of those that none moves."""
    at = np.full(problem.size, 0.7) if params is None else params
    each = (place_of(problem, k, at) for k in range(len(problem.spec.sources)))
    fixed = [place for place, rates in each if params is not None or not rates.any()]
    known = [np.where(np.isnan(place), problem.span[0], place) for place in fixed]
    return np.reshape(known, (-1, len(problem.spec.names)))


def moved_to(problem: Problem, params: Array, free: Array, targets: Array) -> tuple[Array, Array]:
    """The parameters that put each source at its row of `targets`, as nearly as those flagged `free` can.

    Also flags for those that move a source.
    """
    moving = np.zeros(len(params), bool)
    for _ in range(3 if problem.spec.sources else 0):
        places, rates = zip(*(place_of(problem, k, params) for k in range(len(targets))), strict=True)
        jacobian = np.vstack(rates) * free
        moving |= jacobian.any(axis=0)
        step = np.linalg.lstsq(jacobian, np.nan_to_num(targets - places).ravel())[0]
        params = np.where(problem.parameters.inside(params + step), params + step, params)
    return params, moving


def strengths(problem: Problem, unknowns: Array) -> Array:
    """Flags for the parameters that the strength of a source depends on, and no equation."""
    found, points = (
        np.zeros((2, len(problem.parameters)), bool),
        spread_points(problem.core, 16 * bool(problem.spec.sources)),
    )
    for index in problem.spec.sources and problem.spec.sources + problem.spec.equations + problem.spec.places:
        rates = problem.relation(index, points, problem.typical_values(len(points)), unknowns).by_params
        found[int(index in problem.spec.sources)] |= rates.any(axis=1)
    return found[1] & ~found[0]


def near_sources(problem: Problem, params: Array, lengths: Array | None) -> Array | None:
    """The field's lengths, which in space are the readings' usual distance from a source, if there is one."""
    if not problem.spec.sources:
        return lengths
    space, lengths = problem.spec.space, (problem.widths if lengths is None else lengths).copy()
    places = np.array([place_of(problem, k, params)[0] for k in range(len(problem.spec.sources))])
    gaps = np.linalg.norm(np.nan_to_num(problem.sites[:200, None] - places)[..., space], axis=2).min(axis=1)
    lengths[space] = np.median(gaps) or lengths[space]
    return lengths


def smeared(problem: Problem, index: int, params: Array, lengths: Array | None) -> float:
    """The size of a relation's point sources, were they spread out to these lengths."""
    spec, total = problem.spec, 0.0
    for number, source in enumerate(spec.sources):
        if spec.relations[source].of == index and lengths is not None:
            points, axes = spread_points(problem.core, 8), ~np.isnan(place_of(problem, number, params)[0])
            strengths = problem.relation(source, points, problem.typical_values(len(points)), params).value
            total += np.abs(strengths).max() / np.prod(2 * lengths[axes])
    return total
