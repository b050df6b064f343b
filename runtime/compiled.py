"""Numba's compiler, with its cache wherever one can be kept."""

from collections.abc import Callable
from typing import Any

import numba


def cached_njit(signature: Any = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """As `numba.njit(cache=True)`. With nowhere to write, each process compiles for itself."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(signature, cache=True, **options)(function)
        except RuntimeError:  # Numba found no folder for its cache
            return numba.njit(signature, **options)(function)

    return decorate


arithmetic = cached_njit(fastmath={"contract"}, error_model="numpy", nogil=True)
# Numba tests a signed index for being negative, and that keeps a loop from being vectorised.
index: Any = numba.uint64
