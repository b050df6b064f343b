"""Bytes to text, and writing files so that a failure never leaves half of one."""

import os
import secrets
from pathlib import Path

from pdekern.errors import Error

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def decode(content: bytes) -> str | None:
    import charset_normalizer

    # Tables and models have too few words to judge by: left to sample, the library takes "°C" for Chinese.
    text = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, steps=1, chunk_size=1).best()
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


def write_atomically(path: Path, content: bytes) -> None:
    path = path.resolve()  # write through a link, not over it
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        scratch.write_bytes(content)
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)
