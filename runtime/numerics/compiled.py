"""Numba's compiler, with its cache wherever one can be kept."""

import hashlib
import inspect
import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import is_jitted

from pdekern.runtime.numerics.progress import silent


def cached_njit(signature: Any = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """As `numba.njit(cache=True)`. With nowhere to write, or no room, each process compiles for itself."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = numba.njit(**options)(function)
        if dispatcher is function:  # under NUMBA_DISABLE_JIT
            return dispatcher
        with suppress(RuntimeError, OSError):  # Numba found no folder for its cache, or there is no source
            dispatcher._cache = _Cache(function)
        if signature is not None:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    return decorate


class _Cache(FunctionCache):
    """Machine code holds copies of what it calls, but Numba checks it against the caller's file alone."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _fingerprint(sys.modules[function.__module__])

    def save_overload(self, signature: Any, code: Any) -> None:
        try:
            super().save_overload(signature, code)
        except OSError:
            with suppress(OSError):  # the index is written first, and may now name an older version's code
                os.remove(self._cache_file._index_path)


@cache
def _fingerprint(module: ModuleType) -> str:
    """A digest of a module's source, of this file's options, and of the code and numbers that it imports."""
    digest = hashlib.sha256(Path(inspect.getfile(module)).read_bytes() + Path(__file__).read_bytes())
    package = module.__name__.partition(".")[0] + "."
    for value in list(vars(module).values()):
        if isinstance(value, int | float):
            digest.update(repr(value).encode())
        elif is_jitted(value) and value.py_func.__module__ != module.__name__:
            digest.update(_fingerprint(sys.modules[value.py_func.__module__]).encode())
        elif (
            inspect.ismodule(value) and value.__name__.startswith(package) and not hasattr(value, "__path__")
        ):
            digest.update(_fingerprint(value).encode())
    return digest.hexdigest()


class _FirstCompilation(event.Listener):
    printed = False  # the solver's is the longest wait, so it is told of unasked, once in a process

    def __init__(self, progress: Callable[[str], None]) -> None:
        self.progress, self.thread, self.told = progress, threading.get_ident(), False

    def on_start(self, started: event.Event) -> None:
        home = started.data["dispatcher"].py_func.__module__
        if self.told or threading.get_ident() != self.thread:
            return
        if self.progress is not silent and home.startswith("pdekern"):
            self.told = True
            self.progress("compiling machine code, which takes some seconds and is then kept")
        elif home.startswith("pdekern.") and not _FirstCompilation.printed:
            _FirstCompilation.printed = True
            print("pdekern: compiling its solver on first use, which takes some seconds", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        """Numba requires it."""


def announced(progress: Callable[[str], None]) -> AbstractContextManager[object]:
    """Tell of it, once, if Numba has to compile."""
    return event.install_listener("numba:compile", _FirstCompilation(progress))


_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
arithmetic = cached_njit(nogil=True, **_OPTIONS)
# For what only compiled code calls. A wrapper for Python would take as long to compile as the routine.
_UNWRAPPED: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
subroutine = numba.njit(**_UNWRAPPED)
# Numba tests a signed index for being negative, and that keeps a loop from being vectorised.
index: Any = numba.uint64
