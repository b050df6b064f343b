"""The type of an array."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]  # of floats, unless a name or a comment says indices or flags


def slices(sizes: Iterable[int]) -> list[slice]:
    """Of consecutive parts that have these sizes."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
