"""A population's time against its runs, and the cover of its intervals with few runs or little spread.

    python benchmarks/populations.py [--seeds N]

Each run is read three times as it decays at a lognormal rate.
"""

import argparse
import time

import numpy as np

import pdekern

MODEL = "runs by id; param mu, omega; param k ~ lognormal(mu, omega) per run; c_t = -k*c; c = 10 at t = 0"
MU, TIMES, NOISE = np.log(0.2), np.array([1.0, 3, 8]), 0.3


def drawn(runs: int, omega: float, seed: int) -> tuple[dict, dict]:
    """A table and its truth."""
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(MU, omega, runs)
    values = rng.normal(10 * np.exp(-np.outer(rates, TIMES)), NOISE)
    table = {"id": np.repeat(np.arange(runs), len(TIMES)), "t": np.tile(TIMES, runs), "c": values.ravel()}
    return table, {"mu": MU, "omega": omega, "k[0]": rates[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=200)
    seeds, model = parser.parse_args().seeds, pdekern.compile(MODEL)
    for solver in ("ordinary", "spline"):
        pdekern.fit(model, drawn(5, 0.3, 0)[0], solver=solver)  # compiles
        for runs in (60, 500, 5000):
            began, fit = time.process_time(), pdekern.fit(model, drawn(runs, 0.3, 0)[0], solver=solver)
            seconds = time.process_time() - began
            print(f"{solver}, {runs} runs: {seconds:.1f} s, omega {fit.params['omega']:.3f}", flush=True)
    for runs, omega in ((3, 0.3), (6, 0.3), (8, 0.04), (20, 0.0)) * (seeds > 0):
        held, squares = [], []
        for table, truth in (drawn(runs, omega, seed) for seed in range(seeds)):
            ends = (fit := pdekern.fit(model, table)).interval()
            held.append([ends[name][0] <= true <= ends[name][1] for name, true in truth.items()])
            squares.append(fit.params["omega"] ** 2)
        cover = ", ".join(f"{name} {share:.1%}" for name, share in zip(truth, np.mean(held, 0), strict=True))
        print(
            f"{runs} runs, omega {omega}: RMS estimate {np.sqrt(np.mean(squares)):.3f}; covered {cover}",
            flush=True,
        )


if __name__ == "__main__":
    main()
