"""Round 4: textbook estimation problems, from reaction networks to wetting soil. Seven ODEs and five PDEs."""

import numpy as np
from solvers import evolve, integrate, respond
from trials import NOT_LOGARITHMIC, Family, Series, UnknownFunction, sensors


def wilberforce(t, p):
    """Teaching laboratory: a bob on a spring trades bounce for twist, for 55 to 115 cycles. SI units."""
    mass, inertia = 0.5, 1.4e-4
    matrix = [
        [0, 0, 1, 0],
        [0, 0, 0, 1],
        [-p["k"] / mass, -p["coupling"] / mass, -p["drag"] / mass, 0],
        [-p["coupling"] / inertia, -p["torsion"] / inertia, 0, -p["friction"] / inertia],
    ]
    return evolve(np.array(matrix), np.array([0.1, 0, 0, 0]), t)[:2]


WILBERFORCE = Family(
    name="wilberforce",
    equations="""
        0.5*h_tt + drag*h_t + k*h + coupling*twist = 0
        1.4e-4*twist_tt + friction*twist_t + torsion*twist + coupling*h = 0
    """,
    conditions="h = 0.1 at t = 0; h_t = 0 at t = 0; twist = 0 at t = 0; twist_t = 0 at t = 0",
    ranges={
        "k": (2.6, 3),
        "torsion": (7.3e-4, 8.4e-4),
        "coupling": (1.5e-3, 4e-3),
        "drag": (0.003, 0.01),
        "friction": (1e-6, 3e-6),
    },
    span=(150, 300),
    readings=(1000, 3000),
    series=[Series("h"), Series("twist")],
    solve=wilberforce,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def bubble(t, p):
    """Cavitation: a filmed bubble in oil collapses and rebounds, by Rayleigh and Plesset's law. SI units."""

    def rate(_, state):
        radius, speed = state
        pressure = 101325 * ((p["Req"] / radius) ** (3 * p["kappa"]) - 1) - 4 * p["eta"] * speed / radius
        return speed, (pressure / 960 - 1.5 * speed**2) / radius

    return integrate(rate, [1.6e-3, 0], t, atol=1e-14)[:1]


BUBBLE = Family(
    name="bubble",
    equations="960*(R*R_tt + 1.5*R_t^2) = 101325*((Req/R)^(3*kappa) - 1) - 4*eta*R_t/R",
    conditions="R = 1.6e-3 at t = 0; R_t = 0 at t = 0",
    ranges={"Req": (9e-4, 1.25e-3), "kappa": (1.1, 1.4), "eta": (0.1, 0.5)},
    span=(1.5e-3, 3.5e-3),
    readings=(150, 600),
    series=[Series("R")],
    solve=bubble,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

HELM_LOG = np.linspace(0, 600, 601)


def rudder_angle(t):
    """A zigzag with rounded corners, and a quicker weave on top of it."""
    return 15 * np.tanh(2 * np.sin(2 * np.pi * t / 170)) + 6 * np.sin(2 * np.pi * t / 67)


def sea_trial(t, p):
    """Naval architecture: a compass log under a logged rudder, by Norrbin's law. Yaw rate unseen. deg, s."""

    def rate(time, state):
        _, yaw = state
        steering = p["K"] * (rudder_angle(time) + p["bias"])
        return yaw, (steering - yaw - p["alpha"] * yaw**3) / p["lag"]

    return integrate(rate, [90, 0], t)[:1]


SEA_TRIAL = Family(
    name="sea-trial",
    equations="""
        domain t in [0, 600]
        input rudder(t)
        heading_t = yaw
        lag*yaw_t + yaw + alpha*yaw^3 = K*(rudder + bias)
    """,
    conditions="heading = 90 at t = 0; yaw = 0 at t = 0",
    ranges={"K": (0.05, 0.12), "lag": (15, 45), "alpha": (0.4, 1.5), "bias": (0.5, 2)},
    span=(400, 600),
    readings=(100, 600),
    series=[Series("heading")],
    solve=sea_trial,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
    inputs={"rudder": {"t": HELM_LOG, "rudder": rudder_angle(HELM_LOG)}},
)

INJECTIONS = {"first": 4e-9, "second": 1.6e-8, "third": 6.4e-8}


def biosensor(t, p):
    """Drug discovery: plasmon resonance as an analyte binds and washes off, slowed by transport. RU, M, s."""
    analyte = np.array(list(INJECTIONS.values()))

    def rate(time, bound):
        capture = p["ka"] * (p["Rmax"] - bound)
        return (capture * analyte * (time < 180) - p["kd"] * bound) / (1 + capture / p["kt"])

    return integrate(rate, np.zeros_like(analyte), t, switches=[180])


BIOSENSOR = Family(
    name="biosensor",
    equations="""
        runs by cycle
        const analyte per run
        let capture = ka*(Rmax - R)
        R_t = (capture*if(t < 180, analyte, 0) - kd*R)/(1 + capture/kt)
    """,
    conditions="R = 0 at t = 0",
    ranges={"ka": (4e5, 2e6), "kd": (2e-3, 1e-2), "Rmax": (60, 200), "kt": (8e7, 3e8)},
    span=(400, 800),
    readings=(80, 700),
    series=[Series("R", {"cycle": cycle, "analyte": level}) for cycle, level in INJECTIONS.items()],
    solve=biosensor,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def exotherm(t, p):
    """Process safety: a jacketed batch heats itself until its unseen reactant is spent. K, J/mol, s."""

    def rate(_, state):
        reactant, kelvin = state
        reaction = p["k"] * np.exp(p["E"] / 8.314 * (1 / 320 - 1 / kelvin)) * reactant
        return -reaction, p["rise"] * reaction - p["cooling"] * (kelvin - 320)

    return integrate(rate, [1, 320], t, rtol=1e-11)[1:]


EXOTHERM = Family(
    name="exotherm",
    equations="""
        let reaction = k*exp((E/8.314)*(1/320 - 1/T))*A
        A_t = -reaction
        T_t = rise*reaction - cooling*(T - 320)
    """,
    conditions="A = 1 at t = 0; T = 320 at t = 0",
    ranges={"k": (2.5e-4, 6e-4), "E": (5e4, 7.5e4), "rise": (45, 90), "cooling": (8e-4, 2e-3)},
    span=(3000, 6000),
    readings=(60, 600),
    series=[Series("T")],
    solve=exotherm,
    samplings=NOT_LOGARITHMIC,
)


def anticoagulant(t, p):
    """Pharmacodynamics: clotting activity dips while an unseen drug blocks its synthesis. %, mg/L, h."""

    def rate(time, activity):
        drug = 10 * np.exp(-p["ke"] * time)
        return p["kout"] * (p["baseline"] / (1 + drug / p["IC50"]) - activity)

    return integrate(rate, [p["baseline"]], t)


ANTICOAGULANT = Family(
    name="anticoagulant",
    equations="""
        C_t = -ke*C
        P_t = kout*(baseline/(1 + C/IC50) - P)
    """,
    conditions="C = 10 at t = 0; P = baseline at t = 0",
    ranges={"ke": (0.015, 0.035), "IC50": (0.8, 2.5), "kout": (0.05, 0.12), "baseline": (85, 115)},
    span=(170, 300),
    readings=(14, 60),
    series=[Series("P")],
    solve=anticoagulant,
    lognormal=True,
)


def pinene(t, p):
    """Organic chemistry: alpha-pinene isomerises on heating. One product is not assayed. Percent, min."""

    def rate(_, state):
        parent, _, ocimene, _, dimer = state
        pairing = p["k4"] * ocimene - p["k5"] * dimer
        return (
            -(p["k1"] + p["k2"]) * parent,
            p["k1"] * parent,
            p["k2"] * parent - p["k3"] * ocimene - pairing,
            p["k3"] * ocimene,
            pairing,
        )

    return integrate(rate, [100, 0, 0, 0, 0], t)[[0, 1, 2, 4]]


PINENE = Family(
    name="pinene",
    equations="""
        pinene_t = -(k1 + k2)*pinene
        dipentene_t = k1*pinene
        ocimene_t = k2*pinene - (k3 + k4)*ocimene + k5*dimer
        pyronene_t = k3*ocimene
        dimer_t = k4*ocimene - k5*dimer
    """,
    conditions="""
        pinene = 100 at t = 0; dipentene = 0 at t = 0; ocimene = 0 at t = 0
        pyronene = 0 at t = 0; dimer = 0 at t = 0
    """,
    ranges={
        "k1": (4e-5, 9e-5),
        "k2": (2e-5, 4.5e-5),
        "k3": (1.5e-5, 4e-5),
        "k4": (1.8e-4, 4e-4),
        "k5": (2.5e-5, 6e-5),
    },
    span=(3e4, 6e4),
    readings=(8, 40),
    series=[Series(name) for name in ("pinene", "dipentene", "ocimene", "dimer")],
    solve=pinene,
)

MOISTURE_PROBES = (4, 10, 16, 24)


def wetting(t, p, cells):
    """The water content at each probe, by central differences."""
    nodes, width = np.linspace(0, 40, cells + 1, retstep=True)
    volumes = np.r_[width / 2, np.full(cells - 1, width), width / 2]

    def conductivity(water):
        return p["Ks"] * (water / 0.45) ** (2 * p["b"] + 3)

    def rate(_, water):
        suction = p["entry"] * (water / 0.45) ** -p["b"]
        between = conductivity((water[:-1] + water[1:]) / 2) * (1 + np.diff(suction) / width)
        return -np.diff(between, prepend=1, append=conductivity(water[-1])) / volumes

    water = integrate(rate, np.full_like(nodes, p["theta0"]), t, ml=1, mu=1, rtol=1e-8, atol=1e-10)
    return water[[round(depth / width) for depth in MOISTURE_PROBES]]


def infiltration(t, p):
    """Soil physics: rain of 1 cm/h wets a freely draining column, by Richards's equation. cm, h."""
    return (4 * wetting(t, p, 320) - wetting(t, p, 160)) / 3


INFILTRATION = Family(
    name="infiltration",
    equations="""
        domain t, z in [0, 40]
        field theta
        let suction = entry*(theta/0.45)^(-b)
        let flow = Ks*(theta/0.45)^(2*b + 3)*(1 + suction_z)
        theta_t + flow_z = 0
    """,
    conditions="theta = theta0 at t = 0; flow = 1 at z = 0; theta_z = 0 at z = 40",
    ranges={"Ks": (2, 6), "entry": (15, 35), "b": (3, 5), "theta0": (0.2, 0.27)},
    span=(6, 11),
    readings=(30, 200),
    series=sensors("theta", "z", MOISTURE_PROBES),
    solve=infiltration,
    samplings=NOT_LOGARITHMIC,
)

SCAN_POINTS = 16


def levelling(t, p):
    """Polymer physics: surface tension flattens an embossed film that slips on its wafer. SI units."""
    nodes = np.linspace(0, 2e-5, 4 * SCAN_POINTS, endpoint=False)
    derivative = 2j * np.pi * np.fft.rfftfreq(len(nodes), nodes[1])
    derivative[-1] = 0  # the highest mode has no slope at the nodes

    def rate(_, height):
        push = 0.03 * np.fft.irfft(derivative**3 * np.fft.rfft(height))
        flow = (height**3 / 3 + p["slip"] * height**2) * push / p["eta"]
        return -np.fft.irfft(derivative * np.fft.rfft(flow))

    start = 2e-7 + 1.2e-7 * np.cos(2 * np.pi * nodes / 2e-5)
    return integrate(rate, start, t, rtol=1e-9, atol=1e-17)[::4]


LEVELLING = Family(
    name="levelling",
    equations="""
        domain t, x in [0, 2e-5]
        periodic x
        field h
        eta*h_t + 0.03*d((h^3/3 + slip*h^2)*h_xxx, x) = 0
    """,
    conditions="h = 2e-7 + 1.2e-7*cos(2*pi*x/2e-5) at t = 0",
    ranges={"eta": (2e3, 6e3), "slip": (4e-8, 1.5e-7)},
    span=(3000, 9000),
    readings=(12, 60),
    series=sensors("h", "x", np.linspace(0, 2e-5, SCAN_POINTS, endpoint=False)),
    solve=levelling,
    conditions_optional=True,
)


def exchanger(t, p):
    """Plant engineering: both outlets of a counterflow exchanger as its feed warms. Wall unseen. SI, C."""

    def outlets_per_inlet(s):
        # With the wall eliminated, hot_x = -a*hot + b*cold and cold_x = -c*hot + d*cold.
        wall = p["Cw"] * s + p["Gh"] + p["Gc"]
        a = (1300 * s + p["Gh"] - p["Gh"] ** 2 / wall) / (1300 * 0.5)
        b = p["Gh"] * p["Gc"] / wall / (1300 * 0.5)
        c = p["Gh"] * p["Gc"] / wall / (2000 * 0.3)
        d = (2000 * s + p["Gc"] - p["Gc"] ** 2 / wall) / (2000 * 0.3)
        mean = (a + d) / 2
        root = np.sqrt(mean**2 - b * c)
        round_trip = np.exp(-2 * 4 * root)
        hot, cold = 2 * root * np.exp(4 * ((d - a) / 2 - root)), c * (1 - round_trip)
        return np.array([hot, cold]) / (root * (1 + round_trip) + mean * (1 - round_trip))

    return 15 + respond(t, lambda time: -45 * np.expm1(-((time / 5) ** 2)), outlets_per_inlet)


EXCHANGER = Family(
    name="exchanger",
    equations="""
        domain t, x in [0, 4]
        1300*(hot_t + 0.5*hot_x) = Gh*(wall - hot)
        2000*(cold_t - 0.3*cold_x) = Gc*(wall - cold)
        Cw*wall_t = Gh*(hot - wall) + Gc*(cold - wall)
        let cooled = hot at x = 4
        let warmed = cold at x = 0
    """,
    conditions="""
        hot = 15 at t = 0; cold = 15 at t = 0; wall = 15 at t = 0
        hot = 60 - 45*exp(-(t/5)^2) at x = 0
        cold = 15 at x = 4
    """,
    ranges={"Gh": (250, 800), "Gc": (200, 600), "Cw": (800, 2500)},
    span=(50, 120),
    readings=(40, 400),
    series=[Series("cooled"), Series("warmed")],
    solve=exchanger,
    samplings=NOT_LOGARITHMIC,
)

DEFLECTION_GAUGES = (6, 15, 22)


def footbridge(t, p):
    """Structural testing: a simply supported deck rings after a cushioned weight is dropped on it. SI."""
    wavenumbers = np.pi * np.arange(1, 41) / 30
    # The sine series of the load's footprint, which is nothing at the supports.
    footprint = 2 / 30 * 1.5 * np.sqrt(np.pi) * np.exp(-((0.75 * wavenumbers) ** 2)) * np.sin(9 * wavenumbers)
    shapes = footprint * np.sin(np.outer(DEFLECTION_GAUGES, wavenumbers))

    def deflection_per_load(s):
        return shapes @ (1 / (p["m"] * s**2 + p["c"] * s + p["EI"] * wavenumbers[:, None] ** 4))

    return respond(t, lambda time: 8e3 * np.exp(-(((time - 0.2) / 0.04) ** 2)), deflection_per_load)


FOOTBRIDGE = Family(
    name="footbridge",
    equations="""
        domain t, x in [0, 30]
        m*w_tt + c*w_t + EI*w_xxxx = 8e3*exp(-((x - 9)/1.5)^2 - ((t - 0.2)/0.04)^2)
    """,
    conditions="""
        w = 0 at t = 0; w_t = 0 at t = 0
        w = 0 at x = 0; w_xx = 0 at x = 0
        w = 0 at x = 30; w_xx = 0 at x = 30
    """,
    ranges={"EI": (1.2e9, 3e9), "m": (900, 1800), "c": (500, 1500)},
    span=(3, 6),
    readings=(250, 900),
    series=sensors("w", "x", DEFLECTION_GAUGES),
    solve=footbridge,
    samplings=NOT_LOGARITHMIC,
)

BURIED_JUNCTIONS = (0.002, 0.006, 0.012, 0.02)


def flame_flux(t, p):
    """A pilot flame, and a burner that lights and is later shut off."""
    burning = (np.tanh((t - p["lit"]) / 4) - np.tanh((t - p["shut"]) / 6)) / 2
    return p["pilot"] + p["burner"] * burning


def fire_test(t, p):
    """Inverse heat conduction: the unknown flux into a steel plate, from junctions inside it. SI units, C."""
    x = np.array(BURIED_JUNCTIONS)[:, None]

    def rise_per_flux(s):
        m = np.sqrt(3.7e6 * s / p["k"])
        return (np.exp(-m * x) + np.exp(-m * (0.04 - x))) / (-p["k"] * m * np.expm1(-0.04 * m))

    # The flux jumps at time 0, where a Fourier sum wants the mean of its two sides.
    return 20 + respond(t, lambda time: flame_flux(time, p) * np.heaviside(time, 0.5), rise_per_flux)


FIRE_TEST = Family(
    name="fire-test",
    equations="""
        domain t in [0, 80], x in [0, 0.02]
        3.7e6*T_t = k*T_xx
    """,
    conditions="T = 20 at t = 0; -k*T_x = q(t) at x = 0; T_x = 0 at x = 0.02",
    ranges={"k": (15, 50)},
    span=(75, 80),
    readings=(60, 400),
    series=sensors("T", "x", BURIED_JUNCTIONS),
    solve=fire_test,
    samplings=("even", "random"),  # a gap could hide the lighting altogether
    function=UnknownFunction(
        name="q",
        coordinate="t",
        ranges={"pilot": (2e4, 5e4), "burner": (1e5, 3e5), "lit": (14, 24), "shut": (42, 56)},
        curve=flame_flux,
        judged_on=(3, 70),
        error_limit=0.2,
        typical=(2e4, 3.5e5),
    ),
)

FAMILIES = [
    WILBERFORCE,
    BUBBLE,
    SEA_TRIAL,
    BIOSENSOR,
    EXOTHERM,
    ANTICOAGULANT,
    PINENE,
    INFILTRATION,
    LEVELLING,
    EXCHANGER,
    FOOTBRIDGE,
    FIRE_TEST,
]
