"""Generated code under other compilers, flags, threading layers and disks."""

import os
import platform
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from targets import Header, python_module

import pdekern
from pdekern.compiler import cache

DECAY, HEAT = "u_t = -k*u", "u_t = D*u_xx"
on_posix = pytest.mark.skipif(os.name != "posix", reason="it needs fork and resource limits")


def run(script, folder, **environment):
    done = subprocess.run(
        [sys.executable, "-B", "-c", script],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-O2 -mfpmath=387 -fexcess-precision=fast"),
        ("gcc", "-O3 -ffast-math"),
        ("gcc", "-O2 -funsafe-math-optimizations -fvisibility=hidden"),
        ("clang", "-O2 -ffp-model=fast"),
        ("clang", "-O2 -funsafe-math-optimizations"),
    ],
)
def test_the_c_exponential_under_any_flags(tmp_path, compiler, flags):
    if not shutil.which(compiler) or ("387" in flags and platform.machine() != "x86_64"):
        pytest.skip(f"there is no {compiler} that takes {flags}")
    # In a process of its own, since loading such a library can make the processor flush tiny numbers to zero.
    pdekern.compile(DECAY).write(tmp_path / "m.h", "c")
    (tmp_path / "main.c").write_text(
        """
#include <stdio.h>
#include "m.h"
int main(void) {
    double x = 0, Z[400], K[400], hyper[] = {1, 1}, params[] = {1};
    for (int i = 0; i < 400; i++) Z[i] = i / 8.0;
    m_covariance("u", "u", &x, 1, Z, 400, hyper, params, K);
    for (int i = 0; i < 400; i++) printf("%.17g\\n", K[i]);
    return 0;
}
"""
    )
    subprocess.run([compiler, *flags.split(), "main.c", "-o", "main", "-lm"], cwd=tmp_path, check=True)
    ours = np.array(subprocess.check_output([tmp_path / "main"]).split(), float)
    np.testing.assert_allclose(ours, np.exp(-((np.arange(400) / 8) ** 2) / 2), rtol=1e-12, atol=1e-290)


def test_a_shared_library_exports_its_functions(tmp_path):
    header = Header(pdekern.compile(DECAY), tmp_path, "-fvisibility=hidden")
    assert header.covariance("u", "u", np.zeros((1, 1)), None, np.array([2.0, 1]), np.ones(1)) == 2
    command = [os.environ.get("CC", "cc"), "-E", "-D_WIN32", "-DPDEKERN_EXPORT", "-x", "c", "-"]
    source = (tmp_path / "model.h").read_text(encoding="utf-8").replace("#include", "//")
    expanded = subprocess.check_output(command, input=source, text=True)
    assert "__declspec(dllexport) int model_covariance(" in expanded


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_single_parameter_does_not_make_the_points_single(library):
    xp, module = pytest.importorskip(library), python_module(pdekern.compile(DECAY), "array")
    rate = xp.asarray([0.5], dtype=xp.float32)
    for points in [[0.0], [0.1]], np.array([[0.0], [0.1]]):
        block = module.covariance("u", "u", points, None, [1, 1], rate)
        assert float(block[0, 1]) == pytest.approx(np.exp(-0.005), rel=1e-15)


TWO_MODELS = f"""
import os, numba, numpy as np, pdekern
from concurrent.futures import ThreadPoolExecutor
X = np.random.default_rng(0).random((600, 2))

def is_right(text):
    module = pdekern.compile(text).module
    points = X[:, : len(module.COORDINATES)]
    exact = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / 2)
    blocks = (module.covariance("u", "u", points, None, np.ones(1 + points.shape[1]), [1]) for _ in range(60))
    return all(np.allclose(block, exact) for block in list(blocks)[::20])

texts = {DECAY!r}, {HEAT!r}
"""


def test_two_modules_on_two_threads(tmp_path):
    script = (
        TWO_MODELS + "print(all(map(is_right, texts)), all(ThreadPoolExecutor(2).map(is_right, texts * 3)))"
    )
    assert run(script, tmp_path, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2") == "True True\n"


@on_posix
@pytest.mark.parametrize(
    "start",
    ["is_right(texts[0])", "numba.njit(parallel=True)(lambda x: (x + 1).sum())(X)"],
    ids=["model", "own loop"],
)
def test_a_forked_child_loads_its_own_model(tmp_path, start):
    script = (
        f"{TWO_MODELS}\n{start}\nif not os.fork():\n    os._exit(not is_right(texts[1]))\nprint(os.wait()[1])"
    )
    assert run(script, tmp_path, NUMBA_NUM_THREADS="2") == "0\n"


@on_posix
def test_a_full_disk_neither_stops_a_module_nor_revives_older_code(tmp_path):
    script = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))
import decay
print(round(decay.covariance("u", "u", [[0]], [[1]], [1, 1], [1])[0, 0], 6))
"""
    source = pdekern.compile(DECAY).source
    (tmp_path / "decay.py").write_text(source, encoding="utf-8")
    assert float(run(script.format(10**9), tmp_path)) == round(np.exp(-1 / 2), 6)
    (tmp_path / "decay.py").write_text(source.replace("\n_RATE = ", "\n_RATE = 2 * "), encoding="utf-8")
    for room in 5000, 10**9:  # first for Numba's index alone
        assert float(run(script.format(room), tmp_path)) == round(np.exp(-2), 6)


def test_the_cache_drops_the_least_recently_used_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("PDEKERN_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    (tmp_path / "__pycache__").mkdir()
    own = tmp_path / "pdekern_notes.py"
    own.write_text("#" * 9000)
    models = {}
    for name in "abac":
        module = cache.load_module(f"# {name} {tmp_path}") if name not in models else models[name]
        if name in models:
            del sys.modules[module.__name__]
            cache.load_module(f"# {name} {tmp_path}")
        else:
            (tmp_path / "__pycache__" / f"{module.__name__}._loop-1.py311.1.nbc").write_text("0" * 1000)
        models[name] = module
        time.sleep(0.02)  # a file's times are coarser than the clock
    cache.load_module(f"# d {tmp_path}")
    left = {name: len(list(tmp_path.rglob(f"{module.__name__}.*"))) for name, module in models.items()}
    assert left == {"a": 2, "b": 0, "c": 2}
    assert own.exists()
