"""Covariance blocks: a kernel with an operator applied on each side and the coefficients folded in."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import sympy as sp

from pdekern.compiler.derive.kernels import Kernel, Q, factor, length_factor
from pdekern.compiler.derive.operators import Operator, varies_by_point
from pdekern.compiler.system import Jet, parameter_symbol

Steps = tuple[tuple[sp.Symbol, sp.Expr], ...]  # assignments, in order
Orders = tuple[int, ...]
Grouped = dict[sp.Expr, dict[Orders, sp.Expr]]  # for each factor of the column, each derivative's weight

VARIANCE = sp.Symbol("variance")
_MOST_OPERATIONS = 40  # in a block that is worth multiplying out


def scale_symbol(axis: int) -> sp.Symbol:
    """rate / length."""
    return sp.Symbol(f"w{axis}")


def distance_symbols(axis: int) -> tuple[sp.Symbol, sp.Symbol]:
    """r and q, as the kernel families define them."""
    return sp.Symbol(f"r{axis}"), sp.Symbol(f"q{axis}")


@dataclass(frozen=True)
class Block:
    """The covariance of two operators on one field is `entry` * exp(-decay * sum of q)."""

    left: str
    right: str
    field: int
    columns: Steps  # coefficients that vary with the right point, in its coordinates
    rows: Steps  # what is fixed by the left point, in its coordinates
    factors: Steps  # polynomials in the distance along one coordinate
    entry: sp.Expr


class Factors:
    """Hands out a symbol for each one-coordinate polynomial, and remembers its definition."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._definitions: dict[sp.Symbol, sp.Expr] = {}

    @property
    def steps(self) -> Steps:
        return tuple(sorted(self._definitions.items(), key=lambda step: step[0].name))

    def value(self, axis: int, order: int) -> sp.Expr:
        return self._define(f"h{axis}_{order}", factor(self._kernel, order), axis, order)

    def stretched(self, stretched_axis: int | None, axis: int, order: int) -> sp.Expr:
        """As `value`, in the derivative by the logarithm of one length."""
        if axis != stretched_axis:
            return self.value(axis, order)
        return self._define(f"g{axis}_{order}", length_factor(self._kernel, order), axis, order)

    def _define(self, name: str, polynomial: sp.Poly, axis: int, order: int) -> sp.Expr:
        r, q = distance_symbols(axis)
        if polynomial.degree() == 0:
            return r ** (order % 2) * polynomial.as_expr()
        nested = sp.S.Zero
        for coefficient in polynomial.all_coeffs():
            nested = nested * Q + coefficient
        self._definitions[sp.Symbol(name)] = r ** (order % 2) * nested.xreplace({Q: q})
        return sp.Symbol(name)


def nested_sum(
    weights: Mapping[Orders, sp.Expr], factor_of: Callable[[int, int], sp.Expr], axis: int = 0
) -> sp.Expr:
    """The sum of weight * product of factors, with each coordinate's factor taken out of its terms."""
    groups: dict[int, dict[Orders, sp.Expr]] = defaultdict(dict)
    for orders, weight in weights.items():
        if axis == len(orders):
            return weight
        groups[orders[axis]][orders] = weight
    return sp.Add(*(factor_of(axis, m) * nested_sum(g, factor_of, axis + 1) for m, g in groups.items()))


def scale_of(orders: Orders) -> sp.Expr:
    """What a derivative in r is multiplied by, to be the derivative of the field's covariance."""
    return VARIANCE * sp.Mul(*(scale_symbol(axis) ** order for axis, order in enumerate(orders)))


def shared_fields(left: Operator, right: Operator) -> list[int]:
    """Fields are independent a priori, so only these add to the covariance."""
    return sorted({jet.field for jet, _ in left.terms} & {jet.field for jet, _ in right.terms})


class Weights:
    """Hands out symbols for what a left point fixes (`rows`) and what a right point fixes (`columns`)."""

    def __init__(self) -> None:
        self._fixed: dict[sp.Expr, sp.Symbol] = {}
        self._varying: dict[sp.Expr, sp.Symbol] = {}
        self._weights: list[tuple[sp.Symbol, sp.Expr]] = []

    @property
    def rows(self) -> Steps:
        return (*((symbol, value) for value, symbol in self._fixed.items()), *self._weights)

    @property
    def columns(self) -> Steps:
        return tuple((symbol, value) for value, symbol in self._varying.items())

    def products(self, left: Operator, right: Operator) -> Iterator[tuple[Jet, Jet, sp.Expr, sp.Expr]]:
        """Each pair of terms, with the two parts of its coefficient: that of the row, and of the column."""
        for a, on_left in left.terms:
            for b, on_right in right.terms:
                row = _named("a", on_left, self._fixed)
                if varies_by_point(on_right):
                    yield a, b, row, _named("b", on_right, self._varying)
                else:
                    yield a, b, row * _named("a", on_right, self._fixed), sp.S.One

    def named(self, weight: sp.Expr) -> sp.Symbol:
        self._weights.append((sp.Symbol(f"c{len(self._weights)}"), weight))
        return self._weights[-1][0]


def _by_orders(weights: Weights, pairs: Iterable[tuple[Operator, Operator]], field: int) -> Grouped:
    groups: Grouped = defaultdict(lambda: defaultdict(lambda: sp.S.Zero))
    for left, right in pairs:
        for a, b, row, column in weights.products(left, right):
            if a.field == b.field == field:
                orders = tuple(i + j for i, j in zip(a.orders, b.orders, strict=True))
                groups[column][orders] += (-1) ** sum(b.orders) * row
    return {
        column: {m: weights.named(weight * scale_of(m)) for m, weight in sorted(group.items()) if weight != 0}
        for column, group in groups.items()
    }


def _entry(groups: Grouped, factor_of: Callable[[int, int], sp.Expr]) -> sp.Expr:
    return sp.Add(*(column * nested_sum(named, factor_of) for column, named in groups.items()))


def derive_block(kernel: Kernel, left: Operator, right: Operator, field: int) -> Block:
    weights, factors = Weights(), Factors(kernel)
    entry = _entry(_by_orders(weights, [(left, right)], field), factors.value)
    return Block(left.name, right.name, field, weights.columns, weights.rows, factors.steps, entry)


def derive_slopes(kernel: Kernel, left: Operator, right: Operator, field: int, parameters: int) -> Block:
    """Its entry is a tuple: derivatives by the logarithms of the variance and lengths, then by parameters."""
    weights, factors = Weights(), Factors(kernel)
    groups = _by_orders(weights, [(left, right)], field)
    axes = range(len(left.terms[0][0].orders))
    entries = [_entry(groups, partial(factors.stretched, axis)) for axis in (None, *axes)]
    for symbol in map(parameter_symbol, range(parameters)):
        pairs = (left.slope(symbol), right), (left, right.slope(symbol))
        entries.append(_entry(_by_orders(weights, pairs, field), factors.value))
    entry = sp.Tuple(*entries)
    return Block(left.name, right.name, field, weights.columns, weights.rows, factors.steps, entry)


def multiplied_out(block: Block, axes: int) -> Block:
    """The same block as one polynomial in Horner's form, if that takes fewer operations for each entry."""
    cost = _operations(block.entry) + sum(_operations(value) for _, value in block.factors)
    if cost > _MOST_OPERATIONS:
        return block
    variables = [symbol for symbol, _ in block.columns]
    variables += [distance_symbols(axis)[k] for k in range(2) for axis in range(axes)]
    polynomial = sp.Poly(block.entry.xreplace(dict(block.factors)), *variables)
    names = {powers: sp.Symbol(f"d{index}") for index, powers in enumerate(polynomial.monoms())}
    entry = horner(names, variables)
    if _operations(entry) >= cost:
        return block
    rows = block.rows + tuple(zip(names.values(), polynomial.coeffs(), strict=True))
    return replace(block, rows=rows, factors=(), entry=entry)


def horner(terms: Mapping[Orders, sp.Symbol], variables: list[sp.Symbol]) -> sp.Expr:
    if not variables:
        return sp.Add(*terms.values())
    nested = sp.S.Zero
    for power in range(max((powers[0] for powers in terms), default=0), -1, -1):
        inner = {powers[1:]: name for powers, name in terms.items() if powers[0] == power}
        nested = nested * variables[0] + horner(inner, variables[1:])
    return nested


def _operations(expression: sp.Expr) -> int:
    """A multiplication and the addition that follows it count as one."""
    inner = sum(map(_operations, expression.args))
    if expression.is_Add:
        return inner + max(0, sum(not term.is_Mul for term in expression.args) - 1)
    return inner + (len(expression.args) - 1 if expression.args else 0)


def _named(prefix: str, coefficient: sp.Expr, names: dict[sp.Expr, sp.Symbol]) -> sp.Expr:
    if coefficient.is_number:
        return coefficient
    return names.setdefault(coefficient, sp.Symbol(f"{prefix}{len(names)}"))
