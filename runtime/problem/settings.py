"""Checks on the values of a method's settings."""

from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

from pdekern.errors import DataError


def whole(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise DataError(f"'{name}' must be a whole number from {least} to {most}, not {value!r}.")
    return int(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise DataError(f"'{name}' cannot be {value!r}. Choose from: {', '.join(choices)}.")
    return value


def require_level(level: float | str) -> None:
    """Refuses what is no probability for an interval, such as a parameter's name."""
    if isinstance(level, str):
        raise DataError(f"interval() takes a level. For one parameter, write interval()[{level!r}].")
    if not 0 < level < 1:
        raise DataError(f"the level of an interval lies between 0 and 1, as 0.95 does, and {level} does not.")


def is_size(value: object) -> bool:
    """Whether it is a finite number from 0 up."""
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < np.inf
