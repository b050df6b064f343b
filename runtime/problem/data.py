"""Measured values, as the runtime receives them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pdekern.runtime.numerics.arrays import Array


@dataclass(frozen=True)
class Series:
    """The readings of one field or `let`: finite numbers, in any order, with sites free to repeat."""

    name: str
    points: Array  # (rows, coordinates)
    values: Array  # (rows,)
    sd: Array | None = None  # (rows,), positive, where the model takes the noise from a column
    # (rows,), if any is censored: -1 where the reading is at most its value, 1 where at least, and else 0.
    sides: Array | None = None

    def at(self, rows: Array) -> "Series":
        """Only these readings."""
        return replace(self, **{k: v[rows] for k, v in vars(self).items() if k != "name" and v is not None})


@dataclass(frozen=True)
class Logged:
    """An `input`: finite values at distinct points, sorted, with a column for each of its own coordinates.

    For a `shape`: its corners in order, ring after ring and not closed, with each one's ring number from 0.
    """

    points: Array
    values: Array


@dataclass(frozen=True)
class Run:
    """One experiment. A table with no `runs by` is a single run, whose label is empty."""

    label: str
    series: tuple[Series, ...]
    given: Mapping[str, Logged | float] = field(default_factory=dict)  # each `input` and `const ... per run`
