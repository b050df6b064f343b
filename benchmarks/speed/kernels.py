"""The compiler and the generated module, against SymPy, JAX and KeOps."""

import math
import os
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
from contest import Contest
from numpy.polynomial import Polynomial

HEADER = ("Operator", "n", "Ours", "`Z=None`", "JAX closed form", "JAX autodiff", "Ratio")


def jax_numpy():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax.numpy


def scaled_gaps(X, Z, hyper, rate=1.0):
    w = rate / hyper[1:]
    return w, [(X[:, None, k] - Z[:, k]) * w[k] for k in range(X.shape[1])]


def heat_closed(X, Z, hyper, D):
    w, (a, b) = scaled_gaps(X, Z, hyper)
    p, q = a * a, b * b
    return (
        hyper[0]
        * (w[0] ** 2 * (1 - p) + D**2 * w[1] ** 4 * (3 + q * (q - 6)))
        * jax_numpy().exp(-0.5 * (p + q))
    )


def laplace_closed(X, Z, hyper, D):
    w, gaps = scaled_gaps(X, Z, hyper)
    q = [gap * gap for gap in gaps]
    second = sum(w[k] ** 2 * (q[k] - 1) for k in range(3))
    return (
        hyper[0]
        * (second**2 + sum(w[k] ** 4 * (2 - 4 * q[k]) for k in range(3)))
        * jax_numpy().exp(-0.5 * sum(q))
    )


def wave_closed(X, Z, hyper, D):
    w, (a, b) = scaled_gaps(X, Z, hyper)
    p, q, c, d = a * a, b * b, w[0] ** 2, D * w[1] ** 2
    sides = c * c * (3 + p * (p - 6)) + d * d * (3 + q * (q - 6))
    return hyper[0] * (sides - 2 * c * d * (p - 1) * (q - 1)) * jax_numpy().exp(-0.5 * (p + q))


def beam_closed(X, Z, hyper, D):
    w, (a, b) = scaled_gaps(X, Z, hyper)
    p, q = a * a, b * b
    in_time = w[0] ** 4 * (3 + p * (p - 6))
    mixed = 2 * D * w[0] ** 2 * w[1] ** 4 * (p - 1) * (3 + q * (q - 6))
    in_space = D**2 * w[1] ** 8 * (105 + q * (-420 + q * (210 + q * (q - 28))))
    return hyper[0] * (in_time + mixed + in_space) * jax_numpy().exp(-0.5 * (p + q))


def matern_closed(smoothness, operator, X, Z, hyper, D):
    """Each derivative of a factor is a polynomial times exp(-|r|), which an odd order gives the sign of r."""
    jnp, terms = jax_numpy(), operator(D)
    w, gaps = scaled_gaps(X, Z, hyper, (2 * smoothness + 1) ** 0.5)
    derivatives = [
        Polynomial(
            [math.comb(smoothness, k) * 2**k / math.perm(2 * smoothness, k) for k in range(smoothness + 1)]
        )
    ]
    for _ in range(2 * smoothness):
        derivatives.append(derivatives[-1].deriv() - derivatives[-1])

    def factor(axis, order):
        total = 0.0
        for coefficient in derivatives[order].coef[order % 2 :][::-1]:
            total = total * jnp.abs(gaps[axis]) + coefficient
        return total * gaps[axis] if order % 2 else total

    weights = {}
    for left, a in terms.items():
        for right, b in terms.items():
            orders = tuple(np.add(left, right))
            weights[orders] = weights.get(orders, 0) + a * b * (-1) ** sum(right)
    # Terms of odd order cancel between the two sides.
    entry = sum(
        hyper[0] * weight * jnp.prod(w ** np.array(orders)) * math.prod(map(factor, range(len(w)), orders))
        for orders, weight in weights.items()
        if sum(orders) % 2 == 0
    )
    return entry * jnp.exp(-sum(map(jnp.abs, gaps)))


# The text, and the orders of each term with its coefficient.
OPERATORS = {
    "advection": ("u_t + D*u_x = 0", lambda D: {(1, 0): 1.0, (0, 1): D}),
    "heat": ("u_t = D*u_xx", lambda D: {(1, 0): 1.0, (0, 2): -D}),
    "wave": ("u_tt = D*u_xx", lambda D: {(2, 0): 1.0, (0, 2): -D}),
    "3-D Laplace": ("u_xx + u_yy + u_zz = D", lambda D: {(2, 0, 0): 1.0, (0, 2, 0): 1.0, (0, 0, 2): 1.0}),
    "Airy": ("u_t + D*u_xxx = 0", lambda D: {(1, 0): 1.0, (0, 3): D}),
    "beam": ("u_tt + D*u_xxxx = 0", lambda D: {(2, 0): 1.0, (0, 4): D}),
}
SQUARED = {"heat": heat_closed, "wave": wave_closed, "3-D Laplace": laplace_closed, "beam": beam_closed}
MATERN = {"advection": 1, "heat": 2, "3-D Laplace": 2, "Airy": 3, "beam": 4}


def periodic_base(gaps, hyper):
    jnp = jax_numpy()
    chord = jnp.sin(gaps[1] * (np.pi / hyper[3])) * (hyper[3] / (np.pi * hyper[2]))
    return hyper[0] * jnp.exp(-0.5 * ((gaps[0] * (1 / hyper[1])) ** 2 + chord**2))


def rq_base(gaps, hyper):
    squares = sum((gap * (1 / hyper[1 + k])) ** 2 for k, gap in enumerate(gaps))
    return hyper[0] * jax_numpy().exp(-hyper[3] * jax_numpy().log1p(squares * (0.5 / hyper[3])))


def radial_base(gaps, hyper):
    r = jax_numpy().sqrt(sum((gap * (7**0.5 / hyper[1 + k])) ** 2 for k, gap in enumerate(gaps)))
    return hyper[0] * (1 + r * (1 + r * (0.4 + r / 15))) * jax_numpy().exp(-r)


COMPOSED = {"se(t)*periodic(x)": periodic_base, "rq(t, x)": rq_base, "matern72(t, x)": radial_base}


@contextmanager
def one_core():
    """Threads that start meanwhile, as JAX's and KeOps' do, stay on it."""
    import numba

    cores, threads = os.sched_getaffinity(0), numba.get_num_threads()
    os.sched_setaffinity(0, {max(cores)})
    numba.set_num_threads(1)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        numba.set_num_threads(threads)


def nanoseconds(calls, n, rounds=5):
    """For each call, the median of its processor time over interleaved rounds."""
    repeats, times = max(1, int(5e6 / n**2)), [[] for _ in calls]
    for _ in range(rounds):
        for call, record in zip(calls, times, strict=True):
            began = time.process_time()
            for _ in range(repeats):
                call()
            record.append(time.process_time() - began)
    return [np.median(record) / repeats / n**2 * 1e9 for record in times]


def blocks(problems, folder):
    """Nanoseconds an entry."""
    import jax
    from targets import by_autodiff, inputs_for

    import pdekern

    yield HEADER
    cases = [(name, "se", closed) for name, closed in SQUARED.items()]
    cases += [
        (k, f"matern{2 * p + 1}2", partial(matern_closed, p, OPERATORS[k][1])) for k, p in MATERN.items()
    ]
    for name, kernel, closed in cases + [("heat", kernel, None) for kernel in COMPOSED]:
        text, operator = OPERATORS[name]
        module = pdekern.compile(text, kernel).module
        rivals = [jax.jit(lambda *a, f=closed: f(*a[:3], a[3][0]))] if closed else []
        rivals.append(jax.jit(by_autodiff(COMPOSED.get(kernel, kernel), operator)))
        for n in (50, 500, 3000):
            with one_core():
                X, Z, *settings = inputs = inputs_for(module, n)
                on_device = list(map(jax_numpy().asarray, inputs))
                calls = [partial(module.covariance, "pde", "pde", X, other, *settings) for other in (Z, None)]
                calls += [lambda f=rival, a=on_device: f(*a).block_until_ready() for rival in rivals]
                for rival in calls[2:]:  # autodiff loses digits where a radial kernel's points are close
                    gaps = np.abs(rival() - calls[0]()) / np.abs(calls[0]()).max()
                    assert np.quantile(gaps, 1 if closed else 0.99) < 1e-10
                # JAX frees its block late, so a last call takes that cost instead of ours.
                *times, _ = nanoseconds([*calls, partial(np.full, (n, n), 1.5)], n)
            cells = [f"{value:.2f}" for value in times]
            ratio = f"{min(times[2:]) / times[0]:.1f}"
            yield f"{name}, `{kernel}`" * (n == 50), n, *cells[:2], *[""] * (not closed), *cells[2:], ratio


def products(problems, folder):
    """Seconds, for the heat operator on both sides at 100,000 points."""
    from pykeops.numpy import LazyTensor

    import pdekern

    module, rng, n = pdekern.compile(OPERATORS["heat"][0]).module, np.random.default_rng(0), 100_000
    X, hyper = rng.random((n, 2)), np.array([1.3, 0.3, 0.5])

    def in_keops(X, V):
        gaps = LazyTensor(X[:, None] / hyper[1:]) - LazyTensor(X[None] / hyper[1:])
        (v, a, b), p, q = hyper.tolist(), gaps[0] ** 2, gaps[1] ** 2
        return v * (((a**-2 * (1 - p) + 0.25 * b**-4 * (3 + q * (q - 6))) * (-0.5 * (p + q)).exp()) @ V)

    def ours(X, V):
        return module.covariance_product("pde", "pde", X, None, V, hyper, [0.5])

    def form(X, V):
        return module.covariance_form_gradient("pde", "pde", X, None, V, V, hyper, [0.5])

    yield "Vectors", "`covariance_product`", "KeOps", "Ratio", "`covariance_form_gradient`"
    for V in (rng.normal(size=(n, count)) for count in (1, 16)):
        with one_core():
            _, *few = (call(X[:500], V[:500]) for call in (form, ours, in_keops))
            np.testing.assert_allclose(*few, 1e-7)
            calls = [partial(call, X, V) for call in (ours, in_keops, form)]
            own, rival, slopes = (each * n**2 / 1e9 for each in nanoseconds(calls, n, 1))
        yield V.shape[1], f"{own:.1f}", f"{rival:.1f}", f"{rival / own:.1f}", f"{slopes:.1f}"


def derived(name):
    from pdekern.compiler import cache

    return lambda: len(cache.generate(OPERATORS[name][0], "se")) and None


def derived_by_sympy(name):
    """Only three blocks and no gradients, which is a small part of a module."""
    import sympy as sp

    terms = OPERATORS[name][1](sp.Symbol("D"))
    x, z, lengths = (sp.symbols(f"{letter}:{len(next(iter(terms)))}") for letter in "xzl")
    base = sp.Symbol("v") * sp.exp(
        -sum((a - b) ** 2 / (2 * c**2) for a, b, c in zip(x, z, lengths, strict=True))
    )

    def applied(kernel, at):
        return sum(c * kernel.diff(*zip(at, orders, strict=True)) for orders, c in terms.items())

    def work():
        sp.core.cache.clear_cache()
        each = [base, applied(base, x), applied(applied(base, x), z)]
        sp.lambdify(sorted(each[-1].free_symbols, key=str), each, cse=True)

    return work


def violation_inputs(name):
    rng, axes = np.random.default_rng(0), len(next(iter(OPERATORS[name][1](1))))
    return rng.random((5000, axes)), rng.random((1000, axes)), rng.normal(size=1000), np.r_[1.3, [0.4] * axes]


def violation(name):
    import pdekern

    module, inputs = pdekern.compile(OPERATORS[name][0]).module, violation_inputs(name)
    return lambda: module.violation(*inputs, [0.5])


def violation_in_jax(name):
    import jax

    jnp, terms = jax_numpy(), OPERATORS[name][1](0.5)

    def total(points, X, alpha, hyper):
        w, gaps = scaled_gaps(points, X, hyper)

        def hermite(axis, order):
            below, value = 0.0, 1.0
            for k in range(order):
                below, value = value, gaps[axis] * value - k * below
            return value * (-w[axis]) ** order

        entry = sum(c * math.prod(map(hermite, range(len(w)), orders)) for orders, c in terms.items())
        return jnp.sum((hyper[0] * (entry * jnp.exp(-0.5 * sum(r * r for r in gaps))) @ alpha) ** 2)

    compiled, inputs = jax.jit(total), list(map(jnp.asarray, violation_inputs(name)))
    return lambda: float(compiled(*inputs))


def modules(problems, folder):
    for name in ("heat", "Airy"):
        contenders = {
            "a whole module": partial(derived, name),
            "SymPy, `lambdify`": partial(derived_by_sympy, name),
        }
        yield Contest(f"Derive, {name}", contenders)
    for name in ("heat", "Airy"):
        exact = violation_in_jax(name)()
        contenders = {
            "`violation`": partial(violation, name),
            "JAX closed form": partial(violation_in_jax, name),
        }
        yield Contest(f"PV, {name}", contenders, lambda total, exact=exact: abs(total / exact - 1))
