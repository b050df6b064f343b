"""The arguments of commands, and what they print."""

import json
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from pdekern.errors import DataError, Error
from pdekern.files import expanded
from pdekern.status import UNASKED, is_interactive, status_line


def model_of(argument: str) -> str | Path:
    """Every model holds '=', so a name that ends in .pde without one can only be a file's."""
    is_file = os.path.isfile(argument) or (argument.endswith(".pde") and "=" not in argument)
    return Path(argument) if is_file else argument


def pairs(option: str, items: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or []:
        name, sign, value = item.rpartition("=") if item.endswith("=") else item.partition("=")
        if not sign:
            raise DataError(f"{option} {item}: write it as NAME=VALUE.")
        if found.setdefault(name.strip(), value) != value:
            raise DataError(f"{option} gives '{name.strip()}' twice. Keep one of the values.")
    return found


def check_outputs(outputs: list[Path | None], sources: list[str | Path]) -> None:
    """Before any long work: each output has a folder, and would overwrite no source or other output."""
    # Models are opened as named, and tables after expanding a "~".
    names = [name for source in sources for name in (source, expanded(source))]
    read, written = list(filter(os.path.isfile, names)), []
    for output in filter(None, outputs):
        try:
            path = expanded(output).resolve()
            taken = path in written or (path.exists() and any(map(path.samefile, read)))
        except (OSError, RuntimeError) as error:
            raise Error(f"cannot write {output}: {str(error).rstrip('.')}.") from None
        if taken:
            raise Error(
                f"{output} is also read or written by this command. Choose another name for the output."
            )
        if path.is_dir():
            raise Error(f"cannot write {output}: it is a folder. Name a file.")
        if not path.parent.is_dir():
            raise Error(f"cannot write {output}: its folder does not exist.")
        written.append(path)


def print_csv(table: Any) -> None:
    """As UTF-8 bytes: a text stream on Windows would double the line ends, and lose Greek letters."""
    texts = {name: cells.map(_as_text) for name, cells in table.items() if cells.dtype.kind not in "fiub"}
    sys.stdout.flush()
    sys.stdout.buffer.write(
        table.assign(**texts).rename(columns=_as_text).to_csv(index=False).encode(errors="backslashreplace")
    )


def _as_text(cell: Any) -> Any:
    """With an apostrophe before what a spreadsheet would run as a formula, which a number is not."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[-+=@]", cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"[-+]([\d.,]*([eE][-+]?\d+)?)", cell) else cell


def json_rows(table: Any) -> str:
    """pandas' own writer keeps 15 decimal places, which leaves 3 digits of a diffusivity of 1e-13."""
    rows = [
        {
            name: None if isinstance(cell, float) and not math.isfinite(cell) else cell
            for name, cell in row.items()
        }
        for row in table.to_dict("records")
    ]
    return json.dumps(rows, indent=2)


def warn(notices: Iterable[Any]) -> None:
    for notice in notices:
        print(f"warning ({notice.code}): {notice.message}", file=sys.stderr)


@contextmanager
def progress_line(quiet: bool = False) -> Iterator[Callable[[str], None]]:
    """One changing line on a terminal, and plain lines in a log: if `quiet`, only once the work is long."""
    began = time.monotonic()

    def log(message: str) -> None:
        if not quiet or time.monotonic() - began > UNASKED:
            print(f"{message} ...", file=sys.stderr, flush=True)

    with status_line(0.0) if is_interactive() else nullcontext(log) as progress:
        yield progress
