"""An `if` is differentiated across its switch where its branches meet, and nowhere else."""

import numpy as np
import pytest
from soils import LOAM, richards

import pdekern
from pdekern.compiler.read.reader import read


def stored(amount):
    return f"domain t, x; field u; u_xx = d({amount}, t)"


@pytest.mark.parametrize(
    "amount",
    [
        "if(u < 0, (1 + (-a*u)^n)^(1/n - 1), 1)",
        "if(u < b, (b/u)^p, 1)",
        "if(u < a, 0, if(u < b, (u - a)/(b - a), 1))",
        "if(abs(u) < 1, 1 - u^2, 0)",
        "if(u < 0 and x < 1, u, 0)",
        "if(u > 0, u*log(u), 0)",
    ],
)
def test_branches_that_meet_are_differentiated(amount):
    assert read(stored(amount)).equations


@pytest.mark.parametrize(
    "amount",
    [
        "if(u < 0, u, 1)",
        "if(u < 0, 1e-13, 2e-13)*u^2 + if(u < 1, 1e-13, 2e-13)",
        "if(u < 1, a*u, b*u)",
        "if(a < u < b, u, 0)",
        "if(u < 1 and x < 1, u, 0)",
        "if(u < 1, u, 1.0001)",
        "if(u < 0 and t < 1, u, 0)",
        "d(if(u < 0, u, 0), t)",
    ],
)
def test_branches_that_jump_are_refused(amount):
    with pytest.raises(pdekern.ModelError, match="delta function"):
        read(stored(amount))


def test_a_switch_whose_branches_meet_is_not_smoothed():
    kinds = [
        [switch["kind"] for switch in pdekern.compile(f"u_t = if(u < 1, u, {other})").module.SWITCHES]
        for other in (1, 2)
    ]
    assert kinds == [[], ["jump"]]


def test_richards_is_finite_on_both_sides_of_saturation():
    module = pdekern.compile(richards(LOAM, 1, -100, "h = 0", alpha=0.03, n=1.5, Ks=20)).module
    h = np.array([-50.0, 0.0, 3.0])
    values = np.ones((len(module.TERMS), 3)) * 2
    values[0] = h
    for index in range(len(module.RELATIONS)):
        with np.errstate(all="ignore"):
            found = module.residual(index, np.ones((3, 2)), values, [LOAM.alpha, LOAM.n, LOAM.Ks])
        assert all(np.isfinite(part).all() for part in found)
        if module.RELATIONS[index]["name"] == "q":
            K, above = LOAM.laws(h)[1], LOAM.laws(h + 1e-6)[1]
            np.testing.assert_allclose([found[0], found[1][0]], [-K, (K - above) / 1e-6], 1e-4, 1e-9)
