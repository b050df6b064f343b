"""A fit as plain text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pdekern.layout import layout_of
from pdekern.runtime.numerics.arrays import Array

if TYPE_CHECKING:
    from pdekern.result import Fit

_RUNS_SHOWN = 5  # of a population
# The relations that users wrote, by the word that the summary shows. The compiler derives the others.
_STATEMENTS = {
    "equation": "equation",
    "condition": "condition",
    "value": "condition",
    "let": "let",
    "where": "where",
    "noise": "noise",
    "mean": "population",
}
_UNNEEDED = 0.02


def summary_of(fit: "Fit", box: Array) -> str:
    """`box` holds the domain's corners, which may be infinite."""
    module = fit.model.module
    ranges = ", ".join(f"{c} in [{a:.6g}, {b:.6g}]" for c, a, b in zip(module.COORDINATES, *box, strict=True))
    # One statement may have become a relation for each face that it holds on.
    written = [(_STATEMENTS[r["kind"]], r["name"]) for r in module.RELATIONS if r["kind"] in _STATEMENTS]
    lines = [f"{kind:<10} {name}" for kind, name in dict.fromkeys(written)]
    if fit.model.labels:  # its parameters have no names that the user knows
        lines = [f"{'model':<10} {line}" for line in fit.equation.splitlines()]
    lines += [
        f"{'domain':<10} {ranges}",
        f"{'fields':<10} {', '.join(module.FIELDS[: len(module.FIELD_REGIONS)])}",
    ]
    if unknowns := layout_of(module).unknowns:
        signatures = (f"{name}({', '.join(axes)})" for name, axes in unknowns.items())
        lines.append(f"{'functions':<10} {', '.join(signatures)}: see predict, plot or sample")
    lines += [f"{'data':<10} {line}" for line in fit.reading.summary]
    lines += [f"{'method':<10} {fit.method}, on the {fit.solver} solver", ""]
    rows = (
        [("parameter", "estimate", "sd", "95% interval", "needed" * bool(fit.inclusion))]
        if fit.params
        else []
    )
    unneeded = unneeded_in(fit)
    intervals, hidden = fit.interval(), 0
    if fit.findings.study.spec.has_population:  # what the runs share comes first, and then the first few runs
        first = [f"[{run.label}]" for run in fit.reading.runs[:_RUNS_SHOWN]]
        names = [name for name in intervals if "[" not in name]
        names += [name for name in intervals if name[name.find("[") :] in first]
        intervals, hidden = {name: intervals[name] for name in names}, len(intervals) - len(names)
    for name, (lower, upper) in intervals.items():
        if name in unneeded:
            continue
        digits = digits_of(fit.params[name], fit.sd[name])
        rows.append(
            (
                name,
                f"{fit.params[name]:.{digits}g}",
                f"{fit.sd[name]:.2g}",
                f"{lower:.{digits}g} to {upper:.{digits}g}",
                percent(fit.inclusion[name]) if name in fit.inclusion else "",
            )
        )
    lines += aligned(rows)
    lines += [f"not needed (under {_UNNEEDED:.0%} each): {', '.join(unneeded)}"] * bool(unneeded)
    lines += [f"and {hidden} more of the other runs: see params, or --json"] * bool(hidden)
    spec = fit.findings.study.spec
    for name, sd in fit.noise.items():
        varies = spec.is_counted(name) or spec.noise_formula(name) is not None
        lines.append(f"noise sd of {name}: {sd:.3g}" + " (root mean square)" * varies)
    return "\n".join(lines)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def unneeded_in(fit: "Fit") -> list[str]:
    """The optional parameters that are too unlikely for a row of their own."""
    return [name for name, chance in fit.inclusion.items() if chance < _UNNEEDED and not fit.params[name]]


def percent(chance: float) -> str:
    """Never a certainty, which no approximation gives."""
    return ">99%" if chance > 0.99 else "<1%" if chance < 0.01 else f"{chance:.0%}"


def digits_of(value: float, sd: float) -> int:
    """Enough significant digits to show a tenth of the standard deviation."""
    return int(np.clip(np.log10(abs(value) / sd) + 2.5, 4, 10)) if value and 0 < sd < np.inf else 4
