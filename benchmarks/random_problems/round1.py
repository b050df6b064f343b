"""Round 1: everyday experiments in their natural units. Seven are ODEs, and seven run along a length."""

import numpy as np
from scipy.special import erfcx, wrightomega
from solvers import diffuse, evolve, integrate, respond
from trials import NOT_LOGARITHMIC, Family, Series, UnknownFunction, sensors

SUBSTRATE = {"low": 1e-4, "middle": 2.5e-4, "high": 5e-4}


def enzyme(t, p):
    """Biochemistry: progress curves with one Michaelis constant, and a rate for each tube. mol/L, s."""
    Km = p["Km"]
    return [
        Km * wrightomega(np.log(start / Km) + (start - p[f"V[{tube}]"] * t) / Km)
        for tube, start in SUBSTRATE.items()
    ]


ENZYME = Family(
    name="enzyme",
    equations="""
        runs by tube
        const S0 per run
        S_t = -V*S/(Km + S)
    """,
    conditions="S = S0 at t = 0",
    ranges={"Km": (3e-5, 3e-4)} | {f"V[{tube}]": (4e-7, 1.2e-6) for tube in SUBSTRATE},
    span=(600, 1800),
    readings=(12, 120),
    series=[Series("S", {"tube": tube, "S0": start}) for tube, start in SUBSTRATE.items()],
    solve=enzyme,
)


def oral_dose(t, p):
    """Pharmacology: plasma level after a tablet, with saturable elimination and the gut unseen. mg, L, h."""

    def rate(_, state):
        gut, plasma = state
        absorbed = p["ka"] * gut
        return -absorbed, (absorbed - p["Vmax"] * plasma / (p["Km"] + plasma)) / p["V"]

    return integrate(rate, [500, 0], t)[1:]


ORAL_DOSE = Family(
    name="oral-dose",
    equations="""
        G_t = -ka*G
        V*C_t = ka*G - Vmax*C/(Km + C)
    """,
    conditions="G = 500 at t = 0; C = 0 at t = 0",
    ranges={"ka": (0.5, 2), "V": (30, 60), "Vmax": (20, 40), "Km": (3, 8)},
    span=(24, 60),
    readings=(14, 70),
    series=[Series("C")],
    solve=oral_dose,
    lognormal=True,
)


def predator_prey(t, p):
    """Ecology: Lotka-Volterra cycles of hares and lynx. Animals, years."""

    def rate(_, state):
        hares, lynx = state
        return hares * (p["birth"] - p["attack"] * lynx), lynx * (p["growth"] * hares - p["death"])

    return integrate(rate, [30_000, 400], t)


PREDATOR_PREY = Family(
    name="predator-prey",
    equations="""
        H_t = birth*H - attack*H*L
        L_t = growth*H*L - death*L
    """,
    conditions="H = 30000 at t = 0; L = 400 at t = 0",
    ranges={"birth": (0.5, 1), "attack": (4e-4, 9e-4), "growth": (1.5e-5, 4e-5), "death": (0.5, 1)},
    span=(20, 50),
    readings=(40, 200),
    series=[Series("H"), Series("L")],
    solve=predator_prey,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

CYCLE_TIMES = np.arange(0.0, 3601, 90)
CYCLE_CURRENT = np.resize([2, 2, 0, 0, 4.5, 1, -1.5, 0, 3, 3, 3, 0, -2], len(CYCLE_TIMES)).astype(float)


def battery(t, p):
    """Circuits: terminal voltage of a cell's equivalent circuit under a logged current. V, A, ohm, F, s."""
    elapsed = np.maximum(t[:, None] - CYCLE_TIMES, 0)
    jumps = np.diff(CYCLE_CURRENT, prepend=0)
    current = (elapsed > 0) @ jumps
    charge = elapsed @ jumps
    polarisation = -p["R1"] * np.expm1(-elapsed / (p["R1"] * p["C1"])) @ jumps
    return [4.1 - charge / p["Cb"] - polarisation - p["R0"] * current]


BATTERY = Family(
    name="battery",
    equations="""
        domain t in [0, 3600]
        input I(t) steps
        Cb*E_t = -I
        C1*w_t = I - w/R1
        let U = E - w - R0*I
    """,
    conditions="E = 4.1 at t = 0; w = 0 at t = 0",
    ranges={"R0": (0.01, 0.05), "R1": (0.01, 0.04), "C1": (1e3, 5e3), "Cb": (1e4, 4e4)},
    span=(1200, 3600),
    readings=(80, 800),
    series=[Series("U")],
    solve=battery,
    inputs={"I": {"t": CYCLE_TIMES, "I": CYCLE_CURRENT}},
)


def pendulum(t, p):
    """Mechanics: wide swings against viscous and quadratic drag. rad, m, s."""

    def rate(_, state):
        angle, speed = state
        return speed, -9.81 / p["L"] * np.sin(angle) - (p["b"] + p["c"] * abs(speed)) * speed

    return integrate(rate, [1.4, 0], t)[:1]


PENDULUM = Family(
    name="pendulum",
    equations="theta_tt + b*theta_t + c*abs(theta_t)*theta_t + (9.81/L)*sin(theta) = 0",
    conditions="theta = 1.4 at t = 0; theta_t = 0 at t = 0",
    ranges={"L": (0.3, 1.2), "b": (0.03, 0.15), "c": (0.02, 0.1)},
    span=(10, 30),
    readings=(200, 900),
    series=[Series("theta")],
    solve=pendulum,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def photolysis(t, p):
    """Chemical kinetics: a radical made by 2 ms of light, lost to itself and to a scavenger. mol/L, s."""

    def rate(time, radical):
        return p["g"] * (time < 0.002) - p["k1"] * radical - 2 * p["k2"] * radical**2

    return integrate(rate, [0], t, switches=[0.002], atol=1e-18)


PHOTOLYSIS = Family(
    name="photolysis",
    equations="R_t = if(t < 0.002, g, 0) - k1*R - 2*k2*R^2",
    conditions="R = 0 at t = 0",
    ranges={"g": (1e-3, 5e-3), "k1": (150, 600), "k2": (2e8, 2e9)},
    span=(0.005, 0.015),
    readings=(40, 500),
    series=[Series("R")],
    solve=photolysis,
    conditions_optional=True,
)


def emission(t, p):
    """A steady release, and a peak some hours into the record."""
    return p["base"] + p["peak"] * np.exp(-(((t - p["when"]) / p["lasting"]) ** 2))


def indoor_air(t, p):
    """Air quality: CO2 from an unknown source in a room, which vents through a hall. ppm, h."""

    def rate(time, state):
        room, hall = state
        exchange = p["mix"] * (room - hall)
        return emission(time, p) - exchange, exchange - p["vent"] * (hall - 420)

    return integrate(rate, [420, 420], t, hmax=0.5)


INDOOR_AIR = Family(
    name="indoor-air",
    equations="""
        domain t in [0, 12]
        room_t = q(t) - mix*(room - hall)
        hall_t = mix*(room - hall) - vent*(hall - 420)
    """,
    conditions="room = 420 at t = 0; hall = 420 at t = 0",
    ranges={"mix": (0.8, 3), "vent": (0.5, 2)},
    span=(11, 12),
    readings=(40, 300),
    series=[Series("room"), Series("hall")],
    solve=indoor_air,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
    function=UnknownFunction(
        name="q",
        coordinate="t",
        ranges={"base": (80, 250), "peak": (400, 1200), "when": (3.5, 7), "lasting": (1, 2.5)},
        curve=emission,
        judged_on=(0.5, 10.5),
        error_limit=0.2,
        typical=(80, 1500),
    ),
)


def electrode(t, p):
    """Electrochemistry: current density after a potential step, with slow electron transfer. SI units."""
    return [96485 * p["k"] * 5 * erfcx(p["k"] * np.sqrt(t / p["D"]))]


ELECTRODE = Family(
    name="electrode",
    equations="""
        domain t, x in [0, inf)
        c_t = D*c_xx
        let j = 96485*k*c at x = 0
    """,
    conditions="c = 5 at t = 0; D*c_x = k*c at x = 0",
    ranges={"D": (3e-10, 2e-9), "k": (1e-5, 1e-4)},
    span=(2, 20),
    readings=(25, 400),
    series=[Series("j")],
    solve=electrode,
)

FANS = {"off": (8, 15), "slow": (25, 50), "fast": (70, 150)}


def fin(x, p):
    """Heat: steady profiles along a heated pin, with a film coefficient for each fan speed. SI units, C."""
    rows = []
    for fan in FANS:
        m = np.sqrt(4 * p[f"h[{fan}]"] / (0.01 * p["k"]))
        rows.append(22 + 4e4 / (p["k"] * m) * np.cosh(m * (0.3 - x)) / np.sinh(m * 0.3))
    return rows


FIN = Family(
    name="fin",
    equations="""
        domain x in [0, 0.3]
        runs by fan
        k*T_xx = (4*h/0.01)*(T - 22)
    """,
    conditions="-k*T_x = 4e4 at x = 0; T_x = 0 at x = 0.3",
    ranges={"k": (50, 400)} | {f"h[{fan}]": ends for fan, ends in FANS.items()},
    span=(0.2, 0.3),
    readings=(8, 80),
    series=[Series("T", {"fan": fan}) for fan in FANS],
    solve=fin,
    along="x",
)

WELLS = (5, 20, 32, 42, 47)


def water_table(t, p):
    """Hydrology: a mound of groundwater drains to a ditch under light rain, by Boussinesq's law. m, s."""
    return diffuse(
        t,
        WELLS,
        length=50,
        start=lambda x: 2 + 2 * np.cos(np.pi * x / 100),
        conductivity=lambda _, head: p["K"] * head,
        inflow=0,
        capacity=p["Sy"],
        source=5e-8,
    )


WATER_TABLE = Family(
    name="water-table",
    equations="""
        domain t, x in [0, 50]
        field h
        Sy*h_t = d(K*h*h_x, x) + 5e-8
    """,
    conditions="h = 2 + 2*cos(pi*x/100) at t = 0; h_x = 0 at x = 0; h = 2 at x = 50",
    ranges={"K": (3e-5, 2e-4), "Sy": (0.08, 0.3)},
    span=(1.5e6, 6e6),
    readings=(12, 150),
    series=sensors("h", "x", WELLS),
    solve=water_table,
    conditions_optional=True,
)

MICROPHONES = (0.05, 0.17, 0.31, 0.46)


def sound_tube(t, p):
    """Acoustics: a click echoes in a closed tube of loose fibre. The air's speed is unseen. SI units."""
    x = np.array(MICROPHONES)[:, None]

    def pressure_per_speed(s):
        drag = 1.2 * s + p["sigma"]
        wavenumber = np.sqrt(s) * np.sqrt(drag / p["K"])
        echoes = (np.exp(-wavenumber * x) + np.exp(-wavenumber * (1 - x))) / -np.expm1(-wavenumber)
        return drag / wavenumber * echoes

    return respond(t, lambda time: 0.01 * np.exp(-(((time - 0.002) / 0.0005) ** 2)), pressure_per_speed)


SOUND_TUBE = Family(
    name="sound-tube",
    equations="""
        domain t, x in [0, 0.5]
        p_t + K*v_x = 0
        1.2*v_t + p_x + sigma*v = 0
    """,
    conditions="""
        p = 0 at t = 0; v = 0 at t = 0
        v = 0.01*exp(-((t - 0.002)/0.0005)^2) at x = 0
        v = 0 at x = 0.5
    """,
    ranges={"K": (1e5, 1.4e5), "sigma": (150, 800)},
    span=(0.008, 0.02),
    readings=(120, 500),
    series=sensors("p", "x", MICROPHONES),
    solve=sound_tube,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def drying(t, p):
    """Food science: mean moisture of a pea, by weighing, as its surface is held dry. kg/kg, m, s."""
    modes = (np.pi * np.arange(1, 2001)[:, None]) ** 2
    remaining = np.sum(6 / modes * np.exp(-modes * p["D"] * t / 0.004**2), axis=0)
    return [p["Me"] + (p["M0"] - p["Me"]) * remaining]


DRYING = Family(
    name="drying",
    equations="""
        domain t, r in [0, 0.004]
        M_t = D*(M_rr + 2*M_r/r)
        let moisture = 3*integral(M*r^2, r, 0, 0.004)/0.004^3
    """,
    conditions="M = M0 at t = 0; M = Me at r = 0.004",
    ranges={"D": (1e-10, 5e-10), "M0": (2, 3.5), "Me": (0.1, 0.4)},
    span=(1.5e4, 5e4),
    readings=(15, 200),
    series=[Series("moisture")],
    solve=drying,
)

THERMOCOUPLES = np.linspace(0, 0.18, 10)


def wall_conductivity(x, p):
    """A smooth change from a dry face to a damp one."""
    damp = (1 + np.tanh((x - p["front"]) / 0.04)) / 2
    return p["dry"] + (p["damp"] - p["dry"]) * damp


def damp_wall(t, p):
    """Building physics: a heating mat on a wall whose conductivity varies with depth. SI units, C."""
    return diffuse(
        t,
        THERMOCOUPLES,
        length=0.2,
        start=lambda x: np.full_like(x, 15),
        conductivity=lambda x, _: wall_conductivity(x, p),
        inflow=150,
        capacity=p["C"],
    )


DAMP_WALL = Family(
    name="damp-wall",
    equations="""
        domain t, x in [0, 0.2]
        C*T_t = d(k(x)*T_x, x)
    """,
    conditions="T = 15 at t = 0; -k(x)*T_x = 150 at x = 0; T = 15 at x = 0.2",
    ranges={"C": (1.2e6, 2.2e6)},
    span=(4e4, 1.5e5),
    readings=(15, 120),
    series=sensors("T", "x", THERMOCOUPLES),
    solve=damp_wall,
    function=UnknownFunction(
        name="k",
        coordinate="x",
        ranges={"dry": (0.4, 0.8), "damp": (1, 1.8), "front": (0.06, 0.14)},
        curve=wall_conductivity,
        judged_on=(0.01, 0.19),
        error_limit=0.15,
        typical=(0.4, 1.8),
    ),
)

PIXELS = np.linspace(0, 7, 8)


def bleaching(t, p):
    """Cell biology: a bleached stripe recovers. Only the sum of free and bound protein shows. um, s."""
    wavenumbers = np.pi * np.arange(40) / 10
    stripe = -0.8 * 2 * np.sqrt(np.pi) / 10 * np.exp(-(wavenumbers**2))  # cosine series of the start
    stripe[0] = 1 + stripe[0] / 2
    on, off = p["kon"], p["koff"]
    matrices = np.array([[[-p["D"] * k**2 - on, off], [on, -off]] for k in wavenumbers])
    starts = np.outer(stripe, [off, on]) / (on + off)
    return np.cos(np.outer(PIXELS, wavenumbers)) @ evolve(matrices, starts, t).sum(axis=1)


BLEACHING = Family(
    name="bleaching",
    equations="""
        domain t, x in [0, 10]
        f_t = D*f_xx - kon*f + koff*b
        b_t = kon*f - koff*b
        let glow = f + b
    """,
    conditions="""
        f = (1 - 0.8*exp(-x^2/4))*koff/(kon + koff) at t = 0
        b = (1 - 0.8*exp(-x^2/4))*kon/(kon + koff) at t = 0
        f_x = 0 at x = 0; f_x = 0 at x = 10
    """,
    ranges={"D": (2, 12), "kon": (0.05, 0.5), "koff": (0.05, 0.3)},
    span=(20, 80),
    readings=(20, 150),
    series=sensors("glow", "x", PIXELS),
    solve=bleaching,
)

FAMILIES = [
    ENZYME,
    ORAL_DOSE,
    PREDATOR_PREY,
    BATTERY,
    PENDULUM,
    PHOTOLYSIS,
    INDOOR_AIR,
    ELECTRODE,
    FIN,
    WATER_TABLE,
    SOUND_TUBE,
    DRYING,
    DAMP_WALL,
    BLEACHING,
]
