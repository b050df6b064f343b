"""Figures of a posterior's draws."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdekern.errors import DataError
from pdekern.plots.style import COLOURS, label, new_figure, plain
from pdekern.runtime.numerics.arrays import Array

MOST_TRACES, MOST_PAIRED = 16, 8
MOST_DOTS = 3000


class HasDraws(Protocol):
    @property
    def draws(self) -> Mapping[str, Array]: ...


def plot_trace(posterior: HasDraws, names: Sequence[str] | None = None) -> Figure:
    """For each parameter, the path of each chain, and its histogram on the same scale."""
    draws, note = _chosen(posterior, names, MOST_TRACES)
    figure = new_figure(9, 0.8 + 1.5 * len(draws), managed=True)
    grid = figure.subplots(len(draws), 2, squeeze=False, sharey="row", width_ratios=(4, 1))
    for (name, chains), (trace, side) in zip(draws.items(), grid, strict=True):
        edges = _bins(chains)
        for index, chain in enumerate(chains):
            colour = COLOURS[index % len(COLOURS)]
            trace.plot(chain, color=colour, linewidth=0.5, alpha=0.7, rasterized=len(chain) > MOST_DOTS)
            side.stairs(np.histogram(chain, edges)[0], edges, orientation="horizontal", color=colour)
        label(trace, x="draw" if trace is grid[-1, 0] else "", y=name)
        trace.margins(x=0)
        label(side)
        side.set_xticks([])
        side.spines["bottom"].set_visible(False)
    grid[0, 0].set_title(
        "One colour for each chain: they should overlap, and none drift", loc="left", size="medium"
    )
    _add_note(figure, note)
    return figure


def plot_pairs(posterior: HasDraws, names: Sequence[str] | None = None) -> Figure:
    """Each parameter's histogram with its median and 95% interval, and the draws of each pair."""
    draws, note = _chosen(posterior, names, MOST_PAIRED)
    pooled = {name: chains.ravel() for name, chains in draws.items()}
    side = max(1.0 + 1.7 * len(pooled), 4)
    figure = new_figure(side, side, managed=True)
    grid = figure.subplots(len(pooled), len(pooled), squeeze=False, sharex="col")
    for row, (up, ups) in enumerate(pooled.items()):
        for column, (across, acrosses) in enumerate(pooled.items()):
            axes = grid[row, column]
            if column > row:
                axes.remove()
                continue
            label(axes, x=across if row == len(pooled) - 1 else "", y=up if column == 0 < row else "")
            axes.locator_params(nbins=3)
            if column == row:
                _draw_histogram(axes, ups, up)
            else:
                _draw_pair(axes, acrosses, ups)
                axes.tick_params(labelleft=column == 0)
                axes.yaxis.offsetText.set_visible(column == 0)
    _add_note(figure, note)
    return figure


def _chosen(posterior: HasDraws, names: Sequence[str] | None, most: int) -> tuple[dict[str, Array], str]:
    """The (chain, draw) arrays to show, and a note if some are left out."""
    draws = {name: np.asarray(each, float) for name, each in posterior.draws.items() if np.ndim(each) == 2}
    wanted = list(draws)[:most] if names is None else [names] if isinstance(names, str) else list(names)
    for name in wanted:
        if name not in draws:
            raise DataError(f"there are no draws of {name!r}. Name some of {', '.join(draws)}.")
    if not wanted:
        raise DataError("there are no parameters to plot.")
    is_cut = names is None and len(draws) > most
    note = f"The first {most} of {len(draws)} parameters. Choose others with names=[...]." if is_cut else ""
    return {name: draws[name] for name in wanted}, note


def _add_note(figure: Figure, note: str) -> None:
    if note:
        figure.supxlabel(note, fontsize="small")


def _bins(draws: Array) -> Array:
    finite = draws[np.isfinite(draws)]
    lower, upper = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = 0 if upper > lower else abs(lower) / 100 or 1.0
    return np.linspace(lower - margin, upper + margin, int(np.clip(finite.size**0.5 / 2, 8, 40)))


def _draw_histogram(axes: Axes, draws: Array, name: str) -> None:
    edges = _bins(draws)
    axes.stairs(np.histogram(draws, edges)[0], edges, fill=True, color=COLOURS[0], alpha=0.5)
    for share, dashes in ((0.025, ":"), (0.5, "-"), (0.975, ":")):
        axes.axvline(np.nanquantile(draws, share), color=COLOURS[6], linewidth=0.9, linestyle=dashes)
    axes.set_title(plain(name), fontsize="medium")
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def _draw_pair(axes: Axes, across: Array, up: Array) -> None:
    step = len(up) // MOST_DOTS + 1
    axes.plot(
        across[::step], up[::step], ".", color=COLOURS[0], alpha=0.25, markersize=3, mew=0, rasterized=True
    )
    with np.errstate(all="ignore"):
        correlation = np.corrcoef(across, up)[0, 1]
    if np.isfinite(correlation):
        corner = (0.04, 0.96, "left") if correlation > 0 else (0.96, 0.96, "right")
        text = f"r = {correlation:.2f}".replace("-", "−")
        axes.text(*corner[:2], text, transform=axes.transAxes, ha=corner[2], va="top", fontsize="small")
