"""The viscosity of a vortex street from scattered velocities, with no pressure and no conditions.

    python benchmarks/vortex_street.py [--draws 10] [--span 20] [--data FILE.csv]

Each draw takes 250 readings for each unit of time, with noise of 1% of each component's sd. FILE has the
columns t, x, y, u and v of a flow whose viscosity is 0.01. Without it, two staggered rows of vortices in a
stream are simulated by a Fourier method. Seconds are CPU time. Until the model is in the cache they include
compiling it.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import pdekern

MODEL = """
    domain t, x, y
    field u, v, p
    let w = (u, v)
    w_t + a*dot(w, grad(w)) = -grad(p) + nu*lap(w)
    div(w) = 0
"""
VISCOSITY, READINGS, NOISE = 0.01, 250, 0.01
PERIODS, MODES, FRAME = np.array([5.2, 16.0]), (48, 144), 0.1
SEEN = np.array([[1.0, -2.0], [8.0, 2.0]])


def simulated(span):
    """A function from a count and a generator to exact readings at random places."""
    kx, ky = np.meshgrid(
        *(2 * np.pi * np.fft.fftfreq(n, size / n) for n, size in zip(MODES, PERIODS, strict=True)),
        indexing="ij",
    )
    squares = kx**2 + ky**2
    to_velocity = 1j * np.array([ky, -kx]) / np.maximum(squares, 1e-300)  # of the vorticity's modes
    # Two Gaussian vortices, of opposite signs, in each period.
    centres = np.exp(-1j * (1.3 * kx - 0.4 * ky)) - np.exp(-1j * (3.9 * kx + 0.4 * ky))
    start = 2.5 * 0.45 * np.pi / PERIODS.prod() * np.exp(-0.45 * squares / 4) * centres

    def rate(_, modes):
        w = modes.reshape(MODES)
        u, v, w_x, w_y = np.fft.ifft2([*(to_velocity * w), 1j * kx * w, 1j * ky * w], norm="forward").real
        return -(np.fft.fft2((1 + u) * w_x + v * w_y, norm="forward") + VISCOSITY * squares * w).ravel()

    times = np.arange(0, span, FRAME)
    frames = solve_ivp(rate, (0, span), start.ravel(), t_eval=times, rtol=1e-7, atol=1e-10).y.T

    def readings(count, rng):
        frame, (x, y) = rng.integers(len(times), size=count), rng.uniform(*SEEN, (count, 2)).T
        velocity = np.empty((2, count))
        for k in np.unique(frame):
            own, modes = frame == k, to_velocity * frames[k].reshape(MODES)
            along, across = np.exp(1j * np.outer(x[own], kx[:, 0])), np.exp(1j * np.outer(y[own], ky[0]))
            velocity[:, own] = np.sum(along @ modes * across, axis=2).real
        return pd.DataFrame({"t": times[frame], "x": x, "y": y, "u": 1 + velocity[0], "v": velocity[1]})

    return readings


def measured(path, span):
    table = pd.read_csv(path)
    table = table[table["t"] < table["t"].min() + span]
    return lambda count, rng: table.sample(min(count, len(table)), random_state=rng)


def noisy(table, rng):
    return table.assign(**{name: rng.normal(table[name], NOISE * table[name].std()) for name in "uv"})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--span", type=float, default=20.0)
    parser.add_argument("--data", type=Path, metavar="FILE.csv")
    options = parser.parse_args()
    readings = measured(options.data, options.span) if options.data else simulated(options.span)
    errors, covered, seconds = [], [], []
    for seed in range(options.draws):
        rng = np.random.default_rng(seed)
        table = noisy(readings(int(READINGS * options.span), rng), rng)
        began = time.process_time()
        fit = pdekern.fit(MODEL, table)
        seconds.append(time.process_time() - began)
        (lower, upper), value = fit.interval()["nu"], fit.params["nu"]
        errors.append(value / VISCOSITY - 1)
        covered.append(lower <= VISCOSITY <= upper)
        warnings = [warning.code for warning in fit.warnings]
        print(f"nu = {value:.5f} ± {fit.sd['nu']:.2g}, {warnings=}, {seconds[-1]:.0f} s", flush=True)
    print(
        f"RMS error {np.sqrt(np.mean(np.square(errors))):.2%}, covered {sum(covered)} of {len(covered)}, "
        f"{min(seconds):.0f} to {max(seconds):.0f} s, mean {np.mean(seconds):.0f} s, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB"
    )


if __name__ == "__main__":
    main()
