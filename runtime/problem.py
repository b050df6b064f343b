"""A generated module joined with measurements: what every solver and method starts from."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.measurements import Array, Series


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
        size, rates = (
            np.linalg.norm(terms.sum(axis=0) + np.abs(source)),
            np.linalg.norm(self.by_params, axis=1),
        )
        return np.divide(size, rates, out=np.full(len(rates), np.inf), where=(rates > 0) & (size > 0))


@dataclass(frozen=True)
class Observed:
    """A series with its repeats pooled, which loses nothing under normal noise."""

    name: str
    points: Array  # distinct
    values: Array  # the mean at each
    counts: Array
    scatter: float  # the sum of squares about those means

    @cached_property
    def spread(self) -> float:
        return float(self.values.std() or abs(self.values.mean()) or 1.0)


class Problem:
    def __init__(self, module: ModuleType, series: Sequence[Series]) -> None:
        self.module = module
        self.terms = np.array(module.TERMS)
        self.observed = tuple(_pooled(one) for one in series)
        self.constraints = tuple(i for i, r in enumerate(module.RELATIONS) if r["kind"] != "let")
        self.lets = {r["name"]: i for i, r in enumerate(module.RELATIONS) if r["kind"] == "let"}
        self.lower = np.array([facts["lower"] for facts in module.PARAMETER_FACTS], float)
        self.upper = np.array([facts["upper"] for facts in module.PARAMETER_FACTS], float)
        for k, facts in enumerate(module.PARAMETER_FACTS):
            if facts["prior"] and facts["prior"][0] == "lognormal":
                self.lower[k] = max(self.lower[k], 0.0)
        self.box = self._box()

    @property
    def linear(self) -> bool:
        used = [*self.constraints, *(self.lets[o.name] for o in self.observed if o.name in self.lets)]
        return all(self.module.RELATIONS[index]["linear"] for index in used)

    @property
    def readings(self) -> int:
        return int(sum(observed.counts.sum() for observed in self.observed))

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
        known = np.vstack(
            [*(o.points for o in self.observed), np.where(np.isfinite(self.box), self.box, np.nan)]
        )
        span = np.array([np.nanmin(known, axis=0), np.nanmax(known, axis=0)])
        margin = 0.2 * np.where(span[1] > span[0], span[1] - span[0], np.abs(span[0]) + (span[0] == 0))
        other.box = np.where(np.isfinite(self.box), self.box, span + [[-1], [1]] * margin)
        return other

    def typical_values(self, count: int) -> Array:
        """Stand-ins for the terms at so many points, before any fit: each field at its mean, and not flat."""
        observed = {one.name: one for one in self.observed}
        fields = [observed.get(name) for name in self.module.FIELDS]
        levels = np.array(
            [(one.values.mean() or one.spread, one.spread) if one else (1.0, 1.0) for one in fields]
        )
        orders, widths = self.terms[:, 1:], np.ptp(self.bounded().box, axis=0)
        sizes = levels[self.terms[:, 0], orders.any(axis=1).astype(int)] / np.prod(widths**orders, axis=1)
        return np.tile(sizes[:, None], count)

    @cached_property
    def slight_terms(self) -> Array:
        """The size of each derivative of a field that changes by a little of its spread across the box."""
        return 0.3 * self.typical_values(1)[:, 0] * self.terms[:, 1:].any(axis=1)

    def is_equation(self, index: int) -> bool:
        return bool(self.module.RELATIONS[index]["kind"] == "equation")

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
        return max(self.module.RELATIONS[index]["terms"], key=lambda term: tuple(self.terms[term, 1:]))

    def monic(self, index: int, points: Array, values: Array, params: Array) -> Linearised:
        """A relation over the size of its leading coefficient, so that scaling it to zero gains nothing."""
        plain, lead = self.relation(index, points, values, params), self.lead(index)
        with np.errstate(all="ignore"):
            coefficient = plain.by_terms[lead]
            size = np.sqrt(np.mean(coefficient**2)) or 1.0
            mixed = self.module.residual_mixed(index, points, values, params)[:, lead]
            growth = np.mean(mixed * coefficient, axis=1) / size**2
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
        return residuals, np.diag(slopes)

    def _box(self) -> Array:
        """Declared ranges; the others span the data and the conditions."""
        sites = np.vstack([observed.points for observed in self.observed])
        box = np.array([sites.min(axis=0), sites.max(axis=0)])
        for index in self.constraints:
            for axis, lower, upper in self.module.RELATIONS[index]["region"]:
                if lower == upper:
                    box[:, axis] = min(box[0, axis], lower), max(box[1, axis], upper)
        for axis, (name, declared) in enumerate(
            zip(self.module.COORDINATES, self.module.DOMAIN, strict=True)
        ):
            if declared["lower"] is not None:
                box[:, axis] = declared["lower"], declared["upper"]
            if box[0, axis] == box[1, axis]:
                raise DataError(
                    f"every row has {name} = {box[0, axis]:g}, so the data do not show how the field changes "
                    f"with {name}. Add rows at other values, or give the model a condition at one."
                )
        return box


def _pooled(series: Series) -> Observed:
    points, site, counts = np.unique(series.points, axis=0, return_inverse=True, return_counts=True)
    means = np.bincount(site, series.values) / counts
    return Observed(
        series.name, points, means, counts * 1.0, float(np.sum((series.values - means[site]) ** 2))
    )
