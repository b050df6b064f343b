"""What only the C header has: tiles, threads, prefixes and status codes."""

import ctypes
import subprocess

import numpy as np
import pytest
from targets import Header, assert_agree, compile_c, python_module

import pdekern

HYPER, PARAMS = np.array([1.3, 0.4, 0.25]), np.array([0.5])


@pytest.fixture(scope="module")
def model():
    return pdekern.compile("u_t = D*(1 + x^2)*u_xx")


@pytest.fixture(
    scope="module",
    params=["-O3", "-O1 -fopenmp", "-O1 -fassociative-math -fno-signed-zeros -fno-trapping-math"],
)
def header(request, model, tmp_path_factory):
    return Header(model, tmp_path_factory.mktemp("header"), *request.param.split())


@pytest.mark.parametrize("n", [1, 7, 8, 9, 129, 256, 263, 531])
def test_sizes_on_each_side_of_panels_and_tiles(model, header, n):
    module, rng = python_module(model, "array"), np.random.default_rng(n)
    far = np.array([2.0**31, 0])  # an origin that must cost no digits
    X, Z, vector = far + rng.random((n, 2)), far + rng.random((300, 2)), rng.normal(size=300)
    calls = [
        ("violation", (X, Z, vector)),
        ("violation_gradient", (X, Z, vector)),
        ("covariance_gradient", ("pde", "u_x", X, Z)),
    ]
    for pair in ("pde", "pde"), ("u_x", "u_x"), ("pde", "u_x"):
        calls += [("covariance", (*pair, X, None)), ("covariance", (*pair, X, Z))]
        calls += [("covariance_product", (*pair, X, Z, vector))]
    for name, arguments in calls:
        ours, reference = (getattr(one, name)(*arguments, HYPER, PARAMS) for one in (header, module))
        assert_agree(ours, reference, name)


def test_exponential_over_its_whole_range(header):
    Z = np.column_stack([np.r_[np.linspace(0, 37, 5000), 39, 1e3, 1e100], np.zeros(5003)])
    ours, exponent = header.covariance("u", "u", Z[:1], Z, np.ones(3), PARAMS)[0], Z[:5000, 0] ** 2 / 2
    assert np.all(np.abs(ours[:5000] / np.exp(-exponent) - 1) < 1e-14 * (3 + exponent))
    assert not ours[5000:].any()


def test_status_codes(header):
    X, out = np.zeros((1, 2)), np.zeros(1)
    assert header.call("covariance", "u", "u_y", X, 1, X, 1, HYPER, PARAMS, out) == 1
    assert header.call("covariance", "u", "u", X, 1, X, 1, -HYPER, PARAMS, out) == 2
    assert header.call("residual", ctypes.c_int(1), X, 1, out, PARAMS, out, out, out) == 1
    assert np.isnan(header.violation(X, X, out, -HYPER, PARAMS))


@pytest.mark.parametrize("language", ["c", "c++"])
def test_two_models_link_together(model, language, tmp_path):
    model.write(tmp_path / "2 heat-α.h", "c")
    pdekern.compile("u_tt = u_xx").write(tmp_path / "other.h", "c", prefix="wave")
    (tmp_path / "main.c").write_text(
        """
#include "2 heat-α.h"
#include "other.h"
int main(void) {
    double x[] = {0, 0}, hyper[] = {1, 1, 1}, params[] = {2}, heat, wave;
    model_2_heat_alpha_covariance("pde", "pde", x, 1, x, 1, hyper, params, &heat);
    wave_covariance("pde", "pde", x, 1, x, 1, hyper, NULL, &wave);
    return !(heat == 13 && wave == 4);
}
""",
        encoding="utf-8",
    )
    files = tmp_path / "main.c", tmp_path / "again.c"
    files[1].write_text('#include "other.h"\n')
    compile_c(*files, "-o", tmp_path / "main", "-lm", language=language)
    assert subprocess.run([tmp_path / "main"]).returncode == 0


def test_prefix_must_be_a_name(model):
    with pytest.raises(pdekern.Error, match="not a C name"):
        model.emit("c", prefix="x; int y")
