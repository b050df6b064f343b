"""Accuracy of the default method on the published studies.

python benchmarks/accuracy.py [--draws 30] [--kernel se] [study ...]
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import pdekern

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import references

FIELDS = {
    "laplace": ("u_xx + u_yy = 0", "xy", references.laplace),
    "heat": ("u_t = u_xx", "tx", references.heat),
}
PROBLEMS = {
    "lidar": (references.LIDAR, references.LIDAR_CONDITIONS, references.lidar, (1, 0.1, 0.1), (0.02, 0.05)),
    "burgers": (
        references.BURGERS,
        references.BURGERS_CONDITIONS,
        references.burgers,
        (1, 0.1),
        (0.001, 0.01),
    ),
}
CELLS = [
    f"{name}-{noise}-{known}" for name, p in PROBLEMS.items() for noise in p[4] for known in ("none", "known")
]
CELLS += ["contaminant-0.001-known"]
PROBLEMS["contaminant"] = (
    references.CONTAMINANT,
    references.CONTAMINANT_CONDITIONS,
    references.contaminant,
    (5, 0.25, 0.75),
    (0.001,),
)


def function_study(name, draws, kernel):
    covered, widths = [], []
    for seed in range(draws):
        text, table, x, truth = references.varying_conductivity(seed)
        band = pdekern.fit(text, table, kernel=kernel).predict({"x": x}, of="k")
        covered.append(np.abs(band.mean - truth) < 1.96 * band.sd)
        widths.append(band.sd / truth)
    return f"band covers {np.mean(covered):.1%}, median sd {np.median(widths):.1%} of k"


def field_study(name, draws, kernel):
    text, names, truth = FIELDS[name]
    scores, covered = [], []
    for seed in range(draws):
        train, test = references.ten_of_200(seed)
        fit = pdekern.fit(
            text, {**dict(zip(names, train.T, strict=True)), "u": truth(*train.T)}, kernel=kernel
        )
        guess, exact = fit.predict(dict(zip(names, test.T, strict=True))), truth(*test.T)
        scores.append(np.log(np.sqrt(np.mean((guess.mean - exact) ** 2)) / exact.std()))
        covered.append(np.mean(np.abs(guess.mean - exact) < 1.96 * guess.sd))
    return f"mean log SRMSE {np.mean(scores):.2f}, band covers {np.mean(covered):.0%}"


def parameter_study(cell, draws, kernel):
    name, noise, known = cell.split("-")
    equation, conditions, solution, truth, _ = PROBLEMS[name]
    model = pdekern.compile(equation + conditions * (known == "known"), kernel)
    tables = [references.noisy(solution(), float(noise), seed) for seed in range(draws)]
    errors, covered, warned = [], [], 0
    for table in tables:
        fit = pdekern.fit(model, table)
        errors.append(np.array(list(fit.params.values())) - truth)
        covered.append(
            [a <= value <= b for value, (a, b) in zip(truth, fit.interval().values(), strict=True)]
        )
        warned += bool(fit.warnings)
    line = (
        f"{fit.solver}, RMSE x 1000 {rms(errors)}, covers {np.mean(covered, axis=0).round(3)}, {warned} "
        "warned"
    )
    if known == "known":
        exact = solution()["u"]
        slopes = [(solution(*(truth + step))["u"] - exact) / 1e-4 for step in 1e-4 * np.eye(len(truth))]
        best = [np.linalg.lstsq(np.transpose(slopes), table["u"] - exact)[0] for table in tables]
        line += f", least squares on the exact solution {rms(best)}"
    return line


def rms(errors):
    return " ".join(f"{value:.3g}" for value in 1000 * np.sqrt(np.mean(np.square(errors), axis=0)))


STUDIES = (
    dict.fromkeys(FIELDS, field_study)
    | dict.fromkeys(CELLS, parameter_study)
    | {"conductivity": function_study}
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=" ".join(STUDIES))
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--kernel")
    arguments = parser.parse_args()
    for study in arguments.studies or STUDIES:
        began = time.perf_counter()
        result = STUDIES[study](study, arguments.draws, arguments.kernel)
        print(f"{study}: {result}, {(time.perf_counter() - began) / arguments.draws:.2f} s a fit", flush=True)
