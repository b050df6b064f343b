"""The finite elements against closed forms, one kind of shape, condition or equation at a time."""

import numpy as np
import pytest
from numpy import cos, exp, hypot, log, pi, sin
from scipy.special import exp1, j0, jn_zeros

import pdekern

SQUARE = "domain x in [0, 1], y in [0, 1]; "
DISC = "domain x in [-1, 1], y in [-1, 1]; where x^2 + y^2 <= 1; "
ROOT = jn_zeros(0, 1)[0]


def scattered(count, lower, upper, keep=None, names="xy"):
    points = np.random.default_rng(0).uniform(lower, upper, (20 * count, len(names)))
    points = points[keep(*points.T)] if keep else points
    return dict(zip(names, points[:count].T, strict=True))


def in_disc(x, y):
    return hypot(x, y) < 1


def wedge(x, y):
    return hypot(x, y) ** (2 / 3) * sin(2 / 3 * (np.arctan2(y, x) % (2 * pi)))


def coated(x, y):
    """Round a core of radius 1/2 that conducts four times as well, in a uniform gradient."""
    r2, dipole = x * x + y * y, 0.25 * (1 - 4) / (1 + 4)
    return np.where(r2 < 0.25, 2 / 5 * x, x * (1 + dipole / r2)) / (1 + dipole)


# A model, its points, and its first field there.
STEADY = {
    "tiny hole": (
        DISC
        + "where x^2 + y^2 >= 0.002^2; lap(u) = 0; dn(u) = 500 at x^2 + y^2 = 0.002^2; u = 0 at boundary",
        scattered(60, -1, 1, in_disc),
        lambda x, y: -log(hypot(x, y)),
    ),
    "cooled rim": (
        DISC + "-lap(u) = 4; dn(u) + 2*u = 0 at boundary",
        scattered(60, -1, 1, in_disc),
        lambda x, y: 2 - x * x - y * y,
    ),
    "radiating rim": (
        DISC + "-lap(u) = 4; dn(u) + u^4/8 = 0 at boundary",
        scattered(60, -1, 1, in_disc),
        lambda x, y: 3 - x * x - y * y,
    ),
    "zones": (
        DISC + "div(if(x^2 + y^2 < 0.25, 4, 1)*grad(u)) = 0; u = x at boundary",
        scattered(60, -1, 1, in_disc),
        coated,
    ),
    "re-entrant corner": (
        "domain x in [-1, 1], y in [-1, 1]; where x^2 + y^2 <= 1 and (x <= 0 or y >= 0); lap(u) = 0\n"
        "u = 0 at x = 0 and y < 0 or y = 0 and x > 0\n"
        "u = sin(2/3*(pi + 2*atan(-y/(1.0000001 - x)))) at boundary",
        scattered(60, -1, 1, lambda x, y: (hypot(x, y) < 0.9) & ((x < 0) | (y > 0))),
        wedge,
    ),
    "point source": (
        DISC + "-lap(u) = 2*pi*delta(x - 0.5, y); u = 0 at boundary",
        scattered(60, -1, 1, in_disc),
        lambda x, y: -log(hypot(x - 0.5, y) / hypot(1 - x / 2, y / 2)),
    ),
    "half plane": (
        "domain x in (-inf, inf), y in [0, inf); -lap(u) = 2*pi*delta(x)*delta(y - 1); u = 0 at y = 0",
        scattered(60, [-3, 0], [3, 3]),
        lambda x, y: log(hypot(x, y + 1) / hypot(x, y - 1)),
    ),
    "periodic": (
        "domain x in [0, 2*pi], y in [0, 1]; periodic x; where y >= 0.2 + 0.1*sin(x); lap(u) = 0\n"
        "u = exp(y)*cos(x) at y = 0.2 + 0.1*sin(x); u_y = u at y = 1",
        scattered(60, [0, 0.3], [2 * pi, 1]),
        lambda x, y: exp(y) * cos(x),
    ),
    "axisymmetric": (
        "domain r in [0, 1], z in [-1, 1]; where r^2 + z^2 <= 1; u_rr + u_r/r + u_zz = -6; u = z at boundary",
        scattered(60, [0, -1], 1, in_disc, "rz"),
        lambda r, z: 1 - r * r - z * z + z,
    ),
    "nonlinear": (
        DISC + "div(exp(u)*grad(u)) = -8; u = 0 at boundary",
        scattered(60, -1, 1, in_disc),
        lambda x, y: log(3 - 2 * x * x - 2 * y * y),
    ),
    "clamped plate": (
        DISC + "field u, m; lap(u) = m; lap(m) = 64; u = 0 at boundary; dn(u) = 0 at boundary",
        scattered(60, -1, 1, in_disc),
        lambda x, y: (1 - x * x - y * y) ** 2,
    ),
    "narrow source": (
        DISC + "-lap(u) = 2*exp(-(x^2 + y^2)/0.02^2)/0.02^2; u = 0 at boundary",
        scattered(60, -1, 1, lambda x, y: abs(hypot(x, y) - 0.6) < 0.4),
        lambda x, y: -log(hypot(x, y)),
    ),
    "ranges left to the shape": (
        "domain x, y; where abs(x) + abs(y) <= 1; lap(u) = 0; u = x*y + 1 - abs(x) - abs(y) at boundary",
        scattered(60, -0.1, 0.1),
        lambda x, y: x * y,
    ),
    "crescent": (
        DISC + "where (x - 0.5)^2 + y^2 >= 0.25; lap(u) = 0; u = 0 at x^2 + y^2 = 1; u = 1 at boundary",
        scattered(60, -1, 1, lambda x, y: in_disc(x, y) & (hypot(x - 0.5, y) > 0.5)),
        lambda x, y: 2 * (1 - x) / ((1 - x) ** 2 + y * y) - 1,
    ),
    "slit": (
        DISC + "where abs(y) >= 3e-5 or x >= 0; lap(u) = 0; u = sqrt((1 + x)/2) at x^2 + y^2 = 1\n"
        "u = 0 at boundary",
        scattered(60, -1, 1, in_disc),
        lambda x, y: np.sqrt(x + 1j * y).real,
    ),
    "slow flow": (
        DISC + "field u, v, p; lap(u) = p_x; lap(v) = p_y; u_x + v_y = 0\n"
        "u = 20*x*y^3 at boundary; v = 5*x^4 - 5*y^4 at boundary; p = 0 at x = 0 and y = 0",
        scattered(60, -1, 1, in_disc),
        lambda x, y: 20 * x * y**3,
    ),
    "cylinder": (
        "domain x in [-1, 1], y in [0, 2], z in [-1, 1]; where x^2 + z^2 <= 1; lap(u) = 0\n"
        "u = exp(y)*cos(x) at y = 0 or y = 2; dn(u) = -x*exp(y)*sin(x) at boundary",
        scattered(60, [-1, 0, -1], [1, 2, 1], lambda x, y, z: hypot(x, z) < 1, "xyz"),
        lambda x, y, z: exp(y) * cos(x),
    ),
}
ROUND = "domain t, x in [-1, 1], y in [-1, 1]; where x^2 + y^2 <= 1; "
IN_TIME = scattered(80, [0.05, -1, -1], 1, lambda t, x, y: in_disc(x, y), "txy")
TRANSIENT = {
    "pumped well": (
        "domain t, x in (-inf, inf), y in (-inf, inf); s_t = lap(s) + 4*pi*delta(x, y); s = 0 at t = 0",
        scattered(80, [0.05, -1, -1], 1, lambda t, x, y: hypot(x, y) > 0.2, "txy"),
        lambda t, x, y: exp1((x * x + y * y) / (4 * t)),
    ),
    "slug": (
        "domain t, x in [-9, 9], y in [-9, 9]; c_t = lap(c); c = 4*pi*delta(x, y) at t = 0; c = 0 at boundary",
        scattered(80, [0.2, -1, -1], 1, None, "txy"),
        lambda t, x, y: exp(-(x * x + y * y) / (4 * t)) / t,
    ),
    "wave": (
        ROUND + "u_tt = lap(u); u = sin(3*x) at t = 0; u_t = -3*cos(3*x) at t = 0\n"
        "u = sin(3*(x - t)) at boundary",
        IN_TIME,
        lambda t, x, y: sin(3 * (x - t)),
    ),
    "varying coefficient": (
        ROUND + "u_t = 2*t*lap(u); u = sin(x + y) at t = 0; u = exp(-2*t^2)*sin(x + y) at boundary",
        IN_TIME,
        lambda t, x, y: exp(-2 * t * t) * sin(x + y),
    ),
    "porous medium": (
        ROUND + "u_t = div(u*grad(u)); u = 1 - (x^2 + y^2)/8 at t = 0\n"
        "u = (1 + t)^-0.5 - 1/(8 + 8*t) at boundary",
        IN_TIME,
        lambda t, x, y: (1 + t) ** -0.5 - (x * x + y * y) / (8 + 8 * t),
    ),
}


@pytest.mark.parametrize("name", STEADY | TRANSIENT)
def test_simulations_match_closed_forms(name):
    model, points, exact = (STEADY | TRANSIENT)[name]
    right, got = exact(**points), pdekern.simulate(model, {}, points).iloc[:, len(points)]
    assert np.abs(got - right).max() < (2e-4 if len(points) == 2 else 1e-3) * np.ptp(right)


def test_a_polygon_with_a_hole_and_a_zone():
    outer, hole = [(0, 0), (3, 0), (3, 2), (0, 2)], [(2, 0.5), (2.5, 0.5), (2.5, 1.5), (2, 1.5)]
    inputs = {
        "plate": {"type": "Polygon", "coordinates": [[*outer, outer[0]], [*hole, hole[0]]]},
        "clay": {"x": [-1, 1, 1, -1], "y": [-1, -1, 3, 3]},
    }
    model = """domain x, y; shape plate, clay; where inside(plate); div(if(inside(clay), 1, 4)*grad(u)) = 0
        u = if(x < 1, 4*x, 3 + x) at edge(plate)"""
    points = scattered(50, 0, 1.9)
    got = pdekern.simulate(model, {}, points, inputs)["u"]
    assert np.allclose(got, np.minimum(4 * points["x"], 3 + points["x"]), atol=1e-6)


def test_a_mask_is_read_to_a_fraction_of_a_pixel():
    x, y = (a.ravel() for a in np.meshgrid(*[np.linspace(-1.2, 1.2, 97)] * 2))
    points, model = scattered(50, -0.6, 0.6), "domain x, y; input mask(x, y); where mask > 0.5; -lap(u) = 4"
    got = pdekern.simulate(
        model + "; dn(u) + 2*u = 0 at boundary", {}, points, {"mask": {"x": x, "y": y, "mask": in_disc(x, y)}}
    )
    # A radius that is off by a fifth of a pixel moves the field by this much.
    assert np.abs(got["u"] - 2 + points["x"] ** 2 + points["y"] ** 2).max() < 3 * 0.025 / 5


def test_integrals_over_areas_and_lines_keep_to_the_shape():
    lets = "let whole = integral(integral(u, x, -1, 1), y, -1, 1)\n"
    lets += "let half = integral(integral(x*u, y, -1, 1), x, 0, 1)\n"
    model = DISC + lets + "let chord = integral(u, x, -1, 1); -lap(u) = 4; u = 0 at boundary"
    got = pdekern.simulate(model, {}, {"x": [0.0], "y": [0.6]}).iloc[0]
    assert np.allclose(got[["whole", "half", "chord"]], [pi / 2, 4 / 15, 4 / 3 * 0.8**3], 2e-4)


def test_a_fit_to_the_mass_that_is_left():
    t, roots = np.linspace(0.05, 2, 30), jn_zeros(0, 200)
    mass = pi * np.sum(4 / roots**2 * exp(-0.2 * np.outer(t, roots**2)), axis=1)
    model = ROUND + "u_t = D*lap(u); u = 1 at t = 0; u = 0 at boundary\n"
    model += "let m = integral(integral(u, x, -1, 1), y, -1, 1)"
    found = pdekern.fit(model, {"t": t, "m": np.random.default_rng(0).normal(mass, 0.01)})
    assert abs(found.params["D"] - 0.2) < 3.5 * found.sd["D"] < 0.006
    assert found.solver == "elements" and not found.warnings


def test_two_sources_at_unknown_places():
    points = scattered(60, -1, 1, lambda x, y: hypot(x, y) < 0.95)
    z, truth = points["x"] + 1j * points["y"], {"P": 200, "a": -0.4, "b": 0.3, "Q": -90, "c": 0.5, "d": -0.1}
    u = sum(
        -q / (2 * pi) * log(abs((z - w) / (1 - z * np.conj(w))))
        for q, w in ((200, -0.4 + 0.3j), (-90, 0.5 - 0.1j))
    )
    model = DISC + "param P > 0; param a, b, c, d; param Q < 0; u = 0 at boundary\n"
    model += "-lap(u) = P*delta(x - a, y - b) + Q*delta(x - c, y - d)"
    found = pdekern.fit(model, points | {"u": np.random.default_rng(0).normal(u, 0.3)})
    assert all(abs(found.params[k] - v) < 3.9 * found.sd[k] < 0.3 * abs(v) for k, v in truth.items())


def test_missing_conditions_in_time_and_on_the_rim(tmp_path):
    points = scattered(600, [0, -1, -1], 1, lambda t, x, y: in_disc(x, y), "txy")
    t, x, y = points.values()
    u = exp(-0.3 * ROOT**2 * t) * j0(ROOT * hypot(x, y)) + 0.3 * exp(0.3 * t + y)
    found = pdekern.fit(ROUND + "u_t = D*lap(u)", points | {"u": np.random.default_rng(0).normal(u, 0.01)})
    assert found.solver == "elements" and abs(found.params["D"] - 0.3) < 3.5 * found.sd["D"] < 0.03
    guess, slope = found.predict(points), found.predict(points, of="u_xx")
    assert np.mean(np.abs(guess.mean - u) < 1.96 * guess.sd) > 0.85 and guess.sd.mean() < 0.005
    found.save(tmp_path / "disc.fit")
    again = pdekern.load(tmp_path / "disc.fit").predict(points, of="u_xx")
    assert np.allclose([again.mean, again.sd], [slope.mean, slope.sd], 1e-8, 0)


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (DISC + "lap(u) = 1; u = 0 at boundary and y > 0", "u lacks one near"),
        ("domain x, y; where y >= x^2; lap(u) = 1; u = 0 at boundary", "where [xy] ends"),
        (DISC + "lap(u) = x; dn(u) = 0 at boundary", "fixes the level of u"),
        (
            DISC + "lap(u) = 1; u = 0 at boundary; u = 1 at x^2 + y^2 = 1; u = x at x^2 + y^2 = 1 and y > 0",
            "one condition more",
        ),
        (DISC + "lap(u) = 1; dn(u) = 0 at x = y; u = 0 at boundary", "nowhere on the boundary"),
        (DISC + "lap(u) = delta(x - 2, y); u = 0 at boundary", "outside the domain"),
        (DISC + "lap(u) = delta(x - 0.1, y - 0.2); u = 0 at boundary", "infinite at the point source"),
        (DISC + "where x > 0.9 + y^2; lap(u) = 1; u = 0 at boundary", "outside the domain"),
        (
            "domain x in (-inf, inf), y in (-inf, inf); lap(u) = delta(x, y); u = 0 at boundary",
            "how far away",
        ),
    ],
)
def test_refusals_name_the_cause(model, said):
    with pytest.raises(pdekern.Error, match=said):
        pdekern.simulate(model, {}, {"x": [0.1, 0.5], "y": [0.2, 0.3]})
