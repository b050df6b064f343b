"""Kernel families, and the derivatives of their one-coordinate factors.

With r = rate * (x - x') / length, and q = r^2 (squared exponential) or |r| (Matérn), the m-th derivative
of a factor in r is  r^(m mod 2) * P_m(q) * exp(-decay * q).  Working on the polynomials P_m keeps the
limits at zero distance exact, which differentiating |r| does not.
"""

import re
from dataclasses import dataclass
from functools import cache

import sympy as sp

from pdekern.compiler.system import MAX_ORDER, System, jets_in
from pdekern.errors import ModelError

MAX_SMOOTHNESS = 12
Q = sp.Symbol("q", nonnegative=True)


@dataclass(frozen=True)
class Kernel:
    name: str
    smoothness: int | None  # derivatives that a Matérn field has; None for the squared exponential

    @property
    def power(self) -> int:
        """q is |r| to this power."""
        return 2 if self.smoothness is None else 1

    @property
    def rate(self) -> sp.Expr:
        return sp.S.One if self.smoothness is None else sp.sqrt(2 * self.smoothness + 1)

    @property
    def decay(self) -> sp.Rational:
        return sp.Rational(1, self.power)

    @property
    def highest_order(self) -> int:
        """Of a derivative of the field along one coordinate."""
        return MAX_ORDER if self.smoothness is None else self.smoothness


def is_plain(name: str) -> bool:
    """Whether it names one factor for every coordinate and field, of a family that is described here."""
    return bool(re.fullmatch(r"se|matern\d+", name))


def kernel_for(system: System, name: str) -> Kernel:
    """The kernel of that name, if it is smooth enough for the system."""
    kernel = Kernel(name, smoothness_of(name))
    needs = [(max(jet.orders), r.place) for r in system.relations for jet in jets_in(r.expression)]
    order, place = max(needs, key=lambda need: need[0])
    if order > kernel.highest_order:
        raise system.error(
            place,
            f"the kernel '{name}' is too rough for a derivative of order {order}",
            f"Use 'matern{2 * order + 1}2', the least that serves, or a smoother one such as 'se'.",
        )
    return kernel


def smoothness_of(name: str) -> int | None:
    if name == "se":
        return None
    match = re.fullmatch(r"matern([1-9][0-9]?)2", name)
    if match and int(match[1]) % 2 and int(match[1]) // 2 <= MAX_SMOOTHNESS:
        return int(match[1]) // 2
    raise ModelError(
        f"there is no kernel '{name}'",
        f"Use 'se', or 'matern32', 'matern52' and so on up to 'matern{2 * MAX_SMOOTHNESS + 1}2', "
        "'periodic' or 'rq', their sums and products, or 'exact' alone.",
    )


@cache
def factor(kernel: Kernel, order: int) -> sp.Poly:
    """P_order."""
    if order == 0:
        p = kernel.smoothness or 0
        terms = [sp.binomial(p, k) * 2**k / sp.ff(2 * p, k) for k in range(p + 1)]
        return sp.Poly(terms[::-1], Q, domain=sp.QQ)
    previous = factor(kernel, order - 1)
    if order % 2 == 0:
        return previous + _radial_slope(kernel, previous)
    return _radial_slope(kernel, previous).exquo(sp.Poly(Q ** (2 // kernel.power), Q))


@cache
def length_factor(kernel: Kernel, order: int) -> sp.Poly:
    """What stands in place of P_order in the derivative by the logarithm of the length."""
    polynomial = factor(kernel, order)
    return -(order + order % 2) * polynomial - _radial_slope(kernel, polynomial)


def _radial_slope(kernel: Kernel, polynomial: sp.Poly) -> sp.Poly:
    """The polynomial part of r d/dr [P(q) exp(-decay q)]."""
    return (polynomial.diff(Q) * kernel.power - polynomial) * sp.Poly(Q, Q)
