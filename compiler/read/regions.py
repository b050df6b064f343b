"""What follows `at`: the part of the domain where a condition holds or a `let` is read."""

import math
from collections.abc import Sequence

import sympy as sp

from pdekern.compiler.calculus import Call
from pdekern.compiler.read.arithmetic import check_count
from pdekern.compiler.read.expressions import RESCALE, Evaluator, Normal
from pdekern.compiler.system import Coordinate, axes_of, givens_in, jets_in
from pdekern.grammar import tree
from pdekern.grammar.tree import Node, Span

Region = tuple[tuple[int, float, float], ...]


def is_curved(test: tree.Test, evaluator: Evaluator) -> bool:
    """Whether a test ties coordinates together, as on a curved, slanted or moving edge."""
    return isinstance(test, tree.ShapeTest) or len(evaluator.axes_in(test)) > 1


def alternatives(tests: Sequence[tree.Test]) -> list[tuple[tree.Test, ...]]:
    """The places that tests name, each with no `or` left in it."""
    found: list[tuple[tree.Test, ...]] = [()]
    for test in tests:
        options: list[tuple[tree.Test, ...]] = [(test,)]
        if isinstance(test, tree.Either):
            options = [each for option in test.options for each in alternatives(option.tests)]
        check_count(len(found) * len(options), test.span)
        found = [before + option for before in found for option in options]
    return found


def without(region: Region, other: Region) -> list[Region]:
    """What is left of a region outside another that fixes the same coordinates."""
    bounds, left = {axis: (lower, upper) for axis, lower, upper in region}, []
    for axis, first, last in other:
        lower, upper = bounds.get(axis, (-math.inf, math.inf))
        if (first, last) != (lower, upper) and max(lower, first) >= min(upper, last):
            return [region]
        left += [bounds | {axis: ends} for ends in ((lower, first), (last, upper)) if ends[0] < ends[1]]
        bounds[axis] = max(lower, first), min(upper, last)
    return [tuple((axis, *each[axis]) for axis in sorted(each)) for each in left]


def read_region(
    tests: Sequence[tree.Test], coordinates: Sequence[Coordinate], evaluator: Evaluator
) -> Region:
    """The bounds on each coordinate named, by axis. A side that no test bounds is infinite."""
    bounds: dict[int, tuple[float, float]] = {}
    for test in (t for t in tests if isinstance(t, tree.Comparison) and not is_curved(t, evaluator)):
        axis, lower, upper = _read_test(test, evaluator)
        coordinate = coordinates[axis]
        _check_inside(coordinate, lower, upper, test)
        if axis in bounds:
            before = bounds[axis]
            lower, upper = max(lower, before[0]), min(upper, before[1])
            if not lower < upper:
                raise test.span.error(
                    f"this repeats or contradicts an earlier test on '{coordinate.name}'",
                    "Give each place a statement of its own.",
                )
        bounds[axis] = lower, upper
    if tests and all(isinstance(test, tree.Comparison) and test.operator != "=" for test in tests):
        raise (
            tests[0]
            .span.through(tests[-1].span)
            .error(
                "'at' must fix at least one coordinate",
                "Write it as in: at t = 0 and x < 1. For a term in part of the domain, use if(...).",
            )
        )
    return tuple((axis, *bounds[axis]) for axis in sorted(bounds))


def moving_place(
    test: tree.Test, coordinates: Sequence[Coordinate], evaluator: Evaluator
) -> tuple[int, sp.Expr] | None:
    """The axis and the formula of `z = z2`, if its right side is no plain number."""
    names = evaluator.names
    if not (isinstance(test, tree.Comparison) and test.operator == "="):
        return None
    name, held = tree.ungrouped(test.left), [n.text for n in test.right.walk() if isinstance(n, tree.Name)]
    if not (isinstance(name, tree.Name) and name.text in names.coordinates) or "inf" in held:
        return None
    if any(not names.split(text) for text in held if text != "pi"):
        return None
    axis, place = names.coordinates.index(name.text), evaluator.expression(test.right)
    if place.is_number:
        return None
    functions = [names.kinds[list(names.functions)[given.function]] for given in givens_in(place)]
    stray = (
        jets_in(place)
        or evaluator.functionals.held(place)
        or place.has(Call)
        or "unknown function" in functions
    )
    if stray or set(axes_of(place)) & {axis, *names.space}:
        raise test.right.span.error(
            "the place of a 'let' may hold parameters, consts, inputs and the time, and nothing else",
            f"Write it as in: at {name.text} = depth",
        )
    if coordinates[axis].lower is None:
        raise test.span.error(
            f"a place that is a formula needs a declared range of {name.text}",
            f"Declare one, as in: domain {name.text} in [0, 1]",
        )
    return axis, place


def outward_normal(
    region: Region, coordinates: Sequence[Coordinate], span: Span, curved: Normal | None
) -> Normal:
    """The normal of the one edge in space on which a region lies: a face of the box, or the curved one."""
    normals = [
        {axis: sp.Integer(-1 if lower == coordinates[axis].lower else 1)}
        for axis, lower, upper in region
        if lower == upper
        and lower in (coordinates[axis].lower, coordinates[axis].upper)
        and coordinates[axis].name != "t"
        and not coordinates[axis].periodic
    ] + ([curved] if curved else [])
    if not normals:
        raise span.error(
            "'dn' needs a place at an end of a declared range in space, to tell which way is out",
            "Declare the range, as in 'domain x in [0, 1]', or write the derivative with its sign: -u_x.",
        )
    if len(normals) > 1:
        raise span.error("a corner has no single outward normal", "Write the derivative meant: u_x or u_y.")
    return normals[0]


def check_limits(
    limits: tuple[int, float, float], region: Region, coordinate: Coordinate, span: Span
) -> None:
    """Those of an integral."""
    name, first, last = coordinate.name, coordinate.lower, coordinate.upper
    if any(axis == limits[0] for axis, _, _ in region):
        raise span.error(f"'{name}' is both integrated over and fixed by 'at'", "Remove one of the two.")
    if first is not None and last is not None and not first <= limits[1] < limits[2] <= last:
        raise span.error(
            f"this integral reaches outside the domain, where {name} runs from {first!r} to {last!r}",
            "Correct the limits, or widen the range in 'domain'.",
        )


def _read_test(test: tree.Comparison, evaluator: Evaluator) -> tuple[int, float, float]:
    names = evaluator.names
    for side, other in ((test.left, test.right), (test.right, test.left)):
        name = tree.ungrouped(side)
        if (
            isinstance(name, tree.Name)
            and name.text in names.coordinates
            and not _held(other, names.coordinates)
        ):
            value = evaluator.number(other, "a place after 'at'", RESCALE)
            axis = names.coordinates.index(name.text)
            if test.operator == "=":
                return axis, value, value
            lower, upper = (-math.inf, value) if side is test.left else (value, math.inf)
            if lower == upper:
                raise test.span.error(f"no value of '{name.text}' passes this test", "Write '=' for a limit.")
            return axis, lower, upper
    if not evaluator.axes_in(test) and isinstance(test.left, tree.Name):
        raise names.not_a_coordinate(test.left.text, test.left.span)
    raise test.span.error(
        "a place compares one coordinate, on its own, with a number", "Write it as in: at x = 0 and y < 0.5"
    )


def _held(node: Node, coordinates: Sequence[str]) -> set[str]:
    return {part.text for part in node.walk() if isinstance(part, tree.Name) and part.text in coordinates}


def _check_inside(coordinate: Coordinate, lower: float, upper: float, test: tree.Comparison) -> None:
    first, last = coordinate.lower, coordinate.upper
    if first is None or last is None:
        return
    if not (first <= lower <= last if lower == upper else lower < last and upper > first):
        raise test.span.error(
            f"'{test.span.text}' is outside the domain, "
            f"where {coordinate.name} runs from {first!r} to {last!r}",
            "Correct the place, or widen the range in 'domain'.",
        )
