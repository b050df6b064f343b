"""Models and fits as HTML: a page that stands alone, and fragments for notebooks."""

import base64
import io
import math
import os
import warnings
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from pdekern import __version__
from pdekern.files import write_output
from pdekern.layout import layout_of
from pdekern.report.typeset import typeset
from pdekern.summary import percent, unneeded_in

if TYPE_CHECKING:
    from pdekern.model import Model
    from pdekern.result import Fit

DOTS_PER_INCH = 150
# What each code means for someone who wants to quote the estimates.
HEADLINES = {
    "misfit": "Quote these estimates with care",
    "unidentifiable": "Some values cannot be quoted on their own",
    "ambiguous": "The data allow other answers",
    "at-bound": "An estimate is only a limit",
    "approximate": "The result is approximate",
    "not-converged": "The calculation did not converge",
    "poor-mixing": "The sampler explored too little",
    "divergences": "The sampler may have missed some values",
}


def write_report(fit: "Fit", path: str | os.PathLike[str]) -> None:
    """One page, with no scripts and nothing to fetch."""
    page = _render("report.html", figures=_figures(fit), version=__version__, **_facts(fit))
    write_output(path, page.encode(errors="replace"))


def model_html(model: "Model") -> str:
    return _render("model.html", statements=typeset(model.text))


def fit_html(fit: "Fit") -> str:
    """The report without its figures, which take seconds to draw."""
    return _render("fit.html", **_facts(fit))


def rounded(value: float, sd: float) -> str:
    """To the second digit of the standard deviation, or to four digits where that says nothing."""
    if not math.isfinite(value):
        return {math.inf: "∞", -math.inf: "−∞"}.get(value, "")
    if value == 0:
        return "0"
    size = math.floor(math.log10(abs(value)))
    digits = min(max(size - math.floor(math.log10(sd)) + 2, 1), 12) if 0 < sd < math.inf else 4
    if -4 <= size < 6:
        text = f"{round(value, digits - size - 1):.{max(digits - size - 1, 0)}f}"
    else:
        text = f"{value:.{digits - 1}e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
    return text.replace("-", "−")


def _facts(fit: "Fit") -> dict[str, Any]:
    module = fit.model.module
    return {
        "fit": fit,
        "text": (text := fit.equation if fit.model.labels else fit.model.text),
        "statements": typeset(text),
        "estimates": [
            {
                "name": name,
                "is_fixed": math.isfinite(fit.sd[name]),
                "numbers": [rounded(each, fit.sd[name]) for each in (fit.params[name], fit.sd[name], *ends)],
                "needed": percent(fit.inclusion[name]) if name in fit.inclusion else "",
            }
            for name, ends in fit.interval().items()
            if name not in unneeded_in(fit)
        ],
        "noise": [
            {
                "name": name,
                "size": f"{size:.3g}",
                "family": module.NOISE.get(name, {}).get("family", "normal"),
                "varies": fit.findings.study.spec.noise_formula(name) is not None,
            }
            for name, size in fit.noise.items()
        ],
        "noise_columns": layout_of(module).noise_columns,
        "functions": [f"{name}({', '.join(axes)})" for name, axes in layout_of(module).unknowns.items()],
        "ranges": [
            f"{name} from {lower:.10g} to {upper:.10g}"
            for name, lower, upper in zip(module.COORDINATES, *fit.box, strict=True)
        ],
        "headlines": HEADLINES,
    }


def _figures(fit: "Fit") -> list[dict[str, Any]]:
    # Showing a model in a notebook should not wait for Matplotlib to load.
    from pdekern.plots import figure_of
    from pdekern.plots.sections import sections_of

    figures = []
    for section in sections_of(fit):
        figure, picture = figure_of([section]), io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the heading above shows the name in full
            figure.savefig(
                picture, format="png", dpi=DOTS_PER_INCH, facecolor="white", metadata={"Software": None}
            )
        width, height = figure.get_size_inches() * 96
        encoded = base64.b64encode(picture.getvalue()).decode()
        figures.append({"section": section, "png": encoded, "width": round(width), "height": round(height)})
    return figures


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
