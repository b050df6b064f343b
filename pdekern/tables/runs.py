"""The columns of `runs by` as labels, and the rows that each label takes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.tables.records import Column, Rows

# Fewer than the blanks among numbers: "none", "Na" and "-" all name treatments.
_NO_LABEL = re.compile(r"|nan|NaN|NaT|<?NA>?|#?N/A|n/a")


@dataclass(frozen=True)
class Labels:
    """The labels in order of first appearance, and each row's index among them: -1 where it is blank."""

    names: tuple[str, ...]
    codes: Rows

    def split(self, rows: Rows) -> list[Rows]:
        """For each label, the positions in `rows` that carry it."""
        codes = self.codes[rows]
        if len(self.names) == 1:
            return [np.flatnonzero(codes == 0)]
        order = np.argsort(codes, kind="stable")
        starts = np.searchsorted(codes[order], np.arange(len(self.names)))
        return np.split(order, starts)[1:]


def read_labels(columns: Sequence[Column], count: int) -> Labels:
    """Labels for `count` rows. With no columns, every row has the empty label."""
    names, codes = [""], np.zeros(count, np.intp)
    for position, column in enumerate(columns):
        parts, own = factorize(column)
        filled = (codes >= 0) & (own >= 0)
        pairs, codes = _in_order(np.where(filled, codes * len(parts) + own, -1))
        names = [
            names[pair // len(parts)] + "," * (position > 0) + parts[pair % len(parts)] for pair in pairs
        ]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"Two runs would both be labelled {twice!r}. Take the commas out of their labels.")
    return Labels(tuple(names), codes)


def label_of(cell: Any, decimal: str | None = None) -> str:
    """A cell as its writer would say it, whichever type a program gave it. Empty for a blank."""
    text = "" if cell is None else " ".join(str(cell).split())
    if _NO_LABEL.fullmatch(text):
        return ""
    if decimal == "," and re.fullmatch(r"-?\d+,\d+", text):
        text = text.replace(",", ".")
    if whole := re.fullmatch(r"(-?\d+)\.0|(\d{4}-\d\d-\d\d)[T ]00:00:00(?:\.0+)?", text):
        return whole[1] or whole[2]
    return text


def find_label(label: str, among: Iterable[str]) -> str | None:
    """The same label or, failing that, the only one that differs in how it spells a number."""
    among = list(among)
    alike = [label] if label in among else [each for each in among if _numeric(each) == _numeric(label)]
    return alike[0] if len(alike) == 1 else None


def listed(labels: Sequence[str]) -> str:
    return ", ".join(repr(label[:40]) for label in labels[:12]) + ", ..." * (len(labels) > 12)


def constant_of(name: str, column: Column, values: Array, rows: Rows, label: str) -> float:
    """The one value that a run's rows give a `const`. It need not be written in all of them."""
    rows = rows[np.isfinite(values[rows])]
    run = f"the run {label!r}" if label else "the table"
    if not len(rows):
        raise DataError(f"Column {column.header!r} gives no value of {name} for {run}. Fill it in.")
    first = values[rows[0]]
    for row in rows[~np.isclose(values[rows], first, rtol=1e-9, atol=0)][:1]:
        raise column.error(
            row,
            f"differs from the {first:.10g} above it, but {name} is a constant of {run}. "
            f"Name the column in 'runs by', or declare {name} as an 'input'.",
        )
    return float(first)


def _numeric(label: str) -> list[float | str]:
    is_number = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?").fullmatch
    return [float(part) if is_number(part) else part for part in label.split(",")]


def factorize(column: Column) -> tuple[list[str], Rows]:
    """The distinct labels of a column, and the index of each row among them: -1 where it is blank."""
    cells = column.cells.ravel()
    if cells.dtype.kind in "fiubM":
        spellings: Iterable[Any]
        spellings, codes = np.unique(cells, return_inverse=True)
    else:
        seen: dict[str, int] = {}
        codes = np.array(
            [seen.setdefault("" if cell is None else str(cell), len(seen)) for cell in cells], int
        )
        spellings = seen
    labels = [label_of(each, column.decimal) for each in spellings]
    numbers = {label: number for number, label in enumerate(dict.fromkeys(filter(None, labels)))}
    return list(numbers), np.array([numbers.get(label, -1) for label in labels], np.intp)[codes]


def _in_order(codes: NDArray[Any]) -> tuple[Rows, Rows]:
    """The distinct codes by first appearance, and each row's index among them. -1 stays as it is."""
    distinct, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    order = np.argsort(first)
    order = order[distinct[order] >= 0]
    ranks = np.full(len(distinct), -1, np.intp)
    ranks[order] = np.arange(len(order))
    return distinct[order], ranks[inverse]
