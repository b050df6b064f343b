"""Time zones as loggers name them. dateutil gives "GMT+1" the sign of POSIX, and pandas 2 drops "CET"."""

import re
from collections.abc import Collection

_OFFSET = r"(?:GMT|UTC|UT)? ?([-+−])(\d\d?)(?::?([0-5]\d))?"
ZONE = (
    r"\(?(?:(?:GMT|UTC|UT)? ?[-+−]\d\d?(?::?[0-5]\d)?|[Zz]|utc|gmt|[A-Z]{2,5})\)?"
    r"(?: \([^()]*\)|\[[\w/]+\]|(?<=\d) [A-Z]{3,4})?"  # a name that repeats the offset
)
IN_HEADER = re.compile(r"\b(?:GMT|UTC)(?: ?[-+−]\d\d?(?::?[0-5]\d)?)?(?!\w)")
# Each zone's name in winter and in summer, and its hours east of Greenwich in winter.
_SEASONS = (
    ("GMT", "BST", 0),
    ("WET", "WEST", 0),
    ("CET", "CEST", 1),
    ("MEZ", "MESZ", 1),
    ("EET", "EEST", 2),
    ("ACST", "ACDT", 9.5),
    ("AEST", "AEDT", 10),
    ("NZST", "NZDT", 12),
    ("NST", "NDT", -3.5),
    ("AST", "ADT", -4),
    ("EST", "EDT", -5),
    ("CST", "CDT", -6),
    ("MST", "MDT", -7),
    ("PST", "PDT", -8),
    ("AKST", "AKDT", -9),
)
_HOURS = {
    **{"Z": 0, "UT": 0, "UTC": 0, "MSK": 3, "AWST": 8, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "HST": -10},
    **{winter: hours for winter, _, hours in _SEASONS},
    **{summer: hours + 1 for _, summer, hours in _SEASONS},
}
# Bangladesh, Arabia and China use these too, so they count only beside the other season's name.
_SHARED = {"BST": "GMT", "AST": "ADT", "CST": "CDT"}


def is_zone(text: str) -> bool:
    """For a cell by itself, where "+1" would be a number."""
    return text in _HOURS or bool(re.fullmatch(r"(?:GMT|UTC) ?[-+][\d:]+|[-+]\d\d:\d\d", text))


def offset_of(zone: str, others: Collection[str] = ()) -> float | None:
    """The seconds east of Greenwich, if the name has one meaning beside the `others` in its column."""
    zone, others = _bare(zone), set(map(_bare, others))
    if offset := re.fullmatch(_OFFSET, zone):
        seconds = 3600 * int(offset[2]) + 60 * int(offset[3] or 0)
        return (seconds if offset[1] == "+" else -seconds) if int(offset[2]) <= 14 else None
    if zone not in _HOURS or (zone in _SHARED and _SHARED[zone] not in others):
        return None
    return 3600 * _HOURS[zone]


def _bare(zone: str) -> str:
    return re.sub(r" \(.*|\[.*|(?<=\d) [A-Z]+$", "", zone).strip("() ").upper()
