"""Runs the examples for `pdekern gallery`, and leaves their files for the user to change."""

import importlib
import inspect
import io
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib.pyplot as plt

import pdekern
from pdekern.console import progress_line, warn
from pdekern.errors import Error
from pdekern.files import expanded, write_output
from pdekern.gallery import EXAMPLES
from pdekern.summary import aligned, digits_of


def run(names: Sequence[str], folder: Path) -> None:
    for name in names:
        if name not in EXAMPLES:
            raise Error(f"the gallery has no example {name!r}. Choose from: {', '.join(EXAMPLES)}.")
    try:
        expanded(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder}: {error.strerror}. Name another with -o.") from None
    plt.switch_backend("agg")  # no window is wanted
    for name in names:
        _run(name, expanded(folder))
    print("About one reference in twenty should lie outside its 95% interval.")
    print(f"Each example's picture, model, table and script are in {folder}.")


def _run(name: str, folder: Path) -> None:
    example = importlib.import_module(f"pdekern.gallery.{name}")
    print(f"[{name}] {example.__doc__}", flush=True)
    table = example.measure()
    _offer(folder / f"{name}.py", inspect.getsource(example))
    _offer(folder / f"{name}.pde", example.MODEL)
    _offer(folder / f"{name}.csv", table.to_csv(index=False, float_format="%.6g", lineterminator="\n"))
    with progress_line() as progress:
        fit = pdekern.fit(example.MODEL, table, progress=progress)
    print(_against(fit, example.REFERENCE), end="\n\n", flush=True)
    warn(fit.warnings)
    figure, picture = example.draw(fit), io.BytesIO()
    figure.savefig(picture, format="png")
    plt.close(figure)
    write_output(folder / f"{name}.png", picture.getvalue())


def _offer(path: Path, text: str) -> None:
    """A file that is there may hold the user's own changes."""
    content = text.encode()
    try:
        if path.read_bytes() != content:
            print(f"kept {path}, which differs. Delete it to get the gallery's own.", file=sys.stderr)
    except FileNotFoundError:
        write_output(path, content)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}.") from None


def _against(fit: pdekern.Fit, reference: Mapping[str, float]) -> str:
    rows, intervals = [("parameter", "estimate", "95% interval", "reference")], fit.interval()
    for name, value in reference.items():
        digits = digits_of(fit.params[name], fit.sd[name])
        estimate, lower, upper = (f"{one:.{digits}g}" for one in (fit.params[name], *intervals[name]))
        rows.append((name, estimate, f"{lower} to {upper}", f"{value:g}"))
    return "\n".join(aligned(rows))
