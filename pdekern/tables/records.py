"""What the table reader takes, passes between its steps, and returns."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.errors import DataError
from pdekern.runtime.problem.data import Run, Series

# For each coordinate given as dates, its unit and ISO origin. It survives a round trip through JSON.
Clock = dict[str, tuple[str, str]]
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Layout:
    """What a model expects of a table. The first five have one entry for each coordinate."""

    coordinates: tuple[str, ...]
    ranges: tuple[tuple[float | None, float | None] | None, ...]  # None where left to the data
    periodic: tuple[bool, ...]
    dates: tuple[tuple[str, str | None] | None, ...]  # (unit, ISO origin or None)
    uses_value: tuple[bool, ...]  # if so, the origin of dates may not default
    fields: tuple[str, ...]
    parameters: tuple[str, ...] = ()
    lets: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # the coordinates each one fixes
    runs: tuple[str, ...] = ()  # the columns of `runs by`
    inputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the coordinates of each
    unknowns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # likewise, for `param k(x)`
    constants: tuple[str, ...] = ()  # each `const ... per run`
    noise_columns: Mapping[str, str] = field(default_factory=dict)  # where a name's noise comes from one
    lognormal: tuple[str, ...] = ()  # the names whose readings must be positive
    date_format: str | None = None  # as the user stated it
    table: int | str | None = None  # the user's choice among a file's tables
    shapes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the two coordinates of each
    counts: tuple[str, ...] = ()  # the names whose readings must be whole numbers from zero up
    lumped: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # as `lets`, for fields
    pulses: tuple[str, ...] = ()  # the inputs whose rows are impulses

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Every name that a column may supply."""
        given = (*self.inputs, *self.constants, *self.noise_columns.values(), *self.runs)
        return tuple(dict.fromkeys((*self.coordinates, *self.fields, *self.lets, *given)))

    @property
    def complex(self) -> tuple[str, ...]:
        """The fields and lets that stand in `names` as a real and an imaginary part."""
        return tuple(name.removesuffix(".re") for name in (*self.fields, *self.lets) if name.endswith(".re"))

    def axes_of(self, name: str) -> tuple[str, ...]:
        """The coordinates that a field, a `let`, an input or an unknown function depends on."""
        fixed = self.fixed_by(name)
        free = tuple(axis for axis in self.coordinates if axis not in fixed)
        return {**self.inputs, **self.unknowns}.get(name, free)

    def fixed_by(self, name: str) -> dict[str, float]:
        """The coordinates that a `let`, a field or its derivative lacks, each with a place to read it."""
        field = next((each for each in self.lumped if name == each or name.startswith(each + "_")), "")
        own = name in self.lets or name in self.fields
        return dict(self.lets.get(name, self.lumped.get(name if own else field, {})))

    def seen_by(self, name: str) -> "Layout":
        """For a function of a field, that field takes the place of the first coordinate."""
        over = next((axis for axis in self.axes_of(name) if axis not in self.coordinates), None)
        if over is None:
            return self
        first = {"coordinates": over, "ranges": None, "periodic": False, "dates": None, "uses_value": True}
        changes: dict[str, Any] = {key: (value, *getattr(self, key)[1:]) for key, value in first.items()}
        lets = {key: value for key, value in self.lets.items() if key != over}
        return replace(self, fields=tuple(f for f in self.fields if f != over), lets=lets, **changes)

    def without(self, coordinates: Container[str]) -> "Layout":
        kept = [name not in coordinates for name in self.coordinates]
        each = ("coordinates", "ranges", "periodic", "dates", "uses_value")
        changes: dict[str, Any] = {name: tuple(compress(getattr(self, name), kept)) for name in each}
        return replace(self, **changes)


@dataclass(frozen=True)
class Expected:
    """The headers to look for in a file or a grid, which tell a table from a title or from another table."""

    names: tuple[str, ...]
    coordinates: tuple[str, ...]
    measured: tuple[str, ...]
    labels: tuple[str, ...]  # their cells stay as they are written, since sample 1.10 is not sample 1.1
    ignored: tuple[str, ...]
    table: int | str | None


@dataclass(frozen=True)
class Reading:
    """A table's measurements, with an account of how they were read."""

    runs: tuple[Run, ...]
    clock: Clock | None
    summary: tuple[str, ...]
    columns: Mapping[str, str | None] = field(default_factory=dict)  # the headers chosen for names
    labels: tuple[str, ...] = ()  # in the table's order, with those of runs that have no readings
    date_format: str | None = None  # as the user stated it; it serves for points too, where it fits
    sources: tuple[Path, ...] = ()  # the files that were read, which no output may replace

    @property
    def series(self) -> tuple[Series, ...]:
        """Those of the first run."""
        return self.runs[0].series


@dataclass(frozen=True, eq=False)
class Column:
    """One column's cells, as numbers, NumPy dates or text that is yet to be read."""

    header: str
    cells: NDArray[Any]
    place: Callable[[int], str]  # where the user finds the cell at a flat index
    unit: str = ""  # from a row of units
    decimal: str | None = None  # the decimal mark that the rest of the file uses

    def error(self, row: int | np.integer, complaint: str) -> DataError:
        """An error that quotes one cell and says where it is."""
        cell = str(self.cells.flat[int(row)]).strip()[:60]
        return DataError(f"{self.place(int(row))}: {cell!r} in column {self.header!r} {complaint}")


@dataclass(frozen=True)
class Table:
    """Columns in their order, with notes on the lines that were passed over."""

    source: str
    columns: tuple[Column, ...]
    notes: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    restarts: tuple[int, ...] = ()  # the rows at which readings start over, under a repeat of the header
