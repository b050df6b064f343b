"""What a finer mesh would change, and in which elements that error is made.

The field's residual on the finer mesh, weighted by the adjoint of a quantity, is each row's share of the
change in that quantity. So elements are cut where error is made that reaches the data, whether at a corner,
a front or far towards infinity, and nowhere else.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import matrix_of
from pdekern.runtime.solvers.base import Goals, TooLarge
from pdekern.runtime.solvers.spline.forcing import Forcing
from pdekern.runtime.solvers.spline.mesh import Mesh
from pdekern.runtime.solvers.spline.space import Space
from pdekern.runtime.solvers.spline.system import System
from pdekern.runtime.solvers.tuning import FARTHEST

_HARMLESS = 0.7  # of the tolerance, shared among the checks: a smaller error is left alone

# On a finer space and the field carried to it: the matrix that reads the field where it matters.
Probe = Callable[[Space, Array], sparse.csr_array]


@dataclass(frozen=True)
class Check:
    """Of halving the elements along one coordinate or, with a `side`, of moving its infinite end away."""

    axis: int
    side: int | None
    space: Space
    correction: Array  # to the field, on the finer mesh
    change: Array  # in the readings
    errors: Array  # in each goal
    indicators: Array | None  # for each element, if it may call for cutting some


def check_mesh(system: System, field: Array, forcing: Forcing, probe: Probe, goals: Goals) -> list[Check]:
    space = system.space
    tries = [*((axis, None) for axis in range(len(space.mesh.breaks))), *_disturbed_ends(space, field)]

    def check(axis: int, side: int | None) -> Check:
        breaks, in_time = space.mesh.breaks[axis], axis == space.structure.time
        finer = system.on(space.mesh.halved(axis) if side is None else space.mesh.extended(axis, side))
        carried = space.carry(field, finer.space)
        jacobian = finer.jacobian(carried, forcing if in_time else replace(forcing, front=forcing.front / 2))
        residual, reader = jacobian.residual, probe(finer.space, carried)
        correction = jacobian.solve(-residual[..., None])[..., 0]
        change = reader @ correction.ravel()
        weights = goals(change)
        found = Check(axis, side, finer.space, correction, change, change @ weights, None)
        if np.abs(found.errors).max() < _HARMLESS / len(tries) or side is not None:
            return found
        shares = jacobian.solve((reader.T @ weights).reshape(*carried.shape, -1), True) * residual[..., None]
        if in_time:
            places, shares = finer.space.times, shares.sum(axis=1)
        else:
            places = np.concatenate([rows.sites[:, axis] for rows in finer.parts])
            shares = np.vstack([shares[rows.nodes].sum(axis=0) for rows in finer.parts])
        element = np.searchsorted(breaks[1:-1], places)
        each = [np.abs(np.bincount(element, share, len(breaks) - 1)) for share in shares.T]
        return replace(found, indicators=np.max(each, axis=0))

    return [check(*one) for one in tries]


def _disturbed_ends(space: Space, field: Array) -> Iterator[tuple[int, int]]:
    """The infinite ends towards which some field is not level."""
    structure = space.structure
    for side, axis in np.argwhere(np.isinf(structure.problem.box)).tolist():
        for number, own in enumerate(space.splines if axis != structure.time else ()):
            ends = own[axis].breaks[[-3, -1] if side else [0, 2]]
            inner, outer = (
                matrix_of(
                    space.stencil(structure.term(number), space.sites(number, {axis: end})), field.shape[1]
                )
                for end in ends[:, None]
            )
            size = np.ptp(field[:, space.columns[structure.unknowns.index((number, 0))]])
            if np.abs((inner - outer) @ field.T).max() > 1e-7 * size:
                yield axis, side
                break


def worst_error(checks: list[Check]) -> float:
    """In tolerances. Errors along different coordinates are not allowed to cancel."""
    return float(np.sum([np.abs(check.errors) for check in checks], axis=0).max())


def refined(space: Space, checks: list[Check]) -> Mesh:
    mesh, errors = space.mesh, np.array([np.abs(check.errors).max() for check in checks])
    for check, error in zip(checks, errors, strict=True):
        if error < max(_HARMLESS / len(checks), 0.03 * errors.max()):
            continue
        if check.side is not None:
            mesh = mesh.extended(check.axis, check.side)
            if np.ptp(mesh.breaks[check.axis]) > FARTHEST * space.structure.problem.widths[check.axis]:
                raise TooLarge("the solution depends on how far away 'inf' is taken to be")
            continue
        # Aim at the tolerance, but no further than a coarse mesh's estimate can be believed.
        indicators = check.indicators
        assert indicators is not None
        wanted, order = indicators.sum() * max(0.3 / len(checks) / error, 0.01), np.argsort(indicators)
        marked = np.zeros(len(order), bool)
        marked[order] = np.cumsum(indicators[order]) > wanted
        # In three coordinates an element too many costs more than another round does.
        pieces = np.where((indicators * marked.sum() > 100 * wanted) & (len(mesh.breaks) < 3), 3, 2)
        mesh = mesh.split(check.axis, np.where(marked, pieces, 1), graded=indicators > 0.3 * indicators.sum())
        mesh = mesh if check.axis == space.structure.time else replace(mesh, front=mesh.front / 2)
    return mesh
