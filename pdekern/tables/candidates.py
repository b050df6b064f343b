"""A table as readings that could be taken."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.data import Logged, Run, Series
from pdekern.tables.cells import is_blank
from pdekern.tables.columns import (
    Choices,
    GivenChoices,
    Matching,
    checked_choices,
    has_column,
    headers_of,
    match_columns,
    require_columns,
)
from pdekern.tables.coordinates import place_in_range
from pdekern.tables.inputs import Inputs, checked_inputs, log_for, logs_of, read_input_table
from pdekern.tables.records import Layout, Reading, Rows, Table
from pdekern.tables.runs import constant_of, factorize
from pdekern.tables.sources import as_rows, load_table
from pdekern.tables.values import Numbers


@dataclass(frozen=True)
class Candidates:
    """The readings of `runs`, whose values mean nothing, in turn have these `rows` and `groups`.

    A run is `given` only what the tables hold.
    """

    runs: tuple[Run, ...]
    rows: Rows
    groups: Rows  # numbered from 0. A plan takes all of a group or none
    columns: dict[str, NDArray[Any]]  # the table's, under the model's names where they have one
    places: dict[str, Array]  # its consts and coordinates, as numbers


def read_candidates(
    data: Any,
    layout: Layout,
    measured: Collection[str],
    usually: Collection[str],
    by: Sequence[str],
    columns: GivenChoices | None,
    inputs: Inputs | None,
    earlier: Reading | None,
) -> Candidates:
    """Each row reads what is `measured`, or else what the table has columns for, or else what is `usually`.

    If such a column has any cell filled, only the filled rows read it. `earlier` is what a fit has read.
    """
    columns, clock = checked_choices(columns), (earlier.clock or {}) if earlier else None
    inputs = checked_inputs(inputs, replace(layout, inputs={**layout.shapes, **layout.inputs}, shapes={}))
    usual = earlier.columns if earlier else {}
    table = _rows_of(data, layout, columns, usual)
    present = {n: h for n, h in usual.items() if h and h not in columns.values() and has_column(table, h)}
    matching = match_columns(
        table, layout, {**present, **columns, **dict.fromkeys(inputs.keys() & layout.inputs)}
    )
    found = matching.found
    measured = measured or [name for name in (*layout.fields, *layout.lets) if name in found] or usually
    if not measured:
        example = f'noise={{"{layout.fields[0]}": 0.01}} (--noise {layout.fields[0]}=0.01)'
        raise DataError(f"say what will be measured and with what sd, as in {example}.")
    logged = [name for name in layout.inputs if name in found and layout.seen_by(name) is layout]
    axes = [a for a in layout.coordinates if any(a in layout.axes_of(n) for n in (*measured, *logged))]
    require_columns((*axes, *layout.runs), table, matching)
    sizes = {n: size for n, size in layout.noise_columns.items() if n in measured and size in found}
    constants = [name for name in layout.constants if name in found]
    if not table.columns or not len(table.columns[0].cells):
        raise DataError("there are no candidates: the table has no rows.")
    numbers = Numbers(table, matching, layout, [*axes, *sizes.values(), *logged, *constants], clock)
    series = {name: _readings(name, sizes.get(name), numbers, layout) for name in measured}
    logs = {name: logs_of(name, layout.inputs[name], numbers, name in layout.pulses) for name in logged}
    for name, own in inputs.items():
        logs[name] = read_input_table(name, own, layout, clock or numbers.clock, columns)[0]
    runs, taken, labels = [], [], numbers.labels
    for code, label in enumerate(labels.names):
        each = [(one, rows, labels.codes[rows] == code) for one, rows in series.values()]
        if each := [(one, rows, own) for one, rows, own in each if own.any()]:
            given: dict[str, Logged | float] = {name: log_for(name, logs[name], label) for name in logs}
            for name in constants:
                whole = np.flatnonzero(labels.codes == code)
                given[name] = constant_of(name, found[name], numbers.values[name], whole, label)
            runs.append(Run(label, tuple(one.at(own) for one, _, own in each), given))
            taken += [rows[own] for _, rows, own in each]
    rows, names = np.concatenate(taken), {column: name for name, column in found.items()}
    shown = {names.get(column, column.header): column.cells for column in table.columns if column.header}
    shown |= {name: values for name, values in numbers.values.items() if name not in numbers.clock}
    places = {name: numbers.values[name] for name in (*constants, *axes)}
    return Candidates(tuple(runs), rows, _groups(by, rows, table, matching, numbers), shown, places)


def _rows_of(data: Any, layout: Layout, columns: Choices, usual: Choices) -> Table:
    """As measurements are read, if there are readings. Otherwise as points are, whose arrays broadcast."""
    try:
        table = load_table(data, layout, columns, usual)
        headers = (columns.get(name) or usual.get(name) or name for name in (*layout.fields, *layout.lets))
        if any(has_column(table, header) for header in headers):
            return as_rows(table)
    except DataError:
        table = load_table(data, replace(layout, fields=(), lets={}, inputs={}), columns, usual)
    try:
        grids = np.broadcast_arrays(*(column.cells for column in table.columns))
    except ValueError:
        return as_rows(table)
    pairs = zip(table.columns, grids, strict=True)
    return replace(table, columns=tuple(replace(column, cells=grid.ravel()) for column, grid in pairs))


def _readings(name: str, size: str | None, numbers: Numbers, layout: Layout) -> tuple[Series, Rows]:
    """Those of all runs, and their rows."""
    free, kept = layout.axes_of(name), numbers.filled if numbers.values else numbers.labels.codes >= 0
    if name in numbers.found and (filled := _filled(numbers.found[name].cells)).any():
        kept = filled
    rows = np.flatnonzero(kept)
    if not len(rows):
        raise DataError("there are no candidates: every row is blank.")
    needs = [(each, numbers.found[each], np.isnan(numbers.values[each])) for each in (*free, size) if each]
    needs += [("the run's label", column, numbers.labels.codes < 0) for column in numbers.run_columns]
    for what, column, blank in needs:
        for row in rows[blank[rows]][:1]:
            raise DataError(f"{column.place(row)}: {what} is blank. Fill it in or drop the row.")
    if size:
        numbers.require_positive(size, rows, f"is not positive, as the noise of {name} must be.")
    points = np.empty((len(rows), len(layout.coordinates)))
    for k, axis in enumerate(layout.coordinates):
        points[:, k] = (
            place_in_range(np.where(kept, numbers.values[axis], np.nan), numbers.found[axis], axis, layout)[
                rows
            ]
            if axis in free
            else layout.fixed_by(name)[axis]
        )
    return Series(name, points, np.zeros(len(rows)), numbers.values[size][rows] if size else None), rows


def _filled(cells: NDArray[Any]) -> NDArray[np.bool_]:
    if cells.dtype.kind in "fiuc":
        return np.isfinite(cells)
    return cells if cells.dtype.kind == "b" else np.array([not is_blank(cell) for cell in cells])


def _groups(by: Sequence[str], rows: Rows, table: Table, matching: Matching, numbers: Numbers) -> Rows:
    named: Mapping[str, Any] = {column.header: column for column in table.columns} | matching.found
    keys = []
    for name in by:
        if name not in named:
            raise DataError(f"by={name!r} is no column of the candidates. They have: {headers_of(table)}.")
        codes = numbers.values[name] if name in numbers.values else factorize(named[name])[1]
        for row in rows[np.isnan(codes[rows]) if name in numbers.values else codes[rows] < 0][:1]:
            raise DataError(f"{named[name].place(row)}: {name} is blank. Fill it in or drop the row.")
        keys.append(codes[rows])
    groups = np.zeros(len(rows), np.intp)
    for key in keys or [rows]:
        groups = np.unique(groups * len(rows) + np.unique(key, return_inverse=True)[1], return_inverse=True)[
            1
        ]
    return groups
