"""Statements that hold at a place: conditions, with `or` and `boundary` written out, and `let`s."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import sympy as sp

from pdekern.compiler.calculus import order_in
from pdekern.compiler.read.declarations import place_of
from pdekern.compiler.read.edges import Shape
from pdekern.compiler.read.expressions import Evaluator, Normal
from pdekern.compiler.read.functionals import Functional
from pdekern.compiler.read.regions import (
    Region,
    alternatives,
    check_limits,
    is_curved,
    moving_place,
    outward_normal,
    read_region,
    without,
)
from pdekern.compiler.system import (
    Coordinate,
    Function,
    Relation,
    coordinate_symbol,
    given_value,
    givens_in,
    jets_in,
)
from pdekern.errors import ModelError
from pdekern.grammar import tree

Placed = tuple[tree.Equation, Relation]


class Places:
    """`normals` holds the components of the outward normal, once a statement needs them from a mesh."""

    def __init__(
        self, coordinates: Sequence[Coordinate], shape: Shape, evaluator: Evaluator, equations: list[Relation]
    ) -> None:
        self._coordinates, self._shape, self._evaluator = coordinates, shape, evaluator
        self._space, self._equations = evaluator.names.space, equations
        self.normals: tuple[Function, ...] = ()

    def conditions(self, statements: Sequence[tree.Equation]) -> list[Placed]:
        """Those at `boundary` come last. On a box they are written out, face by face."""
        each = [replace(one, region=tests) for one in statements for tests in alternatives(one.region)]
        placed = [
            (one, r)
            for one in each
            if not _at_boundary(one)
            for r in self._conditions(one, self._region(one))
        ]
        for bounded in (True, False):  # a part of the boundary goes before the whole
            others = [relation for _, relation in placed]
            for one in (one for one in each if _at_boundary(one) and (len(one.region) > 1) == bounded):
                placed += [(one, relation) for relation in self._on_boundary(one, others)]
        return placed

    def lets(self, statement: tree.Let) -> Iterator[Relation]:
        """One for each of its real parts."""
        span, evaluator = statement.span, self._evaluator
        region, formulas, normal = _place_of_let(statement, self._coordinates, evaluator)
        # At a place that is a formula, it is its own name: a symbol for the value there.
        whole = replace(statement, value=statement.name) if formulas else statement
        for part, value in evaluator.parts(whole, normal).items():
            value = evaluator.deferred.away_from_switches(value, span)
            relation = Relation(statement.name.text + part, value, place_of(span), region)
            if integral := evaluator.functionals.folded(value):
                for limits in integral.limits:
                    check_limits(limits, region, self._coordinates[limits[0]], integral.span)
                integrand = evaluator.deferred.away_from_switches(integral.expression, span)
                outer, inner = (*integral.limits, None)[:2]
                relation = replace(
                    relation,
                    expression=evaluator.arithmetic.checked(integrand, span),
                    integral=outer,
                    inner=inner,
                )
            yield relation

    def _region(self, statement: tree.Equation | tree.Let) -> Region:
        return read_region(statement.region, self._coordinates, self._evaluator)

    def _conditions(self, statement: tree.Equation, region: Region) -> Iterator[Relation]:
        evaluator, span, edge = self._evaluator, statement.span, self._shape.edge(statement.region)
        dn, boundary = _dn_in(statement), _at_boundary(statement) and bool(self._shape.wheres)
        normal = self._normal(region, edge, boundary, dn.span) if dn else None
        for part, value in evaluator.parts(statement, normal).items():
            if edge is not None or boundary or any(a in self._space and lo == up for a, lo, up in region):
                evaluator.deferred.check_no_delta(value, "a condition on the boundary", span)
            relation = relation_of(statement, part, evaluator.deferred.away_from_switches(value, span))
            yield replace(relation, region=region, edge=edge, boundary=boundary)

    def _normal(self, region: Region, edge: int | None, boundary: bool, span: tree.Span) -> Normal:
        shape, coordinates = self._shape, self._coordinates
        walls = [(coordinates[a], lower) for a, lower, upper in region if lower == upper and a in self._space]
        inner_wall = len(walls) == 1 and walls[0][1] not in (walls[0][0].lower, walls[0][0].upper)
        meshed = boundary or (inner_wall if edge is None else not shape.has_gradient(edge))
        if not (meshed and shape.wheres and len(self._space) > 1):
            return outward_normal(
                region, coordinates, span, None if edge is None else shape.normal(edge, span)
            )
        self.normals = tuple(
            Function(f"n.{coordinates[a].name}", "normal", (), place_of(span)) for a in self._space
        )
        first = len(self._evaluator.names.functions)
        return {a: given_value(k, (), len(coordinates)).symbol for k, a in enumerate(self._space, first)}

    def _on_boundary(self, statement: tree.Equation, others: list[Relation]) -> list[Relation]:
        bounds = self._region(statement)
        if not self._space or any(lower == upper for _, lower, upper in bounds):
            raise statement.span.error(
                "'boundary' is that in space, at all times", "Bound it by inequalities: at boundary and y > 0"
            )
        if self._shape.wheres:
            return list(self._conditions(statement, bounds))
        found = []
        for relation in (
            r for face in self._faces(statement, bounds) for r in self._conditions(statement, face)
        ):
            regions = [relation.region]
            for other in others:
                if other.edge is None and self._leads(other) & self._leads(relation):
                    regions = [rest for region in regions for rest in without(region, other.region)]
            found += [replace(relation, region=region) for region in regions if self._has_extent(region)]
        if not found:
            raise statement.span.error(
                "other conditions leave none of the boundary to this one", "Remove it."
            )
        return found

    def _faces(self, statement: tree.Equation, bounds: Region) -> Iterator[Region]:
        for axis in (axis for axis in self._space if not self._coordinates[axis].periodic):
            coordinate = self._coordinates[axis]
            if coordinate.lower is None or coordinate.upper is None:
                raise _no_range(statement, coordinate.name)
            lower, upper = next(((lo, up) for a, lo, up in bounds if a == axis), (-math.inf, math.inf))
            for end in (coordinate.lower, coordinate.upper):
                beyond = math.isfinite(end) and not lower < end < upper
                if not beyond and lower <= end <= upper and not (end == 0 and self._is_radius(axis)):
                    yield tuple(sorted([(axis, end, end), *(own for own in bounds if own[0] != axis)]))

    def _is_radius(self, axis: int) -> bool:
        """Whether its zero is an axis or a centre, and so no boundary."""
        powers = (power for equation in self._equations for power in equation.expression.atoms(sp.Pow))
        pole = any(power.base == coordinate_symbol(axis) and power.exp.is_negative for power in powers)
        return pole or self._coordinates[axis].name == "r"

    def _has_extent(self, region: Region) -> bool:
        ranges = [(self._coordinates[axis], lower, upper) for axis, lower, upper in region if lower < upper]
        return all(
            c.lower is None or c.upper is None or (lo < c.upper and up > c.lower) for c, lo, up in ranges
        )

    def _leads(self, relation: Relation) -> set[tuple[str, int]]:
        """What a condition is on: the fields of its highest derivatives, or else its functions."""
        jets, order = jets_in(relation.expression), order_in(relation.expression, self._space)
        fields = {("field", jet.field) for jet in jets if order_in(jet.symbol, self._space) == order}
        return fields or {("function", given.function) for given in givens_in(relation.expression)}


def define_placed(coordinates: Sequence[Coordinate], evaluator: Evaluator) -> None:
    """Gives the evaluator each `let` that is read at a place, so that other statements can use it."""
    for let in evaluator.pending:
        region, formulas, normal = _place_of_let(let, coordinates, evaluator)
        places = tuple(sorted(({axis: place for axis, place, _ in region} | formulas).items()))

        def placed(part: sp.Expr, places: tuple = places, span: tree.Span = let.name.span) -> sp.Expr:
            return evaluator.functionals.symbol(Functional(part, span, places)) if places else part

        evaluator.define(let, placed, normal)


def _place_of_let(
    let: tree.Let, coordinates: Sequence[Coordinate], evaluator: Evaluator
) -> tuple[Region, dict[int, sp.Expr], Normal | None]:
    """The coordinates that it sets to numbers, those that it sets to formulas, and any normal there."""
    formulas = {test: found for test in let.region if (found := moving_place(test, coordinates, evaluator))}
    tests = [test for test in let.region if test not in formulas]
    plain = all(isinstance(test, tree.Comparison) and not is_curved(test, evaluator) for test in tests)
    region = read_region(tests, coordinates, evaluator) if plain else ()
    axes = [axis for axis, *_ in (*region, *formulas.values())]
    if not plain or any(lower != upper for _, lower, upper in region) or len(set(axes)) < len(axes):
        raise let.span.error(
            "a 'let' is read at a place, not over a range or a curve",
            "After its 'at', set single coordinates with '=', each once.",
        )
    dn = _dn_in(let)
    return (
        region,
        dict(formulas.values()),
        outward_normal(region, coordinates, dn.span, None) if dn and let.region else None,
    )


def relation_of(statement: tree.Equation, part: str, value: sp.Expr) -> Relation:
    name = statement.span.text.rstrip() + f" [{part[1:]}]" if part else statement.span.text
    return Relation(name, value, place_of(statement.span), part=part)


def _at_boundary(statement: tree.Equation) -> bool:
    return any(isinstance(test, tree.Boundary) for test in statement.region)


def _dn_in(statement: tree.Node) -> tree.Call | None:
    return next((n for n in statement.walk() if isinstance(n, tree.Call) and n.function == "dn"), None)


def _no_range(statement: tree.Equation, name: str) -> ModelError:
    return statement.span.error(
        f"'boundary' needs to know where {name} ends", f"Declare its range, as in: domain {name} in [0, 1]"
    )
