"""The finite-element solver: what it makes of a study, and its first solution."""

from collections.abc import Collection
from itertools import product

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.gp.fields import Level
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.shapes import Shape
from pdekern.runtime.problem.sources import known_places
from pdekern.runtime.solvers.base import Policy, Unsolved, Unsuited
from pdekern.runtime.solvers.direct import first_hyper
from pdekern.runtime.solvers.elements.elements import Elements
from pdekern.runtime.solvers.elements.marginal import ElementState
from pdekern.runtime.solvers.elements.mesh import Mesh, first_mesh, first_times, showing
from pdekern.runtime.solvers.elements.missing import Missing
from pdekern.runtime.solvers.elements.space import Space
from pdekern.runtime.solvers.elements.state import Discrete
from pdekern.runtime.solvers.elements.structure import Structure
from pdekern.runtime.solvers.elements.system import System
from pdekern.runtime.solvers.elements.walls import Walls

# By the number of coordinates: triangles in a first mesh, past which its elements begin quadratic, not cubic.
_QUADRATIC = {2: 600, 3: 200, 4: 0}


class ElementSolver:
    """For the runs of one study, which share their first mesh wherever they share their geometry.

    Raises `Unsuited` for a model that it cannot take.
    """

    name, radius = "elements", 1.0

    def __init__(self, problems: Collection[Problem], params: Array, known: bool = False) -> None:
        """`params` are any ordinary values of the parameters, unless they are `known`."""
        first, *_ = problems
        self._sites = np.vstack([problem.sites for problem in problems])
        self._sources = np.unique(
            np.vstack([_clear_sources(problem, params if known else None) for problem in problems]), axis=0
        )
        self._meshes: dict[tuple, tuple[Structure, Mesh]] = {}
        self._walls: dict[object, Walls] = {}
        self.walls = walls = self._first_walls(first, params)
        self.time, structure, spec = walls.structure.time, walls.structure, first.spec
        free = range(len(spec.names)) if walls.free else spec.space if walls.free_starts else ()
        self.free_axes = tuple(free)
        for field, name in enumerate(spec.fields):
            if structure.pressures[field] and walls.free:
                raise Unsuited(f"a flow needs complete conditions, and {self.lacking()}")
            if field not in structure.plain and field not in walls.free:
                place = " and ".join(
                    f"{spec.names[axis]} = {self._sites[0, axis]:.3g}" for axis in spec.space
                )
                raise Unsuited(
                    f"nothing fixes the level of {name}: give it at a point, as in '{name} = 0 at {place}'"
                )

    @property
    def effort(self) -> float:
        """The coefficients of a steady, linear field in a plane that would cost about as much."""
        elements = self.walls.elements
        burdens = (self.time is not None) + (elements.dimensions > 2) + (not elements.structure.linear)
        return elements.size * 10.0**burdens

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
        lengths, time, linear = guess.lengths if guess else problem.widths, self.time, walls.structure.linear
        given, missing = not walls.free_starts, Missing.of(problem, walls, lengths)
        breaks = None if time is None else first_times(problem, time, unknowns, lengths[time], given)
        space = Space(walls.elements, breaks)
        mean = guess.mean if guess and (missing.size or time is None) else Level(problem.typical)
        field = np.zeros(space.shape)
        for number, own in enumerate(() if linear else walls.elements.columns):
            points = np.tile(problem.core[0], (own.stop - own.start, 1))
            points[:, list(walls.structure.axes)] = walls.elements.nodes(number).places
            field[:, own] = mean.values(problem.terms[[number]], points.clip(*problem.core))
        discrete = Discrete(
            problem, unknowns, System(space, walls), field, missing, missing.read(mean, problem)
        )
        return discrete.solved(False, patient)

    def policy(self, states: object) -> Policy:
        return Policy()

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
            degrees = (2 if len(mesh.plane.triangles) > _QUADRATIC[len(spec.names)] else 3,) * (
                len(spec.space) - 1
            )
            mesh = showing(mesh, problem, structure, unknowns).holding(problem, structure)
            if mesh not in self._walls:
                self._walls[mesh] = Walls(Elements(structure, mesh, degrees), problem)
            self._walls[run] = self._walls[mesh]
        return self._walls[run]


def _clear_sources(problem: Problem, params: Array | None) -> Array:
    """Those at known places, where no field can be read."""
    spec, places, space = problem.spec, known_places(problem, params), problem.spec.space
    lasting = all(spec.relations[index].of in spec.equations for index in spec.sources)
    for place, one in product(places if lasting else (), problem.observed):
        gaps = np.abs(one.points - place)[:, space] / problem.widths[space]
        if gaps.max(axis=1).min() < 1e-9 and not problem.is_nonlocal(one.name):
            where = ", ".join(f"{problem.spec.names[axis]} = {place[axis]:g}" for axis in space)
            raise DataError(
                f"the field is infinite at the point source at {where}. Leave those rows out, or move them "
                "to the source's own radius."
            )
    return places
