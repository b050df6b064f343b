"""Kernels whose every sample obeys the equations, which must be linear with constant coefficients.

Fields that share equations are written as derivatives of independent potentials, which solves all those
equations, as a stream function does, or all but one. What that one asks of the potential must be Laplace's or
Helmholtz's equation.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations, product

import sympy as sp
from sympy.polys.matrices import DomainMatrix

from pdekern.compiler.derive import families
from pdekern.compiler.derive.algebra import Algebra, Composition, Limit
from pdekern.compiler.derive.blocks import Orders
from pdekern.compiler.derive.operators import linear_terms, varies_by_point
from pdekern.compiler.system import Relation, System, jets_in, parameter_symbol
from pdekern.errors import ModelError

# Every model is tried, so the algebra is kept small: the fields that share equations, the parameters of
# several such equations, and the operations in a coefficient.
_MOST_FIELDS, _MOST_PARAMETERS, _MOST_OPERATIONS = 6, 3, 12
_INSTEAD = "Leave 'kernel' out: the equations are then imposed at collocation points."
_KNOWN = "Exact kernels are known for fields that derive from potentials, and for Laplace and Helmholtz."

Column = tuple[sp.Expr, ...]  # for each field, a polynomial in the derivatives, to apply to one potential


@dataclass(frozen=True)
class Group:
    """Fields that share equations."""

    fields: tuple[int, ...]
    columns: tuple[Column, ...]
    family: str  # what each potential is: "free", "harmonic" or "waves"
    scales: dict[int, sp.Expr]  # of each coordinate in its equation, which then has no coefficient


def groups_of(system: System) -> list[Group]:
    """Raises `ModelError`, which says why there is no exact kernel."""
    if system.weak.sources:
        raise system.error(
            system.weak.sources[0].place, "there is no exact kernel, since this has a source", _INSTEAD
        )
    rows = {equation: _row(system, equation) for equation in system.equations}
    linked = [{field} for field in range(len(system.fields))]
    for row in rows.values():
        joined = [fields for fields in linked if fields & row.keys()]
        linked = [fields for fields in linked if fields not in joined] + [set().union(*joined)]
    return [
        _group(system, fields, {equation: row for equation, row in rows.items() if row.keys() & set(fields)})
        for fields in sorted(tuple(sorted(each)) for each in linked)
    ]


def exact_family(system: System) -> str | None:
    """The narrowest family among the groups' potentials, or None if there is no exact kernel."""
    try:
        return max((group.family for group in groups_of(system)), key=["free", "harmonic", "waves"].index)
    except ModelError:
        return None


def exact_kernel(system: System) -> Composition:
    algebra, kernels, summary = Algebra(system), {}, []
    for group in groups_of(system):
        label = "+".join(system.fields[field] for field in group.fields)
        potential = _potential(algebra, group, label)
        for (i, f), (j, g) in product(enumerate(group.fields), repeat=2):
            parts = (
                _applied(algebra, c[i], "left", _applied(algebra, c[j], "right", potential))
                for c in group.columns
            )
            kernels[f, g] = sp.Add(*parts)
        summary += _described(system, group, label)
    return algebra.finished(kernels, summary)


def _derivatives(system: System) -> tuple[sp.Symbol, ...]:
    return sp.symbols(f"d:{len(system.coordinates)}")


def _row(system: System, equation: Relation) -> dict[int, sp.Expr]:
    """For each field in it, the operator as a polynomial."""
    terms, row = linear_terms(equation.expression), dict[int, sp.Expr]()
    if not terms:
        raise system.error(equation.place, "there is no exact kernel, since this is not linear", _INSTEAD)
    if any(varies_by_point(coefficient) for _, coefficient in terms):
        raise system.error(equation.place, "there is no exact kernel, since a coefficient varies", _INSTEAD)
    if equation.expression.xreplace({jet.symbol: sp.S.Zero for jet in jets_in(equation.expression)}) != 0:
        raise system.error(equation.place, "there is no exact kernel, since this has a source", _INSTEAD)
    for jet, coefficient in terms:
        nested = any(
            power.base.is_Add and not abs(power.exp) <= 2
            for power in coefficient.atoms(sp.Pow)
            if power.exp.is_number
        )
        if nested or sp.count_ops(coefficient) > _MOST_OPERATIONS:
            raise system.error(
                equation.place, "no exact kernel is sought for so long a coefficient", _INSTEAD
            )
        powers = (d**order for d, order in zip(_derivatives(system), jet.orders, strict=True))
        row[jet.field] = row.get(jet.field, 0) + coefficient * sp.Mul(*powers)
    return row


def _group(system: System, fields: tuple[int, ...], rows: dict[Relation, dict[int, sp.Expr]]) -> Group:
    matrix, d = (
        [[row.get(field, sp.S.Zero) for field in fields] for row in rows.values()],
        _derivatives(system),
    )
    parameters = sp.Matrix(matrix).free_symbols - set(d)
    few = len(matrix) <= 1 or (len(d) > 1 and len(parameters) <= _MOST_PARAMETERS)
    if few and max(len(fields), len(matrix)) <= _MOST_FIELDS:
        if columns := _potentials(matrix, len(fields), d):
            return Group(fields, columns, "free", {})
        for k, last in enumerate(matrix):
            columns = _potentials(matrix[:k] + matrix[k + 1 :], len(fields), d)
            if len(columns) == 1:
                operator = sp.expand(sum(a * b for a, b in zip(last, columns[0], strict=True)))
                if known := _known(system, sp.Poly(operator, *d)):
                    return Group(fields, columns, *known)
    raise system.error(next(iter(rows)).place, "no exact kernel is known for this", f"{_KNOWN} {_INSTEAD}")


def _potentials(matrix: list[list[sp.Expr]], count: int, d: tuple[sp.Symbol, ...]) -> tuple[Column, ...]:
    """The solutions by Cramer's rule on each subset of the fields, which together favour no direction.

    There are none if the minors share a factor, since the potentials would then miss some solutions.
    """
    if not matrix:
        return tuple(map(tuple, sp.eye(count).tolist()))
    # Coefficients are hidden behind symbols, so that the arithmetic stays among polynomials.
    parts = {c for row in matrix for each in row for c in sp.Poly(each, *d).coeffs() if not c.is_Rational}
    hidden = {
        part: sp.Dummy()
        for part in sorted(parts, key=sp.default_sort_key)
        if part.is_number or not part.is_polynomial()
    }
    whole = DomainMatrix.from_Matrix(sp.Matrix(matrix).xreplace(hidden))
    rank, columns, minors = whole.rank(), list[Column](), list[sp.Expr]()
    shown = {symbol: part for part, symbol in hidden.items()}
    for rows, kept in product(combinations(range(len(matrix)), rank), combinations(range(count), rank + 1)):
        column = [sp.S.Zero] * count
        for place, j in enumerate(kept):
            minor = whole.extract(rows, [k for k in kept if k != j]).det()
            column[j] = (-1) ** place * whole.domain.to_sympy(minor)
        minors += column
        if any(column):
            common = sp.gcd_list(column)
            common *= -1 if sp.cancel(next(filter(None, column)) / common).could_extract_minus_sign() else 1
            columns.append(tuple(sp.cancel(each / common).xreplace(shown) for each in column))
    return () if not minors or sp.gcd_list(minors).has(*d) else tuple(dict.fromkeys(columns))


def _known(system: System, operator: sp.Poly) -> tuple[str, dict[int, sp.Expr]] | None:
    """The family and scales of an operator that is Laplace's or Helmholtz's within the parameters' bounds."""
    terms = operator.as_dict(native=False)
    level = terms.pop((0,) * len(operator.gens), None)
    if not terms or any(sorted(orders)[-1] != 2 or sum(orders) != 2 for orders in terms):
        return None
    squares = {orders.index(2): (level or next(iter(terms.values()))) / c for orders, c in terms.items()}
    signed = {
        parameter_symbol(k): sp.Dummy(positive=True) if p.lower >= 0 else sp.Dummy(real=True, nonzero=True)
        for k, p in enumerate(system.parameters)
    }
    if not all(square.xreplace(signed).is_positive for square in squares.values()) or len(terms) < 2 - bool(
        level
    ):
        return None
    return "waves" if level else "harmonic", {axis: sp.sqrt(squares[axis]) for axis in sorted(squares)}


def _potential(algebra: Algebra, group: Group, label: str) -> sp.Expr:
    def hyper(name: str, kind: str, axis: int | None = None) -> sp.Expr:
        return algebra.hyperparameter(f"{label}.{name}", kind, group.fields, axis)

    scales = {axis: algebra.constant(scale) for axis, scale in group.scales.items()}
    if group.family == "harmonic":
        kernel = sp.S.Zero
        for axis in scales:
            extent = hyper("extent", "extent", axis)
            for side, sign in ("lower", 1), ("upper", -1):
                variance, depth = (hyper(f"{side}.{kind}", kind, axis) for kind in ("variance", "depth"))
                kernel += variance * _face(algebra, scales, axis, sign, extent, depth)
    else:
        kernel = hyper("variance", "variance")
    if group.family == "waves":
        kernel *= families.waves(algebra, [algebra.gap(axis, scale) for axis, scale in scales.items()])
        for k, field in enumerate(group.fields):
            used = max(sp.Poly(c[k], *_derivatives(algebra.system)).total_degree() for c in group.columns)
            algebra.limits.append(Limit(field, tuple(scales), families.BESSEL_ORDER - used, "exact"))
    free = [axis for axis in range(len(algebra.system.coordinates)) if axis not in scales]
    squares = [algebra.gap(axis, 1 / hyper("length", "length", axis)) ** 2 for axis in free]
    return kernel * families.exponential(algebra, sp.Add(*squares))


def _face(
    algebra: Algebra, scales: dict[int, sp.Expr], axis: int, sign: int, extent: sp.Expr, depth: sp.Expr
) -> sp.Expr:
    """The field of random dipoles on a plane that lies `depth` beyond one face of the box."""
    inside = algebra.step(sign * (sp.Symbol(f"y{axis}") + sp.Symbol(f"z{axis}")) / 2 + extent)
    algebra.chain(inside, sp.S.One, extent)
    algebra.atom(inside, {(side, axis): sp.Rational(sign, 2) for side in ("left", "right")})
    height = algebra.chain(algebra.step(1 + inside * algebra.fixed(1 / depth)), sp.S.One, inside / depth)
    gaps = [algebra.gap(d, scale / (2 * depth * scales[axis])) for d, scale in scales.items() if d != axis]
    return families.poisson(algebra, height, gaps)


def _applied(algebra: Algebra, operator: sp.Expr, side: str, kernel: sp.Expr) -> sp.Expr:
    total = sp.S.Zero
    for orders, coefficient in _terms(algebra.system, operator):
        term = kernel
        for axis in (axis for axis, order in enumerate(orders) for _ in range(order)):
            term = sp.expand(algebra.slopes(term)[side, axis])
        total += algebra.constant(coefficient) * term
    return total


def _terms(system: System, operator: sp.Expr) -> Iterable[tuple[Orders, sp.Expr]]:
    return sp.Poly(operator, *_derivatives(system)).terms() if operator != 0 else ()


def _described(system: System, group: Group, label: str) -> list[str]:
    names = {parameter_symbol(k): sp.Symbol(p.name) for k, p in enumerate(system.parameters)}
    along = ", ".join(system.coordinates[axis].name for axis in group.scales)
    kind = {
        "free": "has the kernel 'se'",
        "harmonic": f"is harmonic in {along}: a sum of Poisson kernels, one for each face of a box",
        "waves": f"is a sum of plane waves from all directions in {along}",
    }[group.family]
    lines = [f"{label}: each potential {kind}."]
    for k, field in enumerate(group.fields):
        terms = [
            coefficient.xreplace(names) * sp.Symbol(system.subscripted(f"potential{number}", orders))
            for number, column in enumerate(group.columns, 1)
            for orders, coefficient in _terms(system, column[k])
        ]
        lines.append(f"{system.fields[field]} = {sp.Add(*terms)}".replace("**", "^"))
    return lines
