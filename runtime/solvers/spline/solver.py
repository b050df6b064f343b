"""The spline solver behind the shared interface: sensitivities, and the free faces integrated out."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from pdekern.runtime.gp.fields import Mean, Sites
from pdekern.runtime.gp.linear import LinearPosterior
from pdekern.runtime.gp.prior import FunctionPrior, carried
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.numerics.splines import Stencil
from pdekern.runtime.numerics.steps import compressed
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import ErrorEstimate, Goals, TooLarge, Unsolved
from pdekern.runtime.solvers.spline.error import Check, check_mesh, refined, worst_error
from pdekern.runtime.solvers.spline.faces import Faces
from pdekern.runtime.solvers.spline.field import SplineField
from pdekern.runtime.solvers.spline.mesh import first_mesh
from pdekern.runtime.solvers.spline.readings import Readings
from pdekern.runtime.solvers.spline.rows import TOO_LARGE
from pdekern.runtime.solvers.spline.space import Space, stacked
from pdekern.runtime.solvers.spline.state import Discrete
from pdekern.runtime.solvers.spline.stepping import LEEWAY, Control, local_errors
from pdekern.runtime.solvers.spline.structure import Structure, Unsuited
from pdekern.runtime.solvers.tuning import (
    LEAST_STEPS,
    LOCAL_ERROR,
    MOST_RESPONSES,
    MOST_STEPS,
    PATIENCE,
    STEPS_PER_READING,
)

_SHORT = 0.02  # a relative step whose tangent is so nearly exact that the next step can mend the rest
_RELAXED = 4  # steps taken from a guess without solving, which keeps the field near the data
_AT_ONCE = 4_000_000  # numbers in the right sides of one solve


@dataclass(frozen=True)
class SplineSolver:
    time: int | None
    free_axes: tuple[int, ...]
    name, radius = "spline", 1.0

    def discretise(
        self, problem: Problem, unknowns: Array, guess: Guess | None, patient: bool
    ) -> "SplineState":
        try:
            structure = Structure(problem, unknowns)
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
        discrete = Discrete.of(structure, unknowns, mesh, faces, control, mean)
        relaxed = (1 if problem.linear else _RELAXED) if guess and guess.whole and faces.size else 0
        hyper = FunctionPrior.hyperprior_of(faces.priors).centre.reshape(len(faces.priors) or 1, -1)
        if guess and hyper.size:
            hyper[:, :-1] = guess.hyper[faces.fields]
        solved = discrete if relaxed else discrete.solved(False, repairs=4 if patient else 1)
        return SplineState(self, solved, hyper.ravel(), guess, relaxed)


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
        finer = discrete.on(discrete.mesh)
        return replace(self, discrete=finer if finer is discrete else finer.solved(True))

    def linearise(self) -> "SplineLinearisation":
        return SplineLinearisation(self)


class SplineLinearisation:
    """Its columns are the faces' coefficients, the unknowns, and last Newton's correction to the field."""

    def __init__(self, state: SplineState) -> None:
        self.state, discrete = state, state.discrete
        problem, self.free = discrete.problem, discrete.faces.size
        self.jacobian = jacobian = discrete.system.jacobian(discrete.field, discrete.forcing)
        self.seen = seen = discrete.readings.linearise(discrete.field, discrete.forcing)
        self.scales = np.min([linear.scales(problem.slight_terms) for _, linear, _ in jacobian.parts], axis=0)
        for one in seen:
            self.scales = np.minimum(self.scales, one.scales)
        by_params = np.concatenate([linear.by_params for _, linear, _ in jacobian.parts], axis=1)
        self._dense = -np.concatenate([by_params, jacobian.residual[None]]).reshape(len(by_params) + 1, -1).T
        self._count = count = self.free + len(discrete.unknowns) + 1
        self._places = np.append(self.free + np.arange(len(by_params)), count - 1)
        self._sparse = self._by_functions() if count > len(self._places) else None
        reader = stacked([one.by_field for one in seen])
        if reader.shape[0] * count > MOST_RESPONSES:
            raise TooLarge(TOO_LARGE)
        self.matrix = self._read(reader)
        self.matrix[:, self.free : -1] += np.concatenate([one.by_unknowns for one in seen])
        self.matrix[:, -1] += np.concatenate(
            [one.values - o.values for one, o in zip(seen, problem.observed, strict=True)]
        )
        if not np.isfinite(self.matrix.sum()):
            raise Unsolved("the solution or its sensitivities are not finite")
        each = zip(problem.observed, problem.by_series(self.matrix), strict=True)
        blocks = [compressed(observed.whiten(rows)) for observed, rows in each]
        self.series = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        self.rows = np.concatenate(blocks)

    def responses(self, directions: Array) -> Array:
        """The (flat coefficients, k) changes of the field, for (columns, k) changes."""
        right = self._dense @ directions[self._places]
        if self._sparse is not None:
            right += self._sparse @ directions
        return self.jacobian.solve(right.reshape(*self.state.discrete.field.shape, -1)).reshape(right.shape)

    def condition(self, noise: Array, hyper: Array) -> "SplineMarginal":
        return SplineMarginal(self, noise, hyper)

    def _read(self, reader: sparse.csr_array) -> Array:
        """By a tangent solve for each column, or by an adjoint one for each site if those are far fewer."""
        (sites, size), shape = reader.shape, self.state.discrete.field.shape
        width = max(_AT_ONCE // size, 1)
        if self._sparse is None or 3 * sites > self._count:
            unit = np.eye(self._count)
            return np.hstack(
                [reader @ self.responses(unit[:, k : k + width]) for k in range(0, len(unit), width)]
            )
        blocks = []
        for k in range(0, sites, width):
            adjoint = self.jacobian.solve(reader[k : k + width].T.toarray("C").reshape(*shape, -1), True)
            blocks.append(self._sparse.T @ adjoint.reshape(size, -1))
            blocks[-1][self._places] += self._dense.T @ adjoint.reshape(size, -1)
        return np.hstack(blocks).T.copy()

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


class SplineMarginal:
    def __init__(self, linearisation: SplineLinearisation, noise: Array, hyper: Array) -> None:
        self.linearisation, self.noise, self.hyper = linearisation, noise, hyper
        self.state, self.discrete = linearisation.state, linearisation.state.discrete
        observed, free, rows = self.discrete.problem.observed, self.discrete.free, linearisation.rows
        design, columns, sd = rows[:, : len(free)], rows[:, len(free) :].copy(), noise[linearisation.series]
        columns[:, -1] -= design @ free
        self.posterior = posterior = LinearPosterior(design, columns, sd, self.discrete.faces.priors, hyper)
        self.jacobian, self.residual = posterior.white[:, :-1], posterior.white[:, -1]
        # The rows that compression dropped hold only noise.
        self._dropped = [len(one.points) for one in observed] - np.bincount(linearisation.series)
        correlated = sum(one.correlation.log_det for one in observed if one.correlation)
        self.log_det = posterior.log_det + self._dropped @ np.log(noise) + correlated

    @cached_property
    def merit(self) -> float:
        if self.state.relaxed:  # it cannot have converged
            return 0.5 * float(self.residual @ self.residual) + 1.0
        errors = self.linearisation.rows[:, -1] / self.posterior.sd
        return 0.5 * float(errors @ errors) + self.posterior.prior_cost(self.discrete.free)

    def penalty(self, step: Array) -> float:
        return 0.0

    def derivatives(self, directions: Array) -> tuple[Array, Array, Array]:
        groups = self.linearisation.series == np.arange(len(self.noise))[:, None]
        gradient, vectors, squares = self.posterior.derivatives(directions, groups)
        gradient[: len(self.noise)] += self._dropped
        return gradient, vectors, squares

    def advance(self, step: Array, length: float, unknowns: Array) -> tuple[SplineState, float]:
        discrete, relaxed, scales = self.discrete, self.state.relaxed, self.linearisation.scales
        moved, state = (
            self._moved(step, length),
            replace(self.state, hyper=self.hyper, relaxed=max(relaxed - 1, 0)),
        )
        change, far = np.abs(moved.field - discrete.field).max(axis=0), np.abs(step[: len(scales)]) / scales
        spread, columns = np.ptp(discrete.field, axis=0), discrete.system.space.columns
        moved = replace(
            moved, unknowns=unknowns, field=moved.field if far.max(initial=0) < 3 else discrete.field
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
        if not short or discrete.forcing.widths:
            # A step that needs many more time steps has gone too far to be any good.
            most = min(discrete.control.most, LEAST_STEPS + 3 * len(discrete.system.space.steps))
            moved = replace(
                replace(moved, control=replace(moved.control, most=most)).solved(True), control=moved.control
            )
        each = zip(
            moved.problem.observed,
            moved.readings.linearise(moved.field, moved.forcing),
            self.noise,
            strict=True,
        )
        squares = sum(
            np.sum(o.whiten((seen.values - o.values)[:, None]) ** 2) / sd**2 for o, seen, sd in each
        )
        return replace(state, discrete=moved), 0.5 * squares + self.posterior.prior_cost(moved.free)

    def at_sites(self, step: Array) -> Sites:
        matrix, free = self.linearisation.matrix, self.linearisation.free
        jacobian = matrix[:, free:-1] + matrix[:, :free] @ self.posterior.means[:, :-1]
        return Sites(-matrix @ self._direction(step, 1.0), jacobian, matrix[:, :free] @ self.posterior.root)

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
        moved, problem, began = self._moved(step, 1.0), self.discrete.problem, self.state.began
        hyper = (
            began.hyper.copy()
            if began
            else np.tile(np.log(np.append(1.0, problem.widths)), (len(problem.scales), 1))
        )
        if self.hyper.size:
            hyper[moved.faces.fields] = self.hyper.reshape(len(moved.faces.priors), -1)[:, :-1]
        field = SplineField(moved.system.space, moved.field.ravel(), np.zeros((0, 0)), np.zeros((0, 0)))
        noise = {one.name: float(sd) for one, sd in zip(problem.observed, self.noise, strict=True)}
        return Guess(_Clipped(field, problem.core), hyper, noise, whole=False)

    def field(self, step: Array, error: ErrorEstimate) -> SplineField:
        assert isinstance(error, _MeshError)
        linearisation, posterior, count = self.linearisation, self.posterior, len(step)
        free, problem = linearisation.free, self.discrete.problem
        # How the faces would follow the change that each check makes at the sites.
        each = zip(problem.observed, problem.by_series(error.changes), self.noise, strict=True)
        pulled = np.concatenate([observed.precision(changes) / sd**2 for observed, changes, sd in each])
        absorbed = posterior.root @ (posterior.root.T @ (linearisation.matrix[:, :free].T @ pulled))
        directions = np.zeros((free + count + 1, count + free + len(error.checks) + 1))
        directions[:free, :-1] = np.hstack([posterior.means[:, :-1], posterior.root, absorbed])
        directions[free:-1, :count], directions[:, -1] = np.eye(count), self._direction(step, 1.0)
        jacobian, spread, taken, change = np.split(
            linearisation.responses(directions), [count, count + free, -1], 1
        )
        corrections = tuple(
            (c.space, c.correction.ravel(), own) for c, own in zip(error.checks, taken.T, strict=True)
        )
        return SplineField(
            self.discrete.system.space,
            self.discrete.field.ravel() + change[:, 0],
            spread,
            jacobian,
            corrections,
        )

    def _direction(self, step: Array, length: float) -> Array:
        means = self.posterior.means
        return np.concatenate(
            [length * (means[:, -1] - self.discrete.free) + means[:, :-1] @ step, step, [length]]
        )

    def _moved(self, step: Array, length: float) -> Discrete:
        """Along the tangent."""
        discrete, direction = self.discrete, self._direction(step, length)
        field = discrete.field + self.linearisation.responses(direction[:, None]).reshape(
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
            len(marginal.linearisation.matrix),
        )
        self.checks: list[Check] = check_mesh(
            discrete.system, discrete.field, discrete.forcing, self._read, partial(self._weights, goals)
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
        problem, fields = discrete.problem, discrete.problem.spec.fields
        readers = [one.by_field for one in Readings(space, problem).linearise(field, discrete.forcing)]
        for observed, noise in zip(problem.observed, self._marginal.noise, strict=True):
            if observed.name in fields and not observed.logged and not discrete.faces.size:
                term = space.structure.term(fields.index(observed.name))
                readers.append(space.reader(term, spread_points(problem.core, 100)))
                readers[-1].data /= max(noise, 1e-3 * observed.spread)
        return stacked(readers)

    def _weights(self, goals: Goals, change: Array) -> Array:
        given, elsewhere = goals(change[: self._sites]), change[self._sites :]
        weights = np.zeros((len(change), given.shape[1] + 1))
        weights[: self._sites, :-1] = given
        weights[self._sites :, -1] = elsewhere / (
            0.2 * np.sqrt(len(elsewhere)) * np.linalg.norm(elsewhere) + 1e-300
        )
        return weights


@dataclass(frozen=True)
class _Clipped:
    """A field that stays level beyond its box."""

    mean: Mean
    box: Array

    def values(self, terms: Array, points: Array) -> Array:
        return self.mean.values(terms, points.clip(*self.box))
