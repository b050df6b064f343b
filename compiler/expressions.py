"""Expression nodes to SymPy, with constants and `let` names substituted and derivatives carried out."""

import difflib
import graphlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from pdekern.compiler.arithmetic import EXTREMES, FUNCTIONS, Arithmetic, check_count, order_too_high
from pdekern.compiler.names import CALLABLE, RESERVED, Names
from pdekern.compiler.system import MAX_ORDER, Jet, coordinate_symbol, parameter_symbol
from pdekern.errors import ModelError
from pdekern.grammar import tree
from pdekern.grammar.tokens import DEFAULT_COORDINATES
from pdekern.grammar.tree import Node, Span

RESCALE = (
    "Otherwise rescale so that the place is a number: "
    "with x = {name}*s, x = {name} becomes s = 1 and u_x becomes u_s/{name}."
)
_RADIAL_FORMS = (
    "Write it out: u_rr + u_r/r for a cylinder (plus u_zz and u_phi_phi/r^2), u_rr + 2*u_r/r for a sphere."
)
_OTHER_SPELLINGS = {
    "arctan": "atan",
    "pow": "a^b",
    "heaviside": "if(x > 0, 1, 0)",
    "sign": "if(x < 0, -1, 1)",
}

Vector = tuple[sp.Expr, ...]  # a component for each of x, y, z that the model has


@dataclass(frozen=True)
class Normal:
    """The outward normal where a condition holds."""

    axis: int
    sign: int


class Evaluator:
    def __init__(self, names: Names, statements: Sequence[Node]) -> None:
        self.names = names
        self._arithmetic = Arithmetic()
        self._normal: Normal | None = None
        self._values: dict[str, sp.Expr] = {
            **{name: coordinate_symbol(i) for i, name in enumerate(names.coordinates)},
            **{name: parameter_symbol(i) for i, name in enumerate(names.parameters)},
            **{name: Jet(i, (0,) * len(names.coordinates)).symbol for i, name in enumerate(names.fields)},
        }
        self._definitions = {s.name.text: s for s in statements if isinstance(s, tree.Const | tree.Let)}
        for definition in self._in_order_of_need():
            name = definition.name.text
            if isinstance(definition, tree.Const):
                self._values[name] = self._constant(
                    definition.value, "a 'const'", f"Otherwise write 'let {name} = ...'."
                )
            elif not definition.region:
                self._values[name] = self.expression(definition.value)

    def expression(self, node: Node, normal: Normal | None = None) -> sp.Expr:
        self._normal = normal
        return self._scalar(node)

    def number(self, node: Node, role: str, otherwise: str = "") -> float:
        """A known number, which may be `inf`. `otherwise` advises on an unknown `{name}` in it."""
        match tree.ungrouped(node):
            case tree.Name(text="inf"):
                return math.inf
            case tree.Negation(operand=operand):
                return 0.0 - self.number(operand, role, otherwise)
        return float(self._constant(node, role, otherwise))

    def _in_order_of_need(self) -> list[tree.Const | tree.Let]:
        needs = {}
        for name, definition in self._definitions.items():
            used = (self.names.split(n.text) for n in definition.value.walk() if isinstance(n, tree.Name))
            needs[name] = [found.base for found in used if found and found.base in self._definitions]
        try:
            return [self._definitions[name] for name in graphlib.TopologicalSorter(needs).static_order()]
        except graphlib.CycleError as failure:
            cycle = failure.args[1][::-1]
            raise self._definitions[cycle[0]].name.span.error(
                f"'{cycle[0]}' is defined through itself: {' -> '.join(cycle)}",
                "Break the circle, or make it a 'field' with an equation.",
            ) from None

    def _constant(self, node: Node, role: str, otherwise: str) -> sp.Expr:
        for name in (n for n in node.walk() if isinstance(n, tree.Name) and n.text not in RESERVED):
            text, kind = name.text, self.names.kinds.get(name.text)
            if text in self._values and self._values[text].is_number:
                continue
            before = node.span.up_to(name.span).text.strip()
            fix = f"Declare 'const {text} = ...' if it is known. {otherwise.format(name=text)}".strip()
            if kind is None and before[-1:].isdigit():
                fix = f"Units are not read: write {before}, and put the unit in a comment after #."
            elif kind not in (None, "parameter", "let"):
                fix = "Write a number or a 'const'."
            what = f"is a {kind}" if kind else "is not a 'const'"
            raise name.span.error(f"{role} must be a known number, but '{text}' {what}", fix)
        return self.expression(node)

    def _scalar(self, node: Node) -> sp.Expr:
        value = self._value(node)
        if isinstance(value, tuple):
            raise node.span.error(
                f"'{node.span.text}' is a vector, where one value is needed",
                "Put it inside div(...), or write a component such as u_x.",
            )
        return value

    def _value(self, node: Node) -> sp.Expr | Vector:
        try:
            value = self._unchecked(node)
        except (ArithmeticError, ValueError) as failure:  # how SymPy and mpmath give up on a number
            raise node.span.error(
                f"the numbers in '{node.span.text}' cannot be worked out", "Write their value instead."
            ) from failure
        for part in value if isinstance(value, tuple) else (value,):
            self._arithmetic.checked(part, node.span)
        return value

    def _unchecked(self, node: Node) -> sp.Expr | Vector:
        match node:
            case tree.Number(value=value):
                return sp.Rational(value.numerator, value.denominator)
            case tree.Name():
                return self._name(node)
            case tree.Group(inner=inner):
                return self._value(inner)
            case tree.Negation(operand=operand):
                return self._product([sp.S.NegativeOne, self._value(operand)], node.span)
            case tree.Divisor(operand=operand):
                return self._arithmetic.power(self._scalar(operand), sp.S.NegativeOne, node.span)
            case tree.Product(factors=factors):
                return self._product([self._value(factor) for factor in factors], node.span)
            case tree.Sum():
                return self._sum(node)
            case tree.Power():
                return self._power(node)
            case tree.Choice():
                return self._choice(node)
            case tree.Derivative():
                return self._derivative(node)
        assert isinstance(node, tree.Call)
        return self._call(node)

    def _name(self, name: tree.Name) -> sp.Expr:
        text = name.text
        if text == "pi":
            return sp.pi
        if text == "inf":
            raise name.span.error(
                "'inf' may only be an end of a range, or a place after 'at'", "Write a finite number."
            )
        if text in RESERVED:
            raise name.span.error(
                f"'{text}' is a function, so its bracket must touch it",
                f"Write {text}(x), or choose another name for a quantity.",
            )
        base, by = self.names.resolve(name)
        if base not in self._values:
            raise name.span.error(
                f"'{base}' is a value at one place, so it cannot be used in an expression",
                "Write the whole expression before one 'at'.",
            )
        value = self._values[base]
        for coordinate in by:
            value = self._arithmetic.derivative(value, self.names.coordinates.index(coordinate), name.span)
        return value

    def _sum(self, node: tree.Sum) -> sp.Expr | Vector:
        terms = [self._value(term) for term in node.terms]
        vectors = [term for term in terms if isinstance(term, tuple)]
        if not vectors:
            return self._arithmetic.combine(sp.Add, terms, node.span)
        if len(vectors) < len(terms):
            raise node.span.error(
                "this adds a vector to a single value", "Write out the components: u_x, u_y."
            )
        return tuple(
            self._arithmetic.combine(sp.Add, parts, node.span) for parts in zip(*vectors, strict=True)
        )

    def _product(self, factors: list[sp.Expr | Vector], span: Span) -> sp.Expr | Vector:
        vectors = [factor for factor in factors if isinstance(factor, tuple)]
        scale = self._arithmetic.combine(sp.Mul, [f for f in factors if not isinstance(f, tuple)], span)
        if len(vectors) > 1:
            raise span.error("this multiplies two vectors", "Write the dot product out: u_x*v_x + u_y*v_y.")
        return tuple(scale * component for component in vectors[0]) if vectors else scale

    def _power(self, node: tree.Power) -> sp.Expr:
        base, exponent = node.base, tree.ungrouped(node.exponent).span.text
        if isinstance(base, tree.Name):
            if base.text in FUNCTIONS:
                raise node.span.error(
                    f"a power of the name '{base.text}' could mean several things",
                    f"Write {base.text}(x)^{exponent if exponent.isascii() else 2}.",
                )
            if base.text == "e" and "e" not in self.names.declared and "e" not in self.names.fields:
                raise node.span.error(
                    "'e' could be Euler's number or a parameter",
                    f"Write exp({exponent if exponent.isascii() else '...'}), or declare 'param e'.",
                )
        return self._arithmetic.power(self._scalar(base), self._scalar(node.exponent), node.span)

    def _choice(self, node: tree.Choice) -> sp.Expr:
        check_count(len(node.tests), node.span)
        tests = []
        for test in node.tests:
            if test.operator == "=":
                raise test.span.error(
                    "a test with '=' holds at single points only",
                    "Compare with < or >, or write a condition.",
                )
            sides = self._side_of_test(test.left), self._side_of_test(test.right)
            relation = sp.Lt if test.operator == "<" else sp.Le
            tests.append(relation(*sides, evaluate=all(side.is_number for side in sides)))
        return sp.Piecewise((self._scalar(node.then), sp.And(*tests)), (self._scalar(node.otherwise), True))

    def _side_of_test(self, node: Node) -> sp.Expr:
        value = self._scalar(node)
        symbols = value.free_symbols
        for name in self.names.parameters:
            if self._values[name] in symbols:
                fix = f"Declare 'const {name} = ...' if it is known. {RESCALE.format(name=name)}"
                if name in DEFAULT_COORDINATES and name not in self.names.declared:
                    fix = f"If '{name}' is a coordinate, declare it with 'domain'. {fix}"
                raise node.span.error(f"the test of an 'if' cannot hold the parameter '{name}'", fix)
        if value.has(sp.Piecewise):
            raise node.span.error(
                "the test of an 'if' cannot hold another 'if'",
                "Nest them in the values: if(a, if(b, 1, 2), 3).",
            )
        return value

    def _derivative(self, node: tree.Derivative) -> sp.Expr:
        axes = [self._axis(step) for step in node.steps]
        value = self._scalar(node.operand)
        for axis, step in zip(axes, node.steps, strict=True):
            if step.times > MAX_ORDER:
                raise order_too_high(node.span)
            for _ in range(step.times):
                value = self._arithmetic.derivative(value, axis, node.span)
        self._check_varies(node.operand, node.span)
        return value

    def _axis(self, step: tree.Step) -> int:
        coordinates = self.names.coordinates
        if step.coordinate is None:
            if self.names.has_domain and len(coordinates) == 1:
                return 0
            raise step.span.error(
                "a prime needs exactly one declared coordinate",
                f"Declare one, as in 'domain x', or write a subscript: u_{'x' * min(step.times, MAX_ORDER)}.",
            )
        if step.coordinate not in coordinates:
            raise self.names.not_a_coordinate(step.coordinate, step.span)
        return coordinates.index(step.coordinate)

    def _check_varies(self, operand: Node, span: Span) -> None:
        """`ΔH` or `dp/dx` of a constant would drop a term in silence."""
        name = tree.ungrouped(operand)
        kind = self.names.kinds.get(name.text) if isinstance(name, tree.Name) else None
        if kind in ("parameter", "const") or (kind == "coordinate" and span.text[0] in "Δ∆"):
            raise span.error(
                f"'{span.text}' reads as a derivative of a {kind}, which is zero",
                "Declare what is differentiated as a 'field', or declare the whole as a name of its own.",
            )

    def _call(self, node: tree.Call) -> sp.Expr | Vector:
        function, count = node.function, len(node.arguments)
        if function not in CALLABLE:
            raise self._not_a_function(node)
        if (count > 1) != (function in EXTREMES):
            needed, form = (
                ("two or more arguments", "a, b") if function in EXTREMES else ("one argument", "a")
            )
            raise node.span.error(f"'{function}' takes {needed}", f"Write {function}({form}).")
        if function in FUNCTIONS:
            return self._arithmetic.call(function, [self._scalar(a) for a in node.arguments], node.span)
        if not self.names.has_domain:
            raise node.span.error(
                f"'{function}' needs declared coordinates",
                "Add a line such as: domain t, x in [0, 1], y in [0, 1]",
            )
        self._check_varies(node.arguments[0], node.span)
        return self._normal_derivative(node) if function == "dn" else self._vector_calculus(node)

    def _normal_derivative(self, node: tree.Call) -> sp.Expr:
        normal = self._normal
        if normal is None:
            raise node.span.error(
                "'dn' has a meaning only on an edge", f"Use it in a condition: {node.span.text} = 0 at x = 0"
            )
        return normal.sign * self._arithmetic.derivative(
            self._scalar(node.arguments[0]), normal.axis, node.span
        )

    def _vector_calculus(self, node: tree.Call) -> sp.Expr | Vector:
        space = {name: axis for axis, name in enumerate(self.names.coordinates) if name != "t"}
        if not space or not space.keys() <= {"x", "y", "z"}:
            raise node.span.error(
                f"'{node.function}' works over x, y and z, but the coordinates are "
                + ", ".join(self.names.coordinates),
                _RADIAL_FORMS,
            )

        def along_each(components: Sequence[sp.Expr]) -> Vector:
            pairs = zip(components, space.values(), strict=True)
            return tuple(self._arithmetic.derivative(component, axis, node.span) for component, axis in pairs)

        operand = node.arguments[0]
        if node.function != "div":
            gradient = along_each([self._scalar(operand)] * len(space))
            return gradient if node.function == "grad" else sp.Add(*along_each(gradient))
        flux = self._value(operand)
        if not isinstance(flux, tuple):
            raise operand.span.error(
                f"'div' needs a vector, but '{operand.span.text}' is a single value",
                "Write div(k*grad(u)), or the components: d(a*u, x) + d(b*u, y).",
            )
        return sp.Add(*along_each(flux))

    def _not_a_function(self, node: tree.Call) -> ModelError:
        name, inside = node.function, ", ".join(argument.span.text for argument in node.arguments)
        similar = difflib.get_close_matches(name.lower(), (*CALLABLE, "if"), 1, 0.75)
        meant = _OTHER_SPELLINGS.get(name.lower(), similar[0] if similar else None)
        fixes = [f"Did you mean {meant}?"] if meant and name not in self.names.kinds else []
        if len(node.arguments) == 1:
            fixes.append(f"Write {name}*({inside}) for a product.")
        if self.names.split(name) and self.names.kinds.get(name) not in ("parameter", "const", "coordinate"):
            fixes.append(f"Write {name} with no arguments, and a value at a place as in: {name} = 0 at x = 0")
        else:
            fixes.append(f"The functions are: {' '.join(FUNCTIONS)}.")
        return node.span.error(f"'{name}(' reads as a call, but '{name}' is not a function", " ".join(fixes))
