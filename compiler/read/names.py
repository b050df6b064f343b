"""What each name in a model stands for: as declared, or by the rules for declarations left out."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from pdekern.compiler.read.arithmetic import FUNCTIONS, STAIRS
from pdekern.compiler.read.values import PARTS_OF_COMPLEX
from pdekern.errors import ModelError
from pdekern.grammar import tree
from pdekern.grammar.tokens import DEFAULT_COORDINATES
from pdekern.grammar.tree import Node, Span

MAX_COORDINATES = 4
SPATIAL_OPERATORS = ("lap", "grad", "div", "dn")
CALLABLE = (*FUNCTIONS, *SPATIAL_OPERATORS)
# Functions only where they are called, and not declared.
UNRESERVED = ("curl", "dot", *STAIRS, *PARTS_OF_COMPLEX)
RESERVED = (*CALLABLE, "integral", "pi", "inf")
FUNCTION_KINDS = {"input": "input", "unknown function": "unknown", "const per run": "const", "shape": "shape"}
_DIFFERENTIABLE = ("field", "let", "input", "unknown function")


class Subscripted(NamedTuple):
    base: str
    by: tuple[str, ...]


class Names:
    """The coordinates, fields, parameters and functions of a model, each in its final order."""

    def __init__(self, statements: Sequence[Node]) -> None:
        self.declared: dict[str, tree.Name] = {}
        self.kinds: dict[
            str, str
        ] = {}  # "coordinate", "field", "parameter", "const", "let" or in FUNCTION_KINDS
        for kind, name in _declarations(statements):
            self._declare(kind, name)
        self.complex = {
            n.text for s in statements if isinstance(s, tree.Field) and s.complex for n in s.names
        }
        if self.complex and "i" in self.declared:
            raise self.declared["i"].span.error(
                "beside a complex field, 'i' is the imaginary unit", "Choose another name, such as i1."
            )
        self.has_domain = bool(self.of_kind("coordinate"))
        self._fields_declared = bool(self.of_kind("field"))
        self._parameters_declared = any(isinstance(s, tree.Param) and not s.optional for s in statements)
        # What a subscript may hold: without a domain, every name that could turn out to be a coordinate.
        self._axes = self.of_kind("coordinate") or tuple(
            c for c in DEFAULT_COORDINATES if c not in self.kinds
        )
        self._nodes = [node for part in _formulas(statements) for node in part.walk()]
        self._mentions = [n for n in self._nodes if isinstance(n, tree.Name) and not self.is_imaginary(n)]

        if not self._fields_declared:
            self.kinds |= {name: "field" for name, _ in self._differentiated()}
        self.fields = self.of_kind("field")
        if not self.has_domain:
            self._infer_coordinates()
        self.coordinates = self.of_kind("coordinate")
        if len(self.coordinates) > MAX_COORDINATES:
            raise self.declared[self.coordinates[MAX_COORDINATES]].span.error(
                f"a model has at most {MAX_COORDINATES} coordinates", "Remove one, or make it a 'const'."
            )
        self.space = tuple(axis for axis, name in enumerate(self.coordinates) if name != "t")
        self._check_quotients()
        if not self._parameters_declared:
            self.kinds |= {name.text: "parameter" for name in self._mentions if self._is_free(name.text)}
        self.parameters = self.of_kind("parameter")
        self.over: dict[str, str] = {}  # the field or `let` that a function is declared of, if any
        # Each function whose values are given point by point, with the axes that it depends on.
        self.functions = {
            name: self._arguments(self.declared[name])
            for name in self.kinds
            if self.kinds[name] in FUNCTION_KINDS
        }

    def described(self, name: str) -> str:
        """As in "'f' is an input"."""
        kind = self.kinds[name]
        return f"an {kind}" if kind[0] in "iu" else f"a {kind}"

    @property
    def real_fields(self) -> tuple[str, ...]:
        """With each complex one as its two parts."""
        return tuple(
            f + part for f in self.fields for part in ((".re", ".im") if f in self.complex else ("",))
        )

    @cached_property
    def lacking(self) -> tuple[tuple[int, ...], ...]:
        """For each of `real_fields`, the coordinates that it does not vary with."""
        names = (self.declared.get(field.partition(".")[0]) for field in self.real_fields)
        axes = range(len(self.coordinates))
        each = (self._arguments(name) if isinstance(name, tree.Signature) else axes for name in names)
        return tuple(tuple(axis for axis in axes if axis not in own) for own in each)

    def coordinates_of(self, name: str) -> list[str] | None:
        """Those that a function or a field is declared with, if it is declared with any."""
        declared = self.declared.get(name)
        if not isinstance(declared, tree.Signature) or name in self.over:
            return None
        return [argument.text for argument in declared.coordinates]

    def is_imaginary(self, name: tree.Name) -> bool:
        """Whether it is `i`, or the `j` of `2j`, in a model with a complex field."""
        before = name.span.excerpt[: name.span.column - 1]
        if name.text != "j" or not before.endswith(tuple("0123456789.")):
            return name.text == "i" and bool(self.complex)
        if "j" in self.declared and self.complex:
            raise name.span.error("this could be the imaginary unit or a product", "Write *i or *j.")
        if "j" not in self.declared and not self.complex:
            raise name.span.error(
                "this reads as an imaginary number, but no field is complex",
                "Declare one, as in 'field u complex'. For a product write *j.",
            )
        return bool(self.complex)

    def of_kind(self, kind: str) -> tuple[str, ...]:
        return tuple(name for name in self.kinds if self.kinds[name] == kind)

    def split(self, name: str) -> Subscripted | None:
        """A known name read whole, or else what is differentiated and the coordinates in its subscript."""
        if name in self.kinds:
            return Subscripted(name, ())
        base = self._base_of(name)
        by = _coordinates_in(name[len(base) + 1 :], self._axes) if base else None
        return Subscripted(base, by) if base and by else None

    def resolve(self, name: tree.Name) -> Subscripted:
        """As `split`, but a name that stands for nothing is an error."""
        if found := self.split(name.text):
            return found
        text = name.text
        if base := self._base_of(text):
            raise self.not_a_coordinate(
                text[len(base) + 1 :],
                name.span,
                f"'{text}' reads as a derivative of '{base}', but ",
                f" If it is a name of its own, declare 'param {text}'.",
            )
        if rewrite := self._as_product(text):
            raise name.span.error(
                f"'{text}' reads as a product with its sign left out",
                f"Write {rewrite} for a product, or declare 'param {text}'.",
            )
        cased = {known.lower(): known for known in self.kinds}
        similar = difflib.get_close_matches(text.lower(), cased, 1)
        hint = f"Did you mean '{cased[similar[0]]}'? Otherwise declare" if similar else "Declare"
        raise name.span.error(
            f"'{text}' is not declared", f"{hint} it: 'param {text}', 'const {text} = ...' or 'field {text}'."
        )

    def not_a_coordinate(self, name: str, span: Span, lead: str = "", advice: str = "") -> ModelError:
        known = f" ({', '.join(self.coordinates)})" if self.coordinates else ""
        added = dict.fromkeys(_coordinates_in(name, DEFAULT_COORDINATES) or [name])
        domain = ", ".join(dict.fromkeys([*self.coordinates, *added]))
        return span.error(
            f"{lead}'{name}' is not among the coordinates{known}",
            f"Correct it, or declare 'domain {domain}'.{advice}" if name else advice.strip(),
        )

    def check_field_count(self, equations: Sequence[tree.Equation]) -> None:
        """Fields that were not declared are trusted only if there is one for each equation."""
        if self._fields_declared or len(equations) in (0, len(self.fields)):
            return
        listed = ", ".join(self.fields)
        if len(equations) > len(self.fields):
            raise equations[len(self.fields)].span.error(
                f"there are {len(equations)} equations, but the only names differentiated are: {listed}",
                f"If this is a condition, say where: '... at {self.coordinates[-1]} = 0'. "
                f"Otherwise declare all the fields: 'field {listed}, ...'.",
            )
        mentions = [(found.base, name) for name in self._mentions if (found := self.split(name.text))]
        counts = Counter(base for base, _ in mentions)
        extra = min(reversed(self.fields), key=lambda field: (not self._field_ending(field), counts[field]))
        span = next(span for name, span in self._differentiated() if name == extra)
        text = next((name.text for _, name in mentions if name.span == span), extra)
        text = span.text if span.text[0] == "Δ" else text
        rewrite = self._as_product(text)
        fix = f"Write {rewrite} for a product" if rewrite else f"Declare 'param {text}' if it is a number"
        ordinal = "a second" if len(self.fields) == 2 else "one more"
        raise span.error(
            f"'{span.text}' reads as a derivative of {ordinal} field, '{extra}'",
            f"{fix}, or declare 'field {listed}'.",
        )

    def _declare(self, kind: str, name: tree.Name) -> None:
        text = name.text
        if text in RESERVED:
            raise name.span.error(f"'{text}' is reserved", f"Choose another name, such as {text}1.")
        if text in self.declared:
            line = self.declared[text].span.line
            raise name.span.error(
                f"'{text}' is already declared, as {self.described(text)} on line {line}",
                "Remove one declaration, or rename one of the two.",
            )
        self.declared[text], self.kinds[text] = name, kind

    def _arguments(self, name: tree.Name) -> tuple[int, ...]:
        if self.kinds[name.text] == "shape":
            if len(self.space) < 2:
                raise name.span.error("a shape needs two coordinates in space", "Declare them: domain x, y")
            return self.space[:2]
        axes: list[int] = []
        arguments = name.coordinates if isinstance(name, tree.Signature) else ()
        for argument in arguments:
            if argument.text not in self.coordinates:
                if self.kinds.get(argument.text) not in ("field", "let") or self.kinds[name.text] == "field":
                    raise self.not_a_coordinate(argument.text, argument.span)
                if len(arguments) > 1:
                    raise argument.span.error(
                        f"a function of '{argument.text}' takes no other argument",
                        f"Combine functions of one each: let {name.text} = a({argument.text})*b(x).",
                    )
                self.over[name.text] = argument.text
                return ()
            if self.coordinates.index(argument.text) in axes:
                raise argument.span.error(f"'{argument.text}' is listed twice", "Remove the repeat.")
            axes.append(self.coordinates.index(argument.text))
        return tuple(axes)

    def _base_of(self, name: str) -> str | None:
        """The longest field, `let` or function that the name starts with, followed by `_`."""
        prefixes = (name[:i] for i in reversed(range(len(name))) if name[i] == "_")
        return next((prefix for prefix in prefixes if self.kinds.get(prefix) in _DIFFERENTIABLE), None)

    def _subscripted(self, name: str) -> Subscripted | None:
        """The name as the derivative of anything at all."""
        for i, character in enumerate(name):
            if character == "_" and (by := _coordinates_in(name[i + 1 :], self._axes)):
                return Subscripted(name[:i], by)
        return None

    def _differentiated(self) -> Iterator[tuple[str, Span]]:
        """The undeclared names that are differentiated on their own, not only as part of an expression."""
        for node in self._nodes:
            operand = node
            if isinstance(node, tree.Derivative):
                operand = tree.ungrouped(node.operand)
            elif isinstance(node, tree.Call) and node.function in (*SPATIAL_OPERATORS, "curl"):
                operand = tree.ungrouped(node.arguments[0])
            if isinstance(operand, tree.Name) and operand.text not in self.declared:
                found = self._subscripted(operand.text)
                base = found.base if found else operand.text
                if (found or operand is not node) and base not in self.declared and base not in RESERVED:
                    yield base, node.span

    def _infer_coordinates(self) -> None:
        used: dict[str, Span] = {}
        for node in self._nodes:
            if isinstance(node, tree.Step) and node.coordinate in self._axes:
                used.setdefault(node.coordinate, node.span)
            elif isinstance(node, tree.Name) and (found := self.split(node.text)):
                used |= {name: node.span for name in found.by if name not in used}
        for name, span in used.items():
            if name in self.fields:
                raise span.error(
                    f"'{name}' reads both as a coordinate and as a field",
                    "Rename one of the two, or declare the 'domain' and each 'param'.",
                )
            if name in ("r", "s") and (others := sorted(used.keys() - {"t", name})):
                raise span.error(
                    f"'{span.text}' makes '{name}' a coordinate beside '{others[0]}'",
                    "Declare the coordinates with 'domain', or this name with 'param' if it is a number.",
                )
        self.kinds |= {name: "coordinate" for name in self._axes if name in used}

    def _check_quotients(self) -> None:
        """Refuse `dpsi/dphi` or `Ddu/dx`, which the scanner took for two names, unless they are declared."""
        for product in (node for node in self._nodes if isinstance(node, tree.Product)):
            for above, divisor in pairwise(product.factors):
                below = divisor.operand if isinstance(divisor, tree.Divisor) else None
                above = above.operand if isinstance(above, tree.Negation) else above
                below = below.base if isinstance(below, tree.Power) else below
                if not (isinstance(above, tree.Name) and isinstance(below, tree.Name)):
                    continue
                of_field = self._is_differential(above.text, self.fields) and below.text[0] == "d"
                if of_field or ("d" in above.text and self._is_differential(below.text, self._axes)):
                    raise above.span.through(below.span).error(
                        f"'{above.text}/{below.text}' could be a derivative or a quotient",
                        "For a derivative, write d(u, x), with its coordinate in the 'domain'. "
                        "For a quotient, declare both names.",
                    )

    def _is_differential(self, name: str, of: Collection[str]) -> bool:
        return name not in self.kinds and name[0] == "d" and name[1:].strip("0123456789") in of

    def _is_free(self, name: str) -> bool:
        return not (name in self.kinds or name in RESERVED or self._base_of(name) or self._as_product(name))

    def _field_ending(self, name: str) -> str | None:
        return next((field for field in self.fields if name != field and name.endswith(field)), None)

    def _as_product(self, name: str) -> str | None:
        """`D*u_xx` for `Du_xx`."""
        found = self._subscripted(name)
        if found and (field := self._field_ending(found.base)):
            cut = len(found.base) - len(field)
            return f"{name[:cut]}*{name[cut:]}"
        return None


def _declarations(statements: Sequence[Node]) -> Iterator[tuple[str, tree.Name]]:
    for statement in statements:
        match statement:
            case tree.Domain(axes=axes):
                yield from (("coordinate", axis.name) for axis in axes)
            case tree.Field(names=names):
                yield from (("field", name) for name in names)
            case tree.Param(names=names):
                for name in names:
                    yield "unknown function" if isinstance(name, tree.Signature) else "parameter", name
            case tree.Input(names=signatures):
                yield from (("input", name) for name in signatures)
            case tree.RunConst(names=names):
                yield from (("const per run", name) for name in names)
            case tree.Shapes(names=names):
                yield from (("shape", name) for name in names)
            case tree.Const(name=name):
                yield "const", name
            case tree.Let(name=name):
                yield "let", name


def _formulas(statements: Sequence[Node]) -> Iterator[Node]:
    """The parts of a model in which a name may be used without being declared."""
    for statement in statements:
        if isinstance(statement, tree.Equation):
            yield from (statement.left, statement.right)
        elif isinstance(statement, tree.Let):
            yield statement.value
            yield from (
                test.right
                for test in statement.region
                if isinstance(test, tree.Comparison) and test.operator == "="
            )


def _coordinates_in(subscript: str, coordinates: Collection[str]) -> tuple[str, ...] | None:
    """The one way to read `xxt` or `phi_phi` as a run of coordinates, if there is exactly one."""
    readings: dict[int, list[tuple[str, ...]]] = {0: [()]}
    for start in range(len(subscript)):
        for name in coordinates:
            for written in (name, "_" + name) if start else (name,):
                if start in readings and subscript.startswith(written, start):
                    found = readings.setdefault(start + len(written), [])
                    found += [(*reading, name) for reading in readings[start][:2]]
    whole = readings.get(len(subscript), [])
    return whole[0] if len(whole) == 1 and subscript else None
