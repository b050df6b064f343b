"""What a family of problems is, how a seed draws a case from it, and how the fit of a case is judged."""

import importlib
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import pdekern

# Modules beside this one, each with a list FAMILIES.
ROUNDS = (*(f"round{number}" for number in range(1, 11)), "apparatus", "scatter", "steep")

VERDICTS = ("right", "vague", "wrong", "refused", "crashed", "slow")
SAMPLINGS = ("even", "random", "logarithmic", "gapped")
# A logarithmic record would skip whole cycles, or crowd its readings where nothing happens.
NOT_LOGARITHMIC = ("even", "random", "gapped")
NOISE_SHARE = (0.005, 0.08)  # of the signal's sd
LOOSEST_BOUND = 0.15  # the largest relative Cramer-Rao sd in a draw that counts
FEWEST_CORRELATED = 50  # a shorter series cannot show that its noise is correlated
ATTEMPTS = 200
TIME_LIMIT = 60  # seconds

Range = tuple[float, float]  # drawn evenly in the logarithm


@dataclass(frozen=True)
class Series:
    """The readings of one column by one sensor in one run."""

    column: str
    fixed: dict = field(default_factory=dict)  # the other columns: place, run label, constants of the run


@dataclass(frozen=True)
class UnknownFunction:
    """A positive function that the fit must find. The truth is a formula that the fit is not told."""

    name: str
    coordinate: str
    ranges: dict[str, Range]  # of the formula's numbers, which the bound must fix like any parameter
    curve: Callable  # (points, values by name) -> the function there
    judged_on: tuple[float, float]
    error_limit: float  # relative, in L2
    typical: Range  # of its values, to set wide bounds


@dataclass(frozen=True)
class Scattered:
    """Readings at random places, as from a survey or a camera. Their noise is white."""

    box: dict[str, tuple[float, float]]  # the range of each coordinate
    keep: Callable | None = None  # (coordinates by name) -> bool

    def points(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        points = {name: rng.uniform(*ends, 20 * count) for name, ends in self.box.items()}
        kept = self.keep(**points) if self.keep else slice(None)
        return {name: values[kept][:count] for name, values in points.items()}


@dataclass(frozen=True)
class Family:
    """One kind of experiment."""

    name: str
    equations: str
    conditions: str
    ranges: dict[str, Range]  # of each parameter; one that is per run has an entry "v[A]" for each run
    span: Range | Scattered  # of the record's length. Scattered points reach `solve` as a dict
    readings: Range  # of their number in each series
    series: list[Series]
    solve: Callable  # (points, values by name) -> a row of exact values for each series
    along: str = "t"
    samplings: tuple[str, ...] = SAMPLINGS
    conditions_optional: bool = False
    lognormal: bool = False
    two_solutions: bool = False  # two sets of parameters are exact, so an interval of any width is right
    inputs: dict | None = None
    function: UnknownFunction | None = None
    whole: bool = False  # `solve` draws all the other fields of a `Case` from a generator, or gives None


@dataclass(frozen=True)
class Case:
    """One problem: what the fit is given, and what it is judged by."""

    family: Family
    model: str
    table: pd.DataFrame
    inputs: dict | None
    truth: dict[str, float]
    curve: pd.DataFrame | None  # the unknown function, with a column for it and one for its coordinate
    bound: dict[str, float]  # the Cramer-Rao sd of each parameter, with the conditions known
    noise: dict[str, float]  # each column's sd, or that of its logarithm
    conditions_given: bool
    description: str


@dataclass(frozen=True)
class Outcome:
    """How the fit of one case went."""

    verdict: str
    found: str  # the estimates, or the error
    seconds: float
    warnings: tuple[str, ...] = ()
    covered: tuple[bool, ...] = ()  # whether each 95% interval holds the truth


def rounds() -> dict[str, list[Family]]:
    """The families of each round."""
    return {name: importlib.import_module(name).FAMILIES for name in ROUNDS}


def families() -> dict[str, Family]:
    """Every family, by name."""
    return {family.name: family for members in rounds().values() for family in members}


def sensors(column: str, coordinate: str, places) -> list[Series]:
    """One column, read at several places."""
    return [Series(column, {coordinate: float(place)}) for place in places]


# Drawing


def draw(family: Family | str, seed: int) -> Case:
    """The first well-posed case that this seed gives for the family."""
    if isinstance(family, str):
        family = families()[family]
    rng = np.random.default_rng([seed, *family.name.encode()])
    for _ in range(ATTEMPTS):
        if case := _attempt(family, rng):
            return case
    raise RuntimeError(f"{family.name}, seed {seed}: none of {ATTEMPTS} draws is well posed")


def _attempt(family: Family, rng: np.random.Generator) -> Case | None:
    """One draw, or None if its readings would not fix the parameters."""
    if family.whole:
        drawn = family.solve(rng)
        return drawn and Case(family, **drawn)
    ranges = family.ranges | (family.function.ranges if family.function else {})
    values = {name: _log_uniform(rng, ends) for name, ends in ranges.items()}
    points, count, record = _record(family, rng)
    share = _log_uniform(rng, NOISE_SHARE)
    correlated = not isinstance(points, dict) and count >= FEWEST_CORRELATED and rng.random() < 0.4
    correlation = rng.uniform(0.4, 0.9) if correlated else 0.0

    def signal_at(trial: dict[str, float]) -> np.ndarray:
        """The exact readings, on the scale where the noise adds."""
        rows = np.array(family.solve(points, trial))
        return np.log(rows) if family.lognormal else rows

    exact = signal_at(values)
    columns = np.array([series.column for series in family.series])
    noise = {str(column): share * float(exact[columns == column].std()) for column in columns}
    sd = np.array([[noise[column]] for column in columns])
    relative = _relative_bounds(signal_at, values, exact, sd, correlation)
    if not all(size <= LOOSEST_BOUND for size in relative.values()):
        return None

    readings = exact + sd * _serial_noise(rng, exact.shape, correlation)
    given = bool(family.conditions) and (not family.conditions_optional or rng.random() < 0.5)
    declared = str(rng.choice(["free", "positive", "widely bounded"]))
    colour = f"correlated {correlation:.2f}" if correlated else "white"
    return Case(
        family=family,
        model=_model_text(family, given, declared),
        table=_table(family, points, np.exp(readings) if family.lognormal else readings),
        inputs=family.inputs,
        truth={name: values[name] for name in family.ranges},
        curve=_true_curve(family.function, values) if family.function else None,
        bound={name: relative[name] * values[name] for name in family.ranges},
        noise=noise,
        conditions_given=given,
        description=(
            f"{len(columns)} x {count} {record}, noise {share:.1%} {colour}, "
            f"{'with' if given else 'no'} conditions, {declared} parameters"
        ),
    )


def _record(family: Family, rng: np.random.Generator) -> tuple[np.ndarray | dict, int, str]:
    """Where the readings are taken, how many there are in each series, and the same in words."""
    if isinstance(family.span, Scattered):
        count = round(_log_uniform(rng, family.readings))
        return family.span.points(rng, count), count, "scattered readings"
    span = _log_uniform(rng, family.span)
    count = round(_log_uniform(rng, family.readings))
    sampling = str(rng.choice(family.samplings))
    return span * _unit_points(rng, sampling, count), count, f"{sampling} readings to {span:.3g}"


def _log_uniform(rng: np.random.Generator, ends: Range) -> float:
    low, high = ends
    return low * (high / low) ** rng.random()


def _unit_points(rng: np.random.Generator, sampling: str, count: int) -> np.ndarray:
    """Where the readings are taken: increasing, above 0, and ending at 1."""
    if sampling == "logarithmic":
        return np.geomspace(_log_uniform(rng, (0.003, 0.03)), 1, count)
    steps = rng.exponential(size=count) if sampling == "random" else np.ones(count)
    if sampling == "gapped":
        gaps = rng.choice(np.arange(2, count - 1), size=rng.integers(1, 4), replace=False)
        steps[gaps] += count * rng.uniform(0.08, 0.2, len(gaps))
    points = np.cumsum(steps)
    return points / points[-1]


def _serial_noise(rng: np.random.Generator, shape: tuple[int, ...], correlation: float) -> np.ndarray:
    """Rows of stationary noise of unit variance, with this correlation from one reading to the next."""
    noise = rng.normal(size=shape)
    for i in range(1, shape[1]):
        noise[:, i] = correlation * noise[:, i - 1] + np.sqrt(1 - correlation**2) * noise[:, i]
    return noise


def _relative_bounds(
    signal_at: Callable, values: dict[str, float], exact: np.ndarray, sd: np.ndarray, correlation: float
) -> dict[str, float]:
    """The Cramer-Rao sd of the logarithm of each value."""
    step = 1e-4
    whitened = []
    for name, value in values.items():
        slope = (signal_at(values | {name: value * (1 + step)}) - exact) / (step * sd)
        slope[:, 1:] = (slope[:, 1:] - correlation * slope[:, :-1]) / np.sqrt(1 - correlation**2)
        whitened.append(slope.ravel())
    _, strengths, directions = np.linalg.svd(np.transpose(whitened), full_matrices=False)
    sizes = np.linalg.norm(directions.T / np.maximum(strengths, 1e-12), axis=1)
    return dict(zip(values, sizes.tolist(), strict=True))


def _model_text(family: Family, conditions_given: bool, declared: str) -> str:
    parts = [family.equations, family.conditions if conditions_given else ""]
    parts += _declarations(family, declared)
    if family.lognormal:
        parts += [f"noise {column} ~ lognormal" for column in sorted({s.column for s in family.series})]
    return "\n".join(line.strip() for part in parts for line in part.splitlines() if line.strip())


def _declarations(family: Family, declared: str) -> list[str]:
    """The `param` lines. Free parameters get none, unless something else needs one."""
    ranges: dict[str, list[float]] = {}
    for name, ends in family.ranges.items():
        ranges.setdefault(name.partition("[")[0], []).extend(ends)
    per_run = {name for name in ranges if name not in family.ranges}
    if family.function:
        ranges[f"{family.function.name}({family.function.coordinate})"] = list(family.function.typical)
    if declared == "free" and not per_run and not family.function:
        return []

    lines = []
    for name, ends in ranges.items():
        wide = f" in [{min(ends) / 1e3:g}, {max(ends) * 1e3:g}]"
        bounds = {"free": "", "positive": " > 0", "widely bounded": wide}[declared]
        lines.append(f"param {name}{bounds}{' per run' if name in per_run else ''}")
    return lines


def _table(family: Family, points: np.ndarray | dict, readings: np.ndarray) -> pd.DataFrame:
    """Series that were read at the same place in the same run share their rows."""
    blocks: dict[tuple, dict] = {}
    places = points if isinstance(points, dict) else {family.along: points}
    for series, row in zip(family.series, readings, strict=True):
        block = blocks.setdefault(tuple(series.fixed.items()), places | series.fixed)
        block[series.column] = row
    return pd.concat(map(pd.DataFrame, blocks.values()), ignore_index=True)


def _true_curve(function: UnknownFunction, values: dict[str, float]) -> pd.DataFrame:
    points = np.linspace(*function.judged_on, 51)
    return pd.DataFrame({function.coordinate: points, function.name: function.curve(points, values)})


# Judging


class OutOfTime(BaseException):
    """Not an Exception, so that no handler inside a fit can swallow it."""


@contextmanager
def _time_limit(seconds: int) -> Iterator[None]:
    def interrupt(*_):
        raise OutOfTime

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


def judge(case: Case) -> Outcome:
    """Fit the case with default settings, and give the verdict."""
    start = time.perf_counter()
    try:
        with _time_limit(TIME_LIMIT):
            fit = pdekern.fit(case.model, case.table, inputs=case.inputs)
            verdict, found = _assess(case, fit)
    except OutOfTime:
        return Outcome("slow", "stopped", time.perf_counter() - start)
    except Exception as error:
        verdict = "refused" if isinstance(error, pdekern.Error) else "crashed"
        message = " ".join(str(error).split())
        return Outcome(verdict, f"{type(error).__name__}: {message}", time.perf_counter() - start)
    return Outcome(
        verdict,
        found,
        seconds=time.perf_counter() - start,
        warnings=tuple(warning.code for warning in fit.warnings),
        covered=() if case.family.two_solutions else _holds(case, fit, 0.95),
    )


def _holds(case: Case, fit, level: float) -> tuple[bool, ...]:
    intervals = fit.interval(level)
    return tuple(bool(intervals[name][0] <= true <= intervals[name][1]) for name, true in case.truth.items())


def _assess(case: Case, fit) -> tuple[str, str]:
    """The verdict on a finished fit, and the figures behind it."""
    function = case.family.function
    intervals = fit.interval(0.95)
    widths = [(intervals[name][1] - intervals[name][0]) / (2 * 1.96 * sd) for name, sd in case.bound.items()]
    width = np.max(widths, initial=0)
    allowed = 30 if function or not case.conditions_given else 3
    noise = np.max([fit.noise[column] / sd for column, sd in case.noise.items()])
    honest = all(_holds(case, fit, 0.999)) and noise <= 3
    sharp = case.family.two_solutions or width <= allowed
    figures = [
        f"{name} {fit.params[name]:.4g} +- {fit.sd[name]:.2g} (true {true:.4g})"
        for name, true in case.truth.items()
    ]
    figures += [f"width {width:.1f} x bound", f"noise {noise:.2f} x true"]

    if function and case.curve is not None:
        true = case.curve[function.name].to_numpy()
        guess = fit.predict(case.curve[[function.coordinate]], of=function.name)
        distance = np.abs(guess.mean - true) / guess.sd
        held = np.mean(distance <= 1.96)
        error = np.linalg.norm(guess.mean - true) / np.linalg.norm(true)
        honest = honest and held >= 0.8 and distance.max() <= 5
        sharp = sharp and error <= function.error_limit
        figures.append(
            f"{function.name}: band holds {held:.0%}, worst {distance.max():.1f} sd, L2 error {error:.1%}"
        )

    verdict = "wrong" if not honest else "right" if sharp else "vague"
    return verdict, ", ".join(figures)
