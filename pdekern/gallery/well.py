"""Hydrogeology: an aquifer's transmissivity and storativity, from a pumping test and its recovery."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import exp1

import pdekern

MODEL = """\
domain t, r in [0, inf)             # days and metres
const Q = 900                       # pumped for one day
S*s_t = T*(s_rr + s_r/r)
s = 0                               at t = 0
-2*pi*r*T*s_r = if(t < 1, Q, 0)     at r = 0
"""
REFERENCE = {"S": 0.002, "T": 300.0}


def measure(seed: int = 0) -> pd.DataFrame:
    """Drawdowns in three wells by Theis's solution. Stopping the pump is like injecting as much."""
    S, T = REFERENCE.values()
    times = np.r_[np.geomspace(0.005, 0.99, 25), 1 + np.geomspace(0.02, 2, 12)]
    t, r = (grid.ravel() for grid in np.meshgrid(times, [15.0, 40.0, 120.0]))
    u = r**2 * S / (4 * T)
    s = 900 / (4 * np.pi * T) * (exp1(u / t) - exp1(u / np.maximum(t - 1, 1e-12)))
    return pd.DataFrame({"t": t, "r": r, "s": np.random.default_rng(seed).normal(s, 0.02)})


def draw(fit: pdekern.Fit) -> Figure:
    return fit.plot()


if __name__ == "__main__":
    fit = pdekern.fit(MODEL, measure())
    print(fit, f"reference: {REFERENCE}", sep="\n")
    draw(fit).savefig("well.png")
