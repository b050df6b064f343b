"""Batteries: lithium's diffusivity in an electrode's particles, from the voltage under pulses of current."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import brentq

import pdekern

MODEL = """\
domain t in [0, 7000], r in [0, 5e-6]   # seconds and metres
const flux = 1e-10                      # set by the current
let on = if(mod(t, 2400) < 600, 1, 0)
c_t = D*(c_rr + 2*c_r/r)
c = 0.4           at t = 0
D*c_r = flux*on   at r = 5e-6
let V = 4.2 - 0.6*c - 0.026*log(c/(1 - c)) - drop*on  at r = 5e-6
"""
REFERENCE = {"D": 4e-15, "drop": 0.012}


def measure(seed: int = 0) -> pd.DataFrame:
    """By the series for a sphere under a constant flux, added up over the switches."""
    D, drop = REFERENCE.values()
    t, radius = np.arange(20.0, 7000, 40), 5e-6
    turns = np.pi * np.arange(1, 100)
    roots = np.array([brentq(lambda a: np.sin(a) - a * np.cos(a), a, a + np.pi / 2) for a in turns])
    c = np.full(len(t), 0.4)
    for switch, sign in [(0, 1), (600, -1), (2400, 1), (3000, -1), (4800, 1), (5400, -1)]:
        age = D * (t[t > switch] - switch) / radius**2
        rise = 3 * age + 0.2 - 2 * np.exp(-np.outer(age, roots**2)) @ roots**-2
        c[t > switch] += sign * 1e-10 * radius / D * rise
    V = 4.2 - 0.6 * c - 0.026 * np.log(c / (1 - c)) - drop * (t % 2400 < 600)
    return pd.DataFrame({"t": t, "V": np.random.default_rng(seed).normal(V, 0.0005)})


def draw(fit: pdekern.Fit) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    t, r = np.linspace(0, 7000, 701), np.linspace(0, 5e-6, 41)
    left.plot(fit.residuals["t"] / 60, fit.residuals["reading"], ".", color="0.4")
    left.plot(t / 60, fit.predict({"t": t}, of="V").mean)
    left.set(title="Readings and fit", xlabel="t (min)", ylabel="V (volts)")
    c = fit.predict({"t": t, "r": r[:, None]}, of="c").mean
    figure.colorbar(right.contourf(t / 60, r * 1e6, c, 14), label="c (share of the sites filled)")
    right.set(title="Lithium in the particle, never read", xlabel="t (min)", ylabel="r (µm)")
    return figure


if __name__ == "__main__":
    fit = pdekern.fit(MODEL, measure())
    print(fit, f"reference: {REFERENCE}", sep="\n")
    draw(fit).savefig("battery.png")
