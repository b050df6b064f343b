"""How often the gallery's intervals hold the reference values, over fresh draws of the noise."""

import argparse
import importlib

import numpy as np

import pdekern
from pdekern.gallery import EXAMPLES


def row(name, draws):
    example = importlib.import_module(f"pdekern.gallery.{name}")
    held, errors, warned, refused = [], [], 0, 0
    for seed in range(1, draws + 1):  # the gallery itself shows seed 0
        try:
            fit = pdekern.fit(example.MODEL, example.measure(seed))
        except pdekern.FitError:
            refused += 1
            continue
        intervals = fit.interval()
        held += [intervals[k][0] <= true <= intervals[k][1] for k, true in example.REFERENCE.items()]
        errors += [abs(fit.params[k] - true) / fit.sd[k] for k, true in example.REFERENCE.items()]
        warned += bool(fit.warnings)
    return f"| {name} | {sum(held)} of {len(held)} | {np.max(errors):.1f} | {warned} | {refused} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=EXAMPLES)
    parser.add_argument("--draws", type=int, default=20)
    options = parser.parse_args()
    print("| Example | 95% intervals that cover | Largest z | Warned | Refused |\n|---|---|---|---|---|")
    for name in options.names:
        print(row(name, options.draws), flush=True)
