"""Expression nodes to SymPy, with constants and `let` names substituted and derivatives carried out."""

import graphlib
import math
from collections.abc import Sequence

import sympy as sp

from pdekern.compiler.read.arithmetic import FUNCTIONS, Arithmetic, check_count, order_too_high
from pdekern.compiler.read.calls import check_arguments, check_own_coordinates, check_varies, not_a_function
from pdekern.compiler.read.deferred import Deferred
from pdekern.compiler.read.names import CALLABLE, RESERVED, Names
from pdekern.compiler.system import (
    MAX_ORDER,
    Jet,
    axes_of,
    coordinate_symbol,
    given_value,
    givens_in,
    parameter_symbol,
)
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

Vector = tuple[sp.Expr, ...]  # a component for each of x, y, z that the model has
Normal = dict[int, sp.Expr]  # the outward unit normal where a condition holds, by axis


class Evaluator:
    def __init__(
        self, names: Names, statements: Sequence[Node], deferring: type[Deferred] = Deferred
    ) -> None:
        self.names = names
        self.arithmetic = Arithmetic()
        self.deferred = deferring(
            self.arithmetic, names.space, any(isinstance(s, tree.Where) for s in statements)
        )
        self._stepped = {
            name.text for s in statements if isinstance(s, tree.Input) and s.steps for name in s.names
        }
        self._normal: Normal | None = None
        self._values: dict[str, sp.Expr] = {
            **{name: coordinate_symbol(i) for i, name in enumerate(names.coordinates)},
            **{name: parameter_symbol(i) for i, name in enumerate(names.parameters)},
            **{name: Jet(i, (0,) * len(names.coordinates)).symbol for i, name in enumerate(names.fields)},
        }
        for index, (name, axes) in enumerate(names.functions.items()):
            self._values[name] = given_value(index, axes, len(names.coordinates)).symbol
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

    def differentiate(self, value: sp.Expr, axis: int, span: Span) -> sp.Expr:
        for given in givens_in(value):
            name = list(self.names.functions)[given.function]
            if name in self._stepped and axis in given.axes:
                raise span.error(
                    f"'{name}' is held in steps, so its derivative holds a delta function",
                    "Remove 'steps', or write 'lines' to join its values. For layers, use if(...).",
                )
        return self.deferred.derivative(value, axis, span)

    def shape(self, test: tree.ShapeTest) -> sp.Expr:
        """A distance that is negative where the test holds, or zero on the edge."""
        if self.names.kinds.get(test.shape) != "shape":
            raise test.span.error(
                f"'{test.shape}' is not a shape",
                f"Declare 'shape {test.shape}', and give its corners as an input.",
            )
        return -self._values[test.shape] if test.word == "outside" else self._values[test.shape]

    def axes_in(self, node: Node) -> set[int]:
        """The coordinates that a piece of text names, itself or through a `let`."""
        named = (self._values.get(part.text) for part in node.walk() if isinstance(part, tree.Name))
        return {axis for value in named if value is not None for axis in axes_of(value)}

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
            what = f"is {self.names.described(text)}" if kind else "is not a 'const'"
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
            self.arithmetic.checked(part, node.span)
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
                return self.arithmetic.power(self._scalar(operand), sp.S.NegativeOne, node.span)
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
        if self.names.kinds[base] == "shape":
            raise name.span.error(
                f"'{base}' is a shape, and has no value", f"Write if(inside({base}), a, b)."
            )
        if base not in self._values:
            raise name.span.error(
                f"'{base}' is a value at one place, so it cannot be used in an expression",
                "Write the whole expression before one 'at'.",
            )
        value = self._values[base]
        if by:
            check_varies(tree.Name(name.span, base), by, name.span, self.names)
        for coordinate in by:
            value = self.differentiate(value, self.names.coordinates.index(coordinate), name.span)
        return value

    def _sum(self, node: tree.Sum) -> sp.Expr | Vector:
        terms = [self._value(term) for term in node.terms]
        vectors = [term for term in terms if isinstance(term, tuple)]
        if not vectors:
            return self.arithmetic.combine(sp.Add, terms, node.span)
        if len(vectors) < len(terms):
            raise node.span.error(
                "this adds a vector to a single value", "Write out the components: u_x, u_y."
            )
        return tuple(
            self.arithmetic.combine(sp.Add, parts, node.span) for parts in zip(*vectors, strict=True)
        )

    def _product(self, factors: list[sp.Expr | Vector], span: Span) -> sp.Expr | Vector:
        vectors = [factor for factor in factors if isinstance(factor, tuple)]
        scale = self.arithmetic.combine(sp.Mul, [f for f in factors if not isinstance(f, tuple)], span)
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
        return self.arithmetic.power(self._scalar(base), self._scalar(node.exponent), node.span)

    def _choice(self, node: tree.Choice) -> sp.Expr:
        test = self._all(node.tests, node.span)
        return sp.Piecewise((self._scalar(node.then), test), (self._scalar(node.otherwise), True))

    def _all(self, tests: Sequence[tree.Test], span: Span) -> sp.Basic:
        check_count(len(tests), span)
        return sp.And(*map(self._test, tests))

    def _test(self, test: tree.Test) -> sp.Basic:
        match test:
            case tree.Either(options=options):
                check_count(len(options), test.span)
                return sp.Or(*(self._all(option.tests, option.span) for option in options))
            case tree.ShapeTest(word="inside" | "outside"):
                return sp.Lt(self.shape(test), 0, evaluate=False)
            case tree.Comparison(operator="<" | "<="):
                sides = self._side_of_test(test.left), self._side_of_test(test.right)
                relation = sp.Lt if test.operator == "<" else sp.Le
                return relation(*sides, evaluate=all(side.is_number for side in sides))
        what = "a test with '='" if isinstance(test, tree.Comparison) else f"'{test.span.text}'"
        raise test.span.error(
            f"{what} holds at single points only", "Compare with < or >, or write a condition."
        )

    def _side_of_test(self, node: Node) -> sp.Expr:
        value = self._scalar(node)
        symbols = value.free_symbols
        for name in self.names.parameters:
            if self._values[name] in symbols:
                fix = f"Declare 'const {name} = ...' if it is known. {RESCALE.format(name=name)}"
                if name in DEFAULT_COORDINATES and name not in self.names.declared:
                    fix = f"If '{name}' is a coordinate, declare it with 'domain'. {fix}"
                raise node.span.error(f"the test of an 'if' cannot hold the parameter '{name}'", fix)
        for name in (list(self.names.functions)[given.function] for given in givens_in(value)):
            if self.names.kinds[name] == "unknown function":
                raise node.span.error(
                    f"the test of an 'if' cannot hold the unknown function '{name}'",
                    "Use min, max or a smooth step such as tanh.",
                )
        self.deferred.check_absent(value, "the test of an 'if'", node.span)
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
                value = self.differentiate(value, axis, node.span)
        check_varies(node.operand, [self.names.coordinates[axis] for axis in axes], node.span, self.names)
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

    def _call(self, node: tree.Call) -> sp.Expr | Vector:
        function = node.function
        if self.names.functions.get(function) and self.names.kinds[function] != "shape":
            check_own_coordinates(node, self.names)
            return self._values[function]
        if function == "delta":
            return sp.Mul(*(self.deferred.delta(self._scalar(each), node.span) for each in node.arguments))
        if function not in (*CALLABLE, "integral"):
            raise not_a_function(node, self.names)
        check_arguments(node)
        if function == "integral":
            return self._integral(node)
        if function in FUNCTIONS:
            return self.arithmetic.call(function, [self._scalar(a) for a in node.arguments], node.span)
        if not self.names.has_domain:
            raise node.span.error(
                f"'{function}' needs declared coordinates",
                "Add a line such as: domain t, x in [0, 1], y in [0, 1]",
            )
        check_varies(node.arguments[0], (), node.span, self.names)
        return self._normal_derivative(node) if function == "dn" else self._vector_calculus(node)

    def _normal_derivative(self, node: tree.Call) -> sp.Expr:
        normal = self._normal
        if normal is None:
            raise node.span.error(
                "'dn' has a meaning only on an edge", f"Use it in a condition: {node.span.text} = 0 at x = 0"
            )
        operand = self._scalar(node.arguments[0])
        return sp.Add(*(part * self.differentiate(operand, axis, node.span) for axis, part in normal.items()))

    def _integral(self, node: tree.Call) -> sp.Expr:
        integrand, along, *limits = node.arguments
        if not isinstance(along, tree.Name) or along.text not in self.names.coordinates:
            raise self.names.not_a_coordinate(along.span.text, along.span)
        value, normal = self._scalar(integrand), self._normal
        lower, upper = (self.number(limit, "a limit of an integral", RESCALE) for limit in limits)
        self._normal = normal
        return self.deferred.integral(
            value, self.names.coordinates.index(along.text), lower, upper, node.span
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
            return tuple(self.differentiate(component, axis, node.span) for component, axis in pairs)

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
