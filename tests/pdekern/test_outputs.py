"""Outputs spare their sources, keep their permissions, and as CSV open anywhere."""

import csv
import io
import os
import stat
import sys
import threading
import tomllib
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement

import pdekern
from pdekern.cli import main

DECAY = "u_t = -k*u"
T = np.arange(20) / 4
U = np.random.default_rng(0).normal(3 * np.exp(-0.5 * T), 0.01)
ROWS = "".join(f"{t},{u}\n" for t, u in zip(T, U, strict=True))
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
on_posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX's permissions and pipes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def windows_cli(monkeypatch):
    """The bytes that a command prints, through a stream such as Windows gives for a file."""

    def run(*arguments):
        stream = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
        with (
            monkeypatch.context() as patch,
            joblib.parallel_config("sequential"),
            pytest.raises(SystemExit) as end,
        ):
            patch.setattr(os, "linesep", "\r\n")
            patch.setattr(sys, "stdout", stream)
            patch.setattr(sys, "argv", ["pdekern", *arguments])
            main()
        assert end.value.code == 0
        stream.flush()
        return stream.buffer.getvalue()

    return run


def test_nothing_is_saved_over_what_the_fit_read(folder, monkeypatch):
    texts = {"data.csv": f"t,u\n{ROWS}", "f.csv": "t,f\n0,0\n5,0\n", "m.pde": "input f(t); u_t = f(t) - k*u"}
    for name, text in texts.items():
        Path(name).write_text(text)
    fit = pdekern.fit(Path("m.pde"), "data.csv", inputs={"f": "f.csv"})
    posterior = fit.sample(20, 1, warmup=20)
    os.link("data.csv", "alias.csv")
    monkeypatch.chdir(folder.parent)
    for write in fit.save, fit.report, posterior.save:
        for name in *texts, "alias.csv":
            with pytest.raises(pdekern.Error, match="was read from that file"):
                write(folder / name)
    assert {name: (folder / name).read_text() for name in texts} == texts
    for _ in range(2):
        fit.save(folder / "decay.fit")
    assert pdekern.load(folder / "decay.fit").params == fit.params


def test_a_loaded_fit_spares_its_table_after_their_folder_has_moved(folder):
    Path("old/fits").mkdir(parents=True)
    Path("old/data.csv").write_text(f"t,u\n{ROWS}")
    pdekern.fit(DECAY, "old/data.csv").save("old/fits/a.fit")
    Path("old").rename("new")
    pdekern.load("new/fits/a.fit").save("b.fit")
    for fit in map(pdekern.load, ["new/fits/a.fit", "b.fit"]):
        for write in fit.save, fit.report:
            with pytest.raises(pdekern.Error, match="was read from that file"):
                write("new/data.csv")


@pytest.mark.parametrize("date_format", ["%m.%d.%Y %H:%M", "%y%m%d%H%M", "%s"])
def test_a_loaded_fit_reads_dated_points_as_before(date_format):
    when = pd.Timestamp("2024-03-01") + pd.to_timedelta(T, "h")
    cells = [int(each.timestamp()) if date_format == "%s" else each.strftime(date_format) for each in when]
    rows = "".join(f"{cell},{u}\n" for cell, u in zip(cells, U, strict=True))
    Path("log.csv").write_text(f"when,u\n{ROWS}\nSecond\nwhen,u\n{rows}")
    fit = pdekern.fit(
        f"domain t hours; {DECAY}", "log.csv", columns={"t": "when"}, date_format=date_format, table=2
    )
    fit.save("a.fit")
    for each in fit, pdekern.load("a.fit"):
        assert list(each.predict_table("log.csv", table=2)["t"]) == pytest.approx(T)
        for points in {"when": cells[:3]}, {"t": when[:3]}, {"t": T[:3]}:
            assert list(each.predict_table(points)["t"]) == pytest.approx(T[:3])


@on_posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_permissions(mode):
    Path("decay.py").touch()
    Path("decay.py").chmod(mode)
    pdekern.compile(DECAY).write("decay.py")
    assert stat.S_IMODE(os.stat("decay.py").st_mode) == mode
    assert "def covariance" in Path("decay.py").read_text(encoding="utf-8")


@on_posix
def test_a_pipe_is_written_to_and_stays_a_pipe():
    os.mkfifo("pipe")
    received, model = [], pdekern.compile(DECAY)
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()), daemon=True)
    reader.start()
    model.write("pipe")
    reader.join(10)
    assert received == [model.source.encode()]
    assert Path("pipe").is_fifo()


@on_posix
def test_a_device_is_not_replaced(monkeypatch):
    model = pdekern.compile(DECAY)
    monkeypatch.setattr(os, "replace", lambda *_: pytest.fail("it would have been replaced"))
    model.write(os.devnull)


def test_draws_with_no_back_end_are_refused_by_name(monkeypatch):
    posterior = pdekern.fit(DECAY, {"t": T, "u": U}).sample(20, 1, warmup=20)
    for name in "h5py", "netCDF4":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(pdekern.Error, match=r"pdekern\[arviz\]"):
        posterior.save("draws.nc")


def test_csv_on_windows(windows_cli):
    Path("points.csv").write_text("t\n0\n1\n")
    printed = windows_cli(
        "simulate", "domain t in [0, 1]; θ_t = -k*θ; θ = 1 at t = 0", "points.csv", "--set", "k=1"
    )
    header, *rows, end = printed.decode().split("\r\n")
    assert (header, len(rows), end) == ("t,θ", 2, "")
    assert printed.count(b"\r") == 3


def test_a_label_is_never_a_formula(windows_cli):
    labels = {"=1+1": "'=1+1", "@A1": "'@A1", "+dox": "'+dox", "-1+A1": "'-1+A1", "-0.5": "-0.5", "-": "-"}
    rows = "".join(f"{label},{row}\n" for label in labels for row in ROWS.splitlines())
    Path("plate.csv").write_text(f"well,t,u\n{rows}")
    printed = windows_cli("fit", DECAY, "plate.csv", "--by", "well").decode()
    assert [row["well"] for row in csv.DictReader(printed.splitlines())] == list(labels.values())


def test_the_command_line_takes_the_options_of_files(windows_cli):
    rows = "".join(f"01/03/24 {int(t):02}:{int(t % 1 * 60):02},0,{u}\n" for t, u in zip(T, U, strict=True))
    Path("log.csv").write_text(f"t,u\n{ROWS}\nSecond\nt,u,u\n{rows}")
    options = "--table", "2", "--date-format", "%d/%m/%y %H:%M"
    printed = windows_cli(
        "fit", f"domain t hours; {DECAY}", "log.csv", *options, "--column", "u=#3", "-o", "a.fit"
    )
    assert b"since 2024-03-01T00:00:00" in printed
    rows = list(csv.DictReader(windows_cli("predict", "a.fit", "log.csv", *options).decode().splitlines()))
    assert [float(row["u"]) for row in rows] == pytest.approx(3 * np.exp(-0.5 * T), abs=0.02)


def test_many_fits_on_the_multiprocessing_back_end():
    tables = [{"t": T * scale, "u": U} for scale in (1, 2, 4)]
    with joblib.parallel_config("multiprocessing"):
        rates = pdekern.fit_many(DECAY, tables, jobs=2)["k"]
    assert list(rates) == pytest.approx([0.5, 0.25, 0.125], rel=0.02)


@pytest.mark.parametrize("python", ["3.11", "3.13", "3.15"])
def test_the_arviz_extra_brings_a_back_end(python):
    extras = PROJECT["optional-dependencies"]
    needs = map(Requirement, extras["netcdf"])
    names = {
        each.name for each in needs if not each.marker or each.marker.evaluate({"python_version": python})
    }
    assert "pdekern[netcdf]" in extras["arviz"]
    assert names >= {"h5netcdf", "h5py"} or "netCDF4" in names


@pytest.mark.parametrize(
    ("extra", "name", "unusable"),
    [("cuda", "numpy", "2.5.0"), ("", "typer", "0.17.5"), ("", "openpyxl", "3.1.2")],
)
def test_versions_that_cannot_work_are_ruled_out(extra, name, unusable):
    needs = map(Requirement, PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"])
    assert unusable not in next(need for need in needs if need.name == name).specifier
