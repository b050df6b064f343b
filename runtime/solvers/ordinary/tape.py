"""The module's relations as a list of operations, which one compiled loop runs for any model.

Compiling each model's own formulas would take longer than most searches do.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import index, subroutine

_OPERATIONS = (
    np.multiply, np.add, np.subtract, np.divide, np.power, np.exp, np.log, np.sqrt, np.absolute, np.sign,
    np.minimum, np.maximum, np.sin, np.cos, np.tanh, np.less, np.less_equal, np.where,
)  # fmt: skip
_ALIASES: dict[Any, Callable[..., Any]] = {
    np.negative: lambda a: -1.0 * a,
    np.greater: lambda a, b: np.less(b, a),
    np.greater_equal: lambda a, b: np.less_equal(b, a),
    np.bitwise_and: lambda a, b: a * b,
    np.bitwise_or: np.maximum,
    np.logical_not: lambda a: 1.0 - a,
}


class Tape(NamedTuple):
    """Its registers begin with the inputs, in the order of the arguments that it was recorded with."""

    registers: Array  # with the constants in place
    code: Array  # (operations, 5): which, the register of its result, and those of its arguments
    results: Array  # (results that are not always zero, 3): the function, which of its results, the register


class _Recorder:
    def __init__(self, inputs: int) -> None:
        self.registers, self.code, self.known = [0.0] * inputs, list[tuple](), dict[Any, int]()

    def place(self, value: Any) -> int:
        if isinstance(value, _Traced):
            return value.register
        if float(value) not in self.known:
            self.known[float(value)] = len(self.registers)
            self.registers.append(float(value))
        return self.known[float(value)]

    def apply(self, operation: Any, arguments: Sequence[Any]) -> Any:
        if operation in _ALIASES:
            return _ALIASES[operation](*arguments)
        if operation is np.power and isinstance(arguments[1], int) and arguments[1] > 0:
            base, power = arguments
            return base if power == 1 else base ** (power // 2) * base ** (power - power // 2)
        if operation not in _OPERATIONS:
            return NotImplemented
        key = _OPERATIONS.index(operation), *[*map(self.place, arguments), 0, 0][:3]
        if key not in self.known:
            self.known[key] = len(self.registers)
            self.code.append((key[0], len(self.registers), *key[1:]))
            self.registers.append(0.0)
        return _Traced(self, self.known[key])


class _Traced(NDArrayOperatorsMixin):
    def __init__(self, recorder: _Recorder, register: int) -> None:
        self.recorder, self.register = recorder, register

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        return self.recorder.apply(ufunc, arguments)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self.recorder.apply(function, arguments)

    def __bool__(self) -> bool:
        raise TypeError("a branch cannot be recorded")


def recorded(functions: Sequence[Callable[..., Sequence[Any]]], sizes: Sequence[int]) -> Tape:
    """Of functions that take vectors of these sizes. Raises TypeError if one does what a tape cannot."""
    recorder, ends, results = _Recorder(sum(sizes)), np.cumsum([0, *sizes]), []
    arguments = [[_Traced(recorder, k) for k in range(*ends[n : n + 2])] for n in range(len(sizes))]
    for number, function in enumerate(functions):
        for k, value in enumerate(function(*arguments)):
            if isinstance(value, _Traced) or value:
                results.append((number, k, recorder.place(value)))
    code = np.array(recorder.code, np.int64).reshape(-1, 5)
    return Tape(np.array(recorder.registers), code, np.array(results, np.int64).reshape(-1, 3))


@subroutine
def run(code: Array, registers: Array) -> None:
    for k in range(len(code)):
        which, a, b = code[k, 0], registers[index(code[k, 2])], registers[index(code[k, 3])]
        if which == 0:
            value = a * b
        elif which == 1:
            value = a + b
        elif which == 2:
            value = a - b
        elif which == 3:
            value = a / b
        elif which == 17:
            value = b if a else registers[code[k, 4]]
        else:
            value = _function(which, a, b)
        registers[index(code[k, 1])] = value


@subroutine
def _function(which: int, a: float, b: float) -> float:
    # What has run out may be a rounding error below zero, where a root or a power of it is taken at zero.
    if which == 4:
        return (a if a > 0 or b == np.floor(b) else 1e-300) ** b
    if which == 5:
        return np.exp(a)
    if which == 6:
        return np.log(max(a, 1e-300))
    if which == 7:
        return np.sqrt(max(a, 1e-300))
    if which == 8:
        return abs(a)
    if which == 9:
        return np.sign(a)
    if which == 10:
        return min(a, b)
    if which == 11:
        return max(a, b)
    if which == 12:
        return np.sin(a)
    if which == 13:
        return np.cos(a)
    if which == 14:
        return np.tanh(a)
    return 1.0 if a < b or (which == 16 and a == b) else 0.0
