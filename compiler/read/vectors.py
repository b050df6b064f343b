"""grad, div, curl and lap, over those of x, y and z that a model has."""

from collections.abc import Callable

import sympy as sp

from pdekern.compiler.read.names import Names
from pdekern.compiler.read.values import Operations, Value, mapped, shape_of
from pdekern.grammar import tree

_RADIAL_FORMS = (
    "Write it out: u_rr + u_r/r for a cylinder (plus u_zz and u_phi_phi/r^2), u_rr + 2*u_r/r for a sphere."
)


def require_in_order(names: Names, node: tree.Node) -> None:
    """Components could follow the declaration or the alphabet, so the two must agree."""
    space = [name for name in names.coordinates if name in ("x", "y", "z")]
    if space != sorted(space):
        raise node.span.error(
            f"it is unclear which component lies along {space[0]}",
            f"Declare the coordinates in the order {', '.join(sorted(space))}.",
        )


def vector_calculus(
    node: tree.Call, value: Value, names: Names, along: Callable[[Value, int], Value], operations: Operations
) -> Value:
    """`along` differentiates along an axis. The first index of a gradient is that of the derivative."""
    space, operand = names.space, node.arguments[0].span
    if not space or not {names.coordinates[axis] for axis in space} <= {"x", "y", "z"}:
        coordinates = ", ".join(names.coordinates)
        raise node.span.error(
            f"'{node.function}' works over x, y and z, but the coordinates are {coordinates}", _RADIAL_FORMS
        )
    if node.function == "grad":
        return operations.vector([along(value, axis) for axis in space])
    if node.function == "lap":
        return mapped(sp.Add, *(along(along(value, axis), axis) for axis in space))
    if node.function == "curl":
        require_in_order(names, node)
        if len(space) == 1 or len(shape_of(value)) > 1:
            raise node.span.error("'curl' needs a vector in two or three dimensions", "Write it out.")
        if len(space) == 2 and not isinstance(value, tuple):  # a stream function
            return along(value, space[1]), mapped(lambda part: -part, along(value, space[0]))
    if not isinstance(value, tuple):
        raise operand.error(
            f"'{node.function}' needs a vector, but '{operand.text}' is a single value",
            "Write div(k*grad(u)), or give the components: div((a*u, b*u)).",
        )
    if len(value) != len(space):
        raise operand.error(
            f"'{operand.text}' has {len(value)} components, and space has {len(space)} coordinates",
            "Give it one for each coordinate other than t.",
        )
    if node.function == "div":
        return mapped(sp.Add, *map(along, value, space))

    def turn(i: int, j: int) -> Value:
        return operations.add(
            along(value[j], space[i]), mapped(lambda part: -part, along(value[i], space[j]))
        )

    return turn(0, 1) if len(space) == 2 else (turn(1, 2), turn(2, 0), turn(0, 1))
