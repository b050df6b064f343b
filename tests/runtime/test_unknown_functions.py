"""Unknown functions with features far narrower than their range."""

import numpy as np
import pytest
from references import noisy
from scipy.integrate import cumulative_trapezoid

import pdekern

SOURCES = {
    "spike": lambda t: 1 + 30 * np.exp(-(((t - 6.3) / 0.06) ** 2)),
    "step": lambda t: np.where(t < 3.705, 4.0, -2.0),
    "many cycles": lambda t: 20 * np.sin(50 * t),
    "zero mean": lambda t: 3 * np.sin(0.2 * np.pi * t),
}


@pytest.mark.parametrize("name", SOURCES)
def test_the_band_follows_the_source_of_a_tank(name):
    t, fine = np.linspace(0.01, 10, 1000), np.linspace(0, 10, 200_001)
    level = np.exp(-fine) * cumulative_trapezoid(np.exp(fine) * SOURCES[name](fine), fine, initial=0)
    table = noisy({"t": t, "u": np.interp(t, fine, level)}, 0.005, 0)
    fit = pdekern.fit("domain t in [0, 10]; param q(t); u_t = q - u; u = 0 at t = 0", table)
    guess, truth = fit.predict({"t": t}, of="q"), SOURCES[name](t)
    assert np.linalg.norm(guess.mean - truth) < 0.08 * np.linalg.norm(truth)
    # A level stretch is one estimate, so the share of points inside the band would be a matter of chance.
    z = (guess.mean - truth) / guess.sd
    assert np.sqrt(np.mean(z**2)) < 2.5 and np.abs(z).max() < 6
    assert fit.noise["u"] == pytest.approx(0.005, rel=0.15)
