"""The settings of one fit."""

from collections.abc import Callable
from dataclasses import dataclass

from pdekern.errors import DataError
from pdekern.runtime.measurements import Array


@dataclass(frozen=True)
class Options:
    """None leaves a setting to the method."""

    seed: int = 0
    kernel_named: bool = False
    collocation: int | Array | None = None
    starts: int | None = None
    weight: float | None = None
    progress: Callable[[str], None] = lambda message: None

    def refuse(self, method: str, *names: str) -> None:
        """A setting that a method would ignore is an error."""
        for name in names:
            if getattr(self, name) is not None:
                raise DataError(f"the method '{method}' has no use for '{name}'. Leave it out.")
