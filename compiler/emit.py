"""Formulas to the source of a target, through its printer and its template."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import jinja2
import sympy as sp

from pdekern import __version__
from pdekern.compiler.formulas import Formulas, Routine
from pdekern.compiler.printing import NumpyPrinter, comment_lines, distinct, identifiers
from pdekern.compiler.system import Jet, coordinate_symbol, parameter_symbol
from pdekern.errors import ModelError


@dataclass(frozen=True)
class Target:
    template: str
    printer: Callable[[dict[sp.Symbol, str]], NumpyPrinter]


TARGETS = {"numba": Target("numba_module.jinja", NumpyPrinter)}
PLANNED = ("c", "array", "cuda")


def emit(formulas: Formulas, target: str = "numba") -> str:
    if target not in TARGETS:
        cause = f"the target '{target}' is not built yet" if target in PLANNED else f"no target '{target}'"
        raise ModelError(cause, "Use " + " or ".join(f"'{name}'" for name in TARGETS) + ".")
    system = formulas.system
    names = identifiers(system, formulas.jets + formulas.augmented.fields)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        code=TARGETS[target].printer(names).doprint,
        literal=_literal,
        comment_lines=comment_lines,
        jet_name=system.jet_name,
    )
    environment.globals.update(
        f=formulas,
        system=system,
        version=__version__,
        axes=range(len(system.coordinates)),
        block_names=distinct(f"block_{block.left}_{block.right}" for block in formulas.blocks),
        inputs=lambda expressions, jets=(): _inputs(formulas, names, expressions, jets),
        formulas_of=lambda routine: [*(value for _, value in routine.steps), *routine.results],
        calls=lambda name: _calls(formulas, name),
        target=target,
        log=sp.log,
        zip=zip,
    )
    return environment.get_template(TARGETS[target].template).render()


_TEMPLATES = __file__.removesuffix("emit.py") + "templates"


def _inputs(
    formulas: Formulas, names: dict[sp.Symbol, str], expressions: Iterable[sp.Expr], jets: Iterable[Jet]
) -> list[tuple[str, str, int]]:
    """The identifier, array and index of each input that the expressions read."""
    system = formulas.system
    used = set().union(*(expression.free_symbols for expression in expressions))
    arrays = {
        "point": map(coordinate_symbol, range(len(system.coordinates))),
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
    return any(part.has(getattr(sp, function)) for part in parts)


def _literal(value: object) -> str:
    """Plain data as a Python literal."""
    if isinstance(value, Jet):
        return _literal((value.field, *value.orders))
    if isinstance(value, str):
        return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
    if isinstance(value, Iterable):
        items = [_literal(item) for item in value]
        return "(" + ", ".join(items) + ("," if len(items) == 1 else "") + ")"
    if isinstance(value, float | sp.Expr):
        return repr(float(value)).replace("inf", 'float("inf")')
    return repr(value)
