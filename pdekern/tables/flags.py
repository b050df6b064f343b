"""Zeros that stand for no reading, by the word of another column."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.runtime.numerics.arrays import Array
from pdekern.tables.columns import how_to_wave
from pdekern.tables.records import Column
from pdekern.tables.runs import factorize

_MISSING = re.compile(r"(?<!not )\b(miss(ing)?|no[ _-]?(data|reading|value)|invalid|offline)\b", re.I)
_FLAG_HEADER = re.compile(r"flag|qual|valid|missing|(?<![a-z])(qc|qa|qf|cd|ok)(?![a-z])", re.I)
_STATUS_HEADER = re.compile(r"status|state|code|error|fault|alarm|remark|comment|note|symbol|grade", re.I)
_SAMPLE = 1000  # rows that show whether a column is a flag
_MOST_LEVELS = 12  # a column with more is a measurement, or names each row
_JUMP = 4  # usual steps between rows; a signal that only passes through zero takes about one

Mask = NDArray[np.bool_]


def flagged_as_missing(
    column: Column, values: Array, others: Iterable[Column], is_input: bool, notes: list[str]
) -> Mask:
    """The rows whose zero another column calls missing. A flag that may mean so is refused.

    That is one which comes with nothing but zeros. An input is often truly zero, as a pump that is off is,
    so there the flag's header must say that it is one.
    """
    zero, missing = values == 0, np.zeros(len(values), bool)
    real = np.isfinite(values) & ~zero
    if not (zero.any() and real.any()):
        return missing
    doubts = []
    for other in filter(lambda other: _may_be_flag(other.cells, zero, real), others):
        levels, codes = factorize(other)
        for code in np.unique(codes[zero]):
            level, rows = levels[code] if code >= 0 else "", (codes == code) & zero
            if _MISSING.search(level):
                missing |= rows
                notes.append(f"Zeros dropped where {other.header!r} is {level!r}: {rows.sum()}")
            elif not np.any(codes[real] == code) and (
                _FLAG_HEADER.search(other.header) or (not is_input and _stands_out(values, rows, other))
            ):
                doubts.append((other, level, rows))
    if doubts := [(other, level, rows) for other, level, rows in doubts if np.any(rows & ~missing)]:
        other, level, rows = doubts[0]
        raise column.error(
            np.argmax(rows),
            f"may stand for no reading: column {other.header!r} is {repr(level) if level else 'blank'} "
            f"there, as it is only in rows of zeros ({rows.sum()}). Leave such cells blank or, if the zeros "
            f"are readings, ignore the flag with {how_to_wave(*(each for each, _, _ in doubts))}.",
        )
    return missing


def _may_be_flag(cells: NDArray[Any], zero: Mask, real: Mask) -> bool:
    """Whether a column has few values, of which one may go with zeros alone or call them missing."""
    sample = cells[np.flatnonzero(real)[:_SAMPLE]]
    is_text = cells.dtype.kind not in "fiuM"  # remarks may differ from row to row
    usual = set(map(str, sample))
    if len(usual) == len(sample) > 1 or (
        not is_text and len(usual) > np.clip(len(sample) / 3, 1, _MOST_LEVELS)
    ):
        return False
    among_zeros = set(map(str, cells[zero] if is_text else np.unique(cells[zero])))
    return len(among_zeros) <= _MOST_LEVELS and any(
        each not in usual or _MISSING.search(each) for each in among_zeros
    )


def _stands_out(values: Array, rows: Mask, flag: Column) -> bool:
    """Whether the readings jump to these zeros from the rows beside them."""
    filled = np.isfinite(values)
    steps, flagged = np.abs(np.diff(values[filled])), rows[filled]
    jumps, usual = steps[flagged[1:] != flagged[:-1]], steps[~flagged[1:] & ~flagged[:-1]]
    # One jump alone parts two blocks, such as a blank well and a sample, unless the header speaks of faults.
    least = 1 if _STATUS_HEADER.search(flag.header) else 2
    return len(jumps) >= least and len(usual) > 0 and bool(np.median(jumps) > _JUMP * np.median(usual))
