"""Where the equations and conditions are imposed, and how well they hold elsewhere."""

import contextlib
from dataclasses import replace

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.gp.fields import Level, Mean
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.domain import places_of
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.tuning import MOST_COLLOCATION, SHORTEST, WINDOW_POINTS, WORST_RESIDUAL

Places = list[tuple[int, Array]]  # a relation, and the points where it is imposed


def domain_counts(
    problem: Problem, lengths: Array, density: float, most: int = MOST_COLLOCATION
) -> dict[int, int]:
    """Points for each relation of a small domain, in proportion to the kernel lengths in its region."""
    wanted: dict[int, float] = {}
    for index in problem.constraints:
        along = _along(problem, index, 3 / lengths, 7)
        # With more coordinates, points serve several directions at once.
        wanted[index] = density * np.prod(along) * (2.0, 2.0, 1.0, 0.4, 0.1)[len(along)]
    return capped(problem, wanted, most)


def window_counts(problem: Problem, lengths: Array, density: float) -> dict[int, float]:
    """The same for a window: about the fewest that tell the field anything new."""
    each = {index: _along(problem, index, 1 / lengths, 1) for index in problem.constraints}
    return {index: density * WINDOW_POINTS[len(along)] * np.prod(along) for index, along in each.items()}


def capped(problem: Problem, wanted: dict[int, float], most: float) -> dict[int, int]:
    """At most so many for the equations, and as many for the conditions."""
    totals = np.bincount([problem.is_equation(index) for index in wanted], list(wanted.values()))
    return {
        i: int(np.ceil(n * min(1, most / totals[int(problem.is_equation(i))]))) for i, n in wanted.items()
    }


def placed(problem: Problem, counts: dict[int, int], skip: int = 0, partly: bool = False) -> Places:
    """If the problem is only `partly` the model's, a relation may hold nowhere in it."""
    places = []
    for index, count in counts.items():
        with contextlib.suppress(*(FitError,) * partly):
            places.append((index, places_of(problem, index, count, skip, 0.5)))
    return places


def followed(prior: Hyperprior, lengths: Array) -> Hyperprior:
    """With each of the (fields, coordinates) log lengths shrinking no further than points laid for it can
    follow.
    """
    least = np.append(
        np.pad(lengths + np.log(SHORTEST), ((0, 0), (1, 0)), constant_values=np.nan), [np.nan] * 2
    )
    # Room is left below a periodic coordinate's bound.
    return replace(prior, lower=np.where(np.isnan(least), prior.lower, np.minimum(least, prior.upper - 1)))


def values_at(problem: Problem, mean: Mean, places: Places) -> list[Array]:
    """The (terms, n) values for each relation. Only the terms that are read are right."""
    sets: dict[bytes, set[int]] = {}  # the equations of a system share their points
    for index, points in places:
        sets.setdefault(points.tobytes(), set()).update(problem.spec.relations[index].terms)
    found: dict[bytes, Array] = {}
    for _, points in places:
        if (key := points.tobytes()) not in found:
            found[key], used = np.zeros((len(problem.terms), len(points))), sorted(sets[key])
            found[key][used] = mean.values(problem.terms[used], points)
    return [found[points.tobytes()] for _, points in places]


def squares_between(problem: Problem, mean: Mean, unknowns: Array, lengths: Array, partly: bool) -> Array:
    """At fresh points, the (2, relations) sums of squares of each relation, and of the size of its terms."""
    sums = np.zeros((2, len(problem.spec.relations)))
    counts = domain_counts(problem, lengths, 0.2, 300 if partly else MOST_COLLOCATION)
    places = placed(problem, counts, 10 * MOST_COLLOCATION, partly)
    for (index, points), values in zip(places, values_at(problem, mean, places), strict=True):
        inner = points if problem.is_equation(index) else places[0][1][:200]
        own = values if inner is points else mean.values(problem.terms, inner)
        swings = own - Level(problem.scales[:, 0]).values(problem.terms, inner)
        relation = problem.relation(index, points, values, unknowns)
        sizes = np.sqrt(np.mean(swings**2, axis=1)) @ np.abs(relation.by_terms)
        sums[:, index] = relation.value @ relation.value, sizes @ sizes
    return sums


class Residual:
    """The error of a collocation: the worst relation between its points, over the size of its terms."""

    changes = None

    def __init__(self, problem: Problem, squares: Array, noise: Array, description: str) -> None:
        shares = np.sqrt(squares[0] / np.where(squares[1], squares[1], 1.0))
        self.worst, name = float(shares.max()), problem.spec.relations[shares.argmax()].name
        least = min(sd / one.spread for sd, one in zip(noise, problem.observed, strict=True))
        self.size = self.worst / float(np.clip(least, 1e-3, 0.05))
        self.fault = None
        if not self.worst <= WORST_RESIDUAL:
            self.fault = (
                f"between {description}, '{name}' is off by {min(self.worst, 1):.0%} of its terms. The "
                "field may have a step, a front or scales far apart, which one kernel cannot follow. Use any "
                "symmetry to drop a coordinate, and give the conditions that you know"
            )


def _along(problem: Problem, index: int, rates: Array, extra: float) -> Array:
    widths = np.ptp(problem.region(index), axis=0)
    along = (rates * widths + extra)[widths > 0]
    if problem.spec.relations[index].edge is not None:  # an edge goes all the way round
        along = np.sort(along)[1:] * 3 ** (1 / max(len(along) - 1, 1))
    return along
