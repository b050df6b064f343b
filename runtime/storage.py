"""Findings as plain data (dicts, lists, text, numbers and arrays), and back.

Its keys are the saved format.
"""

from copy import copy
from dataclasses import asdict
from types import ModuleType
from typing import Any

import numpy as np

from pdekern.runtime.karhunen_loeve import Process
from pdekern.runtime.kernel_algebra import Factor, KernelField, Rows
from pdekern.runtime.measurements import Logged, Run, Series
from pdekern.runtime.outcome import Field, Notice, Outcome
from pdekern.runtime.pigpi_field import ReducedField
from pdekern.runtime.pigpi_rows import Processes
from pdekern.runtime.problem import Problem
from pdekern.runtime.regression_outcome import Mixture
from pdekern.runtime.spline.field import SplineField
from pdekern.runtime.spline.mesh import Mesh
from pdekern.runtime.spline.space import Space
from pdekern.runtime.spline.structure import Structure
from pdekern.runtime.study import Findings, Study

Plain = dict[str, Any]
_OUTCOME = ("method", "solver", "params", "cov", "open_directions", "freedom", "noise")


def pack_run(run: Run) -> Plain:
    return asdict(run)


def unpack_run(plain: Plain) -> Run:
    given = {
        name: Logged(**value) if isinstance(value, dict) else value for name, value in plain["given"].items()
    }
    return Run(plain["label"], tuple(Series(**series) for series in plain["series"]), given)


def pack_findings(findings: Findings) -> Plain:
    outcome = findings.outcome
    return {key: getattr(outcome, key) for key in _OUTCOME} | {
        "warnings": [asdict(notice) for notice in outcome.warnings],
        "bounds": np.array([findings.problem.lower, findings.problem.upper]),
        "noise_parameters": findings.noise_parameters,
        "fields": [_pack_field(run.field) for run in findings.runs],
    }


def unpack_findings(module: ModuleType, runs: tuple[Run, ...], plain: Plain) -> Findings:
    study = Study(module, runs)
    fields = [
        _unpack_field(part.problem, field) for part, field in zip(study.parts, plain["fields"], strict=True)
    ]
    outcome = Outcome(
        **{key: plain[key] for key in _OUTCOME},
        field=fields[0],
        warnings=tuple(Notice(**notice) for notice in plain["warnings"]),
    )
    whole = study.whole([observed for part in study.parts for observed in part.problem.observed])
    whole.lower, whole.upper = plain["bounds"]
    shares = tuple(part.share(outcome, field) for part, field in zip(study.parts, fields, strict=True))
    return Findings(
        study, whole, outcome, shares, {k: tuple(v) for k, v in plain["noise_parameters"].items()}
    )


def _pack_field(field: Field) -> Plain:
    if isinstance(field, SplineField):
        structure = field.space.structure
        return {
            "kind": "spline",
            "box": structure.problem.box,
            "params": structure.params,
            "breaks": field.space.mesh.breaks,
            "arrays": [field.mean, field.spread, field.slopes],
            "corrections": [[space.mesh.breaks, *arrays] for space, *arrays in field.corrections],
        }
    if isinstance(field, KernelField):
        factor = field.factor
        return {
            "kind": "kernel",
            "rows": asdict(factor.rows),
            "factor": [factor.hyper, factor.slack, factor.noise],
            "means": field.means,
            "weights": field.weights,
        }
    if isinstance(field, Mixture):
        return {"kind": "mixture", "members": [_pack_field(member) for member in field.members]}
    assert isinstance(field, ReducedField)
    return {
        "kind": "reduced",
        "terms": field.processes.terms,
        "members": [[one.hyper, one.mean, one.points, one.weights] for one in field.processes.members],
        "arrays": [field.z, field.root, field.z_by_params, field.amplitude],
    }


def _unpack_field(problem: Problem, plain: Plain) -> Field:
    if plain["kind"] == "spline":
        roomier = copy(problem)
        roomier.box = plain["box"]
        structure = Structure(roomier, plain["params"])

        def space(breaks: list[np.ndarray]) -> Space:
            return Space(structure, Mesh(tuple(breaks), ()))

        mean, spread, slopes = plain["arrays"]
        corrections = tuple(
            (space(breaks), change, absorbed) for breaks, change, absorbed in plain["corrections"]
        )
        return SplineField(space(plain["breaks"]), mean, spread, slopes, corrections)
    if plain["kind"] == "kernel":
        rows = Rows(**plain["rows"])
        field = KernelField(
            Factor(problem.module, rows, *plain["factor"]), plain["means"], np.zeros(rows.slopes.shape[1])
        )
        field.weights = plain["weights"]
        return field
    if plain["kind"] == "mixture":
        return Mixture([_unpack_field(problem, member) for member in plain["members"]])  # type: ignore[misc]
    members = [Process(problem.module, *member) for member in plain["members"]]
    return ReducedField(Processes(plain["terms"], members), *plain["arrays"])
