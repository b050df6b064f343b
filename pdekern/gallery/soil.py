"""Soil physics: a loam's van Genuchten parameters, from a wetting front that passes three probes."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

import pdekern

MODEL = """\
domain t in [0, 0.5], z in [0, 100]     # days and cm, downwards
field h
param alpha > 0 = 0.1
param Ks > 0 = 10
const n = 1.56
let m = 1 - 1/n
let Se = if(h < 0, (1 + (-alpha*h)^n)^(-m), 1)
let theta = 0.078 + 0.352*Se
let q = -Ks*sqrt(Se)*(1 - (1 - Se^(1/m))^m)^2*(h_z - 1)
theta_t + q_z = 0
h = -100  at t = 0
h = -1    at z = 0
h_z = 0   at z = 100
"""
REFERENCE = {"alpha": 0.036, "Ks": 25.0}


def measure(seed: int = 0) -> pd.DataFrame:
    """Water contents, by finite differences in the saturation on 2,000 nodes."""
    alpha, Ks = REFERENCE.values()
    n, m, dz = 1.56, 1 - 1 / 1.56, 0.05
    dry, wet = (1 + (alpha * np.array([100, 1])) ** n) ** -m

    def rate(_: float, below: np.ndarray) -> np.ndarray:
        Se = np.r_[wet, below, below[-1]].clip(1e-6, 1 - 1e-12)
        h = -((Se ** (-1 / m) - 1) ** (1 / n)) / alpha
        K = Ks * np.sqrt(Se) * (1 - (1 - Se ** (1 / m)) ** m) ** 2
        return np.diff((K[1:] + K[:-1]) / 2 * (np.diff(h) / dz - 1)) / (0.352 * dz)

    times, depths = np.linspace(0.01, 0.5, 50), np.array([10.0, 20.0, 30.0])
    start = np.full(2000, dry)
    Se = solve_ivp(rate, (0, 0.5), start, "LSODA", times, rtol=1e-6, atol=1e-8, lband=1, uband=1).y
    theta = 0.078 + 0.352 * Se[np.rint(depths / dz).astype(int) - 1].ravel()
    theta = np.random.default_rng(seed).normal(theta, 0.003)
    return pd.DataFrame({"t": np.tile(times, 3), "z": np.repeat(depths, 50), "theta": theta})


def draw(fit: pdekern.Fit) -> Figure:
    return fit.plot(of="theta")


if __name__ == "__main__":
    fit = pdekern.fit(MODEL, measure())
    print(fit, f"reference: {REFERENCE}", sep="\n")
    draw(fit).savefig("soil.png")
