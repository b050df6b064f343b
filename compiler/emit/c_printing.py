"""Formulas, names and text as C99 that is also C++."""

import re

import sympy as sp

from pdekern.compiler.emit.printing import KERNEL_FUNCTIONS, NumpyPrinter, comment_lines, distinct
from pdekern.errors import Error


def prefix_from(name: str) -> str:
    """A prefix that resembles any name, such as a file's."""
    prefix = distinct([name])[0].strip("_")
    return prefix if prefix[:1].isalpha() else f"model_{prefix}".rstrip("_")


def c_comment(text: str) -> list[str]:
    """Lines with nothing left in them that could open or end a block comment, or form a trigraph."""
    return [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in comment_lines(text)]


def c_string(text: str) -> str:
    """A literal of the text's UTF-8 bytes."""
    plain = re.compile(r"\w", re.ASCII)
    return '"' + "".join(chr(b) if plain.match(chr(b)) else f"\\{b:03o}" for b in text.encode()) + '"'


class CPrinter(NumpyPrinter):
    """Prints calls to libm, and to the helpers that the header defines under its prefix."""

    LIBRARY, INFINITY, AND, OR = "", "HUGE_VAL", " && ", " || "

    def __init__(self, names: dict[sp.Symbol, str], prefix: str) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
            raise Error(f"the prefix {prefix!r} is not a C name. Use one like '{prefix_from(prefix)}'.")
        # Under the prefix `p`, a parameter called `power` would otherwise hide the helper.
        super().__init__({s: "a" * name.startswith(prefix + "_") + name for s, name in names.items()})
        self.prefix = prefix
        self.FUNCTIONS = {
            "Abs": "fabs",
            "Min": "fmin",
            "Max": "fmax",
            "power": "pow",
            "sign": f"{prefix}_sign",
            "logical_not": "!",
            **{name: f"{prefix}_{name}" for name in KERNEL_FUNCTIONS},
        }

    def assignment(self, name: object, value: str) -> str:
        return f"const double {name} = {value};"

    def choice(self, test: str, then: str, otherwise: str) -> str:
        return f"({test} ? {then} : {otherwise})"

    def integer_power(self, base: str, exponent: int) -> str:
        return f"{self.prefix}_power({base}, {exponent})"
