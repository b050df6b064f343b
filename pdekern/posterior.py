"""Posterior draws with their pictures and their file."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pdekern.files import write_output
from pdekern.runtime import posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Posterior(posterior.Posterior):
    def plot_trace(self, names: Sequence[str] | None = None) -> "Figure":
        from pdekern.plots import plot_trace

        return plot_trace(self, names)

    def plot_pairs(self, names: Sequence[str] | None = None) -> "Figure":
        from pdekern.plots import plot_pairs

        return plot_pairs(self, names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that ArviZ reads."""
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder) / "draws.nc"
            self.to_arviz().to_netcdf(scratch)
            write_output(path, scratch.read_bytes())
