"""Cells as numbers, however they are spelt."""

import re
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.tables.records import Column

_BLANK = re.compile(r"|[-–—.?]+|<?na>?|n/a|n\.a\.|-?nan|nat|null|none|missing|#n/a|#[a-z/0]+[!?]", re.I)
_SPELLING = str.maketrans("−–－．，\u00a0\u202f\u2009’", "---.,   '", "\u200b\ufeff")
_NUMBER = re.compile(
    r"'?(?P<sign>[-+]?) ?(?P<digits>[.,]?\d(?:[\d.,]|[ '](?=\d{3}(?!\d)))*)"
    r"(?:[eEdD](?P<power>[-+]?\d+))?(?: ?(?P<unit>(?![eE]$)(?:°|[^\W\d_])[^\s\d]*(?:[23]|-[123])?))?"
)
# The digits of a number under each decimal mark, with or without marks between thousands.
_DIGITS = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?"),
}
_MISSING_CODES = (-999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999)
# Rarer ones, and overloads. They may be readings too, so they must stand much further from the rest.
_RARE_CODE = re.compile(r"-?(99+(\.9+)?|[67]999|777+|888+|3276[78]|65535|9\.9+1?e\+37|1e\+3\d)")
_LIMIT = re.compile(r"'?\s*(?:(?P<closed>[<>]=|=[<>]|[≤≦⩽≥≧⩾])|[<>＜＞])\s*")
_UNDETECTED = re.compile(
    r"b?(?:l?loq|lod|lq|ql|dl|ld|mdl)|u?loq|alq|n\.?d\.?|below.*|not detected|trace", re.I
)
_TRUTHS = {"true": 1.0, "false": 0.0}
_FAR = 5  # times the range of the other readings


def is_blank(cell: Any) -> bool:
    return bool(_BLANK.fullmatch(str(cell).strip()))


def decimal_mark(text: str) -> str | None:
    """The decimal mark that this cell proves: none for 12, nor for 1,234."""
    number = _match(without_limit(text))
    marks = _possible_marks(number["digits"]) if number else []
    return marks[0] if len(marks) == 1 else None


def is_numeric(column: Column) -> bool:
    """Whether most of the filled cells, judged on a sample, are numbers."""
    sample = column.cells[:: len(column.cells) // 1000 + 1]
    numbers = [_match(without_limit(str(cell))) for cell in sample if not is_blank(cell)]
    return 2 * sum(bool(number and not number["unit"]) for number in numbers) > len(numbers)


def unit_in_cells(column: Column) -> str:
    """The "cm" of "12 cm", from the first filled cell. `read_numbers` holds the others to it."""
    cells = column.cells.flat if column.cells.dtype.kind in "OUT" else ()
    number = _match(next((str(cell) for cell in cells if not is_blank(cell)), ""))
    return (number and number["unit"]) or ""


def read_numbers(column: Column, notes: list[str]) -> Array:
    """Flat, finite values, with NaN for a blank."""
    cells = column.cells.ravel()
    values = cells.astype(float) if cells.dtype.kind in "fiu" else _read_spelt(column, notes)
    if (infinite := np.isinf(values)).any():
        raise column.error(infinite.argmax(), "is not finite. Correct it or leave the cell blank.")
    return values


def without_limit(text: str) -> str:
    """The 0.3 of "<0.3", and any other text as it is."""
    sign = _LIMIT.match(text)
    return text[sign.end() :] if sign else text


def read_readings(column: Column, notes: list[str], counts: bool) -> tuple[Array, Array | None]:
    """As `read_numbers`, and if any cell is censored, as "<0.3" is, each one's side as in a `Series`.

    For `counts`, "<5" is at most 4.
    """
    if column.cells.dtype.kind not in "OUT":
        return read_numbers(column, notes), None
    cells, (sides, strict) = column.cells.astype(object).ravel(), np.zeros((2, column.cells.size))
    for row, cell in enumerate(cells):
        if not isinstance(cell, str) or cell[:1].isdigit() or is_blank(cell):
            continue
        sign = _LIMIT.match(cell)
        if (sign and not _match(without_limit(cell))) or _UNDETECTED.fullmatch(cell.strip()):
            raise column.error(
                row, "gives no number for its limit. Write the limit itself, as in '<0.3' or '>250'."
            )
        if sign:
            cells[row], strict[row] = cell[sign.end() :], not sign["closed"]
            sides[row] = -1 if set(sign[0]) & set("<＜≤≦⩽") else 1
    values = read_numbers(replace(column, cells=cells), notes)
    if counts:
        outer = sides * np.floor(sides * values + strict)
        values = np.where(sides == 0, values, np.where(strict, outer, sides * np.ceil(sides * values)))
    return values, sides if sides.any() else None


def with_truths_as_numbers(column: Column) -> Column:
    """A mask or a switch may be written as true and false."""
    cells = column.cells
    if cells.dtype.kind in "OUT":
        numbers = [_TRUTHS.get(str(cell).strip().lower(), cell) for cell in cells.flat]
        cells = np.array(numbers, object).reshape(cells.shape)
    return replace(column, cells=cells.astype(float) if cells.dtype == bool else cells)


def refuse_missing_codes(column: Column, values: Array) -> None:
    """Loggers write -9999 for no reading, which would pass for one."""
    lowest = np.fmin.reduce(values)
    is_usual = lowest in _MISSING_CODES and not np.any((values > lowest) & (values < lowest / 2))
    for code in lowest, np.fmax.reduce(values):
        if is_usual or (_RARE_CODE.fullmatch(f"{code:.7g}") and _is_far_out(code, values)):
            row = int(np.argmax(values == code))
            raise column.error(row, "looks like a code for a missing reading. Leave such cells blank.")


def _is_far_out(code: float, values: Array) -> bool:
    rest = np.unique(values[np.isfinite(values) & (values != code)])
    return len(rest) > 5 and bool(np.abs(rest - code).min() > _FAR * np.ptp(rest))


def _match(text: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(text.translate(_SPELLING).strip())


def _possible_marks(digits: str) -> list[str]:
    return [mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits)]


def _value(number: re.Match[str], mark: str) -> float:
    digits = re.sub(rf"[^\d{mark}]", "", number["digits"]).replace(",", ".")
    return float(f"{number['sign']}{digits}e{number['power'] or 0}")


def _read_spelt(column: Column, notes: list[str]) -> Array:
    values = np.full(column.cells.size, np.nan)
    proven: set[str] = set()
    doubtful: dict[int, re.Match[str]] = {}
    unit = None
    for row, cell in enumerate(column.cells.flat):
        if isinstance(cell, Real | Decimal) and not isinstance(cell, bool | np.timedelta64):
            values[row] = cell
            continue
        number = _match(str(cell))
        marks = _possible_marks(number["digits"]) if number else []
        if not (number and marks):
            if is_blank(cell):
                continue
            raise column.error(row, "is not a number. Correct it or leave the cell blank.")
        if unit is None:
            unit = number["unit"] or ""
        if unit != (number["unit"] or ""):
            raise column.error(row, "differs in unit from the cells above. Write plain numbers in one unit.")
        if len(marks) == 1:
            proven.add(marks[0])
        elif re.search("[.,]", number["digits"]):
            doubtful[row] = number
            continue
        values[row] = _value(number, marks[0])
    if doubtful:
        mark = _settle_mark(column, doubtful, proven, np.isfinite(values).any(), notes)
        values[list(doubtful)] = [_value(number, mark) for number in doubtful.values()]
    return values


def _settle_mark(
    column: Column, doubtful: dict[int, re.Match[str]], proven: set[str], has_others: bool, notes: list[str]
) -> str:
    """The decimal mark for cells such as 1,234: the column's own, or else the file's."""
    row, number = next(iter(doubtful.items()))
    written = number["digits"][-4]
    mark = next(iter(proven)) if len(proven) == 1 else None
    if not proven:
        mark = column.decimal or ("." if written == "." else None)
        if mark != written and not has_others:
            mark = None  # the whole column may come from a program with the other habit
    if mark is None:
        raise column.error(
            row,
            f"may be {_value(number, written):.10g} or {_value(number, '.,'.replace(written, '')):.10g}. "
            "Save the numbers with decimal points and no marks between thousands.",
        )
    if mark != written:
        notes.append(f"In column {column.header!r}, {number[0]} is read as {_value(number, mark):.10g}")
    return mark
