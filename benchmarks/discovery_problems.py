"""Periodic problems in time and x, solved by a Fourier method that shares no code with pdekern."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import RectBivariateSpline

TIMES, PLACES = 201, 256


def factors(term):
    """The order of derivative of each factor of a term such as "u^2*u_x"."""
    parts = [part.partition("^") for part in term.split("*")]
    return [name.count("x") for name, _, power in parts for _ in range(int(power or 1))]


@dataclass(frozen=True)
class Case:
    terms: dict[str, float]
    start: Callable
    width: float
    duration: float
    skipped: float = 0.0  # time before the record begins

    @cached_property
    def solution(self):
        """A function of t and x. Runge-Kutta steps take the linear terms by an integrating factor."""
        x = self.width * np.arange(PLACES) / PLACES
        ik = 2j * np.pi * np.fft.rfftfreq(PLACES, x[1])
        linear = sum(c * ik ** factors(term)[0] for term, c in self.terms.items() if len(factors(term)) == 1)
        others = [(c, factors(term)) for term, c in self.terms.items() if len(factors(term)) > 1]
        h = self.duration / (TIMES - 1) / 40
        half, kept = np.exp(linear * h / 2), np.abs(ik) < 0.7 * np.abs(ik).max()

        def rate(v):
            products = (c * np.prod([np.fft.irfft(ik**n * v) for n in orders], 0) for c, orders in others)
            return h * kept * np.fft.rfft(sum(products, 0 * x))

        v, rows = np.fft.rfft(self.start(x)), []
        for _ in range(round(self.skipped / h) + 40 * (TIMES - 1) + 1):
            rows.append(v)
            a = rate(v)
            b = rate(half * (v + a / 2))
            c = rate(half * v + b / 2)
            d = rate(half**2 * v + half * c)
            v = half**2 * v + (half**2 * a + 2 * half * (b + c) + d) / 6
        u = np.fft.irfft(rows[::-40][:TIMES][::-1], 4 * PLACES) * 4
        axes = np.linspace(0, self.duration, TIMES), self.width * np.arange(4 * PLACES) / (4 * PLACES)
        return RectBivariateSpline(*axes, u, kx=5, ky=5).ev

    def readings(self, t, x, noise, rng):
        """`noise` is a share of the field's standard deviation."""
        u = self.solution(t, x)
        return {"t": t, "x": x, "u": u + noise * u.std() * rng.normal(size=u.shape)}

    def scattered(self, count, noise, seed):
        rng = np.random.default_rng(seed)
        t, x = rng.random((2, count)) * [[self.duration], [0.999 * self.width]]
        return self.readings(t, x, noise, rng)

    def gridded(self, times, places, noise, seed):
        axes = np.linspace(0, self.duration, times), self.width * np.arange(places) / places
        return self.readings(*np.meshgrid(*axes, indexing="ij"), noise, np.random.default_rng(seed))


def soliton(x, speed):
    return speed / 2 / np.cosh(np.sqrt(speed) / 2 * x) ** 2


# The search was developed on these.
TUNED = {
    "Burgers": Case({"u*u_x": -1, "u_xx": 0.1}, lambda x: np.exp(-((x - 6) ** 2)), 16, 10),
    "KdV": Case({"u*u_x": -6, "u_xxx": -1}, lambda x: soliton(x - 10, 1) + soliton(x - 35, 0.5), 60, 20),
    "Kuramoto-Sivashinsky": Case(
        {"u*u_x": -1, "u_xx": -1, "u_xxxx": -1},
        lambda x: np.cos(x / 16) * (1 + np.sin(x / 16)),
        32 * np.pi,
        100,
    ),
    "Nagumo": Case(
        {"u_xx": 0.5, "u^2": 1.0, "u^3": -1.0},
        lambda x: 0.9 * np.exp(-((x - 10) ** 2) / 4) + 0.5 * np.exp(-((x - 28) ** 2) / 9),
        40,
        12,
    ),
    "Modified KdV": Case(
        {"u^2*u_x": -6, "u_xxx": -1}, lambda x: 1 / np.cosh(x - 8) - 0.6 / np.cosh(0.6 * (x - 24)), 40, 10
    ),
}
# And not on these.
UNSEEN = {
    "Transport with decay": Case(
        {"u_x": -2e-4, "u_xx": 3e-6, "u": -2e-4},
        lambda x: 40 * np.exp(-(((x - 0.4) / 0.08) ** 2)) + 25 * np.exp(-(((x - 0.9) / 0.15) ** 2)),
        2,
        3000,
    ),
    "Damped bore": Case(  # the KdV-Burgers equation
        {"u*u_x": -1, "u_xx": 0.15, "u_xxx": -0.4}, lambda x: 1.5 * np.exp(-(((x - 12) / 4) ** 2)), 40, 16
    ),
    "Allen-Cahn": Case(
        {"u_xx": 0.3, "u": 1.0, "u^3": -1.0},
        lambda x: (
            0.4 * np.sin(np.pi * x / 10) + 0.3 * np.cos(0.3 * np.pi * x + 1) + 0.2 * np.sin(np.pi * x / 2)
        ),
        20,
        6,
    ),
    "Swift-Hohenberg": Case(
        {"u": -0.6, "u_xx": -2.0, "u_xxxx": -1.0, "u^3": -1.0},
        lambda x: 0.8 * np.exp(-(((x - 12) / 2) ** 2)) - 0.5 * np.exp(-(((x - 28) / 3) ** 2)),
        40,
        12,
    ),
}
