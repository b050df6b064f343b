"""Three coefficients of the LIDAR equation from 800 simulated readings: PIGPI beside the two-stage method."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import expm
from scipy.stats import norm

import pdekern

TRUTH = {"D": 1.0, "S": 0.1, "A": 0.1}


def signal() -> np.ndarray:
    """At t = 1..20 and s = 1..40, by differences on a grid ten times as fine, with both ends held at zero."""
    s, one = np.arange(1, 400) / 10, np.eye(399)
    ahead, behind = np.eye(399, k=1), np.eye(399, k=-1)
    step = expm(
        100 * TRUTH["D"] * (ahead - 2 * one + behind) + 5 * TRUTH["S"] * (ahead - behind) + TRUTH["A"] * one
    )
    rows = [1 / (1 + 0.1 * (20 - s) ** 2)]
    for _ in range(20):
        rows.append(step @ rows[-1])
    return np.pad(rows[1:], ((0, 0), (0, 1)))[:, 9::10]


t, s = np.meshgrid(np.arange(1.0, 21), np.arange(1.0, 41), indexing="ij")
u = signal() + np.random.default_rng(0).normal(0, 0.02, t.shape)
model, table = (
    pdekern.compile(Path(__file__).with_suffix(".pde")),
    {"t": t.ravel(), "s": s.ravel(), "u": u.ravel()},
)
fits = {method: pdekern.fit(model, table, method) for method in ("pigpi", "two-stage")}
post = fits["pigpi"].sample()
print(*fits.values(), post, sep="\n\n")

figure, (profiles, *panels) = plt.subplots(
    1, 4, figsize=(14, 3.8), width_ratios=(2, 1, 1, 1), layout="constrained"
)
fitted = fits["pigpi"].predict({"t": t, "s": s}).mean
for row, colour in ((0, "C2"), (9, "C3"), (19, "C4")):
    profiles.plot(s[row], u[row], ".", color=colour)
    profiles.plot(s[row], fitted[row], color=colour, label=f"t = {t[row, 0]:g}")
profiles.set(title="readings and the PIGPI field", xlabel="s", ylabel="u")
profiles.legend()
for axis, (name, truth) in zip(panels, TRUTH.items(), strict=True):
    axis.hist(post.draws[name].ravel(), 30, density=True, alpha=0.4, label="pigpi, sampled")
    for colour, (method, fit) in zip(("C0", "C1"), fits.items(), strict=True):
        line = fit.params[name] + fit.sd[name] * np.linspace(-3.5, 3.5, 100)
        axis.plot(line, norm.pdf(line, fit.params[name], fit.sd[name]), colour, label=f"{method}, normal")
    axis.axvline(truth, color="k", linestyle="--", label="truth")
    axis.set(xlabel=name, yticks=[])
    axis.locator_params("x", nbins=4)
figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig("lidar.png", dpi=110)
print("drew lidar.png")
