"""The settings that every method takes."""

from collections.abc import Callable
from dataclasses import dataclass

from pdekern.runtime.measurements import Array


def silent(message: str) -> None:
    """Progress that nobody watches."""


@dataclass(frozen=True)
class Options:
    """None leaves a setting to the method."""

    seed: int = 0
    kernel_named: bool = False
    collocation: int | Array | None = None
    progress: Callable[[str], None] = silent
