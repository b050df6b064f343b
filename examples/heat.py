"""Heat in a rod from ten exact readings, and from three more taken where the fit asks for them."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdekern
from pdekern import designs, scores


def field(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.exp(-6.25 * t) * np.cos(2.5 * x) - np.exp(-t) * np.cos(x - 1)


def fit(sites: np.ndarray, method: str) -> pdekern.Fit:
    return pdekern.fit(model, {"t": sites[0], "x": sites[1], "u": field(*sites)}, method, noise=0)


model = pdekern.compile(Path(__file__).with_suffix(".pde"))
pool = designs.maxpro(200)
sites = pool[designs.spread_subset(pool, 10)].T
fits = {"mle": fit(sites, "mle"), "pmle": fit(sites, "pmle")}
asked = designs.next_points(fits["pmle"], 3)
fits["pmle, 3 more"] = fit(np.hstack([sites, [asked["t"], asked["x"]]]), "pmle")

line = np.linspace(0, 1, 101)
t, x = np.meshgrid(line, line)
figure, (plan, *ends) = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
figure.colorbar(plan.contourf(t, x, field(t, x), 14), label="u")
plan.plot(*sites, "ko", markeredgecolor="white", label="readings")
plan.plot(
    asked["t"], asked["x"], "r*", markersize=14, markeredgecolor="white", clip_on=False, label="asked for"
)
plan.set(title="truth", xlabel="t", ylabel="x")
for axis, row in zip(ends, (0, -1), strict=True):
    axis.plot(line, field(t, x)[row], "k--", zorder=3, label=None if row else "truth")
    axis.set(title=f"at x = {line[row]:g}, with 95% bands", xlabel="t", ylabel="u")
for name, one in fits.items():
    guess = one.predict({"t": t, "x": x})
    covered = scores.coverage(field(t, x), guess.mean, guess.sd)
    print(f"{name:<13} SRMSE {scores.srmse(field(t, x), guess.mean):.3f}, the 95% band covers {covered:.0%}")
    for axis, row in zip(ends, (0, -1), strict=True):
        mean, half = guess.mean[row], 1.96 * guess.sd[row]
        axis.plot(line, mean, label=None if row else name)
        axis.fill_between(line, mean - half, mean + half, alpha=0.2)
figure.legend(loc="outside lower center", ncols=6)
figure.savefig("heat.png", dpi=110)
print("drew heat.png")
