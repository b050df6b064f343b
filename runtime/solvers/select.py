"""The one place that chooses a solver, and that refuses a combination of model, solver and method."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pdekern.errors import DataError, FitError, ModelError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.features import Feature, features_of
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Budget, Solver, Unsuited
from pdekern.runtime.solvers.kernel.solver import KernelSolver
from pdekern.runtime.solvers.spline.forward import Forward
from pdekern.runtime.solvers.spline.solver import SplineSolver
from pdekern.runtime.solvers.spline.structure import Structure
from pdekern.runtime.solvers.spline.volumes.choice import advice, serves
from pdekern.runtime.solvers.spline.volumes.forward import simulated
from pdekern.runtime.solvers.spline.volumes.solver import VolumeSolver
from pdekern.runtime.solvers.tuning import EXPENSIVE, FEW_SITES, FEW_STEADY_SITES, PILOT_POINTS, RELAXATIONS

if TYPE_CHECKING:
    from pdekern.runtime.solvers.elements.solver import ElementSolver

SOLVERS = ("spline", "kernel", "elements", "ordinary")
_SUDDEN = (Feature.IMPULSE, Feature.MOVING)
_BEYOND_KERNEL = (Feature.INFINITE, Feature.LAYERS, Feature.INTEGRAL, Feature.WEAK, Feature.LUMPED, *_SUDDEN)
_SERVED = {"auto": set(Feature), "pigpi": set(), "two-stage": set()}  # the other methods serve an 'inf' end
_DIRECT = Budget(whole=20_000, first=4096, most=32_000, finest=np.inf)


@dataclass(frozen=True)
class Choice:
    solver: Solver
    relaxations: tuple[Solver, ...]  # ever tighter versions of the equations, which give starts
    budget: Budget
    pilot: Solver | None = None  # for a patch of the domain, if the solver can start from one
    advice: str = ""  # for a fit that fails

    def fallback(self) -> "Choice | None":
        """What to search with once more, after a search that found nothing."""
        other = self.solver.fallback() if isinstance(self.solver, VolumeSolver) else None
        return Choice(other, (), self.budget) if other else None


def choose(problems: Collection[Problem], params: Array, options: Options) -> Choice:
    """For all the runs of a model. `params` are any ordinary values of one run's parameters."""
    problem = max(problems, key=lambda one: sum(len(observed.points) for observed in one.observed))
    axes = tuple(range(problem.box.shape[1]))
    beyond = [one for each in problems for one in features_of(each) if one in _BEYOND_KERNEL]
    relaxations = tuple(
        KernelSolver(axes, None, 0.4 + 0.3 * stage, most, nugget, rough=True)
        for stage, (most, nugget) in enumerate(RELAXATIONS)
    )
    named = options.solver or ("kernel" if options.kernel_named else None)
    if options.collocation is not None and named not in (None, "kernel"):
        raise FitError(f"the {named} solver takes no collocation points. Leave 'solver' out.")
    # The images of a periodic kernel cost time, so the other solvers come first.
    slow = {Feature.PERIODIC, Feature.CALL}.intersection(features_of(problem))
    parts = any(problem.spec.parts_of(index) for index in problem.spec.lets.values())
    reasons, needed = {}, bool(named or beyond or slow or parts or problem.spec.has_population)
    # Soft versions of the equations would miss a jump, and are slow to keep a field level.
    rough = () if {*_SUDDEN, Feature.LUMPED} & {*beyond, *slow} else relaxations
    # Where the solutions are counted in thousands, their speed counts for more than a field does.
    order = ["ordinary"] * (problem.spec.has_population or problem.parameters.is_network) + _in_order(problem)
    for name in order if not named and options.collocation is None else {named} - {"kernel", None}:
        try:
            if name == "ordinary":
                return Choice(_ordinary_solver(problems), rough, _DIRECT)
            if name == "spline":
                structure = Structure(problem, params)
                _require_many(problem, structure, needed)
                splines = SplineSolver(structure.time, structure.free_axes)
                if serves(structure):  # a soft equation finds no start for a field that only a law shows
                    return Choice(
                        VolumeSolver(splines, structure.time), rough * bool(problem.direct()), _DIRECT
                    )
                return Choice(splines, rough, _DIRECT, advice=advice(structure))
            solver = _element_solver(problems, params)
            if solver.free_axes and not (needed or problem.curves) and not _suits_elements(problem):
                raise Unsuited("its conditions are missing")
            # With hundreds of unknowns, each row of a long table costs as much as the solution does.
            wide = bool(solver.free_axes or problem.curves)
            budget = replace(_DIRECT, whole=5000) if wide else _DIRECT
            return Choice(solver, (), replace(budget, expensive=solver.effort * len(problems) > EXPENSIVE))
        except Unsuited as reason:
            reasons[name] = reason
    if named in reasons:
        raise FitError(f"the {named} solver cannot take this fit: {reasons[named]}. Leave 'solver' out.")
    if beyond:
        what = problem.spec.needs_weak or beyond[0].value
        if Feature.LUMPED in beyond and "spline" in reasons:
            raise FitError(f"only the spline solver serves {Feature.LUMPED.value}, and {reasons['spline']}.")
        others = [
            f"the {name} solver cannot take this fit: {reason}"
            for name, reason in reasons.items()
            if name != "ordinary"
        ]
        others = others[-1:] if problem.spec.needs_weak else others
        others = others or ["it was picked by 'solver', 'kernel' or 'collocation'"]
        raise FitError(f"the kernel solver does not serve {what}, and {'; '.join(others)}.")
    budget = Budget(whole=2000, first=800, most=1600, finest=1200)
    pilot = KernelSolver(axes, most=PILOT_POINTS, rough=True) if options.collocation is None else None
    soft = replace(relaxations[0], guarded=True)  # no tighter one follows it
    return Choice(KernelSolver(axes, options.collocation), (soft,), budget, pilot)


def forward(problem: Problem, params: Array) -> Any:
    """The first stage of a simulation, which needs complete conditions."""
    reasons = []
    for name in _in_order(problem):
        try:
            return (_spline_forward if name == "spline" else _element_forward)(problem, params)
        except Unsuited as reason:
            reasons.append(f"the {name} solver cannot take this model: {reason}")
    raise ModelError(
        f"it cannot be simulated, since {'; and '.join(reasons)}",
        "Mend that, or pass it to 'fit', whose kernel solver takes more.",
    )


def _element_solver(problems: Collection[Problem], params: Array, known: bool = False) -> "ElementSolver":
    from pdekern.runtime.solvers.elements.solver import ElementSolver  # its libraries are slow to import

    return ElementSolver(problems, params, known)


def _ordinary_solver(problems: Collection[Problem]) -> Solver:
    from pdekern.runtime.solvers.ordinary.solver import OrdinarySolver

    return OrdinarySolver(problems, SplineSolver(0, ()))


def _in_order(problem: Problem) -> list[str]:
    """The solvers of square systems that may serve. In several coordinates of space, splines do as well as
    elements only on a steady rectangle whose detail runs along its sides.
    """
    spec = problem.spec
    if len(spec.space) < 2:
        return ["spline"]
    if spec.needs_weak or (spec.wheres and not spec.obstacle):
        return ["elements"]
    maps = any(len(curve.bases) > 1 for curve in problem.curves)
    curved = any(len(spec.axes_of(index)) > 1 for index in spec.of_kind("curve"))
    return ["elements", "spline"] if maps or curved or len(spec.names) > 2 else ["spline", "elements"]


def _require_many(problem: Problem, structure: Structure, needed: bool) -> None:
    if structure.free_axes and not needed:
        few = FEW_SITES / 3 if problem.few_sensors else FEW_SITES
        if len(problem.sites) <= (FEW_STEADY_SITES if structure.time is None else few):
            raise Unsuited("there are few sites")


def _suits_elements(problem: Problem) -> bool:
    """With conditions missing: one equation, on a shape or a long table, where the kernel solver is slow.

    Not a wave, which carries all the detail of its unknown walls inside.
    """
    spec, sites = problem.spec, len(problem.sites)
    wave = spec.time is not None and spec.terms[:, 1 + spec.time].max() > 1
    if len(spec.fields) > 1 or len(spec.names) > 3 or wave:
        return False
    return sites > (FEW_SITES if spec.wheres else FEW_STEADY_SITES)


def _spline_forward(problem: Problem, params: Array) -> Any:
    structure, spec = Structure(problem, params), problem.spec
    for slot in structure.free:
        wall = f"{spec.names[slot.axis]} = {problem.box[slot.side, slot.axis]:g}"
        name, start = spec.fields[slot.pin[0]], slot.axis == spec.time
        if start:  # the first point that is asked for is rarely where an experiment begins
            time, declared = spec.names[slot.axis], spec.coordinates[slot.axis].lower is not None
            wall = wall if declared or problem.box[0, slot.axis] < 0 else f"{time} = 0"
            name += f"_{time}" * bool(slot.pin[1 + slot.axis])
        raise _incomplete(f"{name} lacks one at {wall}", wall, start)
    if serves(structure):
        return simulated(structure, lambda: Forward.first(structure, params))
    return Forward.first(structure, params)


def _element_forward(problem: Problem, params: Array) -> Any:
    from pdekern.runtime.solvers.elements.forward import Forward

    solver = _element_solver([problem], params, known=True)
    if lacking := solver.lacking():
        start = bool(solver.walls.free_starts)
        raise _incomplete(lacking, "t = 0" if start else "boundary", start)
    return Forward(solver.first(problem, params, None))


def _incomplete(lacking: str, place: str, start: bool) -> ModelError:
    name = lacking.split()[0]
    size = f"{name.replace('_', '').replace('.', '')}0"  # a start of zero usually leaves nothing to see
    return ModelError(
        f"to simulate, the conditions must be complete, and {lacking}",
        f"Add its start, as in '{name} = {size} at {place}' or a formula, and give {size} a value."
        if start
        else f"Add one, as in '{name} = 0 at {place}'.",
    )


def require_served(problem: Problem, method: str, solver: str | None) -> None:
    if solver not in (None, *SOLVERS):
        raise DataError(f"there is no solver {solver!r}. Choose from: {', '.join(SOLVERS)}.")
    if method != "auto" and solver not in (None, "kernel"):
        raise DataError(f"the method '{method}' runs on the kernel solver. Leave 'solver' out.")
    if method != "auto" and (problem.spec.kernel == "exact" or not problem.spec.equations):
        raise DataError(
            f"the method '{method}' needs equations to impose, and no exact kernel. Use method='auto'."
        )
    if problem.spec.composed and method not in ("auto", "two-stage"):
        raise DataError(f"the method '{method}' serves 'se' and the Matérn kernels alone. Use method='auto'.")
    served = _SERVED.get(method, {Feature.INFINITE})
    if unserved := [feature.value for feature in features_of(problem) if feature not in served]:
        raise DataError(f"the method '{method}' does not serve {' or '.join(unserved)}. Use method='auto'.")
