"""What there is to draw of a fit: one quantity in one run, with its readings and their noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.data import Run, Series
from pdekern.runtime.problem.observed import distinct_sites
from pdekern.runtime.problem.scatter import Scatter
from pdekern.runtime.results.prediction import Prediction, shown_range
from pdekern.tables import Layout
from pdekern.tables.points import OwnNames

if TYPE_CHECKING:
    from pdekern.result import Fit

Z95 = 1.959964
MOST_RESIDUALS = 6000  # each costs a prediction
MOST_LINES = 6
LEAST_ON_A_LINE = 4
FULL_PROFILE = 12  # sites; with as many, a profile in space is preferred to a longer record in time

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Lines:
    """Some of the straight lines, parallel to one axis, on which a series was read."""

    along: int
    rows: list[Rows]  # of the series, for each line that is shown
    total: int


class View:
    """A field, a `let` or an unknown function in one run. Points have a column for every coordinate."""

    def __init__(self, fit: "Fit", layout: Layout, name: str, run: Run) -> None:
        self.is_law = layout.seen_by(name) is not layout  # a function of a field, drawn along that field
        layout = layout.seen_by(name)
        self.fit, self.layout, self.name, self.run = fit, layout, name, run
        self.axes = [layout.coordinates.index(axis) for axis in layout.axes_of(name)]
        self.series = next((each for each in run.series if each.name == name), None)
        self.is_lognormal = name in layout.lognormal
        self.run_name = f"{','.join(layout.runs)} = {run.label}" if layout.runs else ""

    @property
    def readings(self) -> Series:
        assert self.series is not None
        return self.series

    @cached_property
    def box(self) -> Array:
        """Readings on the one face of a half-line give it no length, so it is drawn over a unit of it."""
        box = self.fit.box.copy()
        if self.is_law:
            box[:, 0] = shown_range(self.fit.findings.outcomes[0], self.name)
        for axis in np.flatnonzero(box[0] == box[1]):
            is_open_below = (self.layout.ranges[axis] or [None])[0] == -np.inf
            box[:, axis] += (-1, 0) if is_open_below else (0, 1)
        return box

    @cached_property
    def sites(self) -> Array:
        """A sample of where this quantity was read or, if it never was, of where the others were."""
        if self.is_law:
            return np.linspace(self.box[0], self.box[1], 20)
        parts = [self.series] if self.series else self.run.series
        return np.vstack([each.points[thinned(len(each.points), 20_000)] for each in parts])

    @cached_property
    def read_at(self) -> Array:
        """A sample of the sites that inform it: for an unknown function, those of all series and runs."""
        if self.series:
            return self.sites
        if self.is_law:
            read = [
                each.values
                for run in self.fit.reading.runs
                for each in run.series
                if each.name == self.layout.coordinates[0]
            ]
            values = np.concatenate([np.zeros(0), *read])
            return np.tile(values[thinned(len(values), 20_000), None], len(self.layout.coordinates))
        runs = self.fit.reading.runs if self.name in self.layout.unknowns else [self.run]
        placed = [each for run in runs for each in run.series if each.name not in self._nonlocal]
        parts = [each.points[thinned(len(each.points), 20_000)] for each in placed]
        return np.vstack([self.sites[:0], *parts])

    @cached_property
    def middle(self) -> Array:
        """A real site near the middle of the rest, so that a slice through it meets the domain."""
        offsets = (self.sites - np.median(self.sites, axis=0)) / np.ptp(self.box, axis=0)
        return self.sites[np.argmin((offsets**2).sum(axis=1))]

    def axis_label(self, axis: int) -> str:
        name = self.layout.coordinates[axis]
        unit, origin = (self.fit.reading.clock or {}).get(name) or self.layout.dates[axis] or ("", "")
        since = (
            f" since {origin.removesuffix(':00').removesuffix('T00:00').replace('T', ' ')}" if origin else ""
        )
        return f"{name} ({unit}{since})" if unit else name

    def place_name(self, point: Array, axes: Sequence[int]) -> str:
        """Such as "t = 2, y = 0.5", with digits enough for a range that lies far from zero."""
        widths = np.ptp(self.box, axis=0)
        digits = 3 + np.log10(np.maximum(np.abs(point) / widths, 1)).round().astype(int)
        return ", ".join(
            f"{self.layout.coordinates[a]} = {float(f'{point[a]:.{digits[a] + 1}g}'):.12g}" for a in axes
        )

    def is_logarithmic(self, axis: int) -> bool:
        """Whether the sites are spread over decades, so that a linear axis would pile most of them up."""
        places = np.unique(self.sites[:, axis])
        if len(places) < 5 or places[0] <= 0:
            return False
        return bool(places[-1] > 50 * places[0] and np.median(places) < 0.15 * places[-1])

    @cached_property
    def spans_decades(self) -> bool:
        """Whether the readings call for a logarithmic scale, with even the least of them clear of noise."""
        if self.series is None or (least := self.series.values.min()) <= 0:
            return False
        most = self.series.values.max()
        if self.is_lognormal:
            return bool(most > 50 * least)
        return bool(
            most > 300 * least and least > 2 * self.noise and np.median(self.series.values) < most / 10
        )

    def span(self, axis: int) -> tuple[float, float]:
        lower, upper = self.box[:, axis]
        if self.is_logarithmic(axis):
            lower = max(lower, 0.8 * self.sites[:, axis].min())
        if len(self.fit.reading.runs) > 1 and self.name not in self.layout.unknowns:
            # A short run says nothing of the time for which only a longer one went on.
            last = max(each.points[:, axis].max() for each in self.run.series)
            is_open_time = (
                self.layout.coordinates[axis] == "t" and (self.layout.ranges[axis] or [None])[0] is None
            )
            upper = last if is_open_time and last > lower else upper
        return float(lower), float(upper)

    def steps(self, axis: int, count: int) -> Array:
        return (np.geomspace if self.is_logarithmic(axis) else np.linspace)(*self.span(axis), count)

    def count_along(self, axis: int) -> int:
        return len(np.unique(self.sites[:, axis]))

    def contains(self, points: Array) -> NDArray[np.bool_]:
        """An integral, or a function of one coordinate, has values where its own points are outside."""
        if self.name in self._nonlocal or (len(self.axes) == 1 and self.name in self.layout.unknowns):
            return np.ones(len(points), bool)
        is_shared = not self.layout.runs or self.name in self.layout.unknowns
        return self.fit.contains(points, None if is_shared else self.run.label)

    def predict(self, points: Array) -> Prediction:
        """NaN outside the domain."""
        mean, sd = np.full((2, len(points)), np.nan)
        inside = self.contains(points)
        if inside.any():
            table = OwnNames({self.layout.coordinates[axis]: points[inside, axis] for axis in self.axes})
            guess = self.fit.predict(table, of=self.name, run=self.run.label if self.layout.runs else None)
            mean[inside], sd[inside] = guess.mean, guess.sd
        return Prediction(*(np.where(np.isfinite(each), each, np.nan) for each in (mean, sd)))

    @property
    def _nonlocal(self) -> set[str]:
        """The lets that are integrals, or are made of values from elsewhere."""
        module = self.fit.model.module
        parts = {k for k, each in enumerate(module.FUNCTIONS) if each["kind"] == "part"}
        return {r["name"] for r in module.RELATIONS if r["integral"] or parts.intersection(r["given"])}

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """Those of an unknown function."""
        own = [each for each in self.fit.model.module.FUNCTIONS if each["name"] == self.name]
        return (own[0]["lower"], own[0]["upper"]) if own else (-np.inf, np.inf)

    @property
    def is_positive(self) -> bool:
        return self.bounds == (0, np.inf)

    @cached_property
    def noise(self) -> float:
        """The size of a reading's noise; zero if it has none, or one for each row."""
        if self.series is None or self.series.sd is not None:
            return 0.0
        return float(self.fit.noise.get(f"{self.name}[{self.run.label}]", self.fit.noise.get(self.name, 0.0)))

    @cached_property
    def noise_reach(self) -> float:
        """How many times its size the noise stays within, 95% of the time."""
        metadata = self.fit.model.module.NOISE.get(self.name, {})
        return float(stdtrit(metadata["df"], 0.975)) if metadata.get("family") == "student" else Z95

    def fit_band(self, guess: Prediction) -> tuple[Array, Array]:
        """The 95% interval, cut at the bounds of an unknown function."""
        lower, upper = self.bounds
        return np.maximum(guess.mean - Z95 * guess.sd, lower), np.minimum(guess.mean + Z95 * guess.sd, upper)

    def reading_band(self, mean: Array, sd: Array | float, noise: Array | float) -> tuple[Array, Array]:
        """Where 95% of readings should fall."""
        below = above = self.noise_reach * noise
        if self.is_lognormal:
            below, above = mean * np.expm1(-below), mean * np.expm1(above)
        return mean - np.hypot(Z95 * sd, below), mean + np.hypot(Z95 * sd, above)

    def band_at(self, points: Array, mean: Array, sd: Array | float) -> tuple[Array, Array]:
        """As `reading_band`, for the noise that a reading at each point would have."""
        if not self.is_varied:
            return self.reading_band(mean, sd, self.noise)
        scatter, fitted, theta = self._scatter(Series(self.name, points, np.nan_to_num(mean)), mean)
        ends = scatter.band(fitted, theta, 0.95)
        below, above = (np.exp(ends) if self.is_lognormal else ends) - mean
        return mean - np.hypot(Z95 * sd, below), mean + np.hypot(Z95 * sd, above)

    @cached_property
    def is_varied(self) -> bool:
        """Whether the size of the noise follows the value or a formula."""
        spec = self.fit.findings.study.spec
        return spec.is_counted(self.name) or spec.noise_formula(self.name) is not None

    def _scatter(self, series: Series, mean: Array) -> tuple[Scatter, Array, Array]:
        """With the fitted values and the parameters that its methods take."""
        part = next(part for part in self.fit.findings.study.parts if part.label == self.run.label)
        own = [part.problem.spec.parameters[k] for k in part.problem.spec.noise_parameters(self.name)]
        theta = [self.fit.params[f"{one.name}[{part.label}]" if one.per_run else one.name] for one in own]
        with np.errstate(all="ignore"):
            return (
                Scatter.of(part.problem.spec, series, part.problem),
                np.log(mean) if self.is_lognormal else mean,
                np.array(theta),
            )

    @cached_property
    def checked(self) -> Rows:
        """The rows whose residuals are drawn."""
        return thinned(len(self.readings.values), MOST_RESIDUALS)

    @cached_property
    def fitted(self) -> Array:
        points, site = distinct_sites(self.readings.points[self.checked])
        return self.predict(points).mean[site]

    @cached_property
    def residuals(self) -> Array:
        """On the scale where the noise is the same for every row. A censored reading has none."""
        values, sd, sides = self.readings.values[self.checked], self.readings.sd, self.readings.sides
        if self.is_varied:
            series = Series(self.name, self.readings.points[self.checked], values)
            scatter, fitted, theta = self._scatter(series, self.fitted)
            misses = scatter.scores(fitted, theta)
        elif self.is_lognormal:
            misses = np.log(values / np.where(self.fitted > 0, self.fitted, np.nan))
        else:
            misses = values - self.fitted
        misses = misses if sd is None else misses / sd[self.checked]
        return misses if sides is None else np.where(sides[self.checked], np.nan, misses)

    @property
    def residual_label(self) -> str:
        if self.is_varied:
            return "quantile residual"
        miss = "log(reading / fit)" if self.is_lognormal else "reading − fit"
        return miss if self.readings.sd is None else f"{miss}, in standard deviations"

    @property
    def residual_reach(self) -> float:
        if self.is_varied:
            return Z95
        return self.noise_reach * (self.noise if self.readings.sd is None else 1.0)

    @cached_property
    def lines(self) -> Lines | None:
        """None where the sites are scattered."""
        points, best, merit = self.readings.points, None, (False, 0.0)
        sites = distinct_sites(points)[0]
        for axis in self.axes:
            length = len(sites) / len(distinct_sites(self._across(sites, axis))[0])
            is_profile = self.layout.coordinates[axis] != "t" and length >= FULL_PROFILE
            if length >= LEAST_ON_A_LINE and (is_profile, length) > merit:
                best, merit = axis, (is_profile, length)
        if best is None:
            return None
        places, line = distinct_sites(self._across(points, best))
        sizes = np.bincount(line)
        shown = np.arange(len(places))
        if len(shown) > MOST_LINES + 2:
            shown = np.flatnonzero(sizes >= np.median(sizes) / 2)
            if len(self.axes) > 2:  # even steps through a grid of lines could all fall on one nodal plane
                swings = np.bincount(line, (self.readings.values - np.median(self.readings.values)) ** 2)
                shown = shown[np.argsort((swings / sizes)[shown])]
            # The outermost lines are often boundaries, which show little.
            shown = np.unique(shown[((np.arange(MOST_LINES) + 0.5) / MOST_LINES * len(shown)).astype(int)])
        return Lines(best, [np.flatnonzero(line == each) for each in shown], len(places))

    def _across(self, points: Array, axis: int) -> Array:
        return points[:, [other for other in self.axes if other != axis]]


def thinned(count: int, most: int) -> Rows:
    """At most so many rows, chosen at random because a regular choice would alias with a grid."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
