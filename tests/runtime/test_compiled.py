"""Compiled code where Numba has nowhere to keep it."""

import os
import subprocess
import sys

import numba

from pdekern.runtime.compiled import announced
from pdekern.runtime.options import silent

SCRIPT = """
from numba.core.dispatcher import Dispatcher
from pdekern.runtime.compiled import cached_njit
import compiled_here

for signature in ((), ("int64(int64)",)):
    double = cached_njit(*signature, nogil=True)(compiled_here.double)
    assert double(2) == 4 and double.targetoptions["nogil"] and double.stats.cache_path is None

# The cache is sought as a function is decorated, so the long compilation at import can be left out.
Dispatcher.compile = Dispatcher.disable_compile = lambda *_: None
from pdekern.runtime import lbfgsb, marginal, maxpro
from pdekern.runtime.spline import bands
"""


def test_nowhere_to_write_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "compiled_here.py").write_text("def double(x):\n    return 2 * x\n")
    (tmp_path / "script.py").write_text(SCRIPT)
    home = str(tmp_path / "file" / "home")
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator", "HOME": home, "XDG_CACHE_HOME": home}
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_wait_for_the_compiler_is_named_once(capsys):
    def compile_one():
        def function():
            return 1

        function.__module__ = "pdekern.runtime"
        return numba.njit(function)()

    stages = []
    with announced(stages.append):
        compile_one(), compile_one()
    with announced(silent):
        compile_one(), compile_one()
    assert len(stages) == 1 and "compiling" in stages[0]
    assert capsys.readouterr().err.count("compiling") == 1
