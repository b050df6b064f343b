"""Generated modules on disk, so that a second process neither derives nor compiles."""

import hashlib
import os
import re
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import platformdirs

from pdekern import __version__
from pdekern.files import write_atomically

if TYPE_CHECKING:
    from pdekern.compiler.derive.formulas import Formulas

MAX_BYTES = 250_000_000  # a fitted model takes about 1 MB, so this keeps some hundreds
# What one model's files begin with. The folder may hold the user's own files too.
_ENTRY = re.compile(r"\.?(pdekern_[0-9a-f]{32}|[0-9a-f]{32}(?=\.source|\.template))\.")

_loading = threading.Lock()


def formulas_of(text: str, kernel: str) -> "Formulas":
    # SymPy, Lark and Jinja are imported only on a miss.
    from pdekern.compiler.derive.formulas import derive
    from pdekern.compiler.read.reader import read

    return derive(read(text), kernel)


def generate(text: str, kernel: str, target: str = "numba", prefix: str = "model") -> str:
    """The source of a model's module, derived afresh."""
    from pdekern.compiler.emit.targets import emit

    return emit(formulas_of(text, kernel), target, prefix, _Templates())


class _Templates:
    """Jinja's compiled templates, by its own keys."""

    def get(self, key: str) -> bytes | None:
        return _kept(self._path(key))

    def set(self, key: str, code: bytes) -> None:
        _keep(self._path(key), code)

    def _path(self, key: str) -> Path | None:
        return _path(_digest("\0".join([_compiler_digest(), sys.version, key])) + ".template")


def module_source(text: str, kernel: str) -> str:
    """The source of a model's Numba module, from the cache if it is there."""
    path = _path(_digest("\0".join([_compiler_digest(), kernel, text])) + ".source")
    if kept := _kept(path):
        return kept.decode()
    source = generate(text, kernel)
    _keep(path, source.encode())
    return source


def load_module(source: str) -> ModuleType:
    """Import generated source from a file, and under a stable name: Numba's own cache needs both."""
    name = "pdekern_" + _digest(source)
    with _loading:
        if name not in sys.modules:
            module, path = ModuleType(name), _path(name + ".py")
            if _keep(path, source.encode()):
                module.__file__ = str(path)
            _execute(source, module)
            vars(module).update(_shared_loops())
        return sys.modules[name]


def _execute(source: str, module: ModuleType) -> None:
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, getattr(module, "__file__", f"<{module.__name__}>"), "exec"), vars(module))
    except BaseException:
        del sys.modules[module.__name__]
        raise


@cache
def _shared_loops() -> dict[str, object]:
    """The loops that are the same in every module, whose machine code is kept with the solvers'."""
    import numba
    import numpy

    path = Path(__file__).parent / "emit" / "templates" / "numba_shared.jinja"
    module = ModuleType(f"pdekern.{path.stem}")
    vars(module).update(__file__=str(path), nb=numba, np=numpy)
    _execute(path.read_text(encoding="utf-8"), module)
    return {name: value for name, value in vars(module).items() if numba.extending.is_jitted(value)}


def _kept(path: Path | None) -> bytes | None:
    if path:
        with suppress(OSError):
            _mark_used(path)
            return path.read_bytes()
    return None


def _keep(path: Path | None, content: bytes) -> bool:
    if path:
        with suppress(OSError):  # a full or read-only disk costs time, not the result
            if not path.exists():
                _prune(path.parent)
                write_atomically(path, content)
        _mark_used(path)
    return bool(path and path.exists())


def _mark_used(path: Path) -> None:
    """In the access time, which many systems leave alone. Numba may check the modification time."""
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def _prune(folder: Path) -> None:
    """Delete the least recently used models, with their machine code, until the rest fit in MAX_BYTES."""
    entries: dict[str, dict[Path, os.stat_result]] = {}
    for path in (*folder.iterdir(), *folder.glob("__pycache__/*")):
        if entry := _ENTRY.match(path.name):
            with suppress(OSError):  # another process may be pruning too
                entries.setdefault(entry[1], {})[path] = path.stat()
    total = 0
    for files in sorted(entries.values(), key=lambda files: -max(each.st_atime for each in files.values())):
        total += sum(each.st_size for each in files.values())
        for path in files if total > MAX_BYTES else ():
            with suppress(OSError):
                path.unlink()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


@cache
def _compiler_digest() -> str:
    """Any change to the compiler retires what it made before."""
    digest = hashlib.sha256(__version__.encode())
    for folder in (Path(__file__).parent, Path(__file__).parent.with_name("grammar")):
        for path in sorted([*folder.rglob("*.py"), *folder.glob("*.lark"), *folder.rglob("*.jinja")]):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _path(name: str) -> Path | None:
    """None where there is no folder that only this user can write: what the cache holds is run."""
    folder = Path(os.environ.get("PDEKERN_CACHE") or platformdirs.user_cache_dir("pdekern"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return None
    return folder / name
