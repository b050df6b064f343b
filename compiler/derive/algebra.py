"""A kernel as a polynomial in atoms, such as a distance, whose derivatives are polynomials in atoms too.

The table of those derivatives is all that a module needs to take any derivative of the kernel by the product
rule. Variables are numbered: the left point's coordinates, the right point's, hyperparameters, parameters.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import add

import sympy as sp

from pdekern.compiler.calculus import slope
from pdekern.compiler.derive.blocks import Orders, Steps
from pdekern.compiler.system import Jet, System, parameter_symbol

Polynomial = Mapping[Orders, sp.Expr]  # the coefficient of each product of powers of the atoms
Variable = tuple[str, int]  # "left", "right", "hyper" or "params", and an index


@dataclass(frozen=True)
class Hyperparameter:
    name: str
    kind: str  # "variance", "length", "period", "alpha", "depth" or "extent"
    fields: tuple[int, ...]
    axis: int | None = None


@dataclass(frozen=True)
class Limit:
    """The most derivatives that a field has along these axes together."""

    field: int
    axes: tuple[int, ...]
    order: int
    family: str


@dataclass(frozen=True)
class Rule:
    """One term of an atom's derivative: weight * atom * the atoms to the powers `change`."""

    variable: int
    atom: int
    weight: sp.Expr
    change: Orders


@dataclass(frozen=True)
class Composition:
    """A kernel that is composed or exact."""

    hyperparameters: tuple[Hyperparameter, ...]
    limits: tuple[Limit, ...]
    constant_steps: Steps  # from `hyper` and the parameters
    constants: tuple[sp.Symbol, ...]  # the first atoms
    pair_steps: Steps  # from those and the two points, y and z
    varying: tuple[sp.Symbol, ...]  # the other atoms
    poles: tuple[sp.Symbol, ...]  # those of them that are huge at zero distance
    rules: tuple[Rule, ...]
    kernels: Mapping[tuple[int, int], Polynomial]  # for each pair of fields that are not independent
    summary: tuple[str, ...]  # in words

    def serves(self, jet: Jet) -> bool:
        return self.broken_by(jet) is None

    def broken_by(self, jet: Jet) -> Limit | None:
        own = (limit for limit in self.limits if limit.field == jet.field)
        return next((one for one in own if sum(jet.orders[axis] for axis in one.axes) > one.order), None)

    def between(self, left: Jet, right: Jet) -> Polynomial:
        """The covariance of two derivatives."""
        polynomial = self.kernels.get((left.field, right.field), {})
        for variable, order in enumerate(left.orders + right.orders):
            for _ in range(order):
                terms: dict[Orders, sp.Expr] = defaultdict(lambda: sp.S.Zero)
                for powers, weight in polynomial.items():
                    for rule, after in self._applied(powers, variable):
                        terms[after] += weight * rule.weight * powers[rule.atom]
                polynomial = {powers: weight for powers, weight in terms.items() if weight != 0}
        return polynomial

    def most_terms(self, jets: tuple[Jet, ...]) -> int:
        """A bound on the terms between two of the jets, with one further derivative by any variable."""

        def grown(terms: set[Orders], variable: int) -> set[Orders]:
            # A term that the variable is not in stays, since it is there in a lower derivative.
            return {m for term in terms for m in [a for _, a in self._applied(term, variable)] or [term]}

        axes, most = range(len(jets[0].orders)), 1
        highest = [jet for jet in jets if not any(jet.along(axis) in jets for axis in axes)]
        for left, right in ((a, b) for a in highest for b in highest):
            terms = set(self.kernels.get((left.field, right.field), ()))
            for variable, order in enumerate(left.orders + right.orders):
                for _ in range(order):
                    terms = grown(terms, variable)
            most = max(most, *(len(grown(terms, variable)) for variable in self._by_variable))
        return most

    @cached_property
    def _by_variable(self) -> dict[int, list[Rule]]:
        return {rule.variable: [r for r in self.rules if r.variable == rule.variable] for rule in self.rules}

    def _applied(self, powers: Orders, variable: int) -> Iterable[tuple[Rule, Orders]]:
        rules = (rule for rule in self._by_variable.get(variable, ()) if powers[rule.atom])
        return ((rule, tuple(map(add, powers, rule.change))) for rule in rules)


class Algebra:
    """Hands out atoms, and derives the derivatives of each from those of the atoms that it is made of."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.hyperparameters: list[Hyperparameter] = []
        self.limits: list[Limit] = []
        self.poles: list[sp.Symbol] = []
        self._constants: dict[sp.Expr, sp.Symbol] = {}
        self._pairs: dict[sp.Expr, sp.Symbol] = {}
        self._slopes: dict[sp.Symbol, dict[Variable, sp.Expr]] = {}

    def hyperparameter(
        self, name: str, kind: str, fields: tuple[int, ...], axis: int | None = None
    ) -> sp.Expr:
        index = len(self.hyperparameters)
        name += "" if axis is None else "." + self.system.coordinates[axis].name
        self.hyperparameters.append(Hyperparameter(name, kind, fields, axis))
        return self.atom(self.fixed(sp.Symbol(f"hyper[{index}]")), {("hyper", index): sp.S.One})

    def constant(self, value: sp.Expr) -> sp.Expr:
        """A function of the parameters, which is differentiated once at most."""
        if value.is_number:
            return value
        symbol, count = self.fixed(value), len(self.system.parameters)
        slopes = {("params", index): slope(value, parameter_symbol(index)) for index in range(count)}
        return self.atom(
            symbol, {k: s if s.is_number else self.atom(self.fixed(s)) for k, s in slopes.items()}
        )

    def fixed(self, value: sp.Expr) -> sp.Symbol:
        """A name for a value that is the same for all points."""
        return self._constants.setdefault(value, sp.Symbol(f"k{len(self._constants)}"))

    def step(self, value: sp.Expr) -> sp.Symbol:
        """A name for a value that varies with the points."""
        return self._pairs.setdefault(value, sp.Symbol(f"t{len(self._pairs)}"))

    def atom(self, symbol: sp.Symbol, slopes: Mapping[Variable, sp.Expr] | None = None) -> sp.Symbol:
        self._slopes.setdefault(symbol, {}).update(slopes or {})
        return symbol

    def chain(self, symbol: sp.Symbol, outer: sp.Expr, inner: sp.Expr) -> sp.Symbol:
        """An atom that is a function of the polynomial `inner`, with the derivative `outer`."""
        return self.atom(symbol, {variable: outer * s for variable, s in self.slopes(inner).items()})

    def slopes(self, polynomial: sp.Expr) -> dict[Variable, sp.Expr]:
        total: dict[Variable, sp.Expr] = defaultdict(lambda: sp.S.Zero)
        for atom in polynomial.free_symbols:
            partial = polynomial.diff(atom)
            for variable, change in self._slopes[atom].items():
                total[variable] += partial * change
        return total

    def gap(self, axis: int, scale: sp.Expr) -> sp.Symbol:
        """The distance along a coordinate, with its sign, times a product of constants."""
        r = self.step(self.step(sp.Symbol(f"y{axis}") - sp.Symbol(f"z{axis}")) * self.fixed(scale))
        slopes = {variable: r * change / scale for variable, change in self.slopes(scale).items()}
        return self.atom(r, slopes | {("left", axis): scale, ("right", axis): -scale})

    def finished(self, kernels: Mapping[tuple[int, int], sp.Expr], summary: Iterable[str]) -> Composition:
        steps = [self._constants, self._pairs]
        constants, varying = (tuple(s for s in each.values() if s in self._slopes) for each in steps)
        atoms, axes = constants + varying, len(self.system.coordinates)
        first = {"left": 0, "right": axes, "hyper": 2 * axes, "params": 2 * axes + len(self.hyperparameters)}

        def terms(polynomial: sp.Expr) -> dict[Orders, sp.Expr]:
            found: dict[Orders, sp.Expr] = defaultdict(lambda: sp.S.Zero)
            for term in sp.Add.make_args(sp.expand(polynomial)):
                weight, rest = term.as_independent(*term.free_symbols, as_Add=False)
                powers = rest.as_powers_dict()
                found[tuple(int(powers.get(atom, 0)) for atom in atoms)] += weight
            return {powers: found[powers] for powers in sorted(found) if found[powers] != 0}

        rules = [
            Rule(first[kind] + index, atoms.index(atom), weight, change)
            for atom in atoms
            for (kind, index), polynomial in sorted(self._slopes[atom].items())
            for change, weight in terms(polynomial / atom).items()
        ]
        constant_steps, pair_steps = (tuple((s, value) for value, s in each.items()) for each in steps)
        return Composition(
            tuple(self.hyperparameters),
            tuple(dict.fromkeys(self.limits)),
            constant_steps,
            constants,
            pair_steps,
            varying,
            tuple(self.poles),
            tuple(rules),
            {pair: terms(kernel) for pair, kernel in kernels.items() if kernel != 0},
            tuple(summary),
        )
