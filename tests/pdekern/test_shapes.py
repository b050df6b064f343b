"""Shapes and maps from a user's files to the summary, the pictures and the draws."""

import json
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from references import assert_covers

import pdekern
from pdekern.cli import main

BAR = "domain x, y; shape bar; where inside(bar); lap(u) = -q; u = 0 at boundary"


def triangle(size):
    return size * np.array([[-1, -(3**0.5)], [2, 0], [-1, 3**0.5]])


def twisted(size, seed):
    """Readings of Saint-Venant's solution for an equilateral bar, with q = 2."""
    rng = np.random.default_rng(seed)
    x, y = (rng.dirichlet([1, 1, 1], 40) @ triangle(1)).T
    u = size**2 * (x + 1) * ((2 - x) ** 2 - 3 * y * y) / 6
    return pd.DataFrame({"x": size * x, "y": size * y, "u": rng.normal(u, 0.003)})


def test_a_geojson_file_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    twisted(1, 0).to_csv("bar.csv", index=False)
    (tmp_path / "bar.json").write_text(json.dumps({"type": "Polygon", "coordinates": [triangle(1).tolist()]}))
    options = ["--input", "bar=bar.json", "--solver", "elements", "-o", "bar.fit", "--report", "bar.html"]
    monkeypatch.setattr(sys, "argv", ["pdekern", "fit", BAR, "bar.csv", *options])
    with pytest.raises(SystemExit) as end:
        main()
    assert end.value.code == 0
    assert capsys.readouterr().out.splitlines()[:3] == [
        "equation   lap(u) = -q",
        "condition  u = 0 at boundary",
        "where      inside(bar)",
    ]
    assert_covers(pdekern.load("bar.fit"), q=2)
    page = (tmp_path / "bar.html").read_text(encoding="utf-8")
    assert "Shape bar: 3 corners in 1 ring, area 5.196" in page and "data:image/png" in page


def test_runs_of_different_shapes_share_a_map():
    sizes = {"small": 0.5, "large": 1.0}
    table = pd.concat(twisted(size, k).assign(part=part) for k, (part, size) in enumerate(sizes.items()))
    bars = pd.DataFrame(np.vstack([triangle(0.5), triangle(1)]), columns=["x", "y"])
    bars["part"] = np.repeat(list(sizes), 3)
    fit = pdekern.fit(BAR + "; runs by part; param q(x, y)", table, inputs={"bar": bars})
    assert "functions  q(x, y)" in fit.summary()
    with pytest.raises(pdekern.DataError, match="outside the domain"):
        fit.predict({"x": 1.5, "y": 0}, run="small")

    post = fit.sample(500, 1)
    x, y, draws = post.points["x"], post.points["y"], post.draws["q"][0]
    assert np.all(np.abs(y) < (2.01 - x) / 3**0.5) and x.max() > 1.5
    band = fit.predict(post.points, of="q")
    assert np.abs(np.log(draws.std(axis=0) / band.sd)).max() < 4.5 / np.sqrt(1000) + 0.02
    assert np.all(np.abs(band.mean - 2) < 4 * band.sd)

    matplotlib.use("agg")
    shown = {axes.get_title("left"): axes for axes in fit.plot().axes}
    pyplot.close("all")
    tips = {"u, part = small: fit": 1, "u, part = large: fit": 2, "q(x, y): uncertainty": 2}
    for title, tip in tips.items():
        assert shown[title].patches[0].get_path().vertices[:, 0].max() == pytest.approx(tip, abs=0.03)


def test_a_statement_on_several_faces_is_listed_once():
    model = """domain x in [0, 1], y in [0, 1]; lap(u) = -q; u = 0 at x = 0 or x = 1; dn(u) = 0 at boundary
        let mean = integral(integral(u, x, 0, 1), y, 0, 1)"""
    fit = pdekern.fit(model, {"mean": np.random.default_rng(0).normal(2 / 12, 0.002, 8)})
    assert_covers(fit, q=2)
    assert fit.summary().count("condition") == 2
