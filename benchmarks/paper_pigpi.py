"""The tables of the PIGPI slides (Li, Yang and Wu 2023), with ours beside them.

python benchmarks/paper_pigpi.py [--draws 100] [lidar] [burgers] [contaminant] [time]
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import qmc

import pdekern
from pdekern.runtime.numerics.threads import one_thread

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / folder) for folder in ("tests", "benchmarks", "examples")]
import pigpi_rivals as rivals  # noqa: E402
import references  # noqa: E402
from contaminant import concentration  # noqa: E402

# The slides' bias x 1000, RMSE x 1000 and coverage in percent, for each parameter.
LIDAR = {
    (0.02, "pigpi"): ("-14.0, -0.20, -0.12", "16.85, 1.64, 0.24", "99, 100, 99"),
    (0.02, "two-stage"): ("-105, -2.69, -1.28", "109, 4.67, 1.38", ""),
    (0.02, "Bayesian splines"): ("-16.5, -0.40, -0.20", "18.81, 1.66, 0.27", "94, 100, 99"),
    (0.02, "parameter cascading"): ("-29.7, -0.10, -0.30", "38.96, 3.75, 0.54", "84, 97, 95"),
    (0.05, "pigpi"): ("-27.4, -0.34, -0.29", "34.06, 3.75, 0.56", "80, 96, 92"),
    (0.05, "two-stage"): ("-140, -4.05, -2.12", "148, 8.34, 2.36", ""),
    (0.05, "Bayesian splines"): ("-35.6, 1.00, 0.60", "42.0, 3.90, 1.00", "74, 98, 94"),
    (0.05, "parameter cascading"): ("-55.9, -0.20, -0.50", "69.1, 6.20, 2.20", "78, 97, 94"),
}
BURGERS = {
    (0.001, "pigpi with conditions"): ("-4.60, -0.05", "5.23, 0.20", "100, 100"),
    (0.001, "pigpi"): ("-3.15, -0.19", "4.24, 0.29", "100, 100"),
    (0.001, "two-stage"): ("-10.4, -2.19", "11.18, 2.22", ""),
    (0.001, "sparse regression"): ("10.8, -6.69", "12.39, 6.71", ""),
    (0.01, "pigpi with conditions"): ("-15.5, -0.27", "19.18, 0.83", "82, 96"),
    (0.01, "pigpi"): ("-23.2, -1.60", "30.15, 2.09", "81, 82"),
    (0.01, "two-stage"): ("-50.6, -8.55", "57.46, 8.97", ""),
    (0.01, "sparse regression"): ("109, 86.0", "319, 273", ""),
}
CONTAMINANT = ROOT / "examples" / "contaminant.pde"
SLOW = ("Bayesian splines", "parameter cascading")  # these get a quarter of the draws


def ours(model, method, table):
    """Estimates, the half-widths of their 95% intervals, and the field at the sites."""
    fit = pdekern.fit(model, table, method=method)
    field = fit.predict({name: table[name] for name in fit.model.module.COORDINATES}).mean
    return list(fit.params.values()), [(upper - lower) / 2 for lower, upper in fit.interval().values()], field


def rival(result):
    params, sd = result
    return params, None if sd is None else 1.96 * sd, None


def listed(values, form=".3g"):
    return ", ".join(format(value, form) for value in values)


def study(title, cells, methods, exact, truth, draws):
    print(f"\n### {title}\n")
    print(
        "| Noise | Method | Draws | Bias | Slides | RMSE | Slides | Covers, % | Slides | Width | Field "
        "RMSE | Seconds |"
    )
    print("|---" * 12 + "|")
    for (noise, name), (bias, rmse, covers) in cells.items():
        count, began = max(draws // 4, 1) if name in SLOW else draws, time.process_time()
        runs = [methods[name](references.noisy(exact, noise, seed)) for seed in range(count)]
        seconds, (params, halves, fields) = (time.process_time() - began) / count, zip(*runs, strict=True)
        errors, covered, width, field = np.array(params) - truth, "", "", ""
        if halves[0] is not None:
            covered, width = (
                listed(100 * np.mean(np.abs(errors) <= halves, axis=0), ".0f"),
                listed(2000 * np.mean(halves, axis=0)),
            )
        if fields[0] is not None:
            field = f"{1000 * np.sqrt(np.mean((np.array(fields) - exact['u']) ** 2)):.3g}"
        measured = listed(1000 * errors.mean(axis=0)), listed(1000 * np.sqrt(np.mean(errors**2, axis=0)))
        row = (
            noise,
            name,
            count,
            measured[0],
            bias,
            measured[1],
            rmse,
            covered,
            covers,
            width,
            field,
            f"{seconds:.2f}",
        )
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def lidar(draws):
    splines = rivals.Splines(references.lidar())
    methods = {name: partial(ours, references.LIDAR, name) for name in ("pigpi", "two-stage")}
    methods["Bayesian splines"] = lambda table: rival(rivals.bayesian_splines(splines, table["u"]))
    methods["parameter cascading"] = lambda table: rival(rivals.parameter_cascading(splines, table["u"]))
    study("LIDAR: D, S, A (x 1000)", LIDAR, methods, references.lidar(), (1, 0.1, 0.1), draws)


def burgers(draws):
    methods = {name: partial(ours, references.BURGERS, name) for name in ("pigpi", "two-stage")}
    methods["pigpi with conditions"] = partial(
        ours, references.BURGERS + references.BURGERS_CONDITIONS, "pigpi"
    )
    methods["sparse regression"] = lambda table: rival(rivals.sparse_differences(table))
    study("Burgers: a, nu (x 1000)", BURGERS, methods, references.burgers(), (1, 0.1), draws)


def contaminant_table():
    t, x, y = qmc.Halton(3, rng=0).random(120).T
    return {"t": t, "x": x, "y": y, "u": concentration(t, x, y)}


def contaminant(draws):
    """The slides show only a figure. These fits are slower, and get a tenth of the draws."""
    methods = {name: partial(ours, CONTAMINANT, name) for name in ("pigpi", "two-stage")}
    cells = {(0.001, name): ("", "", "") for name in methods}
    study(
        "Contaminant: c, x0, y0 (x 1000)",
        cells,
        methods,
        contaminant_table(),
        (5, 0.25, 0.75),
        max(draws // 10, 1),
    )


def timing(draws):
    print("\n### Time with and without augmentation and reduction\n")
    print("| Study | Augmented | Reduction | Unknowns of the field | Seconds | Estimates |")
    print("|---" * 6 + "|")
    cases = [
        ("LIDAR 0.02", references.LIDAR, references.noisy(references.lidar(), 0.02, 0), augment)
        for augment in (True, False)
    ]
    cases.append(("Contaminant", CONTAMINANT, references.noisy(contaminant_table(), 0.001, 0), False))
    for name, model, table, augment in cases:
        pdekern.fit(model, table, method="two-stage")  # so that compilation is not timed
        for label, reduction in (("none", 1), ("default", None), ("99.99%", 0.9999)):
            began = time.process_time()
            fit = pdekern.fit(model, table, method="pigpi", augment=augment, reduction=reduction)
            seconds = time.process_time() - began
            estimates = ", ".join(f"{value:.4g} ± {fit.sd[key]:.2g}" for key, value in fit.params.items())
            row = (
                name,
                "yes" if augment else "no",
                label,
                sum(fit.details.modes.values()),
                f"{seconds:.2f}",
                estimates,
            )
            print(f"| {' | '.join(map(str, row))} |", flush=True)


TABLES = {"lidar": lidar, "burgers": burgers, "contaminant": contaminant, "time": timing}


def main(draws=100, tables=()):
    for name in tables or TABLES:
        TABLES[name](draws)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help=" ".join(TABLES))
    parser.add_argument("--draws", type=int, default=100)
    with one_thread():  # as ours runs: the rivals' idle threads would count as processor time
        main(**vars(parser.parse_args()))
