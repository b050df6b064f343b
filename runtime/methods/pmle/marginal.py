"""The marginal likelihood of a plain Gaussian process, with a penalty on its mean, compiled.

The unknowns `x` are logarithms: the module's hyperparameters, then each field's noise variance. The module's
loops come in as function pointers, so this file is compiled once and serves every model.
"""

from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from llvmlite.binding import add_symbol
from numba import boolean, float64, from_dtype, int64, types
from numba.extending import get_cython_function_address

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import cached_njit
from pdekern.runtime.numerics.lbfgsb import STATUS, Minimum, Search, advance, compiled, new_search, restart
from pdekern.runtime.numerics.progress import counted
from pdekern.runtime.numerics.threads import side_by_side

NUGGET = 1e-10  # of the prior variance: exact data and long lengths make the covariance singular


class Training(NamedTuple):
    """The rows that the process is fitted to, one field after another."""

    terms: np.ndarray  # (fields, 1 + coordinates): each field's own value
    owners: Array  # (fields, rows): 1 in the row's field
    points: Array
    values: Array  # less the prior mean
    shares: Array  # the row's noise variance over its field's: 1 / repeats, or 0 where it is exact
    repeats: Array  # for each field, its readings less its distinct sites
    scatter: Array  # and their sum of squares about the sites' means
    level: float  # taken off the value, so that tolerances do not depend on the units
    family: tuple[Array, float, bool]  # the kernel, as the module describes it to its loop


def _lapack(name: str, arguments: int) -> Any:
    """Bound by a symbol's name, since Numba cannot cache code that holds an address."""
    add_symbol(f"pdekern_{name}", get_cython_function_address("scipy.linalg.cython_lapack", name))
    return types.ExternalFunction(f"pdekern_{name}", types.void(*[types.voidptr] * arguments))


_potrf, _potri = _lapack("dpotrf", 5), _lapack("dpotri", 5)
_UPPER = np.frombuffer(b"U", np.uint8).copy()  # to Fortran, a lower triangle in C order


@compiled
def _solve(factor: Array, vector: Array) -> None:
    """Multiply by the inverse of factor @ factor.T, in place."""
    for i in range(len(vector)):
        total = vector[i]
        for j in range(i):
            total -= factor[i, j] * vector[j]
        vector[i] = total / factor[i, i]
    for i in range(len(vector) - 1, -1, -1):
        solved = vector[i] = vector[i] / factor[i, i]
        for j in range(i):
            vector[j] -= factor[i, j] * solved


@compiled
def likelihood(data: Training, x: Array, layers: Array, factor: Array, alpha: Array) -> float:
    """Minus the log density for each reading, up to a constant. Fills `factor` and the mean's weights.

    `layers` are the covariance's derivatives by the hyperparameters, in their lower triangles.
    """
    fields, rows = data.owners.shape
    total, readings = 0.0, float(rows)
    for field in range(fields):
        first = field * data.terms.shape[1]
        variance, noise = np.exp(x[first]), np.exp(x[len(layers) + field])
        for i in range(rows):
            if data.owners[field, i]:
                for j in range(i + 1):
                    factor[i, j] = variance * layers[first, i, j]
                factor[i, i] += NUGGET * factor[i, i] + noise * data.shares[i]
                alpha[i] = data.values[i]
        if data.repeats[field]:
            total += 0.5 * (data.repeats[field] * np.log(noise) + data.scatter[field] / noise)
            readings += data.repeats[field]
    size, failed = np.empty(1, np.int32), np.empty(1, np.int32)
    size[0] = rows
    _potrf(_UPPER.ctypes, size.ctypes, factor.ctypes, size.ctypes, failed.ctypes)
    _solve(factor, alpha)
    for i in range(rows):
        total += 0.5 * data.values[i] * alpha[i] + np.log(factor[i, i])
    return np.inf if failed[0] else total / readings - data.level


@compiled
def gradient_of(
    data: Training, x: Array, layers: Array, factor: Array, alpha: Array, by_hyper: Array, by_alpha: Array
) -> Array:
    """The gradient of `likelihood` plus a penalty with these derivatives. Overwrites `factor`, `by_alpha`."""
    fields, rows = data.owners.shape
    half = 0.5 / (rows + data.repeats.sum())
    _solve(factor, by_alpha)
    size, failed = np.empty(1, np.int32), np.empty(1, np.int32)
    size[0] = rows
    _potri(_UPPER.ctypes, size.ctypes, factor.ctypes, size.ctypes, failed.ctypes)
    by_entry = factor  # the derivative by each entry of the covariance
    for i in range(rows):
        for j in range(i + 1):
            through_alpha = 0.5 * (alpha[i] * by_alpha[j] + by_alpha[i] * alpha[j])
            by_entry[i, j] = half * (factor[i, j] - alpha[i] * alpha[j]) - through_alpha
    gradient = np.empty(len(x))
    for k in range(len(layers)):
        total = by_hyper[k]
        for i in range(rows):
            for j in range(i):
                total += 2 * by_entry[i, j] * layers[k, i, j]
            total += (1 + NUGGET) * by_entry[i, i] * layers[k, i, i]
        gradient[k] = np.exp(x[k]) * total
    for field in range(fields):
        noise, total = np.exp(x[len(layers) + field]), 0.0
        for i in range(rows):
            total += noise * by_entry[i, i] * data.owners[field, i] * data.shares[i]
        if data.repeats[field]:
            total += half * (data.repeats[field] - data.scatter[field] / noise)
        gradient[len(layers) + field] = total
    return gradient


_vector, _matrix, _stack, _terms = float64[::1], float64[:, ::1], float64[:, :, ::1], int64[:, ::1]
_FAMILY = types.Tuple((_matrix, float64, boolean))
_SUMS = types.void(_FAMILY, *(_terms, _matrix, _matrix) * 2, _vector, _stack, boolean, int64, int64)
_VIOLATION = types.Tuple((float64, _vector, _vector, _matrix))(*[_matrix] * 3, *[_vector] * 3)
_SEARCH = types.NamedTuple((*[_vector] * 4, _matrix, _stack, from_dtype(STATUS)[::1]), Search)
_TRAINING = types.NamedTuple((_terms, _matrix, _matrix, *[_vector] * 4, float64, _FAMILY), Training)
_LOOPS = types.FunctionType(_SUMS), types.FunctionType(_VIOLATION)


@cached_njit(types.void(*_LOOPS, _SEARCH, _TRAINING, _vector, _matrix, float64, _matrix), nogil=True)
def _descend(
    sums: Any,
    violation_gradient: Any,
    search: Search,
    data: Training,
    means: Array,
    collocation: Array,
    weight: float,
    table: Array,
) -> None:
    """Each row of `table` comes in holding a start, and leaves holding a `Minimum`."""
    (fields, rows), x = data.owners.shape, search.trial
    side = (data.terms, data.owners, data.points)
    hyper, by_hyper = np.empty(len(x) - fields), np.empty(len(x) - fields)
    layers, factor = np.empty((len(hyper), rows, rows)), np.empty((rows, rows))
    alpha, by_alpha, columns = np.empty(rows), np.empty(rows), np.empty((rows, fields))
    for start in range(len(table)):
        restart(search, table[start])
        searching = True
        while searching:
            for k in range(len(hyper)):
                hyper[k], by_hyper[k] = np.exp(x[k]), 0.0
            layers.fill(0.0)
            by_alpha.fill(0.0)
            sums(data.family, *side, *side, hyper, layers, True, 0, 1)
            value = likelihood(data, x, layers, factor, alpha)
            if weight:
                for i in range(rows):
                    for field in range(fields):
                        columns[i, field] = alpha[i] * data.owners[field, i]
                violation = violation_gradient(collocation, data.points, columns, hyper, hyper[:0], means)
                value += weight * violation[0]
                for k in range(len(hyper)):
                    by_hyper[k] = weight * violation[1][k]
                for i in range(rows):
                    for field in range(fields):
                        by_alpha[i] += weight * violation[3][i, field] * data.owners[field, i]
            searching = advance(
                search, value, gradient_of(data, x, layers, factor, alpha, by_hyper, by_alpha)
            )
        for k in range(len(x)):
            table[start, k] = search.point[k]
        table[start, -2], table[start, -1] = search.status[0].value, search.status[0].evaluations


def _pointer(loop: Any, signature: Any) -> Any:
    return types.CompileResultWAP(loop.get_compile_result(signature))


def descend(
    module: ModuleType,
    data: Training,
    means: Array,
    starts: Array,
    bounds: Array,
    collocation: Array,
    weight: float,
) -> list[Minimum]:
    """Minimise `likelihood` + `weight` * the module's PV from each start, without leaving compiled code."""
    sums, violation_gradient = _pointer(module._sums, _SUMS), _pointer(module._violation_gradient, _VIOLATION)
    arguments = data, np.array(means, float), np.array(collocation, order="C"), weight
    table = np.column_stack([starts, np.empty((len(starts), 2))]).copy()
    batch = 1 + 2000 // len(data.values) ** 2  # compiled code cannot be interrupted, so keep calls short
    side_by_side(
        [
            partial(
                _descend,
                sums,
                violation_gradient,
                new_search(bounds),
                *arguments,
                table[first : first + batch],
            )
            for first in range(0, len(table), batch)
        ],
        "batches of starts",
    )
    return [Minimum(row[:-2], float(row[-2]), int(row[-1])) for row in table]


@compiled
def gamma_prior(x: Array, prior: Array) -> float:
    """Minus the log density if exp(power * (x - unit)) is Gamma. `prior` has rows of power, unit, shape."""
    total = 0.0
    for k in range(len(x)):
        log = prior[0, k] * (x[k] - prior[1, k])
        total += np.exp(log) - prior[2, k] * log
    return total


@cached_njit(types.void(_LOOPS[0], _TRAINING, _matrix, _matrix, _vector, _vector, _matrix), nogil=True)
def _walk(
    sums: Any, data: Training, prior: Array, bounds: Array, state: Array, thresholds: Array, chain: Array
) -> None:
    """`state` is a point, then its cost. Each row of `chain` comes in as a step, and leaves as a draw."""
    (fields, rows), size = data.owners.shape, chain.shape[1]
    side, x, hyper = (data.terms, data.owners, data.points), np.empty(size), np.empty(size - fields)
    layers, factor, alpha = np.empty((len(hyper), rows, rows)), np.empty((rows, rows)), np.empty(rows)
    for draw in range(len(chain)):
        allowed = True
        for k in range(size):
            x[k] = state[k] + chain[draw, k]
            allowed &= bounds[0, k] <= x[k] <= bounds[1, k]
        if allowed:
            for k in range(len(hyper)):
                hyper[k] = np.exp(x[k])
            layers.fill(0.0)
            sums(data.family, *side, *side, hyper, layers, True, 0, 1)
            cost = (rows + data.repeats.sum()) * likelihood(data, x, layers, factor, alpha) + gamma_prior(
                x, prior
            )
            if cost - state[size] < thresholds[draw]:
                state[size] = cost
                for k in range(size):
                    state[k] = x[k]
        for k in range(size):
            chain[draw, k] = state[k]


def walk(
    module: ModuleType,
    data: Training,
    prior: Array,
    bounds: Array,
    state: Array,
    steps: Array,
    thresholds: Array,
) -> Array:
    """Metropolis' chain. A step is taken if it raises the cost by less than its threshold."""
    arguments = _pointer(module._sums, _SUMS), data, prior, np.array(bounds, order="C"), state.copy()
    chain, batch = np.array(steps, order="C"), 1 + 1_000_000 // len(data.values) ** 2
    for first in counted(range(0, len(chain), batch), "batches of draws"):
        _walk(*arguments, thresholds[first : first + batch], chain[first : first + batch])
    return chain
