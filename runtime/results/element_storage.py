"""A field on finite elements as plain data, and back. The keys are part of the saved format."""

from dataclasses import astuple, replace
from typing import Any

from pdekern.runtime.gp.fields import Field
from pdekern.runtime.gp.prior import FunctionPrior
from pdekern.runtime.gp.traces import Surface
from pdekern.runtime.numerics.scattered import Scattered
from pdekern.runtime.problem.functions import cubics
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.elements.chart import Chart
from pdekern.runtime.solvers.elements.elements import Elements
from pdekern.runtime.solvers.elements.field import ElementField
from pdekern.runtime.solvers.elements.mesh import Mesh
from pdekern.runtime.solvers.elements.missing import Missing
from pdekern.runtime.solvers.elements.plane import Plane
from pdekern.runtime.solvers.elements.space import Space
from pdekern.runtime.solvers.elements.state import Discrete
from pdekern.runtime.solvers.elements.structure import Structure
from pdekern.runtime.solvers.elements.system import System
from pdekern.runtime.solvers.elements.triangulation import Triangulation
from pdekern.runtime.solvers.elements.walls import Walls


def pack_elements(field: Field) -> dict[str, Any]:
    assert isinstance(field, ElementField)
    discrete, missing, mesh = field.discrete, field.discrete.missing, field.discrete.space.elements.mesh
    spaces = [discrete.space, *(space for space, _ in field.corrections)]
    return {
        "kind": "elements",
        "box": discrete.problem.box,
        "chart": [mesh.chart.core, mesh.chart.units, mesh.chart.infinite],
        "mesh": [astuple(mesh.plane.triangulation), mesh.plane.shapes, mesh.layers],
        "spaces": [[space.elements.degrees, space.breaks] for space in spaces],
        "arrays": [discrete.unknowns, discrete.field, discrete.free, field.mean, field.following],
        "corrections": [correction for _, correction in field.corrections],
        "slots": missing.slots,
        "traces": [[list(map(_pack_trace, prior.traces)), prior.unit] for prior in missing.priors],
    }


def unpack_elements(problem: Problem, plain: dict[str, Any]) -> ElementField:
    structure = Structure(problem := replace(problem, box=plain["box"]))
    (triangulation, shapes, layers), (unknowns, field, free, mean, following) = plain["mesh"], plain["arrays"]
    mesh = Mesh(Chart(structure.axes, *plain["chart"]), Plane(Triangulation(*triangulation), shapes), layers)
    space, *finer = (Space(Elements(structure, mesh, tuple(own)), breaks) for own, breaks in plain["spaces"])
    priors = tuple(
        FunctionPrior(problem.spec, tuple(_unpack_trace(*one) for one in traces), problem.widths, unit)
        for traces, unit in plain["traces"]
    )
    missing = Missing(tuple(map(tuple, plain["slots"])), priors)
    discrete = Discrete(
        problem, unknowns, System(space, Walls(space.elements, problem)), field, missing, free
    )
    return ElementField(discrete, mean, following, tuple(zip(finer, plain["corrections"], strict=True)))


def _pack_trace(trace: Surface) -> list[Any]:
    *in_time, nodes = trace.bases
    scattered = [nodes.nodes, nodes.units, nodes.periods, nodes.spacing]
    return [trace.orders, trace.point, trace.axes, [basis.breaks for basis in in_time], scattered]


def _unpack_trace(orders: list, point: Any, axes: list, in_time: list, scattered: list) -> Surface:
    return Surface(
        tuple(orders), point, tuple(map(tuple, axes)), (*map(cubics, in_time), Scattered(*scattered))
    )
