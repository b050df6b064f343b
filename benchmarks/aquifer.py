"""Four pumping tests at Lauswiesen: a uniform aquifer and a map of T, each judged on a test left out.

    python benchmarks/aquifer.py FOLDER [--only uniform|map] [--picture FILE.png]

FOLDER holds pumping_lauswiesen/data.csv. Each test is left out in turn, and predicted from the other three.
The wells take turns to pump and to be read, so by reciprocity three of a test's four curves mirror curves
that the fit has seen. The fourth is at a well that never pumps, and is given apart. Seconds are CPU time.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pdekern

AQUIFER = """
    domain t, x in [-1500, 1500], y in [-1500, 1500]
    runs by test
    const Q, xw, yw per run
    S*s_t = div(T*grad(s)) + Q*delta(x - xw, y - yw)
    s = 0 at t = 0
    s = 0 at boundary
"""
# Five wells cannot fix a map's scales, so it states them: moderate variation, over the wells' spacing.
MAP = "param T(x, y) > 0 ~ gp(sd=0.5, length=10); param S > 0"
MODELS = {"uniform": AQUIFER + "param T, S > 0", "map": AQUIFER + MAP}
MARGIN = 15  # metres around the wells, in the picture


def millimetres(gaps) -> str:
    return f"{1000 * np.sqrt(np.mean(np.square(gaps))):.1f} mm"


def fitted(label, text, table):
    began = time.process_time()
    fit = pdekern.fit(text, table)
    estimates = ", ".join(f"{name} = {value:.4g} ± {fit.sd[name]:.2g}" for name, value in fit.params.items())
    residual, warnings = millimetres(fit.residuals["residual"]), [warning.code for warning in fit.warnings]
    print(f"{label}: {estimates}, RMS residual {residual}, {warnings=}, {time.process_time() - began:.1f} s")
    return fit


def left_out(name, table, test):
    """The test's rows, with the error of their prediction and its sd, noise included."""
    hidden = table[table["test"] == test]
    # One row tells the fit where and how hard the test pumps. At t = 0 it says nothing of the aquifer.
    known = pd.concat([table.drop(hidden.index), hidden[:1].assign(t=0.0, s=0.0)])
    fit = fitted(f"{name}, without {test}", MODELS[name], known)
    guess = fit.predict(hidden[["t", "x", "y"]], of="s", run=test)
    return hidden.assign(error=guess.mean - hidden["s"], sd=np.hypot(guess.sd, fit.noise["s"]))


def picture(fit, table, path):
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    wells = table[["x", "y"]].drop_duplicates()
    x, y = np.meshgrid(*(np.linspace(wells[c].min() - MARGIN, wells[c].max() + MARGIN, 80) for c in "xy"))
    guess = fit.predict({"x": x.ravel(), "y": y.ravel()}, of="T")
    figure = Figure(figsize=(8.4, 3.6), layout="compressed")
    panels = [
        (guess.mean, "Transmissivity T, m²/s", {"norm": LogNorm()}),
        (100 * guess.sd / guess.mean, "Its standard deviation, % of T", {"cmap": "magma_r"}),
    ]
    for axes, (values, title, style) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        figure.colorbar(axes.pcolormesh(x, y, values.reshape(x.shape), **style), ax=axes)
        axes.scatter(wells["x"], wells["y"], c="white", edgecolors="black")
        for test, place in table.groupby("test")[["xw", "yw"]].first().iterrows():
            box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
            axes.annotate(test, place, xytext=(-6, 7), textcoords="offset points", fontsize=8, bbox=box)
        axes.set(title=title, xlabel="x, m", aspect="equal")
    figure.axes[0].set_ylabel("y, m")
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", choices=MODELS)
    parser.add_argument("--picture", type=Path, metavar="FILE.png", help="draw the map from all four tests")
    options = parser.parse_args()
    table = pd.read_csv(options.folder / "pumping_lauswiesen" / "data.csv")
    for name in [options.only] if options.only else MODELS:
        fit = fitted(f"{name}, all tests", MODELS[name], table)
        if name == "map" and options.picture:
            picture(fit, table, options.picture)
        rows = pd.concat(left_out(name, table, test) for test in table["test"].unique())
        parts = [*rows.groupby("test"), ("the well that never pumps", rows[~rows["x"].isin(rows["xw"])])]
        for label, part in [*parts, ("all", rows)]:
            held = np.mean(abs(part["error"]) <= 1.96 * part["sd"])
            print(
                f"{name}, predicting {label}: RMS error {millimetres(part['error'])}, band holds {held:.0%}"
            )


if __name__ == "__main__":
    main()
