"""Rings of corners, or a geometry, as one valid area. Only a model with a `shape` imports this."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape
from shapely.geometry.polygon import orient

from pdekern.errors import DataError
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.data import Logged

MAX_CORNERS = 20_000  # a mesh has a node at each


def area_of_rings(rings: Sequence[Array], names: Sequence[str]) -> Any:
    """A ring within another is a hole, and one within a hole an island. Rings that overlap are joined."""
    _require_few(sum(len(ring) - bool(np.all(ring[0] == ring[-1])) for ring in rings))
    areas = np.array([_enclosed(ring, name) for ring, name in zip(rings, names, strict=True)])
    sizes, depths, tree = shapely.area(areas), np.zeros(len(areas), int), shapely.STRtree(areas)
    for outer in np.argsort(-sizes):
        inner = tree.query(areas[outer], "contains")
        inner = inner[sizes[inner] < sizes[outer] * (1 - 1e-12)]  # a ring given twice is no hole
        depths[inner] = np.maximum(depths[inner], depths[outer] + 1)
    whole = shapely.Polygon()
    for depth in range(depths.max() + 1):
        whole = (shapely.difference if depth % 2 else shapely.union)(
            whole, shapely.union_all(areas[depths == depth])
        )
    return whole


def area_of_geometry(geometry: Any, notes: list[str]) -> Any:
    """The polygons of a GeoJSON object, joined. If it has none, its closed lines serve as rings."""
    try:
        with np.errstate(invalid="ignore"):
            parts = shapely.get_parts([shape(each) for each in _geometries(geometry)])
    except Exception as error:  # what shapely raises depends on which member is wrong
        cause = f"it lacks the member {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise DataError(f"this is not valid GeoJSON ({cause}).") from None
    polygons = [part for part in parts if isinstance(part, shapely.Polygon) and not part.is_empty]
    used = polygons or [part for part in parts if isinstance(part, shapely.LineString) and part.is_closed]
    if not used:
        kinds = ", ".join(sorted({part.geom_type for part in parts if not part.is_empty})) or "nothing"
        raise DataError(f"it holds no polygon and no closed line, but {kinds}. Give an area.")
    if len(used) < len(parts):
        notes.append(f"points and lines passed over: {len(parts) - len(used)}")
    if not polygons:
        names = [f"line {number}" for number in range(1, len(used) + 1)]
        return area_of_rings([shapely.get_coordinates(line) for line in used], names)
    _require_few(sum(len(ring.coords) - 1 for ring in shapely.get_rings(polygons)))
    areas = []
    for number, polygon in enumerate(polygons, 1):
        outer, *holes = (
            _enclosed(shapely.get_coordinates(ring), f"hole {k} of " * bool(k) + f"polygon {number}")
            for k, ring in enumerate(shapely.get_rings(polygon))
        )
        areas.append(outer.difference(shapely.union_all(holes)))
    return shapely.union_all(areas)


def corners_of(area: Any) -> Logged:
    """Ring after ring, not closed, each with the area on its left. The values number the rings from 0."""
    if area.is_empty:
        raise DataError("its holes leave no area.")
    polygons = [orient(part) for part in shapely.get_parts(area.simplify(0))]
    rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(polygons)]
    return Logged(np.vstack(rings), np.repeat(np.arange(len(rings), dtype=float), list(map(len, rings))))


def _geometries(member: Any) -> Iterator[Mapping[str, Any]]:
    member = getattr(member, "__geo_interface__", member)
    if member is None:  # a feature with no place
        return
    if member["type"] == "Feature":
        yield from _geometries(member["geometry"])
    elif key := {"FeatureCollection": "features", "GeometryCollection": "geometries"}.get(member["type"]):
        for each in member[key]:
            yield from _geometries(each)
    else:
        yield member


def _enclosed(ring: Array, name: str) -> Any:
    if not np.isfinite(ring).all():
        raise DataError(f"{name} has a corner that is not a finite number.")
    if (count := len(np.unique(ring, axis=0))) < 3:
        raise DataError(f"{name} has {count} different corner{'s' * (count != 1)}, and an area needs 3.")
    area = shapely.Polygon(ring)
    if not area.convex_hull.area:
        raise DataError(f"the corners of {name} lie on one line, and enclose no area.")
    if not area.is_valid:
        x, y = map(float, re.findall(r"\[(\S+) (\S+?)[ \]]", shapely.is_valid_reason(area))[0])
        raise DataError(
            f"{name} crosses or touches itself at ({x:.8g}, {y:.8g}). List its corners in order along the "
            "outline. In a table, part several outlines by blank rows or by a column 'ring'."
        )
    return area


def _require_few(corners: int) -> None:
    if corners > MAX_CORNERS:
        raise DataError(
            f"it has {corners:,} corners, and the limit is {MAX_CORNERS:,}. Simplify it, as with "
            "shapely.simplify(polygon, tolerance)."
        )
