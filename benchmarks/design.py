"""Simulated experiments at designed points, against the predicted sd and against an even grid.

    python benchmarks/design.py [--draws 400] [NAME ...]

Every draw has fresh noise, on any pilot readings too, and is fitted by `pdekern.fit`.
With `--draws 0`, it times a plan among 100,000 candidates instead.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from time import process_time

import numpy as np
import pandas as pd

import pdekern

MANY = 100_000  # candidates, for the cost


def grid(**axes):
    return pd.DataFrame(
        dict(zip(axes, map(np.ravel, np.meshgrid(*axes.values(), indexing="ij")), strict=True))
    )


def cells(lower, upper, count):
    """The middles of so many equal cells."""
    return lower + (upper - lower) * (np.arange(count) + 0.5) / count


@dataclass
class Case:
    model: str
    truth: dict
    noise: dict
    ranges: dict  # for each coordinate: its ends, and how many candidates and even points lie between them
    by: str | None = None
    of: list | None = None
    hidden: str = ""  # conditions that the fit is not told
    pilot: pd.DataFrame | None = None
    share: float = 1.0  # of the draws, where a fit is slow


CASES = {
    "slab": Case(
        "domain t in [0, 10], x in [0, 1]; u_t = D*u_xx - k*u; u = 16*x*(1 - x)^3 at t = 0;u = 0 at boundary",
        {"D": 0.05, "k": 0.2},
        {"u": 0.01},
        {"t": (0, 10, 100, 4), "x": (0, 1, 40, 3)},
    ),
    "tracer, sensors": Case(
        "domain t in [0, 12], x in [0, inf); c_t + v*c_x = D*c_xx - k*c; c = 0 at t = 0;"
        "v*c - D*c_x = v at x = 0",
        {"v": 2.5, "D": 0.5, "k": 0.05},
        {"c": 0.01},
        {"t": (0, 12, 24, 24), "x": (0, 40, 40, 2)},
        by="x",
    ),
    "front, D alone": Case(
        "domain t in [0, 8], x in [0, 12]; u_t = D*u_xx + r*u*(1 - u); u = 0.5*exp(-x^2) at t = 0;"
        "u_x = 0 at x = 0; u_x = 0 at x = 12",
        {"D": 0.3, "r": 1.0},
        {"u": 0.02},
        {"t": (0, 8, 40, 4), "x": (0, 12, 60, 4)},
        of=["D"],
    ),
    "predators, two fields": Case(
        "domain t in [0, 15]; u_t = a*u - b*u*v; v_t = c*u*v - d*v; u = 2 at t = 0; v = 1 at t = 0",
        {"a": 1.0, "b": 0.5, "c": 0.3, "d": 0.8},
        {"u": 0.05, "v": 0.1},
        {"t": (0, 15, 300, 8)},
    ),
    "plate, elements": Case(
        "domain x in [-1, 1], y in [-1, 1]; where x^2 + y^2 < 1; u_xx + u_yy - v*u_x + q = 0;"
        "u = 0 at boundary",
        {"v": 3.0, "q": 5.0},
        {"u": 0.01},
        {"x": (-0.7, 0.7, 30, 3), "y": (-0.7, 0.7, 30, 3)},
        share=0.5,
    ),
    "reactions, after a pilot": Case(
        "domain t in [0, 30]; a_t = -k*a; b_t = k*a - m*b; a = 1 at t = 0; b = 0 at t = 0",
        {"k": 1.2, "m": 0.15},
        {"b": 0.01},
        {"t": (0, 30, 300, 6)},
        pilot=grid(t=cells(0, 4, 8)),
    ),
    "no conditions, after a pilot": Case(
        "domain t in [0, 2], x in [0, 1]; u_t = D*u_xx",
        {"D": 0.1},
        {"u": 0.01},
        {"t": (0, 2, 30, 4), "x": (0, 1, 30, 5)},
        hidden="; u = sin(pi*x) + 0.5*sin(2*pi*x) at t = 0; u = 0 at boundary",
        pilot=grid(t=cells(0, 2, 5), x=cells(0, 1, 7)),
        share=0.5,
    ),
}


def study(case, draws, rng):
    """The plan's sds, and the RMS errors of fits at its points and at even ones. With no draws, its cost."""
    starts = "".join(f"param {name} = {1.2 * value}; " for name, value in case.truth.items())
    stated = "".join(f"; noise {name} ~ normal({sd})" for name, sd in case.noise.items())
    model = pdekern.compile(starts + case.model + stated)
    candidates, even = (
        grid(**{a: cells(*own[:2], own[k]) for a, own in case.ranges.items()}) for k in (2, 3)
    )

    def exact(points):
        points = pd.concat([case.pilot, points], ignore_index=True)
        return pdekern.simulate(case.model + case.hidden, case.truth, points)[[*case.ranges, *case.noise]]

    def fitted(table):
        return pdekern.fit(
            model, table.assign(**{n: rng.normal(table[n], sd) for n, sd in case.noise.items()})
        )

    count, options = case.ranges[case.by][3] if case.by else len(even), {"by": case.by, "of": case.of}
    design = partial(pdekern.design, model, case.truth) if case.pilot is None else fitted(exact(None)).design
    plan = design(candidates, count, **options)
    if not draws:
        side = round(MANY ** (1 / len(case.ranges)))
        many, start = grid(**{a: cells(*own[:2], side) for a, own in case.ranges.items()}), process_time()
        design(many, count, **options)
        return process_time() - start
    names, errors = case.of or list(case.truth), []
    for table in (exact(plan.points), exact(even)):
        fits = (fitted(table).params for _ in range(round(draws * case.share)))
        errors.append(
            np.sqrt(np.mean([[(one[n] - case.truth[n]) ** 2 for n in names] for one in fits], axis=0))
        )
    return names, len(plan.points), np.array([plan.sd[name] for name in names]), *errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="how the problems' names begin")
    parser.add_argument("--draws", type=int, default=400)
    arguments = parser.parse_args()
    chosen = {name: case for name, case in CASES.items() if name.startswith(tuple(arguments.names) or "")}
    if not arguments.draws:
        for name, case in chosen.items():
            print(f"{name}: {study(case, 0, np.random.default_rng(0)):.1f} s", flush=True)
        return
    print("| Problem | Rows | Draws | RMS error over predicted sd | Even grid's RMS error over the plan's |")
    print("|---|---|---|---|---|")
    for name, case in chosen.items():
        names, rows, sd, planned, even = study(case, arguments.draws, np.random.default_rng(0))
        ratios = [
            ", ".join(f"{n} {r:.2f}" for n, r in zip(names, own, strict=True))
            for own in (planned / sd, even / planned)
        ]
        draws = round(arguments.draws * case.share)
        print(f"| {name} | {rows} | {draws} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
