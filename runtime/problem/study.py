"""A model with all its runs: a problem for each, and one list of parameters for them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly, span_of, spread_points
from pdekern.runtime.problem.data import Run
from pdekern.runtime.problem.domain import enclosing_box, require_inputs, require_inside, with_known_values
from pdekern.runtime.problem.noise import NoiseModel
from pdekern.runtime.problem.observed import Observed, rows_of
from pdekern.runtime.problem.parameters import Parameters
from pdekern.runtime.problem.problem import Problem, box_of
from pdekern.runtime.problem.sources import known_places
from pdekern.runtime.problem.spec import ShapedSpec, Spec
from pdekern.runtime.problem.working import WorkingNoise, needs_working, stand_in

MAX_RUNS = 200  # whose parameters are fitted side by side
MAX_POPULATION = 5000  # whose own parameters are integrated out


@dataclass(frozen=True, eq=False)
class Part:
    """One run, or one window of a long run."""

    label: str
    problem: Problem
    noises: tuple[NoiseModel, ...]  # for each of the problem's series
    columns: Array  # where its parameters stand in the study's list


@dataclass(frozen=True, eq=False)
class Study:
    """Parameters are keyed "v[A]" if per run. The coefficients of unknown functions follow them."""

    spec: Spec
    parts: tuple[Part, ...]
    parameters: Parameters
    span: Array  # the (2, coordinates) corners of the box that holds every site

    @classmethod
    def of(cls, spec: Spec, runs: Sequence[Run]) -> "Study":
        if len(runs) > (MAX_POPULATION if spec.has_population else MAX_RUNS):
            raise DataError(
                f"the table has {len(runs)} runs, and one fit takes at most {MAX_RUNS}, or {MAX_POPULATION} "
                "if they are a population, as in 'param k ~ lognormal(mu, omega) per run'."
            )
        spans = [span_of(np.vstack([span_of(series.points) for series in run.series])) for run in runs]
        span, parts = span_of(np.vstack(spans)), list[Part]()
        box, working = box_of(spec, span), needs_working(spec, runs)
        # Runs share one box, except that a short run's inputs need not go on to the end of the longest.
        logged = np.isin(
            np.arange(len(spec.names)), [a for f in spec.functions if f.kind == "input" for a in f.axes]
        )
        for k, (run, own) in enumerate(zip(runs, spans, strict=True)):
            plain = [stand_in(spec, series) for series in run.series] if working else run.series
            noises = tuple(NoiseModel.of(spec, series, run.label) for series in plain)
            ends = box_of(spec, np.where(logged & (own[0] < own[1]), own, span))
            observed = [noise.observed() for noise in noises]
            problem = Problem.of(spec, observed, run.given, ends, np.where(np.isfinite(box), box, span))
            if not np.array_equal(wider := enclosing_box(problem), ends):
                reach = np.where(wider != ends, wider, np.where(np.isfinite(box), box, span))
                problem = Problem.of(spec, observed, run.given, wider, reach)
            problem = problem.with_curves(parts[0].problem.curves) if parts else with_known_values(problem)
            for one in (one for one in observed if not problem.is_nonlocal(one.name)):
                require_inside(problem, one.points, f"the reading of {one.name}")
            require_inputs(problem)
            if working:
                pairs = zip(noises, run.series, strict=True)
                noises = tuple(WorkingNoise.around(one, problem, series, run.label) for one, series in pairs)
                problem = problem.with_series([noise.observed() for noise in noises])
            per_run = np.array([one.per_run for one in problem.parameters.each], bool)
            widths = np.where(per_run, len(runs), 1)
            parts.append(Part(run.label, problem, noises, np.cumsum(widths) - widths + k * per_run))
        each = [
            replace(one, name=f"{one.name}[{run.label}]") if one.per_run else one
            for one in problem.parameters.each
            for run in (runs if one.per_run else runs[:1])
        ]
        return cls(spec, tuple(parts), Parameters(tuple(each), problem.parameters.levels), span)

    @property
    def first(self) -> Problem:
        return self.parts[0].problem

    @cached_property
    def size(self) -> int:
        """How many unknowns it has."""
        return len(self.parameters) + self.first.size - len(self.first.parameters)

    @cached_property
    def columns(self) -> list[Array]:
        """Where each part's unknowns stand among the study's."""
        return [np.append(part.columns, np.arange(len(self.parameters), self.size)) for part in self.parts]

    @cached_property
    def reach(self) -> Array:
        """As `span`, with the point sources whose places are known."""
        return span_of(np.vstack([self.span, *(known_places(part.problem) for part in self.parts)]))

    @cached_property
    def readings(self) -> int:
        return sum(part.problem.readings for part in self.parts)

    @cached_property
    def keys(self) -> list[str]:
        """One for each size of noise."""
        return list(dict.fromkeys(noise.key for part in self.parts for noise in part.noises))

    @cached_property
    def key_of(self) -> list[Array]:
        """For each series of each part, its index among the keys."""
        place = {key: k for k, key in enumerate(self.keys)}
        return [np.array([place[noise.key] for noise in part.noises]) for part in self.parts]

    @cached_property
    def spreads(self) -> Array:
        """For each key, the RMS of its series' spreads."""
        keys, series = np.concatenate(self.key_of), [o for part in self.parts for o in part.problem.observed]
        return np.sqrt(np.bincount(keys, [one.spread**2 for one in series]) / np.bincount(keys))

    @cached_property
    def known(self) -> Array:
        """For each key, whether its series carry their own size of noise."""
        unknown = [one.known is None for part in self.parts for one in part.problem.observed]
        return np.bincount(np.concatenate(self.key_of), unknown) == 0

    @cached_property
    def repeats(self) -> Array:
        """For every series of every part, its repeats and their scatter, as two rows."""
        return np.array(
            [(one.repeats, one.scatter) for part in self.parts for one in part.problem.observed]
        ).T

    @cached_property
    def working(self) -> list[WorkingNoise]:
        """Every series of every part, if their readings are working ones, and else none."""
        return [noise for part in self.parts for noise in part.noises if isinstance(noise, WorkingNoise)]

    def sized(self, thetas: Sequence[Array]) -> "Study":
        """With these for each of `working`, which `about` then brings into the weights."""
        each = (replace(noise, theta=theta) for noise, theta in zip(self.working, thetas, strict=True))
        parts = (replace(part, noises=tuple(next(each) for _ in part.noises)) for part in self.parts)
        return replace(self, parts=tuple(parts))

    def about(self, fitted: Sequence[Sequence[Array]]) -> "Study":
        """With the working readings that these values give, at every site of each series of each part."""
        working, parts = iter(self.working), []
        for part, own in zip(self.parts, fitted, strict=True):
            noises = tuple(noise.about(values) for values, noise in zip(own, working, strict=False))
            pairs = zip(noises, part.problem.observed, strict=True)
            observed = [replace(noise.observed(), correlation=old.correlation) for noise, old in pairs]
            parts.append(replace(part, problem=part.problem.with_series(observed), noises=noises))
        return replace(self, parts=tuple(parts))

    def with_shape(self, shape: Array) -> "Study":
        """Under its composed kernel in these proportions."""
        spec = ShapedSpec(self.spec, shape)
        return replace(self.mapped(lambda problem: replace(problem, spec=spec)), spec=spec)

    def mapped(self, change: Callable[[Problem], Problem]) -> "Study":
        return self.with_problems([change(part.problem) for part in self.parts])

    def with_problems(self, problems: Sequence[Problem]) -> "Study":
        pairs = zip(self.parts, problems, strict=True)
        return replace(self, parts=tuple(replace(part, problem=problem) for part, problem in pairs))

    def with_parameters(self, own: Parameters) -> "Study":
        """With these for each run, but for their names."""
        each = list(self.parameters.each)
        for part in self.parts:
            for column, one in zip(part.columns, own.each, strict=True):
                each[column] = replace(one, name=each[column].name)
        study = self.mapped(lambda problem: replace(problem, parameters=own))
        return replace(study, parameters=replace(self.parameters, each=tuple(each)))

    def spread_out(self, own: Array) -> Array:
        """The study's parameters, if every run has these."""
        params = np.empty(len(self.parameters))
        for part in self.parts:
            params[part.columns] = own
        return params

    def is_same(self, first: Array, second: Array) -> bool:
        """Whether two sets of parameters give one model, at typical values of the terms."""
        problem = self.first
        # Where a jump lies shows at no typical value.
        placing = [
            self.spec.in_formulas.index(k)
            for one in self.spec.switches
            if one.kind == "jump"
            for k in one.params
        ]
        if any(np.any((first != second)[part.columns[placing]]) for part in self.parts):
            return False
        placed = (*self.spec.sources, *self.spec.places, *self.spec.of_kind("argument"))
        for index in (*problem.constraints, *self.spec.lets.values(), *placed):
            points = spread_points(problem.region(index), 8)
            at = index, points, problem.typical_values(len(points))
            for own in (part.columns for part in self.parts if np.any((first != second)[part.columns])):
                if not problem.relation(*at, first[own]).equals(problem.relation(*at, second[own])):
                    return False
        return True

    def plainest(self, params: Array) -> Array:
        """The same model, with each phase in its first turn and each sign positive that does not matter."""
        params = self.parameters.principal(params)
        for k in np.flatnonzero((params < 0) & self.parameters.inside(-params) & ~self.parameters.has_prior):
            flipped = np.where(np.arange(len(params)) == k, -params, params)
            params = flipped if self.is_same(params, flipped) else params
        return params

    def alone(self, label: str) -> "Study":
        """One run, with only its own parameters."""
        parts = [part for part in self.parts if part.label == label]
        own = parts[0].columns
        parameters = replace(self.parameters, each=tuple(self.parameters.each[k] for k in own))
        renumbered = tuple(replace(part, columns=np.arange(len(own))) for part in parts)
        return replace(self, parts=renumbered, parameters=parameters)

    def opening(self, axis: int, share: float) -> "Study":
        """Each run, cut short along a coordinate after this share of its readings' range."""
        if share >= 1:
            return self
        least, problems = 3 * len(self.first.parameters) + 4, []
        for problem in (part.problem for part in self.parts):
            times, (first, last) = np.unique(problem.sites[:, axis]), problem.span[:, axis]
            fewest = -(-least * len(times) // len(problem.sites))
            ends = [first + share * (last - first), times[min(max(fewest, 3), len(times) - 1)]]
            end = max(ends + [np.sort(o.points[:, axis])[:2].max() for o in problem.observed])
            box = problem.box.copy()
            box[1, axis] = end if end > box[0, axis] else box[1, axis]
            observed = [_until(o, axis, end) for o in problem.observed]
            problems.append(replace(problem, observed=tuple(observed), box=box))
        return self.with_problems(problems)

    def in_windows(self, axis: int, width: float) -> "Study":
        """Each run cut into windows no wider than this. Each but the first lacks the starting conditions."""
        parts = []
        for part in self.parts:
            problem, span = part.problem, part.problem.span[:, axis]
            cuts = evenly(span, int(np.ceil(np.ptp(span) / width)) + 1)[1:-1]
            # A window with hardly a reading joins the one before.
            counts = np.bincount(cuts.searchsorted(problem.sites[:, axis], "right"), minlength=len(cuts) + 1)
            cuts = cuts[counts[1:] > 0.1 * counts.max()]
            windows = [cuts.searchsorted(noise.series.points[:, axis], "right") for noise in part.noises]
            ends = np.r_[problem.box[0, axis], cuts, problem.box[1, axis]]
            later = tuple(i for i in problem.constraints if np.ptp(problem.region(i)[:, axis]) > 0)
            for k in range(len(cuts) + 1):
                noises = tuple(
                    n.rows(w == k) for n, w in zip(part.noises, windows, strict=True) if np.any(w == k)
                )
                box = np.where(np.arange(len(self.spec.names)) == axis, ends[k : k + 2, None], problem.box)
                window = replace(problem, box=box, constraints=later if k else problem.constraints)
                parts.append(
                    replace(part, problem=window.with_series([n.observed() for n in noises]), noises=noises)
                )
        return replace(self, parts=tuple(parts))


def _until(observed: Observed, axis: int, end: float) -> Observed:
    kept = rows_of(observed, observed.points[:, axis] <= end)
    return kept if kept.extent is None else replace(kept, extent=span_of(kept.points))
