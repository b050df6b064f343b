"""Round 2: hidden states, fast and slow scales, fronts and twin solutions. Ten are ODEs, and four PDEs."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expn, j0, j1, jn_zeros
from solvers import equilibrate, integrate, invert
from trials import NOT_LOGARITHMIC, Family, Series, UnknownFunction, sensors


def influenza(t, p):
    """Virology: titre in a nasal wash. Target and infected cells are unseen. Cells, TCID50/mL, days."""

    def rate(_, state):
        target, infected, virus = state
        infections = p["beta"] * target * virus
        return -infections, infections - p["delta"] * infected, p["shed"] * infected - 10 * virus

    return integrate(rate, [4e8, p["I0"], 0], t)[2:]


INFLUENZA = Family(
    name="influenza",
    equations="""
        T_t = -beta*T*V
        I_t = beta*T*V - delta*I
        V_t = shed*I - 10*V
    """,
    conditions="T = 4e8 at t = 0; I = I0 at t = 0; V = 0 at t = 0",
    ranges={"beta": (1.5e-5, 4e-5), "delta": (1, 3), "shed": (0.015, 0.04), "I0": (20, 500)},
    span=(6, 9),
    readings=(16, 80),
    series=[Series("V")],
    solve=influenza,
    lognormal=True,
)

BLOOD_DRAWS = np.array([0, 2, 4, 6, 8, 12, 16, 19, 22, 24, 27, 32, 40, 50, 70, 100, 140, 180], float)
INSULIN = np.array([9, 95, 120, 84, 60, 45, 38, 34, 310, 220, 130, 68, 35, 21, 13, 10, 9, 9], float)


def glucose(t, p):
    """Physiology: Bergman's minimal model of a glucose tolerance test, given insulin. mg/dL, mU/L, min."""

    def rate(time, state):
        level, action = state
        insulin = np.interp(time, BLOOD_DRAWS, INSULIN)
        return p["SG"] * (90 - level) - action * level, p["p2"] * (p["SI"] * (insulin - 9) - action)

    return integrate(rate, [p["G0"], 0], t, switches=BLOOD_DRAWS)[:1]


GLUCOSE = Family(
    name="glucose",
    equations="""
        domain t in [0, 180]
        input insulin(t) lines
        G_t = SG*(90 - G) - X*G
        X_t = p2*(SI*(insulin - 9) - X)
    """,
    conditions="G = G0 at t = 0; X = 0 at t = 0",
    ranges={"SG": (0.012, 0.035), "SI": (2e-4, 1e-3), "p2": (0.02, 0.08), "G0": (230, 320)},
    span=(120, 180),
    readings=(20, 90),
    series=[Series("G")],
    solve=glucose,
    inputs={"insulin": {"t": BLOOD_DRAWS, "insulin": INSULIN}},
)


def laser(t, p):
    """Photonics: a diode spikes and rings after it is switched on. Carriers per threshold, unseen; s."""

    def rate(_, state):
        carriers, light = state
        stimulated = carriers * light / (1 + p["eps"] * light)
        return (
            (p["pump"] - carriers - stimulated) / p["tn"],
            (stimulated - light + 1e-4 * carriers) / p["tp"],
        )

    return integrate(rate, [0.8, 4e-4], t)[1:]


LASER = Family(
    name="laser",
    equations="""
        let stimulated = N*P/(1 + eps*P)
        tn*N_t = pump - N - stimulated
        tp*P_t = stimulated - P + 1e-4*N
    """,
    conditions="N = 0.8 at t = 0; P = 4e-4 at t = 0",
    ranges={"pump": (1.5, 2.5), "tn": (1e-9, 2.5e-9), "tp": (2e-12, 5e-12), "eps": (0.003, 0.012)},
    span=(2.5e-9, 5e-9),
    readings=(200, 800),
    series=[Series("P")],
    solve=laser,
    samplings=NOT_LOGARITHMIC,
)


def glycolysis(t, p):
    """Biochemistry: Sel'kov's oscillator in yeast extract. The sugar and its start are unseen. mM, min."""

    def rate(_, state):
        adp, sugar = state
        turnover = (p["k0"] + p["k2"] * adp**2) * sugar
        return turnover - p["sink"] * adp, p["feed"] - turnover

    return integrate(rate, [0.2, p["F0"]], t)[:1]


GLYCOLYSIS = Family(
    name="glycolysis",
    equations="""
        A_t = (k0 + k2*A^2)*F - sink*A
        F_t = feed - (k0 + k2*A^2)*F
    """,
    conditions="A = 0.2 at t = 0; F = F0 at t = 0",
    ranges={"feed": (0.5, 0.7), "sink": (1.8, 2.2), "k0": (0.06, 0.14), "k2": (6, 10), "F0": (0.4, 1.5)},
    span=(20, 50),
    readings=(80, 400),
    series=[Series("A")],
    solve=glycolysis,
    samplings=NOT_LOGARITHMIC,
)


def autocatalysis(t, p):
    """Chemical kinetics: Robertson's stiff scheme. A trace of B settles in milliseconds. Fractions, s."""

    def rate(_, state):
        a, b, c = state
        released, paired = p["k1"] * a - p["k3"] * b * c, p["k2"] * b**2
        return -released, released - paired, paired

    return integrate(rate, [1, 0, 0], t, atol=1e-16)[:2]


AUTOCATALYSIS = Family(
    name="autocatalysis",
    equations="""
        A_t = -k1*A + k3*B*C
        B_t = k1*A - k3*B*C - k2*B^2
        C_t = k2*B^2
    """,
    conditions="A = 1 at t = 0; B = 0 at t = 0; C = 0 at t = 0",
    ranges={"k1": (0.02, 0.08), "k2": (1e7, 6e7), "k3": (4e3, 2e4)},
    span=(100, 2000),
    readings=(20, 150),
    series=[Series("A"), Series("B")],
    solve=autocatalysis,
)


def motor(t, p):
    """Drives: current and speed of a DC motor, run at 12 V for 0.1 s and then shorted. SI units."""

    def rate(time, state):
        current, speed = state
        return (
            (12 * (time < 0.1) - p["R"] * current - p["K"] * speed) / p["L"],
            (p["K"] * current - p["b"] * speed) / p["J"],
        )

    return integrate(rate, [0, 0], t, switches=[0.1])


MOTOR = Family(
    name="motor",
    equations="""
        L*i_t = if(t < 0.1, 12, 0) - R*i - K*w
        J*w_t = K*i - b*w
    """,
    conditions="i = 0 at t = 0; w = 0 at t = 0",
    ranges={"R": (0.8, 3), "L": (1e-3, 6e-3), "K": (0.02, 0.05), "J": (8e-6, 3e-5), "b": (1e-5, 6e-5)},
    span=(0.15, 0.3),
    readings=(100, 900),
    series=[Series("i"), Series("w")],
    solve=motor,
    conditions_optional=True,
)

HEATING_RATES = {"slow": 2, "middle": 8, "fast": 30}


def pyrolysis(celsius, p):
    """Thermal analysis: mass left of a polymer on ramps of temperature, by Arrhenius's law. J/mol, min, C."""
    kelvin = 273.15 + np.append(0, celsius)
    primitive = kelvin * expn(2, p["E"] / (8.314 * kelvin))
    exposure = p["A"] * (primitive[1:] - primitive[0])
    return [(1 + (p["n"] - 1) * exposure / ramp) ** (1 / (1 - p["n"])) for ramp in HEATING_RATES.values()]


PYROLYSIS = Family(
    name="pyrolysis",
    equations="""
        domain T in [0, 600]
        runs by pan
        const ramp per run
        ramp*w_T = -A*exp(-E/(8.314*(T + 273.15)))*w^n
    """,
    conditions="w = 1 at T = 0",
    ranges={"A": (1e9, 1e11), "E": (1.1e5, 1.4e5), "n": (1.2, 2.2)},
    span=(500, 600),
    readings=(80, 600),
    series=[Series("w", {"pan": pan, "ramp": ramp}) for pan, ramp in HEATING_RATES.items()],
    solve=pyrolysis,
    along="T",
    samplings=NOT_LOGARITHMIC,
)


def waste_load(x, p):
    """A light load from fields, which rises abruptly where a town begins and fades beyond it."""
    beyond = x - p["town"]
    return p["rural"] + p["urban"] * np.exp(-beyond / 12) * (1 + np.tanh(beyond / p["edge"])) / 2


def oxygen_sag(x, p):
    """Rivers: oxygen demand and oxygen below an unknown load, at a speed of 15 km a day. mg/L, km, days."""

    def slope(place, state):
        demand, oxygen = state
        used = p["kd"] * demand
        return (waste_load(place, p) - used) / 15, (p["ka"] * (9 - oxygen) - used) / 15

    return integrate(slope, [2, 8.5], x, hmax=0.5)


OXYGEN_SAG = Family(
    name="oxygen-sag",
    equations="""
        domain x in [0, 60]
        15*B_x = load(x) - kd*B
        15*O_x = ka*(9 - O) - kd*B
    """,
    conditions="B = 2 at x = 0; O = 8.5 at x = 0",
    ranges={"kd": (0.3, 0.7), "ka": (0.8, 2)},
    span=(56, 60),
    readings=(60, 300),
    series=[Series("B"), Series("O")],
    solve=oxygen_sag,
    along="x",
    samplings=("even", "random"),  # a gap could hide the edge altogether
    conditions_optional=True,
    function=UnknownFunction(
        name="load",
        coordinate="x",
        ranges={"rural": (0.8, 2), "urban": (10, 20), "town": (14, 28), "edge": (0.6, 1.5)},
        curve=waste_load,
        judged_on=(2, 52),
        error_limit=0.2,
        typical=(0.8, 20),
    ),
)


def spheroid(r, p):
    """Tumour biology: a microelectrode's profile of oxygen in a spheroid with a starved core. uM, um, s."""

    def slope(_, state):  # along r/400, less the term in 1/r, which is S below
        level, gradient = state
        return gradient, 400**2 / 2000 * p["Vmax"] * level / (p["Km"] + abs(level))

    def ends(centre, surface):
        return centre[1], surface[0] - p["bath"]

    return equilibrate(slope, ends, [0, 0], r / 400, S=np.diag([0.0, -2.0]))[:1]


SPHEROID = Family(
    name="spheroid",
    equations="""
        domain r in [0, 400]
        2000*(c_rr + 2*c_r/r) = Vmax*c/(Km + c)
    """,
    conditions="c_r = 0 at r = 0; c = bath at r = 400",
    ranges={"Vmax": (15, 40), "Km": (4, 20), "bath": (140, 200)},
    span=(380, 400),
    readings=(20, 120),
    series=[Series("c")],
    solve=spheroid,
    along="r",
    samplings=NOT_LOGARITHMIC,
)


def pile(z, p):
    """Foundations: tilt and moment of a pile pushed sideways, in sand that stiffens with depth. SI."""
    unit = 2e5 * 12**3 / p["EI"]  # of deflection, which makes the shear at the head 1

    def slope(depth, state):
        return *state[1:], -p["nh"] * 12**5 / p["EI"] * depth * state[0]

    def ends(head, toe):
        return head[2], head[3] - 1, toe[2], toe[3]

    _, tilt, curvature, _ = unit * equilibrate(slope, ends, np.zeros(4), z / 12)
    return [tilt / 12, p["EI"] * curvature / 12**2]


PILE = Family(
    name="pile",
    equations="""
        domain z in [0, 12]
        EI*w_zzzz + nh*z*w = 0
        let tilt = w_z
        let moment = EI*w_zz
    """,
    conditions="w_zz = 0 at z = 0; EI*w_zzz = 2e5 at z = 0; w_zz = 0 at z = 12; w_zzz = 0 at z = 12",
    ranges={"EI": (8e7, 6e8), "nh": (3e6, 2e7)},
    span=(10, 12),
    readings=(12, 100),
    series=[Series("tilt"), Series("moment")],
    solve=pile,
    along="z",
    conditions_optional=True,
)


def laminate(t, p):
    """Materials: the back of two bonded sheets warms after a flash. Swapping them changes nothing. SI, K."""

    def step_response(s):
        front, back = (np.sqrt(1.8e6 * s / p[name]) for name in ("k1", "k2"))
        delay = 2 * np.exp(-0.002 * front) * 2 * np.exp(-0.002 * back)
        front_echo, back_echo = np.exp(-0.004 * front), np.exp(-0.004 * back)
        admittance = p["k1"] * front * (1 - front_echo) * (1 + back_echo)
        admittance += p["k2"] * back * (1 + front_echo) * (1 - back_echo)
        return 4e4 * delay / (s * admittance)

    rise = invert(t, step_response)
    rise[t > 0.5] -= invert(t[t > 0.5] - 0.5, step_response)
    return [rise]


LAMINATE = Family(
    name="laminate",
    equations="""
        domain t, x in [0, 0.004]
        1.8e6*T_t = d(if(x < 0.002, k1, k2)*T_x, x)
        let back = T at x = 0.004
    """,
    conditions="T = 0 at t = 0; -k1*T_x = if(t < 0.5, 4e4, 0) at x = 0; T_x = 0 at x = 0.004",
    ranges={"k1": (0.15, 0.35), "k2": (0.7, 1.6)},
    span=(40, 100),
    readings=(60, 800),
    series=[Series("back")],
    solve=laminate,
    two_solutions=True,
)

FEEDS = {"dilute": 1, "rich": 4}


def breakthrough(t, p, feed, cells):
    """The outlet of the column, by central differences. Liquid and solid alternate in the state."""
    width = 10 / cells
    volumes = np.r_[width / 2, np.full(cells - 1, width), width / 2]

    def rate(_, state):
        liquid, solid = state[::2], state[1::2]
        uptake = p["k"] * (p["qmax"] * p["K"] * liquid / (1 + p["K"] * liquid) - solid)
        between = 2 * (liquid[:-1] + liquid[1:]) / 2 - 0.2 * (liquid[1:] - liquid[:-1]) / width
        flux = np.concatenate([[2 * feed], between, [2 * liquid[-1]]])
        change = np.empty_like(state)
        change[::2] = (flux[:-1] - flux[1:]) / volumes - 1.5 * uptake
        change[1::2] = uptake
        return change

    return integrate(rate, np.zeros(2 * cells + 2), t, ml=2, mu=2, rtol=1e-8, atol=1e-9)[-2]


def adsorption(t, p):
    """Separations: self-sharpening fronts leave a Langmuir bed, at two feeds. g/L, cm, min."""
    return [
        (4 * breakthrough(t, p, feed, 200) - breakthrough(t, p, feed, 100)) / 3 for feed in FEEDS.values()
    ]


ADSORPTION = Family(
    name="adsorption",
    equations="""
        domain t, x in [0, 10]
        runs by batch
        const feed per run
        c_t + 1.5*q_t + 2*c_x = 0.2*c_xx
        q_t = k*(qmax*K*c/(1 + K*c) - q)
        let outlet = c at x = 10
    """,
    conditions="c = 0 at t = 0; q = 0 at t = 0; 2*c - 0.2*c_x = 2*feed at x = 0; c_x = 0 at x = 10",
    ranges={"qmax": (10, 20), "K": (0.4, 1.5), "k": (0.2, 1)},
    span=(110, 160),
    readings=(40, 300),
    series=[Series("outlet", {"batch": batch, "feed": feed}) for batch, feed in FEEDS.items()],
    solve=adsorption,
    samplings=NOT_LOGARITHMIC,
)

DETECTORS = np.arange(0, 2000, 250)


def ring_road(t, p):
    """Traffic: a wave of density steepens into a jam on a ring, with Underwood's speed. Vehicles, m, s."""
    nodes = np.linspace(0, 2000, 128, endpoint=False)
    derivative = 2j * np.pi * np.fft.rfftfreq(len(nodes), nodes[1])

    def rate(_, density):
        flow = p["vf"] * density * np.exp(-density / p["crit"])
        return np.fft.irfft(derivative * (p["D"] * derivative * np.fft.rfft(density) - np.fft.rfft(flow)))

    densities = integrate(rate, 0.04 + 0.025 * np.sin(np.pi * nodes / 1000), t, rtol=1e-8, atol=1e-10)
    return densities[np.searchsorted(nodes, DETECTORS)]


RING_ROAD = Family(
    name="ring-road",
    equations="""
        domain t, x in [0, 2000]
        periodic x
        field rho
        rho_t + d(vf*rho*exp(-rho/crit), x) = D*rho_xx
    """,
    conditions="rho = 0.04 + 0.025*sin(pi*x/1000) at t = 0",
    ranges={"vf": (22, 33), "crit": (0.045, 0.07), "D": (120, 400)},
    span=(150, 400),
    readings=(25, 150),
    series=sensors("rho", "x", DETECTORS),
    solve=ring_road,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

PROBES = ((0.0, 0.0), (0.025, 0.0), (0.0, 0.04))
MODES = 80
BESSEL_BRACKETS = list(zip(np.append(0, jn_zeros(1, MODES - 1)), jn_zeros(0, MODES), strict=True))
COSINE_BRACKETS = [(n * np.pi, (n + 0.5) * np.pi) for n in range(MODES)]


def canning(t, p):
    """Food safety: probes in a tin in a retort, as the product of a cylinder and a slab. SI units, C."""
    film, fourier = p["h"] / p["k"], p["k"] / 3.9e6 * t
    a = np.array([brentq(lambda a: a * j1(a) - 0.036 * film * j0(a), *ends) for ends in BESSEL_BRACKETS])
    b = np.array(
        [brentq(lambda b: b * np.sin(b) - 0.055 * film * np.cos(b), *ends) for ends in COSINE_BRACKETS]
    )
    radial = 2 * j1(a) / (a * (j0(a) ** 2 + j1(a) ** 2)) * np.exp(-np.outer(fourier, (a / 0.036) ** 2))
    axial = 4 * np.sin(b) / (2 * b + np.sin(2 * b)) * np.exp(-np.outer(fourier, (b / 0.055) ** 2))
    return [121 - 96 * (radial @ j0(a * r / 0.036)) * (axial @ np.cos(b * z / 0.055)) for r, z in PROBES]


CANNING = Family(
    name="canning",
    equations="""
        domain t, r in [0, 0.036], z in [0, 0.055]
        3.9e6*T_t = k*(T_rr + T_r/r + T_zz)
    """,
    conditions="""
        T = 25 at t = 0; T_z = 0 at z = 0
        k*T_r = h*(121 - T) at r = 0.036
        k*T_z = h*(121 - T) at z = 0.055
    """,
    ranges={"k": (0.4, 0.7), "h": (50, 400)},
    span=(3000, 7000),
    readings=(20, 150),
    series=[Series("T", {"r": r, "z": z}) for r, z in PROBES],
    solve=canning,
)

FAMILIES = [
    INFLUENZA,
    GLUCOSE,
    LASER,
    GLYCOLYSIS,
    AUTOCATALYSIS,
    MOTOR,
    PYROLYSIS,
    OXYGEN_SAG,
    SPHEROID,
    PILE,
    LAMINATE,
    ADSORPTION,
    RING_ROAD,
    CANNING,
]
