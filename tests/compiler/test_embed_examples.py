"""Each program in examples/embed recovers the diffusivity with only its generated file."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from targets import compile_c

import pdekern

EXAMPLES = Path(__file__).parents[2] / "examples" / "embed"


@pytest.fixture(scope="module")
def model():
    return pdekern.compile(EXAMPLES / "heat.pde")


def assert_recovered(output):
    assert float(output.split()[2]) == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize(
    "program, target, library",
    [
        ("scipy_fit", "numba", "scipy"),
        ("large", "numba", "scipy"),
        ("numpyro_model", "array", "numpyro"),
        ("gpytorch_kernel", "array", "gpytorch"),
    ],
)
def test_python_example(model, program, target, library, tmp_path):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    model.write(tmp_path / f"heat_{target}.py", target)
    script = (
        f"import sys; sys.modules['pdekern'] = None; exec(open({str(EXAMPLES / program)!r} + '.py').read())"
    )
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # the matrices are tiny
    done = subprocess.run(
        [sys.executable, "-c", script, "5000"], cwd=tmp_path, env=one_thread, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert_recovered(done.stdout)


def test_c_example(model, tmp_path):
    model.write(tmp_path / "heat.h", "c")
    compile_c(shutil.copy(EXAMPLES / "profile.c", tmp_path), "-O1", "-o", tmp_path / "profile", "-lm")
    assert_recovered(subprocess.check_output([tmp_path / "profile"], text=True))
