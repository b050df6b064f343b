"""Rival models fitted to one table, and weighed by their evidence."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
import pandas as pd
from scipy.special import softmax

from pdekern.api import checked_seed, fit_reading
from pdekern.errors import DataError, Error
from pdekern.layout import layout_of
from pdekern.many import attempt, in_order
from pdekern.model import Model, compile
from pdekern.runtime.numerics.progress import counted, silent
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.spec import spec_of
from pdekern.runtime.solvers.select import SOLVERS
from pdekern.status import shows_progress
from pdekern.tables import Reading, read_measurements

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, Any]
_OUTDONE = 7.0  # in log evidence and in log likelihood: odds of a thousand, owed to the fit and not the prior
_COLUMNS = [
    "probability",
    "log_evidence",
    "log_likelihood",
    "parameters",
    "solver",
    "equation",
    "warnings",
    "error",
]


class Comparison(pd.DataFrame):
    """The table that `pdekern.compare` gives."""

    def plot(self) -> "Figure":
        """Each model's probability, and how far its evidence is behind the best."""
        from pdekern.plots.choices import plot_comparison

        return plot_comparison(self)


@shows_progress
def compare(
    models: Mapping[str, str | os.PathLike[str] | Model] | Sequence[str | os.PathLike[str] | Model],
    data: Any,
    seed: int = 0,
    *,
    solver: str | None = None,
    columns: Mapping[str, str | int | None] | None = None,
    date_format: str | None = None,
    table: int | str | None = None,
    inputs: Mapping[str, Any] | None = None,
    jobs: int = -1,
    progress: Callable[[str], None] | None = None,
) -> Comparison:
    """A row for each model by its name, best first, with its `probability` if all were equally likely before.

    A model that cannot be fitted comes last, with no probability and with the cause under `error`. If the
    best has `misfit` among its `warnings`, none describes the data. The fits run on `jobs` workers.
    """
    seed, report, named = checked_seed(seed), progress or silent, _named(models)
    if jobs == 0:
        raise DataError("'jobs' is a number of workers, or -1 for one on each core, and cannot be 0.")
    if solver not in (None, *SOLVERS):
        raise DataError(f"there is no solver {solver!r}. Choose from: {', '.join(SOLVERS)}.")
    report("compiling the models")
    compiled = {name: attempt(compile, model) for name, model in named.items()}
    sound = [model for model in compiled.values() if not isinstance(model, Error)]
    known = {
        name for model in sound for name in (*layout_of(model.module).names, *layout_of(model.module).shapes)
    }

    def read(model: Model) -> tuple[Model, Reading]:
        """Without the columns and inputs that only other models have."""
        layout = layout_of(model.module, date_format, table)
        others = known - {*layout.names, *layout.shapes}
        own = [
            {k: v for k, v in given.items() if k not in others} if isinstance(given, Mapping) else given
            for given in (columns, inputs)
        ]
        return model, read_measurements(data, layout, *own)

    prepared: dict[str, Any] = {
        name: model if isinstance(model, Error) else attempt(read, model) for name, model in compiled.items()
    }
    rows = {name: {"error": str(one)} for name, one in prepared.items() if isinstance(one, Error)}
    if len(rows) == len(prepared):
        raise next(iter(prepared.values()))
    prepared = {name: one for name, one in prepared.items() if name not in rows}
    _require_same_readings({name: reading for name, (_, reading) in prepared.items()})

    def fitted(names: Sequence[str], chosen: str | None) -> dict[str, Row]:
        tasks = (
            joblib.delayed(_row)(*prepared[name], Options(seed, solver=chosen, comparable=True))
            for name in names
        )
        with closing(in_order(tasks, jobs if len(names) > 1 else 1)) as results:
            each = zip(names, counted(results, "fitting the models", len(names)), strict=True)
            return {name: row for name, row in each if not report(f"fitted {name}")}

    rows |= fitted(list(prepared), solver)
    # What the conditions leave free has another prior on each solver, which must not decide the ranking.
    used = {name: row["solver"] for name, row in rows.items() if not row["error"]}
    if len(set(used.values())) > 1 and any(rows[name]["free"] for name in used):
        for common in sorted(set(used.values()), key=lambda one: one != "kernel"):
            again = fitted([name for name, own in used.items() if own != common], common)
            if not any(row["error"] for row in again.values()):
                rows |= again
                break
        else:
            for name in used:
                rows[name]["warnings"] = f"{rows[name]['warnings']} approximate".strip()
    frame = pd.DataFrame([rows[name] for name in named], pd.Index(list(named), name="model"), _COLUMNS)
    frame = frame.fillna(dict.fromkeys(_COLUMNS[4:], "")).astype(
        dict.fromkeys(_COLUMNS[:3], float) | {"parameters": "Int64"}
    )
    if (good := frame["log_evidence"].notna()).any():
        frame.loc[good, "probability"] = softmax(frame.loc[good, "log_evidence"].to_numpy())
        _mark_outdone(frame)
    return Comparison(frame.sort_values("log_evidence", ascending=False, kind="stable"))


def _mark_outdone(frame: pd.DataFrame) -> None:
    """A model's error can pass for correlated noise, until another model shows that it is none."""
    best = frame.loc[frame["log_evidence"].idxmax()]
    behind = [best[column] - frame[column] > _OUTDONE for column in ("log_evidence", "log_likelihood")]
    unmarked = behind[0] & behind[1] & ~frame["warnings"].str.contains("misfit")
    frame.loc[unmarked, "warnings"] = (frame.loc[unmarked, "warnings"] + " misfit").str.strip()


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Sequence) and not isinstance(models, str):
        models = {one.text if isinstance(one, Model) else str(one): one for one in models}
    if not isinstance(models, Mapping) or len(models) < 2:
        raise DataError(
            "give two models or more, as in {'diffusion': 'u_t = D*u_xx', 'decay': 'u_t = D*u_xx - k*u'}."
        )
    return dict(models)


def _require_same_readings(readings: Mapping[str, Reading]) -> None:
    """Evidence for different data cannot be compared."""

    def values(reading: Reading) -> np.ndarray:
        return np.sort(np.concatenate([series.values for run in reading.runs for series in run.series]))

    (first, usual), *others = readings.items()
    for name, reading in others:
        if not np.array_equal(values(usual), values(reading)):
            read = [
                ", ".join(dict.fromkeys(s.name for run in one.runs for s in run.series))
                for one in (usual, reading)
            ]
            raise DataError(
                f"the models must explain the same readings, but {first!r} reads {len(values(usual))} of "
                f"{read[0]} and {name!r} reads {len(values(reading))} of {read[1]}. Drop the columns that "
                "only one explains."
            )


def _row(model: Model, reading: Reading, options: Options) -> Row:
    def row() -> Row:
        if spec_of(model.module).has_population:
            raise DataError(
                "a population has no evidence to compare. Give its prior numbers, or leave it out."
            )
        fit = fit_reading(model, reading, "auto", replace(options, kernel_named=model.kernel_named), {})
        peak = fit.findings.outcomes[0].peak
        return {
            "log_evidence": fit.log_evidence,
            "log_likelihood": fit.log_likelihood,
            "parameters": len(fit.findings.study.parameters.names),
            "solver": fit.solver,
            "equation": "; ".join(line.partition("#")[0].strip() for line in fit.equation.splitlines()),
            "warnings": " ".join(notice.code for notice in fit.warnings),
            "error": "",
            "free": not peak or bool(peak.laplace.iterate.solver.free_axes),
        }

    with joblib.parallel_config(backend="sequential"):  # the other cores have fits of their own
        found = attempt(row)
    return {"error": str(found)} if isinstance(found, Error) else found
