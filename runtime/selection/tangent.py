"""What further terms would do to a fit, from one tangent solve for each and with nothing compiled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from math import comb

import numpy as np

from pdekern.runtime.gp.fields import Mean
from pdekern.runtime.inference.objective import Laplace
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import thinned
from pdekern.runtime.problem.linearised import Linearised
from pdekern.runtime.problem.parameters import Parameters
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Parameter
from pdekern.runtime.solvers.base import Windowed

# From a relation's index and some points: its (probes, points) derivatives, unless they are all zero.
Effects = Callable[[int, Array], Array | None]

_LEAST_NOISE = 0.003  # of a series' spread: with less, the solver's own error would ask for terms
_STEP = 0.2  # of a difference, over the distance in which the field changes by its spread


@dataclass(frozen=True, eq=False)
class _Probed(Problem):
    """With more parameters after those in its formulas. They are zero, and have these `effects`."""

    effects: Effects | None = None

    def by_params(self, by_inputs: Array, chain: list[tuple]) -> Array:
        own = super().by_params(by_inputs, chain)
        return np.concatenate([own, np.zeros((len(self.parameters) - len(own), *own.shape[1:]))])

    def relation(
        self,
        index: int,
        points: Array,
        values: Array,
        unknowns: Array,
        parts: Mapping[int, Array] | None = None,
    ) -> Linearised:
        found, first = super().relation(index, points, values, unknowns, parts), len(self.spec.in_formulas)
        if self.effects and (effects := self.effects(index, points)) is not None:
            found.by_params[first : first + len(effects)] = np.where(np.isfinite(effects), effects, 0.0)
        return found


def probed(laplace: Laplace, names: Sequence[str], effects: Sequence[Effects]) -> Laplace | None:
    """With these probes after the parameters, and `effects` for each part. Elements and windows take none."""
    study, iterate, first = laplace.study, laplace.iterate, len(laplace.study.parameters.names)
    if iterate.solver.name == "elements" or any(isinstance(state, Windowed) for state in iterate.states):
        return None

    def widened(parameters: Parameters) -> Parameters:
        each, named = parameters.each, len(parameters.names)
        probes = (Parameter(name, -np.inf, np.inf) for name in names)
        return replace(parameters, each=(*each[:named], *probes, *each[named:]))

    parts = []
    for part, own in zip(study.parts, effects, strict=True):
        same = {one.name: getattr(part.problem, one.name) for one in fields(Problem)}
        problem = replace(_Probed(**same, effects=own), parameters=widened(part.problem.parameters))
        named, levels = np.split(part.columns, [len(part.problem.parameters.names)])
        columns = np.concatenate([named, first + np.arange(len(names)), levels + len(names)])
        parts.append(replace(part, problem=problem, columns=columns))
    study = replace(study, parts=tuple(parts), parameters=widened(study.parameters))
    unknowns = np.insert(iterate.unknowns, first, np.zeros(len(names)))
    return replace(iterate, unknowns=unknowns, tilt=None).with_study(study).linearised()


def squares_of(laplace: Laplace) -> tuple[Array, float]:
    """The Gram matrix and the readings, as `Subsets` takes them."""
    white, study = laplace.functions.white, laplace.study
    gram, noise = white.T @ white, np.max(laplace.noise[0] / study.spreads[study.key_of[0]])
    if study.known.all() and noise > _LEAST_NOISE:
        return gram, np.inf
    gram *= min(noise / _LEAST_NOISE, 1.0) ** 2
    gram[-1, -1] = max(gram[-1, -1], study.readings - len(gram))  # repeats, bins and that floor hold the rest
    return gram, gram[-1, -1]


@dataclass(frozen=True)
class Differenced:
    """A fitted field with derivatives of any order. Those above the model's own are taken by differences."""

    problem: Problem
    mean: Mean

    def values(self, terms: Array, points: Array) -> Array:
        return np.array([self._of(term, points) for term in terms]).reshape(len(terms), len(points))

    def _of(self, term: Array, points: Array) -> Array:
        problem, field = self.problem, term[0]
        served = problem.terms[problem.terms[:, 0] == field, 1:].max(axis=0).clip(1)
        if np.all(term[1:] <= served):
            return self.mean.values(term[None], points)[0]
        axis = int(np.argmax(term[1:] - served))
        order, along = term[1 + axis] - served[axis], np.eye(len(term), dtype=int)[1 + axis]
        sites = problem.sites[thinned(len(problem.sites), 100)]
        slope = np.abs(self.mean.values((problem.terms[field] + along)[None], sites)).max() + 1e-300
        step = _STEP * min(2 * problem.scales[field, 1] / slope, problem.widths[axis] / 4)
        (lower, upper), shifted, total = problem.box[:, axis], points.copy(), np.zeros(len(points))
        first = (points[:, axis] - order * step / 2).clip(lower, upper - order * step)
        for k in range(order + 1):
            shifted[:, axis] = np.minimum(first + k * step, upper)
            total += (-1) ** (order - k) * comb(order, k) * self._of(term - order * along, shifted)
        return total / step**order
