"""Posterior draws with their pictures and their file."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pdekern.errors import Error
from pdekern.files import refuse_overwriting, write_output
from pdekern.runtime.results import draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Posterior(draws.Posterior):
    sources: tuple[Path, ...] = ()  # the files that its fit read

    def plot_trace(self, names: Sequence[str] | None = None) -> "Figure":
        from pdekern.plots import plot_trace

        return plot_trace(self, names)

    def plot_pairs(self, names: Sequence[str] | None = None) -> "Figure":
        from pdekern.plots import plot_pairs

        return plot_pairs(self, names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that ArviZ reads."""
        refuse_overwriting(path, self.sources)
        require_netcdf()
        try:
            with tempfile.TemporaryDirectory() as folder:
                scratch = Path(folder) / "draws.nc"
                self.to_arviz().to_netcdf(scratch)
                content = scratch.read_bytes()
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror or error}.") from None
        write_output(path, content)


def require_netcdf() -> None:
    """Raise unless draws can be saved."""
    has_back_end = find_spec("netCDF4") or (find_spec("h5netcdf") and find_spec("h5py"))
    if not (find_spec("arviz") and has_back_end):
        raise Error("saving draws needs ArviZ and netCDF. Install them with: pip install 'pdekern[arviz]'")
