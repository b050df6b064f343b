"""Neuroscience: the FitzHugh-Nagumo model of a firing cell, from its voltage alone."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

import pdekern

MODEL = """\
const I = 0.5                       # the injected current
param a, b, tau > 0
v_t = v - v^3/3 - w + I
tau*w_t = v + a - b*w
"""
REFERENCE = {"a": 0.7, "b": 0.8, "tau": 12.5}


def measure(seed: int = 0) -> pd.DataFrame:
    """Three spikes, by a Runge-Kutta method. The recovery w is not recorded."""
    a, b, tau = REFERENCE.values()

    def rate(_: float, state: np.ndarray) -> list[float]:
        v, w = state
        return [v - v**3 / 3 - w + 0.5, (v + a - b * w) / tau]

    t = np.linspace(0, 120, 241)
    v = solve_ivp(rate, (0, 120), [-1.6, 0.2], "DOP853", t, rtol=1e-10, atol=1e-10).y[0]
    return pd.DataFrame({"t": t, "v": np.random.default_rng(seed).normal(v, 0.1)})


def draw(fit: pdekern.Fit) -> Figure:
    figure, (top, bottom) = plt.subplots(2, figsize=(10, 4.5), sharex=True, layout="constrained")
    t = np.linspace(0, 120, 600)
    top.plot(fit.residuals["t"], fit.residuals["reading"], ".", color="0.4")
    for axes, name, title in [(top, "v", "Readings and fit"), (bottom, "w", "The recovery, never read")]:
        guess = fit.predict({"t": t}, of=name)
        axes.plot(t, guess.mean, linewidth=1)
        axes.fill_between(t, guess.mean - 1.96 * guess.sd, guess.mean + 1.96 * guess.sd, alpha=0.3)
        axes.set(title=title, ylabel=name)
    bottom.set(xlabel="t")
    return figure


if __name__ == "__main__":
    fit = pdekern.fit(MODEL, measure())
    print(fit, f"reference: {REFERENCE}", sep="\n")
    draw(fit).savefig("spikes.png")
