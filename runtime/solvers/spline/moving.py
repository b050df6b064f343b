"""A mesh that follows the jumps which parameters move.

Its breaks stretch between the jumps while the coefficients stay as they are. The discrete model is then
smooth in those parameters, and one difference of its rows gives their sensitivities, with no new solution.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.solvers.base import Unsolved
from pdekern.runtime.solvers.breaks import moving_marks, zeros_of_switch
from pdekern.runtime.solvers.spline.mesh import Mesh
from pdekern.runtime.solvers.spline.state import Discrete
from pdekern.runtime.solvers.spline.system import System
from pdekern.runtime.solvers.tuning import LEAST_STEPS

# Of the range. A jump that lies on another is moved off it by the first, which no reading can tell.
_APART, _NUDGE = 1e-7, 1e-6
_MOST_STRAIN, _NUDGE_STRAIN = 3.0, 1e-3  # of the stretch between two jumps: in a step, and in a difference


def followed(discrete: Discrete) -> tuple[Discrete, bool]:
    """On a mesh that breaks where its unknowns put the jumps. Also whether stretching was enough."""
    if not discrete.problem.spec.moving_params:
        return discrete, True
    unknowns, mesh, spec = discrete.unknowns, discrete.mesh, discrete.problem.spec
    repeats = sum(len(zeros_of_switch(discrete.problem, k, unknowns)) for k in spec.moving_switches)
    if repeats > LEAST_STEPS + 2 * len(discrete.problem.sites):
        raise Unsolved("a switch turns far more often than the readings could show")
    for k in discrete.problem.spec.moving_params:
        apart = unknowns + _APART * reach(discrete, unknowns, k) * (np.arange(len(unknowns)) == k)
        here, there = (_marks(discrete, each) for each in (unknowns, apart))
        pairs = zip(mesh.corners, here, there, strict=True)
        if any(not np.array_equal(fixed.searchsorted(a), fixed.searchsorted(b)) for fixed, a, b in pairs):
            unknowns = apart
    if moved := stretched(discrete, unknowns):
        return moved, True
    for axis, marks in enumerate(_marks(discrete, unknowns)):
        mesh = mesh.marked(axis, marks)
    system = System(discrete.structure.placed_at(unknowns), mesh)
    field = discrete.system.space.carry(discrete.field, system.space)
    return replace(discrete, unknowns=unknowns, mesh=mesh, system=system, field=field), False


def stretched(discrete: Discrete, unknowns: Array) -> Discrete | None:
    """The same coefficients on the mesh for other unknowns. None if that would strain it too much."""
    marks, meshes = _marks(discrete, unknowns), [discrete.mesh, discrete.system.space.mesh]
    if not _strain(discrete.mesh, marks) <= _MOST_STRAIN:
        return None
    system = discrete.system
    for axis, own in enumerate(marks):
        if not np.array_equal(own, discrete.mesh.moving[axis]):
            meshes = [mesh.stretched(axis, own) for mesh in meshes]
            in_time = axis == discrete.structure.time and system is discrete.system
            system = (
                system.on(meshes[1]) if in_time else System(discrete.structure.placed_at(unknowns), meshes[1])
            )
    if system.space.shape != discrete.field.shape:
        return None
    return replace(discrete, unknowns=unknowns, mesh=meshes[0], system=system)


def nudged(discrete: Discrete) -> Iterator[tuple[int, float, float, Discrete]]:
    """For each parameter that moves a jump: its index, its `reach`, a small step, and the state after it."""
    for k in discrete.problem.spec.moving_params:
        whole, unit = reach(discrete, discrete.unknowns, k), np.arange(len(discrete.unknowns)) == k
        strain = _strain(discrete.mesh, _marks(discrete, discrete.unknowns + _NUDGE * whole * unit))
        step = _NUDGE * whole * min(1.0, _NUDGE_STRAIN / strain if 0 < strain < np.inf else 1e-2)
        if strain and (moved := stretched(discrete, discrete.unknowns + step * unit)):
            yield k, abs(whole), moved.unknowns[k] - discrete.unknowns[k], moved


def reach(discrete: Discrete, unknowns: Array, k: int) -> float:
    """The change in a parameter that would move a jump forwards by the whole range, or 0 if it moves none."""
    problem, axes = discrete.problem, range(len(discrete.mesh.breaks))
    here = np.concatenate([moving_marks(problem, a, unknowns) / problem.widths[a] for a in axes])
    for step in 1e-6 * np.array([abs(unknowns[k]), 1e-6, 1.0]):
        moved = unknowns + step * (np.arange(len(unknowns)) == k)
        there = np.concatenate([moving_marks(problem, a, moved) / problem.widths[a] for a in axes])
        if len(there) == len(here) and np.abs(there - here).max(initial=0) > 1e-13:
            return float(step / (there - here)[np.abs(there - here).argmax()])
    return 0.0


def _marks(discrete: Discrete, unknowns: Array) -> list[Array]:
    mesh = discrete.mesh
    return [
        mesh.inner(axis, moving_marks(discrete.problem, axis, unknowns)) for axis in range(len(mesh.breaks))
    ]


def _strain(mesh: Mesh, marks: list[Array]) -> float:
    """The largest change of a stretch between jumps, over the shorter of its two lengths."""
    worst = 0.0
    for fixed, old, new in zip(mesh.corners, mesh.moving, marks, strict=True):
        if len(old) != len(new):
            return np.inf
        before, after = np.append(fixed, old), np.append(fixed, new)
        gaps = np.diff([before[before.argsort()], after[before.argsort()]])
        worst = max(worst, np.max(np.abs(gaps[1] - gaps[0]) / gaps.min(axis=0)) if gaps.min() > 0 else np.inf)
    return worst
