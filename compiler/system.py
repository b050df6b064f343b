"""The record of a model once its names are resolved: what the reader makes and later stages use.

Expressions are SymPy over three kinds of plain real symbol, made only by the functions below, so that
no name of the user's is ever a symbol's name. Constants and `let` names are already substituted.
"""

from dataclasses import dataclass
from math import inf

import sympy as sp

from pdekern.errors import ModelError

MAX_ORDER = 8  # of a derivative along one coordinate


def coordinate_symbol(index: int) -> sp.Symbol:
    return sp.Symbol(f"x{index}", real=True)


def parameter_symbol(index: int) -> sp.Symbol:
    return sp.Symbol(f"p{index}", real=True)


@dataclass(frozen=True, order=True)
class Jet:
    """A field or one of its partial derivatives."""

    field: int
    orders: tuple[int, ...]  # one for each coordinate

    @property
    def symbol(self) -> sp.Symbol:
        return sp.Symbol("_".join([f"f{self.field}", *map(str, self.orders)]), real=True)

    def along(self, axis: int, times: int = 1) -> "Jet":
        return Jet(self.field, tuple(n + times * (i == axis) for i, n in enumerate(self.orders)))


def jets_in(expression: sp.Expr) -> tuple[Jet, ...]:
    """The fields and derivatives that an expression holds, sorted."""
    numbers = [s.name[1:].split("_") for s in expression.free_symbols if s.name.startswith("f")]
    return tuple(sorted(Jet(int(field), tuple(map(int, orders))) for field, *orders in numbers))


@dataclass(frozen=True)
class Place:
    """Where something stands in the model's text, counting from 1."""

    line: int
    column: int
    width: int


@dataclass(frozen=True)
class Coordinate:
    name: str
    lower: float | None = None  # None leaves the range to the data; an end may be infinite
    upper: float | None = None
    periodic: bool = False
    unit: str | None = None  # in which dates are counted: "seconds", "minutes", "hours", "days", ...
    origin: str | None = None  # the date that counts as zero, in ISO form


@dataclass(frozen=True)
class Prior:
    family: str  # "normal" or "lognormal"
    mean: float
    sd: float


@dataclass(frozen=True)
class Parameter:
    name: str
    lower: float = -inf
    upper: float = inf
    start: float | None = None
    prior: Prior | None = None


@dataclass(frozen=True)
class Relation:
    """An equation or a condition (left side minus right side), or the value of a `let`."""

    name: str  # a let's name; the statement's text otherwise
    expression: sp.Expr
    place: Place
    # (axis, lower, upper) for each coordinate named after `at`: equal ends fix it, others bound it.
    region: tuple[tuple[int, float, float], ...] = ()


@dataclass(frozen=True)
class System:
    text: str
    coordinates: tuple[Coordinate, ...]
    fields: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    equations: tuple[Relation, ...]
    conditions: tuple[Relation, ...]
    lets: tuple[Relation, ...]

    def jet_name(self, jet: Jet) -> str:
        """The subscript spelling: `u_txx`, or `psi_x_phi` where a coordinate's name is longer."""
        names = [c.name for c, n in zip(self.coordinates, jet.orders, strict=True) for _ in range(n)]
        joint = "" if all(len(name) == 1 for name in names) else "_"
        return self.fields[jet.field] + ("_" + joint.join(names) if names else "")

    def error(self, place: Place, cause: str, fix: str) -> ModelError:
        excerpt = "".join(self.text.splitlines()[place.line - 1 : place.line])
        return ModelError(cause, fix, place.line, place.column, place.width, excerpt)
