"""Are the default fit's intervals honest on problems of many kinds?

python benchmarks/calibration.py [--draws 10] [tuned | unseen | part of a problem's name ...]
"""

import argparse
import time

import numpy as np
from calibration_problems import TUNED, UNSEEN

import pdekern


def study(name, case, draws):
    """Prints a row. Returns, for each estimate, whether it was covered, its z and its sd over the RMSE."""
    solution, truth, rows, troubles = case.solve(), np.array(list(case.truth.values())), [], []
    began, solver = time.process_time(), ""
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        table = case.sites(rng)
        for column, exact in solution(*table.values()).items():
            table[column] = exact + case.noise * exact.std() * rng.normal(size=len(exact))
        try:
            fit = pdekern.fit(case.text, table)
        except pdekern.FitError:
            troubles.append("refused")
            continue
        troubles += [",".join(warning.code for warning in fit.warnings)] * bool(fit.warnings)
        solver = fit.solver
        rows.append([(fit.params[key], fit.sd[key], *fit.interval()[key]) for key in case.truth])
    value, sd, lower, upper = np.reshape(rows, (-1, len(truth), 4)).transpose(2, 0, 1)
    covered, z = (lower <= truth) & (truth <= upper), (value - truth) / sd
    width = np.median(sd, axis=0) / np.sqrt(np.mean((value - truth) ** 2, axis=0))
    print(
        f"| {name} | {solver} | {covered.mean():.0%} | {np.abs(z).max(initial=0):.1f} | "
        f"{z.mean(axis=0).round(1)} | "
        f"{width.round(1)} | {' '.join(troubles)} | {(time.process_time() - began) / draws:.2f} |",
        flush=True,
    )
    return covered.ravel(), z.ravel(), width, [len(troubles) / draws]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", default=["tuned", "unseen"])
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args()
    print("| Problem | Solver | Covers | Largest z | Mean z | sd / RMSE | Refusals, warnings | Seconds |")
    print("|---" * 8 + "|")
    for half, cases in {"tuned": TUNED, "unseen": UNSEEN}.items():
        names = [name for name in cases if any(word == half or word in name for word in arguments.chosen)]
        if names:
            results = [study(name, cases[name], arguments.draws) for name in names]
            covered, z, width, troubles = map(np.concatenate, zip(*results, strict=True))
            print(
                f"| **All {half}** | | {covered.mean():.1%} | {np.abs(z).max():.1f} | | "
                f"{np.median(width):.2f} | {troubles.mean():.1%} | |"
            )
