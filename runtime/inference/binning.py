"""A long table, fitted through the means of small cells.

A cell's mean reading is compared with the model's mean over the same sites. The solver sees one reading at
the cell's centre, shifted by what the fitted field differs there from its own mean. That shift hardly depends
on the fit, so a pass or two over the rows fix it, and binning then leaves no bias.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.runtime.gp.fields import Mean
from pdekern.runtime.inference.cells import Cells
from pdekern.runtime.inference.tuning import BENT, STEEP
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.domain import inside
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Budget


@dataclass(frozen=True, eq=False)
class Bins:
    """Of one run. A series whose cells are None stays as it is."""

    whole: Problem
    cells: tuple[Cells | None, ...]
    shifts: tuple[Array | float, ...]
    most: int  # cells of each series
    passes: int = 0

    @classmethod
    def of(cls, problem: Problem, budget: Budget) -> "Bins":
        long, cells = [one for one in problem.observed if not problem.is_nonlocal(one.name)], []
        needed, series = sum(len(one.points) for one in long) > budget.whole, max(len(long), 1)
        for one in problem.observed:
            binned = needed and one in long and len(one.points) > budget.first // series
            cells.append(
                Cells.resolving(one, budget.first // series, budget.finest / series) if binned else None
            )
        return cls(problem, tuple(cells), (0.0,) * len(cells), budget.most // series)

    @property
    def active(self) -> bool:
        return any(own is not None for own in self.cells)

    @cached_property
    def problem(self) -> Problem:
        """What the solver sees."""
        if not self.active:
            return self.whole
        return self.whole.with_series([
            one if own is None else replace(
                one, points=self._places(own), values=own.mean(one.values) + shift, counts=own.counts,
                scatter=0.0, extent=one.span,
            )
            for one, own, shift in zip(self.whole.observed, self.cells, self.shifts, strict=True)
        ])  # fmt: skip

    def with_whole(self, problem: Problem) -> "Bins":
        """For the same sites, with other weights or functions."""
        pairs = zip(problem.observed, self.cells, strict=True)
        cells = tuple(own if own is None or own.observed is one else Cells(one, own.of) for one, own in pairs)
        return replace(self, whole=problem, cells=cells)

    def fitted(self, mean: Mean, unknowns: Array, residuals: Array) -> list[Array]:
        """For each whole series, the fitted value at every site. `residuals` are those of `problem`."""
        each = zip(self.whole.observed, self.cells, self.problem.by_series(residuals), strict=True)
        return [
            o.values - r if own is None else self._read(mean, unknowns, o, o.points) for o, own, r in each
        ]

    def following(self, mean: Mean, unknowns: Array, fitted: list[Array] | None) -> "Bins":
        """With the shifts that this field gives: roughly, from a few points in each cell, or from its
        `fitted` values at every site, and then with smaller cells where it is steep.
        """
        cells, shifts = list(self.cells), list(self.shifts)
        for k, own in enumerate(self.cells):
            while own is not None:
                one, finer = own.observed, own
                if fitted is None:
                    means = np.mean(
                        [self._read(mean, unknowns, one, points) for points in own.stand_ins()], axis=0
                    )
                else:
                    means, variances = own.moments(fitted[k])
                cells[k], shifts[k] = own, self._read(mean, unknowns, one, self._places(own)) - means
                if fitted is not None and self.passes <= 2:
                    excess = np.maximum(variances / STEEP**2, (shifts[k] / BENT) ** 2) - one.spread**2
                    # A part of the room at a time, so that some is left for the pieces that are still steep.
                    finer = own.split(own.counts * excess, (len(own) + self.most) // 2)
                own = None if finer is own else finer
        return replace(self, cells=tuple(cells), shifts=tuple(shifts), passes=self.passes + 1)

    def hidden(self, fitted: list[Array]) -> float:
        """The part of the field's variance that lies within cells, and so informs no estimate."""
        pairs = zip(self.cells, fitted, strict=True)
        return max((own.part_within(values) for own, values in pairs if own is not None), default=0.0)

    def _places(self, cells: Cells) -> Array:
        """A cell's centre may fall in a hole of the domain."""
        return np.where(inside(self.whole, cells.centres)[:, None], cells.centres, cells.members)

    def _read(self, mean: Mean, unknowns: Array, observed: Observed, points: Array) -> Array:
        problem, spec = self.whole, self.whole.spec
        if observed.name in spec.fields and not observed.logged:
            return mean.values(problem.terms[[spec.fields.index(observed.name)]], points)[0]
        let, values = spec.lets.get(observed.name), np.zeros((len(problem.terms), len(points)))
        used = [spec.fields.index(observed.name)] if let is None else list(spec.relations[let].terms)
        values[used] = mean.values(problem.terms[used], points)
        return problem.measured(observed, points, values, unknowns).value
