"""The command line: what it prints where, what it writes, and how it ends."""

import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
from references import grid, noisy

import pdekern
from pdekern.cli import main

HEAT = "u_t = D*u_xx"
ROD = (
    "domain t in [0, 1], x in [0, 1]\nu_t = D*u_xx\nu = 0 at x = 0\nu = 0 at x = 1\n"
    "u = sin(pi*x) + 0.5*sin(2*pi*x) at t = 0\n"
)
TANK = "domain t in [0, 4]\ninput f(t) steps\ny' = f(t) - k*y\ny = 0 at t = 0"
T, X = grid(np.linspace(0.05, 1, 12), np.linspace(0.1, 0.9, 7))


def rod(t, x, D=0.1):
    return sum(a * np.exp(-D * (k * np.pi) ** 2 * t) * np.sin(k * np.pi * x) for a, k in ((1, 1), (0.5, 2)))


def readings(D=0.1, seed=0):
    return pd.DataFrame(noisy({"t": T, "x": X, "u": rod(T, X, D)}, 0.01, seed))


@pytest.fixture(scope="module")
def fit():
    return pdekern.fit(ROD, readings())


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys, fit):
    """Runs a command in a folder of inputs. An exception that would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    Path("rod.pde").write_text(ROD)
    Path("tank.pde").write_text(TANK)
    Path("flow.csv").write_text("t,f\n0,2\n4,2\n")
    Path("points.csv").write_text("t,x\n0.2,0.3\n0.7,0.5\n")
    readings().to_csv("rod.csv", index=False)
    readings()[::5].to_csv("few.csv", index=False)
    fit.save("rod.fit")

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["pdekern", *shlex.split(line)])
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        assert end.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run


def table_of(result):
    return pd.read_csv(io.StringIO(result.out))


def json_of(result):
    return json.loads(result.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def assert_near(result, **truth):
    for name, value in truth.items():
        found = json_of(result)["parameters"][name]
        assert abs(found["estimate"] - value) < 4 * found["sd"] < 0.2 * value


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_help_lists_the_commands_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pdekern", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert {"compile", "explain", "fit", "predict", "sample", "simulate"} <= set(done.stdout.split())
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "sympy", "numba", "scipy", "pandas", "matplotlib"}


def test_compile_prints_or_writes_the_same_module(cli):
    assert cli("compile rod.pde").out == pdekern.compile(ROD).source
    assert cli(f"compile '{HEAT}' --kernel matern52 -o heat.py").out == ""
    assert Path("heat.py").read_text(encoding="utf-8") == pdekern.compile(HEAT, "matern52").source


@pytest.mark.parametrize(
    "target, mark", [("c", "#include <math.h>"), ("array", "def covariance("), ("cuda", "cuda.jit")]
)
def test_compile_targets(cli, target, mark):
    printed = cli(f"compile '{HEAT}' --target {target}").out
    assert mark in printed
    assert printed != pdekern.compile(HEAT).source


def test_explain(cli):
    plain, latex, matern = (
        cli(f"explain '{HEAT}' {more}").out for more in ("", "--latex", "--kernel matern52")
    )
    assert "u_xx" in plain
    assert "\\" in latex and "\\" not in plain
    assert "matern52" in matern and "matern52" not in plain


def test_fit_prints_the_result_and_tells_its_progress_apart(cli):
    result = cli("fit rod.pde rod.csv")
    assert result.out == pdekern.fit(ROD, "rod.csv").summary() + "\n"
    assert result.err.startswith("compiling the model ...\nreading the table ...\n")


def test_json(cli, fit):
    lower, upper = fit.interval()["D"]
    D = {"estimate": fit.params["D"], "sd": fit.sd["D"], "lower": lower, "upper": upper}
    result = cli("fit rod.pde rod.csv --json")
    assert json_of(result) == {
        "parameters": {"D": pytest.approx(D)},
        "noise": {"u": pytest.approx(fit.noise["u"])},
        "warnings": [],
    }
    assert_near(result, D=0.1)


def test_a_warning_is_in_the_json_and_on_standard_error(cli):
    result = cli("fit 'k*u_t = D*u_xx\nlet ratio = D/k' rod.csv --json")
    (warning,) = json_of(result)["warnings"]
    assert list(warning) == ["code", "message"]
    assert result.err.endswith(f"warning (unidentifiable): {warning['message']}\n")
    assert json_of(result)["parameters"]["k"]["sd"] is None
    assert_near(result, ratio=0.1)


def test_fit_saves_and_reports(cli):
    result = cli("fit rod.pde rod.csv --json -o new.fit --report new.html")
    assert pdekern.load("new.fit").as_dict() == json_of(result)
    assert "data:image/png" in Path("new.html").read_text(encoding="utf-8")


def test_kernel_picks_the_kernel_solver(cli):
    assert_near(cli(f"fit '{HEAT}' rod.csv --kernel se --json -o new.fit"), D=0.1)
    assert pdekern.load("new.fit").solver == "kernel"


def test_a_method_gets_its_seed_and_settings(cli):
    result = cli("fit 'u_t = u_xx' few.csv --method pmle --seed 3 --starts 2 --weight 0.5 -o new.fit")
    saved = pdekern.load("new.fit")
    assert (saved.method, saved.options.seed, saved.settings) == ("pmle", 3, {"starts": 2, "weight": 0.5})
    assert result.out == saved.summary() + "\n"


def test_columns_are_mapped_and_waved_through(cli):
    readings().rename(columns={"u": "Temp"}).assign(D=7).to_csv("named.csv", index=False)
    assert "'D'" in cli("fit rod.pde named.csv --column u=Temp", 2).err
    assert_near(cli("fit rod.pde named.csv --column u=Temp --column D= --json"), D=0.1)


def test_simulate_and_fit_with_an_input(cli):
    t = np.linspace(0.1, 4, 40)
    pd.DataFrame({"t": t}).to_csv("times.csv", index=False)
    table = table_of(cli("simulate tank.pde times.csv --set k=1.5 --input f=flow.csv"))
    assert list(table) == ["t", "y"]
    np.testing.assert_allclose(table["y"], -2 / 1.5 * np.expm1(-1.5 * t), atol=1e-6)
    pd.DataFrame(noisy(dict(table), 0.01, 0, "y")).to_csv("tank.csv", index=False)
    assert_near(cli("fit tank.pde tank.csv --input f=flow.csv --json"), k=1.5)


@pytest.fixture
def one_process():
    with joblib.parallel_config(backend="sequential"):
        yield


def test_by_prints_a_row_for_each_group(cli, one_process):
    wells = [
        readings(0.1).assign(well="A"),
        readings(0.2, 1).assign(well="B"),
        readings()[:1].assign(well="C"),
    ]
    pd.concat(wells).to_csv("plate.csv", index=False)
    result = cli("fit rod.pde plate.csv --by well")
    table = table_of(result)
    assert list(table["well"]) == ["A", "B", "C"]
    assert list(table["D"][:2]) == pytest.approx([0.1, 0.2], rel=0.03)
    assert list(table["error"].isna()) == [True, True, False]
    assert "fitted 3 of 3" in result.err
    rows = json_of(cli("fit rod.pde plate.csv --by well --json"))
    assert [row["D"] for row in rows] == [*map(pytest.approx, table["D"][:2]), None]


def test_by_keeps_small_numbers_in_json(cli, one_process):
    readings().assign(x=1e-6 * X, well="A").to_csv("tiny.csv", index=False)
    (row,) = json_of(cli(f"fit '{HEAT}' tiny.csv --by well --json"))
    assert abs(row["D"] - 1e-13) < 4 * row["D.sd"] < 2e-14
    assert row["D"] - row["D.lower"] == pytest.approx(2 * row["D.sd"], rel=0.02, abs=0)


def test_by_ends_with_3_if_no_group_is_fitted(cli, one_process):
    readings()[:2].assign(well=["A", "B"]).to_csv("plate.csv", index=False)
    result = cli("fit rod.pde plate.csv --by well", 3)
    assert table_of(result)["error"].notna().all()
    assert "no group could be fitted" in result.err


@pytest.mark.parametrize("option, name", [("", "u"), ("--of u_x", "u_x")])
def test_predict(cli, fit, option, name):
    table = table_of(cli(f"predict rod.fit points.csv {option}"))
    assert list(table) == ["t", "x", name, f"{name}.sd"]
    guess = fit.predict({"t": [0.2, 0.7], "x": [0.3, 0.5]}, of=name)
    np.testing.assert_allclose(table[[name, f"{name}.sd"]].T, [guess.mean, guess.sd])


def test_predict_one_of_several_runs(cli):
    Path("runs.pde").write_text("runs by sample\n" + ROD + "param D per run")
    runs = [readings(0.1).assign(sample="A"), readings(0.2, 1).assign(sample="B")]
    pd.concat(runs).to_csv("runs.csv", index=False)
    assert_near(cli("fit runs.pde runs.csv --json -o runs.fit"), **{"D[A]": 0.1, "D[B]": 0.2})
    table = table_of(cli("predict runs.fit points.csv --run B"))
    np.testing.assert_allclose(table["u"], rod(table["t"], table["x"], 0.2), atol=0.01)
    assert "which run" in cli("predict runs.fit points.csv", 2).err


def test_sample(cli, fit, one_process):
    arviz = pytest.importorskip("arviz", reason="'sample -o' needs the arviz extra")
    result = cli("sample rod.fit --draws 300 --chains 2 --seed 1 -o draws.nc")
    assert "2 chains of 300 draws" in result.out
    assert " ...\n" in result.err and " ...\n" not in result.out
    draws = arviz.from_netcdf("draws.nc").posterior["D"].to_numpy()
    np.testing.assert_array_equal(draws, pdekern.load("rod.fit").sample(300, 2, seed=1).draws["D"])
    assert abs(draws.mean() - fit.params["D"]) < 0.5 * fit.sd["D"]


def test_sample_draws_a_function_at_the_points_of_a_file(cli, one_process):
    arviz = pytest.importorskip("arviz", reason="'sample -o' needs the arviz extra")
    t = np.linspace(0.1, 3, 40)
    table = {"t": t, "u": np.random.default_rng(0).normal(t * t, 0.01)}
    pdekern.fit("domain t in [0, 3]; param q(t); u_t = q; u = 0 at t = 0", table).save("tank.fit")
    Path("times.csv").write_text("t\n1\n2.5\n")
    assert "q is drawn at 2 points in t" in cli("sample tank.fit --points times.csv -o q.nc").out
    saved = arviz.from_netcdf("q.nc")
    draws = saved.posterior["q"].to_numpy().reshape(4000, 2)
    assert saved.constant_data["t"].to_numpy().tolist() == [1, 2.5]
    assert np.all(np.abs(draws.mean(axis=0) - [2, 5]) < 4 * draws.std(axis=0))


def test_no_trustworthy_fit_ends_with_3_and_writes_nothing(cli):
    Path("open.pde").write_text(
        "domain t in [0, 4], x in [0, inf)\nu_t + v*u_x = D*u_xx\n"
        "u = 0 at t = 0\nu = if(t < 1.5, 1, 0) at x = 0"
    )
    before = contents()
    result = cli("fit open.pde rod.csv --kernel se --json -o rod.fit --report new.html", 3)
    assert result.out == ""
    assert result.err.splitlines()[-1].startswith("error: ")
    assert contents() == before


@pytest.mark.parametrize(
    "line, cause",
    [
        ("compile 'u_t = 1/2x'", "model:1:"),
        ("compile bad.pde", "bad.pde:2:"),
        ("compile absent.pde", "cannot read absent.pde"),
        ("compile ''", "equation"),
        ("compile rod.fit", "rod.fit"),
        ("compile rod.pde --kernel cubic", "cubic"),
        ("compile rod.pde --target fortran", "fortran"),
        ("explain 'u_t = D*(u_xx'", "model:1:"),
        ("fit rod.pde", "DATA"),
        ("fit rod.pde absent.csv", "absent.csv"),
        ("fit rod.pde empty.csv", "empty.csv"),
        ("fit rod.pde folder", "folder"),
        ("fit rod.pde rod.fit", "rod.fit"),
        ("fit rod.pde points.csv", "No column for u"),
        ("fit rod.pde words.csv", "broken"),
        ("fit rod.pde rod.csv --colour red", "--colour"),
        ("fit rod.pde rod.csv --method guess", "no method 'guess'"),
        ("fit rod.pde rod.csv --seed -1", "seed"),
        ("fit rod.pde rod.csv --seed one", "--seed"),
        ("fit rod.pde rod.csv --weight 2", "no setting 'weight'"),
        ("fit 'u_t = u_xx' few.csv --method pmle --starts 0", "starts"),
        ("fit 'u_t = u_xx' few.csv --method pmle --weight nan", "weight"),
        ("fit rod.pde rod.csv --column u", "NAME=VALUE"),
        ("fit rod.pde rod.csv --column u=Temp", "Temp"),
        ("fit rod.pde rod.csv --input f=flow.csv", "'f'"),
        ("fit rod.pde rod.csv --by well", "well"),
        ("fit rod.pde rod.csv --by ''", "--by"),
        ("fit rod.pde rod.csv --by well -o new.fit", "neither -o nor --report"),
        ("predict absent.fit points.csv", "absent.fit"),
        ("predict rod.csv points.csv", "rod.csv"),
        ("predict rod.fit flow.csv", "No column for x"),
        ("predict rod.fit points.csv --of w", "'w'"),
        ("sample rod.csv", "rod.csv"),
        ("sample rod.fit --draws 0", "draws"),
        ("sample rod.fit --chains 0", "chains"),
        ("sample rod.fit --seed -1", "seed"),
        ("simulate rod.pde points.csv", "'D' needs a number"),
        ("simulate rod.pde points.csv --set D=fast", "'D' needs a number"),
        ("simulate rod.pde points.csv --set D=1 --set D=2", "twice"),
        (f"simulate '{HEAT}' points.csv --set D=1", "lacks one at t ="),
        ("simulate tank.pde points.csv --set k=1", "--input f=FILE"),
        ("simulate tank.pde points.csv --set k=1 --input f=absent.csv", "absent.csv"),
        ("solve rod.pde", "solve"),
    ],
)
def test_bad_input_ends_with_2_and_its_cause(cli, line, cause):
    Path("bad.pde").write_text("# heat\nu_t = D*u_xx +\n")
    Path("empty.csv").touch()
    Path("words.csv").write_text("t,x,u\n0.1,0.2,0.3\n0.2,0.2,broken\n0.3,0.2,0.1\n")
    Path("folder").mkdir()
    result = cli(line, 2)
    assert result.out == ""
    assert cause in "".join(line for line in result.err.splitlines() if not line.endswith(" ..."))


@pytest.mark.parametrize(
    "line, cause",
    [
        ("compile rod.pde -o rod.pde", "also read or written"),
        ("fit rod.pde rod.csv -o rod.csv", "also read or written"),
        ("fit rod.pde rod.csv --report folder/../rod.pde", "also read or written"),
        ("fit rod.pde rod.csv -o link.csv", "also read or written"),
        ("fit rod.pde link.csv -o rod.csv", "also read or written"),
        ("fit rod.pde rod.csv -o alias.csv", "also read or written"),
        ("fit rod.pde ~/rod.csv -o rod.csv", "also read or written"),
        ("fit rod.pde rod.csv -o ~/rod.csv", "also read or written"),
        ("fit tank.pde rod.csv --input f=flow.csv -o flow.csv", "also read or written"),
        ("fit rod.pde rod.csv -o new --report new", "also read or written"),
        ("sample rod.fit -o rod.fit", "also read or written"),
        ("fit rod.pde rod.csv -o absent/new.fit", "folder does not exist"),
        ("fit rod.pde rod.csv --report folder", "is a folder"),
        ("fit rod.pde rod.csv -o '~$no/new.fit'", "cannot write ~$no/new.fit"),
    ],
)
def test_a_bad_output_is_refused_before_any_work(cli, monkeypatch, line, cause):
    monkeypatch.setenv("HOME", os.getcwd())
    Path("folder").mkdir()
    Path("link.csv").symlink_to("rod.csv")
    Path("alias.csv").hardlink_to("rod.csv")  # as a name in another case is, on macOS
    before = contents()
    result = cli(line, 2)
    assert result.out == ""
    assert result.err.startswith("error: ") and cause in result.err
    assert contents() == before


def test_the_scratch_assay_from_its_equation_alone(cli, public_data):
    pd.read_csv(public_data("scratch_assay")).query("seeding == 14000").to_csv("assay.csv", index=False)
    found = json_of(cli("fit 'u_t = D*u_xx + r*u*(1 - u/0.0017)' assay.csv --json"))["parameters"]
    assert 620 < found["D"]["estimate"] < 1020
    assert 0.049 < found["r"]["estimate"] < 0.058


def test_predict_takes_the_column_option_that_it_advises(cli):
    Path("timed.csv").write_text("Time,x\n0.2,0.3\n0.7,0.5\n")
    assert "--column t=NAME" in cli("predict rod.fit timed.csv", 2).err
    assert cli("predict rod.fit timed.csv --column t=Time").out == cli("predict rod.fit points.csv").out
    assert "no column 'Time'" in cli("predict rod.fit points.csv --column t=Time", 2).err
    assert "name comes first" in cli("predict rod.fit timed.csv --column Time=t", 2).err


def test_simulate_maps_columns_of_the_points_and_of_the_inputs(cli):
    Path("timed.csv").write_text("Time,Inlet\n0,2\n4,2\n")
    line = "simulate tank.pde {} --set k=1 --input f={}"
    plain = cli(line.format("flow.csv", "flow.csv")).out
    for points in ("flow.csv", "timed.csv"):
        assert cli(line.format(points, "timed.csv") + " --column t=Time --column f=Inlet").out == plain
    assert "no column 'Time'" in cli("simulate rod.pde points.csv --set D=1 --column t=Time", 2).err


def test_a_tilde_that_names_no_home_is_part_of_the_name(cli, fit):
    assert "Cannot read '~$soil.xlsx'" in cli("fit rod.pde '~$soil.xlsx'", 2).err
    Path("~$points.csv").write_text(Path("points.csv").read_text())
    fit.save("~$rod.fit")
    assert cli("predict '~$rod.fit' '~$points.csv'").out == cli("predict rod.fit points.csv").out
    cli("compile rod.pde -o '~$rod.py'")
    assert Path("~$rod.py").is_file()
