"""Round 7: arteries, gliders, tumours, leaves, liquid crystals and ocean waves. Seven ODEs, five PDEs."""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from solvers import equilibrate, extrapolated, finite_volumes, integrate
from trials import NOT_LOGARITHMIC, Family, Series, UnknownFunction, sensors

FLOW_LOG = np.linspace(0, 6, 1201)


def ejection(t):
    """About 72 beats a minute, whose timing and strength follow the breath."""
    phase = 1.2 * np.pi * t + 0.15 * np.sin(1.5 * t)
    return 430 * np.sin(phase) ** 16 * (1 + 0.15 * np.cos(1.5 * t))


def windkessel(t, p):
    """Haemodynamics: aortic pressure under a logged flow, in arteries that stiffen. mmHg, mL, s."""

    def rate(time, pressure):
        compliance = p["C"] * np.exp(-p["stiffening"] * (pressure - 100))
        return (ejection(time) - pressure / p["R"]) / compliance

    return integrate(rate, [80], t, hmax=0.05) + p["Z"] * ejection(t)


WINDKESSEL = Family(
    name="windkessel",
    equations="""
        domain t in [0, 6]
        input flow(t)
        C*exp(-stiffening*(P - 100))*P_t = flow - P/R
        let aortic = P + Z*flow
    """,
    conditions="P = 80 at t = 0",
    ranges={"C": (0.9, 1.8), "stiffening": (0.01, 0.025), "R": (0.95, 1.4), "Z": (0.03, 0.08)},
    span=(4, 6),
    readings=(200, 1000),
    series=[Series("aortic")],
    solve=windkessel,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
    inputs={"flow": {"t": FLOW_LOG, "flow": ejection(FLOW_LOG)}},
)


def phugoid(t, p):
    """Flight testing: a glider trades height for speed, by Lanchester. Its path angle is unseen. SI units."""

    def rate(_, state):
        speed, climb, _ = state
        lift = speed**2 / (9.81 * p["loading"])
        slowing = 9.81 * (np.sin(climb) + lift / p["glide"])
        return -slowing, 9.81 * (lift - np.cos(climb)) / speed, speed * np.sin(climb) + p["updraught"]

    return integrate(rate, [38, 0, 900], t)[[0, 2]]


PHUGOID = Family(
    name="phugoid",
    equations="""
        let lift = speed^2/(9.81*loading)
        speed_t = -9.81*(sin(climb) + lift/glide)
        speed*climb_t = 9.81*(lift - cos(climb))
        height_t = speed*sin(climb) + updraught
    """,
    conditions="speed = 38 at t = 0; climb = 0 at t = 0; height = 900 at t = 0",
    ranges={"loading": (60, 100), "glide": (18, 40), "updraught": (0.3, 1.5)},
    span=(50, 120),
    readings=(80, 600),
    series=[Series("speed"), Series("height")],
    solve=phugoid,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)


def bouncing_ball(t, p):
    """Sports engineering: a soft 0.6 kg ball is filmed as it bounces, by Hunt and Crossley. SI units."""

    def rate(_, state):
        height, speed = state
        contact = p["stiffness"] * max(-height, 0) ** 1.5 * (1 - p["loss"] * speed)
        return speed, contact / 0.6 - 9.81

    return integrate(rate, [0.5, 0], t, hmax=0.005, rtol=1e-11)[:1]


BOUNCING_BALL = Family(
    name="bouncing-ball",
    equations="0.6*h_tt = stiffness*max(-h, 0)^1.5*(1 - loss*h_t) - 0.6*9.81",
    conditions="h = 0.5 at t = 0; h_t = 0 at t = 0",
    ranges={"stiffness": (1e4, 5e4), "loss": (0.06, 0.14)},
    span=(1.5, 2.5),
    readings=(200, 1000),
    series=[Series("h")],
    solve=bouncing_ball,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

TRIAL_DOSES = {"vehicle": 0, "low": 10, "high": 30}


def xenograft(t, p):
    """Oncology: calipers read a Gompertz tumour, with the cells that a drug has doomed. mm^3, mg/kg, days."""

    def volume(dose):
        def rate(time, state):
            live, dying = state
            killing = p["potency"] * dose * np.exp(-time / 6) * live
            growth = p["growth"] * live * np.log(p["plateau"] / (live + dying))
            return growth - killing, killing - dying / p["clearing"]

        return integrate(rate, [p["V0"], 0], t).sum(axis=0)

    return [volume(dose) for dose in TRIAL_DOSES.values()]


XENOGRAFT = Family(
    name="xenograft",
    equations="""
        runs by arm
        const dose per run
        let volume = live + dying
        let killing = potency*dose*exp(-t/6)*live
        live_t = growth*live*log(plateau/volume) - killing
        dying_t = killing - dying/clearing
    """,
    conditions="live = V0 at t = 0; dying = 0 at t = 0",
    ranges={
        "growth": (0.05, 0.1),
        "plateau": (2000, 4000),
        "potency": (0.015, 0.035),
        "clearing": (2, 6),
        "V0": (100, 250),
    },
    span=(30, 50),
    readings=(12, 40),
    series=[Series("volume", {"arm": arm, "dose": dose}) for arm, dose in TRIAL_DOSES.items()],
    solve=xenograft,
    samplings=NOT_LOGARITHMIC,
    lognormal=True,
)


def stomatal_conductance(t, p):
    """Stomata that stay open for some minutes after the cut, and then close."""
    return p["closed"] + p["open"] / (1 + (t / p["closing"]) ** 4)


def cut_leaf(t, p):
    """Plant physiology: a cut leaf on a balance, under a pulsed lamp and a thermal camera. g/m^2, C, s."""

    def rate(time, state):
        temperature, _ = state
        deficit = 0.611 * np.exp(17.27 * temperature / (temperature + 237.3)) - 1.2  # kPa
        transpiration = 0.178 * stomatal_conductance(time, p) * deficit
        lamp = 200 + 120 * np.sin(2 * np.pi * time / 240)
        return (lamp - p["h"] * (temperature - 22) - 2450 * transpiration) / p["C"], transpiration

    return integrate(rate, [22, 0], t)


CUT_LEAF = Family(
    name="cut-leaf",
    equations="""
        domain t in [0, 1200]
        let deficit = 0.611*exp(17.27*T/(T + 237.3)) - 1.2
        let transpiration = 0.178*stomata(t)*deficit
        C*T_t = 200 + 120*sin(2*pi*t/240) - h*(T - 22) - 2450*transpiration
        lost_t = transpiration
    """,
    conditions="T = 22 at t = 0; lost = 0 at t = 0",
    ranges={"C": (600, 1200), "h": (25, 50)},
    span=(1050, 1200),
    readings=(100, 600),
    series=[Series("T"), Series("lost")],
    solve=cut_leaf,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
    function=UnknownFunction(
        name="stomata",
        coordinate="t",
        ranges={"closed": (0.02, 0.05), "open": (0.15, 0.3), "closing": (350, 600)},
        curve=stomatal_conductance,
        judged_on=(60, 1000),
        error_limit=0.1,
        typical=(0.02, 0.35),
    ),
)


def memristor(t, p):
    """Nanoelectronics: a 1 kHz sweep grows and dissolves an unseen filament that also fades. V, A, s."""

    def voltage(time):
        return 1.2 * np.sin(2000 * np.pi * time)

    def rate(time, filament):
        drive = np.sinh(voltage(time) / p["V0"])
        room = 1 - filament if drive > 0 else filament
        return p["switching"] * drive * room - filament / p["retention"]

    filament = integrate(rate, [0], t, switches=np.arange(1, 8) / 2000)
    return voltage(t) * (filament / p["Ron"] + (1 - filament) / p["Roff"])


MEMRISTOR = Family(
    name="memristor",
    equations="""
        let V = 1.2*sin(2000*pi*t)
        w_t = switching*sinh(V/V0)*if(V > 0, 1 - w, w) - w/retention
        let current = V*(w/Ron + (1 - w)/Roff)
    """,
    conditions="w = 0 at t = 0",
    ranges={
        "switching": (200, 600),
        "V0": (0.28, 0.4),
        "retention": (4e-4, 1.5e-3),
        "Ron": (800, 2500),
        "Roff": (8000, 25_000),
    },
    span=(0.002, 0.004),
    readings=(200, 1000),
    series=[Series("current")],
    solve=memristor,
    samplings=NOT_LOGARITHMIC,
)


def rotating_disc(z, p):
    """Fluid mechanics: velocities over a spinning disc, 5 cm off its axis, by von Karman. SI units."""
    far = 30  # in thicknesses of the layer

    def slope(_, state):
        radial, radial_shear, swirl, swirl_shear, axial = state
        radial_bend = radial**2 - swirl**2 + axial * radial_shear
        swirl_bend = 2 * radial * swirl + axial * swirl_shear
        return far * np.array([radial_shear, radial_bend, swirl_shear, swirl_bend, -2 * radial])

    def ends(disc, outside):
        return disc[0], disc[2] - 1, disc[4], outside[0], outside[2]

    thickness = np.sqrt(p["nu"] / p["spin"])
    profiles = equilibrate(slope, ends, [0, 0, 0, 0, -0.9], z / (far * thickness))
    return 0.05 * p["spin"] * profiles[[0, 2]]


ROTATING_DISC = Family(
    name="rotating-disc",
    equations="""
        domain z in [0, inf)
        nu*u_zz = (u^2 - v^2)/0.05 + w*u_z
        nu*v_zz = 2*u*v/0.05 + w*v_z
        w_z = -2*u/0.05
    """,
    conditions="u = 0 at z = 0; v = 0.05*spin at z = 0; w = 0 at z = 0; u = 0 at z = inf; v = 0 at z = inf",
    ranges={"nu": (1e-5, 3e-5), "spin": (30, 90)},
    span=(0.002, 0.004),
    readings=(15, 80),
    series=[Series("u"), Series("v")],
    solve=rotating_disc,
    along="z",
)


def gas_core(t, p):
    """Petrophysics: gas slips through a tight plug and fills a closed vessel, by Klinkenberg. SI units."""

    def gauges(cells):
        _, width, volumes = finite_volumes(0.05, cells)
        storage = p["porosity"] * volumes[1:]
        storage[-1] += 0.01  # the vessel's volume over the plug's section

        def rate(time, inside):
            pressure = np.append(1e5 + 9e5 * (1 - np.exp(-time / 5)), inside)
            mobility = p["k"] * ((pressure[:-1] + pressure[1:]) / 2 + p["slip"]) / 1.8e-5
            return -np.diff(-mobility * np.diff(pressure) / width, append=0) / storage

        pressures = integrate(rate, np.full(cells, 1e5), t, ml=1, mu=1, atol=1e-4)
        return pressures[[cells // 2 - 1, -1]]

    return extrapolated(gauges, 60)


GAS_CORE = Family(
    name="gas-core",
    equations="""
        domain t, x in [0, 0.05]
        field p
        let flux = -k*(p + slip)*p_x/1.8e-5
        porosity*p_t + flux_x = 0
        let tap = p at x = 0.025
        let vessel = p at x = 0.05
    """,
    conditions="p = 1e5 at t = 0; p = 1e5 + 9e5*(1 - exp(-t/5)) at x = 0; 0.01*p_t = flux at x = 0.05",
    ranges={"k": (2e-17, 8e-17), "slip": (2e5, 6e5), "porosity": (0.06, 0.15)},
    span=(400, 1000),
    readings=(50, 400),
    series=[Series("tap"), Series("vessel")],
    solve=gas_core,
)


def nematic_cell(t, p):
    """Displays: the retardation of a 5 um liquid crystal cell, as 2 V is switched on and off. SI, nm."""

    def retardation(cells):
        _, width, volumes = finite_volumes(5e-6, cells)

        def rate(time, inside):
            bend = np.diff(inside, 2, prepend=p["pretilt"], append=p["pretilt"]) / width**2
            torque = 8.854e-12 * 10 * (2 / 5e-6) ** 2 if time <= 0.15 else 0
            return (p["K"] * bend + torque * np.sin(inside) * np.cos(inside)) / p["viscosity"]

        inside = integrate(rate, np.full(cells - 1, p["pretilt"]), t, switches=[0.15], ml=1, mu=1)
        tilt = np.pad(inside, [(1, 1), (0, 0)], constant_values=p["pretilt"])
        return 1e9 * p["birefringence"] * volumes @ np.cos(tilt) ** 2

    return [extrapolated(retardation, 40)]


NEMATIC_CELL = Family(
    name="nematic-cell",
    equations="""
        domain t, z in [0, 5e-6]
        let E = if(t < 0.15, 2, 0)/5e-6
        viscosity*tilt_t = K*tilt_zz + 8.854e-12*10*E^2*sin(tilt)*cos(tilt)
        let retardation = 1e9*birefringence*integral(cos(tilt)^2, z, 0, 5e-6)
    """,
    conditions="tilt = pretilt at t = 0; tilt = pretilt at z = 0; tilt = pretilt at z = 5e-6",
    ranges={
        "viscosity": (0.08, 0.2),
        "K": (7e-12, 1.4e-11),
        "birefringence": (0.1, 0.2),
        "pretilt": (0.03, 0.09),
    },
    span=(0.25, 0.4),
    readings=(80, 500),
    series=[Series("retardation")],
    solve=nematic_cell,
    samplings=NOT_LOGARITHMIC,
)

PROBED_DEPTHS = np.array([0, 0.2, 0.5, 1])


def photocuring(t, p):
    """3-D printing: a resin bleaches as it cures, and lets the unseen light reach deeper. mW/cm^2, mm, s."""

    def conversions(cells):
        nodes = np.linspace(0, 1, cells + 1)

        def rate(_, cured):
            absorbance = p["fresh"] * (1 - cured) + p["spent"] * cured
            light = 20 * np.exp(-cumulative_trapezoid(absorbance, nodes, initial=0))
            return p["k"] * light * (1 - cured)

        cured = integrate(rate, np.zeros(cells + 1), t)
        return cured[np.rint(PROBED_DEPTHS * cells).astype(int)]

    return extrapolated(conversions, 40)


PHOTOCURING = Family(
    name="photocuring",
    equations="""
        domain t, z in [0, 1]
        cured_t = k*light*(1 - cured)
        light_z = -(fresh*(1 - cured) + spent*cured)*light
    """,
    conditions="cured = 0 at t = 0; light = 20 at z = 0",
    ranges={"k": (0.008, 0.02), "fresh": (4, 8), "spent": (0.6, 1.5)},
    span=(50, 120),
    readings=(25, 200),
    series=sensors("cured", "z", PROBED_DEPTHS),
    solve=photocuring,
)

MOORINGS = np.arange(0, 1200, 100)
ROSSBY_MODES = {1: 6, 2: -8j, 3: 5, 4: 3j}  # complex amplitudes, by waves around the channel


def rossby_waves(t, p):
    """Ocean dynamics: sea level along a zonal channel, as planetary waves drift west. cm, km, days.

    `area` is the square of the deformation radius.
    """
    waves = 2 * np.pi * np.array(list(ROSSBY_MODES)) / 1200
    rates = (1j * p["beta"] * waves - p["friction"] * waves**2) / (waves**2 + 1 / p["area"])
    amplitudes = np.array(list(ROSSBY_MODES.values()))[:, None] * np.exp(np.outer(rates, t))
    return (np.exp(1j * np.outer(MOORINGS, waves)) @ amplitudes).real


ROSSBY_WAVES = Family(
    name="rossby-waves",
    equations="""
        domain t, x in [0, 1200]
        periodic x
        h_xxt - h_t/area + beta*h_x + friction*h_xx = 0
    """,
    conditions="h = 6*cos(pi*x/600) + 8*sin(pi*x/300) + 5*cos(pi*x/200) - 3*sin(pi*x/150) at t = 0",
    ranges={"area": (2500, 10_000), "beta": (1.5e-3, 1.9e-3), "friction": (0.002, 0.008)},
    span=(300, 700),
    readings=(30, 140),
    series=sensors("h", "x", MOORINGS),
    solve=rossby_waves,
    samplings=NOT_LOGARITHMIC,
    conditions_optional=True,
)

PIXELS = np.array([(x, y) for x in (-0.006, 0, 0.004) for y in (-0.003, 0, 0.005)])


def flash_spot(t, p):
    """Thermography: a laser spot spreads into a tilted ellipse on a thin carbon fibre panel. SI units."""
    diffusivity = np.array([[p["Dxx"], p["Dxy"]], [p["Dxy"], p["Dyy"]]])
    spread = 0.003**2 * np.eye(2) + 2 * diffusivity * t[:, None, None]
    distance = np.einsum("pi,tij,pj->pt", PIXELS, np.linalg.inv(spread), PIXELS)
    peak = p["rise"] * 0.003**2 / np.sqrt(np.linalg.det(spread))
    return peak * np.exp(-distance / 2 - p["loss"] * t)  # the edges are too far off to matter


FLASH_SPOT = Family(
    name="flash-spot",
    equations="""
        domain t, x in [-0.025, 0.025], y in [-0.025, 0.025]
        T_t = Dxx*T_xx + 2*Dxy*T_xy + Dyy*T_yy - loss*T
    """,
    conditions="""
        T = rise*exp(-(x^2 + y^2)/(2*0.003^2)) at t = 0
        T = 0 at x = -0.025; T = 0 at x = 0.025; T = 0 at y = -0.025; T = 0 at y = 0.025
    """,
    ranges={
        "Dxx": (2e-6, 3.5e-6),
        "Dyy": (1e-6, 1.8e-6),
        "Dxy": (4e-7, 1e-6),
        "loss": (0.015, 0.05),
        "rise": (8, 25),
    },
    span=(6, 12),
    readings=(30, 150),
    series=[Series("T", {"x": float(x), "y": float(y)}) for x, y in PIXELS],
    solve=flash_spot,
)

FAMILIES = [
    WINDKESSEL,
    PHUGOID,
    BOUNCING_BALL,
    XENOGRAFT,
    CUT_LEAF,
    MEMRISTOR,
    ROTATING_DISC,
    GAS_CORE,
    NEMATIC_CELL,
    PHOTOCURING,
    ROSSBY_WAVES,
    FLASH_SPOT,
]
