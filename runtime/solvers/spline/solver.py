"""The spline solver behind the shared interface: sensitivities, and the free faces integrated out."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from pdekern.runtime.gp.prior import FunctionPrior, carried
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.numerics.splines import Stencil
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import ErrorEstimate, Goals, Policy, Unsolved, Unsuited
from pdekern.runtime.solvers.direct import DirectLinearisation, DirectMarginal, Tangent, first_hyper
from pdekern.runtime.solvers.readings import SHIFT, Readings, stacked
from pdekern.runtime.solvers.spline.error import Check, check_mesh, refined, worst_error
from pdekern.runtime.solvers.spline.faces import Faces
from pdekern.runtime.solvers.spline.field import SplineField
from pdekern.runtime.solvers.spline.mesh import first_mesh
from pdekern.runtime.solvers.spline.moving import followed, nudged, stretched
from pdekern.runtime.solvers.spline.space import Space
from pdekern.runtime.solvers.spline.state import Discrete
from pdekern.runtime.solvers.spline.stepping import LEEWAY, Control, local_errors
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.tuning import (
    LEAST_STEPS,
    LOCAL_ERROR,
    MOST_STEPS,
    PATIENCE,
    STEPS_PER_READING,
)

_SHORT = 0.02  # a relative step whose tangent is so nearly exact that the next step can mend the rest
_RELAXED = 4  # steps taken from a guess without solving, which keeps the field near the data
_ADJOINT_COST = 3.0


@dataclass(frozen=True)
class SplineSolver:
    time: int | None
    free_axes: tuple[int, ...]
    name, radius = "spline", 1.0

    def policy(self, states: object) -> Policy:
        return Policy()

    def discretise(
        self,
        problem: Problem,
        unknowns: Array,
        guess: Guess | None,
        patient: bool,
        structure: Structure | None = None,
    ) -> "SplineState":
        """The `structure` is that of this problem at these unknowns, if it has been made already."""
        try:
            structure = structure or Structure(problem, unknowns)
            if not np.array_equal(box := structure.roomier_box(), problem.box):
                structure = Structure(problem := replace(problem, box=box), unknowns)
        except Unsuited as reason:
            raise Unsolved(str(reason)) from None
        lengths = guess.lengths * (1 if structure.free else 2) if guess else None
        faces = Faces.of(structure, problem.widths if lengths is None else lengths)
        times = len(np.unique(problem.sites[:, self.time or 0]))
        most = (LEAST_STEPS + STEPS_PER_READING * times) * (PATIENCE if patient else 1)
        mesh = first_mesh(structure, unknowns, lengths)
        control = Control(
            np.inf if structure.dissipative else LOCAL_ERROR, most + len(mesh.breaks[self.time or 0])
        )
        mean = guess.mean if guess and (faces.size or structure.time is None) else None
        discrete = followed(Discrete.of(structure, unknowns, mesh, faces, control, mean))[0]
        relaxed = (1 if problem.linear else _RELAXED) if guess and guess.whole and faces.size else 0
        solved = discrete if relaxed else discrete.solved(False, repairs=4 if patient else 1)
        return SplineState(self, solved, first_hyper(faces.priors, faces.fields, guess), guess, relaxed)


@dataclass(frozen=True, eq=False)
class SplineState:
    solver: SplineSolver
    discrete: Discrete
    hyper: Array
    began: Guess | None
    relaxed: int = 0  # steps still to take before the field is solved for

    @property
    def problem(self) -> Problem:
        return self.discrete.problem

    @property
    def hyperprior(self) -> Hyperprior:
        return FunctionPrior.hyperprior_of(self.discrete.faces.priors)

    @property
    def description(self) -> str:
        return (
            " x ".join(str(len(breaks) - 1) for breaks in self.discrete.system.space.mesh.breaks)
            + " elements"
        )

    def with_problem(self, problem: Problem, unknowns: Array) -> "SplineState":
        discrete = replace(self.discrete, problem=replace(problem, box=self.problem.box), unknowns=unknowns)
        finer = followed(discrete.on(discrete.mesh))[0]
        return replace(self, discrete=finer if finer is discrete else finer.solved(True))

    def linearise(self) -> "SplineLinearisation":
        return SplineLinearisation(self)


class SplineLinearisation(DirectLinearisation):
    def __init__(self, state: SplineState) -> None:
        self.state, discrete = state, state.discrete
        problem, self.free = discrete.problem, discrete.faces.size
        self.jacobian = jacobian = discrete.system.jacobian(discrete.field, discrete.forcing)
        scales = np.min([linear.scales(problem.slight_terms) for _, linear, _ in jacobian.parts], axis=0)
        by_params = np.concatenate([linear.by_params for _, linear, _ in jacobian.parts], axis=1)
        seen = discrete.readings.linearise(discrete.field, discrete.forcing)
        for k, reach, step, moved in nudged(discrete):
            rows = np.vstack(
                [part.linearise(moved.field, moved.forcing).residual for part in moved.system.parts]
            )
            by_params[k], scales[k] = (rows - jacobian.residual) / step, min(scales[k], SHIFT * reach)
            for one, other in zip(seen, moved.readings.linearise(moved.field, moved.forcing), strict=True):
                one.by_unknowns[:, k] = (other.values - one.values) / step
        dense = -np.concatenate([by_params, jacobian.residual[None]]).reshape(len(by_params) + 1, -1).T
        self._count = count = self.free + len(discrete.unknowns) + 1
        others = self._by_functions() if count > dense.shape[1] else None
        tangent = Tangent(
            discrete.field.shape, jacobian.solve, self.free, count, dense, others, _ADJOINT_COST
        )
        super().__init__(problem, tangent, seen, scales)

    def condition(self, noise: Array, hyper: Array) -> "SplineMarginal":
        return SplineMarginal(self, noise, hyper)

    def _by_functions(self) -> sparse.csr_array:
        """The right sides for the coefficients of the faces and of the unknown functions."""
        discrete, entries = self.state.discrete, list[tuple[Array, Stencil]]()
        first = self.free + len(discrete.problem.parameters)
        for rows, linear, _ in self.jacobian.parts:
            offset = rows.marching * len(rows.sites)
            entries += [(offset + pin[1], discrete.faces.stencil(pin)) for pin in rows.pins]
            for relation, _, numbers in linear.relations:
                if chain := relation.by_coefficients:
                    entries.append((offset + numbers, (first + chain[0], -chain[1])))
        flat = [
            (numbers.repeat(indices.shape[1]), indices.ravel(), w.ravel())
            for numbers, (indices, w) in entries
        ]
        numbers, indices, weights = map(np.concatenate, zip(*flat, [np.zeros(0, int)] * 3, strict=True))
        return sparse.csr_array((weights, (numbers, indices)), (discrete.field.size, self._count))


class SplineMarginal(DirectMarginal):
    def __init__(self, linearisation: SplineLinearisation, noise: Array, hyper: Array) -> None:
        self.state, self.discrete = linearisation.state, linearisation.state.discrete
        super().__init__(linearisation, self.discrete.faces.priors, self.discrete.free, noise, hyper)
        if self.state.relaxed:  # it cannot have converged
            self.merit = 0.5 * float(self.residual @ self.residual) + 1.0

    def advance(self, step: Array, length: float, unknowns: Array) -> tuple[SplineState, float]:
        discrete, relaxed, scales = self.discrete, self.state.relaxed, self.linear.scales
        moved, state = (
            self._moved(step, length),
            replace(self.state, hyper=self.hyper, relaxed=max(relaxed - 1, 0)),
        )
        change, far = np.abs(moved.field - discrete.field).max(axis=0), np.abs(step[: len(scales)]) / scales
        spread, columns = np.ptp(discrete.field, axis=0), discrete.system.space.columns
        moved, smooth = followed(
            replace(moved, unknowns=unknowns, field=moved.field if far.max(initial=0) < 3 else discrete.field)
        )
        if relaxed:
            if change.max() > 3 * np.ptp(discrete.field) and not discrete.problem.linear:
                raise Unsolved("the linearisation lost the field")
            after = self.residual + self.jacobian @ step
            return replace(state, discrete=moved if state.relaxed else moved.solved(True, 2)), 0.5 * float(
                after @ after
            )
        short = np.all(far < _SHORT) and all(
            change[own].max() <= _SHORT * spread[own].max() for own in columns
        )
        if not (short and smooth) or discrete.forcing.widths:
            # A step that needs many more time steps has gone too far to be any good.
            most = min(discrete.control.most, LEAST_STEPS + 3 * len(discrete.system.space.steps))
            moved = replace(
                replace(moved, control=replace(moved.control, most=most)).solved(True), control=moved.control
            )
        seen = moved.readings.linearise(moved.field, moved.forcing)
        return replace(state, discrete=moved), self.merit_at(seen, moved.free)

    def adapted(self) -> SplineState | None:
        if not (found := self.posterior.adapted()):
            return None
        discrete, (priors, hyper) = self._moved(np.zeros(len(self.discrete.unknowns)), 0.0), found
        free = carried(discrete.faces.priors, discrete.free, priors)
        discrete = replace(discrete, faces=replace(discrete.faces, priors=tuple(priors)), free=free)
        return replace(self.state, discrete=discrete.on(discrete.mesh).solved(True), hyper=hyper)

    def error(self, step: Array, goals: Goals) -> "_MeshError":
        return _MeshError(self, step, goals)

    def guess(self, step: Array) -> Guess:
        moved = self._moved(step, 1.0)
        field = SplineField(moved.system.space, moved.field.ravel(), np.zeros((0, 0)), np.zeros((0, 0)))
        return self.guess_of(field, self.state.began, moved.faces.fields)

    def field(self, step: Array, error: ErrorEstimate) -> SplineField:
        assert isinstance(error, _MeshError)
        count, free = len(step), len(self.free)
        directions = np.zeros((free + count + 1, count + free + len(error.checks) + 1))
        directions[:free, :-1] = self.following(error.changes)
        directions[free:-1, :count], directions[:, -1] = np.eye(count), self.direction(step, 1.0)
        jacobian, spread, taken, change = np.split(
            self.linear.tangent.responses(directions), [count, count + free, -1], 1
        )
        corrections = tuple(
            (c.space, c.correction.ravel(), own) for c, own in zip(error.checks, taken.T, strict=True)
        )
        final = self.discrete
        if self.problem.spec.moving_params:
            final = stretched(final, final.unknowns + step) or final
        motions = tuple((k, nudge, moved.system.space) for k, _, nudge, moved in nudged(final))
        mean = final.field.ravel() + change[:, 0]
        return SplineField(final.system.space, mean, spread, jacobian, corrections, motions)

    def _moved(self, step: Array, length: float) -> Discrete:
        """Along the tangent."""
        discrete, direction = self.discrete, self.direction(step, length)
        field = discrete.field + self.linear.tangent.responses(direction[:, None]).reshape(
            discrete.field.shape
        )
        free = discrete.free + direction[: len(discrete.free)]
        return replace(discrete, field=field, free=free, unknowns=discrete.unknowns + step)


class _MeshError:
    """Beside the goals it is given, it watches the field everywhere, where conditions fix that."""

    fault = None

    def __init__(self, marginal: SplineMarginal, step: Array, goals: Goals) -> None:
        self._marginal, self._step, discrete = marginal, step, marginal.discrete
        problem, space, self._sites = (
            discrete.problem,
            discrete.system.space,
            len(marginal.linear.matrix),
        )
        self.checks: list[Check] = check_mesh(
            discrete.system, discrete.field, discrete.forcing, self._read, partial(marginal.weights, goals)
        )
        self.changes = np.column_stack([check.change[: self._sites] for check in self.checks])
        self.size, self._tolerance = worst_error(self.checks), discrete.control.tolerance
        if space.structure.time is not None and self._tolerance < np.inf:
            # A wave that the readings could show must not be lost in the local error.
            faintest = min(sd / one.spread for one, sd in zip(problem.observed, marginal.noise, strict=True))
            self._tolerance = min(self._tolerance, max(0.1 * faintest, 1e-5))
            self.size = max(
                self.size,
                local_errors(space, discrete.field, discrete.control).max() / (2 * LEEWAY * self._tolerance),
            )
        self._cramped = bool(discrete.faces.size) and not np.array_equal(
            Structure(problem, discrete.unknowns).roomier_box(), problem.box
        )
        self.size = max(self.size, 2.0 * self._cramped)

    def refined(self) -> SplineState:
        marginal, discrete = self._marginal, self._marginal.discrete
        if self._cramped:
            return marginal.state.solver.discretise(
                discrete.problem, discrete.unknowns, marginal.guess(0 * self._step), True
            )
        discrete = replace(discrete, control=Control(self._tolerance, MOST_STEPS))
        discrete = discrete.finer(refined(discrete.system.space, self.checks))
        return replace(
            marginal.state, discrete=discrete.solved(True, repairs=4), hyper=marginal.hyper, relaxed=0
        )

    def _read(self, space: Space, field: Array) -> sparse.csr_array:
        discrete = self._marginal.discrete
        readers = [
            one.by_field for one in Readings(space, discrete.problem).linearise(field, discrete.forcing)
        ]
        return stacked(readers + self._marginal.elsewhere(space, spread_points(discrete.problem.core, 100)))
