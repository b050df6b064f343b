"""Structural vibration: a beam's stiffness and damping, from how it rings once a load is let go."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import pdekern

MODEL = """\
domain t in [0, 1], x in [0, 2]     # seconds and metres; w is in mm
const m = 3                         # kg for each metre
w_tt + c*w_t + EI/m*w_xxxx = 0
w = 5*sin(pi*x/2) + 2*sin(pi*x)  at t = 0
w_t = 0   at t = 0
w = 0     at x = 0 or x = 2
w_xx = 0  at x = 0 or x = 2
"""
REFERENCE = {"c": 3.0, "EI": 180.0}


def measure(seed: int = 0) -> pd.DataFrame:
    """Deflections at two gauges, as a sum of two damped modes."""
    c, EI = REFERENCE.values()
    t, x = (grid.ravel() for grid in np.meshgrid(np.linspace(0.005, 1, 200), [0.5, 1.0]))
    w = np.zeros(len(t))
    for size, k in [(5, np.pi / 2), (2, np.pi)]:
        omega = np.sqrt(EI / 3 * k**4 - c**2 / 4)
        ringing = np.cos(omega * t) + c / (2 * omega) * np.sin(omega * t)
        w += size * np.sin(k * x) * np.exp(-c * t / 2) * ringing
    return pd.DataFrame({"t": t, "x": x, "w": np.random.default_rng(seed).normal(w, 0.2)})


def draw(fit: pdekern.Fit) -> Figure:
    return fit.plot()


if __name__ == "__main__":
    fit = pdekern.fit(MODEL, measure())
    print(fit, f"reference: {REFERENCE}", sep="\n")
    draw(fit).savefig("beam.png")
