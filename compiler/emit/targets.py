"""Formulas to the source of a target, through its printer and its template."""

import textwrap
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jinja2
import sympy as sp

from pdekern import __version__
from pdekern.compiler.derive.blocks import Steps
from pdekern.compiler.derive.formulas import Formulas, Routine
from pdekern.compiler.emit.c_printing import CPrinter, c_comment, c_string
from pdekern.compiler.emit.printing import (
    ArrayPrinter,
    CudaPrinter,
    NumpyPrinter,
    comment_lines,
    distinct,
    identifiers,
)
from pdekern.compiler.system import Given, Jet, coordinate_symbol, parameter_symbol
from pdekern.errors import ModelError


@dataclass(frozen=True)
class Target:
    template: str
    printer: Callable[[dict[sp.Symbol, str], str], NumpyPrinter]  # from the identifiers and the prefix


TARGETS = {
    "numba": Target("numba_module.jinja", lambda names, _: NumpyPrinter(names)),
    "c": Target("c_header.jinja", CPrinter),
    "array": Target("array_module.jinja", lambda names, _: ArrayPrinter(names)),
    "cuda": Target("cuda_module.jinja", lambda names, _: CudaPrinter(names)),
}


def emit(formulas: Formulas, target: str = "numba", prefix: str = "model", store: Any = None) -> str:
    """The source for a target. Only C, which has no modules, uses the prefix.

    `store` has `get` and `set`, and keeps the compiled templates, which take longer than the derivation.
    """
    if target not in TARGETS:
        raise ModelError(f"no target '{target}'", "Use " + " or ".join(f"'{name}'" for name in TARGETS) + ".")
    system = formulas.system
    printer = TARGETS[target].printer(identifiers(system, formulas.jets + formulas.augmented.fields), prefix)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        bytecode_cache=store and jinja2.MemcachedBytecodeCache(store, prefix=target),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        code=printer.doprint,
        literal=_literal,
        lines=_lines,
        comment_lines=comment_lines,
        c_comment=c_comment,
        c_string=c_string,
        jet_name=system.jet_name,
        needed_by=_needed_by,
    )
    environment.globals.update(
        f=formulas,
        composed=formulas.composition,
        system=system,
        version=__version__,
        axes=range(len(system.coordinates)),
        block_names=distinct(f"block_{block.left}_{block.right}" for block in formulas.blocks),
        form_names=distinct(f"form_{block.left}_{block.right}" for block in formulas.slopes),
        inputs=lambda expressions, jets=(): _inputs(formulas, printer.names, expressions, jets),
        formulas_of=lambda routine: [*(value for _, value in routine.steps), *routine.results],
        calls=lambda name: _calls(formulas, name),
        printer=printer,
        target=target,
        prefix=prefix,
        checksum=zlib.crc32((formulas.kernel_name + system.text).encode(errors="replace")),
        log=sp.log,
        taylor=_taylor,
        zip=zip,
    )
    return environment.get_template(TARGETS[target].template).render().replace(_NO_LINE + "\n", "")


_TEMPLATES = __file__.removesuffix("targets.py") + "templates"
_NO_LINE = "\0"  # never in a model's text as it is printed


def _lines(text: str, spaces: int) -> str:
    """Indented, for a tag that stands alone on its line. If there is no text, that line is dropped."""
    return textwrap.indent(text.rstrip("\n"), " " * spaces) or _NO_LINE


def _needed_by(steps: Steps, results: Iterable[sp.Expr]) -> Steps:
    """Without the steps that no result depends on, which a C compiler would warn of."""
    needed = set().union(*(result.free_symbols for result in results))
    for symbol, value in reversed(steps):
        if symbol in needed:
            needed |= value.free_symbols
    return tuple(step for step in steps if step[0] in needed)


def _inputs(
    formulas: Formulas, names: dict[sp.Symbol, str], expressions: Iterable[sp.Expr], jets: Iterable[Jet]
) -> list[tuple[str, str, int]]:
    """The identifier, array and index of each input that the expressions read."""
    system = formulas.system
    used = set().union(*(expression.free_symbols for expression in expressions))
    arrays = {
        "point": [
            *map(coordinate_symbol, range(len(system.coordinates))),
            *(g.symbol for g in system.givens),
        ],
        "values": (jet.symbol for jet in jets),
        "params": map(parameter_symbol, range(len(system.parameters))),
    }
    return [
        (names[symbol], array, index)
        for array, symbols in arrays.items()
        for index, symbol in enumerate(symbols)
        if symbol in used
    ]


def _calls(formulas: Formulas, function: str) -> bool:
    """Whether any formula calls the SymPy function of that name."""
    routines: list[Routine] = [r for residual in formulas.residuals for r in (residual.first, residual.mixed)]
    parts = [part for r in routines for part in (*(value for _, value in r.steps), *r.results)]
    if formulas.composition:
        parts += [value for _, value in formulas.composition.constant_steps + formulas.composition.pair_steps]
    return any(type(node).__name__ == function for part in parts for node in part.atoms(sp.Function))


def _taylor(function: str, count: int) -> str:
    """Of sin(pi x)/x, cos(pi x) or atanh(x)/x, in Horner's form in `square`."""
    odd, scale = function != "cos", 1 if function == "atanh" else sp.pi
    terms = [getattr(sp, function).taylor_term(2 * k + odd, sp.S(scale)) for k in range(count)]
    return " + square * (".join(repr(float(term)) for term in terms) + ")" * (count - 1)


def _literal(value: object) -> str:
    """Plain data as a Python literal."""
    if isinstance(value, Jet):
        return _literal((value.field, *value.orders))
    if isinstance(value, Given):
        return _literal((value.function, *value.orders))
    if isinstance(value, str):
        return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
    if isinstance(value, Iterable):
        items = [_literal(item) for item in value]
        return "(" + ", ".join(items) + ("," if len(items) == 1 else "") + ")"
    if isinstance(value, float | sp.Expr):
        return repr(float(value)).replace("inf", 'float("inf")')
    return repr(value)
