"""One model fitted to many tables."""

import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import joblib
import pandas as pd

from pdekern.api import checked_seed, fit_reading
from pdekern.errors import DataError, Error, FitError
from pdekern.layout import layout_of
from pdekern.model import Model, compile
from pdekern.runtime.methods.dispatch import checked_settings
from pdekern.runtime.numerics.progress import Count, silent, watched
from pdekern.runtime.problem.options import Options
from pdekern.status import shows_progress
from pdekern.tables import Reading, read_measurements


@shows_progress
def fit_many(
    model: str | os.PathLike[str] | Model,
    data: Any,
    by: str | None = None,
    method: str = "auto",
    seed: int = 0,
    *,
    solver: str | None = None,
    kernel: str | None = None,
    columns: Mapping[str, str | int | None] | None = None,
    date_format: str | None = None,
    table: int | str | None = None,
    inputs: Mapping[str, Any] | None = None,
    jobs: int = -1,
    progress: Callable[[str], None] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """A row for each value of the column `by`, or for each table in a list.

    Each parameter gets its estimate, `.sd`, `.lower` and `.upper`. A fit that fails leaves its row blank,
    with the cause under `error`. The fits run on joblib's current back end, on `jobs` workers.
    """
    settings, seed, report = checked_settings(method, settings), checked_seed(seed), progress or silent
    if jobs == 0:
        raise DataError("'jobs' is a number of workers, or -1 for one on each core, and cannot be 0.")
    model = compile(model, kernel)
    layout = layout_of(model.module, date_format, table)
    if by is None:
        if not isinstance(data, Sequence) or isinstance(data, str):
            raise DataError(
                "name the column that tells the tables apart, as in by='well', or pass a list of tables."
            )
        if not data:
            raise DataError("there are no tables in the list.")
        labels, readings = (
            list(map(str, range(len(data)))),
            [attempt(read_measurements, one, layout, columns, inputs) for one in data],
        )
    elif layout.runs:
        raise DataError(
            "'by' fits each group alone, and 'runs by' fits them together. "
            "Keep one of the two, or pass a list of tables."
        )
    else:
        whole = read_measurements(data, replace(layout, runs=(by,)), columns, inputs)
        alone = {run.label: replace(whole, runs=(replace(run, label=""),), labels=()) for run in whole.runs}
        blank = DataError("there are no readings: in each of its rows the value or a coordinate is blank.")
        labels, readings = list(whole.labels), [alone.get(label, blank) for label in whole.labels]
    options, rows = Options(seed, model.kernel_named, solver=solver), []
    tasks = (joblib.delayed(_row)(model, reading, method, options, settings) for reading in readings)
    count = Count(len(labels))
    with closing(in_order(tasks, jobs)) as results:
        for label, row in zip(labels, results, strict=True):
            rows.append({by or "table": label} | row)
            count.advance()
            report(f"fitted {count}")
    frame = pd.DataFrame(rows)
    return frame[sorted(frame, key=lambda name: name in ("warnings", "error"))]


def in_order(tasks: Iterable[Any], jobs: int) -> Generator[dict[str, Any]]:
    """In order, and as they come if the back end can give them so, which "multiprocessing" cannot."""
    if not joblib.parallel.get_active_backend()[0].supports_return_generator:
        with ExitStack() as stack:
            with _ctrl_c_ignored():
                parallel = stack.enter_context(joblib.Parallel(jobs))
            yield from parallel(tasks)
        return
    with _ctrl_c_ignored():
        results = joblib.Parallel(jobs, return_as="generator")(tasks)
    for row in results:
        try:
            yield row
        except GeneratorExit:
            with suppress(
                KeyboardInterrupt
            ):  # joblib then stops its workers, with no warning of unused results
                results.throw(KeyboardInterrupt())
            raise


@contextmanager
def _ctrl_c_ignored() -> Iterator[None]:
    """Workers started meanwhile inherit this, and so leave Ctrl-C to their parent and print no traceback."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _row(
    model: Model, reading: Reading | Error, method: str, options: Options, settings: dict[str, Any]
) -> dict[str, Any]:
    fit: Any = reading
    if not isinstance(reading, Error):
        # The other cores have fits of their own, and the count of those is the progress.
        with joblib.parallel_config(backend="sequential"), watched(silent):
            fit = attempt(fit_reading, model, reading, method, options, settings)
    if isinstance(fit, Error):
        return {"warnings": "", "error": str(fit)}
    row: dict[str, Any] = {}
    for name, (lower, upper) in fit.interval().items():
        row |= {
            name: fit.params[name],
            f"{name}.sd": fit.sd[name],
            f"{name}.lower": lower,
            f"{name}.upper": upper,
        }
    row |= {f"{name}.noise": sd for name, sd in fit.noise.items()}
    return row | {"warnings": " ".join(notice.code for notice in fit.warnings), "error": ""}


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Error as error:
        return error
    except Exception as error:  # whatever one table does, it must not cost the others their fits
        return FitError(f"{type(error).__name__}: {error}")
