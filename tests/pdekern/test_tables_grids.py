"""xarray's objects, NetCDF and Parquet give each cell's own coordinates."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pdekern
from pdekern import DataError
from pdekern.tables import Layout, read_measurements

LAYOUT = Layout(("t", "x"), (None, None), (False, False), (("hours", None), None), (False, False), ("u",))
T, X = np.array([0.0, 1, 3]), np.array([0.5, 0.25, 0.75])
U = 10 * T[:, None] + X


def grid():
    return xr.Dataset({"u": (("t", "x"), U.copy())}, {"t": T, "x": X})


def assert_holds(series, count=9):
    assert len(series.values) == count
    assert series.values.tolist() == (series.points @ [10, 1]).tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data,
        lambda data: data.u,
        lambda data: data.u.rename(None),
        lambda data: data.transpose("x", "t"),
        lambda data: data.expand_dims(depth=[2.0]),
        lambda data: data.assign(crs=0, bounds=(("t", "side"), np.ones((3, 2)))),
        lambda data: data.rename_dims(x="station"),
        lambda data: data.stack(cell=("t", "x")),
        lambda data: data.assign_coords(t=pd.Timestamp("2024-03-01") + pd.to_timedelta(T, "h")),
    ],
)
def test_objects(change):
    assert_holds(read_measurements(change(grid()), LAYOUT).series[0])


def test_nan_is_a_blank():
    assert_holds(read_measurements(grid().where(grid().u != 10.25), LAYOUT).series[0], 8)


def test_a_variable_of_fewer_dimensions_is_not_repeated():
    data, layout = grid().assign(edge=("t", 10 * T + 1)), replace(LAYOUT, lets={"edge": {"x": 1.0}})
    u, edge = read_measurements(data, layout).series
    assert_holds(u)
    assert_holds(edge, 3)


def test_a_further_dimension_is_runs_or_repeats():
    data = grid().expand_dims(well=["A", "B"])
    with pytest.raises(DataError, match="dimension 'well', which is not in the model"):
        read_measurements(data, LAYOUT)
    assert_holds(read_measurements(data, LAYOUT, {"well": None}).series[0], 18)
    assert read_measurements(data, replace(LAYOUT, runs=("well",))).labels == ("A", "B")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (grid().drop_vars("x"), "no values for the dimension 'x'"),
        (grid().rename(u="Temp", t="time"), "No column for t, u.*'time'.*'Temp'"),
        (grid().assign_coords(t=("t", T, {"units": "seconds"})), "two units"),
        (grid().where(grid().u != 10.25, np.inf), "index t=1, x=1: 'inf'"),
        (xr.Dataset(), "No column for t, x, u"),
    ],
)
def test_doubtful_grids_are_refused(data, message):
    with pytest.raises(DataError, match=message):
        read_measurements(data, LAYOUT)


@pytest.mark.parametrize("engine", ["scipy", None])
def test_netcdf_with_packed_values_and_dates(tmp_path, engine):
    data = grid().where(grid().u != 10.25).rename(t="time")
    data["time"] = "time", T * 60, {"units": "minutes since 2024-03-01"}
    packed = {"u": {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -32768}}
    data.to_netcdf(tmp_path / "model.out", engine=engine, encoding=packed)
    assert_holds(read_measurements(tmp_path / "model.out", LAYOUT, {"t": "time"}).series[0], 8)


def test_a_calendar_with_no_leap_days_is_refused(tmp_path):
    data = grid().assign_coords(t=("t", T, {"units": "days since 2024-02-27", "calendar": "noleap"}))
    data.to_netcdf(tmp_path / "model.nc")
    with pytest.raises(DataError, match=r"calendar.*noleap.*decode_times=False"):
        read_measurements(tmp_path / "model.nc", LAYOUT)


def test_parquet(tmp_path):
    frame = grid().to_dataframe().astype("Float64")
    frame.iloc[4] = None
    frame.to_parquet(tmp_path / "table.parquet")
    assert_holds(read_measurements(tmp_path / "table.parquet", LAYOUT).series[0], 8)


@pytest.mark.parametrize(
    "write", [xr.Dataset.to_netcdf, lambda data, path: data.to_dataframe().to_parquet(path)]
)
def test_a_file_that_is_cut_off(tmp_path, write):
    path = tmp_path / "data"
    write(grid(), path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(DataError, match="not a readable"):
        read_measurements(path, LAYOUT)


def test_an_absent_library_is_named(tmp_path, monkeypatch):
    grid().to_netcdf(tmp_path / "grid.nc")
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(DataError, match=r"pdekern\[netcdf\]"):
        read_measurements(tmp_path / "grid.nc", LAYOUT)


def test_a_fit_to_a_grid_predicts_on_it():
    t, x = np.linspace(0, 1, 10), np.linspace(0, 1, 12)
    exact = np.exp(-0.9 * t[:, None]) * np.sin(3 * x) + np.exp(-3.6 * t[:, None]) * np.cos(6 * x)
    data = xr.DataArray(np.random.default_rng(0).normal(exact, 0.005), {"t": t, "x": x})
    fit = pdekern.fit("u_t = D*u_xx", data)
    assert fit.params["D"] == pytest.approx(0.1, rel=0.03)
    assert fit.predict(data).mean == pytest.approx(exact, abs=0.02)


def test_a_series_and_a_folder_of_parquet_parts(tmp_path):
    pytest.importorskip("pyarrow")
    layout = Layout(("t",), (None,), (False,), (None,), (False,), ("u",))
    frame = pd.DataFrame({"t": [0.0, 1, 2, 3], "u": [4.0, 3, 2, 1], "part": [0, 0, 1, 1]})
    frame.to_parquet(tmp_path / "log.parquet", partition_cols=["part"])
    for data in frame.set_index("t")["u"], tmp_path / "log.parquet":
        series = read_measurements(data, layout).series[0]
        assert (series.points[:, 0].tolist(), series.values.tolist()) == ([0, 1, 2, 3], [4, 3, 2, 1])
