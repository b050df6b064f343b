"""Panels with values on the vertical axis: fits with their bands, readings and residuals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pdekern.plots.style import COLOURS, label, legend, plain
from pdekern.plots.views import MOST_RESIDUALS, Z95, Rows, View, thinned
from pdekern.runtime.numerics.arrays import Array

MOST_DOTS = 3000  # in a panel
MOST_ERROR_BARS = 400
FIT_SHADE, READING_SHADE = 0.35, 0.12


@dataclass(frozen=True)
class Curve:
    """A view along one axis, through a point, with the rows that were read on that line."""

    view: View
    through: Array
    rows: Rows
    name: str = ""


def whole_curve(view: View) -> Curve:
    """For a view with one coordinate."""
    return Curve(view, view.middle, np.arange(len(view.series.values) if view.series else 0), view.run_name)


def draw_curves(
    axes: Axes, curves: Sequence[Curve], along: int, title: str, ends: Array | None = None
) -> None:
    """Across the domain, or between these `ends`."""
    first, handles, read, drawn = curves[0].view, [], [np.empty(0)], [np.empty(0)]
    for curve, colour in zip(curves, COLOURS, strict=False):
        view = curve.view
        places = view.steps(along, int(np.clip(2 * view.count_along(along), 200, 1500 / len(curves) ** 0.5)))
        places = places if ends is None else np.linspace(ends[0], ends[1], len(places))
        points = np.tile(curve.through, (len(places), 1))
        points[:, along] = places
        guess = view.predict(points)
        band = view.fit_band(guess)
        axes.fill_between(places, *band, color=colour, alpha=FIT_SHADE, linewidth=0)
        if view.noise:
            wider = view.band_at(points, guess.mean, guess.sd)
            axes.fill_between(places, *wider, color=colour, alpha=READING_SHADE, linewidth=0)
        handles += axes.plot(places, guess.mean, color=colour, linewidth=1.3, zorder=3)
        drawn += band
        if len(curve.rows):
            rows = curve.rows[thinned(len(curve.rows), MOST_DOTS // len(curves))]
            count = min(len(curve.rows) * len(curves), MOST_DOTS)
            _draw_readings(axes, view, view.readings.points[rows, along], rows, colour, count)
            read.append(view.readings.values[rows])
    label(axes, title, first.axis_label(along), first.name)
    if first.is_logarithmic(along):
        axes.set_xscale("log")
    spans_decades = any(curve.view.spans_decades for curve in curves)
    _frame_values(axes, np.concatenate(read), np.concatenate(drawn), spans_decades)
    if len(curves) > 1 or curves[0].name:
        legend(axes, handles, [curve.name for curve in curves])
    else:
        _explain_marks(axes, first)


def draw_agreement(axes: Axes, view: View, title: str) -> None:
    """Each reading against the fit at its site, for sites that lie on no common line."""
    known = view.fitted[np.isfinite(view.fitted) & ((view.fitted > 0) | (not view.spans_decades))]
    spaced = np.geomspace if view.spans_decades else np.linspace
    levels = spaced(known.min(), known.max(), 50) if len(known) else known
    handles: list[Any] = [*axes.plot(levels, levels, color=COLOURS[6], linewidth=1, zorder=3)]
    names = ["reading = fit"]
    if view.noise:
        band = view.band_at(np.tile(view.middle, (len(levels), 1)), levels, 0.0)
        handles.append(axes.fill_between(levels, *band, color=COLOURS[0], alpha=READING_SHADE, linewidth=0))
        names.append("95% of readings")
    _draw_readings(axes, view, view.fitted, view.checked, COLOURS[0], len(view.checked))
    label(axes, title, f"fitted {view.name}", f"{view.name} as read")
    if view.spans_decades:
        axes.set(xscale="log", yscale="log")
    legend(axes, handles, names)


def draw_levels(axes: Axes, views: Sequence[View], title: str) -> None:
    """A `let` that fixes every coordinate is one number in each run."""
    for place, view in enumerate(views):
        guess = view.predict(view.middle[None])
        axes.errorbar([place + 0.1], guess.mean, Z95 * guess.sd, fmt="_", color=COLOURS[1], capsize=4)
        _draw_readings(axes, view, np.full(len(view.checked), place - 0.1), view.checked, COLOURS[0], 1)
    label(axes, title, ",".join(views[0].layout.runs), views[0].name)
    axes.set_xticks(range(len(views)), [plain(view.run.label) for view in views])
    axes.set_xlim(-1, len(views))
    legend(axes, [_dot(), Line2D([], [], color=COLOURS[1])], ["readings", "fit, with its 95% interval"])


def draw_residuals(axes: Axes, curves: Sequence[Curve], along: int, title: str) -> None:
    """In the colours of the curves."""
    first = curves[0].view
    views = list(dict.fromkeys(curve.view for curve in curves))
    count = sum(len(view.checked) for view in views)
    for curve, colour in zip(curves, COLOURS, strict=False):
        view = curve.view
        own = np.isin(view.checked, curve.rows)
        places = view.readings.points[view.checked[own], along]
        axes.plot(places, view.residuals[own], color=colour, **_dots(count))
    axes.axhline(0, color=COLOURS[6], linewidth=0.8)
    if reach := first.residual_reach:
        band = axes.axhspan(-reach, reach, color=COLOURS[6], alpha=READING_SHADE, linewidth=0, zorder=0)
        legend(axes, [band], ["95% of the noise"])
    label(axes, title + sample_note(views), first.axis_label(along), first.residual_label)
    if first.is_logarithmic(along):
        axes.set_xscale("log")


def sample_note(views: Sequence[View]) -> str:
    total = sum(len(view.readings.values) for view in views)
    is_sample = any(len(view.readings.values) > MOST_RESIDUALS for view in views)
    return f" ({sum(len(view.checked) for view in views):,} of {total:,})" if is_sample else ""


def _dots(count: int) -> dict[str, Any]:
    """Smaller and fainter as they crowd."""
    return {
        "marker": "o",
        "linestyle": "",
        "markeredgewidth": 0,
        "markersize": float(np.clip(45 / count**0.42, 1.8, 4.5)),
        "alpha": 0.85 if count < 600 else 0.5,
        "rasterized": count > 1000,
    }


def _dot() -> Line2D:
    return Line2D([], [], color=COLOURS[0], **_dots(1))


def _draw_readings(axes: Axes, view: View, places: Array, rows: Rows, colour: str, count: int) -> None:
    values, sd = view.readings.values[rows], view.readings.sd
    if sd is not None and count <= MOST_ERROR_BARS:
        axes.vlines(places, *view.reading_band(values, 0.0, sd[rows]), color=colour, alpha=0.5, linewidth=0.7)
    sides = np.zeros(len(rows)) if view.readings.sides is None else view.readings.sides[rows]
    axes.plot(places[sides == 0], values[sides == 0], color=colour, **_dots(count))
    for side in np.unique(sides[sides != 0]):
        axes.plot(places[sides == side], values[sides == side], color=colour, **_dots(count) | _limits(side))


def _limits(side: float) -> dict[str, Any]:
    """A hollow triangle at the limit, which points to where the reading lies."""
    return {"marker": "v" if side < 0 else "^", "markerfacecolor": "none", "markeredgewidth": 0.7}


def _frame_values(axes: Axes, read: Array, drawn: Array, is_logarithmic: bool) -> None:
    """A singularity, or a band that flares far from the data, must not flatten the readings."""
    if is_logarithmic and read.min() > 0:
        axes.set_yscale("log")
        axes.set_ylim(read.min() / 3, read.max() * 3)
        return
    drawn = drawn[np.isfinite(drawn)]
    core = read if len(read) > 2 or not len(drawn) else np.r_[read, np.quantile(drawn, [0.05, 0.95])]
    if len(core) and (room := 1.5 * np.ptp(core)):
        lower, upper = axes.get_ylim()
        if lower < core.min() - room or upper > core.max() + room:
            kept = np.r_[core, drawn].clip(core.min() - room, core.max() + room)
            axes.set_ylim(kept.min() - 0.05 * np.ptp(kept), kept.max() + 0.05 * np.ptp(kept))


def _explain_marks(axes: Axes, view: View) -> None:
    marks: dict[str, Any] = {"readings": _dot()} if view.series else {}
    if view.series and view.series.sides is not None:
        side = view.series.sides[np.abs(view.series.sides).argmax()]
        marks["limits of censored readings"] = Line2D([], [], color=COLOURS[0], **_dots(1) | _limits(side))
    marks["fit"] = Line2D([], [], color=COLOURS[0])
    marks["95% band of the fit"] = Patch(color=COLOURS[0], alpha=FIT_SHADE, linewidth=0)
    if view.noise:
        marks["95% of readings"] = Patch(color=COLOURS[0], alpha=READING_SHADE, linewidth=0)
    legend(axes, list(marks.values()), list(marks))
