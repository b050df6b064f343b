"""Shapes and masks as inputs."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

from pdekern import DataError
from pdekern.tables import Layout, read_inputs, read_measurements

PLANE = Layout(("x", "y"), (None, None), (False, False), (None, None), (False, False), ("u",))
LAKE = replace(PLANE, shapes={"lake": ("x", "y")})
DATA = {"x": [1, 2], "y": [1, 2], "u": [3, 4]}


def square(lower, upper):
    return [[lower, lower], [upper, lower], [upper, upper], [lower, upper]]


def closed(ring):
    return [*ring, ring[0]]


def lines(*rings, between=""):
    return between.join("".join(f"{x},{y}\n" for x, y in ring) for ring in rings)


def polygon(*rings):
    return {"type": "Polygon", "coordinates": [closed(ring) for ring in rings]}


def areas(corners):
    """Of each ring, by the shoelace formula: positive if it runs anticlockwise."""
    assert np.array_equal(np.unique(corners.values), np.arange(corners.values[-1] + 1))
    rings = [corners.points[corners.values == ring] for ring in np.unique(corners.values)]
    assert not any(np.array_equal(ring[0], ring[-1]) for ring in rings)
    return sorted(float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2 for x, y in map(np.transpose, rings))


def read(given):
    return areas(read_inputs({"lake": given}, LAKE, None)["lake"])


OUTER, HOLE = square(0, 10), square(2, 6)


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n" + lines(OUTER, HOLE, between="\n"),
        "X (m),Y (m)\n" + lines(HOLE, closed(OUTER[::-1]), between=",\n"),
        "x,y\n" + lines(closed(OUTER), closed(HOLE)),
        "x,y\n" + lines([OUTER[0], *OUTER, OUTER[0], OUTER[0]], HOLE),
        lines(OUTER, HOLE, between="\n"),
        "ring,x,y\n" + "".join(f"{k},{x},{y}\n" for k, ring in enumerate([OUTER, HOLE]) for x, y in ring),
        "Part;y;x\n" + "".join(f"{k};{y};{x}\n" for k, r in (("shore", OUTER), ("isle", HOLE)) for x, y in r),
    ],
)
def test_a_table_of_rings_as_people_save_it(tmp_path, text):
    (tmp_path / "lake.csv").write_text(text)
    assert read(tmp_path / "lake.csv") == [-16, 100]


def test_rings_nest_and_overlap():
    def table(*rings):
        return pd.DataFrame(
            [(k, *c) for k, ring in enumerate(rings) for c in ring], columns=["ring", "x", "y"]
        )

    assert read(table(square(3, 4), OUTER, HOLE)) == [-16, 1, 100]
    assert read(table(OUTER, square(5, 15))) == [175]
    assert read(table(OUTER, square(5, 15), square(6, 8))) == [-4, 175]
    assert read(table(OUTER, OUTER[::-1])) == read(np.array(OUTER)) == read(OUTER[::-1]) == [100]


def test_geometries_are_joined(tmp_path):
    parts = [polygon(OUTER, HOLE), polygon(square(9, 12)), {"type": "Point", "coordinates": [1, 1]}, None]
    features = {"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": g} for g in parts]}
    (tmp_path / "lake.geojson").write_text(json.dumps(features), "utf-8-sig")
    assert read(features) == read(str(tmp_path / "lake.geojson")) == [-16, 108]
    reading = read_measurements(DATA, LAKE, inputs={"lake": tmp_path / "lake.geojson"})
    assert (
        reading.summary[-1] == "Shape lake: 12 corners in 2 rings, area 92; points and lines passed over: 1"
    )
    assert reading.sources == (tmp_path / "lake.geojson",)
    two = shapely.MultiPolygon([shapely.Polygon(OUTER, [HOLE]), shapely.box(20, 0, 21, 2)])
    assert read(two) == read(shapely.force_3d(shapely.GeometryCollection([two]))) == [-16, 2, 100]
    assert read(two.boundary) == [-16, 2, 100]


def test_each_run_may_have_its_own_shape():
    layout, data = replace(LAKE, runs=("part",)), DATA | {"part": ["A", "B"]}
    table = pd.DataFrame(OUTER + HOLE, columns=["East", "y"]).assign(part=[*"AAAABBBB"])
    data["East"] = data.pop("x")
    runs = read_measurements(data, layout, {"x": "East"}, {"lake": table}).runs
    assert [areas(run.given["lake"]) for run in runs] == [[100], [16]]
    runs = read_measurements(data, layout, {"x": "East"}, {"lake": OUTER}).runs
    assert [areas(run.given["lake"]) for run in runs] == [[100], [100]]


BOW = [[0, 0], [2, 2], [2, 0], [0, 2]]
TURN = np.linspace(0, 6, 20_001)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (BOW, r"starts at row 0 crosses or touches itself at \(1, 1\)"),
        (polygon(square(-5, 5), BOW), r"hole 1 of polygon 1 crosses or touches itself at \(1, 1\)"),
        ([[0, 0], [1, 1], [0, 0]], "has 2 different corners, and an area needs 3"),
        ([[0, 0], [1, 1], [2, 2]], "lie on one line"),
        ({"x": np.cos(TURN), "y": np.sin(TURN)}, "20,001 corners, and the limit is 20,000"),
        ({"x": [0, 1, np.nan, 0], "y": [0, 0, 1, 1]}, "row 2: a coordinate or a label is blank"),
        ({"x": [], "y": []}, "has no corners"),
        ({"lon": [0, 1, 1], "lat": [0, 0, 1]}, "No column for x, y"),
        ([[0, 0, 1], [1, 1, 1], [2, 0, 1]], "two columns of numbers"),
        (shapely.Point(0, 0), "no polygon and no closed line, but Point"),
        (shapely.Polygon(), "no polygon and no closed line, but nothing"),
        (polygon(OUTER, OUTER), "its holes leave no area"),
        (polygon([[0, 0], [1, 0], [np.inf, 1]]), "not a finite number"),
        ({"type": "Feature"}, "not valid GeoJSON .it lacks the member 'geometry'"),
        ({"type": "Polygon", "coordinates": [1, 2]}, "not valid GeoJSON"),
        ("absent.geojson", "Cannot read 'absent.geojson'"),
        ("lake.shp", "Save it as GeoJSON"),
    ],
)
def test_what_encloses_no_area_is_refused(given, message):
    with pytest.raises(DataError, match=f"^In the shape lake: .*{message}"):
        read(given)


def test_a_shape_must_be_given_and_in_the_domain(tmp_path):
    with pytest.raises(DataError, match=r"The shape lake needs its corners.*--input lake=FILE"):
        read_measurements(DATA, LAKE)
    with pytest.raises(DataError, match=r"no input 'pond'. It has: lake"):
        read_measurements(DATA, LAKE, inputs={"pond": OUTER})
    with pytest.raises(DataError, match="x from 0 to 10, outside the domain's 500 to 900"):
        read_inputs({"lake": OUTER}, replace(LAKE, ranges=((500, 900), None)), None)
    (tmp_path / "cut.json").write_text(json.dumps(polygon(OUTER))[:-5])
    with pytest.raises(DataError, match=r"Cannot read .*line 1 column"):
        read(tmp_path / "cut.json")


def test_a_mask_may_be_of_booleans(tmp_path):
    wet = xr.DataArray([[True, False, False], [True, True, False]], {"y": [1, 0], "x": [0, 1, 2]})
    frame = wet.to_dataframe("wet").reset_index()
    frame.to_csv(tmp_path / "wet.csv", index=False)
    frame.to_excel(tmp_path / "wet.xlsx", index=False)
    wet.rename("wet").to_netcdf(tmp_path / "wet.nc")
    for given in (wet, wet.astype("uint8"), frame, *tmp_path.iterdir()):
        mask = read_inputs({"wet": given}, replace(PLANE, inputs={"wet": ("x", "y")}), None)["wet"]
        assert mask.points.tolist() == [[x, y] for x in range(3) for y in range(2)]
        assert mask.values.tolist() == [1, 1, 1, 0, 0, 0]
