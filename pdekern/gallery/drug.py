"""Pharmacokinetics: how fast a drug is absorbed and cleared, and how much that varies between people."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import pdekern

MODEL = """\
runs by subject                     # hours, mg and litres
param ka > 0.5
param V, CL, omega, sigma > 0
param clearance ~ lognormal(log(CL), omega) per run
gut_t = -ka*gut
c_t = (ka*gut - clearance*c)/V
gut = 300 at t = 0
c = 0     at t = 0
noise c ~ lognormal(sigma)
"""
REFERENCE = {"ka": 1.5, "V": 32.0, "CL": 2.8, "omega": 0.3, "sigma": 0.08}


def measure(seed: int = 0) -> pd.DataFrame:
    """Eight blood samples from each of ten subjects, by Bateman's function."""
    ka, V, CL, omega, sigma = REFERENCE.values()
    rng = np.random.default_rng(seed)
    subject, t = np.repeat(np.arange(10), 8), np.tile([0.25, 0.5, 1, 2, 4, 8, 12, 24], 10)
    ke = rng.lognormal(np.log(CL), omega, 10)[subject] / V
    c = 300 * ka / (V * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))
    return pd.DataFrame({"subject": subject + 1, "t": t, "c": rng.lognormal(np.log(c), sigma)})


def draw(fit: pdekern.Fit) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    t, intervals = np.linspace(0, 24, 200), fit.interval()
    right.axhspan(*intervals["CL"], color="0.9", label="the typical clearance, CL")
    for place, (subject, rows) in enumerate(fit.residuals.groupby("subject", sort=False)):
        (curve,) = left.plot(t, fit.predict({"t": t}, of="c", run=subject).mean, linewidth=1)
        left.plot(rows["t"], rows["reading"], ".", color=curve.get_color())
        right.plot([place + 1] * 2, intervals[f"clearance[{subject}]"], linewidth=4, color=curve.get_color())
    left.set(title="Readings and fit", xlabel="t (h)", ylabel="c (mg/L)")
    right.set(title="95% intervals", xlabel="subject", ylabel="clearance (L/h)")
    right.legend()
    return figure


if __name__ == "__main__":
    fit = pdekern.fit(MODEL, measure())
    print(fit, f"reference: {REFERENCE}", sep="\n")
    draw(fit).savefig("drug.png")
