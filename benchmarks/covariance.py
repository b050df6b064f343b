"""`covariance` beside JAX, in nanoseconds an entry, and the time from text to a first result.

python benchmarks/covariance.py
"""

import os
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
from targets import by_autodiff

import pdekern

jax.config.update("jax_enable_x64", True)


def scaled_gaps(X, Z, hyper, rate=1.0):
    w = rate / hyper[1:]
    return w, [(X[:, None, k] - Z[:, k]) * w[k] for k in range(X.shape[1])]


def heat_closed(X, Z, hyper, D):
    w, (a, b) = scaled_gaps(X, Z, hyper)
    p, q = a * a, b * b
    return hyper[0] * (w[0] ** 2 * (1 - p) + D**2 * w[1] ** 4 * (3 + q * (q - 6))) * jnp.exp(-0.5 * (p + q))


def laplace_closed(X, Z, hyper, D):
    w, gaps = scaled_gaps(X, Z, hyper)
    q = [gap * gap for gap in gaps]
    second = sum(w[k] ** 2 * (q[k] - 1) for k in range(3))
    return hyper[0] * (second**2 + sum(w[k] ** 4 * (2 - 4 * q[k]) for k in range(3))) * jnp.exp(-0.5 * sum(q))


def wave_closed(X, Z, hyper, D):
    w, (a, b) = scaled_gaps(X, Z, hyper)
    p, q, c, d = a * a, b * b, w[0] ** 2, D * w[1] ** 2
    sides = c * c * (3 + p * (p - 6)) + d * d * (3 + q * (q - 6))
    return hyper[0] * (sides - 2 * c * d * (p - 1) * (q - 1)) * jnp.exp(-0.5 * (p + q))


def beam_closed(X, Z, hyper, D):
    w, (a, b) = scaled_gaps(X, Z, hyper)
    p, q = a * a, b * b
    in_time = w[0] ** 4 * (3 + p * (p - 6))
    mixed = 2 * D * w[0] ** 2 * w[1] ** 4 * (p - 1) * (3 + q * (q - 6))
    in_space = D**2 * w[1] ** 8 * (105 + q * (-420 + q * (210 + q * (q - 28))))
    return hyper[0] * (in_time + mixed + in_space) * jnp.exp(-0.5 * (p + q))


def heat_matern_closed(X, Z, hyper, D):
    w, gaps = scaled_gaps(X, Z, hyper, 5**0.5)
    p, q = map(jnp.abs, gaps)
    in_time = w[0] ** 2 / 3 * (1 + p * (1 - p)) * (1 + q * (1 + q / 3))
    in_space = D**2 * w[1] ** 4 / 3 * (1 + p * (1 + p / 3)) * (3 + q * (q - 5))
    return hyper[0] * (in_time + in_space) * jnp.exp(-(p + q))


CASES = {
    "heat": ("u_t = D*u_xx", "se", lambda D: {(1, 0): 1.0, (0, 2): -D}, heat_closed),
    "wave": ("u_tt = D*u_xx", "se", lambda D: {(2, 0): 1.0, (0, 2): -D}, wave_closed),
    "3-D Laplace": (
        "u_xx + u_yy + u_zz = D",
        "se",
        lambda D: {(2, 0, 0): 1.0, (0, 2, 0): 1.0, (0, 0, 2): 1.0},
        laplace_closed,
    ),
    "beam": ("u_tt + D*u_xxxx = 0", "se", lambda D: {(2, 0): 1.0, (0, 4): D}, beam_closed),
    "heat, matern52": ("u_t = D*u_xx", "matern52", lambda D: {(1, 0): 1.0, (0, 2): -D}, heat_matern_closed),
}


def nanoseconds(calls, n):
    """For each call, the median over interleaved rounds, each after a pause for idle threads to sleep."""
    times = [[] for _ in calls]
    for _ in range(3):
        for call, record in zip(calls, times, strict=True):
            time.sleep(0.1)
            call()
            for _ in range(int(np.clip(2e7 / n**2, 3, 500))):
                began = time.perf_counter()
                call()
                record.append(time.perf_counter() - began)
    return [np.median(record) / n**2 * 1e9 for record in times]


def compare(name, n):
    text, kernel, operator, closed = CASES[name]
    module = pdekern.compile(text, kernel).module
    X, Z = np.random.default_rng(0).random((2, n, len(module.COORDINATES)))
    hyper, params = np.r_[1.3, np.linspace(0.3, 0.5, X.shape[1])], np.array([0.5])
    on_device = [jnp.asarray(array) for array in (X, Z, hyper, params)]
    rivals = [jax.jit(closed), jax.jit(by_autodiff(kernel, operator))]
    ours = module.covariance("pde", "pde", X, Z, hyper, params)
    for rival in rivals:
        assert np.abs(rival(*on_device) - ours).max() < 1e-11 * np.abs(ours).max()
    general, symmetric, *theirs = nanoseconds(
        [
            lambda: module.covariance("pde", "pde", X, Z, hyper, params),
            lambda: module.covariance("pde", "pde", X, None, hyper, params),
            *(lambda rival=rival: rival(*on_device).block_until_ready() for rival in rivals),
        ],
        n,
    )
    cells = [f"{value:.2f}" for value in (general, symmetric, *theirs)]
    return (
        f"| {name} | {n} | {' | '.join(cells)} | {min(theirs) / general:.1f} | "
        f"{min(theirs) / symmetric:.1f} |"
    )


FIRST_RESULT = """
import numpy, pdekern
module = pdekern.compile("u_t = D*u_xx").module
module.covariance("pde", "pde", numpy.random.default_rng(0).random(({n}, 2)), None, [1, 0.3, 0.5], [0.5])
"""


def first_result(n):
    """Seconds for a whole process: with an empty cache, then the median of five from the cache."""
    with tempfile.TemporaryDirectory() as cache:
        times = []
        for _ in range(6):
            began = time.perf_counter()
            command = [sys.executable, "-c", FIRST_RESULT.format(n=n)]
            subprocess.run(command, env=os.environ | {"PDEKERN_CACHE": cache}, check=True)
            times.append(time.perf_counter() - began)
    return (
        f"Text to first result, n = {n}: {times[0]:.1f} s cold, {np.median(times[1:]):.2f} s from the cache"
    )


if __name__ == "__main__":
    print(
        "| Operator | n | Ours | Ours, `Z=None` | JAX closed form | JAX autodiff | Ratio | Ratio, `Z=None` |"
    )
    print("|---" * 8 + "|")
    for name in sys.argv[1:] or CASES:
        for n in (50, 500, 3000):
            print(compare(name, n), flush=True)
    for n in (50, 3000):
        print(first_result(n))
