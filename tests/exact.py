"""Random operators, and their covariances by high-precision differentiation of the documented kernels."""

from dataclasses import dataclass
from functools import cache

import mpmath as mp
import numpy as np

# As model text and as a function of (point, params).
COEFFICIENTS = [
    ("1", lambda x, p: 1),
    ("(-2.5)", lambda x, p: -mp.mpf("2.5")),
    ("a", lambda x, p: p[0]),
    ("a*b^2", lambda x, p: p[0] * p[1] ** 2),
    ("(1 + t^2)", lambda x, p: 1 + x[0] ** 2),
    ("sin(b*t)", lambda x, p: mp.sin(p[1] * x[0])),
    ("exp(-a*LAST)/b", lambda x, p: mp.exp(-p[0] * x[-1]) / p[1]),
    ("erf(LAST + a)", lambda x, p: mp.erf(x[-1] + p[0])),
    ("if(t < 0.5, a, 2)", lambda x, p: p[0] if x[0] < 0.5 else 2),
]


@dataclass(frozen=True)
class RandomModel:
    text: str
    kernel: str
    operators: dict  # name -> [(coefficient, orders)]
    X: np.ndarray
    Z: np.ndarray
    hyper: np.ndarray
    params: np.ndarray


def random_model(seed, coordinates, kernel, order):
    rng, names = np.random.default_rng(seed), "txyz"[:coordinates]

    def name(orders):
        return ("u_" + "".join(c * n for c, n in zip(names, orders, strict=True))).rstrip("_")

    def operator(count):
        orders = {tuple(map(int, rng.integers(0, order + 1, coordinates))) for _ in range(count)}
        orders.add((0,) * (coordinates - 1) + (order,))
        terms = [(COEFFICIENTS[rng.integers(len(COEFFICIENTS))], one) for one in sorted(orders)]
        text = " + ".join(f"{c[0].replace('LAST', names[-1])}*{name(one)}" for c, one in terms)
        return text, [(c[1], one) for c, one in terms]

    (equation, pde), (let, q) = operator(3), operator(1)
    operators = {"pde": pde, "q": q, "u": [(COEFFICIENTS[0][1], (0,) * coordinates)]}
    operators |= {name(orders): [(COEFFICIENTS[0][1], orders)] for _, orders in pde[-2:]}
    X, Z = rng.random((2, 3, coordinates))
    Z[0], Z[1, 0] = X[0], X[1, 0]  # zero distance, in every coordinate and in one
    text = f"domain {', '.join(names)}\nfield u\nparam a, b\nlet q = {let}\n{equation} = a*b*t"
    return RandomModel(
        text, kernel, operators, X, Z, rng.uniform(0.3, 1.5, coordinates + 1), rng.uniform(0.5, 1.5, 2)
    )


@cache
def _factor(kernel, gap, length, order):
    """A derivative of one factor, from the side of zero that the gap is on, where it is analytic."""
    side = -1 if gap < 0 else 1

    def factor(d):
        if kernel == "se":
            return mp.exp(-((d / length) ** 2) / 2)
        p, f = int(kernel[6:-1]) // 2, mp.factorial
        r = mp.sqrt(2 * p + 1) * side * d / length
        return (
            mp.exp(-r)
            * f(p)
            / f(2 * p)
            * sum(f(p + i) / (f(i) * f(p - i)) * (2 * r) ** (p - i) for i in range(p + 1))
        )

    return mp.diff(factor, gap, order)


def _entry(model, left, right, x, z, hyper, params):
    total = 0
    for c, a in model.operators[left]:
        for d, b in model.operators[right]:
            factors = (_factor(model.kernel, x[k] - z[k], hyper[1 + k], a[k] + b[k]) for k in range(len(x)))
            total += c(x, params) * d(z, params) * (-1) ** sum(b) * hyper[0] * mp.fprod(factors)
    return total


def _precise(array):
    return np.vectorize(mp.mpf, otypes=[object])(array)


def block(model, left, right, X, Z):
    def at(hyper, params):
        return np.array(
            [[_entry(model, left, right, x, z, hyper, params) for z in _precise(Z)] for x in _precise(X)]
        )

    return _with_gradient(at, model)


def violation(model, points, X, alpha):
    def at(hyper, params):
        fields = [
            sum(
                _entry(model, "pde", "u", p, x, hyper, params) * w
                for x, w in zip(_precise(X), alpha, strict=True)
            )
            for p in _precise(points)
        ]
        return np.array(
            sum(
                (f - params[0] * params[1] * p[0]) ** 2 for f, p in zip(fields, _precise(points), strict=True)
            )
        )

    return _with_gradient(at, model)


def _with_gradient(function, model):
    """The value, and central differences by hyper then params, at 50 digits."""
    with mp.workdps(50):
        inputs, step = _precise(np.r_[model.hyper, model.params]), mp.mpf("1e-15")

        def at(values):
            return function(values[:-2], values[-2:])

        gradient = [
            (at(inputs + step * e) - at(inputs - step * e)) / (2 * step)
            for e in np.eye(len(inputs), dtype=int)
        ]
        return np.array(at(inputs), float), np.array(gradient, float)
