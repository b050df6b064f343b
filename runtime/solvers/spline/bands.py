"""The banded matrices of a run of time steps: assembly, factorisation, and solves from step to step.

A step's rows are (site, stage) and its columns (coefficient, stage). Matrices are stored as LAPACK's are.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import arithmetic, index, subroutine

_MANY = 12  # right sides from which it pays to sweep across them
_BLOCKED = 100  # diagonals from which LAPACK's blocks gain more than skipping zeros does


class Stencils(NamedTuple):
    """Each term at each site is a weighted sum of coefficients, then differentiated in time if `timed`."""

    columns: Array  # (terms, sites, width) indices
    weights: Array
    timed: Array  # (terms,) flags
    rates: Array  # (stages, 1 + stages): the derivative on a step of length 1, from its start and its stages
    below: int  # diagonals of a step's matrix
    above: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rates) * self.columns.shape[1], 2 * self.below + self.above + 1

    def values(self, field: Array, lengths: Array) -> Array:
        """The terms as (terms, nodes, sites). `field` has the stages of these steps, after their start."""
        out = np.empty((len(self.timed), len(lengths) * len(self.rates), self.columns.shape[1]))
        _values(*self[:4], lengths, field, out)
        return out


class Bands:
    """The factors of consecutive steps of these lengths. `partials` is (terms, nodes, sites)."""

    def __init__(self, stencils: Stencils, partials: Array, lengths: Array, twins: Array) -> None:
        """Each step shares the factor of its twin, which is the first step that is like it."""
        self._stencils = tuple(stencils)  # Numba is slow to tell the type of a named tuple
        own = np.flatnonzero(twins == np.arange(len(twins)))
        size, below, above = stencils.shape[0], stencils.below, stencils.above
        factors, scales = np.zeros((len(own), *stencils.shape)), np.empty((len(own), size))
        pivots, extents = np.empty((len(own), size), np.int32), np.empty((len(own), size, 2), np.int32)
        _assemble(self._stencils, partials, lengths, own, factors, scales)
        if below < _BLOCKED:
            singular = _factorise(factors, pivots, below, above)
        else:
            singular = False
            for factor, rows in zip(factors, pivots, strict=True):
                _, rows[:], failed = lapack.dgbtrf(factor.T, below, above, overwrite_ab=True)
                singular |= bool(failed)
        if singular:
            raise np.linalg.LinAlgError("singular")
        _measure(factors, below + above, extents)
        self._factors = factors, pivots, extents, scales, own.searchsorted(twins)

    def solve(self, partials: Array, lengths: Array, right: Array, transposed: bool) -> None:
        """In place. `right` is (nodes, sites, columns), and begins with the start if the steps have one."""
        (_march_back if transposed else _march)(self._stencils, self._factors, partials, lengths, right)


@arithmetic
def twin_steps(partials: Array, lengths: Array, twins: Array) -> None:
    """For each step, the first with the same length and partials."""
    stages = partials.shape[1] // len(lengths)
    for step in range(len(lengths)):
        twins[step], tried = step, 0
        for other in range(step):
            if twins[other] != other or abs(lengths[other] - lengths[step]) > 1e-11 * lengths[step]:
                continue
            same, tried = True, tried + 1
            for term in range(len(partials)):
                for stage in range(stages if same else 0):
                    for site in range(partials.shape[2]):
                        mine = partials[term, step * stages + stage, site]
                        same &= mine == partials[term, other * stages + stage, site]
            if same:
                twins[step] = other
            if same or tried == 8:  # the partials change with time
                break


@arithmetic
def _values(
    columns: Array, weights: Array, timed: Array, rates: Array, lengths: Array, field: Array, out: Array
) -> None:
    stages, start = len(rates), len(field) - out.shape[1]
    plain = np.empty(len(field))
    for term in range(len(timed)):
        for site in range(out.shape[2]):
            for node in range(len(field)):
                total = 0.0
                for k in range(columns.shape[2]):
                    total += weights[term, site, k] * field[node, index(columns[term, site, k])]
                plain[node] = total
            for step in range(len(lengths)):
                first = step * stages
                for stage in range(stages):
                    total = plain[index(first + stage + start)]
                    if timed[term]:
                        total = 0.0
                        for other in range(1, stages + 1):
                            total += rates[stage, other] * (plain[index(first + other)] - plain[index(first)])
                        total /= lengths[step]
                    out[term, index(first + stage), site] = total


@arithmetic
def _assemble(
    stencils: tuple, partials: Array, lengths: Array, steps: Array, bands: Array, scales: Array
) -> None:
    """Rows are scaled to one size, for the pivoting."""
    columns, weights, timed, rates, below, above = stencils
    stages, sums = len(rates), np.zeros(weights.shape[:2])
    for term in range(len(timed)):
        for site in range(weights.shape[1]):
            for k in range(weights.shape[2]):
                sums[term, site] += abs(weights[term, site, k])
    for n in range(len(steps)):
        first, pace = steps[n] * stages, 1.0 / lengths[steps[n]]
        for site in range(partials.shape[2]):
            for stage in range(stages):
                row, size = site * stages + stage, 1e-300
                for term in range(len(timed)):
                    partial = partials[term, first + stage, site]
                    partial *= rates[stage, stage + 1] * pace if timed[term] else 1.0
                    size += abs(partial) * sums[term, site]
                scales[n, row] = scale = 1.0 / size
                for term in range(len(timed)):
                    partial = partials[term, first + stage, site] * scale
                    for k in range(weights.shape[2] if partial != 0.0 else 0):
                        entry, column = partial * weights[term, site, k], columns[term, site, k] * stages
                        if entry == 0.0:
                            continue
                        place = below + above + row - column
                        if timed[term]:
                            for other in range(stages):
                                rate = rates[stage, other + 1] * pace
                                bands[n, index(column + other), index(place - other)] += entry * rate
                        else:
                            bands[n, index(column + stage), index(place - stage)] += entry


@arithmetic
def _factorise(bands: Array, pivots: Array, below: int, above: int) -> bool:
    """LAPACK's LU, but skipping zeros: an element's rows fill a small part of the band. True if singular."""
    size, middle = bands.shape[1], below + above
    multipliers = np.empty(below + 1)
    for n in range(len(bands)):
        for j in range(size):
            depth, pivot, largest = min(below, size - 1 - j), 0, 0.0
            while depth and bands[n, j, index(middle + depth)] == 0.0:
                depth -= 1
            for i in range(depth + 1):
                if abs(bands[n, j, index(middle + i)]) > largest:
                    pivot, largest = i, abs(bands[n, j, index(middle + i)])
            if largest == 0.0:
                return True
            pivots[n, j] = j + pivot
            lead = bands[n, j, middle + pivot]
            bands[n, j, middle + pivot] = bands[n, j, middle]
            bands[n, j, middle], inverse = lead, 1.0 / lead
            for i in range(depth):
                bands[n, j, index(middle + 1 + i)] *= inverse
                multipliers[i] = bands[n, j, index(middle + 1 + i)]
            for gap in range(1, min(middle + 1, size - j)):
                column, top = index(j + gap), index(middle - gap)
                lead = bands[n, column, top + index(pivot)]
                bands[n, column, top + index(pivot)] = bands[n, column, top]
                bands[n, column, top] = lead
                if lead != 0.0:
                    for i in range(depth):
                        bands[n, column, top + index(1 + i)] -= lead * multipliers[i]
    return False


@arithmetic
def _measure(factors: Array, middle: int, extents: Array) -> None:
    """How far each column's entries reach above and below the diagonal."""
    for n in range(len(factors)):
        for j in range(factors.shape[1]):
            up, down = min(middle, j), min(factors.shape[2] - 1 - middle, factors.shape[1] - 1 - j)
            while up and factors[n, j, index(middle - up)] == 0.0:
                up -= 1
            while down and factors[n, j, index(middle + down)] == 0.0:
                down -= 1
            extents[n, j, 0], extents[n, j, 1] = up, down


@arithmetic
def _march(stencils: tuple, factorised: tuple, partials: Array, lengths: Array, right: Array) -> None:
    columns, weights, timed, rates, below, above = stencils
    factors, pivots, extents, scales, which = factorised
    stages, start, (_, sites, count) = len(rates), len(right) - partials.shape[1], right.shape
    before, work = np.empty(count), np.empty((sites * stages, count))
    for step in range(len(lengths)):
        first, n = step * stages, which[step]
        for site in range(sites):
            for term in range(len(timed)):
                if not timed[term]:
                    continue
                for c in range(count):
                    before[c] = 0.0
                for k in range(weights.shape[2]):
                    weight, column = weights[term, site, k] / lengths[step], index(columns[term, site, k])
                    for c in range(count):
                        before[c] += weight * right[first, column, c]
                for stage in range(stages):
                    coupling = partials[term, first + stage, site] * rates[stage, 0]
                    for c in range(count):
                        right[first + 1 + stage, site, c] -= coupling * before[c]
            for stage in range(stages):
                row = site * stages + stage
                for c in range(count):
                    work[row, c] = right[first + start + stage, site, c] * scales[n, row]
        if count < _MANY:
            _sweep_each(factors[n], pivots[n], extents[n], below + above, work)
        else:
            _sweep_across(factors[n], pivots[n], extents[n], below + above, work)
        for site in range(sites):
            for stage in range(stages):
                for c in range(count):
                    right[first + start + stage, site, c] = work[site * stages + stage, c]


@subroutine
def _sweep_each(factor: Array, pivots: Array, extents: Array, middle: int, right: Array) -> None:
    size, count = right.shape
    x = np.empty((count, size))
    for j in range(size):
        for c in range(count):
            x[c, j] = right[j, c]
    for j in range(size):
        for c in range(count):
            lead = x[c, index(pivots[j])]
            x[c, index(pivots[j])] = x[c, j]
            x[c, j] = lead
            for i in range(extents[j, 1]):
                x[c, index(j + 1 + i)] -= lead * factor[j, index(middle + 1 + i)]
    for j in range(size - 1, -1, -1):
        up, inverse = extents[j, 0], 1.0 / factor[j, middle]
        for c in range(count):
            right[j, c] = lead = x[c, j] * inverse
            for i in range(up):
                x[c, index(j - up + i)] -= lead * factor[j, index(middle - up + i)]


@subroutine
def _sweep_across(factor: Array, pivots: Array, extents: Array, middle: int, right: Array) -> None:
    size, count = right.shape
    lead = np.empty(count)
    for j in range(size):
        pivot = index(pivots[j])
        for c in range(count):
            lead[c] = right[pivot, c]
            right[pivot, c] = right[j, c]
            right[j, c] = lead[c]
        for i in range(1, extents[j, 1] + 1):
            multiplier = factor[j, index(middle + i)]
            for c in range(count):
                right[index(j + i), c] -= multiplier * lead[c]
    for j in range(size - 1, -1, -1):
        inverse = 1.0 / factor[j, middle]
        for c in range(count):
            right[j, c] = lead[c] = right[j, c] * inverse
        for i in range(1, extents[j, 0] + 1):
            multiplier = factor[j, index(middle - i)]
            for c in range(count):
                right[index(j - i), c] -= multiplier * lead[c]


@arithmetic
def _march_back(stencils: tuple, factorised: tuple, partials: Array, lengths: Array, right: Array) -> None:
    """The transpose of `_march`."""
    columns, weights, timed, rates, below, above = stencils
    factors, pivots, extents, scales, which = factorised
    stages, start, (_, sites, count) = len(rates), len(right) - partials.shape[1], right.shape
    size, middle = sites * stages, below + above
    x = np.empty((count, size))
    for step in range(len(lengths) - 1, -1, -1):
        first, n = step * stages, which[step]
        for j in range(size):
            up = extents[n, j, 0]
            for c in range(count):
                total = right[first + start + j % stages, j // stages, c]
                for i in range(up):
                    total -= x[c, index(j - up + i)] * factors[n, j, index(middle - up + i)]
                x[c, j] = total / factors[n, j, middle]
        for j in range(size - 1, -1, -1):
            for c in range(count):
                total = x[c, j]
                for i in range(extents[n, j, 1]):
                    total -= x[c, index(j + 1 + i)] * factors[n, j, index(middle + 1 + i)]
                x[c, j] = x[c, index(pivots[n, j])]
                x[c, index(pivots[n, j])] = total
        for site in range(sites):
            for c in range(count):
                for stage in range(stages):
                    row = site * stages + stage
                    right[first + start + stage, site, c] = x[c, row] * scales[n, row]
                for term in range(len(timed)):
                    if not timed[term]:
                        continue
                    pull = 0.0
                    for stage in range(stages):
                        coupling = partials[term, first + stage, site] * rates[stage, 0] / lengths[step]
                        pull += coupling * right[first + 1 + stage, site, c]
                    for k in range(weights.shape[2]):
                        right[first, index(columns[term, site, k]), c] -= pull * weights[term, site, k]
