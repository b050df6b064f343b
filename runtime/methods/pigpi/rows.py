"""The rows of the PIGPI density: functions of the parameters and of derivatives of the reduced processes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pdekern.runtime.gp.karhunen_loeve import Side, derivative
from pdekern.runtime.gp.reduced import Processes, Source
from pdekern.runtime.methods.first_stage import reads_parameters
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.linearised import Linearised
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.problem.problem import Problem


class Rows:
    """`formula(values, params)` at some points, where each row of `values` is read from a source.

    A source of None is a value that the formula ignores. `constant` says that it is linear in the
    values and free of parameters. The values from `left_from` on make the left side: the operator whose
    covariance the density uses.
    """

    def __init__(
        self,
        processes: Processes,
        points: Array,
        sources: Sequence[Source | None],
        formula: Callable[[Array, Array], Linearised],
        constant: bool,
        left_from: int = 0,
    ) -> None:
        self.on_left = (np.arange(len(sources)) >= left_from)[:, None]
        self.processes, self.points, self.formula, self.constant = processes, points, formula, constant
        self.sources = {k: source for k, source in enumerate(sources) if source is not None}
        self._means = np.array([[processes.mean(source) if source else 0.0] for source in sources])
        self._folded: Array | None = None
        # Sharing a matrix keeps it in the processor's cache.
        shared: dict[tuple[int, ...], Array] = {}
        self.readers: list[tuple[int, slice, float, Array]] = []  # values[k] += modes @ (scale * z[part])
        for k, (index, orders) in self.sources.items():
            member, key = processes.members[index], (processes.terms[index, 0], *orders)
            scale = np.sqrt(member.hyper[0])
            if key not in shared:
                shared[key] = member.modes(derivative(orders, points)) / scale
            self.readers.append((k, processes.slices[index], scale, shared[key]))

    def values(self, z: Array) -> Array:
        values = self._means.repeat(len(self.points), axis=1)
        for k, part, scale, modes in self.readers:
            values[k] += modes @ (scale * z[part])
        return values

    def fold(self, params: Array) -> None:
        """For a formula whose partials by the values never change, one matrix serves for all the sources."""
        self._folded = self.jacobian(
            self.formula(self._means.repeat(len(self.points), axis=1), params).by_terms
        )

    def at(self, params: Array, z: Array) -> Linearised:
        if self._folded is not None:
            at_mean = self.formula(self._means.repeat(len(self.points), axis=1), params)
            return replace(at_mean, value=at_mean.value + self._folded @ z)
        return self.formula(self.values(z), params)

    def jacobian(self, by_terms: Array) -> Array:
        """The (points, coefficients) derivatives by z."""
        out = np.zeros((len(self.points), self.processes.size))
        for k, part, scale, modes in self.readers:
            out[:, part] += (scale * by_terms[k])[:, None] * modes
        return out

    def pull_back(self, by_terms: Array, weights: Array, by_z: Array) -> None:
        """Add `weights @ jacobian(by_terms)` to `by_z`."""
        if self._folded is not None:
            by_z += weights @ self._folded
            return
        by_values = by_terms * weights
        for k, part, scale, modes in self.readers:
            by_z[part] += scale * (by_values[k] @ modes)

    def side(self, member: int, by_terms: Array) -> Side | None:
        """The operator that these rows apply to one process."""
        used = [k for k, source in self.sources.items() if source[0] == member and by_terms[k].any()]
        return (np.array([self.sources[k][1] for k in used]), by_terms[used], self.points) if used else None


def relation_rows(problem: Problem, processes: Processes, index: int, points: Array) -> Rows:
    """An equation as it is written, or a condition. Its derivatives are those of the model's own fields."""
    relation = problem.spec.relations[index]
    sources = [(int(t[0]), t[1:]) if k in relation.terms else None for k, t in enumerate(problem.terms)]
    formula = partial(problem.relation, index, points)
    constant = relation.linear and not reads_parameters(problem, index)
    return Rows(processes, points, sources, formula, constant)


def augmented_rows(problem: Problem, processes: Processes, index: int, points: Array) -> Rows:
    """A row of the augmented system, as its left side minus its right."""
    spec, module, axes = problem.spec, problem.spec.module, np.eye(points.shape[1], dtype=int)
    left = module.AUGMENTED_ROWS[index]
    names_a_field = index < len(module.AUGMENTED_FIELDS) - len(spec.fields)
    sources: list[Source | None] = [(member, 0 * axes[0]) for member in range(len(processes.members))]
    sources.append((left[0], axes[left[1]]) if left else None)
    formula = partial(_augmented, problem, index, points)
    return Rows(processes, points, sources, formula, names_a_field, left_from=len(sources) - 1)


def data_rows(problem: Problem, processes: Processes, observed: Observed) -> Rows:
    """The fitted values of a series."""
    if observed.name in problem.spec.lets:
        used = problem.spec.relations[problem.spec.lets[observed.name]].terms
    else:
        used = (problem.spec.fields.index(observed.name),)
    sources = [processes.source(term) if k in used else None for k, term in enumerate(problem.terms)]
    formula = partial(problem.quantity, observed.name, observed.points)
    return Rows(processes, observed.points, sources, formula, observed.name not in problem.spec.lets)


def _augmented(problem: Problem, index: int, points: Array, values: Array, params: Array) -> Linearised:
    with np.errstate(all="ignore"):  # callers check for values that are not finite
        right, by_fields, by_params = problem.spec.module.augmented_right(index, points, values[:-1], params)
    by_terms = np.ones_like(values)
    np.negative(by_fields, out=by_terms[:-1])
    return Linearised(values[-1] - right, by_terms, -by_params)
