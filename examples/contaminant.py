"""Find a contaminant's source from 120 simulated readings, with PIGPI and its posterior."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import qmc

import pdekern

TRUTH = {"c": 5.0, "x0": 0.25, "y0": 0.75, "u.noise": 0.001}


def concentration(t: np.ndarray, x: np.ndarray, y: np.ndarray, width: float = 0.15) -> np.ndarray:
    """The exact solution, as a sine series."""
    waves, line = np.pi * np.arange(1, 81), (np.arange(4000) + 0.5) / 4000
    along_x, along_y = (
        2
        * np.sin(np.outer(waves, line))
        @ np.exp(-((line - TRUTH[centre]) ** 2) / (2 * width**2))
        / len(line)
        for centre in ("x0", "y0")
    )
    rates = waves[:, None] ** 2 + waves**2
    steady = TRUTH["c"] / (2 * np.pi * width**2) * np.outer(along_x, along_y) / rates
    grown = steady * -np.expm1(-rates * t[:, None, None])
    return np.einsum("nj,njk,nk->n", np.sin(np.outer(x, waves)), grown, np.sin(np.outer(y, waves)))


if __name__ == "__main__":
    t, x, y = qmc.Halton(3, rng=0).random(120).T
    u = concentration(t, x, y) + np.random.default_rng(0).normal(0, TRUTH["u.noise"], len(t))
    fit = pdekern.fit(Path(__file__).with_suffix(".pde"), {"t": t, "x": x, "y": y, "u": u}, method="pigpi")
    post = fit.sample(draws=600, chains=2, warmup=100)
    print(fit, post, sep="\n\n")

    figure, axes = plt.subplot_mosaic(
        [["plan", "c", "x0"], ["plan", "y0", "u.noise"]],
        figsize=(12, 5),
        width_ratios=(2, 1, 1),
        layout="constrained",
    )
    line, plan = np.linspace(0, 1, 41), axes["plan"]
    figure.colorbar(
        plan.contourf(line, line, fit.predict({"t": 0.5, "x": line, "y": line[:, None]}).mean, 14), label="u"
    )
    plan.plot(x, y, "w.", markeredgecolor="gray", label="readings, at any time")
    plan.plot(fit.params["x0"], fit.params["y0"], "r*", markersize=14, label="source found")
    plan.set(title="fitted field at t = 0.5", xlabel="x", ylabel="y")
    for name, truth in TRUTH.items():
        axes[name].hist(post.draws[name].ravel(), 30)
        axes[name].axvline(truth, color="k", linestyle="--", label="truth" if name == "c" else None)
        axes[name].set(xlabel=name, yticks=[])
        axes[name].locator_params("x", nbins=4)
    figure.legend(loc="outside lower center", ncols=3, facecolor="0.9")
    figure.savefig("contaminant.png", dpi=110)
    print("drew contaminant.png")
