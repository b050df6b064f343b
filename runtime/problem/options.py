"""The settings that every method takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import Progress, silent


@dataclass(frozen=True)
class Options:
    """None leaves a setting to the method."""

    seed: int = 0
    kernel_named: bool = False
    collocation: int | Array | None = None
    progress: Progress = silent
    solver: str | None = None
    starts: int = 0  # the fewest that the search for the parameters must try
    comparable: bool = False  # whether to forgo an exact kernel, whose prior other models could not share
    # If the optional terms are a library: for each, minus the log of a factor on its prior odds.
    library: Mapping[str, float] = field(default_factory=dict)
