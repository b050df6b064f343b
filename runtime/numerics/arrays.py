"""The type of an array."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]  # of floats, unless a name or a comment says indices or flags
