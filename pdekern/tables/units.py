"""The unit that a header names, and units of time."""

import re

SECONDS = {
    "nanoseconds": 1e-9,
    "microseconds": 1e-6,
    "milliseconds": 1e-3,
    "seconds": 1.0,
    "minutes": 60.0,
    "hours": 3600.0,
    "days": 86400.0,
    "weeks": 7 * 86400.0,
    "years": 365.25 * 86400.0,
}
_ABBREVIATIONS = {
    "ns": "nanoseconds",
    **dict.fromkeys(["us", "µs", "μs", "usec"], "microseconds"),
    **dict.fromkeys(["ms", "msec"], "milliseconds"),
    **dict.fromkeys(["s", "sec", "secs"], "seconds"),
    **dict.fromkeys(["min", "mins"], "minutes"),
    **dict.fromkeys(["h", "hr", "hrs"], "hours"),
    "d": "days",
    **dict.fromkeys(["y", "yr"], "years"),
}
_GROUP = r"[(\[{（]((?:[^()\[\]{}（）]|\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\})*)[)\]}）]\s*"
_BRACKETED = re.compile(rf"(?<=\S)\s*{_GROUP}(?:{_GROUP})*$")
# After a slash or a comma only a known symbol is a unit, since "C/C0", "du/dt" and "x/L" are not C, du and x.
_SYMBOL = (
    r"(?:[pnuµμmckM]?(?:m|s|g|A|V|W|J|S|M|mol|Pa|bar|Hz|Ohm|Ω)|[uµμmd][Ll]|[kmM][NF]|[pnuµμ]F|hPa|[mµμ]C|mAh"
    r"|sec|seconds?|min|minutes?|h|hrs?|hours?|d|days?|yr|years?|K|[°º] ?[CF]|deg ?[CF]|℃"
    r"|%|pp[mb]|ft|psi|rpm|a\.u\.)"
)
_APPENDED = re.compile(rf"(?<=\S)\s*[/,]\s*({_SYMBOL}(?:\^?-?[123]|[²³]|⁻[¹²³])?(?:[/.·* ].*)?)$")


def split_unit(header: str) -> tuple[str, str]:
    """The name and the unit in "T (°C)", "T/°C" or "T, °C". The unit is empty if there is none."""
    bracketed = _BRACKETED.search(header)
    name = header[: bracketed.start()] if bracketed else header
    if appended := _APPENDED.search(name):  # brackets then hold something else, such as a serial number
        return name[: appended.start()], appended[1].strip()
    return name, bracketed[1].strip() if bracketed else ""


def time_unit(text: str) -> str | None:
    """The unit of time that this spells, if any."""
    text = text.lower().partition(" since ")[0].strip(". ")
    return next((unit for unit in (_ABBREVIATIONS.get(text), text, text + "s") if unit in SECONDS), None)
