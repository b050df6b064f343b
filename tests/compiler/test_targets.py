"""The conformance suite: every target against the Numba one, over random models and a hostile one."""

import subprocess
import sys
from functools import cache

import exact
import numpy as np
import pytest
from targets import assert_agree, compile_c, cuda_module, load, python_module

import pdekern

# Names from every target's keywords and libraries, and each function of the language.
HOSTILE = r'''# */ #error /* """ ??/ {{ 7*7 }} %s *\
domain y0, λ  # """ */ raise SystemExit \
field np, double
param lambda, gamma, ν, nu, xp, math, cuda
input float(λ)
let int = gamma*np_y0 + abs(λ - ν)*double_λ + if(0.2 < y0 < 0.7 and λ <= 0.9, 0.1, 0.3)*np
let Θ = lambda*d(float(λ)*double, λ)/sqrt(1 + λ^2)
np_y0 = lambda*np*double_λ + max(np, nu, λ) - min(double, 0.1)^3 + erfc(xp*λ)*abs(np)  # ??/
double_y0 = nu*double_λλ - tanh(np)*atan(math*y0) + (2 + cos(np))^cuda + log(2 + sech(y0)) + tan(λ)*float(λ)
np = sinh(ν*λ)*cosh(gamma) + erf(λ) at y0 = 0
'''
# The random models of test_module_accuracy.py, whose Numba modules are then compiled once.
RANDOM = [(0, 1, "se", 4), (1, 2, "matern52", 2), (2, 3, "se", 2), (3, 4, "matern92", 3)]
CASES = [(case, target) for case in [*RANDOM, "hostile"] for target in ("c", "numpy", "torch", "cuda")]
CASES += [(case, "numba") for case in (RANDOM[1], "hostile")]  # against its own matrices
# These run the same files as "numpy" and "cuda", and are slow.
CASES += [(case, target) for case in (RANDOM[0], "hostile") for target in ("jax", "cuda, device arrays")]


@cache
def compiled(case):
    if case == "hostile":
        return pdekern.compile(HOSTILE, "matern72")
    if case == "no parameters":
        return pdekern.compile("u_xx + u_yy = 0")
    model = exact.random_model(*case)
    return pdekern.compile(model.text, model.kernel)


def calls_for(module):
    """The name and the arguments of each call to compare."""
    rng, axes, fields = np.random.default_rng(0), len(module.COORDINATES), len(module.FIELDS)
    X, Z = (rng.random((count, axes + len(module.GIVEN))) for count in (3, 5))
    Z[0], Z[1, 0] = X[0], X[1, 0]  # zero distance, in every coordinate and in one
    hyper, params = (rng.uniform(0.4, 1.5, len(n)) for n in (module.HYPERPARAMETERS, module.PARAMETERS))
    field, derivative, operator = module.FIELDS[-1], list(module.DERIVATIVES)[-1], module.OPERATORS[-1]
    other = module.OPERATORS[len(module.DERIVATIVES)]
    pairs = [(operator, operator), (field, operator), (derivative, module.OPERATORS[-3]), (other, operator)]
    for left, right in [*pairs, (derivative, other)]:
        yield "covariance", (left, right, X, Z, hyper, params)
        yield "covariance_product", (left, right, X, Z, rng.normal(size=5), hyper, params)
    yield "covariance", (operator, operator, X, None, hyper, params)
    A, B = rng.normal(size=(3, 3)), rng.normal(size=(5, 3))
    for left, right in (operator, operator), (field, operator), (derivative, other):
        yield "covariance_product", (left, right, X, Z, B, hyper, params)
        yield "covariance_diagonal", (left, right, Z, hyper, params)
        yield "covariance_form_gradient", (left, right, X, Z, A, B, hyper, params)
    for left, right in (other, operator), (derivative, other):
        yield "covariance_gradient", (left, right, X, Z, hyper, params)
    alpha = rng.normal(size=(5, fields) if fields > 1 else 5)
    yield "violation", (X, Z, alpha, hyper, params)
    yield "violation_gradient", (X, Z, alpha, hyper, params)
    values = rng.normal(size=(len(module.TERMS), 3))
    for index in range(len(module.RELATIONS)):
        yield "residual", (index, X, values, params)
        yield "residual_mixed", (index, X, values, params)
    for index in range(len(module.SWITCHES)):
        yield "switch", (index, X, values, params)
    values = rng.normal(size=(len(module.AUGMENTED_FIELDS), 3))
    yield "augmented_right", (len(module.AUGMENTED_ROWS) - 1, X, values, params)
    yield "augmented_covariance", ((0, 0), (0, None), X, Z, rng.uniform(0.4, 1.5, (len(values), 1 + axes)))
    sides = [(module.TERMS[-2:], rng.normal(size=(2, len(points))), points) for points in (X, Z)]
    yield "sum_covariance", (*sides, hyper)
    yield "sum_covariance", (*sides, hyper, True)


def reference(module, name, arguments):
    if name == "covariance_product":
        return module.covariance(*arguments[:4], *arguments[5:]) @ arguments[4]
    if name == "covariance_diagonal":
        return module.covariance(*arguments[:3], None, *arguments[3:]).diagonal()
    if name == "covariance_form_gradient":
        layers = module.covariance_gradient(*arguments[:4], *arguments[6:])
        return tuple(np.tensordot(each, arguments[4] @ arguments[5].T) for each in layers)
    return getattr(module, name)(*arguments)


@pytest.mark.parametrize("case, target", CASES, ids=str)
def test_target_agrees_with_numba(case, target, tmp_path):
    model = compiled(case)
    ours = load(target, model, tmp_path)
    for name, arguments in calls_for(model.module):
        label = name, [argument for argument in arguments if isinstance(argument, str | int)]
        assert_agree(getattr(ours, name)(*arguments), reference(model.module, name, arguments), label)


@pytest.mark.parametrize("target", ["c", "torch", "cuda", "cuda, device arrays"])
def test_model_without_parameters_and_inputs_without_points(target, tmp_path):
    model = compiled("no parameters")
    ours, module = load(target, model, tmp_path), python_module(model, "array")
    X, hyper, params = np.random.default_rng(0).random((3, 2)), np.ones(3), np.zeros(0)
    for left, right in (X, X), (X[:0], X), (X, X[:0]):
        vector = np.ones(len(right))
        for name, arguments in [
            ("covariance", ("pde", "pde", left, right, hyper, params)),
            ("covariance", ("pde", "u_x", left, right, hyper, params)),
            ("covariance_product", ("pde", "u_x", left, right, vector, hyper, params)),
            ("covariance_diagonal", ("pde", "u_x", left, hyper, params)),
            ("covariance_form_gradient", ("pde", "pde", left, right, left, right, hyper, params)),
            ("covariance_gradient", ("pde", "pde", left, right, hyper, params)),
            ("violation_gradient", (left, right, vector, hyper, params)),
        ]:
            assert_agree(getattr(ours, name)(*arguments), getattr(module, name)(*arguments), name)


@pytest.mark.parametrize("target", ["torch", "cuda"])
def test_given_columns_are_needed_only_by_operators_that_read_them(target):
    model = compiled("hostile")
    ours, X = load(target, model, None), np.random.default_rng(0).random((3, 2))
    inputs = X, None, np.ones(6), np.ones(7)
    assert_agree(ours.covariance("int", "np_λ", *inputs), model.module.covariance("int", "np_λ", *inputs))
    with pytest.raises(ValueError, match="GIVEN"):
        ours.covariance("Θ", "double", *inputs)


@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize("case", [*RANDOM, "hostile", "no parameters"], ids=str)
def test_header_compiles_without_a_warning(case, language, tmp_path):
    compiled(case).write(tmp_path / "p.h", "c")  # a prefix that the parameters' identifiers share
    (tmp_path / "user.c").write_text('#include "p.h"\n#include "p.h"\nint main(void) { return p_OK; }\n')
    compile_c(tmp_path / "user.c", "-c", "-o", tmp_path / "user.o", language=language)


@pytest.mark.parametrize("target", ["array", "cuda"])
def test_python_targets_have_the_numba_modules_names(target):
    def public(module):
        names = {name: value for name, value in vars(module).items() if not name.startswith("_")}
        functions = {name for name, value in names.items() if callable(value)} - {"cache"}
        return {name: value for name, value in names.items() if name.isupper()}, functions

    model = compiled("hostile")
    assert public(cuda_module(model) if target == "cuda" else python_module(model, target)) == public(
        model.module
    )


@pytest.mark.parametrize("target", ["numpy", "cuda"])
@pytest.mark.parametrize(
    "change, message",
    [
        ({0: "u_t"}, "no operator 'u_t'"),
        ({2: np.zeros((3, 3))}, "COORDINATES"),
        ({2: np.zeros((3, 2, 1))}, "2 dimensions"),
        ({4: [1, 1]}, "HYPERPARAMETERS"),
        ({4: [1, 0, 1]}, "positive"),
        ({5: [1]}, "PARAMETERS"),
        ({6: np.zeros((3, 4))}, "out must"),
    ],
)
def test_bad_arguments_are_named(target, change, message):
    arguments = dict(enumerate(["u", "u", np.zeros((3, 2)), None, [1, 1, 1], [], None])) | change
    with pytest.raises(ValueError, match=message):
        load(target, compiled("no parameters"), None).covariance(*arguments.values())


@pytest.mark.parametrize("target", ["numpy", "torch", "cuda", "cuda, device arrays"])
def test_out_is_filled(target):
    ours, X = load(target, compiled("no parameters"), None), np.zeros((3, 2))
    assert (ours.covariance("u", "u", X, None, [2, 1, 1], [], np.zeros((3, 3))) == 2).all()


def test_same_input_gives_the_same_bytes():
    script = f"""
import sys
sys.path[:0] = {sys.path!r}
import pdekern
model = pdekern.compile({HOSTILE!r}, "matern72")
sys.stdout.buffer.write("".join(map(model.emit, ["c", "array", "cuda"])).encode())
"""
    other_process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert other_process.stdout.decode() == "".join(map(compiled("hostile").emit, ["c", "array", "cuda"]))


def test_unknown_target_is_refused_with_the_choices():
    with pytest.raises(pdekern.ModelError, match="'c' or 'array' or 'cuda'"):
        compiled("no parameters").emit("fortran")
