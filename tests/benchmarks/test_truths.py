"""The truths of the random problems on shapes, against their own equations or a second method."""

import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from scipy.special import erfc

sys.path.append(str(Path(__file__).parents[2] / "benchmarks" / "random_problems"))
import planes
import round9
import round10
from planes import edge, load, mass, reader, step_response, stiffness


def typical(family):
    ranges = family.ranges | (family.function.ranges if family.function else {})
    return {name: np.sqrt(low * high) for name, (low, high) in ranges.items()}


def jets(family, step, **at):
    """The parameters, and each series at points with its first and second differences: `u`, `x`, `xx`, ..."""
    p, at = typical(family), dict(zip(at, np.broadcast_arrays(*map(np.atleast_1d, at.values())), strict=True))
    shifts = step * np.vstack([np.zeros(len(at)), np.eye(len(at)), -np.eye(len(at))])
    points = {name: np.add.outer(shifts[:, i], at[name]).ravel() for i, name in enumerate(at)}
    u = np.reshape(family.solve(points, p), (len(family.series), len(shifts), -1))
    found = {"u": u[:, 0]}
    for i, name in enumerate(at, 1):
        above, below = u[:, i], u[:, i + len(at)]
        found |= {name: (above - below) / (2 * step), 2 * name: (above + below - 2 * u[:, 0]) / step**2}
    return p, {name: np.squeeze(values) for name, values in found.items()}


def test_wall_corner_is_a_plain_wall_far_from_the_corner():
    p, T = jets(round9.WALL_CORNER, 1e-6, x=[0, 0.36 - 2e-6], y=0.99)
    flux = 25 / (1 / 25 + 0.12 / p["k_wool"] + 0.24 / 0.8 + 1 / p["h"])
    assert_allclose(T["x"] * [p["k_wool"], 0.8], [25 * (T["u"][0] + 5), p["h"] * (20 - T["u"][1])], rtol=1e-3)
    assert_allclose(T["x"][0] * p["k_wool"], flux, rtol=0.02)


def test_island_loses_to_its_well_what_the_rain_does_not_bring():
    turn = np.exp(2j * np.pi * np.arange(200) / 200)
    p, h = jets(round9.ISLAND_AQUIFER, 1, x=2200 + 200 * turn.real, y=1500 + 200 * turn.imag)
    inflow = 2 * np.pi * 200 * np.mean(p["K"] * h["u"] * (h["x"] * turn.real + h["y"] * turn.imag))
    assert_allclose(inflow + p["rain"] * np.pi * 200**2, 300, rtol=1e-3)
    assert_allclose(round9.island({"x": np.array([1675, 2600]), "y": np.array([1225, 1700])}, p), [[21, 20]])


def test_dam_keeps_the_flux_across_the_leaning_side_of_its_lens():
    p, h = jets(round9.DAM_SEEPAGE, 1e-4, x=[20.25 - 1e-3, 20.25 + 1e-3, 10, 50], y=[7.5, 7.5, 15, 15])
    sand, silt = (h["x"] - h["y"] / 2)[:2]
    assert_allclose(12 * sand, p["K_silt"] * silt, rtol=0.02)
    assert_allclose(h["u"][2:], [p["pool"], 16])


def test_tissue_takes_up_what_diffuses():
    p, c = jets(round9.TISSUE_SLICE, 30, x=[150, -200], y=[100, 50])
    assert_allclose(2000 * (c["xx"] + c["yy"]), p["V"] * c["u"] / (p["Km"] + c["u"]), rtol=0.01)


def test_cooled_block_meets_its_equation_and_conditions():
    turn = np.exp(1j * np.array([0.3, 2, 4]))
    z, normal = np.r_[0.1 * turn, round9.CHANNELS + 0.003 * turn, 0.02], np.r_[turn, -turn, 1]
    p, T = jets(round9.COOLED_BLOCK, 1e-5, x=z.real, y=z.imag)
    outflow = -p["k"] * (T["x"] * normal.real + T["y"] * normal.imag)
    assert_allclose(outflow[:6], np.r_[0, 0, 0, p["h"] * (T["u"][3:6] - 15)], rtol=1e-4, atol=1)
    assert_allclose(p["k"] * (T["xx"] + T["yy"])[-1], -2e5, rtol=1e-3)


def test_all_of_the_cables_heat_reaches_the_surface():
    p, T = jets(round9.BURIED_CABLE, 1e-4, x=np.arange(-2000, 2000, 0.2), y=0)
    assert_allclose(0.2 * np.sum(1.2 * T["y"]), p["loss"], rtol=1e-3)
    assert_allclose(T["u"], 10)


def test_river_carries_its_effluent():
    p, c = jets(round9.RIVER_OUTFALL, 0.01, x=100, y=np.arange(0.25, 30, 0.5))
    assert_allclose(0.4 * c["x"], 1.5 * c["xx"] + p["Dy"] * c["yy"] - p["decay"] * c["u"], atol=1e-6)
    assert_allclose(
        0.4 * 2 * 30 * c["u"].mean(), 50 * np.exp(-p["decay"] * (100 + 2 * 1.5 / 0.4) / 0.4), rtol=1e-3
    )


def test_floor_agrees_with_elements_on_half_a_pitch():
    p, at = (
        typical(round9.HEATED_FLOOR),
        {"x": np.array([0.05, 0.1, 0.14]), "y": np.array([0.04, 0.07, 0.03])},
    )
    basis = planes.blocks(np.linspace(0.05, 0.15, 41), np.linspace(0, 0.08, 33))
    matrix = stiffness(basis, lambda x, y: np.where(y < 0.065, p["k_screed"], 0.15))
    matrix += mass(edge(basis, lambda x, y: y > 0.0799), p["h"])
    T = planes.solve(matrix, 6 * reader(basis, [0.05], [0.02]).toarray()[0])
    assert_allclose(round9.heated_floor(at, p)[0], 20 + reader(basis, **at) @ T, atol=1e-3)


def test_radiator_sheds_its_heat():
    x, y = np.reshape(np.meshgrid(np.arange(-0.245, 0.25, 0.01), np.arange(0.005, 0.3, 0.01)), (2, -1))
    p, own = typical(round9.RADIATOR), round9.in_radiator(x, y)
    (T,) = round9.radiator({"x": x[own], "y": y[own]}, p)
    assert_allclose(1e-4 * np.sum(2 * 5.67e-8 * p["emissivity"] * (T**4 - 90**4)), 40, rtol=2e-3)


def test_jet_takes_away_the_heaters_power():
    p, x = typical(round9.JET_COOLING), np.arange(0.0005, 0.1, 0.001)
    (T,) = round9.jet_cooling({"x": x, "y": 0.02}, p)
    assert_allclose(0.001 * np.sum(round9.jet_film(x, p) * (T - 20)), 4e4 * 0.06, rtol=1e-3)


def test_shear_waves_meet_helmholtz():
    p, u = jets(round9.ELASTOGRAPHY, 1e-5, x=[0.01, -0.03], y=0.004)
    assert_allclose(p["G"] * (u["xx"] + u["yy"]), -1000 * (120 * np.pi) ** 2 * u["u"], rtol=1e-4)


def test_wells_agree_with_elements():
    p, t, (a, b, Q) = typical(round10.RIVERSIDE_WELLS), np.array([0.1, 0.5]), round10.PUMPED["north"]
    far = 5 * np.sinh(np.linspace(0, 6, 41))
    basis = planes.blocks(np.r_[np.arange(0, a, 2), a + far], b + np.r_[-far[:0:-1], far])
    flow = p["Tx"] * planes.slopes(basis, 0, 0) + p["Ty"] * planes.slopes(basis, 1, 1)
    flow += mass(edge(basis, lambda x, y: x < 1e-9), 1e8)
    well, read = Q * reader(basis, [a], [b]).toarray()[0], reader(basis, *np.transpose(round10.PIEZOMETERS))
    assert_allclose(
        step_response(mass(basis, p["S"]), flow, well, read, t), round10.riverside_wells(t, p)[:4], atol=1e-4
    )


def test_log_agrees_with_elements():
    p, t, basis = typical(round10.DRYING_LOG), np.array([30, 600]), planes.disc(20)
    rim, read = (
        basis.boundary(),
        np.vstack([load(basis) * 0.06**2 / 2, reader(basis, [0.25], [1 / 3]).toarray()]),
    )
    flow = stiffness(basis, p["D"] / 0.06**2) + mass(rim, p["beta"] / 0.06)
    lost = step_response(mass(basis), flow, load(rim, 240 * p["beta"] / 0.06), read, t)
    assert_allclose([[300 * np.pi * 0.06**2 / 2], [300]] - lost, round10.drying_log(t, p), rtol=1e-4)


def test_stud_starts_as_a_half_space_and_ends_in_balance():
    p = typical(round10.HEATED_STUD)
    early = round10.heated_stud(np.array([1.0, 4.0]), p | {"h": 0})[0, 1]
    spread = np.sqrt(4 * p["k"] / p["C"] * 4)
    rise = spread / np.sqrt(np.pi) * np.exp(-((0.005 / spread) ** 2)) - 0.005 * erfc(0.005 / spread)
    assert_allclose(early - 20, 5e4 / p["k"] * rise, rtol=1e-3)
    area = 2 * 0.04**2 - 0.01**2 + 2 * 0.04 * 0.015 + 2 * 0.01 * 0.035
    late = round10.heated_stud(np.array([1e4, 1e5]), p | {"k": 1e5})[:, 1]
    assert_allclose(late - 20, 5e4 * 0.01**2 / (p["h"] * area), rtol=2e-3)


def test_wound_meets_its_equation():
    p, u = jets(round10.CLOSING_WOUND, 1e-3, t=[5, 30], x=0.3, y=[0.4, 0.1])
    assert_allclose(u["t"], p["D"] * (u["xx"] + u["yy"]) + p["growth"] * u["u"] * (1 - u["u"]), rtol=5e-3)


def test_drum_agrees_with_elements():
    p, t = typical(round10.STRUCK_DRUM), np.linspace(0.001, 0.01, 9)
    basis = round9.moved(planes.disc(10), lambda x, y: (0.18 * x, 0.18 * y))
    free = basis.complement_dofs(basis.get_dofs())
    squares, modes = eigh(*(form(basis)[free][:, free].toarray() for form in (stiffness, mass)))
    blow = load(
        basis, lambda x, y: 2 * (1 - (x**2 + y**2) / 0.18**2) * np.exp(-((x - 0.05) ** 2 + y**2) / 0.06**2)
    )
    rates, read = (
        np.sqrt(p["c"] ** 2 * squares - p["damping"] ** 2 / 4),
        reader(basis, *np.transpose(round10.SPOTS)),
    )
    w = (read[:, free] @ modes * (blow[free] @ modes / rates)) @ np.sin(np.outer(rates, t))
    assert_allclose(w * np.exp(-p["damping"] * t / 2), round10.struck_drum(t, p), atol=2e-6)


def stresses(family, step, **at):
    p, w = jets(family, step, **at)
    (u_x, v_x), (u_y, v_y), scale = w["x"], w["y"], p["E"] / (1 - p["nu"] ** 2)
    return scale * np.array([u_x + p["nu"] * v_y, v_y + p["nu"] * u_x, (1 - p["nu"]) / 2 * (u_y + v_x)])


def test_ring_bears_its_pressure():
    sxx, _, sxy = stresses(round10.PRESSED_RING, 1e-6, x=[0.02, 0.05], y=0)
    assert_allclose([sxx, sxy], [[-8e6, 0], [0, 0]], atol=1)


def test_brackets_leg_carries_the_load_and_its_moment():
    x = np.arange(0.1, 40, 0.2)
    _, syy, _ = stresses(round10.BRACKET, 1e-3, x=x, y=30)
    assert_allclose([0.2 * syy.sum(), 0.2 * syy @ x], [-300, -300 * 85], rtol=0.01)


def test_channel_ends_in_poiseuilles_flow():
    p, flow = jets(round10.STEPPED_CHANNEL, 1e-5, x=8e-4, y=1e-4)
    slope = 12 * p["mu"] * (p["U"] / 2) / 2e-4**2
    assert_allclose(
        [flow["u"][0], flow["x"][2], flow["u"][2]], [0.75 * p["U"], -slope, slope * 2e-4], rtol=1e-3
    )


def test_chip_heats_the_block_where_it_sits():
    p, T = jets(round10.CHIP_ON_BLOCK, 1e-5, x=[0.015, 0.03, 0.012], y=0.016, z=[0.01, 0.01, 0])
    assert_allclose(p["k"] * T["z"][:2], [3e5, 0], atol=1e4)  # a series of cosines rings on the face itself
    assert_allclose(p["k"] * T["z"][2], p["h"] * (T["u"][2] - 25), rtol=1e-5)
    assert_allclose((T["xx"] + T["yy"])[2], -T["zz"][2], rtol=1e-3)


def test_can_agrees_with_axisymmetric_elements():
    p, t, (x, y, z) = typical(round10.RETORTED_CAN), np.array([300, 3000]), np.transpose(round10.NEEDLES)
    basis = planes.blocks(np.linspace(0, 0.037, 21), np.linspace(0, 0.11, 61))
    flow = stiffness(basis, lambda r, z: 0.55 * r) + mass(basis.boundary(), lambda r, z: p["h"] * r)
    heat, read = load(basis.boundary(), lambda r, z: 96 * p["h"] * r), reader(basis, np.hypot(x, y), z)
    rise = step_response(mass(basis, lambda r, z: p["C"] * r), flow, heat, read, t)
    assert_allclose(25 + rise, round10.retorted_can(t, p), atol=5e-3)
