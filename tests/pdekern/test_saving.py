"""Saved fits."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from references import grid, noisy, varying_conductivity

import pdekern
from pdekern.tables.points import OwnNames

T, X = grid(np.linspace(0, 1, 9), np.linspace(0, 1, 9))
TABLE = noisy({"t": T, "x": X, "u": np.exp(-0.9 * T) * np.sin(3 * X + 0.4)}, 0.01, 0)
POINTS = {"t": np.linspace(0.1, 0.9, 5), "x": np.linspace(0.8, 0.1, 5)}
SAVED = Path(__file__).parent / "saved"


def assert_same(first, second, **how):
    assert (first.params, first.sd, first.noise, first.interval()) == (
        second.params,
        second.sd,
        second.noise,
        second.interval(),
    )
    assert (first.warnings, first.summary()) == (second.warnings, second.summary())
    before, after = first.predict(POINTS, **how), second.predict(POINTS, **how)
    np.testing.assert_allclose(after.mean, before.mean, rtol=1e-12)
    np.testing.assert_allclose(after.sd, before.sd, rtol=1e-6)


@pytest.mark.parametrize(
    "text, how",
    [
        ("u_t = D*u_xx", {}),
        ("u_t = D*u_xx", {"kernel": "se"}),
        ("u_t = D*u_xx", {"method": "pigpi"}),
        ("u_t = D*u_xx", {"method": "two-stage"}),
        ("u_t = u_xx", {"method": "mle", "starts": 4}),
    ],
)
def test_every_kind_of_field_comes_back(tmp_path, text, how):
    fit = pdekern.fit(text, TABLE, **how)
    fit.save(tmp_path / "a.fit")
    assert_same(fit, pdekern.load(tmp_path / "a.fit"), of="u_x")


def test_an_unknown_function_comes_back(tmp_path):
    fit = pdekern.fit(*varying_conductivity(seed=0)[:2])
    fit.save(tmp_path / "a.fit")
    assert_same(fit, pdekern.load(tmp_path / "a.fit"), of="k")


def test_a_new_process_with_an_empty_cache_predicts_the_same(tmp_path, monkeypatch):
    fit = pdekern.fit("u_t = D*u_xx", TABLE)
    fit.save(tmp_path / "a.fit")
    (tmp_path / "points.csv").write_text("t,x\n0.3,0.6\n")
    monkeypatch.setenv("PDEKERN_CACHE", str(tmp_path / "empty"))
    command = [sys.executable, "-m", "pdekern", "predict", tmp_path / "a.fit", tmp_path / "points.csv"]
    header, row = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    guess = fit.predict({"t": 0.3, "x": 0.6})
    assert header == "t,x,u,u.sd"
    assert list(map(float, row.split(","))) == pytest.approx(
        [0.3, 0.6, guess.mean.item(), guess.sd.item()], rel=1e-12
    )


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.fit")), ids=lambda path: path.stem)
def test_files_of_every_format_still_open(path):
    """Each file has beside it what the release that wrote it predicted."""
    fit, expected = pdekern.load(path), json.loads(path.with_suffix(".json").read_text())
    guess = fit.predict(expected.get("points", POINTS), of=expected.get("of"), run=expected["run"])
    assert fit.params == expected["params"]
    for name, ends in expected.get("interval", {}).items():
        assert fit.interval()[name] == pytest.approx(ends, rel=1e-9)
    np.testing.assert_allclose(guess.mean, expected["mean"], rtol=1e-7)
    np.testing.assert_allclose(guess.sd, expected["sd"], rtol=1e-3)


def test_cut_off_foreign_and_newer_files_are_named(tmp_path):
    whole = (SAVED / "1-spline-runs.fit").read_bytes()
    path = tmp_path / "a.fit"
    for content in (b"", b"t,x,u\n", whole[:100], whole[:-30], whole[:2000] + bytes(50) + whole[2050:]):
        path.write_bytes(content)
        with pytest.raises(pdekern.DataError, match="not a whole pdekern fit"):
            pdekern.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("pdekern-fit.json", '{"format": 99}')
    with pytest.raises(pdekern.DataError, match="Upgrade"):
        pdekern.load(path)
    with pytest.raises(pdekern.DataError, match="cannot read"):
        pdekern.load(tmp_path / "absent.fit")


def test_a_fit_remembers_its_columns(tmp_path):
    table = {"x": TABLE["t"], "depth": TABLE["x"], "u": TABLE["u"]}
    fit = pdekern.fit("u_t = D*u_xx", table, "two-stage", columns={"t": "x", "x": "depth"})
    fit.save(tmp_path / "a.fit")
    t, x = POINTS.values()
    expected = fit.predict(POINTS).mean
    for each in (fit, pdekern.load(tmp_path / "a.fit")):
        for points, columns in [
            ({"x": t, "depth": x}, None),
            ({"t": t, "depth": x}, None),
            ({"x": t, "depth": 0, "z": x}, {"x": "z"}),
        ]:
            np.testing.assert_allclose(each.predict_table(points, columns=columns)["u"], expected)


def test_swapped_headers_leave_the_models_own_names_alone():
    swapped = TABLE | {"t": TABLE["x"], "x": TABLE["t"]}
    fit = pdekern.fit("u_t = D*u_xx", swapped, "two-stage", columns={"t": "x", "x": "t"})
    for points in (swapped, OwnNames(TABLE)):
        np.testing.assert_allclose(fit.predict(points).mean, TABLE["u"], atol=0.05)
