"""Fibre orientation along a headbox, from its even inlet and five noisy readings near its exit.

The published measurements are not public, so these are simulated, with zero slope at phi = ±pi/2.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import expm

import pdekern
from pdekern import scores

R, DISPERSION, CELLS = 10, 2, 201
faces, width = np.linspace(-np.pi / 2, np.pi / 2, CELLS + 1, retstep=True)
phi, stations = faces[1:] - width / 2, np.array([0, 0.29, 0.6, 0.97])
jump = np.diff(np.eye(CELLS), axis=0)
flux = DISPERSION * jump / width + R * np.sin(2 * faces[1:-1, None]) * np.abs(jump) / 2
travel_times = stations - (1 - 1 / R) * stations**2 / 2
truth = np.array([expm(-jump.T @ flux / width * time).sum(axis=1) / np.pi for time in travel_times])

inlet, outlet = np.linspace(-np.pi / 2, np.pi / 2, 9), np.linspace(-1.2, 1.2, 5)
readings = np.interp(outlet, phi, truth[-1]) + np.random.default_rng(0).normal(0, 0.03, 5)
data = {
    "x": np.repeat([0, 0.97], [9, 5]),
    "phi": np.r_[inlet, outlet],
    "psi": np.r_[np.full(9, 1 / np.pi), readings],
}

figure, axes = plt.subplots(1, 4, figsize=(13, 3.8), sharey=True, layout="constrained")
for method in ("mle", "pmle"):
    fit = pdekern.fit(Path(__file__).with_suffix(".pde"), data, method)
    guess = fit.predict({"x": stations[:, None], "phi": phi})
    covered = scores.coverage(truth, guess.mean, guess.sd)
    print(f"{method:<5} SRMSE {scores.srmse(truth, guess.mean):.2f}, the 95% band covers {covered:.0%}")
    for axis, mean, sd in zip(axes, guess.mean, guess.sd, strict=True):
        axis.plot(phi, mean, label=f"{method}, with its 95% band")
        axis.fill_between(phi, mean - 1.96 * sd, mean + 1.96 * sd, alpha=0.2)
for axis, x, exact in zip(axes, stations, truth, strict=True):
    here = data["x"] == x
    axis.plot(phi, exact, "k--", label="truth")
    axis.plot(data["phi"][here], data["psi"][here], "ko", label="readings")
    axis.set(title=f"x = {x:g}", xlabel="phi")
axes[0].set_ylabel("psi")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig("fibre.png", dpi=110)
print("drew fibre.png")
