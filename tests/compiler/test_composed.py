"""Composed and exact kernels: against mpmath's derivatives of the documented formulas, on every target."""

import pickle
from functools import cache

import mpmath as mp
import numba
import numpy as np
import pytest
from targets import assert_agree, compile_c, load

import pdekern
from pdekern import ModelError


def squares(x, z, lengths):
    return sum(((a - b) / length) ** 2 for a, b, length in zip(x, z, lengths, strict=True))


def se(x, z, *lengths):
    return mp.exp(-squares(x, z, lengths) / 2)


def matern(p, x, z, *lengths):
    r, f = mp.sqrt((2 * p + 1) * squares(x, z, lengths)), mp.factorial
    terms = (f(p + i) / (f(i) * f(p - i)) * (2 * r) ** (p - i) for i in range(p + 1))
    return mp.exp(-r) * f(p) / f(2 * p) * sum(terms)


def periodic(a, b, length, period):
    return mp.exp(-((period * mp.sin(mp.pi * (a - b) / period) / (mp.pi * length)) ** 2) / 2)


def rq(x, z, *hyper):
    return (1 + squares(x, z, hyper[:-1]) / (2 * hyper[-1])) ** -hyper[-1]


def harmonic(x, z, hyper):
    total = 0
    for axis in range(len(x)):
        extent, *faces = hyper[5 * axis : 5 * axis + 5]
        for sign, (variance, depth) in (1, faces[:2]), (-1, faces[2:]):
            height = 1 + (extent + sign * (x[axis] + z[axis]) / 2) / depth
            across = squares(x, z, [2 * depth] * len(x)) - ((x[axis] - z[axis]) / (2 * depth)) ** 2
            total += variance * height / (height**2 + across) ** (mp.mpf(len(x)) / 2)
    return total


def waves(x, z, wavenumber):
    return mp.hyp0f1(mp.mpf(len(x)) / 2, -squares(x, z, [1 / wavenumber] * len(x)) / 4)


def heat(x, p):
    return {(1, 0): 1, (0, 2): -p[0] * (1 + x[1])}


HEAT = "domain t, x; u_t = D*(1 + x)*u_xx"
# A model, a kernel, the kernel of the potential from (x, z, hyper, params), and operators on that potential.
CASES = {
    "sum": (
        HEAT,
        "se(t)*periodic(x) + rq(t, x)",
        lambda x, z, h, p: (
            h[0] * se(x[:1], z[:1], h[1]) * periodic(x[1], z[1], *h[2:4]) + h[4] * rq(x, z, *h[5:])
        ),
        {"pde": heat, "u_txx": {(1, 2): 1}, "u": {(0, 0): 1}},
    ),
    "radial": (
        HEAT,
        "matern52(t, x)",
        lambda x, z, h, p: h[0] * matern(2, x, z, *h[1:]),
        {"pde": heat, "u_tx": {(1, 1): 1}, "u": {(0, 0): 1}},
    ),
    "overlapping": (
        "domain t, x; field u, v; v_t = D*(1 + x)*v_x; u = v",
        {"v": "(periodic(t, period=0.4) + rq(x))*matern32"},
        lambda x, z, h, p: (
            (h[3] * periodic(x[0], z[0], h[4], mp.mpf(0.4)) + h[7] * rq(x[1:], z[1:], *h[8:]))
            * matern(1, x[:1], z[:1], h[5])
            * matern(1, x[1:], z[1:], h[6])
        ),
        {"v_tx": {(1, 1): 1}, "v_x": {(0, 1): 1}, "v": {(0, 0): 1}},
    ),
    "stream function": (
        "domain x, y; field u, v; u_x + a*v_y = 0",
        "exact",
        lambda x, z, h, p: h[0] * se(x, z, *h[1:]),
        {"u": lambda x, p: {(0, 1): p[0]}, "v_x": {(2, 0): -1}, "v": {(1, 0): -1}},
    ),
    "Laplace": (
        "domain x, y, z; lap(u) = 0",
        "exact",
        lambda x, z, h, p: harmonic(x, z, h),
        {"u_x": {(1, 0, 0): 1}, "u_z": {(0, 0, 1): 1}, "u": {(0, 0, 0): 1}},
    ),
    "Helmholtz": (
        "domain x, y; lap(u) + (20*k)^2*u = 0",
        "exact",
        lambda x, z, h, p: h[0] * waves(x, z, 20 * p[0]),
        {"u_xxyy": {(2, 2): 1}, "u_y": {(0, 1): 1}, "u": {(0, 0): 1}},
    ),
    "Helmholtz in space": (
        "domain x, y, z; param k > 0; lap(u) + 200*k*u = 0",
        "exact",
        lambda x, z, h, p: h[0] * waves(x, z, mp.sqrt(200 * p[0])),
        {"u_xx": {(2, 0, 0): 1}, "u_y": {(0, 1, 0): 1}, "u": {(0, 0, 0): 1}},
    ),
}


@cache
def compiled(case):
    return pdekern.compile(*CASES[case][:2])


def inputs_of(module, rows=2, columns=3):
    rng = np.random.default_rng(0)
    X, Z = (rng.random((count, len(module.COORDINATES))) - 0.5 for count in (rows, columns))
    Z[0], Z[1, 0] = X[0], X[1, 0]  # zero distance, in every coordinate and in one
    return X, Z, *(rng.uniform(0.6, 1.5, len(n)) for n in (module.HYPERPARAMETERS, module.PARAMETERS))


def precise(case, left, right, X, Z, hyper, params):
    kernel, operators = CASES[case][2:]

    def entry(x, z):
        sides = (operators[name] for name in (left, right))
        a, b = (side(at, params) if callable(side) else side for side, at in zip(sides, (x, z), strict=True))

        def base(*both):
            return kernel(both[: len(x)], both[len(x) :], hyper, params)

        return sum(a[m] * b[n] * mp.diff(base, (*x, *z), m + n) for m in a for n in b)

    return np.array([[entry([*map(mp.mpf, x)], [*map(mp.mpf, z)]) for z in Z] for x in X])


@pytest.mark.parametrize("case", CASES)
def test_blocks_and_gradients_are_those_of_the_formula(case):
    module, (first, second, field) = compiled(case).module, CASES[case][3]
    X, Z, hyper, params = inputs_of(module)
    for pair in (first, first), (second, field), (field, field):
        reference = precise(case, *pair, X, Z, hyper, params).astype(float)
        assert_agree(module.covariance(*pair, X, Z, hyper, params), reference, pair)
    # One random direction tests every layer of the gradient at once.
    direction = np.random.default_rng(1).uniform(0.5, 1, len(hyper) + len(params))
    with mp.workdps(30):
        ends = [np.r_[hyper, params] + sign * mp.mpf("1e-9") * direction for sign in (1, -1)]
        ahead, behind = (precise(case, first, second, X, Z, *np.split(end, [len(hyper)])) for end in ends)
        reference = ((ahead - behind) / mp.mpf("2e-9")).astype(float)
    layers = np.concatenate(module.covariance_gradient(first, second, X, Z, hyper, params))
    assert_agree(np.tensordot(direction, layers, 1), reference)


TARGET_CASES = [(case, target) for case in CASES for target in ("c", "numpy")]
TARGET_CASES += [(case, target) for case in ("sum", "radial", "Helmholtz") for target in ("torch", "cuda")]
TARGET_CASES += [("stream function", "jax"), ("stream function", "cuda, device arrays")]


@pytest.mark.parametrize("case, target", TARGET_CASES)
def test_target_agrees_with_numba(case, target, tmp_path):
    model, (first, second, field) = compiled(case), CASES[case][3]
    ours, (X, Z, *rest) = load(target, model, tmp_path), inputs_of(model.module)
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(2, 3)), rng.normal(size=(3, 3))
    calls = [("covariance", *pair, X, Z) for pair in ((first, first), (first, second), (field, field))]
    calls += [("covariance_product", first, field, X, Z, B), ("covariance_diagonal", second, second, Z)]
    calls += [
        ("covariance_gradient", first, second, X, Z),
        ("covariance_form_gradient", first, field, X, Z, A, B),
    ]
    if CASES[case][1] != "exact":  # whose violation is all rounding
        calls += [("violation_gradient", X, Z, B[:, : len(model.module.FIELDS)].copy())]
    for name, *arguments in calls:
        assert_agree(
            getattr(ours, name)(*arguments, *rest), getattr(model.module, name)(*arguments, *rest), name
        )


@pytest.mark.parametrize("case", ["sum", "stream function"])
def test_header_is_also_clean_cpp(case, tmp_path):
    compiled(case).write(tmp_path / "p.h", "c")
    compile_c(tmp_path / "p.h", "-DPDEKERN_EXPORT", "-c", "-o", tmp_path / "p.o", language="c++")


def test_violation_and_its_gradient():
    module = compiled("sum").module
    X, Z, hyper, params = inputs_of(module, 150, 140)  # more than a tile
    alpha, matrix = np.cos(np.arange(140)), module.covariance("pde", "u", X, Z, hyper, params)
    total, by_hyper, by_params, by_alpha = module.violation_gradient(X, Z, alpha, hyper, params)
    layers = module.covariance_gradient("pde", "u", X, Z, hyper, params)
    assert_agree(
        np.array([total, module.violation(X, Z, alpha, hyper, params)]),
        np.full(2, np.sum((matrix @ alpha) ** 2)),
    )
    assert_agree(
        (by_hyper, by_params, by_alpha),
        (*(2 * (matrix @ alpha) @ each @ alpha for each in layers), 2 * matrix.T @ matrix @ alpha),
    )
    sides = [(module.TERMS[1:], np.array([np.ones(len(P)), -params[0] * (1 + P[:, 1])]), P) for P in (X, Z)]
    assert_agree(module.sum_covariance(*sides, hyper), module.covariance("pde", "pde", X, Z, hyper, params))


def test_own_loops_inside_njit():
    module = compiled("radial").module
    X, _, hyper, params = inputs_of(module, 9)
    ours = numba.njit(lambda X: module.covariance("pde", "u", X, None, hyper, params))(X)
    assert_agree(ours, module.covariance("pde", "u", X, None, hyper, params))


@pytest.mark.parametrize(
    "fields, equations",
    [
        ("x, y, z; field u, v, w", ["u_x + v_y + w_z"]),
        ("t, x, y; field u, v", ["v_x - u_y"]),
        ("x, y, z; field u, v, w", ["w_y - v_z", "u_z - w_x", "v_x - u_y", "u_x + v_y + w_z"]),
        ("x, y; field s, p, q", ["s_x + q_y", "q_x + p_y"]),
        ("x, y; param a > 0", ["a*u_xx + u_yy"]),
        ("x, y; field u, v", ["lap(u) + (w/2)^2*u", "lap(v) + 900*v"]),
        ("x; field u", ["u_xx + 400*u"]),
    ],
)
def test_exact_kernel_obeys_its_equations_and_is_a_covariance(fields, equations):
    text = f"domain {fields}; " + "; ".join(
        f"let e{k} = {each}; e{k} = 0" for k, each in enumerate(equations)
    )
    model = pdekern.compile(text, "exact")
    module = load("numpy", model, None)
    X, _, *rest = inputs_of(module, 12)
    matrix = np.block(
        [[module.covariance(a, b, X, None, *rest) for b in module.FIELDS] for a in module.FIELDS]
    )
    values = np.linalg.eigvalsh(matrix)
    assert values[0] > -1e-12 * values[-1] < 0 and np.allclose(matrix, matrix.T)
    terms = [name for name, term in module.DERIVATIVES.items() if term in module.TERMS]
    size = max(np.abs(module.covariance(name, name, X, None, *rest)).max() for name in terms)
    for k in range(len(equations)):
        for other in f"e{k}", *module.FIELDS:
            assert np.abs(module.covariance(f"e{k}", other, X, None, *rest)).max() < 1e-13 * size
    assert "potential" in model.explain()


@pytest.mark.parametrize(
    "text, kernel, message",
    [
        (HEAT, "se(t)*", "ends too soon"),
        (HEAT, "2*se", "cannot be read from '2"),
        (HEAT, "se(t, y)", "'y' in the kernel is no coordinate"),
        (HEAT, "se(t)", "leaves out x"),
        (HEAT, "se(t, t, x)", "names t twice"),
        (HEAT, "cosine(t)*se(x)", "no kernel 'cosine'"),
        (HEAT, "se(t, x, period=2)", "cannot have that period"),
        (HEAT, "matern32(t, x)", "does not serve u_xx.*matern52"),
        (HEAT, {"v": "se"}, "'v', which is no field"),
        (HEAT, "(se + rq)*" * 4 + "se", "more than 12 summands"),
        (HEAT, "exact", "a coefficient varies"),
        ("u_t = u*u_x", "exact", "not linear"),
        ("u_xx + u_yy = 1", "exact", "has a source"),
        ("u_xx + u_yy + a*u = 0", "exact", "no exact kernel is known"),
        ("u_tt = u_xx", "exact", "no exact kernel is known"),
    ],
)
def test_kernel_that_cannot_be_had_is_explained(text, kernel, message):
    with pytest.raises(ModelError, match=f"(?s){message}"):
        pdekern.compile(text, kernel)


def test_names_and_pickling():
    model = pickle.loads(pickle.dumps(compiled("overlapping")))
    assert model.module.HYPERPARAMETERS[3:6] == ("v.variance.1", "v.periodic.length.t", "v.matern32.length.t")
    assert "u_txx" not in compiled("radial").module.OPERATORS
