"""Linear algebra on one thread, and separate tasks on several.

NumPy and SciPy each bring a pool that spins while the other works, which costs more than a second core
gains at these sizes. One thread also makes a result the same on any number of cores.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401 (its library must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

from pdekern.runtime.numerics.progress import counted

_WORTH_THREADS = 0.04  # seconds of work, against the hundredth that joblib takes to gather results
_MOST_THREADS = 8  # unless more are asked for, since each task may hold 300 MB

T = TypeVar("T")


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def process_wide(setting: Callable[[], AbstractContextManager]) -> Callable[[], AbstractContextManager]:
    """A context that threads share: the first caller in enters it, and the last one out leaves it."""
    lock, stack, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                stack.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    stack.close()

    return shared


@process_wide
def one_thread() -> AbstractContextManager:
    return _controller().limit(limits=1, user_api="blas")


def side_by_side(tasks: Sequence[Callable[[], None]], stage: str) -> None:
    """Run like tasks that release the GIL: on every core, if the first shows that to be worth it."""
    began = time.perf_counter()
    for task in tasks[:1]:
        task()
    if (time.perf_counter() - began) * (len(tasks) - 1) < _WORTH_THREADS:
        for task in tasks[1:]:
            task()
        return
    from joblib import Parallel, delayed

    parallel = Parallel(-1, require="sharedmem", return_as="generator")
    list(counted(parallel(delayed(task)() for task in tasks[1:]), stage, len(tasks) - 1))


def distributed(tasks: Sequence[Callable[[], T]], stage: str = "windows") -> list[T]:
    """The results of tasks that pickle and release the GIL: on joblib's chosen back end, or on threads."""
    if len(tasks) < 2:
        return [task() for task in tasks]
    from joblib import cpu_count, delayed
    from joblib.parallel import get_active_backend

    threads = getattr(get_active_backend(prefer="threads")[0], "uses_threads", False)
    jobs = get_active_backend()[1] or (min(cpu_count(), _MOST_THREADS) if threads else -1)
    return gathered([delayed(_alone)(task, np.geterr()) for task in tasks], jobs, stage, "threads")


def gathered(calls: Sequence[Any], jobs: int, stage: str, prefer: str | None = None) -> list[Any]:
    """The results of joblib's delayed calls, counted as they come if the back end can give them so."""
    from joblib import Parallel
    from joblib.parallel import get_active_backend

    if not get_active_backend(prefer=prefer)[0].supports_return_generator:
        return Parallel(jobs, prefer=prefer)(calls)
    return list(counted(Parallel(jobs, prefer=prefer, return_as="generator")(calls), stage, len(calls)))


def _alone(task: Callable[[], T], errors: dict) -> T:
    with one_thread(), np.errstate(**errors):
        return task()
