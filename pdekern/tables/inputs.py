"""Each `input` as a logged series, from its own table or from the data's column, and each `shape`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.data import Logged
from pdekern.tables.columns import Choices, has_column, match_columns, position_of, require_columns
from pdekern.tables.records import Clock, Layout
from pdekern.tables.runs import find_label, listed
from pdekern.tables.sections import HOW_TO_CHOOSE
from pdekern.tables.shapes import read_shape
from pdekern.tables.sources import as_rows, load_table
from pdekern.tables.values import Numbers

Inputs = Mapping[str, Any]


def read_inputs(
    inputs: Inputs | None,
    layout: Layout,
    clock: Clock | None,
    run: str | None = None,
    columns: Choices | None = None,
) -> dict[str, Logged]:
    """Every input and shape, each from its own table. `run` chooses where a table holds several."""
    inputs, logs = checked_inputs(inputs, layout), {}
    for name in (*layout.inputs, *layout.shapes):
        if name not in inputs:
            raise DataError(f"The input {name} needs a table. Give one with {how_to_give(name)}.")
        by_run, *_ = read_input_table(name, inputs[name], layout, clock, columns or {})
        if run is None and len(by_run) > 1:
            raise DataError(
                f"The table of the input {name} holds several runs ({listed(list(by_run))}). "
                "Select the rows of one."
            )
        logs[name] = next(iter(by_run.values())) if run is None else log_for(name, by_run, run)
    return logs


def checked_inputs(inputs: Inputs | None, layout: Layout) -> Inputs:
    inputs = {} if inputs is None else inputs
    if not isinstance(inputs, Mapping):
        raise DataError('inputs maps the name of each input to its table, as in {"f": table}.')
    for name in inputs:
        if name not in (known := (*layout.inputs, *layout.shapes)):
            fix = f"It has: {', '.join(known)}." if known else "Declare one, as in: input f(t)"
            raise DataError(f"The model has no input {name!r}. {fix}")
    for name in layout.shapes:
        if name not in inputs:
            raise DataError(f"The shape {name} needs its corners. Give them with {how_to_give(name)}.")
    return inputs


def how_to_give(name: str) -> str:
    return f'inputs={{"{name}": table}} (--input {name}=FILE)'


def read_input_table(
    name: str, data: Any, layout: Layout, clock: Clock | None, columns: Choices
) -> tuple[dict[str, Logged], str, tuple[Path, ...]]:
    """The input for each run that its table names, a line for the summary, and the file that was read."""
    if name in layout.shapes:
        return read_shape(name, data, layout, columns)
    axes, layout = layout.inputs[name], layout.seen_by(name)
    own = replace(layout, fields=(), lets={}, inputs={name: axes}, constants=(), noise_columns={}, table=None)
    # A header or a position chosen for the data need not be this table's too.
    columns = {
        each: header for each, header in columns.items() if each == name or not position_of(header or each)
    }
    try:
        table = as_rows(load_table(data, own, columns))
        choices = {
            each: header
            for each, header in columns.items()
            if (each not in layout.names and not header)
            or (header and each in own.names and (each == name or has_column(table, header)))
        }
        matching = match_columns(table, own, choices, layout.names)
        partly_labelled = any(each in matching.found for each in layout.runs)
        require_columns((*axes, name), table, matching)
        numbers = Numbers(table, matching, layout, (*axes, name), clock or {})
        by_run = logs_of(name, axes, numbers, name in layout.pulses)
        if partly_labelled:
            require_columns(layout.runs, table, matching)
    except DataError as error:
        cause = str(error).replace(HOW_TO_CHOOSE, "Give the input's table a file of its own.")
        raise DataError(f"In the input {name}: {cause}") from None
    notes = [f"{numbers.used.sum()} of {numbers.filled.sum()} rows used"]
    if repeats := numbers.used.sum() - sum(len(log.values) for log in by_run.values()):
        notes.append(f"{repeats} repeats {'added' if name in layout.pulses else 'averaged'}")
    if layout.runs:
        notes.append("one for each run" if partly_labelled else "shared by all runs")
    account = "; ".join([f"Input {name}: {', '.join(notes)}", *table.notes, *numbers.notes])
    return by_run, account, table.files


def logs_of(name: str, axes: Sequence[str], numbers: Numbers, pulses: bool) -> dict[str, Logged]:
    """The input by label. Its points may lie outside the domain, since a logger often starts early."""
    rows = numbers.take(name, axes)
    points, values = (
        np.column_stack([numbers.values[axis][rows] for axis in axes]),
        numbers.values[name][rows],
    )
    return {
        label: _merged(points[own], values[own], pulses)
        for label, own in zip(numbers.labels.names, numbers.labels.split(rows), strict=True)
        if len(own)
    }


def log_for(name: str, by_run: Mapping[str, Logged], label: str) -> Logged:
    key = label if label in by_run else "" if "" in by_run else find_label(label, by_run)
    if key is None:
        raise DataError(
            f"The input {name} has no values for the run {label!r}, only for {listed(list(by_run))}. "
            "Add them, or give a table with no column of runs, which all runs then share."
        )
    return by_run[key]


def _merged(points: Array, values: Array, pulses: bool) -> Logged:
    """Values at one point are averaged, and pulses added."""
    order = np.lexsort(points.T[::-1])
    points, values = points[order], values[order]
    starts = np.flatnonzero(np.append(True, (np.diff(points, axis=0) != 0).any(axis=1)))
    counts = 1 if pulses else np.diff(starts, append=len(values))
    return Logged(points[starts], np.add.reduceat(values, starts) / counts)
