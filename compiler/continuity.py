"""Whether the branches of an `if` meet at its switch, judged in many digits at sample values."""

import random
from functools import lru_cache
from itertools import product

import sympy as sp

from pdekern.compiler.system import jets_in

_DIGITS = 260
_HAIR = sp.Float("1e-220", _DIGITS)  # so near a switch that even the twentieth root of it is nothing
_APART = 1e-9  # of the branches' size. Powers of numbers are rounded to doubles as they are read
_SAMPLES = 24  # parameters may stand in the wrong order in most, as the two ends of a ramp do
_MOST_OTHERS = 6  # tests beside the one that is crossed, each of which is tried both ways


@lru_cache(maxsize=1024)
def meets(node: sp.Piecewise) -> bool:
    """Whether some test holds a field, and the value is continuous across each that does."""
    tests = sorted(own_tests(node), key=sp.default_sort_key)
    crossed, symbols = [test for test in tests if jets_in(test)], sorted(node.free_symbols, key=str)
    rng, node = random.Random(0), _with_plain_functions(node)
    for _ in range(_SAMPLES if crossed else 0):
        # Above 1, an exponent such as 1 - 1/n is positive.
        values = {symbol: sp.Float(rng.uniform(1.1, 2.9), _DIGITS) for symbol in symbols}
        if all(_meets_at(node, test, values) for test in crossed):
            return True
    return False


def own_tests(node: sp.Piecewise) -> set[sp.Rel]:
    """Its comparisons, without those of any `if` in its branches."""
    return {test for _, whole in node.args for test in whole.atoms(sp.Rel)}


def _with_plain_functions(node: sp.Expr) -> sp.Expr:
    """A smooth formula stands in for each of the model's own functions, whose last argument varies."""
    foreign = [call for call in node.atoms(sp.Function) if not type(call).__module__.startswith("sympy")]
    return node.xreplace({call: 2 + sp.atan(sp.Add(*call.args)) for call in foreign})


def _meets_at(node: sp.Expr, test: sp.Rel, values: dict[sp.Symbol, sp.Float]) -> bool:
    """False too if the test never decides the value here, since a jump could then be hidden."""
    symbol = jets_in(test)[0].symbol
    others = [other for other in node.atoms(sp.Rel) if not other.has(symbol)]
    if len(others) > _MOST_OTHERS:
        return False
    rest, decides = {s: v for s, v in values.items() if s != symbol}, False
    for root in _roots((test.lhs - test.rhs).xreplace(rest), symbol):
        for truths in product((sp.true, sp.false), repeat=len(others)):
            case = node.xreplace(dict(zip(others, truths, strict=True)))
            try:
                below, above, *further = (
                    complex(case.xreplace(values | {symbol: root + gap}))
                    for gap in (-_HAIR, _HAIR, -0.01, 0.01)
                )
                either = {
                    case.xreplace({test: side}).xreplace(values | {symbol: root + gap})
                    for side, gap in product((sp.true, sp.false), (0.01,))
                }
            except (TypeError, ArithmeticError, ValueError):  # it is not a number there
                return False
            if not abs(below - above) <= _APART * max(map(abs, [below, above, *further])):
                return False
            decides |= len(either) > 1
    return decides


def _roots(level: sp.Expr, symbol: sp.Symbol) -> list[sp.Expr]:
    """Of a line or a parabola, which may hold one `abs`. None are found of any other function."""
    inner, roots = next(iter(level.atoms(sp.Abs)), None), []
    for branch in [level.xreplace({inner: sign * inner.args[0]}) for sign in (1, -1)] if inner else [level]:
        rate = sp.diff(branch, symbol)
        if not (a := sp.diff(rate, symbol)).is_number:
            return []
        c, b = (part.xreplace({symbol: sp.S.Zero}) for part in (branch, rate))
        if not a.is_zero and b * b >= 2 * a * c:
            roots += [(-b + sign * sp.sqrt(b * b - 2 * a * c)) / a for sign in (1, -1)]
        elif a.is_zero and not b.is_zero:
            roots.append(-c / b)
    return roots
