"""The generated kernel at given hyperparameters, on a domain that may be periodic, and sums of it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from pdekern.runtime.gp.fields import Level
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.observed import distinct_sites
from pdekern.runtime.problem.spec import Side, Spec

_NEGLIGIBLE = 1e-17  # a correlation whose derivatives too are below any nugget
_DISTANCES = np.arange(1, 161) / 16  # in periods, at which the kernel's reach is sought
_ENTRIES = 500_000  # of a block that is held at one time


@dataclass(frozen=True, eq=False)
class Covariance:
    """Along a coordinate whose period is not zero, the kernel is summed over its images."""

    spec: Spec
    hyper: Array
    periods: Array | None = None

    def __call__(self, left: Side, right: Side, gradient: bool = False) -> Array:
        """As `Spec.covariance`."""
        if not self._shifts:
            return self.spec.covariance(left, right, self.hyper, gradient)
        left, right = self._wrapped(left), self._wrapped(right)
        total = self.spec.covariance(left, right, self.hyper, gradient)
        for shift in self._shifts:
            rows, columns = self._near(left[2] + shift), self._near(right[2] - shift)
            if len(rows) and len(columns):
                moved = left[0], left[1][:, rows], left[2][rows] + shift
                others = right[0], right[1][:, columns], right[2][columns]
                total[..., rows[:, None], columns] += self.spec.covariance(
                    moved, others, self.hyper, gradient
                )
        return total

    @cached_property
    def _reach(self) -> Array:
        """Along each periodic coordinate. It is zero for a kernel that has the period already."""
        assert self.periods is not None
        fields, reach = self.spec.terms[: len(self.spec.fields)], np.zeros(len(self.periods))
        for axis, step in enumerate(np.diag(self.periods)):
            for term in fields[:, None] if step.any() else ():
                sides = (term, 1.0, 0 * step[None]), (term, 1.0, np.append(0, _DISTANCES)[:, None] * step)
                first, *others = self.spec.covariance(*sides, self.hyper)[0]
                if not np.isclose(others[-1], first, 1e-9, 0):
                    felt = np.count_nonzero(np.abs(others[:-1]) > _NEGLIGIBLE * first)
                    reach[axis] = max(reach[axis], _DISTANCES[felt] * step[axis])
        return reach

    @cached_property
    def _shifts(self) -> list[Array]:
        if self.periods is None:
            return []
        counts = np.ceil(self._reach / np.where(self.periods, self.periods, 1)).astype(int)
        return [self.periods * k for k in product(*(range(-n, n + 1) for n in counts)) if any(k)]

    def _wrapped(self, side: Side) -> tuple[Array, Array, Array]:
        assert self.periods is not None
        terms, coefficients, points = side
        turns = np.floor(points / np.where(self.periods, self.periods, np.inf))
        return terms, np.broadcast_to(coefficients, (len(terms), len(points))), points - turns * self.periods

    def _near(self, points: Array) -> Array:
        """Which of them the kernel links to the first period."""
        assert self.periods is not None
        beyond = np.abs(points - self.periods / 2) - self.periods / 2
        return np.flatnonzero(np.all((beyond <= self._reach) | (self.periods == 0), axis=1))


@dataclass(frozen=True, eq=False)
class Expansion:
    """Each field's level, plus its covariance with a sum of the terms at some points."""

    covariance: Covariance
    means: Array
    coefficients: Array  # (terms, n)
    points: Array

    @cached_property
    def _side(self) -> Side:
        """With each point once, since a system's equations share theirs."""
        points, site = distinct_sites(self.points)
        merged = np.array([np.bincount(site, row) for row in self.coefficients])
        return self.covariance.spec.terms, merged, points

    def values(self, terms: Array, points: Array) -> Array:
        out, side = Level(self.means).values(terms, points), self._side
        for part in panels(len(points), _ENTRIES // len(side[2]) + 1):
            for row, term in zip(out, terms, strict=True):
                row[part] += self.covariance((term[None], 1.0, points[part]), side).sum(axis=1)
        return out


def panels(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
