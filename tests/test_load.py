"""Crowds, interruptions and disks that refuse. The timeouts only keep a hang from stalling the suite."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pandas as pd
import pytest
from references import grid, noisy

import pdekern

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these use POSIX signals, limits and permissions")

PATIENCE = 300
HEAT = "u_t = D*u_xx"
DECAY = "u_t = -k*u"


def readings(D=0.1, seed=0, shape=(12, 14)):
    t, x = grid(*(np.linspace(0, 1, count) for count in shape))
    u = np.exp(-D * 9 * t) * np.sin(3 * x + 0.4) + 0.5 * np.exp(-D * 49 * t) * np.cos(7 * x)
    return pd.DataFrame(noisy({"t": t, "x": x, "u": u}, 0.01, seed))


@contextmanager
def child(folder, *arguments, **variables):
    """Python in a process group of its own, which does not outlive the test. None unsets a variable."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | variables
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A suite run in the background would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def finish(process, status=0):
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, err
    assert "Traceback" not in err, err
    return out


COVARIANCE = f"""
import sys
import numba, numpy as np, pdekern, sympy
print("ready", flush=True)
sys.stdin.readline()
module = pdekern.compile({DECAY!r}).module
print(module.covariance("u", "u", np.zeros((1, 1)), np.ones((1, 1)), np.ones(2), np.ones(1))[0, 0])
"""


def test_several_processes_fill_an_empty_cache_at_once(tmp_path):
    cache = tmp_path / "cache"
    with ExitStack() as stack:
        crowd = [
            stack.enter_context(child(tmp_path, "-c", COVARIANCE, PDEKERN_CACHE=cache)) for _ in range(3)
        ]
        assert [process.stdout.readline() for process in crowd] == ["ready\n"] * 3
        for process in crowd:
            print(file=process.stdin, flush=True)
        assert [float(finish(process)) for process in crowd] == pytest.approx([np.exp(-0.5)] * 3)
    kept = sorted(path for path in cache.iterdir() if path.is_file() and path.suffix != ".template")
    assert sorted(path.suffix for path in kept) == [".py", ".source"]
    assert {path.read_text(encoding="utf-8") for path in kept} == {pdekern.compile(DECAY).source}

    written = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    with child(tmp_path, "-c", COVARIANCE, PDEKERN_CACHE=cache) as latecomer:
        assert float(finish(latecomer).split()[-1]) == pytest.approx(np.exp(-0.5))
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*")} == written


# The system stops any write at 1,000 bytes. With SIG_DFL it kills the writer there, with no chance to
# clean up. With SIG_IGN the write fails, as on a full disk.
CUT_SHORT = """
import resource, signal, sys
from pdekern.cli import main
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv.pop(1)))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
main()
"""


def test_a_process_killed_while_filling_the_cache(tmp_path, monkeypatch):
    whole, cache = pdekern.compile(DECAY).source, tmp_path / "cache"
    with child(tmp_path, "-c", CUT_SHORT, "SIG_DFL", "compile", DECAY, PDEKERN_CACHE=cache) as process:
        finish(process, -signal.SIGXFSZ)
    assert [path.stat().st_size for path in cache.iterdir()] == [1000]  # of the first template
    # Templates are kept by their paths, and a child may import another copy of the package than this process.
    with child(tmp_path, "-m", "pdekern", "compile", DECAY, PDEKERN_CACHE=cache) as process:
        assert finish(process) == whole

    next(cache.glob("*.source")).unlink()
    before = set(cache.iterdir())
    with child(tmp_path, "-c", CUT_SHORT, "SIG_DFL", "compile", DECAY, PDEKERN_CACHE=cache) as process:
        finish(process, -signal.SIGXFSZ)
    assert [path.read_bytes() for path in set(cache.iterdir()) - before] == [whole.encode()[:1000]]
    monkeypatch.setenv("PDEKERN_CACHE", str(cache))
    assert pdekern.compile(DECAY).source == whole


def test_a_full_disk_under_the_cache_costs_nothing_but_time(tmp_path):
    cache = tmp_path / "cache"
    with child(tmp_path, "-c", CUT_SHORT, "SIG_IGN", "compile", DECAY, PDEKERN_CACHE=cache) as process:
        assert finish(process) == pdekern.compile(DECAY).source
    assert not list(cache.iterdir())


@pytest.mark.parametrize("action, status, scraps", [("SIG_DFL", -signal.SIGXFSZ, 1), ("SIG_IGN", 2, 0)])
def test_an_output_cut_short_leaves_the_earlier_file(tmp_path, action, status, scraps):
    pdekern.compile(DECAY)  # cached, so that the output is the child's first write
    output = tmp_path / "decay.py"
    output.write_text("earlier")
    with child(tmp_path, "-c", CUT_SHORT, action, "compile", DECAY, "-o", output) as process:
        finish(process, status)
    assert output.read_text() == "earlier"
    assert [path.stat().st_size for path in tmp_path.glob(".*")] == [1000] * scraps


def test_part_of_a_saved_fit_is_refused(tmp_path):
    path = tmp_path / "heat.fit"
    pdekern.fit(HEAT, readings()).save(path)
    whole = path.read_bytes()
    for size in (0, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(pdekern.DataError, match=r"heat\.fit"):
            pdekern.load(path)


def test_a_home_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    home = tmp_path / "file" / "home"  # permissions would not stop root, and a file in the way does
    readings().to_csv(tmp_path / "heat.csv", index=False)
    unset = dict.fromkeys(["PDEKERN_CACHE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"])
    with child(tmp_path, "-m", "pdekern", "fit", HEAT, "heat.csv", "--json", HOME=home, **unset) as process:
        found = json.loads(finish(process))["parameters"]["D"]["estimate"]
    assert found == pytest.approx(pdekern.fit(HEAT, tmp_path / "heat.csv").params["D"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "heat.csv"]


def test_fits_from_several_threads_give_the_serial_result(tmp_path, monkeypatch):
    def outcome(case):
        D, kernel = case
        fit = pdekern.fit(HEAT, readings(D, shape=(8, 10)), kernel=kernel)
        guess = fit.predict({"t": 0.5, "x": [0.2, 0.6]}, of="u_x")
        return fit.as_dict(), guess.mean.tolist(), guess.sd.tolist()

    cases = [(0.1, None), (0.1, "se"), (0.05, None), (0.05, "se"), (0.1, None)]
    with monkeypatch.context() as patch, ThreadPoolExecutor(len(cases)) as pool:
        patch.setenv("PDEKERN_CACHE", str(tmp_path / "cache"))  # so that they also derive the model at once
        together = list(pool.map(outcome, cases, timeout=PATIENCE))
    assert together == list(map(outcome, cases))


def interrupt(folder, arguments, once):
    """Ctrl-C as a terminal sends it, to the command and its workers, at the progress that `once` accepts."""
    with child(folder, "-m", "pdekern", "fit", HEAT, "heat.csv", *arguments, LOKY_MAX_CPU_COUNT=2) as process:
        assert any(once(line) for line in process.stderr)
        os.killpg(process.pid, signal.SIGINT)
        assert finish(process, 130) == ""


def test_ctrl_c_in_a_long_fit_leaves_the_outputs_as_they_were(tmp_path):
    readings(shape=(300, 300)).to_csv(tmp_path / "heat.csv", index=False)
    (tmp_path / "heat.fit").write_text("earlier")
    early = ("compiling", "reading")
    interrupt(tmp_path, ["-o", "heat.fit", "--report", "heat.html"], lambda line: not line.startswith(early))
    assert (tmp_path / "heat.fit").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["heat.csv", "heat.fit"]


def test_ctrl_c_among_many_fits(tmp_path):
    plate = pd.concat(readings(seed=well).assign(well=well) for well in range(200))
    plate.to_csv(tmp_path / "heat.csv", index=False)
    interrupt(tmp_path, ["--by", "well"], lambda line: line.startswith("fitted 1 of 200"))
    assert [path.name for path in tmp_path.iterdir()] == ["heat.csv"]
