"""Matching columns, placing points and counting dates, on tables held in memory."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pdekern import DataError
from pdekern.tables import Layout, read_measurements, read_points

ROOT = Path(__file__).parents[2]
PLAIN = Layout(("t", "x"), (None, None), (False, False), (None, None), (False, False), ("u",), ("D",))
DATED = replace(PLAIN, dates=(("hours", None), None))
T, X, U = [0.0, 1.0, 2.0], [0.5, 0.25, 0.75], [3.0, 4.0, 5.0]


def times(cells, layout=DATED):
    return read_measurements({"t": cells, "x": 0, "u": np.ones(len(cells))}, layout).series[0].points[:, 0]


@pytest.mark.parametrize("convert", [dict, pd.DataFrame, lambda data: pd.DataFrame(data).set_index("t")])
@pytest.mark.parametrize("headers", [("x", "u"), (" X ", "u (°C)"), ("x[m]", "U")])
def test_columns_match_exactly_or_loosely(convert, headers):
    reading = read_measurements(convert({headers[1]: U, "t": T, headers[0]: X, "note": list("abc")}), PLAIN)
    assert reading.series[0].points.T.tolist() == [T, X]
    assert reading.series[0].values.tolist() == U
    assert "Columns ignored: 'note'" in reading.summary
    assert any("matched" in line for line in reading.summary) == (headers != ("x", "u"))


def test_an_exact_name_wins_and_a_choice_beats_it():
    data = {"t": T, "x": X, "u (K)": T, "u": U}
    assert read_measurements(data, PLAIN).series[0].values.tolist() == U
    assert read_measurements(data, PLAIN, {"u": "u (K)"}).series[0].values.tolist() == T


def test_case_counts_where_it_leaves_a_doubt():
    layout = replace(PLAIN, fields=("T",))
    assert read_measurements({"T (°C)": U, "t (s)": T, "X": X}, layout).series[0].values.tolist() == U
    with pytest.raises(DataError, match="No column for t"):
        read_measurements({"T": U, "time": T, "x": X}, layout)


@pytest.mark.parametrize(
    ("data", "columns", "message"),
    [
        ({"u (K)": U, "u (°C)": U}, None, "two units"),
        ({"u": U, "D": U}, None, "parameter D is named like"),
        ({"temp": U}, None, "No column for u.*'temp'.*--column u=NAME"),
        ({"u": U}, {"u": "Temp"}, "no column 'Temp'"),
        ({"Temp": U}, {"Temp": "u"}, "model's name comes first"),
        ({"u": U}, ["u"], "columns maps names"),
        ({"u": U[:2]}, None, "differ in shape"),
        ({"u": np.ones((3, 3))}, None, "differ in shape"),
        ({"u": [[1], [1, 2], []]}, None, "not an array"),
        ({"u": [1, np.inf, 2]}, None, "row 1: 'inf'.*not finite"),
        ({"u": [1, "~0.1", 2]}, None, "row 1: '~0.1'.*not a number"),
        ({"u": [1j, 2, 3]}, None, "not a number"),
        ({"u": ["1 cm", "2 cm", "3 mm"]}, None, "row 2.*differs in unit"),
        ({"u": [1, -9999, 2]}, None, "code for a missing reading"),
        ({"u": [None] * 3}, None, "no readings"),
        ({"u": U, "x": [1, None, None]}, None, "Write it in every row"),
    ],
)
def test_doubtful_tables_are_refused(data, columns, message):
    with pytest.raises(DataError, match=message):
        read_measurements({"t": T, "x": X} | data, PLAIN, columns)


@pytest.mark.parametrize("data", [None, np.ones((3, 3)), {}, pd.DataFrame(), {"t": [], "x": [], "u": []}])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(DataError):
        read_measurements(data, PLAIN)


def test_an_unobserved_field_needs_spare_numbers_waved_through():
    layout, data = replace(PLAIN, fields=("u", "v")), {"t": T, "x": X, "u": U, "w": U, "D": U}
    with pytest.raises(DataError, match=r"field v has no column.*--column w="):
        read_measurements(data, layout, {"D": None})
    assert [each.name for each in read_measurements(data, layout, {"w": None, "D": None}).series] == ["u"]


def test_a_blank_drops_that_value_only():
    data = {"t": T, "x": X, "u": pd.array([1, None, 3], "Int64"), "v": np.ma.array(U, mask=[1, 0, 0])}
    reading = read_measurements(data, replace(PLAIN, fields=("u", "v")))
    assert [each.values.tolist() for each in reading.series] == [[1, 3], [4, 5]]
    assert reading.summary == ("Rows used: 3 of 3", "Values dropped for blanks: 1 of u, 1 of v")


def test_a_let_needs_only_its_free_coordinates():
    layout = replace(PLAIN, lets={"near": {"x": 0.1}, "far": {"x": 0.9}, "flux": {}})
    near, far = read_measurements({"t": T, "near": U, "far": U}, layout).series
    assert (near.points.T.tolist(), far.points.T.tolist()) == ([T, [0.1] * 3], [T, [0.9] * 3])


def test_open_grids_spread():
    t, x = np.ogrid[:2, :3]
    series = read_measurements({"t": t, "x": x, "u": 10 * t + x}, PLAIN).series[0]
    assert series.values.tolist() == (series.points @ [10, 1]).tolist()


def test_ranges_forgive_rounding_and_periodic_ones_wrap():
    layout = replace(PLAIN, ranges=((0, np.inf), (0, np.pi)))
    assert read_points({"t": 0, "x": 3.1416}, layout, None)["x"] == np.pi
    with pytest.raises(DataError, match=r"row 2.*x = 3\.2 outside"):
        read_measurements({"t": T, "x": [0, 1, 3.2], "u": U}, layout)
    with pytest.raises(DataError, match="t = -1 outside"):
        read_points({"t": -1, "x": 0}, layout, None)
    wrapped = read_points({"t": 0, "x": [-1, np.pi, 4]}, replace(layout, periodic=(False, True)), None)
    assert wrapped["x"] == pytest.approx([np.pi - 1, np.pi, 4 - np.pi])


def test_points_keep_their_shapes_and_may_not_be_blank():
    points = read_points({"t": np.ones((4, 1)), "x": np.ones(3), "u": "?", "D": 1}, PLAIN, None)
    assert {name: each.shape for name, each in points.items()} == {"t": (4, 1), "x": (3,)}
    with pytest.raises(DataError, match="row 1: x is blank"):
        read_points({"t": 0, "x": [0, np.nan]}, PLAIN, None)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-03-12 09:00", "2024-03-13 21:30"],
        ["2024/3/12 9:00", "2024/3/13 21:30:00,0"],
        ["12/03/2024 09:00", "13/03/2024 21:30"],
        ["3/12/24 9:00 AM", "3/13/24 9:30 PM"],
        ["12.03.2024 09:00", "13.03.2024 21:30"],
        ["12-Mar-24 09:00", "March 13, 2024 9:30 pm"],
        ["2024-03-12T09:00+01:00", "2024-03-13T20:30Z"],
        np.array(["2024-03-12T09:00", "2024-03-13T21:30"], "datetime64[m]"),
        pd.to_datetime(["2024-03-12 09:00", "2024-03-13 21:30"]).tz_localize("UTC"),
    ],
)
def test_dates_in_any_spelling(cells):
    assert times(cells).tolist() == [0, 36.5]
    assert times(cells, replace(PLAIN, dates=(("days", "2024-03-11 09:00"), None)))[0] == 1


@pytest.mark.parametrize("cells", [["0:00:00", "36:30:00"], pd.to_timedelta([0, 36.5], unit="h")])
def test_durations(cells):
    assert times(cells).tolist() == [0, 36.5]


@pytest.mark.parametrize(
    ("cells", "layout", "message"),
    [
        (["01/02/2024", "02/02/2024"], DATED, "row 0: '01/02/2024'.*day or the month first"),
        (["24/03/01", "24/03/02"], DATED, "year first or last"),
        (["13/02/2024", "02/14/2024"], DATED, "row 1.*another order"),
        (["2024-02-28", "2024-02-30"], DATED, "row 1.*not a date"),
        (["2024-02-28", "today"], DATED, "row 1.*not a date"),
        (["2024-02-28 09:00Z", "2024-02-28 10:00"], DATED, "time zone"),
        ([45363.375, 45364.5], DATED, "spreadsheet.s date or a count of hours"),
        (["12:30", "12:45"], DATED, "minutes and seconds"),
        (["23:50:00", "00:10:00"], DATED, "next day"),
        (["2024-03-01"], PLAIN, "Declare a unit"),
        (["2024-03-01"], replace(DATED, uses_value=(True, False)), "when t = 0 is"),
    ],
)
def test_doubtful_dates_are_refused(cells, layout, message):
    with pytest.raises(DataError, match=message):
        times(cells, layout)


def test_a_header_may_not_contradict_the_declared_unit():
    with pytest.raises(DataError, match="two units"):
        read_measurements({"t (min)": T, "x": X, "u": U}, DATED)


def test_points_are_counted_on_the_clock_of_the_data():
    data = {"Date": ["2024-03-02", "2024-03-01"], "Time": ["06:00", "12:00"], "x": 0, "u": [1, 2]}
    clock = read_measurements(data, DATED, {"t": "Date"}).clock
    assert clock == {"t": ("hours", "2024-03-01T12:00:00")}
    later = {"t": "2024-03-03", "x": 0}
    assert read_points(later, DATED, json.loads(json.dumps(clock)))["t"] == 36
    with pytest.raises(DataError, match="when t = 0 is"):
        read_points(later, DATED, None)


def test_a_dict_does_not_import_pandas():
    script = (
        "import sys; from pdekern.tables import *\n"
        f"read_measurements(dict(t=[0, 1], x=[0, 1], u=[1, 2], n=['a', 'b']), {PLAIN})\n"
        "assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
