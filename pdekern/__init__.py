"""Compile a PDE written as text to Gaussian-process kernels, and fit measurements with them."""

import gc
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from pdekern.errors import DataError, Error, FitError, ModelError

if TYPE_CHECKING:
    from pdekern import designs, scores
    from pdekern.api import fit, load
    from pdekern.comparison import compare
    from pdekern.discovery import discover
    from pdekern.many import fit_many
    from pdekern.model import Model, compile
    from pdekern.planning import Plan, design
    from pdekern.result import Fit
    from pdekern.simulation import simulate

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "Error",
    "Fit",
    "FitError",
    "Model",
    "ModelError",
    "Plan",
    "compare",
    "compile",
    "design",
    "designs",
    "discover",
    "fit",
    "fit_many",
    "load",
    "scores",
    "simulate",
]

# In a checkout, grammar/, compiler/ and runtime/ stand beside this folder instead of inside it.
if not os.path.isdir(os.path.join(__path__[0], "runtime")):
    __path__.append(os.path.dirname(__path__[0]))

# Imported on first use, so that each job pays only for the libraries that it needs.
_HOMES = {
    "Fit": "result",
    "Model": "model",
    "Plan": "planning",
    "compare": "comparison",
    "compile": "model",
    "design": "planning",
    "discover": "discovery",
    "fit": "api",
    "fit_many": "many",
    "load": "api",
    "simulate": "simulation",
}


def __getattr__(name: str) -> Any:
    if name in ("designs", "scores"):
        return importlib.import_module(f"pdekern.{name}")
    if name in _HOMES:
        return getattr(_imported(f"pdekern.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'pdekern' has no attribute '{name}'")


def _imported(module: str) -> Any:
    """Libraries make many objects and no garbage, so collecting meanwhile would only add to the wait."""
    if module in sys.modules or not gc.isenabled():
        return importlib.import_module(module)
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.enable()


def __dir__() -> list[str]:
    return __all__
