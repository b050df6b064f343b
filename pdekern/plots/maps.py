"""Panels with two coordinates on their axes: a field, its uncertainty and its residuals."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FormatStrFormatter, LogLocator
from scipy.ndimage import distance_transform_edt

from pdekern.plots.curves import sample_note
from pdekern.plots.outlines import outline_of
from pdekern.plots.style import label, plain
from pdekern.plots.views import View
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.data import Logged
from pdekern.runtime.problem.observed import distinct_sites
from pdekern.runtime.results.prediction import Prediction

MOST_CELLS = 9000
MOST_SITES_MARKED = 600
CLUSTERED = 0.15  # of the domain's width: readings within so little of it get a close-up
SLAB = 0.125  # of the domain's depth, on each side of a slice: the four snapshots then share out the sites


class Plane:
    """A view on a grid of cells across two coordinates, with any others held as they are at `through`.

    Unless it is `whole`, it closes in on readings that take up little of the domain.
    """

    def __init__(self, view: View, through: Array, cells: int = MOST_CELLS, whole: bool = False) -> None:
        self.view, self.through = view, through
        names = view.layout.coordinates
        self.pair = view.axes if len(view.axes) == 2 else [a for a in view.axes if names[a] != "t"][:2]
        self.held = [axis for axis in view.axes if axis not in self.pair]
        self.cells, self.is_space = cells, all(names[axis] != "t" for axis in self.pair)
        self.close_up = self._around_readings() if self.is_space and not whole else None

    @property
    def where(self) -> str:
        return f" at {self.view.place_name(self.through, self.held)}" if self.held else ""

    @cached_property
    def edges(self) -> list[Array]:
        """Finer along a coordinate with more sites, since a long record may hold many cycles."""
        wanted = np.clip([self.view.count_along(axis) for axis in self.pair], 70, 400)
        counts = (wanted * min(1.0, np.sqrt(self.cells / wanted.prod()))).astype(int) + 1
        if self.close_up is not None:
            return [np.linspace(a, b, count) for a, b, count in zip(*self.close_up, counts, strict=True)]
        return [self.view.steps(axis, count) for axis, count in zip(self.pair, counts, strict=True)]

    @cached_property
    def guess(self) -> Prediction:
        """At the centres of the cells, which keeps clear of a singularity on the boundary."""
        grids = np.meshgrid(*((edges[1:] + edges[:-1]) / 2 for edges in self.edges))
        flat = self.view.predict(self._points(np.column_stack([grid.ravel() for grid in grids])))
        return Prediction(flat.mean.reshape(grids[0].shape), flat.sd.reshape(grids[0].shape))

    @cached_property
    def outline(self) -> Path | None:
        """Of the domain, unless that fills the plane."""
        return outline_of(lambda places: self.view.contains(self._points(places)), *self.edges)

    @property
    def sites(self) -> Array:
        """Where readings were taken: at any time, and in a slab about a slice through space."""
        view = self.view
        depths = [axis for axis in self.held if view.layout.coordinates[axis] != "t"]
        gaps = np.abs(view.read_at - self.through)[:, depths] / np.ptp(view.box, axis=0)[depths]
        return distinct_sites(view.read_at[np.all(gaps <= SLAB, axis=1)][:, self.pair])[0]

    def _points(self, places: Array) -> Array:
        points = np.tile(self.through, (len(places), 1))
        points[:, self.pair] = places
        return points

    def _around_readings(self) -> Array | None:
        """The corners of a square of twice their extent, as far as the domain goes."""
        sites, box = self.view.read_at[:, self.pair], self.view.box[:, self.pair]
        if not len(sites) or any(map(self.view.is_logarithmic, self.pair)):
            return None
        share = np.max(np.ptp(sites, axis=0) / np.ptp(box, axis=0))
        centre, reach = (sites.min(axis=0) + sites.max(axis=0)) / 2, share * np.ptp(box, axis=0)
        return np.clip([centre - reach, centre + reach], box[0], box[1]) if 0 < share < CLUSTERED else None


def draw_field(axes: Axes, plane: Plane, title: str, peers: Sequence[Plane] = ()) -> None:
    """Peers share its scale of colours."""
    view = plane.view
    least, most = _limits(np.concatenate([each.guess.mean.ravel() for each in (plane, *peers)]))
    norm = Normalize(least, most)
    if view.spans_decades and most > (floor := max(least, view.readings.values.min())):
        norm = LogNorm(floor, most, clip=True)
    elif view.is_positive and most > 10 * least > 0:
        norm = LogNorm(least, most, clip=True)
    shown = plane.guess.mean.clip(norm.vmin or 0.0) if isinstance(norm, LogNorm) else plane.guess.mean
    _finish(axes, plane, _cells(axes, plane, shown, norm, "viridis"), title, view.name)


def draw_uncertainty(axes: Axes, plane: Plane, title: str, peers: Sequence[Plane] = ()) -> None:
    """That of a positive function is relative to it, or it would show little but the function's size."""
    view = plane.view
    each = [
        p.guess.sd / (np.maximum(p.guess.mean, 1e-300) if view.is_positive else 1) for p in (plane, *peers)
    ]
    least, most = _limits(every := np.concatenate([sd.ravel() for sd in each]))
    is_wide = least > 0 and np.isfinite(every).any() and most > 30 * np.nanmedian(every)
    norm = LogNorm(max(least, most / 1000), most) if is_wide else Normalize(0, most or 1.0)
    mesh = _cells(axes, plane, each[0], norm, "YlOrBr")
    if len(sites := plane.sites) <= MOST_SITES_MARKED:
        axes.plot(
            *sites.T,
            ".",
            color="black",
            markersize=np.clip(40 / (1 + len(sites)) ** 0.45, 2.5, 4.5),
            markeredgewidth=0,
        )
    _finish(axes, plane, mesh, title, "relative " * view.is_positive + f"standard deviation of {view.name}")


def _cells(axes: Axes, plane: Plane, values: Array, norm: Normalize, colours: str) -> Any:
    """Cut to the domain's outline. A cell that it crosses, with its centre outside, copies a neighbour."""
    blank = np.isnan(values)
    if plane.outline and not blank.all():
        distances, nearest = distance_transform_edt(blank, return_indices=True)
        values = np.where(distances < 2, values[tuple(nearest)], np.nan)
    mesh = axes.pcolormesh(*plane.edges, values, norm=norm, cmap=colours, rasterized=True)
    if plane.outline:
        mesh.set_clip_path(plane.outline, axes.transData)
    axes.set(xlim=plane.edges[0][[0, -1]], ylim=plane.edges[1][[0, -1]])
    return mesh


def _draw_edges(axes: Axes, plane: Plane) -> None:
    """The domain's outline, and dashed, each of the model's shapes, since it may be a zone."""
    view = plane.view
    for name, own in view.layout.shapes.items():
        corners = view.run.given[name]
        if isinstance(corners, Logged) and list(own) == [view.layout.coordinates[a] for a in plane.pair]:
            rings = np.split(corners.points, np.flatnonzero(np.diff(corners.values)) + 1)
            zones = PolyCollection(rings, facecolor="none", edgecolor="0.15", linewidth=0.7, linestyle="--")
            axes.add_collection(zones, autolim=False)
    if plane.outline:
        axes.add_patch(PathPatch(plane.outline, fill=False, edgecolor="0.15", linewidth=0.8))
        axes.autoscale_view()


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
    _draw_edges(axes, plane)
    label(axes, title, view.axis_label(across), view.axis_label(up))
    scales = ["log" if view.is_logarithmic(axis) else "linear" for axis in plane.pair]
    axes.set(xscale=scales[0], yscale=scales[1])
    widths = [np.ptp(edges) for edges in plane.edges]
    is_space = all(view.layout.coordinates[axis] in ("x", "y", "z") for axis in plane.pair)
    if is_space and "log" not in scales and max(widths) < 3 * min(widths):
        axes.set_aspect("equal")
        axes.locator_params(nbins=5)
    bar = axes.figure.colorbar(marks, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=plain(quantity))
    if isinstance(marks.norm, LogNorm) and marks.get_clim()[1] < 100 * marks.get_clim()[0]:
        # Matplotlib would write each tick as a multiple of a power of ten.
        bar.set_ticks(LogLocator(subs=(1, 2, 5)))
        bar.formatter = FormatStrFormatter("%g")
        bar.minorticks_off()
    bar.ax.tick_params(labelsize="small")
    bar.ax.yaxis.set_offset_position("left")
    bar.outline.set_visible(False)
