"""Panels with two coordinates on their axes: a field, its uncertainty and its residuals."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize

from pdekern.plots.curves import sample_note
from pdekern.plots.style import label, plain
from pdekern.plots.views import View
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.observed import distinct_sites
from pdekern.runtime.results.prediction import Prediction

MOST_CELLS = 9000
MOST_SITES_MARKED = 600


class Plane:
    """A view on a grid of cells across two coordinates, with any others held as they are at `through`."""

    def __init__(self, view: View, through: Array, cells: int = MOST_CELLS) -> None:
        self.view, self.through = view, through
        names = view.layout.coordinates
        self.pair = view.axes if len(view.axes) == 2 else [a for a in view.axes if names[a] != "t"][:2]
        self.held = [axis for axis in view.axes if axis not in self.pair]
        self.cells = cells

    @property
    def where(self) -> str:
        return f" at {self.view.place_name(self.through, self.held)}" if self.held else ""

    @cached_property
    def edges(self) -> list[Array]:
        """Finer along a coordinate with more sites, since a long record may hold many cycles."""
        wanted = np.clip([self.view.count_along(axis) for axis in self.pair], 70, 400)
        counts = wanted * min(1.0, np.sqrt(self.cells / wanted.prod()))
        return [self.view.steps(axis, int(count) + 1) for axis, count in zip(self.pair, counts, strict=True)]

    @cached_property
    def guess(self) -> Prediction:
        """At the centres of the cells, which keeps clear of a singularity on the boundary."""
        grids = np.meshgrid(*((edges[1:] + edges[:-1]) / 2 for edges in self.edges))
        points = np.tile(self.through, (grids[0].size, 1))
        points[:, self.pair] = np.column_stack([grid.ravel() for grid in grids])
        flat = self.view.predict(points)
        return Prediction(flat.mean.reshape(grids[0].shape), flat.sd.reshape(grids[0].shape))


def draw_field(axes: Axes, plane: Plane, title: str, peers: Sequence[Plane] = ()) -> None:
    """Peers share its scale of colours."""
    view = plane.view
    least, most = _limits(np.concatenate([each.guess.mean.ravel() for each in (plane, *peers)]))
    norm = Normalize(least, most)
    if view.spans_decades and most > (floor := max(least, view.readings.values.min())):
        norm = LogNorm(floor, most, clip=True)
    shown = plane.guess.mean.clip(norm.vmin or 0.0) if isinstance(norm, LogNorm) else plane.guess.mean
    mesh = axes.pcolormesh(*plane.edges, shown, norm=norm, cmap="viridis", rasterized=True)
    _finish(axes, plane, mesh, title, view.name)


def draw_uncertainty(axes: Axes, plane: Plane, title: str) -> None:
    view, (least, most) = plane.view, _limits(plane.guess.sd)
    is_wide = least > 0 and most > 30 * np.nanmedian(plane.guess.sd)
    norm = LogNorm(max(least, most / 1000), most) if is_wide else Normalize(0, most or 1.0)
    mesh = axes.pcolormesh(*plane.edges, plane.guess.sd, norm=norm, cmap="YlOrBr", rasterized=True)
    if view.series:
        points = view.series.points
        on_plane = np.all(points[:, plane.held] == plane.through[plane.held], axis=1)
        sites = distinct_sites(points[on_plane][:, plane.pair])[0]
        if len(sites) <= MOST_SITES_MARKED:
            axes.plot(
                *sites.T, ".", color="black", markersize=3, markeredgewidth=0, scalex=False, scaley=False
            )
    _finish(axes, plane, mesh, title, f"standard deviation of {view.name}")


def draw_residual_map(axes: Axes, plane: Plane, title: str) -> None:
    """The mean residual at each site: as cells where the sites fill a grid, and otherwise as dots."""
    view = plane.view
    sites, site = distinct_sites(view.readings.points[view.checked][:, plane.pair])
    means = np.bincount(site, view.residuals) / np.bincount(site)
    style: dict[str, Any] = {"norm": CenteredNorm(0, _limits(np.abs(means))[1] or 1.0), "cmap": "RdBu_r"}
    (across, column), (up, row) = (np.unique(each, return_inverse=True) for each in sites.T)
    if min(len(across), len(up)) > 2 and len(sites) > 0.7 * len(across) * len(up):
        cells = np.full((len(up), len(across)), np.nan)
        cells[row, column] = means
        marks: Any = axes.pcolormesh(across, up, cells, shading="nearest", rasterized=True, **style)
    else:
        size, rim = np.clip(14_000 / len(sites), 5, 40), 0.3 * (len(sites) < 1000)
        marks = axes.scatter(
            sites[:, 0],
            sites[:, 1],
            s=size,
            c=means,
            edgecolors="0.5",
            linewidths=rim,
            rasterized=True,
            **style,
        )
    _finish(axes, plane, marks, title + sample_note([view]), view.residual_label)


def _limits(values: Array) -> tuple[float, float]:
    """The range, less a few extremes if they would take up most of it."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 1.0
    lower, upper = np.quantile(values, [0.01, 0.99])
    room = 2 * (upper - lower) or np.inf
    return max(values.min(), lower - room), min(values.max(), upper + room)


def _finish(axes: Axes, plane: Plane, marks: Any, title: str, quantity: str) -> None:
    view, (across, up) = plane.view, plane.pair
    label(axes, title, view.axis_label(across), view.axis_label(up))
    scales = ["log" if view.is_logarithmic(axis) else "linear" for axis in plane.pair]
    axes.set(xscale=scales[0], yscale=scales[1])
    widths = [np.ptp(view.span(axis)) for axis in plane.pair]
    is_space = all(view.layout.coordinates[axis] in ("x", "y", "z") for axis in plane.pair)
    if is_space and "log" not in scales and max(widths) < 3 * min(widths):
        axes.set_aspect("equal")
        axes.locator_params(nbins=5)
    bar = axes.figure.colorbar(marks, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=plain(quantity))
    bar.ax.tick_params(labelsize="small")
    bar.ax.yaxis.set_offset_position("left")
    bar.outline.set_visible(False)
