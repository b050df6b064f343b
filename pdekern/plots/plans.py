"""A plan among its candidates, and the sds to expect."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdekern.plots.style import COLOURS, label, legend, new_figure, plain, space_ticks

if TYPE_CHECKING:
    from pdekern.planning import Plan

_MOST_NAMES = 20
_GAIN = "what one more would add (nats)"


def plot_plan(plan: "Plan", managed: bool = True) -> Figure:
    figure = new_figure(10.0, 3.9, managed)
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    _draw_points(plan, left)
    _draw_sds(plan, right)
    return figure


def _draw_points(plan: "Plan", axes: Axes) -> None:
    """Over the last two coordinates that vary. Of candidates that coincide there, the best is on top."""
    places, gain = plan.places, plan.gain.sort_values()
    names = [name for name in places if places[name].nunique() > 1][-2:] or list(places)[:1]
    title = f"{len(plan.points)} of {len(plan.candidates)} candidates"
    shown = [places[name].loc[gain.index] for name in names] or [gain.index]
    chosen = [places[name].loc[plan.points.index] for name in names] or [plan.points.index]
    if len(names) == 2:
        size = float(np.clip(4e4 / len(gain), 2, 40))
        dots = axes.scatter(
            shown[0], shown[1], size, gain, marker="s", cmap="Blues", linewidths=0, rasterized=True
        )
        axes.figure.colorbar(dots, ax=axes, label=_GAIN)
    else:
        axes.plot(shown[0], gain, ".", color=COLOURS[0], markersize=3, rasterized=True)
        chosen.append(gain.loc[plan.points.index])
    marks = axes.plot(*chosen, "o", color=COLOURS[1], markersize=5 if len(plan.points) < 100 else 2)
    label(axes, title, names[0] if names else "row", names[1] if len(names) == 2 else _GAIN)
    legend(axes, marks, ["chosen"])
    space_ticks(axes)


def _draw_sds(plan: "Plan", axes: Axes) -> None:
    """Over each value or, where that is zero or a function, over the sd now."""
    names, handles = list(plan.sd)[:_MOST_NAMES], []
    sizes = np.array([abs(plan.params.get(name, 0.0)) or plan.before.get(name, np.nan) for name in names])
    each = {"now": plan.before, "to expect": plan.sd} if plan.before else {"to expect": plan.sd}
    for title, sd in each.items():
        with np.errstate(all="ignore"):
            shares = np.array([sd[name] for name in names]) / sizes
        shares[~np.isfinite(shares)] = np.nan
        handles += axes.plot(100 * shares, range(len(names)), "o", color=COLOURS[title != "now"])
    notes = [" (not fixed)" if plan.sd[name] == np.inf else "" for name in names]
    notes = [
        own or " (over sd now)" * (not plan.params.get(name)) for own, name in zip(notes, names, strict=True)
    ]
    axes.set_yticks(range(len(names)), [plain(name + own) for name, own in zip(names, notes, strict=True)])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_xlim(0, 1.08 * axes.get_xlim()[1])
    axes.grid(axis="y", alpha=0.3)
    label(axes, "Uncertainty", "sd, in % of the value")
    legend(axes, handles, list(each))
