"""The laws of the field as tables of parabolas, which the march reads in place of the model's formulas.

A table has finite slopes where a formula has a root or a jump, and it holds the integrals of a capacity and
of a conductance as easily as their values.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.breaks import zeros_of

_INTEGRATED = ("storage", "capacity", "conductance", "drift")  # storage is the integral of its own slope
_BEND = 1e-3  # of a law's size in an interval: its second difference there, at most
_FAINT = 1e-14  # of its greatest size: below this its shape does not matter
_FINEST = 1e-10  # of the range: an interval over which a jump becomes a ramp
_SEEDS = 128  # even intervals at first. More lie in a geometric series about zero, where roots are taken
_PEAKED = 8  # times as many for a capacity, in which no stored amount betrays a narrow peak between them
_MOST_KNOTS = 6000  # past this, what bends is rounding error
_RESOLVED = 1e-7  # of a storage: a smaller difference is mostly rounding error, and its slope says more


@dataclass(frozen=True, eq=False)
class Laws:
    """Of a problem at these unknowns, in layers that hold these (layers, coordinates) points."""

    problem: Problem
    unknowns: Array
    layers: Array
    knots: Array

    @classmethod
    def over(cls, problem: Problem, unknowns: Array, layers: Array, ends: Array) -> "Laws":
        near = np.ptp(ends) * np.geomspace(_FINEST, 2 / _SEEDS, 46)
        spec = problem.spec
        peaked = any(
            spec.relations[k].name == "capacity" and spec.relations[k].terms for k in spec.of_kind("law")
        )
        even = evenly(ends, _SEEDS * (_PEAKED if peaked else 1) + 1)
        switches = _switches(problem, unknowns, layers, even) if peaked else np.zeros(0)
        knots = np.concatenate([even, -near, [0.0], near, switches - near[0], switches + near[0]])
        knots = np.unique(knots[(ends[0] <= knots) & (knots <= ends[1])])
        knots = knots[np.diff(knots, append=np.inf) > 0.1 * near[0]]
        return cls(problem, unknowns, layers, knots).refined()

    @cached_property
    def roles(self) -> np.ndarray:
        spec = self.problem.spec
        return np.array([spec.relations[index].name for index in spec.of_kind("law")])

    def refined(self, leeway: float = 1.0) -> "Laws":
        """With more knots wherever a law bends by more than so many tolerances."""
        laws = self
        while len(laws.knots) < _MOST_KNOTS:
            knots, widths, excess = laws.knots, np.diff(laws.knots), laws._excess()
            finest = np.maximum(_FINEST * np.ptp(knots), 1e4 * np.spacing(np.abs(knots[1:])))
            pieces = np.where(excess > leeway, np.ceil(1.3 * np.sqrt(excess)), 1)
            pieces = np.minimum(pieces, widths / finest).clip(1, 16).astype(int)
            if pieces.max() == 1:
                break
            done = np.append(0, np.cumsum(pieces))
            laws = Laws(
                self.problem, self.unknowns, self.layers, np.interp(np.arange(done[-1] + 1), done, knots)
            )
        return laws

    @cached_property
    def table(self) -> Array:
        """As `Scheme.table`, with each law in the first layer, then each in the next."""
        values, shapes = self._sampled
        widths, integrated = np.diff(self.knots), np.isin(self.roles, _INTEGRATED)[:, None]
        left, middle, right = _thirds(shapes)
        slopes = np.where(integrated, self._mean_slopes(), (right - left) / widths)
        bends = np.where(integrated, (right - left) / 2, 2 * (left - 2 * middle + right) / widths)
        bends = np.clip(bends, -np.abs(slopes), np.abs(slopes))  # what rises at the knots rises between
        # Integrals start where the least is conducted, since the differences there are the smallest.
        least = int(np.abs(middle[:, self.roles == "conductance"]).sum(axis=(0, 1)).argmin())
        table = parabolas(self.knots, slopes - bends, slopes + bends, least)
        table[..., 0] = np.where(integrated, table[..., 0], values[..., np.r_[0, 0 : values.shape[-1] : 2]])
        return table.reshape(-1, *table.shape[2:])

    @cached_property
    def defined(self) -> Array:
        """The ends of the range in which the model's own formulas are finite."""
        return self._places[np.flatnonzero(np.isfinite(self._raw[0]).all(axis=(0, 1)))[[0, -1]]]

    @cached_property
    def _places(self) -> Array:
        """The knots, and the middles between them."""
        return np.interp(np.arange(2 * len(self.knots) - 1) / 2, np.arange(len(self.knots)), self.knots)

    @cached_property
    def _raw(self) -> Array:
        """The (2, layers, laws, places) values and slopes."""
        problem, count = self.problem, len(self._places)
        points, terms = (
            self.layers.repeat(count, axis=0),
            np.zeros((len(problem.terms), len(self.layers) * count)),
        )
        fields = len(problem.spec.fields)  # no law holds a vessel
        terms[:fields] = np.tile(self._places, len(self.layers))
        each = [problem.relation(k, points, terms, self.unknowns) for k in problem.spec.of_kind("law")]
        raw = np.array([[one.value, one.by_terms[:fields].sum(axis=0)] for one in each]).reshape(
            len(each), 2, -1, count
        )
        return raw.transpose(1, 2, 0, 3)

    @cached_property
    def _sampled(self) -> tuple[Array, Array]:
        """The values, then what each table follows: the slope of a storage, and the value of any other law.

        Where that is not finite, as below zero under a root, the nearest that is stands in.
        """
        values, slopes = self._raw
        shapes = np.where((self.roles == "storage")[:, None], slopes + 0 * values, values)
        for layer, law in np.argwhere(~np.isfinite(shapes).all(axis=-1)):
            if not (finite := np.isfinite(own := shapes[layer, law])).any():
                raise Unsolved("the model is not finite")
            shapes[layer, law] = np.interp(self._places, self._places[finite], own[finite])
        return np.where((self.roles == "storage")[:, None], values, shapes), shapes

    def _mean_slopes(self, exact: bool = True) -> Array:
        """Of each integral in each interval, by Simpson's rule or, if `exact`, from a storage's values."""
        (lower, _, upper), (left, middle, right) = map(_thirds, self._sampled)
        simpson = (left + 4 * middle + right) / 6
        resolved = (self.roles == "storage")[:, None] & (np.abs(upper - lower) > _RESOLVED * np.abs(upper))
        return np.where(resolved & exact & np.isfinite(lower), (upper - lower) / np.diff(self.knots), simpson)

    def _excess(self) -> Array:
        """For each interval, in tolerances. A ramp between two samples of a slope shows in the values."""
        left, middle, right = _thirds(shapes := self._sampled[1])
        slopes = self._mean_slopes()
        bends = np.abs(left - 2 * middle + right) + np.abs(slopes - self._mean_slopes(False))
        sizes = np.maximum(np.abs(left), np.abs(right)) + _FAINT / _BEND * np.abs(shapes).max(
            -1, keepdims=True
        )
        return (bends / (_BEND * sizes + 1e-300)).max(axis=(0, 1))


def _switches(problem: Problem, unknowns: Array, layers: Array, scan: Array) -> Array:
    """The values of the field at which the equation changes branch."""

    def level(number: int, point: Array, field: Array) -> Array:
        terms = np.outer(np.arange(len(problem.terms)) < len(problem.spec.fields), field)
        return problem.switch(number, np.tile(point, (len(field), 1)), terms, unknowns)[0]

    jumps = [k for k, one in enumerate(problem.spec.switches) if one.kind == "jump" and one.moves]
    finer = np.linspace(scan[0], scan[-1], 16 * len(scan))
    return np.concatenate(
        [[], *(zeros_of(partial(level, k, point), finer) for k in jumps for point in layers)]
    )


def parabolas(knots: Array, lower: Array, upper: Array, origin: int) -> Array:
    """Tables that have these slopes at the ends of each interval, and are zero at one knot.

    Past the first knot and the last they go on as straight lines.
    """
    widths, table = np.diff(knots), np.zeros((*lower.shape[:-1], len(knots) + 1, 3))
    means = (lower + upper) / 2
    rises = means * widths
    table[..., origin + 2 :, 0] = np.cumsum(rises[..., origin:], axis=-1)
    table[..., origin:0:-1, 0] = -np.cumsum(rises[..., :origin][..., ::-1], axis=-1)
    table[..., 1:-1, 1], table[..., 1:-1, 2] = lower, (means - lower) / widths
    table[..., 0, 0], table[..., 0, 1], table[..., -1, 1] = table[..., 1, 0], means[..., 0], means[..., -1]
    return table


def slopes_of(knots: Array, table: Array) -> Array:
    """The reverse: (2, ..., intervals) slopes at the lower and upper ends."""
    lower = table[..., 1:-1, 1]
    return np.array([lower, lower + 2 * table[..., 1:-1, 2] * np.diff(knots)])


def _thirds(samples: Array) -> tuple[Array, Array, Array]:
    """At the lower end, the middle and the upper end of each interval."""
    return samples[..., :-1:2], samples[..., 1::2], samples[..., 2::2]
