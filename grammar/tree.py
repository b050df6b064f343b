"""The syntax tree. It records what was written and where; what a name means is the compiler's to say."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from pdekern.errors import ModelError


@dataclass(frozen=True)
class Span:
    """A stretch of one line of the text as the user wrote it, counting from 1."""

    line: int
    column: int
    width: int
    excerpt: str = field(repr=False)  # the whole line

    @property
    def text(self) -> str:
        return self.excerpt[self.column - 1 : self.column - 1 + self.width]

    def through(self, last: "Span") -> "Span":
        return Span(self.line, self.column, last.column + last.width - self.column, self.excerpt)

    def up_to(self, following: "Span") -> "Span":
        return Span(self.line, self.column, following.column - self.column, self.excerpt)

    def touches(self, following: "Span") -> bool:
        return self.column + self.width == following.column

    def error(self, cause: str, fix: str) -> ModelError:
        return ModelError(cause, fix, self.line, self.column, self.width, self.excerpt)


@dataclass(frozen=True)
class Node:
    span: Span

    def children(self) -> Iterator["Node"]:
        for value in vars(self).values():
            items = value if isinstance(value, tuple) else (value,)
            yield from (item for item in items if isinstance(item, Node))

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in the order of the text."""
        yield self
        for child in self.children():
            yield from child.walk()


@dataclass(frozen=True)
class Number(Node):
    value: Fraction


@dataclass(frozen=True)
class Name(Node):
    text: str  # normalised, so it may differ from span.text


@dataclass(frozen=True)
class Signature(Name):
    """The `k(x)` that declares a function. Its span is that of the name."""

    coordinates: tuple[Name, ...]


@dataclass(frozen=True)
class Group(Node):
    inner: Node


@dataclass(frozen=True)
class Vector(Node):
    components: tuple[Node, ...]


@dataclass(frozen=True)
class Negation(Node):
    operand: Node


@dataclass(frozen=True)
class Divisor(Node):
    """A factor that follows `/`."""

    operand: Node


@dataclass(frozen=True)
class Sum(Node):
    terms: tuple[Node, ...]


@dataclass(frozen=True)
class Product(Node):
    factors: tuple[Node, ...]


@dataclass(frozen=True)
class Power(Node):
    base: Node
    exponent: Node


@dataclass(frozen=True)
class Call(Node):
    function: str
    arguments: tuple[Node, ...]


@dataclass(frozen=True)
class Step(Node):
    """Differentiation along one coordinate. Primes name none."""

    coordinate: str | None
    times: int


@dataclass(frozen=True)
class Derivative(Node):
    """Every spelling but the subscript, which is a `Name` until the fields are known."""

    operand: Node
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Comparison(Node):
    """One link of a chain, turned so that `operator` is `=`, `<` or `<=`."""

    left: Node
    operator: str
    right: Node


@dataclass(frozen=True)
class ShapeTest(Node):
    word: str  # "inside", "outside" or "edge"
    shape: str


@dataclass(frozen=True)
class Boundary(Node):
    pass


@dataclass(frozen=True)
class Both(Node):
    tests: tuple["Test", ...]


@dataclass(frozen=True)
class Either(Node):
    options: tuple[Both, ...]


Test = Comparison | ShapeTest | Boundary | Either  # a tuple of them holds where all do


@dataclass(frozen=True)
class Choice(Node):
    tests: tuple[Test, ...]
    then: Node
    otherwise: Node


@dataclass(frozen=True)
class Interval(Node):
    lower: Node | None
    upper: Node | None
    lower_open: bool
    upper_open: bool


@dataclass(frozen=True)
class Axis(Node):
    name: Name
    range: Interval | None
    unit: Name | None
    origin: Span | None  # the date, quotes included


@dataclass(frozen=True)
class Equation(Node):
    """An equation or, with a region, a condition."""

    left: Node
    right: Node
    region: tuple[Test, ...]


@dataclass(frozen=True)
class Let(Node):
    name: Name
    value: Node
    region: tuple[Test, ...]


@dataclass(frozen=True)
class Const(Node):
    name: Name
    value: Node


@dataclass(frozen=True)
class Domain(Node):
    axes: tuple[Axis, ...]


@dataclass(frozen=True)
class Field(Node):
    names: tuple[Name, ...]
    complex: bool = False


@dataclass(frozen=True)
class Periodic(Node):
    names: tuple[Name, ...]


@dataclass(frozen=True)
class Param(Node):
    names: tuple[Name, ...]
    bounds: Interval | None
    start: Node | None
    prior: Call | None
    per_run: Span | None
    optional: Span | None = None


@dataclass(frozen=True)
class RunConst(Node):
    names: tuple[Name, ...]


@dataclass(frozen=True)
class Input(Node):
    names: tuple[Signature, ...]
    course: str  # "steps", "lines", "pulses", or empty for a sampled signal


@dataclass(frozen=True)
class Setting(Node):
    """An argument of a noise or a prior: `0.1` or `df=4`."""

    keyword: Node | None
    value: Node


@dataclass(frozen=True)
class Noise(Node):
    names: tuple[Name, ...]
    family: Name
    settings: tuple[Setting, ...]


@dataclass(frozen=True)
class Runs(Node):
    columns: tuple[Name, ...]


@dataclass(frozen=True)
class Where(Node):
    tests: tuple[Test, ...]


@dataclass(frozen=True)
class Shapes(Node):
    names: tuple[Name, ...]


def ungrouped(node: Node) -> Node:
    while isinstance(node, Group):
        node = node.inner
    return node
