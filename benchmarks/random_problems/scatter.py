"""Noise that follows the value, censored readings, counts, populations and networks.

Each family draws its whole case. Its bound is from the Fisher information of the readings that are not
censored, and for a population from that of the model made linear about the typical run.
"""

from collections.abc import Callable
from functools import partial

import networks
import numpy as np
import pandas as pd
from scipy.special import erfc
from trials import Family

LOOSEST = 0.35  # the largest bound, as a share of its parameter, in a draw that counts


def family(name: str, draw: Callable, twins: bool = False) -> Family:
    return Family(name, "", "", {}, (1, 1), (1, 1), [], draw, whole=True, two_solutions=twins)


def between(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def cells(values: np.ndarray, lower: float = -np.inf, upper: float = np.inf) -> list:
    """As a laboratory writes them."""
    return [f"<{lower:.4g}" if v < lower else f">{upper:.4g}" if v > upper else v for v in values]


def slopes(function: Callable, truth: dict) -> np.ndarray:
    """(readings, parameters)."""
    steps = {name: 1e-5 * abs(value) for name, value in truth.items()}
    return np.transpose(
        [(function(truth | {k: truth[k] + h}) - function(truth)) / h for k, h in steps.items()]
    )


def case(
    model: str, table: dict, truth: dict, information: np.ndarray, noise: dict, description: str
) -> dict | None:
    """The fields of a `Case`, or None if the readings would not fix the parameters."""
    sizes = np.sqrt(np.abs(np.linalg.pinv(information, 1e-14, hermitian=True).diagonal()))
    bound = dict(zip(truth, sizes.tolist(), strict=True))
    if any(not 0 < bound[name] <= LOOSEST * abs(value) for name, value in truth.items() if name[0] != "w"):
        return None
    given = {"model": model, "table": pd.DataFrame(table), "truth": truth, "bound": bound, "noise": noise}
    return given | {"description": description, "inputs": None, "curve": None, "conditions_given": True}


def normal_information(mean: Callable, size: Callable, truth: dict, seen: np.ndarray) -> np.ndarray:
    rows = np.vstack([slopes(mean, truth)[seen], np.sqrt(2) * slopes(size, truth)[seen]])
    rows /= np.tile(size(truth)[seen], 2)[:, None]
    return rows.T @ rows


def oral(t: np.ndarray, ka, ke) -> np.ndarray:
    return ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))


def assay(rng: np.random.Generator) -> dict | None:
    """A drug in plasma, with an error that has a floor and a part in proportion, and a limit of detection."""
    truth = {"ka": between(rng, 1, 3), "ke": between(rng, 0.1, 0.4), "V": between(rng, 5, 50)}
    truth |= {"a": between(rng, 0.3, 2) / truth["V"], "b": between(rng, 0.05, 0.2)}
    t = np.repeat(np.geomspace(0.1, 6 / truth["ke"], round(between(rng, 15, 60))), 3)
    rooted, limit = rng.random() < 0.5, float(f"{truth['a'] * rng.choice([-100, 1, 3]):.4g}")

    def mean(p: dict) -> np.ndarray:
        return 100 / p["V"] * oral(t, p["ka"], p["ke"])

    def size(p: dict) -> np.ndarray:
        return np.hypot(p["a"], p["b"] * mean(p)) if rooted else p["a"] + p["b"] * mean(p)

    model = f"""param ka > 0.5; param ke, V, a, b > 0; g_t = -ka*g; c_t = ka*g/V - ke*c; g = 100 at t = 0
        c = 0 at t = 0; noise c ~ normal({"sqrt(a^2 + (b*c)^2)" if rooted else "a + b*c"})"""
    values, noise = rng.normal(mean(truth), size(truth)), {"c": np.sqrt(np.mean(size(truth) ** 2))}
    information = normal_information(mean, size, truth, mean(truth) > limit)
    about = f"{len(t)} readings, {np.mean(values < limit):.0%} censored"
    return case(model, {"t": t, "c": cells(values, limit)}, truth, information, noise, about)


def saturating_probe(rng: np.random.Generator) -> dict | None:
    """Diffusion into a half-space, read by probes with a floor and a ceiling, under each family of noise."""
    truth, kind = (
        {"D": between(rng, 0.02, 0.2), "top": between(rng, 1, 100)},
        rng.choice(["normal", "lognormal", "student"]),
    )
    times = np.linspace(0.1, 1, round(between(rng, 8, 40))) * 0.1 / truth["D"]
    t, x = (one.ravel() for one in np.meshgrid(times, [0.05, 0.15, 0.3]))
    sd, scale = between(rng, 0.02, 0.08), np.log if kind == "lognormal" else np.asarray
    sd *= 2 if kind == "lognormal" else truth["top"]

    def mean(p: dict) -> np.ndarray:
        return scale(p["top"] * erfc(x / np.sqrt(4 * p["D"] * t)))

    values = mean(truth) + sd * (rng.standard_t(4, len(t)) if kind == "student" else rng.normal(size=len(t)))
    lower, upper = (float(f"{truth['top'] * rng.uniform(*ends):.4g}") for ends in ((0.1, 0.4), (0.7, 0.9)))
    seen = (scale(lower) < mean(truth)) & (mean(truth) < scale(upper))
    model = f"domain t, x in [0, inf); u_t = D*u_xx; u = 0 at t = 0; u = top at x = 0; noise u ~ {kind}"
    table = {"t": t, "x": x, "u": cells(np.exp(values) if kind == "lognormal" else values, lower, upper)}
    information = normal_information(mean, lambda _: np.full(len(t), sd), truth, seen)
    return case(
        model,
        table,
        truth,
        information,
        {"u": sd},
        f"{len(t)} {kind} readings, {1 - seen.mean():.0%} beyond the limits",
    )


def decays(rng: np.random.Generator, clustered: bool = False) -> dict | None:
    """Counts of a decay, from a handful in all to many thousands, with or without a known start."""
    truth = {"k": between(rng, 0.05, 0.5), "N0": between(rng, 3, 300)}
    t = np.linspace(0.1, rng.uniform(3, 8), round(between(rng, 20, 150))) / truth["k"]

    def mean(p: dict) -> np.ndarray:
        return p["N0"] * np.exp(-p["k"] * t)

    excess = between(rng, 0.3, 5) * (mean(truth) / mean(truth)[:5].mean()) ** rng.integers(2) * clustered
    rates = rng.gamma(mean(truth) / excess, excess) if clustered else mean(truth)
    rows, given = slopes(mean, truth) / np.sqrt(mean(truth) * (1 + excess))[:, None], rng.random() < 0.7
    model, counts = "N_t = -k*N; noise N ~ poisson" + "; N = N0 at t = 0" * given, rng.poisson(rates)
    about = (
        f"{len(t)} counts, {np.mean(counts == 0):.0%} of them zero, {'with' if given else 'no'} conditions"
    )
    drawn = case(
        model, {"t": t, "N": counts}, truth, rows.T @ rows, {"N": np.sqrt(mean(truth).mean())}, about
    )
    if drawn and not given:
        del drawn["truth"]["N0"], drawn["bound"]["N0"]
    return drawn


def photobleaching(rng: np.random.Generator) -> dict | None:
    """Photons from a bleached stripe as it fills in, with or without the conditions."""
    truth = {"D": between(rng, 0.02, 0.2), "A": between(rng, 5, 100)}
    t, x = (
        one.ravel() for one in np.meshgrid(np.linspace(0.02, 1, 15) * 0.2 / truth["D"], np.linspace(0, 1, 12))
    )

    def mean(p: dict) -> np.ndarray:
        return p["A"] * (1 - 0.9 * np.cos(np.pi * x) * np.exp(-p["D"] * np.pi**2 * t))

    given = rng.random() < 0.5
    model = "domain t, x in [0, 1]; u_t = D*u_xx; noise u ~ poisson"
    model += "; u = A*(1 - 0.9*cos(pi*x)) at t = 0; u_x = 0 at x = 0; u_x = 0 at x = 1" * given
    rows, table = (
        slopes(mean, truth) / np.sqrt(mean(truth))[:, None],
        {"t": t, "x": x, "u": rng.poisson(mean(truth))},
    )
    drawn = case(
        model,
        table,
        truth,
        rows.T @ rows,
        {"u": np.sqrt(truth["A"])},
        f"{'with' if given else 'no'} conditions",
    )
    if drawn and not given:
        del drawn["truth"]["A"], drawn["bound"]["A"]
    return drawn and drawn | {"conditions_given": given}


def population_information(
    runs: int, design: np.ndarray, spreads: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """On the means and then the spreads, from one run's (readings, parameters) slopes and sizes of noise."""
    inner = design.T @ np.linalg.solve((design * spreads**2) @ design.T + np.diag(sizes**2), design)
    zeros = np.zeros(inner.shape)
    return np.block([[runs * inner, zeros], [zeros, 2 * (runs - 1) * np.outer(spreads, spreads) * inner**2]])


def subjects(rng: np.random.Generator) -> dict | None:
    """Elimination in 3 to 300 subjects, who may hardly differ."""
    runs, sd, times = round(between(rng, 3, 300)), between(rng, 0.1, 0.8), np.array([1.0, 3, 8])
    truth = {"mu": -rng.uniform(1.2, 2), "w": between(rng, 0.03, 0.6)}
    run, t = np.repeat(np.arange(runs), 3), np.tile(times, runs)
    rates, typical = rng.lognormal(truth["mu"], truth["w"], runs)[run], np.exp(truth["mu"]) * times
    model = (
        "runs by id; param mu; param w > 0; param k ~ lognormal(mu, w) per run; c_t = -k*c; c = 10 at t = 0"
    )
    design = (10 * typical * np.exp(-typical))[:, None]
    information = population_information(runs, design, np.array([truth["w"]]), np.full(3, sd))
    table = {"id": run, "t": t, "c": rng.normal(10 * np.exp(-rates * t), sd)}
    drawn = case(model, table, truth, information, {"c": sd}, f"{runs} runs")
    return drawn and drawn | {"conditions_given": runs > 8}  # with fewer, a spread is far from normal


def trial(rng: np.random.Generator) -> dict | None:
    """An oral dose in 12 to 150 subjects, with three parameters of their own and a censored assay."""
    runs, times = round(between(rng, 12, 150)), np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24])
    typical = {"KA": between(rng, 1, 3), "CL": between(rng, 2, 6), "V": between(rng, 20, 50)}
    spreads, b = {name: between(rng, 0.15, 0.5) for name in ("wa", "wc", "wv")}, between(rng, 0.05, 0.2)
    run, t = np.repeat(np.arange(runs), len(times)), np.tile(times, runs)

    def mean(p: dict, at: np.ndarray = times) -> np.ndarray:
        return 300 / p["V"] * oral(at, p["KA"], p["CL"] / p["V"])

    pairs = zip(typical.items(), spreads.values(), strict=True)
    exact = mean({name: value * rng.lognormal(0, spread, runs)[run] for (name, value), spread in pairs}, t)
    model = """runs by id; param KA > 0.5; param CL, V, wa, wc, wv, a, b > 0
        param ka ~ lognormal(log(KA), wa) per run; param cl ~ lognormal(log(CL), wc) per run
        param v ~ lognormal(log(V), wv) per run; g_t = -ka*g; c_t = (ka*g - cl*c)/v; g = 300 at t = 0
        c = 0 at t = 0; noise c ~ normal(a + b*c)"""
    values, units = np.array(list(typical.values())), np.array([*typical.values(), 1, 1, 1])
    design, sizes = slopes(mean, typical) * values, 0.1 + b * mean(typical)
    information = population_information(runs, design, np.array(list(spreads.values())), sizes) / np.outer(
        units, units
    )
    table = {"id": run, "t": t, "c": cells(rng.normal(exact, 0.1 + b * exact), 0.3)}
    return case(
        model, table, typical | spreads, information, {"c": np.sqrt(np.mean(sizes**2))}, f"{runs} runs"
    )


def network(system: networks.Network, rng: np.random.Generator) -> dict | None:
    """With each parameter up to twice or half its usual value, between bounds ten decades apart."""
    truth = {name: value * between(rng, 0.5, 2) for name, value in system.usual.items()}
    exact = system.readings(truth)
    sizes = between(rng, 0.003, 0.02) * exact.std(axis=1)
    rows = slopes(lambda p: (system.readings(p) / sizes[:, None]).ravel(), truth)
    table = {"t": system.times, **dict(zip(system.read, rng.normal(exact, sizes[:, None]), strict=True))}
    noise = dict(zip(system.read, sizes.tolist(), strict=True))
    return case(system.model, table, truth, rows.T @ rows, noise, f"{len(truth)} parameters")


FAMILIES = [
    family("assay", assay),
    family("saturating_probe", saturating_probe),
    family("decay_counts", decays),
    family("clustered_counts", partial(decays, clustered=True)),
    family("photon_counts", photobleaching),
    family("subjects", subjects),
    family("drug_trial", trial),
    *(family(name, partial(network, system), system.twins) for name, system in networks.NETWORKS.items()),
]
