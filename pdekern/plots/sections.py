"""Which panels show a fit, chosen by each quantity's dimension and by where it was read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from pdekern.errors import DataError
from pdekern.layout import layout_of
from pdekern.plots.choices import draw_inclusion
from pdekern.plots.curves import Curve, draw_agreement, draw_curves, draw_levels, draw_residuals, whole_curve
from pdekern.plots.maps import Plane, draw_field, draw_residual_map, draw_uncertainty
from pdekern.plots.style import COLOURS
from pdekern.plots.views import View
from pdekern.runtime.problem.data import Run
from pdekern.tables import find_label, label_of
from pdekern.tables.runs import listed

if TYPE_CHECKING:
    from pdekern.result import Fit

MOST_RUNS_MAPPED = 6  # each takes a row of panels
MOST_RUNS_OVERLAID = len(COLOURS)
SNAPSHOTS, SNAPSHOT_CELLS = 4, 2500

Panel = Callable[[Axes], None]

_BANDS = "Lines are the fit, and dark bands its 95% interval."
_READINGS = f"Dots are readings. {_BANDS} 95% of readings should lie in the pale bands."
_READINGS_WITH_BARS = f"Dots are readings, and any bars their 95% intervals. {_BANDS}"
_MAPS = (
    "The maps show the fit without noise, and its standard deviation, with any dots at the readings' places."
)
_INCLUSION = "The probability that each is needed, with its estimate in the likeliest model."
_RESIDUALS = "Residuals should show no pattern: one is a sign of something that the model lacks."


@dataclass(frozen=True)
class Section:
    """Up to four panels that belong together."""

    title: str
    caption: str
    panels: Sequence[Panel]
    runs_left_out: int = 0


def sections_of(fit: "Fit", of: str | None = None, run: Any = None) -> list[Section]:
    """What was read comes first, then fields that were not, then unknown functions."""
    layout, runs = layout_of(fit.model.module), _chosen_runs(fit.reading.runs, run)
    read = {series.name for each in runs for series in each.series}
    names = [name for name in (*layout.fields, *layout.lets) if name in read]
    names += [name for name in layout.fields if name not in read] + list(layout.unknowns)
    if of is not None:
        if of not in (known := [*layout.fields, *layout.lets, *layout.unknowns]):
            raise DataError(f"cannot plot {of!r}. Name one of {', '.join(known)}.")
        names = [of]
    sections = []
    for name in names:
        views = [View(fit, layout, name, each) for each in runs]
        if name in read and name in layout.lets:
            views = [view for view in views if view.series]
        if name in layout.unknowns and _is_shared(views):
            views[0].run_name, views = "", views[:1]
        most = MOST_RUNS_MAPPED if len(views[0].axes) > 1 else MOST_RUNS_OVERLAID
        shown = [views[index] for index in np.linspace(0, len(views) - 1, min(len(views), most), dtype=int)]
        if len(views[0].axes) > 1:
            sections += [section for view in shown for section in _mapped(view, len(shown), len(views))]
        else:
            sections.append(_overlaid(shown, len(views) - len(shown)))
    if fit.inclusion and of is None:
        sections.insert(0, Section("The optional terms", _INCLUSION, [partial(draw_inclusion, fit)]))
    return sections


def _chosen_runs(runs: Sequence[Run], wanted: Any) -> Sequence[Run]:
    if wanted is None:
        return runs
    by_label = {run.label: run for run in runs}
    if (label := find_label(label_of(wanted), by_label)) is None:
        known = f"Its runs: {listed(list(by_label))}." if runs[0].label else "The model has no 'runs by'."
        raise DataError(f"the fit has no run {wanted!r}. {known}")
    return [by_label[label]]


def _is_shared(views: Sequence[View]) -> bool:
    point = views[0].middle[None]
    return len(views) == 1 or views[0].predict(point).mean[0] == views[-1].predict(point).mean[0]


def _subject(view: View) -> str:
    if view.name in view.layout.unknowns:
        return f"{view.name}({', '.join(view.layout.axes_of(view.name))})"
    return view.name


def _role(view: View) -> str:
    return "an unknown function" if view.name in view.layout.unknowns else "not read directly"


def _marks(view: View) -> str:
    return _BANDS if view.series is None else _READINGS if view.noise else _READINGS_WITH_BARS


def _overlaid(views: Sequence[View], left_out: int) -> Section:
    """A quantity with at most one coordinate, whose runs share the panels."""
    read = [view for view in views if view.series]
    first, name = (read or views)[0], _subject(views[0])
    title = f"{name}: readings and fit" if read else f"{name}, {_role(first)}"
    if not first.axes:
        caption = "Dots are readings, and bars the fit's 95% interval."
        return Section(name, caption, [partial(draw_levels, views=views, title=title)], left_out)
    # Runs with readings come first, so that they have the same colours in both panels.
    curves = [whole_curve(view) for view in sorted(views, key=lambda view: view.series is None)]
    along = first.axes[0]
    panels = [partial(draw_curves, curves=curves, along=along, title=title)]
    if not read:
        return Section(title, _BANDS, panels, left_out)
    panels.append(
        partial(draw_residuals, curves=curves[: len(read)], along=along, title=f"{name}: residuals")
    )
    return Section(name, f"{_marks(first)} {_RESIDUALS}", panels, left_out)


def _mapped(view: View, shown: int, runs: int) -> Iterator[Section]:
    """A quantity with two or more coordinates, in one run."""
    name = f"{_subject(view)}, {view.run_name}" if view.run_name else _subject(view)
    plane = Plane(view, view.middle)
    maps, caption = _maps(plane, name), _MAPS
    if view.series:
        first, last = _against_readings(view, plane, name)
        marks = _marks(view) if view.lines else "Each dot is a reading, against the fit at its site."
        yield Section(name, f"{marks} {caption} {_RESIDUALS}", [first, *maps, last], runs - shown)
    else:
        title = f"{name}, {_role(view)}"
        yield Section(title, f"{_BANDS} {caption}", [_profiles(view, plane, title), *maps], runs - shown)
    if plane.held and shown == 1:
        yield from _snapshots(view, plane.held[0], name)
    if plane.close_up is not None and shown == 1:
        title = f"{name}, whole domain"
        yield Section(title, _MAPS, _maps(Plane(view, view.middle, whole=True), title))


def _maps(plane: Plane, name: str) -> list[Panel]:
    return [
        partial(draw_field, plane=plane, title=f"{name}: fit{plane.where}"),
        partial(draw_uncertainty, plane=plane, title=f"{name}: uncertainty{plane.where}"),
    ]


def _against_readings(view: View, plane: Plane, name: str) -> tuple[Panel, Panel]:
    """The panel of readings and fit, and that of the residuals."""
    lines, title, points = view.lines, f"{name}: readings and fit", view.readings.points
    residuals = f"{name}: residuals"
    last: Panel = partial(draw_residual_map, plane=plane, title=residuals)
    if plane.held:
        everything = [Curve(view, view.middle, view.checked)]
        last = partial(draw_residuals, curves=everything, along=plane.held[0], title=residuals)
    if lines is None:
        return partial(draw_agreement, view=view, title=title), last
    others = [axis for axis in view.axes if axis != lines.along]
    curves = [
        Curve(view, points[rows[0]], rows, view.place_name(points[rows[0]], others)) for rows in lines.rows
    ]
    if len(curves) == lines.total:
        last = partial(draw_residuals, curves=curves, along=lines.along, title=residuals)
    else:
        across = [view.layout.coordinates[axis] for axis in others]
        kind = "times" if across == ["t"] else "profiles" if "t" in across else "positions"
        title += f" ({len(curves)} of {lines.total:,} {kind})"
    return partial(draw_curves, curves=curves, along=lines.along, title=title), last


def _profiles(view: View, plane: Plane, title: str) -> Panel:
    across, along = plane.pair
    curves = []
    ends = plane.close_up
    for place in (view.steps(across, 9) if ends is None else np.linspace(ends[0, 0], ends[1, 0], 9))[1::2]:
        through = view.middle.copy()
        through[across] = place
        curves.append(Curve(view, through, np.arange(0), view.place_name(through, [across, *plane.held])))
    return partial(
        draw_curves, curves=curves, along=along, title=title, ends=None if ends is None else ends[:, 1]
    )


def _snapshots(view: View, axis: int, name: str) -> Iterator[Section]:
    throughs = np.tile(view.middle, (SNAPSHOTS, 1))
    is_time = view.layout.coordinates[axis] == "t"
    # A slice at the very end of a curved domain is empty.
    throughs[:, axis] = view.steps(axis, SNAPSHOTS) if is_time else view.steps(axis, 2 * SNAPSHOTS + 1)[1::2]
    planes = [Plane(view, through, SNAPSHOT_CELLS) for through in throughs]
    panels = [partial(draw_field, plane=each, title=name + each.where, peers=planes) for each in planes]
    along = view.layout.coordinates[axis]
    yield Section(f"{name} along {along}", f"The fit at {SNAPSHOTS} values of {along}, on one scale.", panels)
    if view.name in view.layout.unknowns:
        name += ": uncertainty"
        panels = [partial(draw_uncertainty, plane=p, title=name + p.where, peers=planes) for p in planes]
        yield Section(
            f"{name} along {along}", "Its standard deviation there, with the readings nearby.", panels
        )
