"""A job for each feature. Each function takes a multiple of the usual size."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import j0


@dataclass(frozen=True)
class Job:
    model: str | list[str]  # several for `compare`, and the field's name for `discover`
    table: object
    truth: dict[str, float]
    verb: str = "fit"
    inputs: dict[str, dict] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)  # named alike in Python and on the command line
    ending: str = ".csv"


JOBS = {}


def job(function):
    JOBS[function.__name__.replace("_", "-")] = function
    return function


def measured(rng, model, truth, points, sd, columns=("u",), inputs=None):
    import pdekern

    table = pdekern.simulate(model, truth, points, inputs)
    return table[list(points)].assign(**{name: rng.normal(table[name], sd) for name in columns})


def grid(**axes):
    meshes = np.meshgrid(*axes.values(), indexing="ij")
    return {name: mesh.ravel() for name, mesh in zip(axes, meshes, strict=True)}


def absorbed(t, ka, ke):
    """What is left of a unit dose at t = 0, once it has passed from the gut into the blood."""
    return ka / (ka - ke) * (np.exp(-ke * t.clip(0)) - np.exp(-ka * t.clip(0)))


FIN = "domain t, x in [0, 1]; u_t = D*u_xx - k*u; u = 0 at t = 0; u = sin(2*t)^2 at x = 0; u_x = 0 at x = 1"


def fin(rng, times, sd):
    points = grid(x=[0.15, 0.3, 0.5, 0.9], t=np.linspace(0.02, 8, times))
    return measured(rng, FIN, {"D": 0.12, "k": 0.3}, points, sd)


@job
def correlated_noise(rng, size):
    table = fin(rng, 200 * size, 0)
    table["u"] += lfilter([0.005], [1, -0.85], rng.normal(size=(4, 200 * size))).ravel()
    return Job(FIN, table, {"D": 0.12, "k": 0.3})


@job
def modes(rng, size):
    t = np.linspace(0.25, 24, 24 * size)
    model = "param ka, ke, V > 0; g_t = -ka*g; c_t = ka*g/V - ke*c; g = 100 at t = 0; c = 0 at t = 0"
    return Job(model, {"t": t, "c": rng.normal(100 / 30 * absorbed(t, 0.9, 0.15), 0.05)}, {})


@job
def profiles(rng, size):
    model, truth = "param V, K > 0; s_t = -V*s/(K + s); s = 1 at t = 0", {"V": 1.5, "K": 3}
    table = measured(rng, model, truth, {"t": np.linspace(0.2, 8, 20 * size)}, 0.02 * size**0.5, ["s"])
    return Job(model, table, truth)


@job
def excel(rng, size):
    return Job(FIN, fin(rng, 500 * size, 0.01), {"D": 0.12, "k": 0.3}, ending=".xlsx")


@job
def netcdf_images(rng, size):
    import xarray as xr

    pixels = np.linspace(-10, 10, round(31 * size**0.5))
    t, y, x = (xr.DataArray(v, {n: v}) for n, v in zip("tyx", [np.arange(8.0), pixels, pixels], strict=True))
    spread = 8 + 4 * 1.5 * t
    frames = 1 - 6 * np.exp(-((x - 2) ** 2 + y**2) / spread) / spread
    frames = (frames + rng.normal(0, 0.02, frames.shape)).where((x / 9) ** 2 + (y / 7) ** 2 < 1)
    model = "domain t, x, y; where (x/9)^2 + (y/7)^2 <= 1; c_t = D*lap(c)"
    return Job(model, frames.rename("c"), {"D": 1.5}, ending=".nc")


@job
def shapes(rng, size):
    model = """domain x in [0, 2], y in [0, 1]; shape insert; where (x - 0.5)^2 + (y - 0.5)^2 >= 0.04
        param k, h > 0; div(if(inside(insert), k, 1)*grad(T)) = 0
        dn(T) = 100 at (x - 0.5)^2 + (y - 0.5)^2 = 0.04; dn(T) = -h*(T - 20) at boundary"""
    inputs, truth = {"insert": {"x": [0.9, 1.7, 1.7, 0.9], "y": [0.2, 0.35, 0.65, 0.8]}}, {"k": 6, "h": 0.8}
    points = grid(x=np.linspace(0.2, 1.8, 9 * size), y=[0.05, 0.25, 0.85])
    return Job(model, measured(rng, model, truth, points, 0.05, ["T"], inputs), truth, inputs=inputs)


@job
def shapes_in_time(rng, size):
    model = """domain t, x in [-1, 1], y in [-1, 1]; where x^2 + y^2 <= 1; param D > 0; u_t = D*lap(u)
        u = 0 at t = 0; u = 1 - exp(-3*t) at x^2 + y^2 = 1"""
    points = grid(t=np.linspace(0.05, 3, 20 * size), x=[-0.6, 0.1, 0.5], y=[-0.3, 0.6])
    return Job(model, measured(rng, model, {"D": 0.15}, points, 0.01), {"D": 0.15})


@job
def unknown_map(rng, size):
    model = """domain x, y; shape valley; where inside(valley); runs by test; const xw, yw per run
        param T(x, y) > 0; -div(T*grad(s)) = 500*delta(x - xw, y - yw)
        s = 0 at y = 0; dn(s) = 0 at boundary"""
    inputs = {"valley": {"x": [0, 1000, 900, 500, 100], "y": [0, 0, 500, 750, 550]}}
    points = {"x": rng.uniform(100, 900, 25), "y": rng.uniform(50, 500, 25)}
    known = model.replace("param T(x, y) > 0", "let T = 200*exp(sin(x/250) - y/700)")
    wells = [{"xw": rng.uniform(200, 800), "yw": rng.uniform(150, 450)} for _ in range(2 * size)]
    tests = [
        measured(rng, known, well, points, 0.01, ["s"], inputs).assign(test=number, **well)
        for number, well in enumerate(wells)
    ]
    return Job(model, pd.concat(tests), {}, inputs=inputs)


@job
def exact_kernel(rng, size):
    x, y = rng.uniform(-1, 1, (2, 200 * size))
    u = j0(7 * np.hypot(x - 0.4, y + 1.3)) + 0.3 * np.cos(7 * (0.6 * x + 0.8 * y))
    model = "domain x, y; param k > 0; lap(u) + k^2*u = 0"
    return Job(model, {"x": x, "y": y, "u": rng.normal(u, 0.02)}, {"k": 7}, options={"kernel": "exact"})


@job
def composed_kernel(rng, size):
    t, x = rng.uniform(0, [[6], [1]], (2, 200 * size))
    u = sum(np.exp(-x * np.sqrt(w / 0.6)) * np.cos(w * t - x * np.sqrt(w / 0.6)) for w in (np.pi, 2 * np.pi))
    table, kernel = {"t": t, "x": x, "u": rng.normal(u, 0.02)}, "periodic(t, period=2)*se(x)"
    return Job("u_t = D*u_xx", table, {"D": 0.3}, options={"kernel": kernel, "solver": "kernel"})


@job
def kernel_windows(rng, size):
    t, x = rng.uniform(0, [[14 * size], [14]], (2, 3000 * size))
    waves = rng.uniform(0.4, 2.0, 12) * rng.choice([-1, 1], 12)
    u = np.cos(np.outer(x, waves) + 0.8 * np.outer(t, np.abs(waves)) + rng.uniform(0, 7, 12)).sum(axis=1)
    model = "domain t, x; field u, p; param c > 0; u_t = -p_x; p_t = -c^2*u_x"
    return Job(model, {"t": t, "x": x, "u": rng.normal(u, 0.08)}, {"c": 0.8}, options={"solver": "kernel"})


@job
def vessel(rng, size):
    model = """domain t, x in [0, 1]; field c, bath(t); c_t = D*c_xx; c = K*bath at x = 0
        2*bath_t = D*c_x at x = 0; c_x = 0 at x = 1; c = 0 at t = 0; bath = 1 at t = 0"""
    truth = {"D": 0.05, "K": 1.5}
    table = measured(rng, model, truth, {"t": np.linspace(0.5, 30, 40 * size), "x": 0}, 0.002, ["bath"])
    return Job(model, table[["t", "bath"]], truth)


DOSED = (
    "input dose(t) pulses; g_t = dose(t - lag) - ka*g; c_t = ka*g/V - ke*c; g = 0 at t = 0; c = 0 at t = 0"
)


@job
def doses(rng, size):
    given, t = 12.0 * np.arange(3 * size), np.linspace(0.25, 36 * size, 80 * size)
    c = 100 / 20 * absorbed(t[:, None] - given - 0.6, 1.5, 0.12).sum(axis=1)
    table, truth = {"t": t, "c": rng.normal(c, 0.05)}, {"ka": 1.5, "ke": 0.12, "V": 20, "lag": 0.6}
    inputs = {"dose": {"t": given, "dose": 100.0}}
    return Job(f"param ka > 0.5; param ke, V, lag > 0; {DOSED}", table, truth, inputs=inputs)


@job
def threshold(rng, size):
    model, truth = "h_t = -if(h > H, k, m)*h; h = 10 at t = 0", {"H": 4, "k": 0.5, "m": 0.1}
    t, turn = np.linspace(0.1, 12, 50 * size), np.log(10 / 4) / 0.5
    h = np.where(t < turn, 10 * np.exp(-0.5 * t), 4 * np.exp(-0.1 * (t - turn)))
    return Job(model, {"t": t, "h": rng.normal(h, 0.05)}, truth)


@job
def material_law(rng, size):
    rod = """domain t in [0, 1], x in [0, 1]; u_t = d({}*u_x, x)
        u = (1 + cos(pi*x))/2 at t = 0; u_x = 0 at boundary"""
    points = grid(t=np.linspace(0.05, 1, 12 * size), x=np.linspace(0.1, 0.9, 7))
    table = measured(rng, rod.format("(0.1 + 0.2*u^2)"), {}, points, 0.001)
    return Job("param k(u) > 0; " + rod.format("k(u)"), table, {})


@job
def richards(rng, size):
    from soils import LOAM, richards

    model = richards(LOAM, 0.5, -100, "h = -1", alpha=0.1, Ks=10)
    points, truth = grid(t=np.linspace(0.01, 0.5, 50 * size), z=[10, 20, 30]), {"alpha": 0.036, "Ks": 25}
    return Job(model, measured(rng, model, truth, points, 0.003, ["theta"]), truth)


@job
def censored(rng, size):
    t = np.repeat(np.linspace(0.5, 20, 40 * size), 3)
    c = 10 * np.exp(-0.3 * t)
    cells = [f"{value:.4g}" if value > 0.3 else "<0.3" for value in rng.normal(c, 0.15 + 0.1 * c)]
    model = "param k, c0, a, b > 0; c_t = -k*c; c = c0 at t = 0; noise c ~ normal(a + b*c)"
    return Job(model, {"t": t, "c": cells}, {"k": 0.3, "c0": 10})


@job
def counts(rng, size):
    model = """domain t, x in [0, 1]; param D, A > 0; c_t = D*c_xx; c = exp(-40*(x - 0.4)^2) at t = 0
        c_x = 0 at boundary; let n = A*c + 0.5"""
    points, truth = grid(t=np.linspace(0.1, 2, 10 * size), x=np.linspace(0, 1, 20)), {"D": 0.03, "A": 25}
    table = measured(rng, model, truth, points, 0, ["n"])
    return Job(model + "; noise n ~ poisson", table.assign(n=rng.poisson(table["n"])), truth)


@job
def runs(rng, size):
    table = grid(s=np.arange(20 * size), t=[0, 1.5, 3])
    table["u"] = rng.normal((1 + table["s"] / 20 / size) * np.exp(-0.7 * table["t"]), 0.05)
    return Job("runs by s; param k; param a per run; u_t = -k*u; u = a at t = 0", table, {"k": 0.7})


@job
def population(rng, size):
    table = grid(id=np.arange(60 * size), t=[1, 3, 8])
    table["c"] = rng.normal(10 * np.exp(-rng.lognormal(-1.6, 0.3, 60 * size)[table["id"]] * table["t"]), 0.3)
    model = "runs by id; param mu, omega; param k ~ lognormal(mu, omega) per run; c_t = -k*c; c = 10 at t = 0"
    return Job(model, table, {"mu": -1.6, "omega": 0.3})


@job
def dosed_population(rng, size):
    table, given = grid(id=np.arange(24 * size), t=[0.5, 1, 2, 4, 8, 13, 16, 26, 36]), np.array([0, 12, 24])
    ke, volume = (rng.lognormal(*each, 24 * size)[table["id"]] for each in ((-2.1, 0.3), (3, 0.2)))
    c = 100 / volume * absorbed(table["t"][:, None] - given, 1.5, ke[:, None]).sum(axis=1)
    model = f"""runs by id; param ka > 0.5; param mk, mv; param sk, sv > 0; {DOSED.replace(" - lag", "")}
        param ke ~ lognormal(mk, sk) per run; param V ~ lognormal(mv, sv) per run"""
    truth, inputs = {"ka": 1.5, "mk": -2.1, "mv": 3}, {"dose": {"t": given, "dose": 100.0}}
    return Job(model, table | {"c": rng.normal(c, 0.1)}, truth, inputs=inputs)


@job
def network(rng, size):
    model = """param on, off, inward, back, digest, make, turn in [1e-5, 1e5]; let binding = on*L*R - off*B
        L_t = -binding; R_t = make - turn*R - binding + back*I; B_t = binding - inward*B
        I_t = inward*B - (back + digest)*I
        L = 1000 at t = 0; R = 500 at t = 0; B = 0 at t = 0; I = 0 at t = 0"""
    truth = {"on": 5e-4, "off": 0.05, "inward": 0.08, "back": 0.02, "digest": 0.01, "make": 4, "turn": 0.02}
    return Job(model, measured(rng, model, truth, {"t": np.geomspace(0.3, 400, 30 * size)}, 3, "LRI"), truth)


def dye(rng, size):
    t, x = rng.uniform([[1], [-5]], [[5], [5]], (2, 300 * size))
    return {"t": t, "x": x, "u": rng.normal(np.exp(-0.15 * t - x**2 / (2 * t)) / np.sqrt(t), 0.004)}


@job
def compare(rng, size):
    models = ["u_t = D*u_xx", "u_t = D*u_xx - k*u", "u_t + v*u_x = D*u_xx - k*u"]
    return Job(models, dye(rng, size), {}, "compare")


@job
def optional(rng, size):
    model = FIN.replace("- k*u", "- k*u - v*u_x + r*u^2 + s") + "; param k, v, r, s optional"
    return Job(model, fin(rng, 50 * size, 0.01), {"D": 0.12, "k": 0.3})


@job
def discover(rng, size):
    return Job("u", dye(rng, size), {"u_xx": 0.5, "u": -0.15}, "discover")


@job
def design(rng, size):
    candidates = grid(t=np.linspace(0.1, 8, 100 * size), x=np.linspace(0.05, 0.95, 19))
    return Job(FIN, candidates, {"D": 0.12, "k": 0.3}, "design")
