"""What elements of one degree more, or steps half as long, would change, and where that error is made.

The field's residual there, weighted by the adjoint of a quantity, is each row's share of the change in it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.stencils import lagrange
from pdekern.runtime.solvers.base import Goals, TooLarge
from pdekern.runtime.solvers.breaks import halved
from pdekern.runtime.solvers.elements.chart import REACH
from pdekern.runtime.solvers.elements.elements import Elements
from pdekern.runtime.solvers.elements.plane import Plane
from pdekern.runtime.solvers.elements.space import STAGES, Space
from pdekern.runtime.solvers.elements.state import Discrete
from pdekern.runtime.solvers.elements.system import Jacobian, System
from pdekern.runtime.solvers.tuning import LOCAL_ERROR, TOO_LARGE

Probe = Callable[[Discrete], sparse.csr_array]  # the matrix that reads a field where it matters
PLANE, LAYERS, TIME = range(3)
_AIM = 0.4  # of the tolerance, since a mesh that just misses it costs another round
_BELIEVED = (0.01, 0.1, 0.4)  # the most that one round tries to cut the error by, and near the limit on size
_SHRINK = (0.3, 0.72)  # the least factor for an element's size, and the greatest that is worth a cut
_STANDS_OUT = 3.0  # times the mean: the error of an element at a corner that is singular
_UNSEEN = (
    2.5  # its true error over what one degree more shows: 1.9 at an L's corner, and 2.3 at a crack's tip
)
_DEEPEST = 0.01  # the least factor for its size
_WIDESPREAD = 0.25  # of quadratic elements: if more must be cut, all become cubic instead
_UNSETTLED = 0.03  # of a field's range: its change over the last stretch to an infinite end


@dataclass(frozen=True)
class Check:
    kind: int
    space: Space
    correction: Array  # to the field, in that finer space
    change: Array  # in the readings
    errors: Array  # in each goal
    indicators: Array  # for each triangle, layer or step


def check_mesh(discrete: Discrete, probe: Probe, goals: Goals) -> list[Check]:
    space, elements, checks = discrete.space, discrete.space.elements, []
    for kind in [*range(len(elements.degrees)), *[TIME] * (space.breaks is not None)]:
        if kind == TIME:
            assert space.breaks is not None
            finer = discrete.on(discrete.system.with_breaks(halved(space.breaks)))
        else:
            degrees = tuple(degree + (k == kind) for k, degree in enumerate(elements.degrees))
            finer = discrete.on(discrete.system_on(elements.mesh, space.breaks, degrees))
        jacobian, reader = Jacobian(finer.system, finer.field, finer.forcing), probe(finer)
        correction = jacobian.solve(-jacobian.residual[..., None])[..., 0]
        change = reader @ correction.ravel()
        weights = goals(change)
        adjoint = jacobian.solve((reader.T @ weights).reshape(*finer.field.shape, -1), True)
        if kind == TIME:
            assert space.breaks is not None
            shares = np.einsum("tn,tng->tg", jacobian.residual, adjoint)
            step = space.breaks[1:-1].searchsorted(finer.space.times)
            indicators = np.max(
                [np.abs(np.bincount(step, own, len(space.steps))) for own in shares.T], axis=0
            )
        else:
            cells = _by_cell(elements, finer, jacobian.residual, adjoint).reshape(elements.layers, -1)
            indicators = cells.sum(axis=kind)
        if kind == PLANE:
            whole = indicators.sum() + 1e-300
            indicators = indicators * np.where(
                _at_singularities(elements.mesh.plane, indicators).any(axis=1), _UNSEEN, 1.0
            )
            weights = weights * (indicators.sum() / whole)
        checks.append(Check(kind, finer.space, correction, change, change @ weights, indicators))
    return checks


def _by_cell(coarse: Elements, finer: Discrete, residual: Array, adjoint: Array) -> Array:
    """The part of the adjoint that the coarse elements hold sees only the error of their quadrature, so it is
    summed in their rows. Taken row by row in the finer ones, its large shares would cancel.
    """
    fine, space = finer.space.elements, finer.space
    up, down = coarse.transfer(fine), fine.transfer(coarse)
    levels = np.minimum(np.arange(len(residual)), len(finer.system.walls.rows) - 1)
    weak = np.array([rows.kept for rows in finer.system.walls.rows])[levels]
    totals = np.zeros((coarse.triangles * coarse.layers, adjoint.shape[-1]))
    for goal, own in enumerate(np.moveaxis(adjoint, -1, 0)):
        held = down @ (own * weak).T
        shares = residual * (own - (up @ held).T * weak), (up.T @ (residual * weak).T * held).T
        for elements, share in zip((space.elements, coarse), shares, strict=True):
            share = share.sum(axis=0)
            for numbers in elements.numbers:
                totals[:, goal] += np.abs(share[numbers] / np.bincount(numbers.ravel())[numbers]).sum(axis=1)
    return totals.max(axis=1)


def _at_singularities(plane: Plane, indicators: Array) -> Array:
    """(triangles, 3) flags for the corners at which a singularity shows in the error."""
    flags = np.append(plane.triangulation.singular, False)
    corners = flags[plane.triangles.clip(max=len(flags) - 1)]
    return corners & (indicators > _STANDS_OUT * indicators.mean())[:, None]


def worst_error(checks: list[Check]) -> float:
    """In tolerances. Errors of different kinds are not allowed to cancel."""
    return float(np.sum([np.abs(check.errors) for check in checks], axis=0).max())


def rough_steps(discrete: Discrete) -> Array:
    """Flags for those whose polynomial does not follow a wave, which their halves might damp away too."""
    space, structure = discrete.space, discrete.space.structure
    rough = np.zeros(len(space.steps), bool)
    if space.breaks is None or (structure.depths.sum() == 1 and not any(structure.periodic)):
        return rough
    nodes = np.vstack([discrete.field[:1], discrete.field[space.starts :]])
    weights = lagrange(STAGES, 0, 0)[-1] / 2 ** (2 * STAGES - 1)  # of its highest Chebyshev term
    top = weights[0] * nodes[:-1:STAGES] + weights[1:] @ nodes[1:].reshape(len(rough), STAGES, -1)
    for own in (own for own, depth in zip(space.elements.columns, structure.depths, strict=True) if depth):
        rough |= np.sqrt(np.mean(top[:, own] ** 2, axis=1)) > LOCAL_ERROR * np.ptp(nodes[:, own])
    return rough & (space.steps > 1e-3 * np.ptp(space.breaks))


def fault_at_infinity(discrete: Discrete) -> str | None:
    """Says so if a field that is held at an infinite end is still changing there, as a logarithm is."""
    elements, walls = discrete.space.elements, discrete.system.walls
    chart = elements.mesh.chart
    for number, own in enumerate(elements.columns if chart.infinite.any() else ()):
        places = elements.nodes(number).charted[:, 0]
        beyond = np.abs(places - places.clip(*chart.inner)).max(axis=1)
        held, field = (beyond > REACH - 1e-6) & ~walls.rows[-1].kept[own], discrete.field[-1, own]
        if held.any():
            far = field[beyond > 0.7 * REACH]
            if np.abs(far - far.clip(field[held].min(), field[held].max())).max() > _UNSETTLED * np.ptp(
                field
            ):
                return "the solution depends on how far away 'inf' is taken to be"
    return None


def refined(discrete: Discrete, checks: list[Check]) -> Discrete:
    """Solved on a finer mesh: one that is as much finer as the limit on size allows, with its own check."""
    for believed in _BELIEVED:
        with suppress(TooLarge):
            system = _finer(discrete, checks, believed)
            elements = system.space.elements
            if elements.size * (1 + 1 / elements.degrees[0]) ** 2 <= elements.limit:
                return discrete.on(system).solved(True)
    raise TooLarge(TOO_LARGE)


def _finer(discrete: Discrete, checks: list[Check], believed: float) -> System:
    space, errors = discrete.space, np.array([np.abs(check.errors).max() for check in checks])
    mesh, breaks, steps = space.elements.mesh, space.breaks, rough_steps(discrete)
    degrees = space.elements.degrees
    for check, error in zip(checks, errors, strict=True):
        if error < max(0.7 / len(checks), 0.03 * errors.max()):
            continue
        singular = (
            _at_singularities(mesh.plane, check.indicators) if check.kind == PLANE else np.zeros((1, 1), bool)
        )
        share = max(_AIM / len(checks) / error, believed)
        factors = _factors(
            check.indicators, share, 1 + (check.kind == PLANE), np.asarray(singular.any(axis=1))
        )
        if check.kind != TIME and degrees[check.kind] < 3 and np.mean(factors < 1) > _WIDESPREAD:
            degrees = tuple(3 if k == check.kind else degree for k, degree in enumerate(degrees))
        elif check.kind == PLANE:
            owners, which = np.nonzero(singular & (factors < 1)[:, None])
            order = np.argsort(-(sizes := (mesh.plane.sizes * factors)[owners]))
            corners = dict(
                zip(mesh.plane.triangles[owners, which][order].tolist(), sizes[order], strict=True)
            )
            mesh = mesh.shrunk(
                discrete.problem, space.structure, factors.clip(0.6 * singular.any(axis=1)), corners
            )
        elif check.kind == LAYERS:
            mesh = mesh.with_layers(factors)
        else:
            steps |= factors < 1
    breaks = halved(breaks, steps) if breaks is not None and steps.any() else breaks
    if mesh is space.elements.mesh and breaks is space.breaks and degrees is space.elements.degrees:
        raise TooLarge(TOO_LARGE)
    return discrete.system_on(mesh, breaks, degrees)


def _factors(indicators: Array, share: float, dimensions: int, singular: Array) -> Array:
    """For each element's size, so that equal errors add up to this share of the present ones.

    The error falls as the size's fourth power or, at a singularity, as the size itself.
    """
    shares, orders = indicators / (indicators.max() + 1e-300) + 1e-300, np.where(singular, 1, 4)
    factors = (np.geomspace(0.1, 1e-7, 40)[:, None] / shares) ** (1 / np.where(singular, 1, 4 + dimensions))
    factors = np.where(
        factors < _SHRINK[1], np.maximum(factors, np.where(singular, _DEEPEST, _SHRINK[0])), 1.0
    )
    enough = factors**orders @ shares <= share * shares.sum()
    return factors[enough.argmax() if enough.any() else -1]
