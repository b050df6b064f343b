"""Numbers that are dates, or may be, and would otherwise pass for counts of the model's unit."""

import numpy as np
from numpy.typing import NDArray

from pdekern.runtime.numerics.arrays import Array
from pdekern.tables.records import Column

_SAMPLE = 1000  # rows judged
# Each directive's digits, and its least and greatest value.
_FIELDS = {
    "Y": (4, 1900, 2099),
    "y": (2, 1, 99),  # round counts would pass for the year 2000
    "m": (2, 1, 12),
    "d": (2, 1, 31),
    "j": (3, 1, 366),
    "H": (2, 0, 24),
    "M": (2, 0, 59),
    "S": (2, 0, 59),
    "f": (3, 0, 999),
}
_CERTAIN = ("Ymd", "YmdH", "YmdHM", "YmdHMS", "YmdHMSf")
_DOUBTFUL = ("Ym", "ymd", "Yj", "dmY", "mdY", "dmy", "mdy")
_LEAST_DOUBTFUL = 5  # distinct values; fewer fit some format by chance
_MOST_YEARS = 20  # where they end six digits; counts run through all hundred
# The years 2000 to 2050, in each one's own unit.
_SERIAL = (
    ("a spreadsheet's date", "days", 36526, 54789),
    ("a Julian day", "days", 2451544, 2469808),
    ("a Unix time", "seconds", 9.46e8, 2.53e9),
    ("a Unix time", "milliseconds", 9.46e11, 2.53e12),
    ("a Unix time", "microseconds", 9.46e14, 2.53e15),
    ("a Unix time", "nanoseconds", 9.46e17, 2.53e18),
)


def are_dates(values: Array) -> bool:
    """Whether they are written as 20240301 or 202403010630 are. A few faulty ones are refused later."""
    sample = _sample(values)
    if not len(sample) or sample.max() < 1e7 or not _are_whole(sample) or np.median(sample) < 1e7:
        return False
    if any(_fit(sample / scale, "Ym").all() and not np.any(sample % scale) for scale in (1e6, 1e8)):
        return True  # a spreadsheet has rounded them to 2.02403E+11
    # Counts in round steps, such as 20000000, 20100000, fit almost nowhere: 0 is no day and no month.
    return any(_fit(sample, fields).mean() > 0.8 for fields in _CERTAIN)


def refuse_disguised_dates(values: Array, column: Column, unit: str | None) -> None:
    """Refuse what may be 240301, 01032024, a date with a fraction, or 0630 for half past six."""
    sample = _sample(values)
    is_whole = _are_whole(sample)
    if not (is_whole or sample.min() > 1e7):  # only a whole date is written with a fraction
        return
    distinct = np.unique(sample)
    if len(distinct) < _LEAST_DOUBTFUL or distinct[0] < 0:
        return
    formats = [*_CERTAIN] if distinct[0] > 1e7 else []
    if is_whole and distinct[0] > 1e4:
        formats += [date + time for date in _DOUBTFUL for time in ("", "HM", "HMS", "H")]
    is_even = np.ptp(np.diff(distinct)) == 0
    if is_even and not unit:  # they are then a count of something, whatever else they are
        return
    found = [each for each in formats if _fit(distinct // 1, each).all() and _has_few_years(distinct, each)]
    if not found and not is_even and is_whole and distinct[-1] > 100:
        found = [each for each in ("HM", "HMS") if _is_even_on_a_clock(distinct, each)]
    if found:
        date_format = "".join(f"%{letter}" for letter in found[0])
        if np.any(distinct % 1) and _fit(clock := np.round(distinct % 1 * 1e6), "HMS").all():
            date_format += ".%H%M" + "%S" * bool(np.any(clock % 100))
        raise column.error(
            np.argmax(np.isfinite(values)),
            f"may be a date or a time, or a count of {unit or 'some unit'}. Say how it is written, as in "
            f'date_format="{date_format}" (--date-format), or put its unit in the header, as in '
            f"'{column.header} ({unit or 's'})'.",
        )


def refuse_serial_dates(values: Array, column: Column, unit: str, origin: str | None) -> None:
    """Refuse what may count from a spreadsheet's origin or the like, unless that does no harm."""
    filled = np.flatnonzero(np.isfinite(values))
    low, high = (values[filled].min(), values[filled].max()) if len(filled) else (0, 0)
    for kind, own_unit, first, last in _SERIAL:
        if first < low and high < last and (origin or unit != own_unit):
            fix = 'Say date_format="%s" (--date-format)' if "Unix" in kind else "Write it as a date"
            raise column.error(
                filled[0],
                f"may be {kind} or a count of {unit}. {fix}, or name the column '{column.header} ({unit})'.",
            )


def _sample(values: Array) -> Array:
    head = values[: 10 * _SAMPLE]
    return head[np.isfinite(head)][:_SAMPLE]


def _are_whole(values: Array) -> bool:
    return bool((values == np.floor(values)).all())


def _has_few_years(distinct: Array, fields: str) -> bool:
    """Every count from 10101 to 13199 is a day of some January, but no record hops between the years."""
    years = _parts(distinct, fields)[::-1][fields.lower().index("y")]
    return bool(np.ptp(years) + 1 <= min(len(distinct) / 2, _MOST_YEARS if fields[2:3] == "y" else np.inf))


def _parts(values: Array, fields: str) -> list[Array]:
    """From the last field to the first, which takes all the digits that remain."""
    parts = []
    for letter in fields[:0:-1]:
        values, part = np.divmod(values, 10 ** _FIELDS[letter][0])
        parts.append(part)
    return [*parts, values]


def _fit(values: Array, fields: str) -> NDArray[np.bool_]:
    ranges = [_FIELDS[letter][1:] for letter in reversed(fields)]
    parts = zip(_parts(values, fields), ranges, strict=True)
    return np.all([(low <= part) & (part <= high) for part, (low, high) in parts], axis=0)


def _is_even_on_a_clock(distinct: Array, fields: str) -> bool:
    """Whether nearly all steps are alike once an hour has 60 minutes, and more are than without."""
    if not _fit(distinct, fields).all():
        return False
    on_a_clock = sum(part * 60**power for power, part in enumerate(_parts(distinct, fields)))
    even, plain = (np.unique(np.diff(each), return_counts=True)[1].max() for each in (on_a_clock, distinct))
    return bool(even > plain and even >= max(0.9 * (len(distinct) - 1), _LEAST_DOUBTFUL))
