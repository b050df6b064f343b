"""Numba's compiler, with its cache wherever one can be kept."""

import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numba
from numba.core import event

from pdekern.runtime.options import silent


def cached_njit(signature: Any = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """As `numba.njit(cache=True)`. With nowhere to write, each process compiles for itself."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(signature, cache=True, **options)(function)
        except RuntimeError:  # Numba found no folder for its cache
            return numba.njit(signature, **options)(function)

    return decorate


class _FirstCompilation(event.Listener):
    def __init__(self, progress: Callable[[str], None]) -> None:
        self.progress, self.thread, self.told = progress, threading.get_ident(), False

    def on_start(self, started: event.Event) -> None:
        home = started.data["dispatcher"].py_func.__module__
        if self.told or threading.get_ident() != self.thread:
            return
        if self.progress is not silent and home.startswith("pdekern"):
            self.told = True
            self.progress("compiling machine code, which takes some seconds and is then kept")
        elif home.startswith("pdekern."):  # the longest wait, and once only, so it is told of unasked
            self.told = True
            print("pdekern: compiling its solver on first use, which takes some seconds", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        """Numba requires it."""


def announced(progress: Callable[[str], None]) -> AbstractContextManager[object]:
    """Tell of it, once, if Numba has to compile."""
    return event.install_listener("numba:compile", _FirstCompilation(progress))


arithmetic = cached_njit(fastmath={"contract"}, error_model="numpy", nogil=True)
# Numba tests a signed index for being negative, and that keeps a loop from being vectorised.
index: Any = numba.uint64
