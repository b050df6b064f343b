"""Round 9: steady fields in a plane. Walls, islands, dams, tissue, cables and rivers."""

from dataclasses import replace

import numpy as np
import shapely
import skfem
from planes import between, blocks, disc, edge, graded, load, mass, nodes_on, reader, solve, stiffness
from scipy.special import expit
from trials import Family, Scattered, Series, UnknownFunction


def moved(basis, move):
    """The same cells, with each node at move(x, y)."""
    return skfem.Basis(replace(basis.mesh, doflocs=np.array(move(*basis.mesh.doflocs))), basis.elem)


def absorbed(basis, conductance, drive, sink, start, fixed=()):
    """Newton's method for conductance @ u + sink(u) = drive. `sink` gives its value and its slope."""
    u = np.full(basis.N, float(start))
    for _ in range(50):
        value, slope = sink(np.asarray(basis.interpolate(u)))
        step = solve(conductance + mass(basis, slope), drive - conductance @ u - load(basis, value), fixed)
        u += step
        if np.abs(step).max() < 1e-6 * start:
            return u
    raise RuntimeError("Newton's method did not converge")


def in_wall(x, y):
    return (x < 0.36) | (y < 0.36)


def wall_corner(at, p, cells=24):
    """Building physics: the corner of a brick wall with wool outside, on a frosty day. m, W, Celsius."""
    nodes = graded([0, 0.12, 0.36, 1], cells)
    basis = blocks(nodes, nodes, in_wall)
    outside = edge(basis, lambda x, y: np.minimum(x, y) < 1e-9)
    inside = edge(basis, lambda x, y: np.isclose(np.minimum(x, y), 0.36))
    matrix = stiffness(basis, lambda x, y: np.where(np.minimum(x, y) < 0.12, p["k_wool"], 0.8))
    matrix += mass(outside, 25) + mass(inside, p["h"])
    return [reader(basis, **at) @ solve(matrix, load(outside, 25 * -5) + load(inside, p["h"] * 20))]


WALL_CORNER = Family(
    name="wall-corner",
    equations="""
        domain x in [0, 1], y in [0, 1]
        where x <= 0.36 or y <= 0.36
        let K = if(x < 0.12 or y < 0.12, k_wool, 0.8)
        div(K*grad(T)) = 0
    """,
    conditions="""
        K*dn(T) = 25*(-5 - T) at x = 0 or y = 0
        dn(T) = 0 at x = 1 or y = 1
        K*dn(T) = h*(20 - T) at boundary
    """,
    ranges={"k_wool": (0.03, 0.09), "h": (3, 9)},
    span=Scattered({"x": (0, 1), "y": (0, 1)}, in_wall),
    readings=(40, 600),
    series=[Series("T")],
    solve=wall_corner,
)

COAST = np.array([2900 + 1100j, 2300 + 2300j, 1300 + 1950j, 200 + 2100j, 100 + 700j, 1500 + 50j])
SHORE = np.array([1750 + 1100j, 1600 + 1350j, 1350 + 1300j, 1100 + 1350j, 1050 + 950j, 1450 + 800j])
LAKE = shapely.Polygon(np.c_[SHORE.real, SHORE.imag])
ISLAND = shapely.Polygon(np.c_[COAST.real, COAST.imag], [LAKE.exterior])


def island(at, p, cells=28):
    """Hydrogeology: rain and a well on an island with a lake. The squared head is linear. m, days."""

    def well(x, y):
        return 300 / (np.pi * p["K"]) * np.log(np.hypot(x - 2200, y - 1500))

    basis = between(SHORE, COAST, cells)
    rim = basis.get_dofs().flatten()
    x, y = basis.doflocs[:, rim]
    level = np.where(shapely.dwithin(LAKE, shapely.points(x, y), 1), 21.0, 20.0)
    rest = solve(stiffness(basis), load(basis, 2 * p["rain"] / p["K"]), rim, level**2 - well(x, y))
    return [np.sqrt(reader(basis, **at) @ rest + well(**at))]


ISLAND_AQUIFER = Family(
    name="island-aquifer",
    equations="""
        domain x, y
        shape island, lake
        where inside(island)
        div(K*h*grad(h)) + rain = 300*delta(x - 2200, y - 1500)
    """,
    conditions="h = 21 at edge(lake); h = 20 at boundary",
    ranges={"K": (4, 15), "rain": (8e-4, 2.5e-3)},
    span=Scattered({"x": (0, 3000), "y": (0, 2400)}, lambda x, y: shapely.contains_xy(ISLAND, x, y)),
    readings=(20, 150),
    series=[Series("h")],
    solve=island,
    inputs={"island": ISLAND, "lake": LAKE},
)

LENS = {"x": [19, 31, 33.5, 21.5], "y": [5, 5, 10, 10]}


def dam_seepage(at, p, cells=32):
    """Geotechnics: piezometers in sand under a weir, around a leaning lens of silt. m, days."""

    def lean(x, y):
        return x + np.interp(x, [0, 24, 36, 60], [0, 1, 1, 0]) * (y - 15) / 2, y

    basis = moved(blocks(graded([0, 24, 36, 60], cells, 3.5), graded([0, 5, 10, 15], cells, 3.5)), lean)
    lens = shapely.Polygon(zip(*LENS.values(), strict=True))
    matrix = stiffness(basis, lambda x, y: np.where(shapely.contains_xy(lens, x, y), p["K_silt"], 12))
    wet = nodes_on(basis, lambda x, y: (y > 15 - 1e-9) & (abs(x - 30) > 6))
    heads = np.where(basis.doflocs[0, wet] < 30, p["pool"], 16)
    return [reader(basis, **at) @ solve(matrix, basis.zeros(), wet, heads)]


DAM_SEEPAGE = Family(
    name="dam-seepage",
    equations="""
        domain x in [0, 60], y in [0, 15]
        shape lens
        div(if(inside(lens), K_silt, 12)*grad(h)) = 0
    """,
    conditions="""
        h = pool at y = 15 and x < 24
        h = 16 at y = 15 and x > 36
        dn(h) = 0 at boundary
    """,
    ranges={"K_silt": (1, 5), "pool": (19, 24)},
    span=Scattered({"x": (10, 50), "y": (0, 15)}),
    readings=(30, 300),
    series=[Series("h")],
    solve=dam_seepage,
    inputs={"lens": LENS},
)


def outline(x, y):
    """How far the slice reaches from the middle of the picture, in the direction of a point."""
    angle = np.arctan2(y, x)
    return 400 * (1 + 0.2 * np.cos(2 * angle) + 0.12 * np.sin(3 * angle))


def photograph():
    """Grey levels at pixels of 5 micrometres, with an edge that is a little out of focus."""
    x, y = np.reshape(np.meshgrid(np.arange(-600, 601, 5.0), np.arange(-500, 501, 5.0)), (2, -1))
    return {"x": x, "y": y, "mask": expit((outline(x, y) - np.hypot(x, y)) / 6)}


def tissue_slice(at, p, cells=40):
    """Physiology: oxygen in a slice whose outline comes from a photograph. Micrometres, s, mmHg."""
    basis = moved(disc(cells), lambda x, y: outline(x, y) * np.array([x, y]))

    def uptake(c):
        return p["V"] * c / (p["Km"] + abs(c)), p["V"] * p["Km"] / (p["Km"] + abs(c)) ** 2

    c = absorbed(basis, stiffness(basis, 2000), 0, uptake, 150, basis.get_dofs().flatten())
    return [reader(basis, **at) @ c]


TISSUE_SLICE = Family(
    name="tissue-slice",
    equations="""
        domain x in [-600, 600], y in [-500, 500]
        input mask(x, y)
        where mask > 0.5
        2000*lap(c) = V*c/(Km + c)
    """,
    conditions="c = 150 at boundary",
    ranges={"V": (10, 20), "Km": (10, 30)},
    span=Scattered({"x": (-600, 600), "y": (-500, 500)}, lambda x, y: np.hypot(x, y) < outline(x, y) - 5),
    readings=(100, 1500),
    series=[Series("c")],
    solve=tissue_slice,
    inputs={"mask": photograph()},
)

CHANNELS = np.array([0.05, -0.03 + 0.04j, -0.02 - 0.06j])


def cooled_block(at, p, order=24):
    """Reactors: a round block that heats itself, with three bores of 6 mm for water. By multipoles. SI."""
    powers = np.arange(1, order + 1)

    def terms(z):
        """Analytic functions, whose real parts are harmonic, and their derivatives."""
        z, near = z[:, None], powers[:6]
        pairs = [((z / 0.1) ** powers, powers / z)] + [
            ((0.003 / (z - c)) ** near, -near / (z - c)) for c in CHANNELS
        ]
        values = np.hstack([value for value, _ in pairs])
        slopes = np.hstack([value * rate for value, rate in pairs])
        return (
            np.hstack([z**0, np.log(z - CHANNELS), values, 1j * values]),
            np.hstack([0 * z, 1 / (z - CHANNELS), slopes, 1j * slopes]),
        )

    circle, bowl = np.exp(2j * np.pi * np.arange(128) / 128), -2e5 / (4 * p["k"])
    z = np.concatenate([0.1 * circle, *(centre + 0.003 * circle for centre in CHANNELS)])
    normal, film = np.r_[circle, np.tile(-circle, 3)], np.repeat([0, 1, 1, 1], 128) * p["h"] / p["k"]
    values, slopes = terms(z)
    matrix = (slopes * normal[:, None] + film[:, None] * values).real
    weights = np.linalg.lstsq(matrix, -bowl * (2 * (z.conj() * normal).real + film * abs(z) ** 2))[0]
    z = at["x"] + 1j * at["y"]
    return [15 + bowl * abs(z) ** 2 + terms(z)[0].real @ weights]


def in_block(x, y):
    return (np.hypot(x, y) < 0.1) & (abs(x + 1j * y - CHANNELS[:, None]).min(axis=0) > 0.003)


COOLED_BLOCK = Family(
    name="cooled-block",
    equations="""
        domain x in [-0.1, 0.1], y in [-0.1, 0.1]
        const bore = 0.003
        where x^2 + y^2 <= 0.1^2
        where (x - 0.05)^2 + y^2 >= bore^2
        where (x + 0.03)^2 + (y - 0.04)^2 >= bore^2
        where (x + 0.02)^2 + (y + 0.06)^2 >= bore^2
        k*lap(T) + 2e5 = 0
    """,
    conditions="dn(T) = 0 at x^2 + y^2 = 0.1^2; k*dn(T) + h*(T - 15) = 0 at boundary",
    ranges={"k": (15, 60), "h": (2000, 8000)},
    span=Scattered({"x": (-0.1, 0.1), "y": (-0.1, 0.1)}, in_block),
    readings=(40, 800),
    series=[Series("T")],
    solve=cooled_block,
)


def buried_cable(at, p):
    """Utilities: short probes in the soil look for a power cable below them. By its image. m, W, Celsius."""
    direct, mirrored = (np.hypot(at["x"] - p["offset"], at["y"] - sign * p["depth"]) for sign in (1, -1))
    return [10 + p["loss"] / (2 * np.pi * 1.2) * np.log(mirrored / direct)]


BURIED_CABLE = Family(
    name="buried-cable",
    equations="""
        domain x in (-inf, inf), y in [0, inf)
        -1.2*lap(T) = loss*delta(x - offset, y - depth)
    """,
    conditions="T = 10 at y = 0; T = 10 at y = inf; T = 10 at x = -inf; T = 10 at x = inf",
    ranges={"loss": (20, 90), "offset": (1, 3), "depth": (0.8, 1.5)},
    span=Scattered({"x": (0, 4), "y": (0.1, 0.6)}),
    readings=(15, 120),
    series=[Series("T")],
    solve=buried_cable,
)


def river_outfall(at, p):
    """Water quality: a decaying effluent spreads across a river 30 m wide and 2 m deep. m, s, g."""
    across = np.pi * np.arange(200)[:, None] / 30
    root = np.sqrt(0.4**2 + 4 * 1.5 * (p["decay"] + p["Dy"] * across**2))
    modes = np.cos(6 * across) * np.cos(across * at["y"]) * np.exp((0.4 - root) / 3 * at["x"]) / root
    return [50 / (2 * 30) * (2 * modes.sum(axis=0) - modes[0])]


RIVER_OUTFALL = Family(
    name="river-outfall",
    equations="""
        domain x in [-100, 1000], y in [0, 30]
        0.4*c_x = 1.5*c_xx + Dy*c_yy - decay*c + (50/2)*delta(x, y - 6)
    """,
    conditions="c = 0 at x = -100; dn(c) = 0 at boundary",
    ranges={"Dy": (0.02, 0.1), "decay": (1e-4, 6e-4)},
    span=Scattered({"x": (20, 900), "y": (0, 30)}),
    readings=(30, 300),
    series=[Series("c")],
    solve=river_outfall,
)


def heated_floor(at, p):
    """Heating: one pitch of pipes in a screed under 15 mm of wood, by cosines along the floor. SI."""
    k, y, m = p["k_screed"], at["y"], 2 * np.pi * np.arange(1, 100)[:, None] / 0.2
    wood, screed = np.clip(0.08 - y, 0, 0.015), np.clip(0.065 - y, 0, None)  # how much of each lies above
    mean = 12 / 0.2 * (1 / p["h"] + wood / 0.15 + screed / k)

    def downwards(wood, screed):
        """Each cosine's temperature and upward flux, if the surface has 1."""
        T, flux = 1, p["h"]
        for depth, stiff in ((wood, 0.15 * m), (screed, k * m)):
            cosh, sinh = np.cosh(m * depth), np.sinh(m * depth)
            T, flux = T * cosh + flux / stiff * sinh, flux * cosh + T * stiff * sinh
        return T, flux

    T, flux = downwards(0.015, 0.045)
    surface = 2 * 12 / 0.2 / (flux + T * k * m * np.tanh(0.02 * m))
    return [20 + mean + np.sum(surface * downwards(wood, screed)[0] * np.cos(m * (at["x"] - 0.05)), axis=0)]


HEATED_FLOOR = Family(
    name="heated-floor",
    equations="""
        domain x in [0, 0.2], y in [0, 0.08]
        periodic x
        let K = if(y < 0.065, k_screed, 0.15)
        div(K*grad(T)) + 12*delta(x - 0.05, y - 0.02) = 0
    """,
    conditions="T_y = 0 at y = 0; -K*T_y = h*(T - 20) at y = 0.08",
    ranges={"k_screed": (0.8, 2), "h": (8, 13)},
    span=Scattered({"x": (0, 0.2), "y": (0.025, 0.08)}),
    readings=(20, 200),
    series=[Series("T")],
    solve=heated_floor,
)


def in_radiator(x, y):
    return (y > 0.1) | (abs(x) < 0.03)


def radiator(at, p, cells=20):
    """Spacecraft: a T of 2 mm sheet takes 40 W at its foot and radiates from both faces. SI."""
    basis = blocks(graded([-0.25, -0.03, 0.03, 0.25], cells), graded([0, 0.1, 0.3], cells), in_radiator)
    glow, heat = 2 * 5.67e-8 * p["emissivity"], load(edge(basis, lambda x, y: y < 1e-9), 40 / 0.06)
    conductance = stiffness(basis, 0.002 * p["k"])
    T = absorbed(basis, conductance, heat, lambda T: (glow * (T**4 - 90**4), 4 * glow * T**3), 280)
    return [reader(basis, **at) @ T]


RADIATOR = Family(
    name="radiator",
    equations="""
        domain x in [-0.25, 0.25], y in [0, 0.3]
        where y >= 0.1 or -0.03 <= x <= 0.03
        0.002*k*lap(T) = 2*5.67e-8*emissivity*(T^4 - 90^4)
    """,
    conditions="0.002*0.06*k*dn(T) = 40 at y = 0; dn(T) = 0 at boundary",
    ranges={"k": (120, 390), "emissivity": (0.5, 0.92)},
    span=Scattered({"x": (-0.25, 0.25), "y": (0, 0.3)}, in_radiator),
    readings=(60, 2000),
    series=[Series("T")],
    solve=radiator,
)


def jet_film(x, p):
    return p["base"] + p["peak"] * np.exp(-(((x - 0.045) / p["reach"]) ** 2))


def jet_cooling(at, p, cells=40):
    """Heat transfer: a jet cools a steel bar of trapezoid section that is heated from below. SI."""
    basis = blocks(np.linspace(-1, 1, 2 * cells + 1), np.linspace(0, 0.02, cells // 2 + 1))
    basis = moved(basis, lambda x, y: (0.05 + x * (0.03 + y), y))
    top, bottom = edge(basis, lambda x, y: y > 0.02 - 1e-9), edge(basis, lambda x, y: y < 1e-9)
    matrix = stiffness(basis, 16) + mass(top, lambda x, y: jet_film(x, p))
    return [20 + reader(basis, **at) @ solve(matrix, load(bottom, 4e4))]


JET_COOLING = Family(
    name="jet-cooling",
    equations="""
        domain x in [0, 0.1], y in [0, 0.02]
        where x + y >= 0.02 and x - y <= 0.08
        lap(T) = 0
    """,
    conditions="16*dn(T) = 4e4 at y = 0; 16*dn(T) + h*(T - 20) = 0 at y = 0.02; dn(T) = 0 at boundary",
    ranges={},
    span=Scattered({"x": (0, 0.1), "y": (0, 0.02)}, lambda x, y: abs(x - 0.05) < 0.03 + y),
    readings=(80, 800),
    series=[Series("T")],
    solve=jet_cooling,
    function=UnknownFunction(
        name="h",
        coordinate="x",
        ranges={"base": (200, 500), "peak": (800, 2500), "reach": (0.01, 0.02)},
        curve=jet_film,
        judged_on=(0.01, 0.09),
        error_limit=0.15,
        typical=(200, 3000),
    ),
)


def elastography(at, p):
    """Imaging: shear waves of 60 Hz cross an oval region of a liver, from sources that nobody knows. SI."""
    number, angles = 2 * np.pi * 60 * np.sqrt(1000 / p["G"]), np.array([[0.2], [1.1], [2.7], [4.4]])
    phases = number * (at["x"] * np.cos(angles) + at["y"] * np.sin(angles)) + 3 * angles
    return [1e-6 * np.array([20, 9, 6, 4]) @ np.cos(phases)]


ELASTOGRAPHY = Family(
    name="elastography",
    equations="""
        domain x in [-0.05, 0.05], y in [-0.03, 0.03]
        where (x/0.05)^2 + (y/0.03)^2 <= 1
        G*lap(u) + 1000*(2*pi*60)^2*u = 0
    """,
    conditions="",
    ranges={"G": (2000, 8000)},
    span=Scattered({"x": (-0.05, 0.05), "y": (-0.03, 0.03)}, lambda x, y: np.hypot(x / 0.05, y / 0.03) < 1),
    readings=(300, 2500),
    series=[Series("u")],
    solve=elastography,
)

FAMILIES = [
    WALL_CORNER,
    ISLAND_AQUIFER,
    DAM_SEEPAGE,
    TISSUE_SLICE,
    COOLED_BLOCK,
    BURIED_CABLE,
    RIVER_OUTFALL,
    HEATED_FLOOR,
    RADIATOR,
    JET_COOLING,
    ELASTOGRAPHY,
]
