"""Written dates and times as numbers. One format, stated or found, reads the whole column."""

import datetime
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.tables.cells import is_blank
from pdekern.tables.records import Column
from pdekern.tables.zones import ZONE

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?i:(?:{'|'.join(_MONTHS)})[a-z]{{0,6}})"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:\d{4}|\d\d(?!:))"
_DATE = "|".join(
    [
        r"\d{4}(?:[-/._年] ?)\d\d?(?:[-/._月] ?)\d\d?日?",
        rf"\d\d?(?:-\d\d?-|/ ?\d\d?/ ?|\. ?\d\d?\. ?){_YEAR}",
        r"(?:19|20)\d\d[01]\d[0-3]\d",
        rf"{_DAY}[-/. ]*{_MONTH}[-/., ]*{_YEAR}",
        rf"{_MONTH}[-/. ]*{_DAY}[-/., ]+{_YEAR}",
        rf"\d{{4}}[-/. ]?{_MONTH}[-/. ]?\d\d?",
    ]
)
_STAMP = re.compile(rf"{_WEEKDAY}({_DATE})(?!\d)\.?(?:[-T_,:;/ @]|at )*(.*)")
_YEAR_AT_END = re.compile(rf"{_WEEKDAY}({_MONTH} \d\d?) (\d\d?:.*) (\d{{4}})")  # as C's ctime writes
_TIME_FIRST = re.compile(rf"(\d\d?:[\d:.]+(?: ?[AaPp][Mm])?),? ({_DATE})")
_TIME_OF_DAY = re.compile(
    r"(?:(?P<hour>\d\d?)(?:(?P<mark>[-:._/ h]?)(?P<minute>[0-5]\d|(?<=:)\d)"
    r"(?:(?:(?P=mark)|m)(?P<second>[0-5]\d|60|(?<=:)\d)(?:[.,](?P<part>\d+)|[: ]?(?P<milli>\d{3}))?s?)?)?"
    rf" ?(?:(?P<half>[AaPp])\.? ?[Mm]\.?)?)? ?(?P<zone>{ZONE})?"
)
_ZONE_AT_END = re.compile(rf"(.*?\d(?: ?[AaPp][Mm])?) ?(?![AP]M$)({ZONE})")
_TIME_DIRECTIVE = re.compile(r"%[HIMSs]")
_WIDTHS = {"Y": 4, "j": 3, **dict.fromkeys("ymdHIMS", 2)}
_FIX = 'Write dates as 2024-03-01 09:00, or say how they are written, as in date_format="%d/%m/%Y %H:%M".'

Complaint = Callable[[int, str], DataError]


@dataclass(frozen=True)
class Written:
    """A column's distinct cells as text, which is empty for a blank, and each row's index among them."""

    column: Column
    texts: list[str]
    codes: NDArray[np.intp]

    @classmethod
    def of(cls, column: Column) -> "Written":
        import pandas as pd

        codes, cells = pd.factorize(column.cells.ravel(), use_na_sentinel=False)
        return cls(column, [text_of(cell) for cell in cells], codes)

    def error(self, index: int | np.integer, complaint: str) -> DataError:
        return self.column.error(int(np.argmax(self.codes == index)), complaint)


def text_of(cell: Any) -> str:
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return "" if is_blank(cell) else " ".join(str(cell).split())


def with_trailing_zeros(column: Column, date_format: str) -> Column:
    """The cells as they were before they became numbers: under %H.%M, 12.3 is half past twelve."""
    decimal = re.match(r"(?:%[YymdjHIMS])+[.,]((?:%[YymdjHIMS])+)(?!\S)", date_format)
    if not decimal:
        return column
    places, mark = sum(_WIDTHS[letter] for letter in decimal[1][1::2]), date_format[decimal.start(1) - 1]
    cells = [
        f"{cell:.{places}f}".replace(".", mark)
        if isinstance(cell, Real) and round(cell, places) == cell
        else cell
        for cell in column.cells.ravel().tolist()
    ]
    return replace(column, cells=np.array(cells, object).reshape(column.cells.shape))


def format_of(text: str, day: Any) -> str:
    """A format under which `text` is that day."""
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the order, which is checked here
        guesses = filter(None, (guess_datetime_format(text, dayfirst=first) for first in (False, True)))
        return next((each for each in guesses if _parse([text], each).date[0] == day.date()), "%Y-%m-%d")


def is_date(text: str) -> bool:
    """Digits alone are judged elsewhere, by the whole column."""
    return not re.fullmatch(r"\d+[.,]?\d*", text) and _split(text) is not None


def is_time_of_day(text: str) -> bool:
    """Digits alone, or with one point among them, are a number."""
    time = _TIME_OF_DAY.fullmatch(text)
    return bool(time and (time["half"] or (time["mark"] and (time["second"] or time["mark"] in ":h"))))


def has_time(date_format: str) -> bool:
    return bool(_TIME_DIRECTIVE.search(date_format))


def has_date(date_format: str) -> bool:
    return bool(re.search(r"%[YymbBdjcxs]", date_format))


def fits_format(text: str, date_format: str) -> bool:
    import pandas as pd

    written = Written(Column("", np.array([text]), str), [text], np.zeros(1, np.intp))
    try:
        return bool(pd.notna(read_dates(written, date_format)[0][0]))
    except DataError:
        return False


def read_dates(written: Written, date_format: str | None) -> tuple[Any, list[str]]:
    """For each text, the time on the writer's clock, in a DatetimeIndex, and the zone that it names."""
    texts, first = written.texts, next(filter(None, written.texts), "")
    if date_format == "%s":
        return _read_unix_times(written), ["UTC"] * len(texts)
    if date_format and (has_time(date_format) or not (_split(first) or ("", ""))[1]):
        return _read_whole(written, date_format)
    parts = [_split(text) if text else ("", "") for text in texts]
    if None in parts:
        raise written.error(parts.index(None), f"is not a date. {_FIX}")
    days, times = zip(*filter(None, parts), strict=True)
    seconds, zones = read_times_of_day(times, written.error)
    return later_by(_read_days(days, date_format, written.error), seconds), zones


def read_times_of_day(texts: Sequence[str], error: Complaint) -> tuple[Array, list[str]]:
    """For each text, the seconds since midnight, which are 0 if it is empty, and the zone that it names."""
    read: dict[str, tuple[float, str]] = {}
    for text in dict.fromkeys(texts):
        time = _TIME_OF_DAY.fullmatch(text)
        # A bare 630 may be 06:30, but 115 may be 01:15 or 11:05.
        if not time or (time["minute"] and not time["mark"] and len(time["hour"]) < 2):
            raise error(texts.index(text), f"has no readable time of day. {_FIX}")
        hour, minute, second = (int(time[part] or 0) for part in ("hour", "minute", "second"))
        if (hour, minute, second) > ((12, 59, 60) if time["half"] else (24, 0, 0)):
            raise error(texts.index(text), f"has no readable time of day. {_FIX}")
        if time["half"]:
            hour = hour % 12 + 12 * (time["half"] in "Pp")
        fraction = float(f"0.{time['part'] or time['milli'] or 0}")
        read[text] = 3600 * hour + 60 * minute + second + fraction, time["zone"] or ""
    return np.array([read[text][0] for text in texts]), [read[text][1] for text in texts]


def later_by(stamps: Any, seconds: Array) -> Any:
    """NaN gives NaT. Nanoseconds reach only from 1677 to 2262, so they are used only where needed."""
    nanoseconds = np.round(seconds * 1e9)
    if np.any(nanoseconds % 1000 > 0):
        return stamps + nanoseconds.astype("m8[ns]")
    return stamps.as_unit("us" if stamps.unit != "ns" else "ns") + (nanoseconds / 1000).astype("m8[us]")


def _split(text: str) -> tuple[str, str] | None:
    """The date, and what follows it."""
    if stamp := _STAMP.fullmatch(text):
        return stamp[1], stamp[2]
    if stamp := _YEAR_AT_END.fullmatch(text):
        return f"{stamp[1]} {stamp[3]}", stamp[2]
    if stamp := _TIME_FIRST.fullmatch(text):
        return stamp[2], stamp[1]
    return (text[:8], text[8:]) if re.match(r"(?:19|20)\d\d[01]\d[0-3]\d\d\d", text) else None


def _parse(texts: Sequence[str], date_format: str) -> Any:
    import pandas as pd

    try:
        # pandas reads the words "now" and "today" under any format.
        cells = np.array([text if text.lower() not in ("now", "today") else "" for text in texts], object)
        return pd.DatetimeIndex(pd.to_datetime(cells, format=date_format, errors="coerce"))
    except (ValueError, re.error) as error:
        raise DataError(f"date_format={date_format!r} is not a format of strptime: {error}.") from None


def _read_whole(written: Written, date_format: str) -> tuple[Any, list[str]]:
    """Zones are read here, since pandas refuses "GMT+1" and "CEST" under %z and %Z."""
    texts, zones = written.texts, [""] * len(written.texts)
    local = re.sub(r" ?(?:GMT|UTC|%Z)? ?%:?[zZ]$", "", date_format)
    if "%z" in local.lower():
        raise DataError(f"date_format={date_format!r} may have %z or %Z only at its end.")
    if local != date_format or _parse(_padded([next(filter(None, texts), "")], local), local).isna()[0]:
        parts = [_ZONE_AT_END.fullmatch(text) if has_time(local) else None for text in texts]
        zones = [part[2] if part else "" for part in parts]
        texts = [part[1] if part else text for part, text in zip(parts, texts, strict=True)]
    texts = _padded(texts, local)
    stamps = _parse(texts, local)
    if stamps.hasnans:  # loggers end the day at 24:00, which strptime does not know
        stamps = stamps.where(
            stamps.notna(), _parse(texts, local.replace("%H", "24")) + datetime.timedelta(1)
        )
    for index in np.flatnonzero(stamps.isna()):
        if texts[index]:
            raise written.error(
                index, f"does not fit date_format={date_format!r}. Correct the one or the other."
            )
    return stamps, zones


def _read_unix_times(written: Written) -> Any:
    """Their size tells seconds from milliseconds and so on, and from a count of the model's unit."""
    import pandas as pd

    counts = pd.to_numeric(pd.Series(written.texts, dtype=object), errors="coerce")
    unit, scale = "s", 1.0
    for finer in "ms", "us", "ns":
        if counts.median() > 1e11 * scale:
            unit, scale = finer, 1e3 * scale
    for index in np.flatnonzero(~counts.between(1e8 * scale, 9e9 * scale)):
        if written.texts[index]:
            raise written.error(index, "does not fit date_format='%s': it is no Unix time after 1973.")
    return pd.DatetimeIndex(pd.to_datetime(counts, unit=unit))


def _padded(texts: list[str], date_format: str) -> list[str]:
    """With the leading zeros that a cell lost by being read as a number, as 630 did under %H%M."""
    fields = date_format.split()
    widths = [
        sum(_WIDTHS[letter] for letter in field[1::2]) if re.fullmatch("(%[YymdjHIMS])+", field) else 0
        for field in fields
    ]
    if not any(widths):
        return texts
    return [
        " ".join(map(str.zfill, parts, widths)) if len(parts := text.split()) == len(widths) else text
        for text in texts
    ]


def _read_days(texts: Sequence[str], date_format: str | None, error: Complaint) -> Any:
    import pandas as pd

    codes, distinct = pd.factorize(np.array(texts, object))

    def fault(index: int, complaint: str) -> DataError:
        return error(int(np.argmax(codes == index)), complaint)

    if not date_format:
        return _in_the_only_order(list(distinct), fault)[codes]
    days = _parse(distinct, date_format)
    for index in np.flatnonzero(days.isna() & (distinct != ""))[:1]:
        raise fault(index, f"does not fit date_format={date_format!r}. Correct the one or the other.")
    return days[codes]


def _in_the_only_order(texts: list[str], error: Complaint) -> Any:
    """Each order of day, month and year is tried on all the dates, and just one reading must remain."""
    numbers, filled = [_in_numbers(text) for text in texts], np.array([bool(text) for text in texts])
    first = int(np.argmax(filled))
    if re.match(r"\d{4}", numbers[first]):
        orders = ["%Y %m %d"]
    else:
        is_named = bool(re.search(_MONTH, texts[first]))
        year = "%Y" if is_named or re.search(r"\d{4}", numbers[first]) else "%y"
        orders = [f"%d %m {year}"] if is_named else [f"%d %m {year}", f"%m %d {year}"]
    readings = [_parse(numbers, order) for order in orders]
    faults = [np.flatnonzero(days.isna() & filled) for days in readings]
    whole = [days for days, unread in zip(readings, faults, strict=True) if not len(unread)]
    year_first = _parse(numbers, "%y %m %d")
    if year_first.notna()[filled].all() and all(_span(year_first) < _span(days) for days in whole):
        raise error(first, f"may have the year first or last. {_how_to_state(texts[first], 'ymd', 'dmy')}")
    if not whole:
        index = max(unread[0] for unread in faults)
        if any(days.notna()[index] for days in readings):
            raise error(index, f"has its day and month in another order than the other dates. {_FIX}")
        raise error(index, f"is not a date, or is not written as those above it are. {_FIX}")
    if len(whole) > 1 and "." not in texts[first]:  # dates with points have the day first
        for index in np.flatnonzero((whole[0] != whole[1]) & filled)[:1]:
            fix = _how_to_state(texts[index], "dmy", "mdy")
            raise error(index, f"may have the day or the month first. {fix}")
    return whole[0]


def _in_numbers(text: str) -> str:
    """Three numbers between spaces. A named month goes in the middle, and its year gets four digits."""
    if re.fullmatch(r"\d{8}", text):
        return f"{text[:4]} {text[4:6]} {text[6:]}"
    numbers = re.findall(r"\d+", text)
    if month := re.search(_MONTH, text):
        numbers.insert(1, str(_MONTHS.index(month[0][:3].lower()) + 1))
        if len(numbers[0]) < 4 and len(numbers[2]) == 2:
            numbers[2] = str(datetime.datetime.strptime(numbers[2], "%y").year)
    return " ".join(numbers)


def _span(days: Any) -> Any:
    return days.max() - days.min()


def _how_to_state(text: str, *orders: str) -> str:
    mark, year = re.findall(r"\D+", text)[0], "Y" if re.search(r"\d{4}", text) else "y"
    first, second = (mark.join(f"%{letter}" for letter in order.replace("y", year)) for order in orders)
    return f'Say which, with date_format="{first}" or "{second}" (--date-format).'
