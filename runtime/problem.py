"""A generated module joined with measurements: what every solver and method starts from."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.measurements import Array, Series
from pdekern.runtime.observed import Observed, logarithm, merged, pooled
from pdekern.runtime.points import span_of

_FEW_SENSORS = 5


@dataclass(frozen=True)
class Linearised:
    """A relation at n points, with its derivatives there."""

    value: Array  # (n,)
    by_terms: Array  # (terms, n)
    by_params: Array  # (parameters, n)

    def reach(self, values: Array, typical: Array) -> Array:
        """How far each parameter must move to change the relation by the size of its terms.

        No term counts as less than its `typical` size, so that a flat field does not make the reach vanish.
        """
        source = self.value - (self.by_terms * values).sum(axis=0)
        terms = np.abs(self.by_terms) * np.maximum(np.abs(values), typical[:, None])
        sizes = terms.sum(axis=0) + np.abs(source)
        size, rates = np.sqrt(sizes @ sizes), np.sqrt(np.einsum("ki,ki->k", self.by_params, self.by_params))
        return np.divide(size, rates, out=np.full(len(rates), np.inf), where=(rates > 0) & (size > 0))


class Problem:
    """`module` is a generated one, or one bound to a run. Ranges left open are taken from `sites`."""

    def __init__(self, module: Any, series: Sequence[Series | Observed], sites: Array | None = None) -> None:
        self.module = module
        self.terms = np.array(module.TERMS)
        self.observed = tuple(one if isinstance(one, Observed) else pooled(one) for one in series)
        kinds = [relation["kind"] for relation in module.RELATIONS]
        self.constraints = tuple(i for i, kind in enumerate(kinds) if kind in ("equation", "condition"))
        self.walls = tuple(i for i, kind in enumerate(kinds) if kind == "where")
        self.fluxes = tuple(i for i, kind in enumerate(kinds) if kind == "flux")
        self.lets = {r["name"]: i for i, r in enumerate(module.RELATIONS) if r["kind"] == "let"}
        self.lower = np.array([facts["lower"] for facts in module.PARAMETER_FACTS], float)
        self.upper = np.array([facts["upper"] for facts in module.PARAMETER_FACTS], float)
        # What is known of the parameters from elsewhere: a cost of |belief @ (params, 1)|^2 / 2.
        self.belief = np.zeros((0, len(self.lower) + 1))
        self.box = box_of(module, self.span if sites is None else sites)
        self.scales = self._scales()
        self.starts = 0  # the fewest that a search for the parameters must try

    @property
    def span(self) -> Array:
        """The corners of the box that holds the sites."""
        return span_of(np.concatenate([observed.span for observed in self.observed]))

    @property
    def linear(self) -> bool:
        used = [*self.constraints, *(self.lets[o.name] for o in self.observed if o.name in self.lets)]
        return all(self.module.RELATIONS[index]["linear"] for index in used) and not any(
            o.logged for o in self.observed
        )

    def direct(self) -> list[Observed]:
        """The readings of each field itself, on its own scale, whether in its column or through sensors."""
        found: dict[str, list[Observed]] = {}
        for observed in self.observed:
            name = self._field_read_by(observed)
            if name and observed.logged:
                observed = replace(
                    observed, values=np.exp(observed.values), scatter=0.0, known=None, logged=False
                )
            if name:
                found.setdefault(name, []).append(replace(observed, name=name))
        return [parts[0] if len(parts) == 1 else merged(name, parts) for name, parts in found.items()]

    def _field_read_by(self, observed: Observed) -> str | None:
        if observed.name not in self.lets:
            return observed.name
        relation = self.module.RELATIONS[self.lets[observed.name]]
        (term, *others), values = relation["terms"], np.full((len(self.terms), 1), 0.7)
        if others or term >= len(self.module.FIELDS) or relation["integral"]:
            return None
        let = self.quantity(observed.name, observed.points[:1], values, np.full(len(self.lower), 0.3))
        return self.module.FIELDS[term] if let.value[0] == 0.7 and not relation["axes"] else None

    def _scales(self) -> Array:
        """Each field's (mean, spread).

        One that is never read directly is taken to be like the other readings.
        """
        direct = {one.name: (one.values.mean(), one.spread) for one in self.direct()}
        level = np.mean([mean for mean, _ in direct.values()] or [0.0])
        sizes = [spread for _, spread in direct.values()] or [o.spread for o in self.observed]
        return np.array(
            [direct.get(name, (level, np.exp(np.log(sizes).mean()))) for name in self.module.FIELDS]
        )

    @property
    def readings(self) -> int:
        return round(sum(observed.counts.sum() for observed in self.observed))

    @property
    def declared(self) -> Array:
        """Each parameter's start, or else the middle of its prior, or else NaN."""
        starts = []
        for facts in self.module.PARAMETER_FACTS:
            family, mean, _ = facts["prior"] or ("normal", np.nan, 0)
            middle = mean if family == "normal" else np.exp(mean)
            usable = middle if facts["lower"] < middle < facts["upper"] else np.nan
            starts.append(usable if facts["start"] is None else facts["start"])
        return np.array(starts, float)

    @property
    def few_sensors(self) -> bool:
        """Whether, of several coordinates, one is read at only a few places."""
        sites = np.vstack([observed.points for observed in self.observed])
        return sites.shape[1] > 1 and min(len(np.unique(column)) for column in sites.T) <= _FEW_SENSORS

    def by_series(self, rows: Array) -> list[Array]:
        """Rows for the sites of each series in turn, taken apart."""
        return np.split(rows, np.cumsum([len(observed.points) for observed in self.observed])[:-1])

    def with_series(self, observed: Sequence[Observed]) -> "Problem":
        """The same model and box, with other readings."""
        other = copy(self)
        other.observed = tuple(observed)
        return other

    def bounded(self) -> "Problem":
        """The same problem, with each infinite end moved to a little beyond the data."""
        if np.isfinite(self.box).all():
            return self
        other = copy(self)
        known = np.concatenate(
            [*(o.span for o in self.observed), np.where(np.isinf(self.box), np.nan, self.box)]
        )
        span = np.array([np.fmin.reduce(known), np.fmax.reduce(known)])
        margin = 0.2 * np.where(span[1] > span[0], span[1] - span[0], np.abs(span[0]) + (span[0] == 0))
        other.box = np.where(np.isfinite(self.box), self.box, span + [[-1], [1]] * margin)
        return other

    def typical_values(self, count: int) -> Array:
        """Stand-ins for the terms at so many points, before any fit: each field at its mean, and not flat."""
        levels = np.where(self.scales == 0, self.scales[:, 1:], self.scales)
        orders, widths = self.terms[:, 1:], np.ptp(self.bounded().box, axis=0)
        sizes = levels[self.terms[:, 0], orders.any(axis=1).astype(int)] / np.prod(widths**orders, axis=1)
        return np.tile(sizes[:, None], count)

    @cached_property
    def slight_terms(self) -> Array:
        """The size of each derivative of a field that changes by a little of its spread across the box."""
        return 0.3 * self.typical_values(1)[:, 0] * self.terms[:, 1:].any(axis=1)

    def is_equation(self, index: int) -> bool:
        return bool(self.module.RELATIONS[index]["kind"] == "equation")

    def is_integral(self, name: str) -> bool:
        return name in self.lets and bool(self.module.RELATIONS[self.lets[name]]["integral"])

    def region(self, index: int) -> Array:
        """The (2, coordinates) corners of the part of the box where a relation holds."""
        corners = self.box.copy()
        for axis, lower, upper in self.module.RELATIONS[index]["region"]:
            corners[:, axis] = np.clip([lower, upper], *self.box[:, axis])
        return corners

    def relation(self, index: int, points: Array, values: Array, params: Array) -> Linearised:
        with np.errstate(all="ignore"):  # callers check for values that are not finite
            return Linearised(*self.module.residual(index, points, values, params))

    def lead(self, index: int) -> int:
        """A relation's leading term: of highest order in the first coordinate, then in the next."""
        return max(self.module.RELATIONS[index]["terms"], key=lambda term: self.module.TERMS[term][1:])

    def monic(self, index: int, points: Array, values: Array, params: Array) -> Linearised:
        """A relation over the size of its leading coefficient, so that scaling it to zero gains nothing."""
        plain, lead = self.relation(index, points, values, params), self.lead(index)
        with np.errstate(all="ignore"):
            coefficient = plain.by_terms[lead]
            size = np.sqrt(coefficient @ coefficient / len(points)) or 1.0
            mixed = self.module.residual_mixed(index, points, values, params)[:, lead]
            growth = mixed @ coefficient / (len(points) * size**2)
            by_params = plain.by_params - growth[:, None] * plain.value
            return Linearised(plain.value / size, plain.by_terms / size, by_params / size)

    def quantity(self, name: str, points: Array, values: Array, params: Array) -> Linearised:
        """A field or a `let`."""
        if name in self.lets:
            return self.relation(self.lets[name], points, values, params)
        field = self.module.FIELDS.index(name)
        by_terms = np.zeros_like(values)
        by_terms[field] = 1.0
        return Linearised(values[field], by_terms, np.zeros((len(params), len(points))))

    def measured(self, observed: Observed, points: Array, values: Array, params: Array) -> Linearised:
        """What a series reads, on the scale that its noise is normal on."""
        quantity = self.quantity(observed.name, points, values, params)
        if not observed.logged:
            return quantity
        value, slope = logarithm(observed, quantity.value)
        return Linearised(value, slope * quantity.by_terms, slope * quantity.by_params)

    def prior_rows(self, params: Array) -> tuple[Array, Array]:
        """Residuals and their Jacobian: half the sum of squares is minus the log prior, up to a constant."""
        residuals, slopes = np.zeros(len(params)), np.zeros(len(params))
        for k, facts in enumerate(self.module.PARAMETER_FACTS):
            if facts["prior"]:
                family, mean, sd = facts["prior"]
                if family == "normal":
                    residuals[k], slopes[k] = (params[k] - mean) / sd, 1 / sd
                else:  # the density's factor 1/x moves the centre by the variance
                    residuals[k], slopes[k] = (np.log(params[k]) - mean + sd**2) / sd, 1 / (sd * params[k])
        if not len(self.belief):
            return residuals, np.diag(slopes)
        held = self.belief[:, :-1]
        return np.append(residuals, held @ params + self.belief[:, -1]), np.vstack([np.diag(slopes), held])


def box_of(module: Any, sites: Array) -> Array:
    """Declared ranges; the others span the sites, the conditions and the integrals."""
    box = span_of(sites)
    for relation in module.RELATIONS:
        places = [(axis, lower) for axis, lower, upper in relation["region"] if lower == upper]
        if relation["integral"]:
            places += [(relation["integral"][0], end) for end in relation["integral"][1:]]
        for axis, place in places:
            box[:, axis] = min(box[0, axis], place), max(box[1, axis], place)
    for axis, (name, declared) in enumerate(zip(module.COORDINATES, module.DOMAIN, strict=True)):
        if declared["lower"] is not None:
            box[:, axis] = declared["lower"], declared["upper"]
        if box[0, axis] == box[1, axis]:
            raise DataError(
                f"every row has {name} = {box[0, axis]:g}, so the data do not show how the field changes "
                f"with {name}. Add rows at other values, or give the model a condition at one."
            )
    return box
