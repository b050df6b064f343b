"""Bytes to text, and writing files so that a failure never leaves half of one."""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pdekern.errors import Error

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def decode(content: bytes) -> str | None:
    import charset_normalizer

    # Tables and models have too few words to judge by: left to sample, the library takes "°C" for Chinese,
    # and under any threshold it may refuse a text for its symbols.
    text = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=float("inf")
    ).best()
    return None if text is None else str(text)


def expanded(path: str | os.PathLike[str]) -> Path:
    """With "~" as the home folder. A name such as "~$soil.xlsx", which is nobody's home, stays as it is."""
    return Path(os.path.expanduser(path))


def write_output(path: str | os.PathLike[str], content: bytes) -> None:
    """A file that the user asked for."""
    try:
        write_atomically(expanded(path), content)
    except (OSError, ValueError, RuntimeError) as error:
        raise Error(f"cannot write {path}: {getattr(error, 'strerror', error)}.") from None


def files_among(*given: object) -> tuple[Path, ...]:
    """Those that are paths, made absolute, since the working folder may change."""
    return tuple(expanded(each).absolute() for each in given if isinstance(each, str | os.PathLike))


def refuse_overwriting(path: str | os.PathLike[str], sources: Iterable[Path]) -> None:
    """Raise if `path` is, under any name, one of the files that a fit was read from."""
    for source in sources:
        with suppress(OSError, ValueError):
            if source.is_file() and source.samefile(expanded(path)):
                raise Error(f"cannot write {path}: the fit was read from that file. Choose another name.")


def write_atomically(path: Path, content: bytes) -> None:
    """A file that is there keeps its permissions. A pipe or a device is written to, and not replaced."""
    earlier = path.stat() if path.exists() else None
    if earlier and not stat.S_ISREG(earlier.st_mode):
        path.write_bytes(content)
        return
    if earlier and not os.access(path, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    path = path.resolve()  # write through a link, not over it
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        scratch.touch(0o600 if earlier else 0o666, exist_ok=False)
        scratch.write_bytes(content)
        if earlier:
            _copy_permissions(earlier, scratch)
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _copy_permissions(earlier: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(earlier.st_mode)
    if hasattr(os, "chown"):
        with suppress(OSError):  # only the superuser may give a file away
            os.chown(path, earlier.st_uid, -1)
        try:
            os.chown(path, -1, earlier.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # they were another group's rights
    with suppress(OSError):  # FAT and some network drives have no permissions
        path.chmod(mode)
