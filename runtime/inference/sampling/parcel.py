"""Sending a density to another process, although the generated module in it cannot be pickled."""

import io
import pickle
from types import ModuleType
from typing import Any, Protocol

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.sampler.integrator import Density


class Compiled(Protocol):
    """Something that pickles, and can load the module again."""

    @property
    def module(self) -> ModuleType: ...


class Parcel:
    """Acts as the density, and unpickles as the bare density with the module loaded there."""

    def __init__(self, density: Density, compiled: Compiled) -> None:
        self.density, self.compiled = density, compiled

    def __call__(self, state: Array) -> tuple[float, Array]:
        return self.density(state)

    def __reduce__(self) -> tuple[Any, tuple[Compiled, bytes]]:
        module, buffer = self.compiled.module, io.BytesIO()

        class Packer(pickle.Pickler):
            def persistent_id(self, part: object) -> str | None:
                return "module" if part is module else None

        Packer(buffer, pickle.HIGHEST_PROTOCOL).dump(self.density)
        return _unpack, (self.compiled, buffer.getvalue())


def _unpack(compiled: Compiled, packed: bytes) -> Density:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, name: str) -> ModuleType:
            return compiled.module

    return Unpacker(io.BytesIO(packed)).load()
