"""Steep material laws: soils, a melting wax, a sorbing solute and a swelling bead."""

import numpy as np
from scipy.integrate import odeint
from trials import NOT_LOGARITHMIC, Family, sensors


def lines(rate, start, t, places, nodes):
    """A row for each place, from nodes that are coupled to their neighbours."""
    field = odeint(rate, start, np.r_[0, t], ml=1, mu=1, rtol=1e-8, atol=1e-10, mxstep=10**5)[1:]
    return np.transpose([np.interp(places, nodes, row) for row in field])


def saturation(h, p):
    n = 1 + p["spread"]
    return (1 + (-p["alpha"] * np.minimum(h, -1e-9)) ** n) ** (1 / n - 1)


def column(t, p, start, nodes, depths, head=None, rain=None):
    """The heads in a freely draining column of van Genuchten's soil."""
    m, gaps = 1 - 1 / (1 + p["spread"]), np.diff(nodes)
    volumes = np.diff(np.r_[nodes[0], nodes[:-1] + gaps / 2, nodes[-1]])

    def rate(h, _):
        Se = saturation(h, p)
        drained = 1 - Se ** (1 / m)
        K = p["Ks"] * np.sqrt(Se) * (1 - drained**m) ** 2
        flux = (K[1:] + K[:-1]) / 2 * (1 - np.diff(h) / gaps)
        capacity = 0.35 * p["spread"] * Se * drained / np.abs(h)
        return -np.diff(np.r_[flux[0] if rain is None else rain, flux, K[-1]]) / (volumes * capacity)

    return lines(rate, np.r_[head or start, np.full(len(gaps), float(start))], t, depths, nodes)


RICHARDS = """
    field h
    let n = 1 + spread
    let m = 1 - 1/n
    let Se = if(h < 0, (1 + (-alpha*h)^n)^(-m), 1)
    let theta = 0.07 + 0.35*Se
    let q = -Ks*sqrt(Se)*(1 - (1 - Se^(1/m))^m)^2*(h_z - 1)
    theta_t + q_z = 0
"""
DEPTHS = (5, 12, 20)

SPRINKLED_PLOT = Family(
    name="sprinkled_plot",
    equations="domain t in [0, 1.5], z in [0, 60]" + RICHARDS,
    conditions="h = -150 at t = 0; q = 6 at z = 0; h_z = 0 at z = 60",
    ranges={"alpha": (0.015, 0.05), "spread": (0.3, 0.9), "Ks": (15, 80)},
    span=(1.0, 1.5),
    readings=(30, 150),
    series=sensors("theta", "z", DEPTHS),
    solve=lambda t, p: (
        0.07 + 0.35 * saturation(column(t, p, -150, np.linspace(0, 60, 3001), DEPTHS, rain=6), p)
    ),
    samplings=NOT_LOGARITHMIC,
)

DRYING_CORE = Family(
    name="drying_core",
    equations="domain t in [0, 20], z in [0, 60]" + RICHARDS,
    conditions="h = -10 at t = 0; h = -5000 at z = 0; h_z = 0 at z = 60",
    ranges={"alpha": (0.015, 0.08), "spread": (0.3, 1.2), "Ks": (5, 60)},
    span=(5, 20),
    readings=(30, 150),
    series=sensors("h", "z", DEPTHS),
    solve=lambda t, p: column(t, p, -10, 60 * np.linspace(0, 1, 1201) ** 3, DEPTHS, head=-5000),
)

WAX_PLACES = (0.1, 0.25, 0.5)


def melting_wax(t, p):
    """Heat storage: a slab melts over one degree from a hot wall. The enthalpy is the unknown."""
    x = np.linspace(0, 1, 401)

    def temperature(H):
        return H - p["L"] * np.clip(H / (1 + p["L"]), 0, 1)

    def rate(H, _):
        T = temperature(H)
        return np.r_[0, p["k"] * np.diff(np.r_[T, T[-2]], 2) * 400**2]

    return temperature(lines(rate, np.r_[20 + p["L"], np.full(400, -10.0)], t, WAX_PLACES, x))


MELTING_WAX = Family(
    name="melting_wax",
    equations="""
        domain t in [0, 2], x in [0, 1]
        field T
        let H = T + L*if(T < 0, 0, if(T < 1, T, 1))
        H_t = k*T_xx
    """,
    conditions="T = -10 at t = 0; T = 20 at x = 0; T_x = 0 at x = 1",
    ranges={"L": (30, 120), "k": (0.2, 0.8)},
    span=(0.7, 2),
    readings=(30, 150),
    series=sensors("T", "x", WAX_PLACES),
    solve=melting_wax,
)

PORTS = (0.3, 0.7)


def sorbing_pulse(t, p):
    """Water treatment: a pulse through a bed with Langmuir's isotherm, which sharpens its front."""
    x = np.linspace(0, 1, 1501)
    volumes = np.r_[0.5, np.ones(1499), 0.5] / 1500

    def rate(c, time):
        flux = (c[1:] + c[:-1]) / 2 - p["D"] * np.diff(c) * 1500
        retardation = 1 + p["most"] * p["b"] / (1 + p["b"] * c) ** 2
        return -np.diff(np.r_[time < 2, flux, c[-1]]) / (volumes * retardation)

    return lines(rate, np.zeros(1501), t, PORTS, x)


SORBING_PULSE = Family(
    name="sorbing_pulse",
    equations="""
        domain t in [0, 6], x in [0, 1]
        field c
        d(c + most*b*c/(1 + b*c), t) = D*c_xx - c_x
    """,
    conditions="c = 0 at t = 0; c - D*c_x = if(t < 2, 1, 0) at x = 0; c_x = 0 at x = 1",
    ranges={"most": (0.7, 1.5), "b": (10, 40), "D": (0.02, 0.06)},
    span=(4, 6),
    readings=(50, 200),
    series=sensors("c", "x", PORTS),
    solve=sorbing_pulse,
    samplings=NOT_LOGARITHMIC,
)

RADII = (0.4, 0.6, 0.8)


def swelling_bead(t, p):
    """Polymers: a solvent softens the bead that it enters, so that it diffuses a thousand times as fast."""
    r = np.linspace(0, 1, 1201)
    faces = np.r_[0, (r[1:] + r[:-1]) / 2]

    def rate(c, _):
        flux = faces[1:] ** 2 * np.diff(p["D"] / p["beta"] * np.exp(p["beta"] * (c - 1))) * 1200
        return np.r_[3 * np.diff(np.r_[0, flux]) / np.diff(faces**3), 0]

    return lines(rate, np.r_[np.zeros(1200), 1], t, RADII, r)


SWELLING_BEAD = Family(
    name="swelling_bead",
    equations="""
        domain t in [0, 1.5], r in [0, 1]
        c_t = d(r^2*D*exp(beta*(c - 1))*c_r, r)/r^2
    """,
    conditions="c = 0 at t = 0; c = 1 at r = 1",
    ranges={"D": (0.6, 1.5), "beta": (4, 7)},
    span=(0.8, 1.5),
    readings=(30, 150),
    series=sensors("c", "r", RADII),
    solve=swelling_bead,
    samplings=NOT_LOGARITHMIC,
)

FAMILIES = [SPRINKLED_PLOT, DRYING_CORE, MELTING_WAX, SORBING_PULSE, SWELLING_BEAD]
