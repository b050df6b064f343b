"""Timing each contender in a process of its own."""

import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

HEADER = ("Job", "Code", "Warm, s", "Times the first", "Cold, s", "Peak, MB", "Error")
_PATIENCE = 2.0  # seconds of repeats


@dataclass(frozen=True)
class Contest:
    """A contender is a picklable function that does the imports and the set-up, and returns the work.

    `error` judges what the work returns. If `amount` is given, warm times are for one unit of it.
    Work that is done in another process brings its own `clock`, and may have a `close`.
    """

    job: str
    contenders: dict[str, Callable[[], Callable]]
    error: Callable | None = None
    amount: Callable | None = None
    once: tuple[str, ...] = ()  # contenders too slow to repeat, whose first run stands for a warm one
    clock: Callable[[], float] = time.perf_counter

    def rows(self):
        ours = None
        for name, contender in self.contenders.items():
            cold, warm, peak, result = measured(contender, self.clock, 0 if name in self.once else _PATIENCE)
            warm /= self.amount(result) if self.amount else 1
            job, ours = ("", ours) if ours else (self.job, warm)
            error = self.error(result) if self.error and result is not None else None
            cells = digits(warm), digits(warm / ours), digits(cold), f"{peak:.0f}"
            yield job, name, *cells, "" if error is None else f"{error:.2g}"


def table(contests):
    """From a function that yields contests, one that yields the rows of their table."""

    def rows(*arguments):
        yield HEADER
        for contest in contests(*arguments):
            yield from contest.rows()

    return rows


def digits(value):
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def measured(contender, clock, patience):
    """Cold and warm seconds, peak megabytes and the result. It is repeated for `patience` seconds."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, contender, clock, patience).result()


def _measure(contender, clock, patience):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PDEKERN_CACHE"] = cache
        began = clock()
        os.dup2(2, 1)  # what a rival prints is no part of the table
        work = contender()
        if clock is time.process_time:
            threadpool_limits(1)  # threads that wait would count
        clock = getattr(work, "clock", clock)
        times, result = [clock()], work()
        times.append(clock())
        cold = times[1] - began
        while times[-1] - times[1] < patience:
            result = work()
            times.append(clock())
    getattr(work, "close", lambda: None)()
    for worker in multiprocessing.active_children():  # or this process would wait for joblib's to time out
        worker.terminate()
        worker.join()
    with open("/proc/self/status") as status:  # unlike ru_maxrss, this is not inherited from the parent
        own = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    peak = max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1000
    return cold, float(np.median(np.diff(times)[1 if patience else 0 :])), peak, result
