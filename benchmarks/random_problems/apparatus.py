"""Vessels, doses, switches and sensors that parameters place, and functions of a field."""

import numpy as np
import pandas as pd
from scipy.special import erfc, kve
from solvers import diffuse, extrapolated, finite_volumes, integrate, invert
from trials import NOT_LOGARITHMIC, Family, Series, UnknownFunction, sensors

DOSES = pd.DataFrame({"t": [0, 8, 16, 24, 40], "dose": [200, 100, 100, 100, 150]})
LEVELS = np.linspace(0, 400, 17)
STEEL = pd.DataFrame({"T": LEVELS, "shape": 1 + 0.8 * np.tanh((LEVELS - 120) / 90)})
INLET = pd.DataFrame({"t": [0, 5, 20, 32, 50, 200], "valve": [0, 1, 0.3, 0.8, 0, 0]})


def diffusion_cell(t, p):
    """Pharmacy: a membrane of unit thickness between a donor of volume 2 and a receiver of volume 3."""

    def baths(s):
        q = np.sqrt(s / p["D"])
        own, other = (
            p["K"] * p["D"] * q * f for f in (1 / np.tanh(q), 2 * np.exp(-q) / (1 - np.exp(-2 * q)))
        )
        determinant = (2 * s + own) * (3 * s + own) - other**2
        return np.array([2 * (3 * s + own), 2 * other]) / determinant

    return [invert(t, lambda s, k=k: baths(s)[k]) for k in range(2)]


def slug_test(t, p):
    """Hydrogeology: Cooper's well, in metres and seconds."""

    def level(s):
        q = 0.1 * np.sqrt(s * p["S"] / p["T"])
        return 0.05**2 / (0.05**2 * s + 2 * p["T"] * q * kve(1, q) / kve(0, q))

    return [invert(t, level)]


def finite_bath(t, p):
    """Food science: spheres take up a solute from a bath, which a mass balance over their volume depletes."""

    def bath(s):
        q = np.sqrt(s / p["D"])
        return 1 / (s * (1 + 3 * p["K"] * (q / np.tanh(q) - 1) / q**2))

    return [invert(t, bath)]


def repeated_doses(t, p):
    """Pharmacology: tablets, absorbed after a lag."""
    since = (t[:, None] - DOSES.t.to_numpy() - p["lag"]).clip(0)
    each = p["ka"] / (p["ka"] - p["ke"]) * (np.exp(-p["ke"] * since) - np.exp(-p["ka"] * since))
    return [each @ DOSES.dose.to_numpy() / p["V"]]


def laser_flash(t, p):
    """Materials: the rear face of a plate 2 mm thick, after a flash on its front. Seconds."""
    n = np.arange(1, 400)[:, None]
    fourier = np.maximum(p["a"] * t / 4, 1e-4)
    return [p["Q"] / 2 * (1 + 2 * np.sum((-1.0) ** n * np.exp(-(n**2) * np.pi**2 * fourier), axis=0))]


def spill(t, p):
    """Rivers: a mass released at an unknown place upstream of two stations. Kilometres and hours."""
    x = np.array([[6], [10]])
    return (
        p["M"]
        * np.exp(-((x - p["x0"] - p["v"] * t) ** 2) / (4 * p["D"] * t))
        / np.sqrt(4 * np.pi * p["D"] * t)
    )


def heater_cycle(t, p):
    """Buildings: a heater that is on for an unknown part of each day."""
    edges = (24.0 * np.arange(9)[:, None] + [0, p["on"]]).ravel()
    return [-p["P"] * np.expm1(-(t[:, None] - edges).clip(0) / p["tau"]) @ np.resize([1, -1], len(edges))]


def dead_time(t, p):
    """Process control: a first-order plant behind a delay."""
    since = (t[:, None] - INLET.t.to_numpy() - p["lag"]).clip(0)
    return [p["gain"] * -np.expm1(-since / p["tau"]) @ np.diff(INLET.valve, prepend=0)]


def coating(t, p):
    """A face held at 1, under a coating of unknown thickness on a thick substrate of unit diffusivity."""

    def inside(s, x):
        q, r = np.sqrt(s / p["D"]), (np.sqrt(p["D"]) - 1) / (np.sqrt(p["D"]) + 1)
        y, beyond = min(x, p["L"]), max(x - p["L"], 0)
        coated = (np.exp(-q * y) + r * np.exp(-q * (2 * p["L"] - y))) / (1 + r * np.exp(-2 * q * p["L"]))
        return coated * np.exp(-np.sqrt(s) * beyond) / s

    return [invert(t, lambda s, x=x: inside(s, x)) for x in (0.1, 0.2, 0.9, 1.3)]


def buried_probe(t, p):
    """Soil: one probe at a known depth, and the difference from a second whose depth is not known."""
    upper, lower = erfc(np.array([[0.1], [p["z2"]]]) / np.sqrt(4 * p["D"] * t))
    return [upper, upper - lower]


def tabulated_conductivity(t, p):
    """Metals: a conductivity that follows a handbook's table, up to a factor."""

    def law(_, T):
        return p["k"] * np.interp(T, STEEL["T"], STEEL["shape"])

    return diffuse(
        t, [0, 0.3], length=1, start=lambda x: 20 + 0 * x, conductivity=law, inflow=p["q"], cells=400
    )


def monod_law(S, p):
    return p["most"] * S / (p["half"] + S + S**2 / 15)


def batch_culture(t, p):
    """Biotechnology: growth at a rate that is an unknown function of the substrate."""
    yields = np.array([1, -1 / p["Y"]])
    return integrate(lambda _, y: monod_law(max(y[1], 0), p) * y[0] * yields, [0.3, 10], t)


def swelling_law(c, p):
    return p["dry"] * (1 + p["rise"] * c**2)


def swelling_film(t, p):
    """Polymers: a diffusivity that grows with the concentration, read at three depths."""

    def solve(cells):
        nodes, width, sizes = finite_volumes(1, cells)

        def rate(s, c):
            flux = -swelling_law((c[1:] + c[:-1]) / 2, p) * np.diff(c) / width
            return np.append(np.exp(-s / 0.2) / 0.2, -np.diff(flux, append=0) / sizes[1:])

        return integrate(rate, 0 * nodes, t, ml=1, mu=1)[[cells // 5, cells // 2, cells]]

    return extrapolated(solve, 100)


FAMILIES = [
    Family(
        name="diffusion-cell",
        equations="""
            domain t, x in [0, 1]
            field c, donor(t), receiver(t)
            c_t = D*c_xx
            c = K*donor at x = 0; 2*donor_t = D*c_x at x = 0
            c = K*receiver at x = 1; 3*receiver_t = -D*c_x at x = 1
        """,
        conditions="c = 0 at t = 0; donor = 1 at t = 0; receiver = 0 at t = 0",
        ranges={"D": (0.02, 0.2), "K": (0.5, 3)},
        span=(10, 60),
        readings=(15, 150),
        series=[Series("donor"), Series("receiver")],
        solve=diffusion_cell,
    ),
    Family(
        name="slug-test",
        equations="""
            domain t, r in [0.1, inf)
            field h, H(t)
            S*h_t = T*(h_rr + h_r/r)
            0.05^2*H_t = 2*0.1*T*h_r at r = 0.1; h = H at r = 0.1
        """,
        conditions="h = 0 at t = 0; H = 1 at t = 0",
        ranges={"T": (1e-5, 1e-4), "S": (3e-3, 5e-2)},
        span=(200, 1500),
        readings=(40, 300),
        series=[Series("H")],
        solve=slug_test,
    ),
    Family(
        name="finite-bath",
        equations="""
            domain t, r in [0, 1]
            field c
            let bath = 1 - 3*integral(r^2*c, r, 0, 1)
            c_t = D*(c_rr + 2*c_r/r); c = K*bath at r = 1
        """,
        conditions="c = 0 at t = 0",
        ranges={"D": (0.005, 0.05), "K": (0.3, 3)},
        span=(10, 50),
        readings=(15, 100),
        series=[Series("bath")],
        solve=finite_bath,
    ),
    Family(
        name="repeated-doses",
        equations="input dose(t) pulses; g_t = dose(t - lag) - ka*g; c_t = ka*g/V - ke*c",
        conditions="g = 0 at t = 0; c = 0 at t = 0",
        ranges={"ka": (0.8, 3), "ke": (0.08, 0.3), "V": (10, 60), "lag": (0.3, 1.5)},
        span=(30, 60),
        readings=(50, 300),
        series=[Series("c")],
        solve=repeated_doses,
        two_solutions=True,
        inputs={"dose": DOSES},
    ),
    Family(
        name="laser-flash",
        equations="domain t, x in [0, 2]; T_t = a*T_xx; let rear = T at x = 2",
        conditions="T = 0 at t = 0; -a*T_x = Q*delta(t) at x = 0; T_x = 0 at x = 2",
        ranges={"a": (2, 20), "Q": (1, 10)},
        span=(0.3, 2),
        readings=(30, 1000),
        series=[Series("rear")],
        solve=laser_flash,
    ),
    Family(
        name="spill",
        equations="domain t, x in [-10, 30]; c_t + v*c_x = D*c_xx",
        conditions="c = M*delta(x - x0) at t = 0; c = 0 at x = -10; c_x = 0 at x = 30",
        ranges={"v": (0.8, 1.5), "D": (0.1, 0.5), "M": (5, 50), "x0": (0.5, 3)},
        span=(9, 13),
        readings=(25, 120),
        series=sensors("c", "x", [6, 10]),
        solve=spill,
        samplings=NOT_LOGARITHMIC,
    ),
    Family(
        name="heater-cycle",
        equations="tau*T_t = if(mod(t, 24) < on, P, 0) - T",
        conditions="T = 0 at t = 0",
        ranges={"tau": (3, 20), "P": (10, 30), "on": (4, 16)},
        span=(50, 170),
        readings=(50, 600),
        series=[Series("T")],
        solve=heater_cycle,
        samplings=NOT_LOGARITHMIC,
        conditions_optional=True,
    ),
    Family(
        name="dead-time",
        equations="input valve(t) steps; tau*y_t = gain*valve(t - lag) - y",
        conditions="y = 0 at t = 0",
        ranges={"tau": (2, 12), "gain": (0.5, 20), "lag": (1, 10)},
        span=(50, 90),
        readings=(40, 500),
        series=[Series("y")],
        solve=dead_time,
        samplings=NOT_LOGARITHMIC,
        inputs={"valve": INLET},
    ),
    Family(
        name="coating",
        equations="domain t, x in [0, inf); u_t = d(if(x < L, D, 1)*u_x, x)",
        conditions="u = 0 at t = 0; u = 1 at x = 0",
        ranges={"D": (0.05, 0.4), "L": (0.3, 0.8)},
        span=(1, 5),
        readings=(15, 100),
        series=sensors("u", "x", [0.1, 0.2, 0.9, 1.3]),
        solve=coating,
    ),
    Family(
        name="buried-probe",
        equations="""
            domain t, z in [0, inf)
            T_t = D*T_zz
            let upper = T at z = 0.1; let lower = T at z = z2; let gap = upper - lower
        """,
        conditions="T = 0 at t = 0; T = 1 at z = 0",
        ranges={"D": (0.02, 0.1), "z2": (0.18, 0.6)},
        span=(1, 5),
        readings=(20, 300),
        series=[Series("upper"), Series("gap")],
        solve=buried_probe,
    ),
    Family(
        name="tabulated-conductivity",
        equations="domain t, x in [0, 1]; input shape(T) lines; T_t = d(k*shape(T)*T_x, x)",
        conditions="T = 20 at t = 0; -k*shape*T_x = q at x = 0; T = 20 at x = 1",
        ranges={"k": (0.08, 0.15), "q": (10, 25)},
        span=(3, 10),
        readings=(20, 150),
        series=sensors("T", "x", [0, 0.3]),
        solve=tabulated_conductivity,
        inputs={"shape": STEEL},
    ),
    Family(
        name="batch-culture",
        equations="X_t = mu(S)*X; S_t = -mu(S)*X/Y",
        conditions="X = 0.3 at t = 0; S = 10 at t = 0",
        ranges={"Y": (0.3, 0.6)},
        span=(9, 12),
        readings=(40, 200),
        series=[Series("X"), Series("S")],
        solve=batch_culture,
        samplings=("even", "random"),
        function=UnknownFunction(
            "mu", "S", {"most": (0.55, 0.7), "half": (2, 4)}, monod_law, (2, 9.5), 0.1, (0.1, 0.5)
        ),
    ),
    Family(
        name="swelling-film",
        equations="domain t, x in [0, 1]; c_t = d(D(c)*c_x, x)",
        conditions="c = 0 at t = 0; c = 1 - exp(-t/0.2) at x = 0; c_x = 0 at x = 1",
        ranges={},
        span=(4, 10),
        readings=(30, 150),
        series=sensors("c", "x", [0.2, 0.5, 1]),
        solve=swelling_film,
        function=UnknownFunction(
            "D", "c", {"dry": (0.04, 0.1), "rise": (1, 6)}, swelling_law, (0.1, 0.9), 0.15, (0.05, 0.5)
        ),
    ),
]
