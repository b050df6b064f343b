"""Measured values, as the runtime receives them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Series:
    """The readings of one field or `let`: finite numbers, in any order, with sites free to repeat."""

    name: str
    points: Array  # (rows, coordinates)
    values: Array  # (rows,)
