"""Dates, times of day and durations, counted in a model's unit from its origin."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.tables.date_text import (
    Written,
    is_date,
    is_time_of_day,
    later_by,
    read_dates,
    read_times_of_day,
    text_of,
)
from pdekern.tables.records import Column
from pdekern.tables.units import SECONDS
from pdekern.tables.zones import IN_HEADER, offset_of

_DURATION = re.compile(
    r"(?:(\d+)(?:\.(?=\d\d:\d\d:)| days?,? ))?(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)?", re.I
)
_SPELT_PART = re.compile(r"(\d+(?:\.\d+)?) ?(d|h|min|m|s)\b ?")  # of "1 h 30 min"
_SPELT_SECONDS = {"d": 86400, "h": 3600, "min": 60, "m": 60, "s": 1}
# One for each common rule of summer time.
_CHANGING_ZONES = ("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "Australia/Sydney")
_LONG_RECORD = 1000  # hours, of which one more or less does no harm
_ISO_FIX = "Write dates as 2024-03-01 09:00."


@dataclass(frozen=True)
class Moment:
    """The columns that together say when each reading was taken, and the stated format of the first."""

    dates: Column | None = None
    times: Column | None = None
    zones: Column | None = None
    date_format: str | None = None
    milliseconds: Column | None = None


def first_text(column: Column) -> str:
    return next(filter(None, map(text_of, column.cells.flat)), "")


def holds_dates(column: Column) -> bool:
    return column.cells.dtype.kind in "OUMT" and is_date(first_text(column))


def holds_times(column: Column) -> bool:
    """Times of day or durations."""
    if column.cells.dtype.kind not in "OUT":
        return column.cells.dtype.kind == "m"
    head = [text_of(cell) for cell in islice(column.cells.flat, 100)]
    return (
        hasattr(next(iter(column.cells.flat), None), "total_seconds")
        or bool(_DURATION.fullmatch(first_text(column)))
        or any(len(_spelt_parts(text)) > 1 for text in head)
    )


def holds_times_of_day(column: Column) -> bool:
    """Beside a date, 09-15-00 and 09.15.00 are times too."""
    return holds_times(column) or (column.cells.dtype.kind in "OUT" and is_time_of_day(first_text(column)))


def read_stamps(moment: Moment) -> tuple[Any, str]:
    """A DatetimeIndex, in the first date's zone if it names one, and any zone whose offset is unknown."""
    import pandas as pd

    dates, zones = moment.dates, None
    assert dates is not None
    if dates.cells.dtype.kind == "M":
        stamps = pd.DatetimeIndex(dates.cells.ravel())
    else:
        written = Written.of(dates)
        stamps, named = read_dates(written, moment.date_format)
        stamps, zones = stamps[written.codes], replace(written, texts=named) if any(named) else None
    if moment.times and are_whole_days(stamps):
        seconds, own_zones = _time_of_day(moment.times)
        stamps, zones = later_by(stamps, seconds), own_zones or zones
    if moment.milliseconds:
        stamps = later_by(stamps, np.nan_to_num(moment.milliseconds.cells.ravel() / 1000))
    if zones is None and moment.zones:
        zones = Written.of(moment.zones)
    if zones is None and (named_above := IN_HEADER.search(f"{dates.header} {dates.unit}")):
        zones = Written(dates, [named_above[0]], np.zeros(len(stamps), np.intp))
    return _in_zone(stamps, zones) if zones else (stamps, "")


def are_whole_days(stamps: Any) -> bool:
    return bool((stamps == stamps.normalize())[stamps.notna()].all())


def refuse_changed_clocks(stamps: Any, column: Column) -> None:
    """Refuse evenly spaced dates with no zone that jump by an hour just when summer time starts or ends."""
    rows = np.flatnonzero(stamps.notna())
    minutes = (stamps.values[rows] - stamps.values[rows[:1]]) / np.timedelta64(1, "m")
    if len(rows) < 10 or np.ptp(minutes) > 60 * _LONG_RECORD:
        return
    steps = np.diff(minutes)
    excess = np.round(steps - np.median(steps))
    if np.median(steps) <= 0 or np.mean(excess == 0) < 0.8:
        return
    for step, name in product(np.flatnonzero(np.abs(excess) == 60), _CHANGING_ZONES):
        with suppress(ZoneInfoNotFoundError):
            before, after = (
                stamps[rows[step + fold]].to_pydatetime(warn=False).replace(tzinfo=ZoneInfo(name), fold=fold)
                for fold in (0, 1)
            )
            if after.utcoffset() - before.utcoffset() == datetime.timedelta(minutes=excess[step]):
                raise column.error(
                    rows[step + 1],
                    f"is an hour out of step, just when the clocks changed in {name}. Write each date's "
                    "offset, as in 2024-03-01 09:00+01:00, or pass a DataFrame whose dates have been through "
                    f".dt.tz_localize({name!r}, ambiguous='infer'). If the clock did not change, name its "
                    f"zone in the header, as in '{column.header} (UTC+1)'.",
                )


def count_dates(
    stamps: Any, unknown_zone: str, header: str, unit: str, origin: str | None
) -> tuple[Array, str]:
    """Flat counts of `unit`, and the ISO origin used: the earliest date if none is given."""
    import pandas as pd

    try:
        start = pd.Timestamp(origin) if origin else stamps.min()
        if unknown_zone and start.tz is not None:
            raise DataError(
                f"Column {header!r} names the time zone {unknown_zone}, whose offset is not certain, and the "
                "origin names one too. Write the offset, as in 2024-03-01 09:00+01:00."
            )
        # A side that names no time zone is taken to share the other's.
        if start.tz is None:
            start = start.tz_localize(stamps.tz)
        elif stamps.tz is None:
            stamps = stamps.tz_localize(start.tz)
        return np.asarray((stamps - start) / pd.Timedelta(seconds=SECONDS[unit])), start.isoformat()
    except (ValueError, OverflowError):
        raise DataError(f"Cannot count column {header!r} from {origin!r}. {_ISO_FIX}") from None


def count_times(times: Column, unit: str, date_format: str | None) -> Array:
    """Durations, or times within one day, as flat counts of `unit` from 0:00:00."""
    if date_format:
        written = Written.of(times)
        stamps = read_dates(written, date_format)[0][written.codes]
        seconds = np.asarray((stamps - datetime.datetime(1900, 1, 1)) / datetime.timedelta(seconds=1))
    elif short := re.fullmatch(r"\d+:\d\d", first_text(times)):
        raise DataError(
            f"Column {times.header!r} holds {short[0]!r}, which may be hours and minutes or minutes and "
            'seconds. Say which, with date_format="%H:%M" or "%M:%S" (--date-format).'
        )
    else:
        seconds = _read_durations(times)
    hours = seconds / 3600
    if times.cells.dtype.kind != "m" and np.nanmax(hours) < 24:
        rows = np.flatnonzero(np.isfinite(hours))
        # Durations start at zero, and go back to it for the next sample. A clock starts at any time.
        for step in np.flatnonzero(np.diff(hours[rows]) < -12)[: int(hours[rows[0]] > 0)]:
            raise times.error(rows[step + 1], f"seems to be on the next day. {_ISO_FIX}")
    return seconds / SECONDS[unit]


def _time_of_day(times: Column) -> tuple[Array, Written | None]:
    if not is_time_of_day(first_text(times)):
        return _read_durations(times), None
    written = Written.of(times)
    seconds, zones = read_times_of_day(written.texts, written.error)
    seconds[[not text for text in written.texts]] = np.nan
    return seconds[written.codes], replace(written, texts=zones) if any(zones) else None


def _in_zone(stamps: Any, zones: Written) -> tuple[Any, str]:
    """Where the offset changes, as it does for summer time, each date keeps its own."""
    used = dict.fromkeys(zones.codes[stamps.notna()].tolist())
    names = dict.fromkeys(zones.texts[code] for code in used)
    offsets = {name: offset_of(name, names) for name in names}
    first = next(iter(names), "")
    if len(names) <= 1 and offsets.get(first) is None and not re.search(r"\d", first):
        return stamps, first
    for code in used:
        if not zones.texts[code]:
            raise zones.error(code, f"names no time zone, while other dates do. {_ISO_FIX}")
        if offsets[zones.texts[code]] is None:
            raise zones.error(
                code, "has an unknown time zone. Write its offset, as in 2024-03-01 09:00+01:00."
            )
    seconds = np.array([offsets.get(name) or 0 for name in zones.texts], float)[zones.codes]
    zone = datetime.timezone(datetime.timedelta(seconds=offsets[first] or 0))
    return later_by(stamps, -seconds).tz_localize("UTC").tz_convert(zone), ""


def _spelt_parts(text: str) -> list[tuple[str, str]]:
    return [] if _SPELT_PART.sub("", text) else _SPELT_PART.findall(text)


def _read_durations(column: Column) -> Array:
    if column.cells.dtype.kind == "m":
        return column.cells.ravel() / np.timedelta64(1, "s")
    values = np.full(column.cells.size, np.nan)
    for row, cell in enumerate(column.cells.flat):
        if not (text := text_of(cell)):
            continue
        if hasattr(cell, "total_seconds"):
            values[row] = cell.total_seconds()
        elif time := _DURATION.fullmatch(text):
            days, hours, minutes = (int(part or 0) for part in time.groups()[:3])
            hours = hours % 12 + 12 * (time[5].lower() == "pm") if time[5] else hours + 24 * days
            values[row] = 3600 * hours + 60 * minutes + float((time[4] or "0").replace(",", "."))
        elif parts := _spelt_parts(text):
            values[row] = sum(float(count) * _SPELT_SECONDS[unit] for count, unit in parts)
        else:
            raise column.error(row, "is not a time. Write times as 09:30:00.")
    return values
