"""The pMLE paper's tables, with ours beside them.

python benchmarks/paper_pmle.py
"""

import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import pdekern
from pdekern import designs, scores
from pdekern.runtime.numerics.arrays import Array

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
import fibre_reference  # noqa: E402
import references  # noqa: E402

METHODS = ("mle", "mcmc", "pmle")
TRUTH = {"laplace": references.laplace, "heat": references.heat, "fibre": fibre_reference.fibre}
COLLOCATION = {"laplace": 100, "heat": 200, "fibre": 1000}
# The paper's fibre readings are not public. It calls them few and partial, which is simulated in two ways.
FIBRE_BOX, EXIT_READINGS, EXIT_NOISE = [(0, 1), (-np.pi / 2, np.pi / 2)], 5, 0.03
SETS = {("laplace", ""): 10, ("heat", ""): 10, ("fibre", "window"): 15, ("fibre", "scattered"): 15}
SUBSET_RULES = {10: (0.75, 0.2), 15: (0.8, 0.17), 20: (0.8, 0.13), 25: (0.8, 0.1)}  # degree, gap

# Tables 3, 5 and 6: log SRMSE, MSLL, SNLML and SPV, for each of METHODS.
PAPER_AVERAGES = {
    "laplace": [(-2.23, -1.29, 0.436, 722), (-1.99, -1.15, 0.706, 37.2), (-4.15, -3.53, 0.879, 1.27)],
    "heat": [(-0.841, 0.263, 0.282, 130), (-1.03, -1.18, 0.520, 5.61), (-1.21, -0.748, 0.403, 0.766)],
    "fibre": [(0.601, 44.7, -1.23, 1580), (0.399, 6.95, -1.13, 23.9), (0.141, 2.12, 0.083, 2.89)],
}
# Tables 2 and 4: p for SRMSE and for MSLL.
PAPER_ANOVA = {
    ("laplace", "distribution"): ("0.001", "0.060"),
    ("laplace", "method"): ("< 2.2e-16", "< 2e-16"),
    ("heat", "distribution"): ("0.0187", "0.0002"),
    ("heat", "method"): ("< 2e-16", "0.0012"),
}
# Tables D and E: the lowest SRMSE x 1000, then seconds, for each of VARIANTS.
VARIANTS = [("mle", 100), ("mcmc", 100), *(("pmle", count) for count in (20, 50, 100, 200))]
PAPER_BY_POINTS = {
    ("laplace", 10): ((86.5, 145, 17.7, 16.9, 17.1, 17.1), (0.07, 0.56, 0.66, 1.27, 2.20, 4.31)),
    ("laplace", 15): ((9.37, 53.7, 5.31, 5.07, 5.17, 5.19), (0.40, 1.06, 1.50, 2.90, 4.84, 8.69)),
    ("laplace", 20): ((1.44, 3.52, 1.37, 1.35, 1.36, 1.36), (0.66, 1.56, 2.39, 4.05, 6.17, 13.2)),
    ("laplace", 25): ((1.01, 2.27, 0.977, 0.966, 0.970, 0.969), (1.14, 2.31, 3.75, 6.47, 10.5, 17.6)),
    ("heat", 10): ((234, 250, 212, 209, 212, 210), (0.09, 0.55, 0.49, 0.94, 1.71, 3.34)),
    ("heat", 15): ((153, 160, 107, 123, 114, 119), (0.13, 0.78, 0.67, 1.27, 2.30, 4.25)),
    ("heat", 20): ((89.2, 80.5, 77.0, 77.6, 76.9, 77.4), (0.25, 1.11, 0.87, 1.64, 2.90, 5.37)),
    ("heat", 25): ((32.1, 30.3, 25.6, 25.6, 25.4, 25.3), (0.27, 1.51, 1.27, 2.28, 3.58, 6.94)),
}
# Table 7.
PAPER_CORRELATIONS = {("SLML", "SPV"): -0.086, ("SLML", "band"): 0.748, ("SPV", "band"): 0.273}


@dataclass(frozen=True)
class Case:
    """One training set of a study, with its test points."""

    study: str
    sites: Array
    readings: Array
    test: Array

    @property
    def truth(self) -> Array:
        return TRUTH[self.study](*self.test.T)

    def fit(self, method: str, **settings: Any) -> pdekern.Fit:
        module = model(self.study).module
        table = dict(zip(module.COORDINATES + module.FIELDS, [*self.sites.T, self.readings], strict=True))
        return pdekern.fit(model(self.study), table, method, **settings)

    def paper_fit(self, method: str, points: int | None = None, **settings: Any) -> pdekern.Fit:
        settings |= {"standardise": False, "noise": (0, 0.1) if self.study == "fibre" else 0}
        if method != "mcmc":
            settings |= {"starts": 100, "noise_start": 1e-5**0.5}
        if method == "pmle":
            settings["weight"] = 1
        return self.fit(
            method, collocation=filling(self.study, points or COLLOCATION[self.study]), **settings
        )

    def predict(self, fit: pdekern.Fit) -> Any:
        return fit.predict(dict(zip(fit.model.module.COORDINATES, self.test.T, strict=True)))

    def each_start(self, fit: pdekern.Fit) -> pd.DataFrame:
        """The scores of each start, or of the chain as a whole."""
        table, truth = pd.DataFrame(fit.details.table()), self.truth
        if fit.method == "mcmc":
            table, guesses = table.mean().to_frame().T.assign(best=True), [self.predict(fit)]
        else:
            table["best"] = table.index == fit.details.best
            guesses = [fit.details.predict(start, self.test) for start in table.index]
        return table.assign(
            method=fit.method,
            srmse=[scores.srmse(truth, guess.mean) for guess in guesses],
            msll=[scores.msll(truth, guess.mean, guess.sd) for guess in guesses],
        )


@cache
def model(study: str) -> pdekern.Model:
    return pdekern.compile(ROOT / "examples" / f"{study}.pde")


@cache
def filling(study: str, count: int, seed: int = 1) -> Array:
    return designs.maxpro(count, FIBRE_BOX if study == "fibre" else 2, seed)


@cache
def case(study: str, seed: int, count: int = 10, exit_angles: str = "window") -> Case:
    pool = filling(study, 200, seed=0)
    if study != "fibre":
        chosen = designs.spread_subset(pool, count, 2, *SUBSET_RULES[count], seed=seed)
        return Case(study, pool[chosen], TRUTH[study](*pool[chosen].T), np.delete(pool, chosen, axis=0))
    rng = np.random.default_rng(seed)
    if exit_angles == "window":  # evenly over a random third of the range
        read = rng.uniform(-np.pi / 2, np.pi / 6) + np.linspace(0, np.pi / 3, EXIT_READINGS)
    else:
        read = rng.uniform(*FIBRE_BOX[1], EXIT_READINGS)
    angles = np.r_[np.linspace(*FIBRE_BOX[1], 9), read]
    sites = np.column_stack([np.repeat([0, 0.97], [9, EXIT_READINGS]), angles])
    noise = np.r_[np.zeros(9), rng.normal(0, EXIT_NOISE, EXIT_READINGS)]
    return Case(study, sites, TRUTH[study](*sites.T) + noise, pool)


@cache
def all_starts(study: str, exit_angles: str) -> pd.DataFrame:
    cases = [case(study, seed, 10, exit_angles) for seed in range(SETS[study, exit_angles])]
    return pd.concat(
        one.each_start(one.paper_fit(method, seed=seed)).assign(set=seed)
        for seed, one in enumerate(cases)
        for method in METHODS
    )


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{c:.3g}' if isinstance(c, float) else str(c) for c in row)} |", flush=True)


def averages() -> Iterable[Sequence[Any]]:
    for study, exit_angles in SETS:
        starts = all_starts(study, exit_angles).assign(error=lambda table: np.log(table.srmse))
        plain = starts[starts.method == "mle"].groupby("set").error.mean()
        for method, paper in zip(METHODS, PAPER_AVERAGES[study], strict=True):
            ours = starts[starts.method == method]
            gain, best = ours.groupby("set").error.mean() - plain, ours[ours.best]
            yield (
                f"{study} {exit_angles}".strip(),
                method,
                f"{paper[0]:.2f} / {ours.error.mean():.2f} / {best.error.mean():.2f}",
                f"{gain.mean():.2f} ± {gain.sem():.2f}" if method != "mle" else "",
                *(
                    f"{theirs:.3g} / {ours[name].mean():.3g} / {best[name].mean():.3g}"
                    for name, theirs in zip(("msll", "likelihood", "violation"), paper[1:], strict=True)
                ),
            )


def anova(table: pd.DataFrame, score: str) -> dict[str, float]:
    """The p value of each factor, in the additive two-way analysis of a balanced table."""
    values = table[score] - table[score].mean()
    effects = {f: values.groupby(table[f].to_numpy()).transform("mean") for f in ("distribution", "method")}
    freedoms = {factor: table[factor].nunique() - 1 for factor in effects}
    left = len(table) - 1 - sum(freedoms.values())
    error = np.sum((values - sum(effects.values())) ** 2) / left
    return {f: stats.f.sf(np.sum(effects[f] ** 2) / freedoms[f] / error, freedoms[f], left) for f in effects}


def analysis_of_variance() -> Iterable[Sequence[Any]]:
    for (study, factor), paper in PAPER_ANOVA.items():
        table = all_starts(study, "").query("method != 'mcmc'").reset_index()
        ours = [anova(table, score)[factor] for score in ("srmse", "msll")]
        shown = ["< 2e-16" if p < 2e-16 else f"{p:.2g}" for p in ours]
        yield study, factor, *(f"{a} / {b}" for a, b in zip(paper, shown, strict=True))


@cache
def by_points(study: str, count: int) -> tuple[list[float], list[float]]:
    """For each variant: the lowest SRMSE x 1000 over the starts, and the seconds of a start or a chain."""
    one, errors, seconds = case(study, 0, count), [], []
    for method, points in VARIANTS:
        filling(study, points)  # made before the clock starts
        settings = {} if method == "mcmc" else {"distributions": "gamma"}
        began = time.process_time()
        fit = one.paper_fit(method, points, **settings)
        seconds.append((time.process_time() - began) / (1 if method == "mcmc" else 100))
        errors.append(1000 * one.each_start(fit).srmse.min())
    return errors, seconds


def effect_of_points(kind: int) -> Iterable[Sequence[Any]]:
    for key, paper in PAPER_BY_POINTS.items():
        pairs = zip(paper[kind], by_points(*key)[kind], strict=True)
        yield *key, *(f"{theirs:g} / {ours:.{3 - kind}g}" for theirs, ours in pairs)


def correlations() -> Iterable[Sequence[Any]]:
    """Over a grid of hyperparameters, for training sets from huddled to well spread."""
    module, pool, rng = model("heat").module, filling("heat", 200, seed=0), np.random.default_rng(0)
    lengths, found = np.linspace(0.1, 10, 6) ** -0.5, []
    for degree in np.repeat([0.2, 0.3, 0.5, 0.8], 10):
        sites = pool[:1]
        while abs(designs.space_filling_degree(sites) - degree) > 0.025:
            least = degree - 0.025 if degree > 0.5 else 0.0
            sites = pool[designs.spread_subset(pool, 10, 2, least, 0.0, int(rng.integers(2**32)))]
        y, rows = references.heat(*sites.T), []
        for hyper in np.transpose(references.grid(np.linspace(0.1, 100, 6) ** 2, lengths, lengths)):
            among = module.covariance("u", "u", sites, None, hyper, []) + 1e-10 * hyper[0] * np.eye(10)
            cross, inverse = module.covariance("u", "u", pool, sites, hyper, []), np.linalg.inv(among)
            density = -(y @ inverse @ y + np.linalg.slogdet(2 * np.pi * among)[1]) / 20
            variance = (hyper[0] - np.sum(cross @ inverse * cross, axis=1)).clip(0)
            violation = module.violation(pool, sites, inverse @ y, hyper, []) / len(pool)
            rows.append((density, violation, 1.96 * np.sqrt(variance).mean()))
        table = pd.DataFrame(rows, columns=["SLML", "SPV", "band"])
        low, high = table.quantile(0.25), table.quantile(0.75)
        usual = (table >= low - 1.5 * (high - low)) & (table <= high + 1.5 * (high - low))
        found.append(table[usual.all(axis=1)].corr())
    for pair, paper in PAPER_CORRELATIONS.items():
        yield " and ".join(pair), paper, float(np.mean([one.loc[pair] for one in found]))


def defaults() -> Iterable[Sequence[Any]]:
    extras: list[dict[str, Any]] = [{"weight": "cv"}, {"penalty": "huber"}, {"adapt": 3}]
    for study in TRUTH:
        variants = [("pmle", {"starts": 12} | extra) for extra in extras if study != "fibre"]
        for method, settings in [*((method, {}) for method in METHODS), *variants]:
            rows = []
            for seed in range(10):
                one = case(study, seed)
                guess, truth = one.predict(one.fit(method, seed=seed, **settings)), one.truth
                split = scores.hull_split(truth, guess.mean, one.test, one.sites)
                width = 2 * 1.96 * guess.sd.mean() / truth.std()
                errors = np.log([scores.srmse(truth, guess.mean), *split])
                rows.append([*errors, scores.coverage(truth, guess.mean, guess.sd), width])
            *errors, covered, width = np.mean(rows, axis=0)
            label = ", ".join([method, *(f"{name}={value!r}" for name, value in settings.items())])
            yield study, label, *(f"{error:.2f}" for error in errors), f"{covered:.0%}", f"{width:.2g}"


def main() -> None:
    show(
        "The paper's settings: paper / our average over starts / our best by the objective",
        ("Study", "Method", "log SRMSE", "less mle's, ± its standard error", "MSLL", "SNLML", "SPV"),
        averages(),
    )
    show(
        "Analysis of variance, p: paper / ours", ("Study", "Factor", "SRMSE", "MSLL"), analysis_of_variance()
    )
    header = ("Study", "Points", *(f"{m}, {n}" if m == "pmle" else m for m, n in VARIANTS))
    show("Lowest SRMSE x 1000, by training and collocation points: paper / ours", header, effect_of_points(0))
    show("Seconds for one start or one chain: paper / ours", header, effect_of_points(1))
    show("Correlations over hyperparameters, on heat", ("Between", "Paper", "Ours"), correlations())
    show(
        "Default settings",
        ("Study", "Method", "log SRMSE", "in the hull", "outside", "95% band covers", "band's width / sd"),
        defaults(),
    )


if __name__ == "__main__":
    main()
