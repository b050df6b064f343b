"""Velocity and dispersion from three simulated sensors in a column, by the default method."""

from pathlib import Path

import numpy as np
from scipy.special import erfc, erfcx

import pdekern

V, D = 2.5, 0.13
t, x = (grid.ravel() for grid in np.meshgrid(np.linspace(2, 12, 35), [11.0, 17.0, 23.0]))
ahead, behind = (x - V * t) / np.sqrt(4 * D * t), (x + V * t) / np.sqrt(4 * D * t)
exact = (erfc(ahead) + np.exp(-(ahead**2)) * erfcx(behind)) / 2
table = {"t": t, "x": x, "c": exact + np.random.default_rng(0).normal(0, 0.01, len(t))}

fit = pdekern.fit(Path(__file__).with_suffix(".pde"), table)
print(fit, f"simulated with v = {V} and D = {D}", sep="\n")
fit.plot().savefig("tracer.png")
print("drew tracer.png")
