"""Differentiation of expressions in coordinates, parameters and jets."""

from collections.abc import Collection, Iterator
from functools import cache
from itertools import combinations

import sympy as sp

from pdekern.compiler.continuity import meets, own_tests
from pdekern.compiler.system import axes_of, coordinate_symbol, givens_in, jets_in


class JumpError(ValueError):
    """The expression jumps along the coordinate, so its derivative would hold a delta function."""

    def __init__(self, jump: sp.Expr) -> None:
        super().__init__(jump)
        self.jump = jump


DELTA = -1  # the function of a `Call` of `delta`


class Call(sp.Function):
    """`Call(function, order, argument)` is a derivative of one of the model's functions, at an argument."""

    is_real, is_number = True, False

    @property
    def function(self) -> int:
        return int(self.args[0])

    @property
    def order(self) -> int:
        return int(self.args[1])

    @property
    def argument(self) -> sp.Expr:
        return self.args[2]

    def fdiff(self, argindex: int = 3) -> sp.Expr:
        return Call(self.function, self.order + 1, self.argument)


def total_derivative(expression: sp.Expr, axis: int, within_cases: bool = False) -> sp.Expr:
    """The derivative along a coordinate, through the fields as well: `x*u` gives `u + x*u_x`.

    `Abs` gives `sign`, and `Min` and `Max` give `Heaviside`. Unlike `sympy.diff`, this takes every value
    as real, and raises `JumpError` where a delta function would arise. With `within_cases`, an `if` is
    differentiated away from its switch, as it always is where its branches meet.
    """
    return _derivative(expression, _rates(expression, axis), (sp.Piecewise,) if within_cases else ())


def slope(expression: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
    """The partial derivative, away from any jump."""
    return _derivative(expression, {symbol: sp.S.One}, (sp.Piecewise, sp.sign, sp.Heaviside, sp.floor))


def is_layered_flux(expression: sp.Expr, axis: int) -> bool:
    """Whether it is of first order along a coordinate, and its `if` switches along that one alone."""
    crossed = _crossed(expression, axis)
    return (
        bool(crossed)
        and max((jet.orders[axis] for jet in jets_in(expression)), default=0) == 1
        and all(axes_of(test) == (axis,) and not jets_in(test) for test in crossed)
        and not any(symbol.name[0] == "n" for test in crossed for symbol in test.free_symbols)
    )


def is_zoned(expression: sp.Expr, axis: int, space: Collection[int]) -> bool:
    """Whether it is at most of first order in space, and an `if` fixed there switches along an axis."""
    crossed = _crossed(expression, axis)
    fixed = all(not jets_in(test) and set(axes_of(test)) <= set(space) for test in crossed)
    return bool(crossed) and fixed and order_in(expression, space) <= 1


def order_in(expression: sp.Expr, axes: Collection[int]) -> int:
    """The highest total order along these coordinates of any field's derivative in it."""
    return max((sum(jet.orders[axis] for axis in axes) for jet in jets_in(expression)), default=0)


def corners(expression: sp.Expr) -> list[sp.Expr]:
    """Each function at whose zero the expression has a jump or a kink."""
    return sorted({*_jumps(expression), *_kinks(expression)}, key=sp.default_sort_key)


def branches(level: sp.Expr) -> Iterator[sp.Expr]:
    """Smooth functions, one of which it equals at every point."""
    node = next(
        (n for n in sp.preorder_traversal(level) if isinstance(n, sp.Min | sp.Max | sp.Abs | sp.Piecewise)),
        None,
    )
    if node is None:
        yield level
        return
    values = [value for value, _ in node.args] if isinstance(node, sp.Piecewise) else node.args
    for value in (node.args[0], -node.args[0]) if isinstance(node, sp.Abs) else values:
        yield from branches(level.xreplace({node: value}))


def switches(expression: sp.Expr, axis: int) -> tuple[float, ...]:
    """Where along a coordinate an `if`, abs, min or max changes branch, if that place is a plain number."""
    return _places([*_jumps(expression), *_kinks(expression)], axis)


def switching_functions(expression: sp.Expr, coordinates: int) -> list[tuple[str, sp.Expr]]:
    """Each function at whose zero the expression has a "jump", a "kink" or a "pole", with that word.

    It leaves out those that `switches` locates, and kinks in a field, which a solver's error control finds.
    """
    poles = [p.base for p in expression.atoms(sp.Pow) if p.exp.is_negative and jets_in(p.base)]
    kinks = [level for level in _kinks(expression) if not jets_in(level)]
    return [
        (kind, level)
        for kind, levels in (("jump", _jumps(expression)), ("kink", kinks), ("pole", poles))
        for level in sorted(set(levels), key=sp.default_sort_key)
        if level.free_symbols and not any(_places([level], axis) for axis in range(coordinates))
    ]


def period(expressions: list[sp.Expr], symbol: sp.Symbol) -> float | None:
    """The shift of a symbol that changes nothing, if it stands only as a phase with a fixed rate."""
    periods = set()
    for expression in expressions:
        waves = [node for node in expression.atoms(sp.sin, sp.cos, sp.tan, sp.cot) if node.has(symbol)]
        rates = [sp.diff(wave.args[0], symbol) for wave in waves]
        if expression.xreplace({wave: sp.Dummy() for wave in waves}).has(symbol):
            return None
        if not all(rate.is_number and rate for rate in rates):
            return None
        turns = [sp.pi if isinstance(wave, sp.tan | sp.cot) else 2 * sp.pi for wave in waves]
        periods |= {float(abs(turn / rate)) for turn, rate in zip(turns, rates, strict=True)}
    longest = max(periods, default=None)
    return (
        longest if longest and all(abs(longest / p - round(longest / p)) < 1e-12 for p in periods) else None
    )


def _crossed(expression: sp.Expr, axis: int) -> list[sp.Basic]:
    """The whole test of each branch of an `if` that jumps along a coordinate."""
    varying = _rates(expression, axis).keys()
    return [
        whole
        for node in expression.atoms(sp.Piecewise)
        for _, whole in node.args
        if any(whole.has(test) and test.free_symbols & varying for test in _jumping(node))
    ]


def _jumping(node: sp.Piecewise) -> list[sp.Rel]:
    """The tests of an `if`, less those of a field where its branches meet, which make kinks."""
    return [test for test in own_tests(node) if not (jets_in(test) and meets(node))]


def _meeting(expression: sp.Expr) -> set[sp.Rel]:
    """The tests across which no `if` in it jumps."""
    nodes = expression.atoms(sp.Piecewise)
    return set().union(*map(own_tests, nodes)).difference(*map(_jumping, nodes))


def _jumps(expression: sp.Expr) -> list[sp.Expr]:
    tests = [test.lhs - test.rhs for test in expression.atoms(sp.Rel) - _meeting(expression)]
    stairs = [sp.sin(sp.pi * node.args[0], evaluate=False) for node in expression.atoms(sp.floor)]
    return tests + stairs + [node.args[0] for node in expression.atoms(sp.sign, sp.Heaviside)]


def _kinks(expression: sp.Expr) -> list[sp.Expr]:
    gaps = [a - b for node in expression.atoms(sp.Min, sp.Max) for a, b in combinations(node.args, 2)]
    gaps += [test.lhs - test.rhs for test in _meeting(expression)]
    return gaps + [node.args[0] for node in expression.atoms(sp.Abs)]


def _places(tests: list[sp.Expr], axis: int) -> tuple[float, ...]:
    x, places = coordinate_symbol(axis), set()
    for test in tests:
        inner = next(iter(test.atoms(sp.Abs)), None)  # as in abs(x - 1) < 0.1
        for branch in [test.xreplace({inner: sign * inner.args[0]}) for sign in (1, -1)] if inner else [test]:
            rate = slope(branch, x)
            curvature = slope(rate, x)
            if branch.free_symbols == {x} and curvature.is_number and not branch.atoms(sp.Function):
                c, b, a = (float(part.xreplace({x: sp.S.Zero})) for part in (branch, rate, curvature))
                if a and b * b >= 2 * a * c:
                    places |= {(-b + sign * (b * b - 2 * a * c) ** 0.5) / a for sign in (1, -1)}
                elif b and not a:
                    places.add(-c / b)
    return tuple(sorted(places))


def _rates(expression: sp.Expr, axis: int) -> dict[sp.Symbol, sp.Expr]:
    """The derivative of each symbol that varies along a coordinate."""
    rates = {jet.symbol: jet.along(axis).symbol for jet in jets_in(expression)}
    rates |= {given.symbol: given.along(axis).symbol for given in givens_in(expression) if axis in given.axes}
    return rates | {coordinate_symbol(axis): sp.S.One}


def _derivative(expression: sp.Expr, rates: dict[sp.Symbol, sp.Expr], ignored: tuple[type, ...]) -> sp.Expr:
    """`ignored` holds the kinds of node whose jumps are passed over."""

    @cache
    def rate(node: sp.Expr) -> sp.Expr:
        if node.is_Atom:
            return rates.get(node, sp.S.Zero)
        if isinstance(node, sp.Piecewise):
            if sp.Piecewise not in ignored and any(t.free_symbols & rates.keys() for t in _jumping(node)):
                raise JumpError(node)
            return sp.Piecewise(*((rate(value), test) for value, test in node.args))
        if isinstance(node, ignored):
            return sp.S.Zero
        inner = enumerate(map(rate, node.args))
        return sp.Add(*(_slope(node, i) * change for i, change in inner if change is not sp.S.Zero))

    return rate(expression)


def _slope(node: sp.Expr, index: int) -> sp.Expr:
    """The derivative of a node in one of its arguments."""
    argument, others = node.args[index], node.args[:index] + node.args[index + 1 :]
    if node.is_Add:
        return sp.S.One
    if node.is_Mul:
        return sp.Mul(*others)
    if node.is_Pow:
        return node * sp.log(node.base) if index else node.exp * node.base ** (node.exp - 1)
    if isinstance(node, sp.Abs):
        return sp.sign(argument, evaluate=False)
    if isinstance(node, sp.Min | sp.Max):
        lead = argument - node.func(*others, evaluate=False)
        return sp.Heaviside(lead if isinstance(node, sp.Max) else -lead, evaluate=False)
    if isinstance(node, sp.sign | sp.Heaviside | sp.floor):
        raise JumpError(node)
    return node.fdiff(index + 1)
