"""Gauss-Newton on one mesh at a time, over the parameters and the free face values."""

from contextlib import suppress
from copy import copy

import numpy as np

from pdekern.runtime.gauss_newton import Local, paths
from pdekern.runtime.measurements import Array
from pdekern.runtime.outcome import Field
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.faces import Faces
from pdekern.runtime.spline.inference import Inference, Posterior, Response, after_best_step
from pdekern.runtime.spline.mesh import Mesh
from pdekern.runtime.spline.readings import Readings
from pdekern.runtime.spline.rows import TooLarge
from pdekern.runtime.spline.structure import Structure
from pdekern.runtime.spline.system import Diverged, System

MAX_RESPONSES = 50_000_000  # coefficients times free face values
MAX_NODES = 200  # of one face
_SHORT = 0.02  # a relative step whose tangent is so nearly exact that the next step can mend the rest


class SplineSolver:
    def __init__(self, structure: Structure, mesh: Mesh, faces: Faces, params: Array) -> None:
        self.structure, self.problem, self.faces, self.params = structure, structure.problem, faces, params
        self.free, self.hyper = np.zeros(faces.size), np.zeros(0)
        self.noise = np.array([0.1 * observed.spread for observed in self.problem.observed])
        self.solved = False  # whether the field satisfies the rows, or is only a place to linearise about
        self.tolerance = 0.1
        self.tuning = True  # whether the noise and the prior follow the evidence
        self._use(System(structure, mesh))
        self.field = np.tile(
            faces.levels[[structure.unknowns[k][0] for k in self.system.space.owner]],
            (self.system.space.shape[0], 1),
        )
        self.field[:, [structure.unknowns[k][1] > 0 for k in self.system.space.owner]] = 0.0

    def adopt(self, guess: Field, hyper: Array) -> None:
        """Start from a fitted field, and from the logarithms of its kernel's hyperparameters."""
        space, box = self.system.space, self.faces.box
        self.field = space.interpolate(
            lambda term, times, sites: guess.values(
                np.array([term]), space.at_times(times, sites).clip(*box)
            ).reshape(len(times), -1)
        )
        self.free, self.solved = self.faces.traces(guess.values), False
        self.hyper = np.r_[hyper, np.log(1e-3)]

    def read(self, problem: Problem) -> None:
        """Take other readings, and let the noise and the prior follow them."""
        self.problem, self.readings, self.tuning = problem, Readings(self.system.space, problem), True

    def solve_field(self, trusted: bool = True) -> None:
        self.field = self.system.solve(self.field, self.params, self.pinned(self.free), trusted)
        self.solved = True

    def march(self, trusted: bool, attempts: int = 12) -> None:
        """Solve for the field, shortening any time step that Newton's method cannot take.

        If that keeps happening, a front is too thin for the mesh, and the steepest elements are cut too.
        """
        for attempt in range(attempts):
            try:
                return self.solve_field(trusted)
            except Diverged as failure:
                mesh, time = self.system.space.mesh, self.structure.time
                if failure.step is None or failure.field is None or time is None or attempt == attempts - 1:
                    raise
                later = np.arange(len(mesh.breaks[time]) - 1) - failure.step
                mesh = mesh.split(time, np.where(later == 0, 4, 1 + ((later > 0) & (attempt % 3 == 0))))
                for axis in self.structure.space if attempt % 2 else ():
                    steepness = self.system.space.steepness(failure.field, failure.step, axis)
                    mesh = mesh.split(axis, np.where(steepness > 0.3 * steepness.max(), 3, 1))
                self.remesh(mesh)

    def remesh(self, mesh: Mesh) -> None:
        old = self.system.space
        self._use(System(self.structure, mesh))
        self.field = old.carry(self.field, self.system.space)

    def refine_faces(self) -> bool:
        """Add nodes where the prior's lengths have come near their spacing."""
        faces, counts = self.faces, self.faces.counts.copy()
        for axis in faces.axes:
            length = np.exp(self.hyper[:-1].reshape(len(faces.levels), -1)[:, 1 + axis].min())
            needed = np.ptp(faces.box[:, axis]) / length * (4.0 if self.hyper[-1] > np.log(1e-3) else 2.0)
            if needed > counts[axis]:
                counts[axis] = min(max(1.3 * needed, 1.5 * counts[axis]), MAX_NODES)
        if np.array_equal(counts, faces.counts):
            return False
        self.faces = Faces(self.structure, counts, faces.levels)
        self.free = faces.carry(self.free, self.faces)
        self._use(self.system)
        return True

    def linearise(self) -> Local:
        problem, size = self.problem, self.faces.size
        jacobian = self.system.jacobian(self.field, self.params, self.pinned(self.free))
        self.jacobian = jacobian
        right = np.zeros((*self.field.shape, size + len(self.params) + 1))
        right.reshape(self.field.size, -1)[self._pins[0], :size] = self._pins[2]
        right[..., size:-1], right[..., -1] = -jacobian.by_params, -jacobian.residual
        # Columns: the field's response to each face value, to each parameter, and to its own residual.
        self.responses = jacobian.solve(right).reshape(self.field.size, -1)
        responses = []
        for observed, (values, by_field, by_params) in zip(
            problem.observed, self.readings.linearise(self.field, self.params), strict=True
        ):
            seen = by_field @ self.responses
            responses.append(
                Response(observed.values - values - seen[:, -1], seen[:, :size], seen[:, size:-1] + by_params)
            )
        if not all(
            np.isfinite(one.by_params.sum() + one.by_free.sum() + one.residual.sum()) for one in responses
        ):
            raise Diverged(None)
        inference, unrest = Inference(problem, self.faces, responses, self.free), 0.0
        if self.tuning and size:
            self.hyper, self.noise, unrest = inference.tune(
                self.hyper, self.noise, *self._hyper_limits(), self.tolerance
            )
        elif self.tuning:
            self.noise = inference.plain_noise(self.noise)
        self.posterior = posterior = Posterior(inference, self.hyper, self.noise)
        self._cost = self._surprise([one.residual for one in responses], self.params, self.free)
        if size:
            residual = posterior.white[:, -1]
            unrest += self._cost - 0.5 * (
                residual @ residual + np.sum(problem.prior_rows(self.params)[0] ** 2)
            )
        reach = jacobian.reach
        room = (
            np.maximum(-reach, 0.8 * (problem.lower - self.params)),
            np.minimum(reach, 0.8 * (problem.upper - self.params)),
        )
        return Local(posterior.white[:, -1], -posterior.white[:, :-1], reach, room, unrest)

    def advance(self, step: Array, caution: float) -> bool:
        means = self.posterior.means
        change = caution * (means[:, -1] - self.free) - means[:, :-1] @ step
        guess, free = (
            self.field + (self.responses @ np.r_[change, step, caution]).reshape(self.field.shape),
            self.free + change,
        )
        if not self.solved:
            if np.abs(self.responses[:, -1]).max() > 2 * np.ptp(self.field) and not self.problem.linear:
                return False  # the linearisation has lost the field
            self.field, self.params, self.free = guess, self.params + step, free
            return True
        moved = np.abs(guess - self.field).max(axis=0), np.ptp(self.field, axis=0)
        if (
            not self.faces.size
            and np.all(np.abs(step) < _SHORT * self.jacobian.reach)
            and all(moved[0][own].max() <= _SHORT * moved[1][own].max() for own in self.system.space.columns)
        ):
            self.field, self.params = guess, self.params + step
            return True
        tried = []
        for params in paths(self.problem, self.params, step):
            with suppress(Diverged):
                field = self.system.solve(guess, params, self.pinned(free))
                tried.append((self._surprise(self.residuals(field, params), params, free), field, params))
                # A straight step that changes no sign and gains is good enough.
                if tried[0][0] < self._cost and np.all(params * self.params > 0):
                    break
        better = [one for one in tried if one[0] <= self._cost + 0.1 * self.tolerance]
        if better:
            (_, self.field, self.params), self.free = min(better, key=lambda one: one[0]), free
        return bool(better)

    def moved(self, params: Array, noise: Array, solve: bool = True) -> "SplineSolver":
        """A copy at other parameters, on this mesh and with the prior held."""
        other, step = copy(self), params - self.params
        other.params, other.noise, other.tuning, other.tolerance = params, noise, False, 1e-3
        if np.all(np.abs(step) < 3 * self.jacobian.reach):  # further off, the tangent is no guide
            change = -self.posterior.means[:, :-1] @ step
            other.free = self.free + change
            other.field = self.field + (self.responses @ np.r_[change, step, 0]).reshape(self.field.shape)
        if solve and not (self.problem.linear and self.faces.size):
            other.solve_field()
        return other

    def settle_field(self) -> Local:
        """Find the best face values at these parameters."""
        for _ in range(12):
            local = self.linearise()
            if self.problem.linear or local.unrest < self.tolerance:
                break
            if not any(self.advance(0 * self.params, caution) for caution in (1, 0.25, 0.05)):
                break
        return local

    def residuals(self, field: Array, params: Array) -> list[Array]:
        pairs = zip(self.problem.observed, self.readings.linearise(field, params), strict=True)
        return [observed.values - values for observed, (values, _, _) in pairs]

    def cost(self) -> float:
        """Minus the log posterior at the last linearisation, with the face values integrated out."""
        prior = 0.5 * np.sum(self.problem.prior_rows(self.params)[0] ** 2)
        return float(
            np.nan_to_num(self.posterior.surprise(after_best_step(self.posterior.white)) + prior, nan=np.inf)
        )

    def misfit(self) -> float:
        """Minus the log posterior of the current field, each noise at its best. Needs complete conditions."""
        pairs = zip(self.problem.observed, self.residuals(self.field, self.params), strict=True)
        cost = sum(0.5 * o.counts.sum() * np.log(o.counts @ r**2 + o.scatter + 1e-300) for o, r in pairs)
        return float(
            np.nan_to_num(cost + 0.5 * np.sum(self.problem.prior_rows(self.params)[0] ** 2), nan=np.inf)
        )

    def _use(self, system: System) -> None:
        if np.prod(system.space.shape) * self.faces.size > MAX_RESPONSES:
            raise TooLarge
        self.system, self.readings, self._pins = (
            system,
            Readings(system.space, self.problem),
            self.faces.matrix(system),
        )

    def pinned(self, free: Array, system: System | None = None) -> Array:
        numbers, offsets, matrix = self.faces.matrix(system) if system else self._pins
        pinned = np.zeros((system or self.system).space.shape)
        pinned.ravel()[numbers] = offsets + matrix @ free
        return pinned

    def _surprise(self, residuals: list[Array], params: Array, free: Array) -> float:
        data = self.posterior.weights @ np.concatenate(residuals) ** 2
        return 0.5 * (data + np.sum(self.problem.prior_rows(params)[0] ** 2)) + self.posterior.penalty(free)

    def _hyper_limits(self) -> tuple[Array, Array]:
        """The bounds and the centre of the search. What the data cannot tune is held broad."""
        faces, widths = self.faces, np.ptp(self.faces.box, axis=0)
        rows = []
        for size in self.problem.scales[:, 1] ** 2:
            rows.append((1e-2 * size, 1e4 * size, size) if faces.axes else (1e4 * size,) * 3)
            for axis, width in enumerate(widths):
                longest = width * (0.3 if self.structure.periodic[axis] else 10)
                shortest = width / faces.counts[axis] if axis in faces.axes else 1e-3 * width
                rows.append((shortest, longest, 0.3 * width) if faces.axes else (0.1 * width,) * 3)
        limits = np.log([*rows, (1e-8, 1.0, 1e-3)])
        return limits[:, :2], limits[:, 2]


def first_elements(problem: Problem, lengths: Array | None = None) -> Array:
    """How many elements to begin with along each coordinate: about one for each length of the field."""
    widths = np.ptp(problem.bounded().box, axis=0)
    least, most = {1: (12, 200), 2: (6, 40), 3: (4, 5)}[len(widths)]
    return np.clip(np.ceil(widths / (widths if lengths is None else lengths)), least, most)


def unsolved(structure: Structure, mesh: Mesh, params: Array) -> SplineSolver:
    """A solver for complete conditions."""
    levels = structure.problem.typical_values(1)[: len(structure.orders), 0]
    return SplineSolver(structure, mesh, Faces(structure, np.zeros(len(mesh.breaks), int), levels), params)


def solved(
    blank: SplineSolver, params: Array, guess: Field | None = None, attempts: int = 12
) -> SplineSolver:
    """A copy with its field solved at these parameters, after so many attempts to repair the mesh."""
    solver = copy(blank)
    solver.params = params
    if guess and solver.structure.time is None:
        solver.adopt(guess, np.zeros(0))
    solver.march(trusted=False, attempts=attempts)
    return solver
