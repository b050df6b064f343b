"""A table's columns as numbers, and the rows in which a name has all that it needs."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.tables.cells import read_numbers, read_readings, refuse_missing_codes, with_truths_as_numbers
from pdekern.tables.columns import Matching, how_to_wave
from pdekern.tables.coordinates import read_coordinate
from pdekern.tables.flags import flagged_as_missing
from pdekern.tables.records import Clock, Column, Layout, Rows, Table
from pdekern.tables.runs import read_labels


class Numbers:
    """The named columns of a table of rows, with NaN for blanks, and each row's run.

    Dates are counted as `clock` says. If it is None, they may start from the table's earliest.
    """

    def __init__(
        self,
        table: Table,
        matching: Matching,
        layout: Layout,
        names: Collection[str],
        clock: Clock | None,
    ) -> None:
        self.found = found = matching.found
        self.joined: list[Column] = []  # further columns that a coordinate is read from
        self.notes: list[str] = []
        self.clock: Clock = {}
        self.values: dict[str, Array] = {}
        self.sides: dict[str, Array | None] = {}  # of each name that is measured, as in a `Series`
        for name in (name for name in names if name not in layout.coordinates):
            column = with_truths_as_numbers(found[name]) if name in layout.inputs else found[name]
            if name in layout.fields or name in layout.lets:
                self.values[name], self.sides[name] = read_readings(column, self.notes, name in layout.counts)
            else:
                self.values[name] = read_numbers(column, self.notes)
        for axis in filter(names.__contains__, layout.coordinates):
            origin = None if clock is None else clock.get(axis, ("", ""))[1]
            read = read_coordinate(table, found[axis], axis, layout, origin, self.notes, matching.unused)
            self.values[axis] = read.values
            self.joined += read.further
            if read.counting:
                self.clock[axis] = read.counting
        self.unused = [column for column in matching.unused if column not in self.joined]
        self.filled = np.any([np.isfinite(each) for each in self.values.values()], axis=0)
        for name in filter(names.__contains__, (*layout.fields, *layout.lets, *layout.inputs)):
            values, is_input = self.values[name], name in layout.inputs
            flags = *self.unused, *matching.nameless
            values[flagged_as_missing(found[name], values, flags, is_input, self.notes)] = np.nan
        self.used = np.zeros_like(self.filled)
        self.blanks: list[str] = []
        self.run_columns = [found[name] for name in layout.runs if name in found]
        self.labels = read_labels(self.run_columns, len(self.filled))

    def take(self, name: str, needs: Iterable[str]) -> Rows:
        """The rows that hold a value of `name`, its run and each of `needs`. The rest count as blanks."""
        column, rows = self.found[name], np.isfinite(self.values[name])
        for other in needs:
            rows &= self._present(name, rows, other, [self.found[other]], np.isnan(self.values[other]))
        rows &= self._present(name, rows, "the run's label", self.run_columns, self.labels.codes < 0)
        if not rows.any():
            raise DataError(
                f"Column {column.header!r} has no readings. Fill it in, or ignore it with "
                f"{how_to_wave(column)}."
            )
        if (sides := self.sides.get(name)) is not None:
            if sides[rows].all():
                raise DataError(
                    f"Every reading in column {column.header!r} is censored, which leaves nothing to fit. "
                    f"Add readings within the limits, or ignore it with {how_to_wave(column)}."
                )
            self.notes.append(f"Censored readings of {name}: {np.count_nonzero(sides[rows])} of {rows.sum()}")
        refuse_missing_codes(
            column, self.values[name] if sides is None else np.where(sides, np.nan, self.values[name])
        )
        self.used |= rows
        if dropped := np.count_nonzero(self.filled) - np.count_nonzero(rows):
            self.blanks.append(f"{dropped} of {name}")
        return np.flatnonzero(rows)

    def require_positive(self, name: str, rows: Rows, complaint: str) -> None:
        for row in rows[self.values[name][rows] <= 0][:1]:
            raise self.found[name].error(row, complaint)

    def require_counts(self, name: str, rows: Rows) -> None:
        values = self.values[name][rows]
        for row in rows[(values < 0) | (np.abs(values - values.round()) > 1e-6)][:1]:
            raise self.found[name].error(
                row,
                "is not a count, as poisson noise needs. Give whole numbers from 0 up, and put any scale or "
                "background in the model, as in 'let n = volume*c + background'.",
            )

    @staticmethod
    def _present(
        name: str, rows: NDArray[np.bool_], other: str, columns: Sequence[Column], blank: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        lost = rows & blank
        if np.count_nonzero(lost) >= max(
            np.count_nonzero(rows) / 2, 2
        ):  # written once for each block, as in merged cells
            raise DataError(
                f"{columns[0].place(int(np.argmax(lost)))}: {other} is blank, as it is for "
                f"{lost.sum()} of {rows.sum()} readings of {name}. Write it in every row."
            )
        return ~blank
