"""Round 5: hysteresis, tumbling, two-point problems, melting and light in fibres. Seven ODEs, five PDEs."""

import numpy as np
from scipy.interpolate import CubicSpline
from solvers import equilibrate, extrapolated, finite_volumes, integrate, respond
from trials import NOT_LOGARITHMIC, Family, Series, UnknownFunction, sensors

ACCELEROGRAM = np.linspace(0, 20, 2001)


def ground_acceleration(t):
    """Three tones, under an envelope that builds for 5 s and then fades."""
    envelope = (t / 5) ** 2 * np.exp(2 - 2 * t / 5)
    return envelope * (0.9 * np.sin(2.9 * t) + 1.4 * np.sin(6.7 * t + 1) + 1.1 * np.sin(14.3 * t + 2))


def isolator(t, p):
    """Earthquake engineering: a lead-rubber bearing on a shake table. Its hysteresis is unseen. SI units."""

    def rate(time, state):
        shift, speed, lead = state
        force = p["c"] * speed + p["k"] * shift + p["Q"] * lead
        return speed, -ground_acceleration(time) - force / 2e4, (speed - abs(speed) * lead) / p["uy"]

    return integrate(rate, [0, 0, 0], t, hmax=0.05)[:1]


ISOLATOR = Family(
    name="isolator",
    equations="""
        domain t in [0, 20]
        input ground(t)
        2e4*(u_tt + ground) + c*u_t + k*u + Q*lead = 0
        uy*lead_t = u_t - abs(u_t)*lead
    """,
    conditions="u = 0 at t = 0; u_t = 0 at t = 0; lead = 0 at t = 0",
    ranges={"k": (1.2e5, 3e5), "c": (4e3, 1.2e4), "Q": (6e3, 1.4e4), "uy": (0.005, 0.015)},
    span=(14, 20),
    readings=(200, 1000),
    series=[Series("u")],
    solve=isolator,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
    inputs={"ground": {"t": ACCELEROGRAM, "ground": ground_acceleration(ACCELEROGRAM)}},
)


def tumbling(t, p):
    """Spaceflight: gyros on a satellite that flips about its middle axis, by Euler's equations. SI units."""
    inertia = np.array([120, p["Iy"], p["Iz"]])

    def rate(_, spin):
        wx, wy, wz = spin
        Ix, Iy, Iz = inertia
        gyroscopic = np.array([(Iy - Iz) * wy * wz, (Iz - Ix) * wz * wx, (Ix - Iy) * wx * wy])
        return (gyroscopic - p["eddy"] * spin) / inertia

    return integrate(rate, [0.02, 0.3, 0.06], t)


TUMBLING = Family(
    name="tumbling",
    equations="""
        120*wx_t = (Iy - Iz)*wy*wz - eddy*wx
        Iy*wy_t = (Iz - 120)*wz*wx - eddy*wy
        Iz*wz_t = (120 - Iy)*wx*wy - eddy*wz
    """,
    conditions="wx = 0.02 at t = 0; wy = 0.3 at t = 0; wz = 0.06 at t = 0",
    ranges={"Iy": (150, 190), "Iz": (210, 260), "eddy": (0.03, 0.12)},
    span=(400, 900),
    readings=(100, 600),
    series=[Series("wx"), Series("wy"), Series("wz")],
    solve=tumbling,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def repressilator(t, p):
    """Synthetic biology: three genes silence each other in a ring. One has no reporter. Copies, min."""

    def rate(_, proteins):
        repressors = np.roll(proteins, 1)
        return p["leak"] + p["alpha"] / (1 + (repressors / p["K"]) ** p["n"]) - p["dilution"] * proteins

    return integrate(rate, [600, 40, 100], t)[:2]


REPRESSILATOR = Family(
    name="repressilator",
    equations="""
        lacI_t = leak + alpha/(1 + (cI/K)^n) - dilution*lacI
        tetR_t = leak + alpha/(1 + (lacI/K)^n) - dilution*tetR
        cI_t = leak + alpha/(1 + (tetR/K)^n) - dilution*cI
    """,
    conditions="lacI = 600 at t = 0; tetR = 40 at t = 0; cI = 100 at t = 0",
    ranges={"alpha": (20, 50), "leak": (0.1, 0.3), "K": (40, 90), "n": (2.6, 3.6), "dilution": (0.018, 0.03)},
    span=(700, 1400),
    readings=(60, 280),
    series=[Series("lacI"), Series("tetR")],
    solve=repressilator,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
    lognormal=True,
)

CLAMP_VOLTAGES = {"A": -40, "B": -15, "C": 10, "D": 40}


def voltage_clamp(t, p):
    """Ion channels: potassium current after steps from -90 mV, through four unseen gates. pA, nS, mV, ms."""

    def kinetics(voltage):
        """The share of gates that end up open, and the rate at which they settle."""
        opening, closing = p["a0"] * np.exp(voltage / p["Va"]), p["b0"] * np.exp(-voltage / p["Vb"])
        return opening / (opening + closing), opening + closing

    voltages = np.array(list(CLAMP_VOLTAGES.values()))[:, None]
    resting, _ = kinetics(-90)
    settled, rate = kinetics(voltages)
    gates = settled + (resting - settled) * np.exp(-rate * t)
    return p["g"] * gates**4 * (voltages + 77)


VOLTAGE_CLAMP = Family(
    name="voltage-clamp",
    equations="""
        runs by pulse
        const V per run
        n_t = a0*exp(V/Va)*(1 - n) - b0*exp(-V/Vb)*n
        let current = g*n^4*(V + 77)
    """,
    conditions="n = 1/(1 + (b0/a0)*exp(90/Va + 90/Vb)) at t = 0",
    ranges={"g": (15, 60), "a0": (0.25, 0.6), "Va": (35, 55), "b0": (0.04, 0.09), "Vb": (45, 80)},
    span=(20, 50),
    readings=(80, 600),
    series=[Series("current", {"pulse": pulse, "V": voltage}) for pulse, voltage in CLAMP_VOLTAGES.items()],
    solve=voltage_clamp,
)


def meniscus(x, p):
    """Surface science: the outline of a liquid that climbs a plate, by Young and Laplace. SI, degrees."""
    capillary_length = np.sqrt(p["tension"] / 9790)

    def slope(_, rise):  # the first integral ties the surface's tilt to its rise
        return -np.tan(2 * np.arcsin(rise / (2 * capillary_length)))

    at_plate = capillary_length * np.sqrt(2 * (1 - np.sin(np.radians(p["angle"]))))
    return p["level"] + integrate(slope, [at_plate], x, atol=1e-15)


MENISCUS = Family(
    name="meniscus",
    equations="""
        domain x in [0, inf)
        tension*h_xx = 9790*(h - level)*(1 + h_x^2)^1.5
    """,
    conditions="h_x = -1/tan(pi*angle/180) at x = 0; h = level at x = inf",
    ranges={"tension": (0.03, 0.072), "angle": (20, 65), "level": (1e-3, 4e-3)},
    span=(0.006, 0.014),
    readings=(40, 500),
    series=[Series("h")],
    solve=meniscus,
    along="x",
)


def raman_amplifier(z, p):
    """Telecoms: a signal fades along a fibre, then drains an unseen pump sent from the far end. W, km."""

    def slope(_, logarithms):  # along z/80
        signal, pump = np.exp(logarithms)
        return 80 * (p["gain"] * pump - p["lossS"]), 80 * (1.07 * p["gain"] * signal + p["lossP"])

    def ends(near, far):
        return near[0] - np.log(p["launch"]), far[1] - np.log(0.6)

    return np.exp(equilibrate(slope, ends, [-4, -3], z / 80)[:1])


RAMAN_AMPLIFIER = Family(
    name="raman-amplifier",
    equations="""
        domain z in [0, 80]
        S_z = (gain*P - lossS)*S
        P_z = (1.07*gain*S + lossP)*P
    """,
    conditions="S = launch at z = 0; P = 0.6 at z = 80",
    ranges={"gain": (0.3, 0.5), "lossS": (0.042, 0.052), "lossP": (0.054, 0.07), "launch": (0.02, 0.1)},
    span=(76, 80),
    readings=(40, 600),
    series=[Series("S")],
    solve=raman_amplifier,
    along="z",
    samplings=NOT_LOGARITHMIC,
    lognormal=True,
)


def crystalliser(t, p):
    """Crystallisation: solute and crystal count in a seeded batch. Three moments unseen. SI, per kg."""

    def rate(_, state):
        solute, count, length, area, volume = state
        excess = solute / p["sat"] - 1
        growth = p["kg"] * excess ** p["g"]
        births = p["kb"] * excess**2 * volume
        return -2100 * 3 * growth * area, births, growth * count, 2 * growth * length, 3 * growth * area

    return integrate(rate, [0.3, 2e6, 200, 0.02, 2e-6], t, atol=1e-16)[:2]


CRYSTALLISER = Family(
    name="crystalliser",
    equations="""
        let excess = c/sat - 1
        let growth = kg*excess^g
        N_t = kb*excess^2*m3
        m1_t = growth*N
        m2_t = 2*growth*m1
        m3_t = 3*growth*m2
        c_t = -2100*3*growth*m2
    """,
    conditions="""
        c = 0.3 at t = 0; N = 2e6 at t = 0
        m1 = 200 at t = 0; m2 = 0.02 at t = 0; m3 = 2e-6 at t = 0
    """,
    ranges={"kg": (5e-7, 1.5e-6), "g": (1.3, 1.8), "kb": (1e10, 5e10), "sat": (0.245, 0.27)},
    span=(4000, 9000),
    readings=(30, 300),
    series=[Series("c"), Series("N")],
    solve=crystalliser,
)


SCAN_TIMES = np.arange(3600.0, 21601, 3600)


def ultracentrifuge(x, p):
    """Protein science: hourly scans of a boundary that sinks at 4200 rad/s, by Lamm's equation. SI units."""

    def scans(cells):
        nodes, width, volumes = finite_volumes(0.012, cells)
        radii = 0.06 + nodes
        faces = radii[:-1] + width / 2

        def rate(_, c):
            flux = p["sed"] * 4200**2 * faces * (c[:-1] + c[1:]) / 2 - p["D"] * np.diff(c) / width
            return -np.diff(faces * flux, prepend=0, append=0) / (radii * volumes)

        profiles = integrate(rate, np.full_like(nodes, 0.8), SCAN_TIMES, ml=1, mu=1, rtol=1e-9, atol=1e-10)
        return CubicSpline(nodes, profiles)(x).T

    return extrapolated(scans, 240)


ULTRACENTRIFUGE = Family(
    name="ultracentrifuge",
    equations="""
        domain t, x in [0, 0.012]
        field c
        let radius = 0.06 + x
        let flux = sed*4200^2*radius*c - D*c_x
        c_t + d(radius*flux, x)/radius = 0
    """,
    conditions="c = 0.8 at t = 0; flux = 0 at x = 0; flux = 0 at x = 0.012",
    ranges={"sed": (1.7e-13, 3e-13), "D": (7e-11, 1.3e-10)},
    span=(0.008, 0.0095),  # short of the pile at the bottom, which is too dark to read
    readings=(50, 300),
    series=sensors("c", "t", SCAN_TIMES),
    solve=ultracentrifuge,
    along="x",
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

WAX_PROBES = (0.003, 0.007, 0.012, 0.018)


def melting_wax(t, p):
    """Heat storage: a hot plate melts a slab of paraffin, which softens over a few degrees. SI units, C."""

    def probes(cells):
        _, width, volumes = finite_volumes(0.02, cells)

        def rate(time, celsius):  # at every node but the plate's
            plate = 70 - 50 * np.exp(-time / 300)
            flux = -p["k"] * np.diff(celsius, prepend=plate) / width
            melting = 1 / (2 * p["spread"] * np.cosh((celsius - p["Tm"]) / p["spread"]) ** 2)
            return -np.diff(flux, append=0) / (volumes[1:] * (1.7e6 + p["latent"] * melting))

        celsius = integrate(rate, np.full(cells, 20), t, ml=1, mu=1, rtol=1e-9, atol=1e-8)
        return celsius[[round(depth / width) - 1 for depth in WAX_PROBES]]

    return extrapolated(probes, 100)


MELTING_WAX = Family(
    name="melting-wax",
    equations="""
        domain t, x in [0, 0.02]
        (1.7e6 + latent*sech((T - Tm)/spread)^2/(2*spread))*T_t = k*T_xx
    """,
    conditions="T = 20 at t = 0; T = 70 - 50*exp(-t/300) at x = 0; T_x = 0 at x = 0.02",
    ranges={"k": (0.18, 0.35), "latent": (1.1e8, 1.8e8), "Tm": (36, 46), "spread": (2, 4)},
    span=(5000, 10_000),
    readings=(40, 300),
    series=sensors("T", "x", WAX_PROBES),
    solve=melting_wax,
    samplings=NOT_LOGARITHMIC,
)

CUT_LENGTHS = np.array([1.5, 3, 4.5, 6])


def breather(t, p):
    """Nonlinear optics: a ripple on a beam sharpens into pulses, in a fibre cut back in steps. W, km, ps."""
    nodes = np.linspace(0, 25, 64, endpoint=False)
    frequencies = 2 * np.pi * np.fft.fftfreq(len(nodes), nodes[1])
    linear = -p["loss"] / 2 - 0.5j * p["beta"] * frequencies**2

    def rate(z, packed):  # of the modes, with their linear motion divided out
        carried = np.exp(linear * z)
        envelope = np.fft.ifft(packed.view(complex) * carried)
        return (1j * p["gamma"] * np.fft.fft(abs(envelope) ** 2 * envelope) / carried).view(float)

    start = np.fft.fft(0.7 + 0.14 * np.cos(2 * np.pi * nodes / 25))
    packed = integrate(rate, start.view(float), CUT_LENGTHS, rtol=1e-9, atol=1e-8)
    modes = (packed[::2] + 1j * packed[1::2]) * np.exp(np.outer(linear, CUT_LENGTHS))
    return abs(modes.T @ np.exp(1j * np.outer(frequencies, t)) / len(nodes)) ** 2


BREATHER = Family(
    name="breather",
    equations="""
        domain z in [0, 6], t in [0, 25]
        periodic t
        let power = u^2 + v^2
        u_z = -(loss/2)*u - (beta/2)*v_tt - gamma*power*v
        v_z = -(loss/2)*v + (beta/2)*u_tt + gamma*power*u
    """,
    conditions="u = 0.7 + 0.14*cos(2*pi*t/25) at z = 0; v = 0 at z = 0",
    ranges={"beta": (17, 24), "gamma": (1, 1.5), "loss": (0.04, 0.08)},
    span=(24, 25),
    readings=(40, 200),
    series=sensors("power", "z", CUT_LENGTHS),
    solve=breather,
    samplings=NOT_LOGARITHMIC,
)

VELOCIMETER_GATES = np.linspace(0.0005, 0.0045, 6)


def elastic_shear(t, p):
    """Complex fluids: shear waves echo across a soap solution as a wall starts. Stress unseen. SI units."""
    y = VELOCIMETER_GATES[:, None]

    def speed_per_wall_speed(s):
        viscosity = p["eta"] + p["G"] / (s + 1 / p["relax"])
        m = np.sqrt(1000 * s) / np.sqrt(viscosity)
        return (np.exp(-m * y) - np.exp(-m * (0.01 - y))) / -np.expm1(-0.01 * m)

    return respond(t, lambda time: -0.02 * np.expm1(-((time / 0.02) ** 2)), speed_per_wall_speed)


ELASTIC_SHEAR = Family(
    name="elastic-shear",
    equations="""
        domain t, y in [0, 0.005]
        1000*u_t = eta*u_yy + stress_y
        stress_t + stress/relax = G*u_y
    """,
    conditions="""
        u = 0 at t = 0; stress = 0 at t = 0
        u = 0.02*(1 - exp(-(t/0.02)^2)) at y = 0
        u = 0 at y = 0.005
    """,
    ranges={"G": (6, 20), "relax": (0.08, 0.3), "eta": (0.008, 0.03)},
    span=(0.4, 0.9),
    readings=(80, 400),
    series=sensors("u", "y", VELOCIMETER_GATES),
    solve=elastic_shear,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

IMAGED_SPOTS = np.arange(0, 801, 100)


def membrane_leak(x, p):
    """A conductance per length that climbs ever faster towards the tip."""
    return p["proximal"] + p["distal"] * (x / 800) ** p["steepness"]


def dendrite(t, p):
    """Neuroscience: a 30 ms pulse spreads along a dendrite of unknown leak. mV, pA, nS, pF, um, ms."""

    def spots(cells):
        nodes, width, volumes = finite_volumes(800, cells)
        leak = membrane_leak(nodes, p)

        def rate(time, voltage):
            current = -p["axial"] * np.diff(voltage) / width
            gathered = -np.diff(current, prepend=150 * (time < 30), append=0) / volumes
            return (gathered - leak * (voltage + 70)) / p["Cm"]

        voltages = integrate(rate, np.full_like(nodes, -70), t, switches=[30], ml=1, mu=1)
        return voltages[np.searchsorted(nodes, IMAGED_SPOTS)]

    return extrapolated(spots, 80)


DENDRITE = Family(
    name="dendrite",
    equations="""
        domain t, x in [0, 800]
        Cm*V_t = axial*V_xx - leak(x)*(V + 70)
    """,
    conditions="V = -70 at t = 0; -axial*V_x = if(t < 30, 150, 0) at x = 0; V_x = 0 at x = 800",
    ranges={"Cm": (0.05, 0.11), "axial": (1200, 2800)},
    span=(50, 80),
    readings=(60, 400),
    series=sensors("V", "x", IMAGED_SPOTS),
    solve=dendrite,
    samplings=NOT_LOGARITHMIC,
    function=UnknownFunction(
        name="leak",
        coordinate="x",
        ranges={"proximal": (0.002, 0.005), "distal": (0.01, 0.025), "steepness": (1.8, 3)},
        curve=membrane_leak,
        judged_on=(40, 720),
        error_limit=0.2,
        typical=(0.002, 0.03),
    ),
)

FAMILIES = [
    ISOLATOR,
    TUMBLING,
    REPRESSILATOR,
    VOLTAGE_CLAMP,
    MENISCUS,
    RAMAN_AMPLIFIER,
    CRYSTALLISER,
    ULTRACENTRIFUGE,
    MELTING_WAX,
    BREATHER,
    ELASTIC_SHEAR,
    DENDRITE,
]
