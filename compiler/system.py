"""The record of a model once its names are resolved: what the reader makes and later stages use.

Expressions are SymPy over four kinds of plain real symbol, made only by the functions below, so that
no name of the user's is ever a symbol's name. Constants and `let` names are already substituted.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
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


@dataclass(frozen=True, order=True)
class Given:
    """A function whose values are given point by point, or one of its partial derivatives."""

    function: int
    orders: tuple[int, ...]  # one for each coordinate
    axes: tuple[int, ...]  # along which the function varies, sorted

    @property
    def symbol(self) -> sp.Symbol:
        orders = (str(n) if axis in self.axes else "" for axis, n in enumerate(self.orders))
        return sp.Symbol("_".join([f"i{self.function}", *orders]), real=True)

    def along(self, axis: int) -> "Given":
        return Given(self.function, tuple(n + (i == axis) for i, n in enumerate(self.orders)), self.axes)


def given_value(function: int, axes: Iterable[int], coordinates: int) -> Given:
    return Given(function, (0,) * coordinates, tuple(sorted(axes)))


def givens_in(expression: sp.Expr) -> tuple[Given, ...]:
    """The given functions and derivatives that an expression holds, sorted."""
    givens = []
    for function, *orders in (s.name[1:].split("_") for s in expression.free_symbols if s.name[0] == "i"):
        axes = tuple(axis for axis, order in enumerate(orders) if order)
        givens.append(Given(int(function), tuple(int(order or 0) for order in orders), axes))
    return tuple(sorted(givens))


def axes_of(expression: sp.Expr) -> tuple[int, ...]:
    """The coordinates that an expression reads, itself or through a given function."""
    axes = {int(s.name[1:]) for s in expression.free_symbols if s.name[0] == "x"}
    return tuple(sorted(axes.union(*(given.axes for given in givens_in(expression)))))


def parameters_in(expression: sp.Expr) -> tuple[int, ...]:
    return tuple(sorted(int(s.name[1:]) for s in expression.free_symbols if s.name[0] == "p"))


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
    per_run: bool = False
    optional: bool = False
    population: str | None = None  # the family that the runs' values are drawn from


@dataclass(frozen=True)
class Function:
    """An `input`, a `param k(x)`, a `const` per run, the distance out of a `shape`, or a normal's part.

    Or else the "call" of one at an argument, an "impulse", or a "part" of a `let` that is read elsewhere.
    """

    name: str
    kind: str  # "input", "unknown", "const", "shape", "normal", "call", "impulse" or "part"
    axes: tuple[int, ...]  # in the order written
    place: Place
    steps: bool = False
    lines: bool = False
    lower: float = -inf
    upper: float = inf
    sd: float | None = None  # of an unknown function's prior, if stated
    length: float | None = None
    pulses: bool = False
    over: str | None = None  # the field or `let` that it is declared a function of
    base: int | None = None  # of a call or an impulse: the function that is called, if it is not `delta`
    order: int = 0  # of a call: the derivative by its argument
    argument: int | None = None  # which of `System.arguments`


@dataclass(frozen=True)
class Noise:
    name: str  # of a field or a `let`
    family: str  # "normal", "lognormal", "student" or "poisson"
    # A number, ("column", name), ("param", index), ("formula", index among `System.sizes`) or None.
    size: float | tuple[str, str | int] | None
    df: float


@dataclass(frozen=True)
class Relation:
    """An equation or a condition (left side minus right side), a `let`, a level function or a term."""

    name: str  # a let's name; the statement's text otherwise
    expression: sp.Expr
    place: Place
    # (axis, lower, upper) for each coordinate named after `at`: equal ends fix it, others bound it.
    region: tuple[tuple[int, float, float], ...] = ()
    edge: int | None = None  # of a condition on a curved edge: which of `System.edges`
    integral: tuple[int, float, float] | None = None  # of a let: the axis and limits of its integrand
    across: int | None = None  # the axis of a flux, or of a source's place
    inner: tuple[int, float, float] | None = None  # of an integral over an area: its other axis and limits
    boundary: bool = False  # of a condition `at boundary` on a shape, or of a curve that matters only there
    # Of a part of the weak form: its relation or its source. Of an argument's place: that argument. Of an
    # equation or a condition that the compiler added: the field that it defines.
    of: int | None = None
    part: str = ""  # of a statement that is complex or a vector: which real part, such as ".x" or ".re"


@dataclass(frozen=True)
class WeakForm:
    """For each equation and test function v, these sum to zero: the integral of v times its term and of
    grad(v) times its flux, less that of v times the flux out of the boundary, and v at each point source.
    """

    terms: tuple[Relation, ...] = ()  # those with an axis make up a flux
    sources: tuple[Relation, ...] = ()
    places: tuple[Relation, ...] = ()  # each coordinate of each source
    curves: tuple[Relation, ...] = ()  # smooth levels, along whose zeros a mesh should run
    obstacle: str | None = None  # why the model has none
    needed: str | None = None  # what the model uses that no other form holds


@dataclass(frozen=True)
class System:
    text: str
    coordinates: tuple[Coordinate, ...]
    fields: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    equations: tuple[Relation, ...]
    conditions: tuple[Relation, ...]
    lets: tuple[Relation, ...]
    wheres: tuple[Relation, ...] = ()  # each is at most zero in the domain
    edges: tuple[Relation, ...] = ()  # each is zero on a curved edge
    fluxes: tuple[Relation, ...] = ()
    functions: tuple[Function, ...] = ()
    runs: tuple[str, ...] = ()
    noises: tuple[Noise, ...] = ()
    values: tuple[Relation, ...] = ()  # conditions on unknown functions
    weak: WeakForm = WeakForm()
    sizes: tuple[Relation, ...] = ()  # of noises, with the first field standing for the true value
    means: tuple[Relation, ...] = ()  # of each population, in the order of the parameters
    spreads: tuple[Relation, ...] = ()
    arguments: tuple[Relation, ...] = ()  # of functions
    # For each of the model's own fields, where it is read along the coordinates that it lacks.
    field_regions: tuple[tuple[tuple[int, float, float], ...], ...] = ()
    laws: tuple[Relation, ...] = ()  # of the balance, each named for its role
    factors: tuple[Relation, ...] = ()  # one for each law

    @property
    def by_kind(self) -> dict[str, tuple[Relation, ...]]:
        return {
            "equation": self.equations,
            "condition": self.conditions,
            "let": self.lets,
            "where": self.wheres,
            "edge": self.edges,
            "flux": self.fluxes,
            "value": self.values,
            "argument": self.arguments,
            "weak": self.weak.terms,
            "source": self.weak.sources,
            "place": self.weak.places,
            "curve": self.weak.curves,
            "law": self.laws,
            "factor": self.factors,
            "noise": self.sizes,
            "mean": self.means,
            "spread": self.spreads,
        }

    @property
    def relations(self) -> tuple[Relation, ...]:
        return sum(self.by_kind.values(), ())

    @cached_property
    def givens(self) -> tuple[Given, ...]:
        """Each function, then every derivative of one that the model mentions."""
        values = [given_value(i, f.axes, len(self.coordinates)) for i, f in enumerate(self.functions)]
        mentioned = {given for relation in self.relations for given in givens_in(relation.expression)}
        return (*values, *sorted(mentioned.difference(values)))

    def with_arguments(self, expression: sp.Expr) -> sp.Tuple:
        """An expression, and the argument of each function in it: all that its value depends on."""
        numbers = {self.functions[given.function].argument for given in givens_in(expression)}
        own = (
            r for k, r in enumerate(self.arguments) if k in numbers or (r.of is not None and r.of in numbers)
        )
        return sp.Tuple(expression, *(self.with_arguments(relation.expression) for relation in own))

    def jet_name(self, jet: Jet) -> str:
        """The subscript spelling: `u_txx`, or `psi_x_phi` where a coordinate's name is longer."""
        return self.subscripted(self.fields[jet.field], jet.orders)

    def given_name(self, given: Given) -> str:
        return self.subscripted(self.functions[given.function].name, given.orders)

    def subscripted(self, base: str, orders: tuple[int, ...]) -> str:
        names = [c.name for c, n in zip(self.coordinates, orders, strict=True) for _ in range(n)]
        joint = "" if all(len(name) == 1 for name in names) else "_"
        return base + ("_" + joint.join(names) if names else "")

    def error(self, place: Place, cause: str, fix: str) -> ModelError:
        excerpt = "".join(self.text.splitlines()[place.line - 1 : place.line])
        return ModelError(cause, fix, place.line, place.column, place.width, excerpt)
