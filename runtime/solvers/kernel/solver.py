"""The field as a Gaussian process, conditioned on the linearised equations at collocation points."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.runtime.gp.dense import DenseMarginal, KernelField, Rows, kernel_hyperprior
from pdekern.runtime.gp.fields import Level, Mean
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.domain import places_of
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import ErrorEstimate, Goals, TooLarge, Unsolved
from pdekern.runtime.solvers.tuning import LEAST_NUGGET, MOST_COLLOCATION, WORST_RESIDUAL

Places = list[tuple[int, Array]]  # a relation, and the points where it is imposed


@dataclass(frozen=True)
class KernelSolver:
    """`chosen` is the user's count or points for the equations. A fixed `nugget` holds them only softly."""

    free_axes: tuple[int, ...]
    chosen: int | Array | None = None
    density: float = 0.7
    most: int = MOST_COLLOCATION
    nugget: float | None = None
    name, time, radius = "kernel", None, 0.3

    def discretise(
        self, problem: Problem, unknowns: Array, guess: Guess | None, patient: bool
    ) -> "KernelState":
        assert guess
        problem = replace(problem, box=problem.core)
        places = collocation(problem, guess.lengths, self.density, most=self.most)
        if (points := self.chosen) is not None:
            if isinstance(points, int):
                points = places_of(problem, problem.constraints[0], points, crowding=0.5)
            usual = collocation(problem, guess.lengths, max(self.density, 1.0))
            places = [(index, points if problem.is_equation(index) else own) for index, own in usual]
        # Holding the model much closer than the noise costs points and gains nothing. A nugget is a part of
        # the prior's variance, which for a smooth field is far above the field's own.
        shares = [(guess.noise.get(o.name, 0.1 * o.spread) / o.spread, o.counts) for o in problem.observed]
        noise = min(share**2 / counts.mean() for share, counts in shares)
        least = np.array([1e-4 * noise, 0.1 * noise / np.exp(guess.hyper[:, 0].max().clip(0))])
        least = np.full(2, self.nugget) if self.nugget else least.clip(LEAST_NUGGET, 0.01)
        nuggets = Hyperprior.of(
            [(a, b, LEAST_NUGGET, 30, 4) for a, b in zip(least, (least[0], 0.1), strict=True)]
        )
        # The lengths may shrink no further than these points can follow.
        kernel = kernel_hyperprior(problem)
        lower = kernel.lower.reshape(guess.hyper.shape).copy()
        lower[:, 1:] = guess.hyper[:, 1:] + np.log(0.6)
        prior = Hyperprior.joined([replace(kernel, lower=lower.ravel().clip(max=kernel.upper)), nuggets])
        hyper = np.append(guess.hyper, np.log(least)).clip(prior.lower, prior.upper)
        return KernelState(self, problem, unknowns, guess.mean, places, hyper, prior)


def collocation(
    problem: Problem, lengths: Array, density: float, skip: int = 0, most: int = MOST_COLLOCATION
) -> Places:
    """Points for each relation, in proportion to the number of kernel lengths in its region."""
    wanted, places = {}, []
    for index in problem.constraints:
        widths = np.ptp(problem.region(index), axis=0)
        along = (3 * widths / lengths + 7)[widths > 0]
        if problem.spec.relations[index].edge is not None:  # an edge goes all the way round
            along = np.sort(along)[1:] * 3 ** (1 / max(len(along) - 1, 1))
        # With more coordinates, points serve several directions at once.
        wanted[index] = density * np.prod(along) * (2.0, 2.0, 1.0, 0.4, 0.1)[len(along)]
    for index, count in wanted.items():
        kind = sum(n for i, n in wanted.items() if problem.is_equation(i) == problem.is_equation(index))
        places.append(
            (index, places_of(problem, index, int(np.ceil(count * min(1, most / kind))), skip, 0.5))
        )
    return places


@dataclass(frozen=True, eq=False)
class KernelState:
    solver: KernelSolver
    problem: Problem
    unknowns: Array
    mean: Mean  # where the model is linearised
    places: Places
    hyper: Array
    hyperprior: Hyperprior
    coarser_residual: float = np.inf  # between the points, before the last refinement

    @property
    def count(self) -> int:
        return sum(len(points) for _, points in self.places)

    @property
    def description(self) -> str:
        return f"{self.count} collocation points"

    def with_problem(self, problem: Problem, unknowns: Array) -> "KernelState":
        return replace(self, problem=replace(problem, box=self.problem.box), unknowns=unknowns)

    def linearise(self) -> "KernelLinearisation":
        return KernelLinearisation(self)


class KernelLinearisation:
    def __init__(self, state: KernelState) -> None:
        self.state, problem, unknowns = state, state.problem, state.unknowns
        prior, parts = Level(problem.scales[:, 0]), []
        self.scales = np.full(len(problem.parameters), np.inf)
        for index, points in state.places:
            values = state.mean.values(problem.terms, points)
            parts.append(
                (points, values, problem.monic(index, points, values, unknowns), np.zeros(len(points)))
            )
        for observed in problem.observed:
            plain = observed.name not in problem.spec.lets and not observed.logged
            values = (prior if plain else state.mean).values(problem.terms, observed.points)
            quantity = problem.measured(observed, observed.points, values, unknowns)
            parts.append((observed.points, values, quantity, observed.values))
        targets = []
        for points, values, row, readings in parts:
            self.scales = np.minimum(self.scales, row.scales(values, problem.slight_terms))
            change = values - prior.values(problem.terms, points[:1])
            targets.append(readings + np.sum(row.by_terms * change, axis=0) - row.value)
        self.rows = rows = Rows(
            np.vstack([points for points, *_ in parts]),
            np.hstack([row.by_terms for _, _, row, _ in parts]),
            np.concatenate(targets),
            np.vstack([row.by_unknowns(len(unknowns)) for _, _, row, _ in parts]),
            state.count,
        )
        for point in rows.points[~np.isfinite(rows.target + rows.jacobian.sum(axis=1))][:1]:
            raise Unsolved(f"the model is not finite at {problem.spec.place(point)}")
        self.equations = sum(len(points) for index, points in state.places if problem.is_equation(index))

    def condition(self, noise: Array, hyper: Array) -> "KernelMarginal":
        return KernelMarginal(self, noise, hyper)


class KernelMarginal(DenseMarginal):
    def __init__(self, linearisation: KernelLinearisation, noise: Array, hyper: Array) -> None:
        self.state = linearisation.state
        super().__init__(self.state.problem, linearisation.rows, linearisation.equations, noise, hyper)
        self.merit = 0.5 * float(self.residual @ self.residual)

    def advance(self, step: Array, length: float, unknowns: Array) -> tuple[KernelState, float]:
        """The field meets only linearised equations, so every step stands."""
        after = self.residual + self.jacobian @ step
        return replace(
            self.state, unknowns=unknowns, mean=self.field(step), hyper=self.hyper
        ), 0.5 * after @ after

    def adapted(self) -> None:
        """The field's prior covers the missing conditions."""

    def error(self, step: Array, goals: Goals) -> "_Residual":
        return _Residual(self.advance(step, 1.0, self.state.unknowns + step)[0], self.state, self.guess(step))

    def guess(self, step: Array) -> Guess:
        names = [one.name for one in self.problem.observed]
        return Guess(self.field(step), self.kernel, dict(zip(names, self.noise.tolist(), strict=True)))

    def field(self, step: Array, error: ErrorEstimate | None = None) -> KernelField:
        return KernelField(self.factor, self.problem.scales[:, 0], step)


@dataclass(frozen=True, eq=False)
class _Residual:
    """The relations at fresh points, each over the size of its terms."""

    state: KernelState
    before: KernelState  # its step was taken
    guess: Guess
    changes = None

    @cached_property
    def worst(self) -> tuple[float, int]:
        problem, mean, found = self.state.problem, self.state.mean, []
        points = places_of(problem, problem.constraints[0], 200)
        swings = mean.values(problem.terms, points) - Level(problem.scales[:, 0]).values(
            problem.terms, points
        )
        typical = np.sqrt(np.mean(swings**2, axis=1))
        for index, points in collocation(problem, self.guess.lengths, 0.2, skip=10 * MOST_COLLOCATION):
            relation = problem.relation(
                index, points, mean.values(problem.terms, points), self.state.unknowns
            )
            size = np.linalg.norm(typical @ np.abs(relation.by_terms)) or 1.0
            found.append((float(np.linalg.norm(relation.value) / size), index))
        return max(found)

    @property
    def size(self) -> float:
        noise = min(self.guess.noise[one.name] / one.spread for one in self.state.problem.observed)
        return self.worst[0] / float(np.clip(noise, 1e-3, 0.05))

    @property
    def fault(self) -> str | None:
        residual, index = self.worst
        if residual <= WORST_RESIDUAL:
            return None
        return (
            f"between {self.state.description}, '{self.state.problem.spec.relations[index].name}' is off by "
            f"{min(residual, 1):.0%} of its terms. The field may have a step, a front or scales far apart, "
            "which one kernel cannot follow. Use any symmetry to drop a coordinate, and give the conditions "
            "that you know"
        )

    def refined(self) -> KernelState:
        state, residual = self.before, self.worst[0]
        solver = replace(state.solver, density=1.4 * state.solver.density)
        finer = solver.discretise(state.problem, state.unknowns, self.guess, True)
        stuck = finer.count <= 1.1 * state.count and state.coarser_residual < np.inf
        if stuck or residual > max(WORST_RESIDUAL, 0.7 * state.coarser_residual):
            raise TooLarge("more collocation points do not help")
        return replace(finer, coarser_residual=residual)
