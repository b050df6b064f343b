"""The factors of composed and exact kernels, as atoms. Each takes distances that are already scaled."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import mpmath as mp
import sympy as sp

from pdekern.compiler.derive.algebra import Algebra
from pdekern.compiler.derive.kernels import Kernel, Q, factor

# Each target defines these. decay(s) is exp(-s/2), and sinpi(x) is sin(pi*x).
decay, sinpi, cospi, log1p = map(sp.Function, ("decay", "sinpi", "cospi", "log1p"))

# A squared radius is kept above this. It changes no digit, and every term in 1/radius then vanishes at zero
# distance, as its limit does. Powers of 1/radius up to MOST_POLES leave room for any coefficient.
_FLOOR, MOST_POLES = sp.Float(1e-34), 13
MOST_SMOOTHNESS = 7  # of a Matérn factor: that many poles
BESSEL_ORDER = 4  # derivatives on each side that the chain of Bessel functions has room for
_SERIES_UP_TO, _SERIES_TERMS, _ASYMPTOTIC_TERMS = 12, 22, 9  # each is then right to 1e-16


def exponential(algebra: Algebra, squares: sp.Expr) -> sp.Expr:
    """exp(-squares / 2)."""
    if squares == 0:
        return sp.S.One
    atom = algebra.step(decay(squares))
    return algebra.chain(atom, -atom / 2, squares)


def chord(algebra: Algebra, axis: int, length: sp.Expr, period: sp.Expr) -> sp.Expr:
    """The straight distance between two points, once their coordinate is bent into a circle."""
    turns, radius = algebra.gap(axis, 1 / period), period / (sp.pi * length)
    sine, cosine = algebra.step(sinpi(turns)), algebra.step(cospi(turns))
    algebra.chain(sine, sp.pi * cosine, turns)
    algebra.chain(cosine, -sp.pi * sine, turns)
    return algebra.chain(algebra.step(sine * algebra.fixed(radius)), sp.S.One, sine * radius)


def rational_squares(algebra: Algebra, gaps: Sequence[sp.Expr], alpha: sp.Expr) -> sp.Expr:
    """What stands for the squared distance in `exponential`, to give (1 + r^2 / (2 alpha))^-alpha."""
    inner, value = _squares(gaps) / (2 * alpha), algebra.step(_squares(gaps) * algebra.fixed(1 / (2 * alpha)))
    inverse = algebra.step(1 / (1 + value))
    algebra.chain(inverse, -(inverse**2), inner)
    return 2 * alpha * algebra.chain(algebra.step(log1p(value)), inverse, inner)


def matern(algebra: Algebra, gaps: Sequence[sp.Expr], kernel: Kernel) -> sp.Expr:
    """Each derivative by half the squared radius is an atom, so that no pole has to cancel in rounding."""
    half, radius = _squares(gaps) / 2, algebra.step(sp.sqrt(_squares(gaps) + _FLOOR))
    tail, polynomials = algebra.step(decay(2 * radius)), [factor(kernel, 0)]
    while (last := polynomials[-1]).degree():
        polynomials.append((last.diff(Q) - last).exquo(sp.Poly(Q, Q)))
    atoms = [algebra.step(tail * _horner(each.all_coeffs(), radius)) for each in polynomials]
    inverse = _inverse(algebra, radius, half)
    algebra.poles.append(inverse)
    for atom, outer in zip(atoms, [*atoms[1:], -atoms[-1] * inverse], strict=True):
        algebra.chain(atom, outer, half)
    return atoms[0]


def poisson(algebra: Algebra, height: sp.Expr, gaps: Sequence[sp.Expr]) -> sp.Expr:
    """Poisson's kernel of a half space, which is harmonic in both points."""
    squares = _squares([height, *gaps])
    return height * _inverse(algebra, algebra.step(sp.sqrt(squares)), squares / 2) ** (1 + len(gaps))


def waves(algebra: Algebra, gaps: Sequence[sp.Expr]) -> sp.Expr:
    """The mean of plane waves from all directions: cos r, J0(r) or sin(r)/r.

    Its atoms are J_n(r) / r^n. Their recurrence is stable downwards from a series for small r, and upwards
    from Hankel's form for large r.
    """
    first = sp.Rational(len(gaps), 2) - 1
    lowest = -(first % 1)
    orders = [lowest + k for k in range(int(first - lowest) + 2 * BESSEL_ORDER + 2)]
    squares, limit = algebra.step(_squares(gaps)), _SERIES_UP_TO**2
    small, large = algebra.step(sp.Min(squares, limit)), algebra.step(sp.Max(squares, limit))
    near = {n: algebra.step(_horner(_series(n), small)) for n in orders[-2:]}
    for n in orders[-2:0:-1]:
        near[n - 1] = algebra.step(2 * n * near[n] - small * near[n + 1])
    radius = algebra.step(sp.sqrt(large))
    inverse = algebra.step(1 / radius)
    square, turns = algebra.step(inverse**2), algebra.step(radius / sp.pi - (2 * lowest + 1) / 4)
    cosine, sine, far = algebra.step(cospi(turns)), algebra.step(sinpi(turns)), {}
    for n, (along, across) in zip(orders, [(cosine, sine), (sine, -cosine)], strict=False):
        p, q = (_horner(each, square) for each in _hankel(n))
        far[n] = algebra.step(algebra.step(inverse ** (n - lowest)) * (p * along - q * inverse * across))
        far[n] = algebra.step(far[n] * algebra.step(sp.sqrt(2 / sp.pi) * inverse ** (lowest + sp.S.Half)))
    for n in orders[1:-1]:
        far[n + 1] = algebra.step((2 * n * far[n] - far[n - 1]) * square)
    atoms = [
        algebra.atom(algebra.step(sp.Piecewise((near[n], sp.Lt(squares, limit)), (far[n], True))))
        for n in orders[orders.index(first) :]
    ]
    for atom, following in pairwise(atoms):
        algebra.chain(atom, -following, _squares(gaps) / 2)
    return atoms[0] * 2**first * sp.gamma(first + 1)


def _series(order: sp.Rational) -> list[sp.Expr]:
    terms = (
        sp.Rational(-1, 4) ** m / (sp.factorial(m) * sp.gamma(order + m + 1)) for m in range(_SERIES_TERMS)
    )
    return [(term / 2**order).evalf(20) for term in terms][::-1]


@cache
def _hankel(order: sp.Rational) -> list[list[sp.Expr]]:
    """P and x*Q in powers of 1/x^2, where J = sqrt(2 / (pi x)) * (P cos(phase) - Q sin(phase))."""
    if not order.is_integer:
        return [[sp.S.One], [sp.S.Zero]]

    def both(square: mp.mpf) -> tuple[mp.mpf, mp.mpf]:
        x, n = square**-0.5, int(order)
        value = mp.hankel1(n, x) * mp.sqrt(mp.pi * x / 2) * mp.expj((2 * n + 1) * mp.pi / 4 - x)
        return value.real, x * value.imag

    with mp.workdps(25):
        span, both = [0, mp.mpf(_SERIES_UP_TO) ** -2], cache(both)
        fits = [mp.chebyfit(lambda s, k=k: both(s)[k], span, _ASYMPTOTIC_TERMS) for k in range(2)]
        return [[sp.Float(coefficient, 20) for coefficient in fit] for fit in fits]


def _inverse(algebra: Algebra, radius: sp.Symbol, half_squares: sp.Expr) -> sp.Symbol:
    inverse = algebra.step(1 / radius)
    return algebra.chain(inverse, -(inverse**3), half_squares)


def _squares(gaps: Sequence[sp.Expr]) -> sp.Expr:
    return sp.Add(*(gap**2 for gap in gaps))


def _horner(coefficients: Sequence[sp.Expr], x: sp.Expr) -> sp.Expr:
    nested = sp.S.Zero
    for coefficient in coefficients:
        nested = nested * x + coefficient
    return nested
