"""Are `compare`'s claims right as often as it says, in any units and on any solver?

python benchmarks/comparisons.py [--draws 200] [--every 13]

Each draw picks a family of rival models, the true one among them, its values, the number of readings and
the noise. The term that tells models apart is from a hundredth of the others to as large, so many are too
faint to see. The truths are closed forms. Some draws are repeated in other units, and on the kernel solver.
"""

import argparse

import numpy as np

import pdekern


def size(rng):
    return 10 ** rng.uniform(-2, 0)


def cooling(rng, count):
    """Known start."""
    t, k, extra = 4 * rng.random(count), rng.uniform(0.5, 1.5), size(rng)
    truths = {
        "u_t = -k*u": np.exp(-k * t),
        "u_t = -k*u + q": extra / k + (1 - extra / k) * np.exp(-k * t),
        "u_t = -k*u - b*u^2": k / ((k + extra) * np.exp(k * t) - extra),
    }
    return {"t": t}, truths, "; u = {u} at t = 0"


def growth(rng, count):
    """Rivals of one size, with no start."""
    t, r, first = 8 * rng.random(count), rng.uniform(0.5, 1.2), rng.uniform(0.03, 0.4)
    truths = {
        "u_t = r*u*(1 - u/K)": 1 / (1 + (1 / first - 1) * np.exp(-r * t)),
        "u_t = r*(K - u)": 1 - (1 - first) * np.exp(-0.6 * r * t),
        "u_t = r*u*(1 - (u/K)^2)": (1 + (first**-2 - 1) * np.exp(-1.4 * r * t)) ** -0.5,
    }
    return {"t": t}, truths, "; param r, K > 0"


def ring(rng, count):
    """Complete conditions."""
    (t, x), D, extra = rng.random((2, count)), rng.uniform(0.02, 0.06), size(rng)

    def field(k, v):
        return sum(np.exp(-(k + D * w**2) * t) * np.sin(w * (x - v * t)) for w in (2 * np.pi, 4 * np.pi))

    truths = {
        "u_t = D*u_xx": field(0, 0),
        "u_t = D*u_xx - k*u": field(extra, 0),
        "u_t = D*u_xx - v*u_x": field(0, 0.2 * extra),
    }
    start = "; u = {u}*(sin(2*pi*x/{x}) + sin(4*pi*x/{x})) at t = 0"
    return {"t": t, "x": x}, truths, "; domain t, x in [0, {x}]; periodic x" + start


def slab(rng, count):
    """No conditions."""
    (t, x), D, extra, phase = rng.random((2, count)), rng.uniform(0.05, 0.15), size(rng), rng.uniform(0, 6)

    def field(k, v):
        return sum(np.exp(-(k + D * w**2) * t) * np.sin(w * (x - v * t) + phase) for w in (3, 7))

    truths = {
        "u_t = D*u_xx": field(0, 0),
        "u_t = D*u_xx - k*u": field(extra, 0),
        "u_t = D*u_xx - v*u_x": field(0, 0.2 * extra),
    }
    return {"t": t, "x": x}, truths, ""


def ranking(table, models, rest, units=None, solver=None):
    units = units or dict.fromkeys("txu", 1)
    named = {model: model + rest.format(**units) for model in models}
    table = {name: units[name] * column for name, column in table.items()}
    return pdekern.compare(named, table, solver=solver, jobs=1)["probability"].fillna(0.0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--every", type=int, default=13)
    arguments, claims, repeats = parser.parse_args(), [], {"units": [], "solver": []}
    for seed in range(3000, 3000 + arguments.draws):  # lower seeds served to choose the default prior
        rng, family = np.random.default_rng(seed), (cooling, growth, ring, slab)[seed % 4]
        table, truths, rest = family(rng, int(rng.choice([70, 100, 200])))
        true = rng.choice(list(truths))
        table["u"] = rng.normal(truths[true], 10 ** rng.uniform(-2, -1) * truths[true].std())
        chances = ranking(table, truths, rest)
        claims.append((chances.iloc[0], chances.index[0] == true))
        print(seed, family.__name__, true, chances.round(3).to_dict(), flush=True)
        others = {"units": {"units": {"t": 3600, "x": 0.002, "u": 500}}, "solver": {"solver": "kernel"}}
        for name, options in others.items() if seed % arguments.every == 0 else ():
            again = ranking(table, truths, rest, **options)
            repeats[name].append((again.index[0] == chances.index[0], (again - chances).abs().max()))
            print("   ", name, again.round(3).to_dict(), flush=True)
    stated, right = np.array(claims).T
    for lower, upper in ((0.9, 1), (0, 0.7), (0.7, 0.9), (0.9, 0.99), (0.99, 1)):
        own = (lower <= stated) & (stated <= upper)
        print(f"Claims of {lower:.0%} to {upper:.0%}: {right[own].sum():.0f} of {own.sum()} are right")
    for name, rows in repeats.items():
        same, gaps = np.array(rows).T
        print(
            f"Other {name}: the same best model in {same.sum():.0f} of {len(same)}; probabilities move by "
            f"{np.median(gaps):.3f} in the median and {gaps.max():.3f} at most"
        )
