"""Fit random unknown maps with default settings, and count how often their 95% bands hold the truth.

    python benchmarks/maps.py [--first SEED] [--maps N]

The seeds take in turn every shape, every kind of unknown and both a rough and a smooth map: 30 in all. Each
draws the map, its size and correlation length, the number of readings and their noise. The map is judged at
1,000 random places. Its error is relative, in L2. The seconds are CPU time for the fit and the band. Until a
model is in the cache they include compiling it, so time a second run.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from random_problems import planes

READINGS, NOISE_SHARE = (40, 600), (0.002, 0.05)  # the share is of the signal's sd
LENGTH, SPREAD = (0.15, 0.5), (0.3, 1.0)  # over the shape's width; the sd of the map's logarithm
# Matérn's smoothness. A rough map has no derivative, like the logarithm of a real aquifer's permeability.
TEXTURES = {"smooth": np.inf, "rough": 1.0}
WAVES = 600


@dataclass(frozen=True)
class Shape:
    """A domain that is `width` across, as text and as a reference mesh."""

    text: str
    width: float
    basis: Callable  # of the number of cells across
    inside: Callable  # (x, y) -> bool

    def places(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        x, y = rng.uniform(-self.width, self.width, (2, 30 * count))
        own = self.inside(x, y)
        return {"x": x[own][:count], "y": y[own][:count]}


def _of_blocks(text: str, breaks_x, breaks_y, inside: Callable) -> Shape:
    def basis(cells):
        # Without a re-entrant corner nothing is singular.
        power = 1.5 if len(breaks_x) > 2 else 1
        x, y = (planes.graded(ends, cells // (len(ends) - 1), power) for ends in (breaks_x, breaks_y))
        return planes.blocks(x, y, inside)

    def within(x, y):
        return (x > 0) & (x < breaks_x[-1]) & (y > 0) & (y < breaks_y[-1]) & inside(x, y)

    return Shape(text, breaks_x[-1], basis, within)


SHAPES = {
    "square": _of_blocks("domain x in [0, 1], y in [0, 1]", [0, 1], [0, 1], lambda x, y: x > 0),
    "strip": _of_blocks("domain x in [0, 900], y in [0, 300]", [0, 900], [0, 300], lambda x, y: x > 0),
    "disc": Shape(
        "domain x in [-1, 1], y in [-1, 1]; where x^2 + y^2 <= 1",
        2,
        lambda cells: planes.disc(cells // 2),
        lambda x, y: np.hypot(x, y) < 1,
    ),
    "corner": _of_blocks(
        "domain x in [0, 0.08], y in [0, 0.08]; where x <= 0.04 or y <= 0.04",
        [0, 0.04, 0.08],
        [0, 0.04, 0.08],
        lambda x, y: (x < 0.04) | (y < 0.04),
    ),
    "frame": _of_blocks(
        "domain x in [0, 30], y in [0, 30]; where x <= 12 or x >= 20 or y <= 10 or y >= 18",
        [0, 12, 20, 30],
        [0, 10, 18, 30],
        lambda x, y: (x < 12) | (x > 20) | (y < 10) | (y > 18),
    ),
}
UNKNOWNS = {
    "conductivity": "param a(x, y) > 0; -div(a*grad(u)) = 1; u = 0 at boundary",
    "source": "param a(x, y); -lap(u) = a; u = 0 at boundary",
    "uptake": "param a(x, y) > 0; lap(u) = a*u; u = 1 at boundary",
}


@dataclass(frozen=True)
class Case:
    """What a fit is given, and the true map."""

    model: str
    table: pd.DataFrame
    truth: pd.DataFrame  # x, y and a
    noise: float
    description: str


def random_field(rng: np.random.Generator, smoothness: float, length: float) -> Callable:
    """A function of (x, y) with unit variance and a Matérn covariance, as a sum of random waves."""
    numbers = rng.normal(size=(WAVES, 2)) / length
    if np.isfinite(smoothness):
        numbers /= np.sqrt(rng.gamma(smoothness, 1 / smoothness, (WAVES, 1)))
    phases = rng.uniform(0, 2 * np.pi, WAVES)

    def field(x, y):
        waves = (np.cos(p * x + q * y + phase) for (p, q), phase in zip(numbers, phases, strict=True))
        return np.sqrt(2 / WAVES) * sum(waves)

    return field


def solution(unknown: str, basis, a: Callable) -> np.ndarray:
    """The reference solver's field, for the map a(x, y)."""
    rim = basis.get_dofs().flatten()
    if unknown == "conductivity":
        return planes.solve(planes.stiffness(basis, a), planes.load(basis), rim)
    if unknown == "source":
        return planes.solve(planes.stiffness(basis), planes.load(basis, a), rim)
    return planes.solve(planes.stiffness(basis) + planes.mass(basis, a), np.zeros(basis.N), rim, 1.0)


def make(rng, name, unknown, texture, length, spread, count, share, cells: int = 120) -> Case:
    """A case on the shape called `name`, whose map has a correlation length of `length` times its width."""
    shape = SHAPES[name]
    field = random_field(rng, TEXTURES[texture], length * shape.width)

    def a(x, y):
        if unknown == "source":
            return 1 + spread * field(x, y)
        # This uptake empties the middle by about half, so that all of the map bears on the readings.
        return np.exp(spread * field(x, y)) * (30 / shape.width**2 if unknown == "uptake" else 1)

    basis, sites, judged = shape.basis(cells), shape.places(rng, count), shape.places(rng, 1000)
    exact = planes.reader(basis, **sites) @ solution(unknown, basis, a)
    noise = share * exact.std()
    return Case(
        model=f"{shape.text}; {UNKNOWNS[unknown]}",
        table=pd.DataFrame(sites | {"u": rng.normal(exact, noise)}),
        truth=pd.DataFrame(judged | {"a": a(**judged)}),
        noise=noise,
        description=f"{texture} {unknown}, {name}, length {length:.2f}, spread {spread:.2f}, "
        f"{count} readings, noise {share:.1%}",
    )


def draw(seed: int, **options) -> Case:
    """The case of one seed."""
    rng, kinds = np.random.default_rng(seed), list(product(SHAPES, UNKNOWNS, TEXTURES))
    length, spread, count, share = np.exp(rng.uniform(*np.log([LENGTH, SPREAD, READINGS, NOISE_SHARE]).T))
    # A stride with no factor in common with 30 varies all three within the first few seeds.
    return make(rng, *kinds[7 * seed % len(kinds)], length, spread, round(count), share, **options)


def relative_error(guess, truth) -> float:
    return float(np.linalg.norm(np.asarray(guess) - truth) / np.linalg.norm(truth))


def main() -> None:
    import pdekern

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed (default 0)")
    parser.add_argument("--maps", type=int, default=30, metavar="N", help="how many (default 30)")
    options, rows = parser.parse_args(), []
    for seed in range(options.first, options.first + options.maps):
        case = draw(seed)
        print(f"seed {seed} | {case.description} | ", end="", flush=True)
        try:
            began = time.process_time()
            fit = pdekern.fit(case.model, case.table)
            guess = fit.predict(case.truth[["x", "y"]], of="a")
        except pdekern.Error as error:
            print("refused:", *str(error).split())
            continue
        seconds, truth = time.process_time() - began, case.truth["a"].to_numpy()
        error, cover = relative_error(guess.mean, truth), np.mean(abs(guess.mean - truth) <= 1.96 * guess.sd)
        rows.append((case.description.split()[0], error, cover, seconds))
        print(
            f"error {error:.3f} (a constant: {relative_error(truth.mean(), truth):.3f}), cover {cover:.0%}, "
            f"noise {fit.noise['u'] / case.noise:.2f} x true, {seconds:.1f} s",
            *(warning.code for warning in fit.warnings),
        )
    results = pd.DataFrame(rows, columns=["texture", "error", "cover", "seconds"])
    for name, part in [*results.groupby("texture"), (f"of {options.maps}", results)]:
        print(
            f"{len(part)} {name}: median error {part['error'].median():.3f}; "
            f"bands cover {part['cover'].mean():.1%}, at worst {part['cover'].min():.0%}; "
            f"median {part['seconds'].median():.1f} s, longest {part['seconds'].max():.1f} s"
        )


if __name__ == "__main__":
    main()
