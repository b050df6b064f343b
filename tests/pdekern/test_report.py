"""The report and the notebook displays."""

import re
from html.parser import HTMLParser
from math import inf
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from matplotlib import pyplot
from stand_in_fit import StandInFit

import pdekern
from pdekern.report import fit_html, model_html, rounded, write_report
from pdekern.report.typeset import typeset
from pdekern.runtime.results.outcome import Notice


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def spelt(element):
    """MathML as one line, with braces to show its structure."""
    parts = [spelt(child) for child in element]
    joints = {"mfrac": "/", "msup": "^", "msub": "_", "msubsup": ",", "mtable": ";"}
    if element.tag in joints:
        return "{" + joints[element.tag].join(parts) + "}"
    return (element.text or "") + "".join(parts)


@pytest.fixture
def fit():
    sites = {"t": np.linspace(0, 1, 9), "sample": np.array([["<script>$x^$"], ["样品"]])}
    return StandInFit(sites, {"u": lambda t, run: t})


def test_a_real_fit_gives_a_page_that_stands_alone(tmp_path):
    t, x = np.meshgrid(np.linspace(0, 1, 8), np.linspace(0, 1, 8))
    u = np.exp(-t) * np.sin(np.pi * x) + np.random.default_rng(0).normal(0, 0.01, t.shape)
    fit, figures = pdekern.fit("u_t = D*u_xx", {"t": t, "x": x, "u": u}), pyplot.get_fignums()
    write_report(fit, tmp_path / "heat.html")
    source = (tmp_path / "heat.html").read_text(encoding="utf-8")
    page = Page(source)
    assert [link[:27] for link in page.links] == ["data:image/png;base64,iVBOR"]
    assert not page.tags & {"script", "link", "iframe", "object"}
    assert not re.search(r"url\(|@import", source)
    assert rounded(fit.params["D"], fit.sd["D"]) in page.text
    assert "Rows used: 64 of 64" in page.text
    assert pyplot.get_fignums() == figures
    assert "math" in Page(model_html(fit.model)).tags & Page(fit_html(fit)).tags


@pytest.mark.filterwarnings("error")
def test_the_users_text_stays_text(fit, tmp_path):
    fit.model.text += "  # </pre><script>{{ 7*7 }}"
    fit.params, fit.sd = {"v[<script>]": 1.0}, {"v[<script>]": inf}
    fit.warnings = [Notice("unidentifiable", "v[<script>] is free.")]
    write_report(fit, tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags | Page(fit_html(fit)).tags
    for words in ("</pre><script>{{ 7*7 }}", "v[<script>] is free.", "not fixed by the data", "样品"):
        assert words in page.text


def test_a_page_that_cannot_be_written_is_an_error(fit, tmp_path):
    with pytest.raises(pdekern.Error, match="cannot write"):
        write_report(fit, tmp_path / "absent" / "page.html")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("u_t = nu*u_xx - k1*(a - b)", "{u_t}=ν{u_xx}−{k_1}(a−b)"),
        ("u = -a*b/(c + e)/2*f", "u=−{ab/(c+e)·2}f"),
        ("u = a - -b + x*2 + ½ x", "u=a−(−b)+x·2+{1/2}x"),
        ("u = 1.5e-3^2 + (a/b)^(n - 1)", "u={(1.5×{10^−3})^2}+{({a/b})^n−1}"),
        ("d2u/dx2 = d(k*u_x, x)*c", "{{∂^2}u/∂{x^2}}={∂/∂x}(k{u_x})·c"),
        ("dn(u) = div(k*grad(u)) + lap(u)", "{∂u/∂n}=∇·(k∇u)+{∇^2}u"),
        ("u = if(0 < t <= 3 and x > 1, 1, 0)", "u={{1if0<t≤3andx>1;0otherwise}}"),
        ("let m = integral(u + v, x, 0, inf)", "m={∫,0,∞}(u+v)dx"),
        ("let m = integral(integral(u, x, 0, 1), y, 0, 2)", "m={∫,0,2}{∫,0,1}udxdy"),
        ("-lap(u) = Q*delta(x - a, y)", "−{∇^2}u=Qδ(x−a,y)"),
        ("u = if(inside(clay) or x < 1 and y < 2, 1, 0)", "u={{1ifinside clayorx<1andy<2;0otherwise}}"),
    ],
)
def test_formulas_keep_their_meaning_and_their_order(text, expected):
    assert spelt(fromstring(typeset(text)[0].formula)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("boundary", "the boundary"),
        ("edge(lake) and x > 0", "the edge of lakeandx>0"),
        ("(x = 0 or x = 1) and 0 < y < 1", "(x=0orx=1)and0<y<1"),
    ],
)
def test_places_are_typeset(text, expected):
    shape, prior, condition = typeset(f"shape lake; param K(x, y) ~ gp(sd=1); u = 0 at {text}")
    assert (shape.text, prior.text) == ("shape lake", "param K(x, y) ~ gp(sd=1)")
    assert spelt(fromstring(condition.place)) == expected


@pytest.mark.parametrize(
    ("value", "sd", "text"),
    [
        (0.130471, 0.0052, "0.1305"),
        (-12345.6, 430, "−12350"),
        (1.23456e-9, 2e-11, "1.235e−9"),
        (300.00123, 1e-3, "300.0012"),
        (2 / 3, inf, "0.6667"),
        (0.0, 1, "0"),
        (inf, inf, "∞"),
    ],
)
def test_numbers_are_rounded_to_their_uncertainty(value, sd, text):
    assert rounded(value, sd) == text
