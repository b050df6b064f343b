"""Networks from their bounds alone: the default fit beside a multistart of `least_squares` on `odeint`.

    python benchmarks/networks_race.py [--stat5 FILE] [--seeds N] [--starts N] [NETWORK ...]

FILE is a table of t, pA, pB and rA from Boehm et al. (2014), as in the PEtab benchmark collection. The other
networks are those of the random problems, with the data of one seed.

A run succeeds if it comes within 0.5 of the best log likelihood that anything reached, with a noise of its
own for each column. The rival descends in logarithms from uniform starts. Its time is that of as many starts
as would succeed nine times in ten, at the share that did. Only the default fit's time includes intervals.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import pdekern

sys.path.insert(0, str(Path(__file__).parent / "random_problems"))
from networks import BOUNDS, NETWORKS, Network
from trials import draw

SHARE, RATIO = 0.107, 0.45 / 1.4  # of the isotope in STAT5A; of the nucleus's volume to the cytoplasm's


def stat5_rates(y, t, decay, out_mixed, out_pure, in_mixed, in_pure, phos):
    A, B, AA, AB, BB, nAA, nAB, nBB = y
    drive = 1.25e-7 * phos * np.exp(-decay * t)
    return [
        -drive * A * (2 * A + B) + RATIO * (2 * out_pure * nAA + out_mixed * nAB),
        -drive * B * (2 * B + A) + RATIO * (2 * out_pure * nBB + out_mixed * nAB),
        drive * A * A - in_pure * AA,
        drive * A * B - in_mixed * AB,
        drive * B * B - in_pure * BB,
        in_pure * AA / RATIO - out_pure * nAA,
        in_mixed * AB / RATIO - out_mixed * nAB,
        in_pure * BB / RATIO - out_pure * nBB,
    ]


def stat5_shares(A, B, AA, AB, BB):
    a, b = AB + SHARE * (A + 2 * AA), AB + (1 - SHARE) * (B + 2 * BB)
    return 100 * np.array([(AB + 2 * SHARE * AA) / a, (AB + 2 * (1 - SHARE) * BB) / b, a / (a + b)])


STAT5 = f"""const s = {SHARE}; const V = {RATIO}; let drive = 1.25e-7*phos*exp(-decay*t)
    A_t = -drive*A*(2*A + B) + V*(2*out_pure*nAA + out_mixed*nAB)
    B_t = -drive*B*(2*B + A) + V*(2*out_pure*nBB + out_mixed*nAB)
    AA_t = drive*A^2 - in_pure*AA; AB_t = drive*A*B - in_mixed*AB; BB_t = drive*B^2 - in_pure*BB
    nAA_t = in_pure*AA/V - out_pure*nAA; nAB_t = in_mixed*AB/V - out_mixed*nAB
    nBB_t = in_pure*BB/V - out_pure*nBB; let a = AB + s*(A + 2*AA); let b = AB + (1 - s)*(B + 2*BB)
    let pA = 100*(AB + 2*s*AA)/a; let pB = 100*(AB + 2*(1 - s)*BB)/b; let rA = 100*a/(a + b)"""


def stat5(path: Path) -> tuple:
    table, states = pd.read_csv(path), ("A", "B", "AA", "AB", "BB", "nAA", "nAB", "nBB")
    names = dict.fromkeys(["decay", "out_mixed", "out_pure", "in_mixed", "in_pure", "phos"], 1.0)
    start = dict.fromkeys(states, 0.0) | {"A": 143.8668, "B": 63.7332}
    system = Network(STAT5, stat5_rates, start, names, states[:5], table["t"].to_numpy())
    return system, table[["t", "pA", "pB", "rA"]], lambda rows: stat5_shares(*rows)


def race(name: str, system: Network, table: pd.DataFrame, read, seeds: int, starts: int) -> None:
    values = table.drop(columns="t").to_numpy().T

    def errors(logs: np.ndarray, tolerance: float = 1e-8) -> np.ndarray:
        fitted = read(system.readings(dict(zip(system.usual, np.exp(logs), strict=True)), tolerance))
        return np.nan_to_num(fitted - values, nan=1e10).clip(-1e10, 1e10)

    def cost(logs: np.ndarray) -> float:
        return values.shape[1] / 2 * np.sum(1 + np.log(2 * np.pi * np.mean(errors(logs) ** 2, axis=1)))

    def descended(logs: np.ndarray) -> float:
        """With each column weighted by its spread at first, and then by its residuals."""
        sizes = values.std(axis=1)[:, None]
        for _ in range(2):
            options = {"bounds": np.log(BOUNDS), "diff_step": 1e-4, "ftol": 1e-4, "max_nfev": 100}
            logs = least_squares(lambda x, sizes=sizes: (errors(x) / sizes).ravel(), logs, **options).x
            sizes = np.sqrt(np.mean(errors(logs) ** 2, axis=1))[:, None]
        return cost(logs)

    model, ours, times = pdekern.compile(system.model), [], []
    pdekern.fit(model, table)  # compiles
    for seed in range(seeds):
        began, fit = time.process_time(), pdekern.fit(model, table, seed=seed)
        times.append(time.process_time() - began)
        ours.append(cost(np.log([fit.params[each] for each in system.usual])))
    began, rng = time.process_time(), np.random.default_rng(0)
    theirs = [descended(rng.uniform(*np.log(BOUNDS), len(system.usual))) for _ in range(starts)]
    each, best = (time.process_time() - began) / starts, min(*ours, *theirs)
    hits = sum(one < best + 0.5 for one in theirs)
    needed = each * max(np.log(0.1) / np.log1p(-min(max(hits, 1) / starts, 0.99)), 1)
    print(
        f"{name}: best cost {best:.2f}. pdekern {sum(one < best + 0.5 for one in ours)} of {seeds} seeds, "
        f"{np.mean(times):.1f} s. The rival {hits} of {starts} starts, {each:.2f} s each: "
        f"{'over ' * (not hits)}{needed:.1f} s, {needed / np.mean(times):.1f} times as long",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NETWORK", help=f"of {', '.join(NETWORKS)}")
    parser.add_argument("--stat5", type=Path, metavar="FILE")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--starts", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # odeint's, at wild starts
    if options.stat5:
        race("stat5", *stat5(options.stat5), options.seeds, options.starts)
    for name in options.names or ([] if options.stat5 else NETWORKS):
        race(name, NETWORKS[name], draw(name, 0).table, np.asarray, options.seeds, options.starts)


if __name__ == "__main__":
    main()
