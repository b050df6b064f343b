"""Arrays that users hand to the designs and the scores."""

from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array


def finite(name: str, given: Any) -> Array:
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        raise DataError(f"'{name}' must be an array of numbers.") from None
    if not np.isfinite(values).all():
        raise DataError(f"'{name}' holds a missing or infinite value. Leave those entries out.")
    return values


def point_rows(name: str, given: Any, dimensions: int | None = None) -> Array:
    """A row for each point. A flat array is points on a line."""
    points = finite(name, given)
    if points.ndim == 1:
        points = points.reshape(len(points), 1 if len(points) else dimensions or 1)
    if points.ndim != 2 or not points.shape[1] or dimensions not in (None, points.shape[1]):
        columns = f"{dimensions} columns" if dimensions else "a column for each coordinate"
        raise DataError(f"'{name}' needs a row for each point and {columns}, not the shape {points.shape}.")
    return points
