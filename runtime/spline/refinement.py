"""What halving the mesh along each coordinate would change, and which elements are to blame.

The field's residual on the halved mesh, weighted by the adjoint of a quantity, is each row's share of the
change in that quantity. So elements are cut where error is made that reaches the data, whether at a corner,
a front or far towards infinity, and nowhere else.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pdekern.runtime.measurements import Array
from pdekern.runtime.spline.mesh import Mesh
from pdekern.runtime.spline.space import Space
from pdekern.runtime.spline.system import System

# On a finer system and the field carried to it: the matrix that reads the field where it matters.
Probe = Callable[[System, Array], sparse.csr_array]
# From the change in those readings: (readings, goals) weights, scaled so that a change of 1 is tolerable.
Goals = Callable[[Array], Array]


@dataclass(frozen=True)
class Check:
    """Along one coordinate."""

    space: Space
    correction: Array  # to the field, on the halved mesh
    change: Array  # in the readings
    errors: Array  # in each goal
    blame: Array  # for each element


def check_mesh(
    system: System, field: Array, params: Array, pinned: Callable[[System], Array], probe: Probe, goals: Goals
) -> list[Check]:
    space, checks = system.space, []
    for axis, breaks in enumerate(space.mesh.breaks):
        finer = System(space.structure, space.mesh.halved(axis))
        carried = space.carry(field, finer.space)
        jacobian, reader = finer.jacobian(carried, params, pinned(finer)), probe(finer, carried)
        residual = jacobian.residual
        correction = jacobian.solve(-residual[..., None])[..., 0]
        change = reader @ correction.ravel()
        weights = goals(change)
        shares = (
            jacobian.solve_transposed((reader.T @ weights).reshape(*carried.shape, -1)) * residual[..., None]
        )
        del reader  # as large as the table, and the next axis makes its own
        if axis == space.structure.time:
            places, shares = finer.space.times, shares.sum(axis=1)
        else:
            places = np.concatenate([rows.sites[:, axis] for rows in finer.parts])
            shares = np.vstack([shares[rows.nodes(range(rows.count))].sum(axis=0) for rows in finer.parts])
        element = np.searchsorted(breaks[1:-1], places)
        blame = np.max([np.abs(np.bincount(element, share, len(breaks) - 1)) for share in shares.T], axis=0)
        checks.append(Check(finer.space, correction, change, change @ weights, blame))
    return checks


def worst_error(checks: list[Check]) -> float:
    """In tolerances. Errors along different coordinates are not allowed to cancel."""
    return float(np.sum([np.abs(check.errors) for check in checks], axis=0).max())


def refined(mesh: Mesh, checks: list[Check]) -> Mesh:
    errors = np.array([np.abs(check.errors).max() for check in checks])
    for axis, check in enumerate(checks):
        if errors[axis] < max(0.7 / len(checks), 0.03 * errors.max()):
            continue
        # Aim at the tolerance, but no further than a coarse mesh's verdict can be believed.
        wanted = check.blame.sum() * max(0.3 / len(checks) / errors[axis], 0.01)
        order = np.argsort(check.blame)
        marked = np.zeros(len(order), bool)
        marked[order] = np.cumsum(check.blame[order]) > wanted
        # In three coordinates an element too many costs more than another round does.
        pieces = np.where((check.blame * marked.sum() > 100 * wanted) & (len(checks) < 3), 3, 2)
        mesh = mesh.split(axis, np.where(marked, pieces, 1), graded=check.blame > 0.3 * check.blame.sum())
    return mesh
