"""A model with all its runs: a problem for each, and one list of parameters for them all."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.binding import Bound
from pdekern.runtime.functions import Input
from pdekern.runtime.measurements import Array, Run
from pdekern.runtime.noise import Noisy
from pdekern.runtime.observed import Observed
from pdekern.runtime.outcome import Field, Outcome, estimates
from pdekern.runtime.points import span_of
from pdekern.runtime.problem import Problem, box_of
from pdekern.runtime.shapes import enclosing_box, inside

MAX_RUNS = 200


@dataclass
class Part:
    """One run."""

    label: str
    problem: Problem
    noises: list[Noisy]
    columns: np.ndarray  # where its parameters stand in the study's list

    def share(self, outcome: Outcome, fitted: Field) -> Outcome:
        """The study's outcome, over this run's own parameters."""
        own = self.columns
        cov, open_directions = outcome.cov[np.ix_(own, own)], outcome.open_directions[:, own]
        return replace(
            outcome, params=outcome.params[own], cov=cov, open_directions=open_directions, field=fitted
        )


class Study:
    """Parameters are keyed "v[A]" if per run. Those of unknown functions come last."""

    def __init__(self, module: ModuleType, runs: Sequence[Run]) -> None:
        if len(runs) > MAX_RUNS:
            raise DataError(f"the table has {len(runs)} runs, and one fit takes at most {MAX_RUNS}.")
        self.module, self.parts = module, []
        spans = [span_of(np.vstack([span_of(series.points) for series in run.series])) for run in runs]
        self.span = span = span_of(np.vstack(spans))
        box = box_of(module, span)
        finite = np.where(np.isfinite(box), box, span)
        plain = not module.FUNCTIONS and not module.NOISE
        for run, own in zip(runs, spans, strict=True):
            noises = [Noisy(series, module.NOISE.get(series.name)) for series in run.series]
            bound = module if plain else Bound(module, run.given, finite)
            # Runs share one box, except that a short run's inputs need not go on to the end of the longest.
            logged = [
                axis
                for f in module.FUNCTIONS
                if f["kind"] == "input"
                for axis in f["axes"]
                if np.ptp(own[:, axis])
            ]
            ends = span.copy()
            ends[:, logged] = own[:, logged]
            problem = Problem(bound, [noisy.observed() for noisy in noises], ends)
            problem.box = enclosing_box(problem)
            _require_inside(problem)
            require_inputs(problem)
            self.parts.append(Part(run.label, problem, noises, np.zeros(0, int)))
        first = self.parts[0].problem.module
        self.names: list[str] = []
        self.facts: list[dict[str, Any]] = []
        for name, facts in zip(first.PARAMETERS, first.PARAMETER_FACTS, strict=True):
            keys = [f"{name}[{part.label}]" for part in self.parts] if facts["per_run"] else [name]
            for k, part in enumerate(self.parts):
                part.columns = np.r_[part.columns, len(self.names) + k * facts["per_run"]]
            self.names += keys
            self.facts += [dict(facts) for _ in keys]
        slices = [] if plain else first.slices.values()
        self.visible = len(self.names) - sum(part.stop - part.start for part in slices)

    @property
    def extras(self) -> list[str]:
        """What the model uses that only the method 'auto' serves."""
        module = self.module
        kinds = {
            "input": "'input'",
            "unknown": "an unknown function",
            "const": "'per run'",
            "where": "'where'",
            "edge": "a condition on a curve",
            "flux": "layers",
        }
        found = [kinds.get(entry["kind"]) for entry in (*module.FUNCTIONS, *module.RELATIONS)]
        found += ["'integral'" for relation in module.RELATIONS if relation["integral"]]
        return list(
            dict.fromkeys(filter(None, [*found, module.RUNS and "'runs by'", module.NOISE and "'noise'"]))
        )

    def whole(self, observed: Sequence[Observed]) -> Problem:
        """A problem over the whole list of parameters, for what needs their names, bounds and priors."""
        first = self.parts[0].problem
        if len(self.parts) == 1 and not self.module.RUNS:
            return first.with_series(observed)
        names = ("COORDINATES", "DOMAIN", "FIELDS", "TERMS")
        module = SimpleNamespace(
            **{name: getattr(self.module, name) for name in names},
            sum_covariance=self.module.sum_covariance,
            RELATIONS=(),
            PARAMETERS=tuple(self.names),
            PARAMETER_FACTS=self.facts,
        )
        problem = Problem(module, observed, first.box)
        for part in self.parts:
            problem.lower[part.columns], problem.upper[part.columns] = part.problem.lower, part.problem.upper
        return problem


@dataclass(frozen=True)
class Estimate:
    value: float
    sd: float
    lower: float = -np.inf
    upper: float = np.inf


@dataclass(frozen=True)
class Findings:
    """A study's outcome over all its parameters, and each run's own share of it, for prediction."""

    study: Study
    problem: Problem
    outcome: Outcome
    runs: tuple[Outcome, ...]
    noise_parameters: dict[str, tuple[float, float]] = field(default_factory=dict)  # estimate and sd

    def estimates(self) -> dict[str, Estimate]:
        """The parameters, those of the noise, then each `let` of parameters alone: by run, if runs differ."""
        study, problem = self.study, self.problem
        _, values, sd = estimates(problem, self.outcome)
        columns = zip(study.names[: study.visible], values, sd, problem.lower, problem.upper, strict=False)
        found = {name: Estimate(*map(float, numbers)) for name, *numbers in columns}
        found |= {name: Estimate(value, sd, 0.0) for name, (value, sd) in self.noise_parameters.items()}
        lets: dict[str, dict[str, Estimate]] = {}
        for part, outcome in zip(study.parts, self.runs, strict=True):
            for name, value, doubt in list(zip(*estimates(part.problem, outcome), strict=True))[
                len(part.columns) :
            ]:
                lets.setdefault(name, {})[f"{name}[{part.label}]"] = Estimate(float(value), float(doubt))
        for name, by_run in lets.items():
            found |= by_run if len(set(by_run.values())) > 1 else {name: next(iter(by_run.values()))}
        return found


def require_inputs(problem: Problem) -> None:
    """Each input must cover where the relations that read it hold."""
    module, core = problem.module, problem.bounded()
    for index in problem.constraints:
        for number in {module.GIVEN[column][0] for column in module.RELATIONS[index]["given"]}:
            axes = list(module.FUNCTIONS[number]["axes"])
            if isinstance(function := module.functions[number], Input):
                region: Array = core.region(index)
                needed = np.where(np.isfinite(problem.box), region, region.clip(*problem.span))
                function.require_covers(needed[:, axes], [module.COORDINATES[axis] for axis in axes])


def require_inside(problem: Problem, points: Array, what: str) -> None:
    for point in points[~inside(problem, points)][:1]:
        place = ", ".join(
            f"{name} = {x:g}" for name, x in zip(problem.module.COORDINATES, point, strict=True)
        )
        raise DataError(f"{what} at {place} is outside the domain that 'where' describes.")


def _require_inside(problem: Problem) -> None:
    for observed in problem.observed:
        require_inside(problem, observed.points, f"the reading of {observed.name}")
