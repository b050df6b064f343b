"""The finite-element solver behind the shared interface."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from pdekern.errors import DataError
from pdekern.runtime.gp.fields import Level
from pdekern.runtime.gp.prior import FunctionPrior, carried
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.domain import inside
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.shapes import Shape
from pdekern.runtime.problem.sources import known_places, strengths
from pdekern.runtime.solvers.base import ErrorEstimate, Goals, Unsolved, Unsuited
from pdekern.runtime.solvers.direct import DirectLinearisation, DirectMarginal, first_hyper
from pdekern.runtime.solvers.elements.elements import Elements
from pdekern.runtime.solvers.elements.error import (
    check_mesh,
    depends_on_distance,
    refined,
    rough_steps,
    worst_error,
)
from pdekern.runtime.solvers.elements.field import ElementField
from pdekern.runtime.solvers.elements.mesh import Mesh, first_mesh, first_times, showing
from pdekern.runtime.solvers.elements.missing import Missing
from pdekern.runtime.solvers.elements.space import Space
from pdekern.runtime.solvers.elements.state import Discrete
from pdekern.runtime.solvers.elements.structure import Structure
from pdekern.runtime.solvers.elements.system import System
from pdekern.runtime.solvers.elements.walls import Walls
from pdekern.runtime.solvers.readings import stacked

# By the number of coordinates: triangles in a first mesh, past which it begins with quadratic elements, not cubic.
_QUADRATIC = {2: 600, 3: 200, 4: 0}
ON_DISTANCE = "the solution depends on how far away 'inf' is taken to be"


class ElementSolver:
    """For the runs of one study, which share their first mesh wherever they share their geometry.

    Raises `Unsuited` for a model that it cannot take.
    """

    name, radius = "elements", 1.0

    def __init__(self, problems: Collection[Problem], params: Array) -> None:
        first, *_ = problems
        self._sites = np.vstack([problem.sites for problem in problems])
        self._sources = np.unique(np.vstack([_clear_sources(problem) for problem in problems]), axis=0)
        self._meshes: dict[tuple, tuple[Structure, Mesh]] = {}
        self._walls: dict[object, Walls] = {}
        self.walls = walls = self._first_walls(first, params)
        self.time, structure = walls.structure.time, walls.structure
        self.free_axes = tuple(
            sorted(
                first.spec.space * bool(walls.free or walls.free_starts)
                + [self.time] * bool(walls.free and self.time is not None)
            )
        )
        for field, name in enumerate(first.spec.fields):
            if structure.pressures[field] and walls.free:
                raise Unsuited(f"a flow needs complete conditions, and {self.lacking()}")
            if field not in structure.plain and field not in walls.free:
                place = " and ".join(
                    f"{first.spec.names[a]} = {self._sites[0, a]:.3g}" for a in first.spec.space
                )
                raise Unsuited(
                    f"nothing fixes the level of {name}: add a value at one point, as in '{name} = 0 at {place}'"
                )

    @property
    def effort(self) -> float:
        """About how many coefficients of a steady, linear field in a plane would cost as much to solve for."""
        elements, structure = self.walls.elements, self.walls.structure
        return elements.size * 10.0 ** (
            (self.time is not None) + (elements.dimensions > 2) + (not structure.linear)
        )

    def lacking(self) -> str | None:
        """In words, a condition that the model lacks."""
        walls, spec = self.walls, self.walls.structure.spec
        for field, order in walls.free_starts:
            return f"{spec.fields[field]}{'_t' * order} lacks one at the start"
        for field in walls.free:
            place = zip(walls.structure.axes, walls.free_places(field, 1)[0], strict=True)
            return f"{spec.fields[field]} lacks one near " + ", ".join(
                f"{spec.names[a]} = {x:.3g}" for a, x in sorted(place)
            )
        return None

    def first(self, problem: Problem, unknowns: Array, guess: Guess | None, patient: bool = True) -> Discrete:
        """Solved on the first mesh."""
        try:
            walls = self._first_walls(problem, unknowns)
        except Unsuited as reason:
            raise Unsolved(str(reason)) from None
        lengths, time, elements = guess.lengths if guess else problem.widths, self.time, walls.elements
        breaks = (
            None
            if time is None
            else first_times(problem, time, unknowns, lengths[time], not walls.free_starts)
        )
        system, missing = System(Space(elements, breaks), walls), Missing.of(problem, walls, lengths)
        mean = (
            guess.mean
            if guess and (missing.size or (time is None and not walls.structure.linear))
            else Level(problem.typical)
        )
        field = np.zeros(system.space.shape)
        for number, own in enumerate(elements.columns if not walls.structure.linear else ()):
            points = np.tile(problem.core[0], (own.stop - own.start, 1))
            points[:, list(walls.structure.axes)] = elements.nodes(number).places
            field[:, own] = mean.values(problem.terms[[number]], points.clip(*problem.core))
        return Discrete(problem, unknowns, system, field, missing, missing.read(mean, problem)).solved(
            False, patient
        )

    def discretise(
        self, problem: Problem, unknowns: Array, guess: Guess | None, patient: bool
    ) -> "ElementState":
        discrete = self.first(problem, unknowns, guess, patient)
        return ElementState(
            discrete, first_hyper(discrete.missing.priors, discrete.missing.fields, guess), guess
        )

    def _first_walls(self, problem: Problem, unknowns: Array) -> Walls:
        spec = problem.spec
        contents = [one.contents if isinstance(one, Input | Shape) else one for one in problem.functions]
        outlines = {spec.given[c][0] for index in spec.of_kind("curve") for c in spec.relations[index].given}
        geometry = problem.constraints, problem.box[:, spec.space].tobytes(), *(contents[k] for k in outlines)
        if (run := (geometry, *contents)) not in self._walls:
            if geometry not in self._meshes:
                structure = Structure(problem)
                self._meshes[geometry] = structure, first_mesh(problem, structure, self._sites, self._sources)
            structure, mesh = self._meshes[geometry]
            degree = 2 if len(mesh.plane.triangles) > _QUADRATIC[len(spec.names)] else 3
            if (
                mesh := showing(mesh, problem, structure, unknowns).holding(problem, structure)
            ) not in self._walls:
                self._walls[mesh] = Walls(
                    Elements(structure, mesh, (degree,) * (len(spec.space) - 1)), problem
                )
            self._walls[run] = self._walls[mesh]
        return self._walls[run]


def _clear_sources(problem: Problem) -> Array:
    """Those at known places, where no field can be read."""
    places, space = known_places(problem), problem.spec.space
    sites = [one.points for one in problem.observed if not problem.is_integral(one.name)]
    for place in places:
        gaps = np.abs(np.vstack([np.zeros((0, len(place))), *sites]) - place)[:, space]
        if (
            np.any(np.all(gaps <= 1e-9 * problem.widths[space], axis=1))
            and problem.spec.relations[problem.spec.sources[0]].of in problem.spec.equations
        ):
            where = ", ".join(f"{problem.spec.names[axis]} = {place[axis]:g}" for axis in space)
            raise DataError(
                f"the field is infinite at the point source at {where}. Leave those rows out, or move them "
                "to the source's own radius."
            )
    return places


@dataclass(frozen=True, eq=False)
class ElementState:
    discrete: Discrete
    hyper: Array
    began: Guess | None

    @property
    def problem(self) -> Problem:
        return self.discrete.problem

    @property
    def hyperprior(self) -> Hyperprior:
        return FunctionPrior.hyperprior_of(self.discrete.missing.priors)

    @property
    def description(self) -> str:
        space = self.discrete.space
        return space.elements.mesh.description + f" x {len(space.steps)} steps" * (space.breaks is not None)

    def with_problem(self, problem: Problem, unknowns: Array) -> "ElementState":
        discrete, space = replace(self.discrete, problem=problem, unknowns=unknowns), self.discrete.space
        if problem.curves != self.problem.curves:
            mesh = space.elements.mesh.holding(problem, space.structure)
            discrete = discrete.on(discrete.system_on(mesh, space.breaks)).solved(True)
        return replace(self, discrete=discrete)

    def linearise(self) -> "ElementLinearisation":
        return ElementLinearisation(self)


class ElementLinearisation(DirectLinearisation):
    def __init__(self, state: ElementState) -> None:
        self.state, discrete = state, state.discrete
        tangent, scales = discrete.tangent()
        super().__init__(discrete.problem, tangent, discrete.seen, scales)
        # A source that is far too weak has a scale that is too small for any step to mend it soon.
        spreads = np.repeat(
            [o.spread for o in self.problem.observed], [len(o.points) for o in self.problem.observed]
        )
        rates = np.sqrt(
            np.mean((self.matrix[:, self.free :][:, : len(scales)] / spreads[:, None]) ** 2, axis=0)
        )
        needed = np.divide(1, rates, out=np.zeros(len(rates)), where=rates > 0)
        self.scales = np.where(
            strengths(self.problem, discrete.unknowns), np.maximum(self.scales, needed), self.scales
        )

    def condition(self, noise: Array, hyper: Array) -> "ElementMarginal":
        return ElementMarginal(self, noise, hyper)


class ElementMarginal(DirectMarginal):
    def __init__(self, linearisation: ElementLinearisation, noise: Array, hyper: Array) -> None:
        self.state, self.discrete = linearisation.state, linearisation.state.discrete
        super().__init__(linearisation, self.discrete.missing.priors, self.discrete.free, noise, hyper)

    def advance(self, step: Array, length: float, unknowns: Array) -> tuple[ElementState, float]:
        scales, discrete = self.linear.scales, self.discrete
        near = np.all(np.abs(step[: len(scales)]) < 3 * scales) and not discrete.space.structure.linear
        moved = replace(self._moved(step, length, near), unknowns=unknowns).solved(True, False)
        return replace(self.state, discrete=moved, hyper=self.hyper), self.merit_at(moved.seen, moved.free)

    def adapted(self) -> ElementState | None:
        if not (found := self.posterior.adapted()):
            return None
        discrete, (priors, hyper) = self.discrete, found
        missing, free = (
            replace(discrete.missing, priors=tuple(priors)),
            carried(discrete.missing.priors, self.free, priors),
        )
        return replace(
            self.state, discrete=replace(discrete, missing=missing, free=free).solved(True), hyper=hyper
        )

    def error(self, step: Array, goals: Goals) -> "_MeshError":
        return _MeshError(self, goals)

    def guess(self, step: Array) -> Guess:
        field = ElementField(self.discrete, self._moved(step, 1.0).field, np.zeros((0, 0)))
        return self.guess_of(field, self.state.began, self.discrete.missing.fields)

    def field(self, step: Array, error: ErrorEstimate) -> ElementField:
        assert isinstance(error, _MeshError)
        corrections = tuple((check.space, check.correction) for check in error.checks)
        return ElementField(
            self.discrete, self._moved(step, 1.0).field, self.following(error.changes), corrections
        )

    def _moved(self, step: Array, length: float, field_too: bool = True) -> Discrete:
        """Along the tangent."""
        discrete, direction = self.discrete, self.direction(step, length)
        change = (
            self.linear.tangent.responses(direction[:, None]).reshape(discrete.field.shape)
            if field_too
            else 0.0
        )
        free = discrete.free + direction[: len(discrete.free)]
        return replace(discrete, field=discrete.field + change, free=free, unknowns=discrete.unknowns + step)


class _MeshError:
    """Beside the goals it is given, it watches the field everywhere, where conditions fix that."""

    def __init__(self, marginal: ElementMarginal, goals: Goals) -> None:
        self._marginal, discrete = marginal, marginal.discrete
        points = spread_points(discrete.problem.core, 150)
        self._points = points[inside(discrete.problem, points, 0.0)]
        self.checks = check_mesh(discrete, self._read, partial(marginal.weights, goals))
        self.changes = np.column_stack([check.change[: len(marginal.linear.matrix)] for check in self.checks])
        self.size = max(worst_error(self.checks), 2.0 * rough_steps(discrete).any())
        self.fault = ON_DISTANCE if depends_on_distance(discrete) else None

    def refined(self) -> ElementState:
        marginal = self._marginal
        return replace(marginal.state, discrete=refined(marginal.discrete, self.checks), hyper=marginal.hyper)

    def _read(self, finer: Discrete) -> sparse.csr_array:
        elsewhere = self._marginal.elsewhere(finer.space, self._points) if len(self._points) else []
        return stacked([one.by_field for one in finer.seen] + elsewhere)
