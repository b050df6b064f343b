"""Water in a column of van Genuchten's soil, 100 cm deep, by methods that share nothing with the product."""

from typing import NamedTuple

import numpy as np
from scipy.integrate import odeint
from scipy.linalg import solve_banded


class Soil(NamedTuple):
    """In cm and days."""

    dry: float
    wet: float
    alpha: float
    n: float
    Ks: float

    def laws(self, h):
        """The water content, the conductivity and the capacity, with a little storage when saturated."""
        m, suction = 1 - 1 / self.n, np.maximum(-self.alpha * h, 1e-30)
        root = suction ** (self.n - 1)
        base = 1 + root * suction
        Se, span = base**-m, self.wet - self.dry
        capacity = span * (self.n - 1) * self.alpha * root * Se / base + 1e-9
        return self.dry + span * Se, self.Ks * np.sqrt(Se) * (1 - root * Se) ** 2, capacity


SAND = Soil(0.045, 0.43, 0.145, 2.68, 712.8)
LOAM = Soil(0.078, 0.43, 0.036, 1.56, 24.96)
CLAY = Soil(0.068, 0.38, 0.008, 1.09, 4.8)

RICHARDS = """
    field h
    let m = 1 - 1/n
    let Se = if(h < 0, (1 + (-alpha*h)^n)^(-m), 1)
    let theta = dry + (wet - dry)*Se
    let q = -Ks*sqrt(Se)*(1 - (1 - Se^(1/m))^m)^2*(h_z - 1)
    theta_t + q_z = 0
"""


def richards(soil, days, start, top, **starts):
    """The text of a freely draining column. The names given `starts` are its parameters."""
    numbers = [
        f"param {name} > {int(name == 'n')} = {starts[name]}" if name in starts else f"const {name} = {value}"
        for name, value in soil._asdict().items()
    ]
    conditions = f"h = {start} at t = 0; {top} at z = 0; h_z = 0 at z = 100"
    return "\n".join([f"domain t in [0, {days}], z in [0, 100]", *numbers, RICHARDS, conditions])


def by_lsoda(soil, start, top, times, depths, nodes, tolerance=1e-6):
    """The (times, depths) water contents, by finite volumes. `top` is a condition on h or q, as text.

    The soil may be a function of the depth.
    """
    name, given = top[0], float(top.partition("=")[2])
    gaps, middles = np.diff(nodes), (nodes[1:] + nodes[:-1]) / 2
    volumes, flux = np.diff(np.r_[nodes[0], middles, nodes[-1]]), np.empty(len(nodes) + 1)
    at = soil if callable(soil) else lambda _: soil
    laws = at(nodes).laws

    def rate(h, _):
        _, K, capacity = laws(h)
        flux[1:-1] = (K[1:] + K[:-1]) / 2 * (1 - (h[1:] - h[:-1]) / gaps)
        flux[0], flux[-1] = given if name == "q" else flux[1], K[-1]
        return (flux[:-1] - flux[1:]) / (volumes * capacity)

    h = np.full(len(nodes), float(start))
    h[0] = given if name == "h" else start
    h = odeint(rate, h, np.r_[0, times], ml=1, mu=1, rtol=tolerance, atol=tolerance, mxstep=50_000)[1:]
    return at(np.asarray(depths)).laws(np.array([np.interp(depths, nodes, row) for row in h]))[0]


def ponded(soil, start, pond, times, nodes, steps):
    """The water that has entered by each of some even times, by implicit Euler steps with the upstream K.

    LSODA fails where n < 2, since K has an infinite slope at saturation. In (-alpha*h)^(n - 1) it has not.
    """
    gaps, power, step = np.diff(nodes), 1 / (soil.n - 1), times[0] / steps
    volumes = np.append(gaps[1:] + gaps[:-1], gaps[-1]) / 2

    def state(w):
        h = np.where(w > 0, -(np.abs(w) ** power), -w) / soil.alpha
        return h, *soil.laws(h)[:2]

    def residual(w, before, step):
        h, theta, K = state(np.append(-soil.alpha * pond, w))
        flux = np.append(K[:-1] * (1 - np.diff(h) / gaps), K[-1])
        return volumes * (theta[1:] - before) / step + np.diff(flux)

    def advanced(old, step):
        w, before, colours = old.copy(), state(old)[1], np.arange(len(old)) % 3
        for _ in range(30):
            now, bands = residual(w, before, step), np.zeros((3, len(w)))
            if np.abs(now).max() < 1e-6 * soil.Ks:
                return w
            for own in (colours == k for k in range(3)):
                slopes = np.pad((residual(w + 1e-8 * own, before, step) - now) / 1e-8, 1)
                bands[:, own] = [slopes[k : k + len(w)][own] for k in range(3)]
            bands[1] += 1e-9 * np.abs(bands[1]).max() * (bands[1] == 0)
            new = w - solve_banded((1, 1), bands, now).clip(-0.2, 0.2)
            w = np.where(new * w < 0, np.where(new > 0, 0.3, -1e-7), new)
        return advanced(advanced(old, step / 2), step / 2)

    w = np.full(len(gaps), (-soil.alpha * start) ** (soil.n - 1))
    first, entered = state(w)[1], []
    for _ in times:
        for _ in range(steps):
            w = advanced(w, step)
        entered.append(volumes @ (state(w)[1] - first) + gaps[0] / 2 * (soil.wet - first[0]))
    return np.array(entered)
