"""The C header beside the Numba target, and the array target beside JAX autodiff of the base kernel.

python benchmarks/targets.py [c] [array] [--all-cores]

By default everything runs on one core and is timed in processor time, which other work disturbs least.
"""

import argparse
import ctypes
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import pdekern

Clock = Callable[[], float]
SIZES = (50, 500, 2500)
# The text, the kernel, and the operator as the orders of each term with its coefficient.
CASES = {
    "heat": ("u_t = D*u_xx", "se", lambda D: {(1, 0): 1.0, (0, 2): -D}),
    "3-D Laplace": (
        "u_xx + u_yy + u_zz = D",
        "se",
        lambda D: {(2, 0, 0): 1.0, (0, 2, 0): 1.0, (0, 0, 2): 1.0},
    ),
    "beam": ("u_tt + D*u_xxxx = 0", "se", lambda D: {(2, 0): 1.0, (0, 4): D}),
    "heat, matern52": ("u_t = D*u_xx", "matern52", lambda D: {(1, 0): 1.0, (0, 2): -D}),
}


def inputs_for(module: ModuleType, n: int) -> tuple[np.ndarray, ...]:
    X, Z = np.random.default_rng(0).random((2, n, len(module.COORDINATES)))
    return X, Z, np.r_[1.3, np.linspace(0.3, 0.5, len(module.HYPERPARAMETERS) - 1)], np.array([0.5])


def nanoseconds(calls: list[Callable[[], object]], n: int, clock: Clock) -> list[float]:
    """For each call, the time an entry: the median of interleaved rounds."""
    repeats, rounds = max(1, 1_000_000 // n**2), []
    for _ in range(6):
        rounds.append([])
        for call in calls:
            if clock is time.perf_counter:
                time.sleep(0.03)  # for the other's idle threads to stop spinning
            began = clock()
            for _ in range(repeats):
                call()
            rounds[-1].append(clock() - began)
    return list(np.median(rounds[1:], axis=0) / repeats / n**2 * 1e9)


def build(model: pdekern.Model, stem: Path, flags: list[str]) -> ctypes.CDLL:
    model.write(stem.with_suffix(".h"), "c", prefix="model")
    options = ["-O3", "-march=native", "-DPDEKERN_EXPORT", "-shared", "-fPIC", *flags]
    files = ["-x", "c", stem.with_suffix(".h"), "-o", stem.with_suffix(".so"), "-lm"]
    subprocess.run([os.environ.get("CC", "cc"), *options, *files], check=True)
    library = ctypes.CDLL(str(stem.with_suffix(".so")))
    library.model_violation.restype = ctypes.c_double
    return library


def in_c(function: Callable[..., object], *arguments: object) -> Callable[[], object]:
    converted = [
        a.ctypes.data_as(ctypes.c_void_p)
        if isinstance(a, np.ndarray)
        else ctypes.c_size_t(a)
        if isinstance(a, int)
        else a
        for a in arguments
    ]
    return partial(function, *converted)


def c_rows(clock: Clock, flags: list[str]) -> Iterator[list[object]]:
    yield ["Operator", "n", "Block", "Symmetric block", "Violation"]
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, (text, kernel, _)) in enumerate(CASES.items()):
            model = pdekern.compile(text, kernel)
            module, library = model.module, build(model, Path(folder, f"model{number}"), flags)
            for n in SIZES:
                X, Z, *known = inputs_for(module, n)
                ours, theirs, alpha = np.empty((n, n)), np.empty((n, n)), np.linspace(-1, 1, n)
                calls = [
                    in_c(library.model_covariance, b"pde", b"pde", X, n, Z, n, *known, ours),
                    partial(module.covariance, "pde", "pde", X, Z, *known, theirs),
                    in_c(library.model_covariance, b"pde", b"pde", X, n, X, n, *known, ours),
                    partial(module.covariance, "pde", "pde", X, None, *known, theirs),
                    in_c(library.model_violation, X, n, Z, n, alpha, *known),
                    partial(module.violation, X, Z, alpha, *known),
                ]
                times = np.reshape(nanoseconds(calls, n, clock), (-1, 2))
                assert np.abs(ours - theirs).max() < 1e-11 * np.abs(theirs).max()
                yield [name, n, *(f"{c:.2f} / {numba:.2f} = {c / numba:.2f}" for c, numba in times)]


def by_autodiff(kernel: Any, operator: Callable[[Any], dict[tuple[int, ...], Any]]) -> Callable[..., Any]:
    """Forward mode, one coordinate at a time and with no reduction, so that XLA can fuse all of it."""
    import jax
    import jax.numpy as jnp

    def block(X: Any, Z: Any, hyper: Any, params: Any) -> Any:
        axes = X.shape[1]

        def base(*both: Any) -> Any:
            gaps = [(both[k] - both[axes + k]) * (1 / hyper[1 + k]) for k in range(axes)]
            if callable(kernel):
                return kernel([both[k] - both[axes + k] for k in range(axes)], hyper)
            if kernel == "se":
                return hyper[0] * jnp.exp(-0.5 * sum(r * r for r in gaps))
            p = int(kernel.removeprefix("matern")[:-1]) // 2
            gaps = [(2 * p + 1) ** 0.5 * jnp.abs(r) for r in gaps]
            series = [math.comb(p, k) * 2**k / math.perm(2 * p, k) for k in range(p + 1)]
            factors = (sum(c * r**k for k, c in enumerate(series)) for r in gaps)
            return hyper[0] * math.prod(factors) * jnp.exp(-sum(gaps))

        def applied(function: Callable[..., Any], first: int) -> Callable[..., Any]:
            terms = []
            for orders, coefficient in operator(params[0]).items():
                term = function
                for axis in np.repeat(range(axes), orders):
                    term = along(term, first + axis)
                terms.append((coefficient, term))
            return lambda *both: sum(coefficient * term(*both) for coefficient, term in terms)

        def along(function: Callable[..., Any], k: int) -> Callable[..., Any]:
            return lambda *v: jax.jvp(lambda x: function(*v[:k], x, *v[k + 1 :]), [v[k]], [1.0])[1]

        entry = applied(applied(base, axes), 0)
        return jax.vmap(lambda x: jax.vmap(lambda z: entry(*x, *z))(Z))(X)

    return block


def array_rows(clock: Clock) -> Iterator[list[object]]:
    import jax

    jax.config.update("jax_enable_x64", True)

    def compiled(function: Callable[..., object], inputs: list[object]) -> tuple[Callable[[], object], float]:
        began = clock()
        program = jax.jit(function).lower(*inputs).compile()
        return lambda: program(*inputs).block_until_ready(), clock() - began

    yield ["Operator", "n", "Ours, ns", "Autodiff, ns", "Speed-up", "Ours to compile, s", "Autodiff, s"]
    compiled(jax.numpy.exp, [1.0])  # so that neither pays for starting JAX
    for name, (text, kernel, operator) in CASES.items():
        module = ModuleType("generated")
        exec(pdekern.compile(text, kernel).emit("array"), module.__dict__)
        for n in SIZES:
            *inputs, params = map(jax.numpy.asarray, inputs_for(module, n))
            ours, our_wait = compiled(partial(module.covariance, "pde", "pde"), [*inputs, params])
            rival, wait = compiled(by_autodiff(kernel, operator), [*inputs, params])
            assert np.abs(np.subtract(ours(), rival())).max() < 1e-11 * np.abs(np.asarray(ours())).max()
            our_time, rival_time = nanoseconds([ours, rival], n, clock)
            yield [
                name,
                n,
                *(f"{x:.2f}" for x in (our_time, rival_time, rival_time / our_time, our_wait, wait)),
            ]


def show(title: str, rows: Iterator[list[object]]) -> None:
    print(f"\n{title}\n")
    for number, row in enumerate(rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["c", "array"], help="c, array, or both")
    parser.add_argument("--all-cores", action="store_true", help="use threads, and time by the wall clock")
    options = parser.parse_args()
    if not options.all_cores:
        os.environ["NUMBA_NUM_THREADS"] = "1"
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    clock = time.perf_counter if options.all_cores else time.process_time
    if "c" in options.targets:
        show("C / Numba, in nanoseconds a pair of points", c_rows(clock, ["-fopenmp"] * options.all_cores))
    if "array" in options.targets:
        show("The array target under jax.jit, for each entry", array_rows(clock))


if __name__ == "__main__":
    main()
