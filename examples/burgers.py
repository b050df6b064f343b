"""The nonlinear Burgers equation from 400 simulated readings, by PIGPI with and without its conditions."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp

import pdekern

A, NU = 1.0, 0.1


def pulse(times: np.ndarray) -> np.ndarray:
    """At s = 0.05..1, by differences on a grid 25 times as fine."""

    def rate(_: float, u: np.ndarray) -> np.ndarray:
        mirrored = np.pad(u, 1, "reflect")
        return NU * np.diff(mirrored, 2) * 500**2 - A * u * (mirrored[2:] - mirrored[:-2]) * 250

    start = np.exp(-100 * (np.linspace(0, 1, 501) - 0.5) ** 2)
    return solve_ivp(rate, (0, times[-1]), start, "LSODA", times, rtol=1e-8, lband=1, uband=1).y.T[:, 25::25]


t, s = np.meshgrid(np.arange(1, 21) / 200, np.arange(1, 21) / 20, indexing="ij")
exact = pulse(t[:, 0])
u = exact + np.random.default_rng(1).normal(0, 0.01, t.shape)
text = Path(__file__).with_suffix(".pde").read_text()
models = {
    "equation alone": "\n".join(line for line in text.splitlines() if " at " not in line),
    "with conditions": text,
}

figure, (profiles, errors, joint) = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
for name, model in models.items():
    fit = pdekern.fit(model, {"t": t.ravel(), "s": s.ravel(), "u": u.ravel()}, method="pigpi")
    post = fit.sample(draws=500, chains=2)
    print(name, post, "", sep="\n")
    errors.plot(
        t[:, 0], np.sqrt(np.mean((fit.predict({"t": t, "s": s}).mean - exact) ** 2, axis=1)), label=name
    )
    joint.plot(post.draws["a"].ravel(), post.draws["nu"].ravel(), ".", markersize=3, alpha=0.5)
line = np.linspace(0, 1, 101)
for row, colour in ((0, "C2"), (5, "C3"), (19, "C4")):
    profiles.plot(s[row], u[row], ".", color=colour)
    profiles.plot(line, fit.predict({"t": t[row, 0], "s": line}).mean, colour, label=f"t = {t[row, 0]:g}")
profiles.set(title="readings and the field with conditions", xlabel="s", ylabel="u")
errors.set(title="error of the field (the noise is 0.01)", xlabel="t", ylabel="RMSE", ylim=0)
joint.plot(A, NU, "k*", markersize=14, label="truth")
joint.set(title="posterior draws", xlabel="a", ylabel="nu")
for axis in (profiles, errors, joint):
    axis.legend()
figure.savefig("burgers.png", dpi=110)
print("drew burgers.png")
