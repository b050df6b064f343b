"""Round 6: diodes, chemical clocks, creep, tides, demixing and a round cell. Seven ODEs, five PDEs."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import eigh_tridiagonal
from scipy.special import iv, ivp
from solvers import equilibrate, extrapolated, finite_volumes, integrate
from trials import NOT_LOGARITHMIC, Family, Series, UnknownFunction, sensors


def rectifier(t, p):
    """Electronics: a diode pumps up a 1 uF capacitor on each crest of a 1 kHz tone. V, A, ohm, s."""

    def rate(time, voltage):
        across = 0.7 * np.sin(2000 * np.pi * time) - voltage
        return (p["Is"] * np.expm1(across / (0.02585 * p["ideality"])) - voltage / p["load"]) / 1e-6

    return integrate(rate, [0], t, hmax=2e-5)


RECTIFIER = Family(
    name="rectifier",
    equations="""
        let across = 0.7*sin(2000*pi*t) - V
        1e-6*V_t = Is*(exp(across/(0.02585*ideality)) - 1) - V/load
    """,
    conditions="V = 0 at t = 0",
    ranges={"Is": (2e-9, 2e-8), "ideality": (1.6, 2), "load": (1500, 6000)},
    span=(0.004, 0.01),
    readings=(200, 1000),
    series=[Series("V")],
    solve=rectifier,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def oregonator(t, p):
    """Chemical clocks: a redox electrode in a Belousov-Zhabotinsky beaker. Scaled amounts unseen. mV, s."""

    def rate(_, state):
        acid, catalyst = state
        quenching = p["f"] * catalyst * (acid - 0.002) / (acid + 0.002)
        return (acid * (1 - acid) - quenching) / p["fast"], (acid - catalyst) / p["slow"]

    _, catalyst = integrate(rate, [0.05, 0.02], t)
    return [p["E0"] + 25.7 * np.log(catalyst)]


OREGONATOR = Family(
    name="oregonator",
    equations="""
        fast*acid_t = acid*(1 - acid) - f*catalyst*(acid - 0.002)/(acid + 0.002)
        slow*catalyst_t = acid - catalyst
        let potential = E0 + 25.7*log(catalyst)
    """,
    conditions="acid = 0.05 at t = 0; catalyst = 0.02 at t = 0",
    ranges={"fast": (0.6, 1.2), "slow": (12, 22), "f": (0.9, 1.5), "E0": (950, 1100)},
    span=(250, 500),
    readings=(120, 600),
    series=[Series("potential")],
    solve=oregonator,
    samplings=NOT_LOGARITHMIC,
)

LIGHT_LOG = np.linspace(0, 96, 577)


def daylight(t):
    """Rounded days and nearly dark nights, dimmed by a spell of dull weather and by passing cloud."""
    sun = 1700 * np.sin(np.pi * t / 24) ** 6
    return sun * (1 - 0.65 * np.exp(-(((t - 38) / 12) ** 2))) * (0.85 + 0.15 * np.sin(1.9 * t))


def lake_metabolism(t, p):
    """Limnology: oxygen at a buoy, as algae respond to the logged light. mg/L, umol/m^2/s, h."""

    def rate(time, oxygen):
        production = p["Pmax"] * np.tanh(daylight(time) / p["Ik"])
        return production - p["respiration"] + p["exchange"] * (9.1 - oxygen)

    return integrate(rate, [8.2], t, hmax=0.5)


LAKE_METABOLISM = Family(
    name="lake-metabolism",
    equations="""
        domain t in [0, 96]
        input light(t)
        O2_t = Pmax*tanh(light/Ik) - respiration + exchange*(9.1 - O2)
    """,
    conditions="O2 = 8.2 at t = 0",
    ranges={"Pmax": (0.3, 0.8), "Ik": (250, 700), "respiration": (0.1, 0.25), "exchange": (0.03, 0.1)},
    span=(66, 96),
    readings=(70, 570),
    series=[Series("O2")],
    solve=lake_metabolism,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
    inputs={"light": {"t": LIGHT_LOG, "light": daylight(LIGHT_LOG)}},
)

CREEP_STRESSES = {"A": 80, "B": 100, "C": 120}


def creep(t, p):
    """Metallurgy: hot steel bars stretch ever faster as unseen damage grows, by Kachanov's law. MPa, h."""
    stress = np.array(list(CREEP_STRESSES.values()))[:, None]
    life = 1 / (4 * p["harm"] * (stress / 100) ** 3)
    power = 1 - p["n"] / 4
    stretched_time = life * (1 - (1 - t / life) ** power) / power
    return stress / p["E"] + p["rate"] * (stress / 100) ** p["n"] * stretched_time


CREEP = Family(
    name="creep",
    equations="""
        runs by bar
        const stress per run
        let effective = stress/(100*(1 - damage))
        strain_t = rate*effective^n
        damage_t = harm*effective^3
    """,
    conditions="strain = stress/E at t = 0; damage = 0 at t = 0",
    ranges={"rate": (1e-6, 4e-6), "n": (4.5, 7), "harm": (8e-5, 1.3e-4), "E": (1.3e5, 1.8e5)},
    span=(800, 1000),  # no bar breaks before 1110 h
    readings=(30, 300),
    series=[Series("strain", {"bar": bar, "stress": stress}) for bar, stress in CREEP_STRESSES.items()],
    solve=creep,
)


def drape(s, p):
    """Textiles: a 12 cm strip of 2 N/m^2 droops from a tilted clamp. Its slope is unseen. SI units."""

    def slope(fraction, state):  # along s/0.12
        angle, bend, _, _ = state
        weight = 2 * 0.12**3 * (1 - fraction) / p["rigidity"]
        return bend, -weight * np.cos(angle), 0.12 * np.cos(angle), 0.12 * np.sin(angle)

    def ends(clamp, tip):
        return clamp[0] - p["tilt"], tip[1], clamp[2], clamp[3]

    return equilibrate(slope, ends, [0.8, 0, 0, 0], s / 0.12)[2:]


DRAPE = Family(
    name="drape",
    equations="""
        domain s in [0, 0.12]
        rigidity*angle_ss = -2*(0.12 - s)*cos(angle)
        reach_s = cos(angle)
        drop_s = sin(angle)
    """,
    conditions="angle = tilt at s = 0; angle_s = 0 at s = 0.12; reach = 0 at s = 0; drop = 0 at s = 0",
    ranges={"rigidity": (1.5e-4, 8e-4), "tilt": (0.08, 0.3)},
    span=(0.11, 0.12),
    readings=(20, 200),
    series=[Series("reach"), Series("drop")],
    solve=drape,
    along="s",
    samplings=NOT_LOGARITHMIC,
)


def paul_trap(t, p):
    """Aerosol science: a kicked droplet settles in a 200 Hz trap, by Mathieu's equation. SI units."""
    drive = 400 * np.pi

    def rate(time, state):
        height, speed = state
        trapping = p["q"] * drive**2 / 2 * np.cos(drive * time) * height
        return speed, trapping - p["drag"] * speed - p["sag"]

    return integrate(rate, [3e-4, 0], t, atol=1e-14)[:1]


PAUL_TRAP = Family(
    name="paul-trap",
    equations="""
        const drive = 400*pi
        z_tt + drag*z_t = (q*drive^2/2)*cos(drive*t)*z - sag
    """,
    conditions="z = 3e-4 at t = 0; z_t = 0 at t = 0",
    ranges={"q": (0.3, 0.7), "drag": (20, 60), "sag": (2, 7)},
    span=(0.08, 0.16),
    readings=(250, 1000),
    series=[Series("z")],
    solve=paul_trap,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def backwater(x, p):
    """Hydraulics: depth in a wide canal that carries 2 m^2/s towards a weir, by Manning's law. SI units."""

    def slope(_, depth):  # upstream from the weir, the direction in which it is stable
        friction = p["n"] ** 2 * 4 / depth ** (10 / 3)
        return (friction - p["bed"]) / (1 - 4 / (9.81 * depth**3))

    return integrate(slope, [3.5], 5000 - x[::-1])[:, ::-1]


BACKWATER = Family(
    name="backwater",
    equations="""
        domain x in [0, 5000]
        (1 - 4/(9.81*h^3))*h_x = bed - 4*n^2/h^(10/3)
    """,
    conditions="h = 3.5 at x = 5000",
    ranges={"n": (0.02, 0.035), "bed": (5e-4, 1.2e-3)},
    span=(4600, 4950),
    readings=(15, 120),
    series=[Series("h")],
    solve=backwater,
    along="x",
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

TIDE_GAUGES = (10_000, 20_000, 30_000)


def estuary(t, p):
    """Tides: a barrier opens, and the tide distorts up a shallow inlet, by Saint-Venant. Flow unseen. SI."""

    def gauges(cells):
        _, width, volumes = finite_volumes(30_000, cells)

        def rate(time, state):  # levels at every node but the mouth's, and speeds between the nodes
            mouth = 1.2 * np.sin(1.405e-4 * time) * np.tanh(time / 7200) ** 2
            level, speed = np.append(mouth, state[:cells]), state[cells:]
            column = p["depth"] + (level[:-1] + level[1:]) / 2
            padded = np.concatenate([[3 * speed[0] - 3 * speed[1] + speed[2]], speed, [-speed[-1]]])
            advection = speed * (padded[2:] - padded[:-2]) / (2 * width)
            friction = p["drag"] * speed * abs(speed) / column
            rise = -np.diff(column * speed, append=0) / volumes[1:]
            return np.append(rise, -9.81 * np.diff(level) / width - advection - friction)

        state = integrate(rate, np.zeros(2 * cells), t, rtol=1e-8, atol=1e-8)
        return state[[round(place / width) - 1 for place in TIDE_GAUGES]]

    return extrapolated(gauges, 15)


ESTUARY = Family(
    name="estuary",
    equations="""
        domain t, x in [0, 30000]
        field h, u
        h_t + d((depth + h)*u, x) = 0
        u_t + u*u_x + 9.81*h_x + drag*u*abs(u)/(depth + h) = 0
    """,
    conditions="""
        h = 0 at t = 0; u = 0 at t = 0
        h = 1.2*sin(1.405e-4*t)*tanh(t/7200)^2 at x = 0
        u = 0 at x = 30000
    """,
    ranges={"depth": (5, 9), "drag": (0.002, 0.005)},
    span=(80_000, 130_000),
    readings=(60, 360),
    series=sensors("h", "x", TIDE_GAUGES),
    solve=estuary,
    samplings=NOT_LOGARITHMIC,
)

FRAME_TIMES = np.arange(60.0, 601, 60)


def demixing(x, p):
    """Soft matter: a faint pattern in a quenched blend grows into bands, by Cahn and Hilliard. um, s."""
    nodes = np.linspace(0, 20, 96, endpoint=False)
    waves = 2 * np.pi * np.fft.fftfreq(len(nodes), nodes[1])
    curvature = np.fft.ifft(-(waves**2) * np.fft.fft(np.eye(len(nodes)))).real

    def rate(_, c):
        return p["D"] * curvature @ (c**3 / p["binodal"] ** 2 - c - p["kappa"] * curvature @ c)

    start = 0.03 + 0.06 * np.cos(np.pi * nodes / 5) + 0.03 * np.sin(3 * np.pi * nodes / 10)
    frames = integrate(rate, start, FRAME_TIMES, rtol=1e-9, atol=1e-10)
    return (np.fft.fft(frames.T) @ np.exp(1j * np.outer(waves, x))).real / len(nodes)


DEMIXING = Family(
    name="demixing",
    equations="""
        domain t in [0, 600], x in [0, 20]
        periodic x
        c_t = D*d(c^3/binodal^2 - c - kappa*c_xx, x, 2)
    """,
    conditions="c = 0.03 + 0.06*cos(pi*x/5) + 0.03*sin(3*pi*x/10) at t = 0",
    ranges={"D": (0.012, 0.03), "kappa": (0.3, 0.6), "binodal": (0.3, 0.45)},
    span=(19, 20),
    readings=(40, 200),
    series=sensors("c", "t", FRAME_TIMES),
    solve=demixing,
    along="x",
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def flow_tube(z, p):
    """Atmospheric chemistry: radicals in laminar flow die on a coated wall, by Graetz. 1/cm^3, cm, s."""

    def readings(cells):
        edges, width = np.linspace(0, 1, cells + 1, retstep=True)
        flows = np.diff(400 * (edges**2 / 2 - edges**4 / 4))  # through each ring, per radian
        wall = 1 / (1 / p["wall"] + width / (2 * p["D"]))
        links = np.r_[p["D"] * edges[:-1] / width, wall]
        roots = np.sqrt(flows)
        diagonal, beside = (links[:-1] + links[1:]) / flows, -links[1:-1] / (roots[:-1] * roots[1:])
        decays, modes = eigh_tridiagonal(diagonal, beside)
        c = (modes * (roots @ modes)) @ np.exp(-np.outer(decays, z)) / roots[:, None]
        return p["inlet"] * np.array([(9 * c[0] - c[1]) / 8, flows @ c / 100])

    return extrapolated(readings, 60)


FLOW_TUBE = Family(
    name="flow-tube",
    equations="""
        domain z in [0, 60], r in [0, 1]
        400*(1 - r^2)*c_z = D*(c_rr + c_r/r)
        let axis = c at r = 0
        let mixed = integral(4*r*(1 - r^2)*c, r, 0, 1)
    """,
    conditions="c = inlet at z = 0; -D*c_r = wall*c at r = 1",
    ranges={"D": (2, 6), "wall": (4, 20), "inlet": (2e10, 2e11)},
    span=(40, 60),
    readings=(15, 80),
    series=[Series("axis"), Series("mixed")],
    solve=flow_tube,
    along="z",
)

SCAN_LINES = np.array([-0.02, 0, 0.01, 0.03])


def solar_cell(x, p):
    """Photovoltaics: voltage over an unevenly lit round cell, shorted through a contact at its rim. SI."""
    radius = np.hypot(x, SCAN_LINES[:, None])
    decay = np.sqrt(p["sheet"] / p["shunt"])
    rim, reach = 0.05 * decay, p["contact"] / p["sheet"]

    def loss(order):
        """The solution without light whose value plus `reach` times its outward slope is 1 at the rim."""
        return iv(order, decay * radius) / (iv(order, rim) + reach * decay * ivp(order, rim))

    even, sloping = 1 - loss(0), x - (0.05 + reach) * loss(1) * x / radius
    return 20 * p["shunt"] * (even + 8 * sloping)


SOLAR_CELL = Family(
    name="solar-cell",
    equations="""
        domain x in [-0.05, 0.05], y in [-0.05, 0.05]
        where x^2 + y^2 <= 0.0025
        lap(V)/sheet = V/shunt - 20*(1 + 8*x)
    """,
    conditions="V + contact*dn(V)/sheet = 0 at x^2 + y^2 = 0.0025",
    ranges={"sheet": (8, 20), "shunt": (0.003, 0.01), "contact": (0.04, 0.15)},
    span=(0.036, 0.04),
    readings=(20, 100),
    series=sensors("V", "y", SCAN_LINES),
    solve=solar_cell,
    along="x",
    samplings=NOT_LOGARITHMIC,
)

SURVEY_TIMES = np.arange(0.25, 2.1, 0.25)


def growth_rate(x, p):
    """A gain in length per year that is steady in the young, and falls as they mature."""
    return p["young"] / (1 + (x / p["mature"]) ** p["steepness"])


def fish_cohort(x, p):
    """Fisheries: quarterly surveys of the lengths of a stocked cohort of unknown growth. Fish, cm, years."""

    def surveys(cells):
        nodes, width, volumes = finite_volumes(70, cells)
        growth = growth_rate(nodes[:-1] + width / 2, p)

        def rate(_, n):
            flux = growth * (n[:-1] + n[1:]) / 2 - p["spread"] * np.diff(n) / width
            return -np.diff(flux, prepend=0, append=0) / volumes - p["mortality"] * n

        start = 900 * np.exp(-(((nodes - 12) / 3) ** 2))
        counts = integrate(rate, start, SURVEY_TIMES, ml=1, mu=1, rtol=1e-9, atol=1e-7)
        return CubicSpline(nodes, counts)(x).T

    return extrapolated(surveys, 280)


FISH_COHORT = Family(
    name="fish-cohort",
    equations="""
        domain t, x in [0, 70]
        field n
        let flux = growth(x)*n - spread*n_x
        n_t + flux_x = -mortality*n
    """,
    conditions="n = 900*exp(-((x - 12)/3)^2) at t = 0; flux = 0 at x = 0; flux = 0 at x = 70",
    ranges={"spread": (2, 6), "mortality": (0.2, 0.7)},
    span=(48, 56),
    readings=(40, 110),
    series=sensors("n", "t", SURVEY_TIMES),
    solve=fish_cohort,
    along="x",
    samplings=NOT_LOGARITHMIC,
    function=UnknownFunction(
        name="growth",
        coordinate="x",
        ranges={"young": (15, 22), "mature": (28, 38), "steepness": (3, 5)},
        curve=growth_rate,
        judged_on=(11, 34),
        error_limit=0.1,
        typical=(1, 22),
    ),
)

FAMILIES = [
    RECTIFIER,
    OREGONATOR,
    LAKE_METABOLISM,
    CREEP,
    DRAPE,
    PAUL_TRAP,
    BACKWATER,
    ESTUARY,
    DEMIXING,
    FLOW_TUBE,
    SOLAR_CELL,
    FISH_COHORT,
]
