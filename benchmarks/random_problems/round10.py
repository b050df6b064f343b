"""Round 10: shapes with time, with several fields, or in three dimensions."""

import numpy as np
import scipy.sparse as sp
from planes import blocks, edge, graded, load, mass, nodes_on, reader, slopes, solve, step_response, stiffness
from scipy.interpolate import RectBivariateSpline
from scipy.optimize import brentq
from scipy.sparse.linalg import splu
from scipy.special import exp1, j0, j1, jn_zeros, jv
from skfem import BilinearForm, ElementTriP1
from solvers import extrapolated, integrate
from trials import NOT_LOGARITHMIC, Family, Scattered, Series


def probes(column, names, places, **fixed):
    """One column, read at several places that have several coordinates."""
    return [Series(column, dict(zip(names, place, strict=True)) | fixed) for place in places]


def cylinder_roots(biot, count=200):
    """The roots of a*J1(a) = biot*J0(a)."""
    ends = zip(np.r_[0, jn_zeros(1, count - 1)], jn_zeros(0, count), strict=True)
    return np.array([brentq(lambda a: a * j1(a) - biot * j0(a), *pair, xtol=1e-14) for pair in ends])


PUMPED = {"north": (60.0, 40.0, 900.0), "south": (110.0, -30.0, 1400.0)}
PIEZOMETERS = [(30.0, 10.0), (85.0, 25.0), (70.0, -45.0), (140.0, 5.0)]


def riverside_wells(t, p):
    """Hydrogeology: two pumping tests beside a river, in an anisotropic aquifer. By images. m, days."""

    def theis(x, y):
        return exp1(p["S"] * (x**2 / p["Tx"] + y**2 / p["Ty"]) / (4 * t)) / (
            4 * np.pi * np.sqrt(p["Tx"] * p["Ty"])
        )

    return [
        Q * (theis(x - a, y - b) - theis(x + a, y - b)) for a, b, Q in PUMPED.values() for x, y in PIEZOMETERS
    ]


RIVERSIDE_WELLS = Family(
    name="riverside-wells",
    equations="""
        domain t, x in [0, inf), y in (-inf, inf)
        runs by well
        const xw, yw, Q per run
        S*s_t = Tx*s_xx + Ty*s_yy + Q*delta(x - xw, y - yw)
    """,
    conditions="s = 0 at t = 0; s = 0 at boundary",
    ranges={"S": (0.01, 0.1), "Tx": (300, 1200), "Ty": (150, 600)},
    span=(1, 5),
    readings=(15, 100),
    series=[
        series
        for name, (a, b, Q) in PUMPED.items()
        for series in probes("s", "xy", PIEZOMETERS, well=name, xw=a, yw=b, Q=Q)
    ],
    solve=riverside_wells,
)


def drying_log(t, p):
    """Timber: half a log dries with its sawn face sealed, on a balance and with one probe. m, hours, kg."""
    a = cylinder_roots(p["beta"] * 0.06 / p["D"])
    modes = (2 * j1(a) / (a * (j0(a) ** 2 + j1(a) ** 2)))[:, None] * np.exp(
        -np.outer(a**2, p["D"] * t / 0.06**2)
    )
    return np.pi * 0.06**2 / 2 * (60 + 240 * (2 * j1(a) / a) @ modes), 60 + 240 * j0(a * 0.025 / 0.06) @ modes


DRYING_LOG = Family(
    name="drying-log",
    equations="""
        domain t, x in [-0.06, 0.06], y in [0, 0.06]
        where x^2 + y^2 <= 0.06^2
        c_t = D*lap(c)
        let water = integral(integral(c, x, -0.06, 0.06), y, 0, 0.06)
        let probe = c at x = 0.015 and y = 0.02
    """,
    conditions="c = 300 at t = 0; dn(c) = 0 at y = 0; D*dn(c) = beta*(60 - c) at boundary",
    ranges={"D": (1e-6, 4e-6), "beta": (1e-4, 5e-4)},
    span=(400, 1200),
    readings=(20, 300),
    series=[Series("water"), Series("probe")],
    solve=drying_log,
)

THERMOCOUPLES = [(0.0, 0.045), (0.008, 0.03), (0.0, 0.01), (0.035, 0.012)]


def heated_stud(t, p, cells=20):
    """Machine parts: a flange with a stud, heated at the stud's tip and cooled by air. Axisymmetric. SI."""
    r, z = graded([0, 0.01, 0.04], cells), graded([0, 0.015, 0.05], cells)
    basis = blocks(r, z, lambda r, z: (r < 0.01) | (z < 0.015))
    tip, rest = edge(basis, lambda r, z: z > 0.05 - 1e-9), edge(basis, lambda r, z: z < 0.05 - 1e-9)
    conductance = stiffness(basis, lambda r, z: p["k"] * r) + mass(rest, lambda r, z: p["h"] * r)
    capacity, heat = mass(basis, lambda r, z: p["C"] * r), load(tip, lambda r, z: 5e4 * r)
    return 20 + step_response(capacity, conductance, heat, reader(basis, *np.transpose(THERMOCOUPLES)), t)


HEATED_STUD = Family(
    name="heated-stud",
    equations="""
        domain t, r in [0, 0.04], z in [0, 0.05]
        where r <= 0.01 or z <= 0.015
        C*T_t = k*(T_rr + T_r/r + T_zz)
    """,
    conditions="""
        T = 20 at t = 0
        T_r = 0 at r = 0
        k*T_z = 5e4 at z = 0.05
        k*dn(T) + h*(T - 20) = 0 at boundary
    """,
    ranges={"k": (15, 60), "C": (3e6, 4e6), "h": (20, 90)},
    span=(600, 2000),
    readings=(30, 400),
    series=probes("T", "rz", THERMOCOUPLES),
    solve=heated_stud,
)


def closing_wound(at, p):
    """Cell biology: a film of a round gap that closes in a well. Finite volumes in the radius. mm, hours."""
    times, radii = np.linspace(0, 48, 97), np.linspace(0, 1, 101)

    def on_rings(cells):
        r, width = np.linspace(0, 1, cells + 1, retstep=True)
        faces = r[:-1] + width / 2
        areas, start = np.diff(np.r_[0, faces, 1] ** 2) / 2, 0.3 * (1 + np.tanh((r**2 - 0.25) / 0.1))

        def rate(_, u):
            return np.diff(np.r_[0, p["D"] * faces * np.diff(u) / width, 0]) / areas + p["growth"] * u * (
                1 - u
            )

        return np.c_[start, integrate(rate, start, times[1:], ml=1, mu=1)][:: cells // 100]

    return [
        RectBivariateSpline(radii, times, extrapolated(on_rings, 100)).ev(np.hypot(at["x"], at["y"]), at["t"])
    ]


CLOSING_WOUND = Family(
    name="closing-wound",
    equations="""
        domain t in [0, 48], x in [-1, 1], y in [-1, 1]
        where x^2 + y^2 <= 1
        u_t = D*lap(u) + growth*u*(1 - u)
    """,
    conditions="u = 0.3*(1 + tanh((x^2 + y^2 - 0.25)/0.1)) at t = 0; dn(u) = 0 at boundary",
    ranges={"D": (5e-4, 2e-3), "growth": (0.03, 0.07)},
    span=Scattered({"t": (0, 48), "x": (-1, 1), "y": (-1, 1)}, lambda t, x, y: np.hypot(x, y) < 1),
    readings=(800, 5000),
    series=[Series("u")],
    solve=closing_wound,
    conditions_optional=True,
)

SPOTS = [(0.05, 0.0), (-0.08, 0.06), (0.02, -0.11)]


def struck_drum(t, p):
    """Acoustics: a soft mallet strikes a drumhead off centre, and lasers follow three spots. By modes. SI."""
    nodes, weights = np.polynomial.legendre.leggauss(60)
    r, angle = 0.09 * (nodes[:, None] + 1), 2 * np.pi * np.arange(64) / 64
    blow = 2 * (1 - r**2 / 0.18**2) * np.exp(-(abs(r * np.exp(1j * angle) - 0.05) ** 2) / 0.06**2)
    spots, total = np.array(SPOTS) @ [[1], [1j]], 0
    for m in range(12):
        roots = jn_zeros(m, 16)
        ring = (blow * np.cos(m * angle)).mean(axis=1) * (2 if m else 1)
        speeds = (
            (0.09 * weights * r[:, 0] * ring)
            @ jv(m, roots * r / 0.18)
            / (0.18**2 / 2 * jv(m + 1, roots) ** 2)
        )
        rates = np.sqrt((p["c"] * roots / 0.18) ** 2 - p["damping"] ** 2 / 4)
        shapes = jv(m, roots * abs(spots) / 0.18) * np.cos(m * np.angle(spots))
        total += (shapes * speeds / rates) @ np.sin(np.outer(rates, t))
    return total * np.exp(-p["damping"] * t / 2)


STRUCK_DRUM = Family(
    name="struck-drum",
    equations="""
        domain t, x in [-0.18, 0.18], y in [-0.18, 0.18]
        where x^2 + y^2 <= 0.18^2
        w_tt + damping*w_t = c^2*lap(w)
    """,
    conditions="""
        w = 0 at t = 0
        w_t = 2*(1 - (x^2 + y^2)/0.18^2)*exp(-((x - 0.05)^2 + y^2)/0.06^2) at t = 0
        w = 0 at boundary
    """,
    ranges={"c": (70, 120), "damping": (60, 200)},
    span=(0.01, 0.02),
    readings=(100, 600),
    series=probes("w", "xy", SPOTS),
    solve=struck_drum,
    samplings=NOT_LOGARITHMIC,
)

PLANE_STRESS = """
    field u, v
    let sxx = E/(1 - nu^2)*(u_x + nu*v_y)
    let syy = E/(1 - nu^2)*(v_y + nu*u_x)
    let sxy = E/(2*(1 + nu))*(u_y + v_x)
    sxx_x + sxy_y = 0
    sxy_x + syy_y = 0
"""


def pressed_ring(at, p):
    """Materials testing: image correlation on a quarter of a ring with 8 MPa in its bore, by Lamé. SI."""
    strain = 8e6 * 0.02**2 / (0.05**2 - 0.02**2) / p["E"]
    strain *= 1 - p["nu"] + (1 + p["nu"]) * 0.05**2 / (at["x"] ** 2 + at["y"] ** 2)
    return strain * at["x"], strain * at["y"]


PRESSED_RING = Family(
    name="pressed-ring",
    equations="domain x in [0, 0.05], y in [0, 0.05]; where 0.02^2 <= x^2 + y^2 <= 0.05^2" + PLANE_STRESS,
    conditions="""
        u = 0 at x = 0; sxy = 0 at x = 0
        v = 0 at y = 0; sxy = 0 at y = 0
        sxx*x + sxy*y = -8e6*x at x^2 + y^2 = 0.02^2; sxy*x + syy*y = -8e6*y at x^2 + y^2 = 0.02^2
        sxx*x + sxy*y = 0 at x^2 + y^2 = 0.05^2; sxy*x + syy*y = 0 at x^2 + y^2 = 0.05^2
    """,
    ranges={"E": (2e9, 4e9), "nu": (0.3, 0.42)},
    span=Scattered({"x": (0, 0.05), "y": (0, 0.05)}, lambda x, y: abs(np.hypot(x, y) - 0.035) < 0.015),
    readings=(100, 2000),
    series=[Series("u"), Series("v")],
    solve=pressed_ring,
)


def in_bracket(x, y):
    return (x < 40) | (y > 60)


def bracket(at, p, cells=28):
    """Structures: image correlation on an angle clamped at its foot and loaded at its tip. mm, MPa."""
    basis = blocks(graded([0, 40, 70, 100], cells, 3.5), graded([0, 60, 100], cells, 3.5), in_bracket)
    (xx, xy), (yx, yy) = ([slopes(basis, i, j) for j in range(2)] for i in range(2))
    nu, shear = p["nu"], (1 - p["nu"]) / 2
    matrix = sp.block_array(
        [[xx + shear * yy, nu * xy + shear * yx], [nu * yx + shear * xy, yy + shear * xx]]
    )
    weight = load(edge(basis, lambda x, y: (y > 100 - 1e-9) & (x > 70)), -10)
    foot = nodes_on(basis, lambda x, y: y < 1e-9)
    both = solve(
        p["E"] / (1 - nu**2) * matrix.tocsr(), np.r_[0 * weight, weight], np.r_[foot, foot + basis.N]
    )
    return (reader(basis, **at) @ both.reshape(2, -1).T).T


BRACKET = Family(
    name="bracket",
    equations="domain x in [0, 100], y in [0, 100]; where x <= 40 or y >= 60" + PLANE_STRESS,
    conditions="""
        u = 0 at y = 0; v = 0 at y = 0
        syy = if(x > 70, -10, 0) at y = 100
        syy = 0 at y = 60 and x > 40
        sxx = 0 at x = 0 or x = 100 or x = 40 and y < 60
        sxy = 0 at x = 0 or x = 100 or x = 40 and y < 60 or y = 100 or y = 60 and x > 40
    """,
    ranges={"E": (6e4, 2.1e5), "nu": (0.25, 0.36)},
    span=Scattered({"x": (0, 100), "y": (0, 100)}, in_bracket),
    readings=(200, 2000),
    series=[Series("u"), Series("v")],
    solve=bracket,
)


def in_channel(x, y):
    return (x > 2e-4) | (y > 1e-4)


def stepped_channel(at, p, cells=28):
    """Microfluidics: velocimetry and pressure where a slit widens. Taylor and Hood's pair, in 0.1 mm. SI."""
    basis = blocks(
        graded([0, 2, 4, 10], cells, 3), graded([0, 1, 2], cells, 3), lambda x, y: (x > 2) | (y > 1)
    )
    linear, viscous = basis.with_element(ElementTriP1()), stiffness(basis)
    by_x, by_y = (BilinearForm(lambda u, q, _, i=i: -u.grad[i] * q).assemble(basis, linear) for i in range(2))
    matrix = sp.block_array([[viscous, None, by_x.T], [None, viscous, by_y.T], [by_x, by_y, None]]).tocsr()
    walls, rim = nodes_on(basis, lambda x, y: x < 10 - 1e-9), basis.get_dofs().flatten()
    x, y = basis.doflocs[:, walls]
    values = np.r_[np.where(x < 1e-9, 6 * (y - 1) * (2 - y), 0), 0 * rim]
    fixed = np.r_[walls, rim + basis.N]
    flow = solve(matrix, np.zeros(matrix.shape[0]), fixed, values, lambda part: splu(part.tocsc()).solve)
    u, v, pressure = np.split(p["U"] * flow, [basis.N, 2 * basis.N])
    read, coarse = (reader(space, 1e4 * at["x"], 1e4 * at["y"]) for space in (basis, linear))
    return read @ u, read @ v, 1e4 * p["mu"] * (coarse @ pressure)


STEPPED_CHANNEL = Family(
    name="stepped-channel",
    equations="""
        domain x in [0, 1e-3], y in [0, 2e-4]
        where x >= 2e-4 or y >= 1e-4
        field u, v, p
        mu*lap(u) = p_x
        mu*lap(v) = p_y
        u_x + v_y = 0
    """,
    conditions="""
        u = 6*U*(y - 1e-4)*(2e-4 - y)/1e-8 at x = 0
        u_x = 0 at x = 1e-3; p = 0 at x = 1e-3
        u = 0 at boundary; v = 0 at boundary
    """,
    ranges={"mu": (1e-3, 2e-2), "U": (5e-4, 5e-3)},
    # Nothing is read within 15 micrometres of the step's edge, where the pressure has no bound.
    span=Scattered(
        {"x": (0, 1e-3), "y": (0, 2e-4)},
        lambda x, y: in_channel(x, y) & (np.hypot(x - 2e-4, y - 1e-4) > 1.5e-5),
    ),
    readings=(50, 600),
    series=[Series("u"), Series("v"), Series("p")],
    solve=stepped_channel,
)


def chip_on_block(at, p, terms=120):
    """Electronics: a chip of 10 mm gives 30 W to a block on a cold plate. By cosines in both widths. SI."""
    a, b = np.pi * np.arange(terms) / 0.04, np.pi * np.arange(terms) / 0.03

    def share(number, low, high, width):
        """The cosine series of 1 between low and high."""
        ends = high * np.sinc(number * high / np.pi) - low * np.sinc(number * low / np.pi)
        return np.where(number > 0, 2, 1) * ends / width

    flux = 3e5 * np.outer(share(a, 0.01, 0.02, 0.04), share(b, 0.01, 0.02, 0.03))
    m = np.maximum(np.hypot(a[:, None], b), 1e-4)  # as good as 0 for the mean
    film = p["h"] / (p["k"] * m)
    flux /= p["k"] * m * (np.sinh(0.01 * m) + film * np.cosh(0.01 * m))
    rows = zip(at["x"], at["y"], at["z"], strict=True)
    return [
        [
            25 + np.cos(a * x) @ (flux * (np.cosh(m * z) + film * np.sinh(m * z))) @ np.cos(b * y)
            for x, y, z in rows
        ]
    ]


CHIP_ON_BLOCK = Family(
    name="chip-on-block",
    equations="""
        domain x in [0, 0.04], y in [0, 0.03], z in [0, 0.01]
        lap(T) = 0
    """,
    conditions="""
        k*dn(T) = 3e5 at z = 0.01 and 0.01 < x < 0.02 and 0.01 < y < 0.02
        k*dn(T) + h*(T - 25) = 0 at z = 0
        dn(T) = 0 at boundary
    """,
    ranges={"k": (50, 200), "h": (1000, 5000)},
    span=Scattered({"x": (0, 0.04), "y": (0, 0.03), "z": (0, 0.009)}),
    readings=(15, 120),
    series=[Series("T")],
    solve=chip_on_block,
)

NEEDLES = [(0.0, 0.0, 0.055), (0.02, 0.015, 0.055), (-0.01, 0.01, 0.095)]


def retorted_can(t, p):
    """Food: a can of purée in a retort, as the product of a cylinder and a slab. SI."""
    a, biot = cylinder_roots(p["h"] * 0.037 / 0.55), p["h"] * 0.055 / 0.55
    starts = np.pi * np.arange(200)
    b = np.array(
        [brentq(lambda b: b * np.sin(b) - biot * np.cos(b), s, s + np.pi / 2, xtol=1e-14) for s in starts]
    )
    x, y, z = np.transpose(NEEDLES)[..., None]
    across = 2 * j1(a) / (a * (j0(a) ** 2 + j1(a) ** 2)) * j0(a * np.hypot(x, y) / 0.037)
    along = 4 * np.sin(b) / (2 * b + np.sin(2 * b)) * np.cos(b * (z / 0.055 - 1))
    first, second = (np.exp(-np.outer(rates**2, 0.55 / p["C"] * t)) for rates in (a / 0.037, b / 0.055))
    return 121 - 96 * (across @ first) * (along @ second)


RETORTED_CAN = Family(
    name="retorted-can",
    equations="""
        domain t, x in [-0.037, 0.037], y in [-0.037, 0.037], z in [0, 0.11]
        where x^2 + y^2 <= 0.037^2
        C*T_t = 0.55*lap(T)
    """,
    conditions="T = 25 at t = 0; 0.55*dn(T) = h*(121 - T) at boundary",
    ranges={"C": (3.2e6, 4.2e6), "h": (40, 200)},
    span=(3000, 6000),
    readings=(20, 200),
    series=probes("T", "xyz", NEEDLES),
    solve=retorted_can,
    samplings=NOT_LOGARITHMIC,
)

FAMILIES = [
    RIVERSIDE_WELLS,
    DRYING_LOG,
    HEATED_STUD,
    CLOSING_WOUND,
    STRUCK_DRUM,
    PRESSED_RING,
    BRACKET,
    STEPPED_CHANNEL,
    CHIP_ON_BLOCK,
    RETORTED_CAN,
]
