"""Heat transfer: a rod's conductivity, and where its heating wire lies, from temperatures across it."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import pdekern

MODEL = """\
domain x, y                         # cm
where x^2 + y^2 <= 25
const Q = 2                         # W for each cm of wire
param k > 0
param a, b in [-3, 3]
-k*lap(T) = Q*delta(x - a, y - b)
T = 20 at boundary
"""
REFERENCE = {"k": 0.015, "a": 1.2, "b": -0.7}


def measure(seed: int = 0) -> pd.DataFrame:
    """Two rings of thermocouples, by the method of images. Places are complex numbers."""
    k, a, b = REFERENCE.values()
    z, wire = np.outer([2.8, 4.0], np.exp(2j * np.pi * np.arange(12) / 12)).ravel(), a + 1j * b
    T = 20 + 2 / (2 * np.pi * k) * np.log(np.abs((25 - z * np.conj(wire)) / (5 * (z - wire))))
    return pd.DataFrame({"x": z.real, "y": z.imag, "T": np.random.default_rng(seed).normal(T, 0.3)})


def draw(fit: pdekern.Fit) -> Figure:
    return fit.plot()


if __name__ == "__main__":
    fit = pdekern.fit(MODEL, measure())
    print(fit, f"reference: {REFERENCE}", sep="\n")
    draw(fit).savefig("heater.png")
