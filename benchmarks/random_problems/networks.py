"""Reaction networks with a dozen parameters or more, as model text and as plain functions for SciPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.integrate import odeint

BOUNDS = 1e-5, 1e5


@dataclass(frozen=True)
class Network:
    equations: str
    rates: Callable  # (states, time, *parameters) -> their derivatives
    start: dict[str, float]
    usual: dict[str, float]  # each parameter's value
    read: tuple[str, ...]
    times: np.ndarray
    twins: bool = False  # whether other parameters give the same readings

    @property
    def model(self) -> str:
        conditions = "; ".join(f"{name} = {value} at t = 0" for name, value in self.start.items())
        return f"param {', '.join(self.usual)} in [{BOUNDS[0]}, {BOUNDS[1]}]\n{self.equations}\n{conditions}"

    def readings(self, values: dict[str, float], tolerance: float = 1e-11) -> np.ndarray:
        """(read, times)."""
        own, times = tuple(values[name] for name in self.usual), np.append(0, self.times)
        states = odeint(
            self.rates,
            list(self.start.values()),
            times,
            own,
            rtol=tolerance,
            atol=1e-2 * tolerance,
            mxstep=5000,
        )
        return states[1:, [list(self.start).index(name) for name in self.read]].T


def cascade(y, t, k1, K1, v1, J1, k2, K2, v2, J2, k3, K3, v3, J3, off):
    a, b, c = y
    return [
        k1 * np.exp(-off * t) * (1 - a) / (K1 + 1 - a) - v1 * a / (J1 + a),
        k2 * a * (1 - b) / (K2 + 1 - b) - v2 * b / (J2 + b),
        k3 * b * (1 - c) / (K3 + 1 - c) - v3 * c / (J3 + c),
    ]


def repressilator(y, t, a1, a2, a3, d1, d2, d3, b1, b2, b3, K1, K2, K3):
    m1, m2, m3, p1, p2, p3 = y
    return [
        a1 / (1 + (p3 / K1) ** 3) - d1 * m1,
        a2 / (1 + (p1 / K2) ** 3) - d2 * m2,
        a3 / (1 + (p2 / K3) ** 3) - d3 * m3,
        b1 * (m1 - p1),
        b2 * (m2 - p2),
        b3 * (m3 - p3),
    ]


def chain(y, t, V1, K1, V2, K2, V3, K3, V4, K4, r2, r3, Ki, loss):
    s, a, b, c, p = y
    first, second = V1 * s / (K1 + s) / (1 + p / Ki), V2 * a / (K2 + a) - r2 * b
    third, fourth = V3 * b / (K3 + b) - r3 * c, V4 * c / (K4 + c)
    return [-first, first - second, second - third, third - fourth, fourth - loss * p]


def receptor(y, t, on, off, make, turn, inward, back, digest, act, rest, express, fade, block):
    ligand, free, bound, inside, signal, gene = y
    binding = on * ligand * free - off * bound
    return [
        -binding,
        make - turn * free - binding + back * inside,
        binding - inward * bound,
        inward * bound - (back + digest) * inside,
        act * bound - (rest + block * gene) * signal,
        express * signal - fade * gene,
    ]


NETWORKS = {
    "kinase_cascade": Network(
        """a_t = k1*exp(-off*t)*(1 - a)/(K1 + 1 - a) - v1*a/(J1 + a)
        b_t = k2*a*(1 - b)/(K2 + 1 - b) - v2*b/(J2 + b); c_t = k3*b*(1 - c)/(K3 + 1 - c) - v3*c/(J3 + c)""",
        cascade,
        {"a": 0, "b": 0, "c": 0},
        {
            "k1": 1,
            "K1": 0.3,
            "v1": 0.2,
            "J1": 0.3,
            "k2": 0.6,
            "K2": 0.3,
            "v2": 0.15,
            "J2": 0.3,
            "k3": 0.3,
            "K3": 0.3,
            "v3": 0.08,
            "J3": 0.3,
            "off": 0.1,
        },
        ("a", "b", "c"),
        np.geomspace(0.2, 80, 50),
    ),
    "repressilator": Network(
        """m1_t = a1/(1 + (p3/K1)^3) - d1*m1; m2_t = a2/(1 + (p1/K2)^3) - d2*m2
        m3_t = a3/(1 + (p2/K3)^3) - d3*m3; p1_t = b1*(m1 - p1); p2_t = b2*(m2 - p2); p3_t = b3*(m3 - p3)""",
        repressilator,
        {"m1": 50, "m2": 0, "m3": 0, "p1": 20, "p2": 0, "p3": 0},
        {
            "a1": 30,
            "a2": 30,
            "a3": 30,
            "d1": 0.3,
            "d2": 0.3,
            "d3": 0.3,
            "b1": 0.1,
            "b2": 0.1,
            "b3": 0.1,
            "K1": 15,
            "K2": 15,
            "K3": 15,
        },
        ("p1", "p2", "p3", "m1"),
        np.linspace(2, 200, 60),
        twins=True,
    ),
    "enzyme_chain": Network(
        """let first = V1*s/(K1 + s)/(1 + p/Ki); let second = V2*a/(K2 + a) - r2*b
        let third = V3*b/(K3 + b) - r3*c; let fourth = V4*c/(K4 + c)
        s_t = -first; a_t = first - second; b_t = second - third
        c_t = third - fourth; p_t = fourth - loss*p""",
        chain,
        {"s": 1000, "a": 0, "b": 0, "c": 0, "p": 0},
        {
            "V1": 8,
            "K1": 200,
            "V2": 6,
            "K2": 100,
            "V3": 5,
            "K3": 80,
            "V4": 3,
            "K4": 60,
            "r2": 0.01,
            "r3": 0.008,
            "Ki": 150,
            "loss": 0.003,
        },
        ("s", "a", "b", "c", "p"),
        np.geomspace(5, 1500, 30),
    ),
    "receptor_feedback": Network(
        """let binding = on*L*R - off*B; L_t = -binding; R_t = make - turn*R - binding + back*I
        B_t = binding - inward*B; I_t = inward*B - (back + digest)*I; S_t = act*B - (rest + block*G)*S
        G_t = express*S - fade*G""",
        receptor,
        {"L": 1000, "R": 500, "B": 0, "I": 0, "S": 0, "G": 0},
        {
            "on": 5e-4,
            "off": 0.05,
            "make": 4,
            "turn": 0.02,
            "inward": 0.08,
            "back": 0.02,
            "digest": 0.01,
            "act": 2,
            "rest": 0.5,
            "express": 3e-4,
            "fade": 0.01,
            "block": 0.3,
        },
        ("L", "R", "I", "S", "G"),
        np.geomspace(0.3, 400, 30),
    ),
}
