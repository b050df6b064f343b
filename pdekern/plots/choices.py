"""Figures of a choice among models or terms."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdekern.files import write_output
from pdekern.plots.style import COLOURS, label, new_figure, plain

if TYPE_CHECKING:
    import pandas as pd

    from pdekern.result import Fit

_MOST_TERMS = 18


def plot_comparison(table: "pd.DataFrame", managed: bool = True) -> Figure:
    figure = new_figure(6.5, 1.4 + 0.45 * len(table), managed)
    axes, behind = figure.add_subplot(), table["log_evidence"].max() - table["log_evidence"]
    notes = [
        f"{row.probability:.1%}"
        + f", {gap:.1f} behind" * (gap > 0)
        + f" ({row.warnings})" * bool(row.warnings)
        for row, gap in zip(table.itertuples(), behind, strict=True)
    ]
    bars = axes.barh(np.arange(len(table)), table["probability"].fillna(0.0), 0.6, color=COLOURS[0])
    axes.bar_label(bars, np.where(table["error"] == "", notes, "not fitted"), padding=4, fontsize="small")
    axes.set_xlim(0, 1.35)
    axes.set_xticks(np.linspace(0, 1, 5))
    axes.set_yticks(np.arange(len(table)), [plain(str(name)) for name in table.index])
    axes.invert_yaxis()
    label(axes, "Models, and how far behind in log evidence", "probability")
    return figure


def write_comparison(table: "pd.DataFrame", path: Path) -> None:
    picture, kind = io.BytesIO(), path.suffix[1:].lower()
    plot_comparison(table, managed=False).savefig(
        picture, format=kind if kind in ("svg", "pdf") else "png", dpi=150
    )
    write_output(path, picture.getvalue())


def draw_inclusion(fit: "Fit", axes: Axes) -> None:
    names = sorted(fit.inclusion, key=lambda name: -fit.inclusion[name])[:_MOST_TERMS]
    chances = np.array([fit.inclusion[name] for name in names])
    bars = axes.barh(np.arange(len(names)), chances, 0.7, color=np.where(chances > 0.5, *COLOURS[:2]))
    notes = [f"{fit.params[name]:.4g} ± {fit.sd[name]:.2g}" if fit.params[name] else "" for name in names]
    axes.bar_label(bars, notes, label_type="center", color="white", fontsize="x-small")
    axes.set_yticks(np.arange(len(names)), list(map(plain, names)))
    axes.set_xlim(0, 1)
    axes.invert_yaxis()
    label(axes, "Which terms are needed", "probability")
