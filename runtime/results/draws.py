"""Posterior draws, as users see them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pdekern.errors import Error
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.settings import require_level
from pdekern.runtime.results.outcome import Notice


@dataclass(frozen=True, repr=False)
class Posterior:
    """Made by `Fit.sample`.

    `draws` holds (chain, draw) arrays for each parameter, each `let` of parameters alone and each noise
    sd, as "u.noise". Unknown functions, or after `pigpi` the fields, are (chain, draw, point), at `points`.
    """

    draws: dict[str, Array]
    rhat: dict[str, float]
    ess: dict[str, float]
    stats: dict[str, Array]  # the sampler's report on each draw
    points: dict[str, Array]
    warnings: tuple[Notice, ...]
    emulator_error: float | None  # in log density, against exact values; None if the density was exact

    @property
    def divergences(self) -> int:
        return int(self.stats["diverging"].sum())

    def interval(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """The central interval of that probability, for all but the functions and fields."""
        require_level(level)
        ends = {name: np.quantile(self.draws[name], [(1 - level) / 2, (1 + level) / 2]) for name in self.rhat}
        return {name: (float(lower), float(upper)) for name, (lower, upper) in ends.items()}

    def to_arviz(self) -> Any:
        """An InferenceData, or from ArviZ 1.0 on a DataTree."""
        try:
            import arviz
        except ImportError:
            raise Error("to_arviz needs ArviZ. Install it with: pip install 'pdekern[arviz]'") from None
        groups: dict[str, Any] = {"posterior": self.draws, "sample_stats": self.stats}
        # The dimension's name must not be one that a model could give a parameter.
        dims = {name: ["site.index"] for name in self.draws.keys() - self.rhat.keys()}
        dims |= {name: ["site.index"] for name in self.points}
        if self.points:
            groups["constant_data"] = self.points
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, dims=dims)
        return arviz.from_dict(groups, dims=dims)

    def summary(self) -> str:
        rows = [("", "mean", "sd", "95% interval", "R-hat", "ESS")] if self.rhat else []
        for name, (lower, upper) in self.interval().items():
            draws = self.draws[name]
            rows.append(
                (
                    name,
                    f"{draws.mean():.5g}",
                    f"{draws.std():.2g}",
                    f"{lower:.5g} to {upper:.5g}",
                    f"{self.rhat[name]:.3f}",
                    f"{self.ess[name]:.0f}",
                )
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        chains, draws = self.stats["diverging"].shape
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += [
            f"{name} is drawn at {values.shape[2]} points in {', '.join(self.points)}"
            for name, values in self.draws.items()
            if values.ndim > 2
        ]
        return "\n".join([*lines, f"{chains} chains of {draws} draws, {self.divergences} divergences"])

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *(f"warning ({w.code}): {w.message}" for w in self.warnings)])
