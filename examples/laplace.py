"""A harmonic field from ten exact readings: the equation's penalty against the plain likelihood."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm

import pdekern
from pdekern import designs, scores


def field(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x**3 - 3 * x * y**2


model = pdekern.compile(Path(__file__).with_suffix(".pde"))
pool = designs.maxpro(200)
sites = pool[designs.spread_subset(pool, 10)].T
data = {"x": sites[0], "y": sites[1], "u": field(*sites)}
x, y = np.meshgrid(np.linspace(0, 1, 81), np.linspace(0, 1, 81))
truth = field(x, y)

figure, axes = plt.subplots(1, 4, figsize=(14, 3.5), sharey=True, layout="constrained")
figure.colorbar(axes[0].contourf(x, y, truth, 14), label="u")
axes[0].set(title="truth, and the ten readings", ylabel="y")
for axis, method in zip(axes[1:], ("mle", "mcmc", "pmle"), strict=True):
    guess = pdekern.fit(model, data, method, noise=0).predict({"x": x, "y": y})
    error, loss = scores.srmse(truth, guess.mean), scores.msll(truth, guess.mean, guess.sd)
    print(f"{method:<5} SRMSE {error:.4f}, MSLL {loss:.2f}")
    shades = axis.pcolormesh(x, y, np.abs(guess.mean - truth), norm=LogNorm(1e-3, 1), cmap="Reds")
    axis.set_title(f"{method}: SRMSE {error:.3f}")
for axis in axes:
    axis.plot(*sites, "ko", markeredgecolor="white")
    axis.set(xlabel="x", xlim=(0, 1), ylim=(0, 1))
figure.colorbar(shades, ax=axes[1:], label="size of the error", extend="min")
figure.savefig("laplace.png", dpi=110)
print("drew laplace.png")
