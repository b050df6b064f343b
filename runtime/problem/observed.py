"""A series of readings, pooled by site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import span_of, thinned
from pdekern.runtime.problem.correlation import Correlation
from pdekern.runtime.problem.data import Series

FAR_BELOW = 0.01  # of the least reading
_SHORT, _LONG = 20_000, 200_000  # rows


@dataclass(frozen=True, eq=False)
class Observed:
    """A series with its repeats pooled, which loses nothing under normal noise."""

    name: str
    points: Array  # distinct, but for a few in a long series
    values: Array  # the mean at each
    counts: Array  # of readings at each, or their weights, scaled to the same sum
    scatter: float  # the sum of squares about those means
    known: float | None = None  # the noise of a reading whose count is 1, unless it is to be estimated
    logged: bool = False  # the values are logarithms
    extent: Array | None = None  # the `span` of the sites that these stand for, if they are binned
    correlation: Correlation | None = None  # of the noise, where that is in the likelihood
    working: bool = False  # the values and counts stand for a likelihood that is not normal
    floor: float | None = None  # below which `logarithm` is straight, if the values do not tell it

    @cached_property
    def spread(self) -> float:
        return float(self.values.std() or abs(self.values.mean()) or 1.0)

    @cached_property
    def span(self) -> Array:
        """The (2, coordinates) corners of the box that holds the sites."""
        return span_of(self.points) if self.extent is None else self.extent

    @cached_property
    def repeats(self) -> float:
        """The degrees of freedom in `scatter`. Bins have none, since the field changes within them."""
        return float(self.counts.sum() - len(self.counts)) if self.extent is None else 0.0

    def whiten(self, columns: Array) -> Array:
        """(sites, columns), scaled and filtered so that their noise is white, with one reading's sd."""
        scaled = np.sqrt(self.counts)[:, None] * columns
        return self.correlation.whiten(scaled) if self.correlation else scaled

    def precision(self, columns: Array) -> Array:
        """The inverse covariance of noise of unit size, applied to (sites, columns)."""
        white = self.whiten(columns)
        return np.sqrt(self.counts)[:, None] * (
            self.correlation.whiten(white, True) if self.correlation else white
        )


def logarithm(observed: Observed, values: Array) -> tuple[Array, Array]:
    """With its slope.

    Far below any reading it goes on as a straight line, so that a poor trial stays finite.
    """
    safe = np.maximum(values, observed.floor or FAR_BELOW * np.exp(observed.values.min()))
    return np.log(safe) + values / safe - 1, 1 / safe


def pooled(
    series: Series, weights: Array | None = None, sites: tuple[Array, Array] | None = None
) -> Observed:
    """`sites` is what `grouped` gives, if that is at hand."""
    points, site = sites or grouped(series)
    weights = np.ones(len(site)) if weights is None else weights / weights.mean()
    if points is series.points:
        return Observed(series.name, points, series.values, weights, 0.0)
    counts = np.bincount(site, weights)
    means = np.bincount(site, weights * series.values) / counts
    return Observed(series.name, points, means, counts, float(weights @ (series.values - means[site]) ** 2))


def grouped(series: Series) -> tuple[Array, Array]:
    """As `distinct_sites`, but a long series with hardly a repeat is left as it is, to save sorting it."""
    rows = len(series.points)
    if rows > _LONG:
        # A site that is read twice has both readings in a sample of 1/k with a chance of 1/k^2.
        count = int(30 * np.sqrt(rows))
        sample = series.points.take(np.random.default_rng(0).choice(rows, count, replace=False), axis=0)
        if count - len(distinct_sites(sample)[0]) < 3:
            return series.points, np.arange(rows)
    return distinct_sites(series.points)


def distinct_sites(points: Array) -> tuple[Array, Array]:
    """The distinct rows, in an order that does not depend on the table's, and which of them each row is."""
    if len(points) <= _SHORT:
        order = np.lexsort(points.T[::-1])
    else:  # one sort, along a direction that no grid lines up with
        lower, upper = span_of(points)
        slant = np.pi ** -np.arange(points.shape[1]) / np.where(upper > lower, upper - lower, 1.0)
        order = np.argsort((points - lower) @ slant)
    ordered, site = points.take(order, axis=0), np.empty(len(points), np.intp)
    new = np.arange(len(points)) == 0
    for column in ordered.T:
        new[1:] |= column[1:] != column[:-1]
    site[order] = np.cumsum(new) - 1
    return ordered.compress(new, axis=0), site


def merged(name: str, parts: Sequence[Observed]) -> Observed:
    points, values, counts = (
        np.concatenate([getattr(p, key) for p in parts]) for key in ("points", "values", "counts")
    )
    return Observed(name, points, values, counts, sum(part.scatter for part in parts))


def subset(observed: Observed, sites: int) -> Observed:
    if len(observed.points) <= sites:
        return observed
    return rows_of(observed, thinned(len(observed.points), sites))


def rows_of(observed: Observed, kept: Array) -> Observed:
    """These sites, with the part of the repeats' scatter that they carry on average."""
    scatter = observed.scatter * np.sum(observed.counts[kept] - 1) / max(np.sum(observed.counts - 1), 1)
    return replace(
        observed,
        points=observed.points[kept],
        values=observed.values[kept],
        counts=observed.counts[kept],
        scatter=max(scatter, 0.0),
        correlation=None,
    )
