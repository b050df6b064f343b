"""Ecology: how fast an invader spreads and breeds, from counts in traps along a river."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

import pdekern

MODEL = """\
domain t in [0, 12], x in [0, 60]   # years and km
param D, r, K > 0
n_t = D*n_xx + r*n*(1 - n/K)
n = 10*exp(-x^2/8)  at t = 0
n_x = 0             at boundary
noise n ~ poisson
"""
REFERENCE = {"D": 4.0, "r": 0.9, "K": 60.0}


def measure(seed: int = 0) -> pd.DataFrame:
    """A survey every third year, by second differences on 600 cells."""
    D, r, K = REFERENCE.values()
    cells, years, traps = np.arange(0.05, 60, 0.1), [3.0, 6.0, 9.0, 12.0], np.arange(1.0, 60, 2)

    def rate(_: float, n: np.ndarray) -> np.ndarray:
        return D * np.diff(np.pad(n, 1, "edge"), 2) / 0.1**2 + r * n * (1 - n / K)

    start = 10 * np.exp(-(cells**2) / 8)
    n = solve_ivp(rate, (0, 12), start, "LSODA", years, rtol=1e-7, atol=1e-9, lband=1, uband=1).y
    means = np.concatenate([np.interp(traps, cells, profile) for profile in n.T]).clip(0)
    counts = np.random.default_rng(seed).poisson(means)
    return pd.DataFrame({"t": np.repeat(years, len(traps)), "x": np.tile(traps, len(years)), "n": counts})


def draw(fit: pdekern.Fit) -> Figure:
    return fit.plot()


if __name__ == "__main__":
    fit = pdekern.fit(MODEL, measure())
    print(fit, f"reference: {REFERENCE}", sep="\n")
    draw(fit).savefig("invasion.png")
