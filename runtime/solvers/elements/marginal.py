"""The elements behind the shared interface: a state, its linearisation, and its error."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from pdekern.runtime.gp.prior import FunctionPrior, carried
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.domain import inside
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.sources import strengths
from pdekern.runtime.solvers.base import ErrorEstimate, Goals
from pdekern.runtime.solvers.direct import DirectLinearisation, DirectMarginal
from pdekern.runtime.solvers.elements.error import (
    check_mesh,
    fault_at_infinity,
    refined,
    rough_steps,
    worst_error,
)
from pdekern.runtime.solvers.elements.field import ElementField
from pdekern.runtime.solvers.elements.state import Discrete
from pdekern.runtime.solvers.readings import stacked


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
        near = bool(np.all(np.abs(step[: len(scales)]) < 3 * scales)) and not discrete.space.structure.linear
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
        self.fault = fault_at_infinity(discrete)

    def refined(self) -> ElementState:
        marginal = self._marginal
        return replace(marginal.state, discrete=refined(marginal.discrete, self.checks), hyper=marginal.hyper)

    def _read(self, finer: Discrete) -> sparse.csr_array:
        elsewhere = self._marginal.elsewhere(finer.space, self._points) if len(self._points) else []
        return stacked([one.by_field for one in finer.seen] + elsewhere)
