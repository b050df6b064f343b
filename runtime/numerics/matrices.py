"""Large triangular matrices, worked on in place, in memory that is used again.

SciPy's wrappers hold the GIL and copy a block of a matrix, so its LAPACK is called directly. Every matrix is
in Fortran order, or a block of such a one, and only its lower triangle counts.
"""

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.threads import process_wide

_POOLED = 100_000  # numbers, from which the system maps fresh pages for each array
_SPARE = 60_000_000  # numbers that wait to be used again

_lock = threading.RLock()
_spare: list[Array] = []
_pooling = threading.Event()


@process_wide
@contextmanager
def reusing() -> Iterator[None]:
    """Meanwhile `empty` takes the memory of matrices that are no longer in use."""
    _pooling.set()
    try:
        yield
    finally:
        with _lock:
            _pooling.clear()
            _spare.clear()


def empty(rows: int, columns: int) -> Array:
    size = rows * columns
    if size < _POOLED or not _pooling.is_set():
        return np.empty((rows, columns), order="F")
    with _lock:
        _spare.sort(key=len)
        if fits := [k for k, one in enumerate(_spare) if size <= len(one) <= 4 * size]:
            memory = _spare.pop(fits[0])
        else:  # those that have been outgrown go, and this one has room for a slightly larger window
            _spare[:], memory = [one for one in _spare if len(one) > size], np.empty(size + size // 4)
    flat = np.frombuffer(memory.data, count=size)  # the base of every view, so it outlives them all
    weakref.finalize(flat, _give_back, memory)
    return flat.reshape((rows, columns), order="F")


def _give_back(memory: Array) -> None:
    with _lock:
        _spare.append(memory)
        while _spare and (not _pooling.is_set() or sum(map(len, _spare)) > _SPARE):
            del _spare[0]


def factorise(matrix: Array) -> bool:
    """Into its Cholesky factor. False if it is not positive definite."""
    return not _lapack("dpotrf", b"L", len(matrix), matrix) and bool(np.isfinite(matrix.diagonal()).all())


def last_rows_of_inverse(lower: Array, first: int) -> Array:
    """From this row on, with zeros above the diagonal."""
    rows = empty(len(lower) - first, len(lower))
    left, right = rows[:, :first], rows[:, first:]
    left[:], right[:] = lower[first:, :first], np.triu(lower[first:, first:].T).T
    _lapack("dtrtri", b"L", b"N", len(rows), right)
    if first:
        _call("blas", "dtrmm", b"L", b"L", b"N", b"N", *left.shape, -1.0, right, left)
        _call("blas", "dtrsm", b"R", b"L", b"N", b"N", *left.shape, 1.0, lower, left)
    return rows


def gram(lower: Array) -> Array:
    """Into the lower triangle of lower.T @ lower."""
    _lapack("dlauum", b"L", len(lower), lower)
    return lower


def low_rank_root(matrix: Array, tolerance: float) -> Array:
    """A (rows, k) square root, which leaves no more than this on the diagonal. It spoils the matrix."""
    pivots, rank = np.empty(len(matrix), np.intc), np.zeros(1, np.intc)
    _lapack("dpstrf", b"L", len(matrix), matrix, pivots, rank, tolerance, np.empty(2 * len(matrix)))
    return np.tril(matrix[:, : rank[0]])[pivots.argsort()]


def _lapack(name: str, *arguments: object) -> int:
    status = np.zeros(1, np.intc)
    _call("lapack", name, *arguments, status)
    return int(status[0])


def _call(library: str, name: str, *arguments: object) -> None:
    """All go by reference, and each matrix is followed by its leading dimension."""
    held: list[np.ndarray] = []
    for one in arguments:
        held.append(
            one if isinstance(one, np.ndarray) else np.array(one, np.intc if type(one) is int else None)
        )
        if held[-1].ndim == 2:
            held.append(np.array(max(held[-1].strides[1] // 8, len(held[-1]), 1), np.intc))
    _routine(library, name, len(held))(*(one.ctypes.data for one in held))


@cache
def _routine(library: str, name: str, count: int) -> Callable[..., None]:
    from numba.extending import get_cython_function_address

    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(address)
