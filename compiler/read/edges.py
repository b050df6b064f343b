"""The shape of the domain inside its box: each `where`, and the curved edges on which conditions hold."""

from collections.abc import Sequence

import sympy as sp

from pdekern.compiler.calculus import Call
from pdekern.compiler.read.arithmetic import check_count
from pdekern.compiler.read.declarations import place_of
from pdekern.compiler.read.expressions import RESCALE, Evaluator, Normal
from pdekern.compiler.read.regions import is_curved
from pdekern.compiler.system import Relation, axes_of, givens_in, jets_in, parameter_symbol
from pdekern.grammar import tree
from pdekern.grammar.tree import Node, Span

_LENGTHS = ("x", "y", "z", "r")  # coordinates in which a gradient points along the normal


class Shape:
    def __init__(self, statements: Sequence[Node], evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self.wheres: list[Relation] = []
        self.edges: list[Relation] = []
        for test in (test for s in statements if isinstance(s, tree.Where) for test in s.tests):
            level = self._inside(test)
            for where in self.wheres:
                other = where.expression
                if _offset(other, level) == 0 or (_excludes(other, level) and _excludes(level, other)):
                    raise test.span.error(
                        f"this repeats or contradicts '{where.name}'", "Remove or correct one of the two."
                    )
            self.wheres.append(Relation(test.span.text, level, place_of(test.span)))

    def edge(self, tests: Sequence[tree.Test]) -> int | None:
        """Which of `edges` the tests after an `at` name, if they name a curved one."""
        curved = [test for test in tests if is_curved(test, self._evaluator)]
        for test in curved:
            if (
                not _is_edge(test)
                or test is not curved[0]
                or any(isinstance(t, tree.Boundary) for t in tests)
            ):
                raise test.span.error(
                    "a place takes one test on several coordinates, and that one has '='",
                    "Bound the edge by single coordinates: at x^2 + y^2 = 1 and y > 0, or: at edge(lake)",
                )
        if not curved:
            return None
        span, level = curved[0].span, self._level(curved[0], "a place after 'at'")
        for where in self.wheres:
            if _excludes(where.expression, level):
                raise span.error(
                    f"'{span.text}' is outside the domain, where {where.name}", "Correct it, or the 'where'."
                )
        if not (edge := _parallel(level, self.edges)):
            wall = _parallel(level, self.wheres)
            edge = Relation(span.text, wall.expression if wall else level, place_of(span))
            self.edges.append(edge)
        return self.edges.index(edge)

    def has_gradient(self, edge: int | None) -> bool:
        """Whether an edge's normal follows from a `where` that is one formula."""
        level = None if edge is None else self.edges[edge].expression
        return level is not None and not givens_in(level) and bool(_parallel(level, self.wheres))

    def normal(self, edge: int, span: Span) -> Normal:
        """The unit gradient in space of the `where` that an edge bounds."""
        evaluator, level = self._evaluator, self.edges[edge].expression
        if not _parallel(level, self.wheres):
            raise span.error(
                f"'dn' needs a 'where' with the edge {self.edges[edge].name}, to tell which way is out",
                "Write the two with the same sides: 'where x^2 + y^2 <= 1' and 'at x^2 + y^2 = 1'.",
            )
        coordinates = evaluator.names.coordinates
        axes = [axis for axis in axes_of(level) if coordinates[axis] != "t"]
        if not axes or (len(axes) > 1 and any(coordinates[axis] not in _LENGTHS for axis in axes)):
            raise span.error(
                f"'dn' on a curved edge works over the lengths {', '.join(_LENGTHS)}",
                "Write the normal derivative out, as in: x*u_x + y*u_y",
            )
        gradient = {axis: evaluator.differentiate(level, axis, span) for axis in axes}
        square = sp.Add(
            *(evaluator.arithmetic.power(part, sp.Integer(2), span) for part in gradient.values())
        )
        scale = evaluator.arithmetic.power(square, -sp.S.Half, span)
        return {axis: scale * part for axis, part in gradient.items()}

    def _inside(self, test: tree.Test) -> sp.Expr:
        """A level that is at most zero where the test holds."""
        if isinstance(test, tree.Either):
            check_count(sum(len(option.tests) for option in test.options), test.span)
            levels = [sp.Max(*map(self._inside, option.tests), evaluate=False) for option in test.options]
            return sp.Min(*levels, evaluate=False)
        if _is_edge(test):
            raise test.span.error(
                "a 'where' with '=' leaves no inside",
                "Compare with <= or >=, as in: where x^2 + y^2 <= 1, or write: where inside(lake)",
            )
        return self._level(test, "a 'where'")

    def _level(self, test: tree.Test, role: str) -> sp.Expr:
        evaluator = self._evaluator
        if isinstance(test, tree.ShapeTest):
            return evaluator.shape(test)
        assert isinstance(test, tree.Comparison)
        level = evaluator.expression(test.left) - evaluator.expression(test.right)
        evaluator.deferred.check_pointwise(level, role, test.span)
        for index, name in enumerate(evaluator.names.parameters):
            if level.has(parameter_symbol(index)):
                raise test.span.error(
                    f"{role} cannot hold the parameter '{name}'",
                    f"Declare 'const {name} = ...' if it is known, or the 'domain' if it is a coordinate. "
                    + RESCALE.format(name=name),
                )
        names = list(evaluator.names.functions)
        images = (
            evaluator.names.kinds[names[g.function]] == "input" and len(g.axes) > 1 for g in givens_in(level)
        )
        if (
            jets_in(level)
            or evaluator.functionals.held(level)
            or level.has(Call)
            or not all(images)
            or not axes_of(level)
        ):
            raise test.span.error(
                f"{role} is a test on the coordinates, known numbers and masks only",
                "Write it as in: x^2 + y^2 <= 1",
            )
        return evaluator.arithmetic.checked(level, test.span)


def _is_edge(test: tree.Test) -> bool:
    return test.word == "edge" if isinstance(test, tree.ShapeTest) else getattr(test, "operator", "=") == "="


def _parallel(level: sp.Expr, others: Sequence[Relation]) -> Relation | None:
    """The first whose expression is a multiple of the level, and so is zero in the same places."""
    return next((r for r in others if _offset(r.expression, level) == 0), None)


def _excludes(where: sp.Expr, level: sp.Expr) -> bool:
    """Whether the places where a level is zero plainly lie outside a `where`."""
    return float(_offset(where, level) or 0) > 0


def _offset(first: sp.Expr, second: sp.Expr) -> sp.Expr | None:
    """The value of `first` where `second` is zero, if the two are written with the same terms."""
    term = next(term for term in sp.Add.make_args(second) if not term.is_number)
    coefficient, rest = term.as_coeff_Mul()
    factor = first.as_coefficients_dict().get(rest, sp.S.Zero) / coefficient
    offset = first - sp.Add(*(factor * term for term in sp.Add.make_args(second)))
    return offset if offset.is_number else None
