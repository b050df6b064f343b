"""Compile a PDE written as text to Gaussian-process kernels, and fit measurements with them."""

import os

from pdekern.errors import DataError, Error, FitError, ModelError

__version__ = "0.1.0"
__all__ = ["DataError", "Error", "FitError", "ModelError"]

# In a checkout, grammar/, compiler/ and runtime/ stand beside this folder instead of inside it.
if not os.path.isdir(os.path.join(__path__[0], "runtime")):
    __path__.append(os.path.dirname(__path__[0]))
