"""Compiled code where its cache is absent, stale or full."""

import os
import subprocess
import sys

import numba
import pytest

from pdekern.runtime.numerics.compiled import announced
from pdekern.runtime.numerics.progress import silent

SCRIPT = """
from numba.core.caching import CacheImpl
from numba.core.dispatcher import Dispatcher
from pdekern.runtime.numerics.compiled import cached_njit
import compiled_here

CacheImpl._locator_classes = [each for each in CacheImpl._locator_classes if "UserWide" in each.__name__]
for signature in ((), ("int64(int64)",)):
    double = cached_njit(*signature, nogil=True)(compiled_here.double)
    assert double(2) == 4 and double.targetoptions["nogil"] and double.stats.cache_path is None

# The cache is sought as a function is decorated, so the long compilation at import can be left out.
Dispatcher.compile = Dispatcher.disable_compile = lambda *_: None
from pdekern.runtime.methods.pmle import marginal
from pdekern.runtime.numerics import lbfgsb, maxpro
from pdekern.runtime.solvers.spline import bands
"""


def test_nowhere_to_write_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "compiled_here.py").write_text("def double(x):\n    return 2 * x\n")
    (tmp_path / "script.py").write_text(SCRIPT)
    home = str(tmp_path / "file" / "home")
    nowhere = {"HOME": home, "XDG_CACHE_HOME": home}
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_wait_for_the_compiler_is_named_once(capsys, monkeypatch):
    monkeypatch.setattr("pdekern.runtime.numerics.compiled._FirstCompilation.printed", False)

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


CALLEE = """
from pdekern.runtime.numerics.compiled import cached_njit

@cached_njit()
def inner(x):
    return {} * x
"""
CALLER = """
from callee import inner
from pdekern.runtime.numerics.compiled import cached_njit

@cached_njit("int64(int64)")
def outer(x):
    return inner(x)
"""
CALL = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))
from caller import outer
print(outer(1), len(outer.stats.cache_hits))
"""


@pytest.mark.skipif(os.name != "posix", reason="it needs resource limits")
def test_a_caller_is_compiled_again_when_its_callee_changes_even_on_a_full_disk(tmp_path):
    def call(factor, room=10**9):
        (tmp_path / "callee.py").write_text(CALLEE.format(factor))
        command = [sys.executable, "-B", "-c", CALL.format(room)]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    (tmp_path / "caller.py").write_text(CALLER)
    assert [call(2), call(2), call(3)] == ["2 0", "2 1", "3 0"]
    assert [call(4, room=3000), call(4)] == ["4 0", "4 0"]  # room for Numba's index, and not for the code
