"""Round 3: instruments that read a state indirectly, orbits, waves and switches. Nine ODEs and five PDEs."""

import numpy as np
from solvers import evolve, integrate, invert
from trials import NOT_LOGARITHMIC, Family, Series, UnknownFunction, sensors


def nutation(t, p):
    """Magnetic resonance: a receiver's two channels, as spins nutate off resonance. Counts, rad/s, s."""
    bloch = [  # the fourth state stays at 1, and feeds the recovery
        [-1 / p["T2"], p["detuning"], 0, 0],
        [-p["detuning"], -1 / p["T2"], 300, 0],
        [0, -300, -1 / p["T1"], 1 / p["T1"]],
        [0, 0, 0, 0],
    ]
    mx, my, _, _ = evolve(np.array(bloch), np.array([0.0, 0, 1, 1]), t)
    return [p["gain"] * mx + p["real0"], p["gain"] * my + p["imag0"]]


NUTATION = Family(
    name="nutation",
    equations="""
        Mx_t = detuning*My - Mx/T2
        My_t = 300*Mz - detuning*Mx - My/T2
        Mz_t = (1 - Mz)/T1 - 300*My
        let real = gain*Mx + real0
        let imag = gain*My + imag0
    """,
    conditions="Mx = 0 at t = 0; My = 0 at t = 0; Mz = 1 at t = 0",
    ranges={
        "detuning": (100, 400),
        "T1": (0.08, 0.3),
        "T2": (0.025, 0.07),
        "gain": (3e3, 2e4),
        "real0": (500, 2000),
        "imag0": (500, 2000),
    },
    span=(0.15, 0.35),
    readings=(200, 800),
    series=[Series("real"), Series("imag")],
    solve=nutation,
    samplings=NOT_LOGARITHMIC,
)

ERUPTIONS = {33: 3.0, 52: 1.4, 113: 2.0, 141: 2.8}  # the year of each, and the depth of its dip
QUARTERS = np.linspace(0, 170, 681)


def radiative_forcing(t):
    """Greenhouse gases, the solar cycle and four volcanoes."""
    dips = sum(depth * np.exp(-(((t - year) / 1.5) ** 2)) for year, depth in ERUPTIONS.items())
    return 0.12 * np.expm1(t / 52) + 0.1 * np.sin(2 * np.pi * t / 11) - dips


def climate(t, p):
    """Climate: surface warming under a tabulated forcing, above an unseen deep ocean. K, W/m^2, years."""

    def rate(time, state):
        surface, deep = state
        uptake = p["gamma"] * (surface - deep)
        return (radiative_forcing(time) - p["feedback"] * surface - uptake) / p["Cs"], uptake / p["Cd"]

    return integrate(rate, [0, 0], t, hmax=1)[:1]


CLIMATE = Family(
    name="climate",
    equations="""
        domain t in [0, 170]
        input F(t)
        Cs*T_t = F - feedback*T - gamma*(T - deep)
        Cd*deep_t = gamma*(T - deep)
    """,
    conditions="T = 0 at t = 0; deep = 0 at t = 0",
    ranges={"Cs": (5, 10), "Cd": (30, 100), "feedback": (0.8, 1.6), "gamma": (0.5, 1.1)},
    span=(150, 170),
    readings=(150, 700),
    series=[Series("T")],
    solve=climate,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
    inputs={"F": {"t": QUARTERS, "F": radiative_forcing(QUARTERS)}},
)


def reactor(t, p):
    """Reactor physics: power after a rod is pulled, until the fuel's unseen heat turns it. W, K, s."""

    def rate(_, state):
        power, precursors, heating = state
        return (
            (p["rho"] - p["alpha"] * heating - 0.007) * power / 5e-5 + p["decay"] * precursors,
            0.007 * power / 5e-5 - p["decay"] * precursors,
            (power - p["cooling"] * heating) / 6e4,
        )

    return integrate(rate, [p["P0"], 140 * p["P0"] / p["decay"], 0], t)[:1]


REACTOR = Family(
    name="reactor",
    equations="""
        P_t = (rho - alpha*T - 0.007)*P/5e-5 + decay*C
        C_t = 0.007*P/5e-5 - decay*C
        6e4*T_t = P - cooling*T
    """,
    conditions="P = P0 at t = 0; C = 140*P0/decay at t = 0; T = 0 at t = 0",
    ranges={
        "rho": (2.5e-3, 4.5e-3),
        "alpha": (6e-5, 1.4e-4),
        "decay": (0.07, 0.12),
        "cooling": (800, 2500),
        "P0": (100, 2000),
    },
    span=(250, 500),
    readings=(80, 600),
    series=[Series("P")],
    solve=reactor,
    lognormal=True,
)


def hybridisation(t, p):
    """DNA nanotechnology: two unseen strands pair up. Swapping their amounts changes nothing. mol/L, s."""
    lag = np.exp(-p["k"] * (p["B0"] - p["A0"]) * t)
    return [p["A0"] * p["B0"] * (1 - lag) / (p["B0"] - p["A0"] * lag)]


HYBRIDISATION = Family(
    name="hybridisation",
    equations="""
        A_t = -k*A*B
        B_t = -k*A*B
        duplex_t = k*A*B
    """,
    conditions="A = A0 at t = 0; B = B0 at t = 0; duplex = 0 at t = 0",
    ranges={"k": (2e5, 1e6), "A0": (6e-9, 1e-8), "B0": (1.3e-8, 2.2e-8)},
    span=(900, 3600),
    readings=(40, 500),
    series=[Series("duplex")],
    solve=hybridisation,
    two_solutions=True,
)


def skydive(t, p):
    """Aerodynamics: an altimeter's log, with a canopy that opens at 1500 m. Drag areas of 90 kg; SI units."""

    def rate(_, state):
        height, climb = state
        area = p["body"] if height > 1500 else p["canopy"]
        return climb, -9.81 - 0.6125 * np.exp(-height / 9500) * area * abs(climb) * climb / 90

    return integrate(rate, [4000, 0], t, rtol=1e-12)[:1]


SKYDIVE = Family(
    name="skydive",
    equations="90*h_tt = -90*9.81 - 0.6125*exp(-h/9500)*if(h > 1500, body, canopy)*abs(h_t)*h_t",
    conditions="h = 4000 at t = 0; h_t = 0 at t = 0",
    ranges={"body": (0.35, 0.8), "canopy": (25, 60)},
    span=(120, 200),
    readings=(60, 600),
    series=[Series("h")],
    solve=skydive,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

SHEAR_RATES = {"gentle": 1, "moderate": 5, "brisk": 20, "hard": 60}


def thixotropy(t, p):
    """Rheology: stress in a rested drilling mud, as shear breaks down its unseen structure. Pa, s."""
    rows = []
    for shear in SHEAR_RATES.values():
        rate = 1 / p["rebuild"] + p["breakage"] * shear
        lasting = 1 / (p["rebuild"] * rate)
        structure = lasting + (1 - lasting) * np.exp(-rate * t)
        rows.append(p["gel"] * structure + p["K"] * shear ** p["n"])
    return rows


THIXOTROPY = Family(
    name="thixotropy",
    equations="""
        runs by test
        const shear per run
        structure_t = (1 - structure)/rebuild - breakage*shear*structure
        let stress = gel*structure + K*shear^n
    """,
    conditions="structure = 1 at t = 0",
    ranges={"rebuild": (30, 150), "breakage": (2e-3, 8e-3), "gel": (10, 40), "K": (0.8, 3), "n": (0.4, 0.7)},
    span=(100, 400),
    readings=(25, 200),
    series=[Series("stress", {"test": test, "shear": shear}) for test, shear in SHEAR_RATES.items()],
    solve=thixotropy,
    conditions_optional=True,
)

HOLDING_CURRENTS = {"below": -150, "rest": 0, "above": 120}


def synaptic_conductance(t, p):
    """A tonic level, and a volley that rises faster than it fades."""
    return p["tonic"] + p["volley"] * np.exp(-((np.log(np.maximum(t, 1e-9) / p["when"]) / p["spread"]) ** 2))


def synapse(t, p):
    """Electrophysiology: one unknown excitatory volley, evoked at three currents. mV, pA, nS, pF, ms."""
    currents = np.array(list(HOLDING_CURRENTS.values()))

    def rate(time, voltage):
        return (currents - p["leak"] * (voltage + 70) - synaptic_conductance(time, p) * voltage) / p["Cm"]

    return integrate(rate, np.full(len(currents), -70), t, hmax=5)


SYNAPSE = Family(
    name="synapse",
    equations="""
        domain t in [0, 200]
        runs by sweep
        const I per run
        Cm*V_t = I - leak*(V + 70) - g(t)*V
    """,
    conditions="V = -70 at t = 0",
    ranges={"Cm": (80, 200), "leak": (8, 16)},
    span=(190, 200),
    readings=(80, 500),
    series=[Series("V", {"sweep": sweep, "I": current}) for sweep, current in HOLDING_CURRENTS.items()],
    solve=synapse,
    samplings=("even", "random"),  # a gap could hide the volley altogether
    function=UnknownFunction(
        name="g",
        coordinate="t",
        ranges={"tonic": (0.5, 1.5), "volley": (3, 8), "when": (50, 90), "spread": (0.2, 0.45)},
        curve=synaptic_conductance,
        judged_on=(10, 180),
        error_limit=0.2,
        typical=(0.5, 10),
    ),
)


def binary_star(t, p):
    """Astronomy: an eccentric pair's offsets on the sky and radial velocity. Suns, AU, years, mas, km/s."""

    def rate(_, state):
        x, y, vx, vy = state
        pull = 4 * np.pi**2 * p["M"] / np.hypot(x, y) ** 3
        return vx, vy, -pull * x, -pull * y

    x, y, _, vy = integrate(rate, [3, 0, 0, 3], t, rtol=1e-11)
    return [p["parallax"] * x, 0.6 * p["parallax"] * y, 0.8 * 4.74 * vy + p["drift"]]


BINARY_STAR = Family(
    name="binary-star",
    equations="""
        X_tt = -4*pi^2*M*X/(X^2 + Y^2)^1.5
        Y_tt = -4*pi^2*M*Y/(X^2 + Y^2)^1.5
        let east = parallax*X
        let north = 0.6*parallax*Y
        let radial = 0.8*4.74*Y_t + drift
    """,
    conditions="X = 3 at t = 0; Y = 0 at t = 0; X_t = 0 at t = 0; Y_t = 3 at t = 0",
    ranges={"M": (1, 1.8), "parallax": (15, 80), "drift": (8, 40)},
    span=(6, 14),
    readings=(40, 200),
    series=[Series("east"), Series("north"), Series("radial")],
    solve=binary_star,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def fault_friction(t, p):
    """Rock mechanics: rate-and-state friction as a ram steps from 1 to 10 um/s. Contact age unseen. um, s."""

    def rate(time, state):
        friction, age = state
        slip = np.exp((friction - p["mu0"] - p["b"] * np.log(age / p["Dc"])) / p["a"])
        return 0.002 * ((1 if time < 3 else 10) - slip), 1 - slip * age / p["Dc"]

    return integrate(rate, [p["mu0"], p["Dc"]], t, switches=[3], rtol=1e-12, hmax=0.1)[:1]


FAULT_FRICTION = Family(
    name="fault-friction",
    equations="""
        let slip = exp((mu - mu0 - b*log(age/Dc))/a)
        mu_t = 0.002*(if(t < 3, 1, 10) - slip)
        age_t = 1 - slip*age/Dc
    """,
    conditions="mu = mu0 at t = 0; age = Dc at t = 0",
    ranges={"mu0": (0.55, 0.75), "a": (0.006, 0.012), "b": (0.005, 0.014), "Dc": (8, 30)},
    span=(15, 30),
    readings=(100, 900),
    series=[Series("mu")],
    solve=fault_friction,
    samplings=NOT_LOGARITHMIC,
)

WAVE_GAUGES = (0, 1.5, 2.5, 4.5)


def flume(t, p):
    """Coastal engineering: a long wave laps a ring flume and splits into solitons, by KdV. m, s."""
    nodes = np.linspace(0, 6, 96, endpoint=False)
    derivative = 2j * np.pi * np.arange(33) / 6  # two thirds of the modes, so that squares do not alias
    depth = p["depth"]
    speed = np.sqrt(9.81 * depth)
    linear = -speed * (derivative + depth**2 / 6 * derivative**3) - p["damping"]

    def rate(time, packed):  # of the modes, with their linear motion divided out
        carried = np.exp(linear * time)
        height = np.fft.irfft(packed.view(complex) * carried, len(nodes))
        squared = np.fft.rfft(height**2)[: len(derivative)]
        return (-0.75 * speed / depth * derivative * squared / carried).view(float)

    start = np.fft.rfft(0.012 * np.cos(np.pi * nodes / 3))[: len(derivative)]
    packed = integrate(rate, start.view(float), t, rtol=1e-9, atol=1e-10)
    modes = (packed[::2] + 1j * packed[1::2]) * np.exp(np.outer(linear, t))
    return np.fft.irfft(modes, len(nodes), axis=0)[np.searchsorted(nodes, WAVE_GAUGES)]


FLUME = Family(
    name="flume",
    equations="""
        domain t, x in [0, 6]
        periodic x
        eta_t + sqrt(9.81*depth)*(eta_x + 1.5*eta*eta_x/depth + depth^2*eta_xxx/6) + damping*eta = 0
    """,
    conditions="eta = 0.012*cos(pi*x/3) at t = 0",
    ranges={"depth": (0.14, 0.22), "damping": (0.01, 0.04)},
    span=(15, 30),
    readings=(100, 400),
    series=sensors("eta", "x", WAVE_GAUGES),
    solve=flume,
    samplings=NOT_LOGARITHMIC,
)


def luminescence(t, p):
    """Semiconductors: a wafer's glow fades as carriers recombine inside it and at its face. cm, s, counts."""
    absorption = 1e4

    def surviving(s):  # the transform of the carriers per area, before the losses in the bulk
        penetration = np.sqrt(s / p["D"])
        at_face = 1e16 / ((absorption + penetration) * (p["D"] * penetration + p["S"]))
        return (1e16 / absorption - p["S"] * at_face) / s

    return [p["gain"] * np.exp(-t / p["tau"]) * invert(t, surviving)]


LUMINESCENCE = Family(
    name="luminescence",
    equations="""
        domain t, x in [0, inf)
        n_t = D*n_xx - n/tau
        let counts = gain*integral(n, x, 0, inf)
    """,
    conditions="n = 1e16*exp(-1e4*x) at t = 0; D*n_x = S*n at x = 0",
    ranges={"D": (2, 8), "S": (4e4, 2e5), "tau": (1e-8, 4e-8), "gain": (1e-8, 1e-7)},
    span=(3e-8, 8e-8),
    readings=(100, 900),
    series=[Series("counts")],
    solve=luminescence,
    lognormal=True,
)

WINDOWS = np.arange(0, 3000, 400)


def swimmers(t, p, cells):
    """The bacteria in each window, by central differences. Bacteria and food alternate in the state."""
    nodes, width = np.linspace(0, 4000, cells + 1, retstep=True)
    volumes = np.r_[width / 2, np.full(cells - 1, width), width / 2]

    def rate(_, state):
        bacteria, food = state[::2], state[1::2]
        drift = p["chi"] * np.diff(np.log(30 + food)) / width
        swimming = drift * (bacteria[:-1] + bacteria[1:]) / 2 - p["mu"] * np.diff(bacteria) / width
        spreading = -800 * np.diff(food) / width
        change = np.empty_like(state)
        change[::2] = -np.diff(swimming, prepend=0, append=0) / volumes
        change[1::2] = -np.diff(spreading, prepend=0, append=0) / volumes
        change[1::2] -= p["uptake"] * bacteria * food / (10 + food)
        return change

    start = np.column_stack([2e9 * np.exp(-((nodes / 600) ** 2)), np.full_like(nodes, 100)]).ravel()
    bacteria = integrate(rate, start, t, ml=3, mu=3, rtol=1e-8, atol=np.tile([1, 1e-7], cells + 1))[::2]
    return bacteria[np.searchsorted(nodes, WINDOWS)]


def chemotaxis(t, p):
    """Microbiology: a band of bacteria chases the unseen food that it eats. Cells/mL, uM, um, s."""
    return (4 * swimmers(t, p, 200) - swimmers(t, p, 100)) / 3


CHEMOTAXIS = Family(
    name="chemotaxis",
    equations="""
        domain t, x in [0, 4000]
        b_t = d(mu*b_x - chi*b*food_x/(30 + food), x)
        food_t = 800*food_xx - uptake*b*food/(10 + food)
    """,
    conditions="""
        b = 2e9*exp(-(x/600)^2) at t = 0; food = 100 at t = 0
        b_x = 0 at x = 0; food_x = 0 at x = 0
        b_x = 0 at x = 4000; food_x = 0 at x = 4000
    """,
    ranges={"mu": (200, 500), "chi": (800, 2000), "uptake": (1.5e-10, 4e-10)},
    span=(1200, 2400),
    readings=(20, 120),
    series=sensors("b", "x", WINDOWS),
    solve=chemotaxis,
)

CURRENT_METERS = np.array([2, 6, 11, 17, 24, 32])


def ekman(t, p):
    """Oceanography: a rising wind starts a spiral of currents and inertial circles in a shelf sea. SI."""
    wavenumbers = np.pi * np.arange(400)[:, None] / 40
    weights = np.where(wavenumbers == 0, 1, 2) * 0.15 / (1025 * 40)
    rates = p["K"] * wavenumbers**2 + p["drag"] + 1.1e-4j
    rising = 1 / 7200

    def settled(rate):  # the slowly converging part of the sum over modes, in closed form
        m, z = np.sqrt(rate / p["K"]), CURRENT_METERS[:, None]
        return 0.15 / (1025 * p["K"] * m) * np.cosh(m * (40 - z)) / np.sinh(m * 40)

    transient = weights * rising / (rates * (rates - rising)) * np.exp(-rates * t)
    current = settled(rates[0]) - settled(rates[0] - rising) * np.exp(-rising * t)
    current += np.cos(CURRENT_METERS[:, None] * wavenumbers.T) @ transient
    return np.concatenate([current.real, current.imag])


EKMAN = Family(
    name="ekman",
    equations="""
        domain t, z in [0, 40]
        u_t - 1.1e-4*v = K*u_zz - drag*u
        v_t + 1.1e-4*u = K*v_zz - drag*v
    """,
    conditions="""
        u = 0 at t = 0; v = 0 at t = 0
        -1025*K*u_z = 0.15*(1 - exp(-t/7200)) at z = 0; v_z = 0 at z = 0
        u_z = 0 at z = 40; v_z = 0 at z = 40
    """,
    ranges={"K": (0.004, 0.03), "drag": (3e-6, 1.2e-5)},
    span=(1.5e5, 3.5e5),
    readings=(40, 200),
    series=sensors("u", "z", CURRENT_METERS) + sensors("v", "z", CURRENT_METERS),
    solve=ekman,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

FOCAL_PLANES = (4e-6, 1.5e-5, 3e-5, 4.4e-5)


def microchannel(x, p):
    """Microfluidics: speed across a channel whose floor is slippery, at four heights. SI units."""
    width, height = 2e-4, 5e-5
    k = np.pi * np.arange(1, 400, 2)[:, None] / width
    unbounded = 4 * 2e4 / (p["eta"] * width * k**3)  # the sine series with no floor or ceiling
    across, slip = np.exp(-k * height), k * p["slip"]
    floor = (1 - (1 - slip) * across) / (1 + slip - (1 - slip) * across**2)
    ceiling = 1 - floor * across
    return [
        np.sum(
            unbounded * (1 - floor * np.exp(-k * y) - ceiling * np.exp(k * (y - height))) * np.sin(k * x), 0
        )
        for y in FOCAL_PLANES
    ]


MICROCHANNEL = Family(
    name="microchannel",
    equations="""
        domain x in [0, 2e-4], y in [0, 5e-5]
        eta*lap(w) = -2e4
    """,
    conditions="w = 0 at x = 0; w = 0 at x = 2e-4; w = slip*w_y at y = 0; w = 0 at y = 5e-5",
    ranges={"eta": (1e-3, 6e-3), "slip": (1e-6, 1e-5)},
    span=(1.8e-4, 1.98e-4),
    readings=(15, 100),
    series=sensors("w", "y", FOCAL_PLANES),
    solve=microchannel,
    along="x",
    samplings=NOT_LOGARITHMIC,
)

FAMILIES = [
    NUTATION,
    CLIMATE,
    REACTOR,
    HYBRIDISATION,
    SKYDIVE,
    THIXOTROPY,
    SYNAPSE,
    BINARY_STAR,
    FAULT_FRICTION,
    FLUME,
    LUMINESCENCE,
    CHEMOTAXIS,
    EKMAN,
    MICROCHANNEL,
]
