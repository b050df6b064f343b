"""The line of progress that a long call shows at a terminal or in a notebook."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from time import monotonic
from typing import ParamSpec, TypeVar

from pdekern.runtime.numerics.progress import Progress, duration, silent, watched

P = ParamSpec("P")
T = TypeVar("T")

UNASKED = 2.0  # seconds that a call runs before it shows its progress unasked
_REDRAW = 0.25  # seconds

_drawing = threading.Lock()  # there is room for one line


def shows_progress(function: Callable[P, T]) -> Callable[P, T]:
    """For a public call with a keyword `progress`, which it then always receives as a function."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with ExitStack() as stack:
            given = keywords.get("progress")
            if given is None and is_interactive():
                given = stack.enter_context(status_line(UNASKED))
            progress: Progress = given or silent  # type: ignore[assignment]
            keywords["progress"] = progress
            with watched(progress):
                return function(*arguments, **keywords)

    return call


def is_interactive() -> bool:
    """Whether someone is likely to be looking at standard error. A worker leaves it to its parent."""
    workers = sys.modules.get("multiprocessing")
    if threading.current_thread() is not threading.main_thread() or (workers and workers.parent_process()):
        return False
    with suppress(AttributeError, ValueError):  # there may be no stream, or a closed one
        return _is_notebook() or sys.stderr.isatty()
    return False


def _is_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


@contextmanager
def status_line(delay: float) -> Iterator[Progress]:
    """After `delay` seconds, the latest message and the time so far stand on one line, until the end."""
    if not _drawing.acquire(blocking=False):
        yield silent
        return
    latest, began, finished, stream = "working", monotonic(), threading.Event(), sys.stderr

    def note(message: str) -> None:
        nonlocal latest
        latest = message

    def write(text: str) -> None:
        with suppress(OSError, ValueError):  # a terminal that has gone must not cost the result
            stream.write(text)
            stream.flush()

    def draw() -> None:
        # A thread draws, so that the clock also runs through a stage that sends no message.
        width = 0
        while not finished.wait(_REDRAW if width else delay):
            text = " ".join(f"pdekern, {duration(monotonic() - began)}: {latest}".split())[: _columns() - 1]
            write(f"\r{text:{min(width, _columns() - 1)}}")
            width = max(width, len(text))
        if width:
            write(f"\r{'':{min(width, _columns() - 1)}}\r")

    thread = threading.Thread(target=draw, name="pdekern progress", daemon=True)
    try:
        thread.start()
        yield note
    finally:
        finished.set()
        _drawing.release()
        if thread.is_alive():
            thread.join()


def _columns() -> int:
    """A line that wrapped could not be drawn over."""
    if not _is_notebook():
        with suppress(AttributeError, OSError, ValueError):
            if columns := os.get_terminal_size(sys.stderr.fileno()).columns:
                return columns
    return shutil.get_terminal_size((120, 24)).columns
