"""What all figures share: colours, sizes, and labels that are never read as mathematics."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import AutoLocator

# Okabe and Ito's colours, which stay apart for the colour-blind, and three more.
COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#444444",
    "#882255",
    "#999933",
    "#332288",
)
LONGEST_LABEL = 70


def plain(text: str) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    shown = text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"
    return shown.replace("$", r"\$")


def new_figure(width: float, height: float, managed: bool) -> Figure:
    """A managed figure belongs to pyplot, so notebooks and `plt.show()` display it."""
    layout = ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.08)
    if not managed:
        return Figure((width, height), layout=layout)
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout=layout)


def label(axes: Axes, title: str = "", x: str = "", y: str = "") -> None:
    axes.set_title(plain(title), loc="left", fontsize="medium")
    axes.set_xlabel(plain(x))
    axes.set_ylabel(plain(y))
    axes.tick_params(labelsize="small")
    axes.spines[["top", "right"]].set_visible(False)


def space_ticks(axes: Axes) -> None:
    """Matplotlib leaves room for about four characters at each tick, so longer numbers get fewer ticks."""
    if isinstance(locator := axes.xaxis.get_major_locator(), AutoLocator):
        texts = axes.xaxis.get_major_formatter().format_ticks(list(locator()))
        if max(map(len, texts), default=0) > 4:
            locator.set_params(nbins=5)


def legend(axes: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Under the panel, where it hides no readings."""
    axes.legend(
        handles,
        [plain(name) for name in names],
        loc="upper center",
        bbox_to_anchor=(0.5, -0.2),
        ncols=max(1, min(4, 62 // (max(map(len, names)) + 5))),
        fontsize="small",
        frameon=False,
        handlelength=1.2,
        columnspacing=1.0,
        borderaxespad=0,
    )
