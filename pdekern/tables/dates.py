"""Dates and times of day, counted in a model's unit from its origin."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.measurements import Array
from pdekern.tables.cells import is_blank
from pdekern.tables.records import Column

SECONDS = {
    "milliseconds": 1e-3,
    "seconds": 1.0,
    "minutes": 60.0,
    "hours": 3600.0,
    "days": 86400.0,
    "weeks": 7 * 86400.0,
    "years": 365.25 * 86400.0,
}
_ABBREVIATIONS = {
    "ms": "milliseconds",
    **dict.fromkeys(["s", "sec", "secs"], "seconds"),
    **dict.fromkeys(["min", "mins"], "minutes"),
    **dict.fromkeys(["h", "hr", "hrs"], "hours"),
    "d": "days",
    **dict.fromkeys(["y", "yr"], "years"),
}
_YEAR_FIRST = r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)"
_YEAR_LAST = r"(\d\d?)(?P<mark>[-/.]) ?(\d\d?)(?P=mark) ?(\d{4}|\d\d)(?![\d.]),?(.*)"
_MONTH_NAME = (  # with a day and a year
    r"(?i:(?=.*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))"
    r"\D*\d\d?(?:[^\d:]+\d\d+(?![\d:])|\D.* \d{4}$))"
)
_DATE = re.compile(rf"{_YEAR_FIRST}|{_YEAR_LAST}|\d{{8}}T\d|{_MONTH_NAME}")
_TIME = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?\s*([ap]m)?", re.I)
_ISO_FIX = "Write dates as 2024-03-01 09:00."


def time_unit(text: str) -> str | None:
    """The unit of time that this spells, if any."""
    text = text.lower()
    return next((unit for unit in (_ABBREVIATIONS.get(text), text, text + "s") if unit in SECONDS), None)


def holds_dates(column: Column) -> bool:
    return bool(_DATE.match(_first_text(column)))


def holds_times(column: Column) -> bool:
    """Times of day or durations."""
    first = next(iter(column.cells.flat), None)
    is_duration = isinstance(first, np.timedelta64) or hasattr(first, "total_seconds")
    return is_duration or bool(_TIME.fullmatch(_first_text(column)))


def count_dates(dates: Column, times: Column | None, unit: str, origin: str | None) -> tuple[Array, str]:
    """Flat counts of `unit`, and the ISO origin used: the earliest date if none is given."""
    import pandas as pd

    stamps = _read_dates(dates)
    if times is not None and (stamps == stamps.normalize())[stamps.notna()].all():
        stamps = stamps + pd.to_timedelta(_read_seconds(times), unit="s")
    try:
        start = pd.Timestamp(origin) if origin else stamps.min()
        # A side that names no time zone is taken to share the other's.
        if start.tz is None:
            start = start.tz_localize(stamps.tz)
        elif stamps.tz is None:
            stamps = stamps.tz_localize(start.tz)
        return np.asarray((stamps - start) / pd.Timedelta(seconds=SECONDS[unit])), start.isoformat()
    except (ValueError, OverflowError):
        raise DataError(f"Cannot count column {dates.header!r} from {origin!r}. {_ISO_FIX}") from None


def count_times(times: Column, unit: str) -> Array:
    """Durations, or times within one day, as flat counts of `unit` from 0:00:00."""
    seconds = _read_seconds(times)
    if short := re.fullmatch(r"\d+:\d\d", _first_text(times)):
        raise DataError(
            f"Column {times.header!r} holds {short[0]!r}, which may be hours and minutes or minutes and "
            "seconds. Write times as 0:12:30."
        )
    hours = seconds / 3600
    if times.cells.dtype.kind != "m" and np.nanmax(hours) < 24 and np.nanmin(hours) > 0:
        for row in np.flatnonzero(np.diff(hours) < -12)[:1]:
            raise times.error(row + 1, f"seems to be on the next day. {_ISO_FIX}")
    return seconds / SECONDS[unit]


def _first_text(column: Column) -> str:
    cells = column.cells.flat if column.cells.dtype.kind in "OUMT" else ()
    return next((str(cell).strip() for cell in cells if not is_blank(cell)), "")


def _read_seconds(column: Column) -> Array:
    if column.cells.dtype.kind == "m":
        return column.cells.ravel() / np.timedelta64(1, "s")
    values = np.full(column.cells.size, np.nan)
    for row, cell in enumerate(column.cells.flat):
        if is_blank(cell):
            continue
        if hasattr(cell, "total_seconds"):
            values[row] = cell.total_seconds()
        elif time := _TIME.fullmatch(str(cell).strip()):
            hours = int(time[1]) % 12 + 12 * (time[4].lower() == "pm") if time[4] else int(time[1])
            values[row] = 3600 * hours + 60 * int(time[2]) + float((time[3] or "0").replace(",", "."))
        else:
            raise column.error(row, "is not a time. Write times as 09:30:00.")
    return values


def _read_dates(column: Column) -> Any:
    """A DatetimeIndex, in the first date's time zone if it names one."""
    import pandas as pd

    if column.cells.dtype.kind == "M":
        return pd.DatetimeIndex(column.cells.ravel())
    codes, spellings = pd.factorize(column.cells.ravel(), use_na_sentinel=False)
    texts = ["" if is_blank(cell) else " ".join(str(cell).split()) for cell in spellings]

    def error(index: int, complaint: str) -> DataError:
        return column.error(int(np.argmax(codes == index)), f"{complaint} {_ISO_FIX}")

    texts = _put_year_first([re.sub(r"(:\d\d),(?=\d)", r"\1.", text) for text in texts], error)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stamps = pd.to_datetime(pd.Series(texts), format="ISO8601", errors="coerce", utc=True).astype(object)
        left = [index for index in np.flatnonzero(stamps.isna()) if texts[index]]
        stamps[left] = [pd.to_datetime(texts[index], errors="coerce", utc=True) for index in left]
        stamps = pd.DatetimeIndex(pd.to_datetime(stamps, utc=True))
    filled = [index for index, text in enumerate(texts) if text]
    unread = stamps.isna()
    zoned = [bool(re.search(r":\d\d.*(?:Z|UTC|GMT|[-+]\d\d:?\d*)$|T\d+Z$", text)) for text in texts]
    for index in filled:
        if unread[index] or not _DATE.match(texts[index]):
            raise error(index, "is not a date.")
        if zoned[index] != zoned[filled[0]]:
            raise error(index, "differs from the dates above in whether it names a time zone.")
    return stamps.tz_convert(pd.Timestamp(texts[filled[0]]).tz)[codes]


def _put_year_first(texts: list[str], error: Callable[[int, str], DataError]) -> list[str]:
    """Rewrite 01/03/2024 and its like, if the column as a whole shows which number is the day."""
    parts = {index: part for index, text in enumerate(texts) if (part := re.fullmatch(_YEAR_LAST, text))}
    if not parts:
        return texts
    first, second, last = np.array([[int(part[group]) for group in (1, 3, 4)] for part in parts.values()]).T
    indices = list(parts)
    day_first = first.max() > 12 or (second.max() <= 12 and parts[indices[0]][2] == ".")
    if not day_first and second.max() <= 12 and (first != second).any():
        raise error(indices[np.argmax(first != second)], "may have the day or the month first.")
    if last.max() <= 31 and second.max() <= 12 and np.ptp(first) == 0 < np.ptp(last):
        raise error(indices[0], "may have the year first or last.")
    days, months = (first, second) if day_first else (second, first)
    years = np.where(last < 100, last + np.where(last < 69, 2000, 1900), last)
    texts = texts.copy()
    for index, year, month, day in zip(indices, years, months, days, strict=True):
        if month > 12:
            raise error(index, "has its day and month in another order than the other dates.")
        texts[index] = f"{year}-{month:02}-{day:02}{parts[index][5]}"
    return texts
