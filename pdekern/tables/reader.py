"""The steps from a table to a model's measurements."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.problem.data import Logged, Run, Series
from pdekern.tables.columns import (
    GivenChoices,
    Matching,
    checked_choices,
    headers_of,
    how_to_map,
    how_to_wave,
    is_empty,
    match_columns,
    named,
    position_of,
    refuse_doubtful_columns,
    require_columns,
)
from pdekern.tables.complex import split_complex
from pdekern.tables.coordinates import place_in_range
from pdekern.tables.experiments import splits_experiments
from pdekern.tables.inputs import Inputs, checked_inputs, how_to_give, log_for, logs_of, read_input_table
from pdekern.tables.records import Column, Layout, Reading, Rows, Table
from pdekern.tables.runs import constant_of, listed
from pdekern.tables.sections import HOW_TO_CHOOSE
from pdekern.tables.sources import as_rows, load_table
from pdekern.tables.values import Numbers

MOST_RUNS_CHECKED = 24  # for hidden experiments; each one costs time and risks a false alarm


def read_measurements(
    data: Any, layout: Layout, columns: GivenChoices | None = None, inputs: Inputs | None = None
) -> Reading:
    """Read a table of any kind as runs, with a series for each observed field or `let`.

    `columns` maps a name of the model to a header or a position, or a header to None so that it is ignored.
    `inputs` maps an input or a shape to its table. An input left out comes from the data's own column.
    """
    columns, inputs = checked_choices(columns), checked_inputs(inputs, layout)
    if layout.date_format and not any(layout.dates):
        raise DataError(
            "date_format is given, but the model does not say how to count dates. "
            f"Declare a unit, as in: domain {layout.coordinates[0]} hours"
        )
    waved = dict.fromkeys(inputs.keys() - layout.shapes.keys())
    table, columns = split_complex(as_rows(load_table(data, layout, {**columns, **waved})), layout, columns)
    choices = {**columns, **waved}
    matching = match_columns(table, layout, choices)
    observed = [name for name in (*layout.fields, *layout.lets) if name in matching.found]
    names = _names_to_read(observed, inputs, layout, table, matching)
    refuse_doubtful_columns(table, layout, matching, columns)

    numbers = Numbers(table, matching, layout, names, None)
    series = [_series_by_run(name, numbers, layout, numbers.unused) for name in observed]
    _refuse_blended_tables(table, observed[0], numbers, layout)
    logs, accounts, sources = {}, [], table.files
    for name, axes in {**layout.inputs, **layout.shapes}.items():
        if name in inputs:
            logs[name], account, files = read_input_table(name, inputs[name], layout, numbers.clock, columns)
            accounts.append(account)
            sources += files
        else:
            logs[name] = logs_of(name, axes, numbers, name in layout.pulses)
    runs = _gather_runs(series, logs, numbers, layout)
    summary = (*_summary(table, numbers, (*names, *layout.runs), runs, layout), *accounts)
    chosen = {name: header for name, header in columns.items() if header and not position_of(header)}
    clock, labels = numbers.clock or None, numbers.labels.names
    return Reading(runs, clock, summary, chosen, labels, layout.date_format, sources)


def _names_to_read(
    observed: list[str], inputs: Inputs, layout: Layout, table: Table, matching: Matching
) -> list[str]:
    """The names whose columns hold numbers that the fit needs. Each must be there."""
    if not observed:
        require_columns((*layout.coordinates, *layout.fields, *layout.runs), table, matching)
    logged = [name for name in layout.inputs if name not in inputs]
    for name in logged:
        if layout.seen_by(name) is not layout:
            raise DataError(f"The input {name} needs a table of its own. Give one with {how_to_give(name)}.")
        if name not in matching.found:
            raise DataError(
                f"No column for the input {name} in {table.source}. Its columns: {headers_of(table)}. "
                f"Give its table with {how_to_give(name)}, or name a column with {how_to_map(name)}."
            )
    axes = [axis for axis in layout.coordinates if any(axis in layout.axes_of(n) for n in observed + logged)]
    sizes = [layout.noise_columns[name] for name in observed if name in layout.noise_columns]
    names = list(dict.fromkeys([*axes, *observed, *sizes, *logged, *layout.constants]))
    require_columns((*names, *layout.runs), table, matching)
    return names


def _series_by_run(
    name: str, numbers: Numbers, layout: Layout, unused: Iterable[Column]
) -> dict[str, Series]:
    free, size = layout.axes_of(name), layout.noise_columns.get(name)
    rows = numbers.take(name, (*free, size) if size else free)
    if name in layout.lognormal:
        numbers.require_positive(
            name, rows, "is not positive, as lognormal noise needs. Leave the cell blank or use normal noise."
        )
    if name in layout.counts:
        numbers.require_counts(name, rows)
    if size:
        numbers.require_positive(
            size,
            rows,
            f"is not positive, as the noise of {name} must be. Correct it or leave the cell blank.",
        )
    points = np.empty((len(rows), len(layout.coordinates)))
    every, chosen = len(rows) == len(numbers.filled), np.zeros(len(numbers.filled), bool)
    chosen[rows] = True
    for index, axis in enumerate(layout.coordinates):
        if axis in free:
            taken = numbers.values[axis] if every else np.where(chosen, numbers.values[axis], np.nan)
            placed = place_in_range(taken, numbers.found[axis], axis, layout)
            points[:, index] = placed if every else placed[rows]
        else:
            points[:, index] = layout.fixed_by(name)[axis]
    by_run, sides = {}, numbers.sides[name]
    for label, own in zip(numbers.labels.names, numbers.labels.split(rows), strict=True):
        if len(own):
            mine = rows[own]
            sd = numbers.values[size][mine] if size else None
            censored = None if sides is None else sides[mine]
            by_run[label] = Series(name, points.take(own, axis=0), numbers.values[name][mine], sd, censored)
            if len(by_run) <= MOST_RUNS_CHECKED:
                _refuse_mixed_experiments(by_run[label], mine, label, unused, layout)
    return by_run


def _refuse_mixed_experiments(
    series: Series, rows: Rows, label: str, unused: Iterable[Column], layout: Layout
) -> None:
    splitting = [column for column in unused if splits_experiments(column.cells[rows], series)]
    if not splitting:
        return
    column, *others = splitting
    is_name = column.header.isidentifier()
    declaration = f"'runs by {', '.join([*layout.runs, column.header if is_name else 'sample'])}'"
    if not is_name:
        declaration += f' and columns={{"sample": "{column.header}"}}'
    within = f" of the run {label!r}" if label else ""
    likewise = f" The same holds for {named(others)}." if others else ""
    raise DataError(
        f"The column {column.header!r} splits the rows{within} into experiments whose {series.name} "
        f"clearly differs, and one fit would blend them.{likewise} Fit them side by side with {declaration}. "
        f"Select the rows of one to fit it alone, such as those where it is {column.cells[rows[0]]}, "
        f"or fit them as one with {how_to_wave(*splitting)}."
    )


def _refuse_blended_tables(table: Table, name: str, numbers: Numbers, layout: Layout) -> None:
    """Files that were joined may hold repeats of one experiment, or different ones."""
    if not table.restarts or layout.runs:
        return
    columns = [numbers.values[each] for each in (name, *layout.axes_of(name))]
    rows = np.flatnonzero(np.isfinite(columns).all(axis=0))
    series = Series(name, np.column_stack(columns)[rows, 1:], columns[0][rows])
    if splits_experiments(np.searchsorted(table.restarts, rows, side="right"), series):
        places = "; ".join(numbers.found[name].place(row).rpartition(", ")[2] for row in (0, *table.restarts))
        raise DataError(
            f"{table.source} holds {len(table.restarts) + 1} tables under one header, whose {name} clearly "
            f"differs. Their readings start at: {places}. {HOW_TO_CHOOSE}"
        )


def _gather_runs(
    series: Sequence[Mapping[str, Series]],
    logs: Mapping[str, Mapping[str, Logged]],
    numbers: Numbers,
    layout: Layout,
) -> tuple[Run, ...]:
    runs, labels = [], numbers.labels
    for label, rows in zip(labels.names, labels.split(np.arange(len(labels.codes))), strict=True):
        if measured := tuple(each[label] for each in series if label in each):
            given: dict[str, Logged | float] = {name: log_for(name, logs[name], label) for name in logs}
            for name in layout.constants:
                given[name] = constant_of(name, numbers.found[name], numbers.values[name], rows, label)
            runs.append(Run(label, measured, given))
    return tuple(runs)


def _summary(
    table: Table, numbers: Numbers, names: Collection[str], runs: Sequence[Run], layout: Layout
) -> tuple[str, ...]:
    used = {name: numbers.found[name] for name in names}
    labels = {run.label: run for run in runs}
    empty = [label for label in numbers.labels.names if label not in labels]
    lists = {
        "Runs": [f"{len(runs)} ({listed(list(labels))})"] if layout.runs else [],
        "Runs with no readings": [listed(empty)] if empty else [],
        "Values dropped for blanks": numbers.blanks,
        "Columns matched": [
            f"{name} is {each.header!r}" for name, each in used.items() if each.header != name
        ],
        "Columns read with the date or time": [repr(column.header) for column in numbers.joined],
        "Columns ignored": [
            repr(column.header) if column.header else f"number {index} (no name)"
            for index, column in enumerate(table.columns, 1)
            if column not in (*used.values(), *numbers.joined) and not is_empty(column)
        ],
        "Fields with no column": [name for name in layout.fields if name not in used],
    }
    return (
        f"Rows used: {np.count_nonzero(numbers.used)} of {np.count_nonzero(numbers.filled)}",
        *(f"{title}: {', '.join(items)}" for title, items in lists.items() if items),
        *table.notes,
        *numbers.notes,
    )
