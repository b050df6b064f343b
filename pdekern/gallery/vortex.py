"""Fluid flow: the viscosity and the pressure in a decaying vortex, from scattered velocities."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import pdekern

MODEL = """\
domain t in [0, 2], x in [0, pi], y in [0, pi]
field u, v, p
let w = (u, v)
w_t + dot(w, grad(w)) = -grad(p) + nu*lap(w)
div(w) = 0
"""
REFERENCE = {"nu": 0.1}


def measure(seed: int = 0) -> pd.DataFrame:
    """Both components at 150 times and places, by Taylor and Green's solution."""
    rng = np.random.default_rng(seed)
    t, x, y = rng.uniform(0, [[2], [np.pi], [np.pi]], (3, 150))
    decay = np.exp(-2 * REFERENCE["nu"] * t)
    u, v = rng.normal(decay * [np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)], 0.02)
    return pd.DataFrame({"t": t, "x": x, "y": y, "u": u, "v": v})


def draw(fit: pdekern.Fit) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
    read = fit.residuals.pivot(index=["t", "x", "y"], columns="name", values="reading").reset_index()
    figure.colorbar(left.quiver(read["x"], read["y"], read["u"], read["v"], read["t"]), label="t")
    left.set(title="The readings", xlabel="x", ylabel="y", aspect=1)
    side = np.linspace(0, np.pi, 30)
    u, v, p = (fit.predict({"t": 1, "x": side, "y": side[:, None]}, of=name).mean for name in "uvp")
    figure.colorbar(right.contourf(side, side, p - p.mean(), 12, cmap="RdBu_r"), label="p, about its mean")
    right.streamplot(side, side, u, v, density=0.6, color="0.2", linewidth=0.7)
    right.set(title="The fitted flow and pressure at t = 1", xlabel="x", ylabel="y", aspect=1)
    return figure


if __name__ == "__main__":
    fit = pdekern.fit(MODEL, measure())
    print(fit, f"reference: {REFERENCE}", sep="\n")
    draw(fit).savefig("vortex.png")
