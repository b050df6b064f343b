"""Figures of a fit and of a posterior."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdekern.errors import Error
from pdekern.plots.draws import plot_pairs, plot_trace
from pdekern.plots.sections import Panel, Section, sections_of
from pdekern.plots.style import new_figure, space_ticks

if TYPE_CHECKING:
    from pdekern.result import Fit

__all__ = ["figure_of", "plot_fit", "plot_pairs", "plot_trace"]

PANEL_WIDTH, PANEL_HEIGHT = 5.0, 3.9  # inches


def plot_fit(fit: "Fit", of: str | None = None, run: Any = None) -> Figure:
    """The readings against the fit, the fit's field and uncertainty, and the residuals.

    `of` picks one field, `let` or unknown function, and `run` one run.
    """
    return figure_of(sections_of(fit, of, run), managed=True)


def figure_of(sections: Sequence[Section], managed: bool = False) -> Figure:
    """Unless it is managed by pyplot, the figure needs no display and is freed like any other object."""
    columns = min((2, 3, 4, 1), key=lambda count: _awkwardness(sections, count))
    rows = _rows(sections, columns)
    figure = new_figure(PANEL_WIDTH * max(columns, 1.3), PANEL_HEIGHT * len(rows), managed)
    grid = figure.add_gridspec(len(rows), columns)
    for row, panels in enumerate(rows):
        for column, panel in enumerate(panels):
            _draw(panel, figure.add_subplot(grid[row, column]))
    if left_out := max(section.runs_left_out for section in sections):
        figure.supxlabel(f"Runs not shown: {left_out}. Draw one with fit.plot(run=...).", fontsize="small")
    return figure


def _rows(sections: Sequence[Section], columns: int) -> list[list[Panel]]:
    """A section shares a row only if all of it fits there."""
    rows: list[list[Panel]] = [[]]
    for section in sections:
        for start in range(0, len(section.panels), columns):
            panels = section.panels[start : start + columns]
            if len(rows[-1]) + len(panels) > columns:
                rows.append([])
            rows[-1] += panels
    return rows


def _awkwardness(sections: Sequence[Section], columns: int) -> float:
    """Empty cells and split sections count against a layout, and so does being far from square."""
    rows = len(_rows(sections, columns))
    splits = sum(len(section.panels) > columns for section in sections)
    return rows * columns + splits + 0.8 * abs(rows - columns)


def _draw(panel: Panel, axes: Axes) -> None:
    """A quantity that a method cannot predict should not cost the user the other panels."""
    try:
        panel(axes)
        space_ticks(axes)
    except Error as error:
        axes.clear()
        axes.set_axis_off()
        message = textwrap.fill(f"Not drawn: {error}", 55, max_lines=10)
        axes.text(0.5, 0.5, message, ha="center", va="center", fontsize="small", parse_math=False)
