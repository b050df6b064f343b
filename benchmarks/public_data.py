"""The default fit on public data sets, each as <folder>/<name>/data.csv.

python benchmarks/public_data.py FOLDER [--draws 20]
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pdekern

MEASURED = {
    "tracer_sand_step": "domain t in [0, 12], x in [0, inf); c_t + v*c_x = D*c_xx; c = 0 at t = 0\n"
    "v*c - D*c_x = v at x = 0; c_x = 0 at x = inf",
    "tracer_sand_step, no conditions": "c_t + v*c_x = D*c_xx",
    "pumping_sioux_flats": "domain t, r in [0, inf); S*s_t = T*(s_rr + s_r/r); s = 0 at t = 0\n"
    "s = 0 at r = inf; -2*pi*r*T*s_r = 6605.754 at r = 0",
}
# The equation alone, the true parameters, how many points are drawn, and their noise over the field's sd.
SIMULATED = {
    "burgers_pdefind": ("u_t + a*u*u_x = nu*u_xx", (1, 0.1), 140, 0.01),
    "kdv_two_soliton": ("u_t + a*u*u_x + b*u_xxx = 0", (6, 1), 220, 0.01),
    "burgers_shock": ("u_t + a*u*u_x = nu*u_xx", (1, 0.01 / np.pi), 2000, 0.1),
    "allen_cahn": ("u_t = D*u_xx + a*u - b*u^3", (1e-4, 5, 5), 2000, 0.01),
}


def timed_fit(text, table):
    began = time.perf_counter()
    return pdekern.fit(text, table), time.perf_counter() - began


def measured(name, text, table):
    pdekern.fit(text, table)
    fit, seconds = timed_fit(text, table)
    estimates = ", ".join(f"{key} = {value:.5g} ± {fit.sd[key]:.2g}" for key, value in fit.params.items())
    print(f"{name}: {estimates}, warnings {[w.code for w in fit.warnings]}, {seconds:.2f} s", flush=True)


def simulated(name, table, draws):
    text, truth, count, noise = SIMULATED[name]
    errors, covered, times, warned = [], [], [], 0
    for seed in [0, *range(draws)]:  # the first fit compiles
        rng = np.random.default_rng(seed)
        rows = table.iloc[rng.choice(len(table), count, replace=False)]
        fit, seconds = timed_fit(
            text, rows.assign(u=rows["u"] + rng.normal(0, noise * rows["u"].std(), count))
        )
        errors.append(np.array(list(fit.params.values())) / truth - 1)
        covered.append(
            [a <= value <= b for value, (a, b) in zip(truth, fit.interval().values(), strict=True)]
        )
        times.append(seconds)
        warned += bool(fit.warnings)
    rmse = 100 * np.sqrt(np.mean(np.square(errors[1:]), axis=0))
    print(f"{name}: RMSE % {rmse.round(2)}, covered {np.sum(covered[1:], axis=0)}, {warned} warned, ", end="")
    print(f"median {np.median(times[1:]):.1f} s, longest {max(times[1:]):.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=20)
    arguments = parser.parse_args()
    for name, text in MEASURED.items():
        measured(name, text, arguments.folder / name.split(",")[0] / "data.csv")
    scratch = pd.read_csv(arguments.folder / "scratch_assay" / "data.csv").query("seeding == 14000")
    measured("scratch_assay, 14000", "u_t = D*u_xx + r*u*(1 - u/0.0017)", scratch)
    for name in SIMULATED:
        simulated(name, pd.read_csv(arguments.folder / name / "data.csv"), arguments.draws)
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
