"""Each target loaded behind the calls of the Numba module."""

import ctypes
import os
import shutil
import subprocess
from functools import cache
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
    return module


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
        arguments = left, right, X, len(X), Z, len(Z), vector, hyper, params
        return self._fill("covariance_product", arguments, len(X))

    def covariance_gradient(self, left, right, X, Z, hyper, params):
        shapes = [(len(by), len(X), len(Z)) for by in (hyper, params)]
        return self._fill("covariance_gradient", (left, right, X, len(X), Z, len(Z), hyper, params), *shapes)

    def violation(self, points, X, alpha, hyper, params):
        return self.call("violation", points, len(points), X, len(X), alpha, hyper, params)

    def violation_gradient(self, points, X, alpha, hyper, params):
        outputs = [np.full(by.shape, np.nan) for by in (hyper, params, alpha)]
        arguments = points, len(points), X, len(X), alpha, hyper, params
        return self.call("violation_gradient", *arguments, *outputs), *outputs

    def residual(self, index, points, values, params):
        arguments = ctypes.c_int(index), points, len(points), values, params
        rows = len(params) + points.shape[1] - self.coordinates  # the given values follow the parameters
        return self._fill("residual", arguments, len(points), values.shape, (rows, len(points)))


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
