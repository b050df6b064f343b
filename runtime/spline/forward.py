"""The solution at known parameters, refined until a finer mesh no longer changes it at the points."""

from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType

import numpy as np
from scipy import sparse

from pdekern.errors import DataError, FitError, ModelError
from pdekern.runtime.binding import Bound
from pdekern.runtime.measurements import Array, Logged, Series
from pdekern.runtime.problem import Problem, box_of
from pdekern.runtime.spline.field import SplineField
from pdekern.runtime.spline.mesh import first_mesh
from pdekern.runtime.spline.readings import Reader, Readings
from pdekern.runtime.spline.refinement import Check, check_mesh, refined, worst_error
from pdekern.runtime.spline.rows import TooLarge
from pdekern.runtime.spline.solver import SplineSolver, first_elements, solved, unsolved
from pdekern.runtime.spline.structure import Structure, Unsuited
from pdekern.runtime.spline.system import Diverged, System
from pdekern.runtime.study import require_inputs
from pdekern.runtime.well_posed import with_stable_signs

_WANTED = {1: 1e-7, 2: 1e-6, 3: 1e-4}  # error, as a fraction of a field's range, by the number of coordinates
_ACCEPTED = 2e-3  # if the limit on size comes first
_ROUNDS = 25


def solve_at(
    generated: ModuleType, named: Mapping[str, float], given: Mapping[str, Logged | float], points: Array
) -> dict[str, Array]:
    module = Bound(generated, given, box_of(generated, points))
    params = np.array([named[name] for name in module.PARAMETERS], float)
    series = [Series(name, points, np.zeros(len(points))) for name in module.FIELDS]
    for let in module.RELATIONS:
        if let["kind"] == "let" and let["terms"]:
            series.append(Series(let["name"], points.copy(), np.zeros(len(points))))
            for axis, place, _ in (*let["region"], *filter(None, [let["integral"]])):
                series[-1].points[:, axis] = place if np.isfinite(place) else points[0, axis]
    problem = Problem(module, series)
    require_inputs(problem)
    stable = with_stable_signs(problem)
    for name in np.array(module.PARAMETERS)[(params < stable.lower) | (params > stable.upper)]:
        raise DataError(
            f"with this sign of {name} the equation runs diffusion backwards, and has no stable solution."
        )
    try:
        structure = Structure(problem, params)
    except Unsuited as reason:
        raise ModelError(f"the spline solver cannot simulate this model: {reason}") from None
    for slot in structure.free:
        place = f"{module.COORDINATES[slot.axis]} = {problem.box[slot.side, slot.axis]:g}"
        raise ModelError(
            f"to simulate, the conditions must be complete, and {module.FIELDS[slot.pin[0]]} lacks one at "
            f"{place}",
            f"Add one, as in '{module.FIELDS[slot.pin[0]]} = 0 at {place}'.",
        )
    with np.errstate(all="ignore"):
        field = _refined_field(structure, params)
    columns = dict(zip(module.FIELDS, field.values(problem.terms[: len(module.FIELDS)], points), strict=True))
    for one in series[len(columns) :]:
        columns[one.name] = Reader(field.space, problem, problem.lets[one.name], one.points).linearise(
            field.mean, params
        )[0]
    return columns


def _refined_field(structure: Structure, params: Array) -> SplineField:
    wanted, best = _WANTED[len(structure.periodic)], None
    with suppress(Diverged, TooLarge):
        elements = first_elements(structure.problem) * (2 if wanted < 1e-5 else 1)
        solver = solved(unsolved(structure, first_mesh(structure, params, elements), params), params)
        for _ in range(_ROUNDS):
            checks = _check(solver, wanted)
            error, space = worst_error(checks), solver.system.space
            if error * wanted <= _ACCEPTED:
                best = SplineField(space, solver.field.ravel(), np.zeros((0, 0)), np.zeros((0, 0)))
            if error <= 1:
                break
            solver.remesh(refined(space.mesh, checks))
            solver.march(trusted=True)
    if best is None:
        raise FitError(
            "the spline solver reached its limit on size before the solution settled. It may grow without "
            "limit or form a shock, or a point may lie on a jump: check the signs, the conditions and the "
            "points."
        )
    return best


def _check(solver: SplineSolver, wanted: float) -> list[Check]:
    space = solver.system.space
    own = [
        solver.field[:, space.owner == space.structure.unknowns.index((k, 0))]
        for k in range(len(space.splines))
    ]
    sizes = [np.ptp(values) + 1e-6 * np.abs(values).max() + 1e-300 for values in own]
    seen = solver.readings.linearise(solver.field, solver.params)[len(sizes) :]
    # A `let` is judged against its own size or, if it is near zero, against the terms that it sums.
    sizes += [
        np.abs(values).max() + 1e-6 * (abs(reader) @ np.abs(solver.field.ravel())).max() + 1e-300
        for values, reader, _ in seen
    ]

    def probe(system: System, field: Array) -> sparse.csr_array:
        readers = Readings(system.space, solver.problem).linearise(field, solver.params)
        return sparse.vstack(
            [reader / size for (_, reader, _), size in zip(readers, sizes, strict=True)], format="csr"
        )

    def goals(change: Array) -> Array:
        """A fourth-power mean, which heeds the worst points without hanging on one."""
        unit = change / (np.abs(change).max() + 1e-300)
        return (unit**3 / (len(unit) * (np.mean(unit**4) + 1e-300) ** 0.75 * wanted))[:, None]

    return check_mesh(
        solver.system, solver.field, solver.params, lambda s: np.zeros(s.space.shape), probe, goals
    )
