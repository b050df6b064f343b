"""The code in the README, the tutorial and the recipes runs and is right, and the links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path
from urllib.parse import unquote

import matplotlib.pyplot as plt
import numpy as np
import pytest
from references import assert_covers

import pdekern
from pdekern.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def text_of(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run(text):
    """The names that the Python blocks leave behind."""
    names = {}
    for number, block in enumerate(blocks(text, "python"), 1):
        exec(compile(block, f"<block {number}>", "exec"), names)
    return names


def assert_within_band(guess, truth, widest):
    assert np.all(np.abs(guess.mean - truth) < 4 * guess.sd)
    assert np.median(guess.sd) < widest


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_readme():
    names = run(text_of("README.md"))
    assert_covers(names["fit"], v=2.5, D=0.13)
    x = np.linspace(0, 25, 50)[:, None] + [0, 0.01]
    c = pdekern.simulate(names["model"], {"v": 2.5, "D": 0.13}, {"t": 6, "x": x})["c"].to_numpy()
    truth = (c[1::2] - c[::2]) / 0.01
    np.testing.assert_allclose(names["guess"].mean, truth, atol=0.1 * np.ptp(truth))


def test_choosing():
    names = run(text_of("docs/choosing.md"))
    assert "*u' to the right side" in names["first"].warnings[0].message
    assert names["ranking"].index[0] == "fading"
    assert_covers(names["fit"], D=0.5, k=0.15)
    assert_covers(names["found"], u_xx=0.5, u=-0.15)
    assert len(names["plan"].points) == 10


def test_tutorial(monkeypatch, capsys):
    page = text_of("docs/tutorial.md")
    names, printed = run(page), capsys.readouterr().out
    fit = names["fit"]
    assert_covers(fit, D=18)
    assert not fit.warnings
    assert names["low"] < fit.params["D"] < names["high"]

    rate = (1 + 1j) * np.sqrt(np.pi / (24 * 18))
    wave = 8 * np.exp(2j * np.pi * names["hours"] / 24 - 15 * rate)
    assert_within_band(names["between"], 15 + wave.imag, 0.05)
    assert_within_band(names["gradient"], (-8 * rate * np.exp(3j * np.pi - 10 * rate)).imag, 0.02)

    number = r"\d+\.\d+"
    shown = [line for line in blocks(page, "text")[0].splitlines() if line != "..."]
    lines = {re.sub(number, "#", " ".join(line.split())): line for line in printed.splitlines()}
    for line in shown:
        own = lines[re.sub(number, "#", " ".join(line.split()))]
        figures = [list(map(float, re.findall(number, one))) for one in (own, line)]
        assert figures[0] == pytest.approx(figures[1], rel=0.1)

    def check_and_remove_files():
        assert "data:image/png" in Path("soil.html").read_text(encoding="utf-8")
        assert pdekern.load("soil.fit").params == fit.params
        Path("soil.html").unlink()
        Path("soil.fit").unlink()

    check_and_remove_files()
    monkeypatch.setattr(sys, "argv", shlex.split(blocks(page, "sh")[0]))
    with pytest.raises(SystemExit) as end:
        main()
    assert end.value.code == 0
    check_and_remove_files()


def check_runs(names):
    assert_within_band(names["middle"], 2.5, 0.02)


def check_hidden_field(names):
    rates, modes = np.linalg.eig([[-0.9, 0.3], [0.9, -0.5]])
    b = np.exp(np.outer(names["times"]["t"], rates)) @ (modes[1] * np.linalg.solve(modes, [1, 0]))
    assert_within_band(names["hidden"], b, 0.02)


def check_lognormal(names):
    assert names["fit"].noise["u"] == pytest.approx(0.05, rel=0.3)


def check_wild_readings(names):
    assert names["fit"].noise["u"] < 0.007


def check_function(names):
    assert_within_band(names["k"], 0.2 + 0.3 * np.linspace(0, 1, 21), 0.04)


def check_aquifer(names):
    x, y, T = names["piezometers"]["x"], names["piezometers"]["y"], names["T"]
    assert_within_band(T, 200 * np.exp(np.sin(x / 250) - y / 700), 30)
    assert np.abs(np.log(names["maps"][0].std(axis=0) / T.sd)).max() < 4.5 / np.sqrt(400) + 0.05
    assert not names["fit"].warnings


def check_wells(names):
    results = names["results"]
    assert list(results["well"]) == ["A1", "A2", "A3"]
    assert np.all(np.abs(results["D"] - [0.05, 0.1, 0.2]) < 4 * results["D.sd"])
    assert np.all(results["D.sd"] < 0.02 * results["D"])


def check_posterior(names):
    draws = names["half_life"]
    assert draws.shape == (2, 500)
    assert abs(draws.mean() - np.log(2) / (0.1 * np.pi**2)) < 4 * draws.std() < 0.1
    assert not names["post"].warnings


def holding(truth):
    """A check for parameters that are fixed only to a third."""

    def check(names):
        fit, ends = names["fit"], names["fit"].interval(0.999)
        assert all(ends[k][0] < true < ends[k][1] and fit.sd[k] < true / 3 for k, true in truth.items()), fit
        assert not fit.warnings

    return check


def check_law(names):
    law, true = names["law"], 0.1 + 0.2 * names["levels"] ** 2
    assert np.all(np.abs(law.mean - true) < 4 * law.sd)
    assert np.all(law.sd[2:-2] < 0.05 * true[2:-2])


# For each heading: the parameters that made the data, and a check of whatever else the recipe gives.
EXPECTED = {
    "No conditions known": ({"D": 0.1}, None),
    "A pulse at an inlet, and an open end": ({"v": 1.2, "D": 0.08}, None),
    "A well": ({"S": 0.002, "T": 300}, None),
    "A sphere": ({"D": 0.2, "h": 3}, None),
    "A logged boundary value": ({"D": 0.3}, None),
    "Several runs": ({"D": 0.1, "a[A]": 1, "a[B]": 2.5}, check_runs),
    "One column for each sensor": ({"D": 0.3}, None),
    "A flux or an average": ({"D": 0.1}, None),
    "An unmeasured field": ({"k": 0.9}, check_hidden_field),
    "Noise by row": ({"D": 0.1}, None),
    "Lognormal noise": ({"D": 0.1}, check_lognormal),
    "Wild readings": ({"D": 0.1}, check_wild_readings),
    "A limit of detection": ({}, holding({"k": 0.3, "c0": 10, "a": 0.15, "b": 0.1})),
    "Counts": ({}, holding({"k": 0.15, "N0": 60, "background": 0.5})),
    "A population": ({}, holding({"typical": 0.2, "omega": 0.3})),
    "A reaction network": ({}, holding({"on": 5e-4, "off": 0.05, "inward": 0.08, "digest": 0.01, "make": 4})),
    "Two layers": ({"k2": 2}, None),
    "Water in soil": ({"alpha": 0.036, "Ks": 25}, None),
    "A bath at a wall": ({"D": 0.05, "K": 1.5}, None),
    "Doses, with a lag": ({"ka": 1.5, "ke": 0.12, "V": 20, "lag": 0.6}, None),
    "An unknown depth or thickness": ({"D": 0.05, "L": 0.4, "depth": 0.25}, None),
    "A material law": ({}, check_law),
    "A moving front": ({"a": 0.3}, None),
    "An unknown k(x)": ({}, check_function),
    "A curved domain": ({"k": 4}, None),
    "Wells in an aquifer": ({}, check_aquifer),
    "A heated part of two materials": ({"k": 6, "h": 0.8}, None),
    "A stack of images": ({"D": 1.5}, None),
    "Many wells, fitted one by one": ({}, check_wells),
    "A posterior": ({"D": 0.1}, check_posterior),
}
PREAMBLE = text_of("docs/recipes/README.md")
RECIPES = {
    section.partition("\n")[0]: section
    for page in sorted((ROOT / "docs" / "recipes").glob("*.md"))
    for section in re.split(r"^## ", text_of(page), flags=re.MULTILINE)[1:]
}


@pytest.mark.parametrize("heading", RECIPES | EXPECTED)
def test_recipe(heading):
    truth, check = EXPECTED[heading]
    names = run(PREAMBLE + RECIPES[heading])
    if truth:
        assert_covers(names["fit"], **truth)
        assert not names["fit"].warnings
    if check:
        check(names)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_lead_to_files_and_headings():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub(r"`[^`\n]*`", "", prose(page)))
        if not re.match(r"[a-z]+:", link)
    ]
    assert (ROOT / "README.md", "docs/tutorial.md") in links
    broken = []
    for page, link in links:
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert not broken
