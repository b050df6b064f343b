"""The lines that a mesh of the plane must follow: the boundary, zones, and the ends of conditions.

Each curve is traced on its own, so that corners arise exactly, where curves cross.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from contourpy import contour_generator
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.linalg import spsolve

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import evenly, grid_of, spread_points
from pdekern.runtime.numerics.splines import matrix_of
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.shapes import Shape
from pdekern.runtime.solvers.base import Unsuited
from pdekern.runtime.solvers.elements.chart import Chart

STRAIGHT = -1  # the tag of a side that lies on no curve
_LINES = 90  # of the grid on which a curve is sought
_SEEDS = 24  # points that slide onto it, and so find a hole that is smaller than that grid's cells
_SNAP = 2.0**-30  # of the domain: corners as close as this are one
_SLIVER = 1e-6  # of the domain: a face that is thinner lies between the chords of curves that touch
_SAGITTA = 2e-3  # of a traced curve's chords, over their length. Its crossings are then within 1e-5 radii
_TURN = np.radians(28)  # along one side of an element
_PIXELS = 1.5  # over which the staircase of a mask's outline is smoothed


class Curves:
    """The model's curves in the plane of a chart. A tag is the index of one's relation."""

    def __init__(self, problem: Problem, chart: Chart) -> None:
        self.problem, self.chart, spec = problem, chart, problem.spec
        self.tags = [index for index in spec.of_kind("curve") if spec.axes_of(index) <= set(chart.axes[:2])]
        self.smooth = [tag for tag in self.tags if not self.tables(tag)]

    def tables(self, index: int) -> list[Any]:
        """The masks and polygons that a relation reads."""
        problem, spec = self.problem, self.problem.spec
        functions = (problem.functions[spec.given[column][0]] for column in spec.relations[index].given)
        return [one for one in functions if isinstance(one, Input | Shape)]

    def level(self, index: int, points: Array) -> Array:
        whole = np.tile(self.problem.core[0], (len(points), 1))
        whole[:, list(self.chart.axes[:2])] = self.chart.physical(points)
        return self.problem.level(index, whole)

    def gaps(self, index: int, points: Array) -> Array:
        """Newton's step from each point to where a level is zero."""
        step = 1e-7
        values = self.level(index, (points + step * _AROUND[:, None]).reshape(-1, 2)).reshape(5, -1)
        gradient = (values[1:3] - values[3:]).T / (2 * step)
        with np.errstate(all="ignore"):
            return -values[0, :, None] * gradient / np.sum(gradient**2, axis=1, keepdims=True)

    def slid(self, index: int, points: Array, steps: int = 8) -> Array:
        """Each point moved onto a smooth curve, or NaN."""
        for _ in range(steps):
            points = points + (move := self.gaps(index, points).clip(-0.3, 0.3))
            if not np.any(np.abs(move) > 1e-10):
                break
        return np.where(np.all(np.abs(move) <= 1e-8, axis=1, keepdims=True), points, np.nan)

    def onto(self, tags: Array, points: Array) -> Array:
        """Each point moved onto the curve of its tag, if that is smooth."""
        points = points.copy()
        for tag in np.intersect1d(tags, self.smooth).tolist():
            moved = self.slid(tag, points[tags == tag])
            points[tags == tag] = np.where(np.isnan(moved), points[tags == tag], moved)
        return points


_AROUND = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])


@dataclass(frozen=True)
class Outline:
    vertices: Array  # (n, 2)
    sides: Array  # (k, 2) vertices, with the domain on the left. One inside it stands in both directions
    tags: Array  # of the sides
    angles: Array  # (2, n): the least and the greatest between sides at each vertex
    junctions: Array  # flags for the vertices where more than two sides meet
    region: Any  # as a polygon


def outline_of(curves: Curves, cuts: set[tuple[int, float, bool]]) -> Outline:
    """`cuts` are further straight lines: a column of the chart, a place along it, and whether a condition holds
    there, which needs no line inside the domain if the boundary has one.
    """
    frame, spec = curves.chart.box[:, :2], curves.problem.spec
    lines, bounding = [(STRAIGHT, shapely.get_coordinates(shapely.box(*frame.ravel())))], [True]
    for tag in curves.tags:
        earlier = {tag for tag, _ in lines} & set(curves.smooth)
        for line in _traced(curves, tag):
            if not any(np.abs(curves.gaps(other, line)).max() < 1e-8 for other in earlier):
                lines.append((STRAIGHT if len(line) == 2 and tag in curves.smooth else tag, line))
                bounding.append(spec.relations[tag].boundary)
    strings = [shapely.LineString(line) for _, line in lines]
    faces, within = _faces(strings)
    kept = np.all((frame[0] < within) & (within < frame[1]), axis=1)
    for index in (index for index in spec.wheres if spec.axes_of(index) <= set(curves.chart.axes[:2])):
        kept &= curves.level(index, within) <= 0
    if not kept.any():
        raise Unsuited("no part of the box satisfies 'where'")
    region = shapely.union_all(faces[kept])
    inner = [string for string, only in zip(strings, bounding, strict=True) if not only]
    for k, place, held in sorted(cuts):
        ends = [
            shapely.get_coordinates(ring)[:, k] - place
            for ring in shapely.get_rings(shapely.get_parts(region))
        ]
        if not (held and any(np.any(np.abs(own[1:]) + np.abs(own[:-1]) < 4 * _SNAP) for own in ends)):
            inner.append(shapely.LineString(np.where(np.arange(2) == k, place, frame)))
            strings, lines = [*strings, inner[-1]], [*lines, (STRAIGHT, frame)]
    # What is left of a `where`'s curves inside the domain is dropped.
    faces, within = _faces([region.boundary, *inner])
    faces = [shapely.geometry.polygon.orient(face) for face in faces[shapely.contains_xy(region, *within.T)]]
    rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(faces)]
    return _decimated(rings, strings, np.array([tag for tag, _ in lines]), curves, region)


def _faces(strings: list[Any]) -> tuple[Array, Array]:
    """Those that the lines enclose, each with a point that is clear of the slivers beside its chords."""
    faces = shapely.get_parts(shapely.polygonize([shapely.union_all(strings, grid_size=_SNAP)]))
    depths = shapely.area(faces) / shapely.length(faces)
    faces, depths = faces[depths > _SLIVER], depths[depths > _SLIVER]
    cores = shapely.buffer(faces, -depths / 2, quad_segs=1)
    return faces, shapely.get_coordinates(shapely.point_on_surface(cores))


def _traced(curves: Curves, tag: int) -> list[Array]:
    chart, tables = curves.chart, curves.tables(tag)
    frame = chart.box[:, :2] + 0.013 * np.ptp(chart.box[:, :2], axis=0) * [[-1], [1.3]]
    if tables and isinstance(tables[0], Shape):
        return [chart.charted(np.vstack([ring, ring[:1]])) for ring in tables[0].rings]
    if tables:
        return _masked(curves, tag, tables[0], frame)
    grid = [
        np.union1d(evenly(frame[:, k], _LINES), evenly(chart.inner[:, k], _LINES // 2)[1:-1] + 1e-4)
        for k in range(2)
    ]
    lines, seeds = _contours(curves, tag, grid), curves.slid(tag, spread_points(frame, _SEEDS), 40)
    seeds = seeds[np.all((frame[0] < seeds) & (seeds < frame[1]), axis=1)]
    if lines:
        seeds = seeds[
            ~shapely.dwithin(
                shapely.MultiLineString(lines), shapely.points(seeds), np.ptp(frame, axis=0).max() / _LINES
            )
        ]
    if len(seeds):
        seeds = np.vstack([seeds, seeds.mean(axis=0) + np.ptp(seeds, axis=0) * [[-1], [0], [1]]])
        lines = _contours(
            curves, tag, [np.union1d(own, more) for own, more in zip(grid, seeds.T, strict=True)]
        )
    return [line for each in lines if len(line := _dense(curves, tag, each)) > 1]


def _contours(curves: Curves, tag: int, grid: list[Array]) -> list[Any]:
    points = grid_of(grid)
    values = curves.level(tag, points)
    if (odd := ~np.isfinite(values)).any():  # as a root is, just outside the box
        values[odd] = curves.level(tag, points[odd].clip(*curves.chart.box[:, :2]))
    return [
        line
        for line in contour_generator(grid[0], grid[1], values.reshape(len(grid[0]), -1).T).lines(0.0)
        if len(line) > 1
    ]


def _dense(curves: Curves, tag: int, line: Array) -> Array:
    """On the curve itself, with chords that follow it closely. A straight one has only its ends."""
    closed = np.array_equal(line[0], line[-1])
    line = curves.slid(tag, line, 20)
    line = line[~np.isnan(line[:, 0])]
    if len(line) < 2:
        return line
    line = np.vstack([line[:-1], line[:1]]) if closed else line
    line = shapely.get_coordinates(shapely.LineString(line).simplify(_SNAP))
    for _ in range(9):
        middles = (line[1:] + line[:-1]) / 2
        moved = curves.slid(tag, middles)
        bent = np.flatnonzero(
            np.hypot(*(moved - middles).T) > _SAGITTA * np.hypot(*np.diff(line, axis=0).T) + 4 * _SNAP
        )
        if not len(bent):
            break
        line = np.insert(line, bent + 1, moved[bent], axis=0)
    return line


def _masked(curves: Curves, tag: int, image: Input, frame: Array) -> list[Array]:
    problem, chart, grid = curves.problem, curves.chart, [evenly(frame[:, k], _LINES) for k in range(2)]
    number = problem.functions.index(image)
    for knots, axis in zip(image.knots, problem.spec.functions[number].axes, strict=True):
        k = chart.axes.index(axis)
        grid[k] = np.union1d(chart.charted(np.tile(knots[:, None], 2))[:, k], frame[:, k])
    pixel = min(np.median(np.diff(own)) for own in grid)
    bounding = any(image in curves.tables(index) for index in problem.spec.wheres)
    return [
        _fitted(line, 0.15 * pixel, bounding and image.is_binary) for line in _contours(curves, tag, grid)
    ]


def _fitted(line: Array, tolerance: float, stepped: bool) -> Array:
    """With few corners. They are placed by least squares, since chords would cut every bend short."""
    closed, smooth = np.array_equal(line[0], line[-1]), line
    if stepped and len(line) > 12 * _PIXELS:
        smooth = gaussian_filter1d(line[:-1], _PIXELS, axis=0, mode="wrap" if closed else "nearest")
        smooth = np.vstack([smooth, smooth[:1]] if closed else [line[:1], smooth[1:], line[-1:]])
    corners = shapely.get_coordinates(shapely.LineString(smooth).simplify(tolerance))
    numbers = np.union1d(np.flatnonzero(np.isin(smooth @ [1, 1j], corners @ [1, 1j])), [0, len(line) - 1])
    along = np.append(0.0, np.cumsum(np.hypot(*np.diff(smooth, axis=0).T) + 1e-12))
    piece = numbers[1:-1].searchsorted(np.arange(len(line)), "right")
    share, count = (along - along[numbers[piece]]) / np.diff(along[numbers])[piece], len(numbers) - closed
    hats = matrix_of(
        (np.column_stack([piece, (piece + 1) % count]), np.column_stack([1 - share, share])), count
    )
    weighted = hats.T * np.gradient(along)
    return spsolve((weighted @ hats).tocsc(), weighted @ line).reshape(-1, 2)[np.arange(len(numbers)) % count]


def _decimated(rings: list[Array], strings: list[Any], tags: Array, curves: Curves, region: Any) -> Outline:
    """With each smooth curve cut down to the vertices that its turning needs."""
    points, numbers = np.unique(np.vstack(rings), axis=0, return_inverse=True)
    loops = np.split(numbers.ravel(), np.cumsum([len(ring) for ring in rings])[:-1])
    pairs = np.vstack([np.column_stack([loop, np.roll(loop, -1)]) for loop in loops])
    pieces = [
        shapely.linestrings(np.stack([c[:-1], c[1:]], axis=1)) for c in map(shapely.get_coordinates, strings)
    ]
    nearest = shapely.STRtree(np.concatenate(pieces)).nearest(shapely.points(points[pairs].mean(axis=1)))
    own = np.split(np.repeat(tags, list(map(len, pieces)))[nearest], np.cumsum(list(map(len, loops)))[:-1])
    kept = np.bincount(np.unique(np.sort(pairs), axis=0).ravel()) != 2
    junctions = kept.copy()
    angles, turns = np.full((2, len(points)), np.pi), []
    for loop, tag in zip(loops, own, strict=True):
        directions = (points[np.roll(loop, -1)] - points[loop]) @ [1, 1j]
        turns.append(np.angle(directions / np.roll(directions, 1)))
        smooth = (tag == np.roll(tag, 1)) & (
            np.abs(turns[-1]) < np.where(np.isin(tag, curves.smooth), _TURN, 1e-6)
        )
        kept[loop[~smooth]] = True
        kept[loop.min()] |= not kept[loop].any()
        np.minimum.at(angles[0], loop, np.pi - turns[-1])
        np.maximum.at(angles[1], loop, np.pi - turns[-1])
    corners = kept.copy()
    for loop, turn in zip(loops, turns, strict=True):
        ends = np.flatnonzero(corners[loop])
        for first, last in zip(ends, np.append(ends[1:], ends[0] + len(loop)), strict=True):
            # The faces on both sides of a chain must cut it alike, so each walks it the same way.
            chain = np.arange(first + 1, last) % len(loop)
            chain = chain[::-1] if len(chain) and loop[chain[0]] > loop[chain[-1]] else chain
            if len(chain) and (turning := np.cumsum(np.abs(turn[chain])))[-1] > 1e-5:
                count = max(int(np.ceil(turning[-1] / _TURN)), 2)
                kept[loop[chain[turning.searchsorted(turning[-1] * np.arange(1, count) / count)]]] = True
    number = np.cumsum(kept) - 1
    sides = np.vstack(
        [np.column_stack([ring, np.roll(ring, -1)]) for ring in (number[loop[kept[loop]]] for loop in loops)]
    )
    frame, vertices = curves.chart.box[:, :2], points[kept]
    for wall in frame:
        vertices = np.where(np.abs(vertices - wall) < 2 * _SNAP, wall, vertices)
    side_tags = np.concatenate([tag[kept[loop]] for loop, tag in zip(loops, own, strict=True)])
    return Outline(vertices, sides, side_tags, angles[:, kept], junctions[kept], region)
