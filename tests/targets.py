"""Each target loaded behind the calls of the Numba module."""

import ctypes
import os
import shutil
import subprocess
from functools import cache, partialmethod
from types import ModuleType

import numba
import numpy as np
import pytest

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
LANGUAGES = {"c": ("CC", "cc", "-std=c99"), "c++": ("CXX", "c++", "-std=c++11")}


def compile_c(*arguments, language="c"):
    variable, default, standard = LANGUAGES[language]
    compiler = shutil.which(os.environ.get(variable, default))
    if not compiler:
        pytest.skip(f"there is no {language} compiler")
    done = subprocess.run([compiler, standard, *STRICT, "-x", language, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")


@cache
def python_module(model, target):
    module = ModuleType(target)
    exec(compile(model.emit(target), f"<{target}>", "exec"), module.__dict__)
    return module


@cache
def cuda_module(model):
    """In the simulator, unless NUMBA_ENABLE_CUDASIM=0 asks for a real card."""
    os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")
    numba.config.reload_config()
    if not pytest.importorskip("numba.cuda").is_available():
        pytest.skip("there is neither a GPU nor the simulator")
    module = python_module(model, "cuda")
    if numba.config.ENABLE_CUDASIM:
        # It starts a Python thread for each of a block's. Small tiles also give small inputs several.
        module._THREADS, module._SHARED, module._BLOCKS_WANTED = 2, 16, 4
        module._VECTORS = 2
    return module


class Sum(ctypes.Structure):
    _fields_ = (
        ("terms", ctypes.c_void_p),
        ("count", ctypes.c_int),
        ("coefficients", ctypes.c_void_p),
        ("points", ctypes.c_void_p),
        ("n", ctypes.c_size_t),
    )


class Header:
    """A header, built as a shared library."""

    def __init__(self, model, folder, *flags):
        model.write(folder / "model.h", "c")
        compile_c(
            folder / "model.h",
            "-DPDEKERN_EXPORT",
            "-shared",
            "-fPIC",
            "-o",
            folder / "model.so",
            "-lm",
            *flags,
        )
        self.coordinates = len(python_module(model, "array").COORDINATES)
        self.library = ctypes.CDLL(str(folder / "model.so"))
        self.library.model_violation.restype = self.library.model_violation_gradient.restype = ctypes.c_double

    def call(self, name, *arguments):
        def converted(value):
            if isinstance(value, np.ndarray):
                return np.ascontiguousarray(value, float).ctypes.data_as(ctypes.c_void_p)
            if isinstance(value, str):
                return value.encode()
            return ctypes.c_size_t(value) if isinstance(value, int) else value

        return getattr(self.library, "model_" + name)(*map(converted, arguments))

    def _fill(self, name, arguments, *shapes):
        outputs = [np.full(shape, np.nan) for shape in shapes]
        assert self.call(name, *arguments, *outputs) == 0
        return outputs if len(outputs) > 1 else outputs[0]

    def covariance(self, left, right, X, Z, hyper, params):
        Z = X if Z is None else Z
        return self._fill("covariance", (left, right, X, len(X), Z, len(Z), hyper, params), (len(X), len(Z)))

    def covariance_product(self, left, right, X, Z, vector, hyper, params):
        name, vectors = ("product", [vector]) if vector.ndim == 1 else ("products", [vector, vector.shape[1]])
        arguments = left, right, X, len(X), Z, len(Z), *vectors, hyper, params
        return self._fill("covariance_" + name, arguments, (len(X), *vector.shape[1:]))

    def covariance_diagonal(self, left, right, X, hyper, params):
        return self._fill("covariance_diagonal", (left, right, X, len(X), hyper, params), len(X))

    def covariance_form_gradient(self, left, right, X, Z, A, B, hyper, params):
        arguments = left, right, X, len(X), Z, len(Z), A, B, A.shape[1] if A.ndim > 1 else 1, hyper, params
        return self._fill("covariance_form_gradient", arguments, len(hyper), len(params))

    def sum_covariance(self, left, right, hyper, gradient=False, params=()):
        arrays = [
            (np.array(terms, np.intc), *map(np.ascontiguousarray, rest)) for terms, *rest in (left, right)
        ]
        sums = [Sum(t.ctypes.data, len(t), c.ctypes.data, X.ctypes.data, len(X)) for t, c, X in arrays]
        shape = (len(hyper),) * gradient + (len(left[2]), len(right[2]))
        return self._fill("sum_covariance", (*sums, hyper, np.array(params), ctypes.c_int(gradient)), shape)

    def augmented_covariance(self, left, right, X, Z, hyper):
        sides = [ctypes.c_int(-1 if number is None else number) for number in (*left, *right)]
        return self._fill("augmented_covariance", (*sides, X, len(X), Z, len(Z), hyper), (len(X), len(Z)))

    def covariance_gradient(self, left, right, X, Z, hyper, params):
        shapes = [(len(by), len(X), len(Z)) for by in (hyper, params)]
        return self._fill("covariance_gradient", (left, right, X, len(X), Z, len(Z), hyper, params), *shapes)

    def violation(self, points, X, alpha, hyper, params):
        return self.call("violation", points, len(points), X, len(X), alpha, hyper, params)

    def violation_gradient(self, points, X, alpha, hyper, params):
        outputs = [np.full(by.shape, np.nan) for by in (hyper, params, alpha)]
        arguments = points, len(points), X, len(X), alpha, hyper, params
        return self.call("violation_gradient", *arguments, *outputs), *outputs

    def _pointwise(self, name, index, points, values, params):
        by, n = (
            len(params) + points.shape[1] - self.coordinates,
            len(points),
        )  # given values follow parameters
        shapes = {"residual_mixed": [(by, *values.shape)], "switch": [n, values.shape]}
        arguments = ctypes.c_int(index), points, n, values, params
        return self._fill(name, arguments, *shapes.get(name, [n, values.shape, (by, n)]))

    residual, residual_mixed = (
        partialmethod(_pointwise, "residual"),
        partialmethod(_pointwise, "residual_mixed"),
    )
    switch, augmented_right = (
        partialmethod(_pointwise, "switch"),
        partialmethod(_pointwise, "augmented_right"),
    )


class Converting:
    """A module that is handed another library's arrays, and must answer in them."""

    def __init__(self, module, there, back):
        self.module, self.there, self.back = module, there, back

    def __getattr__(self, name):
        def call(*arguments):
            result = getattr(self.module, name)(*map(self._there, arguments))
            return [self.back(part) for part in result] if isinstance(result, tuple) else self.back(result)

        return call

    def _there(self, value):
        if isinstance(value, tuple):
            return tuple(map(self._there, value))
        return self.there(value) if isinstance(value, np.ndarray) else value


def jax_in_doubles():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    return jax


def load(target, model, folder):
    if target == "numba":
        return model.module
    if target == "c":
        return Header(model, folder, "-O1")
    if target == "cuda":
        return cuda_module(model)
    if target == "cuda, device arrays":
        module = cuda_module(model)
        return Converting(
            module,
            lambda array: module._array(array, array.ndim),
            lambda result: result if isinstance(result, float) else result.copy_to_host(),
        )
    module = python_module(model, "array")
    if target == "jax":
        return Converting(module, jax_in_doubles().numpy.asarray, lambda a: np.asarray(a.block_until_ready()))
    if target == "torch":
        return Converting(module, pytest.importorskip("torch").tensor, lambda tensor: tensor.numpy())
    return module


def assert_agree(ours, reference, label=""):
    """Each array within 1e-11 of the reference's largest entry."""
    if isinstance(reference, tuple):
        for one, other in zip(ours, reference, strict=True):
            assert_agree(one, other, label)
        return
    assert np.shape(ours) == np.shape(reference), label
    largest = np.max(np.abs(reference), initial=0)
    assert np.max(np.abs(ours - reference), initial=0) <= 1e-11 * largest, label
