"""A compiled model."""

import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from types import ModuleType

from pdekern.compiler import cache
from pdekern.errors import ModelError
from pdekern.files import decode, write_output

Kernel = str | Mapping[str, str]
_MOST_BYTES = 1 << 20  # read from a model's file; the grammar's own limit is far below


class Model:
    """Made by `pdekern.compile`."""

    def __init__(
        self,
        text: str,
        kernel: Kernel | None = None,
        origin: str = "model",
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """A fit reports a parameter under its label, if it has one, which need not be a name."""
        self.text, self.origin = text, origin
        self.labels = {str(name): str(label) for name, label in (labels or {}).items()}
        self.kernel = _kernel_text(kernel)
        self.kernel_named = kernel is not None
        try:
            self.source = cache.module_source(text, self.kernel)
        except ModelError as error:
            error.origin = origin
            raise

    @cached_property
    def module(self) -> ModuleType:
        """The generated Numba module, loaded."""
        labelled = f"\nPARAMETERS = tuple({self.labels!r}.get(name, name) for name in PARAMETERS)\n"
        module = cache.load_module(self.source + labelled * bool(self.labels))
        vars(module)["model"] = self  # through which other processes load it
        return module

    def emit(self, target: str = "numba", prefix: str = "model") -> str:
        """The generated source for "numba", "c", "array" or "cuda". Names in C start with the prefix."""
        return self.source if target == "numba" else cache.generate(self.text, self.kernel, target, prefix)

    def write(self, path: str | os.PathLike[str], target: str = "numba", prefix: str | None = None) -> None:
        """Write the generated source, which does not need pdekern to run.

        Unless a prefix is given, names in C start with the file's: `heat.h` holds `heat_covariance`.
        """
        if target == "c" and prefix is None:
            from pdekern.compiler.emit.c_printing import prefix_from

            prefix = prefix_from(Path(path).stem)
        source = self.emit(target) if prefix is None else self.emit(target, prefix)
        write_output(path, source.encode())

    def explain(self, latex: bool = False) -> str:
        """The operators, the augmented system and the kernel formulas."""
        from pdekern.compiler.emit.explain import explain

        return explain(cache.formulas_of(self.text, self.kernel), latex)

    def with_kernel(self, kernel: Kernel) -> "Model":
        return Model(self.text, kernel, self.origin, self.labels)

    def without(self, absent: Collection[str]) -> "Model":
        """With these optional parameters at zero, and the others no longer optional."""
        return self.holding(dict.fromkeys(absent, 0.0))

    def holding(self, values: Mapping[str, float], digits: Mapping[str, int] | None = None) -> "Model":
        """With numbers written in for these parameters, each to so many significant `digits`."""
        from pdekern.compiler.read.rewriting import with_numbers

        names = {label: name for name, label in self.labels.items()}
        numbers = {names.get(k, k): f"{v:.{(digits or {}).get(k, 10)}g}" for k, v in values.items()}
        text = with_numbers(self.text, numbers)
        return Model(text, self.kernel if self.kernel_named else None, labels=self.labels)

    def __reduce__(self) -> tuple[type, tuple[str, str | None, str, dict[str, str]]]:
        return Model, (self.text, self.kernel if self.kernel_named else None, self.origin, self.labels)

    def _repr_html_(self) -> str:
        from pdekern.report import model_html

        return model_html(self)

    def __repr__(self) -> str:
        return f"Model({self.text!r}, kernel={self.kernel!r})"


def compile(model: str | os.PathLike[str] | Model, kernel: Kernel | None = None) -> Model:
    """Compile model text, or the file at a `pathlib.Path`.

    The kernel is "se" unless one is named: a family, a sum of products such as "se(t)*periodic(x) + rq",
    a dict of those by field, or "exact".
    """
    if isinstance(model, Model):
        return model if kernel is None else model.with_kernel(kernel)
    if isinstance(model, os.PathLike):
        return Model(_read(Path(model)), kernel, os.fspath(model))
    if not isinstance(model, str):
        raise ModelError(f"a model is text or a pathlib.Path, not {type(model).__name__}")
    if model.strip().endswith(".pde") and "=" not in model:
        raise ModelError(f"'{model}' is a file's name, not an equation", f"Pass pathlib.Path({model!r}).")
    return Model(model, kernel)


def _kernel_text(kernel: Kernel | None) -> str:
    """A dict is written as `u: se; v: rq`, which is also how the command line and saved fits give one."""
    if isinstance(kernel, Mapping):
        return "; ".join(f"{field}: {own}" for field, own in kernel.items()) or "se"
    return "se" if kernel is None else str(kernel).strip()


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            text = decode(file.read(_MOST_BYTES))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", "Check the file's name.") from None
    if text is None:
        raise ModelError(f"{path} is not a text file", "Save the model as UTF-8 text.")
    return text
