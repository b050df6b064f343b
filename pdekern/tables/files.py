"""A file as a Table. Its content decides the format, since loggers often give text files the ending .xls."""

import os
import re
from dataclasses import replace
from pathlib import Path

from pdekern.errors import DataError
from pdekern.files import decode, expanded, files_among
from pdekern.tables.frames import read_parquet
from pdekern.tables.records import Expected, Table

MAX_TEXT_BYTES = 1_000_000_000
MAX_WORKBOOK_BYTES = 100_000_000
_MOST_ZERO_BYTES = 0.1  # as a share of a damaged text; UTF-16 with no mark has half
_MOST_CONTROLS = 0.03  # likewise; compressed data have a tenth
_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")


def read_file(path: Path, expected: Expected) -> Table:
    if path.suffix.lower() in (".parquet", ".pq") and os.path.isdir(folder := expanded(path)):
        # Spark and Dask write one table as a folder of parts.
        return replace(read_parquet(folder, str(path), expected), files=files_among(*folder.rglob("*")))
    return replace(_read(path, expected), files=files_among(path))


def _read(path: Path, expected: Expected) -> Table:
    try:
        with expanded(path).open("rb") as file:  # once, since it may be a pipe
            start, size = file.peek(8)[:8], os.fstat(file.fileno()).st_size
            is_parquet = start.startswith(b"PAR1") and not start.decode("latin_1").isprintable()
            if not (is_parquet or start.startswith(_NETCDF)):
                _require_size(
                    path, size, MAX_WORKBOOK_BYTES if start.startswith(b"PK\x03\x04") else MAX_TEXT_BYTES
                )
                content = file.read()
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {str(path)[:200]!r}: {getattr(error, 'strerror', error)}.") from None
    if is_parquet:
        return read_parquet(expanded(path), str(path), expected)
    if start.startswith(_NETCDF):
        from pdekern.tables.datasets import read_netcdf

        return read_netcdf(expanded(path), str(path), expected)
    if start.startswith(b"PK\x03\x04"):
        from pdekern.tables.workbooks import read_workbook

        return read_workbook(str(path), content, expected)
    from pdekern.tables.text import read_text

    return read_text(str(path), _text_of(path, content), expected)


def _text_of(path: Path, content: bytes) -> str:
    text = decode(content)
    text = text and text.rstrip("\0")  # a logger may leave the rest of its last block empty
    if text is None or _is_binary(text[:1000]):
        raise DataError(
            f"{path} is not .xlsx or text in a known encoding. Unpack it if it is compressed, or save it as "
            ".xlsx or CSV UTF-8."
        )
    if "\0" in text:
        line = len(text[: text.index("\0") + 1].splitlines())
        raise DataError(f"{path}, line {line}: holds zero bytes, as a power cut leaves. Delete them.")
    return text


def _is_binary(text: str) -> bool:
    zeros, controls = text.count("\0"), len(re.findall("[\x01-\x08\x0e-\x19]", text))
    return zeros > len(text) * _MOST_ZERO_BYTES or (zeros > 0 and controls > len(text) * _MOST_CONTROLS)


def _require_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise DataError(f"{path} is over the limit of {limit // 10**6} MB. Pass it as a DataFrame.")
