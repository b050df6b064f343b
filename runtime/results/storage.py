"""Findings as plain data (dicts, lists, text, numbers, arrays), and back. The keys are the saved format."""

from dataclasses import asdict, astuple, replace
from typing import Any

import numpy as np

from pdekern.runtime.gp.dense import Factor, KernelField, Rows
from pdekern.runtime.gp.ensemble import Ensemble
from pdekern.runtime.gp.exact import ExactField
from pdekern.runtime.gp.exact import Process as ExactProcess
from pdekern.runtime.gp.fields import Field, Mixture
from pdekern.runtime.gp.karhunen_loeve import Process
from pdekern.runtime.gp.reduced import Processes, ReducedField
from pdekern.runtime.numerics.arrowhead import Arrowhead
from pdekern.runtime.problem.data import Logged, Run, Series
from pdekern.runtime.problem.functions import Curve, cubics, quintics
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.format1 import Cosines
from pdekern.runtime.results.outcome import Estimate, Findings, Notice, Outcome
from pdekern.runtime.solvers.kernel.field import Piece, WindowedField
from pdekern.runtime.solvers.kernel.tiling import Tiling
from pdekern.runtime.solvers.ordinary.solver import DeferredField
from pdekern.runtime.solvers.spline.field import SplineField
from pdekern.runtime.solvers.spline.mesh import Mesh
from pdekern.runtime.solvers.spline.solver import SplineSolver
from pdekern.runtime.solvers.spline.space import Space
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.volumes.grid import Grid

Plain = dict[str, Any]
_OUTCOME = ("params", "cov", "unidentified", "freedom", "weight", "inflation")
_FINDINGS = ("method", "solver", "noise", "log_likelihood")


def unpack_run(plain: Plain) -> Run:
    given = {
        name: Logged(**value) if isinstance(value, dict) else value for name, value in plain["given"].items()
    }
    return Run(plain["label"], tuple(Series(**series) for series in plain["series"]), given)


def pack_findings(findings: Findings) -> Plain:
    study = findings.study
    return {key: getattr(findings, key) for key in _FINDINGS} | {
        "warnings": [asdict(notice) for notice in findings.warnings],
        "estimates": {name: asdict(estimate) for name, estimate in findings.estimates.items()},
        "log_evidence": findings.log_evidence,
        "inclusion": dict(findings.inclusion),
        "shape": study.spec.shape,
        "bounds": np.array([study.parameters.lower, study.parameters.upper]),
        "straight": all(one.is_straight for part in study.parts for one in part.problem.inputs),
        "parts": [[p.label, p.problem.box, p.problem.constraints, p.problem.scales] for p in study.parts],
        "outcomes": [
            {key: getattr(outcome, key) for key in _OUTCOME}
            | {"cov": asdict(outcome.cov) if isinstance(outcome.cov, Arrowhead) else outcome.cov}
            | {"fields": list(map(_pack_field, outcome.fields))}
            | {"bases": [_pack_bases(curve) for curve in outcome.study.first.curves]}
            for outcome in findings.outcomes
        ],
    }


def unpack_findings(study: Study, plain: Plain) -> Findings:
    study = study.mapped(lambda problem: problem.with_inputs(Input.straight)) if plain["straight"] else study
    study = study if plain.get("shape") is None else study.with_shape(plain["shape"])
    runs = {part.label: part for part in study.parts}
    parts = tuple(
        replace(
            runs[label], problem=replace(runs[label].problem, box=box, constraints=tuple(used), scales=scales)
        )
        for label, box, used, scales in plain["parts"]
    )
    study, outcomes = replace(study, parts=parts, parameters=study.parameters.within(*plain["bounds"])), []
    for one in plain["outcomes"]:
        pairs = zip(study.first.curves, one["bases"], strict=True)
        curves = [_unpack_bases(study.spec, curve, *bases) for curve, bases in pairs]
        own = study.with_problems([part.problem.with_curves(curves) for part in study.parts])
        fields = tuple(
            _unpack_field(part.problem, field) for part, field in zip(own.parts, one["fields"], strict=True)
        )
        one = one | {"cov": Arrowhead(**one["cov"])} if isinstance(one["cov"], dict) else one
        outcomes.append(Outcome(own, fields=fields, **{key: one[key] for key in _OUTCOME}))
    return Findings(
        outcomes=tuple(outcomes),
        estimates={name: Estimate(**estimate) for name, estimate in plain["estimates"].items()},
        warnings=tuple(Notice(**notice) for notice in plain["warnings"]),
        log_evidence=plain.get("log_evidence"),
        inclusion=dict(plain.get("inclusion", {})),
        **{key: plain[key] for key in _FINDINGS},
    )


def _pack_bases(curve: Curve) -> list[Any]:
    return [isinstance(curve.bases[0], Cosines), *(basis.breaks for basis in curve.bases)]


def _unpack_bases(spec: Spec, curve: Curve, old: bool, *breaks: np.ndarray) -> Curve:
    if len(breaks) == 1:
        return replace(curve, bases=((Cosines if old else quintics)(breaks[0]),))
    pairs = zip(breaks, curve.declared.axes, strict=True)
    return replace(curve, bases=tuple(cubics(own, spec.coordinates[axis].periodic) for own, axis in pairs))


def _pack_field(field: Field) -> Plain:
    if isinstance(field, SplineField):
        structure = field.space.structure
        return {
            "kind": "spline",
            "box": structure.problem.box,
            "params": structure.params,
            "placed": structure.placed,
            "breaks": field.space.mesh.breaks,
            "motions": [[k, step, space.mesh.breaks] for k, step, space in field.motions],
            "corners": field.space.mesh.corners if isinstance(field.space, Grid) else None,
            "arrays": [field.mean, field.spread, field.jacobian],
            "corrections": [[space.mesh.breaks, *arrays] for space, *arrays in field.corrections],
        }
    if isinstance(field, DeferredField):
        return {"kind": "deferred", "unknowns": field.unknowns.tolist(), "noise": field.noise.tolist()}
    if isinstance(field, KernelField):
        factor = field.factor
        return {
            "kind": "kernel",
            "rows": astuple(factor.rows),
            "factor": [factor.hyper, factor.nugget, factor.noise, factor.correlated],
            "means": field.means,
            "weights": field.weights,
            "floating": field.floating,
        }
    if isinstance(field, WindowedField):
        pieces = [[astuple(p.rows), p.factor, p.means, p.floating, p.weights] for p in field.pieces]
        return {"kind": "windows", "tiling": astuple(field.tiling), "pieces": pieces}
    if isinstance(field, Ensemble):
        rest = [field.target, field.means, field.hyper, field.noise, field.nugget]
        return {"kind": "ensemble", "side": field.side, "rest": rest}
    if isinstance(field, Mixture):
        return {"kind": "mixture", "members": [_pack_field(member) for member in field.members]}
    if isinstance(field, ExactField):
        spec, *prior = vars(field.process).values()
        rest = [field.side, field.weights, field.noise, field.precision, field.neighbours]
        return {"kind": "exact", "own": spec.kernel != "exact", "prior": prior, "rest": rest}
    if not isinstance(field, ReducedField):
        from pdekern.runtime.results.element_storage import pack_elements  # slow to import

        return pack_elements(field)
    return {
        "kind": "reduced",
        "terms": field.processes.terms,
        "members": [[one.hyper, one.mean, one.points, one.weights] for one in field.processes.members],
        "arrays": [field.z, field.root, field.z_by_params, field.amplitude],
    }


def _unpack_field(problem: Problem, plain: Plain) -> Field:
    if plain["kind"] == "spline":
        structure = Structure(replace(problem, box=plain["box"]), plain["params"])
        structure = structure.placed_at(plain["placed" if "placed" in plain else "params"])

        def space(breaks: list[np.ndarray]) -> Space:
            if plain.get("corners") is not None:
                return Grid(structure, Mesh(tuple(breaks), tuple(plain["corners"])))
            return Space(structure, Mesh(tuple(breaks), ()))

        mean, spread, jacobian = plain["arrays"]
        corrections = tuple(
            (space(breaks), change, absorbed) for breaks, change, absorbed in plain["corrections"]
        )
        motions = tuple((k, step, space(breaks)) for k, step, breaks in plain.get("motions", ()))
        return SplineField(space(plain["breaks"]), mean, spread, jacobian, corrections, motions)
    if plain["kind"] == "deferred":
        return DeferredField(
            SplineSolver(0, ()), problem, np.array(plain["unknowns"]), np.array(plain["noise"])
        )
    if plain["kind"] == "kernel":
        rows = Rows(*plain["rows"])
        field = KernelField(
            Factor(problem.spec, rows, *plain["factor"]), plain["means"], np.zeros(rows.jacobian.shape[1])
        )
        field.weights, field.floating = plain["weights"], plain.get("floating")
        return field
    if plain["kind"] == "windows":
        pieces = [Piece(problem.spec, Rows(*rows), *rest) for rows, *rest in plain["pieces"]]
        return WindowedField(Tiling(*plain["tiling"]), pieces)
    if plain["kind"] == "elements":
        from pdekern.runtime.results.element_storage import unpack_elements

        return unpack_elements(problem, plain)
    if plain["kind"] == "ensemble":
        return Ensemble(problem.spec, tuple(plain["side"]), *plain["rest"])
    if plain["kind"] == "mixture":
        return Mixture([_unpack_field(problem, member) for member in plain["members"]])
    if plain["kind"] == "exact":
        spec = problem.spec if plain["own"] else problem.spec.exact
        return ExactField(ExactProcess(spec, *plain["prior"]), *plain["rest"])
    members = [Process(problem.spec, *member) for member in plain["members"]]
    return ReducedField(Processes(plain["terms"], members), *plain["arrays"])
