"""The generated module as a thing that people embed."""

import ast
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import pdekern

HEAT = "u_t = D*u_xx"
HYPER, PARAMS = np.array([1.3, 0.4, 0.25]), np.array([0.5])


def heat_block(X, Z):
    """Worked by hand."""
    (variance, lt, lx), (D,) = HYPER, PARAMS
    p, q = (((X[:, None, k] - Z[:, k]) / length) ** 2 for k, length in enumerate((lt, lx)))
    return variance * ((1 - p) / lt**2 + D**2 * (3 - 6 * q + q * q) / lx**4) * np.exp(-(p + q) / 2)


@pytest.fixture(scope="module")
def heat():
    return pdekern.compile(HEAT).module


def run(script, folder, **environment):
    (folder / "script.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_names(heat):
    assert (heat.COORDINATES, heat.FIELDS, heat.PARAMETERS) == (("t", "x"), ("u",), ("D",))
    assert set(heat.OPERATORS) == {"u", "u_t", "u_x", "u_tx", "u_xx", "u_txx", "pde"}
    assert len(heat.HYPERPARAMETERS) == 3


@pytest.mark.parametrize("n", [0, 1, 7, 8, 9, 203, 2050])
def test_sizes_on_each_side_of_panels_threads_and_mirroring(heat, n):
    X = np.random.default_rng(n).random((n, 2))
    np.testing.assert_allclose(
        heat.covariance("pde", "pde", X, None, HYPER, PARAMS), heat_block(X, X), atol=1e-11
    )
    out = np.empty((n, len(X[3:])))
    assert heat.covariance("pde", "pde", X, X[3:], HYPER, PARAMS, out) is out
    np.testing.assert_allclose(out, heat_block(X, X[3:]), atol=1e-11)


def test_sums_across_tiles(heat):
    X = np.random.default_rng(0).random((300, 2))
    side = [(0, 1, 0), (0, 0, 2)], [[1.0], [-0.5]], X
    np.testing.assert_allclose(heat.sum_covariance(side, side, HYPER), heat_block(X, X), atol=1e-11)
    lower = heat.sum_covariance(side, side, HYPER, lower=True, threads=False)
    np.testing.assert_allclose(np.tril(lower), np.tril(heat_block(X, X)), atol=1e-11)


def test_exponential_over_its_whole_range(heat):
    Z = np.column_stack([np.r_[np.linspace(0, 37, 5000), 39, 1e3, 1e100], np.zeros(5003)])
    ours, exponent = heat.covariance("u", "u", Z[:1], Z, [1, 1, 1], PARAMS)[0], Z[:5000, 0] ** 2 / 2
    assert np.all(np.abs(ours[:5000] / np.exp(-exponent) - 1) < 4e-16 * (3 + exponent))
    assert not ours[5000:].any()


def test_far_origin_costs_no_digits(heat):
    X = np.random.default_rng(0).integers(0, 1024, (20, 2)) / 1024
    np.testing.assert_allclose(
        heat.covariance("pde", "pde", X + 2.0**31, None, HYPER, PARAMS), heat_block(X, X), atol=1e-11
    )


def test_matern_block_at_equal_points_is_the_limit():
    module = pdekern.compile(HEAT, "matern52").module
    same = np.zeros((1, 2)), None, [1, 1, 1], PARAMS
    assert module.covariance("u_xx", "u", *same) == pytest.approx(-5 / 3, rel=1e-14)
    assert module.covariance("u_xx", "u_xx", *same) == pytest.approx(25, rel=1e-14)


def test_rough_kernel_is_refused_with_the_least_that_serves():
    with pytest.raises(pdekern.ModelError, match="matern92") as caught:
        pdekern.compile("# a beam\nu_tt + u_xxxx = 0", "matern52")
    assert caught.value.line == 2


@pytest.mark.parametrize(
    "change, message",
    [
        ({0: "u_y"}, "no operator 'u_y'"),
        ({2: np.zeros((3, 3))}, "COORDINATES"),
        ({4: [1, 1]}, "HYPERPARAMETERS"),
        ({4: [1, 0, 1]}, "positive"),
        ({5: []}, "PARAMETERS"),
        ({6: np.zeros((3, 4))}, "out must"),
    ],
)
def test_bad_arguments_are_named(heat, change, message):
    arguments = dict(enumerate(["u", "u", np.zeros((3, 2)), None, HYPER, PARAMS, None])) | change
    with pytest.raises(ValueError, match=message):
        heat.covariance(*arguments.values())


def test_nonlinear_system_with_names_that_clash():
    text = 'domain t, X\nfield np, ν\nnp_t = lambda*np*ν_X + lambda_ # """ \\\nν_t = nu*ν_XX - np^2'
    module = pdekern.compile(text).module
    assert module.PARAMETERS == ("lambda", "lambda_", "nu")
    assert "pde" not in module.OPERATORS
    rng = np.random.default_rng(0)
    points, X, alpha = rng.random((150, 2)), rng.random((5, 2)), rng.normal(size=(5, 2))
    hyper, params = rng.uniform(0.5, 1, 6), [2.0, 3.0, 5.0]

    def field(name):
        return sum(
            module.covariance(name, base, points, X, hyper, params) @ alpha[:, k]
            for k, base in enumerate(module.FIELDS)
        )

    first = field("np_t") - 2 * field("np") * field("ν_X") - 3
    second = field("ν_t") - 5 * field("ν_XX") + field("np") ** 2
    assert module.violation(points, X, alpha, hyper, params) == pytest.approx(
        first @ first + second @ second, rel=1e-12
    )


def test_burgers_is_augmented_to_first_order():
    module = pdekern.compile("u_t + a*u*u_x = nu*u_xx").module
    assert module.AUGMENTED_FIELDS == ("u", "u_x", "u_xx")
    assert module.AUGMENTED_ROWS == ((0, 1), (1, 1), (0, 0))
    value, by_fields, by_params = module.augmented_right(2, [[0, 0]], [[2.0], [3.0], [5.0]], [7.0, 11.0])
    assert value == [11 * 5 - 7 * 2 * 3]
    assert by_fields.ravel().tolist() == [-21, -14, 11]
    assert by_params.ravel().tolist() == [-6, 5]
    hyper = np.array([[1, 1, 1], [2, 1, 0.5], [1, 1, 1]])
    assert module.augmented_covariance((1, 1), (1, 1), [[0, 0]], None, hyper) == pytest.approx(2 / 0.5**2)
    assert module.augmented_covariance((1, 1), (0, None), [[0, 0]], None, hyper) == 0


def test_calls_from_several_threads(heat):
    X = np.random.default_rng(0).random((300, 2))
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(lambda _: heat.covariance("pde", "pde", X, None, HYPER, PARAMS), range(40)))
    assert all(np.array_equal(block, blocks[0]) for block in blocks)


def test_operator_names_may_vary_inside_njit(heat):
    @numba.njit
    def total(names, X):
        return sum([heat.covariance(name, name, X, None, HYPER, PARAMS).sum() for name in names])

    X = np.random.default_rng(0).random((9, 2))
    assert total(("pde", "pde"), X) == pytest.approx(2 * heat_block(X, X).sum())


def test_standalone_and_inside_njit(tmp_path):
    model = pdekern.compile(HEAT)
    model.write(tmp_path / "heat.py")
    nodes = [
        node for node in ast.walk(ast.parse(model.source)) if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert {alias.name for node in nodes for alias in node.names} == {"numpy", "numba"}
    X = np.random.default_rng(0).random((200, 2))
    np.save(tmp_path / "X.npy", X)
    script = """
import sys
sys.modules.update(dict.fromkeys(["pdekern", "scipy", "sympy", "lark", "pandas"]))
import os, numba, numpy as np, heat

@numba.njit
def mine(X, hyper, params):
    cross = heat.covariance("pde", "u", X, X[:3], hyper, params)
    alpha = np.ones(3)
    inputs = X, X[:3], alpha, hyper, params
    pv = heat.violation(*inputs), heat.violation_gradient(*inputs)[0]
    return heat.covariance("pde", "pde", X, None, hyper, params).sum(), pv, (cross.sum(axis=1) ** 2).sum()

inputs = np.load("X.npy"), np.array([1.3, 0.4, 0.25]), np.array([0.5])
total, pv, expected = mine(*inputs)
assert np.allclose(pv, expected)
heat.covariance("pde", "pde", inputs[0], None, *inputs[1:])
if hasattr(os, "fork"):  # a child of a process that has used threads
    if not os.fork():
        heat.covariance("pde", "pde", inputs[0], None, *inputs[1:])
        os._exit(0)
    assert os.wait()[1] == 0
print(total)
"""
    assert float(run(script, tmp_path)) == pytest.approx(heat_block(X, X).sum())


def test_second_process_neither_derives_nor_compiles(tmp_path):
    script = f"""
import sys, hashlib
sys.path[:0] = {sys.path!r}
import pdekern
model = pdekern.compile("u_t + v*u_x = D*u_xx - k*u; u = exp(-x^2) at t = 0")
model.module.covariance("u", "u", [[0, 0]], None, [1, 1, 1], [1, 1, 1])
compiled = len(model.module._block_u_u.stats.cache_misses)
print("sympy" in sys.modules, compiled, hashlib.md5(model.source.encode()).hexdigest())
"""
    (tmp_path / "blocked").write_text("")
    first, second, uncached = (
        run(script, tmp_path, PDEKERN_CACHE=str(tmp_path / folder), PYTHONHASHSEED=str(seed)).split()
        for seed, folder in enumerate(["cache", "cache", "blocked/cache"])
    )
    assert (first[:2], second[:2], uncached[:2]) == (["True", "1"], ["False", "0"], ["True", "1"])
    assert first[2] == second[2] == uncached[2]


def test_explain_shows_the_reading_and_the_formulas():
    text = pdekern.compile("u_t + a*u*u_x = nu*u_xx").explain()
    assert "nonlinear" in text
    assert "d(u_x, x) = u_xx" in text
    assert "q_x^2 - 6*q_x + 3" in pdekern.compile(HEAT).explain()
    assert r"\nu {u}_{x x}" in pdekern.compile("u_t = nu*u_xx").explain(latex=True)
