"""The width of a parameter's default prior, which does not depend on units."""

from collections.abc import Sequence

import numpy as np

from pdekern.runtime.gp.fields import Mean
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import thinned
from pdekern.runtime.problem.domain import places_of
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Study

SHARE = 0.25  # of `widths_in`: the sd of the default prior's wide half. Terms in doubt are mostly small
_POINTS = 200  # at which a relation is taken


def widths_in(problem: Problem, index: int, points: Array, values: Array, unknowns: Array) -> Array:
    """The change in each parameter that would alter a relation by the size of its largest term.

    Sizes are root mean squares over the points, with each field measured from its own mean, so that neither
    the units nor the zero of a scale matter. It is infinite for a parameter that the relation does not hold.
    """
    relation, swings = problem.relation(index, points, values, unknowns), values.copy()
    fields = len(problem.spec.fields)
    swings[:fields] = problem.scales[:, 1:]
    terms = relation.by_terms * np.maximum(np.abs(swings), problem.slight_terms[:, None])
    finite = np.isfinite(terms.sum(axis=0) + relation.by_params.sum(axis=0))
    size = np.linalg.norm(terms[:, finite], axis=1).max()
    rates = np.linalg.norm(relation.by_params[:, finite], axis=1)
    return np.divide(size, rates, out=np.full(len(rates), np.inf), where=(rates > 0) & (size > 0))


def widths_of(study: Study, means: Sequence[Mean], unknowns: Array) -> Array:
    """The priors' sds, by the relation that each parameter alters most, with these fields for the parts."""
    logs = np.full((len(study.parts), len(study.parameters)), np.nan)
    for part, mean, own, row in zip(study.parts, means, study.columns, logs, strict=True):
        problem, spec = part.problem, study.spec
        read = [one for one in problem.observed if not problem.is_nonlocal(one.name)]
        places = {spec.lets[one.name]: one.points for one in read if one.name in spec.lets}
        for index in (index for index in problem.constraints if not spec.reads_normal(index)):
            everywhere = read and problem.is_equation(index) and not spec.relations[index].region
            places[index] = read[0].points if everywhere else places_of(problem, index, _POINTS)
        for index, points in places.items():
            points, used = points[thinned(len(points), _POINTS)], list(spec.relations[index].terms)
            values = np.zeros((len(problem.terms), len(points)))
            values[used] = mean.values(problem.terms[used], points)
            found = np.log(widths_in(problem, index, points, values, unknowns[own]))
            row[part.columns] = np.fmin(row[part.columns], np.where(found < np.inf, found, np.nan))
    with np.errstate(invalid="ignore"):
        widths = np.exp(np.nansum(logs, axis=0) / np.sum(np.isfinite(logs), axis=0))
    # One that no such relation holds, as the place of a source, has only its own size to go by.
    params = unknowns[: len(widths)]
    return SHARE * np.where(np.isfinite(widths), widths, np.abs(params) + (params == 0))
