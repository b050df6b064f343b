"""One run of a model with its readings: what every solver and method starts from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array, slices
from pdekern.runtime.numerics.points import evenly, span_of, spread_points
from pdekern.runtime.numerics.splines import Splines, Stencil
from pdekern.runtime.problem import calls
from pdekern.runtime.problem.data import Logged
from pdekern.runtime.problem.functions import Curve, cubics, quintics
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.linearised import Linearised
from pdekern.runtime.problem.observed import Observed, logarithm, merged
from pdekern.runtime.problem.parameters import Parameters
from pdekern.runtime.problem.shapes import Shape
from pdekern.runtime.problem.spec import Function, Parameter, Spec
from pdekern.runtime.problem.stated import with_stated_signs

_FEW_SENSORS = 5
_SLANT = 0.7  # each part of the normal where no mesh gives it: enough to judge the size of a term
_FIRST_PIECES = {1: 32, 2: 12, 3: 5}  # of an unknown function along each of so many coordinates, at first


@dataclass(frozen=True, eq=False)
class Problem:
    """Its `unknowns` are the parameters, then the coefficients of each unknown function.

    Methods take them, (n, coordinates) `points` and the (terms, n) `values` of the terms there.
    """

    spec: Spec
    observed: tuple[Observed, ...]
    box: Array  # (2, coordinates) corners, which may be infinite
    parameters: Parameters  # those in formulas, then the level of each unknown function
    functions: tuple[Input | Shape | Curve | float, ...]  # one for each of the spec's
    constraints: tuple[int, ...]  # the equations, then the conditions that hold in this box
    scales: Array  # each field's (mean, spread)
    whole: Array | None = None  # the model's own box, if this one is a patch of it
    impulse_widths: Array = field(default_factory=lambda: np.zeros(0))  # along each coordinate

    @classmethod
    def of(
        cls,
        spec: Spec,
        observed: Sequence[Observed],
        given: Mapping[str, Logged | float],
        box: Array,
        span: Array,
    ) -> "Problem":
        """Unknown functions run over the finite (2, coordinates) `span`."""
        functions, levels = list[Input | Shape | Curve | float](), []
        for one in spec.functions:
            if one.kind == "unknown":
                functions.append(Curve(one, tuple(_first_basis(spec, one, span, a) for a in one.columns)))
                levels.append(Parameter(one.name, one.lower, one.upper))
            else:
                value = given.get(one.name, _SLANT * (one.kind == "normal"))
                kind = Shape if one.kind == "shape" else Input
                functions.append(kind(one, value) if isinstance(value, Logged) else value)
        parameters = Parameters((*(spec.parameters[k] for k in spec.in_formulas), *levels), len(levels))
        constraints = spec.equations + spec.conditions
        problem = cls(spec, tuple(observed), box, parameters, tuple(functions), constraints, np.zeros(0))
        # A field that is never read directly is taken to be like the other readings.
        direct = {one.name: (one.values.mean(), one.spread) for one in problem.direct()}
        level = np.mean([mean for mean, _ in direct.values()] or [0.0])
        size = np.exp(
            np.log([spread for _, spread in direct.values()] or [o.spread for o in observed]).mean()
        )
        scales = np.array([direct.get(name, (level, size)) for name in spec.fields])
        scales = with_stated_signs(problem, scales, direct)
        return replace(problem, scales=scales, impulse_widths=calls.impulse_widths(problem))

    @property
    def terms(self) -> Array:
        return self.spec.terms

    @cached_property
    def curves(self) -> list[Curve]:
        return [one for one in self.functions if isinstance(one, Curve)]

    @property
    def inputs(self) -> list[Input]:
        return [one for one in self.functions if isinstance(one, Input)]

    @cached_property
    def size(self) -> int:
        """How many unknowns it has."""
        return len(self.parameters) + sum(curve.size for curve in self.curves)

    @property
    def span(self) -> Array:
        """The corners of the box that holds the sites."""
        return span_of(np.concatenate([observed.span for observed in self.observed]))

    @property
    def sites(self) -> Array:
        return np.vstack([observed.points for observed in self.observed])

    @cached_property
    def readings(self) -> int:
        return round(sum(len(observed.points) + observed.repeats for observed in self.observed))

    @cached_property
    def linear(self) -> bool:
        lets = self.spec.lets
        used = [*self.constraints, *(lets[o.name] for o in self.observed if o.name in lets)]
        return all(self.spec.relations[i].linear for i in used) and not any(o.logged for o in self.observed)

    @property
    def few_sensors(self) -> bool:
        """Whether, of several coordinates, one is read at only a few places."""
        return (
            self.box.shape[1] > 1 and min(len(np.unique(column)) for column in self.sites.T) <= _FEW_SENSORS
        )

    @cached_property
    def core(self) -> Array:
        """The box, with each infinite end moved to a little beyond the data."""
        if np.isfinite(self.box).all():
            return self.box
        known = np.concatenate([self.span, np.where(np.isinf(self.box), np.nan, self.box)])
        span = np.array([np.fmin.reduce(known), np.fmax.reduce(known)])
        margin = 0.2 * np.where(span[1] > span[0], span[1] - span[0], np.abs(span[0]) + (span[0] == 0))
        return np.where(np.isfinite(self.box), self.box, span + [[-1], [1]] * margin)

    @cached_property
    def widths(self) -> Array:
        return self.core[1] - self.core[0]

    @cached_property
    def typical(self) -> Array:
        """Stand-ins for the terms before any fit: each field at its mean, and not flat."""
        levels, orders = np.where(self.scales == 0, self.scales[:, 1:], self.scales), self.terms[:, 1:]
        return levels[self.terms[:, 0], orders.any(axis=1).astype(int)] / np.prod(self.widths**orders, axis=1)

    @cached_property
    def slight_terms(self) -> Array:
        """The size of each derivative of a field that changes by a little of its spread across the box."""
        return 0.3 * self.typical * self.terms[:, 1:].any(axis=1)

    def typical_values(self, count: int) -> Array:
        return self.typical[:, None].repeat(count, axis=1)

    def direct(self) -> list[Observed]:
        """The readings of each field itself, on its own scale, whether in its column or through sensors."""
        found: dict[str, list[Observed]] = {}
        for one in self.observed:
            if name := self.field_read_by(one):
                if one.logged:
                    one = replace(one, values=np.exp(one.values), scatter=0.0, known=None, logged=False)
                found.setdefault(name, []).append(replace(one, name=name, correlation=None))
        return [parts[0] if len(parts) == 1 else merged(name, parts) for name, parts in found.items()]

    def field_read_by(self, observed: Observed) -> str | None:
        if observed.name not in self.spec.lets:
            return observed.name
        relation = self.spec.relations[self.spec.lets[observed.name]]
        (term, *others), values = relation.terms, np.full((len(self.terms), 1), 0.7)
        if others or term >= len(self.spec.fields) or self.is_nonlocal(observed.name) or relation.axes:
            return None
        let = self.quantity(observed.name, observed.points[:1], values, np.full(self.size, 0.3))
        return self.spec.fields[term] if let.value[0] == 0.7 else None

    def by_series(self, rows: Array) -> list[Array]:
        """Rows for the sites of each series in turn, taken apart."""
        return [rows[own] for own in slices(len(observed.points) for observed in self.observed)]

    def with_series(self, observed: Sequence[Observed]) -> "Problem":
        return replace(self, observed=tuple(observed))

    def with_curves(self, curves: Sequence[Curve]) -> "Problem":
        new = iter(curves)
        return replace(
            self, functions=tuple(next(new) if isinstance(f, Curve) else f for f in self.functions)
        )

    def with_inputs(self, change: Callable[[Input], Input]) -> "Problem":
        return replace(
            self, functions=tuple(change(f) if isinstance(f, Input) else f for f in self.functions)
        )

    def is_equation(self, index: int) -> bool:
        return index in self.spec.equations

    def is_nonlocal(self, name: str) -> bool:
        """Whether it is a `let` that is no formula at its own point: an integral, or made of parts."""
        index = self.spec.lets.get(name)
        return index is not None and bool(self.spec.relations[index].integral or self.spec.parts_of(index))

    def region(self, index: int) -> Array:
        """The (2, coordinates) corners of the part of the `core` where a relation holds."""
        corners = self.core.copy()
        for axis, lower, upper in self.spec.relations[index].region:
            least, most = corners[:, axis].tolist()
            corners[:, axis] = min(max(lower, least), most), min(max(upper, least), most)
        return corners

    @np.errstate(all="ignore")
    def relation(
        self,
        index: int,
        points: Array,
        values: Array,
        unknowns: Array,
        parts: Mapping[int, Array] | None = None,
    ) -> Linearised:
        """Callers check for values that are not finite. `parts` are as `calls.residual` takes them."""
        points, params, chain = self.arguments(self.spec.relations[index].given, points, unknowns)
        if not self.spec.calls[index]:
            value, by_terms, by_inputs = self.spec.module.residual(index, points, values, params)
            return self._linearised(value, by_terms, by_inputs, chain)
        rows, called = calls.residual(self, index, (points, values, params), unknowns, parts)
        by_terms, by_inputs = np.split(rows[1:], [len(self.terms)])
        found = self._linearised(
            rows[0], by_terms, by_inputs, chain + [(r, *rest) for r, rest in called.items()]
        )
        sudden = [
            len(self.widths) + k for k in self.spec.calls[index] if self.spec.functions[k].kind == "impulse"
        ]
        by_parts = by_inputs[[len(params) + column for column in parts]] if parts else None
        return replace(
            found,
            by_parts=by_parts,
            impulsive=np.count_nonzero(points[:, sudden], axis=1) > 0 if sudden else None,
        )

    def _linearised(self, value: Array, by_terms: Array, by_inputs: Array, chain: list[tuple]) -> Linearised:
        by_params = self.by_params(by_inputs, chain)
        if not chain:
            return Linearised(value, by_terms, by_params)
        indices = np.hstack([stencil[0] for *_, stencil in chain])
        weights = np.hstack([by_inputs[row, :, None] * stencil[1] for row, *_, stencil in chain])
        return Linearised(value, by_terms, by_params, (indices, weights))

    def mixed(self, index: int, points: Array, values: Array, unknowns: Array) -> Array:
        """A relation's (parameters, terms, n) second derivatives, with the arguments of its calls held."""
        with np.errstate(all="ignore"):
            points, params, chain = self._arguments(index, points, values, unknowns)
            return self.by_params(self.spec.module.residual_mixed(index, points, values, params), chain)

    def switch(self, number: int, points: Array, values: Array, unknowns: Array) -> tuple[Array, Array]:
        """One of the spec's switching functions, and its (terms, n) derivatives."""
        switch = self.spec.switches[number]
        with np.errstate(all="ignore"):
            points, params, _ = self._arguments(switch.relation, points, values, unknowns)
            return self.spec.module.switch(number, points, values, params)

    def bends(self, params: Array) -> tuple[Array, Array]:
        """How the relations depend on each parameter near these, at typical values of the terms.

        First the change in it over which they stay roughly linear: that which doubles a coefficient, or their
        slope by it. Where large terms cancel, as in a fast reversible reaction, that is far less than its
        scale. Then flags for those that enter only as their reciprocal.
        """
        lengths, sizes, lets = np.full(len(params), np.inf), np.abs(self.typical), self.spec.lets
        reciprocal = np.zeros((2, len(params)), bool)
        for index in (*self.constraints, *(lets[o.name] for o in self.observed if o.name in lets)):
            if not (self.spec.relations[index].params or self.spec.relations[index].given):
                continue
            points = spread_points(self.region(index), 8)
            at = index, points, self.typical_values(len(points))
            relation = self.relation(*at, params)
            with np.errstate(all="ignore"):
                for k in np.flatnonzero(relation.by_params.any(axis=1)):
                    nudged = params * (1 + 1e-4 * (np.arange(len(params)) == k))
                    moved = self.relation(*at, nudged).by_params[k]
                    power = 1e4 * (moved - relation.by_params[k]) @ moved / (moved @ moved)
                    lengths[k] = np.fmin(lengths[k], 2 * abs(params[k] / power))
                    reciprocal[int(abs(power + 2) < 0.01), k] = True
                if relation.by_params.any() and (mixed := self.mixed(*at, params)).any():
                    each = sizes @ np.abs(relation.by_terms) / (sizes @ np.abs(mixed))
                    lengths = np.fmin(lengths, np.sort(each, axis=1)[:, len(points) // 2])
        return np.where(lengths > 0, lengths, np.inf), reciprocal[1] & ~reciprocal[0]

    def lead(self, index: int) -> int:
        """A relation's leading term: of highest order in the first coordinate, then in the next."""
        return max(self.spec.relations[index].terms, key=lambda term: self.terms[term, 1:].tolist())

    def monic(self, index: int, points: Array, values: Array, unknowns: Array) -> Linearised:
        """A relation over the size of its leading coefficient, so that scaling it to zero gains nothing."""
        plain, lead = self.relation(index, points, values, unknowns), self.lead(index)
        with np.errstate(all="ignore"):
            coefficient = plain.by_terms[lead]
            size = np.sqrt(coefficient @ coefficient / len(points)) or 1.0
            growth = (
                self.mixed(index, points, values, unknowns)[:, lead] @ coefficient / (len(points) * size**2)
            )
            return replace(plain, by_params=plain.by_params - growth[:, None] * plain.value).times(1 / size)

    def quantity(self, name: str, points: Array, values: Array, unknowns: Array) -> Linearised:
        """A field or a `let`."""
        if name in self.spec.lets:
            return self.relation(self.spec.lets[name], points, values, unknowns)
        field, by_terms = self.spec.fields.index(name), np.zeros_like(values)
        by_terms[field] = 1.0
        return Linearised(values[field], by_terms, np.zeros((len(self.parameters), len(points))))

    def measured(self, observed: Observed, points: Array, values: Array, unknowns: Array) -> Linearised:
        """What a series reads, on the scale that its noise is normal on."""
        quantity = self.quantity(observed.name, points, values, unknowns)
        if not observed.logged:
            return quantity
        value, slope = logarithm(observed, quantity.value)
        return replace(quantity.times(slope), value=value)

    def curve_at(
        self, curve: Curve, points: Array, orders: Sequence[int], unknowns: Array
    ) -> tuple[Array, int, Array, Stencil]:
        """As `Curve.at`, with the index of its level, and with indices among all the coefficients."""
        count, number = len(self.parameters), self.curves.index(curve)
        level, first = count - len(self.curves) + number, sum(c.size for c in self.curves[:number])
        own = unknowns[count + first :][: curve.size] if len(unknowns) > count else np.zeros(curve.size)
        value, by_level, (indices, weights) = curve.at(points, orders, unknowns[level], own)
        return value, level, by_level, (first + indices, weights)

    def arguments(
        self, given: Iterable[int], points: Array, unknowns: Array
    ) -> tuple[Array, Array, list[tuple]]:
        """The module's points, with these of its further columns filled, and its params. Then for each
        unknown function among them, its row in the derivatives and the rest of what `curve_at` gives.
        """
        spec, chain = self.spec, list[tuple]()
        params = unknowns[: len(spec.in_formulas)]
        if len(params) < len(spec.parameters):
            params, own = np.ones(len(spec.parameters)), params
            params[spec.in_formulas] = own
        if not spec.given:
            return points, params, chain
        columns = np.zeros((len(points), len(spec.given)))
        for column in given:
            number, *orders = spec.given[column]
            function, axes = self.functions[number], list(spec.functions[number].axes)
            if isinstance(function, Curve):
                columns[:, column], *rest = self.curve_at(function, points, orders, unknowns)
                chain.append((len(params) + column, *rest))
            elif isinstance(function, Input | Shape):
                columns[:, column] = function.at(points[:, axes], np.array(orders)[axes])
            else:
                columns[:, column] = function
        return np.hstack([points, columns]), params, chain

    def level(self, index: int, points: Array) -> Array:
        """A relation that holds no field and no unknown."""
        return self.relation(
            index, points, np.zeros((len(self.terms), len(points))), np.ones(self.size)
        ).value

    def _arguments(
        self, index: int, points: Array, values: Array, unknowns: Array
    ) -> tuple[Array, Array, list[tuple]]:
        """As `arguments`, for all that a relation reads."""
        points, params, chain = self.arguments(self.spec.relations[index].given, points, unknowns)
        if self.spec.calls[index]:
            called = calls.residual(self, index, (points, values, params), unknowns)[1]
            chain += [(row, *rest) for row, rest in called.items()]
        return points, params, chain

    def by_params(self, by_inputs: Array, chain: list[tuple]) -> Array:
        """From the module's derivatives by its params and its given values."""
        if len(by_inputs) == len(self.spec.in_formulas):
            return by_inputs
        out = np.zeros((len(self.parameters), *by_inputs.shape[1:]))
        out[: len(self.spec.in_formulas)] = by_inputs[self.spec.in_formulas]
        for row, level, by_level, _ in chain:
            out[level] += by_level * by_inputs[row]
        return out


def _first_basis(spec: Spec, function: Function, span: Array, axis: int) -> Splines:
    breaks = evenly(span[:, axis], _FIRST_PIECES[len(function.columns)] + 1)
    return quintics(breaks) if len(function.columns) == 1 else cubics(breaks, spec.coordinates[axis].periodic)


def box_of(spec: Spec, sites: Array) -> Array:
    """Declared ranges; the others span the sites, the conditions and the integrals."""
    box = span_of(sites)
    for relation in spec.relations:
        places = [(axis, lower) for axis, lower, upper in relation.region if lower == upper]
        places += [(axis, end) for axis, *ends in relation.limits for end in ends]
        for axis, place in places:
            box[:, axis] = min(box[0, axis], place), max(box[1, axis], place)
    for axis, declared in enumerate(spec.coordinates):
        if declared.lower is not None:
            box[:, axis] = declared.lower, declared.upper
        if box[0, axis] == box[1, axis] and any(axis in spec.axes_of(index) for index in spec.wheres):
            box[:, axis] += np.array([-0.1, 0.1]) * (
                np.ptp(sites[:, spec.space], axis=0).max() or 1.0
            )  # it will grow
        if box[0, axis] == box[1, axis]:
            raise DataError(
                f"every row has {declared.name} = {box[0, axis]:g}, so the data do not show how the field "
                f"changes with {declared.name}. Add rows at other values, or give the model a condition "
                "at one."
            )
    return box
