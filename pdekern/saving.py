"""Saved fits: a zip of one JSON document and the arrays that it names. Nothing in it is run or unpickled."""

import io
import json
import os
import zipfile
import zlib
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pdekern import __version__
from pdekern.errors import DataError
from pdekern.files import expanded, write_output
from pdekern.model import Model
from pdekern.runtime.numerics.threads import one_thread
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.spec import spec_of
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results import format1
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.results.storage import pack_findings, unpack_findings, unpack_run
from pdekern.tables import Reading

FORMAT = 2
MAX_BYTES = 4_000_000_000  # unpacked
_DOCUMENT = "pdekern-fit.json"


class Saved(NamedTuple):
    """What a fit is made of."""

    model: Model
    reading: Reading
    findings: Findings
    options: Options
    settings: dict[str, Any]


def save(fit: Saved, path: str | os.PathLike[str]) -> None:
    document = {
        "format": FORMAT,
        "written_by": __version__,
        "model": _described(fit.model),
        "reading": {
            "runs": [asdict(run) for run in fit.reading.runs],
            "clock": fit.reading.clock,
            "summary": fit.reading.summary,
            "columns": dict(fit.reading.columns),
            "date_format": fit.reading.date_format,
            "sources": _seen_from(_folder_of(path), fit.reading.sources),
        },
        "options": {
            "seed": fit.options.seed,
            "collocation": fit.options.collocation,
            "solver": fit.options.solver,
            "settings": fit.settings,
        },
        "findings": pack_findings(fit.findings),
        "whole": fit.findings.whole and _described(fit.findings.whole.module.model),
        "rivals": [
            [weight, _described(rival.study.spec.module.model), pack_findings(rival)]
            for weight, rival in fit.findings.rivals
        ],
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

        def named(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, np.asarray(value), allow_pickle=False)
            return {"#array": name}

        archive.writestr(_DOCUMENT, json.dumps(document, default=named, indent=1))
    write_output(path, content.getvalue())


def read(path: str | os.PathLike[str]) -> Saved:
    try:
        document = _document(expanded(path))
        model, reading, options = Model(**document["model"]), document["reading"], document["options"]
        runs = tuple(map(unpack_run, reading["runs"]))
        clock = reading["clock"] and {name: tuple(count) for name, count in reading["clock"].items()}
        with one_thread():
            study, plain = Study.of(spec_of(model.module), runs), document["findings"]
            if document["format"] == 1:
                plain = format1.migrated(study, plain)
            rivals = tuple(
                (float(weight), unpack_findings(Study.of(spec_of(Model(**other).module), runs), packed))
                for weight, other, packed in document.get("rivals", ())
            )
            whole = spec_of(Model(**document["whole"]).module) if document.get("whole") else None
            findings = replace(unpack_findings(study, plain), rivals=rivals, whole=whole)
        # A file from elsewhere must not name a network share, which merely looking at would contact.
        sources = [name for name in map(Path, reading.get("sources", ())) if not name.anchor]
        return Saved(
            model,
            Reading(
                runs,
                clock,
                tuple(reading["summary"]),
                dict(reading.get("columns", {})),
                date_format=reading.get("date_format") and str(reading["date_format"]),
                sources=tuple(_folder_of(path) / name for name in sources),
            ),
            findings,
            Options(
                options["seed"], model.kernel_named, options["collocation"], solver=options.get("solver")
            ),
            options["settings"],
        )
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or 'it is damaged'}.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RuntimeError,
    ):
        raise DataError(
            f"{path} is not a whole pdekern fit: it is cut off, damaged or of another kind. Save the fit "
            "again."
        ) from None


def _described(model: Model) -> dict[str, Any]:
    described = {"text": model.text, "kernel": model.kernel if model.kernel_named else None}
    return described | ({"labels": model.labels} if model.labels else {})


def _folder_of(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(expanded(path))).parent


def _seen_from(folder: Path, files: tuple[Path, ...]) -> list[str]:
    """Relative, so that they still hold when a project's folder is moved."""
    names = []
    for file in files:
        with suppress(ValueError):  # on another drive
            names.append(Path(os.path.relpath(os.path.realpath(file), folder)).as_posix())
    return names


def _document(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.filelist) > MAX_BYTES:
            raise DataError(f"{path} unpacks to more than {MAX_BYTES / 1e9:g} GB, the limit for a saved fit.")
        text = archive.read(_DOCUMENT)
        version = json.loads(text)["format"]
        if version > FORMAT:
            raise DataError(
                f"{path} is in format {version}, and this pdekern reads up to {FORMAT}. Upgrade pdekern."
            )

        def with_arrays(entry: dict[str, Any]) -> Any:
            return (
                np.load(io.BytesIO(archive.read(entry["#array"])), allow_pickle=False)
                if "#array" in entry
                else entry
            )

        return json.loads(text, object_hook=with_arrays)
