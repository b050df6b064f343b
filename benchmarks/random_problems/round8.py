"""Round 8: loudspeakers, compressors, firn, fibrils, hearts and radiation belts. Seven ODEs, five PDEs."""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.special import expit, iv, kv, logit
from solvers import equilibrate, extrapolated, finite_volumes, integrate, respond
from trials import NOT_LOGARITHMIC, Family, Series, UnknownFunction, sensors

VOLTAGE_LOG = np.linspace(0, 0.25, 2001)


def sweep(t):
    """A sine of 9 V that rises from 15 Hz to 90 Hz."""
    return 9 * np.sin(2 * np.pi * (15 * t + 150 * t**2))


def loudspeaker(t, p):
    """Audio: a woofer under a logged sweep, whose coil leaves the magnet's gap at large strokes. SI units."""

    def rate(time, state):
        current, cone, speed = state
        motor = p["Bl"] / (1 + (cone / p["gap"]) ** 2)
        force = motor * current - p["damping"] * speed - p["stiffness"] * cone
        return (sweep(time) - 6 * current - motor * speed) / 8e-4, speed, force / p["mass"]

    return integrate(rate, [0, 0, 0], t, atol=1e-13)[:2]


LOUDSPEAKER = Family(
    name="loudspeaker",
    equations="""
        domain t in [0, 0.25]
        input voltage(t)
        let motor = Bl/(1 + (cone/gap)^2)
        8e-4*current_t = voltage - 6*current - motor*cone_t
        mass*cone_tt + damping*cone_t + stiffness*cone = motor*current
    """,
    conditions="current = 0 at t = 0; cone = 0 at t = 0; cone_t = 0 at t = 0",
    ranges={
        "Bl": (5, 9),
        "gap": (0.005, 0.009),
        "mass": (0.012, 0.025),
        "damping": (0.8, 2.5),
        "stiffness": (900, 2000),
    },
    span=(0.18, 0.25),
    readings=(200, 1000),
    series=[Series("current"), Series("cone")],
    solve=loudspeaker,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
    inputs={"voltage": {"t": VOLTAGE_LOG, "voltage": sweep(VOLTAGE_LOG)}},
)


def compressor_surge(t, p):
    """Turbomachinery: a throttled compressor surges, by Greitzer. The flow is unseen. kPa, kg/s, s."""

    def rate(_, state):
        pressure, flow = state
        excess = flow / 0.25 - 1
        delivered = 12 + p["rise"] * (1 + 1.5 * excess - 0.5 * excess**3)
        return p["plenum"] * (flow - p["throttle"] * np.sqrt(pressure)), p["duct"] * (delivered - pressure)

    return integrate(rate, [20, 0.5], t)[:1]


COMPRESSOR_SURGE = Family(
    name="compressor-surge",
    equations="""
        let excess = flow/0.25 - 1
        flow_t = duct*(12 + rise*(1 + 1.5*excess - 0.5*excess^3) - P)
        P_t = plenum*(flow - throttle*sqrt(P))
    """,
    conditions="P = 20 at t = 0; flow = 0.5 at t = 0",
    ranges={"duct": (2, 4), "rise": (4, 7), "plenum": (300, 600), "throttle": (0.065, 0.085)},
    span=(1, 2),
    readings=(150, 1000),
    series=[Series("P")],
    solve=compressor_surge,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def capillary_rise(t, p):
    """Wetting: a thin liquid overshoots in a tube dipped 5 mm, and loses head only on the way up. m, s."""

    def rate(_, state):
        height, speed = state
        push = 9.81 * (p["jurin"] - height) - p["entrance"] * max(speed, 0) ** 2
        return speed, push / (height + 0.005) - p["friction"] * speed

    return integrate(rate, [0, 0], t, atol=1e-13)[:1]


CAPILLARY_RISE = Family(
    name="capillary-rise",
    equations="(h + 0.005)*(h_tt + friction*h_t) = 9.81*(jurin - h) - entrance*max(h_t, 0)^2",
    conditions="h = 0 at t = 0; h_t = 0 at t = 0",
    ranges={"jurin": (0.006, 0.011), "friction": (3, 7), "entrance": (0.8, 1.4)},
    span=(0.8, 1.5),
    readings=(80, 700),
    series=[Series("h")],
    solve=capillary_rise,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def firn_core(z, p):
    """Glaciology: snow packs in two stages down a dated core, by Herron and Langway. kg, m, years."""
    start, critical = logit(p["surface"] / 917), logit(550 / 917)
    transition = (critical - start) / p["settling"]
    upper = start + p["settling"] * np.minimum(z, transition)  # the logit is straight in each stage
    lower = upper + p["sintering"] * np.maximum(z - transition, 0)
    ice = np.log(expit(-start) / expit(-upper)) / p["settling"]
    ice += np.log(expit(-upper) / expit(-lower)) / p["sintering"]
    return 917 * expit(lower), 917 * ice / p["snowfall"]


FIRN_CORE = Family(
    name="firn-core",
    equations="""
        domain z in [0, 100]
        density_z = if(density < 550, settling, sintering)*density*(1 - density/917)
        snowfall*age_z = density
    """,
    conditions="density = surface at z = 0; age = 0 at z = 0",
    ranges={
        "settling": (0.06, 0.1),
        "sintering": (0.02, 0.04),
        "snowfall": (80, 400),
        "surface": (300, 400),
    },
    span=(60, 100),
    readings=(40, 400),
    series=[Series("density"), Series("age")],
    solve=firn_core,
    along="z",
)


def fluorescence_rise(t, p):
    """Photosynthesis: a dark leaf glows brighter as its centres close and its quinones run out. Counts, s."""

    def antenna(closed):
        """The share of the light that ends in closed centres, which pass 40% of it on to their neighbours."""
        return 0.6 * closed / (1 - 0.4 * closed)

    def rate(_, state):
        closed, quinone = state
        reopening = p["transfer"] * closed * quinone
        return p["light"] * (1 - antenna(closed)) - reopening, -reopening / p["pool"]

    closed, _ = integrate(rate, [0, 1], t)
    return [p["F0"] + p["Fv"] * antenna(closed)]


FLUORESCENCE_RISE = Family(
    name="fluorescence-rise",
    equations="""
        let antenna = 0.6*closed/(1 - 0.4*closed)
        closed_t = light*(1 - antenna) - transfer*closed*quinone
        pool*quinone_t = -transfer*closed*quinone
        let glow = F0 + Fv*antenna
    """,
    conditions="closed = 0 at t = 0; quinone = 1 at t = 0",
    ranges={
        "light": (300, 700),
        "transfer": (300, 700),
        "pool": (7, 15),
        "F0": (400, 700),
        "Fv": (1600, 2800),
    },
    span=(0.1, 0.2),
    readings=(100, 1000),
    series=[Series("glow")],
    solve=fluorescence_rise,
    samplings=("logarithmic", "even"),
)

PEPTIDE_LOADS = {"A1": 2, "A2": 3, "A3": 4.5, "A4": 6}


def amyloid(t, p):
    """Biophysics: a dye reads fibrils that breed new, unseen growing ends on their own surface. uM, h."""

    def fibrils(total):
        def rate(_, state):
            ends, mass = state
            free = max(total - mass, 0)
            breeding = p["secondary"] * mass * free**2 / (1 + (free / p["saturation"]) ** 2)
            return p["primary"] * free**2 + breeding, free * ends

        return integrate(rate, [0, 0], t)[1]

    return [p["gain"] * fibrils(total) for total in PEPTIDE_LOADS.values()]


AMYLOID = Family(
    name="amyloid",
    equations="""
        runs by well
        const total per run
        let free = total - mass
        ends_t = primary*free^2 + secondary*mass*free^2/(1 + (free/saturation)^2)
        mass_t = free*ends
        let dye = gain*mass
    """,
    conditions="ends = 0 at t = 0; mass = 0 at t = 0",
    ranges={"primary": (1e-4, 1e-3), "secondary": (0.2, 0.6), "saturation": (3, 6), "gain": (500, 3000)},
    span=(6, 10),
    readings=(40, 250),
    series=[Series("dye", {"well": well, "total": total}) for well, total in PEPTIDE_LOADS.items()],
    solve=amyloid,
    samplings=NOT_LOGARITHMIC,
)


def sulfate_reduction(z, p):
    """A rate that peaks just under the burrowed layer, over a slow background."""
    return p["background"] + p["peak"] * np.exp(-(((z - p["depth"]) / 12) ** 2))


def pore_water(z, p):
    """Geochemistry: microbes in sea mud use sulfate and free ammonium, which also seeps up. mM, cm, years."""

    def slope(share, state):
        _, sulfate_slope, _, ammonium_slope = state
        reduction = sulfate_reduction(50 * share, p)
        sulfate_bend = (reduction + 0.5 * sulfate_slope) / 150
        ammonium_bend = (0.5 * ammonium_slope - p["ratio"] * reduction) / 280
        return 50 * np.array([sulfate_slope, sulfate_bend, ammonium_slope, ammonium_bend])

    def ends(top, bottom):
        return top[0] - 28, top[2], bottom[1], 280 * bottom[3] - p["seep"]

    return equilibrate(slope, ends, [28, 0, 0, 0], z / 50)[[0, 2]]


PORE_WATER = Family(
    name="pore-water",
    equations="""
        domain z in [0, 50]
        150*sulfate_zz - 0.5*sulfate_z = reduction(z)
        280*ammonium_zz - 0.5*ammonium_z = -ratio*reduction(z)
    """,
    conditions="""
        sulfate = 28 at z = 0; sulfate_z = 0 at z = 50
        ammonium = 0 at z = 0; 280*ammonium_z = seep at z = 50
    """,
    ranges={"ratio": (0.2, 0.35), "seep": (4, 12)},
    span=(46, 50),
    readings=(25, 100),
    series=[Series("sulfate"), Series("ammonium")],
    solve=pore_water,
    along="z",
    samplings=NOT_LOGARITHMIC,
    function=UnknownFunction(
        name="reduction",
        coordinate="z",
        ranges={"background": (0.7, 1.3), "peak": (3, 6), "depth": (12, 20)},
        curve=sulfate_reduction,
        judged_on=(6, 42),
        error_limit=0.25,
        typical=(0.7, 7),
    ),
)

PHOTODIODES = np.array([1, 3, 5, 7])


def cardiac_strand(t, p):
    """Cardiology: a beat runs along cells with unseen gates, by Mitchell and Schaeffer. mm, ms."""

    def potentials(cells):
        nodes, width, volumes = finite_volumes(8, cells)

        def rate(_, state):
            u, gate = state[::2], state[1::2]
            spreading = p["D"] * np.diff(np.diff(u) / width, prepend=0, append=0) / volumes
            excited = (1 + np.tanh((u - 0.13) / 0.05)) / 2
            charging = spreading + gate * u**2 * (1 - u) / p["inward"] - u / p["outward"]
            gating = (1 - excited) * (1 - gate) / 120 - excited * gate / p["closing"]
            return np.column_stack([charging, gating]).ravel()

        start = np.column_stack([np.exp(-((nodes / 1.5) ** 2)), np.ones_like(nodes)]).ravel()
        u = integrate(rate, start, t, ml=2, mu=2, rtol=1e-8, atol=1e-10)[::2]
        return u[PHOTODIODES * cells // 8]

    return extrapolated(potentials, 120)


CARDIAC_STRAND = Family(
    name="cardiac-strand",
    equations="""
        domain t, x in [0, 8]
        let excited = (1 + tanh((u - 0.13)/0.05))/2
        u_t = D*u_xx + gate*u^2*(1 - u)/inward - u/outward
        gate_t = (1 - excited)*(1 - gate)/120 - excited*gate/closing
    """,
    conditions="u = exp(-(x/1.5)^2) at t = 0; gate = 1 at t = 0; u_x = 0 at x = 0; u_x = 0 at x = 8",
    ranges={"D": (0.07, 0.15), "inward": (0.7, 1.1), "outward": (10, 16), "closing": (25, 50)},
    span=(130, 200),
    readings=(100, 500),
    series=sensors("u", "x", PHOTODIODES),
    solve=cardiac_strand,
    samplings=NOT_LOGARITHMIC,
)

SOUNDED_DEPTHS = np.array([3e-5, 7e-5, 1.2e-4, 1.7e-4])


def space_charge(t, p):
    """High voltage: charge enters a 0.2 mm film at 10 kV, and distorts the unseen potential. SI units."""

    def densities(cells):
        nodes, width, volumes = finite_volumes(2e-4, cells)

        def rate(time, inside):
            charge = np.append(p["injected"] * (1 - np.exp(-time / 20)), inside)
            field = cumulative_trapezoid(charge, nodes, initial=0) / 2e-11
            field += (1e4 - volumes @ field) / 2e-4
            drift = p["mobility"] * charge * field
            current = (drift[:-1] + drift[1:]) / 2 - p["D"] * np.diff(charge) / width
            return -np.diff(current, append=drift[-1]) / volumes[1:]

        inside = integrate(rate, np.zeros(cells), t, ml=1, mu=1, rtol=1e-9, atol=1e-10)
        return CubicSpline(nodes[1:], inside)(SOUNDED_DEPTHS)

    return extrapolated(densities, 60)


SPACE_CHARGE = Family(
    name="space-charge",
    equations="""
        domain t, x in [0, 2e-4]
        field rho, V
        rho_t = d(mobility*rho*V_x + D*rho_x, x)
        2e-11*V_xx = -rho
    """,
    conditions="""
        rho = 0 at t = 0; rho = injected*(1 - exp(-t/20)) at x = 0; rho_x = 0 at x = 2e-4
        V = 1e4 at x = 0; V = 0 at x = 2e-4
    """,
    ranges={"mobility": (7e-15, 2e-14), "D": (3e-12, 1e-11), "injected": (3, 10)},
    span=(500, 1000),
    readings=(30, 200),
    series=sensors("rho", "x", SOUNDED_DEPTHS),
    solve=space_charge,
)

CHAIN_MARKERS = np.linspace(0, 1.75, 8)


def hanging_chain(t, p):
    """Rigging: a 2 m chain with a hook at x = 0 swings after its top is nudged. m, s.

    `hook` is the length of chain that weighs as much as the hook.
    """

    def nudge(time):
        return 0.05 * np.exp(-(((time - 1.5) / 0.35) ** 2))

    def transfer(s):
        wave = 2 * np.sqrt(s * (s + p["drag"]) / 9.81)
        foot = wave * np.sqrt(p["hook"])

        def sway(x):
            phase = wave * np.sqrt(x + p["hook"])
            return kv(2, foot) * iv(0, phase) - iv(2, foot) * kv(0, phase)

        return sway(CHAIN_MARKERS[:, None]) / sway(2)

    return respond(t, nudge, transfer, samples=2**12)


HANGING_CHAIN = Family(
    name="hanging-chain",
    equations="""
        domain t, x in [0, 2]
        w_tt + drag*w_t = 9.81*d((x + hook)*w_x, x)
    """,
    conditions="""
        w = 0 at t = 0; w_t = 0 at t = 0
        w_tt + drag*w_t = 9.81*w_x at x = 0; w = 0.05*exp(-((t - 1.5)/0.35)^2) at x = 2
    """,
    ranges={"hook": (0.15, 0.6), "drag": (0.1, 0.4)},
    span=(8, 16),
    readings=(100, 400),
    series=sensors("w", "x", CHAIN_MARKERS),
    solve=hanging_chain,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

DRIFT_SHELLS = np.linspace(3.25, 5.75, 11)


def radiation_belt(t, p):
    """Space physics: electrons diffuse across drift shells as the outer supply varies. Earth radii, days."""

    def densities(cells):
        shells, width, _ = finite_volumes(3, cells)
        shells += 3
        faces = shells[:-1] + width / 2
        conductance = p["D"] * (faces / 4.5) ** p["steepness"] / faces**2

        def rate(time, inside):
            slope = np.diff(inside, prepend=1, append=16 + 12 * np.sin(2 * np.pi * time / 13.5)) / width
            return shells[1:-1] ** 2 * np.diff(conductance * slope) / width - inside / p["lifetime"]

        start = 1 + 5 * (shells - 3) + 20 * np.exp(-(((shells - 4.3) / 0.35) ** 2))
        inside = integrate(rate, start[1:-1], t, ml=1, mu=1, rtol=1e-9, atol=1e-10)
        return CubicSpline(shells[1:-1], inside)(DRIFT_SHELLS)

    return extrapolated(densities, 96)


RADIATION_BELT = Family(
    name="radiation-belt",
    equations="""
        domain t, L in [3, 6]
        f_t = L^2*d(D*(L/4.5)^steepness*f_L/L^2, L) - f/lifetime
    """,
    conditions="""
        f = 1 + 5*(L - 3) + 20*exp(-((L - 4.3)/0.35)^2) at t = 0
        f = 1 at L = 3; f = 16 + 12*sin(2*pi*t/13.5) at L = 6
    """,
    ranges={"D": (0.03, 0.1), "steepness": (6, 10), "lifetime": (6, 20)},
    span=(20, 40),
    readings=(30, 120),
    series=sensors("f", "L", DRIFT_SHELLS),
    solve=radiation_belt,
    conditions_optional=True,
    lognormal=True,
)

SCANNED_LINES = np.array([0.1, 0.2, 0.3, 0.45])


def loaded_panel(x, p):
    """Structures: a hinged, ribbed panel sags under a sandbag and its own weight, by Navier. SI units."""
    along, across = np.pi * np.arange(1, 121), np.pi * np.arange(1, 121) / 0.6

    def modes(waves, length, shape):
        """The sine coefficients of shape(position) on a side of this length."""
        nodes, weights = np.polynomial.legendre.leggauss(300)
        positions = length * (nodes + 1) / 2
        return np.sin(np.outer(waves, positions)) @ (weights * shape(positions))

    sandbag = np.outer(
        modes(along, 1, lambda x: np.exp(-(((x - 0.35) / 0.1) ** 2))),
        modes(across, 0.6, lambda y: np.exp(-(((y - 0.2) / 0.1) ** 2))),
    )
    weight = np.outer(modes(along, 1, np.ones_like), modes(across, 0.6, np.ones_like))
    a, b = np.meshgrid(along**2, across**2, indexing="ij")
    amplitudes = (8000 * sandbag + 100 * weight) / (p["Dx"] * a**2 + 2 * p["H"] * a * b + p["Dy"] * b**2)
    return np.sin(np.outer(SCANNED_LINES, across)) @ amplitudes.T @ np.sin(np.outer(along, x))


LOADED_PANEL = Family(
    name="loaded-panel",
    equations="""
        domain x in [0, 1], y in [0, 0.6]
        Dx*w_xxxx + 2*H*w_xxyy + Dy*w_yyyy = 100 + 8000*exp(-((x - 0.35)^2 + (y - 0.2)^2)/0.1^2)
    """,
    conditions="""
        w = 0 at x = 0; w = 0 at x = 1; w_xx = 0 at x = 0; w_xx = 0 at x = 1
        w = 0 at y = 0; w = 0 at y = 0.6; w_yy = 0 at y = 0; w_yy = 0 at y = 0.6
    """,
    ranges={"Dx": (400, 900), "H": (120, 300), "Dy": (100, 250)},
    span=(0.92, 0.98),
    readings=(30, 200),
    series=sensors("w", "y", SCANNED_LINES),
    solve=loaded_panel,
    along="x",
    samplings=NOT_LOGARITHMIC,
)

FAMILIES = [
    LOUDSPEAKER,
    COMPRESSOR_SURGE,
    CAPILLARY_RISE,
    FIRN_CORE,
    FLUORESCENCE_RISE,
    AMYLOID,
    PORE_WATER,
    CARDIAC_STRAND,
    SPACE_CHARGE,
    HANGING_CHAIN,
    RADIATION_BELT,
    LOADED_PANEL,
]
