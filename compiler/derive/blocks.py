"""Covariance blocks: a kernel with an operator applied on each side and the coefficients folded in."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import sympy as sp

from pdekern.compiler.derive.kernels import Kernel, Q, factor, length_factor
from pdekern.compiler.derive.operators import Operator, varies_by_point

Steps = tuple[tuple[sp.Symbol, sp.Expr], ...]  # assignments, in order
Orders = tuple[int, ...]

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

    def by_length(self, axis: int, order: int) -> sp.Expr:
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


def derive_block(kernel: Kernel, left: Operator, right: Operator, field: int) -> Block:
    varying = _named("b", (c for _, c in right.terms if varies_by_point(c)))
    fixed = _named("a", [*(c for _, c in left.terms), *(c for _, c in right.terms if c not in varying)])

    weights: dict[sp.Expr, dict[Orders, sp.Expr]] = defaultdict(lambda: defaultdict(lambda: sp.S.Zero))
    for a, on_left in left.terms:
        for b, on_right in right.terms:
            if a.field == b.field == field:
                orders = tuple(i + j for i, j in zip(a.orders, b.orders, strict=True))
                known = sp.S.One if on_right in varying else fixed.get(on_right, on_right)
                weight = (-1) ** sum(b.orders) * fixed.get(on_left, on_left) * known
                weights[varying.get(on_right, sp.S.One)][orders] += weight

    rows = [(symbol, expression) for expression, symbol in fixed.items()]
    factors, entry = Factors(kernel), sp.S.Zero
    for column, group in weights.items():
        named = {}
        for orders, weight in sorted(group.items()):
            if weight != 0:
                named[orders] = sp.Symbol(f"c{len(rows) - len(fixed)}")
                rows.append((named[orders], weight * scale_of(orders)))
        entry += column * nested_sum(named, factors.value)
    columns = tuple((symbol, expression) for expression, symbol in varying.items())
    return Block(left.name, right.name, field, columns, tuple(rows), factors.steps, entry)


def multiplied_out(block: Block, axes: int) -> Block:
    """The same block as one polynomial in Horner's form, if that takes fewer operations for each entry."""
    cost = _operations(block.entry) + sum(_operations(value) for _, value in block.factors)
    if cost > _MOST_OPERATIONS:
        return block
    variables = [symbol for symbol, _ in block.columns]
    variables += [distance_symbols(axis)[k] for k in range(2) for axis in range(axes)]
    polynomial = sp.Poly(block.entry.xreplace(dict(block.factors)), *variables)
    names = {powers: sp.Symbol(f"d{index}") for index, powers in enumerate(polynomial.monoms())}
    entry = _horner(names, variables)
    if _operations(entry) >= cost:
        return block
    rows = block.rows + tuple(zip(names.values(), polynomial.coeffs(), strict=True))
    return replace(block, rows=rows, factors=(), entry=entry)


def _horner(terms: Mapping[Orders, sp.Symbol], variables: list[sp.Symbol]) -> sp.Expr:
    if not variables:
        return sp.Add(*terms.values())
    nested = sp.S.Zero
    for power in range(max((powers[0] for powers in terms), default=0), -1, -1):
        inner = {powers[1:]: name for powers, name in terms.items() if powers[0] == power}
        nested = nested * variables[0] + _horner(inner, variables[1:])
    return nested


def _operations(expression: sp.Expr) -> int:
    """A multiplication and the addition that follows it count as one."""
    inner = sum(map(_operations, expression.args))
    if expression.is_Add:
        return inner + max(0, sum(not term.is_Mul for term in expression.args) - 1)
    return inner + (len(expression.args) - 1 if expression.args else 0)


def _named(prefix: str, coefficients: Iterable[sp.Expr]) -> dict[sp.Expr, sp.Symbol]:
    distinct = dict.fromkeys(c for c in coefficients if not c.is_number)
    return {c: sp.Symbol(f"{prefix}{index}") for index, c in enumerate(distinct)}
