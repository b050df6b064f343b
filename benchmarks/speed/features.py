"""Each feature, at a usual size and at ten times that, through Python and the command line.

Times are processor seconds on one core, so that other work on the machine counts for little.
"""

import os
import resource
import time
from functools import partial

import numpy as np
import pandas as pd
from contest import digits, measured
from feature_jobs import JOBS
from fits import command

HEADER = (
    *("Feature", "Rows", "Warm, s", "Cold, s", "Peak, MB"),
    *("Command, warm, s", "Command, cold, s", "Command, MB", "Growth", "Error"),
)
_PATIENCE = 0.5  # seconds of repeats
_CHOSEN, _NOISE = 12, 0.01  # of a design


def written(table, path):
    if path.suffix == ".nc":
        table.to_netcdf(path)
        return path, int(table.count())
    frame = pd.DataFrame(table)
    (frame.to_excel if path.suffix == ".xlsx" else frame.to_csv)(path, index=False)
    return path, len(frame)


def in_python(job, path, inputs):
    """The work, which returns the largest error of a parameter in its standard deviations."""
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    import pdekern

    call = partial(getattr(pdekern, job.verb), inputs=inputs, **job.options)
    arguments = {
        "design": (job.model, job.truth, path, _CHOSEN, {"u": _NOISE}),
        "discover": (path, job.model),
    }.get(job.verb, (job.model, path))

    def work():
        found = call(*arguments)
        if job.truth and job.verb != "design":
            return max(abs(found.params[name] - true) / found.sd[name] for name, true in job.truth.items())

    return work


def on_command_line(job, path, inputs):
    os.environ |= dict.fromkeys(["LOKY_MAX_CPU_COUNT", "OPENBLAS_NUM_THREADS"], "1")
    words = [path, job.model] if job.verb == "discover" else [*np.atleast_1d(job.model), path]
    words += [f"--input={name}={file}" for name, file in inputs.items()]
    words += [f"--{name}={value}" for name, value in job.options.items()]
    if job.verb == "design":
        words += [f"--count={_CHOSEN}", f"--noise=u={_NOISE}"]
        words += [f"--set={name}={value}" for name, value in job.truth.items()]
    return command("-m", "pdekern", job.verb, *words)


def time_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def prepared(name, size, folder):
    """The arguments of `in_python`, and the table's rows."""
    job = JOBS[name](np.random.default_rng(0), size)
    path, rows = written(job.table, folder / f"{name}{size}{job.ending}")
    inputs = {key: written(one, folder / f"{name}{size}-{key}.csv")[0] for key, one in job.inputs.items()}
    return (job, path, inputs), rows


def table(problems, folder, names=()):
    yield HEADER
    for name in names or JOBS:
        usual = None
        for size in (1, 10):
            arguments, rows = prepared(name, size, folder)
            if not usual:
                in_python(*arguments)()  # so that no row pays for compiling a solver, which is done once
            cold, warm, peak, error = measured(partial(in_python, *arguments), time.process_time, _PATIENCE)
            first, later, most, _ = measured(
                partial(on_command_line, *arguments), time_of_children, _PATIENCE
            )
            python, shell = (digits(warm), digits(cold), f"{peak:.0f}"), (digits(later), digits(first))
            growth, error = f"{warm / usual:.1f}" if usual else "", "" if error is None else f"{error:.1f}"
            yield "" if usual else f"`{name}`", f"{rows:,}", *python, *shell, f"{most:.0f}", growth, error
            usual = usual or warm
