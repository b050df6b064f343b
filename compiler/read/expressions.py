"""Expression nodes to SymPy, with constants and `let` names substituted and derivatives carried out."""

import graphlib
import math
from collections.abc import Callable, Sequence
from functools import partial

import sympy as sp

from pdekern.compiler.calculus import DELTA, Call
from pdekern.compiler.read.applied import applied, check_differentiable, delta
from pdekern.compiler.read.arithmetic import EXTREMES, FUNCTIONS, STAIRS, Arithmetic, order_too_high
from pdekern.compiler.read.calls import (
    check_arguments,
    check_single_argument,
    check_varies,
    is_on_own_coordinates,
    not_a_function,
)
from pdekern.compiler.read.cases import all_of, check_located
from pdekern.compiler.read.deferred import Deferred
from pdekern.compiler.read.functionals import Functionals
from pdekern.compiler.read.names import CALLABLE, RESERVED, UNRESERVED, Names
from pdekern.compiler.read.values import (
    PARTS_OF_COMPLEX,
    Complex,
    Operations,
    Scalar,
    Value,
    alike,
    mapped,
    parts_of,
    shape_of,
)
from pdekern.compiler.read.vectors import require_in_order, vector_calculus
from pdekern.compiler.system import (
    MAX_ORDER,
    Jet,
    axes_of,
    coordinate_symbol,
    given_value,
    jets_in,
    parameter_symbol,
)
from pdekern.errors import ModelError
from pdekern.grammar import tree
from pdekern.grammar.tree import Node, Span

RESCALE = (
    "Otherwise rescale so that the place is a number: "
    "with x = {name}*s, x = {name} becomes s = 1 and u_x becomes u_s/{name}."
)
_DOTS = set("·⋅∙•")

Normal = dict[int, sp.Expr]  # the outward unit normal where a condition holds, by axis


class Evaluator:
    def __init__(
        self, names: Names, statements: Sequence[Node], deferring: type[Deferred] = Deferred
    ) -> None:
        self.names = names
        self.arithmetic = Arithmetic()
        self.deferred = deferring(self.arithmetic, names.space)
        self.functionals = Functionals(names.space, any(isinstance(s, tree.Where) for s in statements))
        inputs = (s for s in statements if isinstance(s, tree.Input) and s.course in ("steps", "pulses"))
        self.courses = {name.text: s.course for s in inputs for name in s.names}  # of the inputs that jump
        self._normal: Normal | None = None
        jets = {
            name: Jet(i, (0,) * len(names.coordinates)).symbol for i, name in enumerate(names.real_fields)
        }
        self._values: dict[str, Value] = {
            **{name: coordinate_symbol(i) for i, name in enumerate(names.coordinates)},
            **{name: parameter_symbol(i) for i, name in enumerate(names.parameters)},
            **{
                name: jets.get(name) or Complex(jets[name + ".re"], jets[name + ".im"])
                for name in names.fields
            },
        }
        for index, (name, axes) in enumerate(names.functions.items()):
            self._values[name] = given_value(index, axes, len(names.coordinates)).symbol
        self._definitions = {s.name.text: s for s in statements if isinstance(s, tree.Const | tree.Let)}
        self.pending: list[tree.Let] = []  # those read at a place or that use one, for `define`, in order
        for definition, needs in self._in_order_of_need():
            name = definition.name.text
            if isinstance(definition, tree.Const):
                self._require_constant(definition.value, "a 'const'", f"Otherwise write 'let {name} = ...'.")
            if isinstance(definition, tree.Let) and (definition.region or not needs <= self._values.keys()):
                self.pending.append(definition)
            else:
                self._values[name] = self._value(definition.value)

    def define(self, let: tree.Let, placed: Callable[[sp.Expr], sp.Expr], normal: Normal | None) -> None:
        """One of `pending`, with `placed` applied to each of its parts."""
        self._normal = normal
        self._values[let.name.text] = mapped(placed, self._value(let.value))

    def expression(self, node: Node, normal: Normal | None = None) -> sp.Expr:
        self._normal = normal
        return self.scalar(node)

    def with_value(self, node: Node, name: str, value: sp.Expr) -> sp.Expr:
        """As `expression`, with this value for a name where the text itself mentions it."""
        values, self._values = self._values, self._values | {name: value}
        try:
            return self.expression(node)
        finally:
            self._values = values

    def parts(self, statement: tree.Equation | tree.Let, normal: Normal | None = None) -> dict[str, sp.Expr]:
        """The real parts of a `let`, or of an equation's left side less its right, by `parts_of`."""
        self._normal, axes = normal, [self.names.coordinates[axis] for axis in self.names.space]
        if isinstance(statement, tree.Let):
            return parts_of(self._value(statement.value), axes)
        sides = alike([self._value(statement.left), self._value(statement.right)], statement.span)
        parts = parts_of(mapped(lambda left, right: left - right, *sides), axes)
        return {key: part for key, part in parts.items() if part != 0} or {"": sp.S.Zero}

    def number(self, node: Node, role: str, otherwise: str = "") -> float:
        """A known number, which may be `inf`. `otherwise` advises on an unknown `{name}` in it."""
        match tree.ungrouped(node):
            case tree.Name(text="inf"):
                return math.inf
            case tree.Negation(operand=operand):
                return 0.0 - self.number(operand, role, otherwise)
        self._require_constant(node, role, otherwise)
        return float(self.expression(node))

    def is_known(self, node: Node) -> bool:
        """Whether a piece of text names nothing but constants."""
        try:
            self._require_constant(node, "", "")
        except ModelError:
            return False
        return True

    def differentiate(self, value: sp.Expr, axis: int, span: Span) -> sp.Expr:
        check_differentiable(value, axis, span, self)
        if any(
            test.has(self.functionals.symbols[one]) and axis not in one.axes
            for one in self.functionals.held(value)
            for test in value.atoms(sp.Rel, sp.floor)
        ):
            raise span.error("this derivative crosses a switch", "Move the 'if' outside the derivative.")
        own, lacking = self.deferred.derivative(value, axis, span), self.names.lacking
        own = own.xreplace(
            {j.symbol: sp.S.Zero for j in jets_in(own) if axis in lacking[j.field] and j.orders[axis]}
        )
        return own + self.functionals.rate(
            value, axis, span, partial(self.differentiate, axis=axis, span=span)
        )

    def is_impulse(self, call: Call) -> bool:
        return (
            call.function == DELTA or self.courses.get(list(self.names.functions)[call.function]) == "pulses"
        )

    def shape(self, test: tree.ShapeTest) -> sp.Expr:
        """A distance that is negative where the test holds, or zero on the edge."""
        if self.names.kinds.get(test.shape) != "shape":
            raise test.span.error(
                f"'{test.shape}' is not a shape",
                f"Declare 'shape {test.shape}', and give its corners as an input.",
            )
        distance: sp.Expr = self._values[test.shape]
        return -distance if test.word == "outside" else distance

    def axes_in(self, node: Node) -> set[int]:
        """The coordinates that a piece of text names, itself or through a `let`."""
        named = (self._values.get(part.text) for part in node.walk() if isinstance(part, tree.Name))
        parts = (part for value in named if value is not None for part in parts_of(value).values())
        return {axis for part in parts for axis in axes_of(part)}

    def _in_order_of_need(self) -> list[tuple[tree.Const | tree.Let, set[str]]]:
        """Each definition, with the others that it uses."""
        needs = {}
        for name, definition in self._definitions.items():
            roots = definition.value, *(definition.region if isinstance(definition, tree.Let) else ())
            used = (
                self.names.split(n.text) for root in roots for n in root.walk() if isinstance(n, tree.Name)
            )
            bases = (self.names.over.get(found.base, found.base) for found in used if found)
            needs[name] = [base for base in bases if base in self._definitions]
        try:
            order = graphlib.TopologicalSorter(needs).static_order()
            return [(self._definitions[name], set(needs[name])) for name in order]
        except graphlib.CycleError as failure:
            cycle = failure.args[1][::-1]
            raise self._definitions[cycle[0]].name.span.error(
                f"'{cycle[0]}' is defined through itself: {' -> '.join(cycle)}",
                "Break the circle, or make it a 'field' with an equation.",
            ) from None

    def _require_constant(self, node: Node, role: str, otherwise: str) -> None:
        for name in (n for n in node.walk() if isinstance(n, tree.Name) and n.text not in RESERVED):
            text, kind = name.text, self.names.kinds.get(name.text)
            parts = parts_of(self._values[text]).values() if text in self._values else ()
            if self.names.is_imaginary(name) or (parts and all(part.is_number for part in parts)):
                continue
            before = node.span.up_to(name.span).text.strip()
            fix = f"Declare 'const {text} = ...' if it is known. {otherwise.format(name=text)}".strip()
            if kind is None and before[-1:].isdigit():
                fix = f"Units are not read: write {before}, and put the unit in a comment after #."
            elif kind not in (None, "parameter", "let"):
                fix = "Write a number or a 'const'."
            what = f"is {self.names.described(text)}" if kind else "is not a 'const'"
            raise name.span.error(f"{role} must be a known number, but '{text}' {what}", fix)

    def _on(self, node: Node) -> Operations:
        return Operations(self.arithmetic, node.span)

    def _single(self, node: Node) -> Scalar:
        value = self._value(node)
        if isinstance(value, tuple):
            raise node.span.error(
                f"'{node.span.text}' is a vector, where one value is needed",
                "Put it inside div(...), dot(...) or abs(...), or write a component such as u_x.",
            )
        return value

    def scalar(self, node: Node) -> sp.Expr:
        value = self._single(node)
        if isinstance(value, Complex):
            raise node.span.error(
                f"'{node.span.text}' is complex, where a real value is needed",
                "Use re(...), im(...) or abs(...).",
            )
        return value

    def _value(self, node: Node) -> Value:
        try:
            value = self._unchecked(node)
        except (ArithmeticError, ValueError) as failure:  # how SymPy and mpmath give up on a number
            raise node.span.error(
                f"the numbers in '{node.span.text}' cannot be worked out", "Write their value instead."
            ) from failure
        for part in parts_of(value).values():
            self.arithmetic.checked(part, node.span)
        return value

    def _unchecked(self, node: Node) -> Value:
        match node:
            case tree.Number(value=value):
                return sp.Rational(value.numerator, value.denominator)
            case tree.Name():
                return self._name(node)
            case tree.Group(inner=inner):
                return self._value(inner)
            case tree.Negation(operand=operand):
                return self._on(node).multiply(sp.S.NegativeOne, self._value(operand))
            case tree.Divisor(operand=operand):
                return self._on(node).power(self._single(operand), sp.S.NegativeOne)
            case tree.Product():
                return self._product(node)
            case tree.Sum(terms=terms):
                return self._on(node).add(*map(self._value, terms))
            case tree.Vector(components=components):
                require_in_order(self.names, node)
                return self._on(node).vector([self._value(each) for each in components])
            case tree.Power():
                return self._power(node)
            case tree.Choice():
                return self._choice(node)
            case tree.Derivative():
                return self._derivative(node)
        assert isinstance(node, tree.Call)
        return self._call(node)

    def _name(self, name: tree.Name) -> Value:
        text = name.text
        if self.names.is_imaginary(name):
            return Complex(sp.S.Zero, sp.S.One)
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
        if (own := self.names.over.get(base, base)) not in self._values:
            raise name.span.error(
                f"'{own}' is a value at one place, so it cannot stand here", "Write a number or a 'const'."
            )
        value = self._values[base]
        if base in self.names.over or self.courses.get(base) == "pulses":
            argument = self.names.over.get(base) or self.names.coordinates[self.names.functions[base][0]]
            value = applied(base, self.scalar(tree.Name(name.span, argument)), name.span, self)
        if by:
            check_varies(tree.Name(name.span, base), by, name.span, self.names)
        for coordinate in by:
            value = self._along(value, self.names.coordinates.index(coordinate), name.span)
        if (
            by
            and value == 0
            and self.names.kinds[base] == "let"
            and self.functionals.held(sp.Tuple(*parts_of(self._values[base]).values()))
        ):
            raise name.span.error(
                f"'{text}' is zero, because '{base}' is read at a place or integrated",
                f"Differentiate inside it, as in: let slope = u_{by[-1]} at {by[-1]} = 0",
            )
        return value

    def _product(self, node: tree.Product) -> Value:
        """A raised dot between two vectors is their dot product."""
        factors: list[Value] = []
        for before, factor in zip((None, *node.factors), node.factors, strict=False):
            value = self._value(factor)
            between = before.span.up_to(factor.span).text[before.span.width :] if before else ""
            if between.strip() in _DOTS and isinstance(value, tuple) and isinstance(factors[-1], tuple):
                value = self._dot(factors.pop(), value, node.span)
            factors.append(value)
        return self._on(node).multiply(*factors)

    def _dot(self, left: Value, right: Value, span: Span) -> Value:
        if len(shape_of(left)) > 1 and any(map(jets_in, parts_of(left).values())):
            raise span.error(
                "books differ on which index of this matrix the product sums over",
                "Write dot(w, grad(w)) for advection.",
            )
        return Operations(self.arithmetic, span).dot(left, right)

    def _power(self, node: tree.Power) -> Value:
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
        return self._on(node).power(self._single(base), self._single(node.exponent))

    def _choice(self, node: tree.Choice) -> Value:
        test = all_of(node.tests, node.span, self)
        cases = alike([self._value(node.then), self._value(node.otherwise)], node.span)
        return mapped(lambda then, otherwise: sp.Piecewise((then, test), (otherwise, True)), *cases)

    def _derivative(self, node: tree.Derivative) -> Value:
        axes = [self._axis(step) for step in node.steps]
        value = self._value(node.operand)
        for axis, step in zip(axes, node.steps, strict=True):
            if step.times > MAX_ORDER:
                raise order_too_high(node.span)
            for _ in range(step.times):
                value = self._along(value, axis, node.span)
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

    def _call(self, node: tree.Call) -> Value:
        function, first = node.function, node.arguments[0]
        if is_on_own_coordinates(node, self.names):
            return self._name(tree.Name(node.span, function))
        if (
            self.names.coordinates_of(function) and self.names.kinds[function] != "field"
        ) or function in self.names.over:
            check_single_argument(node, self.names)
            return applied(function, self.scalar(first), node.span, self)
        if function == "delta":
            return sp.Mul(*(delta(self.scalar(each), node.span, self) for each in node.arguments))
        known = function in UNRESERVED and function not in self.names.kinds
        if function not in (*CALLABLE, "integral") and not (
            known and (self.names.complex or function not in PARTS_OF_COMPLEX)
        ):
            raise not_a_function(node, self.names)
        check_arguments(node)
        if function == "integral":
            return self._integral(node)
        if function == "dot":
            return self._dot(self._value(first), self._value(node.arguments[1]), node.span)
        if function in (*EXTREMES, *STAIRS):
            arguments = [self.scalar(each) for each in node.arguments]
            if function in STAIRS:
                check_located(sp.Tuple(*arguments), node.span, self)
            return self.arithmetic.call(function, arguments, node.span)
        if function in (*FUNCTIONS, *PARTS_OF_COMPLEX):
            return self._on(node).call(function, self._value(first))
        if not self.names.has_domain:
            raise node.span.error(
                f"'{function}' needs declared coordinates",
                "Add a line such as: domain t, x in [0, 1], y in [0, 1]",
            )
        check_varies(first, (), node.span, self.names)
        if function == "dn":
            return self._normal_derivative(node)
        along = partial(self._along, span=node.span)
        return vector_calculus(node, self._value(first), self.names, along, self._on(node))

    def _along(self, value: Value, axis: int, span: Span) -> Value:
        return mapped(lambda part: self.differentiate(part, axis, span), value)

    def _normal_derivative(self, node: tree.Call) -> Value:
        normal = self._normal
        if normal is None:
            raise node.span.error(
                "'dn' has a meaning only on an edge", f"Use it in a condition: {node.span.text} = 0 at x = 0"
            )
        return mapped(
            lambda part: sp.Add(
                *(n * self.differentiate(part, axis, node.span) for axis, n in normal.items())
            ),
            self._value(node.arguments[0]),
        )

    def _integral(self, node: tree.Call) -> Value:
        integrand, along, *limits = node.arguments
        if not isinstance(along, tree.Name) or along.text not in self.names.coordinates:
            raise self.names.not_a_coordinate(along.span.text, along.span)
        value, normal = self._value(integrand), self._normal
        lower, upper = (self.number(limit, "a limit of an integral", RESCALE) for limit in limits)
        self._normal = normal
        axis = self.names.coordinates.index(along.text)
        return mapped(lambda part: self.functionals.integral(part, (axis, lower, upper), node.span), value)
