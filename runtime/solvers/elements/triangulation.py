"""Delaunay refinement: triangles of good shape and of given sizes, whose edges follow an outline.

It is Ruppert's algorithm, with many points inserted in each round.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import Delaunay, KDTree

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import grid_of
from pdekern.runtime.solvers.base import TooLarge, Unsolved
from pdekern.runtime.solvers.elements.outline import Curves, Outline
from pdekern.runtime.solvers.tuning import MOST_TRIANGLES, TOO_LARGE

Sizes = Callable[[Array], Array]  # the longest edge wanted at (n, 2) points

_SKINNY = 1.45  # circumradius over shortest edge: an angle of 20 degrees
_BULGE = 0.075  # the most that a curved side may bow out, over its length
_SHARP, REENTRANT = np.radians([60, 215])
_SHORTEST = 2e-6  # of the domain: Qhull loses shorter edges to rounding
_THIN = 2e-3  # of the domain: across a narrower gap, as in a cusp, triangles may be as long as it is
_ROUNDS = 80


@dataclass(frozen=True)
class Triangulation:
    """As an `Outline`, with its triangles."""

    vertices: Array
    sides: Array
    tags: Array
    sharp: Array  # flags for the first vertices: two sides meet there at a small angle
    singular: Array  # the same for re-entrant corners and junctions, where a gradient may be infinite
    triangles: Array  # (n, 3), counterclockwise


def triangulated(outline: Outline, curves: Curves, periodic: list[bool], sizes: Sizes) -> Triangulation:
    """Most of the way is a lattice, which saves rounds."""
    flags = outline.angles[0] < _SHARP, outline.junctions | (outline.angles[1] > REENTRANT)
    mesh = Triangulation(outline.vertices, outline.sides, outline.tags, *flags, np.zeros((0, 3), int))
    while (long := _lengths(mesh) > 1.2 * sizes(mesh.vertices[mesh.sides].mean(axis=1))).any():
        mesh = _split(mesh, curves, long)
    lower, upper = np.reshape(outline.region.bounds, (2, 2))
    spacing = 0.95 * np.max(sizes(mesh.vertices))
    lattice = grid_of(
        [np.arange(lower[0], upper[0], spacing), np.arange(lower[1], upper[1], 0.866 * spacing)]
    )
    lattice[:, 0] += spacing / 2 * (np.round((lattice[:, 1] - lower[1]) / (0.866 * spacing)) % 2)
    lattice = lattice[shapely.contains_xy(outline.region, *lattice.T)]
    gaps = KDTree(np.vstack([mesh.vertices, mesh.vertices[mesh.sides].mean(axis=1)])).query(lattice)[0]
    lattice = lattice[(gaps > 0.62 * spacing) & (sizes(lattice) < 1.5 * spacing)]
    return refined(replace(mesh, vertices=np.vstack([mesh.vertices, lattice])), curves, periodic, sizes)


def refined(mesh: Triangulation, curves: Curves, periodic: list[bool], sizes: Sizes) -> Triangulation:
    frame, last = curves.chart.box[:, :2], None
    ghosts = frame.mean(axis=0) + np.ptp(frame) * np.array([[-2, -2.1], [2.2, -2], [2, 2.3], [-2.4, 2]])
    for _ in range(_ROUNDS):
        mesh = _matched(mesh, curves, periodic)
        if len(mesh.vertices) > MOST_TRIANGLES / 2:
            raise TooLarge(TOO_LARGE)
        points = np.vstack([mesh.vertices, ghosts])
        delaunay = Delaunay(points)
        inside, encroached, feet, conforming = _labelled(mesh, delaunay)
        if conforming:
            last = replace(mesh, triangles=delaunay.simplices[inside])
        ends, lengths = mesh.vertices[mesh.sides], _lengths(mesh)
        middles = ends.mean(axis=1)
        bowed = np.hypot(*(curves.onto(mesh.tags, middles) - middles).T) > _BULGE * lengths
        marked, centres = (encroached | bowed) & (lengths > _SHORTEST), np.zeros((0, 2))
        if conforming:
            centres, floors = _centres(mesh, delaunay.simplices[inside], sizes)
            # A centre that would crowd a side gives way to that side's middle.
            near = KDTree(middles).query(centres, min(6, len(middles)))
            crowded = near[0] < 0.5 * lengths[near[1]]
            marked[near[1][crowded & (lengths[near[1]] > floors[:, None])]] = True
            centres = centres[~crowded.any(axis=1) & inside[delaunay.find_simplex(centres)]]
        if not (marked.any() or len(centres)):
            break
        mesh = _split(mesh, curves, marked, feet)
        mesh = replace(mesh, vertices=np.vstack([mesh.vertices, centres]))
    if last is None:
        raise Unsolved("the shape could not be meshed: two of its sides may touch or run together")
    return last


def _lengths(mesh: Triangulation) -> Array:
    return np.hypot(*(mesh.vertices[mesh.sides[:, 1]] - mesh.vertices[mesh.sides[:, 0]]).T)


def _labelled(mesh: Triangulation, delaunay: Delaunay) -> tuple[Array, Array, Array, bool]:
    """Flags for the triangles inside, and for the sides that are no edge or face a wide angle. Then
    for each side the point opposite any vertex that faces it over a thin gap, and whether all are edges.
    """
    corners, count = delaunay.simplices.astype(np.int64), len(delaunay.points)
    keys = (
        np.roll(corners, -1, axis=1) * count + np.roll(corners, -2, axis=1)
    ).ravel()  # opposite each corner
    wanted, order = mesh.sides @ np.array([count, 1]), np.argsort(keys)
    found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    present = keys[found] == wanted
    arms = mesh.vertices[mesh.sides] - delaunay.points[corners.ravel()[found], None]
    wide = np.sum(arms[:, 0] * arms[:, 1], axis=1) < -0.4 * np.prod(np.linalg.norm(arms, axis=2), axis=1)
    joined = (delaunay.neighbors.ravel() >= 0) & ~np.isin(
        keys, np.append(wanted, mesh.sides @ np.array([1, count]))
    )
    rows = np.flatnonzero(joined)
    graph = sparse.csr_array(
        (np.ones(len(rows)), (rows // 3, delaunay.neighbors.ravel()[rows])), (len(corners),) * 2
    )
    labels = connected_components(graph, directed=False)[1]
    along = arms[:, 1] - arms[:, 0]
    heights = arms[:, 0] - along * (np.sum(arms[:, 0] * along, axis=1) / np.sum(along**2, axis=1))[:, None]
    apexes = corners.ravel()[found]
    thin = present & wide & (np.hypot(*heights.T) < _THIN) & np.isin(apexes, mesh.sides)
    feet = np.where(thin[:, None], delaunay.points[apexes] + heights, np.nan)
    return np.isin(labels, labels[found // 3]), ~present | wide, feet, bool(present.all())


def _centres(mesh: Triangulation, corners: Array, sizes: Sizes) -> tuple[Array, Array]:
    """Well-spaced circumcentres of the triangles that are too large or skinny, and for each the length
    above which it may split a side. A skinny one makes no edge shorter than its own, so the rounds end.
    """
    triangles = mesh.vertices[corners]
    a, b = ((triangles[:, k] - triangles[:, 0]) @ [1, 1j] for k in (1, 2))
    offsets = (abs(a) ** 2 * b - abs(b) ** 2 * a) / (2j * (a.conj() * b).imag)
    radii, edges = np.abs(offsets), np.abs([a, b, a - b])
    large = edges.max(axis=0) > 1.3 * np.maximum(sizes(triangles.mean(axis=1)), 4 * _SHORTEST)
    shortest = np.take_along_axis(corners, np.array([[0, 1], [0, 2], [1, 2]])[edges.argmin(axis=0)], axis=1)
    keys = np.array([len(mesh.vertices), 1])
    across = np.isin(corners, mesh.sides).all(axis=1) & ~np.isin(
        np.sort(shortest) @ keys, np.sort(mesh.sides) @ keys
    )
    bad = np.flatnonzero(
        large | ((radii > _SKINNY * edges.min(axis=0)) & ~(across & (edges.min(axis=0) < _THIN)))
    )
    bad = bad[np.argsort(-radii[bad], kind="stable")]
    centres = triangles[bad, 0] + np.column_stack([offsets.real, offsets.imag])[bad]
    kept = np.ones(len(bad), bool)
    if len(bad):
        for own, others in enumerate(KDTree(centres).query_ball_point(centres, 0.8 * radii[bad])):
            if kept[own]:
                kept[others] = False
                kept[own] = True
    return centres[kept], np.where(large, 2 * _SHORTEST, 1.9 * edges.min(axis=0))[bad][kept]


def _split(mesh: Triangulation, curves: Curves, marked: Array, places: Array | None = None) -> Triangulation:
    """Each marked side, in both its directions, at its middle unless `places` has a point for it.

    Next to a sharp corner the cut is at a power of two from it, so that the two sides' cuts pair off.
    """
    keys = np.sort(mesh.sides) @ np.array([len(mesh.vertices), 1])
    chosen, first = np.unique(keys[marked], return_index=True)
    own = np.flatnonzero(marked)[first]
    sharp = np.append(mesh.sharp, False)[mesh.sides[own].clip(max=len(mesh.sharp))]
    lengths, ends = _lengths(mesh)[own], mesh.vertices[mesh.sides[own]]
    shell = 2.0 ** np.round(np.log2(lengths / 2)) / lengths
    shares = np.where(sharp[:, 0] == sharp[:, 1], 0.5, np.where(sharp[:, 0], shell, 1 - shell))[:, None]
    new = ends[:, 0] + shares * (ends[:, 1] - ends[:, 0])
    new = curves.onto(
        mesh.tags[own], new if places is None else np.where(np.isnan(places[own]), new, places[own])
    )
    cut = np.isin(keys, chosen)
    middle = len(mesh.vertices) + chosen.searchsorted(keys[cut])
    halves = np.column_stack([mesh.sides[cut, 0], middle]), np.column_stack([middle, mesh.sides[cut, 1]])
    tags = np.concatenate([mesh.tags[~cut], mesh.tags[cut], mesh.tags[cut]])
    return replace(
        mesh,
        vertices=np.vstack([mesh.vertices, new]),
        sides=np.vstack([mesh.sides[~cut], *halves]),
        tags=tags,
    )


def _matched(mesh: Triangulation, curves: Curves, periodic: list[bool]) -> Triangulation:
    """With the same vertices on the two walls of each periodic coordinate."""
    for k in np.flatnonzero(periodic[:2]):
        while True:
            ends = mesh.vertices[mesh.sides]
            walls = np.all(ends[:, :, k] == ends[:, :1, k], axis=1) & np.isin(
                ends[:, 0, k], curves.chart.box[:, k]
            )
            along = np.sort(ends[:, :, 1 - k], axis=1)
            known = np.append(np.unique(along[walls]), np.inf)
            following = known[known.searchsorted(along[:, 0] + _SHORTEST / 10)]
            if not (marked := walls & (following < along[:, 1] - _SHORTEST / 10)).any():
                break
            mesh = _split(mesh, curves, marked, np.where(np.arange(2) == k, ends[:, 0], following[:, None]))
    return mesh
